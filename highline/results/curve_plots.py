"""Drawing curves in time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from highline.base.arrays import Array, Floats
from highline.results import plotting
from highline.results.plotting import Canvas, Panel
from highline.results.times import GRID_POINTS, LONGEST_LINEAR, PHASE_POINTS

# These have a row, and get a line, for each entry.
ENTRYWISE = "overlaps", "second_layer"
BAND = (0.05, 0.95)
OUTLINE: dict[str, Any] = {"linestyle": ":", "linewidth": 0.9}
# Values that span more than this ratio get a logarithmic axis.
LONGEST_LINEAR_RATIO = 20.0
# matplotlib's ticks overflow on an axis that reaches much further.
LARGEST_DRAWN = 1e200
# On a fine grid, a rate this far below its neighbour is a schedule's zero, rounded.
ROUNDED_ZERO = 1e-12


def drawable(values: Floats) -> Floats:
    return np.where(np.abs(values) <= LARGEST_DRAWN, values, np.nan)


def draw(
    canvas: Canvas, t: Array, curves: Mapping[str, Floats | None], shaded: bool = True
) -> None:
    """One curve a panel. Several runs are drawn as their mean, in a band that holds 90% of them."""
    order = np.argsort(t, kind="stable")
    t, x = t[order], canvas.clock.place(t[order])
    # A grid of iterations can be logarithmic although its times are short.
    long = t.max() > LONGEST_LINEAR or (len(t) >= PHASE_POINTS and np.median(t) < t.max() / 100)
    # A line through one point is invisible.
    look: dict[str, Any] = {"marker": "o"} if t[0] == t[-1] else {}
    for panel, (name, values) in zip(canvas.panels, curves.items(), strict=False):
        panel.set(xlabel=canvas.clock.label, ylabel=plotting.literal(name.replace("_", " ")))
        if values is None:
            continue
        runs = drawable(np.atleast_2d(values)[:, order])
        if long:
            panel.set_xscale("log", nonpositive="mask")
        if name in ENTRYWISE:
            style = look | canvas.style
            style["color"] = canvas.line(panel, x, runs[0], **look)
            panel.plot(x, runs[1:].T, **style)
            continue
        if name == "learning_rate" and len(t) >= GRID_POINTS:
            runs = _with_zeros(runs)
        colour = canvas.line(panel, x, runs.mean(axis=0), **look)
        # A warm-up or a decay to 0 has its usual shape only on linear axes.
        linear = name == "learning_rate" and not long and (runs == 0).any()
        positive = runs[(runs > 0) & (not linear)]
        if len(positive) and positive.max() > LONGEST_LINEAR_RATIO * np.quantile(positive, 0.02):
            panel.set_yscale("log", nonpositive="mask")
        if len(runs) > 1 and shaded:
            low, high = np.quantile(runs, BAND, axis=0)
            shade(panel, x, low, high, colour)
    plotting.legend(canvas.panels[0 if canvas.panels[0].lines else -1])


def shade(panel: Panel, t: Floats, low: Floats, high: Floats, colour: Any) -> None:
    """A band, which lies under the lines."""
    t, low, high = np.array([t, low, high])[:, np.argsort(t, kind="stable")]
    # A corner at 0 would tear the band's outline on a logarithmic axis.
    shown = (low > 0) | (panel.get_yscale() == "linear")
    shown &= ((t > 0) | (panel.get_xscale() == "linear")) & (high <= LARGEST_DRAWN)
    high = np.minimum(high, LARGEST_DRAWN)
    panel.fill_between(t, low, high, shown, color=colour, alpha=plotting.SHADE, linewidth=0)


def outline(panel: Panel, t: Floats, runs: Floats, colour: Any) -> None:
    """The edges of the band that holds 90% of the runs, to hold against a shaded one."""
    order = np.argsort(t, kind="stable")
    if len(runs) > 1:
        # Unlike the usual quantiles, these are not biased inward for a few runs.
        edges = np.quantile(drawable(runs)[:, order], BAND, axis=0, method="weibull")
        panel.plot(t[order], edges.T, color=colour, **OUTLINE)


def _with_zeros(rates: Floats) -> Floats:
    beside = np.pad(rates, ((0, 0), (1, 1)))
    return np.where(rates < ROUNDED_ZERO * np.fmax(beside[:, :-2], beside[:, 2:]), 0.0, rates)


def draw_asymptotes(canvas: Canvas, curve: Any, laws: Any) -> None:
    """Dash each law that is known over the curve that was drawn last, in that curve's colour."""
    from matplotlib.lines import Line2D

    if not hasattr(laws, "_line_over"):
        raise TypeError(
            f"asymptotes must be what asymptotics(problem, rule) returned, but got {laws!r}"
        )
    for panel, (name, values) in zip(canvas.panels, curve._in(canvas).items(), strict=True):
        if values is None:
            continue
        t, law = laws._line_over(name, curve.t, np.atleast_2d(drawable(values)).mean(axis=0))
        if len(t):
            look: Any = {"color": panel.lines[-1].get_color(), "linestyle": "--", "linewidth": 0.9}
            # Added, not plotted: a law is far off at early times, and must not stretch the axes.
            panel.add_artist(Line2D(canvas.clock.place(t), drawable(law), **look))
