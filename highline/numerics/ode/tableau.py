"""Radau IIA collocation (Hairer and Wanner, Solving ODEs II, IV.5), and its analogue for maps.

Over one step, the solution is y₀ + Σ basis_k(θ)·Z_k for θ in [0, 1], where Z_k is its increment
at the k-th node. For a differential equation, the polynomial has the right slope at each node.
For a map y ← y + F(y), a step is a stride over n iterations, and the polynomial has the right
difference at eight of them. Those are the ones nearest to Radau's nodes, so the two methods meet
as n grows.
"""

import functools
import math
from typing import Any

import numpy as np

from highline.base.arrays import Array, Floats
from highline.jit.decorators import inlined, jit
from highline.numerics.quadrature import gauss_rule

# With an even number, the eigenvalues all come in complex pairs.
STAGES = 8
PAIRS = STAGES // 2

# Fewer iterations than this cost less one by one. Strides are 4, 5, 6 or 7 times a power of 2.
SHORTEST_STRIDE = 128
_STRIDES_PER_OCTAVE = 4
# From this stride on, the tableau is Radau's own to rounding.
_LONGEST_DISTINCT = 2.0**60

TABLEAU = np.dtype(
    [
        ("nodes", float, STAGES),
        ("barycentric", float, STAGES),  # also the weights of Z in the coefficient of θ⁸
        ("slopes", float, (STAGES, STAGES)),  # at the nodes, from Z: the inverse Butcher matrix
        # `slopes` multiplies each of to_pairs·Z by its eigenvalue, and Z = Re(from_pairs·those).
        ("eigenvalues", complex, PAIRS),
        ("to_pairs", complex, (PAIRS, STAGES)),
        ("from_pairs", complex, (STAGES, PAIRS)),
        # The same for rows that hold each pair's real part, and then its imaginary part.
        ("to_parts", float, (STAGES, STAGES)),
        ("from_parts", float, (STAGES, STAGES)),
        # The defect is measured at the start, and midway between the middle nodes.
        ("checks", float, 2),
        ("check_slopes", float, (2, STAGES)),
    ],
    align=True,
)


@functools.cache
def radau() -> Array:
    """The one tableau for differential equations, in an array."""
    return _tableaux(np.array([math.inf]))


@functools.cache
def strides() -> Array:
    """A tableau for each stride that `fit_stride` can choose."""
    octaves = 2.0 ** np.arange(math.log2(SHORTEST_STRIDE), math.log2(_LONGEST_DISTINCT) + 1)
    return _tableaux(np.outer(octaves, 1 + np.arange(_STRIDES_PER_OCTAVE) / 4).ravel())


@jit
def fit_stride(wanted: float) -> tuple[float, int]:
    """The longest stride within `wanted` ≥ SHORTEST_STRIDE, and the index of its tableau."""
    mantissa, exponent = math.frexp(wanted)
    rung = int(2 * _STRIDES_PER_OCTAVE * mantissa)
    octave = min(exponent - 1.0, math.log2(_LONGEST_DISTINCT)) - math.log2(SHORTEST_STRIDE)
    return math.ldexp(rung / 8, exponent), _STRIDES_PER_OCTAVE * (int(octave) - 1) + rung


@inlined
def basis_at(tableau: Any, theta: float, basis: Floats) -> None:
    """The weight of each increment in the polynomial's value at θ."""
    before, after = theta, 1.0
    for k in range(STAGES):
        basis[k] = before * tableau.barycentric[k]
        before *= theta - tableau.nodes[k]
    for k in range(STAGES - 1, -1, -1):
        basis[k] *= after
        after *= theta - tableau.nodes[k]


@jit
def warp(tableau: Any, rate: float, out: Any) -> None:
    """Prepare `out` for `basis_at`, so that its polynomial is one in log(1 + rate·θ)."""
    for k in range(STAGES):
        out.nodes[k] = math.log1p(rate * tableau.nodes[k])
    for k in range(STAGES):
        product = 1.0
        for m in range(STAGES):
            product *= out.nodes[k] - (out.nodes[m] if m != k else 0.0)
        out.barycentric[k] = 1 / product


def _tableaux(lengths: Floats) -> Array:
    radau_nodes = np.append(1 - gauss_rule(STAGES - 1, 1.0)[0][::-1], 1.0)
    points = np.append(radau_nodes, [0.0, radau_nodes[PAIRS - 1 : PAIRS + 1].mean()])[None]
    n = lengths[:, None]
    if np.isfinite(n).all():
        points = np.round(points * (n - 1)) / n

    tableaux = np.zeros(len(lengths), TABLEAU)
    nodes = tableaux["nodes"] = points[:, :STAGES]
    gaps = nodes[:, :, None] - nodes[:, None, :] + np.eye(STAGES)
    tableaux["barycentric"] = 1 / (nodes * gaps.prod(axis=2))
    slopes = _differences(nodes, points, 1 / n) * tableaux["barycentric"][:, None, :]
    tableaux["slopes"], tableaux["check_slopes"] = slopes[:, :STAGES], slopes[:, STAGES:]
    tableaux["checks"] = points[:, STAGES:]

    values, vectors = np.linalg.eig(tableaux["slopes"])
    upper = np.argsort(values.imag, axis=1)[:, PAIRS:]
    tableaux["eigenvalues"] = np.take_along_axis(values, upper, 1)
    tableaux["to_pairs"] = np.take_along_axis(np.linalg.inv(vectors), upper[:, :, None], 1)
    tableaux["from_pairs"] = 2 * np.take_along_axis(vectors, upper[:, None, :], 2)
    tableaux["to_parts"] = tableaux["to_pairs"].swapaxes(1, 2).copy().view(float).swapaxes(1, 2)
    tableaux["from_parts"] = tableaux["from_pairs"].conj().view(float)
    return tableaux


def _differences(nodes: Floats, points: Floats, spacing: Floats) -> Floats:
    """(p(θ + spacing) − p(θ))/spacing at each point θ, for each p = θ·Π (θ − the other nodes).

    The product rule for differences does not cancel, and gives the derivative at a spacing of 0.
    """
    value = np.repeat(points[:, :, None], STAGES, axis=2)
    difference = np.ones_like(value)
    for m in range(STAGES):
        others, factor = np.arange(STAGES) != m, (points - nodes[:, m, None])[:, :, None]
        grown = difference * (factor + spacing[:, :, None]) + value
        difference = np.where(others, grown, difference)
        value = np.where(others, value * factor, value)
    return difference
