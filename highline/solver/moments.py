"""The second moments of a run along each eigenvector, and their equations, for every update.

Stack a run's vectors into z, and let u = z − r·e·X*, where e marks the positions among them. The
reference r is 1, so that nothing cancels near X*, or else 0, so that nothing cancels near 0. With
the constants X* and X₀ − r·X* appended to u, the mean step is linear, u′ = L·u, and the matrix
Z = E uuᵀ obeys

    Z′ = L·Z + Z·Lᵀ + h·L·Z·Lᵀ + (noise)·bbᵀ,

where h is 1/d for real steps and 0 in the limit. L is one constant matrix plus λ times another. A
rule that reads ‖X − X₀‖ gets a second family of moments, those of z − e·X₀. A coordinate-wise
update multiplies X's row of L and of b by a gain, which differs from node to node.

Moments are stored times λ. A complex node has its real parts in a first plane, and its imaginary
parts in a second, so the stepper sees only real numbers.
"""

import itertools
from typing import NamedTuple

import numpy as np

from highline.algorithms.updates.base import BYPASS, SQUARED
from highline.algorithms.updates.compiled import Stack
from highline.base.arrays import Array, Floats, Integers
from highline.jit.decorators import inlined, outlined, vectorised
from highline.numerics.ode.rows import accumulate, assign
from highline.problem.modes import CROSS, EIGEN, ERROR, SIGNAL
from highline.solver.quadratures import Quadratures

ABOUT_REFERENCE, ABOUT_START = range(2)
# The moments of the two constants, in the order of the rows that follow the unknowns.
_CONSTANTS = [SIGNAL, CROSS, ERROR]
# Weight decay can take X to 0, where the terms of a mean square cancel. This share of X*'s term is
# added, or the rounding that is left would set the gains.
MARGIN = 1e-8
# If Y has a share q of X, storing it in place of X costs a relative error well below this over q⁴.
ROUNDING = 4e-15


class NodeGains(NamedTuple):
    """For a coordinate-wise update. Each array has an entry a node, or none without one."""

    diagonal: Floats  # K_ii
    shares: Floats  # From the stored moments to one coordinate's. They are 0 in the limit.
    # As in `Gains`:
    squares: Floats
    gain: Floats
    noise: Floats
    memory_size: int


class Moments(NamedTuple):
    """The blocks of the system. A row has each plane in turn, with one column a node."""

    entries: Integers  # (families, vectors + 2, vectors + 2): where each entry of Z is in `rows`
    rows: Floats  # a copy of the unknowns, and then the constants
    query_variance: Floats  # the weights of `rows` in E (qᵀu)²
    nodes: Floats
    node_count: int
    heating: Floats  # λ times the eigenvalues' weights
    gains: NodeGains
    # For each family, and set by the coupling. They have the rows of `Coefficients.slopes`.
    matrices: Floats  # (families, 2, rows, vectors + 2): L = matrices[0] + λ·matrices[1]
    kicks: Floats  # (families, rows): b
    # Scratch:
    operator: Floats  # (vectors, vectors + 2, ·): L at each node
    product: Floats  # L·Z
    noise: Floats  # (3, ·): times 1, the gain and its square


