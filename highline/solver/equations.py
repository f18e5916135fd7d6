"""The general system: the nodes' moments, coupled through the loss, the rule and the updates.

Each vector is held less r·X* if it is a position. The reference r is 1, so that nothing cancels
near X*, or else 0, so that nothing cancels near 0.

Where X converges exponentially, the moments are stored divided by e^ℓ, and a feedback steers ℓ so
that they stay of order 1. The solve then reaches a fixed point, and takes ever longer steps.

With several outputs, all that depends on the loss is handed over to `outputs/coupling.py`.
"""

import math
from typing import NamedTuple

import numpy as np

from highline.algorithms.rules.base import Quantities
from highline.algorithms.rules.compiled import (
    PEAK,
    CompiledRule,
    drift_of,
    rate_of,
    show,
    watched_by,
)
from highline.algorithms.rules.timetable import BATCH_SIZE
from highline.algorithms.updates.base import Coefficients, Instant
from highline.algorithms.updates.compiled import Chain, fill_slopes
from highline.base.arrays import EPSILON, Array, Floats, Integers
from highline.jit.callbacks import Callback, ask
from highline.jit.decorators import inlined, jit, outlined
from highline.jit.plugins import call
from highline.models.compiled import Averages, CompiledLoss, averages_about
from highline.numerics.ode.rows import clear
from highline.solver.gains import Coordinatewise, advance_memory, set_gains
from highline.solver.moments import Moments, add_changes, set_step
from highline.solver.quantities import Facts, Sums, in_batches, quantities_of
from highline.solver.request import LEAST_SEEN

# The stepper's values are the sums, ℓ, the rule's memory, and then these probes.
RATE, EXCESS, WATCHED = range(-3, 0)
PROBES = 3
# The sums are those of `Sums`, and then its first two again, for the X that results report.
VARIANCE, CROSS, GRADIENT, CROSS_GRADIENT, DISTANCE, TRAVEL, SHOWN, SHOWN_CROSS = range(8)
# Within a step of collocation, a running maximum does only one of the first two.
EITHER, HOLDING, RISING = range(3)
# The tasks that are handed over for several outputs.
OBSERVE, PREPARE, SCALE, RECORD = range(4)
# The risk has underflowed once ℓ is below minus this.
UNDERFLOW = 800.0
SQUARED_SAMPLE, RISK_GRADIENT = map(
    Quantities._fields.index, ("squared_sample", "squared_risk_gradient")
)

# A sum is (its row)·(the unknowns)·e^(power·ℓ/2) + offset. Its error is relative to |it| + floor.
TERM = np.dtype([("power", float), ("offset", float), ("floor", float)], align=True)
STATE = np.dtype(
    [
        ("status", np.int64),
        ("recorded", np.int64),
        ("peak", float),  # the running maximum
        ("regime", np.int64),
        ("batch_varies", np.bool_),
        ("least_square", float),  # The kernel stops if E x² falls below this.
        ("lift_speed", float),  # If it is not 0, X is held up in a saddle.
        # At the last evaluation:
        ("lift", float),  # the rate at which that makes all the moments grow
        ("timetable", float, 3),  # its rows
        ("risk", float),
        ("excess", float),
        ("rate", float),  # as results report it, but without the schedule
        ("watched", float),
        ("drift", float),  # the sum of the memory's
        ("noise", float, 2),  # as in `add_changes`
        ("square", float),  # E g² for a coordinate, over K_ii and without its own mean
        ("instant", float, len(Instant._fields)),
        # At the end of the last step:
        ("log_risk", float),
        ("growth", float),  # the slope of the risk in log–log axes
        ("widest", float, 2),  # as in `Solution`
        # A step that was accepted, and whose results are still being recorded:
        ("share", float),  # how much of it is taken, or −1 if there is none
        ("next_peak", float),
        ("turns", np.bool_),  # whether the regime changes at its end
        ("earliest", float),  # Updates see no earlier time, since some have a pole at t = 0.
        # The schedule is read between these times, so that a step takes its own side of a break.
        ("first", float),
        ("last", float),
        ("next_slot", np.int64),  # of the schedule's values that are kept
    ],
    align=True,
)


