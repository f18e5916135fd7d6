"""What every kernel does between drawing a sample and taking its step."""

import math
from typing import Any, NamedTuple

import numpy as np

from highline import errors
from highline.arrays import Floats, Integers
from highline.compilation.jit import inlined, jit, vectorised
from highline.losses.compiled import CompiledLoss, averages_at
from highline.rules.base import Quantities
from highline.rules.compiled import CompiledRule, drift_of, rate_of, watched_by
from highline.simulator.layout import Layout

RUNNING, DIVERGED, BAD_RULE, BAD_LOSS = range(4)
# The columns of the record. One for each readout follows.
EXCESS, RATE, VARIANCE, CROSS, READOUTS = range(5)

# A residual this large prompts a look at the risk.
ALARMING = 1e30
# X − X* is stored times 2^(SHIFT·hidden), and kept between these sizes while hidden > 0. So the
# rule and the loss see a risk no lower than about 1e-220, and their ratios survive.
SHIFT = 32
SMALLEST, LARGEST = 1e-110, 1e-90

CLOCK = np.dtype(
    [
        ("status", np.int64),
        ("step", np.int64),
        ("recorded", np.int64),
        ("hidden", np.int64),
        ("rate", float),
    ]
)

# Where each quantity lies in `Run.now`.
_AT: Any = Quantities(*range(len(Quantities._fields)))


class Needs(NamedTuple):
    """Which population quantities the rule reads at every step."""

    averages: bool
    gradient: bool
    distances: bool


class Run(NamedTuple):
    """One run: its constants, its state, and its record."""

    layout: Layout
    rule: CompiledRule
    loss: CompiledLoss
    needs: Needs
    rescales: bool
    error: Floats  # X − X*, times √λ
    now: Floats  # the rule's quantities
    memory: Floats
    ahead: Floats  # scratch: the memory with this step's sample in it
    change: Floats
    steps: Integers  # the sorted steps to record
    table: Floats


@vectorised
def dot(a: Any, b: Any) -> float:
    """a·b in float64, over the length of `a`, which must be float64."""
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@vectorised
def weighted_square(weights: Floats, vector: Any) -> float:
    total = 0.0
    for j in range(len(weights)):
        total += weights[j] * vector[j] * vector[j]
    return total


@inlined
def next_rate(
    run: Run, clock: Any, factor: float, residual: float, slope: float, squared_norm: float
) -> float:
    """Record this state if due, and return the rate for its sample. A fault sets the status."""
    now, rule, d = run.now, run.rule, run.layout.dimension
    now[_AT.t], now[_AT.squared_sample] = clock.step / d, squared_norm / d
    now[_AT.squared_gradient] = slope * slope * now[_AT.squared_sample]
    due = run.steps[clock.recorded] == clock.step
    alarmed = not abs(residual) + abs(slope) < ALARMING
    if due or alarmed or run.needs.averages or run.needs.distances:
        _observe(run, clock, slope, due or alarmed)
        if due and clock.status == RUNNING:
            _record(run, clock, factor)
        if clock.status != RUNNING:
            return 0.0

    if rule.watch and clock.step == 0:
        now[_AT.peak] = watched_by(rule, now, run.memory)
    # A drift that needs the rate comes out as NaN here, and waits until after the step.
    drift_of(rule, now, run.memory, math.nan, run.change)
    for i in range(rule.memory_size):
        run.ahead[i] = run.memory[i] + (0.0 if math.isnan(run.change[i]) else run.change[i] / d)
    soundness = 0.0
    if rule.watch:
        soundness = watched_by(rule, now, run.ahead)
        now[_AT.peak] = max(now[_AT.peak], soundness)
    clock.rate = rate_of(rule, now, run.ahead)
    rate = factor * clock.rate
    drift_of(rule, now, run.memory, rate, run.change)
    for i in range(rule.memory_size):
        run.memory[i] += run.change[i] / d
        soundness += run.change[i]
    if not (clock.rate >= 0 and math.isfinite(soundness + clock.rate)):
        clock.status = DIVERGED if alarmed and not clock.rate < 0 else BAD_RULE
    return float(rate)


@inlined
def rescale(run: Run, clock: Any, residual: float) -> None:
    """Keep a converging X − X* clear of underflow."""
    if run.rescales and (abs(residual) < SMALLEST or (clock.hidden and abs(residual) > LARGEST)):
        size = math.sqrt(dot(run.error, run.error))
        shifts = 1 if 0 < size < SMALLEST else -1 if clock.hidden and size > LARGEST else 0
        clock.hidden += shifts
        for j in range(len(run.error) if shifts else 0):
            run.error[j] *= 2.0 ** (SHIFT * shifts)


@jit
def _observe(run: Run, clock: Any, slope: float, everything: bool) -> None:
    """Compute the population quantities."""
    layout, error, now = run.layout, run.error, run.now
    if everything or run.needs.averages:
        variance = dot(error, error)
        cross = 0.0 if run.loss.least_squares else dot(error, layout.star)
        averages = averages_at(run.loss, variance, cross)
        risk, excess, curvature, mismatch, squared_slope = averages
        now[_AT.risk], now[_AT.excess_risk] = risk, max(excess, 0.0)
        now[_AT.curvature], now[_AT.squared_slope] = curvature, squared_slope
        now[_AT.alignment] = curvature * variance + mismatch * cross
        if run.needs.gradient:
            now[_AT.squared_risk_gradient] = _squared_gradient(layout, error, curvature, mismatch)
        if risk > errors.DIVERGED or math.isinf(slope) or not variance < math.inf:
            clock.status = DIVERGED
        elif math.isnan(risk + slope):
            clock.status = DIVERGED if variance > ALARMING else BAD_LOSS
    if run.needs.distances:
        now[_AT.squared_distance] = weighted_square(layout.readouts[0], error) + layout.fixed[0]
        now[_AT.squared_travel] = _squared_travel(layout, error)


@jit
def _record(run: Run, clock: Any, factor: float) -> None:
    layout, error, now, row = run.layout, run.error, run.now, run.table[clock.recorded]
    scale = 2.0 ** -float(SHIFT * clock.hidden)
    row[EXCESS] = now[_AT.excess_risk] * scale * scale
    row[VARIANCE], row[CROSS] = dot(error, error) * scale * scale, dot(error, layout.star) * scale
    for k in range(len(layout.readouts)):
        moving = weighted_square(layout.readouts[k], error)
        row[READOUTS + k] = moving * scale * scale + layout.fixed[k]

    # Recording must not change the run, so the peak is put back.
    peak = now[_AT.peak]
    if run.rule.watch:
        now[_AT.peak] = max(peak, watched_by(run.rule, now, run.memory))
    clock.rate = rate_of(run.rule, now, run.memory)
    row[RATE], now[_AT.peak] = factor * clock.rate, peak
    if not 0 <= clock.rate < math.inf:
        clock.status = BAD_RULE
    clock.recorded += 1


@vectorised
def _squared_gradient(layout: Layout, error: Floats, curvature: float, mismatch: float) -> float:
    total = 0.0
    for j in range(len(error)):
        total += layout.values[j] * (curvature * error[j] + mismatch * layout.star[j]) ** 2
    return total


@vectorised
def _squared_travel(layout: Layout, error: Floats) -> float:
    total = 0.0
    for j in range(len(error)):
        total += layout.readouts[0, j] * (error[j] - layout.start[j]) ** 2
    return total
