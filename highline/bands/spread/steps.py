"""How one real step differs from the mean equations, at each point of their path.

A sample a = √K·z enters f′ only through the two components ζ of z in the plane of √K·E and √K·X*.
So a step's randomness is three shared numbers, f′ζ₁, f′ζ₂ and f′², each averaged over the batch,
and apart from them an independent normal kick to each direction.
"""

import functools
from typing import NamedTuple

import numpy as np

from highline.bands.spread import system as names
from highline.bands.spread.path import Path
from highline.bands.spread.system import DECAY, FACTOR, NOISE, RATE, SAMPLE, SLOPE, System
from highline.base.arrays import Booleans, Floats, Integers
from highline.jit.decorators import kernel
from highline.models.compiled import CompiledLoss, slope_at
from highline.problem.modes import EIGEN

# The relative step of the differences.
STEP = 1e-4
# A watched quantity that is this near its maximum keeps raising it.
NEAR_PEAK = 1e-5
SAMPLES = 4096
# Square roots of primes, whose multiples fill the unit cube evenly.
_LATTICE = np.sqrt([2.0, 3.0, 5.0, 7.0])


class Derivatives(NamedTuple):
    """The response at each time, and its derivatives in the inputs, each relative to its size."""

    inputs: Floats
    sizes: Floats
    rising: Booleans  # whether the running maximum is
    values: Floats  # (times, values)
    first: Floats  # (times, inputs, values)
    second: Floats  # (times, inputs, inputs, values)
    # A step's own sample enters the memory first. That adds `lead`/d to log γ, of which the part
    # `lead_by_slope`/d is in proportion to f′².
    lead: Floats
    lead_by_slope: Floats


def differentiate(system: System, path: Path) -> Derivatives:
    inputs = system.inputs(path.states)
    sizes = np.where(np.isfinite(inputs), np.abs(inputs), 0.0)
    sizes[:, names.CROSS] = np.sqrt(sizes[:, names.VARIANCE]) * np.sqrt(system.loss.b22)
    sizes[:, names.CROSS_GRADIENT] = np.sqrt(sizes[:, names.GRADIENT] * system.signal_gradient)
    values, early = (each[:, 0] for each in system.respond(path.t, inputs[:, None]))
    values[:, names.RISE] = 0.0  # The path holds the maximum itself, so nothing is left to rise.
    rising = values[:, names.WATCHED] >= (inputs - NEAR_PEAK * sizes)[:, names.OLD_PEAK]

    # Where E is parallel to X*, a difference would step outside Cauchy–Schwarz.
    centres = inputs.copy()
    centres[:, names.CROSS] *= 1 - 4 * STEP
    first, second, by_slope = _differences(system, path.t, centres, sizes, rising)
    # A kink within reach of the differences would pass for a huge curvature. One look a little to
    # the side, in a direction that changes every ratio of inputs, shows that.
    offsets = 16 * STEP * np.arange(1, inputs.shape[1] + 1)
    offsets[names.CROSS] = 0.0
    other = _differences(system, path.t, centres + offsets * sizes, sizes, rising)[1]
    here, there = (np.abs(each).sum(axis=(1, 2), keepdims=True) for each in (second, other))
    second = np.where(here > 2 * there, other, second)

    by_memory = ratio(first[:, names.MEMORY :, RATE], sizes[:, names.MEMORY :])
    by_memory = ratio(by_memory, values[:, RATE, None])
    leads = (by_memory * early).sum(axis=1), (by_memory * by_slope).sum(axis=1)
    return Derivatives(inputs, sizes, rising, values, first, second, *leads)


def _differences(
    system: System, t: Floats, centres: Floats, sizes: Floats, rising: Booleans
) -> tuple[Floats, Floats, Floats]:
    """The values' first and second derivatives, and the early drift's derivative in f′²."""
    varying, total = np.array(system.varying), centres.shape[1]
    i, j = varying[np.array(np.triu_indices(len(varying)))]
    units = np.eye(total)
    moves = np.vstack([a * units[i] + b * units[j] for a in (1, -1) for b in (1, -1)])
    values, early = system.respond(t, centres[:, None] + STEP * sizes[:, None] * moves, rising)
    table = np.concatenate([values, early], axis=-1)
    table = np.where(np.isinf(table[:, :1]), 0.0, table)
    up, left, right, down = table.reshape(len(t), 4, len(i), -1).swapaxes(0, 1)
    first = np.zeros((len(t), total, table.shape[-1]))
    second = np.zeros((len(t), total, *first.shape[1:]))
    first[:, varying] = (up - down)[:, i == j] / (4 * STEP)
    second[:, i, j] = second[:, j, i] = ((up - left) - (right - down)) / (4 * STEP**2)
    last = values.shape[-1]
    return first[..., :last], second[..., :last], first[:, SLOPE, last:]


