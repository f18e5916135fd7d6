"""When Newton's method is done, and how long the next step should be."""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.jit.decorators import jit
from highline.numerics.ode.tableau import STAGES, fit_stride

# The controller is that of Hairer and Wanner, Solving ODEs II, IV.8, with their kind of limits.
ORDER = STAGES + 1  # of the dense output's error
SAFETY = 0.85
MOST_GROWTH = 3.0
MOST_SHRINKING = 0.1
MOST_ITERATIONS = 12
# Newton's method converges more slowly on longer steps, so stop growing once it takes this long.
SLOW_ITERATIONS = 8
# A solution that starts as a fractional power of t has no first step of small relative error.
NEGLIGIBLE_STEP = 1e-200

# The first guess of a step is an extrapolation, which is useless at a looser tolerance.
LOOSEST_STEP, TIGHTEST_STEP = 1e-6, 2e-13

CONVERGING, CONVERGED, FAILED = range(3)


class Tolerances(NamedTuple):
    """Relative errors. Those of the dense output do not add up over steps, but Newton's do."""

    step: float
    newton: float

    @classmethod
    def of(cls, step: float) -> "Tolerances":
        return cls(step, step / 50)


# For a map, t and h count its iterations.
CLOCK = np.dtype(
    [
        ("t", float),
        ("h", float),  # the step being tried. For a map, 1 means that no stride fits.
        ("wanted_h", float),  # the same, before it was cut to fit
        ("stop", float),  # No step passes this.
        ("longest", float),
        ("longest_share", float),  # If it is not 0, no step passes this share of t + head_start.
        ("head_start", float),
        ("shortest_stride", float),  # It is 0 for a differential equation.
        ("stalled", np.bool_),  # whether the step size has vanished
        ("tableau", np.int64),
        ("error", float),  # of the step being tried, over the tolerance
        ("iterations", np.int64),  # of Newton's method, in that step
        ("last_h", float),  # the last step taken, or 0 if it cannot predict the next
        ("last_tableau", np.int64),
        ("last_error", float),
        ("steps", np.int64),
        ("attempts", np.int64),
    ],
    align=True,
)


@jit
def newton_progress(change: float, previous: float, tolerances: Tolerances) -> int:
    """Judge the iteration by the norms of its last two corrections. At first, `previous` is ∞."""
    contraction = change / previous
    remaining = change if previous == math.inf else change * contraction / (1 - contraction)
    if 0 <= remaining <= tolerances.newton:
        return CONVERGED
    if contraction > 0.5 and change <= 0.3 * tolerances.step:
        return CONVERGED  # Only rounding is left.
    return CONVERGING if contraction <= 0.9 else FAILED


@jit
def is_accepted(clock: Any) -> bool:
    """Judge the step by `clock.error`, which is NaN if Newton's method failed.

    After a rejection, the clock holds a shorter step to try.
    """
    clock.attempts += 1
    if clock.error <= 1 or (clock.error > 1 and clock.h <= NEGLIGIBLE_STEP):
        return True
    shrinking = SAFETY * clock.error ** (-1 / ORDER) if clock.error > 1 else 0.4
    rejected = clock.h
    propose(clock, rejected * max(shrinking, MOST_SHRINKING))
    if clock.h >= rejected:  # A step of a few floats can round back up.
        clock.stalled = True
    return False


@jit
def move_on(clock: Any, end: float, smooth: bool) -> None:
    """End the accepted step at `end`. `smooth` says whether its polynomial can predict the next."""
    error, h = min(max(clock.error, 1e-10), 1.0), clock.h
    growth = SAFETY * error ** (-1 / ORDER)
    if clock.last_h and min(error, clock.last_error) > 1e-3:
        # Gustafsson's controller follows the trend, as when steps grow in proportion to t.
        growth *= h / clock.last_h * (clock.last_error / error) ** (1 / ORDER)
    growth = min(max(growth, 0.3), MOST_GROWTH if clock.iterations < SLOW_ITERATIONS else 1.0)
    cut_short = clock.wanted_h >= clock.stop - clock.t
    clock.t, clock.last_error, clock.last_tableau = end, error, clock.tableau
    clock.last_h = h if smooth and not cut_short else 0.0
    clock.steps += 1
    propose(clock, max(h * growth, clock.wanted_h if cut_short else 0.0))


@jit
def propose(clock: Any, h: float) -> None:
    """Choose a step of at most `h` that ends on a float, and not past the stop."""
    t = clock.t
    clock.wanted_h = min(h, clock.longest, clock.longest_share * (t + clock.head_start) or math.inf)
    clock.stalled = not h >= max(4e-16 * t, 1e-30 * NEGLIGIBLE_STEP)
    reaches_stop = t + clock.wanted_h >= clock.stop
    clock.h = clock.stop - t if reaches_stop else (t + clock.wanted_h) - t
    if clock.h < clock.shortest_stride:
        clock.h = 1.0
    elif clock.shortest_stride:
        clock.h, clock.tableau = fit_stride(clock.h)
