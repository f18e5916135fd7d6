"""The best model size for each amount of compute."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.base import checks, limits
from highline.base.arrays import Floats
from highline.base.errors import DivergenceWarning, SolverError, ValidityWarning, muted, warn
from highline.base.frozen import UserCode
from highline.base.parallel import Report, run_tasks
from highline.methods.base import PROMISED_GAP, Question
from highline.methods.predict import answered, equations_for, question_of
from highline.problem.data import Data
from highline.problem.finite import Instance
from highline.problem.problem import Problem
from highline.problem.scaling_law import LARGEST_DIMENSION
from highline.results.frontier import Frontier
from highline.results.times import LATEST
from highline.theory.asymptotics import findings_on
from highline.theory.frontiers import theory_of
from highline.training import checked_training

Caution = tuple[str, type[Warning]]
Point = tuple[float, float, float]  # the compute, the risk and its standard error

POINTS_PER_DECADE = 20
# A size is first solved to this t, unless the pilot knows better.
# A run that must go on grows by the second number at least.
FIRST_HORIZON, LEAST_GROWTH = 100.0, 100.0
# The smallest sizes show how long the others must run, to within this factor.
PILOT_SIZES, PILOT_MARGIN = 3, 30.0
STEEPEST_GROWTH = 4.0  # of the compute, as a power of d
# The exponents come from three sizes in this ratio.
NEAR_RATIO = 1.25
# A curve has settled once every mode has relaxed, and it changes by less than this in a decade.
SETTLED_CHANGE = 1e-6
LEAST_RISK = 1e-250
SIZE_SECONDS = 0.05
LAST_HORIZON = LATEST / 2


class Sweep(NamedTuple):
    """What all sizes share."""

    family: Callable[[int], Problem]
    rule: Rule | Callable[[Problem], Rule]
    batch_size: int
    rtol: float
    method: str

    def question(self, d: int, steps: Floats, method: str) -> Question:
        """About the risk less the label noise, after these numbers of steps."""
        problem = _problem_of(self.family, d)
        rule = self.rule if isinstance(self.rule, Rule) else self.rule(problem)
        checks.instance("what the function `rule` returns", rule, Rule, "AdaGradNorm()")
        training = checked_training(problem, rule, None, steps, self.batch_size)
        floor = problem._noise_variance() / 2 - _approximation_error(problem)
        question = question_of(training, rule, self.rtol, method)
        return question._replace(promised=("risk",), floor=floor)


class Curve(NamedTuple):
    """One size's risk against its compute, as logarithms."""

    compute: Floats
    risk: Floats
    spline: Any  # through those points
    start: float  # the risk before the first step, and not a logarithm
    has_settled: bool  # on its last plateau
    has_ended: bool  # at an underflow, or at the latest time
    is_doubted: bool  # whether the equations may be far from real runs


class Crossing(NamedTuple):
    """Where a larger model overtakes a smaller one, as logarithms."""

    d: float  # the mean of the two
    compute: float
    risk: float


