"""The power-law equations, with a rule for the norm of the weights, in the clock of steps.

For the rate η and the decoupled weight decay w, the squared norm n and the effective rate r follow

    n′ = c·η² − 2wη·n,    n(0) = 1,    r = η/√n

(van Laarhoven, arXiv 1706.05350; Kosson et al., arXiv 2305.17212). Each eigenvalue 0 < λ ≤ 1 has

    D′ = −2sλr·(D − λ^(b−1)·r^q·(ν + g·E)),    D(0) = A·λ^(κ−1),    E = ∫ D dλ,

and the loss is L₀ + E. With q = 1 and c = 0, this is SGD on a power law.
"""

import math
from typing import NamedTuple

import numpy as np

from highline.base.arrays import Floats, Integers
from highline.jit.decorators import inlined, kernel, vectorised
from highline.numerics.quadrature import gauss_rule

# The columns of an array of parameters.
PARAMETERS = ("L0", "A", "kappa", "s", "nu", "b", "g", "q", "c")
NODES = 32
# Below the nodes, 2sλ·∫r stays under about this, so that one more node can stand for the rest.
BARELY_MOVED = 0.01
# Over one stride, log(step) and 2√(η/peak) change by about this much in all.
STRIDE_CHANGE = 0.03
# A larger change in √(η/peak) from one corner to the next is a jump.
JUMP = 0.1
# Strides end at wanted steps, at the rate's corners, or at these many even and geometric steps.
CANDIDATES = 1024


class Strides(NamedTuple):
    """A run, cut into stretches over which its rate changes little."""

    rates: Floats  # at each edge, from step 0
    areas: Floats  # ∫η over each stride
    weight_decay: float
    wanted: Integers  # the edges at which the loss is asked for


def strides(corners: Floats, rates: Floats, weight_decay: float, steps: Floats) -> Strides:
    """The strides up to the last of `steps`, for rates that are straight between their corners."""
    end = max(steps.max(), 1.0)
    even = np.linspace(0, 1, CANDIDATES)
    # The clock of log(step) starts again at a jump, since the fast modes must then catch up.
    peak = rates.max() or 1
    jumps = corners[1:][np.abs(np.diff(np.sqrt(rates / peak))) > JUMP]
    forced = np.r_[steps, np.add.outer(jumps, np.geomspace(1, end, 40).round()).ravel()]
    forced = forced[forced <= end]
    points = np.unique(np.r_[corners[corners < end], forced, end * even, end**even])
    rates = np.interp(points, corners, rates)
    areas = np.r_[0, np.cumsum(np.diff(points) * (rates[1:] + rates[:-1]) / 2)]
    change = np.log1p(points / min(end / 1000, steps[steps > 0].min(initial=end) / 20))
    change[1:] += 2 * np.cumsum(np.abs(np.diff(np.sqrt(rates / peak))))
    crossed = np.diff(change // STRIDE_CHANGE, prepend=-1) > 0
    # A jump needs an edge on each side.
    is_edge = crossed | (np.diff(change, append=math.inf) > STRIDE_CHANGE)
    is_edge[np.searchsorted(points, forced)] = True
    wanted = np.searchsorted(points[is_edge], steps)
    return Strides(rates[is_edge], np.diff(areas[is_edge]), weight_decay, wanted)


class Model(NamedTuple):
    """The equations on a quadrature rule, for several sets of parameters at once."""

    parameters: Floats  # (sets, 9)
    speeds: Floats  # (sets, nodes): 2sλ
    signal: Floats  # (sets, nodes): D(0), times the weight
    noise: Floats  # (sets, nodes): λ^(b−1), times the weight

    def losses(self, run: Strides) -> Floats:
        """The loss at each wanted step, for each set. It is `inf` once a run has blown up."""
        out, scratch = np.empty((len(self.parameters), len(run.rates))), np.empty((2, NODES))
        _solve(*self, run.rates, run.areas, float(run.weight_decay), scratch, out)
        return out[:, run.wanted]


def model(parameters: Floats, clock: Floats) -> Model:
    """Gauss's rule in log λ, for runs in which ∫r is up to about `clock`, one for each set."""
    _, size, kappa, speed, _, power, *_ = parameters.T[:, :, None]
    depth = -np.log(BARELY_MOVED / (1 + 2 * speed * clock[:, None]))
    shares, weights = gauss_rule(NODES - 1)
    inner, least = np.exp(-depth * shares), np.exp(-depth)
    # The last node and its weights keep the rest of both integrals right to first order in ∫r.
    last = least * kappa / (kappa + 1)
    signal = np.hstack([depth * weights * inner**kappa, least**kappa / kappa])
    noise = np.hstack([depth * weights * inner**power, least ** (power + 1) / (power + 1) / last])
    return Model(parameters.copy(), 2 * speed * np.hstack([inner, last]), size * signal, noise)


@inlined
def _shares(z: float) -> tuple[float, float]:
    """What a level gives to a value that relaxes toward it for a time z: at its start, at its end.

    The level is taken as straight in between (Cox and Matthews, 2002). Their sum is 1 − e^(−z),
    from a series at z/64 and six doublings, since a call of `expm1` would not vectorise.
    """
    x = min(z, 40.0) / 64
    risen = x * (1 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24 - x * (1 / 120 - x * (1 / 720))))))
    for _ in range(6):
        risen *= 2 - risen
    late = 1 - risen / z
    return risen - late, late


@vectorised
def _relax(
    modes: Floats, gains: Floats, speeds: Floats, noise: Floats, time: float, level: float
) -> tuple[float, float]:
    """One stride. D is `modes + gains·level`, as the level at its end depends on the E there."""
    total = gain = 0.0
    for j in range(len(modes)):
        early, late = _shares(speeds[j] * time + 1e-200)
        modes[j] = (modes[j] + gains[j] * level) * (1 - early - late) + noise[j] * early * level
        gains[j] = noise[j] * late
        total += modes[j]
        gain += gains[j]
    return total, gain


@kernel
def _solve(
    parameters: Floats,
    speeds: Floats,
    signal: Floats,
    noise: Floats,
    rates: Floats,
    areas: Floats,
    decay: float,
    scratch: Floats,
    out: Floats,
) -> None:
    modes, gains = scratch[0], scratch[1]
    for i in range(len(parameters)):
        floor, _, _, _, nu, _, feedback, power, growth = parameters[i]
        excess, norm = 0.0, 1.0
        for j in range(len(modes)):
            modes[j], gains[j] = signal[i, j], 0.0
            excess += signal[i, j]
        out[i, 0], level = floor + excess, rates[0] ** power * (nu + feedback * excess)
        for k in range(len(areas)):
            shrinking, before = max(2 * decay * areas[k], 1e-8), norm
            early, late = _shares(shrinking)
            added = growth * areas[k] * (early * rates[k] + late * rates[k + 1]) / shrinking
            norm = max(norm * (1 - early - late) + added, 1e-100)
            time = 2 * areas[k] / (math.sqrt(before) + math.sqrt(norm))
            total, gain = _relax(modes, gains, speeds[i], noise[i], time, level)
            drive = (rates[k + 1] / math.sqrt(norm)) ** power
            excess = (total + gain * drive * nu) / max(1 - gain * drive * feedback, 0.0)
            level = drive * (nu + feedback * excess)
            out[i, k + 1] = floor + excess if excess < math.inf else math.inf
