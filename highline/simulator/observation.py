"""What a run computes from its state: the rule's quantities, its rate, and the record."""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.arrays import Floats, Integers
from highline.compilation.jit import inlined, jit, vectorised
from highline.losses.compiled import Averages, CompiledLoss, averages_at
from highline.numerics.memory import isolated
from highline.rules.base import Quantities
from highline.rules.compiled import (
    PEAK,
    QUANTITY_COUNT,
    CompiledRule,
    drift_of,
    rate_of,
    watched_by,
)
from highline.simulator.layout import Layout
from highline.simulator.vectors import is_origin, weighted_dot
from highline.updates.base import Coordinates

# The columns of the record. One for each readout follows.
EXCESS, RATE, VARIANCE, CROSS, READOUTS = range(5)
# The slot that takes every quantity which the rule does not name, so that its own stays NaN.
UNNAMED = QUANTITY_COUNT


class RuleState(NamedTuple):
    """A rule, with what it sees and what it remembers in one run."""

    code: CompiledRule
    slots: Any  # `Quantities` of integers: where each is to be written in `now`
    now: Floats
    memory: (
        Floats  # Its rows are the memory, the same with this step's sample in it, and its drift.
    )


class Record(NamedTuple):
    steps: Integers  # sorted
    table: Floats  # one row for each
    readouts: Floats  # as in `Layout`
    omitted: Floats


def rule_state(code: CompiledRule, named: set[str], layout: Layout) -> RuleState:
    slots: Any = [i if name in named else UNNAMED for i, name in enumerate(Quantities._fields)]
    slots, now = Quantities(*slots), isolated(np.full(UNNAMED + 1, math.nan))
    now[slots.mean_eigenvalue], now[slots.mean_squared_eigenvalue] = layout.mean, layout.mean_square
    if code.watch:
        now[PEAK] = -math.inf
    return RuleState(code, slots, now, isolated(np.tile(code.start, (3, 1))))


def empty_record(steps: Integers, layout: Layout) -> Record:
    table = np.full((len(steps), READOUTS + len(layout.readouts)), np.inf)
    return Record(steps.copy(), table, layout.readouts, layout.omitted)


@inlined
def show_averages(
    rule: RuleState, run: Coordinates, loss: CompiledLoss, batch_size: float
) -> tuple[Averages, float]:
    """Show the rule the loss's averages at Y. Return them, and E (x − x*)²."""
    now, slots = rule.now, rule.slots
    if loss.least_squares:
        variance, cross = _variance(run.values, run.query), 0.0
    else:
        variance, cross = _moments(run.values, run.query, run.star, loss.b22)
    found = averages_at(loss, variance, cross)
    now[slots.risk], now[slots.excess_risk] = found.risk, max(found.excess_risk, 0.0)
    now[slots.curvature] = found.curvature
    now[slots.squared_slope] = found.squared_slope / batch_size
    now[slots.alignment] = found.curvature * variance + found.mismatch * cross
    if slots.squared_risk_gradient != UNNAMED:
        now[slots.squared_risk_gradient] = _squared_gradient(
            run.values, found.curvature, run.query, found.mismatch, run.star
        )
    return found, variance


@inlined
def show_distances(rule: RuleState, error: Floats, start: Floats, omitted: float) -> None:
    now, slots = rule.now, rule.slots
    if slots.squared_distance != UNNAMED or slots.squared_travel != UNNAMED:
        distance, now[slots.squared_travel] = _squared_distances(error, start)
        now[slots.squared_distance] = distance + omitted


@inlined
def resting_rate(rule: RuleState) -> float:
    """The rate before this step's sample enters the memory. Asking changes nothing."""
    now, memory, peak = rule.now, rule.memory[0], rule.now[PEAK]
    if rule.code.watch:
        now[PEAK] = max(peak, watched_by(rule.code, now, memory))
    rate = rate_of(rule.code, now, memory)
    now[PEAK] = peak
    return rate


@inlined
def next_rate(rule: RuleState, factor: float, h: float, is_first: bool) -> tuple[float, bool]:
    """Advance the rule's memory. Return its own rate, and whether all its answers were valid."""
    code, now = rule.code, rule.now
    memory, ahead, change = rule.memory[0], rule.memory[1], rule.memory[2]
    if code.watch and is_first:
        now[PEAK] = watched_by(code, now, memory)
    # A drift that needs the rate comes out as NaN here, and waits until after the step.
    drift_of(code, now, memory, math.nan, change)
    for i in range(code.memory_size):
        ahead[i] = memory[i] + (0.0 if math.isnan(change[i]) else h * change[i])
    answers = 0.0
    if code.watch:
        answers = watched_by(code, now, ahead)
        now[PEAK] = max(now[PEAK], answers)
    rate = rate_of(code, now, ahead)
    drift_of(code, now, memory, factor * rate, change)
    for i in range(code.memory_size):
        memory[i] += h * change[i]
        answers += change[i]
    return rate, rate >= 0 and math.isfinite(answers + rate)


@inlined
def write_row(
    record: Record, i: int, run: Coordinates, loss: CompiledLoss, error: Floats, scale: float
) -> None:
    """Describe the vector `scale` times `error`, in row `i`."""
    row = record.table[i]
    variance, cross = _moments(run.values, error, run.star, loss.b22)
    row[EXCESS] = max(averages_at(loss, variance, cross).excess_risk, 0.0) * scale * scale
    row[VARIANCE], row[CROSS] = variance * scale * scale, cross * scale
    for k in range(len(record.readouts)):
        kept = weighted_dot(record.readouts[k], error, error)
        row[READOUTS + k] = kept * scale * scale + record.omitted[k]


@jit
def _moments(values: Floats, error: Floats, star: Floats, b22: float) -> tuple[float, float]:
    """E (x − x*)² and E (x − x*)·x*."""
    if is_origin(error, star):
        return b22, -b22
    return weighted_dot(values, error, error), weighted_dot(values, error, star)


@vectorised
def _variance(values: Floats, error: Floats) -> float:
    """The first of `_moments`. With few coordinates, a call would cost more than this loop."""
    total = 0.0
    for j in range(len(values)):
        total += values[j] * error[j] * error[j]
    return total


@vectorised
def _squared_gradient(
    values: Floats, curvature: float, error: Floats, mismatch: float, star: Floats
) -> float:
    total = 0.0
    for j in range(len(error)):
        gradient = values[j] * (curvature * error[j] + mismatch * star[j])
        total += gradient * gradient
    return total


@vectorised
def _squared_distances(error: Floats, start: Floats) -> tuple[float, float]:
    """From X*, and from X₀."""
    distance = travel = 0.0
    for j in range(len(error)):
        moved = error[j] - start[j]
        distance += error[j] * error[j]
        travel += moved * moved
    return distance, travel
