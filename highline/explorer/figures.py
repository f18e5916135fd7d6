"""The plane and the plots of curves, in Bokeh."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from bokeh import events, models, palettes, plotting

import highline as hl
from highline.base.arrays import Floats
from highline.explorer.plane import BETA, DELTA, Plane
from highline.explorer.texts import CURVE_COLOURS, FINITE_COLOUR, INK, RUNS_COLOUR
from highline.explorer.work import Curve

GREY, FAINT = "#5b6773", "#e9edf1"
# A diverging curve leaves the plot at this many times its first value.
HIGHEST_RISE = 1e4
SMALLEST_DRAWN = 1e-40
_AXIS = {
    "axis_label_text_font_style": "normal",
    "axis_label_text_font_size": "15px",
    "axis_label_text_color": INK,
    "major_label_text_font_size": "13px",
    "major_label_text_color": GREY,
    "axis_line_color": GREY,
    "major_tick_line_color": GREY,
    "major_tick_in": 0,
    "minor_tick_line_color": None,
}


class Line(NamedTuple):
    xs: Floats
    ys: Floats
    colour: str
    width: float = 1.5
    alpha: float = 1.0
    dash: tuple[int, ...] = ()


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
        figure.text([1.68], [0.83], ["infinite\ninitial risk"], text_color=GREY, **words)
        box = {"background_fill_color": INK, "background_fill_alpha": 0.55, "border_radius": 4}
        figure.text(source=self._regions, text_color="white", padding=4, **box, **words)
        figure.scatter(
            source=self._points, size="size", fill_color="colour", line_color="white", line_width=2
        )
        bar = models.ColorBar(color_mapper=self._colours, width=12, padding=4)
        bar.update(major_label_text_font_size="13px", major_label_text_color=GREY)
        figure.add_layout(bar, "right")
        tips = [("β, δ", "$y{0.00}, $x{0.00}"), ("exponent", "@image{0.000}")]
        figure.add_tools(models.HoverTool(renderers=[image], tooltips=tips))
        figure.on_event(events.Tap, lambda event: self._tapped(event, choose))

    @staticmethod
    def _tapped(event: Any, choose: Callable[[float, float], None]) -> None:
        if event.x is not None and 0 <= event.x <= DELTA and 0 <= event.y <= BETA:
            choose(round(event.y, 2), round(event.x, 2))

    def show(self, plane: Plane | None, quantity: str) -> None:
        values = plane.exponents[quantity] if plane else np.full((1, 1), np.nan)
        known = values[np.isfinite(values)]
        # Ends in quarters hold still while the picture is refined. Growth is all one colour.
        self._colours.update(low=min(math.floor(4 * known.min(initial=0) + 0.1) / 4, -0.25), high=0)
        self._image.data = {"image": [values.astype(np.float32)]}
        lines, regions = (plane.boundaries, plane.regions) if plane else ((), ())
        self._lines.data = {"xs": [xy[:, 0] for xy in lines], "ys": [xy[:, 1] for xy in lines]}
        self._regions.data = {
            column: [region[k] for region in regions] for k, column in enumerate(("text", "x", "y"))
        }

    def mark(self, points: Sequence[tuple[float, float]]) -> None:
        """Mark the (β, δ) of each pin, and over them that of the curve, which comes first."""
        self._points.data = {
            "x": [delta for _, delta in points][::-1],
            "y": [beta for beta, _ in points][::-1],
            "colour": list(CURVE_COLOURS[: len(points)])[::-1],
            "size": [11] * (len(points) - 1) + [16],
        }


class TimeFigure:
    """Lines against time, over a band. Stacked figures share `times`, the horizontal range."""

    def __init__(self, name: str, x_label: str, y_label: str, times: Any, **options: Any) -> None:
        self.figure = figure = _figure(
            name,
            x_label,
            y_label,
            x_axis_type="log",
            x_range=times,
            tools="box_zoom,reset,save",
            min_border_left=72,
            min_border_right=20,
            **options,
        )
        if not x_label:
            figure.xaxis.formatter = models.PrintfTickFormatter(format="")
            figure.xaxis.major_label_standoff = -12
        figure.yaxis.ticker.desired_num_ticks = 4
        figure.toolbar.autohide, figure.toolbar_inner = True, True
        self._band = _source("x", "y1", "y2")
        self._lines = _source(*Line._fields)
        figure.varea(source=self._band, color=RUNS_COLOUR, alpha=0.22)
        figure.multi_line(
            source=self._lines, color="colour", width="width", alpha="alpha", line_dash="dash"
        )

    def _draw(self, lines: list[Line], band: Floats) -> None:
        self._band.data = dict(zip(("x", "y1", "y2"), band, strict=True))
        self._lines.data = {name: [getattr(line, name) for line in lines] for name in Line._fields}


class RatioFigure(TimeFigure):
    """The runs over their prediction. Across decades of risk, the band is too thin to see."""

    def __init__(self, times: Any) -> None:
        super().__init__("ratio", "", "runs ÷ pred.", times)

    def show(self, comparison: hl.Comparison | None) -> None:
        self._draw(*_runs(comparison, "excess_risk", relative=True))


class CurveFigure(TimeFigure):
    """One quantity in log–log axes."""

    def __init__(self, quantity: str, x_label: str, times: Any) -> None:
        options = {"y_axis_type": "log", "y_range": models.Range1d(0.1, 1)}
        super().__init__(quantity, x_label, quantity.replace("_", " "), times, **options)
        self._quantity, self._ends = quantity, dict[str, tuple[float, float]]()

    def show(self, curves: Sequence[Curve], comparison: hl.Comparison | None) -> None:
        """Draw the pins, then the curve, which is the first of `curves`, and then the runs."""
        name, lines = self._quantity, list[Line]()
        for curve, colour in reversed(list(zip(curves, CURVE_COLOURS, strict=False))):
            if found := curve.prediction:
                width = 3 if curve is curves[0] else 2
                lines.append(Line(*_drawn(found.t, getattr(found, name)), colour, width))
        runs, band = _runs(comparison, name)
        self._fit("x_range", [line.xs for line in lines + runs])
        self._fit("y_range", [line.ys for line in lines + runs])
        # A law is far off at early times, so it has no say in the axes.
        law = Line(*_drawn(*curves[0].asymptote(name)), INK, dash=(6, 4))
        self._draw([*lines, law, *runs], band)

    def _fit(self, axis: str, arrays: list[Floats]) -> None:
        """Round a range out to half decades, so that it holds still while the curve moves."""
        if len(logs := np.log10(np.concatenate([[], *arrays]))):
            margin = 0.02 if axis == "y_range" else -1e-9
            low = math.floor(2 * (logs.min() - margin)) / 2
            high = max(math.ceil(2 * (logs.max() + margin)) / 2, low + 1)
            start, end = 10.0**low, 10.0**high
            if self._ends.get(axis) != (start, end):
                self._ends[axis] = start, end
                getattr(self.figure, axis).update(
                    start=start, end=end, reset_start=start, reset_end=end
                )


def _runs(
    comparison: hl.Comparison | None, name: str, relative: bool = False
) -> tuple[list[Line], Floats]:
    """The runs and their prediction, and the times and the two edges of the predicted band."""
    lines, band = list[Line](), np.zeros((3, 0))
    if comparison is None:
        return lines, band
    t, predicted = comparison.simulation.t, getattr(comparison.prediction, name)
    unit = np.where((predicted > 0) & (predicted < math.inf), predicted, np.nan) if relative else 1
    for run in getattr(comparison.simulation, name):
        lines.append(Line(*_drawn(t, run / unit), RUNS_COLOUR, 0.8, 0.5))
    lines.append(Line(*_drawn(t, predicted / unit), FINITE_COLOUR, 1.2))
    if comparison.fluctuations:
        low, high = np.array(comparison.fluctuations.band(name)) / unit
        band = np.array([t, low, high])[:, (t > 0) & (low > 0) & (high < math.inf)]
    return lines, band


def _drawn(t: Floats, values: Floats) -> tuple[Floats, Floats]:
    """The points that have a place in log–log axes."""
    kept = (t > 0) & (values > SMALLEST_DRAWN) & (values < 1 / SMALLEST_DRAWN)
    if len(values) and values[0] > 0:
        kept[1:] &= np.maximum.accumulate(values)[:-1] <= HIGHEST_RISE * values[0]
    return t[kept], values[kept]
