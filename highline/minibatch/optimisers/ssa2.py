"""Sequential splitting of an inertial flow, after Alecsa et al., arXiv 1904.12952."""

from highline.base import checks
from highline.jit.decorators import jit
from highline.minibatch.optimisers.base import Optimiser, Run, batch_gradient
from highline.minibatch.twins import coordinates


@jit
def ssa2_step(run: Run, i: int, count: float) -> None:
    x, v, g, ahead = run.state[0], run.state[1], run.work[0], run.work[1]
    h, power = run.tuning
    # In this form an infinite count gives the limiting map.
    beta = 1 / (1 + 4 / count)
    kept, damping = 1 - h * beta, beta**power
    for j in coordinates(x):
        ahead[j] = x[j] + h * beta * v[j]
    batch_gradient(run, i, ahead, g)
    for j in coordinates(x):
        x[j] += h * kept * v[j]
        v[j] = damping * (kept * v[j] - h * g[j])


class SSA2(Optimiser):
    """The library's own formulation of the sequential splitting SSA2 (arXiv 1904.12952).

    Step n = 1, 2, … takes β = n/(n + 4) and updates both at once, from v = 0:
    x ← x + h(1 − hβ)v and v ← βᵏ[(1 − hβ)v − h∇f_i(x + hβv)]. Its convergence is empirical.

    Attributes:
        step: h.
        power: k.
    """

    step: float = 0.01
    power: checks.NonNegative = 2.0

    _visit = ssa2_step
    _vectors = 2  # x and v
    _autonomous = False
