"""Where a sampled function jumps, bends or changes fast, so that a solver must stop there.

A smooth function's eighth differences vanish to rounding. Where they do not, the samples are
refined until the function is resolved, or a jump lies between two neighbouring arguments. The same
test on every second sample, every fourth and so on finds the features that are smooth but narrow.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from highline.base.arrays import Booleans, Floats

ORDER = 8
# A difference counts above the first share of the values beside it, plus the second of the largest
# value, which allows for rounding where a formula such as 1 + cos(x) cancels.
ROUGH, ROUNDING, SINGLE_ROUNDING = 1e-9, 1e-12, 2.0 ** (ORDER - 23)
# Each refinement cuts an interval into this many. Powers of 2 keep the arguments evenly spaced.
ZOOM = 32
MOST_SAMPLES = 2**22
# A schedule changes on the scale of t itself, so this many first intervals are always refined.
FIRST_INTERVALS, FIRST_REFINEMENTS = 32, 6
# Nothing is located more finely than this share of the range, as t = 0 has no float's spacing.
LEAST_SHARE = 1e-30


class TooRough(Exception):
    """The function's jumps are too many to locate."""


def breaks_of_table(values: Floats) -> Floats:
    """The indices at which a new smooth stretch starts. A rough table has one at every entry."""
    points = np.arange(len(values), dtype=float)
    if len(values) <= ORDER:
        return points[1:]
    found, suspect = _survey(points[None], values[None], ROUNDING * values.max())
    return np.union1d(found, points[1:][suspect[0]])


def breaks_of_function(
    function: Callable[[Floats], Floats],
    end: float,
    samples: int,
    known: Sequence[float] = (),
    grain: float = 0.0,
) -> Floats:
    """The breaks in (0, `end`), from at least this many even `samples`, and more near 0.

    Args:
        function: It takes and returns one-dimensional arrays.
        known: Sorted breaks, which are not sought again.
        grain: 1 if the function takes only whole numbers.
    """
    spacing = 2.0 ** math.floor(math.log2(end / samples))
    grids = [np.arange(0.0, end, spacing), end - spacing * np.arange(ZOOM, -1.0, -1)]
    for level in range(FIRST_REFINEMENTS):
        if (fine := spacing / ZOOM ** (1 + level)) >= grain:
            grids.append(fine * np.arange(FIRST_INTERVALS * ZOOM + 1))
    pending = [(grid[None], function(grid)[None]) for grid in grids]
    floor = ROUNDING * max(values.max() for _, values in pending)
    even = pending[0][1]
    if _rough_windows(even, floor).mean() > 0.1 and (even == even.astype(np.float32)).all():
        floor *= SINGLE_ROUNDING / ROUNDING  # Its many small jumps are those of single precision.
    breaks, spent = [], 0
    while pending:
        points, values = pending.pop()
        found, suspect = _survey(points, values, floor)
        left, right = points[:, :-1][suspect], points[:, 1:][suspect]
        is_new = np.searchsorted(known, left) == np.searchsorted(known, right, "right")
        left, right = left[is_new], right[is_new]
        finest = np.maximum(np.spacing(left), max(grain, LEAST_SHARE * end))
        located = right - left <= finest
        breaks += [found, right[located]]
        left, right, finest = (each[~located, None] for each in (left, right, finest))
        if (spent := spent + ZOOM * len(left)) > MOST_SAMPLES:
            raise TooRough
        if len(left):
            # Where fewer arguments are left than the refinement needs, it reaches further back.
            step = np.maximum((right - left) / ZOOM, finest)
            points = np.maximum(right - ZOOM * step, 0.0) + step * np.arange(ZOOM + 1)
            pending.append((points, function(points.ravel()).reshape(points.shape)))
    everything = np.unique(np.concatenate(breaks))
    return everything[(everything > 0) & (everything < end)]


def _survey(points: Floats, values: Floats, floor: float) -> tuple[Floats, Booleans]:
    """Breaks for the features that these samples resolve, and the intervals that they do not.

    Each row of `points` and of `values` is one evenly spaced grid.
    """
    rough = _rough_windows(values, floor)
    # An interval is suspect if every window that covers it is rough.
    padded = np.pad(rough, ((0, 0), (ORDER - 1, ORDER - 1)), constant_values=True)
    suspect = np.asarray(sliding_window_view(padded, ORDER, axis=1).all(axis=2))
    # A kink on a sample leaves no interval suspect, but makes the windows around it rough.
    marks = np.pad(suspect, ((0, 0), (1, 0)))
    on_kink = sliding_window_view(padded, ORDER - 1, axis=1).all(axis=2) & ~marks
    on_kink[:, :-1] &= ~suspect
    found, marks, stride = [points[on_kink]], marks | on_kink, 1
    while rough.size:
        # A window that already holds a break needs no other, and nor do seven windows in eight.
        counts = np.cumsum(marks, axis=1)[:, ::stride]
        rough &= counts[:, ORDER:] == counts[:, :-ORDER]
        row, window = np.nonzero(rough & (np.cumsum(rough, axis=1) % ORDER == 1))
        marks[row, (window + ORDER // 2) * stride] = True
        found.append(points[row, (window + ORDER // 2) * stride])
        stride *= 2
        rough = _rough_windows(values[:, ::stride], floor)
    return np.concatenate(found), suspect


def _rough_windows(values: Floats, floor: float) -> Booleans:
    """For each run of nine samples, whether no polynomial of degree 7 fits it."""
    beside = np.maximum(values[:, ORDER:], values[:, :-ORDER])
    return np.asarray(np.abs(np.diff(values, ORDER)) > ROUGH * beside + floor)
