"""The two constants by which Adam and RMSprop enter the equations, from their integrals.

On least squares, a coordinate of the gradient is nearly a normal y whose variance W is χ²_B/B. It
enters the v that divides it, so large gradients count for less. Let Z be the sum of its weights
(1 − β₁)·β₁^j/√v_j over the steps j ≥ 0. Then c₁ = E y²Z is the update's linear response, and
c₂ = E y²Z² its long-run variance.

Since 1/√v = ∫e^(−ξv) dξ/√(πξ), and v is a sum of independent terms, both are integrals of products.
With φ(ξ) = E e^(−ξ(1 − β₂)y²),

    Φ(ξ) = Π_j φ(ξβ₂^j),    S(ξ; θ) = −Σ_j θ^j·(φ′/φ)(ξβ₂^j)/(1 − β₂),
    c₁ = (1 − β₁)·∫Φ(ξ)·S(ξ; β₁) dξ/√(πξ),
    c₂ = (1 − β₁)²·Σ_(j∈ℤ) β₁^|j|·∫Φ(ζ)·J(ζβ₂^|j|) dζ/√(πζ),
    J(a) = ∫Φ(ξ + a)/Φ(a)·S(ξ + a; β₁²) dξ/√(πξ).
"""

import functools
import math
from collections.abc import Callable

import numpy as np

from highline.base.arrays import Floats
from highline.numerics.lanczos import sum_rule
from highline.numerics.quadrature import chi_square_rule

# The trapezoid rule in log ξ. It gives the constants to about 1e-9.
STEP = 0.25
LOGS = np.arange(-48.0, 32.0, STEP)
# A sum over steps ends where its terms have fallen by this many e-folds.
E_FOLDS, ORDER = 36.0, 10


@functools.lru_cache(maxsize=256)
def adam_constants(beta1: float, beta2: float, batch_size: int) -> tuple[float, float]:
    """c₁ and c₂. They need β₁² ≤ β₂."""
    points, (variances, chances) = np.exp(LOGS), chi_square_rule(batch_size)
    logs = np.log1p(2 * (1 - beta2) * np.outer(points, variances))
    phi, lost = np.exp(-logs / 2) @ chances, np.expm1(-logs / 2) @ chances
    # Where φ is near 1, its logarithm is summed over many steps and must keep its own digits.
    log_phi = np.where(phi < 0.5, np.log(phi), np.log1p(lost.clip(-0.6, 0)))
    tilt = np.exp(-1.5 * logs) @ (chances * variances) / phi
    log_decay = math.log(beta2) if beta2 else -2 * (LOGS[-1] - LOGS[0])

    def over_steps(values: Floats, share: float) -> Floats:
        """Σ_(j≥0) share^j·F(ξβ₂^j), where F has `values`. With a share of 1, F must vanish at 0."""
        if not share:
            return values
        last = E_FOLDS / -math.log(share) if share < 1 else (E_FOLDS + LOGS[-1]) / -log_decay
        ends = np.r_[0, np.geomspace(ORDER, ORDER + last, 2 + round(math.log2(1 + last / ORDER)))]
        steps, counts = sum_rule(ends.round(), ORDER)
        later = _interpolant(values)(LOGS[:, None] + steps * log_decay)
        return np.asarray(values + later @ (counts * share**steps))

    log_product, weights = over_steps(log_phi, 1.0), STEP * np.sqrt(points / math.pi)
    product = np.exp(log_product)
    response = (1 - beta1) * (weights * product) @ over_steps(tilt, beta1)
    if not beta1:  # Z² is then 1/v, which is ∫e^(−ξv) dξ.
        return float(response), float(STEP * (points * product) @ tilt) if beta2 else 1.0

    sums = np.logaddexp.outer(LOGS, LOGS)
    falls = np.minimum(_interpolant(log_product)(sums) - log_product[:, None], 0.0)
    inner = (np.exp(falls) * _interpolant(over_steps(tilt, beta1**2))(sums)) @ weights
    diffusion = (1 - beta1) ** 2 * (weights * product) @ (2 * over_steps(inner, beta1) - inner)
    return float(response), float(diffusion)


def _interpolant(values: Floats) -> Callable[[Floats], Floats]:
    """A function of log ξ, which is constant beyond the grid."""
    from scipy.interpolate import make_interp_spline

    spline = make_interp_spline(LOGS, values, k=7)
    return lambda logs: spline(logs.clip(LOGS[0], LOGS[-1]))
