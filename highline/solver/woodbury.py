"""Newton's linear systems in O(modes), since the Jacobian is diagonal plus low rank.

    J = −diag(decay) + columns · sensitivity · rows

`rows` maps the state to the coupling's inputs, `sensitivity` is the coupling's own Jacobian, found
by finite differences, and `columns` maps its outputs back. Radau's transformation leaves one system
(μ − hJ)·w = b for each complex eigenvalue μ. Here w = w₁ + i·w₂ is kept as two arrays, which may
themselves hold complex modes, so the same code serves eigenvalues and contours.
"""

import math
from typing import NamedTuple

from highline.arrays import Array, Complexes, Floats, Integers
from highline.compilation.jit import jit, vectorised
from highline.numerics.radau import EIGENVALUES, PAIRS
from highline.numerics.small_matrices import invert, reciprocal, scaled
from highline.solver.coupling import (
    COEFFICIENTS,
    CROSS,
    CROSS_GRADIENT,
    ELAPSED,
    LOG_SCALE,
    PROBES,
    SLOPE_OFFSET,
    SUMS,
    Coupling,
    couple,
)
from highline.solver.equations import Equations, coefficient_columns, decay_rates, sum_gradient

# Well above the noise in a loss's averages. Newton's method needs only a rough Jacobian.
DIFFERENCE = 1e-6


class Jacobian(NamedTuple):
    """The factors of J, and of (μ − hJ)⁻¹. The coupling's inputs are in units of `scales`."""

    active: Integers  # the inputs that the coupling reads, sums first
    scales: Floats  # (active,)
    sensitivity: Floats  # (active, outputs)
    rows: Array  # (active sums, modes)
    columns: Array  # (coefficients, modes)
    decay: Array  # (modes,), times h
    diagonal: Array  # (2·pairs, modes): 1/(μ + h·decay) = diagonal[2k] − i·diagonal[2k + 1]
    inverses: Complexes  # (pairs + 1, active, active); the last is scratch
    small: Complexes  # scratch, (2, outputs)


@jit
def differentiate(
    jacobian: Jacobian,
    coupling: Coupling,
    point: tuple[float, float, float],
    inputs: Floats,
    outputs: Floats,
) -> None:
    """Find the sensitivity at `inputs`, where the coupling gave `outputs`."""
    t, factor, peak = point
    for a, which in enumerate(jacobian.active):
        value = scale = inputs[which]
        if which == LOG_SCALE:
            scale = 1.0
        elif which in (CROSS, CROSS_GRADIENT):
            # Toward 0, which keeps the moments within Cauchy–Schwarz.
            signal = coupling.loss.b22 if which == CROSS else coupling.signal_gradient
            scale = -math.copysign(math.sqrt(abs(inputs[which - CROSS] * signal)), value)
        inputs[which] += DIFFERENCE * scale
        changed = jacobian.sensitivity[a]
        couple(coupling, t, factor, peak, inputs, changed)
        for i in range(len(outputs)):
            changed[i] = (changed[i] - outputs[i]) / DIFFERENCE
        inputs[which], jacobian.scales[a] = value, scale if abs(scale) > 1e-300 else 1.0


@jit
def linearise(
    jacobian: Jacobian, equations: Equations, y: Array, inputs: Floats, outputs: Floats, h: float
) -> None:
    """Find the other factors of J at the state `y`."""
    coefficient_columns(equations, y, jacobian.columns)
    decay_rates(equations, outputs, h, jacobian.decay)
    for a in range(len(jacobian.rows)):
        sum_gradient(equations, y, jacobian.active[a], inputs[LOG_SCALE], jacobian.rows[a])


@jit
def factorise(jacobian: Jacobian, h: float) -> None:
    """Invert the diagonal, and Woodbury's capacitance matrix, for each pair."""
    sensitivity, matrix, count = (
        jacobian.sensitivity,
        jacobian.inverses[PAIRS],
        len(jacobian.active),
    )
    for pair in range(PAIRS):
        mu = EIGENVALUES[pair]
        first, second = jacobian.diagonal[2 * pair], jacobian.diagonal[2 * pair + 1]
        _invert_diagonal(mu, jacobian.decay, first, second)
        for a, which in enumerate(jacobian.active):
            unit = 1 / jacobian.scales[a]  # Times h, it could overflow.
            for b in range(count):
                matrix[a, b] = 1.0 if a == b else 0.0
                if which >= SUMS:
                    matrix[a, b] -= sensitivity[b, which + SLOPE_OFFSET] * unit * h * reciprocal(mu)
            for c in range(COEFFICIENTS if which < SUMS else 0):
                if _varies(sensitivity, c):
                    loop = h * _loop_gain(jacobian.rows[a], first, second, jacobian.columns[c])
                    for b in range(count):
                        matrix[a, b] -= loop * (sensitivity[b, c] * unit)
        invert(matrix, jacobian.inverses[pair])


