"""The plane and the plots of curves, in Bokeh."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from bokeh import events, models, palettes, plotting

import highline as hl
from highline.base.arrays import Floats
from highline.explorer.plane import BETA, DELTA, Plane
from highline.explorer.texts import BAND, CURVES, FINITE, INK, LAW, MOST_RUNS_DRAWN, RUN, Stroke
from highline.explorer.work import Curve

GREY, FAINT = "#5b6773", "#e9edf1"
# A diverging curve leaves the plot at this many times its first value.
HIGHEST_RISE = 1e4
# Axes stay between this and its inverse. A curve that passes it is diverging.
LARGEST_SHOWN = 1e40
_AXIS = {
    "axis_label_text_font_style": "normal",
    "axis_label_text_font_size": "14px",
    "axis_label_text_color": INK,
    "major_label_text_font_size": "13px",
    "major_label_text_color": GREY,
    "axis_line_color": GREY,
    "major_tick_line_color": GREY,
    "major_tick_in": 0,
    "minor_tick_line_color": None,
}
# Over less than two decades, Bokeh's own ticks are evenly spaced numbers, which crowd at one end.
_LOG_TICKS = """
const {start, end} = cb_data, low = Math.log10(start), high = Math.log10(end), decades = high - low
if (!(decades > 0 && decades < Infinity)) return []
const multiples = (from, to, least) => {
  const unit = 10 ** Math.floor(Math.log10(least))
  const step = unit * [1, 2, 5, 10].find(digit => digit * unit >= least)
  const first = Math.ceil(from / step), length = Math.floor(to / step) - first + 1
  return Array.from({length}, (_, k) => (first + k) * step)
}
if (end < 5 * start) return multiples(start, end, (end - start) / 5)
const room = most / decades  // for ticks in each decade
const digits = room < 2 ? [1] : room < 3 ? [1, 3] : room < 6 ? [1, 2, 5] : [1, 2, 3, 5, 7]
return multiples(Math.floor(low), Math.ceil(high), Math.max(1, 1 / room))
  .flatMap(power => digits.map(digit => Number(`${digit}e${power}`)))
  .filter(tick => start <= tick && tick <= end)"""
_LOG_LABEL = """
const x = Number(tick.toPrecision(12))
return 1e-3 <= x && x < 1e4 ? `${x}` : x.toExponential().replace("+", "").replace("-", "−")"""
# The image runs on under the grey triangle, where there is no exponent.
_EXPONENT = "return special_vars.x + special_vars.y < 2 ? value.toFixed(3) : 'none'"

Line = tuple[Floats, Floats, Stroke]


def _figure(name: str, x_label: str, y_label: str, **options: Any) -> Any:
    figure = plotting.figure(
        name=name, sizing_mode="stretch_both", outline_line_color=None, min_border=8, **options
    )
    figure.xaxis.axis_label, figure.yaxis.axis_label = x_label, y_label
    for axis in figure.axis:
        axis.update(**_AXIS)
    figure.grid.grid_line_color, figure.toolbar.logo = FAINT, None
    return figure


def _source(*columns: str) -> Any:
    return models.ColumnDataSource({name: [] for name in columns}, syncable=False)


def _columns(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, list[Any]]:
    return {name: [row[k] for row in rows] for k, name in enumerate(names)}


class PlaneFigure:
    """`choose(beta, delta)` is called with the place of a click."""

    def __init__(self, choose: Callable[[float, float], None]) -> None:
        self.figure = figure = _figure(
            "plane",
            "δ, the exponent of the initial error",
            "β, the exponent of the spectrum",
            x_range=(0, DELTA),
            y_range=(0, BETA),
            tools="",
            toolbar_location=None,
            background_fill_color="#aab2bb",
        )
        figure.grid.visible = False
        self._image, self._lines = _source("image"), _source("xs", "ys")
        self._regions, self._points = _source("text", "x", "y"), _source("x", "y", "colour", "size")
        self._colours = models.LinearColorMapper(palettes.Viridis256, nan_color=(0, 0, 0, 0))
        image = figure.image(
            "image", 0, 0, DELTA, BETA, source=self._image, color_mapper=self._colours
        )
        figure.multi_line("xs", "ys", source=self._lines, color="white", width=2.5)
        figure.patch([2 - BETA, 2, 2], [BETA, BETA, 0], color=FAINT)
        words = {"text_align": "center", "text_baseline": "middle", "text_font_size": "13px"}
        figure.text([1.68], [0.8], ["infinite\ninitial\nrisk"], text_color=GREY, **words)
        box = {"background_fill_color": INK, "background_fill_alpha": 0.55, "border_radius": 4}
        figure.text(source=self._regions, text_color="white", padding=4, **box, **words)
        figure.scatter(
            source=self._points, size="size", fill_color="colour", line_color="white", line_width=2
        )
        bar = models.ColorBar(color_mapper=self._colours, width=12, padding=4)
        bar.update(major_label_text_font_size="13px", major_label_text_color=GREY)
        figure.add_layout(bar, "right")
        tips = [("β, δ", "$y{0.00}, $x{0.00}"), ("exponent", "@image{custom}")]
        formatters = {"@image": models.CustomJSHover(code=_EXPONENT)}
        figure.add_tools(models.HoverTool(renderers=[image], tooltips=tips, formatters=formatters))

        def tapped(event: Any) -> None:
            if event.x is not None and 0 <= event.x <= DELTA and 0 <= event.y <= BETA:
                choose(round(event.y, 2), round(event.x, 2))

        for kind in events.Tap, events.DoubleTap:  # Bokeh calls any quick second click a double.
            figure.on_event(kind, tapped)

    def show(self, plane: Plane | None, quantity: str) -> None:
        values = plane.exponents[quantity] if plane else np.full((1, 1), np.nan)
        known = values[np.isfinite(values)]
        # Ends in quarters hold still while the picture is refined. Growth is all one colour.
        self._colours.update(low=min(math.floor(4 * known.min(initial=0) + 0.1) / 4, -0.25), high=0)
        self._image.data = {"image": [values.astype(np.float32)]}
        lines, regions = (plane.boundaries, plane.regions) if plane else ((), ())
        self._lines.data = {"xs": [xy[:, 0] for xy in lines], "ys": [xy[:, 1] for xy in lines]}
        labels = [(name.replace(" ", "\n").replace("-", "-\n"), x, y) for name, x, y in regions]
        self._regions.data = _columns(("text", "x", "y"), labels)

    def mark(self, points: Sequence[tuple[float, float]]) -> None:
        """Mark the (β, δ) of the curve and each pin. Marks in one place are rings around it."""
        marks = [
            (delta, beta, CURVES[k].colour, 14 + 10 * points[:k].count((beta, delta)))
            for k, (beta, delta) in enumerate(points)
        ]
        self._points.data = _columns(("x", "y", "colour", "size"), marks[::-1])


class TimeFigure:
    """Lines over a band, in log–log axes. Stacked figures share `times`, the horizontal range."""

    def __init__(self, name: str, x_label: str, y_label: str, times: Any, **options: Any) -> None:
        self.figure = figure = _figure(
            name,
            x_label,
            y_label,
            x_axis_type="log",
            y_axis_type="log",
            x_range=times,
            tools="box_zoom,reset,save",
            min_border_left=80,
            min_border_right=20,
            **options,
        )
        for axis, most in (figure.xaxis, 8), (figure.yaxis, 5):
            axis.ticker = models.CustomJSTicker(args={"most": most}, major_code=_LOG_TICKS)
            axis.formatter = models.CustomJSTickFormatter(code=_LOG_LABEL)
            axis.major_label_policy = models.NoOverlap(min_distance=most - 3)
        if not x_label:
            figure.xaxis.major_label_text_font_size = "0px"
        figure.toolbar.autohide, figure.toolbar_inner = True, True
        self._band, self._lines = _source("x", "y1", "y2"), _source("xs", "ys", *Stroke._fields)
        figure.varea(source=self._band, color=BAND.colour, alpha=BAND.alpha)
        figure.multi_line(
            source=self._lines, color="colour", width="width", alpha="alpha", line_dash="dash"
        )

    def draw(self, lines: list[Line], band: Floats) -> None:
        self._band.data = dict(zip(("x", "y1", "y2"), band, strict=True))
        rows = [(xs, ys, *stroke) for xs, ys, stroke in lines]
        self._lines.data = _columns(("xs", "ys", *Stroke._fields), rows)


class Plots:
    """The quantities of the curve, the pins and the runs, one above another."""

    def __init__(self) -> None:
        self._times = times = models.Range1d(0.01, 1e6)
        self._quantities = {
            name: TimeFigure(name, x_label, name.replace("_", " "), times, y_range=(0.1, 1))
            for name, x_label in (("excess_risk", ""), ("learning_rate", "t = steps / d"))
        }
        # The runs over their prediction. Across decades of risk, the band is too thin to see.
        self._ratio = TimeFigure("ratio", "", "runs ÷ pred.", times)
        self.figures = [each.figure for each in (*self._quantities.values(), self._ratio)]

    def show(self, curves: Sequence[Curve], comparison: hl.Comparison | None) -> None:
        """Draw the curve, which is the first of `curves`, then the pins, and then the runs."""
        found = [(c.prediction, s) for c, s in zip(curves, CURVES, strict=False) if c.prediction]
        times = [each.t for each, _ in found]
        times += [] if comparison is None else [comparison.simulation.t]
        _fit(self._times, [t[t > 0] for t in times], margin=-1e-9)
        for name, plot in self._quantities.items():
            lines = [_line(each.t, getattr(each, name), stroke) for each, stroke in found]
            runs, band = _runs(comparison, name)
            _fit(plot.figure.y_range, [_in_view(ys) for _, ys, _ in lines + runs], margin=0.02)
            # A law is far off at early times, so it has no say in the axes.
            plot.draw([*lines, _line(*curves[0].asymptote(name), LAW), *runs], band)
        self._ratio.draw(*_runs(comparison, "excess_risk", relative=True))


def _fit(axis_range: Any, arrays: list[Floats], margin: float) -> None:
    """Round a range out to half decades, so that it holds still while the curve moves."""
    if len(logs := np.log10(np.concatenate([[], *arrays]))):
        low = math.floor(2 * (logs.min() - margin)) / 2
        high = max(math.ceil(2 * (logs.max() + margin)) / 2, low + 1)
        start, end = 10.0**low, 10.0**high
        if (axis_range.reset_start, axis_range.reset_end) != (start, end):
            axis_range.update(start=start, end=end, reset_start=start, reset_end=end)


def _runs(
    comparison: hl.Comparison | None, name: str, relative: bool = False
) -> tuple[list[Line], Floats]:
    """The runs and their prediction, and the times and the two edges of the predicted band."""
    band = np.zeros((3, 0))
    if comparison is None:
        return [], band
    t, predicted = comparison.simulation.t, getattr(comparison.prediction, name)
    unit = np.where((predicted > 0) & (predicted < math.inf), predicted, np.nan) if relative else 1
    runs = getattr(comparison.simulation, name)[:MOST_RUNS_DRAWN]
    if comparison.fluctuations:
        low, high = np.array(comparison.fluctuations.band(name)) / unit
        band = np.array([t, low, high])[:, (t > 0) & (low > 0) & (high < math.inf)]
    return [*(_line(t, run / unit, RUN) for run in runs), _line(t, predicted / unit, FINITE)], band


def _line(t: Floats, values: Floats, stroke: Stroke) -> Line:
    """The points that have a place in log–log axes. Huge ones are held just out of sight."""
    kept = (t > 0) & (values > 0) & (values < math.inf)
    return t[kept], np.minimum(values[kept], 1e10 * LARGEST_SHOWN), stroke


def _in_view(values: Floats) -> Floats:
    """The values that the axis must hold, which are all of them unless the curve diverges."""
    if values.max(initial=0) > LARGEST_SHOWN:
        values = values[values <= HIGHEST_RISE * values[0]]
    return values.clip(1 / LARGEST_SHOWN, LARGEST_SHOWN)
