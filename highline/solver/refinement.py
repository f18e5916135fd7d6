"""Solving on finer and finer quadratures, of the spectrum and of the loss, until they hold."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from highline.base.errors import SolverError
from highline.models.compiled import CompiledLoss
from highline.models.least_squares import is_least_squares
from highline.models.preparation import State, prepare_loss, warn_about_start
from highline.problem import modes
from highline.problem.modes import Resolution
from highline.solver.agreement import attainable_hint, changes_since, confirmed, may_amplify
from highline.solver.dense import in_fixed_basis, needs_rescaling
from highline.solver.driver import integrate
from highline.solver.eliminated.solve import can_eliminate, solve_eliminated
from highline.solver.quadratures import LEAST_CHECKED, Quadratures, quadratures, require_analytic
from highline.solver.request import (
    CROSS,
    DIVERGED,
    FINISHED,
    STALLED,
    UNCONFIRMED,
    VARIANCE,
    Answer,
    Request,
    Solution,
)

# The quadratures, of the spectrum and of the loss, may each use this share of rtol.
QUADRATURE_SHARE = 0.3
# Past this gap, no rtol is worth suggesting.
HOPELESS_GAP = 0.01
STATISTIC_REACH = 1e6
MOST_E_FOLDS = -math.log(LEAST_CHECKED)
ADDED_DIGITS, MOST_REFINEMENTS = 3.0, 6
# An oscillation in λ needs nodes in proportion to its periods, so there the digits multiply.
RINGING_DIGITS = [1000 / 2**k for k in range(6, -1, -1)]
# Where modes dephase, long steps erase the fastest oscillations, and the nodes must resolve the
# rest. So a step is within a share of the time so far, which falls as the digits rise.
DEPHASING_DIGITS = [45.0, 63.0, 90.0, 125.0, 180.0, 250.0, 400.0, 640.0, 1000.0]
DEPHASING_MARGIN, STEP_SHARE_TIMES_DIGITS = 10.0, 22.0
# A start with less than this share of X* is near 0.
NEAR_ORIGIN = 0.1
# Above this E x*², the moments of X − X* leave too few digits of those of a small X.
LARGE_SIGNAL = 100.0


def solve_to_tolerance(request: Request, report: Callable[[float], None]) -> Answer:
    if needs_rescaling(request):
        return _refined(in_fixed_basis(request), report)._replace(has_distance=False)
    answer = _refined(request, report)
    if may_amplify(request) and answer.solution.status == FINISHED:
        return confirmed(request, answer, lambda again: _refined(again, report))
    return answer


def _refined(request: Request, report: Callable[[float], None]) -> Answer:
    problem, allowed = request.training.problem, QUADRATURE_SHARE * request.rtol
    if (error := problem.spectrum._error(problem.delta)) > request.rtol:
        raise SolverError(
            f"the density of {problem.spectrum!r} can be integrated only to {error:.1g}, so rtol "
            "must be above that"
        )
    solve = _least_squares if is_least_squares(problem.loss) else _GeneralLoss().solve
    dephases, earlier = any(update._dephases for update in request.training.updates), None
    for resolution, is_last in refinements(request):
        # The last try goes on to the end, to learn what accuracy it has.
        limit = max(HOPELESS_GAP, allowed) if is_last else allowed
        share = STEP_SHARE_TIMES_DIGITS / resolution.digits if dephases else 0.0
        answer = solve(request, resolution, limit, report, share)
        solution = answer.solution
        if dephases and solution.status in (FINISHED, DIVERGED):
            # Only shorter steps, on more nodes, can show whether what was erased matters.
            change = float(changes_since(request, answer, earlier).max()) if earlier else math.inf
            solution, earlier = solution._replace(gap=max(change, solution.gap)), solution
        if solution.status != UNCONFIRMED and solution.gap <= allowed:
            # Only now is it clear that the quadrature did not cause a failure.
            if solution.failure:
                raise solution.failure
            return answer
    raise _unconfirmed(request, solution)


def refinements(request: Request) -> Iterator[tuple[Resolution, bool]]:
    """That of the coarse rule for each try, and whether it is the last."""
    training = request.training
    problem, (low, high) = training.problem, training.problem.spectrum._edges()
    # A stable rate is below 2B/m, which bounds u = ∫γ for all but unusual rules.
    horizon = request.time_of(request.times[-1])
    reach = max(2 * training.batch_size * horizon / problem.spectrum._mean(), 2 / high)
    if request.statistics:
        # One may be steep at the lower edge, or not exist at 0, so no positive mass may freeze.
        reach = max(reach, STATISTIC_REACH / high, 4 / (low or high))
    digits = 0.4 - math.log10(QUADRATURE_SHARE * request.rtol)
    for update in training.updates:
        reach = update._reach(reach, request.rtol)
    if request.contour and request.statistics:
        require_analytic(request, reach)
    if request.contour and not problem._noise_variance():
        digits += math.log10(1 + min(low * reach, MOST_E_FOLDS))

    ladder, growth = [digits + ADDED_DIGITS * k for k in range(MOST_REFINEMENTS + 1)], 1e3
    if any(update._dephases for update in training.updates):
        ladder = [rung for rung in DEPHASING_DIGITS if rung >= DEPHASING_MARGIN * digits]
    elif any(update._rings for update in training.updates):
        ladder = RINGING_DIGITS
    if request.contour or any(update._rings for update in training.updates):
        growth = 8.0
    for k, rung in enumerate(ladder):
        yield Resolution(reach * growth**k, rung), rung == ladder[-1]


def _least_squares(
    request: Request,
    resolution: Resolution,
    allowed_gap: float,
    report: Callable[[float], None],
    longest_share: float,
) -> Answer:
    problem, rules = request.training.problem, quadratures(request, resolution)
    b22, noise = _signal(rules), problem._noise_variance()
    solution = None
    if can_eliminate(request):
        (solution,) = solve_eliminated(request, [rules], allowed_gap)
    if solution is None or solution.status == STALLED:
        loss, _ = prepare_loss(problem.loss, b22, noise, [], 0.0)
        solution = integrate(request, rules, loss, allowed_gap, report, longest_share)
    return Answer(solution, rules.fine_count, b22, noise / 2)


class _GeneralLoss:
    """Solves with a loss whose averages may need a finer grid, wherever X has been."""

    def __init__(self) -> None:
        self._states: list[State] = []

    def solve(
        self,
        request: Request,
        resolution: Resolution,
        allowed_gap: float,
        report: Callable[[float], None],
        longest_share: float,
    ) -> Answer:
        problem, rules = request.training.problem, quadratures(request, resolution)
        variance, cross = (
            rules.weights[[modes.ERROR, modes.CROSS], : rules.fine_count].sum(axis=1).real
        )
        is_first, b22 = not self._states, _signal(rules)
        self._states = self._states or [(float(variance), float(cross))]
        loss = self._prepared(request, b22)
        if is_first:
            warn_about_start(problem.loss, loss, self._states[0], problem.dimension)
        sees_x = not loss.residual_only
        if sees_x and (loss.even or b22 > LARGE_SIGNAL) and abs(b22 + cross) < NEAR_ORIGIN * b22:
            rules = quadratures(request, resolution, reference=0.0)

        while True:
            solution = integrate(request, rules, loss, allowed_gap, report, longest_share)
            optimum = loss.minimum, loss.exact_fit_curvature
            answer = Answer(solution, rules.fine_count, b22, *optimum, not rules.reference)
            if solution.status in (UNCONFIRMED, DIVERGED) or solution.failure:
                return answer
            visited = solution.table[[VARIANCE, CROSS], :: 1 + len(request.times) // 8].T.tolist()
            self._states += [solution.widest, *map(tuple, visited)]
            loss, earlier = self._prepared(request, b22), loss
            if np.array_equal(loss.grid, earlier.grid):
                return answer

    def _prepared(self, request: Request, b22: float) -> CompiledLoss:
        problem, tolerance = request.training.problem, QUADRATURE_SHARE * request.rtol
        noise = problem._noise_variance()
        loss, error = prepare_loss(problem.loss, b22, noise, self._states, tolerance)
        if not error <= tolerance:
            attainable = 2 * error / QUADRATURE_SHARE
            raise SolverError(
                f"the Gaussian averages of {problem.loss!r} converge too slowly for rtol = "
                f"{request.rtol:g}, as they do at a kink; use rtol ≥ {attainable:.0e}, or define "
                "its averages in closed form"
            )
        return loss


def _signal(rules: Quadratures) -> float:
    """E x*²."""
    return float(rules.weights[modes.SIGNAL, : rules.fine_count].sum().real)


def _unconfirmed(request: Request, solution: Solution) -> SolverError:
    hint = "a statistic may not be smooth" if request.statistics else "end earlier"
    if any(update._rings for update in request.training.updates):
        hint = "the momentum rings for too many periods, so raise its friction or end earlier"
    if request.contour:
        hint = (
            "the integral cancels when the risk falls far below the contour's terms, as it does if "
            "the support starts below the true lower edge, so tighten the support (a Resolvent can "
            "declare its atom_at_zero), end earlier, or give the law as a Density"
        )
    error = math.inf if solution.status == UNCONFIRMED else solution.gap / QUADRATURE_SHARE
    return SolverError(
        f"the quadrature over the spectrum cannot reach rtol = {request.rtol:g} by "
        f"t = {solution.time:.6g}: {hint}{attainable_hint(error)}",
        solution.time,
    )
