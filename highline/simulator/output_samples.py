"""The sampler of fresh Gaussian samples for several outputs, and the slopes of their losses."""

import contextlib
import functools
import math
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.updates.base import Coordinates
from highline.base.arrays import Floats
from highline.jit.callbacks import Callback, ask
from highline.jit.decorators import inlined, jit, outlined, vectorised
from highline.models.compiled import CompiledLoss
from highline.models.logistic import slope_for_class
from highline.models.outputs.activations import NAMED
from highline.numerics.evaluation import on_array
from highline.numerics.normals import Stream, take
from highline.numerics.ode.rows import accumulate, clear, dot
from highline.simulator.samplers import Gradient

SQUARES, LOGISTIC, HARD_SOFTMAX, SOFT_SOFTMAX = range(4)
# φ is interpolated at this spacing in asinh x, which leaves φ′ good to about 1e-9. The table has
# the first of these half-widths on which φ is finite, and a run that leaves it has diverged.
SPACING, REACHES = 1 / 1024, (80, 20, 7, 4)
# The table may miss φ′ by this share of its size, at the largest input that a run meets.
TABLE_ERROR = 0.05


class Head(NamedTuple):
    """The loss of one sample, given its outputs."""

    kind: int
    layer: Floats  # the first v
    teacher: Floats  # v*
    activation: Floats  # its table, or nothing for ReLU
    noise_std: float
    labels: Floats  # of a mixture's classes, or nothing


class Samples(NamedTuple):
    roots: Floats  # √λ
    teacher: Floats  # X*, with a row for each of its columns
    means: Floats  # a row for each class
    chances: Floats
    head: Head
    stream: Stream
    observer: Callback  # It shows the rule its averages.
    sample: Floats  # a
    outputs: Floats  # x, and then x*
    slopes: Floats  # ∂f/∂x, and then ∂f/∂v
    widest: Floats  # one number: the largest |x| so far

    @inlined
    def draw(self, run: Coordinates, loss: CompiledLoss, k: int, count: float) -> Gradient:
        if self.observer.address:
            self.observer.values[0] = count
            ask(self.observer)
        total, largest = _add_gradients(self, run.query, run.direction, int(count))
        self.widest[0] = max(self.widest[0], largest)
        return Gradient(total / count, _scaled(run.direction, 1 / total if total else 0.0), largest)

    @inlined
    def squared_move(self, run: Coordinates, k: int, gradient: Gradient, h: float) -> float:
        return math.nan


def table_of(activation: Any) -> Floats:
    if isinstance(activation, str):
        return _named_table(activation)
    nodes = np.arange(-REACHES[0], REACHES[0] + SPACING / 2, SPACING)
    for reach in REACHES[:-1]:
        with contextlib.suppress(ValueError):
            return on_array("activation", activation, np.sinh(nodes[abs(nodes) <= reach]))
    return on_array("activation", activation, np.sinh(nodes[abs(nodes) <= REACHES[-1]]))


@np.errstate(all="ignore")
def reach_of_table(table: Floats) -> float:
    """The least |x| at which it misses φ′. Its spacing grows, while φ may go on oscillating."""
    half = len(table) // 2 - 2
    places = SPACING * np.arange(-half, half + 1)
    # The cubic's slope is off by about a twelfth of the fourth difference.
    both = np.abs([np.gradient(table)[2:-2], np.diff(table, 4) / 12]) / np.cosh(places)
    slopes, errors = np.maximum(both[:, half:], both[:, half::-1])
    sizes = np.maximum(np.maximum.accumulate(slopes), slopes[: int(1 / SPACING)].max())
    return math.sinh(places[half:][errors > TABLE_ERROR * sizes].min(initial=math.inf))


@functools.cache
def _named_table(name: str) -> Floats:
    return table_of(NAMED[name])


