"""Laws made of atoms."""

import dataclasses
import functools
from typing import Any

import numpy as np

from highline.base import checks, limits
from highline.base.arrays import EPSILON, Floats
from highline.base.frozen import brief
from highline.numerics.compression import merge
from highline.problem.cells import SMALLEST_EIGENVALUE, Cells, Histogram
from highline.problem.modes import Atoms, Modes, Resolution, atoms_of
from highline.problem.spectra.base import Spectrum

# Products of three eigenvalues must stay within the range of floats.
LARGEST_SCALE = 1e50


class AtomicSpectrum(Spectrum):
    """A spectrum that is, or is first turned into, a list of atoms."""

    def _make_atoms(self, delta: float) -> Atoms:
        raise NotImplementedError

    @functools.cached_property
    def _last_atoms(self) -> dict[float, Atoms]:
        return {}

    def _atoms(self, delta: float) -> Atoms:
        atoms = self._last_atoms.get(delta)
        if atoms is None:
            self._last_atoms.clear()
            atoms = self._last_atoms[delta] = self._make_atoms(delta)
        return atoms

    def _modes(self, delta: float, resolution: Resolution) -> Modes:
        return self._atoms(delta).modes(resolution)

    def _contour_modes(self, delta: float, resolution: Resolution) -> Modes:
        return self._atoms(delta).contour_modes(resolution)


class Eigenvalues(AtomicSpectrum):
    """The law with an atom at each of `values`. It has no dimension: only proportions matter.

    Args:
        values: The eigenvalues, at least 0, in any order.
        multiplicities: The relative weight of each value. They are equal by default.
    """

    values: Any
    multiplicities: Any = dataclasses.field(default=None, kw_only=True)

    _continuous = False

    def __post_init__(self) -> None:
        given = checks.array("values", self.values, bytes_each=48)
        values = checked_eigenvalues("values", given, checks.precision_of(self.values))
        self._set(values=values)
        if self.multiplicities is not None:
            weights = checks.array("multiplicities", self.multiplicities, at_least=0)
            if weights.shape != values.shape or not weights[values > 0].any():
                raise ValueError(
                    f"multiplicities must have {len(values)} entries, as values has, with weight "
                    f"on a positive value, but got {brief(weights)}"
                )
            self._set(multiplicities=weights)

    def __repr__(self) -> str:
        if self.multiplicities is None:
            return f"Eigenvalues({brief(self.values)})"
        return f"Eigenvalues({brief(self.values)}, multiplicities={brief(self.multiplicities)})"

    def _law(self) -> tuple[Floats, Floats]:
        """The values that have weight, and their probabilities."""
        if self.multiplicities is None:
            return self.values, np.full(len(self.values), 1 / len(self.values))
        present = self.multiplicities > 0
        return self.values[present], self.multiplicities[present] / self.multiplicities.sum()

    @functools.cached_property
    def _bounds(self) -> tuple[float, float]:
        return positive_edges(self._law()[0])

    def _edges(self) -> tuple[float, float]:
        return self._bounds

    def _mean(self) -> float:
        return float(np.dot(*self._law()))

    def _positive_share(self) -> float:
        values, masses = self._law()
        return 1.0 if values.all() else float(masses[values > 0].sum())

    def _make_atoms(self, delta: float) -> Atoms:
        values, masses = self._law()
        rows = np.tile(masses, (2, 1))
        with np.errstate(over="ignore"):
            if delta:
                rows[1] *= values**-delta
            return atoms_of(values, rows)

    def _positive_cells(self, d: int, delta: float, groups: int | None) -> Cells:
        limits.require_memory(400 * len(self.values), f"cutting {self!r} into cells")
        # Whole multiplicities add up exactly, where probabilities would not.
        masses = np.ones(len(self.values)) if self.multiplicities is None else self.multiplicities
        present = (self.values > 0) & (masses > 0)
        values, (masses,) = merge(self.values[present], masses[None, present])
        return Histogram(values, np.zeros(len(values)), masses).cells(d, delta, groups)


class Isotropic(Eigenvalues):
    """K = I."""

    values: Any = dataclasses.field(default=(1.0,), init=False)
    multiplicities: Any = dataclasses.field(default=None, init=False)

    def __repr__(self) -> str:
        return "Isotropic()"


def positive_edges(values: Floats) -> tuple[float, float]:
    return float(values.min(where=values > 0, initial=np.inf)), float(values.max())


def negative_tolerance(d: int, precision: float) -> float:
    """How far below 0 rounding may leave an eigenvalue, as a share of the largest."""
    return min(precision * max(min(d, 1e3), 16), max(2e-3, 2 * precision))


def checked_eigenvalues(name: str, values: Floats, precision: float = EPSILON) -> Floats:
    """Return `values` with the negative ones that rounding left set to 0."""
    largest, least = values.max(), values.min()
    if least < -max(largest, 0) * negative_tolerance(len(values), precision):
        hint = "; if that is rounding, set it to 0" if least > -1e-4 * largest else ""
        raise ValueError(
            f"{name} must be positive semidefinite, but has the eigenvalue {least:.6g}{hint}"
        )
    if not 1 / LARGEST_SCALE <= largest <= LARGEST_SCALE:
        raise ValueError(
            f"the largest eigenvalue in {name} must be between {1 / LARGEST_SCALE:g} and "
            f"{LARGEST_SCALE:g}, but is {largest:g}"
        )
    values = np.maximum(values, 0.0)
    if positive_edges(values)[0] < SMALLEST_EIGENVALUE:
        raise ValueError(
            f"each eigenvalue in {name} must be 0 or at least {SMALLEST_EIGENVALUE:g}, but one is "
            f"{positive_edges(values)[0]:g}; set such values to 0"
        )
    return values
