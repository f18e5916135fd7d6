"""The terms that long-time laws are made of."""

import math

import numpy as np

from highline.base.arrays import Floats
from highline.base.frozen import Frozen


class PowerTerm(Frozen):
    """scale·(t + shift)^power·(ln t)^logs, which multiplies, divides and takes powers.

    The scale is kept as its logarithm, since a constant such as Γ(κ) can overflow in a law whose
    values do not. So is the shift.
    """

    log_scale: float = 0.0
    power: float = 0.0
    logs: float = 0.0
    log_shift: float = -math.inf

    def __init__(
        self,
        log_scale: float = 0.0,
        power: float = 0.0,
        logs: float = 0.0,
        log_shift: float = -math.inf,
    ) -> None:
        # A phase diagram makes a dozen for each cell, and a dataclass takes three times as long.
        vars(self).update(log_scale=log_scale, power=power, logs=logs, log_shift=log_shift)

    def __mul__(self, other: "PowerTerm | float") -> "PowerTerm":
        if not isinstance(other, PowerTerm):
            log_factor = math.log(other) if other else -math.inf
            return PowerTerm(self.log_scale + log_factor, self.power, self.logs, self.log_shift)
        return PowerTerm(
            self.log_scale + other.log_scale,
            self.power + other.power,
            self.logs + other.logs,
            max(self.log_shift, other.log_shift),
        )

    __rmul__ = __mul__

    def __truediv__(self, other: "PowerTerm | float") -> "PowerTerm":
        return self * (other if isinstance(other, PowerTerm) else ONE * other) ** -1

    def __pow__(self, exponent: float) -> "PowerTerm":
        return PowerTerm(
            exponent * self.log_scale, exponent * self.power, exponent * self.logs, self.log_shift
        )

    def derivative(self) -> "PowerTerm":
        """The leading term of the derivative of a term that grows as a power."""
        return self.power * self / TIME

    def time_at(self, value: float) -> float:
        """The t at which a plain power, without its shift, takes this positive value."""
        return exp((math.log(value) - self.log_scale) / self.power)

    def limit(self) -> float:
        """The value as t → ∞ of a term that does not grow."""
        return 0.0 if self.power or self.logs else exp(self.log_scale)

    def at(self, t: Floats) -> Floats:
        log_value = self.log_scale + self.power * np.logaddexp(np.log(t), self.log_shift)
        if self.logs:
            log_value += self.logs * np.log(np.log(t))
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(log_value))

    def __repr__(self) -> str:
        base = "t" if self.log_shift == -math.inf else f"(t + {exp(self.log_shift):.6g})"
        factors = (base, self.power), ("(ln t)", self.logs)
        shown = [name if p == 1 else f"{name}^({p:.6g})" for name, p in factors if p]
        return "·".join([f"{exp(self.log_scale):.6g}", *shown])


ONE = PowerTerm()
TIME = PowerTerm(power=1.0)
LOG_TIME = PowerTerm(logs=1.0)


def exp(x: float) -> float:
    """Like `math.exp`, but `inf` on overflow."""
    try:
        return math.exp(x)
    except OverflowError:
        return math.inf
