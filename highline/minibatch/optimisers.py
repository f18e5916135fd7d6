"""The explicit optimisers: the settings of each, and its step."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated, Any, ClassVar

import numpy as np

from highline.algorithms.updates.bcos_moments import EPSILON, MODE_CONCEPTUAL, MODES, bcos_update
from highline.base import checks
from highline.base.arrays import Floats
from highline.jit.decorators import jit
from highline.minibatch.batches import Batches, batch
from highline.minibatch.loop import Method, Run, batch_gradient
from highline.minibatch.objectives import FiniteSum
from highline.minibatch.oracle import mean_gradient
from highline.minibatch.twins import assign, coordinates

SCHEMES = ("euler", "trapezoidal")
TIMINGS = ("rebalanced", "running", "anchored")
REBALANCED, RUNNING, ANCHORED = range(len(TIMINGS))
# Below x, a balanced state holds the table's mean and the table. Rebalancing adds a second table,
# which collects this epoch's gradients while the first stays frozen.
MEAN, TABLE = 1, 2


class Optimiser(Method):
    """An optimiser with a constant step."""

    step: checks.Positive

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


class SGD(Optimiser):
    """SGD on a finite sum, or plain splitting: x ← x − h∇f_i(x).

    Attributes:
        step: h. It is not divided by the dimension, as the streaming rules' rates are.
    """

    @staticmethod
    @jit
    def _visit(run: Run, i: int, count: float) -> None:
        x, g, (step,) = run.state[0], run.work[0], run.tuning
        batch_gradient(run, i, x, g)
        for j in coordinates(x):
            x[j] -= step * g[j]


class HeavyBall(Optimiser):
    """The library's form of momentum: v ← exp(−μh)v − h∇f_i(x), then x ← x + hv.

    It starts from v = 0. In the usual terms, the learning rate is h² and the momentum is exp(−μh).

    Attributes:
        step: h.
        friction: μ.
    """

    friction: checks.Positive = 1.0

    _vectors = 2  # x and v

    def _tuning(self, dimension: int) -> tuple[float, float]:
        return self.step, math.exp(-self.friction * self.step)

    @staticmethod
    @jit
    def _visit(run: Run, i: int, count: float) -> None:
        x, v, g, (h, decay) = run.state[0], run.state[1], run.work[0], run.tuning
        batch_gradient(run, i, x, g)
        for j in coordinates(x):
            v[j] = decay * v[j] - h * g[j]
            x[j] += h * v[j]


class SSA2(Optimiser):
    """The library's own form of the sequential splitting SSA2 (Alecsa et al., arXiv 1904.12952).

    Step n = 1, 2, … takes β = n/(n + 4) and updates both at once, from v = 0:
    x ← x + h(1 − hβ)v and v ← βᵏ[(1 − hβ)v − h∇f_i(x + hβv)]. Its convergence is empirical.

    Attributes:
        step: h.
        power: k.
    """

    step: float = 0.01
    power: checks.NonNegative = 2.0

    _vectors = 2  # x and v
    _autonomous = False

    @staticmethod
    @jit
    def _visit(run: Run, i: int, count: float) -> None:
        x, v, g, ahead = run.state[0], run.state[1], run.work[0], run.work[1]
        h, power = run.tuning
        # In this form an infinite count gives the limiting map.
        beta = 1 / (1 + 4 / count)
        kept, damping = 1 - h * beta, beta**power
        for j in coordinates(x):
            ahead[j] = x[j] + h * beta * v[j]
        batch_gradient(run, i, ahead, g)
        for j in coordinates(x):
            x[j] += h * kept * v[j]
            v[j] = damping * (kept * v[j] - h * g[j])


class Balanced(Optimiser):
    """Balanced splitting, whose constant steps can stop at a true critical point.

    It follows Speth et al., "Balanced Splitting and Rebalanced Splitting" (2013). A table holds
    the last gradient T_i of each batch. A visit takes G = ∇f_i(x), steps x ← x − h(G + c_i) with
    the correction c_i = mean(T) − T_i, and stores T_i ← G.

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

    _cost = 2

    def _tuning(self, dimension: int) -> tuple[float, int]:
        return self.step, TIMINGS.index(self.timing)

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
            mean_gradient(objective, *batch(batches, i), x, entry)
        return state

    @staticmethod
    @jit
    def _open_epoch(run: Run) -> None:
        """The mean is summed afresh each time, so that its rounding cannot drift."""
        _, batches, (_, timing), state, _ = run
        x, mean = state[0], state[MEAN]
        mean[:] = 0.0
        for i in range(batches.number):
            entry = state[TABLE + i]
            if timing == ANCHORED:
                batch_gradient(run, i, x, entry)
            elif timing == REBALANCED:
                assign(entry, state[TABLE + batches.number + i])
            for j in coordinates(x):
                mean[j] += entry[j] / batches.number

    @staticmethod
    @jit
    def _visit(run: Run, i: int, count: float) -> None:
        _, batches, (h, timing), state, work = run
        x, mean, entry, g = state[0], state[MEAN], state[TABLE + i], work[0]
        batch_gradient(run, i, x, g)
        for j in coordinates(x):
            x[j] -= h * (g[j] - entry[j] + mean[j])
        if timing == REBALANCED:
            assign(state[TABLE + batches.number + i], g)
        elif timing == RUNNING:
            for j in coordinates(x):
                mean[j] += (g[j] - entry[j]) / batches.number
                entry[j] = g[j]


