"""A search's trials by real runs: a few for every setting, and then more for the best ones.

The trials of one round share their samples, so that they differ only by their settings. Each round
and the winner's own runs have other seeds, so that luck gains nothing.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from highline.analysis.box import Box, Record, in_order
from highline.analysis.search import Settings
from highline.analysis.trials import Trial, Verdict, attempt
from highline.base.progress import Progress
from highline.methods.base import Question
from highline.methods.runs import SEED, TooSlow, means_of, require_time, seconds_of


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

TrialAt = Callable[[Settings], Trial]
Contender = tuple[Settings, Verdict]  # with the mean that chose it


class Rounds:
    """Each round gets the share `effort` of its time.

    Attributes:
        record: The cost that the search found for each of its settings.
    """

    def __init__(
        self, base: Trial, trial_at: TrialAt, box: Box, bar: Progress, effort: float
    ) -> None:
        self._base, self._trial_at, self._box = base, trial_at, box
        self._bar, self._effort = bar, effort
        self.record = self._record_of(FIRST._replace(settings=box.usual_trials))

    def contenders(self) -> Iterator[Contender]:
        """The settings that do not diverge, from the best. Later ones are run only on demand."""
        costs, others = self.record.values, self._search(self.record, LATER)
        if not (winner := next(others, None)):
            return
        if (cost := costs[winner[0]]) > MISLED * np.nanmin(list(costs.values())):
            careful = self._record_of(CAREFUL)
            careful.values |= {x: other for x, other in costs.items() if other > HOPELESS * cost}
            with contextlib.suppress(TooSlow, StopIteration):
                again = self._search(careful, LATER[-1:], winner[0])
                winner, others = next(again), again
            costs |= careful.values
        yield winner
        yield from others

    def _search(
        self, record: Record, rounds: Sequence[Round], *holder: Settings
    ) -> Iterator[Contender]:
        """A `holder`, which won an earlier search, has a place in the later `rounds`."""
        self._box.least(record, rounds=True, by_grids=True)
        ranked = list(holder)
        for settings in in_order(record.values):
            if not (ranked and np.isclose(settings, ranked, APART, 0).all(axis=1).any()):
                ranked.append(settings)
        # More runs may show that all the best ones diverge, and then the next best get their turn.
        while field := ranked:
            for later in rounds:
                entrants = field[: later.settings]
                outcomes = zip(entrants, self._verdicts(later, entrants), strict=True)
                verdicts = {x: each for x, each in outcomes if isinstance(each, Verdict)}
                field = in_order({x: each.cautious_cost for x, each in verdicts.items()})
                ranked = [x for x in ranked if x in field or x not in entrants]
            while field:
                yield (best := field[0]), verdicts[best]
                # It let its caller down. Any keyword may be the cause, so next, change them all.
                is_alike = {x: np.isclose(x, best, APART, 0).any() for x in ranked if x != best}
                ranked = sorted(is_alike, key=is_alike.__getitem__)
                field = [x for x in field[1:] if not is_alike[x]]

    def _record_of(self, which: Round) -> Record:
        verdicts = functools.partial(self._verdicts, which)
        return Record(
            lambda grid: (x.cost if isinstance(x, Verdict) else x for x in verdicts(grid))
        )

    def _verdicts(self, which: Round, grid: list[Settings]) -> Iterator[Verdict | Exception]:
        def question_at(settings: Settings) -> Question:
            question = self._trial_at(settings).question()
            return question._replace(heartbeat=lambda: self._bar.advance(0))

        def runs_for(question: Question) -> int:
            require_time(question, which.settings * which.least_runs)
            fitting = self._effort * which.seconds / seconds_of(question, which.settings)
            return int(min(max(fitting, which.least_runs), which.most_runs))

        for first in range(0, len(grid), size := self._base.together):
            plans = [attempt(question_at, settings) for settings in grid[first : first + size]]
            questions = [plan for plan in plans if isinstance(plan, Question)]
            means = iter(means_of(questions, list(map(runs_for, questions)), which.seed))
            self._bar.advance(len(plans))
            for mean in (next(means) if isinstance(plan, Question) else plan for plan in plans):
                if isinstance(mean, TooSlow):
                    raise mean
                yield mean if isinstance(mean, Exception) else self._base.judged(mean)
