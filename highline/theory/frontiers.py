"""The compute-optimal exponents of SGD at a constant rate, on power-law random features.

The model and the names of the phases are those of arXiv 2405.15074: the data have variances
j^(−2α), and the target is j^(−β). With σ = 2α + 2β − 1, the risk after u = ∫γ is of the order of

    u^(−σ/2α) + d^(−min(2α, σ)) + u^(1/2α − 1)/d + (γ/d)·u^(1/2α − 2),

where the third term needs α, β > 1/2, and the fourth α > 1/4. The exponents here were derived for
this library, by balancing those terms.
"""

import math
from typing import NamedTuple

from highline.problem.problem import Problem
from highline.problem.random_features import RandomFeatures


class Theory(NamedTuple):
    """A phase, and the powers of the compute that the risk and the best d follow in it."""

    phase: str
    risk_exponent: float
    dimension_exponent: float


def exponents(alpha: float, beta: float) -> Theory | None:
    """They are continuous across the boundaries. There are none where α + β ≤ 1/2."""
    sigma = 2 * alpha + 2 * beta - 1
    if sigma <= 0 or alpha <= 0:
        return None
    if beta <= 0.5:
        phase, xi = ("Ia", 1 / (2 * alpha + 1)) if alpha > 0.5 else ("Ib", 0.5)
        return Theory(phase, -sigma * xi, xi)
    if alpha > 0.5 and beta < alpha:
        return Theory("II", -sigma / (sigma + 1), beta / (alpha + beta))
    if alpha > 0.5:
        return Theory("III", 1 / (4 * alpha) - 1, 0.5)
    if alpha > 1 - math.sqrt(0.5):
        return Theory("IVa", -alpha, 0.5)
    if alpha > 0.25:
        h = 2 * beta - alpha - 2 * alpha * beta
        return Theory("IVb", -(1 - 2 * alpha) * sigma / (2 * h), (beta - alpha) / h)
    q = 3 * alpha + 2 * beta - 2 * alpha * beta - 1
    return Theory("Ic", -alpha * sigma / q, sigma / (2 * q))


def theory_of(large: Problem, small: Problem) -> Theory | None:
    """The exponents of a family, if two of its members show that it is that model."""
    settings = set()
    for problem in large, small:
        features = problem.spectrum
        if not isinstance(features, RandomFeatures) or features.law is None or problem.noise_std:
            return None
        if features._surplus <= 0:
            return None
        alpha = features.law.eigenvalue_exponent / 2
        # Where the trace grows with the latent dimension, that must grow in proportion to d.
        ratio = round(math.log1p(features._surplus), 1) if alpha <= 0.5 else 0.0
        settings.add((alpha, features.law.target_exponent, ratio))
    return exponents(*settings.pop()[:2]) if len(settings) == 1 else None
