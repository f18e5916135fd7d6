"""The loop of the fast path, and its results."""

import math
from typing import Any

import numpy as np

from highline.algorithms.rules.compiled import CompiledRule
from highline.base import errors
from highline.base.arrays import Array, Floats
from highline.jit.decorators import jit, kernel, outlined, vectorised
from highline.jit.references import by_reference
from highline.models.least_squares import is_least_squares
from highline.numerics.ode import control
from highline.numerics.ode.control import CLOCK, LOOSEST_STEP, MOST_ITERATIONS, Tolerances
from highline.numerics.ode.tableau import STAGES, basis_at, radau
from highline.problem import modes
from highline.solver.eliminated.modes import Modes, advance_modes, cross_at, dot, respond
from highline.solver.eliminated.pairs import ALLOWED_SHARE, Sums, quadrature_gap, slack_of
from highline.solver.eliminated.step import (
    Constants,
    Step,
    drive,
    empty_step,
    estimate_error,
    first_step,
    interpolate,
    newton,
)
from highline.solver.quadratures import frozen_distance, modes_of, readouts, resolutions, true_value
from highline.solver.quantities import Facts
from highline.solver.request import (
    CROSS,
    DISTANCE,
    DIVERGED,
    EXCESS,
    FINISHED,
    LEAST_SEEN,
    RATE,
    STALLED,
    UNCONFIRMED,
    VARIANCE,
    Answer,
    Request,
    Solution,
)

# The change of basis costs three or four digits a step, and a growing risk adds up those errors.
FAST_PATH_RTOL = 1e-10
MOST_ATTEMPTS = 5000
# The shares of rtol for a step's dense output, and for Newton's method. Along an exponential decay,
# an error in the rate is multiplied by the hundreds of e-folds, so there the second pair applies.
SHARES, DECAY_SHARES = (0.7, 0.015), (0.2, 1e-4)

# How a solve ended, as in `Solution`.
ENDING = np.dtype([("status", int), ("time", float), ("steps", int)])


def can_eliminate(request: Request) -> bool:
    training = request.training
    general = training.updates or training.timetable or request.step_time or request.rule.watch
    general = general or request.observes or "squared_travel" in request.reads
    return (
        not general and request.rtol >= FAST_PATH_RTOL and is_least_squares(training.problem.loss)
    )


def solve_eliminated(request: Request) -> Answer | None:
    """The answer on the first pair of rules that agree, or `None` if this path cannot give one."""
    ladder = resolutions(request)
    coarse = modes_of(request, next(ladder))
    for resolution in ladder:
        fine = modes_of(request, resolution)
        count, nodes, weights = len(fine.nodes), fine.nodes.copy(), fine.weights.copy()
        if not (count == len(coarse.nodes) and np.array_equal(nodes, coarse.nodes)):
            nodes = np.concatenate((nodes, coarse.nodes))
            weights = np.concatenate((weights, coarse.weights), axis=1)
        frozen = np.array([[frozen_distance(fine), frozen_distance(coarse)]])
        (solution,) = solve_cases(request, nodes, count, weights[None], frozen)
        if solution.status in (FINISHED, DIVERGED):
            b22 = float(fine.weights[modes.SIGNAL].sum().real)
            return Answer(solution, count, b22, request.training.problem._noise_variance() / 2)
        if solution.status == STALLED or len(nodes) == count:
            break
        coarse = fine
    return None


