"""Finding the settings of a rule that give the least risk."""

import functools
import inspect
import math
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.analysis.search import SLICE_POINTS, Point, Search
from highline.base import checks
from highline.base.delegation import delegating
from highline.base.errors import SolverError, ValidityWarning, muted, warn
from highline.base.frozen import brief
from highline.base.progress import Progress
from highline.methods.predict import predict
from highline.problem.problem import Problem
from highline.results.curves import Prediction
from highline.results.tuning import Tuning, spelled
from highline.solver.request import LOOSEST_RTOL, TIGHTEST_RTOL

QUANTITIES = ("excess_risk", "risk", "squared_distance", "test_risk")
# The points of the first grid along each axis, for one setting, for two, and so on.
GRID_POINTS = (25, 7, 5, 4, 3, 3)
DESCENT_TRIALS = 40  # for each setting, roughly
# The search ends at this share of each range, for one setting and for more.
LINE_TOLERANCE, CUBE_TOLERANCE = 1e-5, 5e-4
TRIAL_RTOL = 1e-4
# A risk that ends this many times higher than it started is on its way to infinity.
BLOWN_UP = 100.0
# The solver promises no relative accuracy below this.
LEAST_VALUE = 1e-280


@delegating
def tune(
    problem: Problem,
    family: Callable[..., Rule],
    t: ArrayLike | None = None,
    *,
    bounds: Mapping[str, tuple[float, float]],
    iterations: ArrayLike | None = None,
    batch_size: int = 1,
    shuffle: bool = False,
    quantity: str = "excess_risk",
    rtol: float = 1e-8,
    method: str = "auto",
    progress: bool | None = None,
) -> Tuning:
    """Search for the settings that give the least predicted risk.

    A grid covers the ranges, and a descent starts from each of its lowest valleys. A trial that
    diverges, or that `family` or the solver refuses, counts as a bad value.

    Args:
        problem: A law, or a finite problem.
        family: A rule's class, or any function from keywords to a rule.
        t: The time at which the run ends. Given a sequence, the run may stop at whichever of
            those times is best, so the stopping time is tuned too.
        bounds: The range (low, high) of each keyword, for up to six. A range above 0 is searched
            on a logarithmic scale.
        iterations: In place of `t`, a number of steps or a sequence of them.
        batch_size: As for `predict`.
        shuffle: As for `predict`.
        quantity: `"excess_risk"`, `"risk"`, `"squared_distance"` or `"test_risk"`.
        rtol: That of the best settings' prediction. The trials use 1e-4, if that is looser.
        method: As for `predict`.
        progress: Whether to show a progress bar. By default, long calls show one on a terminal.

    Raises:
        ValueError: Every trial diverged.

    Warns:
        ValidityWarning: The best settings lie on a bound, or next to some that could not be
            solved. Of the warnings of `predict`, only those for the best settings are shown.
    """
    checks.instance("problem", problem, Problem, "Problem(PowerLaw(0.2))")
    ranges = _checked_bounds(bounds, family)
    checks.choice("quantity", quantity, QUANTITIES)
    rtol = checks.number("rtol", rtol, at_least=TIGHTEST_RTOL, at_most=LOOSEST_RTOL)
    clock, times = ("t", t) if iterations is None else ("iterations", iterations)
    options: dict[str, Any] = {"t": t, "iterations": iterations, "batch_size": batch_size}
    options |= {"shuffle": shuffle, "method": method, "progress": False}
    solve: Callable[..., Prediction] = functools.partial(predict, problem, **options)
    is_horizon = np.ndim(checks.plain(times)) == 0
    stops = {clock: [times]} if is_horizon and times is not None else {}
    solve_trial = functools.partial(solve, rtol=max(rtol, TRIAL_RTOL), **stops)

    axes, points = len(ranges), GRID_POINTS[len(ranges) - 1]
    expected = points**axes + (DESCENT_TRIALS + SLICE_POINTS) * axes * (axes > 1) + 10
    with Progress(expected, "tune", progress) as bar, muted():
        trials = _Trials(family, ranges, solve_trial, quantity, bar)
        best = Search(trials.cost).over_cube(
            axes, points, LINE_TOLERANCE if axes == 1 else CUBE_TOLERANCE
        )
        trials.require_success(best, clock)

    rule = trials.rule_at(best)
    curve = best_curve(solve, rule, rtol, progress)
    values = getattr(curve, quantity)
    stop = len(values) - 1 if is_horizon else int(np.argmin(values))
    for caution in trials.cautions(best, 1 / (points - 1)):
        warn(caution, ValidityWarning)
    tried = [trials.settings_at(point) for point in trials.values]
    return Tuning(
        settings=trials.settings_at(best),
        rule=rule,
        value=float(values[stop]),
        t=float(curve.t[stop]),
        quantity=quantity,
        prediction=curve,
        bounds=ranges,
        trials={name: np.array([settings[name] for settings in tried]) for name in ranges},
        trial_values=np.array(list(trials.values.values())),
    )


