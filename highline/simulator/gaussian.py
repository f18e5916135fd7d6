"""Samplers of fresh Gaussian samples a = √λ·z, one at a time or in batches."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.updates.base import Coordinates
from highline.base.arrays import Floats
from highline.jit.decorators import inlined, jit, vectorised
from highline.models.batches import MOVE, RESIDUAL, TARGET, enter, finish_moves
from highline.models.compiled import CompiledLoss, label_draw, slope_at
from highline.numerics.memory import isolated
from highline.numerics.normals import (
    Stream,
    chi_square,
    chi_square_laws,
    chi_squares,
    empty_stream,
    restart,
    take,
)
from highline.simulator.layout import Layout
from highline.simulator.samplers import Gradient, Seeds, Source
from highline.simulator.vectors import add_multiple, copy, is_origin, weighted_dot

# A part of X* whose square is below this share of the whole's is left by rounding.
NEGLIGIBLE = 1e-40


class Tails(NamedTuple):
    """The part of the label noise that is Student-t: a normal, whose variance is random."""

    variance: float  # 0 if there is none
    degrees: float


class Sample(NamedTuple):
    """One sample a step."""

    roots: Floats  # √λ
    laws: Floats  # of the χ² of each folded eigenspace
    stream: Stream
    spare: Stream  # for a χ² that must be drawn again
    tails: Tails

    @inlined
    def draw(self, run: Coordinates, loss: CompiledLoss, k: int, count: float) -> Gradient:
        spaces = self.laws.shape[1]
        size = len(self.roots) - spaces
        roots, z = self.roots[:size], self.stream.normals
        z = z[take(self.stream, size + 2 + 3 * spaces) :]
        residual, squared_norm = _write_sample(roots, z, run.query, run.direction)
        if spaces:
            chi_squares(self.laws, z[size + 2 :], self.spare, run.direction[size:])
            squared_norm += _write_fresh(run.values[size:], run.direction[size:])
        target = -residual
        if not (loss.least_squares or is_origin(run.query, run.star)):
            target = weighted_dot(roots, run.star, z)
        noise = _noise_std(loss.noise_variance, self.tails, self.spare) * z[size]
        slope = slope_at(loss, residual, target, noise, np.float64(z[size + 1]))
        return Gradient(slope, squared_norm, residual)

    @inlined
    def squared_move(self, run: Coordinates, k: int, gradient: Gradient, h: float) -> float:
        return (h * gradient.slope * gradient.squared_norm) ** 2


class Batch(NamedTuple):
    """A batch of B samples in O(d + B) operations, exactly in distribution.

    A sample's f′ depends on its z only through two components, in the plane of √K·(Y − X*) and
    √K·X*. Given the slopes, Σf′z / √Σf′² is therefore one standard normal vector off that plane.
    """

    roots: Floats
    laws: Floats
    stream: Stream
    spare: Stream
    tails: Tails
    table: Floats  # of the samples, as in `Samples`. It has no columns unless a rate reads them.
    plane: Floats  # the last batch's length, ratio and width

    @inlined
    def draw(self, run: Coordinates, loss: CompiledLoss, k: int, count: float) -> Gradient:
        # The plane's axes are Y − X*, and the part of X* that is across it in the norm of K.
        error, across = run.query, run.direction
        length = math.sqrt(weighted_dot(run.values, error, error))
        ratio = width = second = 0.0
        if not loss.least_squares:
            ratio, width = _split_star(run, length, loss.b22, across)
        self.plane[0], self.plane[1], self.plane[2] = length, ratio, width
        if loss.least_squares and not (self.tails.variance or self.table.shape[1]):
            total, first = _least_squares_sums(self.stream, count, length, loss.noise_variance)
        else:
            total, first, second = _sums(self, loss, count)

        spaces = self.laws.shape[1]
        size = len(self.roots) - spaces
        roots, z = self.roots[:size], self.stream.normals
        z = z[take(self.stream, size + 3 * spaces) :]
        # The sums take the place of z's own components in the plane.
        first = (first - weighted_dot(roots, error, z) / length) / length if length else 0.0
        second = (second - weighted_dot(roots, across, z) / width) / width if width else 0.0
        squared_norm = _write_batch(roots, z, first, error, second, across)
        if spaces:
            chi_squares(self.laws, z[size:], self.spare, run.direction[size:])
            squared_norm += _write_fresh(run.values[size:], run.direction[size:])
        return Gradient(total / count, squared_norm, length)

    @jit
    def squared_move(self, run: Coordinates, k: int, gradient: Gradient, h: float) -> float:
        """Draw each ⟨a, D⟩, for the direction D, from what is known of a and one more normal."""
        length, ratio, width = self.plane[0], self.plane[1], self.plane[2]
        values, direction, table = run.values, run.direction, self.table
        # The parts of √K·D along the plane's two axes, and off the plane.
        with_error = weighted_dot(values, direction, run.query)
        with_across = weighted_dot(values, direction, run.star) - ratio * with_error
        first, second = with_error / (length or math.inf), with_across / (width or math.inf)
        rest = math.sqrt(
            max(weighted_dot(values, direction, direction) - first**2 - second**2, 0.0)
        )
        for i in range(table.shape[1]):
            residual, move = table[RESIDUAL, i], rest * self.stream.normals[take(self.stream, 1)]
            move += first * residual / (length or math.inf)
            move += second * (table[TARGET, i] - ratio * residual) / (width or math.inf)
            table[MOVE, i] = h * move
        size = float(table.shape[1])
        return finish_moves(table, h * gradient.squared_norm, size * gradient.slope, size)


def gaussian_sources(
    layout: Layout, batch_size: int, tails: Tails, table: Floats
) -> Callable[[Seeds], Source]:
    """Gives the source of one run after another. They share their arrays."""
    stream, spare = empty_stream(len(layout.values) + 3 * len(layout.degrees) + 4), empty_stream(3)
    shared = isolated(np.sqrt(layout.values)), chi_square_laws(layout.degrees), stream, spare, tails
    is_single = batch_size == 1 and not table.size
    sampler = Sample(*shared) if is_single else Batch(*shared, table, isolated(np.zeros(3)))

    def source(seeds: Seeds) -> Source:
        restart(stream, seeds(0))
        if len(layout.degrees) or tails.variance:
            restart(spare, seeds(1))
        return lambda first, end: sampler

    return source


@inlined
def _noise_std(variance: float, tails: Tails, stream: Stream) -> float:
    if tails.variance:
        mixing = (tails.degrees - 2) / chi_square(tails.degrees, stream)
        variance = (variance - tails.variance) + tails.variance * mixing
    return math.sqrt(variance)


@vectorised
def _write_sample(roots: Floats, z: Any, error: Floats, out: Floats) -> tuple[float, float]:
    """Write a, and return ⟨a, Y − X*⟩ and ‖a‖²."""
    residual = squared_norm = 0.0
    for j in range(len(roots)):
        out[j] = a = roots[j] * z[j]
        residual += a * error[j]
        squared_norm += a * a
    return residual, squared_norm


@vectorised
def _write_batch(
    roots: Floats, z: Any, first: float, error: Floats, second: float, across: Floats
) -> float:
    """Write √λ·z + λ·(first·error + second·across) over `across`, and return its squared norm."""
    squared_norm = 0.0
    for j in range(len(roots)):
        across[j] = a = roots[j] * (z[j] + roots[j] * (first * error[j] + second * across[j]))
        squared_norm += a * a
    return squared_norm


@vectorised
def _write_fresh(values: Floats, chis: Floats) -> float:
    """Turn each χ² into its fresh coordinate √(λχ²), and return their squared norm."""
    squared_norm = 0.0
    for j in range(len(values)):
        square = values[j] * chis[j]
        chis[j] = math.sqrt(square)
        squared_norm += square
    return squared_norm


@jit
def _split_star(run: Coordinates, length: float, b22: float, across: Floats) -> tuple[float, float]:
    """Write X* as ratio·(Y − X*) + across, and return the ratio and the second part's length."""
    if is_origin(run.query, run.star):
        return -1.0, 0.0
    copy(across, run.star)
    ratio = 0.0
    for _ in range(2 if length else 0):  # Once leaves too much where the two are nearly parallel.
        part = weighted_dot(run.values, run.query, across) / length / length
        add_multiple(across, -part, run.query)
        ratio += part
    square = weighted_dot(run.values, across, across)
    return ratio, math.sqrt(square) if square > NEGLIGIBLE * b22 else 0.0


