"""The best settings of a rule, and the trials that found them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.timetable import Timetable
from highline.base.arrays import Array, Floats
from highline.base.frozen import brief
from highline.results import curve_plots, plotting, text
from highline.results.base import Result
from highline.results.batches import in_batches_of
from highline.results.curves import ACCURACIES, Prediction
from highline.results.times import whole_steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes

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
    bounds: dict[str, tuple[float, float]]
    trials: dict[str, Floats]
    trial_values: Floats

    @property
    def iterations(self) -> int | None:
        """The number of steps up to `t`, or `None` where the problem has no dimension."""
        d = self.prediction.problem.dimension
        return int(whole_steps(np.array(self.t), d)) if d else None

    @property
    def _panels(self) -> int:  # type: ignore[override]
        return len(self.settings) + (len(self.settings) == 2) + 1

    @property
    def _name(self) -> str:
        return self.quantity.replace("_", " ")

    def _when(self, t: float) -> str:
        d = self.prediction.problem.dimension
        return f"t = {t:.6g}" + (f" ({whole_steps(np.array(t), d):.12g} steps)" if d else "")

    def _summary(self) -> str:
        low, high = np.array(list(self.bounds.values())).T
        best = np.array(list(self.settings.values()))
        counts = {"diverged": np.isinf(self.trial_values), "failed": np.isnan(self.trial_values)}
        bad = "".join(f", {mask.sum()} {word}" for word, mask in counts.items() if mask.any())
        names = np.array(list(self.settings))
        lines = [
            self.prediction._title().replace("Prediction", "Tuning", 1),
            f"The {best_of(self.quantity)} {self._name} is {self.value:.6g}, at "
            f"{self._when(self.t)}.",
            text.table({"setting": names, "best": best, "low": low, "high": high}),
            f"There were {len(self.trial_values)} trials{bad}.",
        ]
        if self.prediction.runs:
            lines.append(self.prediction._how())
        if self.quantity in ACCURACIES:
            return "\n".join(lines)
        if (self.trial_values < (1 - PASSED_OVER) * self.value).any():
            lines.append(
                "Some trials were lower, but they lie at the edge of stability, and would not "
                "survive rounding or real runs, or they had lucky runs."
            )
        values = getattr(self.prediction, self.quantity)
        if values.min() < (1 - NOTABLE_GAIN) * self.value:
            lines.append(
                f"The curve is lower before the end: {values.min():.6g}, at "
                f"{self._when(self.prediction.t[values.argmin()])}. Give a sequence of times to "
                "tune the stopping time too."
            )
        return "\n".join(lines)

    def _table(self) -> dict[str, Array]:
        order = np.argsort(costs_of(self.quantity, self.trial_values), kind="stable")
        columns = self.trials | {self.quantity: self.trial_values}
        return {name: values[order] for name, values in columns.items()}

    def _draw(self, axes: list["Axes"], label: str | None, style: dict[str, Any]) -> None:
        curve = getattr(self.prediction, self.quantity)
        # A trial on its way to infinity would flatten the valley.
        fair = self.trial_values[self.trial_values <= max(curve[self.prediction.t.argmin()], 0)]
        ceiling = HEADROOM * fair.max(initial=10 * self.value)
        ceiling = 1.0 if self.quantity in ACCURACIES else ceiling
        shown = np.where(np.abs(self.trial_values) <= ceiling, self.trial_values, np.nan)
        for panel, name in zip(axes, self.settings, strict=False):
            self._draw_slice(panel, name, shown, {"label": label, "marker": "."} | style)
        if len(self.settings) == 2:
            self._draw_map(axes[2], shown)
        curve_plots.draw(axes[-1:], self.prediction.t, {self.quantity: curve}, label, style)
        axes[-1].plot(self.t, self.value, "*", color=axes[-1].lines[-1].get_color(), markersize=10)

    def _draw_slice(self, panel: "Axes", name: str, shown: Floats, style: dict[str, Any]) -> None:
        others = [self.trials[key] == best for key, best in self.settings.items() if key != name]
        (on_slice,) = np.nonzero(np.all([np.ones(len(shown), bool), *others], axis=0))
        order = on_slice[np.argsort(self.trials[name][on_slice])]
        (line,) = panel.plot(self.trials[name][order], shown[order], **style)
        panel.plot(self.settings[name], self.value, "*", color=line.get_color(), markersize=10)
        off_scale = self.trials[name][order][np.isnan(shown[order])]
        top, colour = np.full(len(off_scale), 0.98), line.get_color()
        panel.plot(off_scale, top, "x", color=colour, transform=panel.get_xaxis_transform())
        panel.set(xlabel=plotting.literal(name), xscale=self._scale(name), ylabel=self._name)
        panel.set_yscale(self._value_scale)
        plotting.legend(panel)

    def _draw_map(self, panel: "Axes", shown: Floats) -> None:
        across, up = self.settings
        x, y, bad = self.trials[across], self.trials[up], np.isnan(shown)
        dots = panel.scatter(
            x[~bad], y[~bad], c=shown[~bad], norm=self._value_scale, cmap="viridis_r"
        )
        panel.plot(x[bad], y[bad], "x", color="0.6")
        panel.plot(*self.settings.values(), "k*", markersize=10)
        # An inset, so that the figure's Axes are still its panels.
        panel.figure.colorbar(dots, panel.inset_axes((1.03, 0, 0.05, 1)), label=self._name)
        panel.set(xlabel=plotting.literal(across), xscale=self._scale(across))
        panel.set(ylabel=plotting.literal(up), yscale=self._scale(up))

    @property
    def _value_scale(self) -> str:
        return "log" if self.value > 0 and self.quantity not in ACCURACIES else "linear"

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

    def _summary(self) -> str:
        curves = {"optimal": self.prediction} | self.rivals
        values = np.array([curve.excess_risk[-1] for curve in curves.values()])
        columns = {
            "schedule": np.array(list(curves)),
            "peak rate": np.array([curve.learning_rate.max() for curve in curves.values()]),
            "excess risk": values,
            "ratio": values / self.value,
        }
        batch, cap = self.prediction.batch_size, self.settings["max_rate"]
        title = (
            f"Optimal schedule to {self._when(self.t)} on {self.prediction.problem!r}"
            + in_batches_of(batch)
            + f", with momentum {self.settings.get('momentum')}" * ("momentum" in self.settings)
            + f", with γ ≤ {cap:.6g}" * (cap < np.inf)
        )
        how = [self.prediction._how()] if self.prediction.runs else []
        return "\n".join([title, text.table(columns), *how])

    def _table(self) -> dict[str, Array]:
        spline, sizes = self.rule._schedules()[0].function, self.prediction.batch_size
        if isinstance(sizes, np.ndarray):
            steps = np.arange(len(sizes))
            t = steps / (self.prediction.problem.dimension or 1)
            return {"iterations": steps, "t": t, "learning_rate": spline(t), "batch_size": sizes}
        t = np.union1d(spline.times, np.linspace(0, self.t, 101))
        return {"t": t, "learning_rate": spline(t)}

    def _draw(self, axes: list["Axes"], label: str | None, style: dict[str, Any]) -> None:
        looks = [(label or "optimal", self.prediction, style)]
        looks += [(name, curve, {"linewidth": 1}) for name, curve in self.rivals.items()]
        for name, curve, look in looks:
            panels = {"excess_risk": curve.excess_risk, "learning_rate": curve.learning_rate}
            curve_plots.draw(axes[:2], curve.t, panels, name, look)
            axes[2].plot(*rates_of(curve), **look)
        axes[2].set(xlabel="t = steps / d", ylabel="learning rate")


def rates_of(curve: Prediction) -> tuple[Floats, Floats]:
    """Evenly spaced times, and the rate at each, for a constant rate times a schedule."""
    t, core = np.linspace(0, curve.t[-1], 1001), curve.rule._core()
    assert isinstance(core, Constant)
    return t, core.gamma * Timetable(curve.rule, t[-1]).over(t)
