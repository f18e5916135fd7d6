"""Heavy ball, in the form of a damped particle."""

import math

from highline.base import checks
from highline.jit.decorators import jit
from highline.minibatch.optimisers.base import Optimiser, Run, batch_gradient
from highline.minibatch.twins import coordinates


@jit
def heavy_ball_step(run: Run, i: int, count: float) -> None:
    x, v, g, (h, decay) = run.state[0], run.state[1], run.work[0], run.tuning
    batch_gradient(run, i, x, g)
    for j in coordinates(x):
        v[j] = decay * v[j] - h * g[j]
        x[j] += h * v[j]


class HeavyBall(Optimiser):
    """The library's form of momentum: v ← exp(−μh)v − h∇f_i(x), then x ← x + hv.

    It starts from v = 0. In the usual terms, the learning rate is h² and the momentum is exp(−μh).

    Attributes:
        step: h.
        friction: μ.
    """

    friction: checks.Positive = 1.0

    _visit = heavy_ball_step
    _vectors = 2  # x and v

    def _tuning(self, dimension: int) -> tuple[float, float]:
        return self.step, math.exp(-self.friction * self.step)
