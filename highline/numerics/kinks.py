"""Finding where a function on the real line is not smooth."""

from collections.abc import Callable

import numpy as np

from highline.base.arrays import Floats

# No edge or split is at a round number, where a kink could lie between two smooth panels.
_POSITIVE = 1.0737e-4 * 2.0 ** np.arange(42)
EDGES = np.r_[-1.1 * _POSITIVE[::-1], _POSITIVE]
SPLIT = 0.47213595
DEGREE = 16
POINTS = (1 - np.cos(np.pi * np.arange(DEGREE + 1) / DEGREE)) / 2
# From the values at the points to the last three Chebyshev coefficients.
TAIL = np.linalg.inv(np.polynomial.chebyshev.chebvander(2 * POINTS - 1, DEGREE))[-3:].T
ROUGHNESS = 1e-11
# A smooth function is resolved within this many splits, and a jump never is.
LEAST_DEPTH, MOST_DEPTH = 5, 100
MOST_PANELS = 200
CORES = 2.0 ** np.arange(-50, 29)


def find_core(function: Callable[[Floats], Floats]) -> float:
    """About the distance from 0 up to which one polynomial fits `function`. It may be infinite."""
    values = _values_at(function, np.outer(CORES, 2 * POINTS - 1))
    rough = np.abs(values @ TAIL).max(axis=1) > ROUGHNESS * np.abs(values).max(axis=1)
    return float(CORES[rough].min(initial=np.inf)) / 2


def _values_at(function: Callable[[Floats], Floats], points: Floats) -> Floats:
    """Each row is a panel, and one that overflows counts as flat."""
    values = function(points.ravel()).reshape(points.shape)
    values[~(np.abs(values) < 1e300).all(axis=1)] = 0.0
    return values


def find_kinks(function: Callable[[Floats], Floats]) -> Floats:
    """The sorted points within ±2e8 where `function`, or a low derivative of it, jumps.

    A panel is split while no polynomial fits it, and a long line of splits ends at a kink.
    One that cannot be told from 0 is exactly 0. A function that is rough everywhere gives none.
    """
    left, right = EDGES[:-1], EDGES[1:]
    kinks, scale = [np.zeros(0)], np.zeros(0)
    for depth in range(MOST_DEPTH + 1):
        values = _values_at(function, left[:, None] + np.outer(right - left, POINTS))
        scale = scale if depth else np.abs(values).max(axis=1)
        rough = np.abs(values @ TAIL).max(axis=1) > ROUGHNESS * scale
        rough &= (right - left > 4e-15 * np.abs(left)) & (depth < MOST_DEPTH)
        if depth > LEAST_DEPTH:
            # The first half of the panels are left children, and the second their siblings.
            ended = ~rough.reshape(2, -1).any(axis=0)
            start, middle, end = left[: len(ended)], left[len(ended) :], right[len(ended) :]
            kinks.append(np.where(start * end < 0, 0.0, middle)[ended])
        if rough.sum() > MOST_PANELS:
            return np.zeros(0)
        if not rough.any():
            break
        left, right, scale = left[rough], right[rough], np.tile(scale[rough], 2)
        middle = left + SPLIT * (right - left)
        left, right = np.concatenate([left, middle]), np.concatenate([middle, right])
    return np.sort(np.concatenate(kinks))
