"""Laws given by a density."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from highline.base import checks
from highline.base.arrays import Floats
from highline.numerics.density import Discretised, discretise
from highline.numerics.evaluation import on_array
from highline.problem.cells import Cells, Histogram
from highline.problem.modes import Atoms, Modes
from highline.problem.spectra.base import checked_support
from highline.problem.spectra.eigenvalues import AtomicSpectrum

MASS_TOLERANCE = 1e-6
# A power that was fitted to the density is known to about this accuracy.
POWER_TOLERANCE = 1e-9
ROUNDED_DRIFT = 1e-13


class ContinuousSpectrum(AtomicSpectrum):
    """A density between `_edges`, and perhaps an atom at 0."""

    @functools.cached_property
    def _fine(self) -> Discretised:
        """A rule for the density, which need not be normalised."""
        raise NotImplementedError

    def _mass(self) -> float:
        fine = self._fine
        return float(fine.lower.masses.sum() + fine.masses.sum() + fine.upper.masses.sum())

    def _mean(self) -> float:
        parts = self._fine.lower, self._fine, self._fine.upper
        return sum(float(part.masses @ part.nodes) for part in parts) / self._mass()

    def _error(self, delta: float) -> float:
        fine, error = self._fine, self._fine.error / self._mass()
        # The risk and the distance may lean on the end panel, where the density is extrapolated.
        if self._edges()[0] > 0 or abs(drift := fine.lower.drift) <= ROUNDED_DRIFT:
            return error
        for power in 1 - delta, -delta:
            near, rise = self._moment_near_zero(power), fine.lower.power + 1 + power
            if 0 < near < math.inf:
                whole = near + float(fine.nodes**power @ fine.masses)
                error += near / whole * min(2 * abs(drift) / rise**2, 1.0)
            elif near and rise + drift * math.log(fine.lower.width) > POWER_TOLERANCE:
                error += 1.0  # Further down, the power may drift enough to make the moment finite.
        return error

    def _moment_near_zero(self, power: float) -> float:
        """∫λ^power dρ over the end panel of a support that touches 0."""
        end = self._fine.lower
        mass, rise = float(end.masses.sum()), end.power + 1 + power
        if mass > 0 and rise <= POWER_TOLERANCE:
            return math.inf
        return mass and mass * end.width**power * (end.power + 1) / rise

    def _finite_risk(self, delta: float) -> bool:
        return self._edges()[0] > 0 or self._moment_near_zero(1 - delta) < math.inf

    def _make_atoms(self, delta: float) -> Atoms:
        fine = self._fine
        nodes = np.r_[fine.lower.nodes, fine.nodes, fine.upper.nodes]
        masses = np.r_[fine.lower.masses, fine.masses, fine.upper.masses]
        powers = np.array([1, 1 - delta])
        weights, frozen = np.where(masses > 0, masses * nodes ** powers[:, None], 0.0), np.zeros(2)
        if self._edges()[0] == 0:
            # The end panel's Gauss rule does not suit λ^(−δ), so one atom takes its exact weight.
            weights[:, : len(fine.lower.nodes)] = 0.0
            weights[:, 0] = [self._moment_near_zero(power) for power in powers]
            frozen = [self._moment_near_zero(p - 1) for p in powers] - weights[:, 0] / nodes[0]
        scale, present = self._positive_share() / self._mass(), weights.any(axis=0)
        frozen = scale * frozen + self._atom_at_zero()
        return Atoms(Modes(nodes[present], scale * weights[:, present], frozen))

    def _positive_cells(self, d: int, delta: float, groups: int | None) -> Cells:
        fine = self._fine
        ends = fine.lower, fine.upper
        centres = np.r_[ends[0].nodes.mean(), fine.nodes, ends[1].nodes.mean()]
        widths = np.r_[ends[0].width / 2, fine.widths, ends[1].width / 2]
        masses = np.r_[ends[0].masses.sum(), fine.masses, ends[1].masses.sum()]
        present = masses > 0
        histogram = Histogram(centres[present], widths[present], masses[present])
        if not self._finite_risk(delta):
            values, counts, _ = histogram.cells(d, 0.0, groups)
            return Cells(values, counts, counts / d * values**-delta)
        cells = histogram.cells(d, delta, groups)
        if self._edges()[0] == 0 and delta > 1 and present[0]:
            # One bin is too coarse for a singular λ^(1−δ), so the first cell gets the rest.
            missing = self._moment_near_zero(1 - delta) - masses[0] * centres[0] ** (1 - delta)
            cells.signal[0] += missing / (self._mass() * cells.values[0])
        return cells


class Density(ContinuousSpectrum):
    """The law with the density `pdf`, which may have integrable singularities at its ends.

    Args:
        pdf: A function of one float, or of an array. It must integrate to 1 within 1e-6, and is
            called only inside the support.
        support: The bounds (low, high) of the eigenvalues, with 0 ≤ low < high < ∞.
    """

    pdf: Callable[[Any], Any]
    support: tuple[float, float]

    def __post_init__(self) -> None:
        checks.function("pdf", self.pdf)
        self._set(support=checked_support(self.support))
        if not abs(self._mass() - 1) <= MASS_TOLERANCE + self._fine.error or self._mass() == 0:
            raise ValueError(
                f"pdf must integrate to 1 over the support {self.support}, but its integral is "
                f"{self._mass():.9g}; normalise it, or widen a support that leaves out mass"
            )

    @functools.cached_property
    def _fine(self) -> Discretised:
        return discretise(self._density, *self.support)

    def _edges(self) -> tuple[float, float]:
        """Where the density starts above the support, an exponential decay starts there too."""
        (low, high), fine = self.support, self._fine
        if not fine.lower.masses.any():
            first = int(np.argmax(fine.masses > 0))
            # A density that merely underflows is positive all the way down.
            if fine.masses[first] > 1e-200:
                low = float(fine.nodes[first])
        return low, high

    def _density(self, points: Floats) -> Floats:
        values = on_array("pdf", self.pdf, points)
        if values.min() < 0:
            where = points.flat[values.argmin()]
            raise ValueError(f"pdf must be at least 0, but pdf({where:.9g}) = {values.min():.6g}")
        return values
