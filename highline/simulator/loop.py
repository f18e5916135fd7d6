"""The one loop of the simulator. It names no sampler, rule, loss or update."""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.stepping import RuleState, next_rate, resting_rate
from highline.algorithms.rules.timetable import BATCH_SIZE, FACTOR, MOMENTUM
from highline.algorithms.updates.base import Coordinates, Instant
from highline.algorithms.updates.compiled import Chain, Factor, apply, factor_for
from highline.base import errors
from highline.base.arrays import Array, Floats, Integers
from highline.jit.decorators import jit, kernel, outlined, vectorised
from highline.models.batches import Batch
from highline.models.compiled import CompiledLoss
from highline.simulator import observation
from highline.simulator.folding import fold, rotate
from highline.simulator.observation import RATE, Record
from highline.simulator.samplers import draw, squared_move
from highline.simulator.vectors import add_multiple, copy, multiply, weighted_dot

RUNNING, DIVERGED, BAD_RULE, BAD_LOSS = range(4)
CLOCK = np.dtype([("status", int), ("step", int), ("recorded", int), ("rate", float)])

# A residual this large prompts a look at the risk.
ALARMING = 1e30
# A converging Y − X* is multiplied by RESCALING whenever it leaves these sizes. So the rule and
# the loss see a risk no lower than about 1e-220, and a rate such as Polyak's does not become 0/0.
RESCALING = 2.0**32
SMALLEST, LARGEST = 1e-110, 1e-90
# A vector that is then larger than this cannot be driving Y. It may be an average that lags.
LAGGING = 1e-30


class Run(NamedTuple):
    """What the loop itself keeps for one run."""

    clock: Array  # one `CLOCK`
    dimension: float
    start: Floats  # X₀ − X*
    spaces: int  # how many eigenspaces are folded
    reported: int  # the vector that results describe
    needs_averages: bool  # at every step
    may_rescale: bool
    rescalings: Integers  # how many times each vector stands multiplied by RESCALING


class Updates(NamedTuple):
    """What plain SGD does without. If it passes `None`, none of this is compiled."""

    chain: Chain
    query_shares: Floats  # each vector's weight in Y, or nothing if Y is X
    angles: Floats  # two rows of scratch, with a column for each folded eigenspace


class Frame(NamedTuple):
    """The user's own coordinates, for updates that act on those of a dense K."""

    eigenvectors: Floats  # one row each
    coordinates: Coordinates
    averages: Chain  # Results read the eigenbasis, so these updates act there too.


