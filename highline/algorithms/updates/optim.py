"""Optimisers with the names, the defaults and the units of `torch.optim`."""

import dataclasses
import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.schedules import InSteps, Scaled
from highline.algorithms.rules.shapes import InverseTime
from highline.algorithms.updates import adam, momentum
from highline.algorithms.updates.momentum import Buffer, Momentum
from highline.algorithms.updates.own import Update
from highline.algorithms.updates.weight_decay import WeightDecay
from highline.base import checks

# One value for each step, or a function of the number of steps taken.
Stepwise = Callable[[Any], float] | ArrayLike


def _checked_schedule(name: str, value: object) -> Any:
    return value if callable(value) else checks.array(name, value, at_least=0)


def _checked_momentum(name: str, value: Any) -> Any:
    """A number, a function, or an array that is not constant."""
    if callable(value):
        return value
    if not np.ndim(checks.plain(value)):
        return checks.number(name, value, at_least=0, below=1)
    shares = checks.array(name, value, at_least=0)
    largest = checks.number(f"each of {name}", shares.max(), at_least=0, below=1)
    return shares if shares.min() < largest else largest


def _checked_betas(name: str, betas: Any) -> tuple[Any, ...]:
    match betas:
        case (first, second) if callable(first) or np.ndim(checks.plain(first)):
            second = checks.number(f"{name}[1]", second, at_least=0, below=1)
            return _checked_momentum(f"{name}[0]", first), second
    return adam.checked_betas(name, betas)


class Optimiser(Rule):
    """A change of units, from PyTorch's to ours. It needs the problem's dimension."""

    lr: checks.NonNegative = 1e-3
    _: dataclasses.KW_ONLY
    schedule: Annotated[Stepwise, _checked_schedule] | None = None

    _shows_defaults = False

    def rule(self, d: int) -> Rule:
        """The same algorithm at dimension d, in units where a step is γ/d and t = steps/d."""
        d = checks.integer("d", d)
        rule = self._unscheduled(d)
        return rule if self.schedule is None else Scaled(rule, InSteps(self.schedule, d))

    def _unscheduled(self, d: int) -> Rule:
        raise NotImplementedError

    def _at_dimension(self, d: int | None) -> Rule:
        if d is None:
            raise ValueError(
                f"{self!r} counts real steps, so it needs a problem with a dimension, such as "
                "problem.at_dimension(1000)"
            )
        return self.rule(d)

    def _lr_for(self, gamma: float, d: int) -> float:
        """The `lr` at which results report this γ."""
        unit: Any = dataclasses.replace(self, lr=1.0)._unscheduled(d)._core()
        return float(gamma / unit.gamma)

    def __repr__(self) -> str:
        return f"optim.{super().__repr__()}"


class SGD(Optimiser):
    """`torch.optim.SGD`. Results report γ = d·lr/(1 − momentum) as their `learning_rate`.

    Args:
        lr: The step size.
        momentum: The share of the last direction that a step keeps, in [0, 1). It may vary as
            `schedule` does, and results then report γ = d·lr.
        nesterov: Whether to use Nesterov's momentum.
        weight_decay: The multiple of the weights that is added to the gradient.
        schedule: A factor on `lr`, as a function of the number of steps taken, as in `LambdaLR`,
            or as an array with one for each step.
    """

    momentum: Annotated[Stepwise, _checked_momentum] = 0.0
    _: dataclasses.KW_ONLY
    nesterov: checks.Flag = False
    weight_decay: checks.NonNegative = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.nesterov and _is_zero(self.momentum):
            raise ValueError("nesterov needs a momentum above 0, as it does in PyTorch")

    def _unscheduled(self, d: int) -> Rule:
        if not isinstance(self.momentum, float):
            buffer = Buffer(Constant(d * self.lr), InSteps(self.momentum, d), self.nesterov)
            return _with_decay(buffer, self.weight_decay)
        rule: Rule = Constant(d * self.lr / (1 - self.momentum))
        if self.momentum:
            rule = Momentum(rule, d * (1 - self.momentum), nesterov=self.nesterov)
        return _with_decay(rule, self.weight_decay)


class Adam(Optimiser):
    """`torch.optim.Adam`, without AMSGrad. Results report γ = d·lr as their `learning_rate`.

    Args:
        lr: The step size.
        betas: The shares of the running averages of g and of g² that a step keeps. The first may
            vary as `schedule` does.
        eps: What is added to the denominator.
        weight_decay: The multiple of the weights that is added to the gradient.
        schedule: As for `SGD`.
    """

    betas: Annotated[tuple[Any, float], _checked_betas] = (0.9, 0.999)
    eps: checks.NonNegative = 1e-8
    weight_decay: checks.NonNegative = 0.0

    def _unscheduled(self, d: int) -> Rule:
        return _with_decay(self._decoupled(d, 0.0), self.weight_decay)

    def _decoupled(self, d: int, decay: float) -> Rule:
        betas = _per_step(self.betas[0], d), self.betas[1]
        return adam.Adam(gamma=d * self.lr, betas=betas, eps=self.eps, weight_decay=decay)


