"""The loop of the general path: it takes steps, records results, and says when to stop."""

import math
from typing import Any

from highline.base.arrays import Array, Floats
from highline.jit.decorators import jit, kernel, outlined
from highline.jit.references import by_reference
from highline.numerics.ode import control
from highline.numerics.ode.rows import assign
from highline.numerics.ode.stepper import attempt, end_of, evaluate_at, finish, iterate_once
from highline.numerics.ode.system import Work
from highline.numerics.ode.tableau import SHORTEST_STRIDE
from highline.solver import equations
from highline.solver.equations import PROBES, WATCHED, Equations, hides_cliff
from highline.solver.peaks import next_kink
from highline.solver.quadratures import quadrature_gap, true_value
from highline.solver.request import (
    DIVERGED,
    EXCESS,
    FINISHED,
    LEFT_ORIGIN,
    LOG_DIVERGED,
    RATE,
    RUNNING,
    STALLED,
    UNCONFIRMED,
    VARIANCE,
)

# Where no stride fits, this many real steps are taken before one is tried again.
SINGLE_STEPS = 2 * SHORTEST_STRIDE


@kernel
def advance(
    system: Equations, work: Work, clocks: Array, times: Floats, table: Floats, attempts: int
) -> None:
    """Try up to `attempts` steps toward `clock.stop`, recording each of `times` that they pass."""
    system, work = by_reference(system), by_reference(work)
    clock, state = clocks[0], system.states[0]
    if clock.wanted_h == 0:
        _start(system, work, clock, times, table)
    for _ in range(attempts):
        control.propose(clock, clock.wanted_h)
        if state.status != RUNNING or clock.t == clock.stop:
            return
        if clock.is_map and clock.h == 1:
            _take_single_steps(system, work, clock, times, table)
        elif hides_cliff(system, work.tableaux[clock.tableau].nodes, clock.t, clock.h):
            clock.wanted_h, clock.attempts = clock.h / 2, clock.attempts + 1
            continue
        elif attempt(system, work, clock, times[state.recorded] < clock.t + clock.h):
            _accept(system, work, clock, times, table)
        else:
            state.status = STALLED if clock.stalled else RUNNING
            continue
        _review(system, work, clock, len(times))


@jit
def _start(system: Equations, work: Work, clock: Any, times: Floats, table: Floats) -> None:
    """Record t = 0, and choose a first step from the fastest rate of change."""
    state, moments, first_scalar = system.states[0], system.moments, len(system.sums.terms)
    state.rising = True
    _look(system, work, clock, 0.0, times, table, clock.t)
    assign(work.y, 1.0, work.point)  # An update may have set the first values of its memory.
    state.peak, state.rising = work.values[WATCHED - PROBES], False
    fastest = abs(moments.matrices[0, 1, 0, 0]) * system.constants.mean
    fastest += fastest**2
    for i in range(1, work.shape.scalars):
        value = work.values[first_scalar + i]
        if value:
            slope = work.slope[work.shape.block_size * work.shape.blocks + i]
            fastest = max(fastest, abs(slope / value))
    state.earliest = min(state.earliest, 1e-3 * work.tolerances.step / fastest)
    for a in range(len(system.positions)):
        fastest = max(fastest, abs(moments.matrices[0, 0, a, a]))
    first_step = max(min(0.05 / fastest, 0.02 * times[-1]), control.NEGLIGIBLE_STEP)
    clock.wanted_h = 1.0 if clock.is_map else first_step
    _review(system, work, clock, len(times))


@jit
def _take_single_steps(
    system: Equations, work: Work, clock: Any, times: Floats, table: Floats
) -> None:
    state, first = system.states[0], clock.t
    _look(system, work, clock, 0.0, times, table, clock.t)
    for taken in range(1, int(min(SINGLE_STEPS, clock.stop - first)) + 1):
        if state.status != RUNNING:
            return
        if system.rule.watch:
            state.rising = work.values[WATCHED - PROBES] > state.peak
            state.peak = max(state.peak, work.values[WATCHED - PROBES])
            evaluate_at(system, work, clock, 0.0)
        iterate_once(work, clock, first + taken)
        state.rising = False
        _look(system, work, clock, 0.0, times, table, clock.t)
    clock.wanted_h, clock.attempts = max(clock.wanted_h, SHORTEST_STRIDE), clock.attempts + 1


