"""The loop of the fast path, and its results."""

import math
from typing import Any

import numpy as np

from highline.algorithms.rules.compiled import CompiledRule
from highline.base import errors
from highline.base.arrays import Array, Complexes, Floats, Integers
from highline.jit.decorators import jit, kernel, outlined
from highline.jit.packs import LANES, load, store
from highline.jit.references import by_reference
from highline.models.least_squares import is_least_squares
from highline.numerics.ode import control
from highline.numerics.ode.control import CLOCK, LOOSEST_STEP, MOST_ITERATIONS, Tolerances
from highline.numerics.ode.tableau import PAIRS, STAGES
from highline.problem.modes import EIGEN, ERROR, SIGNAL, Modes
from highline.solver import request as solver
from highline.solver.eliminated.modes import Spectrum, advance_modes, cross_at, read_sums, respond
from highline.solver.eliminated.step import (
    Constants,
    Step,
    bases,
    drive,
    estimate_error,
    interpolate,
    newton,
)
from highline.solver.quadratures import agree, modes_of, readouts, resolutions, true_value
from highline.solver.quantities import Facts
from highline.solver.request import DIVERGED, FINISHED, STALLED, Answer, Request, Solution

# Along an exponential decay, an error left in the rate is multiplied by the e-folds to come.
MOST_E_FOLDS = -math.log(solver.LEAST_CHECKED)
# The change of basis rounds to about 5e-13, which those e-folds multiply too.
FAST_PATH_RTOL = 1e-9
MOST_ATTEMPTS = 5000
# The largest hλ. The resolvents hold its eighth power.
STIFFEST = 1e36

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
    """The answer, or `None` if this path cannot give one."""
    answer = _on_agreeing_rules(request)
    if answer is None or not request.confirms or is_short(answer.solution, request.rtol):
        return answer
    tighter = _on_agreeing_rules(request._replace(rtol=min(request.rtol, LOOSEST_STEP) / 10))
    agrees = tighter and agree(tighter.solution, answer.solution, answer.b22, request.rtol)
    return tighter if agrees else None


def is_short(solution: Solution, rtol: float) -> bool:
    """Whether the errors that its steps hand on cannot add up to `rtol`.

    A rate that oscillates amplifies them too. But that takes many steps, so a second solve decides.
    """
    return solution.steps * _tolerances(rtol).newton <= rtol


def _tolerances(rtol: float) -> Tolerances:
    """The steps may use half of rtol, and the quadrature the other half."""
    return Tolerances.of(min(rtol / 2, LOOSEST_STEP))


def _on_agreeing_rules(request: Request) -> Answer | None:
    ladder = resolutions(request)
    coarse = modes_of(request, next(ladder))
    for resolution in ladder:
        fine = modes_of(request, resolution)
        is_exact = len(fine.nodes) == len(coarse.nodes) and np.array_equal(fine.nodes, coarse.nodes)
        (solution,) = solve_cases(request, [fine] if is_exact else [fine, coarse], 1)
        if solution.status in (FINISHED, DIVERGED):
            b22, noise = fine.weights[SIGNAL].sum().real, request.training.problem._noise_variance()
            return Answer(solution, len(fine.nodes), float(b22), noise / 2)
        if solution.status == STALLED or is_exact:
            break
        coarse = fine
    return None


