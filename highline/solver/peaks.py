"""Finding the kinks of a running maximum.

Within a step the maximum either holds still or rises with the watched quantity, so the equations
are smooth. Where that stops being true, the step is cut short and the other regime takes over.
"""

from typing import Any

import numpy as np

from highline.jit.decorators import jit, outlined
from highline.numerics.ode.stepper import end_of, values_at
from highline.numerics.ode.system import Work
from highline.solver.equations import RISING, Equations, observe, rate_of_real_step

# The points beside the ends show a summit that the even ones would step over.
SAMPLES = np.r_[0.0, 1e-6, np.arange(1, 16) / 16, 1 - 1e-6, 1.0]
# A change of regime needs this share of the tolerance, or rounding would cause an endless series.
HYSTERESIS = 0.01
GOLDEN = 0.3819660112501051


@jit
def next_kink(system: Equations, work: Work, clock: Any) -> tuple[float, float, bool]:
    """How far into the step the regime holds, the maximum there, and whether it then changes."""
    state, solve = system.states[0], (system, work, clock)
    peak, top, rising = state.peak, 0.0, state.regime == RISING
    margin = HYSTERESIS * work.tolerances.step * abs(peak)
    before, climbing = _watched(solve, 0.0), False
    for k in range(1, len(SAMPLES)):
        left, where = _sample(clock, k - 1), _sample(clock, k)
        highest = value = _watched(solve, where)
        if climbing and value < before:
            # A summit lies between the samples, and may be higher than any of them.
            left = _sample(clock, k - 2)
            where = _summit(solve, left, where)
            highest = _watched(solve, where)
        before, climbing = value, value > before
        if not rising and highest > peak + margin:
            return _crossing(solve, left, where, peak + margin), peak, True
        if rising and highest > peak:
            peak, top = highest, where
        if rising and value < peak - margin:
            return top, peak, True
    return 1.0, peak, False


@jit
def _sample(clock: Any, k: int) -> float:
    """On a map, the points beside the ends are at least a whole step away from them."""
    edge = 1 / clock.h if clock.shortest_stride and 0 < SAMPLES[k] < 1 else 0.0
    return float(min(max(SAMPLES[k], edge), 1 - edge))


@outlined
def _watched(solve: Any, theta: float) -> float:
    system, work, clock = solve
    if clock.shortest_stride:  # Only whole steps count.
        theta = (end_of(clock, theta) - clock.t) / clock.h
    values_at(work, clock, theta)
    observe(system, clock.t + theta * clock.h, work.values)
    if clock.shortest_stride and system.rule.memory_size:
        rate_of_real_step(system, work.values[len(system.terms) + 1 :])
    return float(system.states[0].watched)


@jit
def _crossing(solve: Any, below: float, above: float, level: float) -> float:
    for _ in range(48):
        middle = (below + above) / 2
        if _watched(solve, middle) > level:
            above = middle
        else:
            below = middle
    return above


@jit
def _summit(solve: Any, left: float, right: float) -> float:
    """Golden-section search. It goes on to full precision, in case the summit is a corner."""
    clock, limit = solve[2], right
    for _ in range(64):
        third = GOLDEN * (right - left)
        if _watched(solve, left + third) < _watched(solve, right - third):
            left += third
        else:
            right -= third
    # On a map, two trials may fall on one whole step, and such a tie leaves the search short.
    ahead = left + 1 / clock.h
    while (
        clock.shortest_stride and ahead <= limit and _watched(solve, ahead) > _watched(solve, left)
    ):
        left, ahead = ahead, ahead + 1 / clock.h
    return left
