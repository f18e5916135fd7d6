"""Where rounding, which every solve shares, may cost a result its `rtol`."""

import numpy as np

from highline.algorithms.rules.compiled import quantities_read
from highline.base.arrays import EPSILON
from highline.models.grids import EXCESS_FLOOR
from highline.models.least_squares import is_least_squares
from highline.models.preparation import rounding_caution
from highline.solver.driver import Solve
from highline.solver.request import CROSS, EXCESS, RATE, VARIANCE
from highline.training import Training

# The share of rtol that one rounding of the moments may take, since the averages make several.
ROUNDING_SHARE = 0.2


def rate_may_cancel(training: Training) -> bool:
    """Beyond least squares, ⟨X − X*, ∇R⟩ has terms of both signs."""
    is_general = not is_least_squares(training.problem.loss)
    return is_general and "alignment" in quantities_read(training.rule)


def rounding_cause(solve: Solve, share: float = ROUNDING_SHARE) -> str | None:
    """With its remedy. One rounding of the moments may take this `share` of rtol."""
    request, (reference, _, _) = solve.assembly.request, solve.settings
    if is_least_squares(loss := request.training.problem.loss):
        return None
    live = solve.table[:, np.isfinite(solve.table[EXCESS])]
    b22, curvature = solve.assembly.loss.b22, solve.assembly.loss.exact_fit_curvature
    held = live[VARIANCE]
    if not reference:  # The solve held the moments of X while that was small.
        held = np.minimum(held, held + 2 * live[CROSS] + b22)
    if reason := rounding_caution(loss, float(held.max(initial=0.0)), share * request.rtol):
        return f"{reason} or worse; loosen rtol"
    # The state is X − X*, so at any other exact optimum the averages come from cancellation.
    lost = request.rtol * live[EXCESS] < EPSILON * curvature * live[VARIANCE]
    if request.reads - {"t"} and (lost & (live[CROSS] < -b22)).any():
        return (
            "X nears an optimum other than X*, such as −X*, where rounding can cost the learning "
            "rate its rtol; start on the side of X*, by changing the sign of the overlap"
        )
    # A rate that grows back from nearly 0 keeps the relative error that it had there.
    if rate_may_cancel(request.training):
        rates = live[RATE, live[RATE] > 0]
        largest = np.maximum.accumulate(rates)
        kept = np.maximum.accumulate(EPSILON * largest / np.maximum(rates, EPSILON * largest))
        if (kept * rates > share * request.rtol * rates + EXCESS_FLOOR * largest).any():
            return (
                "the learning rate cancels almost to 0 and then grows again, along with its "
                "rounding; loosen rtol, or end earlier"
            )
    return None
