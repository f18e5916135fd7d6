"""The idealised Polyak step."""

from typing import Any

from highline.algorithms.rules.base import Quantities, Rule


class Polyak(Rule):
    """γ = ⟨X − X*, ∇R⟩ / (m·I), never below 0: the steepest fall of ‖X − X*‖².

    It is idealised: a run computes it from the population quantities at its current X, not from
    the sample. At an exact optimum without noise, the rate is 0.
    """

    def rate(self, now: Quantities, memory: Any) -> float:
        if now.squared_slope == 0 or now.alignment <= 0:
            return 0.0
        return now.alignment / now.squared_slope / now.mean_eigenvalue