def solve_cases(request: Request, rules: list[Modes], cases: int) -> list[Solution]:
    """Solve cases that differ only in their start, on a fine rule and perhaps a coarse one.

    The measures are the eigenvalues' own, each case's error, and then each case's cross term.
    """
    problem, reads, memory_size = request.training.problem, request.reads, request.rule.memory_size
    fine, frozen = rules[0], np.array([rules[0].frozen, rules[-1].frozen])
    sizes = [LANES * math.ceil(len(rule.nodes) / LANES) for rule in rules]
    nodes = np.full(sum(sizes), fine.nodes[-1])
    weights = np.zeros((len(fine.weights) + 2 + STAGES, len(nodes)), nodes.dtype)
    for rule, first in zip(rules, (0, sizes[0]), strict=False):
        columns = slice(first, first + len(rule.nodes))
        nodes[columns], weights[: len(rule.weights), columns] = rule.nodes, rule.weights

    rows, at_zero = readouts(request, nodes, bool(request.statistics and frozen.any()))
    tables = np.full((cases, solver.DISTANCE + len(rows) - 2, len(request.times)), math.inf)
    # The sums are the variance, the distance, the statistics, and ‖∇R‖² if the rule reads it.
    order, gradient, unknowns = [0, *range(2, len(rows))], -1, [0]
    if "squared_distance" in reads:
        unknowns.append(1)
    if "squared_risk_gradient" in reads:
        unknowns.append(gradient := len(order))
        order.append(1)
    size = len(order) + memory_size + 1
    unknowns += range(len(order), size if "t" in reads else size - 1)

    noise, (low, high) = problem._noise_variance(), problem.spectrum._edges()
    mean, mean_square = (rows[:2, : len(fine.nodes)] @ fine.weights[EIGEN]).real.tolist()
    facts = Facts(mean, mean_square, float(request.training.batch_size))
    tolerances, lowest = _tolerances(request.rtol), 0.0 if noise else low
    if lowest:
        tolerances = tolerances._replace(newton=tolerances.newton / MOST_E_FOLDS)
    endings = np.zeros(cases, ENDING)
    _solve_each(
        (nodes, sizes[0], weights, frozen, rows.take(order, 0), at_zero.take(order)),
        (*bases(), np.array(unknowns + [q for q in range(size) if q not in unknowns])),
        np.zeros((6 + len(unknowns), size)),
        np.zeros((3, size, STAGES)),
        np.zeros((3 + len(unknowns), size, PAIRS), complex),
        request.rule,
        Constants(noise, facts, lowest, high, gradient, tolerances, request.rtol / 2),
        np.zeros(cases, CLOCK),
        request.times,
        tables,
        endings,
    )
    return [Solution(tables[k], *ending) for k, ending in enumerate(endings.tolist())]


@kernel
def _solve_each(
    quadrature: tuple[Array, int, Array, Floats, Array, Floats],
    form: tuple[Array, Complexes, Floats, Integers],
    vectors: Floats,
    stages: Floats,
    pairs: Complexes,
    rule: CompiledRule,
    constants: Constants,
    clocks: Array,
    times: Floats,
    tables: Floats,
    endings: Array,
) -> None:
    """The clocks, tables and endings have one entry a case. Weights end in rows of scratch."""
    nodes, count, weights, frozen, rows, at_zero = quadrature
    tableaux, to_pairs, to_stages, order = form
    drivers, unknowns = rule.memory_size + 2, len(pairs) - 3
    step = Step(
        tableaux[0], to_pairs, to_stages, order[:unknowns], order[unknowns:],
        vectors[0], vectors[1], vectors[2, :drivers], vectors[3, :drivers], vectors[6:],
        stages[0], stages[1], stages[2, :drivers], pairs[0], pairs[1], pairs[2], pairs[3:],
    )  # fmt: skip
    scratch, offsets = weights[-2 - STAGES :], vectors[4:6]
    for k, ending in enumerate(endings):
        for r, value in enumerate(at_zero):
            for which in range(2):
                offsets[which, r] = value and value * frozen[which, ERROR + k]
        energy, cross = weights[ERROR + k], weights[ERROR + len(endings) + k]
        modes = weights[EIGEN], energy, cross, scratch[0], scratch[1], scratch[2:]
        ending.status, ending.time = _solve(
            by_reference(Spectrum(nodes, count, *modes, rows, offsets)),
            by_reference(step),
            by_reference(rule),
            by_reference(constants),
            clocks[k],
            times,
            tables[k],
        )
        ending.steps = clocks[k].steps


