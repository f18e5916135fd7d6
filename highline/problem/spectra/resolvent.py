"""Laws given by their Stieltjes transform."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from highline.base import checks
from highline.base.arrays import Array, Complexes, Floats
from highline.base.frozen import brief
from highline.numerics.contour import wedge
from highline.numerics.evaluation import on_array
from highline.numerics.quadrature import panel_rule
from highline.problem.cells import Cells, Histogram
from highline.problem.modes import Modes, Resolution
from highline.problem.spectra.base import Spectrum, checked_support, refuse_branch_cut

MASS_TOLERANCE = 1e-7
# Beside a soft edge, s stays below this over the span of the support.
SOFT_EDGE = 20.0
HISTOGRAM_BINS = 1000
# Less than this is rounding.
LEAST_BIN_MASS = 1e-13


class Resolvent(Spectrum):
    """The law ρ with the Stieltjes transform s(z) = ∫ρ(dλ)/(λ − z), solved on a contour.

    Args:
        stieltjes: s, as a function of one complex number or of an array. It is called only for
            Im z > 0, where Im s(z) must be positive.
        support: Bounds (low, high) on all the eigenvalues, with 0 ≤ low < high < ∞. To follow an
            exponential decay far down, `low` must be the true lower edge.
        atom_at_zero: The share of the eigenvalues that are exactly 0, if `stieltjes` holds them
            but `support` starts above them.
    """

    stieltjes: Callable[[Any], Any]
    support: tuple[float, float]
    atom_at_zero: float = dataclasses.field(default=0.0, kw_only=True)

    _default_method = "contour"

    def __post_init__(self) -> None:
        checks.function("stieltjes", self.stieltjes)
        atom = checks.number("atom_at_zero", self.atom_at_zero, at_least=0, below=1)
        self._set(support=checked_support(self.support), atom_at_zero=atom)
        self._check_branch()
        if atom:
            self._check_atom()
        self._check_support()

    def __repr__(self) -> str:
        atom = f", atom_at_zero={self.atom_at_zero!r}" if self.atom_at_zero else ""
        return f"Resolvent({brief(self.stieltjes)}, {self.support}{atom})"

    def _transform(self, z: Array) -> Complexes:
        return on_array("stieltjes", self.stieltjes, z)

    def _check_branch(self) -> None:
        low, high = self.support
        arc = np.exp(1j * np.pi * np.linspace(0.02, 0.98, 24))
        far = (low + high) / 2 + 1e3 * high * arc
        masses = -far * self._transform(far)
        if np.abs(masses + 1).max() < 0.1:
            raise ValueError(
                "stieltjes has the opposite sign: it must be ∫ρ(dλ)/(λ − z), which is about −1/z "
                "far from the support, but it is about +1/z; negate it"
            )
        near = (low + high) / 2 + (high - low) * np.outer([0.2, 0.51, 1, 4], arc)
        varies = np.abs(masses - masses[0]).max() > 0.5 * np.abs(masses).max()
        if varies or (self._transform(near).imag <= 0).any():
            raise ValueError(
                "stieltjes is on the wrong branch, or is not a Stieltjes transform: it needs "
                "Im s(z) > 0 above the real axis, and s(z) ≈ −1/z far away. Write a root as "
                "sqrt(z − a) * sqrt(z − b), not sqrt((z − a) * (z − b)), and check its sign"
            )

    def _check_atom(self) -> None:
        z = (self.support[0] or self.support[1]) * np.array([-1e-14 + 1e-20j])
        found = -float((z * self._transform(z)).real[0])
        if abs(found - self.atom_at_zero) > 10 * MASS_TOLERANCE:
            raise ValueError(
                f"atom_at_zero is {self.atom_at_zero:.9g}, but stieltjes has the mass {found:.9g} "
                "at 0"
            )

    def _check_support(self) -> None:
        low, high = self.support
        # A wedge is tight at its apex only, so use its mirror image too.
        offsets, factors = wedge(high - low, 1e-6 * (high - low), digits=13, degree=0)
        for z, steps in (low + offsets, factors), (high - offsets.conj(), -factors.conj()):
            mass = (self._on_support(z) @ steps).real + self._atom_outside()
            if not abs(mass - 1) <= MASS_TOLERANCE:
                raise ValueError(
                    f"the support {self.support} must hold all the mass of stieltjes, but a "
                    f"contour around it finds {mass:.9g} instead of 1: widen a support that "
                    "leaves out mass, declare an atom_at_zero, or normalise the transform"
                )

    def _atom_outside(self) -> float:
        return self.atom_at_zero if self.support[0] > 0 else 0.0

    def _on_support(self, z: Complexes) -> Complexes:
        """The transform of the part of the law that lies in the support."""
        return self._transform(z) + self._atom_outside() / z

    def _edges(self) -> tuple[float, float]:
        return self.support

    @functools.cached_property
    def _moments(self) -> Floats:
        """⟨λ⟩, ⟨λ²⟩ and ⟨λ³⟩."""
        low, high = self.support
        offsets, factors = wedge(high - low, (high - low) / 8, digits=18, degree=4)
        z = low + offsets
        return np.asarray(((self._on_support(z) * factors) @ z[:, None] ** [1, 2, 3]).real)

    def _mean(self) -> float:
        return float(self._moments[0])

    def _toward_zero(self, depths: Array) -> tuple[Array, Array]:
        """Points that close in on 0 from the left, by powers of 10, and the transform there."""
        z = self.support[1] * 10.0**-depths * (-1 + 1e-9j)
        return z.real, self._transform(z).real

    def _positive_share(self) -> float:
        if self.support[0] > 0 or self.atom_at_zero:
            return 1 - self.atom_at_zero
        earlier, mass = -np.prod(self._toward_zero(np.array([10, 14])), axis=0)
        # Beside an atom this levels off. Beside a singular density it keeps falling as a power.
        return 1 - float(mass) if mass > max(0.99 * earlier, 1e-10) else 1.0

    def _inverse_moment(self, digits: float) -> float:
        """∫dρ/λ = s(0), for a support that touches 0. More digits move closer, so errors show."""
        _, values = self._toward_zero(digits + np.arange(-4.0, 5.0, 2.0))
        rises = np.diff(values)
        if abs(rises[-1]) <= 1e-13 * values[-1]:
            return float(values[-1])
        ratios = rises[1:] / np.where(rises[:-1] > 0, rises[:-1], np.nan)
        if (ratios >= 0.99).all():
            return math.inf
        if not 0 < ratios[-1] < 0.99:
            raise ValueError(
                "delta = 1 needs ‖X*‖² = s(0), but stieltjes does not settle as z → 0; give the "
                "support's true lower edge, or give the law as a Density"
            )
        # Aitken's extrapolation is exact if s approaches its limit as a power.
        return float(values[-1] + rises[-1] * ratios[-1] / (1 - ratios[-1]))

    def _refuse_pole(self, delta: float) -> None:
        if self.support[0] == 0 and delta > 1:
            raise ValueError(
                f"a Resolvent cannot serve delta = {delta:g} on a support that touches 0, where "
                "z^(1−delta) has a pole; use a Density, or the support's true lower edge"
            )

    def _contour_modes(self, delta: float, resolution: Resolution) -> Modes:
        low, high = self.support
        frozen = np.full(2, self._atom_outside())
        if low == 0 and delta > 0:
            refuse_branch_cut("Resolvent", delta)
            self._refuse_pole(delta)
            frozen[1] = self._inverse_moment(resolution.digits)
        # Errors are relative to the support, which may be far wider than the law.
        lost = -math.log10(min(max(100 * self._moments[2] / high**3, 1e-12), 1.0))
        finer = resolution._replace(digits=resolution.digits + lost)
        offsets, factors = finer.contour(low, high - low, degree=1)
        z = low + offsets
        values = self._on_support(z)
        if abs(values[-1]) * (high - low) < SOFT_EDGE:
            # A constant changes no integral, but at a soft edge it would cancel.
            frozen[1] -= values[-1].real if low == 0 and delta > 0 else 0.0
            values -= values[-1].real
        # For an atom at the edge, this undoes the rounding of z. Elsewhere it does no harm.
        values *= (z - low) / offsets
        return Modes(z, np.array([z, z ** (1 - delta)]) * values * factors, frozen)

    def _positive_cells(self, d: int, delta: float, groups: int | None) -> Cells:
        self._refuse_pole(delta)
        return self._histogram.cells(d, delta, groups)

    @functools.cached_property
    def _histogram(self) -> Histogram:
        """The positive eigenvalues, in bins that narrow toward the lower edge."""
        low, high = self.support
        # Nearer to an edge above 0, the rounding of z would show.
        narrowest = min(max(1e-12, 1e-6 * low / (high - low)), 1e-3)
        graded = np.geomspace(narrowest, 0.02, HISTOGRAM_BINS // 2, endpoint=False)
        edges = low + (high - low) * np.r_[graded, np.linspace(0.02, 1, HISTOGRAM_BINS)]
        # For x above the support's edge, ∫ λ^k dρ below x is Im ∫ z^k·s dz/π along an arc to x.
        turns = np.pi * 0.25 ** np.arange(24)
        angles, steps = (a.ravel() for a in panel_rule(turns[1:], turns[:-1], 16))
        radii = 0.6 * (edges - low)[:, None]
        arcs = radii * np.exp(1j * angles)
        z = edges[:, None] - radii + arcs
        terms = -self._on_support(z) * arcs / np.pi
        below, moment = terms.real @ steps, (terms * z).real @ steps
        # The last bin takes the rest, since an atom at the upper edge would count for half.
        total = 1 - self._atom_outside()
        below[-1], moment[-1] = total, self._mean()
        below = np.r_[total - self._positive_share(), np.minimum(below, total)]
        below = np.maximum.accumulate(below)
        masses, moments = np.diff(below), np.diff(moment, prepend=0.0)
        present = masses > LEAST_BIN_MASS
        left, right = np.r_[low, edges[:-1]][present], edges[present]
        centres = np.clip(moments[present] / masses[present], np.maximum(left, right / 1e3), right)
        atoms = (masses > 1e3 * (np.r_[0, masses[:-1]] + np.r_[masses[1:], 0]))[present]
        widths = np.where(atoms, 0.0, 1.99 * np.minimum(centres - left, right - centres))
        return Histogram(centres, widths, masses[present])
