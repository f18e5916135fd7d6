"""How a spectrum and its target look in the covariance of a sample of n rows.

Unless n is far above d, the sample's eigenvalues are not the law's. By the Marchenko–Pastur
equation, those near s = u·(1 − Σ λ/(λ − u)/n) belong to the complex u at which that is real, which
is where Σ λ²/|λ − u|² = n (Silverstein and Choi 1995; Ledoit and Wolf, arXiv 1601.05870).
"""

import math
from typing import NamedTuple

import numpy as np

from highline.base.arrays import Booleans, Complexes, Floats

GRID_POINTS, BISECTIONS = 300, 30


class Sampled(NamedTuple):
    """What the sample is expected to show, at each rank that was asked for."""

    values: Floats  # (ranks,)
    mixing: Floats  # (ranks, groups): takes the law's X*_j² to the sample's, if there is no noise


def sampled(values: Floats, counts: Floats, n: int, ranks: Floats) -> Sampled:
    """The law has groups of `counts` equal `values`, and `ranks` count down from the largest."""
    u = _support(values, counts, n)
    gaps = values - u[:, None]  # (points, groups)
    freedom = (values / gaps) @ counts
    places = (u * (1 - freedom / n)).real
    # The imaginary part of log det(AAᵀ/n − s) counts the eigenvalues on each side of s.
    above = (n * np.angle(u) + np.angle(1 - values / u[:, None]) @ counts - freedom.imag) / math.pi
    known, wanted = np.log(above + 0.5), np.log(ranks)
    expected = np.exp(np.interp(wanted, known, np.log(places)))

    # The overlaps of the two sets of eigenvectors (Ledoit and Péché, arXiv 0911.3010).
    overlaps = counts * values / np.abs(gaps) ** 2 * (np.abs(u) ** 2 / (n * places))[:, None]
    mixing = np.column_stack([np.interp(wanted, known, column) for column in overlaps.T])
    return Sampled(expected, mixing)


def _support(values: Floats, counts: Floats, n: int) -> Complexes:
    """Points u above the real axis at which Σ λ²/|λ − u|² = n, from right to left."""
    squares, least = counts * values**2 / n, values.min()
    radius = math.sqrt(squares.sum())
    finest = least / n**2  # A square sample's eigenvalues reach this close to 0.
    left, right = np.arcsinh(np.array([least - radius, values.max() + radius]) / finest)
    real = np.union1d(values, finest * np.sinh(np.linspace(left, right, GRID_POINTS)))[::-1]
    distances = (values - real[:, None]) ** 2

    def inside(height: Floats) -> Booleans:
        return np.asarray((1 / (distances + height[:, None] ** 2)) @ squares > 1)

    low, high = np.full(len(real), 1e-8 * least), np.full(len(real), radius)
    found = inside(low)
    for _ in range(BISECTIONS):
        middle = np.sqrt(low * high)
        below = inside(middle)
        low, high = np.where(below, middle, low), np.where(below, high, middle)
    return np.asarray((real + 1j * low)[found])
