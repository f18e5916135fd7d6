"""Error control: two whole solves must agree.

The second has more nodes and a tighter tolerance, so one comparison covers the quadrature, the
steps, and whatever the equations do to amplify an error. If they differ, a third is held against
the second, and so on.
"""

import functools
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from highline.base.errors import SolverError, ValidityWarning, warn
from highline.models.compiled import CompiledLoss
from highline.models.evaluation import State
from highline.models.least_squares import is_least_squares
from highline.models.preparation import prepare_loss, warn_about_start
from highline.problem import modes
from highline.problem.modes import Modes, Resolution
from highline.solver import factors
from highline.solver.agreement import (
    Report,
    accuracy_on,
    has_same_nodes,
    is_futile,
    race,
    suffices_alone,
    times_to_compare,
)
from highline.solver.assembly import NEAR_ORIGIN, Assembly
from highline.solver.dense import in_fixed_basis, needs_rescaling
from highline.solver.driver import Solve
from highline.solver.eliminated.solve import can_eliminate, solve_eliminated
from highline.solver.outputs.assembly import OutputsAssembly
from highline.solver.quadratures import (
    gauss_resolutions,
    in_whole_packs,
    is_above_rounding,
    modes_of,
    require_seen,
    resolutions,
    with_signal,
)
from highline.solver.recursion import can_recur, solve_by_recursion
from highline.solver.refusal import refusal
from highline.solver.request import CROSS, FINISHED, VARIANCE, Answer, Request
from highline.solver.rounding import rounding_cause
from highline.solver.sampling_error import with_sampling_error

ALL_DIGITS = 16.0
# A loss's averages may use this share of rtol.
AVERAGES_SHARE = 0.3
# Above this E x*², the moments of X − X* leave too few digits of those of a small X.
LARGE_SIGNAL = 100.0
# Where averages come from points, their error leaves nothing to gain from a tighter rtol than the
# first of these. Steps with a tighter tolerance than the second would chase single points.
POINTS_RTOL, POINTS_STEP = 1e-4, 1e-5


def solve_to_tolerance(request: Request, report: Report = lambda _: None) -> Answer:
    """`report` is told the times that are reached, and may raise to end the solve."""
    if (times := times_to_compare(request)) is request.times:
        found = _solve(request, report)
    else:
        found = _solve(request._replace(times=times), report)
        found = found._replace(solution=found.solution.at(np.searchsorted(times, request.times)))
    require_seen(request, found.solution.table)
    if request.confirms and (request.known_setting or found.model):
        return with_sampling_error(found, request, lambda other: _solve(other, report))
    return found


def _solve(request: Request, report: Report) -> Answer:
    problem = request.training.problem
    if needs_rescaling(request):
        return _with_any_loss(in_fixed_basis(request), report)._replace(has_distance=False)
    if (error := problem.spectrum._error(problem.delta)) > request.rtol:
        raise SolverError(
            f"the density of {problem.spectrum!r} can be integrated only to {error:.1g}, so rtol "
            "must be above that"
        )
    if problem._outputs:
        return _with_several_outputs(request, report)
    for applies, solve in (can_eliminate, solve_eliminated), (can_recur, solve_by_recursion):
        if applies(request) and (answer := solve(request)):
            return answer
    return _with_any_loss(request, report)


