"""How much an error in each unknown matters, relative to what the user gets."""

import math
from typing import NamedTuple

from highline.arrays import EPSILON, Array, Floats
from highline.compilation.jit import jit, vectorised
from highline.numerics.small_matrices import magnitude
from highline.solver.coupling import (
    COEFFICIENTS,
    ELAPSED,
    EXCESS,
    LOG_SCALE,
    MEMORY,
    PROBES,
    RATE,
    SLOPE_OFFSET,
    SUMS,
    VARIANCE,
)
from highline.solver.equations import Equations, dot, update_energy
from highline.solver.woodbury import Jacobian

# Sums are resolved relative to at least this, which keeps clear of subnormal numbers' rounding.
TINY = 1e-284
# A sum whose terms cancel is held to the tolerance relative to this share of their sizes.
CANCELLATION = 0.02
# The risk has underflowed once ℓ is below minus this.
UNDERFLOW = 800.0


class Tolerances(NamedTuple):
    """What a step must achieve, in relative terms."""

    step: float
    newton: float
    excess_floor: float  # an excess risk below this is held to an absolute tolerance
    signal: float  # X*ᵀKX*, the scale of the cross sums


@vectorised
def weigh_modes(
    equations: Equations, y: Array, inputs: Floats, tolerances: Tolerances, weights: Floats
) -> None:
    """Set weights so that Σ weights·|δy| bounds the relative error of every sum over the modes."""
    update_energy(equations, y)
    energy, count = equations.energy, len(equations.energy)
    # e^ℓ has the condition number |ℓ|, and nothing can be more accurate than that allows.
    slack = tolerances.step / (tolerances.step + 32 * EPSILON * abs(inputs[LOG_SCALE]))
    weights[:count] = 0.0
    for readout in equations.readouts:
        size = 0.0
        for j in range(count):
            size += magnitude(readout[j] * energy[j])
        unit = slack / (abs(dot(energy, readout)) + CANCELLATION * size + TINY)
        for j in range(count):
            weight = unit * magnitude(readout[j])
            weights[j] = weight if weight > weights[j] else weights[j]
    for j in range(count):
        weights[j] = weights[j] if weights[j] < 1 / TINY else 1 / TINY
    if not equations.transfer:
        return
    unit = slack / (math.sqrt(abs(inputs[VARIANCE]) * tolerances.signal) + TINY)
    for j in range(count):
        p, r = magnitude(y[count + j]), magnitude(y[2 * count + j])
        error, cross = magnitude(equations.error[j]), magnitude(equations.cross[j])
        signal = magnitude(equations.signal[j])
        weights[count + j] = min(2 * weights[j] * (error * p + cross * r) + unit * cross, 1 / TINY)
        weights[2 * count + j] = min(
            2 * weights[j] * (cross * p + signal * r) + unit * signal, 1 / TINY
        )


@jit
def weigh_rest(
    jacobian: Jacobian,
    inputs: Floats,
    outputs: Floats,
    h: float,
    tolerances: Tolerances,
    weights: Floats,
) -> None:
    """Set the weights of the scalars and of the probes, which follow the modes'."""
    weights[ELAPSED - SUMS] = 0.0  # The slowest modes already stand for it.
    weights[LOG_SCALE - SUMS] = 1 / (
        max(1.0, abs(inputs[LOG_SCALE]) / UNDERFLOW)
        + 256 * EPSILON * abs(inputs[LOG_SCALE]) / tolerances.step
    )
    for i in range(MEMORY, len(inputs)):
        # The slope gives a scale to a memory that passes through 0.
        swing = h * abs(outputs[i + SLOPE_OFFSET])
        weights[i - SUMS] = 1 / (abs(inputs[i]) + 0.1 * swing + TINY)
    for k in range(COEFFICIENTS, COEFFICIENTS + PROBES):
        rounding = 0.0
        for a in range(len(jacobian.active)):
            rounding += 256 * EPSILON * abs(jacobian.sensitivity[a, k])
        scale = abs(outputs[k]) + rounding / tolerances.step + TINY
        if k == EXCESS:
            scale += tolerances.excess_floor
        weights[len(inputs) - SUMS + k - RATE] = 1 / scale


@vectorised
def norm(weights: Floats, error: Array) -> float:
    total = 0.0
    for j in range(len(weights)):
        total += weights[j] * magnitude(error[j])
    return total
