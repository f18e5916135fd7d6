"""Loops over a run's coordinates. The sums are in float64, over the length of the first array."""

from typing import Any

from highline.base.arrays import Floats
from highline.jit.decorators import jit, outlined, vectorised


@outlined
@vectorised
def weighted_dot(weights: Floats, a: Floats, b: Any) -> float:
    total = 0.0
    for j in range(len(weights)):
        total += weights[j] * a[j] * b[j]
    return total


@vectorised
def add_multiple(target: Floats, factor: float, vector: Floats) -> None:
    for j in range(len(target)):
        target[j] += factor * vector[j]


@vectorised
def multiply(target: Floats, factor: float) -> None:
    for j in range(len(target)):
        target[j] *= factor


@vectorised
def copy(target: Floats, vector: Floats) -> None:
    for j in range(len(target)):
        target[j] = vector[j]


@jit
def is_origin(error: Floats, star: Floats) -> bool:
    """Whether X is exactly 0. That may be a fixed point, which rounding must not leave."""
    j = 0
    while j < len(error) and error[j] == -star[j]:
        j += 1
    return j == len(error)
