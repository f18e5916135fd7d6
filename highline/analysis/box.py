"""The `bounds` of a tuning, and the record of what was tried within them."""

import functools
import math
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from highline.analysis import search
from highline.analysis.search import GRID_POINTS, Range, Search, Settings, Values
from highline.base import checks
from highline.base.arrays import Floats

BATCH = "batch_size"
MOST_SETTINGS = len(GRID_POINTS)
DESCENT_TRIALS = 15  # roughly, times the square of the number of settings
# Beside 0, a second search reaches down to this share of a range.
LEAST_SHARE = 1e-9
# The batch size has a first grid of this many points, and takes about the second number in all.
BATCH_POINTS, BATCH_TRIALS = 7, 20


class Box:
    """A range for each keyword. Any batch size shares a `budget` among `most_steps` at most."""

    def __init__(self, bounds: object, budget: int = 0, most_steps: int = 0) -> None:
        self.ranges, self._budget, self._most_steps = _checked_bounds(bounds), budget, most_steps
        self._axes = len(self.ranges.keys() - {BATCH})
        self._points = GRID_POINTS[max(self._axes - 1, 0)]
        self.usual_trials: int = self._points**self._axes + DESCENT_TRIALS * self._axes**2
        self.usual_trials *= BATCH_TRIALS if BATCH in self.ranges else 1

    def least(self, values: Values, rounds: bool = False, by_grids: bool = False) -> Settings:
        """Where `values` is least. The other settings are searched afresh for each batch size."""
        tolerance = search.LINE_TOLERANCE if self._axes == 1 else search.CUBE_TOLERANCE
        tolerance = search.ROUNDED_TOLERANCE if rounds else tolerance
        strategy = Search.by_grids if by_grids else Search.by_descents

        def within(ranges: list[Range]) -> Settings:
            best = strategy(Search(values, ranges, rounds), self._points, tolerance)
            # An even grid cannot resolve a setting that belongs on a logarithmic scale.
            if (near := list(map(self._beside_zero, best, ranges))) == ranges:
                return best
            other = strategy(Search(values, near, rounds), self._points, tolerance)
            first, second = values([best, other])
            is_better = second < math.inf and not first <= (1 + search.CLEAR_GAIN) * second
            return other if is_better else best

        if BATCH not in self.ranges:
            return within(list(self.ranges.values()))
        low, high = self.ranges[BATCH]

        @functools.cache
        def best_with(size: float) -> Settings:
            ranges = self.ranges | {BATCH: (size, size)}
            return within(list(ranges.values())) if self._axes else (size,)

        def filling(size: float) -> float:
            """The largest batch that takes as many steps, since a smaller one wastes samples."""
            steps = self._budget // round(size)
            return min(self._budget // steps if steps else round(size), high)

        def value(size: float) -> float:
            return values([best_with(filling(size))])[0]

        size = search.least_between(value, low, high, BATCH_POINTS, search.ROUNDED_TOLERANCE)
        capped = self._most_steps and self._budget // self._most_steps
        if capped and low < capped < high and value(capped) < value(size):
            size = capped
        return best_with(filling(size))

    def named(self, settings: Settings) -> dict[str, float]:
        pairs = zip(self.ranges, settings, strict=True)
        return {name: round(x) if name == BATCH else x for name, x in pairs}

    def rounded(self, settings: Settings) -> Settings:
        pairs = self.named(settings).items()
        return tuple(x if k == BATCH else search.rounded(x, *self.ranges[k]) for k, x in pairs)

    def slices(self, settings: Settings) -> list[Settings]:
        """The first grid's values of one setting at a time, with the others as they are."""
        return [
            self.rounded((*settings[:axis], search.between(*ends, share), *settings[axis + 1 :]))
            for axis, ends in enumerate(self.ranges.values())
            for share in np.linspace(0, 1, self._points).tolist()
        ]

    def are_neighbours(self, first: Settings, second: Settings) -> bool:
        """Whether they are within one spacing of the first grid."""
        shares = [
            math.log(x / y) / math.log(high / low) if low > 0 else (x - y) / (high - low)
            for x, y, (low, high) in zip(first, second, self.ranges.values(), strict=True)
        ]
        return math.hypot(*shares) < 1 / (self._points - 1)

    def cautions(self, best: Settings) -> Iterator[str]:
        """One for each setting that lies on a bound."""
        for (name, ends), x in zip(self.ranges.items(), best, strict=True):
            for side, end in zip(("lower", "upper"), ends, strict=True):
                if x in (end, search.rounded(end, *ends)) and (name, x) != (BATCH, 1):
                    beyond = "so a better one may lie beyond it"
                    yield f"the best {name}, {x:.6g}, is its {side} bound, {beyond}"

    def _beside_zero(self, x: float, ends: Range) -> Range:
        low, high = ends
        spacing = (high - low) / (self._points - 1)
        if low <= 0 < high and abs(x) <= spacing:
            return LEAST_SHARE * high, min(2 * spacing, high)
        return ends


class Record:
    """Remembers what `evaluate` gives for some settings: a value for each, or why it has none."""

    def __init__(self, evaluate: Callable[[list[Settings]], Iterable[float | Exception]]) -> None:
        self._evaluate = evaluate
        self.values: dict[Settings, float] = {}  # NaN for the `failures`
        self.failures: dict[Settings, Exception] = {}

    def __call__(self, many: list[Settings]) -> list[float]:
        fresh = [settings for settings in dict.fromkeys(many) if settings not in self.values]
        for settings, outcome in zip(fresh, self._evaluate(fresh), strict=True):
            if isinstance(outcome, Exception):
                self.failures[settings], outcome = outcome, math.nan
            self.values[settings] = outcome
        return [self.values[settings] for settings in many]

    def columns(self, box: Box) -> tuple[dict[str, Floats], Floats]:
        """The setting of each keyword in every trial, and the values."""
        settings = dict(zip(box.ranges, np.transpose(list(self.values)).copy(), strict=True))
        return settings, np.array(list(self.values.values()))


def in_order(costs: dict[Settings, float]) -> list[Settings]:
    """The settings whose cost is finite, from the best."""
    return sorted((x for x in costs if costs[x] < math.inf), key=costs.__getitem__)


def _checked_bounds(bounds: object) -> dict[str, Range]:
    if not isinstance(bounds, Mapping) or not all(isinstance(name, str) for name in bounds):
        raise TypeError(
            "bounds must map keywords to their ranges, such as {'eta': (0.01, 100)}, but got "
            f"{reprlib.repr(bounds)}"
        )
    if not 0 < len(bounds) <= MOST_SETTINGS:
        raise ValueError(
            f"bounds must give the ranges of 1 to {MOST_SETTINGS} keywords, such as "
            f"{{'eta': (0.01, 100)}}, but has {len(bounds)}"
        )
    ranges = {}
    for name, pair in bounds.items():
        ends = checks.array(f"bounds[{name!r}]", pair, ndim=(0, 1)).ravel().tolist()
        if len(ends) != 2 or ends[0] >= ends[1]:
            raise ValueError(
                f"bounds[{name!r}] must be a pair (low, high) with low < high, but got "
                f"{reprlib.repr(pair)}"
            )
        ranges[name] = ends[0], ends[1]
    if BATCH in ranges:
        checks.integers("bounds['batch_size']", ranges[BATCH])
    return ranges
