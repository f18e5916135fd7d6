"""The least value of a function in a box: a grid, and then descents from its valleys."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from highline.base.arrays import Floats

Point = tuple[float, ...]  # in the unit cube
Settings = tuple[float, ...]
Ranges = dict[str, tuple[float, float]]
# It is shown the settings whose values are about to be asked for, so that it can find them at once.
Prepare = Callable[[list[Settings]], None]

# The points of the first grid along each axis, for one setting, for two, and so on.
GRID_POINTS = (25, 7, 5, 4, 3, 3)
MOST_SETTINGS = len(GRID_POINTS)
DESCENT_TRIALS = 40  # for each setting, roughly
# A search ends at this share of each range: for one setting, for more, and for rounded ones.
LINE_TOLERANCE, CUBE_TOLERANCE, ROUNDED_TOLERANCE = 1e-5, 5e-4, 1e-3
# Beside 0, a second search reaches down to this share of a range. It must gain this share.
LEAST_SHARE, CLEAR_GAIN = 1e-9, 1e-4
# The solver promises no relative accuracy below this.
LEAST_VALUE = 1e-280
# Costs are logarithms, so this stands for infinity, which SciPy's arithmetic cannot take.
WORST = 1e4
MOST_VALLEYS, MOST_RESTARTS = 3, 3
# A cost must fall by this much to count as better.
LEAST_GAIN = 1e-7
SLICE_POINTS = 17
# A descent that only ranks the valleys ends at this share of the grid's spacing.
ROUGH_SHARE = 0.2
# A whole setting has a first grid of this many points, and takes about the second number in all.
WHOLE_POINTS, WHOLE_TRIALS = 7, 20
# A search by grids ends once a grid's costs are within this of each other, or after this many.
FLAT, MOST_GRIDS = 0.005, 24


class Box:
    """A range for each setting."""

    def __init__(self, ranges: Sequence[tuple[float, float]]) -> None:
        self._ranges, self._points = ranges, GRID_POINTS[len(ranges) - 1]

    def usual_trials(self) -> int:
        axes = len(self._ranges)
        descents = (DESCENT_TRIALS + SLICE_POINTS) * axes if axes > 1 else 0
        return int(GRID_POINTS[axes - 1] ** axes + descents + 10)

    def least(
        self,
        value: Callable[[Settings], float],
        rounds: bool = False,
        prepare: Prepare | None = None,
    ) -> Settings:
        """Where `value`, which is `inf` or NaN at bad settings, is least.

        With `prepare`, finer grids take the place of descents.
        """
        best = self._least(value, rounds, prepare)
        # An even grid cannot resolve a setting that belongs on a logarithmic scale.
        ranges = [self._beside_zero(x, *ends) for x, ends in zip(best, self._ranges, strict=True)]
        if ranges != list(self._ranges):
            other = Box(ranges)._least(value, rounds, prepare)
            if value(other) < math.inf and not value(best) <= (1 + CLEAR_GAIN) * value(other):
                return other
        return best

    def rounded(self, settings: Settings) -> Settings:
        """To three digits, as far as the ranges allow."""
        pairs = zip(settings, self._ranges, strict=True)
        return tuple(min(max(float(f"{x:.3g}"), low), high) for x, (low, high) in pairs)

    def slices(self, settings: Settings) -> list[Settings]:
        """The first grid's values of one setting at a time, with the others as they are."""
        return [
            self.rounded((*settings[:axis], between(*ends, share), *settings[axis + 1 :]))
            for axis, ends in enumerate(self._ranges)
            for share in np.linspace(0, 1, self._points).tolist()
        ]

    def are_neighbours(self, first: Settings, second: Settings) -> bool:
        """Whether they are within one spacing of the first grid."""
        shares = [
            math.log(x / y) / math.log(high / low) if low > 0 else (x - y) / (high - low)
            for x, y, (low, high) in zip(first, second, self._ranges, strict=True)
        ]
        return math.hypot(*shares) < 1 / (self._points - 1)

    def _beside_zero(self, x: float, low: float, high: float) -> tuple[float, float]:
        spacing = (high - low) / (self._points - 1)
        if low <= 0 < high and abs(x) <= spacing:
            return LEAST_SHARE * high, min(2 * spacing, high)
        return low, high

    def _least(
        self, value: Callable[[Settings], float], rounds: bool, prepare: Prepare | None
    ) -> Settings:
        def settings_at(point: Point) -> Settings:
            pairs = zip(self._ranges, point, strict=True)
            settings = tuple(between(low, high, share) for (low, high), share in pairs)
            is_bound = [share in (0, 1) for share in point]
            if rounds:
                return tuple(np.where(is_bound, settings, self.rounded(settings)).tolist())
            return settings

        def cost(point: Point) -> float:
            return math.log(max(value(settings_at(point)), LEAST_VALUE))

        axes = len(self._ranges)
        tolerance = LINE_TOLERANCE if axes == 1 else CUBE_TOLERANCE
        tolerance = ROUNDED_TOLERANCE if rounds else tolerance
        if prepare:
            search = GridSearch(cost, lambda points: prepare(list(map(settings_at, points))))
            return settings_at(search.over_cube(axes, self._points, tolerance))
        return settings_at(Search(cost).over_cube(axes, self._points, tolerance))


