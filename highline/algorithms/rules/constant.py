"""A constant learning rate."""

from typing import Any

from highline.algorithms.rules.base import Quantities, Rule
from highline.base import checks


class FixedRate(Rule):
    """A rule whose rate is its setting `gamma`."""

    gamma: checks.NonNegative

    def rate(self, now: Quantities, memory: Any) -> float:
        return self.gamma


class Constant(FixedRate):
    """γ = `gamma`. On least squares at large d, it converges exactly when γ < 2B/m.

    Here B is the batch size, and m = Tr K / d. `asymptotics` gives the threshold at a finite d.

    Args:
        gamma: The rate, at least 0. In the usual units, the step size is γ/d.
    """
