"""A spectrum on a few dozen nodes. A band needs an accuracy of only a percent or so."""

import math

import numpy as np

from highline.problem.modes import Modes, Resolution
from highline.problem.problem import Problem

# The gap between nodes, in log λ. A narrow spectrum gets closer ones, up to this many.
WIDEST_GAP, NARROWEST_GAP, AMPLE_NODES = 0.45, 0.15, 24
# A mode is as good as frozen while λ·∫γ is below this.
FROZEN = 0.01


def coarse_modes(problem: Problem, reach: float) -> Modes:
    """Share each eigenvalue between its two neighbours on a grid. `reach` is a bound on ∫γ."""
    fine = problem._modes(Resolution(reach / FROZEN, digits=4), contour=False)
    low, high = max(fine.nodes.min(), FROZEN / reach), fine.nodes.max()
    if len(fine.nodes) <= AMPLE_NODES and low == fine.nodes.min():
        return fine
    # A long decay is decided within 1/reach of the lower edge, so the nodes crowd toward that.
    low = min(low, high)
    first = min(low, 1 / reach)
    positions = np.log1p(np.maximum(fine.nodes - low, 0.0) / first)
    span = positions.max()
    count = max(math.ceil(span / WIDEST_GAP), min(math.ceil(span / NARROWEST_GAP), AMPLE_NODES))
    grid = np.linspace(0, span, count + 1)
    shares = np.array([np.interp(positions, grid, row) for row in np.eye(len(grid))])
    used = shares.any(axis=1)
    nodes, weights = low + first * np.expm1(grid[used]), fine.weights @ shares[used].T
    frozen = fine.frozen + fine.weights @ np.maximum(1 / fine.nodes - 1 / low, 0.0)
    return Modes(nodes, weights, frozen)
