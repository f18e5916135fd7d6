"""Gauss rules for sums: a few nodes with positive weights, in place of many terms."""

import math

import numpy as np

from highline.base.arrays import Floats, Integers
from highline.jit.decorators import kernel
from highline.numerics.compression import merge
from highline.numerics.ode.rows import accumulate, assign, dot, multiply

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
    nodes, masses = gauss_rules(atoms, weights, (ends - sizes)[crowded], ends[crowded], order)
    sparse = ~crowded[panels]
    return merge(np.r_[atoms[sparse], nodes], np.c_[weights[:, sparse], masses])


def gauss_rules(
    atoms: Floats, weights: Floats, starts: Integers, ends: Integers, order: int, memory: int = 2
) -> tuple[Floats, Floats]:
    """The nodes and weights of a Gauss rule for each slice of the sorted `atoms`, in one list.

    The rule is that of the first row of `weights`, and the others are interpolated onto its nodes.
    Each Lanczos vector is made orthogonal to the last `memory` of them. With 2, a rule still
    integrates polynomials to rounding, but it wastes nodes on copies of isolated atoms.
    """
    diagonal, beside = np.empty((2, len(starts), order))
    moments = np.empty((len(weights), *diagonal.shape))
    work = np.empty((memory + 3, (ends - starts).max(initial=0)))
    _lanczos(atoms, weights, starts, ends, diagonal, beside, moments, work)

    points, vectors = _tridiagonal_eigenpairs(diagonal, beside[:, :-1])
    low, high = atoms[starts, None], atoms[ends - 1, None]
    nodes = low + (high - low) * points.clip(0, 1)
    moments[0, :, 1:] = 0.0  # They are only rounding, which could make a weight negative.
    masses = vectors[:, 0] * np.einsum("mpk,pkn->mpn", moments, vectors)
    kept = vectors[:, 0] ** 2 > LEAST_SHARE
    return nodes[kept], masses[:, kept]


def sum_rule(ends: Floats, order: int) -> tuple[Floats, Floats]:
    """Nodes and weights for a sum over the integers j with ends[0] < j ≤ ends[-1].

    Each block between two `ends` gets the Gauss rule of its integers, from the recurrence of the
    discrete Chebyshev polynomials. Unlike an integral, it needs no correction at the ends.
    """
    sizes = np.diff(ends)
    long = sizes > order
    terms = ends[:-1, None] + np.arange(1, order + 1)
    listed = terms[~long[:, None] & (terms <= ends[1:, None])]
    size, k = sizes[long, None], np.arange(1, order)
    beside = k / 2 * np.sqrt((1 - (k / size) ** 2) / (4 * k**2 - 1))
    points, vectors = _tridiagonal_eigenpairs(np.zeros((len(size), order)), beside)
    nodes = ends[:-1][long, None] + 0.5 + size * (0.5 + points)
    weights = size * vectors[:, 0] ** 2
    return np.append(listed, nodes), np.append(np.ones(len(listed)), weights)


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
    """On each panel, mapped to [0, 1]: the orthogonal polynomials' recurrence and moments."""
    polynomials, memory = work[3:], len(work) - 3
    for panel in range(len(starts)):
        start, end = starts[panel], ends[panel]
        x, new, weighted = work[0], work[1, : end - start], work[2, : end - start]
        measure, mass = weights[0, start:end], 0.0
        for i in range(end - start):
            x[i] = (atoms[start + i] - atoms[start]) / (atoms[end - 1] - atoms[start])
            polynomials[0, i], mass = 1.0, mass + measure[i]
        for k in range(diagonal.shape[1]):
            current = polynomials[k % memory]
            for row in range(len(weights)):
                moments[row, panel, k] = dot(weights[row, start:end], current)
            multiply(new, x, current)
            for earlier in range(k, max(k - memory, -1), -1):
                multiply(weighted, measure, new)
                share = dot(weighted, polynomials[earlier % memory]) / mass
                accumulate(new, -share, polynomials[earlier % memory])
                if earlier == k:
                    diagonal[panel, k] = share
            multiply(weighted, measure, new)
            beside[panel, k] = length = math.sqrt(dot(weighted, new) / mass)
            assign(polynomials[(k + 1) % memory, : len(new)], 1 / length if length else 0.0, new)
