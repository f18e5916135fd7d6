"""Where rounding, which every solve shares, may cost a result its `rtol`."""

from collections.abc import Iterator

import numpy as np

from highline.algorithms.rules.compiled import quantities_read
from highline.base.arrays import EPSILON, Floats
from highline.models.grids import EXCESS_FLOOR
from highline.models.least_squares import is_least_squares
from highline.models.preparation import rounding_caution
from highline.solver.request import CROSS, EXCESS, RATE, VARIANCE, Request
from highline.training import Training


def rate_may_cancel(training: Training) -> bool:
    """Beyond least squares, ⟨X − X*, ∇R⟩ has terms of both signs."""
    is_general = not is_least_squares(training.problem.loss)
    return is_general and "alignment" in quantities_read(training.rule)


def rounding_causes(
    request: Request,
    table: Floats,
    b22: float,
    exact_fit_curvature: float,
    about_origin: bool,
    share: float,
) -> Iterator[str]:
    """Each with its remedy. One rounding of the moments may take this `share` of rtol."""
    live = table[:, np.isfinite(table[EXCESS])]
    held, loss = live[VARIANCE], request.training.problem.loss
    if about_origin:
        held = np.minimum(held, held + 2 * live[CROSS] + b22)
    if reason := rounding_caution(loss, float(held.max(initial=0.0)), share * request.rtol):
        yield f"{reason} or worse; loosen rtol"
    # The state is X − X*, so at any other exact optimum the averages come from cancellation.
    lost = request.rtol * live[EXCESS] < EPSILON * exact_fit_curvature * live[VARIANCE]
    if request.reads - {"t"} and (lost & (live[CROSS] < -b22)).any():
        yield (
            "X nears an optimum other than X*, such as −X*, where rounding can cost the learning "
            "rate its rtol; start on the side of X*, by changing the sign of the overlap"
        )
    # A rate that grows back from nearly 0 keeps the relative error that it had there.
    if rate_may_cancel(request.training):
        rates = live[RATE, live[RATE] > 0]
        largest = np.maximum.accumulate(rates)
        kept = np.maximum.accumulate(EPSILON * largest / np.maximum(rates, EPSILON * largest))
        if (kept * rates > share * request.rtol * rates + EXCESS_FLOOR * largest).any():
            yield (
                "the learning rate cancels almost to 0 and then grows again, along with its "
                "rounding; loosen rtol, or end earlier"
            )
