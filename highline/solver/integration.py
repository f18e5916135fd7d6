"""The two loops of the general path: one applies a map step by step, and one collocates."""

import math
from typing import Any

from highline.base.arrays import Array, Floats
from highline.base.errors import DIVERGED as DIVERGED_RISK
from highline.jit.decorators import inlined, jit, kernel, outlined
from highline.jit.references import by_reference
from highline.numerics.ode import control
from highline.numerics.ode.rows import assign, flush
from highline.numerics.ode.stepper import attempt, end_of, finish, values_at
from highline.numerics.ode.system import Shape, Work, couple, read_values, sum_of
from highline.solver import equations
from highline.solver.equations import (
    EITHER,
    HOLDING,
    RECORD,
    RISING,
    Equations,
    add_block_changes,
    hand_over,
    look_up,
    observe,
    prepare_step,
    unknowns_in_blocks,
)
from highline.solver.moments import FLUSH_STEPS
from highline.solver.peaks import next_kink
from highline.solver.quadratures import true_value
from highline.solver.request import (
    DIVERGED,
    EXCESS,
    FINISHED,
    LEAST_SEEN,
    LEFT_ORIGIN,
    NEARED_ORIGIN,
    RATE,
    RUNNING,
    STALLED,
    VARIANCE,
)

# Recording this many times costs about as much as trying a step.
RECORDS_PER_TURN = 32


@kernel
def iterate(
    system: Equations, shape: Shape, y: Floats, scratch: Floats, clocks: Array, timetable: Floats
) -> None:
    """Take a real step for each column of the `timetable` but its last, and record what is due."""
    system, shape, clock = by_reference(system), by_reference(shape), clocks[0]
    state, values, changes, first = system.states[0], scratch[0], scratch[1], clock.t
    sum_count, scalars = len(shape.sums), y[unknowns_in_blocks(system) :]
    regime, state.regime = state.regime, EITHER
    state.drift = 0.0  # A stride that failed may have left any value there.
    for taken in range(timetable.shape[1]):
        clock.t = first + taken
        for row in range(len(timetable)):
            state.timetable[row] = timetable[row, taken]
        is_due = system.record.times[state.recorded] <= clock.t
        if is_due:
            read_values(shape, y, values)
        for which in shape.inputs:
            is_sum = which < sum_count
            values[which] = sum_of(shape, which, y) if is_sum else scalars[which - sum_count]
        observed = observe(system, clock.t, values)
        if _is_sound(system, values) and is_due:
            _record(system, values, clock.t)
        _review(system, values)
        if state.status != RUNNING or taken + 1 == timetable.shape[1]:
            break

        prepare_step(system, values, observed, changes)
        if not _is_sound(system, values):
            break
        add_block_changes(system, y, y)
        for i in range(unknowns_in_blocks(system) if state.lift else 0):
            y[i] *= 1 + state.lift
        for i in range(shape.scalars):
            scalars[i] += changes[i]
        # A stride goes on in the last step's regime, since a change would start a fast transient.
        regime = RISING if state.watched > state.peak else HOLDING
        state.peak = max(state.peak, state.watched)
        clock.steps += 1
        if taken % FLUSH_STEPS == 0:
            flush(y[: unknowns_in_blocks(system)])
    state.regime, state.log_risk, clock.last_h = regime, math.log(abs(state.risk)), 0.0


@kernel
def collocate(system: Equations, work: Work, clocks: Array, turns: int) -> None:
    """Step toward `clock.stop`, while strides fit. Each turn tries a step or records from one."""
    system, work = by_reference(system), by_reference(work)
    clock, state = clocks[0], system.states[0]
    if clock.wanted_h == 0:
        _start(system, work, clock)
    for _ in range(turns):
        if state.share < 0:
            control.propose(clock, clock.wanted_h)
            no_stride = clock.h < clock.shortest_stride
            if state.status != RUNNING or clock.t == clock.stop or no_stride:
                return
            if attempt(
                system, work, clock, system.record.times[state.recorded] < clock.t + clock.h
            ):
                _choose_share(system, work, clock)
        if state.share >= 0:
            _take_share(system, work, clock)
        if state.status == RUNNING and clock.stalled:
            state.status = STALLED


@jit
def _start(system: Equations, work: Work, clock: Any) -> None:
    """Record t = 0, and choose a first step from the fastest rate of change."""
    state, values, matrices = system.states[0], work.values, system.moments.matrices
    state.regime = RISING
    read_values(work.shape, work.y, values)
    couple(system, clock.t, values, work.slope)
    state.peak, state.regime, state.log_risk = state.watched, HOLDING, math.log(abs(state.risk))
    if _is_sound(system, values):
        _record(system, values, clock.t)
    _review(system, values)

    fastest = abs(matrices[1, 0, 0]) * system.facts.mean
    fastest += fastest**2
    for i in range(1, work.shape.scalars):
        value = values[len(system.terms) + i]
        if value:
            fastest = max(fastest, abs(work.slope[i] / value))
    state.earliest = min(state.earliest, 1e-3 * work.tolerances.step / fastest)
    for a in range(len(system.moments.query)):
        fastest = max(fastest, abs(matrices[0, a, a]))
    clock.wanted_h = max(min(0.05 / fastest, 0.02 * clock.stop), control.NEGLIGIBLE_STEP)