@jit
def _accept(system: Equations, work: Work, clock: Any, times: Floats, table: Floats) -> None:
    state, last_log_risk = system.states[0], system.states[0].log_risk
    share, peak, turns = 1.0, state.peak, False
    if system.rule.watch:
        share, peak, turns = next_kink(system, work, clock)
    if turns and clock.t == 0 and peak and control.NEGLIGIBLE_STEP < share * clock.h < clock.h / 8:
        # A sum that rises from 0 is far smaller at the kink than where its error was measured.
        clock.wanted_h = 4 * share * clock.h
        evaluate_at(system, work, clock, 0.0)
        return
    evaluate_at(system, work, clock, share)
    if math.log(abs(state.risk)) > LOG_DIVERGED:
        share = _share_at_divergence(system, work, clock, share)
    end = end_of(clock, share)
    if clock.is_map:
        share = (end - clock.t) / clock.h
    while state.status == RUNNING and state.recorded < len(times) and times[state.recorded] < end:
        _look(
            system,
            work,
            clock,
            (times[state.recorded] - clock.t) / clock.h,
            times,
            table,
            times[state.recorded],
        )
    _look(system, work, clock, share, times, table, end)

    state.growth = (state.log_risk - last_log_risk) * end / clock.h
    state.peak, state.rising = peak, state.rising != turns
    finish(work, clock, share, not turns)


@jit
def _share_at_divergence(system: Equations, work: Work, clock: Any, above: float) -> float:
    """The first point of the step at which the risk counts as infinite."""
    below = 0.0
    for _ in range(50):
        middle = (below + above) / 2
        evaluate_at(system, work, clock, middle)
        if math.log(abs(system.states[0].risk)) > LOG_DIVERGED:
            above = middle
        else:
            below = middle
    return math.ceil(above * clock.h) / clock.h if clock.is_map and clock.h < 1e15 else above


@outlined
def _look(
    system: Equations, work: Work, clock: Any, theta: float, times: Floats, table: Floats, t: float
) -> None:
    """Evaluate the system at `t`, which is a share θ into the step, and record it if it is due."""
    state, values, terms = system.states[0], work.values, system.sums.terms
    evaluate_at(system, work, clock, theta)
    log_scale, rate = values[len(terms)], values[equations.RATE - PROBES]
    if abs(state.risk) > math.exp(LOG_DIVERGED) or not abs(values[0]) < math.inf:
        state.status = DIVERGED
        return
    state.log_risk, soundness = math.log(abs(state.risk)), rate + values[WATCHED - PROBES]
    for i in range(work.shape.scalars):
        soundness += work.slope[work.shape.block_size * work.shape.blocks + i]
    if not (rate >= 0 and math.isfinite(soundness + system.moments.kicks[0, 0])):
        state.status = STALLED
        return

    while state.recorded < len(times) and times[state.recorded] <= t:
        column = table[:, state.recorded]
        for i, place in enumerate(system.outputs):
            stored = true_value(values[place], terms[place].power, log_scale)
            column[VARIANCE + i] = stored + terms[place].offset
        # The loss saw no less than the least scale, and its excess risk is quadratic there.
        unseen = min(log_scale - system.constants.least_log_scale, 0.0)
        excess = true_value(
            values[equations.EXCESS - PROBES], terms[system.outputs[0]].power, unseen
        )
        column[EXCESS] = column[VARIANCE] / 2 if system.loss.least_squares else excess
        column[RATE] = rate
        if len(system.observed):
            row, count = system.observed[state.recorded], len(system.now)
            assign(row[:count], 1.0, system.now)
            assign(row[count:], 1.0, values[len(terms) + 1 :])
        state.recorded += 1


@outlined
def _review(system: Equations, work: Work, clock: Any, time_count: int) -> None:
    """After a step, decide whether to go on. The system was last evaluated at its end."""
    state, values, terms, places = system.states[0], work.values, system.sums.terms, system.places
    log_scale = values[len(terms)]
    state.gap = max(state.gap, quadrature_gap(system.sums, work.y, log_scale))
    variance, cross = system.outputs[0], system.outputs[1]
    widest = true_value(values[variance], terms[variance].power, log_scale) + terms[variance].offset
    if widest > state.widest_variance:
        stored = true_value(values[cross], terms[cross].power, log_scale)
        state.widest_variance, state.widest_cross = widest, stored + terms[cross].offset

    if state.gap > system.constants.allowed_gap:
        state.status = UNCONFIRMED
    elif state.recorded == time_count:
        state.status = FINISHED
    elif state.status == RUNNING and clock.stalled:
        state.status = STALLED
    elif state.status == RUNNING and not system.constants.reference:
        state.status = LEFT_ORIGIN if values[places.cross] > system.loss.b22 / 2 else RUNNING
