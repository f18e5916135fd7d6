"""Plain SGD."""

from highline.jit.decorators import jit
from highline.minibatch.optimisers.base import Optimiser, Run, batch_gradient
from highline.minibatch.twins import coordinates


@jit
def sgd_step(run: Run, i: int, count: float) -> None:
    x, g, (h,) = run.state[0], run.work[0], run.tuning
    batch_gradient(run, i, x, g)
    for j in coordinates(x):
        x[j] -= h * g[j]


class SGD(Optimiser):
    """SGD on a finite sum, or plain splitting: x ← x − h∇f_i(x).

    Attributes:
        step: h. It is not divided by the dimension, as the streaming rules' rates are.
    """

    _visit = sgd_step