class _Trials:
    """The values at points of the unit cube, whose axes are the ranges of the settings."""

    def __init__(
        self,
        family: Callable[..., Rule],
        ranges: dict[str, tuple[float, float]],
        solve: Callable[..., Prediction],
        quantity: str,
        bar: Progress,
    ) -> None:
        self._family, self._ranges, self._solve = family, ranges, solve
        self._quantity, self._bar = quantity, bar
        self._failures: dict[Point, Exception] = {}
        self.values: dict[Point, float] = {}

    def settings_at(self, point: Point) -> dict[str, float]:
        ranges = zip(self._ranges.items(), point, strict=True)
        return {name: between(low, high, share) for (name, (low, high)), share in ranges}

    def rule_at(self, point: Point) -> Rule:
        rule = self._family(**self.settings_at(point))
        return checks.instance("what `family` returns", rule, Rule, "AdaGradNorm()")

    def cost(self, point: Point) -> float:
        self._bar.advance(1)
        try:
            curve = self._solve(self.rule_at(point))
        except (ArithmeticError, SolverError, ValueError) as error:
            self._failures[point], self.values[point] = error, math.nan
            return math.nan
        if (values := getattr(curve, self._quantity, None)) is None:
            raise ValueError(
                f"quantity={self._quantity!r} needs test rows, as in "
                "Problem.from_data(features, labels, test=(test_features, test_labels))"
            )
        self.values[point] = float(values.min())
        return math.log(max(self.values[point], LEAST_VALUE))

    def require_success(self, best: Point, clock: str) -> None:
        if len(self._failures) == len(self.values):
            raise self._failures[best]
        if best not in self._failures:
            start = self._solve(self.rule_at(best), **{clock: [0]})
            if getattr(start, self._quantity)[0] == math.inf:
                raise ValueError(
                    f"the {self._quantity} is infinite from the start; tune the excess_risk"
                )
            if self._solve(self.rule_at(best)).risk.min() <= BLOWN_UP * start.risk[0]:
                return
        refused = f", or failed as in: {next(iter(self._failures.values()), '')}"
        raise ValueError(
            f"{brief(self._family)} diverges everywhere within the bounds {self._ranges}, so "
            f"extend them to smaller rates. All {len(self.values)} trials diverged"
            + refused
            * bool(self._failures)
        )

    def cautions(self, best: Point, spacing: float) -> list[str]:
        if self.values[best] <= LEAST_VALUE:
            return [
                f"the {self._quantity} falls below {LEAST_VALUE:g}, where settings cannot be told "
                "apart; end the run earlier"
            ]
        cautions = [
            f"the best {name}, {value:.6g}, is its {'upper' if share else 'lower'} bound, so a "
            "better one may lie beyond it"
            for (name, value), share in zip(self.settings_at(best).items(), best, strict=True)
            if share in (0, 1)
        ]
        unsolved = [p for p, error in self._failures.items() if isinstance(error, SolverError)]
        nearest = min(unsolved, key=lambda point: math.dist(point, best), default=None)
        if nearest and math.dist(nearest, best) < spacing:
            cautions.append(
                f"better settings may have been missed, since {spelled(self.settings_at(nearest))} "
                f"could not be solved: {self._failures[nearest]}"
            )
        return cautions


def best_curve(
    solve: Callable[..., Prediction], rule: Rule, rtol: float, progress: bool | None
) -> Prediction:
    """The winner's prediction. If `rtol` cannot be had, the search is not lost."""
    try:
        return solve(rule, rtol=rtol, progress=progress)
    except SolverError as error:
        curve = solve(rule, rtol=max(rtol, TRIAL_RTOL), progress=progress)
        warn(f"the best curve has only rtol = {curve.rtol:g}, since {error}", ValidityWarning)
        return curve


def between(low: float, high: float, share: float) -> float:
    """The value at this share of a range, on a logarithmic scale if the range is above 0."""
    if low > 0:
        return min(max(float(low ** (1 - share) * high**share), low), high)
    return min(max(low * (1 - share) + high * share, low), high)


def _checked_bounds(bounds: object, family: Any) -> dict[str, tuple[float, float]]:
    if isinstance(family, Rule) or not callable(family):
        raise TypeError(
            "family must be a rule's class, such as AdaGradNorm without parentheses, or a function "
            f"from keywords to a rule, but got {reprlib.repr(family)}"
        )
    if not isinstance(bounds, Mapping) or not all(isinstance(name, str) for name in bounds):
        raise TypeError(
            "bounds must map keywords to their ranges, such as {'eta': (0.01, 100)}, but got "
            f"{reprlib.repr(bounds)}"
        )
    if not 0 < len(bounds) <= len(GRID_POINTS):
        raise ValueError(
            f"bounds must give the ranges of 1 to {len(GRID_POINTS)} keywords, such as "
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

    signature = inspect.signature(family)
    keywords = ", ".join(signature.parameters)
    for bind, advice in (
        (signature.bind_partial, f"its keywords are {keywords}"),
        (signature.bind, "give that a range too, or fix it with functools.partial or a lambda"),
    ):
        try:
            bind(**ranges)
        except TypeError as error:
            raise TypeError(f"bounds does not fit {brief(family)}: {error}; {advice}") from None
    return ranges
