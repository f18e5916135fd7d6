"""Linear random features, through the deterministic equivalent of their spectrum."""

import functools
import math
from typing import Any

import numpy as np

from highline.base import checks, limits
from highline.base.arrays import Array, Floats
from highline.numerics.compression import compress_toward_ends, merge
from highline.numerics.lanczos import gauss_compress
from highline.numerics.projection import Variances, projected_rule
from highline.problem.finite import Finite, Instance, checked_vector
from highline.problem.fit import fit
from highline.problem.fixed_point import FixedPoint
from highline.problem.modes import (
    DIGITS_PER_NODE,
    MASTER_DIGITS,
    MASTER_ORDER,
    Atoms,
    Modes,
    Resolution,
    shared_digits,
)
from highline.problem.scaling_law import ScalingLaw
from highline.problem.spectra.eigenvalues import checked_eigenvalues

# Real nodes come this near to the lower edge, as a share of it. Nearer ones would round to it.
NEAREST_TO_EDGE = 1e-15
# Terms share a Gauss rule only if the numbers of variances in them differ by less than this factor.
WIDEST_COUNTS = 1e6


class RandomFeatures(Instance):
    """K = WᵀCW, where C is diagonal and W has independent N(0, 1/d) entries.

    The data are described either by two arrays, or by a scaling law.
    """

    covariance: Floats | None
    target: Floats | None
    law: ScalingLaw | None = None

    _default_method = "contour"

    def __post_init__(self) -> None:
        self._set(dimension=checks.integer("d", self.dimension))
        if self.law is None:
            given: Any = self.covariance, self.target
            covariance = checked_eigenvalues("covariance", checks.array("covariance", given[0]))
            target = checked_vector("target", given[1], len(covariance))
            self._set(covariance=covariance, target=target)

    def __repr__(self) -> str:
        law = "" if self.law is None else f", {self.law._exponents()}"
        return f"<random features with v = {self._latent_dimension}, d = {self.dimension}{law}>"

    @property
    def _latent_dimension(self) -> int:
        return len(self._arrays()[0]) if self.law is None else self.law.dimension

    def _arrays(self) -> tuple[Floats, Floats]:
        """The v variances and the target."""
        if self.law is not None:
            data = self.law._finite()
            return data.values, data.star
        assert self.covariance is not None and self.target is not None
        return self.covariance, self.target

    def _terms(self, digits: float) -> tuple[Floats, Floats, Array]:
        """The positive variances c, the weights c/d and cτ², and which are the d largest."""
        d = self.dimension
        if self.law is not None:
            j, counts, squares = self.law._terms(digits, d if self._surplus > 0 else None)
            c = j**-self.law.eigenvalue_exponent
            return c, np.array([counts * c / d, c * squares]), j < d + 0.5
        c, target = self._arrays()
        limits.require_memory(160.0 * len(c), f"random features of {len(c)} variances")
        c, target = c[c > 0], target[c > 0]
        leading = np.ones(len(c), bool)
        if len(c) > d:
            leading[np.argpartition(c, len(c) - d)[:-d]] = False
        return c, np.array([c / d, c * target**2]), leading

    @functools.cached_property
    def _surplus(self) -> float:
        """v/d − 1, where v counts the directions in which the data vary."""
        v = np.count_nonzero(self._arrays()[0]) if self.law is None else self.law.dimension
        return float((v - self.dimension) / self.dimension)

    def _variances(self, c: Floats, weights: Floats) -> Variances:
        eigen, signal, leading, trailing = weights
        return Variances(c, eigen, signal, leading, trailing, max(-self._surplus, 0.0))

    @functools.cached_property
    def _fixed_point(self) -> FixedPoint:
        terms = compress_toward_ends(*_four_sums(*self._terms(MASTER_DIGITS)), MASTER_ORDER)
        return FixedPoint(self._variances(*terms), self._surplus)

    def _edges(self) -> tuple[float, float]:
        return self._fixed_point.edges

    def _real_transform(self, z: float) -> float:
        return self._fixed_point.real_transform(z)

    def _above_spectrum(self, total: float) -> float:
        return self._fixed_point.above_spectrum(total / self.dimension)

    def _mean(self) -> float:
        return float(self._fixed_point.variances.eigen.sum())

    def _positive_share(self) -> float:
        return min(1 + self._surplus, 1.0)

    def _unfit_variance(self) -> float:
        return self._fixed_point.unfit_variance

    def _contour_modes(self, delta: float, resolution: Resolution) -> Modes:
        low, high = self._edges()
        offsets, factors = resolution.contour(low, high - low)
        z = low + offsets
        return self._all_measures(Modes(z, self._fixed_point.transforms(z) * factors, np.zeros(2)))

    def _modes(self, delta: float, resolution: Resolution) -> Modes:
        low, high = self._edges()
        # With v = d the spectrum reaches 0, so the longest time decides how far down to look.
        depth = NEAREST_TO_EDGE * low or _rounded_down(min(resolution.width, high) / 16)
        key = shared_digits(resolution.finest_digits), depth
        if key not in self._real_rules:
            self._real_rules[key] = self._real_rule(*key)
        return self._all_measures(self._real_rules[key].modes(resolution))

    @functools.cached_property
    def _real_rules(self) -> dict[tuple[float, float], Atoms]:
        return {}

    def _real_rule(self, digits: float, depth: float) -> Atoms:
        """The two measures on the real axis, between the edges of the spectrum."""
        c, weights, leading = self._terms(digits)
        # In these units, no square of a variance or of its inverse leaves the range of floats.
        unit = 2.0 ** round((math.log2(c.min()) + math.log2(c.max())) / 2)
        units = np.array([[unit], [unit * ((weights[1] / c).max() or 1.0)]])
        turning = self._fixed_point.turning_points[0] / unit
        terms = _few_terms(c / unit, weights / units, leading, turning, digits)
        nodes, weights = projected_rule(self._variances(*terms), digits, depth / unit)
        nodes = np.clip(unit * nodes, *self._edges())
        return Atoms(Modes(nodes, weights * units, np.zeros(2)))

    def _all_measures(self, modes: Modes) -> Modes:
        """From the eigenvalues' measure and the initial error's. X₀ is 0, so the error is −X*."""
        nodes, (eigen, fitted), (slow, distance) = modes
        if self._surplus == 0 and self._fixed_point.variances.signal.any():
            # The spectrum reaches 0, and the least-norm X* has no finite mean square.
            distance = math.inf
        frozen = np.array([self._atom_at_zero() + slow, distance, -distance, distance])
        return Modes(nodes, np.array([eigen, fitted, -fitted, fitted]), frozen)

    def _draw(self, generator: np.random.Generator) -> tuple[Finite, float]:
        """The problem for one real W, and the variance of the label that it cannot fit."""
        v, d = self._latent_dimension, self.dimension
        limits.require_memory(8 * (2 * v * d + 4 * min(v, d) ** 2), f"drawing W of {v} × {d}")
        covariance, target = self._arrays()
        roots = np.sqrt(covariance)
        rows = generator.standard_normal((v, d))
        rows *= roots[:, None] / math.sqrt(d)
        solved = fit(rows, roots * target, np.zeros(d), 1)
        return solved.problem, float(np.vdot(solved.residuals, solved.residuals))


