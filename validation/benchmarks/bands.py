"""Predicted error bands, against one SciPy curve of the same problem."""

import itertools
from collections.abc import Iterator

import highline as hl
from validation.benchmarks.baseline import HORIZON, PROBLEM, RULE, scipy_curve
from validation.benchmarks.harness import Row, best_times


def run() -> Iterator[Row]:
    # Each call gets a new d, since `fluctuations` keeps its last answer.
    sizes, times = itertools.count(10**6), hl.predict(PROBLEM, RULE, HORIZON).t
    bands, curve = best_times(
        lambda: hl.fluctuations(PROBLEM, RULE, HORIZON, d=next(sizes)),
        lambda: scipy_curve(times),
        rounds=5,
    )
    yield Row(
        "the error bands of a power law to t = 1e8, at d = 1e6",
        bands / curve,
        "times the time of one SciPy curve",
        f"{bands:.2f} s against {curve:.2f} s",
        at_most=3,
    )
