"""What every spectrum provides."""

import math
from typing import ClassVar

import numpy as np

from highline.base import checks
from highline.base.frozen import Frozen
from highline.problem.cells import Cells, with_null_space
from highline.problem.modes import Modes, Resolution

# Exponents this near a boundary, such as β + δ = 1, are on it: a grid's rounding leaves that much.
CRITICAL = 1e-12


class Spectrum(Frozen):
    """The law ρ of the eigenvalues of K. Its modes weigh λρ and λ^(1−δ)ρ."""

    _continuous: ClassVar[bool] = True
    _default_method: ClassVar[str] = "eigen"

    def _edges(self) -> tuple[float, float]:
        """The bounds of the positive part of the spectrum."""
        raise NotImplementedError

    def _mean(self) -> float:
        """m = Tr K / d."""
        raise NotImplementedError

    def _stability_threshold(self, batch_size: int) -> float:
        """The constant γ from which SGD's mean risk on least squares is unbounded."""
        return 2 * batch_size / self._mean()

    def _positive_share(self) -> float:
        """The share of the eigenvalues that are not 0."""
        return 1.0

    def _atom_at_zero(self) -> float:
        return 1 - self._positive_share()

    def _finite_risk(self, delta: float) -> bool:
        """Whether ∫λ^(1−δ) dρ is finite."""
        return True

    def _error(self, delta: float) -> float:
        """The relative error that no refinement of the modes can remove."""
        return 0.0

    def _modes(self, delta: float, resolution: Resolution) -> Modes:
        raise ValueError(
            f"{type(self).__name__} has no eigenvalues to give, so method='eigen' cannot serve it; "
            "use method='contour'"
        )

    def _contour_modes(self, delta: float, resolution: Resolution) -> Modes:
        raise NotImplementedError

    def _positive_cells(self, d: int, delta: float, groups: int | None) -> Cells:
        """The cells of the law of the positive eigenvalues alone."""
        raise NotImplementedError

    def _cells(self, d: int, delta: float, groups: int | None) -> Cells:
        share = self._positive_share()
        count = d if groups == 1 else min(max(round(share * d), 1), d)
        positive = self._positive_cells(count, delta, groups and groups - (count < d))
        return with_null_space(positive, share, d)


def checked_support(support: object) -> tuple[float, float]:
    ends = checks.array("support", support, at_least=0)
    if len(ends) != 2 or not ends[0] < ends[1]:
        raise ValueError(f"support must be (low, high) with low < high, but got {support!r}")
    return float(ends[0]), float(ends[1])


def power_mass(width: float, power: float) -> float:
    """∫ x^power dx from 0 to `width`, which may be infinite."""
    return width ** (power + 1) / (power + 1) if power + 1 > CRITICAL else math.inf


def refuse_branch_cut(name: str, delta: float) -> None:
    if delta != np.round(delta):
        raise ValueError(
            f"the contour cannot serve delta = {delta:g} on this {name}: its support touches 0, "
            "where z^(−delta) has a branch cut, so the weighted measure needs a transform of its "
            "own; use a whole delta, or a Density with method='eigen'"
        )
