"""The loss on one batch, before and after a trial step. Some rates depend on it."""

from typing import NamedTuple

import numpy as np

from highline.base.arrays import Floats
from highline.jit.decorators import inlined, jit
from highline.jit.plugins import call
from highline.models.base import Loss, Sample
from highline.models.compilation import compile_value
from highline.models.compiled import CompiledLoss, slope_given

# The rows of a table, which has one column a sample. A step of rate η lowers x by η·MOVE.
RESIDUAL, TARGET, NOISE, LABEL, SLOPE, MOVE, ROWS = range(7)


class Samples(NamedTuple):
    """A batch's samples, with the loss's f. Least squares reads none of this."""

    table: Floats
    value: int  # the address of f, or 0 for least squares
    settings: Floats


class Batch(NamedTuple):
    """What a rate can know of the batch that gave the mean gradient g."""

    squared_gradient: float  # G = ‖g‖²/d
    squared_slope: float  # the mean of f′²
    squared_move: float  # the mean of (⟨a, g⟩/d)²
    samples: Samples


def empty_samples(loss: Loss, compiled: CompiledLoss, count: int) -> Samples:
    address = compile_value(loss) if count and not compiled.least_squares else 0
    return Samples(np.zeros((ROWS, count)), address, compiled.settings)


@inlined
def mean_loss(batch: Batch) -> float:
    if not batch.samples.value:
        return batch.squared_slope / 2
    return _mean_value(batch.samples, 0.0)


@jit
def fall(batch: Batch, loss: float, rate: float) -> float:
    """How much a step of this rate lowers the batch's mean loss, which was `loss`."""
    if not batch.samples.value:
        return rate * (batch.squared_gradient - rate * batch.squared_move / 2)
    return loss - _mean_value(batch.samples, rate)


@inlined
def enter(
    table: Floats,
    i: int,
    loss: CompiledLoss,
    residual: float,
    target: float,
    noise: float,
    uniform: float,
) -> float:
    """Return f′, and keep the sample if the table has a column for it."""
    slope = slope_given(loss, residual, target, noise, uniform)
    if i < table.shape[1]:
        table[RESIDUAL, i], table[TARGET, i], table[NOISE, i] = residual, target, noise
        table[LABEL, i], table[SLOPE, i] = uniform, slope
    return slope


@jit
def finish_moves(table: Floats, squared_norm: float, total: float, batch_size: float) -> float:
    """Turn the row MOVE into ⟨a, g⟩/d for Gaussian samples, and return its mean square.

    Write g = (total/B)·D, where total = √Σf′², and ‖D‖²/d = `squared_norm`. The row holds the
    products ⟨a, D⟩/d as they would be if the samples had not made D. They did, and so the sum of
    f′·⟨a, D⟩ is total·‖D‖². For Gaussian samples, that is the only difference.
    """
    slopes, moves, along, squares = table[SLOPE], table[MOVE], 0.0, 0.0
    for i in range(len(moves) if total else 0):
        along += slopes[i] * moves[i] / total
    for i in range(len(moves)):
        moves[i] = (total * moves[i] + slopes[i] * (squared_norm - along)) / batch_size
        squares += moves[i] * moves[i]
    return squares / len(moves)


@inlined
def _mean_value(samples: Samples, rate: float) -> float:
    table, total = samples.table, 0.0
    for i in range(table.shape[1]):
        residual, target = table[RESIDUAL, i] - rate * table[MOVE, i], table[TARGET, i]
        sample = Sample(target + residual, target, residual, table[NOISE, i], table[LABEL, i])
        total += call(samples.value, samples.settings, sample, table, table, 0.0)
    return float(total / table.shape[1])
