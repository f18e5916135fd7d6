"""The coordinates of a diagonal K as the solver's nodes, for equations that are not linear in them.

A quadrature's signed weights cannot say how large one coordinate is. So here each node is a set of
like coordinates, and its weights are their sums.
"""

import math

import numpy as np

from highline.base.arrays import Floats
from highline.problem.modes import EIGEN, ERROR

# A longer list is pooled, on a grid of eigenvalues that differ by this share.
LONGEST_LIST, SPACING = 2048, 0.04
# Their squared errors are sorted into classes of this ratio, down to this share of their mean.
CLASS_RATIO, SMALL = 1.2, 0.1


def like_coordinates(values: Floats, masses: Floats) -> tuple[Floats, Floats]:
    """Merge the entries whose coordinates are alike. `masses` has the four measures of each."""
    if len(values) <= LONGEST_LIST:
        return _merged(np.vstack([values, masses[ERROR:] / masses[EIGEN]]), values, masses)

    grid = np.unique(values[values > 0])
    if len(grid) > (count := 2 + math.ceil(math.log(grid[-1] / grid[0]) / SPACING)):
        grid = np.geomspace(grid[0], grid[-1], count)
    grid = np.append(0.0, grid)
    above = np.searchsorted(grid, values).clip(1, len(grid) - 1)
    eigen, error = (np.bincount(above, row)[above] for row in masses[[EIGEN, ERROR]])
    sizes = np.maximum(masses[ERROR] / masses[EIGEN], SMALL * error / eigen)
    classes = np.log(np.maximum(sizes, 1e-300)) / math.log(CLASS_RATIO)
    # Sharing each entry between two neighbours keeps the first risk and the first distance exact.
    share = (values - grid[above - 1]) / (grid[above] - grid[above - 1])
    places, shares = np.append(above - 1, above), np.append(1 - share, share)
    kept, keys = shares > 0, np.tile(classes.round(), 2) * len(grid) + places
    return _merged(keys[kept], grid[places[kept]], (np.tile(masses, 2) * shares)[:, kept])


def _merged(keys: Floats, values: Floats, masses: Floats) -> tuple[Floats, Floats]:
    _, first, index = np.unique(keys, return_index=True, return_inverse=True, axis=-1)
    return values[first], np.array([np.bincount(index.ravel(), row) for row in masses])
