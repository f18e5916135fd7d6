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

from highline import errors
from highline.arrays import Array, Floats, Integers
from highline.compilation.jit import inlined, jit, kernel, vectorised
from highline.rules.stepping import UNNAMED, RuleState, next_rate, resting_rate
from highline.solver.request import DIVERGED, STALLED
from highline.solver.rows.forms import Form
from highline.solver.rows.noise import Noise
from highline.updates.base import Coefficients, Instant
from highline.updates.compiled import Chain, apply

CLOCK = np.dtype(
    [
        ("status", int),
        ("step", int),
        ("recorded", int),
        ("rate", float),  # the rule's own, before the schedule
        ("epoch_total", float),  # of the rates in this epoch so far
        ("largest_total", float),  # over any epoch
    ]
)
# Smaller entries of the state are set to 0 this often, since subnormal numbers are slow.
LEAST_MEAN, LEAST_COVARIANCE, FLUSH_STEPS = 1e-150, 1e-300, 64


class Model(NamedTuple):
    """What stays fixed during a solve."""

    values: Floats  # λ of each node
    masses: Floats  # Σλ over each node's modes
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


class State(NamedTuple):
    """The last axis of each array is the nodes."""

    clock: Array  # one CLOCK
    covariance: Floats  # S, as (vectors, vectors, ·)
    means: Floats  # (directions, vectors, ·)
    epoch: Floats  # u and w, as (2, vectors, ·)
    shape: Floats  # mean(a²·|a·μ − ε|²) over the mean's loss, and one more entry of scratch
    shaped_at: Floats  # the mean for which that was worked out, as (directions, ·)
    # At the point where the gradient is taken:
    mean: Floats  # (directions, ·)
    variance: Floats
    energy: Floats  # Σλ|μ|²
    frozen: Floats  # F
    heat: Floats  # F + V
    # Scratch:
    matrix: Floats  # T, as (vectors, vectors, ·)
    product: Floats  # likewise
    spare: Floats  # (directions, ·)


class Record(NamedTuple):
    """The reported vector's state, after each of some steps."""

    steps: Integers
    means: Floats
    variances: Floats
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
        if within == 0:
            clock.epoch_total = 0.0
        if model.shuffle:
            size = min(size, model.rows - within * size)
            if within == 0:
                _start_epoch(model, state)
        gain, loss = _observe(model, state, rows.query)
        if not loss < 2 * errors.DIVERGED:
            clock.status = DIVERGED
            return
        rule.now[rule.slots.t] = t
        if loss >= model.least_seen:
            _show(model, state, rule, gain, loss, size)

        if record.steps[clock.recorded] == clock.step:
            clock.rate = resting_rate(rule)
            if not 0 <= clock.rate < math.inf:
                clock.status = STALLED
                return
            _write(model, state, record, clock.recorded, clock.rate)
            clock.recorded += 1
        clock.rate, valid = next_rate(rule, factor, h, clock.step == 0)
        if not valid:
            clock.status = DIVERGED if loss > 1e60 and not clock.rate < 0 else STALLED
            return
        rate = factor * clock.rate
        clock.epoch_total += rate
        clock.largest_total = max(clock.largest_total, clock.epoch_total)

        for c in range(k + 1):
            rows.direction[c] = c == k
        apply(updates, Instant(t, h, rate, float(model.batch_size), loss / model.batch_size), rows)
        for c in range(k + 1):
            rows.slopes[0, c] = -rate * rows.direction[c]
        _advance(model, state, rows, gain, size)
        clock.step += 1
        if clock.step % FLUSH_STEPS == 0:
            _flush(state.means, LEAST_MEAN)
            _flush(state.covariance, LEAST_COVARIANCE)