class BoxWithWhole(Box):
    """One setting, at `place`, is whole. The others are searched afresh for each of its values.

    `preferred` turns any of its values into one to try, and `likely` ones are always tried.
    """

    def __init__(
        self,
        ranges: Sequence[tuple[float, float]],
        place: int,
        preferred: Callable[[int], int],
        likely: Sequence[int],
    ) -> None:
        super().__init__(ranges)
        others = [*ranges[:place], *ranges[place + 1 :]]
        self._others = Box(others) if others else None
        self._place, self._preferred, self._likely = place, preferred, likely

    def usual_trials(self) -> int:
        return WHOLE_TRIALS * (self._others.usual_trials() if self._others else 1)

    def rounded(self, settings: Settings) -> Settings:
        rounded, place = super().rounded(settings), self._place
        return *rounded[:place], round(settings[place]), *rounded[place + 1 :]

    def least(
        self,
        value: Callable[[Settings], float],
        rounds: bool = False,
        prepare: Prepare | None = None,
    ) -> Settings:
        (low, high), place = self._ranges[self._place], self._place

        @functools.cache
        def best_with(whole: float) -> Settings:
            def joined(others: Settings) -> Settings:
                return *others[:place], whole, *others[place:]

            if not self._others:
                return joined(())
            show = prepare and (lambda many: prepare(list(map(joined, many))))
            return joined(self._others.least(lambda x: value(joined(x)), rounds, show))

        def best_at(share: float) -> Settings:
            return best_with(min(self._preferred(round(between(low, high, share))), high))

        search = Search(lambda point: math.log(max(value(best_at(*point)), LEAST_VALUE)))
        for whole in self._likely:
            if low < whole < high:
                search([math.log(whole / low) / math.log(high / low)])
        return best_at(search.along_line(WHOLE_POINTS, ROUNDED_TOLERANCE))


def between(low: float, high: float, share: float) -> float:
    """The value at this share of a range, on a logarithmic scale if the range is above 0."""
    if low > 0:
        return min(max(float(low ** (1 - share) * high**share), low), high)
    return min(max(low * (1 - share) + high * share, low), high)


