"""A stack of runs that share their batches of real rows, and so two matrix products a step.

The first product gives every run's outputs, and the second every run's gradient. Each run then
takes its step in the usual loop, with its own rule and updates.
"""

import inspect
import math
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.timetable import BATCH_SIZE
from highline.algorithms.updates.base import Coordinates
from highline.base.arrays import Array, Floats, Integers
from highline.jit.addresses import read_like
from highline.jit.blas import Gemm, gemm_for, multiply
from highline.jit.decorators import inlined, jit, kernel, vectorised
from highline.models.compiled import CompiledLoss
from highline.numerics.memory import isolated
from highline.simulator import loop
from highline.simulator.rows import Rows, Table
from highline.simulator.samplers import Gradient

LEAST_EXPONENT = -700.0
_TAYLOR = tuple(1 / math.factorial(k) for k in range(9, -1, -1))

_take_steps = jit(inspect.unwrap(loop.take_steps))


class Products(NamedTuple):
    """The arrays of a stack of S runs with C outputs. The first four have the type of the rows."""

    batch: Array  # (B, d)
    weights: Array  # (S·C, d)
    gradients: Array  # likewise
    outputs: Array  # room for (S·C, B). The slopes f′ then take their place.
    slopes: Floats  # room for one run's (C, B)
    scratch: Floats  # (2, B)
    sizes: Floats  # (S, 2): the `slope` and the `residual` of each run's `Gradient`
    least: float  # Smaller factors count as 0, since subnormal products are very slow.
    is_softmax: bool
    gemm: Gemm


class Share(NamedTuple):
    """The sampler of one run of a stack. It reads that run's share of the products."""

    gradient: Array
    sizes: Floats

    @inlined
    def draw(self, run: Coordinates, loss: CompiledLoss, k: int, count: float) -> Gradient:
        return Gradient(self.sizes[0], _widen(self.gradient, run.direction), self.sizes[1])

    @inlined
    def squared_move(self, run: Coordinates, k: int, gradient: Gradient, h: float) -> float:
        return math.nan  # A rate that reads it is never stacked.


def empty_products(table: Table, runs: int, size: int, batch_size: int) -> Products:
    """For `runs` that have `size` weights each."""
    width, kind = table.features.shape[1], table.features.dtype
    outputs = size // width
    shapes = (batch_size, width), *[(runs * outputs, width)] * 2, runs * outputs * batch_size
    batch, weights, gradients, room = (isolated(np.zeros(shape, kind)) for shape in shapes)
    wide = np.zeros(outputs * batch_size), np.zeros((2, batch_size)), np.zeros((runs, 2))
    least, gemm = math.sqrt(np.finfo(kind).tiny), gemm_for(kind)
    return Products(batch, weights, gradients, room, *wide, least, table.has_classes, gemm)


def shares_of(products: Products) -> list[Share]:
    gradients = products.gradients.reshape(len(products.sizes), -1)
    return list(map(Share, gradients, products.sizes))


@kernel
def take_steps(
    rows: Rows, products: Products, runs: Array, example: Any, _share: Share, timetables: Floats
) -> None:
    """Take each run through its own of the `timetables`, all in step.

    Each of `runs` holds the arguments of `loop.take_steps`, like `example`, with a timetable of one
    step. The `_share` is there so that this kernel's cached name covers its methods.
    """
    weights = products.weights.reshape((len(runs), -1))
    for s in range(len(runs)):
        _narrow(read_like(example, runs[s])[1].query, weights[s], products.least)
    for k in range(timetables.shape[2]):
        picks = rows.picks[rows.starts[k] : rows.starts[k + 1]]
        _find_gradients(rows, products, picks, timetables[:, BATCH_SIZE, k])
        for s in range(len(runs)):
            arguments = read_like(example, runs[s])
            run, coordinates, timetable = arguments[0], arguments[1], arguments[-1]
            if run.clock[0].status == loop.RUNNING:
                for i in range(len(timetable)):
                    timetable[i, 0] = timetables[s, i, k]
                _take_steps(*arguments)
                _narrow(coordinates.query, weights[s], products.least)


