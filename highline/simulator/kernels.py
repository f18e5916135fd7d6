"""The SGD loops. Each takes a step for each of `factors`, the schedule's values, and can resume."""

import math
from typing import Any

from highline.arrays import Array, Floats, Integers
from highline.compilation.jit import kernel, vectorised
from highline.losses.compiled import slope_at
from highline.numerics.normals import Stream, chi_squares, take
from highline.simulator.observation import RUNNING, Run, dot, next_rate, rescale, weighted_square
from highline.updates.bcos import OldUpdate as Update
from highline.updates.bcos_moments import EPSILON, MODE_CONCEPTUAL, bcos_update


def normals_per_step(coordinates: int, folded: int) -> int:
    """One a coordinate, one for the noise, one for the label, and three for each χ²."""
    return coordinates + 2 + 3 * folded


@kernel
def gaussian_steps(
    run: Run, clocks: Array, factors: Floats, stream: Stream, spare: Stream, chis: Floats
) -> None:
    """Streaming SGD on fresh Gaussian samples a = √λ·z."""
    clock, layout, error = clocks[0], run.layout, run.error
    size, folded = len(error), len(chis)
    folded_values, folded_error = layout.values[size - folded :], error[size - folded :]
    noise_std = math.sqrt(run.loss.noise_variance)
    for factor in factors:
        z = stream.normals[take(stream, size + 2 + 3 * folded) :]
        residual, squared_norm = _residual_and_norm(layout.values, error, z)
        if folded:
            chi_squares(layout.degrees, z[size + 2 :], spare, chis)
            squared_norm += dot(folded_values, chis)
        target = 0.0 if run.loss.least_squares else dot(layout.star, z)
        slope = slope_at(run.loss, residual, target, noise_std * z[size], z[size + 1])

        step = next_rate(run, clock, factor, residual, slope, squared_norm) * slope
        if clock.status != RUNNING:
            return
        _descend(layout.values, error, z, step / layout.dimension)
        _fold(folded_values, folded_error, chis, step / layout.dimension)
        rescale(run, clock, residual)
        clock.step += 1


@kernel
def row_steps(
    run: Run, clocks: Array, factors: Floats, rows: Floats, noises: Floats, picks: Integers
) -> None:
    """Multi-pass least squares. The rows are whitened, and each label is ⟨a, X*⟩ plus its noise."""
    clock, layout = clocks[0], run.layout
    for k, factor in enumerate(factors):
        z = rows[picks[k]]
        residual, squared_norm = _residual_and_norm(layout.values, run.error, z)
        slope = residual - noises[picks[k]]
        step = next_rate(run, clock, factor, residual, slope, squared_norm) * slope
        if clock.status != RUNNING:
            return
        _descend(layout.values, run.error, z, step / layout.dimension)
        rescale(run, clock, residual)
        clock.step += 1


@kernel
def coordinatewise_steps(
    run: Run, clocks: Array, factors: Floats, stream: Stream, update: Update, moments: Floats
) -> None:
    """BCOS on least squares. `moments` holds √λ, and each coordinate's m and v."""
    clock, layout, error = clocks[0], run.layout, run.error
    roots, m, v = moments[0], moments[1], moments[2]
    noise_std = math.sqrt(run.loss.noise_variance)
    for factor in factors:
        z = stream.normals[take(stream, len(error) + 2) :]
        residual = dot(error, z)
        slope = residual - noise_std * z[len(error)]
        rate = next_rate(run, clock, factor, residual, slope, weighted_square(layout.values, z))
        if clock.status != RUNNING:
            return
        if update.mode == MODE_CONCEPTUAL:
            twice_risk = dot(error, error) + run.loss.noise_variance
            for j in range(len(error)):
                m[j] = slope * roots[j] * z[j]
                v[j] = layout.values[j] * (twice_risk + 2 * error[j] ** 2)
        else:
            for j in range(len(error) if clock.step == 0 else 0):
                m[j] = slope * roots[j] * z[j]
                v[j] = m[j] ** 2
            for j in range(len(error)):
                g = slope * roots[j] * z[j]
                m[j], v[j] = bcos_update(update.mode, update.beta, g, m[j], v[j])
        step = rate / layout.dimension
        for j in range(len(error)):
            shrink = update.weight_decay * (error[j] + layout.star[j])
            error[j] -= step * (shrink + roots[j] * m[j] / (math.sqrt(v[j]) + EPSILON))
        clock.step += 1


@vectorised
def _residual_and_norm(values: Floats, error: Floats, z: Any) -> tuple[float, float]:
    """⟨a, X − X*⟩ and ‖a‖²."""
    residual = squared_norm = 0.0
    for j in range(len(error)):
        residual += error[j] * z[j]
        squared_norm += values[j] * z[j] * z[j]
    return residual, squared_norm


@vectorised
def _descend(values: Floats, error: Floats, z: Any, step: float) -> None:
    for j in range(len(error)):
        error[j] -= step * values[j] * z[j]


@vectorised
def _fold(values: Floats, error: Floats, chis: Floats, step: float) -> None:
    """The step's part in the directions that are not stored lengthens the remainder."""
    for j in range(len(error)):
        error[j] = math.sqrt(error[j] ** 2 + (step * values[j]) ** 2 * chis[j])
