"""Choosing what a plot of curves shows: which quantities, and against which clock."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from highline.base import checks
from highline.results import plotting
from highline.results.base import Result
from highline.results.batches import Batches
from highline.results.curve_plots import IN_T, Clock, View
from highline.results.times import whole_steps

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

CLOCKS = "t", "iterations", "samples"


class InTime(Result):
    """A result that is drawn as curves in time. A subclass gives `_shown` and `_draw_view`."""

    def _shown(self) -> tuple[Any, Any, int | None]:
        """The curves that set the usual panels, those that set the clock, and the dimension."""
        raise NotImplementedError

    def _draw_view(
        self, axes: list["Axes"], view: View, label: str | None, style: dict[str, Any]
    ) -> None:
        raise NotImplementedError

    def plot(
        self,
        axes: Any = None,
        *,
        quantities: str | Sequence[str] | None = None,
        x: str = "t",
        label: str | None = None,
        latex: bool = False,
        **style: Any,
    ) -> "Figure":
        """Draw one quantity in each panel, and return the figure.

        Args:
            axes: One Axes for each panel. Pass `figure.axes` to lay one result over another.
            quantities: The names of one or several curves, such as `"excess_risk"` or
                `"test_accuracy"`, or of `.statistics`. The default is the risk and the learning
                rate, or the risk alone on a single Axes.
            x: `"t"`, or for a problem with a dimension, `"iterations"` or `"samples"`.
            label: The legend entry, shown exactly as written.
            latex: Whether to typeset the parts of `label` between dollar signs as mathematics.
            **style: Passed to matplotlib, as in `color="black"`.
        """
        return plotting.figure_of(self._plot(axes, quantities, x, label, latex, style)[0][0])

    def _plot(
        self, axes: Any, quantities: Any, x: str, label: Any, latex: bool, style: dict[str, Any]
    ) -> tuple[list["Axes"], View]:
        usual, run, d = self._shown()
        if quantities is None:
            alone = axes is not None and np.size(np.array(axes, dtype=object)) == 1
            names = usual._usual_panels()[: 1 if alone else None]
        else:
            listed = quantities if isinstance(quantities, list | tuple) else [quantities]
            offered = (*run._given(), *run.statistics)
            names = tuple(checks.choice("quantities", name, offered) for name in listed or [None])
            if len(set(names)) < len(names):
                raise ValueError(f"quantities must not repeat a name, but got {quantities!r}")
        view = View(names, _clock(x, run, d), adds_test_risk=quantities is None)
        label, panels = plotting.label_of(label, latex), plotting.panels(axes, len(names))
        self._draw_view(panels, view, label, plotting.spelled_out(style))
        return panels, view


def _clock(x: str, run: Any, d: int | None) -> Clock:
    if checks.choice("x", x, CLOCKS) == "t":
        return IN_T
    if not d:
        raise ValueError(
            f"x={x!r} needs a problem with a dimension, such as problem.at_dimension(1000)"
        )
    if x == "iterations":
        return Clock(x, lambda t: whole_steps(t, d))
    batches = Batches(run.batch_size, run.problem, run.shuffle)
    return Clock(x, lambda t: batches.used(whole_steps(t, d)))