class Vectors(NamedTuple):
    """The vectors that move. Each array has an entry for each."""

    positions: Floats  # the multiple of X* that it is held less, where that matters to a step
    scaled: Array  # whether it is stored divided by e^(ℓ/2)
    stores_query: bool  # whether Y is stored in place of X
    travel: int  # the place of Y − X₀, or 0 if the rule does not read it
    average: int  # If Y has a share of this vector X̄, then X̄ − X comes just before Y − X₀.
    starts_at_zero: bool = False  # If so, Y − X₀ is a second copy of Y, which is held less nothing.


class Steering(NamedTuple):
    """ℓ′ = speed·γ·log(EᵀKE / first_variance), in the stored scale."""

    speed: float
    first_variance: float
    least_log_scale: float  # Rules see no smaller ℓ.


class Record(NamedTuple):
    """What is wanted, and where it goes."""

    times: Floats
    outputs: Integers  # the sums that go into the table
    table: Floats
    observed: Floats  # as in `Solution`


class Equations(NamedTuple):
    """A system for the stepper. For real steps, its time counts them."""

    moments: Moments
    vectors: Vectors
    facts: Facts
    dimension: float  # d for real steps, and otherwise 1
    steering: Steering
    terms: Array  # of TERM
    places: Integers  # where each sum lies among the stepper's values, or −1
    rule: CompiledRule
    loss: CompiledLoss
    excess_floor: float  # An excess risk below this is held to an absolute tolerance.
    step_tolerance: float
    updates: Chain
    coefficients: Coefficients
    coordinatewise: Coordinatewise
    response: Callback  # to the averages that a batch's factor leaves, as in `factors.Query`
    reports_factor: bool  # whether the rate that is reported includes the batch's mean factor
    schedule: Callback
    factors: Floats  # (4, ·): some recent times, and the timetable's rows there
    record: Record
    now: Floats  # what the rule last saw
    ahead: Floats  # scratch: the memory with this step's gradient in it
    states: Array  # one STATE
    outputs: Callback  # to the coupling of several outputs, if there are several

    @outlined
    def couple(self, clock_time: float, values: Floats, out: Floats) -> None:
        look_up(self, clock_time)
        state = self.states[0]
        prepare_step(self, values, observe(self, clock_time, values), out)
        probes = out[: len(values) - len(self.terms)]
        probes[RATE], probes[EXCESS], probes[WATCHED] = state.rate, state.excess, state.watched

    @outlined
    def block_slopes(self, y: Floats, out: Floats) -> None:
        clear(out[: unknowns_in_blocks(self)])
        add_block_changes(self, y, out)
        lift, is_map = self.states[0].lift, self.facts.step_time > 0
        if lift:
            for i in range(unknowns_in_blocks(self)):
                out[i] += lift * (y[i] + is_map * out[i])

    @jit
    def adjust_scales(self, values: Floats, sizes: Floats, nudges: Floats) -> None:
        if self.outputs.address:
            hand_over(self, SCALE, values, sizes, nudges)
            return
        facts, terms, places = self.facts, self.terms, self.places
        for cross, square, signal in (
            (places[SHOWN_CROSS], places[SHOWN], facts.signal),
            (places[CROSS], places[VARIANCE], facts.signal),
            (places[CROSS_GRADIENT], places[GRADIENT], facts.signal_gradient),
        ):
            if cross >= 0:
                # Near 0, a small overlap grows by orders of magnitude, so it needs its own scale.
                if facts.reference:
                    sizes[cross] = math.sqrt(abs(values[square])) * math.sqrt(signal)
                # Toward 0, which keeps the moments within Cauchy–Schwarz.
                nudges[cross] = -math.copysign(sizes[cross], values[cross])
        # e^ℓ has the condition number |ℓ|, and nothing can be more accurate than that allows.
        log_scale = values[len(terms)]
        rounding = 32 * EPSILON * abs(log_scale) / self.step_tolerance
        for r in range(len(terms)):
            if not log_scale or not terms[r].power:
                sizes[r] = max(abs(values[r] + terms[r].offset), sizes[r]) + terms[r].floor
            elif terms[r].floor:
                sizes[r] += terms[r].floor * math.exp(min(-terms[r].power * log_scale / 2, 600.0))
            sizes[r] *= 1 + rounding
        sizes[len(terms)] = max(1.0, abs(log_scale) / UNDERFLOW) + 8 * rounding
        nudges[len(terms)] = 1.0
        sizes[EXCESS] += math.inf if self.loss.least_squares else self.excess_floor


