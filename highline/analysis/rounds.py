"""A search's trials by real runs: a few for every setting, and then more for the best ones.

The trials of one round share their samples, so that they differ only by their settings. Each round
and the winner's own runs have other seeds, so that luck gains nothing.
"""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.analysis.search import Box, Settings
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


# The search itself, which is repeated with more runs if the later rounds show that it was misled.
FIRST, CAREFUL = Round(SEED + 1, 0, 2.0, 1, 64), Round(SEED + 4, 60, 4.0, 4, 256)
LATER = Round(SEED + 2, 16, 1.0, 2, 256), Round(SEED + 3, 4, 1.0, 8, 1024)
# The settings of a later round differ by this share in some keyword.
APART = 0.15
# A search was misled if it put the winner's cost this many times above its own best.
MISLED = 1.01
# The careful search does not run again what cost this many times as much as the winner.
HOPELESS = 1.25

Winner: TypeAlias = tuple[Settings, Prediction]


class Rounds:
    """`case` gives the run and the rule for some settings.

    Attributes:
        costs: What the search found for each of its settings. They are NaN for its `failures`.
    """

    def __init__(
        self,
        trials: Trials,
        case: Callable[[Settings], tuple[Trials, Rule]],
        box: Box,
        bar: Progress,
    ) -> None:
        self._trials, self._case, self._box, self._bar = trials, case, box, bar
        self.costs: dict[Settings, float] = {}
        self.failures: dict[Settings, Exception] = {}

    def winner(self) -> Winner | None:
        """The best settings, with the mean that chose them, unless everything diverged."""
        first = FIRST._replace(settings=self._box.usual_trials())
        if not (winner := self._search(first, LATER)):
            return None
        if (cost := self.costs[winner[0]]) > MISLED * np.nanmin(list(self.costs.values())):
            hopeful = {x: value for x, value in self.costs.items() if value <= HOPELESS * cost}
            for settings in hopeful:
                del self.costs[settings]
            with contextlib.suppress(TooSlow):
                winner = self._search(CAREFUL, LATER[-1:], winner[0]) or winner
            self.costs |= hopeful | self.costs
        self._try(first, self._box.slices(winner[0]))  # They show how forgiving each setting is.
        return winner

    def _search(self, first: Round, rounds: Sequence[Round], *holder: Settings) -> Winner | None:
        """A `holder`, which won an earlier search, has a place in the later `rounds`."""

        def cost(settings: Settings) -> float:
            self._try(first, [settings])
            return self.costs[settings]

        self._box.least(cost, True, functools.partial(self._try, first))
        ranked = list(holder)
        for settings in _in_order(self.costs):
            if not (ranked and np.isclose(settings, ranked, APART, 0).all(axis=1).any()):
                ranked.append(settings)
        # More runs may show that all the best ones diverge, and then the next best get their turn.
        for field in ranked, ranked[rounds[0].settings :]:
            for later in rounds:
                means = dict(self._means(field[: later.settings], later))
                field = _in_order({x: self._cautious_cost(mean) for x, mean in means.items()})
            if field:
                return field[0], means[field[0]]
        return None

    def _try(self, which: Round, grid: list[Settings]) -> None:
        fresh = [settings for settings in dict.fromkeys(grid) if settings not in self.costs]
        means = dict(self._means(fresh, which))
        self.costs |= {x: self._trials.cost_of(means[x]) if x in means else math.nan for x in fresh}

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


def _in_order(costs: dict[Settings, float]) -> list[Settings]:
    """The settings whose cost is finite, from the best."""
    return sorted((x for x in costs if costs[x] < math.inf), key=costs.__getitem__)
