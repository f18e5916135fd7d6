"""What the optimisers share.

An optimiser's file holds its frozen settings, a named tuple of them for compiled code (its tuning),
and its step, `step(oracle, batches, tuning, state, work, i, count)`. The step visits batch `i` and
updates `state` in place: x in row 0, the method's memory below it. `work` is scratch space, and
`count` numbers the run's steps from 1.
"""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from highline import checks
from highline.arrays import Floats
from highline.compilation.jit import jit
from highline.frozen import Frozen
from highline.minibatch.batches import Batches
from highline.minibatch.objectives import FiniteSum
from highline.minibatch.oracle import Oracle

# The number of scratch vectors in `work`.
WORK_ROWS = 5


@jit
def do_nothing(oracle: Oracle, batches: Batches, tuning: Any, state: Floats) -> None:
    pass


class Optimiser(Frozen):
    """An optimiser with a constant step."""

    step: float

    _visit: ClassVar[Callable[..., None]]
    _open_epoch: ClassVar[Callable[..., None]] = do_nothing
    # Gradients in a step, roughly.
    _cost: ClassVar[int] = 1
    # Whether a step on a quadratic is an affine map, and whether it is the same map at every count.
    _affine: ClassVar[bool] = True
    _autonomous: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._set(step=checks.number("step", self.step, above=0))

    def _tuning(self, dimension: int) -> Any:
        """A method with no other setting is tuned by its step alone."""
        return self.step

    def _state_rows(self, batches: Batches) -> int:
        return 1

    def _start(self, objective: FiniteSum, batches: Batches, x0: Floats) -> Floats:
        state = np.zeros((self._state_rows(batches), len(x0)))
        state[0] = x0
        return state
