"""Error control: two whole solves must agree.

The second has more nodes and a tighter tolerance, so one comparison covers the quadrature, the
steps, and whatever the equations do to amplify an error. If they differ, a third is held against
the second, and so on.
"""

import copy
import itertools
import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from highline.base.arrays import Floats
from highline.base.errors import SolverError, ValidityWarning, warn
from highline.models.compiled import CompiledLoss
from highline.models.evaluation import State
from highline.models.grids import EXCESS_FLOOR
from highline.models.least_squares import is_least_squares
from highline.models.preparation import prepare_loss, warn_about_start
from highline.numerics.ode.control import LOOSEST_STEP, TIGHTEST_STEP
from highline.problem import modes
from highline.problem.modes import Modes, Resolution
from highline.solver import factors
from highline.solver.assembly import Assembly
from highline.solver.dense import in_fixed_basis, needs_rescaling
from highline.solver.driver import Accuracy, Solve
from highline.solver.eliminated.solve import can_eliminate, solve_eliminated
from highline.solver.outputs.assembly import OutputsAssembly
from highline.solver.quadratures import (
    STEEP_FALL,
    gauss_resolutions,
    in_whole_packs,
    is_above_rounding,
    modes_of,
    readouts,
    resolutions,
)
from highline.solver.recursion import can_recur, solve_by_recursion
from highline.solver.request import (
    CROSS,
    DISTANCE,
    FINISHED,
    LEAST_CHECKED,
    LOOSEST_RTOL,
    RATE,
    STATISTICS,
    VARIANCE,
    Answer,
    Request,
)

Report = Callable[[float], None]

# The second solve's tolerance is this many times tighter than the first's, and each later one the
# second number of times tighter again.
TIGHTENING, LATER_TIGHTENING = 100.0, 10.0
# Where modes dephase, a step is within this share of the time so far, over the rule's digits.
STEP_SHARE_TIMES_DIGITS = 22.0
# A blow-up amplifies errors without bound, so times within this share of one are not compared.
BLOW_UP_MARGIN = 0.1
# The end of a solve is far if it is this many times the time reached.
FAR_END = 10.0
# A statistic whose terms cancel is held to this share of a bound on them.
CANCELLED = 1e-13
ALL_DIGITS = 16.0
# A loss's averages may use this share of rtol.
AVERAGES_SHARE = 0.3
# A start with less than this share of X* is near 0.
NEAR_ORIGIN = 0.1
# Above this E x*², the moments of X − X* leave too few digits of those of a small X.
LARGE_SIGNAL = 100.0
# Where averages come from points, their error leaves nothing to gain from a tighter rtol than the
# first of these. They get more points while that error is above the second.
POINTS_RTOL, POINTS_ERROR = 1e-4, 0.04


