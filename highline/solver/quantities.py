"""What a rule sees of the mean run. Every solver builds its `Quantities` here."""

import math
from typing import NamedTuple

from highline.algorithms.rules.base import Quantities
from highline.jit.decorators import inlined
from highline.models.compiled import Averages


class Facts(NamedTuple):
    """What stays the same during a run."""

    mean: float  # m
    mean_square: float  # m₂
    batch_size: float
    step_time: float = 0.0  # h: 1/d for real steps, and 0 in the limit
    # Only a loss other than least squares needs these:
    signal: float = 0.0  # X*ᵀKX*
    signal_gradient: float = 0.0  # X*ᵀK²X*
    reference: float = 1.0  # r


class Sums(NamedTuple):
    """Means at the point Y where the gradient is taken, or NaN if unknown. E is Y − r·X*."""

    variance: float  # EᵀKE
    cross: float  # EᵀKX*, which may be given as 0 for least squares
    gradient: float  # EᵀK²E
    cross_gradient: float  # EᵀK²X*
    distance: float  # ‖Y − X*‖²
    travel: float  # ‖Y − X₀‖²


@inlined
def in_batches(facts: Facts, size: float) -> Facts:
    mean, mean_square, h = facts.mean, facts.mean_square, facts.step_time
    return Facts(mean, mean_square, size, h, facts.signal, facts.signal_gradient, facts.reference)


@inlined
def quantities_of(t: float, facts: Facts, sums: Sums, averages: Averages) -> Quantities:
    """The peak is left for the caller."""
    # ∇R = K·(curvature·E + mismatch·X*), and Y − X* = E + offset·X*.
    curvature, mismatch, offset = averages.curvature, averages.mismatch, facts.reference - 1
    alignment = curvature * (sums.variance + offset * sums.cross)
    alignment += mismatch * (sums.cross + offset * facts.signal)
    gradient = squared_risk_gradient(facts, sums, averages)
    squared_sample = facts.mean / facts.batch_size
    if facts.step_time and gradient > 0:  # A real step's G has a part from the mean gradient.
        share = facts.step_time * (1 + 1 / facts.batch_size)
        squared_sample += share * gradient / averages.squared_slope
    return Quantities(
        t=t,
        squared_gradient=squared_sample * averages.squared_slope,
        squared_sample=squared_sample,
        risk=averages.risk,
        excess_risk=max(averages.excess_risk, 0.0),
        squared_risk_gradient=gradient,
        alignment=alignment,
        squared_distance=sums.distance,
        squared_travel=0.0 if sums.travel < 0 else sums.travel,
        curvature=curvature,
        squared_slope=averages.squared_slope / facts.batch_size,
        mean_eigenvalue=facts.mean,
        mean_squared_eigenvalue=facts.mean_square,
        peak=math.nan,
    )


@inlined
def squared_risk_gradient(facts: Facts, sums: Sums, averages: Averages) -> float:
    curvature, mismatch = averages.curvature, averages.mismatch
    total = curvature * curvature * sums.gradient
    if not mismatch:
        return total
    total += mismatch * (2 * curvature * sums.cross_gradient + mismatch * facts.signal_gradient)
    return 0.0 if total < 0 else total
