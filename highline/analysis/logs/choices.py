"""The best settings and the best schedule, according to a fit to logs."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.shapes import Cosine, Linear, WarmupStableDecay
from highline.algorithms.updates.optim import AdamW
from highline.analysis.box import BATCH, Box, Record
from highline.analysis.logs.equations import Strides, strides
from highline.analysis.logs.forecast import BrokenLine, Forecast, name_axes
from highline.analysis.search import Settings, least_between
from highline.analysis.trials import Family, attempt
from highline.base import checks
from highline.base.arrays import Array, Floats
from highline.base.errors import ValidityWarning, warn
from highline.results.plotting import Canvas
from highline.results.text import Summary
from highline.results.tuning import Tuning, spelled

if TYPE_CHECKING:
    from highline.analysis.logs.fit import LogFit

# After its warm-up, the best schedule has this many straight pieces, each solved in these strides.
PIECES, STRIDES = 24, 12
RIVALS = {"constant": None, "cosine": Cosine, "linear": Linear, "WSD": WarmupStableDecay}


class LogTuning(Tuning):
    """What `tune` gives for a `LogFit`: a `Tuning` whose `prediction` is a `Forecast`.

    Its `value` is the loss, and its `t` counts steps. A trial that the logs cannot support is NaN.
    """

    prediction: Forecast  # type: ignore[assignment]

    @property
    def iterations(self) -> int:
        """The step at which the loss is `value`."""
        return round(self.t)

    @property
    def _name(self) -> str:
        return "loss"

    def _summary(self) -> Summary:
        place = np.argmax(self.prediction.iterations == self.iterations)
        low, high = (ends[place] for ends in self.prediction.band())
        yield f"Tuning from training logs\nThe best settings are {spelled(self.settings)}."
        yield (
            f"The loss after {self.iterations} steps is then {self.value:.6g}, with a 90% band "
            f"from {low:.6g} to {high:.6g}.\nThere were {len(self.trial_values)} trials, and "
            f"{np.isnan(self.trial_values).sum()} of them were refused."
        )

    def _draw(self, canvas: Canvas) -> None:
        self._draw_trials(canvas, self.trial_values, "linear")
        self.prediction._draw(canvas._replace(panels=canvas.panels[-1:]))


class LogSchedule(LogTuning):
    """What `optimal_schedule` gives for a `LogFit`. Its plot shows the losses and the rates.

    Its `rule` is an `optim.AdamW`, whose `lr` is the peak and whose `schedule` suits `LambdaLR`.

    Attributes:
        settings: `max_rate`, the cap that was applied, and `warmup`, which is that of the logs.
        rivals: The forecasts for the best `"constant"`, `"cosine"`, `"linear"` and `"WSD"`
            schedules, with the same cap and warm-up.
    """

    rivals: dict[str, Forecast]

    _panels = 2

    def _summary(self) -> Summary:
        curves = {"optimal": self.prediction} | self.rivals
        loss, low, high = np.transpose([[c.risk, *c.band()] for c in curves.values()])[-1]
        peaks = [getattr(curve.rule, "lr", math.nan) for curve in curves.values()]
        settings = spelled(self.settings)
        yield f"Optimal schedule of {self.iterations} steps from training logs, with {settings}"
        yield {"schedule": list(curves), "peak rate": peaks, "loss": loss, "low": low, "high": high}

    def _table(self) -> dict[str, Array]:
        assert isinstance(self.rule, AdamW) and isinstance(self.rule.schedule, BrokenLine)
        line = self.rule.schedule
        return {"iterations": line.corners, "learning_rate": self.rule.lr * line.factors}

    def _draw(self, canvas: Canvas) -> None:
        self.prediction._draw(canvas.labelled("optimal"))
        losses, rates = canvas.panels
        for name, curve in self.rivals.items():
            (line,) = losses.plot(curve.iterations, curve.risk, linewidth=1, label=name)
            rates.plot(curve.iterations, curve.learning_rate, linewidth=1, c=line.get_color())
        name_axes(canvas.panels)


def tune(
    fit: "LogFit",
    family: Rule | Callable[..., Rule],
    t: object = None,
    *,
    bounds: Mapping[str, tuple[float, float]],
    iterations: ArrayLike | None = None,
    **others: object,
) -> LogTuning:
    if BATCH in (box := Box(bounds)).ranges:
        others[BATCH] = box.ranges[BATCH]  # It is the run's, so it is refused with the rest.
    steps, best_fit = fit._steps(iterations, t, others), fit._model(1)
    is_horizon = np.ndim(checks.plain(iterations)) == 0
    stops = steps[-1:] if is_horizon else steps[steps >= fit._support.first_step]
    builder = Family(family, box.ranges, "bounds")

    def rule_at(settings: Settings) -> Rule:
        return builder.rule({"iterations": int(steps.max())} | box.named(settings))

    def loss(settings: Settings) -> float:
        recipe = fit._recipe(rule_at(settings), stops.max())
        return float(best_fit.losses(strides(*recipe, stops)).min())

    record = Record(lambda many: [attempt(loss, settings) for settings in many])
    if (best := box.least(record)) in record.failures:
        raise record.failures[best]
    for caution in box.cautions(best):
        warn(caution, ValidityWarning)
    if beside := [error for x, error in record.failures.items() if np.allclose(x, best, 0.02, 0)]:
        warn(f"better settings may lie just beyond the best, but {beside[0]}", ValidityWarning)
    curve = fit._predict(rule_at(best), iterations=steps)
    trials, losses = record.columns(box)
    stop = np.argmin(np.where(np.isin(steps, stops), curve.risk, math.inf))
    return LogTuning(
        settings=box.named(best),
        rule=curve.rule,
        value=float(curve.risk[stop]),
        t=float(steps[stop]),
        quantity="risk",
        prediction=curve,
        bounds=box.ranges,
        trials=trials,
        trial_values=losses,
    )


def optimal_schedule(
    fit: "LogFit",
    t: object = None,
    *,
    max_rate: float | None = None,
    iterations: int | None = None,
    **others: object,
) -> LogSchedule:
    """The logs' warm-up and then any fall, since they say nothing of a rate that rises again."""
    from scipy.optimize import minimize

    steps, support, best_fit = fit._steps(iterations, t, others), fit._support, fit._model(1)
    end = float(checks.integer("iterations", iterations))
    cap = support.peaks[1] if max_rate is None else checks.number("max_rate", max_rate, above=0)
    warmup, decay = min(support.warmup, end // 2), fit.weight_decay
    fit._recipe(AdamW(cap, schedule=Linear(end)), end)  # This refuses what the logs cannot support.
    least = min(support.peak_range[0], cap)

    def best_rival(shape: Any) -> Forecast:
        schedule = shape(end, warmup=warmup) if shape else Linear(end, warmup=warmup, floor=1)
        corners, factors, _ = fit._recipe(AdamW(cap, schedule=schedule), end)

        def last_loss(peak: float) -> float:
            run = strides(corners, factors * peak / cap, decay, steps[-1:])
            return float(best_fit.losses(run)[0, 0])

        peak = least_between(last_loss, least, cap)
        return fit._predict(AdamW(peak, weight_decay=decay, schedule=schedule), iterations=steps)

    # The pieces shorten toward the end, where the rate matters most.
    knots = np.unique((end - (end - warmup) * np.linspace(1, 0, PIECES + 1) ** 1.5).round())
    corners = np.union1d(0, knots)
    edges = np.interp(np.arange(0, len(corners) - 0.999, 1 / STRIDES), range(len(corners)), corners)
    edges = np.union1d(edges, np.geomspace(end / 1e4, end, 8 * STRIDES))

    def schedule_of(shares: Floats) -> BrokenLine:
        """The first share is the peak's, of the cap. Each other is a rate's, of the one before."""
        factors = np.r_[0, 1, np.cumprod(shares[1:])]
        return BrokenLine(corners, factors[-len(corners) :])

    def log_loss(shares: Floats) -> float:
        rates = cap * shares[0] * schedule_of(shares)(edges)
        areas = np.diff(edges) * (rates[1:] + rates[:-1]) / 2
        return math.log(min(best_fit.losses(Strides(rates, areas, decay, last))[0, 0], 1e300))

    rivals, last = {name: best_rival(shape) for name, shape in RIVALS.items()}, np.array([-1])
    peak = getattr(rivals["linear"].rule, "lr", cap)
    start = np.r_[peak / cap, (end - knots[1:]) / (end - knots[:-1])]
    limits = [(least / cap, 1.0)] + [(0.0, 1.0)] * (len(start) - 1)
    shares = minimize(log_loss, start, method="SLSQP", bounds=limits, tol=1e-11).x
    rule = AdamW(cap * shares[0], weight_decay=decay, schedule=schedule_of(shares))
    curve = fit._predict(rule, iterations=steps)
    return LogSchedule(
        settings={"max_rate": cap, "warmup": warmup},
        rule=rule,
        value=float(curve.risk[-1]),
        t=end,
        quantity="risk",
        prediction=curve,
        rivals=rivals,
    )
