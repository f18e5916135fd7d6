"""Finding the settings of a rule that give the least risk."""

import functools
import math
import reprlib
from collections.abc import Callable, Iterator, Mapping
from typing import NoReturn

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.analysis.rounds import Rounds
from highline.analysis.search import LEAST_VALUE, MOST_SETTINGS, Box, BoxWithWhole, Ranges, Settings
from highline.analysis.trials import Family, Trials, Verdict, checked_quantity
from highline.base import checks
from highline.base.arrays import Floats
from highline.base.delegation import delegating
from highline.base.errors import SolverError, ValidityWarning, muted, warn
from highline.base.progress import Progress
from highline.methods.predict import RUNS, method_for
from highline.methods.runs import Tally, TooSlow, needing_runs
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
    quantity = checked_quantity(quantity, problem)
    trials = Trials(problem, t, iterations, batch_size, shuffle, quantity, rtol, method, samples)
    ranges = checked_bounds(bounds)
    builder, still = Family(family, ranges, "bounds"), trials.checked()
    box = _box(ranges, trials)
    with Progress(box.usual_trials(), "tune", progress) as bar, muted():
        tuner = _Tuner(trials, builder, ranges, box, bar)
        may_run = method in ("auto", RUNS.name) and not RUNS.obstacle(still)
        best, verdict = tuner.best(may_run)

    verdict.warn()
    for caution in tuner.cautions(best, verdict):
        warn(caution, ValidityWarning)
    return Tuning(
        settings=tuner.named(best),
        rule=verdict.curve.rule,
        value=verdict.value,
        t=float(verdict.curve.t[verdict.stop]),
        quantity=quantity,
        prediction=verdict.curve,
        bounds=ranges,
        trials=dict(zip(ranges, np.transpose(list(tuner.values)).copy(), strict=True)),
        trial_values=trials.values_from(np.array(list(tuner.values.values()))),
    )


