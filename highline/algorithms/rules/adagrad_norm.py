"""AdaGrad-Norm."""

import math
from typing import Annotated, Any, TypeAlias

from highline.algorithms.rules.base import Quantities, Rule
from highline.base import checks


def _checked_denominator(name: str, value: object) -> float:
    if checks.number(name, value) == 0:
        raise ValueError(
            f"{name} must be above 0, but got 0: the first steps would be unbounded, and the "
            "curves would have no limit as d grows"
        )
    checks.number(name, value, above=0)
    return checks.number(name, value, at_least=1e-75, at_most=1e75)


# The first denominator of an adaptive rule: positive, and safe to square.
Denominator: TypeAlias = Annotated[float, _checked_denominator]


class AdaGradNorm(Rule):
    """γ = η / √(b² + ∫G), where G = ‖f′a‖²/d.

    In the usual units, X ← X − η∇f/b_k with b_k² = b_(k−1)² + ‖∇f‖², this has the same η and
    b₀ = b·d.

    Args:
        eta: The scale η.
        b: The first denominator. It must be positive: with b = 0, ∫γ²G diverges at t = 0 and no
            limit independent of d exists.
    """

    eta: checks.Positive = 1.0
    b: Denominator = 1.0

    def start(self) -> dict[str, float]:
        return {"total": self.b**2}

    def rate(self, now: Quantities, memory: Any) -> float:
        return self.eta / math.sqrt(memory.total)

    def drift(self, now: Quantities, memory: Any, rate: float, change: Any) -> None:
        change.total = now.squared_gradient
