"""Linear random features, through the deterministic equivalent of their resolvent.

Source: Paquette, Paquette, Xiao and Pennington, arXiv 2405.15074. Their fixed point μ(z) is
written here in ω = z/μ, for which it is explicit: z = ω·(1 − Σ c/(c − ω)/d).
"""

import functools
import math

import numpy as np

from highline import checks, limits
from highline.arrays import Complexes, Floats
from highline.errors import SolverError
from highline.numerics.compression import compress_toward_ends
from highline.numerics.secular import secular_root
from highline.problem.finite import Finite, Instance, checked_vector
from highline.problem.fit import fit
from highline.problem.modes import MASTER_ORDER, Modes, Resolution
from highline.problem.spectra.eigenvalues import checked_eigenvalues

NEWTON_STEPS = 200


class RandomFeatures(Instance):
    """K = WᵀCW, where C = diag(`covariance`) and W has independent N(0, 1/d) entries."""

    covariance: Floats
    target: Floats

    _default_method = "contour"

    def __post_init__(self) -> None:
        covariance = checked_eigenvalues("covariance", checks.array("covariance", self.covariance))
        self._set(
            dimension=checks.integer("d", self.dimension),
            covariance=covariance,
            target=checked_vector("target", self.target, len(covariance)),
        )

    def __repr__(self) -> str:
        return f"<random features with v = {len(self.covariance)}, d = {self.dimension}>"

    @functools.cached_property
    def _sums(self) -> tuple[Floats, Floats]:
        """A few hundred values c whose weights stand for Σ c_j·g(c_j)/d and Σ c_j·τ_j²·g(c_j)."""
        varies = self.covariance > 0
        c, target = self.covariance[varies], self.target[varies]
        return compress_toward_ends(c, np.array([c / self.dimension, c * target**2]), MASTER_ORDER)

    @functools.cached_property
    def _surplus(self) -> float:
        """v/d − 1, where v counts the directions in which the data vary."""
        return (np.count_nonzero(self.covariance) - self.dimension) / self.dimension

    def _z_and_slope(self, omega: complex) -> tuple[complex, complex]:
        """z(ω) and its derivative."""
        c, (weights, _) = self._sums
        inverse = 1 / (c - omega)
        terms = weights * inverse
        # Two forms of the same μ. The one with the smaller sum cancels less.
        direct, shifted = terms.sum(), omega * (terms @ (1 / c))
        mu = 1 - direct if abs(direct) < abs(shifted) else -self._surplus - shifted
        return omega * mu, mu - omega * (terms @ inverse)

    def _root(self, part: int, left: float, right: float, value: float = 0.0) -> float:
        """The real ω at which z(ω), for `part` 0, or its derivative takes this value."""
        from scipy.optimize import brentq

        def miss(omega: float) -> float:
            return self._z_and_slope(omega)[part].real - value

        return float(brentq(miss, left, right, xtol=1e-300, rtol=1e-15, maxiter=2000))

    @functools.cached_property
    def _turning_points(self) -> tuple[float, float]:
        """The outermost real ω at which z(ω) turns, and so reaches an edge of the spectrum."""
        c, (weights, _) = self._sums
        upper = c[-1] + secular_root(c[-1] - c, weights * c, power=2)
        if self._surplus == 0:
            return 0.0, upper
        bracket = (-2 * upper, 0.0) if self._surplus > 0 else (0.0, c[0] * (1 - 1e-14))
        return self._root(1, *bracket), upper

    @functools.cached_property
    def _support(self) -> tuple[float, float]:
        low, high = (abs(self._z_and_slope(omega)[0]) for omega in self._turning_points)
        return float(low), float(high)

    def _edges(self) -> tuple[float, float]:
        return self._support

    def _real_transform(self, z: float) -> float:
        c, (weights, _) = self._sums
        lower, upper = self._turning_points
        left, right = (upper, 2 * z) if z > self._support[1] else (-2 * weights.sum(), lower)
        return float(weights @ (1 / (c - self._root(0, left, right, z))))

    def _above_spectrum(self, total: float) -> float:
        """Σ λ/(z − λ) equals Σ c/(ω − c). It is finite at the top edge, so that may be the z."""
        c, (weights, _) = self._sums
        omega = c[-1] + secular_root(c[-1] - c, weights * (self.dimension / total))
        return float(self._z_and_slope(max(omega, self._turning_points[1]))[0].real)

    def _mean(self) -> float:
        return float(self.covariance.sum() / self.dimension)

    def _positive_share(self) -> float:
        return min(1 + self._surplus, 1.0)

    def _unfit_variance(self) -> float:
        if self._surplus <= 0:
            return 0.0
        c, (weights, signal) = self._sums
        omega = self._root(0, -2 * weights.sum(), -1e-3 * c[0] * min(self._surplus, 1.0))
        return float(signal @ (omega / (omega - c)))

    def _subordinate(self, z: Complexes) -> Complexes:
        """Solve z(ω) = z along the contour. Only the right root lies in the upper half-plane."""
        roots = np.empty_like(z)
        omega = complex(max(z[0].real - self._sums[1][0].sum(), z[0].real / 2), z[0].imag)
        for k, wanted in enumerate(z):
            value, slope = self._z_and_slope(omega)
            for _ in range(NEWTON_STEPS):
                miss = value - wanted
                step = miss / slope
                if abs(step) <= 1e-9 * omega.imag or abs(miss) <= 1e-14 * abs(wanted):
                    break
                for _ in range(60):
                    value, slope = self._z_and_slope(omega - step)
                    if (omega - step).imag > 0 and abs(value - wanted) < abs(miss):
                        break
                    step /= 2
                omega -= step
            else:
                raise SolverError(f"the fixed point of the random features failed at z = {wanted}")
            roots[k] = omega = omega - step
        return roots

    def _contour_modes(self, delta: float, resolution: Resolution) -> Modes:
        low, high = self._support
        offsets, factors = resolution.contour(low, high - low)
        z = low + offsets
        omega = self._subordinate(z)
        c, weights = self._sums
        # The first sum is 1 − μ, the transform of λρ. The second, over μ = z/ω, is that of λD(0).
        eigen, fitted = weights @ (1 / (c[:, None] - omega))
        fitted *= omega / z
        # With v = d the spectrum reaches 0, and the least-norm X* has no finite mean square.
        distance = math.inf if self._surplus == 0 and weights[1].any() else 0.0
        frozen = np.array([self._atom_at_zero(), distance, -distance, distance])
        return Modes(z, np.array([eigen, fitted, -fitted, fitted]) * factors, frozen)

    def _draw(self, generator: np.random.Generator) -> tuple[Finite, float]:
        """The problem for one real W, and the variance of the label that it cannot fit."""
        v, d = len(self.covariance), self.dimension
        limits.require_memory(8 * (2 * v * d + 4 * min(v, d) ** 2), f"drawing W of {v} × {d}")
        roots = np.sqrt(self.covariance)
        rows = generator.standard_normal((v, d))
        rows *= roots[:, None] / math.sqrt(d)
        problem, _, residuals = fit(rows, roots * self.target, np.zeros(d), 1)
        return problem, float(residuals @ residuals)