def solve_to_tolerance(request: Request, report: Report = lambda _: None) -> Answer:
    """`report` is told the times that are reached, and may raise to end the solve."""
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
    # Both solves share the loss, so they could not show an error in its E x*².
    digits = first[1].digits if is_least_squares(problem.loss) else max(first[1].digits, ALL_DIGITS)
    weights = modes_of(request, first[1]._replace(digits=digits)).weights.sum(axis=1).real.tolist()
    b22, states = weights[modes.SIGNAL], [(weights[modes.ERROR], weights[modes.CROSS])]
    loss, reference = _prepared_loss(request, b22, states), 1.0
    if not loss.least_squares:
        warn_about_start(problem.loss, loss, states[0], problem.dimension)
        is_near_origin = abs(b22 + weights[modes.CROSS]) < NEAR_ORIGIN * b22
        if is_near_origin and not loss.residual_only and (loss.even or b22 > LARGE_SIGNAL):
            reference = 0.0

    while True:
        solve = _confirmed(
            Assembly(request, loss), reference, itertools.chain([first], ladders), report
        )
        solution, count = solve.solution(), np.count_nonzero(solve.modes.weights.any(axis=0))
        answer = Answer(
            solution, int(count), b22, loss.minimum, loss.exact_fit_curvature, not reference
        )
        if loss.least_squares or solution.status != FINISHED:
            return answer
        visited = solution.table[[VARIANCE, CROSS], :: 1 + len(request.times) // 8].T.tolist()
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
    if assembly.model(rough).uses_points:
        solve, error = _on_points(request, rough, report)
    else:
        solve, error = _confirmed(assembly, 0.0, _ladders(request), report), 0.0
    count, model = int(np.count_nonzero(solve.modes.weights[0])), assembly.model(solve.modes)
    return Answer(solve.solution(), count, 0.0, model.minimum, model=model, averages_error=error)


def _on_points(request: Request, rough: Modes, report: Report) -> tuple[Solve, float]:
    """The last solve, and its largest relative gap to one with fewer nodes and fewer points."""
    request = request._replace(rtol=max(request.rtol, POINTS_RTOL))
    ladder = list(itertools.islice(resolutions(request._replace(rtol=POINTS_RTOL)), 4))
    solves, scores, error = [], [], 0.0
    for rung in range(len(ladder)) if request.confirms else (1,):
        assembly = OutputsAssembly(request, rough, fineness=rung - 1)
        rule = in_whole_packs(modes_of(request, ladder[rung]))
        solves.append(solve := Solve(assembly, rule, 0.0, _accuracy(request, ladder[rung], 0)))
        _suffices_alone(request, solve, report)
        if solve.failure:
            raise solve.failure
        scores.append(assembly.scores(rule, solve.table))
        if len(solves) > 1:
            with np.errstate(all="ignore"):
                changes = _changes(request, solves[-2], solve, slice(None))
                changes = np.append(changes, np.abs(scores[-2] / scores[-1] - 1))
            if (error := float(np.minimum(np.nan_to_num(changes), 1.0).max())) <= POINTS_ERROR:
                break
    if error > POINTS_ERROR and not request.training.problem.dimension:
        warn(f"the curves may be {error:.0%} off; give the loss more points", ValidityWarning)
    return solves[-1], error


def _ladders(request: Request) -> Iterator[list[Resolution]]:
    """Single Gauss rules have the fewest nodes, but only panels serve every case."""
    if not can_recur(request) and (ladder := gauss_resolutions(request)):  # or else they failed
        yield ladder
    yield list(resolutions(request))


def _prepared_loss(request: Request, b22: float, states: list[State]) -> CompiledLoss:
    problem, tolerance = request.training.problem, AVERAGES_SHARE * request.rtol
    loss, error = prepare_loss(problem.loss, b22, problem._noise_variance(), states, tolerance)
    if not error <= tolerance:
        raise SolverError(
            f"the Gaussian averages of {problem.loss!r} converge too slowly for rtol = "
            f"{request.rtol:g}, as they do at a kink; use rtol ≥ {2 * error / AVERAGES_SHARE:.0e}, "
            "or define its averages in closed form"
        )
    return loss


def _confirmed(
    assembly: Assembly, reference: float, ladders: Iterable[list[Resolution]], report: Report
) -> Solve:
    request = assembly.request
    response = factors.averages_for(request, assembly.loss)

    def solve_on(resolution: Resolution, rung: int) -> Solve:
        rule = in_whole_packs(modes_of(request, resolution, reference))
        return Solve(assembly, rule, reference, _accuracy(request, resolution, rung), response)

    def last_good_time(loose: Solve, tight: Solve, changes: Floats) -> float:
        """If the times asked for are too sparse to tell, the pair runs again on denser ones."""
        good, bad = _bracket(request, loose, tight, changes)
        if bad > 2 * good:
            times = _times_between(request, good, bad)
            denser = copy.copy(assembly)
            denser.request = request._replace(times=times)
            loose, tight = (
                Solve(denser, each.first_modes, reference, each.accuracy, response)
                for each in (loose, tight)
            )
            changes = _race(denser.request, loose, tight, request.rtol, report)
            good = max(good, _bracket(denser.request, loose, tight, changes)[0])
        return request.time_of(good)

    for ladder in ladders:
        tight = solve_on(ladder[1], int(request.confirms))
        if not request.confirms and _suffices_alone(request, tight, report):
            return tight
        loose = solve_on(ladder[0], 0)
        for rung in range(1, len(ladder)):
            if rung > 1 or not request.confirms:
                loose, tight = tight if rung > 1 else loose, solve_on(ladder[rung], rung)
            changes = _race(request, loose, tight, request.rtol, report)
            if changes.max() <= request.rtol:
                if is_above_rounding(request, ladder[rung].size, tight.first_modes, tight.table):
                    return tight
                break
            # On the same nodes, a further solve would only repeat this one, and so agree with it.
            is_last = tight.accuracy.tolerance <= TIGHTEST_STEP or tight.is_exhausted
            if (is_last and _has_same_nodes(loose, tight)) or _failed_alike(loose, tight):
                break
        if _failed_alike(loose, tight):
            break

    if tight.failure and not (tight.is_exhausted and request.oscillates):
        raise tight.failure
    good = last_good_time(loose, tight, changes)
    message = (
        f"the solver cannot reach rtol = {request.rtol:g} beyond t = {good:.6g}: {_cause(request)}"
    )
    # An oscillation costs steps in proportion to t, so a refusal does not wait for a far end.
    if not request.oscillates or request.times[-1] <= FAR_END * tight.reached:
        message += _attainable(_race(request, loose, tight, LOOSEST_RTOL, report).max())
    raise SolverError(message, good)


def _failed_alike(loose: Solve, tight: Solve) -> bool:
    """Whether both failed at about the same time, so that no quadrature is to blame."""
    failed = bool(loose.failure and tight.failure)
    return failed and tight.reached <= (1 + BLOW_UP_MARGIN) * loose.reached


def _bracket(request: Request, loose: Solve, tight: Solve, changes: Floats) -> tuple[float, float]:
    """The last of the times up to which the two solves were seen to agree, and a later time."""
    reached = min(loose.reached, tight.reached)
    is_good = (changes <= request.rtol) & (request.times <= (1 - BLOW_UP_MARGIN) * reached)
    count = int(np.argmin(np.append(is_good, False)))
    good = request.times[count - 1] if count else 0.0
    return float(good), float(request.times[count:].min(initial=reached))


def _times_between(request: Request, low: float, high: float) -> Floats:
    times = np.geomspace(max(low, 1e-6 * high), high, 61)
    return np.unique(times.astype(int)).astype(float) if request.step_time else times


def _accuracy(request: Request, resolution: Resolution, rung: int) -> Accuracy:
    loosest = min(request.rtol, LOOSEST_STEP)
    if request.dephases:
        # A tighter tolerance would chase oscillations that the nodes alias, so steps are capped.
        share = STEP_SHARE_TIMES_DIGITS / resolution.digits * (not resolution.size)
        return Accuracy(max(loosest / 10, TIGHTEST_STEP), share)
    # With several outputs, the errors of many sums add up, so the steps are already cautious.
    first = LATER_TIGHTENING if request.training.problem._outputs else TIGHTENING
    tightening = first * LATER_TIGHTENING ** (rung - 1) if rung else 1.0
    return Accuracy(max(loosest / tightening, TIGHTEST_STEP))


def _suffices_alone(request: Request, solve: Solve, report: Report) -> bool:
    while solve.running:
        solve.advance()
        report(request.time_of(solve.reached))
    first = solve.system.steering.first_variance if solve.system.steering.speed else 0.0
    return not solve.failure and solve.table[VARIANCE].min() >= STEEP_FALL * first


def _race(request: Request, loose: Solve, tight: Solve, allowed: float, report: Report) -> Floats:
    """Run two solves side by side, until they end or differ by more than is `allowed`.

    Returns:
        The largest relative change at each time, which is infinite past a failure.
    """
    times, compared, same_nodes = request.times, 0, _has_same_nodes(loose, tight)
    changes = np.zeros(len(times))
    while True:
        if same_nodes and not (tight.running or tight.has_collocated or tight.failure):
            return changes  # Every step was taken, so the loose solve would be the same.
        failed_at = min(s.reached if s.failure else math.inf for s in (loose, tight))
        if tight.failure or tight.reached > (1 + BLOW_UP_MARGIN) * failed_at:
            changes[min(np.searchsorted(times, failed_at), len(times) - 1) :] = math.inf
            return changes

        running = [solve for solve in (tight, loose) if solve.running]
        reached = min([solve.reached for solve in running] + [failed_at])
        if (settled := int(np.searchsorted(times, (1 - BLOW_UP_MARGIN) * reached))) > compared:
            changes[compared:settled] = _changes(request, loose, tight, slice(compared, settled))
            if not changes[compared:settled].max() <= allowed:
                return changes
            compared = settled
        if not running:
            return changes + (math.inf if loose.failure else 0.0)
        behind = min(running, key=lambda solve: solve.reached)
        (tight if same_nodes and not tight.has_collocated else behind).advance()
        report(request.time_of(tight.reached))


def _has_same_nodes(loose: Solve, tight: Solve) -> bool:
    return set(loose.modes.nodes.tolist()) == set(tight.modes.nodes.tolist())


def _changes(request: Request, loose: Solve, tight: Solve, columns: slice) -> Floats:
    """At each time, the largest relative change in a result, within what rtol promises."""
    table, earlier, rtol = tight.table[:, columns], loose.table[:, columns], request.rtol
    sizes = np.abs(table) + LEAST_CHECKED / rtol
    if not is_least_squares(request.training.problem.loss):
        rates = tight.table[RATE, : columns.stop]
        sizes[RATE] += EXCESS_FLOOR / rtol * rates.max(where=rates < math.inf, initial=0.0)
    with np.errstate(invalid="ignore", over="ignore"):
        tight.assembly.add_floors(sizes, table)
        if request.statistics:
            sizes[STATISTICS:] += CANCELLED / rtol * _bounds_on_statistics(request, tight, table)
        # Where the variance has underflowed, the other sums of squares have lost their digits too.
        sizes[DISTANCE:, np.maximum(table[VARIANCE], earlier[VARIANCE]) < LEAST_CHECKED] = math.inf
        changes = np.where(table == earlier, 0.0, np.abs(table - earlier) / sizes).max(axis=0)
    changes[np.isnan(changes)] = math.inf
    for end in {loose.diverged_at, tight.diverged_at} - {math.inf}:
        changes[np.abs(request.times[columns] - end) <= BLOW_UP_MARGIN * end] = 0.0
    return np.asarray(changes)


def _bounds_on_statistics(request: Request, solve: Solve, table: Floats) -> Floats:
    """For each statistic whose terms may cancel, a bound on their sizes at each time."""
    nodes = solve.modes.nodes
    rows = readouts(request, nodes, False)[0][3:]
    by_risk = np.outer(np.abs(rows).max(axis=1), table[VARIANCE])
    by_distance = np.outer(np.abs(rows * nodes).max(axis=1), table[DISTANCE])
    is_signed = (rows.real.min(axis=1) < 0) & (rows.real.max(axis=1) > 0)
    return np.where(is_signed[:, None], np.fmin(by_risk, by_distance), 0.0)


def _cause(request: Request) -> str:
    if request.contour:
        return (
            "the integral cancels when the risk falls far below the contour's terms, as it does if "
            "the support starts below the true lower edge, so tighten the support (a Resolvent can "
            "declare its atom_at_zero), end earlier, or give the law as a Density"
        )
    lead = "a statistic may not be smooth, or " if request.statistics else ""
    if request.oscillates:
        return (
            f"{lead}the momentum oscillates for too many periods, or amplifies small errors as "
            "chaotic equations do, so raise its friction or end earlier"
        )
    return f"{lead}the equations of {request.training.rule!r} amplify small errors, so end earlier"


def _attainable(error: float) -> str:
    """The end of a message, which names an rtol that allows this error."""
    if not 1.2 * error <= LOOSEST_RTOL:
        return ""
    return f"; rtol={10 ** math.ceil(math.log10(1.2 * error)):g} can be had"
