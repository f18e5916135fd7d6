"""Cutting the rows into batches, the orders that visit them, and the epochs to record.

The orders are those of Shaw and Whalley, arXiv 2504.04274, applied to fixed batches.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from highline.base import checks, limits
from highline.base.arrays import Integers
from highline.jit.decorators import jit

ORDERS = ("cyclic", "replacement", "reshuffled", "symmetric")
# Visits are drawn about this many at a time, so that memory does not grow with the steps.
BLOCK = 1 << 16
# A horizon is recorded at every epoch up to this many, and then at this many on a log scale.
RECORDS = 100


class Batches(NamedTuple):
    """Consecutive rows, `size` to a batch. The last batch may be short."""

    rows: Integers
    size: int
    number: int


def checked_batch_size(batch_size: object, rows: float) -> int:
    size = checks.integer("batch_size", batch_size)
    if size > rows:
        raise ValueError(f"batch_size must be at most the data's {rows} rows, but got {size}")
    return size


def cut(rows: int, batch_size: object) -> Batches:
    size = checked_batch_size(batch_size, rows)
    limits.require_memory(8 * rows, f"numbering {rows} rows")
    return Batches(np.arange(rows), size, -(-rows // size))


@jit
def batch(batches: Batches, i: int) -> tuple[Integers, float]:
    """The rows of batch i, and the weight that makes F the plain mean of the batches' losses."""
    rows = batches.rows[i * batches.size : (i + 1) * batches.size]
    return rows, len(rows) * batches.number / len(batches.rows)


def period(order: str) -> int:
    """The number of epochs after which an order starts afresh."""
    return 2 if order == "symmetric" else 1


def visits(order: str, number: int, epochs: int, rng: np.random.Generator) -> Iterator[Integers]:
    """The batches that a run visits, in blocks of whole periods. No epochs are one empty block."""
    periods = epochs // period(order)
    per_block = max(1, BLOCK // (number * period(order)))
    for done in range(0, max(1, periods), per_block):
        shape = (min(per_block, periods - done), number)
        if order == "replacement":
            yield rng.integers(number, size=shape).ravel()
            continue
        block = np.empty(shape, np.int64)
        block[:] = np.arange(number)
        if order != "cyclic":
            rng.permuted(block, axis=1, out=block)
        yield (np.hstack([block, block[:, ::-1]]) if order == "symmetric" else block).ravel()


def recorded_epochs(epochs: object, order: str) -> Integers:
    """The epochs asked for, or a grid from 0 to a horizon. The order is checked too."""
    checks.choice("order", order, ORDERS)
    asked = checks.integers("epochs", epochs, at_least=0)
    length = period(order)
    if (odd := asked[asked % length != 0]).size:
        raise ValueError(
            "epochs must be even in the symmetric order, which is measured after a permutation "
            f"and its reverse, but got {odd[0]}"
        )
    if asked.ndim:
        return asked
    periods = int(asked) // length
    if periods <= RECORDS:
        return length * np.arange(periods + 1)
    grid = np.geomspace(1, periods, RECORDS).round().astype(np.int64)
    return length * np.union1d(grid[:-1], [0, periods])
