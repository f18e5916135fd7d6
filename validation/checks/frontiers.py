"""The compute-optimal exponents of SGD on power-law random features, in each phase."""

import itertools
from collections.abc import Callable, Iterator

import highline as hl
from validation.checks.harness import Check

# A point (α, β) of each phase, a d that is large enough there, and the two exponents of theory.
PHASES = {
    "Ia": (1.0, 0.3, 1e4, -1.6 / 3, 1 / 3),
    "Ib": (0.4, 0.4, 1e8, -0.3, 0.5),
    "Ic": (0.2, 0.8, 1e8, -0.2 / 0.88, 0.5 / 0.88),
    "II": (1.0, 0.7, 1e6, -2.4 / 3.4, 0.7 / 1.7),
    "III": (0.7, 1.2, 1e6, -1.8 / 2.8, 0.5),
    "IVa": (0.4, 0.8, 1e12, -0.4, 0.5),
}


def sgd(problem: hl.Problem) -> hl.Rule:
    """A step size of 0.375/Tr K."""
    return hl.Constant(0.375 / problem.spectrum._mean())


def frontier(alpha: float, beta: float, d: float, rule: Callable = sgd) -> hl.Frontier:
    def family(d):
        return hl.Problem.scaling_law(
            d, eigenvalue_exponent=2 * alpha, target_exponent=beta, latent_dimension=4 * d
        )

    return hl.compute_optimal(family, rule, d=[0.8 * d, d], rtol=1e-3)


def run() -> Iterator[Check]:
    for phase, (alpha, beta, d, risk, size) in PHASES.items():
        found, name = frontier(alpha, beta, d), f"{phase}: α = {alpha}, β = {beta}, d = {d:g}"
        yield Check(f"{name}, risk exponent", found.risk_exponent, risk, 0.01, False)
        yield Check(f"{name}, exponent of d", found.dimension_exponent, size, 0.01, False)

    # In IVb, SGD's noise outgrows the term that it competes with only as d^0.05. So at any real d
    # the exponents lie between IVb's and those that Ic's formulas give at the same point.
    for d in 1e10, 1e14:
        found, name = frontier(0.27, 0.8, d), f"IVb, not converged: α = 0.27, β = 0.8, d = {d:g}"
        for what, measured, limit, of_ic in (
            ("risk exponent", found.risk_exponent, -0.46 * 0.57 / 0.898, -0.27 * 1.14 / 0.978),
            ("exponent of d", found.dimension_exponent, 0.53 / 0.898, 0.57 / 0.978),
        ):
            yield Check(f"{name}, {what}", measured, limit, abs(of_ic - limit), False)


def quick() -> Iterator[Check]:
    return itertools.islice(run(), 2)