class IMEXAdam(Optimiser):
    """A step of the flow m′ = A(g − m), v′ = B(g² − v), x′ = −m/√(v + ε), from m = 0.

    It is Adam as a discretised flow, after Bhattacharjee et al., arXiv 2403.13704.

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

    @staticmethod
    @jit
    def _visit(run: Run, i: int, count: float) -> None:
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


def _checked_lengths(name: str, value: object) -> tuple[int, ...]:
    return tuple(checks.integer(f"each of {name}", length) for length in checks.array(name, value))


class BCOS(Optimiser):
    """BCOS on a finite sum (arXiv 2507.08963): x ← (1 − αw)x − αu/(√v + ε).

    The direction u is the gradient or its momentum, and v estimates E[u²]. Both start from the
    first gradient, without bias correction.

    Attributes:
        step: α.
        mode: `"g"` (RMSprop, or signSGD with `beta=0`), `"m"`, `"c"` or `"c-simple"`.
        beta: The decay of the moving averages.
        weight_decay: w. The method's authors use 0.1.
        blocks: The lengths of consecutive blocks of coordinates, within which v is averaged.
            `None` makes each coordinate its own block.
        epsilon: ε.
    """

    mode: Annotated[str, partial(checks.choice, options=MODES[:MODE_CONCEPTUAL])] = "c"
    _: KW_ONLY
    beta: checks.BelowOne = 0.9
    weight_decay: checks.NonNegative = 0.0
    blocks: Annotated[Sequence[int], _checked_lengths] | None = None
    epsilon: checks.Positive = EPSILON

    _vectors = 3  # x, m and v
    _affine = False

    def _tuning(self, dimension: int) -> Any:
        if self.blocks is not None and sum(self.blocks) != dimension:
            raise ValueError(
                f"blocks must be lengths that add up to the dimension, {dimension}, but they add "
                f"up to {sum(self.blocks)}"
            )
        edges = np.cumsum([0, *(self.blocks or ())], dtype=np.int64)
        return self.step, MODES.index(self.mode), self.beta, self.weight_decay, edges, self.epsilon

    @staticmethod
    @jit
    def _visit(run: Run, i: int, count: float) -> None:
        x, m, v, g = run.state[0], run.state[1], run.state[2], run.work[0]
        h, mode, beta, decay, edges, epsilon = run.tuning
        batch_gradient(run, i, x, g)
        if count == 1:
            for j in coordinates(x):
                m[j], v[j] = g[j], g[j] * g[j]
        for j in coordinates(x):
            m[j], v[j] = bcos_update(mode, beta, g[j], m[j], v[j])
        for k in range(len(edges) - 1):
            block = v[edges[k] : edges[k + 1]]
            block[:] = block.mean()
        for j in coordinates(x):
            x[j] = (1 - h * decay) * x[j] - h * m[j] / (np.sqrt(v[j]) + epsilon)
