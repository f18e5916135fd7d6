"""Logistic regression, and its Gaussian averages."""

import math
from functools import partial
from typing import Annotated, Any

import numpy as np

from highline.base import checks
from highline.jit.decorators import inlined, jit, vectorised
from highline.jit.packs import LANES
from highline.models.base import Loss, Moments, Sample

SMALL_GAP = 1e-3
# Normalised steps see a slope however small it is. So past this margin m, e⁻ᵐ falls only as this
# power of m, which keeps the slopes in order, and keeps their squares from underflowing.
FAR_MARGIN, FAR_POWER = 100.0, 20.0
GREGORY = 1 / np.arange(1.0, 40.0, 2.0)
NORMAL_PEAK, TAN_PI_8 = 1 / math.sqrt(2 * math.pi), math.sqrt(2) - 1
LARGEST_DEVIATION = 1e7  # of x*
# A logistic variable is a normal one with a random variance v (Andrews and Mallows, 1974), so
# σ(x) = E Φ(x/√v). Every Gaussian average of Φ has a closed form, at any variance. These are the
# nodes v and the weights of the Gauss rule for the law of log v.
VARIANCES, WEIGHTS = np.array(
    [
        (0.2855116915824031, 1.9902808516365405e-06),
        (0.41766590325396746, 0.00023835175450732804),
        (0.6023672736915758, 0.0050614152543429665),
        (0.875400146877812, 0.03734187616420353),
        (1.291789585661193, 0.1276929339700282),
        (1.9386285459956756, 0.23893012683831907),
        (2.9481555197988283, 0.272059909514553),
        (4.503703131676507, 0.19907763965881464),
        (6.833604250381293, 0.09203428607904013),
        (10.220542239519787, 0.02433416250820921),
        (15.057971194198535, 0.003086737255253622),
        (22.004207662963417, 0.00013943381801782823),
        (32.60065400414731, 1.1369038588291554e-06),
    ]
).T.copy()
# Each pair of nodes stands once, for both of its orders.
_FIRST, _SECOND = np.tril_indices(len(VARIANCES))
_WEIGHTS = np.where(_FIRST == _SECOND, 1, 2) * WEIGHTS[_FIRST] * WEIGHTS[_SECOND]
# Pairs without weight fill up the last SIMD register.
PAIR_WEIGHTS = np.pad(_WEIGHTS, (0, -len(_WEIGHTS) % LANES))
PAIRS = np.array([np.resize(VARIANCES[k], len(PAIR_WEIGHTS)) for k in (_FIRST, _SECOND)])


class Logistic(Loss):
    """The loss of a `Problem`, f = log(1 + eˣ) − x·y, with the label y = σ(x* + ε).

    With noise, the risk is least at a multiple of X* below 1. `Polyak` and `squared_distance`
    still refer to X*.

    Args:
        labels: `"soft"` uses y itself. `"hard"` draws a label of 0 or 1 with mean y.
    """

    labels: Annotated[str, partial(checks.choice, options=("soft", "hard"))] = "soft"

    _unit, _roughness, _is_convex = 1.0, 4.0, True

    @property
    def hard(self) -> bool:
        return self.labels == "hard"

    def value(self, sample: Sample) -> float:
        x, logit = sample.x, sample.x_star + sample.noise
        # The chance of the class that x speaks against, without a subtraction from 1.
        against = _sigmoid(-logit if x > 0 else logit)
        if self.hard:
            against = 1.0 if (sample.uniform < _sigmoid(logit)) != (x > 0) else 0.0
        small = _decay(abs(x))  # log is far quicker than log1p.
        return abs(x) * against + (math.log(1 + small) if small > 0.01 else math.log1p(small))

    def derivative(self, sample: Sample) -> float:
        logit = sample.x_star + sample.noise
        if self.hard:
            return slope_for_class(sample.x, sample.uniform < _sigmoid(logit))
        gap = sample.residual - sample.noise
        if abs(gap) > SMALL_GAP:
            side = -math.copysign(1.0, logit)  # on which σ is small, and so has all its digits
            return side * (_sigmoid(side * sample.x) - _sigmoid(side * logit))
        # σ(x) − σ(logit) as a product, since the subtraction would lose a small slope.
        return -_sigmoid(sample.x) * _sigmoid(-logit) * math.expm1(-gap)

    def averages(self, moments: Moments) -> tuple[float, float, float, float]:
        return self._averages(moments)[:4]

    def _averages(self, moments: Moments) -> tuple[float, float, float, float, float]:
        """Those four, and A − C. Along a large X*, the drift is lost if that is a subtraction."""
        # The noise only widens the label's logit y = x* + ε, whose variance is b.
        a, b, c = max(moments.b11, 0.0), moments.b22 + moments.noise_variance, moments.b12
        difference = moments.residual_variance + 2 * moments.residual_cross - moments.noise_variance
        # The variance of x given x*, from the smaller of x and x − x*, which cancels less.
        if a < moments.residual_variance:
            across = _conditional_variance(a, c, moments.b22)
        else:
            across = _conditional_variance(
                moments.residual_variance, moments.residual_cross, moments.b22
            )
        # The variance of x given y.
        spread = across * (moments.b22 / b) + a * (moments.noise_variance / b) if b > 0 else 0.0

        risk = curvature = coupling = mismatch = variances = 0.0
        for k in range(len(VARIANCES)):
            v, weight = VARIANCES[k], WEIGHTS[k] * NORMAL_PEAK
            root_a, root_b = math.sqrt(a + v), math.sqrt(b + v)
            per_a, per_b = 1 / root_a, 1 / root_b
            curvature, coupling = curvature + weight * per_a, coupling + weight * per_b  # E σ′
            mismatch -= weight * (difference / (root_a + root_b)) * per_a * per_b
            # E log(1 + eˣ) − E x·σ(y) has the terms root_a − c/root_b, which cancel if c > 0.
            if c > 0:
                squares = spread * (b * per_b * per_b) + v * (1 + a * per_b * per_b)
                risk += weight * squares / (root_a + c * per_b)
            else:
                risk += weight * (root_a - c * per_b)
                # Var σ(x) + Var σ(y), where Var σ(x) = 1/4 − E σ′(x).
                root = math.sqrt(v)
                both = a * per_a / (root_a + root) + b * per_b / (root_b + root)
                variances += weight * both / root

        squared_slope = _squared_gap(a, b, abs(c), difference, spread)
        if c < 0:  # σ − 1/2 is odd, so the gaps at c and at −c add up to twice the variances.
            squared_slope = 2 * variances - squared_slope
        return risk, curvature, coupling, squared_slope + self.hard * coupling, mismatch

    def _kurtosis(self, squared_slope: Any) -> Any:
        # |f′| ≤ 1 gives the first bound. Near an exact fit, f′ is a normal times σ′(x*).
        return np.minimum(1 / squared_slope, math.inf if self.hard else 30.0)

    def _caution(self, start: Moments, dimension: int | None) -> str | None:
        if (deviation := math.sqrt(start.b22)) > LARGEST_DEVIATION:
            raise ValueError(
                f"the logits ⟨a, X*⟩ have a standard deviation of {deviation:.3g}, past the "
                f"logistic loss's limit of {LARGEST_DEVIATION:g}, where rounding swamps the risk; "
                "scale the signal down"
            )
        return None


