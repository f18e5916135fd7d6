"""A compiled loss, called from Python."""

from typing import TypeAlias

from highline.base.arrays import Floats
from highline.jit.decorators import kernel
from highline.models.compiled import Averages, CompiledLoss, averages_at, slope_at

# E (x − x*)² and E (x − x*)·x*: all that a loss needs to know of X.
State: TypeAlias = tuple[float, float]


def evaluate_averages(loss: CompiledLoss, variance: float, cross: float) -> Averages:
    return Averages(*_averages(loss, variance, cross))


@kernel
def _averages(loss: CompiledLoss, variance: float, cross: float) -> tuple[float, ...]:
    return averages_at(loss, variance, cross)[:]


@kernel
def evaluate_slopes(loss: CompiledLoss, residuals: Floats, slopes: Floats) -> None:
    """f′ at each residual, with no noise and x* = 0."""
    for i in range(len(residuals)):
        slopes[i] = slope_at(loss, residuals[i], 0.0, 0.0, 0.0)
