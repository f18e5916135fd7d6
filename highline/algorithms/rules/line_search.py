"""The idealised exact line search."""

import math
from typing import Any

from highline.algorithms.rules.base import Quantities, Rule

# The rate grows as 1/A, so a solve stalls before A reaches 0.
NEARLY_FLAT = 1e-3


class LineSearch(Rule):
    """γ = ‖∇R‖² / (A·m₂·I): the steepest fall of the risk.

    It is idealised, as `Polyak` is, and does not exist where A ≤ 0. It follows Table 2 of
    arXiv 2405.19585, whose equation 92 is off by a factor of 2.
    """

    def rate(self, now: Quantities, memory: Any) -> float:
        if now.curvature <= 0:
            return math.nan
        if now.squared_slope == 0:
            return 0.0
        gain = now.squared_risk_gradient / now.squared_slope
        return gain / now.curvature / now.mean_squared_eigenvalue

    def _limitation(self, now: Quantities) -> str | None:
        if now.curvature > NEARLY_FLAT:
            return None
        return (
            "line search exists only while the curvature A = E ∂²f/∂x² is above 0, and here "
            f"A = {now.curvature:.3g}"
        )
