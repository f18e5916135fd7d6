"""Choosing what a plot of curves shows: which quantities, and against which clock."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from highline.base import checks
from highline.results import curve_plots, plotting
from highline.results.base import Result
from highline.results.batches import Batches
from highline.results.plotting import IN_T, Clock
from highline.results.times import whole_steps

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CLOCKS = "t", "iterations", "samples"


class InTime(Result):
    """A result that is drawn as curves in time."""

    def _shown(self) -> tuple[Any, Any, int | None]:
        """The curves that set the usual panels, those that set the clock, and the dimension."""
        raise NotImplementedError

    def plot(
        self,
        axes: Any = None,
        *,
        quantities: str | Sequence[str] | None = None,
        x: str = "t",
        label: str | None = None,
        latex: bool = False,
        asymptotes: Any = None,
        **style: Any,
    ) -> "Figure":
        """Draw one quantity in each panel, and return the figure.

        Args:
            axes: One Axes for each panel. Pass `figure.axes` to lay one result over another.
            quantities: The names of one or several curves, such as `"excess_risk"` or
                `"test_accuracy"`, or of `.statistics`. `"overlaps"` and `"second_layer"` draw each
                entry, for the first run. The default is the risk, and then the accuracy, the
                overlaps or the learning rate. A single Axes gets the risk alone.
            x: `"t"`, or for a problem with a dimension, `"iterations"` or `"samples"`.
            label: The legend entry, shown exactly as written.
            latex: Whether to typeset the parts of `label` between dollar signs as mathematics.
            asymptotes: What `asymptotics` returned, to draw as dashed lines.
            **style: Passed to matplotlib, as in `color="black"`.
        """
        usual, run, d = self._shown()
        if quantities is None:
            names = usual._usual_panels()[: 1 if plotting.count_of(axes) == 1 else None]
        else:
            listed = quantities if isinstance(quantities, list | tuple) else [quantities]
            offered = (*run._given(), *run._given(curve_plots.ENTRYWISE), *run.statistics)
            names = tuple(checks.choice("quantities", name, offered) for name in listed or [None])
            if len(set(names)) < len(names):
                raise ValueError(f"quantities must not repeat a name, but got {quantities!r}")
        clock = _clock(x, run, d)
        canvas = plotting.canvas_of(axes, len(names), label, latex, style)
        canvas = canvas._replace(clock=clock, quantities=names, adds_test_rows=quantities is None)
        self._draw(canvas)
        if asymptotes is not None:
            curve_plots.draw_asymptotes(canvas, usual, asymptotes)
        return canvas.panels[0].figure.figure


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