def _four_sums(c: Floats, weights: Floats, leading: Array) -> tuple[Floats, Floats]:
    """The terms, with the rows of weights that `Variances` holds."""
    return c, np.array([*weights, leading * weights[0] / c, ~leading * weights[0]])


def _few_terms(
    c: Floats, weights: Floats, leading: Array, turning: float, digits: float
) -> tuple[Floats, Floats]:
    """Gauss rules for the four sums, which resolve any ω on the curve that starts at `turning`."""
    order, counts = math.ceil(digits / DIGITS_PER_NODE) + 1, weights[0] / c
    # The signal of a term would drown in the rounding of terms that stand for far more variances.
    groups = 2 * (np.log(counts / counts.min()) / math.log(WIDEST_COUNTS)).astype(int) + leading
    parts = []
    for group in np.flatnonzero(np.bincount(groups)):
        members, leads = groups == group, bool(group % 2)
        # The curve reads c²τ², and the leading variances' rule must also integrate 1/c.
        rows = np.array([weights[0, members], weights[1, members] * c[members]])
        nodes, rows = gauss_compress(
            c[members], rows, max(turning, 0.0) if leads else turning, order
        )
        rows[1] /= nodes
        parts.append(np.vstack(_four_sums(nodes, rows, np.full(len(nodes), leads))))
    table = np.hstack(parts)
    return merge(table[0], table[1:])


def _rounded_down(width: float) -> float:
    """A power of 1e20, so that requests of about the same reach share one rule."""
    return 10.0 ** (20 * math.floor(math.log10(width) / 20))
