"""Distance over gradients."""

import math
from typing import Any

from highline.algorithms.rules.adagrad_norm import Denominator
from highline.algorithms.rules.base import Quantities, Rule
from highline.base import checks


class DoG(Rule):
    """γ = max(r₀, the largest ‖X − X₀‖ so far) / √(b² + ∫G).

    The rule is from Ivgi, Hinder and Carmon (arXiv 2302.12022). Its limit was derived for this
    library and checked numerically, not proved.

    Args:
        radius: r₀, the first guess at the distance to the optimum.
        b: The first denominator, positive.
    """

    radius: checks.Positive = 0.01
    b: Denominator = 1.0

    def start(self) -> dict[str, float]:
        return {"total": self.b**2}

    def watch(self, now: Quantities, memory: Any) -> float:
        return math.sqrt(max(now.squared_travel, self.radius**2))

    def rate(self, now: Quantities, memory: Any) -> float:
        return now.peak / math.sqrt(memory.total)

    def drift(self, now: Quantities, memory: Any, rate: float, change: Any) -> None:
        change.total = now.squared_gradient
