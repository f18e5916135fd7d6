"""The activations φ of a network, as functions of arrays."""

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from highline.base.arrays import Floats
from highline.base.frozen import UserCode
from highline.numerics.evaluation import on_array

Function: TypeAlias = Callable[[Floats], Floats]

# The step of a central difference for φ′, which leaves an error of about 1e-11.
DIFFERENCE = 1e-5
# A smooth φ′ has less than this share of its mean square in the last ten of this many terms.
ROUGH_SHARE, TERMS = 1e-4, 60
# The deviations of an input at which `reach_of` tries an activation.
DEVIATIONS = 2 ** np.arange(0, 20, 0.5)


def _erf(x: Floats) -> Floats:
    from scipy.special import erf

    return np.asarray(erf(x / math.sqrt(2)))


NAMED: dict[str, Function] = {
    "erf": _erf,
    "relu": lambda x: np.maximum(x, 0.0),
    "tanh": np.tanh,
    "linear": np.positive,
}


def function_of(activation: Any) -> Function:
    if isinstance(activation, str):
        return NAMED[activation]
    if isinstance(activation, UserCode):
        activation()
    try:
        if isinstance(tried := activation(np.ones((2, 3))), np.ndarray) and tried.shape == (2, 3):
            return activation  # type: ignore[no-any-return]
    except (TypeError, ValueError):
        pass
    return functools.partial(on_array, "activation", activation)


def with_slopes(function: Function, x: Floats) -> tuple[Floats, Floats]:
    """φ and φ′."""
    below, above = function(x - DIFFERENCE), function(x + DIFFERENCE)
    return (above + below) / 2, (above - below) / (2 * DIFFERENCE)


@np.errstate(all="ignore")
def reach_of(function: Function, degree: float) -> float:
    """The deviation σ up to which φ's mean Hermite degree, σ²·E φ′²/E φ², stays below `degree`."""
    x = np.sinh(np.linspace(-1, 1, 2001) * math.asinh(4 * DEVIATIONS[-1]))
    weights = np.hypot(1, x) * np.exp(-((x / DEVIATIONS[:, None]) ** 2) / 2)
    try:
        values, slopes = np.nan_to_num(np.square(with_slopes(function, x)), posinf=0.0)
    except ValueError:  # It overflows, and a solve that goes so far will say that.
        return math.inf
    is_rough = DEVIATIONS**2 * (weights @ slopes) > degree * (weights @ values)
    return float(DEVIATIONS[is_rough].min(initial=math.inf))


def parity_of(function: Function) -> float:
    """1 if it is even, −1 if it is odd, and otherwise 0."""
    right, left = function(np.outer([1, -1], [0.3, 0.9, 2.1]))
    return next((s for s in (1.0, -1.0) if np.allclose(left, s * right, 1e-12, 0)), 0.0)


def hermite_functions(terms: int, x: Floats) -> Floats:
    """The orthonormal polynomials at x, times the roots of Gaussian weights that sum to 1."""
    rows = np.zeros((terms, len(x)))
    rows[0] = np.exp(-(x**2) / 4)
    for n in range(1, terms):
        rows[n] = (x * rows[n - 1] - math.sqrt(n - 1) * rows[n - 2]) / math.sqrt(n)
    return np.asarray(rows / np.linalg.norm(rows[0]))


@functools.cache
def hermite_rule(terms: int) -> tuple[Floats, Floats]:
    """Nodes for a standard normal, and the weights that give each orthonormal coefficient."""
    nodes = np.arange(-20, 20.01, 6 / terms)
    rows = hermite_functions(terms, nodes)
    return nodes, (rows * rows[0]).T


@functools.cache
def hermite_probes(terms: int) -> tuple[Floats, Floats]:
    """Uneven places at which to test a series, and `hermite_functions` there.

    On the rule's own even nodes, a φ that oscillates fast may pass for a slow one.
    """
    nodes = hermite_rule(terms)[0]
    places = nodes + (nodes[1] - nodes[0]) * np.random.default_rng(0).uniform(-0.5, 0.5, len(nodes))
    return places, hermite_functions(terms, places)


def checked_activation(name: str, activation: object) -> object:
    if isinstance(activation, str) and activation in NAMED:
        return activation
    if not callable(activation):
        raise ValueError(
            f"{name} must be one of {', '.join(map(repr, NAMED))}, or a smooth function, but got "
            f"{activation!r}"
        )
    nodes, weights = hermite_rule(TERMS)
    squares = np.arange(TERMS) * (on_array(name, activation, nodes) @ weights) ** 2
    if squares[-10:].sum() > ROUGH_SHARE * squares.sum():
        raise ValueError(
            f"{name} must be smooth, but this one has a kink, a jump or a sharp bend, where its "
            "Hermite series converges too slowly; the one kink that is known is activation='relu'"
        )
    return activation