def _box(ranges: Ranges, trials: Trials) -> Box:
    if "batch_size" not in ranges:
        return Box(list(ranges.values()))
    budget = int(trials.samples or 0) if trials.is_horizon else 0

    def filling(size: int) -> int:
        """The largest batch that takes as many steps, since a smaller one leaves samples unused."""
        return budget // (budget // size) if size <= budget else size

    capped = [budget // int(trials.iterations)] if budget and trials.iterations else []
    return BoxWithWhole(list(ranges.values()), list(ranges).index("batch_size"), filling, capped)


def _losses(curve: Prediction) -> Floats:
    """A start may fit the training rows exactly, and then only the test rows give a scale."""
    return curve.risk if curve.test_risk is None else curve.risk + curve.test_risk


class _Tuner:
    """Up to three searches: by the equations, by them away from any edge, and by real runs."""

    def __init__(
        self, trials: Trials, family: Family, ranges: Ranges, box: Box, bar: Progress
    ) -> None:
        self._trials, self._family, self._ranges, self._bar = trials, family, ranges, bar
        self._box = box
        self._failures: dict[Settings, Exception] = {}
        self._least_sturdy = math.inf
        self._at_the_edge: dict[Settings, bool] = {}
        self.values: dict[Settings, float] = {}  # as in `Trials.costs_of`

    def named(self, settings: Settings) -> dict[str, float]:
        pairs = zip(self._ranges, settings, strict=True)
        return {name: round(x) if name == "batch_size" else x for name, x in pairs}

    def best(self, may_run: bool) -> tuple[Settings, Verdict]:
        if self._trials.method == RUNS.name:
            return self._best_by_runs()
        best = self._box.least(self._solved)
        if self.values[best] < math.inf and not self._is_sturdy(best):
            best = self._box.least(self._sturdy_value, rounds=not self._is_at_the_edge(best))
        if self.values[best] < math.inf and self._is_sturdy(best):
            verdict = Trials.verdict(*self._case(best))
            if not may_run or verdict.bears_out(self.values[best]):
                return best, verdict
        elif not may_run or self._is_exact(best):
            self._refuse()
        return self._best_by_runs()

    def _case(self, settings: Settings) -> tuple[Trials, Rule]:
        return self._family.case(self._trials, self.named(settings))

    def _solved(self, settings: Settings) -> float:
        if settings not in self.values:
            self._bar.advance(1)
            try:
                curve = Trials.by_equations(*self._case(settings))
                self.values[settings] = self._trials.cost_of(curve)
            except (ArithmeticError, SolverError, ValueError) as error:
                self._failures[settings], self.values[settings] = error, math.nan
        return self.values[settings]

    def _sturdy_value(self, settings: Settings) -> float:
        """Only a trial that would take the lead is worth the test."""
        if (value := self._solved(settings)) < self._least_sturdy:
            if not self._is_sturdy(settings):
                return math.inf
            self._least_sturdy = value
        return value

    def _is_sturdy(self, settings: Settings) -> bool:
        """Whether they survive being rounded, and on a law, being run at a finite d."""
        rounded, value = self._box.rounded(settings), self.values[settings]
        survives = self._solved(rounded) <= (1 + ROUNDING_LOSS) * value + LEAST_VALUE
        return survives and not self._is_at_the_edge(settings)

    def _is_at_the_edge(self, settings: Settings) -> bool:
        if settings in self._at_the_edge:
            return self._at_the_edge[settings]
        nearby = [settings]
        if self._trials.problem.dimension is None:
            nudges = FINITE_MARGIN * np.diag(settings)
            nearby[:0] = map(tuple, (settings + np.r_[nudges, -nudges]).tolist())
        self._at_the_edge[settings] = any(map(self._blows_up, nearby))
        return self._at_the_edge[settings]

    def _blows_up(self, settings: Settings) -> bool:
        """Whether the risk does so on its way, even if it comes down again before the stop."""
        try:
            curve = Trials.by_equations(*self._case(settings), whole=True)
        except (ArithmeticError, SolverError, ValueError):
            return False  # A nudge may leave the range that the family takes.
        peak = _losses(curve)[curve.t <= curve.t[self._trials.stop_of(curve)]].max()
        return bool(peak > BLOWN_UP * _losses(self._start)[0])

    @functools.cached_property
    def _start(self) -> Prediction:
        at_once = self._trials._replace(
            t=[0], iterations=None, samples=None, batch_size=1, method="auto"
        )
        if method_for(question := at_once.question(Constant(0.0))) is RUNS:
            return Tally(question).add(1)
        return at_once.by_equations(Constant(0.0))

    def _is_exact(self, settings: Settings) -> bool:
        try:
            question = Trials.question(*self._case(settings))
        except (ArithmeticError, ValueError):
            return True  # Runs would be refused too.
        return method_for(question).is_exact(question)

    def _best_by_runs(self) -> tuple[Settings, Verdict]:
        rounds = Rounds(self._trials, self._case, self._box, self._bar)
        self.values, self._failures = rounds.costs, rounds.failures
        with needing_runs(f"the equations cannot tune {self._family} on this problem"):
            best, mean = rounds.winner() or self._refuse()
        try:
            verdict = Trials.verdict(*self._case(best))
        except TooSlow as error:
            remark = f"the best curve has only the {mean.runs} runs that chose it, since {error}"
            verdict = self._trials.judged(mean, [remark])
        is_blown_up = _losses(verdict.curve)[verdict.stop] > BLOWN_UP * _losses(self._start)[0]
        if is_blown_up and self._trials.quantity not in ACCURACIES:
            self._refuse()
        return best, verdict

    def _refuse(self) -> NoReturn:
        if len(self._failures) == len(self.values):
            raise next(iter(self._failures.values()))
        if getattr(self._start, quantity := self._trials.quantity)[0] == math.inf:
            raise ValueError(f"the {quantity} is infinite from the start; tune the excess_risk")
        failure = next(iter(self._failures.values()), None)
        raise ValueError(
            f"{self._family} diverges everywhere within the bounds {self._ranges}, so "
            f"extend them to smaller rates. All {len(self.values)} trials diverged"
            + (f", or failed as in: {failure}" if failure else "")
        )

    def cautions(self, best: Settings, verdict: Verdict) -> Iterator[str]:
        if verdict.value <= LEAST_VALUE:
            yield (
                f"the {self._trials.quantity} falls below {LEAST_VALUE:g}, where settings cannot "
                "be told apart; end the run earlier"
            )
            return
        for (name, (low, high)), value in zip(self._ranges.items(), best, strict=True):
            if value in (low, high) and (name, value) != ("batch_size", 1):
                yield (
                    f"the best {name}, {value:.6g}, is its {'lower' if value == low else 'upper'} "
                    "bound, so a better one may lie beyond it"
                )
        for settings, error in self._failures.items():
            if isinstance(error, SolverError) and self._box.are_neighbours(settings, best):
                yield (
                    f"better settings may have been missed, since {spelled(self.named(settings))} "
                    f"could not be solved: {error}"
                )
                return


def checked_bounds(bounds: object) -> Ranges:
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
    if "batch_size" in ranges:
        checks.integers("bounds['batch_size']", ranges["batch_size"])
    return ranges
