"""A smooth stand-in for a costly or rough function on the half plane y > 0.

The lattice has rows at even steps in log y, and the points of a row are spaced in proportion to y.
That suits any average over the normal law N(x·z, y²), since the same share of the law then changes
between any two neighbours. A point is evaluated only when it is first needed.
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from highline.base.arrays import Floats

# The weights of six neighbours, as polynomials in the position between the middle two. They are the
# cubic B-spline's, after a filter that makes it reproduce cubics, so they have two derivatives.
_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
_WEIGHTS = np.array([np.convolve(row, [-1 / 6, 8 / 6, -1 / 6]) for row in _SPLINE])
_NEIGHBOURS = range(-2, 4)


class HalfPlaneTable:
    """Interpolates `function(x, y)`, whose values are vectors, to the fourth order."""

    def __init__(
        self, function: Callable[[float, float], Floats], spacing: float, constant_along_rows: bool
    ) -> None:
        @functools.cache
        def point(row: int, column: int) -> Floats:
            y = math.exp(spacing * row)
            return function(spacing * y * column, y)

        @functools.cache
        def piece(row: int, column: int) -> Floats:
            columns = [0 if constant_along_rows else column + k for k in _NEIGHBOURS]
            return np.asarray(_WEIGHTS @ [point(row, each) for each in columns])

        self._piece, self._spacing = piece, spacing

    def at(self, x: float, y: float) -> Floats:
        spacing, pieces, powers = self._spacing, [], []
        row, up = divmod(math.log(y) / spacing, 1)
        for k in _NEIGHBOURS:
            column, right = divmod(x / spacing / math.exp(spacing * (row + k)), 1)
            pieces.append(self._piece(int(row) + k, int(column)))
            powers.append((1.0, right, right * right, right**3))
        return np.asarray(
            np.einsum("r,rp,rpv->v", (1.0, up, up * up, up**3) @ _WEIGHTS, powers, pieces)
        )
