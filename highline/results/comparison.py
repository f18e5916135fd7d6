"""The results of holding a prediction against real SGD."""

from typing import TYPE_CHECKING, Any

import numpy as np

from highline.arrays import Array, Booleans, Floats, Integers
from highline.results import curve_plots, plotting, text
from highline.results.base import Result
from highline.results.curves import Prediction, Simulation

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Comparison(Result):
    """Whether the mean of a simulation's runs follows a prediction.

    Attributes:
        agrees: Whether every gap is within its tolerance.
        deviation: For each quantity compared, its largest relative gap.
        gap: For each quantity, mean/prediction − 1 at each time. It is 0 where part of a step
            explains it: before the first step, and at a schedule's jump or zero.
        within: For each quantity, whether the gap is within its tolerance at each time.
        tolerance: For each quantity, the largest |log(mean/prediction)| allowed at each time.
        notes: What may explain a disagreement, or weakens an agreement.
        prediction: The prediction.
        simulation: The simulation.
    """

    agrees: bool
    deviation: dict[str, float]
    gap: dict[str, Floats]
    within: dict[str, Booleans]
    tolerance: dict[str, Floats]
    notes: tuple[str, ...]
    prediction: Prediction
    simulation: Simulation

    _shapes = "simulation.t prediction.t gap within tolerance: time"

    def __bool__(self) -> bool:
        return self.agrees

    def _summary(self) -> str:
        runs, t = self.simulation, self.simulation.t
        verdict = "agrees with" if self.agrees else "DISAGREES with"
        worst = {name: int(np.argmax(np.abs(gap))) for name, gap in self.gap.items()}
        columns = {
            "quantity": list(worst),
            "largest gap": [_gap_text(self.gap[name][k]) for name, k in worst.items()],
            "at t": [t[k] for k in worst.values()],
            "times outside tolerance": [
                f"{(~ok).sum()} of {len(t)}" for ok in self.within.values()
            ],
        }
        title = (
            f"The mean of {runs.runs} runs of {runs.rule!r} at d = {runs.problem.dimension} "
            f"(seed {runs.seed}) {verdict} the prediction."
        )
        table = text.table({name: np.array(values) for name, values in columns.items()})
        return "\n".join([title, table, *(f"Note: {note}" for note in self.notes)])

    def _table(self) -> dict[str, Array]:
        columns: dict[str, Array] = {"t": self.simulation.t}
        for name in self.gap:
            with np.errstate(over="ignore"):
                mean = getattr(self.simulation, name).mean(axis=0)
            columns |= {
                f"{name}_predicted": getattr(self.prediction, name),
                f"{name}_mean": mean,
                f"{name}_gap": self.gap[name],
                f"{name}_tolerance": self.tolerance[name],
                f"{name}_within": self.within[name].astype(int),
            }
        return columns

    def _draw(self, axes: list["Axes"], label: str | None, style: dict[str, Any]) -> None:
        runs = self.simulation
        label = f"SGD, d = {runs.problem.dimension}" if label is None else label
        # A user's formula may give only the excess risk, and the runs must be drawn to match.
        names = self.prediction._panel_curves()
        curve_plots.draw(axes, runs.t, {name: getattr(runs, name) for name in names}, label, style)
        named = "prediction" in axes[0].get_legend_handles_labels()[1]
        dashes = {"color": "black", "linestyle": "--", "linewidth": 1.0, "zorder": 3}
        self.prediction._draw(axes, None if named else "prediction", dashes)


class Concentration(Result):
    """How fast single runs approach their prediction as d grows.

    Attributes:
        d: The dimensions.
        deviation: At each, the mean over runs of the largest |run − prediction| in the risk.
        standard_error: The standard error of each deviation.
        exponent: The slope of log(deviation) against log(d). Theory says −1/2.
        comparisons: At each dimension, the comparison with that finite problem's own prediction.
        seed: The seed that repeats this result.
    """

    d: Integers
    deviation: Floats
    standard_error: Floats
    exponent: float
    comparisons: tuple[Comparison, ...]
    seed: int

    _shapes = "d deviation standard_error comparisons: size"
    _panels = 1

    def _summary(self) -> str:
        runs = self.comparisons[0].simulation
        trend = f"approach the prediction as d^({self.exponent:.3f})"
        if np.isnan(self.exponent):
            trend = "diverge, or do not vary, so they have no exponent"
        title = f"{runs.runs} runs of {runs.rule!r} at each d (seed {self.seed}) {trend}."
        return f"{title}\n{text.table(self._table(), most_rows=20)}"

    def _table(self) -> dict[str, Array]:
        return {
            "d": self.d,
            "deviation": self.deviation,
            "standard_error": self.standard_error,
            "agrees": np.array([comparison.agrees for comparison in self.comparisons]),
        }

    def _draw(self, axes: list["Axes"], label: str | None, style: dict[str, Any]) -> None:
        (panel,) = axes
        panel.set(xlabel="dimension d", ylabel="mean of the largest |run − prediction|")
        if np.isnan(self.exponent):
            return
        label = f"slope {self.exponent:.2f}" if label is None else label
        look: dict[str, Any] = {"marker": "o", "linestyle": "none"} | style
        bars = panel.errorbar(self.d, self.deviation, self.standard_error, label=label, **look)
        fitted = self.d**self.exponent
        fitted *= np.exp(np.mean(np.log(self.deviation / fitted)))
        panel.loglog(self.d, fitted, color=bars.lines[0].get_color(), linewidth=1.0)
        # In base 10, a short range of d gets labels on its minor ticks, and they collide.
        if panel.dataLim.x1 < 100 * panel.dataLim.x0:
            panel.set_xscale("log", base=2)
        if panel.dataLim.x1 < 4 * panel.dataLim.x0:
            ends = panel.dataLim.intervalx
            panel.set_xticks(ends, [f"{end:.0f}" for end in ends])
        plotting.legend(panel)


def _gap_text(gap: float) -> str:
    """A percentage, or the ratio itself where that would run to thousands."""
    return f"×{1 + gap:.3g}" if gap >= 9 else f"{round(100 * gap, 8) + 0.0:+.3g}%"
