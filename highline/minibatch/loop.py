"""The loop over steps that every optimiser runs, compiled or as NumPy."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from highline.base.arrays import Floats, Integers
from highline.base.errors import DIVERGED
from highline.jit.decorators import copy_function, jit, kernel
from highline.minibatch.batches import batch
from highline.minibatch.optimisers.base import Optimiser, Run, do_nothing
from highline.minibatch.oracle import mean_gradient, mean_loss
from highline.minibatch.twins import assign, coordinates, dot

# Each method's copy of the loop has these two bound to its own functions.
open_epoch: Callable[..., None] = do_nothing
visit: Callable[..., None] = do_nothing


class Log(NamedTuple):
    """What one run records, at each of `epochs` in increasing order."""

    epochs: Integers
    x: Floats
    loss: Floats
    squared_gradient: Floats


def loop_of(method: Optimiser, compiled: bool) -> Callable[..., tuple[bool, int, int]]:
    """The method's own `_advance`. One loop for all would compile every method on first use."""
    return _bound_loop(type(method)._open_epoch, type(method)._visit, compiled)


@functools.cache
def _bound_loop(opening: object, step: object, compiled: bool) -> Callable[..., Any]:
    bound = copy_function(_advance, open_epoch=opening, visit=step)
    return kernel(bound) if compiled else bound


def _advance(
    run: Run, piece: Integers, log: Log, done: int, recorded: int
) -> tuple[bool, int, int]:
    """Visit the batches in `piece`. Return whether all went well, and the new counts."""
    x, batches = run.state[0], run.batches
    epoch, place = divmod(done, batches.number)
    for k in range(len(piece) + 1):
        if place == 0 and log.epochs[recorded] == epoch:
            if not _record(run, log, recorded):
                return False, done, recorded
            recorded += 1
        if k == len(piece):
            break
        if place == 0:
            open_epoch(run)
        visit(run, piece[k], done + 1)
        done, place = done + 1, place + 1
        if not dot(x, x) <= DIVERGED:
            return False, done, recorded
        if place == batches.number:
            epoch, place = epoch + 1, 0
    return True, done, recorded


@jit
def _record(run: Run, log: Log, k: int) -> bool:
    """Fill record k, batch by batch as the objective expects. Return False on a NaN gradient."""
    oracle, batches, _, state, work = run
    x, total, gradient, loss = state[0], work[0], work[1], 0.0
    for j in coordinates(x):
        total[j] = 0.0
    for i in range(batches.number):
        rows, weight = batch(batches, i)
        mean_gradient(oracle, rows, weight / batches.number, x, gradient)
        loss += weight / batches.number * mean_loss(oracle, rows, x)
        for j in coordinates(x):
            total[j] += gradient[j]
    if math.isnan(dot(total, total)):
        return False
    assign(log.x[k], x)
    log.loss[k], log.squared_gradient[k] = loss, dot(total, total)
    return True
