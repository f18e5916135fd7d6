"""The loop of the fast path, and its results."""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from highline.algorithms.rules.compiled import CompiledRule
from highline.base import errors
from highline.base.arrays import Array, Floats
from highline.jit.decorators import jit, kernel, outlined
from highline.jit.packs import LANES, lane, load, store, total
from highline.jit.references import by_reference
from highline.models.least_squares import is_least_squares
from highline.numerics.memory import aligned_zeros
from highline.numerics.ode import control
from highline.numerics.ode.control import CLOCK, LOOSEST_STEP, MOST_ITERATIONS, Tolerances
from highline.numerics.ode.error_norm import TINY
from highline.numerics.ode.tableau import STAGES
from highline.problem.modes import EIGEN, ERROR, SIGNAL, Modes
from highline.solver import request as solver
from highline.solver.eliminated.modes import (
    FIRST,
    Spectrum,
    advance_modes,
    cross_at,
    read_sums,
    respond,
    summed,
)
from highline.solver.eliminated.step import (
    DISTANCE,
    GRADIENT,
    ONE_LANE,
    ROWS,
    TIME,
    VARIANCE,
    drive,
    estimate_error,
    fill,
    interpolate,
    newton,
    work_step,
)
from highline.solver.quadratures import agree, modes_of, readouts, resolutions, true_value
from highline.solver.request import DIVERGED, FINISHED, STALLED, Answer, Request, Solution

# Along an exponential decay, an error left in the rate is multiplied by the e-folds to come.
MOST_E_FOLDS = -math.log(solver.LEAST_CHECKED)
# The change of basis rounds to about 5e-13, which those e-folds multiply too.
FAST_PATH_RTOL = 1e-9
MOST_ATTEMPTS = 5000
# The largest hλ. The resolvents hold its eighth power.
STIFFEST = 1e36

# Newton's method must find these too, if the rule reads them.
_READ = {"squared_distance": DISTANCE, "squared_risk_gradient": GRADIENT, "t": TIME}
# How a solve ended, as in `Solution`.
ENDING = np.dtype([("status", int), ("time", float), ("steps", int)])


def can_eliminate(request: Request) -> bool:
    training, rule, reads = request.training, request.rule, request.reads
    general = training.updates or training.timetable or request.step_time or rule.watch
    if general or request.observes or "squared_travel" in reads:
        return False
    unknowns = 1 + len(reads.intersection(_READ)) + rule.memory_size
    fits = unknowns < LANES and DISTANCE + len(request.statistics) < ROWS
    return fits and request.rtol >= FAST_PATH_RTOL and is_least_squares(training.problem.loss)


def solve_eliminated(request: Request) -> Answer | None:
    """The answer, or `None` if this path cannot give one."""
    answer = _on_agreeing_rules(request)
    if answer is None or not request.confirms or answer.solution.steps <= most_steps(request.rtol):
        return answer
    tighter = _on_agreeing_rules(request._replace(rtol=min(request.rtol, LOOSEST_STEP) / 10))
    agrees = tighter and agree(tighter.solution, answer.solution, answer.b22, request.rtol)
    return tighter if agrees else None


def most_steps(rtol: float) -> float:
    """Up to this many, the errors that steps hand on cannot add up to `rtol`.

    A rate that oscillates amplifies them too. But that takes many steps, so a second solve decides.
    """
    return rtol / _tolerances(rtol).newton


@functools.lru_cache(maxsize=16)
def _tolerances(rtol: float) -> Tolerances:
    """The steps may use half of rtol, and the quadrature the other half."""
    return Tolerances.of(min(rtol / 2, LOOSEST_STEP))


def _on_agreeing_rules(request: Request) -> Answer | None:
    ladder = resolutions(request)
    coarse = modes_of(request, next(ladder))
    for resolution in ladder:
        fine = modes_of(request, resolution)
        is_exact = len(fine.nodes) == len(coarse.nodes) and np.array_equal(fine.nodes, coarse.nodes)
        tables, endings = prepare_cases(request, [fine] if is_exact else [fine, coarse], 1)()
        solution = Solution(tables[0], *endings.item())
        if solution.status in (FINISHED, DIVERGED):
            minimum = request.training.problem._noise_variance() / 2
            return Answer(
                solution, len(fine.nodes), fine.weights[SIGNAL].sum().item().real, minimum
            )
        if solution.status == STALLED or is_exact:
            break
        coarse = fine
    return None


