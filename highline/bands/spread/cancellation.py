"""Variances that are small remainders of large terms, so that the grid's own error would show.

Without noise, AdaGrad-Norm's last rate is almost the same in every run, though its earlier rates
are not. The sweep's error is of second order in the spacing, so Richardson's extrapolation applies.
"""

import numpy as np

from highline.bands.spread.path import Path, bisected
from highline.bands.spread.steps import Derivatives, differentiate
from highline.bands.spread.sweep import Sweep, variance_of
from highline.base.arrays import Floats

# The grid errs by up to 0.3% of the largest variance so far, so one above this share of it is safe.
FALLEN = 0.1
# A variance is wanted to this share, which is half as much in the spread.
TOLERANCE = 0.05
MOST_BISECTIONS = 5


def refined(sweep: Sweep) -> tuple[Floats, Floats, bool]:
    """The variances, the covariances between the anchors, and whether those hold."""
    system, path, anchors = sweep.system, sweep.path, sweep.anchors
    (leading, *rest), variance = sweep.orders, variance_of(sweep.orders)
    fallen = np.zeros(variance.shape, bool)
    fallen[anchors] = (variance < FALLEN * np.maximum.accumulate(variance))[anchors]
    if not fallen.any():
        return variance, sweep.between, True
    errors = _errors_of(sweep)
    if (np.abs(errors) <= TOLERANCE * variance)[fallen].all():
        return variance, sweep.between, True

    finer, coarse, leading = path, (leading, sweep.between), leading - errors
    for _ in range(MOST_BISECTIONS):
        finer, earlier = bisected(system, finer), leading
        places = np.minimum(np.searchsorted(finer.t, path.t), len(finer.t) - 1)
        sweep = Sweep(system, finer, differentiate(system, finer), places[anchors], whole=False)
        fine = sweep.orders[0, places], sweep.between
        leading, between = ((4 * new - old) / 3 for new, old in zip(fine, coarse, strict=True))
        coarse, variance = fine, variance_of(np.array([leading, *rest]))
        if (np.abs(leading - earlier) / 3 <= TOLERANCE * variance)[fallen].all():
            return variance, between, True
    return variance, between, False


def _errors_of(sweep: Sweep) -> Floats:
    """Half of the points give four times the error, so the two grids differ by three times it."""
    points = np.arange(len(sweep.path.t))
    kept = np.union1d(points[::2], points[-1])
    path, local = Path(*(x[kept] for x in sweep.path)), Derivatives(*(x[kept] for x in sweep.local))
    gaps = Sweep(sweep.system, path, local, kept[:0], whole=False).orders[0] - sweep.orders[0, kept]
    return np.array([np.interp(points, kept, gap / 3) for gap in gaps.T]).T
