"""What the optimisers share.

An optimiser's file holds its frozen settings, and its step, `step(run, i, count)`. The step visits
batch `i` and updates `run.state` in place. `count` numbers the run's steps from 1.
"""

from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from highline.base import checks
from highline.base.arrays import Floats
from highline.base.frozen import Frozen
from highline.jit.decorators import inlined, jit
from highline.minibatch.batches import Batches, batch
from highline.minibatch.objectives import FiniteSum
from highline.minibatch.oracle import Oracle, mean_gradient

# The number of scratch vectors in `work`.
WORK_ROWS = 5


class Run(NamedTuple):
    """All that a step reads and writes."""

    oracle: Oracle
    batches: Batches
    tuning: Any
    state: Floats  # x in row 0, and the method's memory below it
    work: Floats  # scratch space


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


class Optimiser(Frozen):
    """An optimiser with a constant step."""

    step: checks.Positive

    _namespace = "minibatch."
    _visit: ClassVar[Callable[..., None]]
    _open_epoch: ClassVar[Callable[..., None]] = do_nothing
    _vectors: ClassVar[int] = 1  # in the state
    # Gradients in a step, roughly.
    _cost: ClassVar[int] = 1
    # Whether a step on a quadratic is an affine map, and whether it is the same map at every count.
    _affine: ClassVar[bool] = True
    _autonomous: ClassVar[bool] = True

    def _tuning(self, dimension: int) -> Any:
        """The settings, as the step reads them from `run.tuning`."""
        return tuple(self._fields().values())

    def _state_rows(self, batches: Batches) -> int:
        return self._vectors

    def _start(self, objective: FiniteSum, batches: Batches, x0: Floats) -> Floats:
        state = np.zeros((self._state_rows(batches), len(x0)))
        state[0] = x0
        return state
