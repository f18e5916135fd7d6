"""A compiled loss, called from Python."""

from typing import TypeAlias

from highline.base.arrays import Floats
from highline.jit.decorators import kernel
from highline.models.compiled import Averages, CompiledLoss, averages_at, direct_averages, slope_at

# E (x − x*)² and E (x − x*)·x*: all that a loss needs to know of X.
State: TypeAlias = tuple[float, float]


def evaluate_directly(loss: CompiledLoss, variance: float, cross: float) -> tuple[Averages, float]:
    fields, nodes = _directly(loss, variance, cross)
    return Averages(*fields), nodes


def evaluate_averages(loss: CompiledLoss, variance: float, cross: float) -> Averages:
    return Averages(*_averages(loss, variance, cross))


@kernel
def _directly(loss: CompiledLoss, variance: float, cross: float) -> tuple[tuple[float, ...], float]:
    averages, nodes = direct_averages(loss, variance, cross)
    return averages[:], nodes


@kernel
def _averages(loss: CompiledLoss, variance: float, cross: float) -> tuple[float, ...]:
    return averages_at(loss, variance, cross)[:]


@kernel
def evaluate_slopes(loss: CompiledLoss, residuals: Floats, slopes: Floats) -> None:
    """f′ at each residual, with no noise and x* = 0."""
    for i in range(len(residuals)):
        slopes[i] = slope_at(loss, residuals[i], 0.0, 0.0, 0.0)
