"""The fixed point that gives the resolvent of random features.

Source: Paquette, Paquette, Xiao and Pennington, arXiv 2405.15074. Their fixed point μ(z) is
written here in ω = z/μ, for which it is explicit: z = ω·(1 − Σ c/(c − ω)/d).
"""

import functools

import numpy as np

from highline.base.arrays import Complexes
from highline.base.errors import SolverError
from highline.numerics.projection import Variances
from highline.numerics.secular import secular_root

NEWTON_STEPS = 200


class FixedPoint:
    """z(ω) and its inverse, off the spectrum.

    Args:
        variances: They must resolve any ω outside their range, so both its ends are among them.
        surplus: v/d − 1.
    """

    def __init__(self, variances: Variances, surplus: float) -> None:
        self.variances, self.surplus = variances, surplus

    def z_and_slope(self, omega: complex) -> tuple[complex, complex]:
        """z(ω) and its derivative."""
        c, eigen, _, leading, trailing, shortfall = self.variances
        inverse = 1 / (c - omega)
        mu = complex(shortfall - trailing @ inverse - omega * (leading @ inverse))
        return omega * mu, mu - omega * complex((eigen * inverse) @ inverse)

    def _root(self, part: int, left: float, right: float, value: float = 0.0) -> float:
        """The real ω at which z(ω), for `part` 0, or its derivative takes this value."""
        from scipy.optimize import brentq

        def miss(omega: float) -> float:
            return self.z_and_slope(omega)[part].real - value

        return float(brentq(miss, left, right, xtol=1e-300, rtol=1e-15, maxiter=2000))

    @functools.cached_property
    def turning_points(self) -> tuple[float, float]:
        """The outermost real ω at which z(ω) turns, and so reaches an edge of the spectrum."""
        c, eigen = self.variances[:2]
        upper = c[-1] + secular_root(c[-1] - c, eigen * c, power=2)
        if self.surplus == 0:
            return 0.0, upper
        bracket = (-2 * upper, 0.0) if self.surplus > 0 else (0.0, c[0] * (1 - 1e-14))
        return self._root(1, *bracket), upper

    @functools.cached_property
    def edges(self) -> tuple[float, float]:
        """The bounds of the positive spectrum."""
        low, high = (abs(self.z_and_slope(omega)[0]) for omega in self.turning_points)
        return float(low), float(high)

    def real_transform(self, z: float) -> float:
        """⟨λ/(λ − z)⟩, for a real z outside the edges."""
        (c, eigen), (lower, upper) = self.variances[:2], self.turning_points
        left, right = (upper, 2 * z) if z > self.edges[1] else (-2 * eigen.sum(), lower)
        return float(eigen @ (1 / (c - self._root(0, left, right, z))))

    def above_spectrum(self, mean: float) -> float:
        """The least z above the spectrum at which ⟨λ/(z − λ)⟩ is at most `mean`.

        That average is finite at the top edge, so the edge itself may be the z.
        """
        c, eigen = self.variances[:2]
        omega = c[-1] + secular_root(c[-1] - c, eigen / mean)
        return float(self.z_and_slope(max(omega, self.turning_points[1]))[0].real)

    @functools.cached_property
    def unfit_variance(self) -> float:
        """The variance of the part of the label that the features cannot fit."""
        if self.surplus <= 0:
            return 0.0
        c, eigen, signal = self.variances[:3]
        omega = self._root(0, -2 * eigen.sum(), -1e-3 * c[0] * min(self.surplus, 1.0))
        return float(signal @ (omega / (omega - c)))

    def transforms(self, z: Complexes) -> Complexes:
        """The Stieltjes transforms of λρ and of λD(0), along a contour."""
        (c, eigen, signal), omega = self.variances[:3], self._subordinate(z)
        inverses = 1 / (c[:, None] - omega)
        return np.array([eigen @ inverses, signal @ inverses * (omega / z)])

    def _subordinate(self, z: Complexes) -> Complexes:
        """Solve z(ω) = z along the contour. Only the right root lies in the upper half-plane."""
        roots = np.empty_like(z)
        omega = complex(max(z[0].real - self.variances.eigen.sum(), z[0].real / 2), z[0].imag)
        for k, wanted in enumerate(z):
            value, slope = self.z_and_slope(omega)
            for _ in range(NEWTON_STEPS):
                miss = value - wanted
                step = miss / slope
                if abs(step) <= 1e-9 * omega.imag or abs(miss) <= 1e-14 * abs(wanted):
                    break
                for _ in range(60):
                    value, slope = self.z_and_slope(omega - step)
                    if (omega - step).imag > 0 and abs(value - wanted) < abs(miss):
                        break
                    step /= 2
                omega -= step
            else:
                raise SolverError(f"the fixed point of the random features failed at z = {wanted}")
            roots[k] = omega = omega - step
        return roots
