"""The compiled loop over the real steps.

At each node, the run's vectors z take the mean step z ← T·z, and a row's gradient kicks them along
b. So their covariance follows S ← T·S·Tᵀ + bbᵀ·(F + V)/B.

Shuffling cancels the mean residual's noise F over an epoch, but not V. It also leaves the rows that
an epoch has yet to visit with larger residuals, by a factor called the gain. From u = w = 0 at the
start of each epoch,

    u ← T·u + b·√F,    w ← T·w + b,    gain = 1 − Σ λ·w/n,

with w taken where the gradient is. The covariance is then S − uuᵀ/n, and F grows by the gain².
"""

import math
from typing import NamedTuple

import numpy as np

from highline.algorithms.rules.stepping import UNNAMED, RuleState, next_rate, resting_rate
from highline.algorithms.updates.base import Coefficients, Instant
from highline.algorithms.updates.compiled import Chain, fill_slopes
from highline.base import errors
from highline.base.arrays import Array, Floats, Integers
from highline.jit.decorators import inlined, kernel, outlined, vectorised
from highline.numerics.ode.rows import accumulate, assign, dot, flush
from highline.solver.moments import FLUSH_STEPS
from highline.solver.request import DIVERGED, STALLED
from highline.solver.rows.forms import Form
from highline.solver.rows.noise import Noise

