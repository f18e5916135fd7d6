"""What the optimisers, their predictions and the samplers return."""

import functools

import numpy as np

from highline.base.arrays import Array, Floats, Integers
from highline.minibatch.objectives import FiniteSum, LeastSquares
from highline.minibatch.optimisers import Optimiser
from highline.minibatch.samplers import Sampler
from highline.minibatch.targets import Target
from highline.results import curve_plots, plotting
from highline.results.base import Result
from highline.results.plotting import Canvas
from highline.results.text import Summary

IN_EPOCHS = plotting.Clock("epoch")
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
    _derived = ("squared_distance",)

    @functools.cached_property
    def squared_distance(self) -> Floats | None:
        """‖x − x*‖², shaped (run, epoch); `None` if the objective knows no minimiser."""
        # Computed on first use, because solving for x* can take longer than the runs did.
        if self.objective.minimiser is None:
            return None
        distance: Floats = ((self.x - self.objective.minimiser) ** 2).sum(axis=2)
        distance.flags.writeable = False
        return distance

    def _curves(self) -> dict[str, Floats]:
        names = ("loss", "squared_gradient", "squared_distance")
        return {name: values for name in names if (values := getattr(self, name)) is not None}

    def _summary(self) -> Summary:
        yield f"{self.method!r} on {self.order} batches of {self.batch_size}"
        yield f"mean of {_counted(len(self.x), 'run')}, seed {self.seed}{_losses(self.diverged_at)}"
        means = {name: (v / len(v)).sum(axis=0) for name, v in self._curves().items()}
        yield {"epoch": self.epochs} | means

    def _table(self) -> dict[str, Array]:
        index = {"run": np.arange(len(self.x))[:, None], "epoch": self.epochs}
        return index | self._curves() | _coordinates("x", self.x)

    def _draw(self, canvas: Canvas) -> None:
        """The distance, or where the minimiser is unknown, the gradient."""
        name, values = self._curves().popitem()
        curve_plots.draw(canvas._replace(clock=IN_EPOCHS), self.epochs, {name: values})


class Prediction(Result):
    """The result of `minibatch.predict`. The fields before `epochs` repeat the call's arguments.

    Attributes:
        epochs: The epochs asked for.
        squared_distance: E‖x − x*‖² at each.
        stationary: Its limit; `inf` if `rate` is above 1, and NaN if it is within 1e-10 of 1.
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

    def _summary(self) -> Summary:
        yield f"{self.method!r} on {self.order} batches of {self.batch_size}"
        yield f"exact mean; stationary {self.stationary:.6g}, rate {self.rate:.6g} an epoch"
        yield self._table()

    def _table(self) -> dict[str, Array]:
        return {"epoch": self.epochs, "squared_distance": self.squared_distance}

    def _draw(self, canvas: Canvas) -> None:
        canvas = canvas._replace(clock=IN_EPOCHS, style={"linestyle": "--"} | canvas.style)
        curve_plots.draw(canvas, self.epochs, {"squared_distance": self.squared_distance})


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

    def _summary(self) -> Summary:
        chains, draws, dimension = self.draws.shape
        with np.errstate(all="ignore"):
            mean, spread = self.draws.mean(axis=(0, 1)), self.draws.std(axis=(0, 1))
        spread[np.isinf(mean)] = np.inf
        yield f"{self.sampler!r} on batches of {self.batch_size}"
        counts = f"{_counted(chains, 'chain')} of {_counted(draws, 'draw')}"
        yield f"{counts}, seed {self.seed}{_losses(self.diverged_at)}"
        yield f"acceptance rate {self.acceptance_rate.mean():.3g}, temperature {self.temperature:g}"
        yield {"coordinate": np.arange(dimension), "mean": mean, "std": spread}

    def _table(self) -> dict[str, Array]:
        chain, draw = map(np.arange, self.draws.shape[:2])
        return {"chain": chain[:, None], "draw": draw, **_coordinates("theta", self.draws)}

    def _draw(self, canvas: Canvas) -> None:
        trace, law = canvas.panels
        first = curve_plots.drawable(self.draws[:, :, 0])
        finite = first[np.isfinite(first)]
        density, edges = np.histogram(finite, bins=60, density=finite.size > 0)
        colour = canvas.line(law, (edges[1:] + edges[:-1]) / 2, density, drawstyle="steps-mid")
        shown = np.arange(0, first.shape[1], -(-first.shape[1] // TRACE_POINTS))
        trace.plot(shown, first[:, shown].T, color=colour, alpha=0.6, linewidth=0.5)
        trace.set(xlabel="draw", ylabel=r"$\theta_0$")
        law.set(xlabel=r"$\theta_0$", ylabel="density")
        plotting.legend(law)


def _coordinates(name: str, points: Floats) -> dict[str, Array]:
    return {f"{name}_{j}": points[:, :, j] for j in range(points.shape[2])}


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def _losses(diverged_at: Floats) -> str:
    count = np.isfinite(diverged_at).sum()
    return f"; {count} diverged" if count else ""
