"""A loss in the form that both engines call."""

import math
from typing import NamedTuple

from highline.base.arrays import Floats
from highline.jit.decorators import inlined, jit, outlined
from highline.jit.plugins import call
from highline.models.base import Moments, Sample


class Averages(NamedTuple):
    """A loss's Gaussian averages at one X. ∇R = K(curvature·(X − X*) + mismatch·X*)."""

    risk: float
    excess_risk: float
    curvature: float  # A
    mismatch: float  # A − C
    squared_slope: float  # I


class CompiledLoss(NamedTuple):
    """Addresses of a loss's plug-ins, and what is known of it on one problem."""

    settings: Floats
    grid: Floats
    scratch: Floats  # not to be shared between threads. It ends with the last average's nodes.
    derivative: int = 0
    averages: int = 0
    b22: float = 0.0
    noise_variance: float = 0.0
    least_squares: bool = False
    reads_uniform: bool = False
    residual_only: bool = False  # f depends on x and x* through x − x* alone
    additive: bool = False  # f depends on x − x* − ε alone
    minimum: float = 0.0
    # A at X*, if every sample's gradient vanishes there, so that X can converge exponentially.
    exact_fit_curvature: float = 0.0
    # Closer to X* than this, in the norm of K, rounding would swamp direct averages.
    near_radius: float = 0.0
    even: bool = False  # whether C = 0 wherever B₁₂ = 0, so that the equations stay there
    rests_at_origin: bool = False  # whether every sample's gradient vanishes at X = 0


@jit
def moments_at(loss: CompiledLoss, variance: float, cross: float) -> Moments:
    """The law of (x, x*, ε), given E (x − x*)² and E (x − x*)·x*."""
    b22 = loss.b22
    b11 = max(b22 + 2 * cross + variance, 0.0)
    return Moments(b11, b22 + cross, b22, variance, cross, loss.noise_variance)


@jit
def label_draw(loss: CompiledLoss, z: float) -> float:
    """A sample's `uniform`, from a standard normal."""
    return math.erfc(-z / math.sqrt(2)) / 2 if loss.reads_uniform else 0.5


@jit
def slope_at(loss: CompiledLoss, residual: float, target: float, noise: float, z: float) -> float:
    """f′ for one sample. `z` is a standard normal, for a loss that draws its label."""
    return slope_given(loss, residual, target, noise, label_draw(loss, z))


@inlined
def slope_given(
    loss: CompiledLoss, residual: float, target: float, noise: float, uniform: float
) -> float:
    if loss.least_squares:
        return residual - noise
    for i, value in enumerate(Sample(target + residual, target, residual, noise, uniform)):
        loss.scratch[i] = value
    return float(call(loss.derivative, loss.settings, loss.scratch, loss.grid, loss.grid, 0.0))


@jit
def averages_at(loss: CompiledLoss, variance: float, cross: float) -> Averages:
    """The averages, given E (x − x*)² and E (x − x*)·x*."""
    if loss.least_squares:
        total = variance + loss.noise_variance
        return Averages(total / 2, variance / 2, 1.0, 0.0, total)
    if variance >= loss.near_radius**2 or loss.near_radius == 0:
        return _direct(loss, max(variance, 0.0), cross)
    return _near_optimum(loss, math.sqrt(max(variance, 0.0)), cross)


@jit
def _direct(loss: CompiledLoss, variance: float, cross: float) -> Averages:
    """The averages as the plug-in gives them."""
    law = moments_at(loss, variance, cross)
    if loss.additive:
        variance += loss.noise_variance
        law = Moments(variance, 0.0, 0.0, variance, 0.0, 0.0)
    elif loss.residual_only:
        law = Moments(variance, 0.0, 0.0, variance, 0.0, loss.noise_variance)
    return _from_plugin(loss, law, 1.0)


@outlined
def averages_about(loss: CompiledLoss, reference: float, variance: float, cross: float) -> Averages:
    """The averages, given E (x − r·x*)² and E (x − r·x*)·x* for a reference r of 1 or 0.

    The mismatch is r·A − C. With r = 0, a small X keeps its digits, and an invariant set is kept.
    """
    if reference:
        return averages_at(loss, variance, cross)
    b11, b22 = max(variance, 0.0), loss.b22
    law = Moments(b11, cross, b22, b11 - 2 * cross + b22, cross - b22, loss.noise_variance)
    risk, excess, curvature, mismatch, squared_slope = _from_plugin(loss, law, 0.0)
    mismatch = 0.0 if cross == 0 and loss.even else mismatch
    squared_slope = 0.0 if b11 == 0 and loss.rests_at_origin else squared_slope
    return Averages(risk, excess, curvature, mismatch, squared_slope)


@jit
def _from_plugin(loss: CompiledLoss, law: Moments, reference: float) -> Averages:
    out = loss.scratch
    out[-1] = call(loss.averages, loss.settings, law, loss.grid, out, reference)
    return Averages(out[0], out[0] - loss.minimum, out[1], out[2], out[3])


@jit
def _near_optimum(loss: CompiledLoss, distance: float, cross: float) -> Averages:
    """Interpolate along the line through X* and X, from four points that rounding leaves intact.

    At τ radii from X*, the functions A, (A − C)/τ, I/τ² and (R − R*)/τ² are smooth through τ = 0.
    So the averages keep their relative accuracy however small τ is, and so do rates like Polyak's.
    """
    radius = loss.near_radius
    direction = cross / distance if distance > 0 else 0.0
    tau = distance / radius
    nodes = (-2.0, -1.0, 1.0, 2.0)
    excess = curvature = mismatch = squared_slope = 0.0
    for node in nodes:
        weight = 1.0
        for other in nodes:
            if other != node:
                weight *= (tau - other) / (node - other)
        far = _direct(loss, (node * radius) ** 2, node * radius * direction)
        ratio = tau / node
        curvature += weight * far.curvature
        mismatch += weight * ratio * far.mismatch
        excess += weight * ratio**2 * far.excess_risk
        squared_slope += weight * ratio**2 * far.squared_slope
    return Averages(loss.minimum + excess, excess, curvature, mismatch, squared_slope)