@inlined
def unknowns_in_blocks(system: Equations) -> int:
    k, width = len(system.moments.query), len(system.moments.sources)
    return k * (2 * system.moments.size - k + 1) // 2 * width + len(system.coordinatewise.change)


@inlined
def hand_over(system: Equations, task: int, values: Floats, first: Floats, second: Floats) -> None:
    call(system.outputs.address, system.outputs.values, values, first, second, float(task))


@inlined
def observe(system: Equations, clock_time: float, values: Floats) -> tuple[Averages, float]:
    """Show the rule its quantities, and note its answers in the state.

    Returns:
        The averages that drive a step, and what a batch's factor does to the reported rate.
    """
    rule, now, state = system.rule, system.now, system.states[0]
    memory, now[0] = values[len(system.terms) + 1 :], clock_time / system.dimension
    if system.outputs.address:
        hand_over(system, OBSERVE, values, values, values)
        averages, mean_factor = Averages(0.0, 0.0, 0.0, 0.0, 0.0), 1.0  # It keeps its own.
    else:
        averages, mean_factor = _observe_one_output(system, values)
    if rule.watch:
        state.watched = watched_by(rule, now, memory)
        # Between real steps, `state.peak` has not yet seen the present state.
        is_higher = state.watched > state.peak and system.facts.step_time > 0
        now[PEAK] = state.watched if state.regime == RISING or is_higher else state.peak
    state.rate = mean_factor * rate_of(rule, now, memory)
    return averages, mean_factor


@inlined
def _observe_one_output(system: Equations, values: Floats) -> tuple[Averages, float]:
    loss, now, state = system.loss, system.now, system.states[0]
    reference, root = system.facts.reference, _seen_root(system, values)
    sums = Sums(
        _seen(system, values, VARIANCE, root),
        0.0 if loss.least_squares else _seen(system, values, CROSS, root),
        _seen(system, values, GRADIENT, root),
        _seen(system, values, CROSS_GRADIENT, root),
        _seen(system, values, DISTANCE, root),
        _seen(system, values, TRAVEL, root),
    )
    averages = averages_about(loss, reference, sums.variance, sums.cross)
    facts = in_batches(system.facts, state.timetable[BATCH_SIZE])
    show(now, quantities_of(now[0], facts, sums, averages))
    state.risk, state.excess = averages.risk, averages.excess_risk
    if system.places[SHOWN] != system.places[VARIANCE] and not loss.least_squares:
        variance, cross = (
            _seen(system, values, SHOWN, root),
            _seen(system, values, SHOWN_CROSS, root),
        )
        state.excess = averages_about(loss, reference, variance, cross).excess_risk
    return _with_factor(system, sums, averages) if system.response.address else (averages, 1.0)


