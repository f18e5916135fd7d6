"""The schedule that gives least squares its least final risk."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.line_search import LineSearch
from highline.algorithms.rules.schedules import Scaled, Schedule
from highline.algorithms.rules.shapes import Cosine, WarmupStableDecay
from highline.algorithms.rules.spline import Spline
from highline.analysis.control import Control, Plan
from highline.analysis.search import LEAST_VALUE, WORST, Point, Search, between
from highline.analysis.trials import TRIAL_RTOL, Trials, Verdict
from highline.base import checks
from highline.base.arrays import Floats
from highline.base.delegation import delegating
from highline.base.errors import SolverError, muted
from highline.base.progress import Progress
from highline.methods.predict import predict
from highline.models.least_squares import is_least_squares
from highline.problem.problem import Problem
from highline.results.curves import Prediction
from highline.results.tuning import OptimalSchedule, rates_of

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


@delegating
def optimal_schedule(
    problem: Problem,
    t: float | None = None,
    *,
    max_rate: float | None = None,
    batch_size: int = 1,
    iterations: int | None = None,
    rtol: float = 1e-8,
    method: str = "auto",
    progress: bool | None = None,
) -> OptimalSchedule:
    """Find the schedule of plain SGD that minimises the final excess risk of least squares.

    The result is a `Tuning`, whose `.rule` is a `Schedule`, and whose `.value` is the excess risk
    that `predict` gives for it. In the limit of large d, that is within 1% of the true optimum. At
    a finite d, the schedule is polished on the real steps. If real runs do not bear it out, as on
    rows of uneven length, its peak is lowered for as long as that helps them.

    Args:
        problem: A least-squares problem, with any spectrum, or a fit from `fit_logs`.
        t: The horizon.
        max_rate: The largest γ allowed. By default it is 0.9 of the rate at which SGD becomes
            unstable, and `inf` lifts the cap.
        batch_size: As for `predict`.
        iterations: In place of `t`, a number of steps.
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
            f"optimal_schedule is for plain SGD, and takes no rule, but got {t!r}; for another "
            "optimiser, use tune on a named schedule, such as WarmupStableDecay"
        )
    checks.number(*(("t", t) if iterations is None else ("iterations", iterations)), above=0)
    trials = Trials(problem, t, iterations, batch_size, False, "excess_risk", rtol, method)
    equations = trials._replace(method="auto" if method == "runs" else method)
    with muted():
        start = equations.by_equations(Constant(0.0))
    if not start.excess_risk[0]:
        raise ValueError(f"{problem!r} starts at its optimum, so the best rate is 0")
    if max_rate is None:
        max_rate = DEFAULT_SHARE * problem._stability_threshold(start.batch_size)
    elif max_rate != math.inf:
        max_rate = checks.number("max_rate", max_rate, above=0)

    cap, rounds = max_rate, list[tuple[Verdict, dict[str, Prediction]]]()
    with Progress(USUAL_TRIALS, "optimal schedule", progress) as bar, muted():
        for _ in range(1 + MOST_HALVINGS):
            rule, rivals = _Designer(equations, start, cap, bar).best()
            expected, verdict = equations.by_equations(rule), trials.verdict(rule)
            rounds.append((verdict, rivals))
            is_worse = len(rounds) > 1 and verdict.cautious_value > rounds[-2][0].cautious_value
            if verdict.bears_out(expected.excess_risk[0]) or (
                is_worse and verdict.value < math.inf
            ):
                break
            cap = float(rates_of(expected)[1].max()) / 2
        verdict, rivals = min(rounds, key=lambda each: each[0].cautious_value)
        if verdict.curve.runs:  # The equations are in doubt for the rivals too.
            rivals = {name: trials.verdict(curve.rule).curve for name, curve in rivals.items()}
    verdict.warn()
    return OptimalSchedule(
        settings={"max_rate": max_rate},
        rule=verdict.curve.rule,
        value=verdict.value,
        t=float(start.t[0]),
        quantity="excess_risk",
        prediction=verdict.curve,
        bounds={},
        trials={},
        trial_values=np.zeros(0),
        rivals=rivals,
    )


