"""AdaGrad-Norm."""

import math
from typing import Any

from highline.algorithms.rules.base import Quantities, Rule
from highline.base import checks


class AdaGradNorm(Rule):
    """γ = η / √(b² + ∫G), where G = ‖f′a‖²/d.

    In the usual units, X ← X − η∇f/b_k with b_k² = b_(k−1)² + ‖∇f‖², this has the same η and
    b₀ = b·d.

    Args:
        eta: The scale η.
        b: The first denominator. It must be positive: with b = 0, ∫γ²G diverges at t = 0 and no
            limit independent of d exists.
    """

    eta: float = 1.0
    b: float = 1.0

    def __post_init__(self) -> None:
        self._set(eta=checks.number("eta", self.eta, above=0), b=checked_b(self.b))

    def start(self) -> dict[str, float]:
        return {"total": self.b**2}

    def rate(self, now: Quantities, memory: Any) -> float:
        return self.eta / math.sqrt(memory.total)

    def drift(self, now: Quantities, memory: Any, rate: float, change: Any) -> None:
        change.total = now.squared_gradient


def checked_b(b: object) -> float:
    """The first denominator of an adaptive rule: positive, and safe to square."""
    if checks.number("b", b) == 0:
        raise ValueError(
            "b must be above 0, but got 0: the first steps would be unbounded, and the curves "
            "would have no limit as d grows"
        )
    checks.number("b", b, above=0)
    return checks.number("b", b, at_least=1e-75, at_most=1e75)
