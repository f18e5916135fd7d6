"""How much DANA-decaying steepens the compute-optimal frontier of SGD."""

import functools
from collections.abc import Iterator

import highline as hl
from validation.checks.frontiers import frontier, sgd
from validation.checks.harness import Check

# (α, β, d), and the risk exponents of SGD and of DANA from a separate implementation.
REFERENCES = {
    (1.0, 0.7, 1e6): (-0.706, -0.878),
    (0.7, 1.2, 1e6): (-0.641, -0.700),
    (0.7, 1.2, 1e12): (-0.643, -0.721),
}


def dana(alpha: float, problem: hl.Problem) -> hl.Rule:
    return hl.optim.DANA(sgd(problem).gamma / problem.dimension, kappa=1 / (2 * alpha))


def run() -> Iterator[Check]:
    for (alpha, beta, d), (plain, faster) in REFERENCES.items():
        name = f"α = {alpha}, β = {beta}, d = {d:g}"
        exponent = frontier(alpha, beta, d, functools.partial(dana, alpha)).risk_exponent
        gain = frontier(alpha, beta, d).risk_exponent - exponent
        yield Check(f"{name}: DANA's risk exponent", exponent, faster, 0.005, False)
        yield Check(f"{name}: its gain over SGD's", gain, plain - faster, 0.005, False)