class AdamW(Adam):
    """`torch.optim.AdamW`. It is `Adam`, but a step multiplies X by 1 − lr·`weight_decay`."""

    weight_decay: float = 1e-2

    def _unscheduled(self, d: int) -> Rule:
        return self._decoupled(d, self.weight_decay)


class RMSprop(Optimiser):
    """`torch.optim.RMSprop`, without centring. Results report γ = d·lr.

    Args:
        lr: The step size.
        alpha: The share of the running average of g² that a step keeps, in [0, 1).
        eps: What is added to the denominator.
        weight_decay: The multiple of the weights that is added to the gradient.
        momentum: As for `SGD`. With it, predictions come from real runs.
        schedule: As for `SGD`.
    """

    lr: float = 1e-2
    alpha: checks.BelowOne = 0.99
    eps: checks.NonNegative = 1e-8
    weight_decay: checks.NonNegative = 0.0
    momentum: Annotated[Stepwise, _checked_momentum] = 0.0

    def _unscheduled(self, d: int) -> Rule:
        rule: Rule = adam.RMSprop(gamma=d * self.lr, beta=self.alpha, eps=self.eps)
        if not _is_zero(self.momentum):
            rule = Buffer(rule, _per_step(self.momentum, d), comes_last=True)
        return _with_decay(rule, self.weight_decay)


class Adagrad(Optimiser):
    """`torch.optim.Adagrad`. Results report γ = √d·lr as their `learning_rate`.

    Args:
        lr: The step size.
        lr_decay: After k steps, `lr` is divided by 1 + k·`lr_decay`.
        weight_decay: The multiple of the weights that is added to the gradient.
        initial_accumulator_value: The first value of each coordinate's sum of g².
        eps: What is added to the denominator.
        schedule: As for `SGD`.
    """

    lr: float = 1e-2
    lr_decay: checks.NonNegative = 0.0
    weight_decay: checks.NonNegative = 0.0
    initial_accumulator_value: checks.NonNegative = 0.0
    eps: checks.NonNegative = 1e-10

    def _unscheduled(self, d: int) -> Rule:
        root, b = math.sqrt(d), math.sqrt(self.initial_accumulator_value / d)
        plain = adam.AdaGrad(gamma=root * self.lr, b=b, eps=self.eps / root)
        rule = _with_decay(plain, self.weight_decay)
        return Scaled(rule, InverseTime(d * self.lr_decay)) if self.lr_decay else rule


class Lion(Optimiser):
    """Lion (arXiv 2302.06675): a step is lr·(sign(β₁m + (1 − β₁)g) + `weight_decay`·X).

    Then m ← β₂m + (1 − β₂)g. Predictions come from real runs, and report γ = d·lr.

    Args:
        lr: The step size.
        betas: β₁ and β₂.
        weight_decay: It is decoupled, as in `AdamW`.
        schedule: As for `SGD`.
    """

    lr: float = 1e-4
    betas: Annotated[tuple[float, float], adam.checked_betas] = (0.9, 0.99)
    weight_decay: checks.NonNegative = 0.0

    def _unscheduled(self, d: int) -> Rule:
        return LionUpdate(Constant(d * self.lr), *self.betas, self.weight_decay)


class LionUpdate(Update):
    beta1: float
    beta2: float
    weight_decay: float

    def start(self) -> dict[str, float]:
        return {"average": 0.0}

    def step(self, now: Any, memory: Any, direction: float) -> float:
        mixed = self.beta1 * memory.average + (1 - self.beta1) * direction
        memory.average = self.beta2 * memory.average + (1 - self.beta2) * direction
        return float(np.sign(mixed) + self.weight_decay * now.weight)


class DANA(Optimiser):
    """DANA (arXiv 2505.16098), in steps, whose scaling steepens a compute-optimal frontier.

    At step k, y ← y·k/(k + δ) + g, and then X ← X − lr·(g + strength·(1 + k/δ)^(−κ)·y). So in the
    paper's symbols γ₁ = 1 and γ₂ = lr, and γ₃ starts at strength·lr. Results report γ = d·lr.

    Args:
        lr: The step size.
        kappa: κ₃. For DANA-decaying, it is 1 over the problem's `eigenvalue_exponent`, and any less
            diverges at large d. For DANA-constant it is 0, and `strength` must be of order 1/d.
        strength: The first γ₃/γ₂.
        delta: δ, in steps.
        schedule: As for `SGD`.
    """

    _: dataclasses.KW_ONLY
    kappa: checks.NonNegative
    strength: checks.NonNegative = 0.25
    delta: checks.Positive = 8.0

    def _unscheduled(self, d: int) -> Rule:
        ours = {"theta": self.delta, "tau": self.delta / d, "decay": self.kappa}
        return momentum.DANA(Constant(d * self.lr), d * self.strength, **ours)


def optimiser_in(rule: Rule) -> Optimiser | None:
    """The optimiser inside any wrappers."""
    return core if isinstance(core := rule._core(), Optimiser) else None


def _per_step(momentum: object, d: int) -> float | InSteps:
    return momentum if isinstance(momentum, float) else InSteps(momentum, d)


def _is_zero(momentum: object) -> bool:
    return isinstance(momentum, float) and not momentum


def _with_decay(rule: Rule, strength: float) -> Rule:
    return WeightDecay(rule, strength) if strength else rule
