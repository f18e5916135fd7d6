"""Where rounding, which every solve shares, may cost a result its `rtol`."""

from collections.abc import Iterator

import numpy as np

from highline.base.arrays import EPSILON
from highline.methods.gaps import Gap, Path
from highline.models.preparation import rounding_caution
from highline.solver.request import CROSS, EXCESS, VARIANCE

# The share of rtol that one rounding of the moments may take, since the averages make several.
ROUNDING_SHARE = 0.2


def rounding_gaps(path: Path) -> Iterator[Gap]:
    """A default answer on a finite problem promises only 5%, so it has none."""
    found, request = path.found, path.request
    if path.question.method == "auto" and request.training.problem.dimension:
        return
    live = found.solution.table[:, np.isfinite(found.solution.table[EXCESS])]
    held = live[VARIANCE]
    if found.about_origin:
        held = np.minimum(held, held + 2 * live[CROSS] + found.b22)
    loss, tolerance = request.training.problem.loss, ROUNDING_SHARE * request.rtol
    if reason := rounding_caution(loss, float(held.max(initial=0.0)), tolerance):
        yield Gap(f"{reason}; loosen rtol", np.inf)
    # The state is X − X*, so at any other exact optimum the averages come from cancellation.
    lost = request.rtol * live[EXCESS] < EPSILON * found.exact_fit_curvature * live[VARIANCE]
    if request.reads - {"t"} and (lost & (live[CROSS] < -found.b22)).any():
        yield Gap(
            "X nears an optimum other than X*, such as −X*, where rounding can cost the learning "
            "rate its rtol; start on the side of X*, by changing the sign of the overlap",
            np.inf,
        )
    # So do they at a saddle at 0, and a rate that divides by I is then all rounding.
    squares = live[VARIANCE] + 2 * live[CROSS] + found.b22
    is_lost = found.rests_at_origin and (request.rtol * squares < EPSILON * found.b22).any()
    if is_lost and not found.about_origin and "squared_slope" in request.reads:
        yield Gap(
            "X falls into the saddle at 0, where rounding swamps the learning rate; use less "
            "weight decay, or end earlier",
            np.inf,
        )
