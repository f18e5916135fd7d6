"""The compiled loop over the real steps.

At each node, the run's vectors z take the mean step z ← T·z, and a row's gradient kicks them along
b. So their covariance follows S ← T·S·Tᵀ + bbᵀ·(F + V)/B, as in `moments`.

Shuffling cancels the mean residual's noise F over an epoch, but not V. It also leaves the rows that
an epoch has yet to visit with larger residuals, by a factor called the gain. From u = w = 0 at the
start of each epoch,

    u ← T·u + b·√F,    w ← T·w + b,    gain = 1 − Σ λ·w/n,

with w taken where the gradient is. The covariance is then S − uuᵀ/n, and F grows by the gain².

The means, u and w take the same step T, so they are further columns of the matrix Z, after S.

Without a momentum or an average, tiny steps are merged: Z takes their sum as one step, with the sum
of their noises. The rule and the updates still take each. If a merged step shrinks the fastest mode
by the share ε, the risk gains a relative error of about ε/2 for each factor of e that it falls.
"""

import math
from typing import NamedTuple

import numpy as np

from highline.algorithms.rules.compiled import QUANTITY_COUNT
from highline.algorithms.rules.stepping import UNNAMED, RuleState, next_rate, resting_rate
from highline.algorithms.updates.base import Coefficients, Instant
from highline.algorithms.updates.compiled import Chain, fill_slopes
from highline.base import errors
from highline.base.arrays import Array, Floats, Integers
from highline.jit.decorators import inlined, kernel, outlined, vectorised
from highline.jit.packs import local_matrix
from highline.numerics.ode.rows import accumulate, assign, clear, dot, flush
from highline.solver.moments import FLUSH_STEPS, Moments, _in_scratch, add_changes_of_size, set_step
from highline.solver.request import DIVERGED, STALLED
from highline.solver.rows.noise import Noise

CLOCK = np.dtype(
    [
        ("status", int),
        ("step", int),
        ("recorded", int),
        ("rate", float),  # the rule's own, before the schedule
        ("gain", float),  # the furthest that the gain has been from 1
        ("highest", float),  # twice the highest excess risk so far
    ]
)
# A rule that fails at a loss above this has overflowed.
ALARMING = 1e60


class Model(NamedTuple):
    """What stays fixed during a solve."""

    values: Floats  # λ of each node
    masses: Floats  # Σλ over each node's modes
    mean: float  # m
    noise: Noise
    # As in `Form`:
    energy: Floats
    distance: tuple[Floats, Floats]
    floor: float  # twice the least risk
    least_seen: float  # Below this loss, the rule keeps its last view, or a rate would be 0/0.
    # F keeps its ratio to the mean's loss until the mean has moved by this share of that loss.
    staleness: float
    merging: float  # ε at first. It shrinks as the risk falls, so that the errors stay below 2ε.
    dimension: float
    rows: int
    batch_size: int
    shuffle: bool
    positions: Floats  # e
    reported: int
    is_adaptive: bool  # whether the rule reads more than the time
    origins: Floats  # the means that stand for X* and for X₀
    places: Integers  # (vectors, columns): the row of `State.z` that holds each entry of Z


class State(NamedTuple):
    """The last axis of each array is for the nodes. Without shuffling, u and w are left out."""

    clock: Array  # one CLOCK
    moments: Moments  # Its sources are F + V.
    z: Floats
    shape: Floats  # mean(a²·|a·μ − ε|²) over the mean's loss, and one more entry of scratch
    shaped_at: Floats  # the mean for which that was worked out
    flattened: Floats  # the same memory, and then a 1
    # At the point where the gradient is taken:
    seen: Floats  # the columns
    variance: Floats
    energy: Floats  # Σλ|μ|²
    frozen: Floats  # F
    merged: Floats  # the sum of the slopes of the steps that Z has yet to take


class Record(NamedTuple):
    """The reported vector's row of Z, and the rule's own rate, after some steps."""

    steps: Integers
    columns: Floats
    rates: Floats
    observed: Floats  # as in `Solution`


