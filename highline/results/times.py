"""The times of a result, and the steps that they stand for."""

import itertools
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from highline.base import checks
from highline.base.arrays import Floats, Integers

GRID_POINTS = 101
# A longer horizon gets a logarithmic grid, from FIRST_LOG_TIME on.
LONGEST_LINEAR = 100.0
FIRST_LOG_TIME = 0.01
MOST_LINEAR_STEPS = 1e5
# A warm-up or a cooldown gets at least this many points.
PHASE_POINTS = 21
LATEST = 1e30
# The peak memory of `predict` for each time, with room for two statistics.
BYTES_PER_TIME = 320

_LOG_SHARES = np.r_[0.0, np.linspace(0, 1, GRID_POINTS - 1)]


def checked_times(t: object, phases: Sequence[float] = ()) -> Floats:
    """The times in `t`, in their order, or a grid from 0 to exactly the horizon `t`.

    The grid resolves each stretch between a schedule's `phases`.
    """
    if isinstance(t, bool) or t is None:
        raise TypeError(f"t must be a horizon or a sequence of times, but got {t}")
    if not isinstance(t, float | int):
        times = checks.array("t", t, ndim=(0, 1), at_least=0, bytes_each=BYTES_PER_TIME) + 0.0
        t = checks.number("t", times.max(), at_most=LATEST)
        if times.ndim == 1:
            return times
    horizon = checks.number("t", t, at_least=0, at_most=LATEST) + 0.0
    return _grid(horizon, FIRST_LOG_TIME if horizon > LONGEST_LINEAR else None, phases)


def checked_iterations(iterations: object, d: int, phases: Sequence[float] = ()) -> Floats:
    """The times of the steps in `iterations`, or of a grid of whole steps up to that number."""
    steps = (
        checks.array("iterations", iterations, ndim=(0, 1), at_least=0, bytes_each=BYTES_PER_TIME)
        + 0.0
    )
    if isinstance(iterations, bool) or (steps % 1).any():
        raise ValueError(f"iterations must be whole numbers, but got {reprlib.repr(iterations)}")
    last = checks.number("iterations", steps.max(), at_most=LATEST * d)
    if steps.ndim == 0:
        first = 1.0 if last > min(LONGEST_LINEAR * d, MOST_LINEAR_STEPS) else None
        steps = np.unique(_grid(last, first, [t * d for t in phases]).round())
    return steps / d


def _grid(end: float, first: float | None, phases: Sequence[float]) -> Floats:
    """Evenly spaced points, or logarithmic ones from `first` on."""
    if first is None:
        grid = np.linspace(0, end, GRID_POINTS if end else 1)
    else:
        grid = first * (end / first) ** _LOG_SHARES
        grid[0], grid[-1] = 0.0, end
    for left, right in itertools.pairwise([0.0, *(min(t, end) for t in phases)]):
        if np.count_nonzero((grid > left) & (grid < right)) < PHASE_POINTS - 2:
            outside = grid[(grid < left * (1 - 1e-9)) | (grid > right * (1 + 1e-9)) | (grid == end)]
            grid = np.union1d(outside, np.linspace(left, right, PHASE_POINTS))
    return grid


def whole_steps(times: Floats, d: int) -> Floats:
    """⌊t·d⌋, where a product that rounding left just short of a whole number counts as it."""
    steps = times * d
    nearest = np.round(steps)
    return np.where(nearest - steps <= 1e-14 * steps, nearest, nearest - 1)


def last_steps(times: Floats, d: int) -> Floats:
    """The time of the last whole step by each of `times`, and never past the last of them."""
    return np.asarray(np.minimum(whole_steps(times, d) / d, times.max()))


def steps_at(times: Floats, d: int) -> Integers:
    """`whole_steps` as integers, which end at 2⁶²."""
    return np.minimum(whole_steps(times, d), 2.0**62).astype(np.int64)


def checked_statistics(statistics: object) -> dict[str, Callable[[Any], Any]]:
    if statistics is None:
        return {}
    if not isinstance(statistics, Mapping) or not all(isinstance(n, str) for n in statistics):
        raise TypeError(
            "statistics must map names to functions of an eigenvalue, such as "
            f"{{'gradient': lambda x: x**2}}, but got {statistics!r}"
        )
    return {name: checks.function(f"statistics[{name!r}]", q) for name, q in statistics.items()}
