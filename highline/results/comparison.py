"""The results of holding a prediction against real SGD."""

import dataclasses
import math
from typing import Any

import numpy as np

from highline.base.arrays import Array, Booleans, Floats, Integers
from highline.results import curve_plots, plotting
from highline.results.base import Result
from highline.results.curves import Prediction, Simulation
from highline.results.fluctuations import Fluctuations
from highline.results.plotting import Canvas
from highline.results.text import Summary
from highline.results.views import InTime


class Comparison(InTime):
    """Whether a simulation's runs follow a prediction, and how sharp the test was.

    Attributes:
        agrees: Whether no disagreement was found. `verdict` also says if that means anything.
        deviation: For each quantity compared, its largest relative gap.
        gap: For each quantity, mean/prediction − 1 at each time. It is 0 where part of a step
            explains it: before the first step, and at a schedule's jump or zero.
        within: For each quantity, whether it passed at each time. Times that are each within the
            tolerance can still fail together, if they all lean one way.
        tolerance: For each quantity, how far the runs may be from where they are expected at any
            one time, as a difference of logarithms.
        notes: What may explain a disagreement, or weakens an agreement.
        prediction: The prediction.
        simulation: The simulation.
        fluctuations: The predicted spread and shift that the test used, or `None` if it used the
            runs' own spread.
        rtol: The coarsest resolution that counts as agreement.
    """

    agrees: bool
    deviation: dict[str, float]
    gap: dict[str, Floats]
    within: dict[str, Booleans]
    tolerance: dict[str, Floats]
    notes: tuple[str, ...]
    prediction: Prediction
    simulation: Simulation
    fluctuations: Fluctuations | None = None
    rtol: float = 0.1
    _: dataclasses.KW_ONLY
    _resolution: float
    _remedy: str

    _derived = "verdict", "resolution"

    def __bool__(self) -> bool:
        return self.agrees

    @property
    def resolution(self) -> float:
        """The least relative error that would have been caught 19 times in 20, wherever it was."""
        return self._resolution

    @property
    def verdict(self) -> str:
        """`"disagrees"`, `"agrees"`, or `"inconclusive"` if `resolution` is coarser than `rtol`."""
        if not self.agrees:
            return "disagrees"
        return "agrees" if self.resolution <= self.rtol else "inconclusive"

    def _finding(self) -> str:
        if not self.agrees:
            first = min(self.simulation.t[~ok].min(initial=np.inf) for ok in self.within.values())
            return f"The prediction DISAGREES with the runs, first at t = {first:.6g}."
        error = _error_text(self.resolution)
        if self.verdict == "agrees":
            return f"The prediction agrees: {error} would have been caught."
        return f"The test is inconclusive: {error} could have been missed, and {self._remedy}."

    def _summary(self) -> Summary:
        runs, t = self.simulation, self.simulation.t
        spread = "their own spread" if self.fluctuations is None else "the predicted spread"
        yield (
            f"{runs.runs} run{'s' * (runs.runs > 1)} of {runs.rule!r} at "
            f"d = {runs.problem.dimension} (seed {runs.seed}), tested with {spread}."
        )
        yield self._finding()
        worst = {name: int(np.argmax(np.abs(gap))) for name, gap in self.gap.items()}
        outside = [f"{(~ok).sum()} of {len(t)}" for ok in self.within.values()]
        yield {
            "quantity": list(worst),
            "largest gap": [_gap_text(self.gap[name][k]) for name, k in worst.items()],
            "at t": [t[k] for k in worst.values()],
            "times outside tolerance": outside,
        }
        yield from (f"Note: {note}" for note in self.notes)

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

    def _shown(self) -> tuple[Any, Any, int | None]:
        # A user's formula may give only the excess risk, and the runs must be drawn to match.
        return self.prediction, self.simulation, self.simulation.problem.dimension

    def _draw(self, canvas: Canvas) -> None:
        runs, axes = self.simulation, canvas.panels
        curves, shaded = runs._in(canvas), self.fluctuations is None
        curve_plots.draw(
            canvas.labelled(f"SGD, d = {runs.problem.dimension}"), runs.t, curves, shaded
        )
        colour, solid = axes[0].lines[-1].get_color(), {"color": "grey"}
        dashes = {"color": "black", "linestyle": "--", "linewidth": 1.0}
        over = canvas._replace(label=None, style=dashes | {"zorder": 3}, adds_test_rows=False)
        self.prediction._draw(over)
        plotting.explain(axes[0], "prediction", dashes)
        if self.fluctuations is not None:
            for panel, values in zip(axes, curves.values(), strict=True):
                assert values is not None
                curve_plots.outline(panel, canvas.clock.place(runs.t), values, colour)
            self.fluctuations._shade(canvas, colour)
        if runs.runs > 1:
            plotting.explain(axes[0], f"mean of {runs.runs} runs", solid)
            look = None if self.fluctuations is None else solid | curve_plots.OUTLINE
            plotting.explain(axes[0], "middle 90% of the runs", look)
        plotting.legend(axes[0])
        figure = axes[0].figure.figure
        if len(figure.axes) == len(axes) and not figure.get_suptitle():
            figure.suptitle("Real SGD against its prediction")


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

    _panels = 1

    def _summary(self) -> Summary:
        runs = self.comparisons[0].simulation
        trend = f"stray from the prediction as d^({self.exponent:.3f})"
        if np.isnan(self.exponent):
            trend = "diverge, or do not vary, so they have no exponent"
        yield f"{runs.runs} runs of {runs.rule!r} at each d (seed {self.seed}) {trend}."
        yield self._table()

    def _table(self) -> dict[str, Array]:
        return {
            "d": self.d,
            "deviation": self.deviation,
            "standard_error": self.standard_error,
            "agrees": np.array([comparison.agrees for comparison in self.comparisons]),
            "resolution": np.array([comparison.resolution for comparison in self.comparisons]),
        }

    def _draw(self, canvas: Canvas) -> None:
        (panel,) = canvas.panels
        panel.set(xlabel="dimension d", ylabel="mean of the largest |run − prediction|")
        if np.isnan(self.exponent):
            return
        label = canvas.labelled(f"slope {self.exponent:.2f}").label
        look: dict[str, Any] = {"marker": "o", "linestyle": "none"} | canvas.style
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


def _error_text(error: float) -> str:
    """Rounded up to two digits, so that it never claims too much."""
    if error > 1e6:
        return "an error of any size"
    unit = 10.0 ** (math.floor(math.log10(max(error, 1e-12))) - 1)
    error = math.ceil(error / unit) * unit
    return f"an error of {100 * error:.3g}%" if error < 2 else f"a factor of {1 + error:.3g}"
