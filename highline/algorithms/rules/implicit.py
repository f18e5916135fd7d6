"""The implicit (proximal) step."""

from typing import Any

from highline.algorithms.rules.base import Quantities, Rule
from highline.base import checks


class Implicit(Rule):
    """The implicit rule for a `Problem`: X⁺ = X − (γ/d)∇f(X⁺), which is stable for every γ.

    On least squares it is an ordinary step at the rate γ / (1 + γ‖a‖²/d), and that effective rate
    is the one reported. This is the library's own formulation of a stochastic proximal step.

    Args:
        gamma: The nominal rate γ, at least 0.
    """

    gamma: checks.NonNegative

    _least_squares_only = "no other loss has an implicit step in closed form"

    def rate(self, now: Quantities, memory: Any) -> float:
        return self.gamma / (1 + self.gamma * now.squared_sample)