class Steps:
    """Arrays with a leading axis of times. States are in their stored scale.

    Attributes:
        by_input: The derivative of the state's slope in each input.
        sums: The derivative of each input, over its size, in the state.
        terms: What each coefficient multiplies.
        slopes: The state's slope.
        sources: What one step adds to the mean beyond its slope, times d², even from a state that
            is not random. The first row is the truth, and the second is what `method="discrete"`
            knows of it.
        sample_means: d times the relative bias of ‖a‖², in the same two rows.
        sample_variance: d times its relative variance.
        rates: γ, with its schedule.
        kurtosis: E f′⁴/I², which is large if only a few samples have a gradient.
    """

    def __init__(self, system: System, path: Path, local: Derivatives) -> None:
        self._system = system
        self._scales, self._coefficients = path.scales, local.values[:, DECAY:]
        self.terms = system.terms(path.states).transpose(2, 0, 1) / path.scales[:, None]
        self.slopes = np.einsum("kc,kci->ki", self._coefficients, self.terms)
        self.by_input = local.first[..., DECAY:] @ self.terms
        self.sums = ratio(system.sums * path.scales[:, None], local.sizes[..., None])
        self.sample_variance = 2 * system.mean_square / system.mean**2

        squared_slope, gram = local.values[:, names.SQUARED_SLOPE], system.gram(path.states)
        self._axes, moments = _plane(system, local.inputs, squared_slope)
        missed = (moments[:, 2, 2] == 0) & (squared_slope > 0)
        self.kurtosis = np.where(missed, SAMPLES, moments[:, 2, 2])
        self.rates = system.timetable.over(path.t) * local.values[:, RATE]
        self._kick = -(self.rates * np.sqrt(squared_slope))[:, None] * system.nodes
        self._set_noise(gram, moments)
        self._set_sources(local, gram, moments)

    def jacobian(self, k: Integers) -> Floats:
        """At the points `k`, like the two methods below."""
        scales = self._scales[k]
        direct = np.tensordot(self._coefficients[k], self._system.tensor[..., :-1], 1)
        through_inputs = self.by_input[k].mT @ self.sums[k]
        return np.asarray(direct * scales[:, None] / scales[..., None] + through_inputs)

    def noise(self, k: Integers) -> Floats:
        """d times the covariance that steps add in a unit of t: the first order, and a second.

        The second comes from the length of a sample along each node. It is only one of the terms of
        its order, but it is the main one where the first order cancels.
        """
        system, rows = self._system, self._system.rows
        noise = self._loadings[k].mT @ self._shared[k] @ self._loadings[k]
        for (a, b), own in self._own.items():
            noise[:, rows[a], rows[b]] += own[k]
        by_length = np.repeat(self.by_input[k, SAMPLE, None] / system.mean, len(system.nodes), 1)
        by_node = self._coefficients[k, NOISE - DECAY, None] / self._scales[k]
        for places in (rows[f] for f in rows if f != 1):
            by_length[:, rows[0], places] += by_node[:, places] * system.nodes
        variances = 2 * system.step_time * system.nodes * system.weights[EIGEN]
        squared = 1 + self._shared[k, 2:, 2:]
        return np.stack([noise, squared * (by_length.mT * variances) @ by_length], 1)

    def coupled(self, k: Integers, covariances: Floats) -> Floats:
        """Σ_c tensor_c·Cov(state, coefficient_c), given those covariances as rows."""
        scales, tensor = self._scales[k], self._system.tensor[..., :-1]
        return np.asarray(np.einsum("cij,kcj->ki", tensor, covariances * scales[:, None]) / scales)

    def _set_noise(self, gram: Floats, moments: Floats) -> None:
        """The three families move by −γλ times the gradient's component along 2E, X* and 2P."""
        system, rows = self._system, self._system.rows
        kicks = {f: (1 if f == 1 else 2) * self._kick / self._scales[:, rows[f]] for f in rows}
        self._own = {
            (a, b): kicks[a] * gram[a, b] * kicks[b] / system.batch_size for a in rows for b in rows
        }
        self._loadings = np.zeros((len(self.rates), 3, len(system.start)))
        for f, places in rows.items():
            along = np.einsum("kab,bkj->kaj", self._axes, gram[f, :2])
            self._loadings[:, :2, places] = kicks[f][:, None] * along
        self._loadings[:, 2] = self.by_input[:, SLOPE]
        covariance = moments[:, :3, :3] - moments[:, :3, 3:] * moments[:, 3:, :3]
        # The kicks already count the plane as if it were like any other direction.
        self._shared = (covariance - np.diag([1.0, 1.0, 0.0])) / system.batch_size

    def _set_sources(self, local: Derivatives, gram: Floats, moments: Floats) -> None:
        system, batch = self._system, self._system.batch_size
        # The gradient's mean square along a node exceeds λI/B, since the plane is special.
        pull = moments[:, :2, 3:] * moments[:, 3:, :2]
        true = (moments[:, :2, :2] - np.eye(2) - pull) / batch + pull
        in_plane = np.einsum("kac,kbe,cekj->kabj", self._axes, self._axes, gram[:2, :2])
        known = (1 + system.loss.least_squares / batch) * pull
        excess = np.einsum("rkab,kabj->rkj", np.array([true, known, pull]), in_plane)
        true_excess, _, pull_excess = excess @ system.nodes / system.mean
        self.sample_means = np.array([batch - 1, batch + 1]) * pull_excess[:, None]

        def second(a: int, b: int) -> Floats:
            return np.asarray(np.einsum("kc,kci->ki", local.second[:, a, b, DECAY:], self.terms))

        sources = self.sample_means[..., None] * self.by_input[:, None, SAMPLE]
        sources += (local.lead[:, None] * self.by_input[:, FACTOR])[:, None]
        for f, places in system.rows.items():
            if f != 1:
                squares = self._kick / self._scales[:, places] * excess[:2] * self._kick
                sources[..., places] += squares.swapaxes(0, 1)
            # ‖a‖² is correlated with the sample's own component along each node.
            by_sample = self.by_input[:, SAMPLE, places]
            sources[:, 0, places] += 2 * system.nodes / system.mean * by_sample
        sources[:, 0] += self.sample_variance / 2 * second(SAMPLE, SAMPLE)
        with_slope = batch * true_excess - self.sample_means[:, 0]
        sources[:, 0] += with_slope[:, None] * second(SAMPLE, SLOPE)
        # A large f′² lowers the rate of its own step.
        by_rate = np.concatenate([self._loadings[:, :2], second(SLOPE, FACTOR)[:, None]], axis=1)
        correlated = np.einsum("ka,kai->ki", self._shared[:, 2], by_rate)
        sources[:, 0] += local.lead_by_slope[:, None] * correlated
        self.sources = sources


