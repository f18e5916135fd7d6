"""The loop of the fast path, and its results."""

import math
from typing import Any

import numpy as np

from highline import errors
from highline.arrays import Array, Floats
from highline.compilation.jit import jit, kernel, vectorised
from highline.compilation.references import by_reference
from highline.ode import control
from highline.ode.control import CLOCK, MOST_ITERATIONS, Tolerances
from highline.ode.tableau import STAGES, basis_at, radau
from highline.problem import modes
from highline.rules.compiled import CompiledRule
from highline.solver.eliminated.modes import Modes, advance_modes, cross_at, dot, respond
from highline.solver.eliminated.step import (
    Constants,
    Facts,
    Step,
    drive,
    empty_step,
    estimate_error,
    first_step,
    interpolate,
    newton,
)
from highline.solver.quadratures import (
    SUM,
    Quadratures,
    Readout,
    Sums,
    quadrature_gap,
    reported_readouts,
    true_value,
)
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
    Request,
    Solution,
)

# The change of basis costs three or four digits.
TIGHTEST_RTOL = 1e-11
MOST_ATTEMPTS = 5000


def can_eliminate(request: Request) -> bool:
    """Whether this path applies, given that the loss is least squares."""
    training = request.training
    general = training.updates or training.timetable or request.step_time or request.rule.watch
    return not (general or "squared_travel" in request.reads or request.rtol < TIGHTEST_RTOL)


class EliminatedSolver:
    """The fast path's arrays for one set of nodes. It can solve for any weights on them."""

    def __init__(self, request: Request, rules: Quadratures, allowed_gap: float) -> None:
        problem, reads, nodes = request.training.problem, request.reads, rules.nodes
        readouts = [Readout(np.ones(len(nodes))), *reported_readouts(request, rules)]
        self._table_shape = DISTANCE - 1 + len(readouts), len(request.times)
        unknowns, gradient = [0, 1] if "squared_distance" in reads else [0], -1
        if "squared_risk_gradient" in reads:
            unknowns.append(gradient := len(readouts))
            readouts.append(Readout(nodes))
        size = len(readouts) + request.rule.memory_size + 1
        unknowns += range(len(readouts), size if "t" in reads else size - 1)

        self._readouts, self._times = readouts, request.times
        self._rows, self._fine = np.array([r.row for r in readouts]), np.zeros(len(nodes))
        self._fine[: rules.fine_count] = 1.0
        self._scratch = np.empty((2 + STAGES, len(nodes)), nodes.dtype)
        noise, (low, high) = problem._noise_variance(), problem.spectrum._edges()
        batch, lowest = float(request.training.batch_size), 0.0 if noise else low
        self._shared = (
            empty_step(unknowns, size, 2 + request.rule.memory_size),
            request.rule,
            Constants(noise, batch, lowest, high, rules.fine_count, gradient, allowed_gap),
            request.tolerances(decays=lowest > 0),
            radau(),
        )

    def solve(self, rules: Quadratures) -> Solution:
        terms = np.array([(2.0, *r.offsets(rules), r.slack, 0.0) for r in self._readouts], SUM)
        sums = Sums(self._rows, terms, self._fine, int(rules.fine_count < len(rules.nodes)))
        scratch, table = self._scratch, np.empty(self._table_shape)
        table.fill(math.inf)
        spectrum = Modes(rules.nodes, rules.weights.copy(), scratch[0], scratch[1], scratch[2:])
        ending = _solve(spectrum, sums, *self._shared, np.zeros(1, CLOCK), self._times, table)
        return Solution(table, *ending)


@kernel
def _solve(
    spectrum: Modes,
    sums: Sums,
    step: Step,
    rule: CompiledRule,
    constants: Constants,
    tolerances: Tolerances,
    tableaux: Array,
    clocks: Array,
    times: Floats,
    table: Floats,
) -> tuple[int, float, int, float]:
    """Fill `table`. Return the status, the last time, the number of steps and the largest gap."""
    spectrum, step, sums = by_reference(spectrum), by_reference(step), by_reference(sums)
    clock, tableau, start, count = clocks[0], tableaux[0], step.start, constants.fine_count
    energy, first_scalar = spectrum.weights[modes.ERROR], len(sums.rows)
    for r in range(first_scalar):
        start[r] = dot(sums.rows[r], energy, count)
    for i in range(rule.memory_size):
        start[first_scalar + i] = rule.start[i]
    start[-1] = 0.0
    eigen, first_variance = spectrum.weights[modes.EIGEN], start[0]
    decays = constants.lowest > 0 and first_variance > 0
    facts = Facts(
        dot(sums.rows[0], eigen, count),
        dot(spectrum.nodes, eigen, count),
        sums.terms[1].offset,
        min(math.log(LEAST_SEEN / first_variance), 0.0) if decays else 0.0,
    )
    coupling = by_reference(rule), by_reference(constants), by_reference(facts)
    # The modes are stored divided by e^ℓ, and ℓ falls by `shift` in a unit of u.
    log_scale = shift = 0.0
    recorded, gap = 0, quadrature_gap(sums, energy, log_scale)

    clock.stop = math.inf
    while gap <= constants.allowed_gap:
        rate = drive(coupling, start, log_scale, step.drivers[0])
        if not rate > 0 or clock.stalled or clock.attempts > MOST_ATTEMPTS:
            return STALLED, start[-1], clock.steps, gap
        clock.longest = max(1.02 * (times[-1] - start[-1]) * rate, 1e-3 * clock.last_h, 1e-100)
        control.propose(clock, clock.wanted_h or first_step(step, rate, facts.mean, constants))
        h, scales = clock.h, (log_scale, -shift * clock.h)

        respond(spectrum, step, sums.rows, tableau, count, h, shift)
        converged = newton(coupling, step, tableau, clock, tolerances, scales)
        error = estimate_error(step, sums.terms, tableau, h, scales) if converged else np.nan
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
                column[DISTANCE - 1 + r] = stored + sums.terms[r].offset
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
            return FINISHED if recorded == len(times) else DIVERGED, end, clock.steps, gap
    return UNCONFIRMED, start[-1], clock.steps, gap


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