def solve_cases(
    request: Request, nodes: Array, fine_count: int, weights: Array, frozen: Floats
) -> list[Solution]:
    """The cases share their nodes. Each has its `weights`, and a frozen distance by either rule."""
    problem, reads, memory_size = request.training.problem, request.reads, request.rule.memory_size
    rows, at_zero = readouts(request, nodes, bool(request.statistics and frozen.any()))
    tables = np.full((len(weights), DISTANCE + len(rows) - 2, len(request.times)), math.inf)
    # The sums are the variance, the distance, the statistics, and ‖∇R‖² if the rule reads it.
    order, gradient, unknowns = [0, *range(2, len(rows))], -1, [0]
    if "squared_distance" in reads:
        unknowns.append(1)
    if "squared_risk_gradient" in reads:
        unknowns.append(gradient := len(order))
        order.append(1)
    size = len(order) + memory_size + 1
    unknowns += range(len(order), size if "t" in reads else size - 1)

    offsets, slack = np.zeros((len(weights), 2, len(order))), np.zeros(len(order))
    for r, value in enumerate(at_zero[2:].tolist(), 1):
        offsets[..., r] = value and value * frozen
    if request.statistics:
        slack[2 : len(rows) - 1] = slack_of(rows[3:], nodes)
    noise, (low, high) = problem._noise_variance(), problem.spectrum._edges()
    batch, lowest = float(request.training.batch_size), 0.0 if noise else low
    step, newton = (request.rtol * share for share in (DECAY_SHARES if lowest else SHARES))
    step, endings = min(step, LOOSEST_STEP), np.zeros(len(weights), ENDING)
    _solve_each(
        nodes,
        weights,
        np.empty((2 + STAGES, len(nodes)), nodes.dtype),
        Sums(rows.take(order, axis=0), offsets, slack, fine_count),
        empty_step(unknowns, size, 2 + memory_size),
        request.rule,
        Constants(noise, batch, lowest, high, gradient, ALLOWED_SHARE * request.rtol),
        Tolerances(step, min(newton, step / 30)),
        radau(),
        np.zeros(len(weights), CLOCK),
        request.times,
        tables,
        endings,
    )
    return [Solution(tables[k], *ending) for k, ending in enumerate(endings.tolist())]


@kernel
def _solve_each(
    nodes: Array,
    weights: Array,
    scratch: Array,
    sums: Sums,
    step: Step,
    rule: CompiledRule,
    constants: Constants,
    tolerances: Tolerances,
    tableaux: Array,
    clocks: Array,
    times: Floats,
    tables: Floats,
    endings: Array,
) -> None:
    """The arrays of weights, offsets, clocks, tables and endings have one entry a case."""
    for k in range(len(endings)):
        ending = endings[k]
        ending.status, ending.time = _solve(
            by_reference(Modes(nodes, weights[k], scratch[0], scratch[1], scratch[2:])),
            by_reference(Sums(sums.rows, sums.offsets[k], sums.slack, sums.fine_count)),
            by_reference(step),
            by_reference(rule),
            by_reference(constants),
            tolerances,
            tableaux[0],
            clocks[k],
            times,
            tables[k],
        )
        ending.steps = clocks[k].steps


