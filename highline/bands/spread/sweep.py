"""The covariance Σ/d of the state and the bias ν/d of its mean, in one pass along the path.

    Σ′ = JΣ + ΣJᵀ + Q,        ν′ = Jν − z″/2 + (the slope's Hessian):Σ/2 + (the step's sources)

Each point's J and Q serve from halfway to the point before until halfway to the next. That is of
second order, and exact for modes so fast that they are in balance at every point.
"""

import math
from typing import NamedTuple

import numpy as np

from highline.bands.spread.path import Path
from highline.bands.spread.steps import Derivatives, Steps, ratio
from highline.bands.spread.system import DECAY, FACTOR, NEW_PEAK, RATE, REPORTED, SAMPLE, System
from highline.base.arrays import Floats, Integers

# The rows of the shifts: the mean's own, the part of it that `method="discrete"` has, and what a
# running maximum adds by collecting the highest fluctuations of what it watches.
TRUE, DISCRETE, OVERSHOOT = range(3)
# The second order of the variance counts in full once it is well past this share of the first.
CANCELLED = 0.1


class Moments(NamedTuple):
    """Relative covariances and shifts, times d. The reported quantities are on the last axis."""

    inputs: Floats  # (points, inputs, inputs)
    orders: Floats  # (3, points, quantities): the variance's two orders, and a fresh sample's part
    shifts: Floats  # (points, 3, quantities)
    slopes: Floats  # (points, quantities): of each logarithm in t, along the path
    between: Floats  # (anchors, anchors, quantities)


def sweep(
    system: System, path: Path, local: Derivatives, steps: Steps, anchors: Integers
) -> Moments:
    """`anchors` are the places of the points between which covariances are wanted, in order."""
    t, count, size = path.t, len(REPORTED), len(system.start)
    first = ratio(local.first[..., :count], local.values[:, None, :count])
    readouts = first.swapaxes(1, 2) @ steps.sums
    halves = np.diff(t, prepend=0.0, append=t[-1]) / 2
    growth = np.r_[0, np.diff(path.log_scale) / np.diff(t), 0][:, None] * system.powers
    peaks = np.abs(local.values[:, NEW_PEAK, None])
    to_peak = ratio((local.first[:, None, :, NEW_PEAK] @ steps.sums)[:, 0], peaks)
    rises = np.gradient(np.log(peaks[:, 0]), t)

    inputs, shifts = np.zeros(local.second.shape[:3]), np.zeros((len(t), 3, count))
    variances, between = np.zeros((len(t), 2, count)), np.zeros((len(anchors), len(anchors), count))
    # The bias is held as ν + z′/2, whose source has Jz′ in place of z″, and no derivative in t.
    euler = np.array([[0.5], [0.5], [0.0]])
    state, bias, overshoot = np.zeros((2, size, size)), euler * steps.slopes[0], 0.0
    carried = np.zeros((0, size))  # the state's covariance with each quantity at each anchor so far
    for k in range(len(t)):
        jacobian, noise = steps.jacobian(k), steps.noise(k)
        flow, integral, added = _propagators(jacobian - np.diag(growth[k]), noise, halves[k])
        state, carried = flow @ state @ flow.T + added, carried @ flow.T

        with_inputs = steps.sums[k] @ state.sum(axis=0)
        inputs[k] = with_inputs @ steps.sums[k].T
        bends = np.einsum("ab,abv->v", inputs[k], local.second[k]) / 2
        peak_variance, peak_noise = np.array([state[0], noise[0]]) @ to_peak[k] @ to_peak[k]
        if peak_variance > 0 and peak_noise > 0:  # Otherwise the maximum stays where it was.
            h = system.step_time
            overshoot = _overshoot(h * peak_variance, h * peak_noise, rises[k], t[k]) / h
        source = np.vstack([steps.sources[k], overshoot * steps.by_input[k, FACTOR]])
        source -= euler * (jacobian @ steps.slopes[k])
        source[TRUE] += bends[DECAY:] @ steps.terms[k]
        source[TRUE] += steps.coupled(k, local.first[k, :, DECAY:].T @ with_inputs)
        bias = bias @ flow.T + source @ integral.T

        variances[k] = (readouts[k] @ state * readouts[k]).sum(axis=2)
        shifts[k] = (bias - euler * steps.slopes[k]) @ readouts[k].T
        shifts[k, TRUE] += ratio(bends[:count], local.values[k, :count])
        shifts[k, OVERSHOOT, RATE] += overshoot
        for a in np.flatnonzero(anchors == k):
            carried = np.vstack([carried, readouts[k] @ state.sum(axis=0)])
            covariances = (carried.reshape(-1, count, size) * readouts[k]).sum(axis=2)
            between[a, : a + 1] = between[: a + 1, a] = covariances

        jacobian -= np.diag(growth[k + 1])
        flow, integral, added = _propagators(jacobian, noise, halves[k + 1])
        state, carried = flow @ state @ flow.T + added, carried @ flow.T
        bias = bias @ flow.T + source @ integral.T

    # A rate that reads ‖a‖² is reported with a fresh sample's.
    fresh = steps.sample_variance * first[:, SAMPLE] ** 2
    between += fresh[anchors] * np.eye(len(anchors))[..., None]
    bend = ratio(local.second[:, SAMPLE, SAMPLE, :count], local.values[:, :count])
    shifts[:, :OVERSHOOT] += steps.sample_means[..., None] * first[:, None, SAMPLE]
    shifts[:, TRUE] += steps.sample_variance * bend / 2
    slopes = np.einsum("kqi,ki->kq", readouts, steps.slopes)
    return Moments(inputs, np.array([*variances.swapaxes(0, 1), fresh]), shifts, slopes, between)


def variance_of(orders: Floats) -> Floats:
    leading, second, fresh = np.maximum(orders, 0.0)
    return np.asarray(leading + fresh + second * ratio(second, second + CANCELLED * leading))


def _overshoot(variance: float, noise: float, rise: float, t: float) -> float:
    """An estimate of how far the running maximum of a noisy curve is above the curve's mean.

    All is relative. A fast rise gives noise/(2·rise), as for a random walk. A slow one gives the
    largest of many normals, which is of order 1/√d.
    """
    deviation = math.sqrt(variance)
    chances = noise / (2 * deviation * (max(rise, 0.0) + deviation / t))
    return deviation * min(chances, math.sqrt(2 * math.log1p(chances / math.sqrt(2 * math.pi))))


def _propagators(jacobian: Floats, noise: Floats, span: float) -> tuple[Floats, Floats, Floats]:
    """Φ = e^(J·span), ∫Φ and ∫ΦQΦᵀ, by doubling a trapezoidal step.

    That step has the right balance for any length, so the fastest modes need only be damped.
    """
    stiffness = span * math.sqrt(np.abs(jacobian * jacobian.T).sum())
    doublings = max(math.frexp(4 * math.sqrt(stiffness))[1] - 1, 0)
    step, one = span / 2**doublings, np.eye(len(jacobian))
    inverse = np.linalg.inv(one - step / 2 * jacobian)
    flow, integral, added = 2 * inverse - one, step * inverse, step * inverse @ noise @ inverse.T
    for _ in range(doublings):
        added += flow @ added @ flow.T
        integral += flow @ integral
        flow = flow @ flow
    return flow, integral, added