@outlined
def _add_gradients(samples: Samples, query: Floats, out: Floats, count: int) -> tuple[float, float]:
    """Write a batch's sum of gradients. Return √Σ‖∂f/∂x‖², and the largest output."""
    a, x, slopes, head = samples.sample, samples.outputs, samples.slopes, samples.head
    d, k, squares, largest = len(a), len(slopes) // 2, 0.0, 0.0
    layer = query[k * d :] if len(query) > k * d else head.layer
    clear(out)
    for _ in range(count):
        z = samples.stream.normals[take(samples.stream, d + 2) :]
        uniform = math.erfc(np.float64(z[d]) / math.sqrt(2)) / 2
        drawn = _pick(samples.chances, uniform)
        _write_sample(samples.roots, z, samples.means[drawn], a)
        for i in range(k):
            x[i] = dot(a, query[i * d :])
            largest = max(largest, abs(x[i]))
        for i, column in enumerate(samples.teacher):
            x[k + i] = dot(a, column)
        label = head.labels[drawn] if len(head.labels) else head.noise_std * z[d + 1]
        if head.kind <= LOGISTIC:
            _network_slopes(head, x, layer, label, slopes)
        else:
            _softmax_slopes(head, x, int(label), uniform, slopes)
        for i in range(k):
            accumulate(out[i * d : (i + 1) * d], slopes[i], a)
            squares += slopes[i] * slopes[i]
        accumulate(out[k * d :], 1.0, slopes[k:])
    # Where no unit passes a gradient, the second layer may still have one.
    return math.sqrt(squares or dot(out[k * d :], out[k * d :])), largest


@jit
def _pick(chances: Floats, uniform: float) -> int:
    for drawn in range(len(chances) - 1):
        uniform -= chances[drawn]
        if uniform < 0:
            return drawn
    return len(chances) - 1


@jit
def _network_slopes(head: Head, x: Floats, layer: Floats, label: float, out: Floats) -> None:
    """With a teacher, the `label` so far has only its noise."""
    k, output = len(layer), 0.0
    for n, weight in enumerate(head.teacher):
        label += weight * _activate(head.activation, x[k + n])[0]
    for i in range(k):
        out[k + i], out[i] = _activate(head.activation, x[i])
        output += layer[i] * out[k + i]
    error = slope_for_class(output, label == 1) if head.kind == LOGISTIC else output - label
    for i in range(k):
        out[i] *= error * layer[i]
        out[k + i] *= error


@jit
def _activate(table: Floats, x: float) -> tuple[float, float]:
    """φ and φ′, from the cubic through four entries of the table."""
    if not len(table):
        return max(x, 0.0), 1.0 if x > 0 else 0.0
    place = math.asinh(x) / SPACING + len(table) // 2
    if not 1 <= place < len(table) - 2:
        return math.inf, math.inf
    j, u = int(place), place - int(place)
    second = (table[j + 1] + table[j - 1]) / 2 - table[j]
    third = (table[j + 2] - table[j - 1]) / 6 - (table[j + 1] - table[j]) / 2
    first = table[j + 1] - table[j] - second - third
    slope = (first + u * (2 * second + 3 * u * third)) / (SPACING * math.sqrt(1 + x * x))
    return table[j] + u * (first + u * (second + u * third)), slope


@jit
def _softmax_slopes(head: Head, x: Floats, label: int, uniform: float, out: Floats) -> None:
    k = len(out) // 2
    _softmax(x[:k], out[:k])
    if not len(head.labels):
        _softmax(x[k:], out[k:])
        label = _pick(out[k:], uniform)
    if head.kind == SOFT_SOFTMAX:
        accumulate(out[:k], -1.0, out[k:])
    else:
        out[label] = 0.0  # Subtracting 1 would lose a small slope.
        out[label] = -out[:k].sum()


@jit
def _softmax(logits: Floats, out: Floats) -> None:
    top, total = -math.inf, 0.0
    for logit in logits:
        top = max(top, logit)
    for i in range(len(out)):
        out[i] = math.exp(logits[i] - top)
        total += out[i]
    for i in range(len(out)):
        out[i] /= total


@vectorised
def _write_sample(roots: Floats, z: Any, mean: Floats, out: Floats) -> None:
    for j in range(len(roots)):
        out[j] = roots[j] * z[j] + mean[j]


@vectorised
def _scaled(vector: Floats, factor: float) -> float:
    """Multiply it, and return its squared norm."""
    total = 0.0
    for j in range(len(vector)):
        vector[j] *= factor
        total += vector[j] * vector[j]
    return total