@jit
def _find_gradients(rows: Rows, products: Products, picks: Integers, asked: Floats) -> None:
    """Fill the `gradients` and the `sizes`. A short batch has fewer rows than were `asked` for."""
    count, runs, batch = len(picks), len(products.sizes), products.batch[: len(picks)]
    for i in range(count):
        _narrow(rows.features[picks[i]], batch[i], products.least)
    outputs = products.outputs[: len(products.weights) * count].reshape((-1, count))
    multiply(products.gemm, products.weights, batch, True, outputs)
    for s in range(runs):
        own = outputs.reshape((runs, -1, count))[s]
        slopes = products.slopes[: own.size].reshape(own.shape)
        if products.is_softmax:
            _softmax_slopes(own, rows.targets, picks, slopes, products.scratch)
        else:
            products.sizes[s, 1] = _squared_error_slopes(own, rows.targets, picks, slopes)
        products.sizes[s, 0] = _normalise(slopes, asked[s], own, products.least)
    multiply(products.gemm, outputs, batch, False, products.gradients)


@vectorised
def _softmax_slopes(
    logits: Array, classes: Floats, picks: Integers, slopes: Floats, scratch: Floats
) -> None:
    """The chances less the one-hot labels, with no cancellation where a chance is nearly 1."""
    (outputs, count), tops, others = logits.shape, scratch[0], scratch[1]
    for i in range(count):
        tops[i], others[i] = logits[0, i], 0.0
    for c in range(outputs):
        for i in range(count):
            tops[i] = max(tops[i], logits[c, i])
    for c in range(outputs):
        for i in range(count):
            slopes[c, i] = _exp(logits[c, i] - tops[i])
    owns = tops
    for i in range(count):
        own = int(classes[picks[i], 0])
        owns[i], slopes[own, i] = slopes[own, i], 0.0
    for c in range(outputs):
        for i in range(count):
            others[i] += slopes[c, i]
    inverses = tops
    for i in range(count):
        slopes[int(classes[picks[i], 0]), i], inverses[i] = -others[i], 1 / (owns[i] + others[i])
    for c in range(outputs):
        for i in range(count):
            slopes[c, i] *= inverses[i]


@inlined
@vectorised
def _exp(x: float) -> float:
    """eˣ for x ≤ 0, to 1e-10. Unlike `math.exp`, it lets the loop around it use SIMD."""
    x = LEAST_EXPONENT if x < LEAST_EXPONENT else x  # A NaN must stay one.
    power = np.rint(x * (1 / math.log(2)))
    rest, series = x - power * math.log(2), 0.0
    for coefficient in _TAYLOR:
        series = series * rest + coefficient
    # Adding 2⁵² leaves the biased exponent in the last bits, and the shift makes it 2^power.
    bits = np.float64(power + (2.0**52 + 1023)).view(np.int64)
    return series * np.int64(bits << 52).view(np.float64)


@jit
def _squared_error_slopes(outputs: Array, noises: Floats, picks: Integers, slopes: Floats) -> float:
    """Return the largest output too."""
    largest = 0.0
    for c in range(len(outputs)):
        for i in range(len(picks)):
            slopes[c, i] = outputs[c, i] - noises[picks[i], c]
            largest = max(largest, abs(outputs[c, i]))
    return largest


@vectorised
def _normalise(slopes: Floats, asked: float, out: Array, least: float) -> float:
    """Return a `Gradient`'s slope, and write the weight of each row in its direction."""
    (outputs, count), squares = slopes.shape, 0.0
    for c in range(outputs):
        for i in range(count):
            squares += slopes[c, i] * slopes[c, i]
    slope = math.sqrt(squares / (count * asked))
    scale = 1 / (count * slope) if slope else 0.0
    for c in range(outputs):
        for i in range(count):
            weight = scale * slopes[c, i]
            out[c, i] = 0.0 if abs(weight) < least else weight
    return math.inf if math.isnan(slope) else slope  # Outputs that overflow have diverged.


@vectorised
def _narrow(vector: Array, out: Array, least: float) -> None:
    for j in range(len(vector)):
        out[j] = 0.0 if abs(vector[j]) < least else vector[j]


@vectorised
def _widen(vector: Array, out: Floats) -> float:
    """Return the squared norm too."""
    squared_norm = 0.0
    for j in range(len(vector)):
        out[j] = entry = np.float64(vector[j])
        squared_norm += entry * entry
    return squared_norm
