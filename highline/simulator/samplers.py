"""What the loop asks of a sampler, which is a named tuple with the two methods below.

The loop is compiled once for each kind of sampler that is used.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from highline.algorithms.updates.base import Coordinates
from highline.jit.decorators import generic
from highline.models.compiled import CompiledLoss

# Gives a run's sampler, ready for the slice of steps from the first number up to the second.
Source: TypeAlias = Callable[[int, int], Any]
# Gives one of a run's independent seeds, by its number.
Seeds: TypeAlias = Callable[[int], np.random.SeedSequence]


class Gradient(NamedTuple):
    """A batch's mean gradient is `slope` times the direction Σf′a / √Σf′², up to their signs."""

    slope: float  # √Σf′² / B, or f′ for one sample, whose direction is then a
    squared_norm: float  # of the direction
    residual: float  # ⟨a, Y − X*⟩, or a typical size for it


@generic
def draw(sampler: Any, run: Coordinates, loss: CompiledLoss, k: int, count: float) -> Gradient:
    """Fill `run.direction` for step `k` of a slice, from `count` samples at `run.query`."""
    raise NotImplementedError


@generic
def squared_move(sampler: Any, run: Coordinates, k: int, gradient: Gradient, h: float) -> float:
    """The mean of (h·⟨a, g⟩)² over the batch that was just drawn, for a line search."""
    raise NotImplementedError
