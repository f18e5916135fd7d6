"""A few dozen eigenvalues that stand for all the modes, whose state is interpolated in between."""

import math
from typing import NamedTuple

import numpy as np

from highline.base.arrays import Floats

# The largest eigenvalues are all nodes, since momentum makes their modes oscillate.
TOP = 12
# The widest gap between later nodes in log λ, and the number of gaps that a narrow spectrum gets.
WIDEST_GAP, LEAST_GAPS = 0.3, 32
# Below the first share of the largest eigenvalue, gaps are wider. Below the second, nothing moves.
SLOW, STILL, SLOW_WIDENING = 1e-6, 1e-12, 3.0


class Nodes(NamedTuple):
    values: Floats  # λ, rising. The first is 0 if any mode is in the null space.
    weights: Floats  # (nodes, modes): for linear interpolation in λ
    # Each mode's variance, given each node's total. It is λ·c that is interpolated.
    shares: Floats


def nodes_of(values: Floats) -> Nodes:
    distinct = np.unique(values)
    chosen = np.r_[distinct[distinct == 0], _thinned(distinct[distinct > 0])]
    weights = np.array([np.interp(values, chosen, unit) for unit in np.eye(len(chosen))])
    ratios = chosen[:, None] / np.where(values > 0, values, np.inf)
    return Nodes(chosen, weights, weights * ratios / weights.sum(axis=1, keepdims=True))


def _thinned(values: Floats) -> Floats:
    """Some of these rising eigenvalues, with both ends among them."""
    if len(values) <= TOP + LEAST_GAPS:
        return values
    knee, end = math.log(SLOW), math.log(STILL)
    places = np.interp(
        np.log(values / values[-1]), [end, knee, 0], [knee + (end - knee) / SLOW_WIDENING, knee, 0]
    )
    kept = list(range(len(values) - 1, len(values) - TOP - 1, -1))
    gap = min((places[kept[-1]] - places[0]) / LEAST_GAPS, WIDEST_GAP)
    while kept[-1]:
        kept.append(min(int(np.searchsorted(places, places[kept[-1]] - gap)), kept[-1] - 1))
    return values[kept[::-1]]
