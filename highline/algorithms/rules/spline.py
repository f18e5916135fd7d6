"""A smooth schedule that follows a list of points."""

import bisect
import functools
import math
from typing import Any

import numpy as np

from highline.algorithms.rules.shapes import Shape
from highline.base.arrays import Floats

# With four continuous derivatives, the solver can step across the knots.
DEGREE = 5


class Spline(Shape):
    """The broken line through the points, with its corners rounded. After the last, it is constant.

    It is Schoenberg's variation-diminishing spline, so it never overshoots the points. That matters
    for a rate that lies just below the limit of stability.

    Args:
        times: Increasing times, from 0.
        values: The value at each.
    """

    times: Floats
    values: Floats

    def __post_init__(self) -> None:
        self._set(**self._fields())

    @functools.cached_property
    def _spline(self) -> Any:
        """Of t over the last time. In that unit, no power of a piece's length leaves the floats."""
        from scipy.interpolate import BSpline

        shares = self.times / self.times[-1]
        knots = np.pad(shares, DEGREE, mode="edge")
        centres = np.lib.stride_tricks.sliding_window_view(knots[1:-1], DEGREE).mean(axis=1)
        return BSpline(knots, np.interp(centres, shares, self.values), DEGREE)

    @functools.cached_property
    def _pieces(self) -> tuple[list[float], list[list[float]], float, float]:
        """Each piece's start and its Taylor coefficients, highest first. Then the values' range."""
        spline, shares = self._spline, self.times / self.times[-1]
        taylor = [spline(shares[:-1], k) / math.factorial(k) for k in range(DEGREE, -1, -1)]
        least, most = float(self.values.min()), float(self.values.max())
        return shares[:-1].tolist(), np.transpose(taylor).tolist(), least, most

    def __call__(self, t: Any) -> Any:
        # The solver asks for one time after another, and NumPy is slow on single numbers.
        if not isinstance(t, float | int):
            values = self._spline(np.clip(np.divide(t, self.times[-1]), 0.0, 1.0))
            return np.clip(values, self.values.min(), self.values.max())[()]
        starts, coefficients, least, most = self._pieces
        share = min(max(t / self.times.item(-1), 0.0), 1.0)
        piece = bisect.bisect(starts, share) - 1
        value, offset = 0.0, share - starts[piece]
        for coefficient in coefficients[piece]:
            value = value * offset + coefficient
        return min(max(value, least), most)

    def __repr__(self) -> str:
        return f"<spline through {len(self.times)} points, until t = {self.times[-1]:g}>"
