"""Balanced splitting, after Speth et al., "Balanced Splitting and Rebalanced Splitting" (2013).

The state holds x, the table's mean and the table. Rebalancing adds a second table, which collects
this epoch's gradients while the first stays frozen.
"""

from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated, NamedTuple

from highline.base import checks
from highline.base.arrays import Floats
from highline.jit.decorators import jit
from highline.minibatch.batches import Batches, batch
from highline.minibatch.objectives import FiniteSum
from highline.minibatch.optimisers.base import Optimiser, Run, batch_gradient
from highline.minibatch.oracle import PythonOracle
from highline.minibatch.twins import assign, coordinates

TIMINGS = ("rebalanced", "running", "anchored")
REBALANCED, RUNNING, ANCHORED = range(len(TIMINGS))
MEAN, TABLE = 1, 2


class Tuning(NamedTuple):
    step: float
    timing: int


@jit
def balance(run: Run) -> None:
    """Begin an epoch. The mean is summed afresh each time, so that its rounding cannot drift."""
    _, batches, tuning, state, _ = run
    x, mean = state[0], state[MEAN]
    for j in coordinates(x):
        mean[j] = 0.0
    for i in range(batches.number):
        entry = state[TABLE + i]
        if tuning.timing == ANCHORED:
            batch_gradient(run, i, x, entry)
        elif tuning.timing == REBALANCED:
            assign(entry, state[TABLE + batches.number + i])
        for j in coordinates(x):
            mean[j] += entry[j] / batches.number


@jit
def balanced_step(run: Run, i: int, count: float) -> None:
    _, batches, tuning, state, work = run
    x, mean, entry, g = state[0], state[MEAN], state[TABLE + i], work[0]
    batch_gradient(run, i, x, g)
    for j in coordinates(x):
        x[j] -= tuning.step * (g[j] - entry[j] + mean[j])
    if tuning.timing == REBALANCED:
        assign(state[TABLE + batches.number + i], g)
    elif tuning.timing == RUNNING:
        for j in coordinates(x):
            mean[j] += (g[j] - entry[j]) / batches.number
            entry[j] = g[j]


class Balanced(Optimiser):
    """Balanced splitting, whose constant steps can stop at a true critical point.

    A table holds the last gradient T_i of each batch. A visit takes G = ∇f_i(x), steps
    x ← x − h(G + c_i) with the correction c_i = mean(T) − T_i, and stores T_i ← G.

    Attributes:
        step: h.
        timing: When the corrections are computed. `"rebalanced"`: at the start of each epoch.
            `"running"`: before each visit, which is SAGA. `"anchored"`: at the start of each
            epoch, from a table refilled there, which is SVRG and doubles the gradients taken.
        prefill: Start the table from the gradients at `x0`, not from zero.
    """

    timing: Annotated[str, partial(checks.choice, options=TIMINGS)] = "rebalanced"
    _: KW_ONLY
    prefill: checks.Flag = False

    _visit = balanced_step
    _open_epoch = balance
    _cost = 2

    def _tuning(self, dimension: int) -> Tuning:
        return Tuning(self.step, TIMINGS.index(self.timing))

    def _state_rows(self, batches: Batches) -> int:
        return TABLE + batches.number * (2 if self.timing == "rebalanced" else 1)

    def _start(self, objective: FiniteSum, batches: Batches, x0: Floats) -> Floats:
        if self.prefill:
            return self._filled(objective, batches, x0)
        return super()._start(objective, batches, x0)

    def _filled(self, objective: FiniteSum, batches: Batches, x: Floats) -> Floats:
        """The state at x, with the gradients there in the table that the next epoch will use."""
        state = super()._start(objective, batches, x)
        for i, entry in enumerate(state[-batches.number :]):
            PythonOracle(objective).gradient(*batch(batches, i), x, entry)
        return state
