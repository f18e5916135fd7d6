"""Heavy ball, in the form of a damped particle."""

import math
from typing import NamedTuple

from highline import checks
from highline.arrays import Floats
from highline.compilation.jit import jit
from highline.minibatch.batches import Batches, batch_gradient
from highline.minibatch.optimisers.base import Optimiser
from highline.minibatch.oracle import Oracle
from highline.minibatch.twins import coordinates


class Tuning(NamedTuple):
    step: float
    decay: float


@jit
def heavy_ball_step(
    oracle: Oracle,
    batches: Batches,
    tuning: Tuning,
    state: Floats,
    work: Floats,
    i: int,
    count: float,
) -> None:
    x, v, g = state[0], state[1], work[0]
    batch_gradient(oracle, batches, i, x, g)
    for j in coordinates(x):
        v[j] = tuning.decay * v[j] - tuning.step * g[j]
        x[j] += tuning.step * v[j]


class HeavyBall(Optimiser):
    """The library's form of momentum: v ← exp(−μh)v − h∇f_i(x), then x ← x + hv.

    It starts from v = 0. In the usual terms, the learning rate is h² and the momentum is exp(−μh).

    Attributes:
        step: h.
        friction: μ.
    """

    friction: float = 1.0

    _visit = heavy_ball_step

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(friction=checks.number("friction", self.friction, above=0))

    def _tuning(self, dimension: int) -> Tuning:
        return Tuning(self.step, math.exp(-self.friction * self.step))

    def _state_rows(self, batches: Batches) -> int:
        return 2