class _Designer:
    """The best schedule that the equations know of, with no rate above `cap`."""

    def __init__(self, trials: Trials, start: Prediction, cap: float, bar: Progress) -> None:
        self._trials, self._start, self._cap, self._bar = trials, start, cap, bar
        self._horizon = float(start.t[0])

    def best(self) -> tuple[Rule, dict[str, Prediction]]:
        """That schedule, and the best named ones."""
        start, horizon, cap = self._start, self._horizon, self._cap
        slowest, fastest = _mean_rates(start, cap)
        rivals = {"constant": self._best_named(Constant, slowest, fastest, *CONSTANT_SCAN)}
        plan = _best_plan(rivals["constant"], cap, slowest * horizon, fastest * horizon)
        means = float(plan.rates @ plan.durations) / horizon, rivals["constant"].learning_rate[0]
        # Past this peak, even a cosine is unstable for so long that it cannot recover.
        threshold = start.problem._stability_threshold(start.batch_size)
        highest = min(threshold * (0.999 + (30 / (start.batch_size * horizon)) ** (2 / 3)), cap)
        for name, shape, mean in ("cosine", Cosine, 0.5), ("WSD", WarmupStableDecay, 0.9):
            most = min(max(means) / mean * PEAK_RANGE, highest)
            family, least = functools.partial(_scaled, shape(horizon)), min(*means, most)
            rivals[name] = self._best_named(family, least / PEAK_RANGE, most, *PEAK_SCAN)

        planned = _smoothed(plan, horizon, cap)
        rival = min(rivals.values(), key=lambda curve: curve.excess_risk[-1])
        costs = {each: self._cost(Schedule(each)) for each in (planned, Spline(*rates_of(rival)))}
        if start.method in ("discrete", "exact") and abs(costs[planned] - plan.log_risk) > MISMATCH:
            polished = self._polished(list(costs))
            costs[polished] = self._cost(Schedule(polished))
        return Schedule(min(costs, key=costs.__getitem__)), rivals

    def _cost(self, rule: Rule, rtol: float = TRIAL_RTOL) -> float:
        self._bar.advance(1)
        try:
            value = self._trials.by_equations(rule, rtol=rtol).excess_risk[0]
        except SolverError:
            return math.inf
        return math.log(max(value, LEAST_VALUE))

    def _best_named(self, family: Callable[[float], Rule], *scan: float) -> Prediction:
        peak = _least_between(lambda peak: self._cost(family(peak)), *scan)
        return self._trials.by_equations(family(peak), whole=True)

    def _polished(self, guesses: list[Spline]) -> Spline:
        """Descend on the real steps. A long one takes out more of the risk than a plan expects."""
        from scipy.optimize import minimize

        problem, batch = self._start.problem, self._start.batch_size
        d = problem.dimension or 1
        steps = max(self._horizon * d, 2.0)
        # The knots are whole steps, even in log((k + 1)/(N − k)), so they crowd at both ends.
        odds = np.geomspace(1 / steps, steps, KNOTS)
        times = np.unique(np.round((odds * steps - 1) / (1 + odds))) / d

        def spline(logs: Floats) -> Spline:
            return Spline(times, np.minimum(np.exp(logs), self._cap))

        def cost(logs: Floats) -> float:
            return min(self._cost(Schedule(spline(logs)), POLISH_RTOL), WORST)

        # This rate empties the fastest mode in one step, but for the noise.
        emptying = d * batch / (batch + 1) / problem.spectrum._edges()[1]
        starts = [
            np.log(np.clip(guess(times), 1e-6 * guess.values.max(), most))
            for guess in guesses
            for most in (self._cap, min(emptying, self._cap))
        ]
        options = {"maxiter": MOST_POLISHES, "eps": NUDGE, "ftol": 0.0}
        first, bounds = min(starts, key=cost), [(None, math.log(self._cap))] * len(times)
        history = [math.inf] * 3

        def stop_if_stalled(intermediate_result: Any) -> None:
            history.append(intermediate_result.fun)
            if history[-4] - history[-1] < 3 * LEAST_GAIN:
                raise StopIteration

        found = minimize(
            cost, first, method="L-BFGS-B", bounds=bounds, options=options, callback=stop_if_stalled
        )
        return spline(found.x)


def _mean_rates(start: Prediction, max_rate: float) -> tuple[float, float]:
    """The range in which any useful schedule has its mean rate."""
    problem, batch_size = start.problem, start.batch_size
    method = "contour" if start.method == "contour" else "eigen"
    greedy = predict(problem, LineSearch(), [0], batch_size=batch_size, method=method)
    first, relaxing = greedy.learning_rate[0], 1 / (problem.spectrum._edges()[1] * start.t[0])
    fastest = 4 * max(problem._stability_threshold(batch_size), first)
    return min(first, relaxing, max_rate) / 100, min(fastest, max_rate)


def _scaled(shape: Callable[[float], float], peak: float) -> Rule:
    return Scaled(Constant(peak), shape)


def _least_between(
    cost: Callable[[float], float], low: float, high: float, spacing: float, tolerance: float
) -> float:
    """Where `cost` is least. A gap in the spectrum gives it several valleys."""

    def at_share(point: Point) -> float:
        return cost(between(low, high, point[0]))

    span = math.log(high / low)
    share = Search(at_share).along_line(math.ceil(span / spacing) + 1, tolerance / span)
    return between(low, high, share)


def _best_plan(constant: Prediction, max_rate: float, least: float, most: float) -> Plan:
    """Over the u = ∫γ between `least` and `most`."""
    if constant.excess_risk[-1] <= LEAST_VALUE:
        raise ValueError(
            f"a constant rate already takes the excess risk below {LEAST_VALUE:g} by "
            f"t = {constant.t[-1]:g}, where schedules cannot be told apart; end the run earlier"
        )
    control = Control(constant, max_rate, most)

    def cost(total: float) -> float:
        plan = control.plan(total, SCAN_CELLS)
        return plan.log_risk if plan else math.inf

    plan = control.plan(_least_between(cost, least, most * (1 - 1e-6), *TOTAL_SCAN), FINAL_CELLS)
    assert plan
    return plan


def _smoothed(plan: Plan, horizon: float, max_rate: float) -> Spline:
    """A spline through the middles of the cells."""
    times = np.cumsum(plan.durations) - plan.durations / 2
    rates = np.pad(np.minimum(plan.rates, max_rate), 1, mode="edge")
    return Spline(np.r_[0, times, horizon], rates)
