"""Plain SGD."""

from highline.arrays import Floats
from highline.compilation.jit import jit
from highline.minibatch.batches import Batches, batch_gradient
from highline.minibatch.optimisers.base import Optimiser
from highline.minibatch.oracle import Oracle
from highline.minibatch.twins import coordinates


@jit
def sgd_step(
    oracle: Oracle, batches: Batches, h: float, state: Floats, work: Floats, i: int, count: float
) -> None:
    x, g = state[0], work[0]
    batch_gradient(oracle, batches, i, x, g)
    for j in coordinates(x):
        x[j] -= h * g[j]


class SGD(Optimiser):
    """Plain splitting: x ← x − h∇f_i(x).

    Attributes:
        step: h. It is not divided by the dimension, as the streaming rules' rates are.
    """

    _visit = sgd_step
