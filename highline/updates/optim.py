"""Optimisers with the names, the defaults and the units of `torch.optim`."""

import dataclasses
from collections.abc import Callable
from typing import Any

from highline import checks
from highline.rules.base import Rule
from highline.rules.constant import Constant
from highline.rules.schedules import InSteps, Scaled
from highline.updates.momentum import Momentum
from highline.updates.weight_decay import WeightDecay


class Optimiser(Rule):
    """A change of units, from PyTorch's to ours. It needs the problem's dimension."""

    lr: float
    schedule: Callable[[Any], float] | None = dataclasses.field(default=None, kw_only=True)

    _shows_defaults = False

    def __post_init__(self) -> None:
        self._set(lr=checks.number("lr", self.lr, at_least=0))
        if self.schedule is not None:
            checks.function("schedule", self.schedule)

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
        return WeightDecay(rule, self.weight_decay) if self.weight_decay else rule