def _with_any_loss(request: Request, report: Report) -> Answer:
    """A loss's averages may need a finer grid, wherever X has been."""
    problem, ladders = request.training.problem, _ladders(request)
    first = next(ladders)
    rule_at, rule = functools.cache(functools.partial(modes_of, request)), first[1]
    # Both solves share the loss, so they could not show an error in its E x*².
    if not is_least_squares(problem.loss):
        rule = rule._replace(digits=max(rule.digits, ALL_DIGITS), size=0)
    weights = rule_at(rule, 1.0).weights.sum(axis=1).real.tolist()
    b22, states = weights[modes.SIGNAL], [(weights[modes.ERROR], weights[modes.CROSS])]
    loss, reference = _prepared_loss(request, b22, states), 1.0
    if not loss.least_squares:
        warn_about_start(problem.loss, loss, states[0], problem.dimension)
        is_near_origin = abs(b22 + weights[modes.CROSS]) < NEAR_ORIGIN * b22
        if is_near_origin and not loss.residual_only and (loss.even or b22 > LARGE_SIGNAL):
            reference = 0.0

    def modes_at(resolution: Resolution, reference: float) -> Modes:
        found = rule_at(resolution, reference)
        return found if loss.least_squares else with_signal(found, b22)

    while True:
        ladders = itertools.chain([first], ladders)
        solve = _confirmed(Assembly(request, loss), modes_at, reference, ladders, report)
        solution, count = solve.solution(), np.count_nonzero(solve.modes.weights.any(axis=0))
        if loss.least_squares:  # It hardly read the first E x*², which no solve has confirmed.
            b22 = float(solve.first_modes.weights[modes.SIGNAL].sum().real)
        answer = Answer(solution, int(count), b22, loss.minimum, rounding_cause(solve))
        if loss.least_squares or solution.status != FINISHED:
            return answer
        visited = solution.table[[VARIANCE, CROSS], :: -1 - len(request.times) // 8].T.tolist()
        states += [solution.widest, *map(tuple, visited)]
        loss, earlier, ladders = _prepared_loss(request, b22, states), loss, _ladders(request)
        if np.array_equal(loss.grid, earlier.grid):
            return answer
        first = next(ladders)


def _with_several_outputs(request: Request, report: Report) -> Answer:
    problem, first = request.training.problem, next(resolutions(request))
    assembly = OutputsAssembly(request, rough := modes_of(request, first))
    if assembly.symmetries and not problem.dimension:
        warn(
            f"{problem.loss!r} starts from a symmetry among its units or its labels. The equations "
            "keep it, and may stay on a plateau that real runs leave after a time of about log d. "
            "Break it with a matrix for overlap, or use problem.at_dimension(d) and starts=20",
            ValidityWarning,
        )
    if assembly.first_model.uses_points:
        solve = _on_points(request, rough, report)
    else:
        modes_at = functools.partial(modes_of, request)
        solve = _confirmed(assembly, modes_at, 0.0, _ladders(request), report)
    count, model = int(np.count_nonzero(solve.modes.weights[0])), assembly.model(solve.modes)
    return Answer(solve.solution(), count, 0.0, model.minimum, rounding_cause(solve), model=model)


def _on_points(request: Request, rough: Modes, report: Report) -> Solve:
    """One solve. Worse points come with worse nodes and steps, so their error covers all three."""
    request = request._replace(rtol=max(request.rtol, POINTS_RTOL))
    resolution = list(resolutions(request._replace(rtol=POINTS_RTOL)))[1 + request.sampling.level]
    rule, accuracy = modes_of(request, resolution), accuracy_on(request, resolution, 0)
    accuracy = accuracy._replace(tolerance=POINTS_STEP * 10**request.sampling.is_worse)
    solve = Solve(OutputsAssembly(request, rough), in_whole_packs(rule), 0.0, accuracy)
    suffices_alone(request, solve, report)
    if solve.failure:
        raise solve.failure
    return solve


def _ladders(request: Request) -> Iterator[list[Resolution]]:
    """Single Gauss rules have the fewest nodes, but only panels serve every case."""
    if not can_recur(request) and (ladder := gauss_resolutions(request)):  # or else they failed
        yield ladder
    yield list(resolutions(request))


def _prepared_loss(request: Request, b22: float, states: list[State]) -> CompiledLoss:
    problem, tolerance = request.training.problem, AVERAGES_SHARE * request.rtol
    prepare = functools.partial(prepare_loss, problem.loss, b22, problem._noise_variance(), states)
    loss, error = prepare(tolerance)
    if not error <= tolerance:
        # The least risk needs all its digits at any rtol, so a looser one may not help.
        helps = 2 * error < AVERAGES_SHARE and prepare(2 * error)[1] <= 2 * error
        looser = f"use rtol ≥ {2 * error / AVERAGES_SHARE:.0e}, " if helps else ""
        raise SolverError(
            f"the Gaussian averages of {problem.loss!r} converge too slowly for rtol = "
            f"{request.rtol:g}, as they do at a kink; {looser}write it as a function of "
            "sample.residual - sample.noise if it is one, or define its averages in closed form"
        )
    return loss


def _confirmed(
    assembly: Assembly,
    modes_at: Callable[[Resolution, float], Modes],
    reference: float,
    ladders: Iterable[list[Resolution]],
    report: Report,
) -> Solve:
    request = assembly.request
    response = factors.averages_for(request, assembly.loss)

    def solve_on(resolution: Resolution, rung: int) -> Solve:
        rule = in_whole_packs(modes_at(resolution, reference))
        return Solve(assembly, rule, reference, accuracy_on(request, resolution, rung), response)

    spent = 0.0
    for ladder in ladders:
        if not request.confirms:
            trusted = solve_on(ladder[1], 0)
            if suffices_alone(request, trusted, report):
                if is_above_rounding(request, ladder[1].size, trusted.first_modes, trusted.table):
                    return trusted
                continue
        loose, tight = solve_on(ladder[0], 0), solve_on(resolution := ladder[1], 1)
        for rung in itertools.count(2):
            changes = race(request, loose, tight, request.rtol, report)
            spent, agrees = spent + loose.spent, changes.max() <= request.rtol
            size = resolution.size
            if agrees and is_above_rounding(request, size, tight.first_modes, tight.table):
                return tight
            # Where the nodes are the whole spectrum, tighter steps need no further rung.
            if agrees or (rung >= len(ladder) and not has_same_nodes(loose, tight)):
                break
            finer = solve_on(resolution := ladder[min(rung, len(ladder) - 1)], rung)
            if is_futile(loose, tight, finer, rung, spent):
                raise refusal(loose, tight, changes, report)
            loose, tight = tight, finer
    raise refusal(loose, tight, changes, report)
