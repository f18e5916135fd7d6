"""Variances that are small remainders of large terms, so that the grid's own error would show.

Without noise, AdaGrad-Norm's last rate is almost the same in every run, though its earlier rates
are not. The sweep's error is of second order in the spacing, so Richardson's extrapolation applies.
"""

import numpy as np

from highline.bands.spread.path import Path, bisected
from highline.bands.spread.steps import Derivatives, Steps, differentiate
from highline.bands.spread.sweep import Moments, sweep, variance_of
from highline.bands.spread.system import System
from highline.base.arrays import Booleans, Floats, Integers

# The grid errs by up to 0.3% of the largest variance so far, so one above this share of it is safe.
FALLEN = 0.1
# A variance is wanted to this share, which is half as much in the spread.
TOLERANCE = 0.05
MOST_BISECTIONS = 4


def refined(
    system: System, path: Path, local: Derivatives, found: Moments, anchors: Integers
) -> tuple[Moments, bool]:
    """`found`, with better variances if it needs them, and whether those at the anchors hold."""
    variance = variance_of(found.orders)
    fallen = np.zeros(variance.shape, bool)
    fallen[anchors] = (variance < FALLEN * np.maximum.accumulate(variance))[anchors]
    if not fallen.any() or _thinner_grid_agrees(system, path, local, variance, fallen):
        return found, True

    finer, plain = path, found
    for _ in range(MOST_BISECTIONS):
        finer = bisected(system, finer)
        places = np.minimum(np.searchsorted(finer.t, path.t), len(finer.t) - 1)
        coarse, plain = plain, _swept(system, finer, differentiate(system, finer), places[anchors])
        plain = plain._replace(orders=plain.orders[:, places])
        earlier, found = (
            found,
            found._replace(
                orders=(4 * plain.orders - coarse.orders) / 3,
                between=(4 * plain.between - coarse.between) / 3,
            ),
        )
        errors = np.abs(found.orders - earlier.orders).sum(axis=0) / 3
        if (errors <= TOLERANCE * variance_of(found.orders))[fallen].all():
            return found, True
    return found, False


def _thinner_grid_agrees(
    system: System, path: Path, local: Derivatives, variance: Floats, fallen: Booleans
) -> bool:
    """Half of the points give four times the error, so the two grids differ by three times it."""
    kept = np.unique(np.r_[0 : len(path.t) : 2, len(path.t) - 1])
    thin = Path(*(field[kept] for field in path))
    rough = _swept(system, thin, Derivatives(*(field[kept] for field in local)), kept[:0])
    errors = np.abs(variance_of(rough.orders) - variance[kept]) / 3
    following = np.searchsorted(kept, np.arange(len(path.t)))
    return bool((errors <= TOLERANCE * variance[kept])[following][fallen].all())


def _swept(system: System, path: Path, local: Derivatives, anchors: Integers) -> Moments:
    return sweep(system, path, local, Steps(system, path, local), anchors)
