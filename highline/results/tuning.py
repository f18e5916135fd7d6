"""The best settings of a rule, and the trials that found them."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.timetable import Timetable
from highline.base.arrays import Array, Floats
from highline.base.frozen import brief
from highline.results import curve_plots, plotting
from highline.results.base import Result
from highline.results.batches import in_batches_of
from highline.results.curves import ACCURACIES, Prediction
from highline.results.plotting import Canvas
from highline.results.text import Summary
from highline.results.times import whole_steps

# The summary points out an earlier time at which the curve is lower by more than this share.
NOTABLE_GAIN = 1e-3
# It says why trials were passed over that are lower by more than this share.
PASSED_OVER = 0.1
# Plots leave out values that are this many times the worst that is no higher than the start.
HEADROOM = 3.0


class Tuning(Result):
    """The best rule that a search found.

    `plot` takes one Axes for each setting, to show the value along it while the others stay at
    their best. Two settings take one more, for a map of all trials. The last is for the best curve.

    Attributes:
        settings: The best value of each keyword.
        rule: The rule with those settings.
        value: The quantity at `t`, from `prediction`.
        t: The horizon, or the best of the stopping times that were offered.
        quantity: What was minimised, or the accuracy that was maximised.
        prediction: The curves of the best rule.
        bounds: The range of each keyword.
        trials: The value of each keyword in each trial.
        trial_values: The quantity in each trial: `inf` if it diverged, or `-inf` for an accuracy,
            and NaN if it failed.
    """

    settings: dict[str, float]
    rule: Rule
    value: float
    t: float
    quantity: str
    prediction: Prediction
    bounds: dict[str, tuple[float, float]] = field(default_factory=dict, kw_only=True)
    trials: dict[str, Floats] = field(default_factory=dict, kw_only=True)
    trial_values: Floats = field(default_factory=lambda: np.zeros(0), kw_only=True)

    @property
    def iterations(self) -> int | None:
        """The number of steps up to `t`, or `None` where the problem has no dimension."""
        d = self.prediction.problem.dimension
        return int(whole_steps(np.array(self.t), d)) if d else None

    def _panel_count(self, axes: Any) -> int:
        return len(self.settings) + (len(self.settings) == 2) + 1 if self.trials else self._panels

    @property
    def _name(self) -> str:
        return self.quantity.replace("_", " ")

    def _when(self, t: float) -> str:
        d = self.prediction.problem.dimension
        return f"t = {t:.6g}" + (f" ({whole_steps(np.array(t), d):.12g} steps)" if d else "")

    def _summary(self) -> Summary:
        yield self.prediction._title("Tuning")
        best = f"{best_of(self.quantity)} {self._name}"
        yield f"The {best} is {self.value:.6g}, at {self._when(self.t)}."
        names, (low, high) = list(self.settings), np.transpose(list(self.bounds.values()))
        yield {"setting": names, "best": list(self.settings.values()), "low": low, "high": high}
        counts = {"diverged": np.isinf(self.trial_values), "failed": np.isnan(self.trial_values)}
        bad = "".join(f", {mask.sum()} {word}" for word, mask in counts.items() if mask.any())
        yield f"There were {len(self.trial_values)} trials{bad}."
        if self.prediction.runs:
            yield self.prediction._how()
        if self.quantity in ACCURACIES:
            return
        if (self.trial_values < (1 - PASSED_OVER) * self.value).any():
            yield (
                "Some trials were lower, but they lie at the edge of stability, and would not "
                "survive rounding or real runs, or they had lucky runs."
            )
        values = getattr(self.prediction, self.quantity)
        if values.min() < (1 - NOTABLE_GAIN) * self.value:
            yield (
                f"The curve is lower before the end: {values.min():.6g}, at "
                f"{self._when(self.prediction.t[values.argmin()])}. Give a sequence of times to "
                "tune the stopping time too."
            )

    def _table(self) -> dict[str, Array]:
        order = np.argsort(costs_of(self.quantity, self.trial_values), kind="stable")
        columns = self.trials | {self.quantity: self.trial_values}
        return {name: values[order] for name, values in columns.items()}

    def _draw(self, canvas: Canvas) -> None:
        curve = getattr(self.prediction, self.quantity)
        # A trial on its way to infinity would flatten the valley.
        fair = self.trial_values[self.trial_values <= max(curve[self.prediction.t.argmin()], 0)]
        ceiling = HEADROOM * fair.max(initial=10 * self.value)
        ceiling = 1.0 if self.quantity in ACCURACIES else ceiling
        shown = np.where(np.abs(self.trial_values) <= ceiling, self.trial_values, np.nan)
        is_log = self.value > 0 and self.quantity not in ACCURACIES
        self._draw_trials(canvas, shown, "log" if is_log else "linear")
        last = canvas.panels[-1]
        curve_plots.draw(canvas._replace(panels=[last]), self.prediction.t, {self.quantity: curve})
        plotting.star(last, self.t, self.value, last.lines[-1].get_color())

    def _draw_trials(self, canvas: Canvas, shown: Floats, scale: str) -> None:
        """A slice along each setting, and for two settings a map. A cross stands for a NaN."""
        bad = np.isnan(shown)
        for panel, (name, x) in zip(canvas.panels, self.trials.items(), strict=False):
            fixed = [(self.trials[key] == at) | (key == name) for key, at in self.settings.items()]
            on_slice = np.flatnonzero(np.all(fixed, axis=0))
            order = on_slice[np.argsort(x[on_slice])]
            colour = canvas.line(panel, x[order], shown[order], marker=".")
            plotting.star(panel, self.settings[name], self.value, colour)
            crosses, at_top = x[order][bad[order]], panel.get_xaxis_transform()
            panel.plot(crosses, np.full(len(crosses), 0.98), "x", color=colour, transform=at_top)
            panel.set(xlabel=plotting.literal(name), xscale=self._scale(name))
            panel.set(ylabel=self._name, yscale=scale)
            plotting.legend(panel)
        if len(self.settings) == 2:
            panel, ((across, x), (up, y)) = canvas.panels[2], self.trials.items()
            dots = panel.scatter(x[~bad], y[~bad], c=shown[~bad], norm=scale, cmap="viridis_r")
            panel.plot(x[bad], y[bad], "x", color="0.6")
            plotting.star(panel, *self.settings.values())
            plotting.colour_bar(panel, dots, self._name)
            panel.set(xlabel=plotting.literal(across), xscale=self._scale(across))
            panel.set(ylabel=plotting.literal(up), yscale=self._scale(up))

    def _scale(self, name: str) -> str:
        return "log" if self.bounds[name][0] > 0 else "linear"


def best_of(quantity: str) -> str:
    return "greatest" if quantity in ACCURACIES else "least"


def costs_of(quantity: str, values: Floats) -> Floats:
    """The values, or their negatives if larger ones are better. It is its own inverse."""
    return -values if quantity in ACCURACIES else values


def shown(value: object, digits: int = 6) -> str:
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return str(value) if isinstance(value, str | np.generic) else brief(value)


def spelled(settings: Mapping[str, Any]) -> str:
    return ", ".join(f"{name} = {shown(value)}" for name, value in settings.items())


class OptimalSchedule(Tuning):
    """A `Tuning` whose `.rule` is the optimal `Schedule`, in any `Momentum`. It has no trials.

    `plot` takes three Axes: for the excess risk, for the rate, and for the rate on linear axes.
    A `.csv` holds the rate, at enough times to interpolate between. If the batch was chosen too,
    it has a row for each step, and the sizes are in `.prediction.batch_size`.

    Attributes:
        settings: `max_rate`, the cap that was applied, and any `momentum`.
        rivals: The predictions for the best `"constant"`, `"cosine"` and `"WSD"` schedules under
            the same cap. Each has its peak rate tuned, and no warm-up. WSD cools down over the
            last fifth.
    """

    rivals: dict[str, Prediction]

    _panels = 3

    def _summary(self) -> Summary:
        batch, cap = self.prediction.batch_size, self.settings["max_rate"]
        yield (
            f"Optimal schedule to {self._when(self.t)} on {self.prediction.problem!r}"
            + in_batches_of(batch)
            + f", with momentum {self.settings.get('momentum')}" * ("momentum" in self.settings)
            + f", with γ ≤ {cap:.6g}" * (cap < np.inf)
        )
        curves = {"optimal": self.prediction} | self.rivals
        values = np.array([curve.excess_risk[-1] for curve in curves.values()])
        yield {
            "schedule": list(curves),
            "peak rate": [curve.learning_rate.max() for curve in curves.values()],
            "excess risk": values,
            "ratio": values / self.value,
        }
        if self.prediction.runs:
            yield self.prediction._how()

    def _table(self) -> dict[str, Array]:
        spline, sizes = self.rule._schedules()[0].function, self.prediction.batch_size
        if isinstance(sizes, np.ndarray):
            steps = np.arange(len(sizes))
            t = steps / (self.prediction.problem.dimension or 1)
            return {"iterations": steps, "t": t, "learning_rate": spline(t), "batch_size": sizes}
        t = np.union1d(spline.times, np.linspace(0, self.t, 101))
        return {"t": t, "learning_rate": spline(t)}

    def _draw(self, canvas: Canvas) -> None:
        drawn, thin = [(canvas.labelled("optimal"), self.prediction)], {"linewidth": 1}
        drawn += [(Canvas(canvas.panels, name, thin), each) for name, each in self.rivals.items()]
        for own, curve in drawn:
            curve_plots.draw(own, curve.t, curve._given(["excess_risk", "learning_rate"]))
            own.line(canvas.panels[2], *rates_of(curve))
        canvas.panels[2].set(xlabel=canvas.clock.label, ylabel="learning rate")


def rates_of(curve: Prediction) -> tuple[Floats, Floats]:
    """Evenly spaced times, and the rate at each, for a constant rate times a schedule."""
    t, core = np.linspace(0, curve.t[-1], 1001), curve.rule._core()
    assert isinstance(core, Constant)
    return t, core.gamma * Timetable(curve.rule, t[-1]).over(t)
