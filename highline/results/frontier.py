"""The least risk for each amount of compute, and the model size that reaches it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.base.arrays import Array, Floats, Integers
from highline.base.frozen import brief
from highline.problem.problem import Problem
from highline.results import plotting
from highline.results.base import Result
from highline.results.batches import in_batches_of
from highline.results.plotting import Canvas
from highline.results.text import Summary

# A plot shows the curves up to this factor beyond the frontier's compute and risk.
MARGIN = 10.0


class Frontier(Result):
    """A compute-optimal frontier, with one point for each size that is ever the best.

    `plot` takes two Axes: for the curves under their frontier, and for the best size.

    Attributes:
        compute: Iterations × batch size × d, amid the range in which that size is the best.
        d: The sizes, in increasing order.
        risk: The risk there, less that of the label noise. It includes what the model cannot fit.
        risk_exponent: The slope of the risk against the compute in log–log axes, at the largest d.
            It is NaN if the sizes near that one do not overtake each other, or if it needs runs.
        dimension_exponent: The same for d.
        phase: The phase of SGD at a constant rate, whatever the rule was: `"Ia"`, `"Ib"`, `"Ic"`,
            `"II"`, `"III"`, `"IVa"` or `"IVb"`. It is `None` unless the family is a scaling law
            with random features and no label noise.
        theory_risk_exponent: The limit of `risk_exponent` in that phase, or `None`.
        theory_dimension_exponent: The same for d.
        curve_d: The size at each point of the solved curves, which are listed one after another.
        curve_compute: The compute at each.
        curve_risk: The risk at each.
        problem: The problem of the largest size.
        rule: The rule, or the function that gave each size's rule.
        batch_size: How many samples each step averages.
        standard_error: That of each `risk` that is a mean of real runs, and 0 for the others. It is
            `None` if there are none. The curves are always the equations'.
    """

    compute: Floats
    d: Integers
    risk: Floats
    risk_exponent: float
    dimension_exponent: float
    phase: str | None
    theory_risk_exponent: float | None
    theory_dimension_exponent: float | None
    curve_d: Integers
    curve_compute: Floats
    curve_risk: Floats
    problem: Problem
    rule: Rule | Callable[[Problem], Rule]
    batch_size: int
    standard_error: Floats | None = None

    @property
    def iterations(self) -> Floats:
        """The number of steps at each point of the frontier."""
        return np.asarray(np.round(self.compute / self.d / self.batch_size))

    def _summary(self) -> Summary:
        batches = in_batches_of(self.batch_size)
        yield f"Compute-optimal frontier of {brief(self.rule)} up to {self.problem!r}{batches}"
        yield self._table()
        slopes = {f"at d = {self.d[-1]:.6g}": (self.risk_exponent, self.dimension_exponent)}
        if self.theory_risk_exponent is not None and self.theory_dimension_exponent is not None:
            name = f"constant-rate SGD in theory (phase {self.phase})"
            slopes[name] = self.theory_risk_exponent, self.theory_dimension_exponent
        columns = {name: [f"{x:.3f}" for x in pair] for name, pair in slopes.items()}
        yield {"exponent in compute": ["risk", "d"]} | columns

    def _table(self) -> dict[str, Array]:
        columns = {"d": self.d, "iterations": self.iterations, "compute": self.compute}
        errors = {} if self.standard_error is None else {"standard_error": self.standard_error}
        return columns | {"risk": self.risk} | errors

    def _draw(self, canvas: Canvas) -> None:
        (curves, sizes), x = canvas.panels, self.compute[[0, -1]]
        colour = canvas.line(curves, self.compute, self.risk, marker="o", markersize=3)
        canvas.line(sizes, self.compute, self.d, marker="o", markersize=3, color=colour)
        shown = (x[0] / MARGIN**2 < self.curve_compute) & (self.curve_compute < x[-1] * MARGIN)
        faint: dict[str, Any] = {"color": colour, "alpha": 0.35, "linewidth": 0.7, "zorder": 1}
        for d in np.unique(self.curve_d):
            own = shown & (self.curve_d == d)
            curves.plot(self.curve_compute[own], self.curve_risk[own], **faint)
        for panel, values, name, slope in (
            (curves, self.risk, "risk", self.risk_exponent),
            (sizes, self.d, "best d", self.dimension_exponent),
        ):
            if not math.isnan(slope):
                y = values[-1] * (x / x[-1]) ** slope
                panel.plot(x, y, "--", color=colour, linewidth=0.9, label=f"slope {slope:.3f}")
            panel.set(xscale="log", yscale="log", xlabel="compute", ylabel=name)
            plotting.legend(panel)