class Layout:
    """Where each moment lies among a block's unknowns."""

    def __init__(self, stack: Stack, with_travel: bool, rtol: float) -> None:
        self.stack, self.vectors = stack, len(stack.start)
        k, counter = self.vectors, itertools.count()
        # Y = qᵀz can be far smaller than the vectors that it mixes, and its moments would cancel in
        # theirs. So Y is stored in place of X, unless it has too little of X to give that back.
        stores_y = rtol * stack.query[0] ** 4 > ROUNDING
        self.query = np.eye(k)[0] if stores_y else stack.query
        self.entries = np.full((1 + with_travel, k + 2, k + 2), -1)
        for family, table in enumerate(self.entries):
            for a in range(k):
                for b in range(a, k + 1 + family):
                    table[a, b] = table[b, a] = next(counter)
        self.size = next(counter)
        self.entries[:, k:, k:] = self.size + np.array([[0, 1], [1, 2]])

    def weights_of(self, left: Floats, right: Floats, family: int = ABOUT_REFERENCE) -> Floats:
        """E (leftᵀu)·(rightᵀu), as weights on a block's unknowns and then on the constants."""
        present = self.entries[family] >= 0
        products = np.outer(left, right)[present]
        return np.bincount(self.entries[family][present], products, self.size + 3).astype(float)

    def start(self, rules: Quadratures) -> Floats:
        """At first u is e times the last constant, and nothing has travelled."""
        from_constants = np.eye(self.vectors + 2, 2, -self.vectors)
        from_constants[: self.vectors, 1] = self.stack.start
        constants = planes_of(rules.weights[_CONSTANTS])[[[0, 1], [1, 2]]]
        y = np.zeros((self.size + 3, constants.shape[-1]))
        self._store(y, ABOUT_REFERENCE, from_constants, constants)
        return y[: self.size].ravel()

    def recentred(self, y: Floats, rules: Quadratures) -> Floats:
        """Moments about 0, as moments about X*."""
        k, constants = self.vectors, planes_of(rules.weights[_CONSTANTS])
        old = np.vstack([y.reshape(self.size, -1), constants])
        new = old.copy()
        for family, entries in enumerate(self.entries):
            shift = np.eye(k + 2)
            shift[k + 1, k] = -1
            shift[:k, k] = -self.stack.start * (family == ABOUT_REFERENCE)
            self._store(new, family, shift, old[entries] * (entries >= 0)[:, :, None])
        return new[: self.size].ravel()

    def _store(self, y: Floats, family: int, matrix: Floats, moments: Floats) -> None:
        present = self.entries[family] >= 0
        transformed = np.einsum("ac,bd,cdj->abj", matrix, matrix, moments)
        y[self.entries[family][present]] = transformed[present]

    def allocate(self, rules: Quadratures, gains: NodeGains | None = None) -> Moments:
        k, families, nodes = self.vectors, len(self.entries), planes_of(rules.nodes)
        rows = np.zeros((self.size + 3, len(nodes)))
        rows[self.size :] = planes_of(rules.weights[_CONSTANTS])
        query = np.append(self.query, [0.0, 0.0])
        operator, product = np.zeros((2, k, k + 2, len(nodes)))
        height, none = k + 2 * bool(gains), np.zeros(0)
        return Moments(
            self.entries,
            rows,
            self.weights_of(query, query),
            nodes,
            node_count=len(rules.nodes),
            heating=planes_of(rules.nodes * rules.weights[EIGEN]),
            gains=gains or NodeGains(none, none, none, none, none, 0),
            matrices=np.zeros((families, 2, height, k + 2)),
            kicks=np.zeros((families, height)),
            operator=operator,
            product=product,
            noise=np.zeros((3, len(nodes))),
        )


def planes_of(values: Array) -> Floats:
    """Real values as they are, and complex ones as their real and then their imaginary parts."""
    if values.dtype.kind == "c":
        return np.concatenate([values.real, values.imag], axis=-1)
    return np.array(values)


@inlined
def load(moments: Moments, y: Floats) -> int:
    """Copy the moments from the unknowns `y`, for the functions below. Return how many they are."""
    rows, width = moments.rows, len(moments.nodes)
    for k in range(len(rows) - 3):
        assign(rows[k], 1.0, y[k * width :])
    return (len(rows) - 3) * width