@jit
def slope_for_class(x: float, is_one: bool) -> float:
    """σ(x) − y for a label of 0 or 1. It keeps its digits as it nears 0."""
    sign = -1.0 if is_one else 1.0
    return sign * _sigmoid(sign * x)


@jit
def _sigmoid(x: float) -> float:
    small = _decay(abs(x))
    return (small if x < 0 else 1.0) / (1 + small)


@jit
def _decay(margin: float) -> float:
    if margin > FAR_MARGIN:
        margin = FAR_MARGIN + FAR_POWER * math.log(margin / FAR_MARGIN)
    return math.exp(-margin)


@jit
def _conditional_variance(variance: float, covariance: float, given: float) -> float:
    return max(variance - covariance * (covariance / given), 0.0) if given > 0 else variance


@vectorised
def _squared_gap(a: float, b: float, c: float, difference: float, spread: float) -> float:
    """E (σ(x) − σ(y))², for the variances a and b, and a covariance c ≥ 0.

    `difference` is a − b, and `spread` is a − c²/b, each without cancellation.

    By Sheppard's formula, E Φ(x/√v)·Φ(y/√w) = 1/2 − θ/2π, where θ is the angle between x + √v·z and
    y + √w·z′. So each pair of nodes adds two angles, and takes away those that x and y make with
    themselves. The tangent of half of that sum is a ratio of positive terms, which keeps its
    relative accuracy as x nears y.
    """
    if a + b < 1e-305:
        return 0.0
    # Angles do not depend on the unit, and this one keeps every product within the range of floats.
    scale, share = 1 / (1 + a + b), 1 / (a + b)
    a_share, b_share, c_share, lopsided = a * share, b * share, c * share, difference * share
    a, b, difference, spread = a * scale, b * scale, difference * scale, spread * scale
    determinant, total = b * spread, 0.0
    for pair in range(len(PAIR_WEIGHTS)):
        v, w = PAIRS[0, pair] * scale, PAIRS[1, pair] * scale
        # Each is the sine of an angle, times the two deviations.
        xy = math.sqrt(determinant + a * w + b * v + v * w)
        yx = math.sqrt(determinant + a * v + b * w + v * w)
        xx, yy = math.sqrt(a * (v + w) + v * w), math.sqrt(b * (v + w) + v * w)
        inverse = 1 / (xy * yx + xx * yy)
        across = b_share * spread * (1 + (determinant + xx * xx + yy * yy) * inverse)
        along = v * (w * inverse) * lopsided * difference
        run = c_share * (xy + yx) + a_share * yy + b_share * xx
        total += PAIR_WEIGHTS[pair] * _angle(across + along, run)
    return total / math.pi


@inlined
@vectorised
def _angle(rise: float, run: float) -> float:
    """Unlike `math.atan2`, it compiles to SIMD: turn by 0, π/4 or π/2, and sum Gregory's series."""
    turned = 0.0
    if TAN_PI_8 * rise > run:
        turned, rise, run = math.pi / 2, -run, rise
    elif rise > TAN_PI_8 * run:
        turned, rise, run = math.pi / 4, rise - run, rise + run
    x, series = rise / run, 0.0
    square = x * x
    for k in range(len(GREGORY) - 2, -1, -2):  # Two terms at a time wait less for each other.
        series = (GREGORY[k] - square * GREGORY[k + 1]) + square * square * series
    return turned + x * series
