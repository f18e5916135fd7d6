"""A rough stand-in for Adam and its relatives, with one scale for all the coordinates.

Suppose that each coordinate's mean squared gradient is one number times its K_ii. Then, on features
divided by K_ii^(1/4), these rules are momentum with a scalar rate.
"""

import math
from typing import Any, NamedTuple

from highline.algorithms.rules.base import Quantities, Rule
from highline.algorithms.updates.adam import LEAST_EPS, InOurUnits, RunningAverages, RunningTotal
from highline.algorithms.updates.momentum import Momentum


class SharedScale(Rule):
    """γ/(√v + ε), where a step sets v to β₂·v + share·G/m, with G and m those of one output."""

    gamma: float
    beta1: float  # for the correction alone
    beta2: float
    share: float
    eps: float
    corrected: bool
    dimension: float

    def start(self) -> dict[str, float]:
        return {"square": 0.0}

    def rate(self, now: Quantities, memory: Any) -> float:
        square, size = memory.square / now.mean_eigenvalue, self.gamma
        if self.corrected:
            step = now.t * self.dimension + 1
            square, size = square / (1 - self.beta2**step), size / (1 - self.beta1**step)
        return size / (math.sqrt(square) + max(self.eps / now.mean_eigenvalue, LEAST_EPS))

    def drift(self, now: Quantities, memory: Any, rate: float, change: Any) -> None:
        added = self.share * now.squared_gradient - (1 - self.beta2) * memory.square
        change.square = self.dimension * added


class StandIn(NamedTuple):
    rule: Rule  # without the schedule
    gamma: float  # the real rule's
    weight_decay: float  # decoupled, so it goes with that γ
    first_step: float = 1.0  # how far the first step moves each coordinate, over γ/d


def stand_in_for(rule: Rule, d: int, outputs: int) -> StandIn | None:
    """`None` unless the rule is Adam, RMSprop or AdaGrad from 0, with at most a schedule."""
    core, (update, *others) = rule._core(), rule._updates(1)
    if others or not isinstance(core, InOurUnits) or type(core).rate is not InOurUnits.rate:
        return None
    if isinstance(update, RunningTotal) and not update.b:
        scale = SharedScale(core.gamma, 0.0, 1.0, 1 / (d * outputs), update.eps, False, d)
        return StandIn(scale, core.gamma, 0.0)
    if not isinstance(update, RunningAverages):
        return None
    beta1, beta2, share = update.beta1, update.beta2, (1 - update.beta2) / outputs
    scale = SharedScale(core.gamma, beta1, beta2, share, update.eps, update.corrected, d)
    first_step = 1.0 if update.corrected else (1 - beta2) ** -0.5
    return StandIn(Momentum(scale, d * (1 - beta1)), core.gamma, update.weight_decay, first_step)
