"""Where rounding, which every solve shares, may cost a result its `rtol`."""

from collections.abc import Iterator

import numpy as np

from highline.base.arrays import EPSILON, Floats
from highline.models.preparation import rounding_caution
from highline.solver.request import CROSS, EXCESS, VARIANCE, Request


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