def whole_states(request: Request, modes: Modes) -> Floats | None:
    """A row for each time before any divergence, or `None` if this path cannot give them.

    It holds the modes over e^ℓ, the memory, ℓ, and the number of steps so far with its fraction.
    The modes must be real, and fill whole packs.
    """
    states = np.full((len(request.times), len(modes.nodes) + request.rule.memory_size + 2), np.nan)
    status, _, _ = prepare_cases(request, [modes], 1)(states)[1].item()
    return states[~np.isnan(states[:, -1])] if status in (FINISHED, DIVERGED) else None


def prepare_cases(request: Request, rules: list[Modes], cases: int) -> Callable[..., Any]:
    """For cases that differ only in their start, on a fine rule and perhaps a coarse one.

    The measures are the eigenvalues' own, each case's error, and then each case's cross term.

    Returns:
        A function to call once. It solves them, and returns each case's table and its `ENDING`.
    """
    problem, fine, last = request.training.problem, rules[0], rules[-1]
    count, measures, thread = _in_packs(fine), len(fine.weights), threading.get_ident()
    first = count * (len(rules) - 1)
    nodes = np.empty(first + _in_packs(last), fine.nodes.dtype)
    nodes.fill(fine.nodes[-1])
    of_fine, of_last = slice(len(fine.nodes)), slice(first, first + len(last.nodes))
    nodes[of_fine], nodes[of_last] = fine.nodes, last.nodes
    frozen = np.array([fine.frozen, last.frozen])
    rows, at_zero = readouts(request, nodes, bool(request.statistics and frozen.any()))
    work = _work_array((measures + len(rows) + 2 + STAGES, len(nodes)), nodes.dtype, thread)
    work[:measures], work[measures : measures + len(rows)] = 0.0, rows
    work[:measures, of_fine], work[:measures, of_last] = fine.weights, last.weights
    if "squared_risk_gradient" not in request.reads:
        at_zero[GRADIENT - VARIANCE] = math.inf

    read = [row for name, row in _READ.items() if name in request.reads]
    unknowns = VARIANCE, *read, *range(TIME - request.rule.memory_size, TIME)
    noise, (low, high) = problem._noise_variance(), problem.spectrum._edges()
    (step, newton), lowest = _tolerances(request.rtol), 0.0 if noise else low
    tables = np.empty((cases, solver.STATISTICS + len(request.statistics), len(request.times)))
    tables.fill(math.inf)
    clocks, endings = np.zeros(cases, CLOCK), np.empty(cases, ENDING)

    def solve(states: Array = work[:0]) -> tuple[Floats, Array]:
        # numba is slow to find the type of a named tuple, so these are plain.
        _solve_each(
            (work, measures, count, frozen, at_zero),
            work_step(unknowns, thread),
            tuple(request.rule),
            (noise, float(request.training.batch_size)),
            (step, newton / MOST_E_FOLDS if lowest else newton),
            (lowest, high, request.rtol / 2),
            (clocks, tables, endings),
            request.times,
            states,
        )
        return tables, endings

    return solve


def _in_packs(rule: Modes) -> int:
    return LANES * math.ceil(len(rule.nodes) / LANES)


@functools.lru_cache(maxsize=16)
def _work_array(shape: tuple[int, int], dtype: np.dtype, _thread: int) -> Array:
    """As with `work_step`, each thread has its own."""
    return aligned_zeros(shape, dtype)


