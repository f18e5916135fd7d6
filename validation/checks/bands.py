"""The spread, the shift and the bands of `fluctuations`, against thousands of real runs."""

import itertools
from collections.abc import Iterator

import numpy as np

import highline as hl
from validation.checks.harness import Check, mean_of_runs, worst_point

RUNS = 4000
SPREAD_ERROR, COVERAGE, COVERAGE_ERROR = 0.06, 0.9, 0.03
QUANTITIES = "excess_risk", "learning_rate", "squared_distance"

NOISY = hl.Problem(hl.Isotropic(), noise_std=1)
TWO = hl.Problem(hl.Eigenvalues([1.75, 0.25]), noise_std=0.5)
CLEAN = hl.Problem(hl.Eigenvalues([1, 0.25]))
POWER_LAW = hl.Problem(hl.PowerLaw(0.2), delta=0.5, noise_std=0.2)
RANDOM = hl.Problem(hl.MarchenkoPastur(0.5), init_norm=0.5, noise_std=0.3)
SOFT = hl.Problem(hl.Isotropic(), hl.Logistic())
HARD = hl.Problem(hl.Eigenvalues([1.75, 0.25]), hl.Logistic("hard"), overlap=0.3, init_norm=0.5)
# A name, a problem, d, a rule, a batch size and the last time.
CASES = (
    ("K = I", NOISY, 256, hl.AdaGradNorm(), 1, 8),
    ("K = I", NOISY, 4096, hl.AdaGradNorm(), 1, 2),
    ("K = I, no noise", hl.Problem(hl.Isotropic()), 256, hl.Constant(1), 1, 32),
    ("two eigenvalues", TWO, 256, hl.Polyak(), 1, 8),
    ("two eigenvalues", TWO, 256, hl.DAdaptation(0.3), 1, 4),
    ("two eigenvalues", TWO, 1024, hl.RMSpropNorm(0.5), 4, 2),
    ("two eigenvalues", TWO, 256, hl.Scaled(hl.AdaGradNorm(), hl.Cosine(10, warmup=1)), 1, 8),
    ("two eigenvalues, no noise", CLEAN, 256, hl.LineSearch(), 8, 8),
    ("two eigenvalues, no noise", CLEAN, 1024, hl.AdaGradNorm(), 1, 4),
    ("two eigenvalues, no noise", CLEAN, 4096, hl.Polyak(), 1, 1),
    ("a power law", POWER_LAW, 256, hl.AdaGradNorm(), 1, 4),
    ("Marchenko–Pastur", RANDOM, 256, hl.LineSearch(), 1, 2),
    ("logistic", SOFT, 1024, hl.AdaGradNorm(), 1, 2),
    ("logistic, hard labels", HARD, 256, hl.Constant(1), 4, 4),
    ("two eigenvalues", TWO, 1024, hl.DoG(), 1, 8),
    ("two eigenvalues, at a kink", CLEAN, 512, hl.DoG(0.3), 1, 8),
)


def rows(name, law, d, rule, batch_size, horizon, seed) -> Iterator[Check]:
    """The worst of three quantities at four times."""
    problem, t = law.at_dimension(d), horizon / np.array([8, 4, 2, 1])
    found = hl.fluctuations(problem, rule, t, batch_size=batch_size, method="eigen")
    runs = hl.simulate(problem, rule, t, batch_size=batch_size, runs=RUNS, seed=seed)
    random = [q for q in QUANTITIES if found.spread[q].any() or np.ptp(getattr(runs, q)[:, -1])]
    values = np.hstack([getattr(runs, q) for q in random])
    spread = np.hstack([found.spread[q] for q in random])
    mean = np.hstack([getattr(found.prediction, q) * np.exp(found.shift[q]) for q in random])
    low, high = np.hstack([found.band(q, COVERAGE) for q in random])

    case = f"{name}, d = {d}, {rule!r}" + f", batches of {batch_size}" * (batch_size > 1)
    yield worst_point(f"spread: {case}", np.log(values).std(axis=0, ddof=1), spread, SPREAD_ERROR)
    inside = ((low < values) & (values < high)).mean(axis=0)
    yield worst_point(f"coverage: {case}", inside, COVERAGE, COVERAGE_ERROR / COVERAGE)
    yield mean_of_runs(f"shifted mean: {case}", values, mean)


def run() -> Iterator[Check]:
    for seed, case in enumerate(CASES):
        yield from rows(*case, seed)


def quick() -> Iterator[Check]:
    return itertools.islice(run(), 3)
