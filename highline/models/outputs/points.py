"""Fixed points that stand for a normal vector, where an average has no closed form."""

import functools
import math

import numpy as np

from highline.base import limits
from highline.base.arrays import Floats
from highline.numerics.sampling import Sampling

# The trapezoid rule leaves out the standard normals beyond this.
RADIUS = 8.0
# An input with a deviation above this has few points where it is of order 1.
WIDE = 3.0


def largest_degree(points: int) -> int:
    """The mean Hermite degree of a function that so many points can still follow.

    That of a smoothed step is about its input's deviation. Beyond this, every set of points may
    miss the same thing, and then their agreement hides it.
    """
    return max(points // 4, 1000)


def normal_points(size: int, count: int, sampling: Sampling) -> Floats:
    """About `count` columns. Each comes with its negative, and their covariance is exactly 1."""
    count = sampling.count(max(count, 64 * size))
    limits.require_memory(80.0 * size * count, f"{count} points in {size} dimensions")
    return _sobol_normals(size, math.ceil(math.log2(count)), sampling.seed)


@functools.lru_cache(maxsize=8)
def _sobol_normals(size: int, doublings: int, seed: int) -> Floats:
    from scipy.special import ndtri
    from scipy.stats import qmc

    # They are multiples of 2⁻³⁰, which may be 0.
    half = ndtri(qmc.Sobol(size, bits=30, seed=seed).random_base2(doublings - 1).T + 2.0**-31)
    half = np.linalg.solve(root(half @ half.T / half.shape[1]), half)
    return np.hstack([half, -half])


def crowded(normals: Floats, deviations: Floats) -> tuple[Floats, Floats]:
    """Points and weights for the same law, with more points where a wide input is of order 1.

    An activation bends there, and near a fit that thin strip carries all of the risk.
    """
    from scipy.special import ndtr

    points, weights, share = normals.copy(), np.ones(normals.shape[1]), 1 / (len(normals) + 1)
    for row, deviation in zip(points, deviations, strict=True):
        if deviation > WIDE:  # This share of the points is spread evenly in asinh of the input.
            end = math.asinh(RADIUS * deviation)
            places = np.linspace(-end, end, 4001)
            z = np.sinh(places) / deviation
            chances = (1 - share) * ndtr(z) + share * (1 + places / end) / 2
            ratios = np.gradient(ndtr(z), chances)
            row[:] = np.interp(ndtr(row), chances, z)
            weights *= np.interp(row, z, ratios)
    return points, weights / weights.sum()


def trapezoid_rule(step: float, radius: float = RADIUS) -> tuple[Floats, Floats]:
    """Nodes and weights for one standard normal."""
    z = step * np.arange(-(count := int(radius / step)), count + 1.0)
    weights = np.exp(-z * z / 2)
    return np.asarray(z), weights / weights.sum()


def root(matrix: Floats) -> Floats:
    """The symmetric square root, which unlike Cholesky's is continuous at a singular matrix."""
    values, basis = np.linalg.eigh(matrix)
    return np.asarray((basis * np.sqrt(np.maximum(values, 0.0))) @ basis.T)
