"""Values over a grid of settings, and the steps that each batch size needs."""

import numbers
from typing import Any

import numpy as np

from highline.base.arrays import Array, Floats, Integers
from highline.problem.problem import Problem
from highline.results import plotting
from highline.results.base import Result
from highline.results.curves import ACCURACIES
from highline.results.plotting import Canvas
from highline.results.text import Summary
from highline.results.tuning import best_of, costs_of, shown, spelled

# A plot's scale ends at this many times the least value, so that a blow-up does not flatten it.
PLOTTED_RANGE = 1e3
MOST_TICKS = 7


class Sweep(Result):
    """What `sweep` found. It plots a curve, or a heat map of the first two keys.

    With more keys, the map shows the best value over the others.

    Attributes:
        grid: The values of each keyword.
        values: The quantity, with an axis for each key of `grid`. It is `inf` where the run
            diverged, or `-inf` for an accuracy, and NaN where it was refused.
        standard_error: That of each value. It is 0 for equations, and NaN for one run.
        methods: How each value was found, as in `Prediction.method`.
        quantity: What the values are.
        problem: The problem.
        family: The name of the function that made the rules.
    """

    grid: dict[str, tuple[Any, ...]]
    values: Floats
    standard_error: Floats
    methods: Array
    quantity: str
    problem: Problem
    family: str

    _panels = 1

    @property
    def best(self) -> dict[str, Any]:
        """The settings of the least value or the greatest accuracy, if any value is finite."""
        if not np.isfinite(self.values).any():
            return {}
        place = np.unravel_index(np.nanargmin(self._costs), self.values.shape)
        return {name: self.grid[name][i] for name, i in zip(self.grid, place, strict=True)}

    @property
    def _costs(self) -> Floats:
        return costs_of(self.quantity, self.values)

    def _summary(self) -> Summary:
        counts = {"diverged": np.isinf(self.values), "were refused": np.isnan(self.values)}
        counts["are means of real runs"] = self.methods == "runs"
        parts = "".join(f", {mask.sum()} {word}" for word, mask in counts.items() if mask.any())
        best = f"The {best_of(self.quantity)} {self.quantity} is at {spelled(self.best)}."
        yield f"Sweep of {self.family} on {self.problem!r}"
        yield f"There are {self.values.size} cells{parts}. {best if self.best else ''}".strip()
        order = np.argsort(self._costs.ravel(), kind="stable")[:8]
        yield {name: column.ravel()[order] for name, column in self._table().items()}

    def _table(self) -> dict[str, Array]:
        settings = np.meshgrid(*map(_plain, self.grid.values()), indexing="ij")
        table = dict(zip(self.grid, settings, strict=True)) | {self.quantity: self.values}
        if (self.methods == "runs").any():
            table[f"{self.quantity}_standard_error"] = self.standard_error
        return table | {"method": self.methods}

    def _draw(self, canvas: Canvas) -> None:
        (panel,), name = canvas.panels, self.quantity.replace("_", " ")
        costs = np.fmin.reduce(self._costs, axis=tuple(range(2, self.values.ndim)))
        values = np.ma.masked_invalid(costs_of(self.quantity, costs))
        positive = values[values > 0].compressed()
        is_log = len(positive) == values.count() > 0 and self.quantity not in ACCURACIES
        scale = "log" if is_log else "linear"
        top = min(positive.max(initial=0.0), PLOTTED_RANGE * positive.min(initial=np.inf)) or None
        if values.ndim == 1:
            within = np.ma.masked_greater(values, top or 0)
            canvas.line(panel, range(len(values)), within, marker=".")
            panel.set(ylabel=name, yscale=scale)
            plotting.legend(panel)
        else:
            image = panel.imshow(
                values.T, "viridis_r", scale, aspect="auto", origin="lower", vmax=top
            )
            plotting.colour_bar(panel, image, name)
            if values.count():
                plotting.star(panel, *np.unravel_index(np.nanargmin(costs), costs.shape))
            panel.set_title(canvas.label or "")
        for axis, (key, ticks) in zip((panel.xaxis, panel.yaxis), self.grid.items(), strict=False):
            places = range(0, len(ticks), -(-len(ticks) // MOST_TICKS))
            axis.set_ticks(places, [plotting.literal(shown(ticks[i], 3)) for i in places])
            axis.set_label_text(plotting.literal(key))
        panel.tick_params("x", labelrotation=45)


def _plain(values: tuple[Any, ...]) -> list[Any]:
    """Numbers as they are, or else names."""
    return [*values] if all(isinstance(x, numbers.Real) for x in values) else [*map(shown, values)]


class CriticalBatchSize(Result):
    """What `critical_batch_size` found. It plots the steps against the samples.

    Attributes:
        batch_size: The largest batch that reaches the target with the samples allowed.
        target: The least value that batches of 1 reach.
        overhead: The share of further samples that was allowed.
        quantity: What the target is a value of.
        batch_sizes: Powers of 2, and `batch_size`.
        iterations: The steps that each needs to reach the target, to within 1%. Means of real runs
            resolve those, and `batch_size`, to 15% at best.
        settings: The best value of each keyword, for each.
        methods: How each one's value was found, as in `Prediction.method`.
        problem: The problem.
    """

    batch_size: int
    target: float
    overhead: float
    quantity: str
    batch_sizes: Integers
    iterations: Integers
    settings: dict[str, Floats]
    methods: Array
    problem: Problem

    _panels = 1

    @property
    def samples(self) -> Integers:
        """The samples that each of `batch_sizes` needs."""
        return self.batch_sizes * self.iterations

    def _summary(self) -> Summary:
        yield (
            f"The critical batch size on {self.problem!r} is {self.batch_size}.\nNo larger batch "
            f"takes the {self.quantity} to {self.target:.6g} with {self.overhead:.0%} more samples "
            f"than batches of 1 do."
        )
        yield self._table()

    def _table(self) -> dict[str, Array]:
        needs = {"iterations": self.iterations, "samples": self.samples}
        return {"batch_size": self.batch_sizes, **needs, **self.settings, "method": self.methods}

    def _draw(self, canvas: Canvas) -> None:
        (panel,), chosen = canvas.panels, self.batch_sizes == self.batch_size
        colour = canvas.line(panel, self.samples, self.iterations, marker=".")
        point = self.samples[chosen][0], self.iterations[chosen][0]
        plotting.star(panel, *point, colour)
        panel.annotate(f"B = {self.batch_size}", point, (6, 4), textcoords="offset points")
        panel.set(xlabel="samples to reach the target", ylabel="steps", xscale="log", yscale="log")
        plotting.legend(panel)
