"""The batches of a run, and the samples that they use up."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.timetable import LONGEST_TABLE
from highline.base import checks
from highline.base.arrays import Array, Floats, Integers
from highline.base.frozen import brief
from highline.problem.classes import RealRows
from highline.problem.problem import Problem

# One size, one for each step, or a function: of the step, or on a law of t.
BatchSize: TypeAlias = int | ArrayLike | Callable[[Any], float]

LARGEST_BATCH = 1e12


class Batches:
    """One size, or an array with one for each step. A shuffled epoch may end in a short batch."""

    def __init__(self, sizes: Any, problem: Problem, shuffle: bool) -> None:
        data, self._sizes = problem.spectrum, sizes
        self._epoch = len(data.features) if shuffle and isinstance(data, RealRows) else math.inf

    def _after(self, used: float, size: float) -> float:
        return used + min(size, self._epoch - used % self._epoch)

    @functools.cached_property
    def _totals(self) -> Floats:
        """Before each step. A simulation draws one batch more, of the last size."""
        sizes = np.append(self._sizes, self._sizes[-1]).astype(float)
        if self._epoch == math.inf:
            return np.append(0.0, np.cumsum(sizes))
        return np.fromiter(itertools.accumulate(sizes.tolist(), self._after, initial=0.0), float)

    def used(self, steps: Array) -> Array:
        """How many samples these numbers of steps take."""
        if np.ndim(self._sizes):
            return self._totals[steps.astype(np.int64)]
        if self._epoch == math.inf:
            return steps * float(self._sizes)
        epochs, rest = np.divmod(steps, math.ceil(self._epoch / self._sizes))
        return np.asarray(epochs * self._epoch + rest * float(self._sizes))

    def starts(self, first: int, end: int) -> Integers:
        """Where each of these steps' batches starts among their samples, and then their end."""
        if self._epoch == math.inf and not np.ndim(self._sizes):
            return np.arange(0, (end - first + 1) * self._sizes, self._sizes)
        used = self.used(np.arange(first, end + 1))
        return np.asarray(used - used[0], np.int64)

    def steps_within(self, budgets: Floats) -> Floats:
        if np.ndim(self._sizes):
            steps = np.searchsorted(self._totals, budgets, "right") - 1
            if steps.max() > len(self._sizes):
                raise ValueError(
                    f"batch_size has values for {len(self._sizes)} steps, which use only "
                    f"{self._totals[-2]:.12g} of the {budgets.max():.12g} samples"
                )
            return np.asarray(steps, float)
        if self._epoch == math.inf:
            return np.asarray(budgets // self._sizes)
        epochs, rest = np.divmod(budgets, self._epoch)
        return np.asarray(epochs * math.ceil(self._epoch / self._sizes) + rest // self._sizes)

    def table(self, steps: float = math.inf, budget: float = math.inf) -> Array:
        """The values of a function, for this many steps or until they use up the budget."""
        sizes, used = list[int](), 0.0
        while len(sizes) < steps and used < budget:
            if len(sizes) == LONGEST_TABLE or LONGEST_TABLE < steps < math.inf:
                raise ValueError(f"a batch_size that varies serves up to {LONGEST_TABLE:g} steps")
            name = f"the batch_size of step {len(sizes)}"
            sizes.append(checks.integer(name, self._sizes(len(sizes)), at_most=LARGEST_BATCH))
            used = self._after(used, sizes[-1])
        return np.array(sizes)


def checked_batch_size(given: Any) -> Any:
    if callable(given):
        return given
    if isinstance(given, int) or not np.ndim(checks.plain(given)):
        return checks.integer("batch_size", given, at_most=LARGEST_BATCH)
    sizes = checks.integers("batch_size", given)
    checks.integer("each batch_size", sizes.max(), at_most=LARGEST_BATCH)
    return sizes


def in_batches_of(sizes: Any) -> str:
    """A clause for a title."""
    if callable(sizes):
        return f", in batches of {brief(sizes)}"
    least, most = np.min(sizes), np.max(sizes)
    return f", in batches of {f'{least} to ' * bool(least < most)}{most}" if most > 1 else ""
