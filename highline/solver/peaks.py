"""Finding the kinks of a running maximum.

Within a step the maximum either holds still or rises with the watched quantity, so the equations
are smooth. Where that stops being true, the step is cut short and the other regime takes over.
"""

from typing import Any

import numpy as np

from highline.compilation.jit import jit
from highline.solver.coupling import WATCHED
from highline.solver.state import System, evaluate, move_to

# The points beside the ends show a summit that the even ones would step over.
SAMPLES = np.r_[0.0, 1e-6, np.arange(1, 16) / 16, 1 - 1e-6, 1.0]
# A change of regime needs this share of the tolerance, or rounding would cause an endless series.
HYSTERESIS = 0.01
GOLDEN = 0.3819660112501051


@jit
def next_kink(system: System, clock: Any) -> tuple[float, float, bool]:
    """How far into the step the regime holds, the maximum there, and whether it then changes."""
    peak, top = clock.peak, 0.0
    margin = HYSTERESIS * system.tolerances.step * abs(peak)
    before, climbing = _watched(system, clock, 0.0), False
    for k in range(1, len(SAMPLES)):
        value = _watched(system, clock, SAMPLES[k])
        left, highest, where = SAMPLES[k - 1], value, SAMPLES[k]
        if climbing and value < before:
            # A summit lies between the samples, and may be higher than any of them.
            left = SAMPLES[k - 2]
            where = _summit(system, clock, left, SAMPLES[k])
            highest = _watched(system, clock, where)
        before, climbing = value, value > before
        if not clock.rising and highest > peak + margin:
            return _crossing(system, clock, left, where, peak + margin), peak, True
        if clock.rising and highest > peak:
            peak, top = highest, where
        if clock.rising and value < peak - margin:
            return top, peak, True
    return 1.0, peak, False


@jit
def _watched(system: System, clock: Any, theta: float) -> float:
    move_to(system.work, theta)
    evaluate(system, clock, theta, 1.0)
    return float(system.work.outputs[WATCHED])


@jit
def _crossing(system: System, clock: Any, below: float, above: float, level: float) -> float:
    for _ in range(48):
        middle = (below + above) / 2
        if _watched(system, clock, middle) > level:
            above = middle
        else:
            below = middle
    return above


@jit
def _summit(system: System, clock: Any, left: float, right: float) -> float:
    """Golden-section search. It goes on to full precision, in case the summit is a corner."""
    for _ in range(64):
        third = GOLDEN * (right - left)
        if _watched(system, clock, left + third) < _watched(system, clock, right - third):
            left += third
        else:
            right -= third
    return left
