"""Adam as a discretised flow, after Bhattacharjee et al., arXiv 2403.13704."""

from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated

import numpy as np

from highline.base import checks
from highline.base.arrays import Floats
from highline.jit.decorators import jit
from highline.minibatch.batches import Batches
from highline.minibatch.objectives import FiniteSum
from highline.minibatch.optimisers.base import Optimiser, Run, batch_gradient
from highline.minibatch.twins import coordinates

SCHEMES = ("euler", "trapezoidal")


@jit
def imex_adam_step(run: Run, i: int, count: float) -> None:
    x, m, v, g = run.state[0], run.state[1], run.state[2], run.work[0]
    h, trapezoidal, a, b, epsilon = run.tuning  # a = hA, and b = hB
    # Euler's step is the whole of one scheme, and the predictor of the other.
    euler = run.work[1:] if trapezoidal else run.state
    x1, m1, v1 = euler[0], euler[1], euler[2]
    batch_gradient(run, i, x, g)
    for j in coordinates(x):
        m1[j] = m[j] + a * (g[j] - m[j])
        v1[j] = v[j] + b * (g[j] * g[j] - v[j])
        x1[j] = x[j] - h * m1[j] / np.sqrt(v1[j] + epsilon)
    if not trapezoidal:
        return
    batch_gradient(run, i, x1, g)
    for j in coordinates(x):
        before = m[j] / np.sqrt(v[j] + epsilon)
        m[j] = (m[j] + m1[j] + a * (g[j] - m1[j])) / 2
        v[j] = (v[j] + v1[j] + b * (g[j] * g[j] - v1[j])) / 2
        x[j] -= h / 2 * (before + m[j] / np.sqrt(v[j] + epsilon))


class IMEXAdam(Optimiser):
    """A step of the flow m′ = A(g − m), v′ = B(g² − v), x′ = −m/√(v + ε), from m = 0.

    Attributes:
        step: h.
        scheme: `"euler"` is Adam without bias correction, of first order. `"trapezoidal"`, the
            library's own formulation, is of second order and takes two gradients of each batch.
        momentum_rate: A, at most 1/h. The default is 0.1/h, which is Adam's β₁ = 0.9.
        variance_rate: B, at most 1/h. The default is 0.001/h, which is Adam's β₂ = 0.999.
        epsilon: ε. It stands inside the root, where Adam has it outside.
        initial_variance: The first value of v.
    """

    scheme: Annotated[str, partial(checks.choice, options=SCHEMES)] = "euler"
    _: KW_ONLY
    momentum_rate: float | None = None
    variance_rate: float | None = None
    epsilon: checks.Positive = 1e-8
    initial_variance: checks.NonNegative = 0.0

    _visit = imex_adam_step
    _vectors = 3  # x, m and v
    _cost = 2
    _affine = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("momentum_rate", "variance_rate"):
            if (rate := getattr(self, name)) is not None:
                self._set(**{name: checks.number(name, rate, above=0, at_most=1 / self.step)})

    def _tuning(self, dimension: int) -> tuple[float, bool, float, float, float]:
        a = 0.1 if self.momentum_rate is None else self.step * self.momentum_rate
        b = 0.001 if self.variance_rate is None else self.step * self.variance_rate
        return self.step, self.scheme == "trapezoidal", a, b, self.epsilon

    def _start(self, objective: FiniteSum, batches: Batches, x0: Floats) -> Floats:
        state = super()._start(objective, batches, x0)
        state[2] = self.initial_variance
        return state
