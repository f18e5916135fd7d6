"""The covariance Σ/d of the state and the bias ν/d of its mean, in one pass along the path.

    Σ′ = JΣ + ΣJᵀ + Q,        ν′ = Jν − z″/2 + (the slope's Hessian):Σ/2 + (the step's sources)

Each point's J and Q serve from halfway to the point before until halfway to the next. That is of
second order, and exact for modes so fast that they are in balance at every point.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from highline.bands.spread.path import Path
from highline.bands.spread.steps import Derivatives, Steps, ratio
from highline.bands.spread.system import DECAY, FACTOR, NEW_PEAK, RATE, REPORTED, SAMPLE, System
from highline.base.arrays import Floats, Integers

# The rows of the shifts: the mean's own, the part of it that `method="discrete"` has, and what a
# running maximum adds by collecting the highest fluctuations of what it watches.
TRUE, DISCRETE, OVERSHOOT = range(3)
# The second order of the variance counts in full once it is well past this share of the first.
CANCELLED = 0.1
# This many points share each call of NumPy. Their matrices still fit in the cache.
BLOCK = 8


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
    readouts = first.mT @ steps.sums
    # For the half before each point, and the half after it:
    halves = sliding_window_view(np.diff(t, prepend=0.0, append=t[-1]) / 2, 2)
    growth = sliding_window_view(np.r_[0, np.diff(path.log_scale) / np.diff(t), 0], 2)
    peaks = np.abs(local.values[:, NEW_PEAK, None])
    to_peak = ratio((local.first[:, None, :, NEW_PEAK] @ steps.sums)[:, 0], peaks)
    rises = np.gradient(np.log(peaks[:, 0]), t)

    inputs, shifts = np.zeros(local.second.shape[:3]), np.zeros((len(t), 3, count))
    variances, between = np.zeros((len(t), 2, count)), np.zeros((len(anchors), len(anchors), count))
    # The bias is held as ν + z′/2, whose source has Jz′ in place of z″, and no derivative in t.
    half_steps = np.array([[0.5], [0.5], [0.0]]) * steps.slopes[:, None]
    state, bias, overshoot = np.zeros((2, size, size)), half_steps[0], np.zeros(len(t))
    # The state's covariance with each quantity at each anchor so far.
    carried, h = np.zeros((0, size)), system.step_time
    for k in np.split(np.arange(len(t)), range(BLOCK, len(t), BLOCK)):
        jacobian, noise = steps.jacobian(k), steps.noise(k)
        stored = jacobian[:, None] - growth[k, :, None, None] * np.diag(system.powers)
        flows, integrals, added = _propagators(stored, noise[:, None], halves[k])
        states, state = _march(state, flows, added)
        totals = states.sum(axis=1)
        variances[k] = (readouts[k, None] @ states * readouts[k, None]).sum(axis=3)
        for i, total, (before, after) in zip(k, totals, flows, strict=True):
            carried = carried @ before.T
            for a in np.flatnonzero(anchors == i):
                carried = np.vstack([carried, readouts[i] @ total])
                covariances = np.einsum("aqi,qi->aq", carried.reshape(-1, count, size), readouts[i])
                between[a, : a + 1] = between[: a + 1, a] = covariances
            carried = carried @ after.T

        if system.rule.watch:
            for i, matrices in zip(k, np.stack([states[:, 0], noise[:, 0]], 1), strict=True):
                variance, kicks = h * (matrices @ to_peak[i] @ to_peak[i])
                if variance > 0 and kicks > 0:  # Otherwise the maximum stays where it was.
                    overshoot[i:] = _overshoot(variance, kicks, rises[i], t[i]) / h
        with_inputs = steps.sums[k] @ totals
        inputs[k] = with_inputs @ steps.sums[k].mT
        bends = np.einsum("kab,kabv->kv", inputs[k], local.second[k]) / 2
        source = -half_steps[k] @ jacobian.mT
        source[:, :OVERSHOOT] += steps.sources[k]
        source[:, OVERSHOOT] += overshoot[k, None] * steps.by_input[k, FACTOR]
        source[:, TRUE] += np.einsum("kc,kci->ki", bends[:, DECAY:], steps.terms[k])
        source[:, TRUE] += steps.coupled(k, local.first[k, :, DECAY:].mT @ with_inputs)
        biases, bias = _march(bias, flows, source[:, None] @ integrals.mT)
        shifts[k] = (biases - half_steps[k]) @ readouts[k].mT
        shifts[k, TRUE] += ratio(bends[:, :count], local.values[k, :count])
    shifts[:, OVERSHOOT, RATE] += overshoot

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


def _propagators(jacobians: Floats, noise: Floats, spans: Floats) -> tuple[Floats, Floats, Floats]:
    """Φ = e^(J·span), ∫Φ and ∫ΦQΦᵀ, by doubling a trapezoidal step. The axes begin (point, half).

    That step has the right balance for any length, so the fastest modes need only be damped.
    """
    fastest = np.sqrt(np.abs(jacobians * jacobians.mT).sum(axis=(2, 3)))
    doublings = max(math.frexp(4 * math.sqrt((spans * fastest).max()))[1] - 1, 0)
    step, one = spans[..., None, None] / 2**doublings, np.eye(noise.shape[-1])
    inverse = np.linalg.inv(one - step / 2 * jacobians)
    flow, integral = 2 * inverse - one, step * inverse
    added = step[..., None] * _sandwich(inverse[:, :, None], noise)
    for _ in range(doublings):
        added += _sandwich(flow[:, :, None], added)
        integral += flow @ integral
        flow = flow @ flow
    return flow, integral, added


def _march(value: Floats, flows: Floats, added: Floats) -> tuple[Floats, Floats]:
    """Carry rows of vectors, or a stack of covariances, to each point and then past the last."""
    values = [value]
    for half in np.ndindex(flows.shape[:2]):
        moved = _sandwich(flows[half], values[-1]) if value.ndim > 2 else values[-1] @ flows[half].T
        values.append(moved + added[half])
    return np.array(values[1::2]), values[-1]


def _sandwich(outer: Floats, inner: Floats) -> Floats:
    return outer @ inner @ outer.mT