def compute_optimal(
    family: Callable[[int], Problem],
    rule: Rule | Callable[[Problem], Rule],
    *,
    d: ArrayLike,
    batch_size: int = 1,
    rtol: float = 1e-4,
    method: str = "auto",
    executor: Any = None,
    progress: bool | None = None,
) -> Frontier:
    """Find the compute at which each model size is the best one, and the risk that it reaches.

    Compute is iterations × batch size × d. Each size follows its real steps, for as long as it
    takes the next size to overtake it. The equations find each size's best compute, and the risk
    there is the answer of `predict`, so it is a mean of real runs where they do not hold.

    Args:
        family: A function from d to a problem of that dimension. To measure the exponents, it is
            also called with 0.8 and 0.64 times the largest d.
        rule: The learning-rate rule, or a function from a problem to its rule.
        d: At least two sizes, which are rounded to whole numbers. Space them evenly in log d.
        batch_size: As for `predict`.
        rtol: As for `predict`.
        method: As for `predict`.
        executor: A `concurrent.futures.Executor` or a Dask `Client`. By default, this machine's
            cores. The result does not depend on it.
        progress: Whether to show a progress bar. By default, long calls show one on a terminal.

    Raises:
        ValueError: No size ever overtakes a smaller one, so there is no frontier.

    Warns:
        DivergenceWarning: Once, if sizes diverge or only raise their risk. They are left out.
        ValidityWarning: Once, if sizes are left out because they are never the best, or could not
            be solved. Also if the exponents are NaN, as where the largest size needs real runs.
            The warnings of `predict` for the frontier's points are shown too.
    """
    sizes = _checked_sizes(d)
    if isinstance(rule, UserCode | type) or not callable(rule):
        checks.instance("rule", rule, Rule, "AdaGradNorm() or a function from a problem to one")
    batch_size = checks.integer("batch_size", batch_size)
    sweep = Sweep(checks.function("family", family), rule, batch_size, rtol, method)
    largest = _problem_of(family, sizes[-1])
    near = sorted({max(round(sizes[-1] / NEAR_RATIO**k), 1) for k in range(3)})

    race = _Race(sweep, executor, progress)
    race.foresee(sizes, near)
    points = None
    while points is None:
        (winners, crossings), (_, local) = race.run([sizes, near])
        with muted() as said:
            points = race.points(winners, crossings) if crossings else []
    race.report(sizes, winners)
    for message in said:
        warn(message, ValidityWarning)
    compute, risk, errors = np.transpose(points).copy()
    exponents = math.nan, math.nan
    if winners[-1] == sizes[-1] and errors[-1] and race.curves[sizes[-1]].is_doubted:
        warn(
            f"the exponents are NaN, since the equations may not hold at d = {sizes[-1]}; add a "
            "larger size, or take their slopes anyway with method='discrete'",
            ValidityWarning,
        )
    elif len(local) == 2 and winners[-1] == sizes[-1]:
        change = Crossing(*np.subtract(local[1], local[0]).tolist())
        exponents = change.risk / change.compute, change.d / change.compute
    elif winners[-1] == sizes[-1]:
        warn(f"the exponents are NaN, since d = {near} do not take turns to lead", ValidityWarning)

    curves = {size: race.curves[size] for size in sizes if size in race.curves}
    theory = theory_of(largest, _problem_of(family, near[0]))
    return Frontier(
        compute=compute,
        d=np.array(winners, np.int64),
        risk=risk,
        standard_error=errors if errors.any() else None,
        risk_exponent=exponents[0],
        dimension_exponent=exponents[1],
        phase=theory and theory.phase,
        theory_risk_exponent=theory and theory.risk_exponent,
        theory_dimension_exponent=theory and theory.dimension_exponent,
        curve_d=np.repeat(np.array(list(curves), np.int64), [len(c.risk) for c in curves.values()]),
        curve_compute=np.exp(np.concatenate([curve.compute for curve in curves.values()])),
        curve_risk=np.exp(np.concatenate([curve.risk for curve in curves.values()])),
        problem=largest,
        rule=rule,
        batch_size=batch_size,
    )


