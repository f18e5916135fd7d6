"""RMSprop-Norm."""

import math
from typing import Any

from highline.algorithms.rules.adagrad_norm import Denominator
from highline.algorithms.rules.base import Quantities, Rule
from highline.base import checks

# With no gradient at all, M stops at this share of b², or the rate would overflow.
LEAST_SHARE = 1e-24


class RMSpropNorm(Rule):
    """γ = η / √M, where M′ = G − αM and M(0) = b² (equation 18 of arXiv 2405.19585).

    Without noise it does not converge: γ rises to the edge of stability, 2/m. Started at an
    exact optimum, X never moves, and γ stops rising at 1e12·η/b.

    Args:
        eta: The scale η.
        b: The first denominator, positive.
        forgetting_rate: α, per unit of t. One step multiplies M by 1 − α/d.
    """

    eta: checks.Positive = 1.0
    b: Denominator = 1.0
    forgetting_rate: checks.NonNegative = 1.0

    def start(self) -> dict[str, float]:
        return {"average": self.b**2}

    def rate(self, now: Quantities, memory: Any) -> float:
        return self.eta / math.sqrt(memory.average)

    def drift(self, now: Quantities, memory: Any, rate: float, change: Any) -> None:
        least = LEAST_SHARE * self.b**2 if now.squared_gradient == 0 else 0.0
        change.average = now.squared_gradient - self.forgetting_rate * (memory.average - least)

    def _limitation(self, now: Quantities) -> str | None:
        if now.squared_sample == now.mean_eigenvalue:  # as in the equations
            return None
        return "in a run, forgetting_rate must be below d, or M turns negative"
