"""The error of a solve whose updates have sampled averages, which rtol cannot control."""

import numpy as np

from highline.base.errors import muted
from highline.models.grids import EXCESS_FLOOR
from highline.solver.factors import is_tabulated
from highline.solver.refinement import Report, solve_to_tolerance
from highline.solver.request import EXCESS, RATE, Answer, Request
from highline.solver.setting import within
from highline.training import Training

# One other set of trial batches may happen to err just as the first does, but three seldom do.
VARIANTS = 3
RTOL = 1e-5


def with_sampling_error(
    found: Answer, request: Request, training: Training, report: Report
) -> Answer:
    """`found`, with the largest relative change in its risk or its rate under worse averages."""
    table, error = found.solution.table[[EXCESS, RATE]], found.averages_error
    for variant in range(1, 1 + (VARIANTS if is_tabulated(request) else 1)):
        setting = request.setting._replace(variant=variant)
        worse = within(training, setting)
        if worse.updates == request.training.updates and not is_tabulated(request):
            break
        again = request._replace(training=worse, known_setting=setting, observes=False)
        with muted():
            answer = solve_to_tolerance(again._replace(rtol=RTOL, confirms=False), report)
        other = answer.solution.table[[EXCESS, RATE]]
        known = np.isfinite(table + other) & (table[0] > EXCESS_FLOOR) & (table > 0)
        error = max(error, float(np.abs(other[known] / table[known] - 1).max(initial=0.0)))
    return found._replace(averages_error=error)
