"""What a solve is asked for, and what it gives back."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.compiled import CompiledRule
from highline.algorithms.updates.base import Setting
from highline.base.arrays import Floats, Integers
from highline.models.outputs.base import Model
from highline.numerics.sampling import USUAL, Sampling
from highline.training import Training

# The rows of a solution's table. A row for each statistic follows.
EXCESS, RATE, VARIANCE, CROSS, DISTANCE, STATISTICS = range(6)

# How a kernel stopped.
RUNNING, FINISHED, DIVERGED, STALLED, UNCONFIRMED, LEFT_ORIGIN, NEARED_ORIGIN = range(7)

TIGHTEST_RTOL, LOOSEST_RTOL = 1e-12, 0.1
# Rules see the risk no lower than about this, so that a rate such as Polyak's does not become 0/0.
LEAST_SEEN = 1e-200
# Below this, no relative accuracy is promised.
LEAST_CHECKED = 1e-282


class Request(NamedTuple):
    """What to solve."""

    training: Training
    rule: CompiledRule
    reads: set[str]  # the quantities that the rule names
    times: Floats  # sorted. For real steps, they count steps.
    step_time: float  # h: 1/d for real steps, and 0 for the limit of large d
    rtol: float
    contour: bool
    statistics: Mapping[str, Callable[[Any], Any]]
    known_setting: Setting | None = None  # Plain SGD does without.
    observes: bool = False  # whether to fill `Solution.observed`
    confirms: bool = True  # Without it, as for a search's trials, one solve is taken on trust.
    is_last_resort: bool = False  # whether the call is refused if sampled averages err too much
    sampling: Sampling = USUAL

    @property
    def setting(self) -> Setting:
        assert self.known_setting
        return self.known_setting

    @property
    def remembers(self) -> bool:
        """Whether an update has an unknown of its own at each node."""
        return any(update._has_memory for update in self.training.updates)

    @property
    def oscillates(self) -> bool:
        return any(update._oscillates for update in self.training.updates)

    @property
    def dephases(self) -> bool:
        return any(update._dephases for update in self.training.updates)

    @property
    def is_memoryless(self) -> bool:
        """Whether a step depends on X alone, and neither on the time nor on earlier steps."""
        has_vectors = any(update._vectors() for update in self.training.updates)
        is_timed = self.training.timetable or "t" in self.reads
        return not (has_vectors or is_timed or self.rule.memory_size or self.rule.watch)

    @property
    def by_coordinate(self) -> bool:
        """Whether each node must be a set of like coordinates, for an update's memory of them."""
        return bool(self.step_time) and self.remembers and self.setting.diagonal is None

    @property
    def pools_gradient(self) -> bool:
        """Whether an update remembers the coordinates of a dense K, which each see all of ∇R."""
        return bool(self.step_time and self.remembers and not self.by_coordinate)

    @property
    def horizon(self) -> float:
        return self.time_of(self.times.item(-1))

    def time_of(self, clock_time: float) -> float:
        """t, for one of `times`."""
        return float(clock_time) / ((self.step_time and self.training.problem.dimension) or 1)


class Solution(NamedTuple):
    """A solve's table, with one column a time. Columns that it did not reach are `inf`."""

    table: Floats
    status: int
    time: float  # where it stopped, in units of t
    steps: int
    widest: tuple[float, float] = (0.0, 0.0)  # E (x − x*)² at its largest, and E (x − x*)·x* there
    gain: float = 0.0  # On shuffled rows, the furthest that the gain of `rows/steps.py` was from 1.
    # (times, quantities + memory): the rule's `Quantities`, which are NaN where the solve did not
    # form their sums, and then its memory. It has no rows unless the request `observes`.
    observed: Floats = np.zeros((0, 0))

    def at(self, columns: Integers) -> "Solution":
        """The same, at only some of its times."""
        observed = self.observed[columns] if len(self.observed) else self.observed
        return self._replace(table=self.table.take(columns, axis=1), observed=observed)


class Answer(NamedTuple):
    """A solution, with what was learnt of the problem on the way."""

    solution: Solution
    nodes: int
    b22: float
    minimum: float
    rounding: str | None = None  # how that may have cost the result its rtol, with the remedy
    has_distance: bool = True
    model: Model | None = None  # With several outputs, the table ends with its `Overlaps`.
    averages_error: float = 0.0  # the relative range of the results over worse samples