class _Race:
    """Solves each size for longer and longer, until it is known where the sizes overtake."""

    def __init__(self, sweep: Sweep, executor: Any, progress: bool | None) -> None:
        self._sweep, self._executor, self._progress = sweep, executor, progress
        self.curves: dict[int, Curve] = {}
        self._failures: dict[int, Caution] = {}
        self._horizons: dict[int, float] = {}
        self._pending: set[int] = set()

    def foresee(self, sizes: list[int], others: list[int]) -> None:
        """Race the smallest sizes, and set the horizons of the rest from how theirs grow."""
        # Compile the solver here, where Ctrl-C can stop it, and once for all local workers.
        self._extend(sizes[:1], executor=None)
        ((winners, crossings),) = self.run([sizes[:PILOT_SIZES]])
        if len(winners) == PILOT_SIZES:
            first, last = crossings
            slope = min((last.compute - first.compute) / (last.d - first.d), STEEPEST_GROWTH)
            for d in {*sizes, *others} - self._horizons.keys():
                compute = math.exp(last.compute + slope * (math.log(d) - last.d))
                self._horizons[d] = PILOT_MARGIN * compute / d**2 / self._sweep.batch_size

    def run(self, groups: list[list[int]]) -> list[tuple[list[int], list[Crossing]]]:
        """For each group, the sizes that are the best for some compute, and their crossings."""
        self._pending = set().union(*groups) - self.curves.keys() - self._failures.keys()
        while True:
            self._extend(sorted(self._pending, reverse=True), self._executor)
            self._pending = set()
            envelopes = [self._envelope([d for d in g if d not in self._failures]) for g in groups]
            if not self._pending:
                return envelopes

    def _extend(self, sizes: list[int], executor: Any) -> None:
        for d in sizes:
            growth = max(LEAST_GROWTH, math.sqrt(d)) if d in self.curves else 1.0
            horizon = self._horizons.get(d, FIRST_HORIZON) * growth
            self._horizons[d] = min(max(horizon, 2.0), LAST_HORIZON)
        tasks = [functools.partial(_solve, self._sweep, d, self._horizons[d]) for d in sizes]
        done = run_tasks(tasks, executor=executor, progress=self._progress, title="frontier")
        for d, outcome in zip(sizes, done, strict=True):
            if isinstance(outcome, Curve):
                self.curves[d] = outcome
            else:
                self.curves.pop(d, None)
                self._failures[d] = outcome

    def _envelope(self, sizes: list[int]) -> tuple[list[int], list[Crossing]]:
        winners: list[int] = []
        crossings: list[Crossing] = []
        crossing_of = functools.cache(self._crossing)
        for pair in itertools.pairwise(sizes):
            crossing_of(*pair)  # This asks for most of the longer runs at once.
        for d in [] if self._pending else sizes:
            crossing = crossing_of(winners[-1], d) if winners else None
            # A size that is overtaken before it has overtaken the one below is never the best.
            while crossing and crossings and crossing.compute <= crossings[-1].compute:
                del winners[-1], crossings[-1]
                crossing = crossing_of(winners[-1], d)
            if crossing:
                crossings.append(crossing)
            if crossing or not winners:
                winners.append(d)
        return winners, crossings

    def _crossing(self, small: int, large: int) -> Crossing | None:
        """Where `large` takes the lead for good. If that is not known yet, ask for longer runs."""
        from scipy.optimize import brentq

        behind, ahead = self.curves[large], self.curves[small]
        start, end = behind.compute[0], min(behind.compute[-1], ahead.compute[-1])
        x = np.append(behind.compute[behind.compute < end], end)
        ours, theirs = behind.spline, ahead.spline
        trails = ours(x) >= theirs(x)
        if end < start or trails[-1]:
            if not (behind.has_settled and behind.risk[-1] >= ahead.risk[-1] - SETTLED_CHANGE):
                for d, curve in (small, ahead), (large, behind):
                    if curve.compute[-1] < end + math.log(LEAST_GROWTH) and not curve.has_ended:
                        self._pending.add(d)
            return None
        if trails.any():
            last = np.flatnonzero(trails)[-1]
            start = brentq(lambda x: ours(x) - theirs(x), x[last], x[last + 1])
        return Crossing(math.log(small * large) / 2, float(start), float(ours(start)))

    def points(self, winners: list[int], crossings: list[Crossing]) -> list[Point] | None:
        """`None` if a size must drop out, since its steps there only raise the risk."""
        points = list(map(self._point, winners, _best_computes(winners, crossings)))
        for d, (_, risk, _) in zip(winners, points, strict=True):
            if risk > (1 + PROMISED_GAP) * (start := self.curves[d].start):
                reason = f"where it would lead, its risk is up from {start:.3g} to {risk:.3g}"
                self._failures[d] = reason, DivergenceWarning
        return None if self._failures.keys() & winners else points

    def _point(self, d: int, log_compute: float) -> Point:
        """After the nearest whole step."""
        sweep, curve = self._sweep, self.curves[d]
        first, last = curve.compute[[0, -1]]
        steps = round(math.exp(min(max(log_compute, first), last) - first))
        compute = float(steps * sweep.batch_size * d)
        if not curve.is_doubted and sweep.method != "runs":
            return compute, math.exp(curve.spline(first + math.log(steps))), 0.0
        answer = answered(sweep.question(d, np.array([float(steps)]), sweep.method))
        error = answer.standard_error["excess_risk"][0] if answer.standard_error else 0.0
        return compute, answer.excess_risk[0] + _approximation_error(answer.problem), error

    def report(self, sizes: list[int], winners: list[int]) -> None:
        """Warn once about each kind of trouble, or raise if it leaves no frontier."""
        cautions: dict[type[Warning], str] = {}
        failures = {d: self._failures[d] for d in reversed(sizes) if d in self._failures}
        for d, (reason, category) in failures.items():
            alike = sum(kind is category for _, kind in failures.values())
            cautions[category] = f"{alike} of the sizes are left out, the first d = {d}: {reason}"
        if len(winners) < 2:
            raise ValueError(
                "there is no frontier: "
                + (
                    "; ".join(cautions.values())
                    or "no size ever overtakes a smaller one. A larger model must be able to reach "
                    "a lower risk, as with Problem.scaling_law(d, …, latent_dimension=4 * d)"
                )
            )
        for category, message in cautions.items():
            warn(message, category)
        if beaten := [d for d in sizes if d not in failures and d not in winners]:
            warn(
                f"the sizes d = {beaten} are left out, since none is the best at any time up to "
                f"t = {LAST_HORIZON:g}",
                ValidityWarning,
            )


