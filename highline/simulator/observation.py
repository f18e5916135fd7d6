"""What a run computes from its state: the rule's quantities, and the record."""

from typing import NamedTuple

from highline.algorithms.rules.compiled import quantities_read
from highline.algorithms.rules.stepping import UNNAMED, RuleState
from highline.algorithms.updates.base import Coordinates
from highline.base.arrays import Floats, Integers
from highline.jit.decorators import inlined, jit, vectorised
from highline.jit.members import members_of
from highline.models.compiled import Averages, CompiledLoss, averages_at
from highline.simulator.vectors import is_origin, weighted_dot
from highline.training import Training

# The columns of the record. One for each readout follows.
EXCESS, RATE, VARIANCE, CROSS, READOUTS = range(5)
# The quantities that need the loss's Gaussian averages.
AVERAGED = {
    "risk",
    "excess_risk",
    "squared_risk_gradient",
    "alignment",
    "curvature",
    "squared_slope",
}


class Record(NamedTuple):
    steps: Integers  # sorted
    table: Floats  # one row for each
    readouts: Floats  # as in `Layout`
    omitted: Floats
    # Empty, or a ring that gets a copy of the reported vector for each row of the table.
    snapshots: Floats


def reads_averages(training: Training) -> bool:
    """Whether the rule or an update reads the loss's averages at every step."""
    return bool(quantities_read(training.rule) & AVERAGED) or any(
        "squared_slope" in members_of(update, [type(update)._step]).words
        for update in training.updates
    )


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
    if len(record.snapshots):
        snapshot = record.snapshots[i % len(record.snapshots)]
        for j in range(len(error)):
            snapshot[j] = scale * error[j]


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
