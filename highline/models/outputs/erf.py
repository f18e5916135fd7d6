"""Networks with φ(z) = erf(z/√2), in closed form (Saad and Solla, Phys. Rev. E 52, 4225)."""

import functools
import math
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.polynomial import chebyshev

from highline.base.arrays import Floats
from highline.jit.callbacks import CompiledServer, Server
from highline.jit.decorators import inlined, outlined, vectorised
from highline.jit.packs import LANES, load, store
from highline.jit.references import reference_at
from highline.models.outputs.base import Averages, Exchange, Overlaps
from highline.models.outputs.networks import Network
from highline.numerics.memory import aligned_zeros
from highline.numerics.ode.rows import accumulate, assign

# (2/π)·asin(x)/x is smooth in x² on [0, ¼]. These are its powers of 8x² − 1, highest first.
_NODES = chebyshev.chebpts1(13)
_SINES = np.sqrt((1 + _NODES) / 8)
_SERIES = chebyshev.chebfit(_NODES, 2 / math.pi * np.arcsin(_SINES) / _SINES, 12)
SERIES = chebyshev.cheb2poly(_SERIES)[::-1].copy()
# Beyond this variance, the stepper's differences are wider than the bend of φ.
LARGE_VARIANCE = 1e6

ARRAYS: Any = None


class _Arrays(NamedTuple):
    exchange: Exchange
    weights: Floats  # c, whose last entries are the teacher's
    noise_variance: float
    # The first law is that of z, and each later one has the weight φ′(x_i)·φ′(x_l) of a pair. For
    # each unit and each law: its covariances with two whitened mixtures of x_i and x_l, and one
    # over the root of 1 + the variance that is left.
    given: Floats
    products: Floats  # E φ(z_a)·φ(z_e) under each law, for one a and each e in turn
    errors: Floats  # the mean square of the output's error, under each law
    with_errors: Floats  # E φ(z_a)·error
    origin: Floats  # the overlaps about which `errors` may be linearised, or NaN
    tangent: Floats  # `errors` there, and then their derivatives by each entry of B