@kernel
def take_steps(
    model: Model,
    state: State,
    rule: RuleState,
    updates: Chain,
    rows: Coefficients,
    record: Record,
    factors: Floats,
) -> None:
    """Take a step for each of the schedule's `factors`. A fault stops it, and sets the status."""
    clock, h = state.clock[0], 1 / model.dimension
    epoch_steps = (model.rows + model.batch_size - 1) // model.batch_size
    merged, slopes, end = state.merged, rows.slopes, clock.step + len(factors)
    waiting, kicks, gain, loss, longest = 0, 0.0, 0.0, 0.0, 0.0
    for factor in factors:
        t, within = clock.step / model.dimension, clock.step % epoch_steps
        size = model.batch_size
        if model.shuffle:
            size = min(size, model.rows - within * size)
            if within == 0:
                _start_epoch(model, state.z)
        if not waiting:
            gain, loss = _observe(model, state)
            if not loss < 2 * errors.DIVERGED:
                clock.status = DIVERGED
                return
            clock.gain = max(clock.gain, abs(gain - 1))
            clock.highest = max(clock.highest, loss - model.floor)
            if model.is_adaptive and loss >= model.least_seen:
                _show(model, state, rule, gain, loss, size)
        rule.now[rule.slots.t] = t

        if record.steps[clock.recorded] == clock.step:
            record.rates[clock.recorded] = clock.rate = resting_rate(rule)
            if not 0 <= clock.rate < math.inf:
                clock.status = STALLED
                return
            for b, place in enumerate(model.places[model.reported]):
                assign(record.columns[clock.recorded, b], 1.0, state.z[place])
            observed = record.observed[clock.recorded]
            assign(observed[:QUANTITY_COUNT], 1.0, rule.now[:QUANTITY_COUNT])
            assign(observed[QUANTITY_COUNT:], 1.0, rule.memory[0])
            clock.recorded += 1
        clock.rate, valid = next_rate(rule, factor, h, clock.step == 0)
        if not valid:
            clock.status = DIVERGED if loss > ALARMING and not clock.rate < 0 else STALLED
            return
        rate = factor * clock.rate

        now = Instant(t, h, rate, float(model.batch_size), loss / model.batch_size, math.nan)
        fill_slopes(updates, now, rows)
        clock.step += 1

        for a in range(len(merged)):
            for c in range(len(merged) + 1):
                merged[a, c] = merged[a, c] + slopes[a, c] if waiting else slopes[a, c]
        kicks, waiting = kicks + slopes[0, 1] ** 2, waiting + 1
        is_due = clock.step == end or clock.step == record.steps[clock.recorded]
        is_due |= model.shuffle and within >= epoch_steps - 2  # The last batch may be short.
        # The rule sees Z late, so the delay must also be a tiny share of the time so far.
        if 4 * (waiting + 1) <= model.merging * clock.step and not is_due:
            if waiting == 1:
                longest = model.merging / (1 + math.log(clock.highest / (loss - model.floor)))
            if h * (abs(merged[0, 0]) + abs(merged[0, 1]) * model.values[-1]) < longest:
                continue
        noise = kicks / merged[0, 1] ** 2 if waiting > 1 and kicks else 1.0
        _advance(model, state, merged, gain, noise / size)
        if clock.step % FLUSH_STEPS < waiting:
            for row in state.z:
                flush(row)
        waiting, kicks = 0, 0.0


@inlined
def _observe(model: Model, state: State) -> tuple[float, float]:
    """Fill in the state at the query point. Return the gain, and twice the risk there."""
    values, seen, variance, gain = model.values, state.seen, state.variance, 1.0
    query, noise = state.moments.query, state.moments.sources[: len(values)]
    for b in range(len(seen)):
        assign(seen[b], query[0], state.z[model.places[0, b]])
        for a in range(1, len(query)):
            if query[a]:
                accumulate(seen[b], query[a], state.z[model.places[a, b]])
    _mix(variance, 0.0, 1.0, query, seen)
    if model.shuffle:
        _add_product(variance, -1 / model.rows, seen[-2], seen[-2])
        gain -= dot(model.masses, seen[-1]) / model.rows

    mean = seen[len(query) :]
    moved = _squares(state.energy, model.energy, mean, state.shaped_at)
    mean_loss = model.floor + _squares(state.energy, model.energy, mean, model.origins[0])
    if not moved <= model.staleness * mean_loss:
        for f, row in enumerate(state.shaped_at):
            assign(row, 1.0, mean[f])
        _reshape(state.shape, model.noise.of_mean, state.flattened)
    for j in range(len(values)):
        variation = max(state.shape[j] * mean_loss - values[j] * state.energy[j], 0.0)
        noise[j] = state.frozen[j] = gain * gain * variation
    _mix(noise, 1.0, 1.0, variance, model.noise.of_variance)
    return gain, mean_loss + dot(values, variance)


@inlined
def _reshape(shape: Floats, forms: Floats, mean: Floats) -> None:
    first = 0
    for a in range(len(mean)):
        _mix(shape, 1.0 if a else 0.0, mean[a], mean[a:], forms[first:])
        first += len(mean) - a
    assign(shape, 1 / shape[-1] if shape[-1] > 1e-300 else 0.0, shape)