@jit
def _choose_share(system: Equations, work: Work, clock: Any) -> None:
    """An accepted step ends early at a kink, or where the risk becomes infinite."""
    state, share = system.states[0], 1.0
    if system.rule.watch:
        share, state.next_peak, state.turns = next_kink(system, work, clock)
        is_early = control.NEGLIGIBLE_STEP < share * clock.h < clock.h / 8
        if state.turns and clock.t == 0 and state.next_peak and is_early:
            # A sum that rises from 0 is far smaller at the kink than where its error was measured.
            clock.wanted_h = 4 * share * clock.h
            return
    if _risk_at(system, work, clock, share) > DIVERGED_RISK:
        below = 0.0
        for _ in range(50):
            middle = (below + share) / 2
            if _risk_at(system, work, clock, middle) > DIVERGED_RISK:
                share = middle
            else:
                below = middle
        if clock.shortest_stride and clock.h < 1e15:
            share = math.ceil(share * clock.h) / clock.h
    state.share = (end_of(clock, share) - clock.t) / clock.h if clock.shortest_stride else share


@jit
def _take_share(system: Equations, work: Work, clock: Any) -> None:
    """Record the next few times within the step. If none is left, finish the step."""
    state, record, end = system.states[0], system.record, end_of(clock, system.states[0].share)
    for _ in range(RECORDS_PER_TURN):
        t = min(record.times[state.recorded], end)
        theta = state.share if t == end else (t - clock.t) / clock.h
        risk = _risk_at(system, work, clock, theta)
        if _is_sound(system, work.values):
            _record(system, work.values, t)
        if t == end or state.status != RUNNING:
            break
    else:
        return

    _review(system, work.values)
    state.growth = (math.log(risk) - state.log_risk) * end / clock.h
    state.log_risk, state.peak = math.log(risk), state.next_peak
    if state.turns:
        state.regime = RISING if state.regime == HOLDING else HOLDING
    finish(work, clock, theta, not state.turns)
    state.share = -1.0


@outlined
def _risk_at(system: Equations, work: Work, clock: Any, theta: float) -> float:
    """Observe the system a share θ into the accepted step."""
    values_at(work, clock, theta)
    if system.states[0].batch_varies:
        look_up(system, clock.t + theta * clock.h)
    observe(system, clock.t + theta * clock.h, work.values)
    return float(abs(system.states[0].risk))


@inlined
def _is_sound(system: Equations, values: Floats) -> bool:
    """Whether the last evaluation can be used. If not, the status says why."""
    state = system.states[0]
    if abs(state.risk) > DIVERGED_RISK or not abs(values[0]) < math.inf:
        state.status = DIVERGED
    elif not (state.rate >= 0 and math.isfinite(state.rate + state.watched + state.drift)):
        state.status = STALLED
    return bool(state.status == RUNNING)


@outlined
def _record(system: Equations, values: Floats, t: float) -> None:
    """Fill the columns that are due by `t`, where the system was last observed."""
    state, record, terms = system.states[0], system.record, system.terms
    log_scale = values[len(terms)]
    while state.status == RUNNING and record.times[state.recorded] <= t:
        column = record.table[:, state.recorded]
        for i, place in enumerate(record.outputs):
            stored = true_value(values[place], terms[place].power, log_scale)
            column[VARIANCE + i] = stored + terms[place].offset
        # The loss saw no less than the least scale, and its excess risk is quadratic there.
        unseen = min(log_scale - system.steering.least_log_scale, 0.0)
        excess = true_value(state.excess, terms[record.outputs[0]].power, unseen)
        column[EXCESS] = column[VARIANCE] / 2 if system.loss.least_squares else excess
        column[RATE] = state.rate
        if system.outputs.address:
            hand_over(system, RECORD, values, values, values)
        if len(record.observed):
            row, count = record.observed[state.recorded], len(system.now)
            assign(row[:count], 1.0, system.now)
            assign(row[count:], 1.0, values[len(terms) + 1 :])
        state.recorded += 1
        if state.recorded == len(record.times):
            state.status = FINISHED


@inlined
def _review(system: Equations, values: Floats) -> None:
    """After a step, note where X is, which settles the reference and the width of a loss's grid."""
    if system.loss.least_squares:
        return
    state, signal, place = system.states[0], system.facts.signal, system.places[equations.CROSS]
    variance = true_value(values[0], 2.0, values[len(system.terms)])
    cross = true_value(values[place], 1.0, values[len(system.terms)])
    square = variance + system.facts.reference * (2 * cross + signal)
    is_rising = state.lift_speed and square > math.sqrt(LEAST_SEEN)
    if (0 < square < state.least_square or is_rising) and state.status == RUNNING:
        state.status = NEARED_ORIGIN
    if not system.facts.reference:
        if cross > signal / 2 and state.status == RUNNING:
            state.status = LEFT_ORIGIN
        variance, cross = variance - 2 * cross + signal, cross - signal
    if variance > state.widest[0]:
        state.widest[0], state.widest[1] = variance, cross
