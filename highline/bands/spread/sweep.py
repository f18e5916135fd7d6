"""The covariance Σ/d of the state and the bias ν/d of its mean, in one pass along the path.

    Σ′ = JΣ + ΣJᵀ + Q,        ν′ = Jν − z″/2 + (the slope's Hessian):Σ/2 + (the step's sources)

Each point's J and Q serve from halfway to the point before until halfway to the next. That is of
second order, and exact for modes so fast that they are in balance at every point.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from highline.bands.spread.kinks import overshoots
from highline.bands.spread.path import Path
from highline.bands.spread.steps import Derivatives, Steps, ratio
from highline.bands.spread.system import DECAY, PEAK_FACTOR, REPORTED, SAMPLE, WATCHED, System
from highline.base.arrays import Floats, Integers

# The rows of the shifts: the mean's own, the part of it that `method="discrete"` has, and what a
# running maximum adds by collecting the highest fluctuations of what it watches.
TRUE, DISCRETE, OVERSHOOT = range(3)
# The second order of the variance counts in full once it is well past this share of the first.
CANCELLED = 0.1
# Points share each call of NumPy, up to this many, and as long as their matrices fit in the cache.
LONGEST_BLOCK, BLOCK_ENTRIES = 32, 8000
# Unless it is stiff, every span takes the same number of steps. So their error too falls as the
# square of the spacing, which extrapolation relies on.
LEAST_DOUBLINGS = 2


class Block(NamedTuple):
    """Some points of the path, and Σ there. Each has a half before it and a half after it."""

    points: Integers
    jacobians: Floats
    noise: Floats  # (points, orders, size, size), like `states`
    states: Floats
    flows: Floats  # (points, halves, size, size): Φ
    chain: list[Floats]  # ∫Φ over the shortest step, and then Φ before each doubling of it


class Sweep:
    """Relative covariances and shifts, times d. The reported quantities are on the last axis.

    The `anchors` are the places of the points between which covariances are wanted, in order.
    A sweep that is not `whole` finds only the leading order of the variance, in half of the time.

    Attributes:
        orders: (3, points, quantities): the variance's two orders, and a fresh sample's part.
        between: (anchors, anchors, quantities), without the second order.
        slopes: (points, quantities): of each logarithm in t, along the path.
        shifts: (points, 3, quantities).
        inputs: (points, inputs, inputs).
    """

    def __init__(
        self, system: System, path: Path, local: Derivatives, anchors: Integers, whole: bool
    ) -> None:
        self.system, self.path, self.local, self.anchors = system, path, local, anchors
        self.steps = steps = Steps(system, path, local)
        points, count = len(path.t), len(REPORTED)
        self._elasticities = first = ratio(local.first[..., :count], local.values[:, None, :count])
        self._readouts = first.mT @ steps.sums
        self.slopes = np.einsum("kqi,ki->kq", self._readouts, steps.slopes)

        # A rate that reads ‖a‖² is reported with a fresh sample's.
        fresh = steps.sample_variance * first[:, SAMPLE] ** 2
        self.orders = np.array([0 * fresh, 0 * fresh, fresh])
        self.between = fresh[anchors] * np.eye(len(anchors))[..., None]
        self.inputs, self.shifts = np.zeros(local.second.shape[:3]), np.zeros((points, 3, count))
        bend = ratio(local.second[:, SAMPLE, SAMPLE, :count], local.values[:, :count])
        self.shifts[:, :OVERSHOOT] = steps.sample_means[..., None] * first[:, None, SAMPLE]
        self.shifts[:, TRUE] += steps.sample_variance * bend / 2

        # The bias is held as ν + z′/2, whose source has Jz′ in place of z″, and no derivative in t.
        self._half_steps = np.array([[0.5], [0.5], [0.0]]) * steps.slopes[:, None]
        self._bias, self._overshoot = self._half_steps[0], np.zeros(points)
        self._watched = np.zeros((2, points))  # its variance, and what steps add in a unit of t
        # The state's covariance with each quantity at each anchor so far.
        self._carried = np.zeros((0, len(system.start)))
        for block in self._blocks(orders=2 if whole else 1):
            self._add_covariances(block)
            if whole:
                self._add_shifts(block)

    def _blocks(self, orders: int) -> Iterator[Block]:
        t, size, powers = self.path.t, len(self.system.start), np.diag(self.system.powers)
        halves = sliding_window_view(np.diff(t, prepend=0.0, append=t[-1]) / 2, 2)
        growth = sliding_window_view(np.r_[0, np.diff(self.path.log_scale) / np.diff(t), 0], 2)
        length = min(BLOCK_ENTRIES // size**2 + 1, LONGEST_BLOCK)
        state = np.zeros((orders, size, size))
        for k in np.split(np.arange(len(t)), range(length, len(t), length)):
            jacobians, noise = self.steps.jacobian(k), self.steps.noise(k)[:, :orders]
            stored = jacobians[:, None] - growth[k, :, None, None] * powers
            flows, added, chain = _propagators(stored, noise[:, None], halves[k])
            states, state = _march(state, flows, added)
            yield Block(k, jacobians, noise, states, flows, chain)

    def _add_covariances(self, block: Block) -> None:
        readouts = self._readouts[block.points]
        with_state = readouts[:, None] @ block.states
        variances = np.einsum("koqi,kqi->okq", with_state, readouts)
        self.orders[: len(variances), block.points] = variances
        for i, (before, after) in enumerate(block.flows):
            carried = self._carried @ before.T
            for a in np.flatnonzero(self.anchors == block.points[i]):
                carried = np.vstack([carried, with_state[i, 0]])
                earlier = carried.reshape(a + 1, len(REPORTED), -1)
                self.between[a, : a + 1] += np.einsum("aqi,qi->aq", earlier, readouts[i])
                self.between[:a, a] = self.between[a, :a]
            self._carried = carried @ after.T

    def _add_shifts(self, block: Block) -> None:
        k, steps, local, count = block.points, self.steps, self.local, len(REPORTED)
        if self.system.rule.watch:
            self._follow_peak(block)
        with_inputs = steps.sums[k] @ block.states.sum(axis=1)
        self.inputs[k] = with_inputs @ steps.sums[k].mT
        bends = np.einsum("kab,kabv->kv", self.inputs[k], local.second[k]) / 2
        source = -self._half_steps[k] @ block.jacobians.mT
        source[:, :OVERSHOOT] += steps.sources[k]
        source[:, OVERSHOOT] += self._overshoot[k, None] * steps.by_input[k, PEAK_FACTOR]
        source[:, TRUE] += np.einsum("kc,kci->ki", bends[:, DECAY:], steps.terms[k])
        source[:, TRUE] += steps.coupled(k, local.first[k, :, DECAY:].mT @ with_inputs)
        added = source[:, None] @ block.chain[0].mT
        for flow in block.chain[1:]:
            added += added @ flow.mT
        biases, self._bias = _march(self._bias, block.flows, added)
        self.shifts[k] += (biases - self._half_steps[k]) @ self._readouts[k].mT
        self.shifts[k, TRUE] += ratio(bends[:, :count], local.values[k, :count])
        self.shifts[k, OVERSHOOT] += self._overshoot[k, None] * self._elasticities[k, PEAK_FACTOR]

    def _follow_peak(self, block: Block) -> None:
        k, h, local = block.points, self.system.step_time, self.local
        slopes = np.einsum("ka,kai->ki", local.first[k, :, WATCHED], self.steps.sums[k])
        both = np.array([block.states[:, 0], block.noise[:, 0]])
        self._watched[:, k] = np.maximum(h * np.einsum("ki,bkij,kj->bk", slopes, both, slopes), 0)
        self._overshoot[k] = (
            overshoots(self.path.t, local.values[:, WATCHED], self._watched, k, h) / h
        )


def variance_of(orders: Floats) -> Floats:
    leading, second, fresh = np.maximum(orders, 0.0)
    return np.asarray(leading + fresh + second * ratio(second, second + CANCELLED * leading))


def _propagators(
    jacobians: Floats, noise: Floats, spans: Floats
) -> tuple[Floats, Floats, list[Floats]]:
    """Φ = e^(J·span), ∫ΦQΦᵀ and a `Block`'s chain, by doubling a trapezoidal step.

    That step has the right balance for any length, so the fastest modes need only be damped. For a
    mode that decays by e^(−z), m steps do that by e^(−4m²/z), so m need only pass √z.
    """
    fastest = np.sqrt(np.abs(jacobians * jacobians.mT).sum(axis=(2, 3)))
    doublings = max(math.frexp(math.sqrt((spans * fastest).max()))[1], LEAST_DOUBLINGS)
    step, one = spans[..., None, None] / 2**doublings, np.eye(noise.shape[-1])
    inverse = np.linalg.inv(one - step / 2 * jacobians)
    flow, chain = 2 * inverse - one, [step * inverse]
    added = step[..., None] * _sandwich(inverse[:, :, None], noise)
    for _ in range(doublings):
        added += _sandwich(flow[:, :, None], added)
        chain.append(flow)
        flow = flow @ flow
    return flow, added, chain


def _march(value: Floats, flows: Floats, added: Floats) -> tuple[Floats, Floats]:
    """Carry rows of vectors, or a stack of covariances, to each point and then past the last."""
    values = [value]
    for half in np.ndindex(flows.shape[:2]):
        moved = _sandwich(flows[half], values[-1]) if value.ndim > 2 else values[-1] @ flows[half].T
        values.append(moved + added[half])
    return np.array(values[1::2]), values[-1]


def _sandwich(outer: Floats, inner: Floats) -> Floats:
    return outer @ inner @ outer.mT
