"""The small, nonlinear part of the equations, through which the modes meet.

It maps a few sums over the modes, and the rule's memory, to the four coefficients that every mode
shares. The loss and the rule enter here and nowhere else.

The modes are stored divided by e^ℓ. Where X converges exponentially, ℓ is steered so that they
stay of order 1: the solve then reaches a fixed point, and takes ever longer steps.
"""

import math
from typing import NamedTuple

from highline.arrays import Floats
from highline.compilation.jit import jit
from highline.losses.compiled import CompiledLoss, averages_at
from highline.rules.base import Quantities
from highline.rules.compiled import PEAK, CompiledRule, drift_of, rate_of, show, watched_by

# Inputs. With E = X − X*, the sums are EᵀKE, EᵀK²E, EᵀE, EᵀKX*, EᵀK²X* and ‖X − X₀‖².
VARIANCE, GRADIENT, DISTANCE, CROSS, CROSS_GRADIENT, TRAVEL = range(6)
SUMS = 6
# The scalar unknowns follow: u = ∫drag, ℓ, and the rule's memory.
ELAPSED, LOG_SCALE, MEMORY = range(SUMS, SUMS + 3)

# Outputs: the modes' coefficients, then values whose accuracy is watched, then the scalars' slopes.
DRAG, SHIFT, PULL, HEAT, RATE, EXCESS, WATCHED = range(7)
COEFFICIENTS = 4
PROBES = 3
SLOPE_OFFSET = COEFFICIENTS + PROBES - SUMS  # from a scalar's input to its slope's output


class Coupling(NamedTuple):
    """The constants of the small part."""

    rule: CompiledRule
    loss: CompiledLoss
    now: Floats  # scratch, which holds what the rule last saw
    mean: float  # m
    mean_square: float  # m₂
    signal_gradient: float  # X*ᵀK²X*
    frozen_distance: float
    # ℓ′ = steering·γ·log(EᵀKE / reference), in the stored scale.
    steering: float
    reference: float
    # Rules see no smaller scale than this, so that their ratios survive underflow.
    least_log_scale: float
    # For a coordinate-wise rule: c₁, c₂ and the weight decay. Otherwise, all 0.
    response: float
    diffusion: float
    weight_decay: float


@jit
def couple(
    system: Coupling, t: float, factor: float, peak: float, inputs: Floats, outputs: Floats
) -> None:
    """Fill `outputs`. `factor` scales the rate; a `peak` of NaN follows the watched quantity."""
    log_scale = max(inputs[LOG_SCALE], system.least_log_scale)
    root = math.exp(log_scale / 2) if log_scale else 1.0
    scale = root * root
    variance, cross = scale * inputs[VARIANCE], root * inputs[CROSS]
    risk, excess, curvature, mismatch, squared_slope = averages_at(system.loss, variance, cross)

    gradient = curvature**2 * scale * inputs[GRADIENT]
    alignment = curvature * variance
    if mismatch:
        shared = 2 * curvature * root * inputs[CROSS_GRADIENT]
        gradient = max(gradient + mismatch * (shared + mismatch * system.signal_gradient), 0.0)
        alignment += mismatch * cross
    now, memory = system.now, inputs[MEMORY:]
    quantities = Quantities(
        t=t,
        squared_gradient=system.mean * squared_slope,
        squared_sample=system.mean,
        risk=risk,
        excess_risk=max(excess, 0.0),
        squared_risk_gradient=gradient,
        alignment=alignment,
        squared_distance=scale * inputs[DISTANCE] + system.frozen_distance,
        squared_travel=max(inputs[TRAVEL], 0.0),
        curvature=curvature,
        squared_slope=squared_slope,
        mean_eigenvalue=system.mean,
        mean_squared_eigenvalue=system.mean_square,
        peak=peak,
    )
    show(now, quantities)
    outputs[WATCHED] = watched_by(system.rule, now, memory) if system.rule.watch else 0.0
    if math.isnan(peak):
        now[PEAK] = outputs[WATCHED]
    own_rate = rate_of(system.rule, now, memory)
    outputs[RATE], outputs[EXCESS] = own_rate, excess
    # A NaN makes the step fail, and RATE keeps the evidence.
    rate = factor * own_rate if own_rate >= 0 else math.nan
    drift_of(system.rule, now, memory, rate, outputs[MEMORY + SLOPE_OFFSET :])

    steer = 0.0
    if system.steering:
        steer = system.steering * rate * math.log(inputs[VARIANCE] / system.reference)
    if system.response:
        moving = risk > 0  # An exact optimum has no gradient to normalise.
        outputs[DRAG] = rate * system.response / math.sqrt(2 * risk) if moving else 0.0
        outputs[SHIFT] = outputs[PULL] = rate * system.weight_decay
        outputs[HEAT] = system.diffusion * rate**2 if moving else 0.0
    else:
        outputs[DRAG], outputs[SHIFT] = rate * curvature, steer / 2
        outputs[PULL], outputs[HEAT] = rate * mismatch / root, rate**2 * (squared_slope / scale)
    outputs[ELAPSED + SLOPE_OFFSET], outputs[LOG_SCALE + SLOPE_OFFSET] = outputs[DRAG], steer
