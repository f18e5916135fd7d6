"""The schedule that gives least squares its least final risk."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.line_search import LineSearch
from highline.algorithms.rules.schedules import Scaled, Schedule
from highline.algorithms.rules.shapes import Cosine, WarmupStableDecay
from highline.algorithms.rules.spline import Spline
from highline.algorithms.updates.momentum import Momentum
from highline.analysis.control import Control, Plan
from highline.analysis.search import LEAST_VALUE, WORST, least_between
from highline.analysis.trials import TRIAL_RTOL, Trial, Verdict
from highline.base import checks
from highline.base.arrays import Floats, Integers
from highline.base.delegation import delegating
from highline.base.errors import SolverError, muted
from highline.base.progress import Progress
from highline.methods.predict import by_equations, predict
from highline.models.least_squares import is_least_squares
from highline.problem.data import Data
from highline.problem.problem import Problem
from highline.results.curves import Prediction
from highline.results.tuning import OptimalSchedule, rates_of
from highline.solver.quadratures import MOST_SINGLE_STEPS
from highline.theory.asymptotics import findings_on

DEFAULT_SHARE = 0.9  # of the stability threshold
# The numbers of cells with which the best u = ∫γ is sought, and then the schedule.
SCAN_CELLS, FINAL_CELLS = 48, 256
# The spacing of a scan and the tolerance of its result, in the logarithm of what is scanned.
TOTAL_SCAN, CONSTANT_SCAN, PEAK_SCAN = (1.25, 3e-3), (1.25, 1e-4), (2.3, 0.015)
# A named schedule's mean rate lies between the optimum's and the best constant, within this factor.
PEAK_RANGE = 2.0
# A plan whose real steps end further than this share from what it expects is polished on them.
MISMATCH = 0.01
# A polish has this many knots, and takes this many steps at most. It stops at this relative gain.
KNOTS, MOST_POLISHES, LEAST_GAIN = 24, 30, 5e-4
POLISH_RTOL, NUDGE = 1e-7, 1e-3
# If real runs do not bear out a schedule, it is made again with half its peak, up to this often.
MOST_HALVINGS = 4
USUAL_TRIALS = 60
# A batch size that is chosen is smooth in its logarithm, between this many knots.
BATCH_KNOTS = 9


class _Design(NamedTuple):
    verdict: Verdict  # on the default answer for the schedule
    cap: float
    rivals: dict[str, Prediction]
    expected: Verdict  # by the equations

    @property
    def cost(self) -> float:
        return self.verdict.cautious_cost


@delegating
def optimal_schedule(
    problem: Problem,
    t: float | None = None,
    *,
    max_rate: float | None = None,
    batch_size: int = 1,
    iterations: int | None = None,
    samples: int | None = None,
    momentum: float = 0.0,
    rtol: float = 1e-8,
    method: str = "auto",
    progress: bool | None = None,
) -> OptimalSchedule:
    """Find the schedule of SGD that minimises the final excess risk of least squares.

    The result is a `Tuning`, whose `.rule` is a `Schedule`, and whose `.value` is the excess risk
    that `predict` gives for it. In the limit of large d, that is within 1% of the true optimum. At
    a finite d, the schedule is polished on the real steps. If real runs do not bear it out, as on
    rows of uneven length, its cap is lowered for as long as that helps them. A schedule with
    momentum, or with a batch that is chosen too, comes from that polish, and is a local optimum.

    Args:
        problem: A least-squares problem, with any spectrum, or a fit from `fit_logs`.
        t: The horizon.
        max_rate: The largest γ allowed. By default it is 0.9 of the rate at which SGD becomes
            unstable on Gaussian samples, and `inf` lifts the cap.
        batch_size: How many samples each step averages.
        iterations: In place of `t`, a number of steps.
        samples: In place of `t`, a budget. With `iterations` too, which then caps the steps, the
            size of each batch is chosen with its rate.
        momentum: As in `optim.SGD`, for a finite problem.
        rtol: That of the schedule's prediction.
        method: As for `predict`. The schedule is made for the equations that it chooses.
        progress: Whether to show a progress bar. By default, long calls show one on a terminal.
    """
    checks.instance("problem", problem, Problem, "Problem(PowerLaw(0.2))")
    if not is_least_squares(problem.loss):
        raise ValueError(
            f"the optimal schedule is known for least squares only, but the loss is "
            f"{problem.loss!r}; use tune on a named schedule, such as Cosine"
        )
    if isinstance(t, Rule):
        raise TypeError(
            f"optimal_schedule is for SGD, and takes no rule, but got {t!r}; for another "
            "optimiser, use tune on a named schedule, such as WarmupStableDecay"
        )
    batch_size = checks.integer("batch_size", batch_size)
    base = Trial(problem, t, iterations, None, batch_size, False, "excess_risk", rtol, method)
    budget = None
    if samples is None:
        checks.number(*(("t", t) if iterations is None else ("iterations", iterations)), above=0)
    elif iterations is None:
        samples = checks.integer("samples", samples, at_least=batch_size)
        base = base._replace(samples=samples).in_steps()
    else:
        budget = checks.integer("samples", samples, at_most=checks.LARGEST_EXACT)
        base = _in_even_batches(base, budget)
    momentum = checks.number("momentum", momentum, at_least=0, below=1)
    if momentum and not problem.dimension:
        raise ValueError("momentum counts real steps, so it needs problem.at_dimension(d)")
    bar = Progress(USUAL_TRIALS, "optimal schedule", progress)
    with muted():
        designer = _Designer(base.checked(), momentum, budget, bar)
    if max_rate is None:
        max_rate = DEFAULT_SHARE * designer.threshold
    elif (max_rate := checks.plain(max_rate)) != math.inf:
        max_rate = checks.number("max_rate", max_rate, above=0)

    with bar, muted():
        verdict, cap, rivals, _ = _borne_out(designer, max_rate)
        if verdict.curve.runs:  # The equations are in doubt for the rivals too.
            rivals = {k: base._replace(rule=x.rule).verdict().curve for k, x in rivals.items()}
    verdict.warn()
    return OptimalSchedule(
        settings={"max_rate": cap} | ({"momentum": momentum} if momentum else {}),
        rule=verdict.curve.rule,
        value=verdict.value,
        t=designer.horizon,
        quantity="excess_risk",
        prediction=verdict.curve,
        rivals=rivals,
    )


def _borne_out(designer: "_Designer", max_rate: float) -> _Design:
    """The first design if real runs bear it out, and otherwise the best under a lower cap."""
    designs = [last := designer.best(max_rate)]
    while len(designs) <= MOST_HALVINGS and not last.verdict.bears_out(last.expected.value):
        before = last
        designs.append(last := designer.best(float(rates_of(before.expected.curve)[1].max()) / 2))
        if before.cost < last.cost < math.inf:
            break
    best = min(designs, key=lambda design: design.cost)
    if best is not designs[0]:  # The risk falls steeply up to the cliff, so go halfway back.
        best = min(best, designer.best(best.cap * math.sqrt(2)), key=lambda design: design.cost)
    return best


def _in_even_batches(base: Trial, budget: int) -> Trial:
    """More steps never hurt, so the run takes all that the cap and the budget allow."""
    if base.batch_size != 1:
        raise ValueError("with samples and iterations the batch is chosen, so leave out batch_size")
    if isinstance(base.problem.spectrum, Data):
        raise ValueError(
            "no equations are known for a batch size that varies on real rows; use tune, with "
            "batch_size among the bounds"
        )
    steps = min(checks.integer("iterations", base.iterations, at_most=MOST_SINGLE_STEPS), budget)
    return base._replace(iterations=steps, batch_size=_whole(np.full(steps, budget / steps)))


def _whole(sizes: Floats) -> Integers:
    """Whole numbers with the same sum. The largest fractions round up, and then the latest."""
    whole = np.floor(sizes)
    order = np.argsort(sizes - whole, kind="stable")[::-1]
    whole[order[: round(sizes.sum() - whole.sum())]] += 1
    return whole.astype(np.int64)


class _Designer:
    """The best schedule that the equations know of. With a `budget`, it chooses the batches too."""

    def __init__(self, base: Trial, momentum: float, budget: int | None, bar: Progress) -> None:
        self._base, self._momentum, self._budget, self._bar = base, momentum, budget, bar
        start, problem = base.by_equations().curve, base.problem
        if not start.excess_risk[0]:
            raise ValueError(f"{problem!r} starts at its optimum, so the best rate is 0")
        batch = round(float(np.mean(start.batch_size)))
        self._start, self.horizon = dataclasses.replace(start, batch_size=batch), float(start.t[0])
        self.threshold = problem._stability_threshold(batch)
        if momentum:
            self.threshold = findings_on(problem, self._rule(Constant(0.0)), batch).threshold or 0.0

    def _rule(self, plain: Rule) -> Rule:
        friction = (self._base.problem.dimension or 1) * (1 - self._momentum)
        return Momentum(plain, friction) if self._momentum else plain

    def best(self, cap: float) -> _Design:
        """That schedule with no rate above `cap`, and the best named schedules."""
        start, horizon = self._start, self.horizon
        slowest, fastest = _mean_rates(start, self.threshold, cap)
        rivals = {"constant": self._best_named(Constant, slowest, fastest, *CONSTANT_SCAN)}
        constant = dataclasses.replace(rivals["constant"], batch_size=start.batch_size)
        plan = _best_plan(constant, cap, slowest * horizon, fastest * horizon)
        means = float(plan.rates @ plan.durations) / horizon, constant.learning_rate[0]
        # Past this peak, even a cosine is unstable for so long that it cannot recover.
        excess = (30 / (start.batch_size * horizon)) ** (2 / 3)
        highest = min(self.threshold * (0.999 + excess), cap)
        for name, shape, mean in ("cosine", Cosine, 0.5), ("WSD", WarmupStableDecay, 0.9):
            most = min(max(means) / mean * PEAK_RANGE, highest)
            family, least = functools.partial(_scaled, shape(horizon)), min(*means, most)
            rivals[name] = self._best_named(family, least / PEAK_RANGE, most, *PEAK_SCAN)

        rival = min(rivals.values(), key=lambda curve: curve.excess_risk[-1])
        guesses = [_smoothed(plan, horizon, cap), Spline(*rates_of(rival))]
        found = [(self._risk(Schedule(each)), each, self._base.batch_size) for each in guesses]
        is_plain = not (self._momentum or self._budget)
        is_planned = is_plain and math.isclose(found[0][0], plan.risk, rel_tol=MISMATCH)
        if start.method in ("discrete", "exact") and not is_planned:
            spline, sizes = self._polished(guesses, cap)
            found.append((self._risk(Schedule(spline), sizes), spline, sizes))
        _, spline, sizes = min(found, key=lambda each: each[0])
        trial = self._base._replace(rule=self._rule(Schedule(spline)), batch_size=sizes)
        return _Design(trial.verdict(), cap, rivals, trial.by_equations())

    def _risk(self, plain: Rule, sizes: Any = None, rtol: float = TRIAL_RTOL) -> float:
        """The last excess risk. The `sizes` need not be whole."""
        self._bar.advance(1)
        trial = self._base._replace(rule=self._rule(plain))
        training = trial.training() if sizes is None else trial.training().in_batches(sizes)
        try:
            curve = by_equations(training, trial.rule, max(trial.rtol, rtol), trial.method)
        except SolverError:
            return math.inf
        return max(float(curve.excess_risk[0]), LEAST_VALUE)

    def _best_named(self, family: Callable[[float], Rule], *scan: float) -> Prediction:
        peak = _scanned(lambda peak: self._risk(family(peak)), *scan)
        return self._base._replace(rule=self._rule(family(peak))).by_equations(whole=True).curve

    def _polished(self, guesses: list[Spline], cap: float) -> tuple[Spline, Any]:
        """Descend on the real steps. A long one takes out more of the risk than a plan expects."""
        from scipy.optimize import minimize
        from scipy.special import softmax

        problem, batch = self._start.problem, self._start.batch_size
        d = problem.dimension or 1
        steps = max(self.horizon * d, 2.0)
        # The knots are whole steps, even in log((k + 1)/(N − k)), so they crowd at both ends.
        odds = np.geomspace(1 / steps, steps, KNOTS)
        times = np.unique(np.round((odds * steps - 1) / (1 + odds))) / d

        def spline(logs: Floats) -> Spline:
            return Spline(times, np.minimum(np.exp(logs[: len(times)]), cap))

        knots = times[np.unique(np.linspace(0, len(times) - 1, BATCH_KNOTS).round().astype(int))]

        def sizes(logs: Floats) -> Any:
            """Each batch has one sample, and its share of the rest."""
            if not self._budget:
                return batch
            count = self._base.iterations
            shares = softmax(np.interp(np.arange(count) / d, knots, logs[len(times) :]))
            return 1 + (self._budget - count) * shares

        def cost(logs: Floats) -> float:
            risk = self._risk(Schedule(spline(logs)), sizes(logs), POLISH_RTOL)
            return min(math.log(risk), WORST)

        # This rate empties the fastest mode in one step, but for the noise.
        emptying = d * batch / (batch + 1) / problem.spectrum._edges()[1]
        even = np.zeros(len(knots) if self._budget else 0)
        starts = [
            np.append(np.log(np.clip(guess(times), 1e-6 * guess.values.max(), most)), even)
            for guess in guesses
            for most in (cap, min(emptying, cap))
        ]
        options = {"maxiter": MOST_POLISHES, "eps": NUDGE, "ftol": 0.0}
        first, bounds = min(starts, key=cost), [(None, math.log(cap))] * len(times)
        bounds += [(None, math.inf)] * len(even)
        history = [math.inf] * 3

        def stop_if_stalled(intermediate_result: Any) -> None:
            history.append(intermediate_result.fun)
            if history[-4] - history[-1] < 3 * LEAST_GAIN:
                raise StopIteration

        found = minimize(
            cost, first, method="L-BFGS-B", bounds=bounds, options=options, callback=stop_if_stalled
        )
        return spline(found.x), _whole(sizes(found.x)) if self._budget else batch


def _mean_rates(start: Prediction, threshold: float, max_rate: float) -> tuple[float, float]:
    """The range in which any useful schedule has its mean rate."""
    problem, batch_size = start.problem, start.batch_size
    method = "contour" if start.method == "contour" else "eigen"
    greedy = predict(problem, LineSearch(), [0], batch_size=batch_size, method=method)
    first, relaxing = greedy.learning_rate[0], 1 / (problem.spectrum._edges()[1] * start.t[0])
    fastest = 4 * max(threshold, first)
    return min(first, relaxing, max_rate) / 100, min(fastest, max_rate)


def _scaled(shape: Callable[[float], float], peak: float) -> Rule:
    return Scaled(Constant(peak), shape)


def _scanned(
    risk: Callable[[float], float], low: float, high: float, spacing: float, tolerance: float
) -> float:
    """Where `risk` is least. A gap in the spectrum gives it several valleys."""
    span = math.log(high / low)
    return least_between(risk, low, high, math.ceil(span / spacing) + 1, tolerance / span)


def _best_plan(constant: Prediction, max_rate: float, least: float, most: float) -> Plan:
    """Over the u = ∫γ between `least` and `most`."""
    if constant.excess_risk[-1] <= LEAST_VALUE:
        raise ValueError(
            f"a constant rate already takes the excess risk below {LEAST_VALUE:g} by "
            f"t = {constant.t[-1]:g}, where schedules cannot be told apart; end the run earlier"
        )
    control = Control(constant, max_rate, most)

    def risk(total: float) -> float:
        plan = control.plan(total, SCAN_CELLS)
        return plan.risk if plan else math.inf

    plan = control.plan(_scanned(risk, least, most * (1 - 1e-6), *TOTAL_SCAN), FINAL_CELLS)
    assert plan
    return plan


def _smoothed(plan: Plan, horizon: float, max_rate: float) -> Spline:
    """A spline through the middles of the cells."""
    times = np.cumsum(plan.durations) - plan.durations / 2
    rates = np.pad(np.minimum(plan.rates, max_rate), 1, mode="edge")
    return Spline(np.r_[0, times, horizon], rates)
