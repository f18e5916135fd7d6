"""The one loop of every optimiser and sampler, compiled or as NumPy."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from highline.base.arrays import Floats, Integers
from highline.base.errors import DIVERGED, SolverError
from highline.base.frozen import Frozen
from highline.base.parallel import Report
from highline.jit.decorators import copy_function, inlined, jit, kernel
from highline.minibatch.batches import Batches, batch
from highline.minibatch.oracle import Oracle, Rows, mean_gradient, mean_loss
from highline.minibatch.twins import assign, coordinates, dot

WORK_ROWS = 5


class Run(NamedTuple):
    """All that a step reads and writes."""

    oracle: Oracle
    batches: Batches
    tuning: Any
    state: Floats  # x in row 0, and the method's memory below it
    work: Floats  # scratch vectors


def new_run(oracle: Oracle, batches: Batches, tuning: Any, state: Floats) -> Run:
    """A run that works on `state` in place, with scratch space of its own."""
    return Run(oracle, batches, tuning, state, np.zeros((WORK_ROWS, *state.shape[1:])))


@inlined
def batch_gradient(run: Run, i: int, x: Floats, out: Floats) -> None:
    """Set `out` to ∇f_i(x)."""
    rows, weight = batch(run.batches, i)
    mean_gradient(run.oracle, rows, weight, x, out)


@jit
def do_nothing(run: Run) -> None:
    pass


class Method(Frozen):
    """An optimiser or a sampler.

    `_visit(run, i, count)` takes the run's step number `count`, counted from 1, on batch i. It
    updates `run.state` in place, and reports a failure by leaving a NaN in x.
    """

    _namespace = "minibatch."
    _visit: ClassVar[Callable[..., None]]
    _open_epoch: ClassVar[Callable[..., None]] = do_nothing


class Log(NamedTuple):
    """What one run records after each of `steps`, which increase."""

    steps: Integers
    x: Floats
    measures: Floats  # the loss and the squared gradient, unless it is empty


def follow(
    method: type[Method], slices: Iterable[tuple[Run, Integers]], log: Log, report: Report
) -> float:
    """Visit the batches of each slice. Return the step at which the run blew up, or `inf`."""
    done = recorded = 0
    for run, visits in slices:
        advance = _loop_of(method._open_epoch, method._visit, isinstance(run.oracle, Rows))
        try:
            sound, done, recorded = advance(run, visits, log, done, recorded)
        except SolverError as error:
            epoch = done / run.batches.number
            raise SolverError(f"soon after epoch {epoch:g}, {error}", epoch) from None
        if not sound:
            return float(done)
        report(len(visits) / max(1, int(log.steps[-1])))
    return math.inf


# Each method's copy of the loop has these two bound to its own functions.
open_epoch: Callable[..., None] = do_nothing
visit: Callable[..., None] = do_nothing


@functools.cache
def _loop_of(opening: object, step: object, compiled: bool) -> Callable[..., Any]:
    """A method's own `_advance`. One for all would compile every method on first use."""
    bound = copy_function(_advance, open_epoch=opening, visit=step)
    return kernel(bound) if compiled else bound


def _advance(run: Run, visits: Integers, log: Log, done: int, recorded: int) -> tuple[int, ...]:
    """Return whether all went well, and the new counts of steps and of records."""
    x, place = run.state[0], done % run.batches.number
    for k in range(len(visits) + 1):
        if log.steps[recorded] == done:
            if log.measures.size and not _measure(run, log.measures[recorded]):
                return False, done, recorded
            assign(log.x[recorded], x)
            recorded += 1
        if k == len(visits):
            break
        if place == 0:
            open_epoch(run)
        visit(run, visits[k], done + 1)
        done += 1
        place = place + 1 if place + 1 < run.batches.number else 0
        if not dot(x, x) <= DIVERGED:
            return False, done, recorded
    return True, done, recorded


@jit
def _measure(run: Run, out: Floats) -> bool:
    """Sum batch by batch, as the objective expects. Return False on a NaN gradient."""
    oracle, batches, _, state, work = run
    x, total, gradient, loss = state[0], work[0], work[1], 0.0
    total[:] = 0.0
    for i in range(batches.number):
        rows, weight = batch(batches, i)
        mean_gradient(oracle, rows, weight / batches.number, x, gradient)
        loss += weight / batches.number * mean_loss(oracle, rows, x)
        for j in coordinates(x):
            total[j] += gradient[j]
    if math.isnan(dot(total, total)):
        return False
    out[0], out[1] = loss, dot(total, total)
    return True