@inlined
def _observe(model: Model, state: State, query: Floats) -> tuple[float, float]:
    """Fill in the state at the query point. Return the gain, and twice the risk there."""
    values, frozen, heat, gain = model.values, state.frozen, state.heat, 1.0
    for f in range(len(state.means)):
        _mix(state.mean[f], query, state.means[f])
    for a in range(len(state.covariance)):
        _mix(state.product[0, a], query, state.covariance[a])
    _mix(state.variance, query, state.product[0])
    if model.shuffle:
        _mix(heat, query, state.epoch[0])
        _add_product(state.variance, -1 / model.rows, heat, heat)
        _mix(heat, query, state.epoch[1])
        gain -= _dot(model.masses, heat) / model.rows

    for f in range(len(state.mean)):
        for j in range(len(values)):
            state.spare[f, j] = state.mean[f, j] - state.shaped_at[f, j]
    moved = _squares(state.energy, model.energy, state.spare)
    mean_loss = model.floor + _squares(state.energy, model.energy, state.mean)
    if not moved <= model.staleness * mean_loss:
        _reshape(model.noise.of_mean, state)
    for j in range(len(values)):
        frozen[j] = gain * gain * max(state.shape[j] * mean_loss - values[j] * state.energy[j], 0.0)
    for j in range(len(values)):
        heat[j] = frozen[j] + _dot(model.noise.of_variance[j], state.variance)
    return gain, mean_loss + _dot(values, state.variance)


@jit
def _reshape(forms: Floats, state: State) -> None:
    mean, shape, count = state.mean, state.shape, len(state.variance)
    size, row = mean.size, 0
    for j in range(count + 1):
        shape[j] = 0.0
    for a in range(size + 1):
        left = mean.flat[a] if a < size else 1.0
        for b in range(a, size + 1):
            _add(shape, left * (mean.flat[b] if b < size else 1.0), forms[row])
            row += 1
    for j in range(count):
        shape[j] = shape[j] / shape[count] if shape[count] > 0 else 0.0
    for a in range(size):
        state.shaped_at.flat[a] = mean.flat[a]


@inlined
def _show(model: Model, state: State, rule: RuleState, gain: float, loss: float, size: int) -> None:
    """Show the rule the means of its quantities."""
    now, slots, values = rule.now, rule.slots, model.values
    excess, of_mean, of_variance, heat = _sums(values, state.energy, state.variance, state.heat)
    # A batch without repeats varies less, and not at all if it is all the rows.
    heat *= 1 / size - model.shuffle / model.rows
    squared_gradient = (heat + gain * gain * of_mean + of_variance) / model.dimension
    now[slots.squared_gradient] = squared_gradient
    now[slots.squared_sample] = (
        squared_gradient / loss if loss else model.masses.sum() / model.dimension / size
    )
    now[slots.risk], now[slots.excess_risk], now[slots.alignment] = loss / 2, excess / 2, excess
    now[slots.squared_risk_gradient] = of_mean + of_variance
    now[slots.curvature], now[slots.squared_slope] = 1.0, loss / model.batch_size
    if slots.squared_distance != UNNAMED or slots.squared_travel != UNNAMED:
        spread, moved = _dot(model.distance.variances, state.variance), state.spare
        now[slots.squared_distance] = spread + _squares(
            state.product[0, 0], model.distance, state.mean
        )
        for f in range(len(moved)):
            for j in range(len(values)):
                moved[f, j] = state.mean[f, j] - (f == 0)
        now[slots.squared_travel] = spread + _squares(state.product[0, 0], model.distance, moved)