@inlined
@vectorised
def _show(model: Model, state: State, rule: RuleState, gain: float, loss: float, size: int) -> None:
    """Show the rule the means of its quantities."""
    now, slots = rule.now, rule.slots
    excess = of_mean = of_variance = noise = 0.0
    for j in range(len(model.values)):
        value = model.values[j]
        excess += state.energy[j] + value * state.variance[j]
        of_mean += value * state.energy[j]
        of_variance += value * value * state.variance[j]
        noise += state.moments.sources[j]
    # A batch without repeats varies less, and not at all if it is all the rows.
    noise, excess = noise * (1 / size - model.shuffle / model.rows), max(excess, 0.0)
    squared_gradient = (noise + gain * gain * of_mean + of_variance) / model.dimension
    now[slots.squared_gradient] = squared_gradient
    now[slots.squared_sample] = squared_gradient / loss if loss else model.mean / size
    now[slots.risk], now[slots.excess_risk], now[slots.alignment] = loss / 2, excess / 2, excess
    now[slots.squared_risk_gradient] = of_mean + of_variance
    now[slots.curvature], now[slots.squared_slope] = 1.0, loss / model.batch_size
    if slots.squared_distance != UNNAMED or slots.squared_travel != UNNAMED:
        mean, (lengths, weights) = state.seen[len(model.positions) :], model.distance
        spread, scratch = dot(weights, state.variance), state.energy
        now[slots.squared_distance] = spread + _squares(scratch, lengths, mean, model.origins[0])
        now[slots.squared_travel] = spread + _squares(scratch, lengths, mean, model.origins[1])


@inlined
def _advance(model: Model, state: State, slopes: Floats, gain: float, noise: float) -> None:
    z, k, h, directions = state.z, len(slopes), 1 / model.dimension, len(model.energy)
    set_step(state.moments, slopes, model.positions, (1.0, 0.0), h, (k, k, k))
    task = state.moments, z, z, (noise, 0.0), np.bool_(True), np.int64(0), np.bool_(False)
    columns, local = len(state.seen), (local_matrix(7), local_matrix(7), local_matrix(7))
    if k == 1:  # As in `add_changes`, constant sizes are faster.
        add_changes_of_size(task, np.int64(1), np.int64(1), columns, local)
    elif k == 2:
        add_changes_of_size(task, np.int64(2), np.int64(2), columns, local)
    elif k == 3:
        add_changes_of_size(task, np.int64(3), np.int64(3), columns, local)
    else:
        add_changes_of_size(task, k, k, columns, _in_scratch(state.moments))

    for a in range(k):
        # The updates act on the positions, so X* = X₀ − (X₀ − X*) pulls on the two directions.
        kick, pull = h * slopes[a, k], h * dot(model.positions, slopes[a])
        for f in range(directions):
            mean, seen, shift = z[model.places[a, k + f]], state.seen[k + f], pull if f else -pull
            for j in range(len(seen)):
                mean[j] += shift + kick * (gain - 1) * model.values[j] * seen[j]
        if model.shuffle:
            u, w = z[model.places[a, -2]], z[model.places[a, -1]]
            for j in range(len(model.values)):
                u[j] += kick * math.sqrt(state.frozen[j])
                w[j] += kick


@inlined
def _start_epoch(model: Model, z: Floats) -> None:
    places = model.places
    for a in range(len(places)):
        for b in range(a, len(places)):
            _add_product(z[places[a, b]], -1 / model.rows, z[places[a, -2]], z[places[b, -2]])
        clear(z[places[a, -2]])
        clear(z[places[a, -1]])


@outlined
@vectorised
def _mix(out: Floats, kept: float, factor: float, weights: Floats, rows: Floats) -> None:
    """out = kept·out + factor·Σ weights[i]·rows[i], taking four rows at a time."""
    last = len(weights) - 1
    for i in range(0, len(weights), 4):
        a, b = rows[i], rows[min(i + 1, last)]
        c, d = rows[min(i + 2, last)], rows[min(i + 3, last)]
        w0, w1 = factor * weights[i], factor * weights[i + 1] if i + 1 <= last else 0.0
        w2 = factor * weights[i + 2] if i + 2 <= last else 0.0
        w3 = factor * weights[i + 3] if i + 3 <= last else 0.0
        for j in range(len(out)):
            out[j] = kept * out[j] + w0 * a[j] + w1 * b[j] + w2 * c[j] + w3 * d[j]
        kept = 1.0


@outlined
@vectorised
def _squares(out: Floats, alone: Floats, mean: Floats, origin: Floats) -> float:
    """Write what `mean` − `origin` adds to a form at each node, and return the sum."""
    total = 0.0
    for f in range(len(alone)):
        for e in range(len(alone)):
            for j in range(len(out)):
                term = alone[f, e, j] * (mean[f, j] - origin[f, j]) * (mean[e, j] - origin[e, j])
                out[j] = out[j] + term if f + e else term
                total += term
    return total


@outlined
@vectorised
def _add_product(out: Floats, factor: float, a: Floats, b: Floats) -> None:
    for j in range(len(out)):
        out[j] += factor * a[j] * b[j]
