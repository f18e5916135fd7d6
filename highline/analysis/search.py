"""The least value of a function in a box: a grid, and then descents from its valleys."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from highline.base.arrays import Floats

Point = tuple[float, ...]  # in the unit cube
Settings = tuple[float, ...]
Range = tuple[float, float]
# The value at each of some settings, which is `inf` or NaN at bad ones. It should remember them.
Values = Callable[[list[Settings]], list[float]]

# The points of the first grid along each axis, for one setting, for two, and so on.
GRID_POINTS = (25, 7, 5, 4, 3, 3)
SLICE_POINTS = 9
# A search ends at this share of each range: for one setting, for more, and for rounded ones.
LINE_TOLERANCE, CUBE_TOLERANCE, ROUNDED_TOLERANCE = 1e-5, 5e-4, 1e-3
# Trials are no more accurate than this, so a smaller gain is not worth pursuing.
CLEAR_GAIN = 1e-4
# The solver promises no relative accuracy below this.
LEAST_VALUE = 1e-280
# Costs are logarithms, so this stands for infinity, which SciPy's arithmetic cannot take.
WORST = 1e4
MOST_VALLEYS, MOST_RESTARTS = 3, 3
# A descent that only ranks the valleys ends at this share of the grid's spacing.
ROUGH_SHARE = 0.2
# A search by grids ends once a grid's costs are within this of each other, or after this many.
FLAT, MOST_GRIDS = 0.005, 24


def between(low: float, high: float, share: float) -> float:
    """The value at this share of a range, on a logarithmic scale if the range is above 0."""
    x = float(low ** (1 - share) * high**share) if low > 0 else low * (1 - share) + high * share
    return min(max(x, low), high)


def rounded(x: float, low: float, high: float) -> float:
    """To three digits, as far as the range allows."""
    return min(max(float(f"{x:.3g}"), low), high)


def least_between(
    value: Callable[[float], float],
    low: float,
    high: float,
    points: int = GRID_POINTS[0],
    tolerance: float = LINE_TOLERANCE,
) -> float:
    """Where `value` is least, to within this share of the range, from a grid of `points`."""
    value = functools.cache(value)
    search = Search(lambda many: [value(x) for (x,) in many], [(low, high)])
    return search.by_descents(points, tolerance)[0] if low < high else low


class Search:
    """It moves in a unit cube, with an axis for each range that is more than one point.

    Its costs are the logarithms of the `values`. If it `rounds`, all settings have three digits.
    """

    def __init__(self, values: Values, ranges: Sequence[Range], rounds: bool = False) -> None:
        self._values, self._ranges, self._rounds = values, ranges, rounds
        self._axes = sum(low < high for low, high in ranges)
        self._costs: dict[Point, float] = {}

    def by_descents(self, points: int, tolerance: float) -> Settings:
        """From a grid with this many `points` along each axis, to within `tolerance`."""
        from scipy.optimize import minimize_scalar

        valleys, spacing = self._valleys(points), 1 / (points - 1)
        if self._axes > 1 and valleys:
            size = spacing / 2
            if len(valleys) > 1:
                for start in valleys:
                    self._descend(start, size, spacing * ROUGH_SHARE)
                size = spacing * ROUGH_SHARE
            return self._settings_at(self._polished(size, tolerance))
        for (x,) in valleys:
            near = np.clip([x - spacing, x + spacing], 0, 1)
            # Brent's method only creeps up to a bound, so first see whether the cost falls to it.
            if x not in (0, 1) or self._cost(abs(x - tolerance)) < self._cost(x):
                minimize_scalar(self._cost, bounds=near, options={"xatol": tolerance})
        return self._settings_at(self._best())

    def by_grids(self, points: int, tolerance: float) -> Settings:
        """For values that are rough, and cheaper to find many at once, as those of runs are.

        One grid covers the cube. Smaller ones follow the best point, and shrink about it.
        """
        self._valleys(points)
        moves = np.array(list(itertools.product((-1, 0, 1), repeat=self._axes)))
        moves, spacing = moves[np.abs(moves).sum(axis=1) <= 2], 0.5 / (points - 1)
        for _ in range(MOST_GRIDS):
            centre = self._best()
            costs = self._costs_at(np.clip(centre + spacing * moves, 0, 1).tolist())
            if self._costs[centre] - min(costs) < FLAT:
                spacing /= 2
            if max(costs) - min(costs) < FLAT or spacing < tolerance:
                break
        return self._settings_at(self._best())

    def _settings_at(self, point: Point) -> Settings:
        shares, settings = iter(point), []
        for low, high in self._ranges:
            x = between(low, high, next(shares)) if low < high else low
            settings.append(rounded(x, low, high) if self._rounds else x)
        return tuple(settings)

    def _costs_at(self, points: Iterable[Iterable[float]]) -> list[float]:
        grid = [tuple(map(float, point)) for point in points]
        values = self._values(list(map(self._settings_at, grid)))
        costs = [math.log(max(x, LEAST_VALUE)) if x < math.inf else WORST for x in values]
        self._costs.update(zip(grid, costs, strict=True))
        return costs

    def _cost(self, *point: float) -> float:
        return self._costs_at([point])[0]

    def _best(self) -> Point:
        return min(self._costs, key=self._costs.__getitem__)

    def _valleys(self, points: int) -> list[Point]:
        """The grid's lowest few points among those that are no higher than their neighbours."""
        from scipy.ndimage import minimum_filter

        grid = list(itertools.product(np.linspace(0, 1, points).tolist(), repeat=self._axes))
        costs = np.reshape(self._costs_at(grid), (points,) * self._axes)
        is_valley = (costs == minimum_filter(costs, size=3, mode="nearest")) & (costs < WORST)
        # Of several with the same cost, as on a plateau, one is enough.
        valleys = {self._costs[x]: x for x in itertools.compress(grid, is_valley.flat)}
        return [valleys[cost] for cost in sorted(valleys)[:MOST_VALLEYS]]

    def _polished(self, size: float, tolerance: float) -> Point:
        for _ in range(MOST_RESTARTS):
            self._descend(self._best(), size, tolerance)
            best = self._best()
            on_faces = tuple(float(round(x)) if min(x, 1 - x) < tolerance else x for x in best)
            best = on_faces if self._cost(*on_faces) < self._costs[best] + 1e-7 else best
            # The slices show how forgiving each setting is, and may find a valley off the grid.
            places = itertools.product(range(self._axes), np.linspace(0, 1, SLICE_POINTS))
            slices = self._costs_at([*best[:axis], x, *best[axis + 1 :]] for axis, x in places)
            if min(slices) > self._costs[best] - CLEAR_GAIN:
                return best
        return self._best()

    def _descend(self, start: Point, size: float, tolerance: float) -> None:
        """Nelder and Mead's method, which needs no slopes, and so copes with a cliff."""
        from scipy.optimize import minimize

        # Clipping would flatten the simplex against a face, so the cube is mirrored in its faces.
        def mirrored(point: Floats) -> float:
            return self._cost(*(abs(x - 2 * round(x / 2)) for x in point.tolist()))

        simplex = np.vstack([start, start + np.diag([math.copysign(size, 0.5 - x) for x in start])])
        options = {"initial_simplex": simplex, "xatol": tolerance, "fatol": math.inf}
        minimize(mirrored, start, method="Nelder-Mead", options=options)
