"""A spectrum on a few dozen nodes. A band needs an accuracy of only a percent or so."""

import math

import numpy as np

from highline.base.arrays import Floats
from highline.problem.modes import EIGEN, ERROR, SIGNAL, Modes, Resolution
from highline.problem.problem import Problem

# The gap between nodes, in log λ: the first of these that gives the error's decay to the tolerance.
GAPS, TOLERANCE = (0.6, 0.42, 0.3, 0.2), 0.05
# A narrow spectrum gets this gap, up to this many nodes.
NARROW_GAP, AMPLE_NODES = 0.25, 24
# Nodes are this many times closer at the upper edge, since a line search reads high powers of λ.
TOP_CROWDING = 3.0
# A mode is as good as frozen while λ·∫γ, and its share of a typical λ, are below this.
FROZEN = 0.01


def coarse_modes(problem: Problem, reach: float) -> Modes:
    """Share each eigenvalue among its neighbours on a grid. `reach` is a bound on ∫γ."""
    fine = problem._modes(Resolution(reach / FROZEN, digits=4), contour=False)
    typical = [row @ fine.nodes / row.sum() for row in fine.weights[[EIGEN, ERROR]] if row.any()]
    low = max(fine.nodes.min(), FROZEN * min(1 / reach, *typical))
    frozen = fine.frozen + fine.weights @ np.maximum(1 / fine.nodes - 1 / low, 0.0)
    if len(fine.nodes) <= AMPLE_NODES:
        return Modes(np.maximum(fine.nodes, low), fine.weights, frozen)
    # A long decay is decided within 1/reach of the lower edge, so the nodes crowd toward that.
    offsets, first = np.maximum(fine.nodes - low, 0.0), min(low, 1 / reach)
    clock = np.geomspace(reach, min(1 / fine.nodes.max(), reach), 32)[:, None]
    decay = np.exp(-2 * clock * offsets) @ fine.weights[ERROR]
    for gap in GAPS:
        nodes, weights = _on_grid(offsets, fine.weights, first, gap)
        if np.allclose(np.exp(-2 * clock * nodes) @ weights[ERROR], decay, TOLERANCE, atol=0):
            break
    return Modes(low + nodes, weights, frozen)


def _on_grid(offsets: Floats, masses: Floats, first: float, gap: float) -> tuple[Floats, Floats]:
    """The grid is even in log(offset + `first`), and toward the top in the offset itself."""
    unit = (offsets.max() + first) / TOP_CROWDING
    positions = np.log(np.expm1((offsets + first) / unit))
    span = np.ptp(positions)
    count = max(math.ceil(span / gap), min(math.ceil(span / NARROW_GAP), AMPLE_NODES))
    grid = np.linspace(positions.min(), positions.max(), count + 1)
    shares = np.array([np.interp(positions, grid, row) for row in np.eye(len(grid))])
    weights = masses @ shares.T
    if count > 1:
        # Sharing widens each eigenvalue by this variance, in squared gaps.
        widening = (1 - (shares**2).sum(axis=0)) / 2
        weights = _narrowed(weights, (masses * widening) @ shares.T)
    used, nodes = shares.any(axis=1), unit * np.logaddexp(0, grid)
    return (nodes - nodes[0])[used], weights[:, used]


def _narrowed(weights: Floats, widening: Floats) -> Floats:
    """Each inner node takes its `widening` back from its neighbours, which stay positive."""
    taken = np.add.reduceat(widening, np.r_[0, 2 : widening.shape[1] - 1], axis=1) / 2
    spare = np.maximum(np.minimum(weights[:, :-2], weights[:, 2:]), 0.0) / 3
    allowed = np.divide(spare, taken, where=taken > spare, out=np.ones_like(spare))
    taken *= allowed[[EIGEN, ERROR, SIGNAL]].min(axis=0)
    return weights - np.diff(np.pad(taken, ((0, 0), (2, 2))), 2)
