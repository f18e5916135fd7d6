"""Powers of the rank, fitted to a problem's eigenvalues and its target."""

import math

from highline.base.arrays import Array, Floats
from highline.results import plotting
from highline.results.base import Result
from highline.results.plotting import Canvas
from highline.results.text import Summary

PLOTTED = "eigenvalues", "squared_target"


class PowerLawFit(Result):
    """What `fit_power_law` found. Its plot shows the eigenvalues and the target against the fit.

    Ranks count from the largest eigenvalue. For a spectrum such as `PowerLaw`'s, which has β < 1,
    they count from the smallest, and `eigenvalue_exponent` is negative.

    Attributes:
        eigenvalue_exponent: a in λ_j ∝ j^(−a), as for `Problem.scaling_law`.
        target_exponent: b in |X*_j| ∝ j^(−b), likewise. It is NaN if there is no target to fit.
        fitted_range: The first and the last rank that were fitted.
        eigenvalue_misfit: The root mean square of log(λ / its fit), over bins of those ranks.
        target_misfit: The same for the squared target.
        note: Why the problem is not a power law, or `""` if it is one.
        ranks: The rank of each positive eigenvalue.
        eigenvalues: λ at each rank.
        fitted_eigenvalues: The fit to them, which is continued beyond its range.
        squared_target: X*_j² at each rank, summed over the outputs.
        fitted_squared_target: The fit to it, with what the labels' noise adds on a data set.
    """

    eigenvalue_exponent: float
    target_exponent: float
    fitted_range: tuple[int, int]
    eigenvalue_misfit: float
    target_misfit: float
    note: str
    ranks: Floats
    eigenvalues: Floats
    fitted_eigenvalues: Floats
    squared_target: Floats
    fitted_squared_target: Floats
    _subject: str

    @property
    def is_power_law(self) -> bool:
        """Whether both the eigenvalues and the target follow their fits."""
        return not self.note

    @property
    def beta(self) -> float:
        """β = 1 + 1/a, for which the eigenvalues have a density in proportion to λ^(−β)."""
        return 1 + 1 / self.eigenvalue_exponent

    @property
    def delta(self) -> float:
        """δ = −2b/a, for which X*_j² is in proportion to λ_j^(−δ)."""
        return -2 * self.target_exponent / self.eigenvalue_exponent

    def _summary(self) -> Summary:
        first, last = self.fitted_range
        order = ", counted from the smallest eigenvalue" * (self.eigenvalue_exponent < 0)
        yield f"Power-law fit of {self._subject}"
        yield f"It is not a power law: {self.note}." if self.note else "It is a power law."
        yield f"Over the ranks {first} to {last} of {self.ranks[-1]:.0f}{order}:"
        for name, misfit in ("eigenvalue", self.eigenvalue_misfit), ("target", self.target_misfit):
            exponent, factor = getattr(self, f"{name}_exponent"), math.exp(misfit)
            yield f"  {name}_exponent = {exponent:.4g}, off by a typical factor of {factor:.2f}"
        yield f"  beta = {self.beta:.4g}, delta = {self.delta:.4g}"

    def _table(self) -> dict[str, Array]:
        names = "eigenvalues", "fitted_eigenvalues", "squared_target", "fitted_squared_target"
        return {"rank": self.ranks} | {name: getattr(self, name) for name in names}

    def _draw(self, canvas: Canvas) -> None:
        first, last = self.fitted_range
        inside = (self.ranks > first - 1) & (self.ranks < last + 1)
        powers = -self.eigenvalue_exponent, -2 * self.target_exponent
        for panel, name, power in zip(canvas.panels, PLOTTED, powers, strict=True):
            values, fitted = getattr(self, name), getattr(self, f"fitted_{name}")
            canvas.line(panel, self.ranks, values, marker=".", markersize=3, linestyle="none")
            title = f"slope {power:.3g}" + ", not a power law" * bool(self.note)
            panel.plot(self.ranks[inside], fitted[inside], color="black", linewidth=1, label=title)
            panel.set(xlabel="rank", ylabel=name.replace("_", " "), xscale="log")
            if values.any():
                panel.set_yscale("log", nonpositive="mask")
            plotting.legend(panel)
