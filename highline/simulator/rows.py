"""The sampler of a data set's real rows, for least squares."""

import math
from typing import NamedTuple

import numpy as np

from highline.arrays import Floats, Integers
from highline.compilation.jit import inlined, vectorised
from highline.losses.compiled import CompiledLoss
from highline.problem.data import Data
from highline.simulator.layout import Layout
from highline.simulator.samplers import Gradient, Source
from highline.simulator.vectors import add_multiple, multiply
from highline.updates.base import Coordinates


class Table(NamedTuple):
    """A data set in the eigenbasis of K, where population quantities cost O(d) and not O(d²)."""

    features: Floats
    noises: Floats  # Each label is ⟨a, X*⟩ plus its noise.


class Rows(NamedTuple):
    """Rows that were picked ahead, for one slice."""

    features: Floats
    noises: Floats
    picks: Integers  # one batch a step

    @inlined
    def draw(self, run: Coordinates, loss: CompiledLoss, k: int) -> Gradient:
        batch = self.picks[k]
        residual, squared_norm = _write_row(self.features[batch[0]], run.query, run.direction)
        slope = residual - self.noises[batch[0]]
        if len(batch) == 1:
            return Gradient(slope, squared_norm, residual)

        multiply(run.direction, slope)
        squares, largest = slope * slope, abs(residual)
        for i in range(1, len(batch)):
            row = self.features[batch[i]]
            residual = _dot(row, run.query)
            slope = residual - self.noises[batch[i]]
            add_multiple(run.direction, slope, row)
            squares, largest = squares + slope * slope, max(largest, abs(residual))
        total = math.sqrt(squares)
        multiply(run.direction, 1 / total if total else 0.0)
        return Gradient(total / len(batch), _dot(run.direction, run.direction), largest)


def table_of(data: Data, layout: Layout) -> Table:
    _, basis, residuals = data._fit
    null = len(layout.values) - basis.shape[1]  # The rows are 0 in the null space's coordinate.
    return Table(data.features @ np.pad(basis, ((0, 0), (0, null))), residuals.copy())


def row_source(table: Table, batch_size: int, seed: np.random.SeedSequence) -> Source:
    """Rows drawn with replacement."""
    generator = np.random.default_rng(seed)

    def sampler(count: int) -> Rows:
        # Floats, unlike bounded integers, do not depend on how the steps are sliced.
        picks = generator.random((count, batch_size)) * len(table.noises)
        return Rows(*table, picks.astype(np.int64))

    return sampler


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
