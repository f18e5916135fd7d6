"""Finding the settings of a rule that give the least risk."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.analysis.box import BATCH, Box, Record, in_order
from highline.analysis.rounds import Rounds
from highline.analysis.search import CLEAR_GAIN, LEAST_VALUE, Settings, Values
from highline.analysis.trials import Family, Trial, Verdict, attempt
from highline.base.delegation import delegating
from highline.base.errors import SolverError, ValidityWarning, muted, warn
from highline.base.progress import Progress
from highline.methods.base import Question
from highline.methods.predict import RUNS, method_for
from highline.methods.runs import TooSlow, needing_runs
from highline.problem.problem import Problem
from highline.results.batches import BatchSize
from highline.results.curves import ACCURACIES, Prediction
from highline.results.tuning import Tuning, spelled

# A risk that gets this many times higher than it started is on its way to infinity.
BLOWN_UP = 100.0
# Rounding the best settings to three digits may raise their value by this share.
ROUNDING_LOSS = 0.02
# At d of a few hundred, SGD loses stability at a rate about this much below that of its limit.
FINITE_MARGIN = 0.01
# If a winner's answer is this share worse than the runs that chose it, the next best get a turn.
LETDOWN, MOST_ANSWERS = 0.1, 4


@delegating
def tune(
    problem: Problem,
    family: Rule | Callable[..., Rule],
    t: ArrayLike | None = None,
    *,
    bounds: Mapping[str, tuple[float, float]],
    iterations: ArrayLike | None = None,
    samples: ArrayLike | None = None,
    batch_size: BatchSize = 1,
    shuffle: bool = False,
    quantity: str | None = None,
    rtol: float = 1e-8,
    method: str = "auto",
    progress: bool | None = None,
) -> Tuning:
    """Search for the settings that give the least predicted risk, or the greatest accuracy.

    A grid covers the ranges, and a descent starts from each of its lowest valleys. A trial that
    diverges, or that `family` or the solver refuses, counts as a bad value.

    The best value is one that real runs reach, even with the settings rounded to three digits.
    Trials solve the equations. If real runs do not bear out their winner, the search is repeated
    with real runs: on finer and finer grids, and then for the best few on fresh seeds.

    Args:
        problem: A law, a finite problem, or a fit from `fit_logs`.
        family: A rule, which keeps the settings that have no range; a rule's class; or any
            function from keywords to a rule. If that needs the keyword `iterations` or
            `batch_size`, it is given that of each trial.
        t: The time at which the run ends. Given a sequence, the run may stop at whichever of
            those times is best, so the stopping time is tuned too.
        bounds: The range (low, high) of each keyword, for up to six. A range above 0 is searched
            on a logarithmic scale, and so is the low end of a range from 0. One may be for
            `batch_size`.
        iterations: In place of `t`, a number of steps or a sequence of them.
        samples: In place of `t`, a budget or a sequence of them. `iterations` then caps the steps.
        batch_size: As for `predict`.
        shuffle: As for `predict`.
        quantity: `"excess_risk"`, `"risk"`, `"squared_distance"` or `"test_risk"`. The first is
            the default. A classifier has `"accuracy"` and `"test_accuracy"`, whose ties the loss
            breaks, and its default is `"test_risk"`, or `"risk"` if it has no test rows.
        rtol: That of the best settings' prediction. The trials use 1e-4, if that is looser.
        method: As for `predict`.
        progress: Whether to show a progress bar. By default, long calls show one on a terminal.

    Raises:
        ValueError: Every trial diverged, or the search needs over about a minute of real runs.

    Warns:
        ValidityWarning: The best settings lie on a bound, or next to some that could not be
            solved. Of the warnings of `predict`, only those for the best settings are shown.
    """
    base = Trial(problem, t, iterations, samples, batch_size, shuffle, quantity, rtol, method)
    base, box = base.checked(), Box(bounds)
    if BATCH in box.ranges and samples is not None and base.is_horizon:
        box = Box(bounds, int(base.samples), int(base.iterations or 0))
    with Progress(box.usual_trials, "tune", progress) as bar:
        return Tuner(base, Family(family, box.ranges, "bounds"), box, bar).result()


class Tuner:
    """It searches by the equations, and then if it must by real runs."""

    def __init__(self, base: Trial, family: Family, box: Box, bar: Progress) -> None:
        self._base, self._family, self._box, self._bar = base, family, box, bar
        self._record = Record(lambda many: [attempt(self._cost, settings) for settings in many])
        self._start = functools.cache(base.start)

    def result(self, effort: float = 1.0) -> Tuning:
        """Any rounds of real runs get the share `effort` of their usual time."""
        with muted():
            best, verdict = self._by_equations() or self._by_runs(effort)
        verdict.warn()
        for caution in self._cautions(best, verdict):
            warn(caution, ValidityWarning)
        trials, costs = self._record.columns(self._box)
        return Tuning(
            settings=self._box.named(best),
            rule=verdict.curve.rule,
            value=verdict.value,
            t=float(verdict.curve.t[verdict.stop]),
            quantity=self._base.quantity,
            prediction=verdict.curve,
            bounds=self._box.ranges,
            trials=trials,
            trial_values=self._base.values_from(costs),
        )

    def _trial(self, settings: Settings) -> Trial:
        return self._family.trial(self._base, self._box.named(settings))

    def _cost(self, settings: Settings) -> float:
        self._bar.advance(1)
        return self._trial(settings).by_equations().cost

    def _by_equations(self) -> tuple[Settings, Verdict] | None:
        """`None` if real runs must decide."""
        still = self._base.in_steps().question()
        if attempt(method_for, still) is RUNS:
            return None
        may_run = still.method == "auto" and not RUNS.obstacle(still)
        best, cost = self._sturdy_best()
        # Only some settings may have equations, as RMSprop has without momentum.
        if may_run and RUNS in map(method_for, self._questions(self._record.failures)):
            return None
        if cost < math.inf:
            verdict = self._trial(best).verdict()
            holds = not may_run or verdict.bears_out(self._base.values_from(cost))
            return (best, verdict) if holds else None
        # Runs gain nothing where the equations are exact.
        tried = self._questions(self._record.values)
        if not may_run or all(method_for(question).is_exact(question) for question in tried):
            self._refuse()
        return None

    def _questions(self, many: Iterable[Settings]) -> Iterator[Question]:
        """For those settings that the family takes."""
        asked = (attempt(lambda x: self._trial(x).question(), settings) for settings in many)
        return (question for question in asked if isinstance(question, Question))

    def _sturdy_best(self) -> tuple[Settings, float]:
        """The best settings that survive being rounded, and on a law, being run at a finite d.

        Only a winner takes every test. If it fails one, the search is repeated from the trials
        that it has, and just that test is put to each trial that would take the lead.
        """
        count = len(self._box.ranges)
        margins = FINITE_MARGIN * np.eye(count)[: 0 if self._base.problem.dimension else count]
        nudges = [tuple(row) for row in 1 + np.r_[margins, -margins, np.zeros((1, count))]]
        hazards, rounds = list[Settings](), False
        while True:
            costs = self._guarded_costs(hazards)
            best = self._box.least(costs, rounds)
            if not (cost := costs([best])[0]) < math.inf:
                return best, math.inf
            if hazard := next((x for x in nudges if self._blows_up(best, x)), None):
                nudges.remove(hazard)
                hazards.append(hazard)
            elif rounds or self._survives_rounding(best):
                return best, cost
            else:
                rounds = True

    def _guarded_costs(self, hazards: list[Settings]) -> Values:
        """The trials' costs, but `inf` for a leader that blows up when nudged by a hazard."""
        lead, blows_up = math.inf, functools.cache(self._blows_up)

        def guarded(many: list[Settings]) -> list[float]:
            nonlocal lead
            costs = dict(zip(many, self._record(many), strict=True))
            for settings in in_order(costs):
                # A search may prefer a point that is within a hair of the lead.
                if costs[settings] <= (1 + 2 * CLEAR_GAIN) * lead + LEAST_VALUE:
                    if any(blows_up(settings, nudge) for nudge in hazards):
                        costs[settings] = math.inf
                    lead = min(lead, costs[settings])
            return [costs[settings] for settings in many]

        return guarded if hazards else self._record

    def _survives_rounding(self, settings: Settings) -> bool:
        cost, rounded = self._record([settings, self._box.rounded(settings)])
        return rounded <= (1 + ROUNDING_LOSS) * cost + LEAST_VALUE

    def _blows_up(self, settings: Settings, nudge: Settings) -> bool:
        """Whether the risk does so on its way, even if it comes down again before the stop."""
        nudged = tuple(np.multiply(settings, nudge).tolist())
        horizon: dict[str, Any] = {}
        if not self._base.is_horizon:  # Stopping times alone would not show the way there.
            best = self._trial(settings).by_equations()
            horizon = {"t": float(best.curve.t[best.stop]), "iterations": None}
        verdict = attempt(lambda: self._trial(nudged)._replace(**horizon).by_equations(whole=True))
        # A nudge may leave the range that the family takes.
        return isinstance(verdict, Verdict) and self._is_blown_up(verdict.curve, slice(None))

    def _is_blown_up(self, curve: Prediction, where: int | slice) -> bool:
        """A start may fit the training rows exactly, and then only the test rows give a scale."""
        losses, start = (
            each.risk if each.test_risk is None else each.risk + each.test_risk
            for each in (curve, self._start())
        )
        return bool(losses[where].max() > BLOWN_UP * start[0])

    def _by_runs(self, effort: float) -> tuple[Settings, Verdict]:
        """A contender's own answer has the most runs, so it may meet a rare one that spoils it."""
        rounds = Rounds(self._base, self._trial, self._box, self._bar, effort)
        self._record, answers = rounds.record, dict[Settings, Verdict]()
        with needing_runs(f"the equations cannot tune {self._family} on this problem"):
            for settings, hoped in rounds.contenders():
                if not self._is_spoilt(answer := self._answer(settings, hoped)):
                    answers[settings] = answer
                elif self._is_spoilt(hoped):  # So it was no bad luck, and the rest are worse.
                    break
                least = min((each.cautious_cost for each in answers.values()), default=math.inf)
                if least <= (1 + LETDOWN) * hoped.cautious_cost or len(answers) == MOST_ANSWERS:
                    break
            best = min(answers or self._refuse(), key=lambda x: answers[x].cautious_cost)
            self._record(self._box.slices(best))  # They show how forgiving each setting is.
        return best, answers[best]

    def _is_spoilt(self, verdict: Verdict) -> bool:
        """An accuracy does not mind how large the weights are."""
        if self._base.quantity in ACCURACIES:
            return verdict.cost == math.inf
        return self._is_blown_up(verdict.curve, verdict.stop)

    def _answer(self, settings: Settings, hoped: Verdict) -> Verdict:
        try:
            return self._trial(settings).verdict()
        except TooSlow as error:
            remark = f"the best curve has only the {hoped.curve.runs} runs that chose it"
            return hoped._replace(warnings=[f"{remark}, since {error}"])

    def _refuse(self) -> NoReturn:
        failures, count = list(self._record.failures.values()), len(self._record.values)
        if len(failures) == count:
            raise failures[0]
        if getattr(self._start(), quantity := self._base.quantity)[0] == math.inf:
            raise ValueError(f"the {quantity} is infinite from the start; tune the excess_risk")
        raise ValueError(
            f"{self._family} diverges everywhere within the bounds {self._box.ranges}, so "
            f"extend them to smaller rates. All {count} trials diverged"
            + (f", or failed as in: {failures[0]}" if failures else "")
        )

    def _cautions(self, best: Settings, verdict: Verdict) -> Iterator[str]:
        if verdict.value <= LEAST_VALUE:
            yield (
                f"the {self._base.quantity} falls below {LEAST_VALUE:g}, where settings cannot "
                "be told apart; end the run earlier"
            )
            return
        yield from self._box.cautions(best)
        for settings, error in self._record.failures.items():
            if isinstance(error, SolverError) and self._box.are_neighbours(settings, best):
                unsolved = f"{spelled(self._box.named(settings))} could not be solved: {error}"
                yield f"better settings may have been missed, since {unsolved}"
                return
