"""The rows of the validation report."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

import highline as hl
from highline.methods.predict import by_equations
from highline.training import checked_training

# The chance that sampling error alone makes one row miss.
LEVEL = 1e-4
PER_RUN = ("risk", "excess_risk", "learning_rate", "squared_distance", "covariance", "diverged_at")


class Check(NamedTuple):
    """A measured value, the value that theory expects, and how far apart they may be."""

    name: str
    measured: float
    expected: float
    tolerance: float
    relative: bool = True

    @property
    def passed(self) -> bool:
        scale = abs(self.expected) if self.relative else 1.0
        return bool(abs(self.measured - self.expected) <= self.tolerance * scale)


def equations(problem, rule, t=None, *, iterations=None, batch_size=1, shuffle=False, rtol=1e-8):
    """What `predict` solves first. Its default answer may be real runs, which prove nothing."""
    training = checked_training(problem, rule, t, iterations, batch_size, shuffle)
    return by_equations(training, rule, rtol)


def worst_point(name: str, measured: ArrayLike, expected: ArrayLike, tolerance: ArrayLike) -> Check:
    """A check on a whole curve, shown where its relative gap is largest for its tolerance."""
    measured, expected, tolerance = np.broadcast_arrays(measured, expected, tolerance)
    with np.errstate(divide="ignore", invalid="ignore"):
        shares = np.abs(measured - expected) / np.abs(expected * tolerance)
    # argmax picks a NaN first, and a NaN never passes.
    k = np.argmax(np.where(measured == expected, 0.0, shares))
    return Check(name, float(measured.flat[k]), float(expected.flat[k]), float(tolerance.flat[k]))


def mean_of_runs(name: str, runs: np.ndarray, expected: np.ndarray, bias: float = 0.0) -> Check:
    """Allows sampling error, with Bonferroni's bound over the times, and a relative `bias`."""
    count, times = runs.shape
    error = stats.t.isf(LEVEL / (2 * times), count - 1) * runs.std(axis=0, ddof=1) / count**0.5
    return worst_point(name, runs.mean(axis=0), expected, error / expected + bias)


def samples(pool: hl.Simulation, runs: int, count: int) -> Iterator[hl.Simulation]:
    """`count` simulations of `runs` runs each. They share no run until the pool is used up."""
    generator, each_pass = np.random.default_rng(0), pool.runs // runs
    for k in range(count):
        if k % each_pass == 0:
            groups = generator.permutation(pool.runs)[: each_pass * runs].reshape(-1, runs)
        chosen = groups[k % each_pass]
        yield dataclasses.replace(pool, **{name: getattr(pool, name)[chosen] for name in PER_RUN})