@vectorised
def fill_squares(moments: Moments, square: float) -> None:
    """E g² for a coordinate of each node: K_ii·`square`, and the square of its mean gradient."""
    gains, nodes, entries = moments.gains, moments.nodes, moments.entries[ABOUT_REFERENCE]
    constant, slope = moments.matrices[0, 0, SQUARED], moments.matrices[0, 1, SQUARED]
    assign(gains.squares, square, gains.diagonal)
    for a in range(len(entries) - 1 if gains.memory_size else 0):
        for b in range(len(entries) - 1):
            row, margin = moments.rows[entries[a, b]], 1 + MARGIN * (a == b == len(entries) - 2)
            for j in range(len(nodes) if constant[a] or slope[a] else 0):
                weight = (constant[a] + slope[a] * nodes[j]) * (constant[b] + slope[b] * nodes[j])
                gains.squares[j] += margin * weight * (gains.shares[j] * row[j])


@outlined
@vectorised
def moment_slopes(moments: Moments, noise: tuple[float, float], is_map: bool, out: Floats) -> None:
    """Write Z′, or for a map the change in Z over one step.

    The noise is noise[0]·heating + noise[1]·λ²·E (qᵀu)².
    """
    rows, operator, product, nodes = moments.rows, moments.operator, moments.product, moments.nodes
    vectors, width, count, gain = len(operator), len(nodes), moments.node_count, moments.gains.gain
    _fill_noise(moments, noise)

    for family in range(len(moments.entries)):
        entries, matrices, columns = (
            moments.entries[family],
            moments.matrices[family],
            vectors + 1 + family,
        )
        for a in range(vectors):
            for b in range(columns):
                assign(product[a, b], 0.0, nodes)
            for c in range(columns):
                constant, slope, entry = matrices[0, a, c], matrices[1, a, c], operator[a, c]
                gained = len(gain) if a == 0 else 0
                bypass = matrices[0, BYPASS, c] if gained else 0.0
                if constant == 0 and slope == 0 and bypass == 0:
                    continue
                _fill_entry(entry, constant, slope, nodes, count)
                for j in range(gained):
                    entry[j] = gain[j] * entry[j] + bypass
                for b in range(columns):
                    _add_product(product[a, b], entry, rows[entries[c, b]], count)

        for a in range(vectors):
            for b in range(a, columns):
                slopes = out[entries[a, b] * width :][:width]
                assign(slopes, 1.0, product[a, b])
                if b >= vectors:
                    continue
                accumulate(slopes, 1.0, product[b, a])
                for c in range(columns if is_map else 0):
                    if matrices[0, b, c] != 0 or matrices[1, b, c] != 0:
                        _add_product(slopes, product[a, c], operator[b, c], count)
                kicks = moments.kicks[family, a] * moments.kicks[family, b]
                if kicks:
                    power = (a == 0) + (b == 0) if len(gain) else 0
                    accumulate(slopes, kicks, moments.noise[power])


@vectorised
def _fill_noise(moments: Moments, factors: tuple[float, float]) -> None:
    noise, nodes, gains = moments.noise, moments.nodes, moments.gains
    assign(noise[0], factors[0], moments.heating)
    for k in range(len(moments.rows) if factors[1] else 0):
        weight, row = factors[1] * moments.query_variance[k], moments.rows[k]
        for j in range(len(nodes) if weight else 0):
            noise[0, j] += weight * nodes[j] * nodes[j] * row[j]
    for j in range(len(gains.gain)):
        noise[0, j] *= gains.noise[j]
        noise[1, j] = noise[0, j] * gains.gain[j]
        noise[2, j] = noise[1, j] * gains.gain[j]


@vectorised
def _fill_entry(entry: Floats, constant: float, slope: float, nodes: Floats, count: int) -> None:
    for j in range(count):
        entry[j] = constant + slope * nodes[j]
    assign(entry[count:], slope, nodes[count:])


@outlined
@vectorised
def _add_product(out: Floats, a: Floats, b: Floats, count: int) -> None:
    """out += a·b, node by node, for one plane or two."""
    for j in range(count):
        out[j] += a[j] * b[j]
    out_im, a_im, b_im = out[count:], a[count:], b[count:]
    for j in range(len(out_im)):
        out[j] -= a_im[j] * b_im[j]
        out_im[j] += a[j] * b_im[j] + a_im[j] * b[j]