@inlined
def prepare_step(
    system: Equations, values: Floats, observed: tuple[Averages, float], out: Floats
) -> None:
    """Write the scalars' slopes and set the blocks' coefficients."""
    facts, rule, now, state = system.facts, system.rule, system.now, system.states[0]
    (averages, mean_factor), h, memory = observed, facts.step_time, values[len(system.terms) + 1 :]
    own_rate, (factor, batch_size, momentum) = state.rate, state.timetable
    if h and rule.memory_size:
        own_rate = rate_of_real_step(system, memory)
    elif system.reports_factor:
        own_rate = rate_of(rule, now, memory)
    # A NaN makes the step fail, and the state keeps the evidence.
    rate, state.drift = factor * own_rate if own_rate >= 0 else math.nan, 0.0
    drift_of(rule, now, memory, rate, out[1:])
    for i in range(1, 1 + rule.memory_size):
        out[i] *= h or 1.0
        state.drift += out[i]

    squared_slope = state.square = averages.squared_slope / batch_size
    instant = Instant(max(now[0], state.earliest), h, rate, batch_size, squared_slope, momentum)
    if system.outputs.address or len(system.coordinatewise.squares):
        for i in range(len(instant)):
            state.instant[i] = instant[i]
    if system.outputs.address:
        hand_over(system, PREPARE, values, out, out)
        return
    set_slopes(system, instant)
    out[0], root = 0.0, _seen_root(system, values)
    if system.steering.speed:
        speed = system.steering.speed * rate * mean_factor
        speed = h * speed / (1 + h * speed) if h else speed
        out[0] = speed * math.log(values[0] / system.steering.first_variance)
        _rescale(system, values[len(system.terms)], out[0])
    if state.lift_speed:
        state.lift = state.lift_speed * max(math.log(LEAST_SEEN / values[0]), 0.0)
    pull = averages.curvature, averages.mismatch / root
    slopes, positions = system.coefficients.slopes, system.vectors.positions
    sizes = len(slopes), len(positions), system.moments.matrices.shape[2]
    set_step(system.moments, slopes, positions, pull, h, sizes)

    state.noise[0] = squared_slope / root / root * system.dimension
    # On least squares, a real step's noise along a mode has a part from that mode's own error.
    is_known = h and system.loss.least_squares
    state.noise[1] = averages.curvature**2 / batch_size if is_known else 0.0
    if system.coordinatewise.pooling:
        state.square += system.coordinatewise.pooling * now[RISK_GRADIENT]


@inlined
def add_block_changes(system: Equations, y: Floats, out: Floats) -> None:
    """With the coefficients of the last `prepare_step`. For real steps, `out` may be `y`."""
    state, moments, nodes = system.states[0], system.moments, system.coordinatewise
    if len(nodes.squares):
        t, h, rate, batch_size, squared_slope, momentum = state.instant
        now = Instant(t, h, rate, batch_size, squared_slope, momentum)
        end = unknowns_in_blocks(system)
        first = end - len(nodes.change)
        set_gains(moments, nodes, now, (state.square, state.noise[1]), y, y[first:end])
        advance_memory(nodes, h or 1.0, out[first:end])
    add_changes(moments, y, out, (state.noise[0], state.noise[1]), system.facts.step_time > 0)


@inlined
def _seen_root(system: Equations, values: Floats) -> float:
    """e^(ℓ/2), as the rule and the loss see it."""
    log_scale = values[len(system.terms)]
    return math.exp(max(log_scale, system.steering.least_log_scale) / 2) if log_scale else 1.0


@inlined
def _seen(system: Equations, values: Floats, which: int, root: float) -> float:
    place = system.places[which]
    if place < 0:
        return math.nan
    term = system.terms[place]
    value = values[place] * (root if term.power else 1.0) * (root if term.power == 2 else 1.0)
    return float(value + term.offset)


@jit
def _with_factor(system: Equations, sums: Sums, own: Averages) -> tuple[Averages, float]:
    """The averages for ψ = factor·f′, and what the factor does to the reported rate."""
    facts, query = system.facts, system.response.values
    query[0], query[1], query[2] = facts.reference, sums.variance, sums.cross
    query[3] = system.now[SQUARED_SAMPLE] * facts.batch_size / facts.mean
    query[4], query[5], query[6] = own.curvature, own.mismatch, own.squared_slope
    ask(system.response)
    averages = Averages(own.risk, own.excess_risk, query[0], query[1], query[2])
    return averages, query[3] if system.reports_factor else 1.0


