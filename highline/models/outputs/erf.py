"""Networks with φ(z) = erf(z/√2), in closed form (Saad and Solla, Phys. Rev. E 52, 4225)."""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from highline.base.arrays import Floats
from highline.jit.callbacks import CompiledServer
from highline.jit.decorators import inlined, jit, outlined, vectorised
from highline.jit.plugins import read
from highline.models.outputs.base import Averages, Exchange, Overlaps
from highline.models.outputs.networks import Network

# (2/π)·acos(x)/√(1 − x) is smooth on [0, 1]. These are its powers of 2x − 1, highest first.
DEGREE = 19
_NODES = (1 + chebyshev.chebpts1(DEGREE + 1)) / 2
_FIT = chebyshev.chebfit(2 * _NODES - 1, np.arccos(_NODES) / np.sqrt(1 - _NODES), DEGREE)
SERIES = 2 / math.pi * chebyshev.cheb2poly(_FIT)[::-1].reshape(-1, 4)
# Loops over the pairs of units have no remainder if their number is a multiple of this.
PADDING = 16

ARRAYS: Any = None


class _Arrays(NamedTuple):
    exchange: Exchange
    weights: Floats  # c, whose last entries are the teacher's
    noise_variance: float
    # For each unit and each pair (i, l): its covariances with two whitened mixtures of x_i and
    # x_l, and one over the root of 1 + the variance that is left.
    given: Floats
    errors: Floats  # for each pair


class ErfNetwork(Network):
    """The formulas of `Network`, compiled."""

    def server(self, exchange: Exchange) -> CompiledServer:
        k, weights = self.units, np.append(np.zeros(self.units), -self._teacher)
        pairs = k * (k + 1) // 2
        pairs += -pairs % PADDING * (pairs > PADDING / 4)
        scratch = np.zeros((len(weights), 3, pairs)), np.zeros(pairs)
        return CompiledServer(_template, _Arrays(exchange, weights, self._noise_variance, *scratch))

    @functools.cached_property
    def _own_server(self) -> CompiledServer:
        return self.server(Exchange.of(self.units, self.fixed))

    def averages(self, at: Overlaps, wants_all: bool = True) -> Averages:
        exchange = self._own_server.arrays.exchange
        exchange.at.covariance[:], exchange.at.second_layer[:] = at.covariance, at.second_layer
        exchange.wants_all[0] = wants_all
        self._own_server.ask()
        return Averages(exchange.found.excess_risk[0], *map(np.copy, exchange.found[1:]))


def _template(pointer: Any, _: Any, __: Any, ___: Any, ____: float) -> float:
    arrays = read(ARRAYS, pointer)
    at, found, c = arrays.exchange.at, arrays.exchange.found, arrays.weights
    b, k, excess = at.covariance, len(at.second_layer), 0.0
    for i in range(k):
        c[i] = at.second_layer[i]
    for a in range(len(c)):
        with_error = bend = 0.0
        for e in range(len(c)):
            product = (1 + b[a, a]) * (1 + b[e, e])
            with_error += c[e] * 2 / math.pi * math.asin(b[a, e] / math.sqrt(product))
            if a < k:
                slopes = 2 / math.pi / math.sqrt(product - b[a, e] * b[a, e])
                bend -= c[e] * slopes * b[a, e] / (1 + b[a, a])
                found.pull[a, e] = c[a] * c[e] * slopes
                if e < k:
                    found.noise[a, e] = found.pull[a, e]
        excess += c[a] * with_error / 2
        if a < k:
            found.pull[a, a] += c[a] * bend
            found.layer_slope[a] = with_error
    found.excess_risk[0] = excess

    # The weight φ′(x_i)·φ′(x_l) keeps the law Gaussian, so J is a risk at another covariance.
    if arrays.exchange.wants_all[0]:
        _condition(b, k, arrays.given)
        _squared_errors(b, c, arrays.given, arrays.errors)
        pair = 0
        for i in range(k):
            for j in range(i + 1):
                found.noise[i, j] *= arrays.errors[pair] + arrays.noise_variance
                found.noise[j, i], pair = found.noise[i, j], pair + 1
    return 0.0


@jit
def _condition(b: Floats, k: int, given: Floats) -> None:
    """The covariance under each weight is B − B_(·P)·(1 + B_PP)⁻¹·B_(P·), for the pair P."""
    pair = 0
    for i in range(k):
        first = 1 / math.sqrt(1 + b[i, i])
        for j in range(i + 1):
            shared = b[i, j] * first
            second = 1 / math.sqrt(1 + b[j, j] - shared * shared)
            for a in range(len(b)):
                u = given[a, 0, pair] = b[i, a] * first
                w = given[a, 1, pair] = (b[j, a] - shared * u) * second
                given[a, 2, pair] = 1 / math.sqrt(1 + b[a, a] - u * u - w * w)
            pair += 1


@jit
def _squared_errors(b: Floats, c: Floats, given: Floats, out: Floats) -> None:
    for pair in range(len(out)):
        out[pair] = 0.0
    for a in range(len(c)):
        for e in range(a + 1):
            _add_arcsines(out, (1 if a == e else 2) * c[a] * c[e], b[a, e], given[a], given[e])


@outlined
@vectorised
def _add_arcsines(
    out: Floats, weight: float, covariance: float, left: Floats, right: Floats
) -> None:
    for j in range(len(out)):
        rest = covariance - left[0, j] * right[0, j] - left[1, j] * right[1, j]
        out[j] += weight * _arcsine(rest * left[2, j] * right[2, j])


@inlined
@vectorised
def _arcsine(x: float) -> float:
    """(2/π)·asin(x). Unlike `math.asin`, it compiles to SIMD."""
    # Four short chains of Horner's rule run side by side, and the compiler unrolls them.
    u = 2 * abs(x) - 1
    square, first, second, third, fourth = u * u, 0.0, 0.0, 0.0, 0.0
    for n in range(len(SERIES)):
        first, second = first * square**2 + SERIES[n, 0], second * square**2 + SERIES[n, 1]
        third, fourth = third * square**2 + SERIES[n, 2], fourth * square**2 + SERIES[n, 3]
    series = (first * u + second) * square + third * u + fourth
    return math.copysign(1 - math.sqrt(1 - abs(x)) * series, x)
