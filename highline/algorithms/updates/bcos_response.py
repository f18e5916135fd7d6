"""The two constants by which a coordinate-wise rule enters the equations.

A coordinate of the gradient is nearly a normal ξ whose variance is χ²_B/B, slightly tilted.
Let s be the rule's stationary output u/√v when it is fed such ξ. Then c₁ = Σ_(j≥0) E s_k·ξ_(k−j) is
its linear response, and c₂ = Σ_j E s_k·s_(k+j) its long-run variance. This extends the signSGD
equations of arXiv 2411.12135; it is checked numerically, not proved.
"""

import functools
import math

import numpy as np

from highline.algorithms.updates.adam_response import adam_constants
from highline.algorithms.updates.bcos_moments import MODE_CONCEPTUAL, MODE_G, bcos_update
from highline.base.arrays import Floats
from highline.jit.decorators import kernel
from highline.numerics.normals import Stream, make_stream, take
from highline.numerics.quadrature import mean_chi
from highline.numerics.sampling import USUAL, Sampling

BLOCKS, BLOCK_LENGTH, QUANTILES = 32, 2**20, 2**16
# Correlations are summed over this many of the rule's time constants, 1/(1 − β).
MEMORIES = 7
# What ending those sums may cost a constant, relative to it.
TRUNCATION = 2e-4
# Sampling error grows with the time constant, so past the second β these two are extrapolated.
ANCHORS = 0.9, 0.98


@functools.lru_cache(maxsize=64)
def response_constants(
    mode: int, beta: float, batch_size: int = 1, sampling: Sampling = USUAL
) -> tuple[float, float]:
    """c₁ and c₂: from a formula where there is one, and else by seeded Monte Carlo."""
    if mode == MODE_CONCEPTUAL:
        return 1.0, 1.0
    if beta == 0:  # Every practical mode is then signSGD.
        return mean_chi(batch_size) * math.sqrt(2 / math.pi / batch_size), 1.0
    if mode == MODE_G:  # This is RMSprop.
        return adam_constants(0.0, beta, batch_size)
    if beta <= ANCHORS[1]:
        return _sampled(mode, beta, batch_size, sampling)

    # The momentum tends to a Gaussian process of this variance. In units of its deviation, the
    # constants are nearly linear in that variance.
    x0, x1, x = ((1 - b) / (1 + b) for b in (*ANCHORS, beta))
    powers = np.array([0.5, 1.0])
    y0 = x0**powers * response_constants(mode, ANCHORS[0], batch_size, sampling)
    y1 = x1**powers * response_constants(mode, ANCHORS[1], batch_size, sampling)
    c1, c2 = (y1 + (y1 - y0) * (x - x1) / (x1 - x0)) / x**powers
    return float(c1), float(c2)


def _sampled(mode: int, beta: float, batch_size: int, sampling: Sampling) -> tuple[float, float]:
    blocks = _blocks(mode, beta, batch_size, BLOCKS * 4**sampling.fineness)
    constants = _constants(blocks.mean(axis=0))
    if sampling.is_worse:  # Three seeds lie evenly around the ellipse of two standard errors.
        covariance = np.cov(np.log([_constants(block) for block in blocks]).T) / len(blocks)
        axes = np.linalg.cholesky(covariance + TRUNCATION**2 * np.eye(2))
        angle = 2 * math.pi * sampling.seed / 3
        constants *= np.exp(2 * axes @ [math.cos(angle), math.sin(angle)])
    return float(constants[0]), float(constants[1])


def _constants(products: Floats) -> Floats:
    plain, with_inputs, lagged = products[:, :2], products[:, 2], products[:, 3:]

    # The direction is a linear filter whose response is exactly 1, so it is a control variate.
    linear = plain[0, 1] / plain[1, 1]
    response = linear + with_inputs @ [1, -linear]
    # What is left has no linear response, so its long-run variance simply adds to c₁².
    rest = np.array([1, -response])
    return np.array([response, response**2 + rest @ (2 * lagged - plain) @ rest])


@functools.lru_cache(maxsize=8)
def _blocks(mode: int, beta: float, batch_size: int, count: int) -> Floats:
    """The means of the products of `_feed`, in each of `count` independent blocks."""
    memory = math.ceil(MEMORIES / (1 - beta))
    window = np.zeros((memory + 1, 3))
    stream, blocks = make_stream(np.random.SeedSequence(0), 2), np.zeros((count, 2, 5))
    # Equally spaced quantiles of χ²_B/B, in a random order, stand in for its draws.
    deviations = np.zeros(0)
    if batch_size > 1:
        from scipy.special import gammaincinv

        variances = gammaincinv(batch_size / 2, (np.arange(QUANTILES) + 0.5) / QUANTILES)
        deviations = np.sqrt(np.random.default_rng(0).permutation(variances / variances.mean()))
    for products in blocks:
        _feed(mode, beta, 2 * memory, stream, deviations, window, products)
    return blocks / BLOCK_LENGTH


@kernel
def _feed(
    mode: int,
    beta: float,
    burn_in: int,
    stream: Stream,
    deviations: Floats,
    window: Floats,
    products: Floats,
) -> None:
    """Add up (s, u) times s, u, and the sums of ξ, s and u over the last `len(window)` steps."""
    window[:] = 0.0
    m, v = 0.0, (1 - beta) / (1 + beta)
    inputs = outputs = directions = 0.0
    slot = 0
    for k in range(-burn_in, BLOCK_LENGTH):
        at = take(stream, 2)
        deviation = deviations[k % QUANTILES] if len(deviations) else stream.normals[at]
        g = np.float64(deviation) * stream.normals[at + 1]
        m, v = bcos_update(mode, beta, g, m, v)
        s = m / math.sqrt(v) if v > 0 else 0.0
        inputs += g - window[slot, 0]
        outputs += s - window[slot, 1]
        directions += m - window[slot, 2]
        window[slot, 0], window[slot, 1], window[slot, 2] = g, s, m
        slot = slot + 1 if slot + 1 < len(window) else 0
        if k >= 0:
            for j, factor in enumerate((s, m, inputs, outputs, directions)):
                products[0, j] += s * factor
                products[1, j] += m * factor
