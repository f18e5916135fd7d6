"""A search's trials by real runs: a few for every setting, and then more for the best ones.

The trials of one round share their samples, so that they differ only by their settings. Each round
and the winner's own runs have other seeds, so that luck gains nothing.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.analysis.search import Settings
from highline.analysis.trials import Trials
from highline.base.progress import Progress
from highline.methods.runs import SEED, TooSlow, means_of, require_time, seconds_of
from highline.results.curves import Prediction


class Round(NamedTuple):
    seed: int
    settings: int  # how many take part
    seconds: float  # It takes about this long, if the runs of each setting are within these bounds.
    least_runs: int
    most_runs: int


FIRST = Round(SEED + 1, 0, 2.0, 1, 64)
LATER = Round(SEED + 2, 16, 1.0, 2, 256), Round(SEED + 3, 4, 1.0, 8, 1024)
# The settings of a later round differ by this share in some keyword.
APART = 0.15


class Rounds:
    """`case` gives the run and the rule for some settings, of which about `count` will be tried.

    Attributes:
        costs: Those of the first round, which are NaN for its `failures`.
    """

    def __init__(
        self,
        trials: Trials,
        case: Callable[[Settings], tuple[Trials, Rule]],
        count: int,
        bar: Progress,
    ) -> None:
        self._trials, self._case, self._bar = trials, case, bar
        self._first = FIRST._replace(settings=count)
        self.costs: dict[Settings, float] = {}
        self.failures: dict[Settings, Exception] = {}

    def cost(self, settings: Settings) -> float:
        self.prepare([settings])
        return self.costs[settings]

    def prepare(self, grid: list[Settings]) -> None:
        fresh = [settings for settings in dict.fromkeys(grid) if settings not in self.costs]
        self.costs |= dict.fromkeys(fresh, math.nan)
        for settings, mean in self._means(fresh, self._first):
            self.costs[settings] = self._trials.cost_of(mean)

    def winner(self) -> tuple[Settings, Prediction] | None:
        """The best of the last round, with its mean there, unless everything diverged."""
        tried = sorted((x for x in self.costs if self.costs[x] < math.inf), key=self.cost)
        ranked: list[Settings] = []
        for settings in tried:
            if not (ranked and np.isclose(settings, ranked, APART, 0).all(axis=1).any()):
                ranked.append(settings)
        # More runs may show that all the best ones diverge, and then the next best get their turn.
        for field in ranked, ranked[LATER[0].settings :]:
            for later in LATER:
                means = dict(self._means(field[: later.settings], later))
                costs = {x: self._cautious_cost(mean) for x, mean in means.items()}
                field = sorted((x for x in costs if costs[x] < math.inf), key=costs.__getitem__)
            if field:
                return field[0], means[field[0]]
        return None

    def _cautious_cost(self, mean: Prediction) -> float:
        """A mean that a few runs carry is likely to be too low."""
        return self._trials.cost_of(mean) + 2 * self._trials.judged(mean).error

    def _means(
        self, grid: Sequence[Settings], which: Round
    ) -> Iterator[tuple[Settings, Prediction]]:
        for first in range(0, len(grid), size := self._trials.together):
            questions, runs = {}, []
            for settings in grid[first : first + size]:
                try:
                    question = Trials.question(*self._case(settings))
                    fitting = which.seconds / seconds_of(question, which.settings)
                except (ArithmeticError, ValueError) as error:
                    self.failures[settings] = error
                    continue
                require_time(question, which.settings * which.least_runs)
                questions[settings] = question._replace(heartbeat=lambda: self._bar.advance(0))
                runs.append(int(min(max(fitting, which.least_runs), which.most_runs)))
            means = means_of(list(questions.values()), runs, which.seed)
            self._bar.advance(len(means))
            for settings, mean in zip(questions, means, strict=True):
                if isinstance(mean, TooSlow):
                    raise mean
                if isinstance(mean, ValueError):
                    self.failures[settings] = mean
                else:
                    yield settings, mean
