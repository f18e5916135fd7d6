"""The Radau IIA collocation method (Hairer and Wanner, Solving ODEs II, sections IV.5 and IV.8).

Over one step, the solution is y₀ + Σ basis_k(θ)·Z_k for θ in [0, 1], where Z_k is its increment
at NODES[k].
"""

import numpy as np

from highline.arrays import Array, Floats
from highline.compilation.jit import jit, vectorised
from highline.numerics.quadrature import gauss_rule

# With an even number, the eigenvalues all come in complex pairs.
STAGES = 8
PAIRS = STAGES // 2

NODES = np.r_[1 - gauss_rule(STAGES - 1, 1.0)[0][::-1], 1.0]
_POINTS = np.r_[0.0, NODES]
_GAPS = _POINTS[:, None] - _POINTS + np.eye(STAGES + 1)
_BARYCENTRIC = 1 / _GAPS.prod(axis=1)


def _derivative_matrix() -> Floats:
    """Row i gives the polynomial's slope at _POINTS[i] from the increments Z."""
    matrix = _BARYCENTRIC / _BARYCENTRIC[:, None] / _GAPS
    return np.asarray((matrix - np.diag(matrix.sum(axis=1)))[:, 1:])


def _block_diagonalise(matrix: Floats) -> tuple[Array, Floats, Floats]:
    """Eigenvalues μ, and a real basis in which `matrix` multiplies w₁ + i·w₂ by μ, pair by pair."""
    values, vectors = np.linalg.eig(matrix)
    upper = sorted(np.flatnonzero(values.imag > 0), key=lambda k: values[k].imag)
    basis = np.column_stack(
        [part for k in upper for part in (vectors[:, k].real, -vectors[:, k].imag)]
    )
    return values[upper], basis, np.linalg.inv(basis)


# The inverse of the Butcher matrix.
SLOPES = np.ascontiguousarray(_derivative_matrix()[1:])
EIGENVALUES, FROM_PAIRS, TO_PAIRS = _block_diagonalise(SLOPES)

# The defect is measured at the start, and midway between the middle nodes.
CHECK_POINTS = np.array([0.0, NODES[PAIRS - 1 : PAIRS + 1].mean()])


def _check_slopes() -> Floats:
    lagrange = _BARYCENTRIC / (CHECK_POINTS[1] - _POINTS)
    return np.array([_derivative_matrix()[0], lagrange / lagrange.sum() @ _derivative_matrix()])


CHECK_SLOPES = _check_slopes()


@jit
def basis_at(theta: float, basis: Floats) -> None:
    """The weight of each increment in the polynomial's value at θ."""
    for k in range(STAGES):
        product = _BARYCENTRIC[k + 1] * theta
        for other in range(STAGES):
            if other != k:
                product *= theta - NODES[other]
        basis[k] = product


@vectorised
def combine(weights: Floats, rows: Floats, base: Floats, out: Floats) -> None:
    """out = base + Σ weights[k]·rows[k] over the stages. Complex arrays come as real views."""
    w0, w1, w2, w3 = weights[0], weights[1], weights[2], weights[3]
    w4, w5, w6, w7 = weights[4], weights[5], weights[6], weights[7]
    for j in range(len(out)):
        early = base[j] + w0 * rows[0, j] + w1 * rows[1, j] + w2 * rows[2, j] + w3 * rows[3, j]
        out[j] = early + w4 * rows[4, j] + w5 * rows[5, j] + w6 * rows[6, j] + w7 * rows[7, j]