@jit
def solve(jacobian: Jacobian, pair: int, h: float, rows: Array) -> None:
    """Overwrite a pair of `rows`, w₁ + i·w₂, with (μ − hJ)⁻¹ of it. Probes get their change."""
    w1, w2 = rows[2 * pair], rows[2 * pair + 1]
    modes, count = len(jacobian.decay), len(jacobian.active)
    scalars = jacobian.small.shape[1] - COEFFICIENTS - PROBES
    first, second = jacobian.diagonal[2 * pair], jacobian.diagonal[2 * pair + 1]
    inverse_mu = reciprocal(EIGENVALUES[pair])
    direct, change = jacobian.small[0], jacobian.small[1]

    # What the inputs would do if the coupling stood still, and then what its outputs really do.
    for a, which in enumerate(jacobian.active):
        if which < SUMS:
            direct[a] = _response(jacobian.rows[a], first, second, w1, w2)
        else:
            j = modes + which - SUMS
            direct[a] = complex(w1[j].real, w2[j].real) * inverse_mu
        direct[a] *= 1 / jacobian.scales[a]
    for i in range(len(change)):
        change[i] = 0.0
    for a in range(count):
        moved = 0j
        for b in range(count):
            moved += jacobian.inverses[pair, a, b] * direct[b]
        for i in range(len(change)):
            change[i] += moved * jacobian.sensitivity[a, i]

    for c in range(COEFFICIENTS):
        if change[c] != 0:
            _add_column(h * change[c], jacobian.columns[c], w1, w2)
    _apply_diagonal(first, second, w1, w2)
    for i in range(scalars):
        j = modes + i
        value = (
            complex(w1[j].real, w2[j].real) + h * change[ELAPSED + SLOPE_OFFSET + i]
        ) * inverse_mu
        w1[j], w2[j] = value.real, value.imag
    for i in range(PROBES):
        probe = change[COEFFICIENTS + i]
        w1[modes + scalars + i], w2[modes + scalars + i] = probe.real, probe.imag


@jit
def _varies(sensitivity: Floats, output: int) -> bool:
    varies = False
    for a in range(len(sensitivity)):
        varies |= sensitivity[a, output] != 0
    return varies


@vectorised
def _invert_diagonal(mu: complex, decay: Array, first: Array, second: Array) -> None:
    for j in range(len(decay)):
        shifted = mu.real + decay[j]
        inverse = reciprocal(shifted * shifted + mu.imag**2)
        first[j], second[j] = shifted * inverse, scaled(mu.imag, inverse)


@vectorised
def _loop_gain(row: Array, first: Array, second: Array, column: Array) -> complex:
    real = imaginary = 0.0
    for j in range(len(row)):
        both = row[j] * column[j]
        real += (both * first[j]).real
        imaginary -= (both * second[j]).real
    return complex(real, imaginary)


@vectorised
def _response(row: Array, first: Array, second: Array, w1: Array, w2: Array) -> complex:
    real = imaginary = 0.0
    for j in range(len(row)):
        real += (row[j] * (first[j] * w1[j] + second[j] * w2[j])).real
        imaginary += (row[j] * (first[j] * w2[j] - second[j] * w1[j])).real
    return complex(real, imaginary)


@vectorised
def _add_column(amount: complex, column: Array, w1: Array, w2: Array) -> None:
    for j in range(len(column)):
        w1[j] += scaled(amount.real, column[j])
        w2[j] += scaled(amount.imag, column[j])


@vectorised
def _apply_diagonal(first: Array, second: Array, w1: Array, w2: Array) -> None:
    for j in range(len(first)):
        w1[j], w2[j] = first[j] * w1[j] + second[j] * w2[j], first[j] * w2[j] - second[j] * w1[j]
