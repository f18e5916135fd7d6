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
from highline.analysis.search import Point, Search
from highline.analysis.tuning import LEAST_VALUE, TRIAL_RTOL, best_curve, between
from highline.base import checks
from highline.base.delegation import delegating
from highline.base.errors import SolverError, ValidityWarning, muted, warn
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
# A named schedule that is better by less than this share counts as a tie.
TIE = 0.01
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
    that `predict` gives for it. In the limit of large d, that is within 1% of the true optimum.

    Args:
        problem: A least-squares problem, with any spectrum.
        t: The horizon.
        max_rate: The largest γ allowed. By default it is 0.9 of the rate at which SGD becomes
            unstable, and `inf` lifts the cap.
        batch_size: As for `predict`.
        iterations: In place of `t`, a number of steps.
        rtol: That of the schedule's prediction.
        method: As for `predict`. The schedule is made for the equations that it chooses.
        progress: Whether to show a progress bar. By default, long calls show one on a terminal.

    Warns:
        ValidityWarning: A named schedule did better, and is returned instead. That can happen in a
            run of few steps. The warnings of `predict` for the returned schedule are shown too.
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
    clock, end = ("t", t) if iterations is None else ("iterations", iterations)
    end = checks.number(clock, end, above=0)
    options: dict[str, Any] = {"t": t, "iterations": iterations, "batch_size": batch_size}
    options |= {"method": method, "progress": False}
    solve: Callable[..., Prediction] = functools.partial(predict, problem, **options)
    with muted():
        start = solve(Constant(0.0), rtol=rtol, **{clock: [end]})
    if not start.excess_risk[0]:
        raise ValueError(f"{problem!r} starts at its optimum, so the best rate is 0")
    threshold = problem._stability_threshold(start.batch_size)
    if max_rate is None:
        max_rate = DEFAULT_SHARE * threshold
    elif max_rate != math.inf:
        max_rate = checks.number("max_rate", max_rate, above=0)

    def best_named(family: Callable[[float], Rule], *scan: float) -> Prediction:
        def cost(peak: float) -> float:
            bar.advance(1)
            try:
                curve = solve(family(peak), rtol=TRIAL_RTOL, **{clock: [end]})
            except SolverError:
                return math.inf
            return math.log(max(curve.excess_risk[0], LEAST_VALUE))

        return solve(family(_least_between(cost, *scan)), rtol=TRIAL_RTOL)

    horizon = float(start.t[0])
    with Progress(USUAL_TRIALS, "optimal schedule", progress) as bar, muted():
        slowest, fastest = _mean_rates(start, max_rate)
        rivals = {"constant": best_named(Constant, slowest, fastest, *CONSTANT_SCAN)}
        plan = _best_plan(rivals["constant"], max_rate, slowest * horizon, fastest * horizon)
        means = float(plan.rates @ plan.durations) / horizon, rivals["constant"].learning_rate[0]
        # Past this peak, even a cosine is unstable for so long that it cannot recover.
        highest = min(
            threshold * (0.999 + (30 / (start.batch_size * horizon)) ** (2 / 3)), max_rate
        )
        for name, shape, mean in ("cosine", Cosine, 0.5), ("WSD", WarmupStableDecay, 0.9):
            most = min(max(means) / mean * PEAK_RANGE, highest)
            family = functools.partial(_scaled, shape(horizon))
            rivals[name] = best_named(family, min(*means, most) / PEAK_RANGE, most, *PEAK_SCAN)

        rule = Schedule(_smoothed(plan, horizon, max_rate))
        value = solve(rule, rtol=TRIAL_RTOL, **{clock: [end]}).excess_risk[0]
    name, rival = min(rivals.items(), key=lambda item: item[1].excess_risk[-1])
    if rival.excess_risk[-1] < value:
        rule = Schedule(Spline(*rates_of(rival)))
    if rival.excess_risk[-1] < (1 - TIE) * value:
        warn(
            f"this is only the best {name} schedule, and a better one may exist: the optimum was "
            "not found, as happens where single steps change the risk by much",
            ValidityWarning,
        )
    curve = best_curve(solve, rule, rtol, progress)
    return OptimalSchedule(
        settings={"max_rate": max_rate},
        rule=rule,
        value=float(curve.excess_risk[-1]),
        t=horizon,
        quantity="excess_risk",
        prediction=curve,
        bounds={},
        trials={},
        trial_values=np.zeros(0),
        rivals=rivals,
    )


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
