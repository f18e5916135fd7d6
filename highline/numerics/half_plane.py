"""A smooth stand-in for a costly or rough function on the half plane y > 0.

The function may be singular at a few *foci* on the axis y = 0, and changes on the scale of the
distance to the nearest. So the lattice has rows at even steps in log y, and the points of a row are
at even steps in Σ asinh((x − focus)/y), whose slope is Σ 1/distance. A point is evaluated only when
it is first needed.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from highline.base.arrays import Floats

# The weights of six neighbours, as polynomials in the position between the middle two. They are the
# cubic B-spline's, after a filter that makes it reproduce cubics, so they have two derivatives.
_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
_WEIGHTS = np.array([np.convolve(row, [-1 / 6, 8 / 6, -1 / 6]) for row in _SPLINE])
_NEIGHBOURS = range(-2, 4)


class HalfPlaneTable:
    """Interpolates `function(x, y)`, whose values are vectors, to the fourth order.

    Without foci, the function must not depend on x.
    """

    def __init__(
        self, function: Callable[[float, float], Floats], spacing: float, foci: Sequence[float]
    ) -> None:
        self._spacing, self._foci = spacing, foci

        @functools.cache
        def point(row: int, column: int) -> Floats:
            y = math.exp(spacing * row)
            return function(self._x_of(column, y) if foci else 0.0, y)

        @functools.cache
        def piece(row: int, column: int) -> Floats:
            columns = [column + k if foci else 0 for k in _NEIGHBOURS]
            return np.asarray(_WEIGHTS @ [point(row, each) for each in columns])

        self._piece = piece

    def at(self, x: float, y: float) -> Floats:
        pieces, powers = [], []
        row, up = divmod(math.log(y) / self._spacing, 1)
        for k in _NEIGHBOURS:
            column, right = divmod(self._column_of(x, math.exp(self._spacing * (row + k))), 1)
            pieces.append(self._piece(int(row) + k, int(column)))
            powers.append((1.0, right, right * right, right**3))
        return np.asarray(
            np.einsum("r,rp,rpv->v", (1.0, up, up * up, up**3) @ _WEIGHTS, powers, pieces)
        )

    def _column_of(self, x: float, y: float) -> float:
        return math.fsum(math.asinh((x - focus) / y) for focus in self._foci) / self._spacing

    def _x_of(self, column: int, y: float) -> float:
        from scipy.optimize import brentq

        offset = y * math.sinh(column * self._spacing / len(self._foci))
        margin = y + abs(offset)
        low, high = min(self._foci) + offset - margin, max(self._foci) + offset + margin
        return float(brentq(lambda x: self._column_of(x, y) - column, low, high, xtol=1e-14 * y))
