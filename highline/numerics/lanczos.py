"""Gauss rules for sums: a few nodes with positive weights, in place of many terms."""

import math

import numpy as np

from highline.base.arrays import Floats, Integers
from highline.jit.decorators import kernel, vectorised
from highline.numerics.compression import merge

# A node with less than this share of its panel's weight is rounding.
LEAST_SHARE = 1e-30


def gauss_compress(
    atoms: Floats, weights: Floats, pole: float, order: int
) -> tuple[Floats, Floats]:
    """Like `compress`, but the first row of weights, which must be positive, stays so.

    Panels double in their distance from `pole`, which lies below the atoms. A panel with more than
    `order` distinct atoms gets the Gauss rule of the first row, and the other rows are interpolated
    onto its nodes.
    """
    atoms, weights = merge(atoms, weights)
    panels = np.floor(np.log2((atoms - pole) / (atoms[0] - pole))).astype(np.int64)
    sizes = np.bincount(panels)
    crowded, ends = sizes > order, np.cumsum(sizes)
    starts, ends = (ends - sizes)[crowded], ends[crowded]
    diagonal, beside = np.empty((2, len(starts), order))
    moments, work = np.empty((len(weights), *diagonal.shape)), np.empty((4, sizes.max()))
    _lanczos(atoms, weights, starts, ends, diagonal, beside, moments, work)

    points, vectors = _tridiagonal_eigenpairs(diagonal, beside[:, :-1])
    low, high = atoms[starts, None], atoms[ends - 1, None]
    nodes = low + (high - low) * points.clip(0, 1)
    moments[0, :, 1:] = 0.0  # They are only rounding, which could make a weight negative.
    masses = vectors[:, 0] * np.einsum("mpk,pkn->mpn", moments, vectors)
    kept, sparse = vectors[:, 0] ** 2 > LEAST_SHARE, ~crowded[panels]
    return merge(np.r_[atoms[sparse], nodes[kept]], np.c_[weights[:, sparse], masses[:, kept]])


def sum_rule(ends: Floats, order: int) -> tuple[Floats, Floats]:
    """Nodes and weights for a sum over the integers j with ends[0] < j ≤ ends[-1].

    Each block between two `ends` gets the Gauss rule of its integers, from the recurrence of the
    discrete Chebyshev polynomials. Unlike an integral, it needs no correction at the ends.
    """
    sizes = np.diff(ends)
    long = sizes > order
    listed = (ends[:-1, None] + np.arange(1, order + 1))[
        ~long[:, None] & (np.arange(order) < sizes[:, None])
    ]
    size, k = sizes[long, None], np.arange(1, order)
    beside = k / 2 * np.sqrt((1 - (k / size) ** 2) / (4 * k**2 - 1))
    points, vectors = _tridiagonal_eigenpairs(np.zeros((len(size), order)), beside)
    nodes = ends[:-1][long, None] + 0.5 + size * (0.5 + points)
    return np.r_[listed, nodes.ravel()], np.r_[
        np.ones(len(listed)), (size * vectors[:, 0] ** 2).ravel()
    ]


def _tridiagonal_eigenpairs(diagonal: Floats, beside: Floats) -> tuple[Floats, Floats]:
    """`eigh` of one symmetric tridiagonal matrix for each row of the arguments."""
    count, order = diagonal.shape
    matrices, k = np.zeros((count, order, order)), np.arange(order)
    matrices[:, k, k], matrices[:, k[1:], k[:-1]] = diagonal, beside
    values, vectors = np.linalg.eigh(matrices)
    return values, vectors


@kernel
def _lanczos(
    atoms: Floats,
    weights: Floats,
    starts: Integers,
    ends: Integers,
    diagonal: Floats,
    beside: Floats,
    moments: Floats,
    work: Floats,
) -> None:
    """On each panel, mapped to [0, 1]: the orthogonal polynomials' recurrence, and their moments.

    Rounding spoils their orthogonality, but the rule still integrates polynomials to rounding.
    """
    for panel in range(len(starts)):
        start, size = starts[panel], ends[panel] - starts[panel]
        x, current, previous, weighted = work[0], work[1], work[2], work[3, :size]
        mass = 0.0
        for i in range(size):
            x[i] = (atoms[start + i] - atoms[start]) / (atoms[start + size - 1] - atoms[start])
            current[i], previous[i], mass = 1.0, 0.0, mass + weights[0, start + i]
        for k in range(diagonal.shape[1]):
            for row in range(len(weights)):
                moments[row, panel, k] = _dot(weights[row, start : start + size], current)
            for i in range(size):
                weighted[i] = weights[0, start + i] * current[i]
                previous[i] = x[i] * current[i] - previous[i]
            diagonal[panel, k] = centre = _dot(weighted, previous) / mass
            for i in range(size):
                previous[i] -= centre * current[i]
                weighted[i] = weights[0, start + i] * previous[i]
            beside[panel, k] = length = math.sqrt(_dot(weighted, previous) / mass)
            inverse = 1 / length if length else 0.0
            for i in range(size):
                current[i], previous[i] = inverse * previous[i], length * current[i]


@vectorised
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total
