"""Predicted error bands."""

import statistics
from typing import Any

import numpy as np

from highline.base import checks
from highline.base.arrays import Array, Floats
from highline.results import curve_plots, plotting
from highline.results.curves import Prediction
from highline.results.plotting import Canvas
from highline.results.text import Summary
from highline.results.views import InTime

BAND_KEY = "predicted 90% band"
# Bands from real runs keep their quantiles at these numbers of a normal's standard deviations.
SCORES = np.linspace(-3, 3, 49)
QUANTILE_LEVELS = np.array([statistics.NormalDist().cdf(score) for score in SCORES])


class Fluctuations(InTime):
    """How single runs at a finite d spread about a prediction.

    Attributes:
        prediction: The curves that the bands are about. From `fluctuations`, they are the limit
            of large d, or else the mean of real runs.
        spread: For each quantity, the standard deviation of one run's logarithm at each time.
        shift: For each quantity, the relative bias of the mean over runs. The mean is the
            prediction times 1 + shift, or times e^shift once a long decay has made that large.
        dimension: d.
    """

    prediction: Prediction
    spread: dict[str, Floats]
    shift: dict[str, Floats]
    dimension: int
    _quantiles: dict[str, Floats] | None = None

    @property
    def method(self) -> str:
        """`"runs"` if the bands are quantiles of real runs, and otherwise that of the equations."""
        return self.prediction.method

    def band(self, name: str, level: float = 0.9) -> tuple[Floats, Floats]:
        """Return the lower and upper ends of the range that holds a run, at each time.

        Args:
            name: `"risk"`, `"excess_risk"`, `"learning_rate"` or `"squared_distance"`.
            level: The share of runs that lie inside at any one time.
        """
        spread = self.spread[checks.choice("name", name, tuple(self.spread))]
        level = checks.number("level", level, above=0, below=1)
        score = -statistics.NormalDist().inv_cdf((1 - level) / 2)
        if self._quantiles is not None:
            return _quantile(self._quantiles[name], -score), _quantile(self._quantiles[name], score)
        width = score * spread
        with np.errstate(all="ignore"):
            middle = np.log(getattr(self.prediction, name)) + self.shift[name] - spread**2 / 2
            low, high = np.exp(middle - width), np.exp(middle + width)
        return np.where(np.isinf(spread), 0.0, low), np.where(np.isinf(spread), np.inf, high)

    def _summary(self) -> Summary:
        curve, columns = self.prediction, self.prediction._clock()
        for name in filter(self.spread.__contains__, curve._usual_panels()):
            columns[name] = getattr(curve, name)
            columns[f"{name}_spread"] = self.spread[name]
            columns[f"{name}_shift"] = self.shift[name]
        yield curve._title("Fluctuations")
        yield columns
        how = "the quantiles of real runs" if self._quantiles else "theory, to first order in 1/d"
        yield f"The bands are from {how}."
        if curve.runs:
            yield curve._how()

    def _table(self) -> dict[str, Array]:
        columns = self.prediction._clock()
        for name in self.spread:
            low, high = self.band(name)
            columns |= {
                name: getattr(self.prediction, name),
                f"{name}_spread": self.spread[name],
                f"{name}_shift": self.shift[name],
                f"{name}_low": low,
                f"{name}_high": high,
            }
        return columns

    def _shown(self) -> tuple[Any, Any, int | None]:
        return self.prediction, self.prediction, self.dimension

    def _draw(self, canvas: Canvas) -> None:
        self.prediction._draw(canvas.labelled(f"d = {self.dimension}"))
        self._shade(canvas, next(p for p in canvas.panels if p.lines).lines[-1].get_color())
        plotting.legend(canvas.panels[0])

    def _shade(self, canvas: Canvas, colour: Any) -> None:
        x = canvas.clock.place(self.prediction.t)
        for panel, name in zip(canvas.panels, canvas.quantities, strict=True):
            if name in self.spread:
                curve_plots.shade(panel, x, *self.band(name), colour)
                plotting.explain(canvas.panels[0], BAND_KEY)


def _quantile(quantiles: Floats, score: float) -> Floats:
    if abs(score) > SCORES[-1]:
        widest = QUANTILE_LEVELS[-1] - QUANTILE_LEVELS[0]
        raise ValueError(f"level must be at most {widest:.3f} for bands from real runs")
    return np.array([np.interp(score, SCORES, column) for column in quantiles.T])
