"""Optimisers with the names, the defaults and the units of `torch.optim`."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.schedules import InSteps, Scaled
from highline.algorithms.rules.shapes import InverseTime
from highline.algorithms.updates import adam
from highline.algorithms.updates.momentum import Momentum
from highline.algorithms.updates.weight_decay import WeightDecay
from highline.base import checks


class Optimiser(Rule):
    """A change of units, from PyTorch's to ours. It needs the problem's dimension."""

    lr: float = 1e-3
    schedule: Callable[[Any], float] | None = dataclasses.field(default=None, kw_only=True)

    _shows_defaults = False

    def __post_init__(self) -> None:
        self._require_non_negative("lr")
        if self.schedule is not None:
            checks.function("schedule", self.schedule)

    def _require_non_negative(self, *names: str) -> None:
        self._set(**{name: checks.number(name, getattr(self, name), at_least=0) for name in names})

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

    def __repr__(self) -> str:
        return f"optim.{super().__repr__()}"


class SGD(Optimiser):
    """`torch.optim.SGD`. Results report γ = d·lr/(1 − momentum) as their `learning_rate`.

    Args:
        lr: The step size.
        momentum: The share of the last direction that a step keeps, in [0, 1).
        nesterov: Whether to use Nesterov's momentum.
        weight_decay: The multiple of the weights that is added to the gradient.
        schedule: A factor on `lr`, as a function of the number of steps taken, as in `LambdaLR`.
    """

    momentum: float = 0.0
    _: dataclasses.KW_ONLY
    nesterov: bool = False
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(
            momentum=checks.number("momentum", self.momentum, at_least=0, below=1),
            nesterov=checks.flag("nesterov", self.nesterov),
            weight_decay=checks.number("weight_decay", self.weight_decay, at_least=0),
        )
        if self.nesterov and not self.momentum:
            raise ValueError("nesterov needs a momentum above 0, as it does in PyTorch")

    def _unscheduled(self, d: int) -> Rule:
        rule: Rule = Constant(d * self.lr / (1 - self.momentum))
        if self.momentum:
            rule = Momentum(rule, d * (1 - self.momentum), nesterov=self.nesterov)
        return _with_decay(rule, self.weight_decay)


class Adam(Optimiser):
    """`torch.optim.Adam`, without AMSGrad. Results report γ = d·lr as their `learning_rate`.

    Args:
        lr: The step size.
        betas: The shares of the running averages of g and of g² that a step keeps.
        eps: What is added to the denominator.
        weight_decay: The multiple of the weights that is added to the gradient.
        schedule: As for `SGD`.
    """

    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(betas=adam.checked_betas(self.betas))
        self._require_non_negative("eps", "weight_decay")

    def _unscheduled(self, d: int) -> Rule:
        rule = adam.Adam(gamma=d * self.lr, betas=self.betas, eps=self.eps)
        return _with_decay(rule, self.weight_decay)


class AdamW(Adam):
    """`torch.optim.AdamW`. It is `Adam`, but a step multiplies X by 1 − lr·`weight_decay`."""

    weight_decay: float = 1e-2

    def _unscheduled(self, d: int) -> Rule:
        return adam.Adam(
            gamma=d * self.lr, betas=self.betas, eps=self.eps, weight_decay=self.weight_decay
        )


class RMSprop(Optimiser):
    """`torch.optim.RMSprop`, without momentum or centring. Results report γ = d·lr.

    Args:
        lr: The step size.
        alpha: The share of the running average of g² that a step keeps, in [0, 1).
        eps: What is added to the denominator.
        weight_decay: The multiple of the weights that is added to the gradient.
        schedule: As for `SGD`.
    """

    lr: float = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(alpha=checks.number("alpha", self.alpha, at_least=0, below=1))
        self._require_non_negative("eps", "weight_decay")

    def _unscheduled(self, d: int) -> Rule:
        rule = adam.RMSprop(gamma=d * self.lr, beta=self.alpha, eps=self.eps)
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
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_non_negative("lr_decay", "weight_decay", "initial_accumulator_value", "eps")

    def _unscheduled(self, d: int) -> Rule:
        root, b = math.sqrt(d), math.sqrt(self.initial_accumulator_value / d)
        plain = adam.AdaGrad(gamma=root * self.lr, b=b, eps=self.eps / root)
        rule = _with_decay(plain, self.weight_decay)
        return Scaled(rule, InverseTime(d * self.lr_decay)) if self.lr_decay else rule


def _with_decay(rule: Rule, strength: float) -> Rule:
    return WeightDecay(rule, strength) if strength else rule