@kernel
def _solve_each(
    quadrature: tuple[Array, int, int, Floats, Floats],
    steps: Array,
    rule: tuple[Any, ...],
    sampling: tuple[float, float],
    limits: tuple[float, float],
    bounds: tuple[float, float, float],
    cases: tuple[Array, Floats, Array],
    times: Floats,
    states: Array,
) -> None:
    """The rows of `work` are the measures, those of the sums, of which one is λ, and scratch."""
    (work, measures, count, frozen, at_zero), (clocks, tables, endings) = quadrature, cases
    step, rows, scratch = steps[0], work[measures:], work[measures + len(at_zero) :]
    step.noise_variance, step.batch_size = sampling
    step.mean = summed(rows[0], work[EIGEN], FIRST, count)[0]
    step.mean_square = summed(rows[1], work[EIGEN], FIRST, count)[0]
    for k in range(len(endings)):
        for q in range(VARIANCE, VARIANCE + len(at_zero)):
            value = at_zero[q - VARIANCE]
            for i in range(2):
                is_mass = 0 < abs(value) < math.inf
                step.offsets[i, q] = value * frozen[i, ERROR + k] if is_mass else value
            if step.offsets[0, q] < math.inf or step.is_unknown[q]:
                step.end_row = q + 1
        modes = rows[1], count, work[EIGEN], work[ERROR + k], work[ERROR + len(endings) + k]
        endings[k].status, endings[k].time = _solve(
            by_reference(Spectrum(*modes, rows, scratch[0], scratch[1], scratch[2:])),
            step,
            by_reference(CompiledRule(*rule)),
            Tolerances(*limits),
            bounds,
            clocks[k],
            times,
            tables[k],
            states,
        )
        endings[k].steps = clocks[k].steps


@outlined
def _solve(
    spectrum: Spectrum,
    step: Any,
    rule: CompiledRule,
    limits: Tolerances,
    bounds: tuple[float, float, float],
    clock: Any,
    times: Floats,
    table: Floats,
    states: Array,
) -> tuple[int, float]:
    """Fill `table`, and `states` if it has rows. Return the status and the last time."""
    # `lowest` is λ_min if the risk can fall exponentially, and otherwise 0.
    (lowest, highest, allowed_gap), start, increments = bounds, step.start, step.increments
    # The modes are stored divided by e^ℓ, and ℓ falls by `shift` in a unit of u.
    step.log_scale = start[TIME] = shift = 0.0
    recorded, gap = np.int64(0), read_sums(spectrum, step)
    for i in range(rule.memory_size):
        start[step.first_row + i] = rule.start[i]
    first_variance = start[VARIANCE]
    decays = lowest > 0 and first_variance > 0
    step.least_log_scale = min(math.log(solver.LEAST_SEEN / first_variance), 0.0) if decays else 0.0

    clock.stop = math.inf
    while gap <= allowed_gap:
        for q in range(step.first_row, DISTANCE + 1):
            fill(step.points[q], start[q])
        step.log_scales[0] = step.log_scale
        drive(step, rule, ONE_LANE)
        for q in range(step.first_row, VARIANCE + 1):
            step.first[q] = step.driven[q, 0]
        rate = step.rates[0]
        if not rate > 0 or clock.stalled or clock.attempts > MOST_ATTEMPTS:
            return STALLED, start[TIME]
        needed = max(1.02 * (times[-1] - start[TIME]) * rate, 1e-3 * clock.last_h)
        clock.longest = min(max(needed, 1e-100), STIFFEST / highest)
        fastest = highest * (2 + rate * step.mean / step.batch_size)
        control.propose(clock, clock.wanted_h or 0.25 / fastest)
        h, step.log_change = clock.h, -shift * clock.h

        respond(spectrum, step, h, shift)
        converged = newton(step, rule, clock, limits)
        clock.error = estimate_error(step, h) / limits.step if converged else np.nan
        if not control.is_accepted(clock):
            continue

        diverges = start[VARIANCE] + increments[VARIANCE, -1] > 2 * errors.DIVERGED
        end = _time_of_divergence(step) if diverges else start[TIME] + increments[TIME, -1]
        while recorded < len(times) and times[recorded] <= end:
            count = _take_times(step, times, recorded, end)
            theta = _reach_times(step, h)
            drive(step, rule, count)
            for i in range(count):
                _record(step, i, table, recorded)
                table[solver.CROSS, recorded] = cross_at(spectrum, clock.t + lane(theta, i) * h)
                if len(states):
                    _keep_state(spectrum, step, i, lane(theta, i), clock.steps, states[recorded])
                recorded += 1

        # Bring the stored variance back to its first value, and follow its rate of decay.
        growth, factor = increments[VARIANCE, -1] / start[VARIANCE], 1.0
        step.log_scale += step.log_change
        if decays:
            excess = math.log((1 + growth) * start[VARIANCE] / first_variance)
            taken_out = min(excess, -step.log_scale)
            step.log_scale, factor = step.log_scale + taken_out, math.exp(-taken_out)
            # No decay outpaces the slowest mode's.
            shift = min(max(shift - math.log1p(growth) / h, 0.0), 2 * lowest)
        at_end = load(step.tableau.from_pairs[STAGES - 1], 0)
        advance_modes(spectrum, step, at_end, factor, spectrum.energy)
        for q in range(step.first_row, step.end_row):
            start[q] += increments[q, -1]
            kept = 1.0 if q < VARIANCE else factor
            store(step.last_increments[q], 0, kept * load(increments[q], 0))
        gap = max(gap, read_sums(spectrum, step))
        control.move_on(clock, clock.t + h, shift * h < 1)
        if gap <= allowed_gap and (diverges or recorded == len(times)):
            return FINISHED if recorded == len(times) else DIVERGED, end
    return solver.UNCONFIRMED, start[TIME]


