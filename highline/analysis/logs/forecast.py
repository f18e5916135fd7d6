"""The loss of a run that has not been made, with its band."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.shapes import Decay, Shape
from highline.algorithms.rules.timetable import Timetable
from highline.algorithms.updates.optim import SGD, AdamW, Lion, Optimiser
from highline.base import checks, limits
from highline.base.arrays import Array, Floats, Integers
from highline.results import curve_plots, plotting
from highline.results.base import Result
from highline.results.plotting import Canvas, Panel
from highline.results.text import Summary

# Errors on unseen runs have tails like Student's t with this many degrees of freedom.
DEGREES = 5
# Each phase of one of our own schedules is read at this many steps.
PHASE_POINTS = 513


class BrokenLine(Shape):
    """A schedule that is straight between its corners, and constant after the last."""

    corners: Floats
    factors: Floats

    def __call__(self, t: Any) -> Any:
        return np.interp(t, self.corners, self.factors)

    @property
    def breaks(self) -> tuple[float, ...]:
        return tuple(self.corners[1:].tolist())

    def __repr__(self) -> str:
        return f"<broken line through {len(self.corners)} points>"


class Recipe(NamedTuple):
    """All that the equations read of an optimiser."""

    corners: Floats
    rates: Floats
    weight_decay: float

    @classmethod
    def of(cls, optimiser: Rule, end: float) -> "Recipe":
        """Over the steps before `end`."""
        optimiser = checks.instance("the optimiser", optimiser, Optimiser, "optim.AdamW(1e-3)")
        decay = getattr(optimiser, "weight_decay", 0.0)
        if decay and not isinstance(optimiser, AdamW | Lion | SGD):
            raise ValueError(
                f"the model of the logs has decoupled weight decay, but {optimiser!r} adds its "
                "decay to the gradient; use optim.AdamW"
            )
        if optimiser.schedule is None or isinstance(optimiser.schedule, Decay | BrokenLine):
            ends = [0, *getattr(optimiser.schedule, "breaks", ()), end]
            phases = [np.linspace(*pair, PHASE_POINTS) for pair in itertools.pairwise(ends)]
            corners = np.concatenate([*phases, np.subtract(ends, 1)]).round()
            corners = np.unique(corners.clip(0, end - 1))
        else:
            limits.require_memory(100 * end, f"the rates of {end:.0f} steps")
            corners = np.arange(end)
        factors = Timetable(optimiser.rule(1), end, 1).over(corners)
        return cls(corners, optimiser.lr * factors, decay)


class Forecast(Result):
    """What `predict` gives for a `LogFit`. Its plot shows the loss with its band, and the rate.

    Attributes:
        iterations: The steps, in the order that they were asked for. A horizon gets an even grid,
            which starts at the first loss that was fitted.
        risk: The loss after each of them, in the logs' own units.
        learning_rate: The optimiser's rate there, in its own units.
        relative_error: The standard deviation of the logarithm of a logged loss about `risk`.
        rule: The optimiser.
    """

    iterations: Integers
    risk: Floats
    learning_rate: Floats
    relative_error: Floats
    rule: Rule

    def band(self, level: float = 0.9) -> tuple[Floats, Floats]:
        """The losses between which a logged one should lie, with probability `level` at each step.

        It covers the scatter of the logs, the doubt in the parameters and the model's own error.
        """
        from scipy.special import stdtrit

        level = checks.number("level", level, above=0, below=1)
        reach = stdtrit(DEGREES, (1 + level) / 2) * math.sqrt(1 - 2 / DEGREES) * self.relative_error
        with np.errstate(all="ignore"):
            return self.risk * np.exp(-reach), self.risk * np.exp(reach)

    def _table(self) -> dict[str, Array]:
        low, high = self.band()
        columns = {"iterations": self.iterations, "learning_rate": self.learning_rate}
        return columns | {"risk": self.risk, "low": low, "high": high}

    def _summary(self) -> Summary:
        yield f"Forecast of {self.rule!r}"
        yield f"From training logs, at weight decay {getattr(self.rule, 'weight_decay', 0):g}:"
        yield self._table()
        yield "It is empirical. A logged loss should lie between low and high 9 times in 10."

    def _draw(self, canvas: Canvas) -> None:
        axes, order = canvas.panels, np.argsort(self.iterations)
        colour = canvas.line(axes[0], self.iterations[order], self.risk[order])
        curve_plots.shade(axes[0], self.iterations.astype(float), *self.band(), colour)
        plotting.explain(axes[0], "90% band")
        for panel in axes[1:]:
            canvas.line(panel, self.iterations[order], self.learning_rate[order], color=colour)
        name_axes(axes)


def name_axes(axes: list[Panel]) -> None:
    for panel, name in zip(axes, ("loss", "learning rate"), strict=False):
        panel.set(xlabel="step", ylabel=name)
        panel.locator_params(axis="x", nbins=5)
    plotting.legend(axes[0])