CLOCK = np.dtype(
    [
        ("status", int),
        ("step", int),
        ("recorded", int),
        ("rate", float),  # the rule's own, before the schedule
        ("gain", float),  # the furthest that the gain has been from 1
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
    energy: Form
    distance: Form
    floor: float  # twice the least risk
    least_seen: float  # Below this loss, the rule keeps its last view, or a rate would be 0/0.
    # F keeps its ratio to the mean's loss until the mean has moved by this share of that loss.
    staleness: float
    dimension: float
    rows: int
    batch_size: int
    shuffle: bool
    positions: Floats  # e
    reported: int
    # Flattened means that stand for X* and for X₀:
    optimum: Floats
    start: Floats


class State(NamedTuple):
    """The columns of S, the means, u and w all take the same step, with their own gradients.

    So they lie side by side in `columns`, in that order, and one loop covers them all. Each is a
    block with an entry for each node. Without shuffling, u and w are left out.
    """

    clock: Array  # one CLOCK
    columns: Floats  # a row for each vector, and a last one for the gradient
    changes: Floats  # scratch, with a row for each vector
    shape: Floats  # mean(a²·|a·μ − ε|²) over the mean's loss, and one more entry of scratch
    shaped_at: Floats  # the flattened mean for which that was worked out, and then a 1
    # At the point where the gradient is taken:
    seen: Floats  # the columns
    variance: Floats
    energy: Floats  # Σλ|μ|²
    frozen: Floats  # F
    heat: Floats  # F + V


class Record(NamedTuple):
    """The reported vector's row of the columns, and the rule's own rate, after some steps."""

    steps: Integers
    columns: Floats
    rates: Floats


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
    clock, h, k = state.clock[0], 1 / model.dimension, len(model.positions)
    epoch_steps = (model.rows + model.batch_size - 1) // model.batch_size
    for factor in factors:
        t, within = clock.step / model.dimension, clock.step % epoch_steps
        size = model.batch_size
        if model.shuffle:
            size = min(size, model.rows - within * size)
            if within == 0:
                _start_epoch(model, state.columns[:k])
        gain, loss = _observe(model, state, rows.query[:k])
        if not loss < 2 * errors.DIVERGED:
            clock.status = DIVERGED
            return
        rule.now[rule.slots.t], clock.gain = t, max(clock.gain, abs(gain - 1))
        if loss >= model.least_seen:
            _show(model, state, rule, gain, loss, size)

        if record.steps[clock.recorded] == clock.step:
            record.rates[clock.recorded] = clock.rate = resting_rate(rule)
            if not 0 <= clock.rate < math.inf:
                clock.status = STALLED
                return
            assign(record.columns[clock.recorded], 1.0, state.columns[model.reported])
            clock.recorded += 1
        clock.rate, valid = next_rate(rule, factor, h, clock.step == 0)
        if not valid:
            clock.status = DIVERGED if loss > ALARMING and not clock.rate < 0 else STALLED
            return
        rate = factor * clock.rate

        now = Instant(t, h, rate, float(model.batch_size), loss / model.batch_size, math.nan)
        fill_slopes(updates, now, rows)
        _advance(model, state, rows, gain, size)
        clock.step += 1
        if clock.step % FLUSH_STEPS == 0:
            for row in state.columns[:k]:
                flush(row)


@inlined
def _observe(model: Model, state: State, query: Floats) -> tuple[float, float]:
    """Fill in the state at the query point. Return the gain, and twice the risk there."""
    values, seen, variance, gain = model.values, state.seen, state.variance, 1.0
    count, mean = len(values), seen[len(query) * len(values) :][: len(model.start)]
    _mix(seen, 0.0, 1.0, query, state.columns)
    assign(variance, query[0], seen)
    for a in range(1, len(query)):
        accumulate(variance, query[a], seen[a * count :])
    if model.shuffle:
        _add_product(variance, -1 / model.rows, seen[-2 * count :], seen[-2 * count :])
        gain -= dot(model.masses, seen[-count:]) / model.rows

    moved = _squares(state.energy, model.energy.alone, mean, state.shaped_at)
    mean_loss = model.floor + _squares(state.energy, model.energy.alone, mean, model.optimum)
    if not moved <= model.staleness * mean_loss:
        assign(state.shaped_at[:-1], 1.0, mean)
        _reshape(state.shape, model.noise.of_mean, state.shaped_at)
    for j in range(count):
        variation = max(state.shape[j] * mean_loss - values[j] * state.energy[j], 0.0)
        state.heat[j] = state.frozen[j] = gain * gain * variation
    _mix(state.heat, 1.0, 1.0, variance, model.noise.of_variance)
    return gain, mean_loss + dot(values, variance)


@inlined
def _reshape(shape: Floats, forms: Floats, mean: Floats) -> None:
    first = 0
    for a in range(len(mean)):
        _mix(shape, 1.0 if a else 0.0, mean[a], mean[a:], forms[first:])
        first += len(mean) - a
    assign(shape, 1 / shape[-1] if shape[-1] > 1e-300 else 0.0, shape)


@inlined
def _show(model: Model, state: State, rule: RuleState, gain: float, loss: float, size: int) -> None:
    """Show the rule the means of its quantities."""
    now, slots, values = rule.now, rule.slots, model.values
    excess, of_mean, of_variance, heat = _sums(values, state.energy, state.variance, state.heat)
    # A batch without repeats varies less, and not at all if it is all the rows.
    heat *= 1 / size - model.shuffle / model.rows
    squared_gradient = (heat + gain * gain * of_mean + of_variance) / model.dimension
    now[slots.squared_gradient] = squared_gradient
    now[slots.squared_sample] = squared_gradient / loss if loss else model.mean / size
    now[slots.risk], now[slots.excess_risk], now[slots.alignment] = loss / 2, excess / 2, excess
    now[slots.squared_risk_gradient] = of_mean + of_variance
    now[slots.curvature], now[slots.squared_slope] = 1.0, loss / model.batch_size
    if slots.squared_distance != UNNAMED or slots.squared_travel != UNNAMED:
        mean, lengths = state.seen[len(model.positions) * len(values) :], model.distance.alone
        spread, scratch = dot(model.distance.variances, state.variance), state.energy
        now[slots.squared_distance] = spread + _squares(scratch, lengths, mean, model.optimum)
        now[slots.squared_travel] = spread + _squares(scratch, lengths, mean, model.start)


@inlined
def _advance(model: Model, state: State, rows: Coefficients, gain: float, size: int) -> None:
    columns, changes, seen, values = state.columns, state.changes, state.seen, model.values
    k, count, h, slopes = len(changes), len(values), 1 / model.dimension, rows.slopes
    gradient, means = columns[k], k * count
    for first in range(0, len(seen), count):
        factor = gain if means <= first < means + len(model.start) else 1.0
        _set_product(gradient[first:], factor, values, seen[first:])
    if model.shuffle:
        _add_sources(gradient[-2 * count :], gradient[-count:], state.frozen)
    _step(columns, changes, h, slopes, len(seen))
    for a in range(k):
        # The updates act on the positions, so X* = X₀ − (X₀ − X*) pulls on the two directions.
        pull = h * dot(model.positions, slopes[a])
        for j in range(len(model.start) if pull else 0):
            columns[a, means + j] += -pull if j < count else pull

    # S has become T·S, whose transpose takes the step once more.
    for a in range(k):
        for b in range(a):
            for j in range(count):
                upper, lower = columns[b, a * count + j], columns[a, b * count + j]
                columns[b, a * count + j], columns[a, b * count + j] = lower, upper
    _mix(seen[: k * count], 0.0, 1.0, rows.query[:k], columns)
    for a in range(k):
        block = gradient[a * count :][:count]
        _set_product(block, 1.0, values, seen[a * count :])
        accumulate(block, h * slopes[a, k] / size, state.heat)
    _step(columns, changes, h, slopes, k * count)


@outlined
def _step(columns: Floats, changes: Floats, h: float, slopes: Floats, width: int) -> None:
    for a in range(len(changes)):
        _mix(changes[a, :width], 0.0, h, slopes[a], columns)
    for a in range(len(changes)):
        accumulate(columns[a, :width], 1.0, changes[a])


@inlined
def _start_epoch(model: Model, columns: Floats) -> None:
    count = len(model.values)
    for a in range(len(columns)):
        for b in range(len(columns)):
            u, other = columns[a, -2 * count :], columns[b, -2 * count :]
            _add_product(columns[a, b * count :][:count], -1 / model.rows, u, other)
    for a in range(len(columns)):
        assign(columns[a, -2 * count :], 0.0, columns[a])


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
    count, total = len(out), 0.0
    for f in range(len(alone)):
        for e in range(len(alone)):
            a, a0, weights = mean[f * count :], origin[f * count :], alone[f, e]
            b, b0 = mean[e * count :], origin[e * count :]
            for j in range(count):
                term = weights[j] * (a[j] - a0[j]) * (b[j] - b0[j])
                out[j] = out[j] + term if f + e else term
                total += term
    return total


@vectorised
def _sums(
    values: Floats, energy: Floats, variance: Floats, heat: Floats
) -> tuple[float, float, float, float]:
    """Σλ(|μ|² + c), Σλ²|μ|², Σλ²c and Σ(F + V)."""
    excess = of_mean = of_variance = total = 0.0
    for j in range(len(values)):
        excess += energy[j] + values[j] * variance[j]
        of_mean += values[j] * energy[j]
        of_variance += values[j] * values[j] * variance[j]
        total += heat[j]
    return max(excess, 0.0), of_mean, of_variance, total


@vectorised
def _add_sources(for_u: Floats, for_w: Floats, frozen: Floats) -> None:
    for j in range(len(frozen)):
        for_u[j] += math.sqrt(frozen[j])
        for_w[j] += 1.0


@outlined
@vectorised
def _set_product(out: Floats, factor: float, a: Floats, b: Floats) -> None:
    for j in range(len(a)):
        out[j] = factor * a[j] * b[j]


@outlined
@vectorised
def _add_product(out: Floats, factor: float, a: Floats, b: Floats) -> None:
    for j in range(len(out)):
        out[j] += factor * a[j] * b[j]
