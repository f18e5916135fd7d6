"""Real SGD against theory: the concentration theorem, and the exact expectation at finite d."""

import math
from collections.abc import Iterator

import numpy as np
from scipy import stats

import highline as hl
from validation.checks.harness import LEVEL, Check, mean_of_runs, worst_point
from validation.references.expectation import mean_risk

RUNS, MANY_RUNS = 64, 10_000
DIMENSIONS = (256, 1024, 4096, 16384)
# Each is a whole number of steps in every dimension.
TIMES = np.arange(1, 65) / 16

NOISY = hl.Problem(hl.Eigenvalues([1.75, 0.25]), noise_std=0.5)
CASES = (
    (hl.Problem(hl.Isotropic(), noise_std=1), hl.AdaGradNorm(), DIMENSIONS),
    (hl.Problem(hl.Isotropic(), hl.Logistic()), hl.AdaGradNorm(), DIMENSIONS),
    (hl.Problem(hl.PowerLaw(0.2), delta=0.5), hl.AdaGradNorm(), (128, 512, 8192)),
    (hl.Problem(hl.Eigenvalues([1, 0.25])), hl.LineSearch(), DIMENSIONS),
    (NOISY, hl.Constant(0.8), DIMENSIONS),
    (NOISY, hl.RMSpropNorm(0.5), DIMENSIONS),
    (NOISY, hl.Polyak(), DIMENSIONS),
    (NOISY, hl.DoG(0.3), DIMENSIONS),
    (NOISY, hl.DAdaptation(0.3), DIMENSIONS),
    (NOISY, hl.Implicit(4), DIMENSIONS),
)


def exponent_error(result: hl.Concentration) -> float:
    """The standard error of the fitted slope."""
    x = np.log(result.d) - np.log(result.d).mean()
    return float(np.linalg.norm(x * result.standard_error / result.deviation) / (x @ x))


def theorem() -> Iterator[Check]:
    verdicts = []
    for seed, (problem, rule, d) in enumerate(CASES):
        result = hl.concentration(problem, rule, TIMES, d=d, runs=RUNS, seed=seed)
        name, largest = f"{type(rule).__name__} on {problem!r}", result.comparisons[-1]
        allowed = stats.norm.isf(LEVEL / 2) * exponent_error(result)
        yield Check(f"exponent in d: {name}", result.exponent, -0.5, allowed, relative=False)
        risks = largest.simulation.risk, largest.prediction.risk
        yield mean_of_runs(f"mean risk of {RUNS} runs at d = {d[-1]}: {name}", *risks)
        verdicts += [comparison.agrees for comparison in result.comparisons]
    yield Check("comparisons above that agree", sum(verdicts), len(verdicts), 0)


def warm_up(t):
    return min(0.2 + t, 1.0)


def expectation() -> Iterator[Check]:
    """At small d the equations are visibly off, and only the exact recursion can be the judge."""
    generator = np.random.default_rng(0)
    rows = generator.standard_normal((12, 6))
    for seed, (name, covariance, noise_std, schedule) in enumerate(
        (
            ("a full K, d = 6", rows.T @ rows / 12, 0.5, lambda t: 0.5),
            ("K = I, d = 64", np.eye(64), 0.0, lambda t: 1.2),
            ("repeated eigenvalues, d = 32", np.diag([2] * 20 + [0.5] * 9 + [1, 1, 0]), 1, warm_up),
        )
    ):
        d = len(covariance)
        x_star, x0 = generator.standard_normal((2, d)) / math.sqrt(d)
        problem = hl.Problem.from_arrays(covariance, x_star, x0, noise_std=noise_std)
        rule, t = hl.Schedule(schedule), np.arange(1, 9) / 2
        rates = [schedule(step / d) for step in range(4 * d)]
        expected = mean_risk(covariance, x0 - x_star, noise_std, rates)[d // 2 :: d // 2]
        exact = hl.predict(problem, rule, t, method="exact")
        yield worst_point(f'method="exact", {name}', exact.risk, expected, 1e-12)
        runs = hl.simulate(problem, rule, t, runs=MANY_RUNS, seed=seed)
        yield mean_of_runs(f"mean risk of {MANY_RUNS:,} runs, {name}", runs.risk, expected)


def run() -> Iterator[Check]:
    yield from expectation()
    yield from theorem()


def quick() -> Iterator[Check]:
    return expectation()
