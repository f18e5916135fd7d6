"""The error from sampled averages, which rtol cannot control. A solve with worse ones shows it."""

import itertools
from collections.abc import Callable

import numpy as np

from highline.base.errors import muted
from highline.models.grids import EXCESS_FLOOR
from highline.problem.modes import Modes
from highline.solver.agreement import Report, accuracy_on, changes_between, suffices_alone
from highline.solver.driver import Solve
from highline.solver.factors import is_tabulated
from highline.solver.outputs.assembly import OutputsAssembly
from highline.solver.quadratures import in_whole_packs, modes_of, resolutions
from highline.solver.request import EXCESS, RATE, Answer, Request
from highline.solver.setting import within
from highline.training import Training

# One other set of trial batches may happen to err just as the first does, but three seldom do.
VARIANTS = 3
RTOL = 1e-5
# Where averages come from points, their error leaves nothing to gain from a tighter rtol than the
# first of these. They get more points while that error is above the second.
POINTS_RTOL, POINTS_ERROR = 1e-4, 0.04


def on_points(request: Request, rough: Modes, report: Report) -> tuple[Solve, float]:
    """The last solve, and its largest relative gap to one with fewer nodes and fewer points."""
    request = request._replace(rtol=max(request.rtol, POINTS_RTOL))
    ladder = list(itertools.islice(resolutions(request._replace(rtol=POINTS_RTOL)), 4))
    solves, scores, error = [], [], 0.0
    for rung in range(len(ladder)) if request.confirms else (1,):
        assembly = OutputsAssembly(request, rough, fineness=rung - 1)
        rule = in_whole_packs(modes_of(request, ladder[rung]))
        solves.append(solve := Solve(assembly, rule, 0.0, accuracy_on(request, ladder[rung], 0)))
        suffices_alone(request, solve, report)
        if solve.failure:
            raise solve.failure
        scores.append(assembly.scores(rule, solve.table))
        if len(solves) > 1:
            with np.errstate(all="ignore"):
                changes = changes_between(request, solves[-2], solve, slice(None))
                changes = np.append(changes, np.abs(scores[-2] / scores[-1] - 1))
            if (error := float(np.minimum(np.nan_to_num(changes), 1.0).max())) <= POINTS_ERROR:
                break
    return solves[-1], error


def with_sampling_error(
    found: Answer, request: Request, training: Training, solve: Callable[[Request], Answer]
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
            answer = solve(again._replace(rtol=RTOL, confirms=False))
        other = answer.solution.table[[EXCESS, RATE]]
        known = np.isfinite(table + other) & (table[0] > EXCESS_FLOOR) & (table > 0)
        error = max(error, float(np.abs(other[known] / table[known] - 1).max(initial=0.0)))
        if error < RTOL:  # The factor is constant, so all batches give the same.
            break
    return found._replace(averages_error=error)