@outlined
def _solve(
    spectrum: Modes,
    sums: Sums,
    step: Step,
    rule: CompiledRule,
    constants: Constants,
    tolerances: Tolerances,
    tableau: Any,
    clock: Any,
    times: Floats,
    table: Floats,
) -> tuple[int, float]:
    """Fill `table`. Return the status and the last time."""
    start, count = step.start, sums.fine_count
    energy, first_scalar = spectrum.weights[modes.ERROR], len(sums.rows)
    for r in range(first_scalar):
        start[r] = dot(sums.rows[r], energy, count)
    for i in range(rule.memory_size):
        start[first_scalar + i] = rule.start[i]
    start[-1] = 0.0
    eigen, first_variance = spectrum.weights[modes.EIGEN], start[0]
    decays = constants.lowest > 0 and first_variance > 0
    mean, mean_square = dot(sums.rows[0], eigen, count), dot(spectrum.nodes, eigen, count)
    facts = Facts(mean, mean_square, constants.batch_size, 0.0, 0.0, 0.0, 1.0)
    least_log_scale = min(math.log(LEAST_SEEN / first_variance), 0.0) if decays else 0.0
    coupling = rule, constants, by_reference(facts), sums.offsets[0, 1], least_log_scale
    # The modes are stored divided by e^ℓ, and ℓ falls by `shift` in a unit of u.
    log_scale = shift = 0.0
    recorded, gap = 0, quadrature_gap(sums, energy, log_scale)

    clock.stop = math.inf
    while gap <= constants.allowed_gap:
        rate = drive(coupling, start, log_scale, step.drivers[0])
        if not rate > 0 or clock.stalled or clock.attempts > MOST_ATTEMPTS:
            return STALLED, start[-1]
        clock.longest = max(1.02 * (times[-1] - start[-1]) * rate, 1e-3 * clock.last_h, 1e-100)
        control.propose(clock, clock.wanted_h or first_step(step, rate, facts.mean, constants))
        h, scales = clock.h, (log_scale, -shift * clock.h)

        respond(spectrum, step, sums.rows, tableau, count, h, shift)
        converged = newton(coupling, step, tableau, clock, tolerances, scales)
        error = estimate_error(step, sums, tableau, h, scales) if converged else np.nan
        clock.error = error / tolerances.step
        if not control.is_accepted(clock):
            continue

        end, variance = start[-1] + step.increments[-1, -1], start[0] + step.increments[0, -1]
        diverges = variance > 2 * errors.DIVERGED
        if diverges:
            end = _time_of_divergence(step, tableau)
        while recorded < len(times) and times[recorded] <= end:
            theta = _share_at(step, tableau, h, times[recorded])
            column, scale = table[:, recorded], log_scale + theta * scales[1]
            column[RATE] = drive(coupling, step.point, scale, step.drivers[-1])
            column[VARIANCE] = true_value(step.point[0], 2.0, scale)
            column[EXCESS] = column[VARIANCE] / 2
            column[CROSS] = cross_at(spectrum, count, clock.t + theta * h)
            for r in range(1, len(column) - DISTANCE + 1):
                stored = true_value(step.point[r], 2.0, scale)
                column[DISTANCE - 1 + r] = stored + sums.offsets[0, r]
            recorded += 1

        # Bring the stored variance back to its first value, and follow its rate of decay.
        growth, log_scale, factor = step.increments[0, -1] / start[0], log_scale + scales[1], 1.0
        if decays:
            taken_out = min(math.log((1 + growth) * start[0] / first_variance), -log_scale)
            log_scale, factor = log_scale + taken_out, math.exp(-taken_out)
            # No decay outpaces the slowest mode's.
            shift = min(max(shift - math.log1p(growth) / h, 0.0), 2 * constants.lowest)
        advance_modes(spectrum, step, tableau, factor)
        for q in range(len(start)):
            is_sum = q < first_scalar
            start[q] += step.increments[q, -1]
            if is_sum:
                start[q] = dot(sums.rows[q], energy, count)
            for i in range(STAGES):
                step.last_increments[q, i] = step.increments[q, i] * (factor if is_sum else 1.0)
        gap = max(gap, quadrature_gap(sums, energy, log_scale))
        control.move_on(clock, clock.t + h, shift * h < 1)
        if gap <= constants.allowed_gap and (diverges or recorded == len(times)):
            return FINISHED if recorded == len(times) else DIVERGED, end
    return UNCONFIRMED, start[-1]


@vectorised
def _share_at(step: Step, tableau: Any, h: float, t: float) -> float:
    """The θ at which the time is `t`, by Newton's method. It leaves the quantities in `point`."""
    elapsed, slowness = t - step.start[-1], step.drivers[:, -1]
    theta = elapsed / step.increments[-1, -1]
    for _ in range(MOST_ITERATIONS):
        basis_at(tableau, theta, step.basis)
        slope = slowness[0]
        for i in range(STAGES):
            slope += step.basis[i] * (slowness[1 + i] - slowness[0])
        correction = (elapsed - interpolate(step.basis, step.increments[-1])) / (h * slope)
        if abs(correction) <= 1e-13 * theta:
            break
        theta += correction
    for q in range(len(step.start)):
        step.point[q] = step.start[q] + interpolate(step.basis, step.increments[q])
    step.point[-1] = t
    return float(theta)


@jit
def _time_of_divergence(step: Step, tableau: Any) -> float:
    """When the risk passes its limit. So large a risk is stored as it is."""
    theta = width = 0.5
    for _ in range(50):
        width /= 2
        basis_at(tableau, theta, step.basis)
        variance = step.start[0] + interpolate(step.basis, step.increments[0])
        theta += -width if variance > 2 * errors.DIVERGED else width
    return float(step.start[-1] + interpolate(step.basis, step.increments[-1]))
