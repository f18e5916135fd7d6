"""The gaps of a result whose `rtol` is lost to rounding."""

from collections.abc import Iterator

import numpy as np

from highline.methods.gaps import Gap, Path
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
