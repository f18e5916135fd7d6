"""The sampler of a data set's real rows. Its own gradients are those of least squares."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from highline.algorithms.updates.base import Coordinates
from highline.base.arrays import Floats, Integers
from highline.jit.decorators import inlined, jit, vectorised
from highline.models.compiled import CompiledLoss
from highline.problem.classes import Classification
from highline.problem.data import Data
from highline.simulator.layout import Layout
from highline.simulator.samplers import Gradient, Seeds, Source
from highline.simulator.vectors import multiply

Four: TypeAlias = tuple[float, float, float, float]


class Table(NamedTuple):
    """A data set in a run's coordinates."""

    features: Floats
    # (rows, outputs): each label less ⟨a, X*⟩. Or else one column, with each row's class.
    targets: Floats
    has_classes: bool = False


class Rows(NamedTuple):
    """Rows that were picked ahead, for one slice."""

    features: Floats
    targets: Floats
    picks: Integers  # one batch after another
    starts: Integers  # of each batch among them, and then their end. A batch may be short.

    @inlined
    def draw(self, run: Coordinates, loss: CompiledLoss, k: int, count: float) -> Gradient:
        batch = self.picks[self.starts[k] : self.starts[k + 1]]
        if count > 1 or self.targets.shape[1] > 1:
            return _batch_gradient(self, batch, count, run.query, run.direction)
        residual, squared_norm = _write_row(self.features[batch[0]], run.query, run.direction)
        return Gradient(residual - self.targets[batch[0], 0], squared_norm, residual)

    @jit
    def squared_move(self, run: Coordinates, k: int, gradient: Gradient, h: float) -> float:
        total, batch = 0.0, self.picks[self.starts[k] : self.starts[k + 1]]
        width = self.features.shape[1]
        for pick in batch:
            for output in range(self.targets.shape[1]):
                total += _dot(self.features[pick], run.direction[output * width :]) ** 2
        return (h * gradient.slope) ** 2 * total / len(batch)


def eigenbasis_table(data: Data, layout: Layout) -> Table:
    """In the eigenbasis of K, population quantities cost O(d) and not O(d²)."""
    fit = data._fit
    modes = len(layout.values) // len(fit.star)
    if modes not in data._turned_rows:
        # The rows are exactly 0 in the null space.
        basis = fit.basis[:, :modes] * (fit.values[:modes] > 0)
        data._turned_rows[modes] = data.features @ basis
    return Table(_read_only(data._turned_rows[modes]), _read_only(fit.residuals.T.copy()))


def raw_table(data: Data | Classification) -> Table:
    if isinstance(data, Classification):
        return Table(_read_only(data.features), _read_only(np.c_[data.labels].astype(float)), True)
    return Table(_read_only(data.features), _read_only(np.atleast_2d(data.labels).T.copy()))


def _read_only(array: Floats) -> Floats:
    """The loop is compiled again for each type of array, and a problem's own are read-only."""
    array.flags.writeable = False
    return array


def row_source(
    table: Table, starts_of: Callable[[int, int], Integers], shuffle: bool, seeds: Seeds
) -> Source:
    """Rows drawn with replacement, or in a fresh order for each epoch."""
    generator, n = np.random.default_rng(seeds(0)), len(table.targets)
    waiting = np.zeros(0, np.int64)

    def source(first: int, end: int) -> Rows:
        nonlocal waiting
        starts = starts_of(first, end)
        if not shuffle:
            # Floats, unlike bounded integers, do not depend on how the steps are sliced.
            floats = generator.random(starts[-1])
            floats *= n
            return Rows(table.features, table.targets, floats.astype(np.int64), starts)
        if (missing := starts[-1] - len(waiting)) > 0:
            epochs = np.arange(n)[None].repeat(-(-missing // n), axis=0)
            waiting = np.append(waiting, generator.permuted(epochs, axis=1, out=epochs))
        picks, waiting = waiting[: starts[-1]], waiting[starts[-1] :]
        return Rows(table.features, table.targets, picks, starts)

    return source


@jit
def _batch_gradient(
    rows: Rows, batch: Integers, asked: float, query: Floats, direction: Floats
) -> Gradient:
    features, noises = rows.features, rows.targets
    count, width = len(batch), features.shape[1]
    for j in range(len(direction)):
        direction[j] = 0.0
    squares = largest = 0.0
    # Four rows at a time, so that the weights pass through the cache a quarter as often.
    for i in range(0, count, 4):
        last = count - 1
        picks = batch[i], batch[min(i + 1, last)], batch[min(i + 2, last)], batch[min(i + 3, last)]
        a, b, c, d = features[picks[0]], features[picks[1]], features[picks[2]], features[picks[3]]
        for output in range(noises.shape[1]):
            residuals = _four_dots(a, b, c, d, query[output * width :])
            slopes = (
                residuals[0] - noises[picks[0], output],
                residuals[1] - noises[picks[1], output] if i + 1 < count else 0.0,
                residuals[2] - noises[picks[2], output] if i + 2 < count else 0.0,
                residuals[3] - noises[picks[3], output] if i + 3 < count else 0.0,
            )
            _add_four(direction[output * width :], slopes, a, b, c, d)
            for k in range(4):
                squares, largest = squares + slopes[k] ** 2, max(largest, abs(residuals[k]))
    # For a short batch too, B·slope² is the mean of f′².
    slope = math.sqrt(squares / (count * asked))
    multiply(direction, 1 / (count * slope) if slope else 0.0)
    return Gradient(slope, _dot(direction, direction), largest)


@vectorised
def _four_dots(a: Floats, b: Floats, c: Floats, d: Floats, x: Floats) -> Four:
    first = second = third = fourth = 0.0
    for j in range(len(a)):
        first += a[j] * x[j]
        second += b[j] * x[j]
        third += c[j] * x[j]
        fourth += d[j] * x[j]
    return first, second, third, fourth


@vectorised
def _add_four(out: Floats, factors: Four, a: Floats, b: Floats, c: Floats, d: Floats) -> None:
    for j in range(len(a)):
        out[j] += factors[0] * a[j] + factors[1] * b[j] + factors[2] * c[j] + factors[3] * d[j]


@vectorised
def _write_row(row: Floats, error: Floats, out: Floats) -> tuple[float, float]:
    """Write a, and return ⟨a, Y − X*⟩ and ‖a‖²."""
    residual = squared_norm = 0.0
    for j in range(len(row)):
        out[j] = a = row[j]
        residual += a * error[j]
        squared_norm += a * a
    return residual, squared_norm


@vectorised
def _dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total
