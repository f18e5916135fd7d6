"""The Marchenko–Pastur law."""

import functools
import math

import numpy as np

from highline.base import checks
from highline.numerics.density import Discretised, discretise
from highline.problem.modes import Modes, Resolution
from highline.problem.spectra.base import refuse_branch_cut
from highline.problem.spectra.density import ContinuousSpectrum
from highline.problem.spectra.eigenvalues import LARGEST_SCALE


class MarchenkoPastur(ContinuousSpectrum):
    """The spectrum of a sample covariance of n isotropic rows in d dimensions.

    Its edges are (1 ± √ratio)². Above a ratio of 1, a share 1 − 1/ratio of it lies at 0.

    Args:
        ratio: d/n, above 0.
    """

    ratio: float

    def __post_init__(self) -> None:
        self._set(ratio=checks.number("ratio", self.ratio, above=0, at_most=LARGEST_SCALE))

    def _low_and_span(self) -> tuple[float, float]:
        """Far from a ratio of 1, the difference of the edges would lose the span to rounding."""
        root = math.sqrt(self.ratio)
        return ((1 - self.ratio) / (1 + root)) ** 2, 4 * root

    def _edges(self) -> tuple[float, float]:
        low, span = self._low_and_span()
        return low, low + span

    def _mean(self) -> float:
        return 1.0

    def _positive_share(self) -> float:
        return min(1 / self.ratio, 1.0)

    @functools.cached_property
    def _fine(self) -> Discretised:
        low, span = self._low_and_span()
        unit = discretise(lambda x: np.sqrt(x * (1 - x)) / (low + span * x), 0.0, 1.0)
        return unit.moved(low, span)

    def _contour_modes(self, delta: float, resolution: Resolution) -> Modes:
        low, span = self._low_and_span()
        # Far from the spectrum the roots below are nearly a polynomial, so stay close to it.
        close = resolution._replace(reach=max(resolution.reach, 2 / span))
        offsets, factors = close.contour(low, span, degree=1)
        z, x = low + offsets, offsets / span
        # This is z·s(z), less a polynomial that changes no integral but would cancel.
        weights = 8 * np.sqrt(x) * np.sqrt(x - 1) * (factors / span)
        frozen = np.full(2, self._atom_at_zero())
        if low == 0:
            refuse_branch_cut("spectrum", delta)
            # The contour now encloses 0, but the root vanishes there, so 1/z adds no residue.
            frozen[1] = math.inf if delta else 0.0
        return Modes(z, np.array([weights, weights * z**-delta]), frozen)