@jit
def _sums(batch: Batch, loss: CompiledLoss, count: float) -> tuple[float, float, float]:
    """√Σf′² over a batch, and the two components of Σf′z in the plane, divided by it."""
    stream, length, ratio, width = batch.stream, batch.plane[0], batch.plane[1], batch.plane[2]
    squares = first = second = 0.0
    for i in range(int(count)):
        z = stream.normals[take(stream, 4) :]
        residual = length * z[0]
        target = ratio * residual + width * z[1]
        noise = _noise_std(loss.noise_variance, batch.tails, batch.spare) * z[2]
        slope = enter(
            batch.table, i, loss, residual, target, noise, label_draw(loss, np.float64(z[3]))
        )
        squares += slope * slope
        first += slope * z[0]
        second += slope * z[1]
    total = math.sqrt(squares)
    return (total, first / total, second / total) if total else (0.0, 0.0, 0.0)


@jit
def _least_squares_sums(
    stream: Stream, count: float, length: float, noise_variance: float
) -> tuple[float, float]:
    """The first two of `_sums`, in O(1): here f′ is Gaussian, so Σf′² is a multiple of a χ²."""
    deviation = math.sqrt(length * length + noise_variance)
    chi = math.sqrt(chi_square(count, stream))
    noise = math.sqrt(noise_variance) * stream.normals[take(stream, 1)]
    return deviation * chi, (length * chi + noise) / deviation if deviation else 0.0