class ErfNetwork(Network):
    """The formulas of `Network`, compiled."""

    def server(self, exchange: Exchange, has_tangent: bool = True) -> CompiledServer:
        """A tangent would not fit in memory at the widths that runs allow."""
        k, weights = self.units, np.append(np.zeros(self.units), -self._teacher)
        p, laws = len(weights), LANES * (k * (k + 1) // 2 // LANES + 1)
        scratch = [*map(aligned_zeros, [(3, p, laws), (p * laws,), (laws,), (p,)])]
        origin = np.full(len(exchange.flat), math.nan)
        scratch += [origin, aligned_zeros((1 + p * p * has_tangent, laws))]
        return CompiledServer(_template, _Arrays(exchange, weights, self._noise_variance, *scratch))

    def linearise(self, server: Server, is_on: bool) -> None:
        """A law's covariance is B̃ = (B⁻¹ + P)⁻¹, where P counts each unit in its pair."""
        arrays = cast(CompiledServer, server).arrays
        arrays.origin[:] = arrays.exchange.flat if is_on else math.nan
        if not is_on:
            return
        c, mixtures, unit = arrays.weights, arrays.given[:2].T.copy(), np.eye(len(arrays.weights))
        b = arrays.exchange.at.covariance - mixtures @ mixtures.swapaxes(1, 2).copy()
        n, counts = 1 + np.einsum("laa->la", b), unit[np.array(np.tril_indices(self.units))].sum(0)
        slopes = 2 / math.pi * np.outer(c, c) / np.sqrt(n[:, None] * n[..., None] - b * b)
        np.einsum("laa->la", slopes)[:] -= np.einsum("lae,lae->la", slopes, b) / n
        pairs = slice(1, 1 + len(counts))
        chain = unit - b[pairs] * counts[:, None]  # δB̃ = chain·δB·chainᵀ
        slopes[pairs] = chain.swapaxes(1, 2) @ slopes[pairs] @ chain
        arrays.tangent[0], arrays.tangent[1:] = arrays.errors, slopes.reshape(len(b), -1).T

    def limitation(self, at: Overlaps) -> str:
        if not (variance := at.covariance.diagonal().max()) > LARGE_VARIANCE:
            return ""
        return (
            f"a unit's input has a variance of {variance:.2g}, so erf is nearly a step, and the "
            "risk has a cusp where two units align; lower signal_scale or the start, or simulate"
        )

    @functools.cached_property
    def _own_server(self) -> CompiledServer:
        return self.server(Exchange.of(self.units, self.fixed), has_tangent=False)

    def averages(self, at: Overlaps, wants_all: bool = True) -> Averages:
        exchange = self._own_server.arrays.exchange
        exchange.at.covariance[:], exchange.at.second_layer[:] = at.covariance, at.second_layer
        exchange.wants_all[0] = wants_all
        self._own_server.ask()
        return Averages(exchange.found.excess_risk[0], *map(np.copy, exchange.found[1:]))


def _template(pointer: Any, _: Any, __: Any, ___: Any, ____: float) -> float:
    arrays = reference_at(ARRAYS, pointer)
    at, found, c = arrays.exchange.at, arrays.exchange.found, arrays.weights
    b, k, wants_all = at.covariance, len(at.second_layer), arrays.exchange.wants_all[0]
    for i in range(k):
        c[i] = at.second_layer[i]
    # A weight keeps the law Gaussian, so each entry of J is a risk at another covariance.
    errors = arrays.errors if wants_all and not _follow_tangent(arrays) else arrays.errors[:LANES]
    _condition(b, k, arrays.given, len(errors))
    _find_errors(arrays, errors)
    found.excess_risk[0], law = errors[0] / 2, 1
    for i in range(k if wants_all else 0):
        bend = 0.0
        for e in range(len(c)):
            slopes = 2 / math.pi / math.sqrt((1 + b[i, i]) * (1 + b[e, e]) - b[i, e] * b[i, e])
            bend -= c[e] * slopes * b[i, e]
            found.pull[i, e] = c[i] * c[e] * slopes
        for j in range(i + 1):
            noise = found.pull[i, j] * (arrays.errors[law] + arrays.noise_variance)
            found.noise[i, j], found.noise[j, i], law = noise, noise, law + 1
        found.pull[i, i] += c[i] * bend / (1 + b[i, i])
        found.layer_slope[i] = arrays.with_errors[i]
    return 0.0


@outlined
def _follow_tangent(arrays: _Arrays) -> bool:
    """Set the errors to first order, if there is an origin and only B has moved from it."""
    flat, origin, tangent = arrays.exchange.flat, arrays.origin, arrays.tangent
    for j in range(len(tangent) - 1, len(flat)):
        if flat[j] != origin[j]:
            return False
    assign(arrays.errors, 1.0, tangent[0])
    for j in range(len(tangent) - 1):
        if flat[j] != origin[j]:
            accumulate(arrays.errors, flat[j] - origin[j], tangent[1 + j])
    return True


@outlined
def _condition(b: Floats, k: int, given: Floats, laws: int) -> None:
    """The covariance under each weight is B − B_(·P)·(1 + B_PP)⁻¹·B_(P·), for the pair P."""
    u, w, law = given[0], given[1], 1
    for i in range(k):
        first = 1 / math.sqrt(1 + b[i, i])
        for j in range(min(i + 1, laws - law)):
            shared = b[i, j] * first
            second = 1 / math.sqrt(1 + b[j, j] - shared * shared)
            for a in range(len(b)):
                u[a, law] = b[i, a] * first
                w[a, law] = (b[j, a] - shared * u[a, law]) * second
            law += 1
    for a in range(len(b)):
        _inverse_roots(given[2, a, :laws], 1 + b[a, a], u[a], w[a])


@outlined
@vectorised
def _inverse_roots(out: Floats, variance: float, u: Floats, w: Floats) -> None:
    for j in range(len(out)):
        out[j] = 1 / math.sqrt(variance - u[j] * u[j] - w[j] * w[j])


@outlined
def _find_errors(arrays: _Arrays, errors: Floats) -> None:
    b, c, products = arrays.exchange.at.covariance, arrays.weights, arrays.products
    u, w, scales, laws = arrays.given[0], arrays.given[1], arrays.given[2], len(errors)
    errors[:] = 0.0
    arrays.with_errors[:] = 0.0
    for a in range(len(c)):
        for j in range(0, laws, LANES):
            own = load(u[a], j), load(w[a], j), load(scales[a], j)
            for e in range(a + 1):
                rest = b[a, e] - own[0] * load(u[e], j) - own[1] * load(w[e], j)
                store(products, e * laws + j, rest * own[2] * load(scales[e], j))
        _to_arcsines(products[: (a + 1) * laws])
        for j in range(0, laws, LANES):
            total = c[a] / 2 * load(products, a * laws + j)
            for e in range(a):
                total += c[e] * load(products, e * laws + j)
            store(errors, j, load(errors, j) + 2 * c[a] * total)
        for e in range(a + 1):
            arrays.with_errors[a] += c[e] * products[e * laws]
            arrays.with_errors[e] += c[a] * products[e * laws] if e < a else 0.0


@outlined
@vectorised
def _to_arcsines(sines: Floats) -> None:
    """Replace each x by (2/π)·asin(x). Unlike `math.asin`, this compiles to SIMD."""
    for j in range(len(sines)):
        size = abs(sines[j])
        # Above ½, it is found from the sine of half the complementary angle.
        size = 1.0 if size > 1 else size  # Rounding may take it there.
        square = size * size if size < 0.5 else (1 - size) / 2
        u = 8 * square - 1
        fourth = (u * u) * (u * u)
        series = ((SERIES[0] * fourth + _cubic(1, u)) * fourth + _cubic(5, u)) * fourth + _cubic(
            9, u
        )
        angle = math.sqrt(square) * series
        sines[j] = math.copysign(angle if size < 0.5 else 1 - 2 * angle, sines[j])


@inlined
@vectorised
def _cubic(first: int, u: float) -> float:
    """Four terms of the series. A loop over them would keep its caller from using SIMD."""
    return float(
        ((SERIES[first] * u + SERIES[first + 1]) * u + SERIES[first + 2]) * u + SERIES[first + 3]
    )