@inlined
def _advance(model: Model, state: State, rows: Coefficients, gain: float, size: int) -> None:
    values, matrix, product, covariance = (
        model.values,
        state.matrix,
        state.product,
        state.covariance,
    )
    k, h, slopes = len(matrix), 1 / model.dimension, rows.slopes
    for a in range(k):
        for c in range(k):
            constant, slope = (a == c) + h * slopes[a, c], h * slopes[a, k] * rows.query[c]
            for j in range(len(values)):
                matrix[a, c, j] = constant + slope * values[j]

    for f in range(len(state.means)):
        _multiply(product[0], matrix, state.means[f])
        for a in range(k):
            # The updates act on the positions, so X* = X₀ − (X₀ − X*) pulls on the two directions.
            pull = h * _dot(model.positions, slopes[a]) * (1 if f else -1)
            unseen = h * slopes[a, k] * (gain - 1)
            for j in range(len(values)):
                state.means[f, a, j] = (
                    product[0, a, j] + pull + unseen * values[j] * state.mean[f, j]
                )

    if model.shuffle:
        for i in range(2):
            _multiply(product[0], matrix, state.epoch[i])
            for j in range(len(values)):
                state.spare[0, j] = 1.0 if i else math.sqrt(state.frozen[j])
            for a in range(k):
                kick = h * slopes[a, k]
                for j in range(len(values)):
                    state.epoch[i, a, j] = product[0, a, j] + kick * state.spare[0, j]

    for c in range(k):
        _multiply(product[c], matrix, covariance[c])
    for a in range(k):
        for b in range(a + 1):
            entry, kicks = covariance[a, b], h * slopes[a, k] * h * slopes[b, k] / size
            for j in range(len(values)):
                entry[j] = kicks * state.heat[j]
            for c in range(k):
                _add_product(entry, 1.0, matrix[a, c], product[c, b])
            for j in range(len(values) if b < a else 0):
                covariance[b, a, j] = entry[j]


@jit
def _start_epoch(model: Model, state: State) -> None:
    cancelled = state.epoch[0]
    for a in range(len(cancelled)):
        for b in range(len(cancelled)):
            _add_product(state.covariance[a, b], -1 / model.rows, cancelled[a], cancelled[b])
    _flush(state.epoch, math.inf)


@jit
def _write(model: Model, state: State, record: Record, i: int, rate: float) -> None:
    shown = model.reported
    record.rates[i] = rate
    for j in range(len(model.values)):
        cancelled = state.epoch[0, shown, j] ** 2 / model.rows
        record.variances[i, j] = max(state.covariance[shown, shown, j] - cancelled, 0.0)
        for f in range(len(state.means)):
            record.means[i, f, j] = state.means[f, shown, j]


@jit
def _flush(array: Floats, least: float) -> None:
    for j in range(array.size):
        if abs(array.flat[j]) < least:
            array.flat[j] = 0.0


@inlined
@vectorised
def _squares(out: Floats, form: Form, mean: Floats) -> float:
    """Write what the mean adds to a form at each node, and return the sum."""
    total = 0.0
    for j in range(len(out)):
        out[j] = 0.0
    for f in range(len(mean)):
        for e in range(len(mean)):
            for j in range(len(out)):
                term = form.alone[f, e, j] * mean[f, j] * mean[e, j]
                out[j] += term
                total += term
    return total


@inlined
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


@inlined
@vectorised
def _multiply(out: Floats, matrix: Floats, vectors: Floats) -> None:
    """out = T·vectors, at each node."""
    for a in range(len(out)):
        for j in range(out.shape[1]):
            out[a, j] = matrix[a, 0, j] * vectors[0, j]
        for c in range(1, len(out)):
            _add_product(out[a], 1.0, matrix[a, c], vectors[c])


@inlined
@vectorised
def _mix(out: Floats, weights: Floats, vectors: Floats) -> None:
    first = weights[0]
    for j in range(len(out)):
        out[j] = first * vectors[0, j]
    for a in range(1, len(vectors)):
        if weights[a]:
            _add(out, weights[a], vectors[a])


@inlined
@vectorised
def _add(out: Floats, factor: float, a: Floats) -> None:
    for j in range(len(out)):
        out[j] += factor * a[j]


@inlined
@vectorised
def _add_product(out: Floats, factor: float, a: Floats, b: Floats) -> None:
    for j in range(len(out)):
        out[j] += factor * a[j] * b[j]


@inlined
@vectorised
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total
