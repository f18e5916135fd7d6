"""Fixed points that stand for a normal vector, where an average has no closed form."""

import functools
import math

import numpy as np

from highline.base import limits
from highline.base.arrays import Floats
from highline.models.outputs.base import Task

# The trapezoid rule leaves out the standard normals beyond this.
RADIUS = 8.0


def normal_points(size: int, count: int, task: Task) -> Floats:
    """About `count` columns. Each comes with its negative, and their covariance is exactly 1."""
    count = int(max(count, 64 * size) * 4.0**task.fineness)
    limits.require_memory(80.0 * size * count, f"{count} points in {size} dimensions")
    return _sobol_normals(size, math.ceil(math.log2(count)), 2 * task.seed + task.fineness % 2)


@functools.lru_cache(maxsize=8)
def _sobol_normals(size: int, doublings: int, seed: int) -> Floats:
    from scipy.special import ndtri
    from scipy.stats import qmc

    # They are multiples of 2⁻³⁰, which may be 0.
    half = ndtri(qmc.Sobol(size, bits=30, seed=seed).random_base2(doublings - 1).T + 2.0**-31)
    half = np.linalg.solve(root(half @ half.T / half.shape[1]), half)
    return np.hstack([half, -half])


def trapezoid_rule(step: float) -> tuple[Floats, Floats]:
    """Nodes and weights for one standard normal."""
    z = step * np.arange(-(count := int(RADIUS / step)), count + 1.0)
    weights = np.exp(-z * z / 2)
    return np.asarray(z), weights / weights.sum()


def root(matrix: Floats) -> Floats:
    """The symmetric square root, which unlike Cholesky's is continuous at a singular matrix."""
    values, basis = np.linalg.eigh(matrix)
    return np.asarray((basis * np.sqrt(np.maximum(values, 0.0))) @ basis.T)
