"""The mean of real runs, from a fixed seed, with as many runs as it takes to settle."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from highline.base import limits
from highline.base.arrays import Booleans, Floats
from highline.base.parallel import core_count
from highline.base.progress import Progress
from highline.methods.base import NEGLIGIBLE, PROMISED_GAP, Answer, Method, Question
from highline.problem.classes import RealRows
from highline.results.batches import Batches
from highline.results.curves import ARRAYS, QUANTITIES, Prediction, Simulation
from highline.results.times import steps_at
from highline.simulator.costs import cost_of
from highline.simulator.simulate import Order, Simulator, run_together

SEED = 20240529
# A mean has settled once its standard error is below this share of it.
SETTLED_ERROR = PROMISED_GAP / 4
# The first round takes as many runs as fit in this time, within these bounds. Few runs can all
# miss a rare large value, and then understate both their mean and its error.
FIRST_SECONDS, LEAST_FIRST, MOST_FIRST = 0.5, 8, 128
# Short runs that take this long show whether a slow first round is worth starting.
PILOT_SECONDS = 0.5
# A mean that needs more runs than this is carried by a small share of them. It still gets them if
# they take no longer than the first of these times. If not, it is left after the second.
MOST_RUNS, SPARE_SECONDS, UNSETTLED_SECONDS = 4096, 8.0, 2.0
# With a loss such as phase retrieval, a run can blow up at any rate. The answer must not turn on
# drawing such a freak, so blow-ups are counted apart if they are rarer than one in this many runs.
FREAK_ODDS = 4096
# If one run has this share of the variance, it shows a tail that the others have not sampled.
LOPSIDED_SHARE = 0.2
# The default refuses runs that would keep this machine's cores busy for longer.
DEFAULT_SECONDS = 60.0
# No round keeps more values of one quantity than this.
LARGEST_ROUND = 2**20
# Gaps are judged at this many standard errors.
CONFIDENCE = 3.0


class TooSlow(ValueError):
    """The runs would take longer than a default call may."""


@contextlib.contextmanager
def needing_runs(reason: str, other: str = "ask for fewer steps") -> Iterator[None]:
    """Say why, and what `other` thing the user can do, if the runs in this block are refused."""
    try:
        yield
    except TooSlow as error:
        cause = error.__cause__ or error  # An outer block knows better than an inner one.
        message = f"{reason}, and {cause}; wait for them with method='runs', or {other}"
        raise TooSlow(message) from cause


class Runs(Method):
    name = "runs"

    def obstacle(self, question: Question) -> str | None:
        if (problem := question.training.problem).dimension is None:
            return f"it needs one finite problem, such as problem.at_dimension(d), not {problem!r}"
        return None

    def solve(self, question: Question) -> Answer:
        return Answer(settled_mean(question))


def seconds_of(question: Question, runs: int, first: bool = False) -> float:
    """About the processor time that this many runs take, perhaps as the `first` on a problem."""
    cost = cost_of(question.training)
    return first * cost.shared + runs * cost.of(float(question.training.times.max()))


def settled_mean(question: Question) -> Prediction:
    return Tally(question).settle()


def means_of(
    questions: Sequence[Question], runs: Sequence[int] | None = None, seed: int = SEED
) -> list[Prediction | ValueError]:
    """The mean for each question, or its refusal. Their runs are stacked where they can be.

    Each has its number of `runs`, or by default the runs that `settled_mean` would give it.
    """
    found: dict[int, Prediction | ValueError] = {}
    tallies: dict[int, Tally] = {}
    for place, question in enumerate(questions):
        try:
            tallies[place] = Tally(question, seed)
        except ValueError as error:
            found[place] = error
    try:
        if runs is None:
            _settle(list(tallies.values()))
        elif tallies:
            _add({tally: tally.order(runs[place]) for place, tally in tallies.items()})
    except ValueError as error:  # A rule failed in a run, so find out which.
        if len(questions) == 1:
            return [error]
        halves = slice(len(questions) // 2), slice(len(questions) // 2, None)
        return [x for half in halves for x in means_of(questions[half], runs and runs[half], seed)]
    found |= {place: tally.refusal or tally.prediction() for place, tally in tallies.items()}
    return [found[place] for place in range(len(questions))]


def _add(orders: dict["Tally", Order]) -> list[Simulation]:
    results = run_together(list(orders.values()), heartbeat=next(iter(orders)).question.heartbeat)
    for tally, done in zip(orders, results, strict=True):
        tally.enter(done)
    return results


def _settle(tallies: Sequence["Tally"]) -> None:
    orders = {tally: order for tally in tallies if (order := tally.next_order(is_first=True))}
    with Progress(1.0, "runs", bool(orders) and tallies[0].question.progress) as bar:
        while orders:
            _add(orders)
            bar.reach(min(tally.share_done() for tally in orders))
            orders = {tally: order for tally in orders if (order := tally.next_order())}


class Tally:
    """The running mean and variance of each curve. Later runs stop where the rest has settled."""

    def __init__(self, question: Question, seed: int = SEED) -> None:
        self.question, self._cost = question, cost_of(question.training)
        # The start comes first, since it says which values are negligible.
        self._times, places = np.unique(
            np.append(0.0, question.training.times), return_inverse=True
        )
        self._asked = places[1:]
        self._require_time(2, len(self._times))
        self._simulator = Simulator(question.at(self._times).training, question.statistics, seed)
        self._counts, self._seconds = np.zeros(len(self._times)), 0.0
        self._means: dict[str, Floats] = {}
        self._deviations: dict[str, Floats] = {}
        self._farthest: dict[str, Floats] = {}  # the largest gap of one run from the mean
        self._diverged_at, self._taken = math.inf, 0
        self._freaks: list[tuple[dict[str, Floats], Floats]] = []  # each with when it blew up
        self.refusal: ValueError | None = None  # of the runs that it would take to settle

    def add(self, runs: int) -> Prediction:
        """The mean after this many more whole runs."""
        _add({self: self.order(runs)})
        return self.prediction()

    def sample(self, least: int, most: int) -> dict[str, Floats]:
        """The curves of the first runs, at the times asked for: as many as take a moment."""
        quick = UNSETTLED_SECONDS / self._cost.of(self._times[-1])
        runs = int(np.clip(min(quick, LARGEST_ROUND / len(self._times)), least, most))
        self._require_time(runs, len(self._times))
        (done,) = _add({self: self.order(runs)})
        return {name: values[:, self._asked] for name, values in done._given().items()}

    def settle(self) -> Prediction:
        _settle([self])
        if self.refusal:
            raise self.refusal
        return self.prediction()

    def next_order(self, is_first: bool = False) -> Order | None:
        """`None` if the mean has settled, if it never will, or if more runs are refused."""
        try:
            return self._first_round() if is_first else self._later_round()
        except ValueError as error:
            self.refusal = error
            return None

    def _first_round(self) -> Order:
        self._require_time(LEAST_FIRST, len(self._times))
        self._foresee()
        runs = min(max(FIRST_SECONDS / self._cost.of(self._times[-1]), LEAST_FIRST), MOST_FIRST)
        return self.order(max(int(runs - self._counts[0]), 1))

    def _later_round(self) -> Order | None:
        needed, has_time = self._needed(), self._seconds <= UNSETTLED_SECONDS
        if has_time:
            needed = np.maximum(needed, 2 * self._counts * (self._is_lopsided() & (needed > 0)))
        is_short = needed > self._counts
        if not has_time:
            steps = self._times * self._cost.dimension
            seconds = needed * (self._cost.setup + self._cost.step * steps)
            is_short &= (needed <= MOST_RUNS) | (seconds <= SPARE_SECONDS)
        if not is_short.any():
            return None
        end = int(np.flatnonzero(is_short)[-1]) + 1
        done = int(self._counts[end - 1])
        if needed[end - 1] <= MOST_RUNS:
            self._require_time(int(needed[end - 1]) - done, end)
        wanted = min(max(1.1 * needed[end - 1] - done, done / 4), 3 * done)
        return self.order(math.ceil(min(wanted, 1 + LARGEST_ROUND / end)), end)

    def share_done(self) -> float:
        return float(np.mean(np.minimum(self._counts / np.maximum(self._needed(), 1), 1)))

    def _foresee(self) -> None:
        """If even the first round is slow, let short runs show whether the rest would be too."""
        horizon, question = self._times[-1], self.question
        share = PILOT_SECONDS / (LEAST_FIRST * self._cost.of(horizon))
        is_mostly_steps = LEAST_FIRST * self._cost.setup < PILOT_SECONDS
        if question.method == "auto" and share < 1 / 8 and is_mostly_steps and not self._counts[0]:
            pilot = Tally(question.at(np.array([share * horizon])))
            pilot.add(LEAST_FIRST)
            # A run may calm down later, and few runs tell their scatter only roughly.
            self._require_time(int(min(pilot._needed()[-1], MOST_RUNS) / 4), len(self._times))

    def _needed(self) -> Floats:
        """At each time, how many runs the mean needs."""
        question, training = self.question, self.question.training
        needed = np.zeros(len(self._times))
        for name in question.promised:
            sizes = np.abs(self._means[name] - question.floor)
            sizes = np.maximum(sizes, NEGLIGIBLE * sizes[0] + 1e-300)
            with np.errstate(invalid="ignore", over="ignore"):
                needed = np.fmax(needed, (self._deviations[name] / sizes / SETTLED_ERROR) ** 2)
        needed += 1  # The deviations are about the runs' own mean, which uses up one of them.
        if isinstance(data := training.problem.spectrum, RealRows) and data._has_rare_rows:
            # One row may carry the mean of the first steps, so the runs must have met every row.
            batches = Batches(training.batches, training.problem, training.shuffle)
            drawn = batches.used(steps_at(self._times, data.dimension))
            meetings = np.divide(5 * len(data.features), drawn, where=drawn > 0, out=0 * drawn)
            needed = np.maximum(needed, np.minimum(meetings, 1024))
        needed[-1] = max(needed[-1], FREAK_ODDS * len(self._freaks))
        is_asked = np.bincount(self._asked, minlength=len(needed)) > 0
        return np.asarray(np.ceil(needed) * (is_asked & (self._times >= question.settles_from)))

    def _is_lopsided(self) -> Booleans:
        """At each time, whether the standard error rests on one far run, and so may be too low."""
        found = np.zeros(len(self._times), bool)
        for name, farthest in self._farthest.items():
            far = PROMISED_GAP * np.abs(self._means[name] - self.question.floor)
            dominant = self._deviations[name] * np.sqrt(LOPSIDED_SHARE * self._counts)
            found |= farthest > np.maximum(far, dominant)
        return found & (self._counts < MOST_RUNS)

    def _require_time(self, runs: int, end: int) -> None:
        require_time(self.question.at(self._times[:end]), runs)

    def order(self, runs: int, end: int | None = None) -> Order:
        """For more runs, which go as far as the first `end` times."""
        return Order(self._simulator, range(self._taken, self._taken + runs), end)

    def enter(self, done: Simulation) -> None:
        curves, blown = _curves(done), np.flatnonzero(done.diverged_at < math.inf)
        self._taken += done.runs
        self._seconds += done.runs * self._cost.of(done.t[-1])
        if not len(blown):
            self._merge(curves, done.diverged_at)
        elif len(blown) < done.runs and self._may_be_freaks(len(self._freaks) + len(blown)):
            for run in blown:
                own = {name: values[[run]] for name, values in curves.items()}
                self._freaks.append((own, done.diverged_at[[run]]))
            rest = {name: np.delete(values, blown, axis=0) for name, values in curves.items()}
            self._merge(rest, np.delete(done.diverged_at, blown))
        else:
            self._merge(curves, done.diverged_at)
            self._merge_freaks()

    def _may_be_freaks(self, count: int) -> bool:
        """Whether this many blow-ups may yet prove to be that rare, and finding out is quick."""
        seconds = FREAK_ODDS * count * self._cost.of(self._times[-1])
        is_rare = self._diverged_at == math.inf and FREAK_ODDS * (count - 1) <= self._taken
        return is_rare and seconds <= SPARE_SECONDS

    def _merge_freaks(self) -> None:
        while self._freaks:
            self._merge(*self._freaks.pop())

    @np.errstate(invalid="ignore")
    def _merge(self, curves: dict[str, Floats], diverged_at: Floats) -> None:
        runs, end = curves["risk"].shape
        before = self._counts[:end]
        for name, values in curves.items():
            means = self._means.setdefault(name, np.zeros((*values.shape[1:-1], len(self._times))))
            deviations = self._deviations.setdefault(name, means.copy())
            means[..., :end], deviations[..., :end] = _merged(
                before, means[..., :end], deviations[..., :end], values
            )
            if name in self.question.promised:
                farthest = self._farthest.setdefault(name, np.zeros(len(self._times)))[:end]
                np.fmax(farthest, np.abs(values - means[:end]).max(axis=0), out=farthest)
            if np.isinf(curves["risk"][:, -1]).any():  # That run is infinite at later times too.
                means[..., end:] = deviations[..., end:] = means[..., end - 1, None]
        self._counts[:end] += runs
        self._diverged_at = min(self._diverged_at, float(diverged_at.min()))

    @np.errstate(invalid="ignore")  # One run has no standard error.
    def prediction(self) -> Prediction:
        if self._counts[-1] < FREAK_ODDS * len(self._freaks):
            self._merge_freaks()
        question, training, asked = self.question, self.question.training, self._asked
        means: dict[str, Any] = dict.fromkeys(QUANTITIES + ARRAYS)
        for name, values in self._means.items():
            means[name] = np.moveaxis(values, -1, 0)[asked]
        statistics = {name: means.pop(f"statistic:{name}") for name in question.statistics}
        errors = {
            name: (values / np.sqrt(self._counts - 1))[asked]
            for name, values in self._deviations.items()
            if name not in ARRAYS
        }
        return Prediction(
            t=training.times,
            **means,
            statistics=statistics,
            problem=training.problem,
            rule=question.rule,
            batch_size=training.batches,
            shuffle=training.shuffle,
            _counts_steps=training.counts_steps,
            method=Runs.name,
            rtol=question.rtol,
            diverged_at=self._diverged_at if self._diverged_at < math.inf else None,
            steps=int(steps_at(self._times[-1:], training.problem.dimension or 1)[0]),
            nodes=0,
            runs=int(self._counts[0]),
            left_out=len(self._freaks),
            standard_error=errors,
            settled=bool((self._needed() <= self._counts).all()),
        )


def require_time(question: Question, runs: int) -> None:
    """Refuse this many runs, if they would take longer than the call may."""
    seconds, training = seconds_of(question, runs), question.training
    steps = training.times.max() * (training.problem.dimension or 1)
    work = f"{runs} real runs of {steps:.3g} steps"
    if question.method == "auto" and seconds > DEFAULT_SECONDS * core_count():
        raise TooSlow(f"{work} would take about {seconds / core_count():.2g} s")
    limits.require_time(seconds, work)


def confirms(mean: Prediction, curve: Prediction, question: Question) -> bool:
    """Whether the runs show that what was promised is within its gap, and refute nothing else."""
    close = (_within(mean, curve, name, question.floor, 1.0) for name in question.promised)
    return all(each.all() for each in close) and not refutes(mean, curve)


def refutes(mean: Prediction, curve: Prediction) -> bool:
    """Whether any of the curves is clearly further from the mean than is promised."""
    names = [*curve._given(), *(f"statistic:{name}" for name in curve.statistics)]
    return not all(_within(mean, curve, name, 0.0, -1.0).all() for name in names)


@np.errstate(invalid="ignore")
def _within(mean: Prediction, curve: Prediction, name: str, floor: float, side: float) -> Booleans:
    """Whether the gap is small enough, if sampling error made it smaller (`side` 1) or larger."""
    assert mean.standard_error is not None
    real, predicted = mean._columns()[name], curve._columns()[name]
    gap = np.abs(predicted - real) + side * CONFIDENCE * mean.standard_error[name]
    negligible = NEGLIGIBLE * np.abs(real).max(where=np.isfinite(real), initial=0.0)
    is_close = (gap <= PROMISED_GAP * np.abs(real - floor) + negligible) & np.isfinite(real)
    return np.asarray(is_close | (predicted == real))


def _curves(done: Simulation) -> dict[str, Floats]:
    """Each with the runs on its first axis, and the times on its last."""
    statistics = {f"statistic:{name}": values for name, values in done.statistics.items()}
    curves = done._given(QUANTITIES + ARRAYS) | statistics
    return {name: np.moveaxis(values, 1, -1) for name, values in curves.items()}


@np.errstate(invalid="ignore", over="ignore")
def _merged(
    count: Floats, mean: Floats, deviation: Floats, values: Floats
) -> tuple[Floats, Floats]:
    """The mean and the standard deviation of `count` earlier runs together with `values`.

    The formula is that of Chan, Golub and LeVeque (1979), in a unit that keeps squares finite.
    """
    unit = np.maximum(np.abs(values).max(axis=0), np.maximum(np.abs(mean), deviation)) + 1e-300
    scaled, share = values / unit, len(values) / (count + len(values))
    jump = scaled.mean(axis=0) - mean / unit
    earlier = (deviation / unit) ** 2 + share * jump**2
    variance = (1 - share) * earlier + share * scaled.var(axis=0)
    finite = np.isfinite(unit)
    return (
        np.where(finite, mean + share * jump * unit, unit),
        np.where(finite, np.sqrt(variance) * unit, unit),
    )