@inlined
def rate_of_real_step(system: Equations, memory: Floats) -> float:
    """As in a run, the step's own gradient enters the memory before the rate is computed."""
    rule, now, ahead, state = system.rule, system.now, system.ahead, system.states[0]
    drift_of(rule, now, memory, math.nan, ahead)  # A drift that needs the rate comes out as NaN.
    for i in range(rule.memory_size):
        ahead[i] = memory[i] + (0.0 if math.isnan(ahead[i]) else system.facts.step_time * ahead[i])
    if rule.watch:
        state.watched = watched_by(rule, now, ahead)
        is_higher = state.watched > state.peak and state.regime == EITHER
        now[PEAK] = state.watched if state.regime == RISING or is_higher else state.peak
    rate = rate_of(rule, now, ahead)
    if not rate >= 0:
        state.rate = rate
    return rate


@inlined
def look_up(system: Equations, clock_time: float) -> None:
    """Read the timetable. Each stage asks many times, and Python is slow, so values are kept."""
    if not system.schedule.address:
        return
    state, times, rows = system.states[0], system.factors[0], system.factors[1:]
    t = np.rint(clock_time) if system.facts.step_time else clock_time
    t, slot = min(max(t, state.first), state.last) / system.dimension, 0
    while slot < len(times) and times[slot] != t:
        slot += 1
    if slot == len(times):
        slot = state.next_slot = (state.next_slot + 1) % len(times)
        times[slot] = system.schedule.values[0] = t
        ask(system.schedule)
        for row in range(len(rows)):
            rows[row, slot] = system.schedule.values[row]
    for row in range(len(rows)):
        state.timetable[row] = rows[row, slot]


@inlined
def set_slopes(system: Equations, now: Instant) -> None:
    """The updates' M and b, for the vectors that are stored."""
    rows, vectors, k = system.coefficients, system.vectors, len(system.vectors.positions)
    slopes, query = rows.slopes, rows.query
    fill_slopes(system.updates, now, rows)
    travel, average = vectors.travel, vectors.average
    if travel:  # Y − X₀ moves as Y does.
        for c in range(k + 1):
            slopes[travel, c] = query[0] * slopes[0, c]
    if travel and average:
        # X̄ moves by (X − X̄)/t, which would cancel near t = 0. So that lag is a vector too.
        for c in range(k + 1):
            slopes[travel - 1, c] = slopes[average, c] - slopes[0, c]
            slopes[travel, c] += query[average] * slopes[average, c]
        for row in slopes[travel - 1 : travel + 1]:
            row[0], row[travel - 1], row[average] = row[0] + row[average], row[average], 0.0
    if vectors.stores_query:
        for row in slopes:
            row[0] /= query[0]
            for c in range(1, k):
                row[c] -= row[0] * query[c]
        for c in range(k + 1):
            slopes[0, c] *= query[0]
            for a in range(1, k):
                slopes[0, c] += query[a] * slopes[a, c]
    if travel and vectors.starts_at_zero:
        # Weight decay reads Y as (Y − X*) + X*, which cancels where Y has hardly moved. Y − X₀ is
        # far too small to bear that, so it reads itself instead.
        for a in range(k):
            if not vectors.positions[a]:
                decay = 0.0
                for c in range(k):
                    decay += slopes[a, c] * vectors.positions[c]
                for c in range(k):
                    slopes[a, c] -= decay * system.moments.query[c]
                slopes[a, travel] += decay


@inlined
def _rescale(system: Equations, log_scale: float, change: float) -> None:
    """Turn M and b into those of the stored scale, whose logarithm moves by `change`."""
    slopes, scaled, h = system.coefficients.slopes, system.vectors.scaled, system.facts.step_time
    # Dividing by a changing e^(ℓ/2) multiplies a real step, and shifts a derivative.
    shift, k = math.expm1(-change / 2) / h if h else -change / 2, len(scaled)
    for a in range(k):
        # A vector that is stored as it is sees the true size of the others, and of the gradient.
        factor = 1 + h * shift if scaled[a] else math.exp(log_scale / 2)
        for c in range(k + 1):
            if c == k or scaled[c]:
                slopes[a, c] *= factor
        if scaled[a]:
            slopes[a, a] += shift