@jit
def _take_times(step: Any, times: Floats, first: Any, end: float) -> int:
    """Put the next times into the lanes of `points`, as far as `end`. Return how many there are."""
    count = 0
    for i in range(LANES):
        count += first + i < len(times) and times[first + i] <= end
        step.points[TIME, i] = times[first + count - 1]
    return count


@jit
def _reach_times(step: Any, h: float) -> Any:
    """Fill `points` at the times that it holds. Return their θ, which Newton's method finds."""
    elapsed = load(step.points[TIME], 0) - step.start[TIME]
    theta = elapsed / step.increments[TIME, -1]
    for _ in range(MOST_ITERATIONS):
        slope = h * (step.first[TIME] + interpolate(step, step.rises[TIME], theta))
        correction = (elapsed - interpolate(step, step.increments[TIME], theta)) / slope
        theta += correction
        relative = correction / (theta + TINY)
        if total(relative * relative) <= 1e-7**2:  # The next would be about its square.
            break
    for q in range(step.first_row, step.end_row):
        if q != TIME:
            store(step.points[q], 0, step.start[q] + interpolate(step, step.increments[q], theta))
    store(step.log_scales, 0, step.log_scale + theta * step.log_change)
    return theta


@jit
def _record(step: Any, i: int, table: Floats, column: Any) -> None:
    """Copy lane `i` into a column of the table."""
    variance = true_value(step.points[VARIANCE, i], 2.0, step.log_scales[i])
    table[solver.VARIANCE, column], table[solver.EXCESS, column] = variance, variance / 2
    table[solver.RATE, column] = step.rates[i]
    for q in range(DISTANCE, step.end_row):
        stored = true_value(step.points[q, i], 2.0, step.log_scales[i])
        table[solver.DISTANCE + q - DISTANCE, column] = stored + step.offsets[0, q]


@outlined
def _keep_state(
    spectrum: Spectrum, step: Any, i: int, theta: float, steps: int, row: Array
) -> None:
    """Fill a row of `whole_states` from lane `i`. The modes are interpolated as the sums are."""
    tableau, product = step.tableau, theta
    mix = 0.0 * load(tableau.from_pairs, 0)
    for k in range(STAGES):
        gap = theta - tableau.nodes[k]
        mix = gap * mix + product * tableau.barycentric[k] * load(tableau.from_pairs[k], 0)
        product *= gap
    advance_modes(spectrum, step, mix, 1.0, row)
    for q in range(step.first_row, TIME):
        row[q - TIME - 2] = step.points[q, i]
    row[-2], row[-1] = step.log_scales[i], steps + theta


@jit
def _time_of_divergence(step: Any) -> float:
    """When the risk passes its limit. So large a risk is stored as it is."""
    theta, width = 0.5 + 0.0 * load(step.tableau.nodes, 0), 0.5
    for _ in range(50):
        width /= 2
        variance = step.start[VARIANCE] + interpolate(step, step.increments[VARIANCE], theta)
        theta += -width if lane(variance, 0) > 2 * errors.DIVERGED else width
    return float(step.start[TIME] + lane(interpolate(step, step.increments[TIME], theta), 0))
