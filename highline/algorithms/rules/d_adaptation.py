"""D-Adaptation."""

import math
from typing import Any

from highline.algorithms.rules.base import Quantities
from highline.algorithms.rules.dog import DoG


class DAdaptation(DoG):
    """γ = max(r₀, the largest q so far) / √(b² + ∫G), q = (‖X − X₀‖² − ∫γ²G) / (2‖X − X₀‖).

    The rule is from Defazio and Mishchenko (arXiv 2301.07733), with an AdaGrad-Norm denominator:
    the variant that divides by the first gradient's norm does not concentrate. Its limit was
    derived for this library and checked numerically, not proved.

    Args:
        radius: r₀, the first lower bound on the distance to the optimum.
        b: The first denominator, positive.
    """

    def start(self) -> dict[str, float]:
        return {"total": self.b**2, "squared_steps": 0.0}

    def watch(self, now: Quantities, memory: Any) -> float:
        if now.squared_travel <= 0:
            return self.radius
        bound = (now.squared_travel - memory.squared_steps) / (2 * math.sqrt(now.squared_travel))
        return float(max(bound, self.radius))

    def drift(self, now: Quantities, memory: Any, rate: float, change: Any) -> None:
        change.total = now.squared_gradient
        change.squared_steps = rate**2 * now.squared_gradient
