"""Adam, RMSprop and AdaGrad, which divide each coordinate by the size of its past gradients."""

import dataclasses
import math
from typing import Any, Self

from highline import checks
from highline.rules.base import Quantities, Rule
from highline.updates.base import Coordinates, Instant, Update, Vector

# Without it, ε = 0 would make 0/0 of a coordinate whose gradient is always 0.
LEAST_EPS = 1e-150


@dataclasses.dataclass(frozen=True)
class RunningAverages(Update):
    """The direction is u/(√v + ε) + w·X, where u and v are running averages of g and g²."""

    beta1: float
    beta2: float
    eps: float
    weight_decay: float
    corrected: bool  # for the bias of starting at 0

    _buffers = 1
    _isotropic = _homogeneous = _analytic = False
    _admits_earlier = True

    def _vectors(self) -> tuple[Vector, ...]:
        return (Vector(),)

    def _step(self, now: Instant, run: Coordinates, own: int) -> None:
        beta1, beta2, eps = self.beta1, self.beta2, max(self.eps, LEAST_EPS)
        step = now.t / now.h + 1 if self.corrected else math.inf
        u_scale, v_scale = 1 / (1 - beta1**step), 1 / (1 - beta2**step)
        direction, u, v = run.direction, run.vectors[own], run.vectors[own + 1]
        for j in range(len(direction)):
            g = direction[j]
            u[j] = beta1 * u[j] + (1 - beta1) * g
            v[j] = beta2 * v[j] + (1 - beta2) * g * g
            direction[j] = u_scale * u[j] / (math.sqrt(v_scale * v[j]) + eps)
        error = run.vectors[0]
        for j in range(len(direction) if self.weight_decay else 0):
            direction[j] += self.weight_decay * (error[j] + run.star[j])


@dataclasses.dataclass(frozen=True)
class RunningTotal(Update):
    """The direction is g/(√(b² + v) + ε), where v is the integral of g² over t."""

    b: float
    eps: float

    _buffers = 1
    _isotropic = _homogeneous = _analytic = False
    _admits_earlier = True

    def _step(self, now: Instant, run: Coordinates, own: int) -> None:
        direction, v, eps = run.direction, run.vectors[own], max(self.eps, LEAST_EPS)
        for j in range(len(direction)):
            v[j] += now.h * direction[j] * direction[j]
            direction[j] /= math.sqrt(self.b * self.b + v[j]) + eps


class InOurUnits(Rule):
    """A rule that PyTorch has too. It takes keywords only, so that γ is not mistaken for `lr`."""

    _: dataclasses.KW_ONLY
    gamma: float

    _shows_defaults = False

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        if arguments or "lr" in keywords:
            name = cls.__name__
            raise TypeError(
                f"{name} takes keywords only, as in {name}(gamma=0.4), and a step is gamma / d; "
                f"for PyTorch's units, use hl.optim.{name.replace('Grad', 'grad')}(lr=...)"
            )
        return super().__new__(cls)

    def __post_init__(self) -> None:
        self._set(gamma=checks.number("gamma", self.gamma, at_least=0))

    def rate(self, now: Quantities, memory: Any) -> float:
        return self.gamma


class Adam(InOurUnits):
    """X ← (1 − γw/d)·X − (γ/d)·û/(√v̂ + ε), in each coordinate (arXiv 1412.6980 and 1711.05101).

    û and v̂ are running averages of g and g², corrected for starting at 0. This is PyTorch's
    `AdamW` with lr = γ/d.

    Args:
        gamma: The rate γ, at least 0.
        betas: β₁ and β₂, the shares of the two averages that a step keeps. Each is in [0, 1).
        eps: ε, at least 0.
        weight_decay: w, which is decoupled. For the other kind, use `WeightDecay(Adam(...), w)`.
    """

    _: dataclasses.KW_ONLY
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            betas=checked_betas(self.betas),
            eps=checks.number("eps", self.eps, at_least=0),
            weight_decay=checks.number("weight_decay", self.weight_decay, at_least=0),
        )

    def _updates(self, batch_size: int) -> tuple[Update, ...]:
        return (RunningAverages(*self.betas, self.eps, self.weight_decay, corrected=True),)


class RMSprop(InOurUnits):
    """X ← X − (γ/d)·g/(√v + ε) in each coordinate, where v is a running average of g², from 0.

    This is PyTorch's `RMSprop` with lr = γ/d and alpha = β.

    Args:
        gamma: The rate γ, at least 0.
        beta: β, the share of v that a step keeps, in [0, 1).
        eps: ε, at least 0.
    """

    _: dataclasses.KW_ONLY
    beta: float = 0.99
    eps: float = 1e-8

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            beta=checks.number("beta", self.beta, at_least=0, below=1),
            eps=checks.number("eps", self.eps, at_least=0),
        )

    def _updates(self, batch_size: int) -> tuple[Update, ...]:
        return (RunningAverages(0.0, self.beta, self.eps, 0.0, corrected=False),)


class AdaGrad(InOurUnits):
    """X ← X − (γ/d)·g/(√v + ε) in each coordinate, where v starts at b² and each step adds g²/d.

    This is PyTorch's `Adagrad` with lr = γ/√d, initial_accumulator_value = b²d and eps = ε√d.

    Args:
        gamma: The rate γ, at least 0.
        b: The first denominator. With 0, the curves have no limit as d grows.
        eps: ε, at least 0.
    """

    _: dataclasses.KW_ONLY
    b: float = 1.0
    eps: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            b=checks.number("b", self.b, at_least=0, at_most=1e150),
            eps=checks.number("eps", self.eps, at_least=0),
        )

    def _updates(self, batch_size: int) -> tuple[Update, ...]:
        return (RunningTotal(self.b, self.eps),)


def checked_betas(betas: object) -> tuple[float, ...]:
    pair = checks.array("betas", betas, ndim=(0, 1)).ravel().tolist()
    if len(pair) != 2:
        raise ValueError(f"betas must be two numbers, such as (0.9, 0.999), but got {betas!r}")
    return tuple(checks.number("each of betas", beta, at_least=0, below=1) for beta in pair)
