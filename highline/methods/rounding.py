"""Where rounding, which every solve shares, may cost a result its `rtol`."""

from collections.abc import Iterator

import numpy as np

from highline.base.arrays import EPSILON
from highline.methods.gaps import Gap, Path
from highline.solver.request import CROSS, EXCESS, VARIANCE
from highline.solver.rounding import rounding_causes

# The share of rtol that one rounding of the moments may take, since the averages make several.
ROUNDING_SHARE = 0.2


def rounding_gaps(path: Path) -> Iterator[Gap]:
    """A default answer on a finite problem promises only 5%, so it has none."""
    found, request = path.found, path.request
    if path.question.method == "auto" and request.training.problem.dimension:
        return
    table, facts = found.solution.table, (found.b22, found.exact_fit_curvature, found.about_origin)
    for cause in rounding_causes(request, table, *facts, ROUNDING_SHARE):
        yield Gap(cause, np.inf)
    live = table[:, np.isfinite(table[EXCESS])]
    # So do they at a saddle at 0, and a rate that divides by I is then all rounding.
    squares = live[VARIANCE] + 2 * live[CROSS] + found.b22
    is_lost = found.rests_at_origin and (request.rtol * squares < EPSILON * found.b22).any()
    if is_lost and not found.about_origin and "squared_slope" in request.reads:
        yield Gap(
            "X falls into the saddle at 0, where rounding swamps the learning rate; use less "
            "weight decay, or end earlier",
            np.inf,
        )