@kernel
def take_steps(
    run: Run,
    coordinates: Coordinates,
    sampler: Any,
    loss: CompiledLoss,
    rule: RuleState,
    updates: Updates | None,
    factor: Factor | None,
    frame: Frame | None,
    record: Record,
    timetable: Floats,
) -> None:
    """Take a step for each column of the `timetable`. A fault stops it, and sets the status."""
    clock, now, slots, h = run.clock[0], rule.now, rule.slots, 1 / run.dimension
    vectors, direction, query = coordinates.vectors, coordinates.direction, coordinates.query
    factors = timetable[FACTOR]
    for k in range(len(factors)):
        batch_size = timetable[BATCH_SIZE, k]
        gradient = draw(sampler, coordinates, loss, k, batch_size)
        slope, squared_norm, residual = gradient

        now[slots.t] = t = clock.step / run.dimension
        now[slots.squared_gradient] = squared_gradient = slope * slope * (h * squared_norm)
        now[slots.squared_sample] = h * squared_norm / batch_size
        observation.show_distances(rule, query, run.start, record.omitted[0])
        due = record.steps[clock.recorded] == clock.step
        alarmed = not abs(residual) + abs(slope) < ALARMING
        squared_slope = math.nan
        if due or alarmed or run.needs_averages:
            averages, variance = observation.show_averages(rule, coordinates, loss, batch_size)
            squared_slope = averages.squared_slope / batch_size
            clock.status = _status(averages.risk, variance, slope)
            if clock.status != RUNNING:
                return

        shown = factors[k]
        if factor is not None:
            move = squared_move(sampler, coordinates, k, gradient, h) if factor.reads_loss else 0.0
            batch = Batch(squared_gradient, batch_size * slope * slope, move, factor.samples)
            size = factor_for(factor, batch)
            slope, shown = size * slope, shown * size if factor.is_rate else shown

        if due:
            scale = math.pow(RESCALING, -1.0 * run.rescalings[run.reported])
            error = vectors[run.reported]
            observation.write_row(record, clock.recorded, coordinates, loss, error, scale)
            clock.rate = resting_rate(rule)
            record.table[clock.recorded, RATE] = shown * clock.rate
            clock.recorded += 1
            if not 0 <= clock.rate < math.inf:
                clock.status = BAD_RULE
                return

        clock.rate, valid = next_rate(rule, factors[k], h, clock.step == 0)
        if not valid:
            clock.status = DIVERGED if alarmed and not clock.rate < 0 else BAD_RULE
            return
        rate = factors[k] * clock.rate
        if updates is not None:
            if len(updates.chain.addresses):
                multiply(direction, slope)
                slope = 1.0
            instant = Instant(t, h, rate, batch_size, squared_slope, timetable[MOMENTUM, k])
            if frame is None:
                apply(updates.chain, instant, coordinates)
            if frame is not None:
                _apply_in_frame(updates, instant, frame, direction)
                apply(frame.averages, instant, coordinates)
        add_multiple(vectors[0], -h * rate * slope, direction)

        if run.spaces:
            if updates is not None:
                rotate(vectors, updates.angles[0], updates.angles[1])
            fold(vectors[-1], run.spaces)
        if run.may_rescale and (
            abs(residual) < SMALLEST or (run.rescalings[0] and abs(residual) > LARGEST)
        ):
            _rescale(coordinates.values, query, vectors, run.rescalings)
        if updates is not None:  # noqa: SIM102 (numba leaves a branch out only for this very test)
            if len(updates.query_shares):
                _move_query(query, updates.query_shares, vectors)
        clock.step += 1


@vectorised
def _apply_in_frame(updates: Updates, now: Instant, frame: Frame, direction: Floats) -> None:
    """Turn the direction into the user's coordinates, take the step there, and turn it back."""
    own, eigenvectors = frame.coordinates.direction, frame.eigenvectors
    multiply(own, 0.0)
    for i in range(len(direction)):
        add_multiple(own, direction[i], eigenvectors[i])
    if len(updates.query_shares):
        _move_query(frame.coordinates.query, updates.query_shares, frame.coordinates.vectors)
    apply(updates.chain, now, frame.coordinates)
    add_multiple(frame.coordinates.vectors[0], -now.h * now.rate, own)
    for i in range(len(direction) - 1, -1, -1):  # The last rows are still in the cache.
        total = 0.0
        for j in range(len(own)):
            total += eigenvectors[i, j] * own[j]
        direction[i] = total


@vectorised
def _move_query(query: Floats, shares: Floats, vectors: Floats) -> None:
    """Y − X*, in a form that is exact where the positions are equal."""
    copy(query, vectors[0])
    for i in range(1, len(shares)):
        for j in range(len(query) if shares[i] else 0):
            query[j] += shares[i] * (vectors[i, j] - vectors[0, j])


@jit
def _status(risk: float, variance: float, slope: float) -> int:
    if risk > errors.DIVERGED or math.isinf(slope) or not variance < math.inf:
        return DIVERGED
    if math.isnan(risk + slope):
        return DIVERGED if variance > ALARMING else BAD_LOSS
    return RUNNING


@outlined
def _rescale(values: Floats, query: Floats, vectors: Floats, rescalings: Integers) -> None:
    """Keep a converging run clear of underflow, and undo that if it grows again."""
    size, most = math.sqrt(weighted_dot(values, query, query)), rescalings[0]
    for i in range(len(vectors)):
        vector = vectors[i]
        up = 0 < size < SMALLEST and math.sqrt(weighted_dot(values, vector, vector)) < LAGGING
        if up or (size > LARGEST and 0 < most == rescalings[i]):
            multiply(vector, RESCALING if up else 1 / RESCALING)
            rescalings[i] += 1 if up else -1
