"""Logistic regression, and its Gaussian averages."""

import math

from highline import checks
from highline.compilation.jit import jit
from highline.losses.base import Loss, Moments, Sample

# Trapezoid rules converge geometrically here. These steps keep their error below 1e-12.
RANGE = 8.4  # standard deviations
NORMAL_STEP = 0.7  # in standard deviations, to resolve the Gaussian
LOGIT_STEP = 0.5  # in logits, to resolve the sigmoid, whose poles are π from the real axis
GRADED_STEP = 0.25
# Past this conditional deviation, integrating over the sigmoid's own width takes fewer nodes.
WIDE = 25.0
LOGIT_RANGE = 36.0
SMALL_GAP = 1e-3


class Logistic(Loss):
    """f = log(1 + eˣ) − x·y, with the sigmoid σ and the label y = σ(x* + ε).

    With noise, the risk is least at a multiple of X* below 1. `Polyak` and `squared_distance`
    still refer to X*.

    Args:
        labels: `"soft"` uses y itself. `"hard"` draws a label of 0 or 1 with mean y.
    """

    labels: str = "soft"

    def __post_init__(self) -> None:
        checks.choice("labels", self.labels, ("soft", "hard"))

    @property
    def hard(self) -> bool:
        return self.labels == "hard"

    def value(self, sample: Sample) -> float:
        return _softplus(sample.x) - sample.x * _label(sample, self.hard)

    def derivative(self, sample: Sample) -> float:
        gap = sample.residual - sample.noise
        if self.hard or abs(gap) > SMALL_GAP:
            return _sigmoid(sample.x) - _label(sample, self.hard)
        # σ(x) − σ(x − gap) without the subtraction, which would stall a run at a risk of 1e-32.
        return -_sigmoid(sample.x) * _sigmoid(gap - sample.x) * math.expm1(-gap)

    def averages(self, moments: Moments) -> tuple[float, float, float, float]:
        # The noise only widens the label's logit y = x* + ε. Then x = slope·y + spread·z.
        variance = moments.b22 + moments.noise_variance
        shift = moments.residual_cross - moments.noise_variance  # E (x − y)·y
        slope = 1 + shift / variance if variance > 0 else 1.0
        gap = moments.residual_variance + moments.noise_variance  # E (x − y)²
        spread = math.sqrt(max(gap - shift * (slope - 1), 0.0))

        softplus, curvature = _marginal_averages(math.sqrt(max(moments.b11, 0.0)))
        _, coupling = _marginal_averages(math.sqrt(variance))
        squared_slope = _squared_gap(math.sqrt(variance), slope, spread)
        # By Stein's lemma, E x·σ(y) = B₁₂·E σ′(y).
        risk = softplus - moments.b12 * coupling
        return risk, curvature, coupling, squared_slope + (coupling if self.hard else 0.0)


@jit
def _sigmoid(x: float) -> float:
    return 1 / (1 + math.exp(-x)) if x > -700 else 0.0


@jit
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@jit
def _label(sample: Sample, hard: float) -> float:
    mean = _sigmoid(sample.x_star + sample.noise)
    if hard:
        return 1.0 if sample.uniform < mean else 0.0
    return mean


@jit
def _graded_node(k: int, sharpness: float) -> tuple[float, float]:
    """Node k and its weight for E g(z), where g is even and has features 1/sharpness wide.

    The nodes z = c·asinh(s·sinh v) are dense near 0 and evenly spaced far from it, so their number
    grows only as log(sharpness).
    """
    stretch = NORMAL_STEP / GRADED_STEP
    squeeze = 1 / math.sqrt(1 + (stretch * sharpness / 2) ** 2)
    growth = math.exp((k + 0.5) * GRADED_STEP)
    inner = squeeze * (growth - 1 / growth) / 2
    root = math.sqrt(1 + inner * inner)
    z = stretch * math.log1p(inner + inner * inner / (1 + root))
    step = NORMAL_STEP * squeeze * (growth + 1 / growth) / (2 * root)
    return z, step * math.exp(-z * z / 2) * math.sqrt(2 / math.pi)


@jit
def _marginal_averages(deviation: float) -> tuple[float, float]:
    """E log(1 + eˣ) and E σ′(x) for x ~ N(0, deviation²)."""
    softplus = curvature = z = 0.0
    k = 0
    while z < RANGE:
        z, weight = _graded_node(k, deviation)
        decay = math.exp(-deviation * z)
        softplus += weight * (deviation * z / 2 + math.log1p(decay))
        curvature += weight * decay / (1 + decay) ** 2
        k += 1
    return softplus, curvature


@jit
def _squared_gap(deviation: float, slope: float, spread: float) -> float:
    """E (σ(x) − σ(y))² for y ~ N(0, deviation²) and x = slope·y + spread·z."""
    total = z = 0.0
    k = 0
    while z < RANGE:
        z, weight = _graded_node(k, deviation * max(1.0, abs(slope)))
        y = deviation * z
        if spread < WIDE:
            total += weight * _gap_over_normal(slope * y, spread, _sigmoid(y))
        else:
            total += weight * _gap_over_logits(slope * y, spread, _sigmoid(y))
        k += 1
    return total


@jit
def _gap_over_normal(mean: float, spread: float, label: float) -> float:
    """E (σ(x) − label)² for x ~ N(mean, spread²), with recurrences in place of exponentials."""
    step = 1 / math.sqrt(NORMAL_STEP**-2 + (spread / LOGIT_STEP) ** 2)
    shift = math.exp(-spread * step)
    below = above = math.exp(min(-mean, 700.0))
    weight, ratio = 1.0, math.exp(-step * step / 2)
    ratio_change = ratio * ratio
    total, mass = (1 / (1 + above) - label) ** 2, 1.0
    for _ in range(int(RANGE / step)):
        weight *= ratio
        ratio *= ratio_change
        above *= shift
        below /= shift
        total += weight * ((1 / (1 + above) - label) ** 2 + (1 / (1 + below) - label) ** 2)
        mass += 2 * weight
    return total / mass


@jit
def _gap_over_logits(mean: float, spread: float, label: float) -> float:
    """The same average by parts: the derivative of (σ(x) − label)² against P(x > logit)."""
    total = label * label
    count = int(LOGIT_RANGE / LOGIT_STEP)
    for k in range(-count, count + 1):
        sigmoid = _sigmoid(k * LOGIT_STEP)
        tail = math.erfc((k * LOGIT_STEP - mean) / (spread * math.sqrt(2))) / 2
        total += LOGIT_STEP * 2 * (sigmoid - label) * sigmoid * (1 - sigmoid) * tail
    return total