def _solve(sweep: Sweep, d: int, horizon: float, report: Report) -> Curve | Caution:
    """The curve of one size, or the reason why it has none."""
    from scipy.interpolate import CubicSpline

    count = math.ceil(POINTS_PER_DECADE * math.log10(horizon * d)) + 1
    steps = np.unique(np.geomspace(1, horizon * d, count).round())
    method = "auto" if sweep.method == "runs" else sweep.method
    question = sweep.question(d, np.append(0, steps), method)
    problem, rule = question.training.problem, question.rule
    try:
        curve, doubt = equations_for(question).solve(question._replace(heartbeat=lambda: report(0)))
    except SolverError as error:
        return _instability(question) or (str(error), ValidityWarning)
    report(1)
    if curve.diverged_at is not None:
        return f"{rule!r} diverges at t = {curve.diverged_at:.6g}", DivergenceWarning
    if curve.risk[-1] > curve.risk[0] and (caution := _instability(question)):
        return caution

    start, values = np.split(curve.excess_risk + _approximation_error(problem), [1])
    if (count := int(np.argmin(np.append(values, 0) > LEAST_RISK))) < 2:
        return "its risk is 0 from the start", ValidityWarning
    compute, risk = np.log(steps[:count] * (sweep.batch_size * float(d))), np.log(values[:count])
    relaxed = curve.t[-1] * curve.learning_rate[-1] * problem.spectrum._edges()[0] > 10
    is_flat = np.ptp(risk[-POINTS_PER_DECADE:]) < SETTLED_CHANGE
    has_settled = bool(is_flat and (relaxed or not curve.learning_rate[-1]))
    has_ended = count < len(steps) or horizon == LAST_HORIZON
    spline, is_doubted = CubicSpline(compute, risk), doubt is not None
    return Curve(compute, risk, spline, start.item(), has_settled, has_ended, is_doubted)


def _instability(question: Question) -> Caution | None:
    """Just past the edge, the risk grows too slowly to become infinite within a horizon."""
    training = question.training
    laws = findings_on(training.problem, training.rule, training.batch_size).laws
    reason = f"{question.rule!r} diverges, since it is past the edge of stability"
    return (reason, DivergenceWarning) if laws.phase == "divergent" else None


def _approximation_error(problem: Problem) -> float:
    """The least risk, less the label noise. That of a data set is not known, so it is left in."""
    if isinstance(problem.spectrum, Data):
        return problem._noise_variance() / 2
    return problem.spectrum._unfit_variance() / 2 if isinstance(problem.spectrum, Instance) else 0.0


def _best_computes(sizes: list[int], crossings: list[Crossing]) -> Floats:
    """The log compute at which each size is the best, from the crossings on each side of it."""
    from scipy.interpolate import make_interp_spline

    d, compute, _ = np.transpose(crossings)
    if len(crossings) == 1:
        return np.asarray(compute + 2 * (np.log(sizes) - d))
    return np.asarray(make_interp_spline(d, compute, k=1)(np.log(sizes)))


def _problem_of(family: Callable[[int], Problem], d: int) -> Problem:
    example = "Problem.scaling_law(d, …)"
    problem = checks.instance("what `family` returns", family(d), Problem, example)
    if problem.dimension != d:
        raise ValueError(f"family({d}) must be a problem of that dimension, but is {problem!r}")
    return problem


def _checked_sizes(d: object) -> list[int]:
    given = checks.array("d", d, ndim=(0, 1), at_least=1).round()
    checks.number("d", given.max(), at_most=LARGEST_DIMENSION)
    limits.require_time(given.size * SIZE_SECONDS, f"a frontier of {given.size} sizes")
    if len(sizes := np.unique(given)) < 2:
        raise ValueError(
            f"d must hold at least two different sizes, such as np.geomspace(1e2, 1e6, 9), but got "
            f"only {sizes[0]:g}"
        )
    return [int(size) for size in sizes]
