"""What the optimisers, their predictions and the samplers return."""

import copy
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from highline.base.arrays import Array, Floats, Integers
from highline.minibatch.objectives import FiniteSum, LeastSquares
from highline.minibatch.optimisers.base import Optimiser
from highline.minibatch.samplers import Sampler
from highline.minibatch.targets import Target
from highline.results import plotting, text
from highline.results.base import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes

DISTANCE = r"$\|x - x^*\|^2$"
GRADIENT = r"$\|\nabla F(x)\|^2$"
# matplotlib cannot place ticks near the largest float.
LARGEST_DRAWN = 1e100
TRACE_POINTS = 2000


class Optimisation(Result):
    """The runs of an optimiser. The fields before `epochs` repeat the call's arguments.

    Attributes:
        epochs: The epochs recorded.
        x: The iterates, shaped (run, epoch, dimension).
        loss: F(x), shaped (run, epoch); `None` for an `Objective` without a loss.
        squared_gradient: ‖∇F(x)‖² on the whole data, shaped (run, epoch).
        diverged_at: For each run, the epoch (a fraction) from which it is `inf`; `inf` for never.
    """

    objective: FiniteSum
    method: Optimiser
    batch_size: int
    order: str
    x0: Floats
    seed: int
    epochs: Integers
    x: Floats
    loss: Floats | None
    squared_gradient: Floats
    diverged_at: Floats

    _namespace = "minibatch."
    _panels = 1

    @functools.cached_property
    def squared_distance(self) -> Floats | None:
        """‖x − x*‖², shaped (run, epoch); `None` if the objective knows no minimiser."""
        # Computed on first use, because solving for x* can take longer than the runs did.
        if self.objective.minimiser is None:
            return None
        distance: Floats = ((self.x - self.objective.minimiser) ** 2).sum(axis=2)
        distance.flags.writeable = False
        return distance

    def to_dict(self) -> dict[str, Any]:
        """Return every field by name, with copies of the arrays."""
        return super().to_dict() | {"squared_distance": copy.copy(self.squared_distance)}

    def _curves(self) -> dict[str, Floats]:
        names = ("loss", "squared_gradient", "squared_distance")
        return {name: values for name in names if (values := getattr(self, name)) is not None}

    def _summary(self) -> str:
        means = {name: (v / len(v)).sum(axis=0) for name, v in self._curves().items()}
        lines = [
            f"{self.method!r} on {self.order} batches of {self.batch_size}",
            f"mean of {_counted(len(self.x), 'run')}, seed {self.seed}{_losses(self.diverged_at)}",
            text.table({"epoch": self.epochs, **means}),
        ]
        return "\n".join(lines)

    def _table(self) -> dict[str, Array]:
        run, place = np.indices(self.x.shape[:2]).reshape(2, -1)
        curves = {name: values.ravel() for name, values in self._curves().items()}
        return {"run": run, "epoch": self.epochs[place], **curves, **_coordinates("x", self.x)}

    def _draw(self, axes: list["Axes"], label: str | None, style: dict[str, Any]) -> None:
        known = self.squared_distance is not None
        values = self._curves()["squared_distance" if known else "squared_gradient"]
        values = _drawable(values)[:, np.argsort(self.epochs)]
        epochs = np.sort(self.epochs)
        (line,) = axes[0].plot(epochs, values.mean(axis=0), label=label, **style)
        name = DISTANCE if known else GRADIENT
        if len(values) > 1:
            low, high = np.quantile(values, [0.1, 0.9], axis=0)
            axes[0].fill_between(epochs, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
            name += f"\nmean and middle 80% of {len(values)} runs"
        _label_errors(axes[0], name, values)


class Prediction(Result):
    """The result of `minibatch.predict`. The fields before `epochs` repeat the call's arguments.

    Attributes:
        epochs: The epochs asked for.
        squared_distance: E‖x − x*‖² at each.
        stationary: Its limit; `inf` if `rate` is 1 or more.
        rate: The factor by which, in the long run, an epoch shrinks the root-mean-square gap
            between two runs that see the same batches. In the cyclic order it is the spectral
            radius of an epoch's map. For `SSA2` it is that of the limit β = 1.
        diverged_at: The epoch from which the error is `inf`, or `None`.
    """

    objective: LeastSquares
    method: Optimiser
    batch_size: int
    order: str
    x0: Floats
    epochs: Integers
    squared_distance: Floats
    stationary: float
    rate: float
    diverged_at: float | None

    _namespace = "minibatch."
    _panels = 1

    def _summary(self) -> str:
        lines = [
            f"{self.method!r} on {self.order} batches of {self.batch_size}",
            f"exact mean; stationary {self.stationary:.6g}, rate {self.rate:.6g} an epoch",
            text.table(self._table()),
        ]
        return "\n".join(lines)

    def _table(self) -> dict[str, Array]:
        return {"epoch": self.epochs, "squared_distance": self.squared_distance}

    def _draw(self, axes: list["Axes"], label: str | None, style: dict[str, Any]) -> None:
        values = _drawable(self.squared_distance)[np.argsort(self.epochs)]
        style = {"linestyle": "--"} | style
        axes[0].plot(np.sort(self.epochs), values, label=label, **style)
        _label_errors(axes[0], axes[0].get_ylabel() or f"mean of {DISTANCE}", values)


class Chains(Result):
    """The chains of a sampler. The fields before `draws` repeat the call's arguments.

    Attributes:
        draws: The points kept, shaped (chain, draw, dimension), as ArviZ reads them.
        acceptance_rate: For each chain, the share of its proposals after burn-in that it accepted.
        temperature: n/c, the nominal temperature; `inf` on a stream.
        diverged_at: For each chain, the step from which it is `inf`; `inf` for never. Burn-in
            counts.
    """

    target: Target
    sampler: Sampler
    batch_size: int
    burn_in: int
    thin: int
    x0: Floats
    seed: int
    draws: Floats
    acceptance_rate: Floats
    temperature: float
    diverged_at: Floats

    _namespace = "minibatch."

    def _summary(self) -> str:
        chains, draws, dimension = self.draws.shape
        with np.errstate(all="ignore"):
            mean, spread = self.draws.mean(axis=(0, 1)), self.draws.std(axis=(0, 1))
        spread[np.isinf(mean)] = np.inf
        lines = [
            f"{self.sampler!r} on batches of {self.batch_size}",
            f"{_counted(chains, 'chain')} of {_counted(draws, 'draw')}, seed {self.seed}"
            + _losses(self.diverged_at),
            f"acceptance rate {self.acceptance_rate.mean():.3g}, temperature {self.temperature:g}",
            text.table({"coordinate": np.arange(dimension), "mean": mean, "std": spread}),
        ]
        return "\n".join(lines)

    def _table(self) -> dict[str, Array]:
        chain, draw = np.indices(self.draws.shape[:2]).reshape(2, -1)
        return {"chain": chain, "draw": draw, **_coordinates("theta", self.draws)}

    def _draw(self, axes: list["Axes"], label: str | None, style: dict[str, Any]) -> None:
        trace, law = axes
        first = _drawable(self.draws[:, :, 0])
        finite = first[np.isfinite(first)]
        density, edges = np.histogram(finite, bins=60, density=finite.size > 0)
        middles = (edges[1:] + edges[:-1]) / 2
        style = {"drawstyle": "steps-mid"} | style
        (line,) = law.plot(middles, density, label=label, **style)
        shown = np.arange(0, first.shape[1], -(-first.shape[1] // TRACE_POINTS))
        trace.plot(shown, first[:, shown].T, color=line.get_color(), alpha=0.6, linewidth=0.5)
        trace.set(xlabel="draw", ylabel=r"$\theta_0$")
        law.set(xlabel=r"$\theta_0$", ylabel="density")
        plotting.legend(law)


def _drawable(values: Floats) -> Floats:
    return np.where(np.abs(values) <= LARGEST_DRAWN, values, np.nan)


def _label_errors(panel: "Axes", name: str, values: Floats) -> None:
    panel.set(xlabel="epoch", ylabel=name)
    if (values > 0).any():
        panel.set_yscale("log")
    plotting.legend(panel)


def _coordinates(name: str, points: Floats) -> dict[str, Array]:
    return {f"{name}_{j}": points[:, :, j].ravel() for j in range(points.shape[2])}


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _losses(diverged_at: Floats) -> str:
    count = np.isfinite(diverged_at).sum()
    return f"; {count} diverged" if count else ""