@outlined
def _solve(
    spectrum: Spectrum,
    step: Step,
    rule: CompiledRule,
    constants: Constants,
    clock: Any,
    times: Floats,
    table: Floats,
) -> tuple[int, float]:
    """Fill `table`. Return the status and the last time."""
    start, first_scalar = step.start, len(spectrum.rows)
    # The modes are stored divided by e^ℓ, and ℓ falls by `shift` in a unit of u.
    log_scale = shift = 0.0
    recorded, gap = 0, read_sums(spectrum, log_scale, start)
    for i in range(rule.memory_size):
        start[first_scalar + i] = rule.start[i]
    start[-1], first_variance = 0.0, start[0]
    decays = constants.lowest > 0 and first_variance > 0
    least_log_scale = min(math.log(solver.LEAST_SEEN / first_variance), 0.0) if decays else 0.0
    coupling = rule, constants, spectrum.offsets[0, 1], least_log_scale

    clock.stop = math.inf
    while gap <= constants.allowed_gap:
        rate = drive(coupling, start, log_scale, step.first)
        if not rate > 0 or clock.stalled or clock.attempts > MOST_ATTEMPTS:
            return STALLED, start[-1]
        clock.longest = max(1.02 * (times[-1] - start[-1]) * rate, 1e-3 * clock.last_h, 1e-100)
        clock.longest = min(clock.longest, STIFFEST / constants.highest)
        fastest = constants.highest * (2 + rate * constants.facts.mean / constants.facts.batch_size)
        control.propose(clock, clock.wanted_h or 0.25 / fastest)
        h, scales = clock.h, (log_scale, -shift * clock.h)

        respond(spectrum, step, h, shift)
        converged = newton(coupling, step, clock, constants.tolerances, scales)
        error = estimate_error(step, h, scales) if converged else np.nan
        clock.error = error / constants.tolerances.step
        if not control.is_accepted(clock):
            continue

        end, variance = start[-1] + step.increments[-1, -1], start[0] + step.increments[0, -1]
        diverges = variance > 2 * errors.DIVERGED
        if diverges:
            end = _time_of_divergence(step)
        while recorded < len(times) and times[recorded] <= end:
            theta = _share_at(step, h, times[recorded])
            column, scale = table[:, recorded], log_scale + theta * scales[1]
            column[solver.RATE] = drive(coupling, step.point, scale, step.driven)
            column[solver.VARIANCE] = true_value(step.point[0], 2.0, scale)
            column[solver.EXCESS] = column[solver.VARIANCE] / 2
            column[solver.CROSS] = cross_at(spectrum, clock.t + theta * h)
            for r in range(1, len(column) - solver.DISTANCE + 1):
                stored = true_value(step.point[r], 2.0, scale)
                column[solver.DISTANCE - 1 + r] = stored + spectrum.offsets[0, r]
            recorded += 1

        # Bring the stored variance back to its first value, and follow its rate of decay.
        growth, log_scale, factor = step.increments[0, -1] / start[0], log_scale + scales[1], 1.0
        if decays:
            taken_out = min(math.log((1 + growth) * start[0] / first_variance), -log_scale)
            log_scale, factor = log_scale + taken_out, math.exp(-taken_out)
            # No decay outpaces the slowest mode's.
            shift = min(max(shift - math.log1p(growth) / h, 0.0), 2 * constants.lowest)
        advance_modes(spectrum, step, factor)
        for q, increments in enumerate(step.increments):
            start[q] += increments[-1]
            kept = factor if q < first_scalar else 1.0
            store(step.last_increments[q], 0, kept * load(increments, 0))
        gap = max(gap, read_sums(spectrum, log_scale, start))
        control.move_on(clock, clock.t + h, shift * h < 1)
        if gap <= constants.allowed_gap and (diverges or recorded == len(times)):
            return FINISHED if recorded == len(times) else DIVERGED, end
    return solver.UNCONFIRMED, start[-1]


@jit
def _share_at(step: Step, h: float, t: float) -> float:
    """The θ at which the time is `t`, by Newton's method. It leaves the quantities in `point`."""
    elapsed, tableau = t - step.start[-1], step.tableau
    theta = elapsed / step.increments[-1, -1]
    for _ in range(MOST_ITERATIONS):
        slope = h * (step.first[-1] + interpolate(tableau, step.rises[-1], theta))
        correction = (elapsed - interpolate(tableau, step.increments[-1], theta)) / slope
        theta += correction
        if abs(correction) <= 1e-7 * theta:  # The next would be about its square.
            break
    for q in range(len(step.start) - 1):
        step.point[q] = step.start[q] + interpolate(tableau, step.increments[q], theta)
    step.point[-1] = t
    return float(theta)


@jit
def _time_of_divergence(step: Step) -> float:
    """When the risk passes its limit. So large a risk is stored as it is."""
    theta = width = 0.5
    for _ in range(50):
        width /= 2
        variance = step.start[0] + interpolate(step.tableau, step.increments[0], theta)
        theta += -width if variance > 2 * errors.DIVERGED else width
    return float(step.start[-1] + interpolate(step.tableau, step.increments[-1], theta))
