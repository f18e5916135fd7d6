"""Exponents over the (β, δ) plane."""

from collections.abc import Callable
from typing import Any

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.base.arrays import Array, Floats, Strings
from highline.base.frozen import brief
from highline.problem.problem import Problem
from highline.results import phase_plots, plotting
from highline.results.base import Result
from highline.results.plotting import Canvas
from highline.results.text import Summary

INFINITE_RISK, DIVERGED, FAILED = "infinite initial risk", "diverged", "failed"
QUANTITIES = ("excess_risk", "learning_rate")


class PhaseDiagram(Result):
    """Measured and theoretical exponents, in arrays of shape (len(beta), len(delta)).

    `plot` takes two Axes for the measured exponents, and then one for each gap to a known theory.
    Its style goes to `pcolormesh` in the first two, as in `cmap="magma"`.

    Attributes:
        beta: The values of β.
        delta: The values of δ.
        excess_risk_exponent: The slope of the solved excess risk at `t_max`, in log–log axes.
        learning_rate_exponent: The same for γ.
        theory_excess_risk_exponent: The exponent from `asymptotics`, or NaN where none is known.
        theory_learning_rate_exponent: The same for γ.
        phase: The phase from `asymptotics`. Where a measured exponent is NaN, it is
            `"infinite initial risk"` (β + δ ≥ 2), `"diverged"` or `"failed"`.
        failures: (row, column, reason) for each cell that diverged or failed.
        rule: The rule, or the function that gave each cell's rule.
        noise_std: ω.
        t_max: The time at which slopes were taken.
        rtol: The relative accuracy of the curves.
        batch_size: How many samples each step averages.
        problem: The law whose loss and start each cell took, if it was not least squares.
    """

    beta: Floats
    delta: Floats
    excess_risk_exponent: Floats
    learning_rate_exponent: Floats
    theory_excess_risk_exponent: Floats
    theory_learning_rate_exponent: Floats
    phase: Strings
    failures: tuple[tuple[int, int, str], ...]
    rule: Rule | Callable[[Problem], Rule]
    noise_std: float
    t_max: float
    rtol: float
    batch_size: int = 1
    problem: Problem | None = None

    @property
    def _with_theory(self) -> list[str]:
        return [quantity for quantity in QUANTITIES if np.isfinite(self._gap(quantity)).any()]

    def _panel_count(self, axes: Any) -> int:
        # Four will always do, so that a script need not know whether there is a theory.
        return 4 if plotting.count_of(axes) == 4 else 2 + len(self._with_theory)

    def _measured(self, quantity: str) -> Floats:
        return np.asarray(getattr(self, f"{quantity}_exponent"))

    def _gap(self, quantity: str) -> Floats:
        return np.asarray(self._measured(quantity) - getattr(self, f"theory_{quantity}_exponent"))

    def _trouble(self, phase: str) -> str:
        """A sentence on the cells that diverged, or on those that failed, if there are any."""
        found = [(i, j, reason) for i, j, reason in self.failures if self.phase[i, j] == phase]
        if not found:
            return ""
        i, j, reason = found[0]
        return (
            f"{len(found)} of {self.phase.size} cells {phase}, the first at beta = "
            f"{self.beta[i]:.6g}, delta = {self.delta[j]:.6g}: {reason}"
        )

    def _summary(self) -> Summary:
        phases = list(dict.fromkeys(self.phase.ravel().tolist()))
        masks = [self.phase == phase for phase in phases]
        columns: dict[str, list[Any]] = {"phase": phases, "cells": [mask.sum() for mask in masks]}
        for name, quantity in zip(("risk", "rate"), QUANTITIES, strict=True):
            measured, gap = self._measured(quantity), self._gap(quantity)
            columns[f"{name} exponent"] = [_span(measured[mask]) for mask in masks]
            columns[f"{name} - theory"] = [_span(gap[mask]) for mask in masks]
        batches = f" and batch_size={self.batch_size}" if self.batch_size > 1 else ""
        batches += f", on {self.problem.loss!r}" if self.problem else ""
        yield (
            f"Phase diagram of {brief(self.rule)} with noise_std={self.noise_std:g}{batches}: "
            f"slopes at t = {self.t_max:g} in {len(self.beta)} × {len(self.delta)} cells"
        )
        yield from (columns, self._trouble(DIVERGED), self._trouble(FAILED))

    def _table(self) -> dict[str, Array]:
        reason = np.full(self.phase.shape, "", dtype=object)
        for i, j, message in self.failures:
            reason[i, j] = message
        names = [f"{kind}{name}_exponent" for kind in ("", "theory_") for name in QUANTITIES]
        columns = {name: getattr(self, name) for name in (*names, "phase")}
        return {"beta": self.beta[:, None], "delta": self.delta, **columns, "reason": reason}

    def _draw(self, canvas: Canvas) -> None:
        axes, label, count = canvas.panels, canvas.label, 2 + len(self._with_theory)
        marked = {name: self.phase == name for name in (INFINITE_RISK, DIVERGED, FAILED)}
        plane = phase_plots.Plane(self.beta, self.delta, marked)
        for panel, quantity in zip(axes, QUANTITIES, strict=False):
            name = quantity.replace("_", " ")
            plane.draw_exponent(panel, self._measured(quantity), self.t_max, canvas.style)
            panel.set_title(name if label is None else f"{label}: {name}")
        for panel, quantity in zip(axes[2:count], self._with_theory, strict=True):
            plane.draw_gap(panel, self._gap(quantity))
            panel.set_title(f"{quantity.replace('_', ' ')}, gap to theory")
        for spare in axes[count:]:
            spare.set_axis_off()
        plane.legend(axes[2 if count == 4 else 0])


def _span(values: Floats) -> str:
    known = values[~np.isnan(values)].round(3) + 0.0
    if not len(known):
        return "-"
    low, high = known.min(), known.max()
    return f"{low:.3f}" if low == high else f"{low:.3f} to {high:.3f}"
