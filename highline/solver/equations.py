"""The large, linear part of the equations: one set for each node λ of the quadrature.

Along an eigenvector, X − X* = p·(X₀ − X*) + r·X* + (noise of variance n/d), and

    p′ = −k·p,    r′ = −k·r − pull·ψ,    n′ = −2k·n + heat·ψ,    k = drag·φ + shift.

This transfer form never subtracts X* from X. For SGD, φ = ψ = λ; for coordinate-wise rules,
φ = √λ and ψ = 1. The state is n (times its weight), p, r, and then the scalars. On least squares,
r = 0 and p² obeys n's equation, so p and r are left out and n starts at the initial error.

Nodes may be complex, in which case every sum means its real part.
"""

import math
from typing import NamedTuple

from highline.arrays import Array, Floats
from highline.compilation.jit import jit, vectorised
from highline.numerics.small_matrices import scaled
from highline.solver.coupling import (
    CROSS,
    CROSS_GRADIENT,
    DISTANCE,
    DRAG,
    HEAT,
    LOG_SCALE,
    PULL,
    SHIFT,
    SLOPE_OFFSET,
    SUMS,
    TRAVEL,
)

# The rows of `Equations.bases`.
DECAY, SOURCE, HEATING = range(3)


class Equations(NamedTuple):
    """The constants of the large part. Each array has one column a node."""

    bases: Array  # φ, ψ, and ψ times the eigenvalues' weight
    error: Array  # the weights of (X₀ − X*)², (X₀ − X*)·X* and X*²
    cross: Array
    signal: Array
    # 1, λ, 1/λ, and q(λ)/λ for each statistic: these turn `energy` into the quadratic sums.
    readouts: Array
    energy: Array  # scratch: each node's part of EᵀKE
    transfer: bool  # whether p and r are in the state
    coupled_readouts: int  # how many of the readouts the coupling reads
    size: int  # of the modes' part of the state


@vectorised
def dot(a: Array, b: Array) -> float:
    """The real part of a·b, over the length of `a`."""
    total = 0.0
    for j in range(len(a)):
        total += (a[j] * b[j]).real
    return total


@vectorised
def update_energy(system: Equations, y: Array) -> None:
    """Set `system.energy` for the state `y`."""
    count, energy = len(system.energy), system.energy
    if not system.transfer:
        for j in range(count):
            energy[j] = y[j]
        return
    p, r = y[count:], y[2 * count :]
    error, cross, signal = system.error, system.cross, system.signal
    for j in range(count):
        mixed = 2 * cross[j] * p[j] + signal[j] * r[j]
        energy[j] = y[j] + error[j] * p[j] * p[j] + mixed * r[j]


@vectorised
def gather(system: Equations, y: Array, inputs: Floats) -> None:
    """Fill the coupling's inputs: the sums over the modes, then the scalars."""
    for i in range(SUMS, len(inputs)):
        inputs[i] = y[system.size + i - SUMS].real
    if system.transfer:
        update_energy(system, y)
    for k in range(system.coupled_readouts):
        inputs[k] = dot(system.readouts[k], system.energy if system.transfer else y)
    if not system.transfer:
        return
    count = len(system.energy)
    p, r, nodes, inverses = y[count:], y[2 * count :], system.readouts[1], system.readouts[DISTANCE]
    error, cross, signal = system.error, system.cross, system.signal
    root = math.exp(inputs[LOG_SCALE] / 2)
    aligned = aligned_gradient = travel = 0.0
    for j in range(count):
        part = cross[j] * p[j] + signal[j] * r[j]
        aligned += part.real
        aligned_gradient += (nodes[j] * part).real
        left, gained = root * p[j] - 1, root * r[j]
        moved = error[j] * left * left + (2 * cross[j] * left + signal[j] * gained) * gained
        travel += (inverses[j] * (moved + root * root * y[j])).real
    inputs[CROSS], inputs[CROSS_GRADIENT], inputs[TRAVEL] = aligned, aligned_gradient, travel


@vectorised
def slopes(system: Equations, y: Array, outputs: Floats, h: float, out: Array) -> None:
    """out = h·y′, given the coupling's outputs."""
    drag, shift = h * outputs[DRAG], h * outputs[SHIFT]
    pull, heat = h * outputs[PULL], h * outputs[HEAT]
    decay, source, heating = system.bases[DECAY], system.bases[SOURCE], system.bases[HEATING]
    count = len(decay)
    for j in range(count):
        out[j] = scaled(heat, heating[j]) - (scaled(2 * drag, decay[j]) + 2 * shift) * y[j]
    if system.transfer:
        p, r, p_out, r_out = y[count:], y[2 * count :], out[count:], out[2 * count :]
        for j in range(count):
            p_out[j] = -(drag * decay[j] + shift) * p[j]
        for j in range(count):
            r_out[j] = -(drag * decay[j] + shift) * r[j] - pull * source[j]
    for i in range(SUMS, len(outputs) - SLOPE_OFFSET):
        out[system.size + i - SUMS] = h * outputs[i + SLOPE_OFFSET]


@vectorised
def coefficient_columns(system: Equations, y: Array, columns: Array) -> None:
    """columns[c] = ∂y′/∂(coefficient c). Entries that are always 0 are not written."""
    count = len(system.energy)
    decay = system.bases[DECAY]
    for start in range(0, system.size, count):
        order = 1.0 if start else 2.0
        family, by_drag, by_shift = y[start:], columns[DRAG, start:], columns[SHIFT, start:]
        for j in range(count):
            by_shift[j] = -order * family[j]
        for j in range(count):
            by_drag[j] = decay[j] * by_shift[j]
    for j in range(count):
        columns[HEAT, j] = system.bases[HEATING, j]
    if system.transfer:
        for j in range(count):
            columns[PULL, 2 * count + j] = -system.bases[SOURCE, j]


@vectorised
def decay_rates(system: Equations, outputs: Floats, h: float, out: Array) -> None:
    """out = −h·∂y′/∂y at fixed coefficients, which is diagonal."""
    decay = system.bases[DECAY]
    for start in range(0, system.size, len(decay)):
        step, family = h if start else 2 * h, out[start:]
        drag, shift = step * outputs[DRAG], step * outputs[SHIFT]
        for j in range(len(decay)):
            family[j] = drag * decay[j] + shift


@jit
def sum_gradient(system: Equations, y: Array, which: int, log_scale: float, row: Array) -> None:
    """row = ∂(sum `which`)/∂y."""
    count = len(system.energy)
    if not system.transfer:
        for j in range(count):
            row[j] = system.readouts[which, j]
        return
    error, cross, signal = system.error, system.cross, system.signal
    root = math.exp(log_scale / 2) if which == TRAVEL else 1.0
    origin = 1.0 if which == TRAVEL else 0.0
    for j in range(count):
        if which in (CROSS, CROSS_GRADIENT):
            readout = system.readouts[which - CROSS, j]
            row[j], by_p, by_r = 0.0, readout * cross[j], readout * signal[j]
        else:
            readout = root * system.readouts[min(which, DISTANCE), j]
            p, r = root * y[count + j] - origin, root * y[2 * count + j]
            row[j] = root * readout
            by_p = 2 * readout * (error[j] * p + cross[j] * r)
            by_r = 2 * readout * (cross[j] * p + signal[j] * r)
        row[count + j], row[2 * count + j] = by_p, by_r