def ratio(top: Floats, bottom: Floats) -> Floats:
    """top/bottom, but 0 where `bottom` is 0: a quantity that is 0 has no relative change."""
    return np.asarray(top / np.where(bottom == 0, np.inf, bottom))


def _plane(system: System, inputs: Floats, squared_slope: Floats) -> tuple[Floats, Floats]:
    """Its axes in terms of E and X*, and the second moments of (f′ζ₁, f′ζ₂, f′², 1), for I = 1."""
    # The length of E in the norm of K, and X*'s components along it and across it.
    length, b22 = np.sqrt(np.maximum(inputs[:, names.VARIANCE], 0.0)), system.loss.b22
    along = ratio(inputs[:, names.CROSS], length)
    across = np.sqrt(np.maximum(b22 - along**2, STEP * b22)) * (not system.loss.least_squares)
    first, second = ratio(np.ones(1), length), ratio(np.ones(1), across)
    axes = np.array([[first, 0 * first], [-along * first * second, second]]).transpose(2, 0, 1)
    if system.loss.least_squares:
        c, o = ratio(length, np.sqrt(squared_slope)), np.zeros(len(length))
        rows = (
            (1 + 2 * c * c, o, 3 * c, c),
            (o, o + 1, o, o),
            (3 * c, o, o + 3, o + 1),
            (c, o, o + 1, o + 1),
        )
        return axes, np.array(rows).transpose(2, 0, 1)
    normals, slopes, moments = _normals(), np.empty(SAMPLES), []
    for plane in zip(length, along, across, strict=True):
        _slopes(system.loss, plane, normals, slopes)
        unit = ratio(slopes, np.sqrt(np.mean(slopes**2)))
        shared = np.array([unit * normals[0], unit * normals[1], unit**2, np.ones(SAMPLES)])
        moments.append(shared @ shared.T / SAMPLES)
    return axes, np.array(moments)


@functools.cache
def _normals() -> Floats:
    """Evenly spread normals, in pairs of opposite sign: ζ₁, ζ₂, the noise and the label's draw."""
    from scipy.special import ndtri

    half = ndtri(np.outer(_LATTICE, np.arange(SAMPLES // 2) + 0.5) % 1)
    return np.ascontiguousarray(np.c_[half, -half] / half.std(axis=1, keepdims=True))


@kernel
def _slopes(
    loss: CompiledLoss, plane: tuple[float, float, float], normals: Floats, out: Floats
) -> None:
    length, along, across = plane
    for i in range(len(out)):
        target = along * normals[0, i] + across * normals[1, i]
        noise = loss.noise_variance**0.5 * normals[2, i]
        out[i] = slope_at(loss, length * normals[0, i], target, noise, normals[3, i])