class Search:
    """Minimises `cost` on the unit cube. It is a logarithm, and is `inf` or NaN at a bad point.

    Attributes:
        costs: Each point tried so far, with its cost.
    """

    def __init__(self, cost: Callable[[Point], float]) -> None:
        self._cost = cost
        self.costs: dict[Point, float] = {}

    def __call__(self, point: Iterable[float]) -> float:
        key = tuple(map(float, point))
        if key not in self.costs:
            cost = self._cost(key)
            self.costs[key] = max(cost, -WORST) if cost < WORST else WORST
        return self.costs[key]

    def along_line(self, points: int, tolerance: float) -> float:
        """The best point of [0, 1], to within `tolerance`, from a grid of this many `points`."""
        from scipy.optimize import minimize_scalar

        for (start,) in self._valleys(1, points):
            near = np.clip([start - 1 / (points - 1), start + 1 / (points - 1)], 0, 1)
            # Brent's method only creeps up to a bound, so first see whether the cost falls to it.
            if start not in (0, 1) or self([abs(start - tolerance)]) < self([start]):
                minimize_scalar(lambda x: self([x]), bounds=near, options={"xatol": tolerance})
        return self._best()[0]

    def over_cube(self, axes: int, points: int, tolerance: float) -> Point:
        """The same, with `points` along each axis. It also tries a slice along each one."""
        if axes == 1:
            return (self.along_line(points, tolerance),)
        spacing = 1 / (points - 1)
        for start in self._valleys(axes, points):
            self._descend(start, spacing / 2, spacing * ROUGH_SHARE)
        best = self._best()
        for _ in range(MOST_RESTARTS if self(best) < WORST else 0):
            self._descend(self._best(), spacing * ROUGH_SHARE, tolerance)
            best = self._best()
            on_faces = tuple(float(round(x)) if min(x, 1 - x) < tolerance else x for x in best)
            best = on_faces if self(on_faces) < self(best) + LEAST_GAIN else best
            # The slices show how forgiving each setting is, and may find a valley off the grid.
            for axis, x in itertools.product(range(axes), np.linspace(0, 1, SLICE_POINTS)):
                self([*best[:axis], x, *best[axis + 1 :]])
            if self(self._best()) > self(best) - LEAST_GAIN:
                return best
        return self._best()

    def _best(self) -> Point:
        return min(self.costs, key=self.costs.__getitem__)

    def _valleys(self, axes: int, points: int) -> list[Point]:
        """The grid's lowest few points among those that are no higher than their neighbours."""
        from scipy.ndimage import minimum_filter

        grid = list(itertools.product(np.linspace(0, 1, points).tolist(), repeat=axes))
        costs = np.reshape([self(point) for point in grid], (points,) * axes)
        is_valley = (costs == minimum_filter(costs, size=3, mode="nearest")) & (costs < WORST)
        # Of several with the same cost, as on a plateau, one is enough.
        valleys = {self(point): point for point in itertools.compress(grid, is_valley.flat)}
        return [valleys[cost] for cost in sorted(valleys)[:MOST_VALLEYS]]

    def _descend(self, start: Point, size: float, tolerance: float) -> None:
        """Nelder and Mead's method, which needs no slopes, and so copes with a cliff."""
        from scipy.optimize import minimize

        # Clipping would flatten the simplex against a face, so the cube is mirrored in its faces.
        def mirrored(point: Floats) -> float:
            return self(np.abs(point - 2 * np.round(point / 2)))

        steps = np.diag([math.copysign(size, 0.5 - x) for x in start])
        simplex = np.vstack([start, start + steps])
        options = {"initial_simplex": simplex, "xatol": tolerance, "fatol": math.inf}
        minimize(mirrored, start, method="Nelder-Mead", options=options)


class GridSearch(Search):
    """For a cost that is rough, and cheaper to find at many points at once, as that of runs is."""

    def __init__(
        self, cost: Callable[[Point], float], prepare: Callable[[list[Point]], None]
    ) -> None:
        super().__init__(cost)
        self._prepare = prepare

    def over_cube(self, axes: int, points: int, tolerance: float) -> Point:
        """One grid covers the cube. Smaller ones follow the best point, and shrink about it."""
        self._costs_at(itertools.product(np.linspace(0, 1, points), repeat=axes))
        moves = np.array(list(itertools.product((-1, 0, 1), repeat=axes)))
        moves, spacing = moves[np.abs(moves).sum(axis=1) <= 2], 0.5 / (points - 1)
        for _ in range(MOST_GRIDS):
            centre = self._best()
            costs = self._costs_at(np.clip(centre + spacing * moves, 0, 1))
            if self(centre) - min(costs) < FLAT:
                spacing /= 2
            if max(costs) - min(costs) < FLAT or spacing < tolerance:
                break
        return self._best()

    def _costs_at(self, points: Iterable[Iterable[float]]) -> list[float]:
        grid = [tuple(map(float, point)) for point in points]
        self._prepare(grid)
        return list(map(self, grid))
