"""The fast path: plain SGD on least squares, with the modes eliminated from Newton's method.

In the clock u = ∫γ, each mode's part D of E (x − x*)² obeys

    dD/du = −2λ·D + source·g,    g = γ·I/B,    dt/du = 1/γ.

That is linear with constant coefficients, and only the scalar g is unknown. So in the basis of the
tableau's eigenvectors, a sum's increment is (free) + (gain)·(g's increment), where both numbers are
sums over μ + 2hλ. Newton's method then runs on a few sums and the rule's memory, however many modes
there are. An exponential decay is factored out by a constant shift of 2λ within each step.

The clock needs γ > 0. Where this path cannot go on, the general one starts again.
"""
