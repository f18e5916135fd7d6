"""The equations of a run's second moments along each eigenvector. They stand here alone.

Stack the vectors that move, and then some that never do, into u. Along an eigenvector, the mean
step is linear, u′ = L·u, where L = L₀ + λ·L₁. So the matrix Z = E uuᵀ obeys

    Z′ = L·Z + Z·Lᵀ + h·L·Z·Lᵀ + (the variance of the gradient)·N,

where h is 1/d for real steps and 0 in the limit. The sizes of these matrices are free.
docs/momentum.md derives them for one output, where L₁ and N have rank 1.

A node stands for many eigenvectors, and holds λ times the sum of their Z. An array of moments has a
row for each entry of Z's upper triangle that moves, in reading order, and a column for each node.
Complex nodes have one set of columns for their real parts, and then one for their imaginary parts.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.updates.base import BYPASS, SQUARED
from highline.base.arrays import Array, Floats
from highline.jit.decorators import inlined, outlined
from highline.jit.packs import LANES, load, local_matrix, matrix_in, store
from highline.numerics.memory import aligned_zeros
from highline.problem.modes import CROSS, ERROR

# L₀, L₁, and a matrix of zeros that stands for the imaginary part of L₀.
CONSTANT, SLOPE, ZERO = range(3)
# Weight decay can take X to 0, where the terms of a mean square cancel. This share of X*'s term is
# added, or the rounding that is left would set the gains.
MARGIN = 1e-8
# Subnormal numbers are slow, so a map sets them to 0 this often.
FLUSH_STEPS = 128


class Moments(NamedTuple):
    """The coefficients of the equations. The number of nodes is a multiple of LANES."""

    nodes: Floats  # (1, columns): λ. For complex nodes, a second row has −Im λ and then Im λ.
    sources: Floats  # The variance of each node's gradient is in proportion to this.
    constants: Floats  # the rest of the triangle, as far as L reads it
    query: Floats  # q, with an entry for each vector that moves. The gradient is taken at qᵀu.
    size: int  # of Z
    # (3, rows, the first columns of Z). They have the rows of `Coefficients.slopes`.
    matrices: Floats
    noise: Floats  # N
    # A coordinate-wise update multiplies some rows of L by a gain, and the variance by a factor.
    gains: Floats  # (2, nodes), or empty
    gained: Array  # whether each row has the gain
    scratch: Floats


def moments_on(
    nodes: Array, sources: Array, constants: Array, query: Floats, size: int, gained: Array
) -> Moments:
    """Without `constants`, L has no column for a vector that never moves."""
    k, has_gains, parts = len(query), bool(gained.any()), nodes[None]
    if nodes.dtype.kind == "c":
        parts = np.array([np.tile(nodes.real, 2), np.r_[-nodes.imag, nodes.imag]])
    return Moments(
        parts,
        as_columns(sources),
        as_columns(constants),
        query,
        size,
        matrices=np.zeros((3, k + 2 * has_gains, size if len(constants) else k)),
        noise=np.zeros((k, k)),
        gains=np.zeros((2, len(nodes) * has_gains)),
        gained=gained,
        scratch=aligned_zeros((3, size * size * LANES)),
    )


@functools.cache
def first_moments(start: tuple[float, ...]) -> Floats:
    """Each moving entry of Z as weights on the four measures, if the vectors are `start`·X₀."""
    k = len(start)
    z = np.zeros((k + 1, k + 1, 4))
    z[:k, :k, ERROR], z[:k, k, CROSS] = np.outer(start, start), start
    return z[np.triu_indices(k + 1)][:-1]


def as_columns(values: Array) -> Floats:
    """Real values as they are, and complex ones as their real and then their imaginary parts."""
    if values.dtype.kind == "c":
        return np.concatenate([values.real, values.imag], axis=-1)
    return np.array(values)


@inlined
def set_step(
    moments: Moments, slopes: Floats, positions: Floats, pull: Any, h: float, sizes: Any
) -> None:
    """Fill L and N for one output, from the updates' `slopes`.

    The vectors are held less `positions` times X*, which comes next in u. With `pull` = (A, c), the
    mean gradient is λ·(A·qᵀu + c·X*). For real steps, L is multiplied by their length `h`.
    The `sizes` count the rows of `slopes`, the vectors that move and the columns of L.
    """
    matrices, query, (rows, k, inner), unit = moments.matrices, moments.query, sizes, h or 1.0
    for a in range(rows):
        kick, forcing = unit * slopes[a, k], 0.0
        for c in range(k):
            matrices[CONSTANT, a, c] = unit * slopes[a, c]
            matrices[SLOPE, a, c] = kick * pull[0] * query[c]
            forcing += unit * slopes[a, c] * positions[c]
        if inner > k:
            matrices[CONSTANT, a, k], matrices[SLOPE, a, k] = forcing, kick * pull[1]
        if a < k:
            for b in range(a + 1):
                moments.noise[b, a] = kick * unit * slopes[b, k]


@outlined
def add_changes(moments: Moments, y: Floats, out: Floats, noise: Any, is_map: bool) -> None:
    """Add Z′ to `out`, or for a map the change over one step. Real nodes allow `out` to be `y`.

    The variance of a node's gradient is noise[0]·source + noise[1]·λ²·E (qᵀu)².
    """
    k, inner, size = len(moments.query), moments.matrices.shape[2], moments.size
    one, two, three = np.int64(1), np.int64(2), np.int64(3)  # A literal would compile it again.
    local = local_matrix(3), local_matrix(3), local_matrix(3)
    for part in range(len(moments.nodes)):
        task = moments, y, out, noise, is_map, part, moments.gains.size > 0
        # With constant sizes, the loops unroll and Z stays in registers, which is thrice as fast.
        if (k, inner, size) == (1, 2, 2):
            add_changes_of_size(task, one, two, two, local)
        elif (k, inner, size) == (2, 3, 3):
            add_changes_of_size(task, two, three, three, local)
        else:
            add_changes_of_size(task, k, inner, size, _in_scratch(moments))


@inlined
def add_changes_of_size(task: Any, k: Any, inner: Any, size: Any, scratch: Any) -> None:
    """The second `part` of a complex product takes each column from the other set."""
    (moments, y, out, noise, is_map, part, has_gains), (z, operator, product) = task, scratch
    constant, slope = moments.matrices[ZERO if part else CONSTANT], moments.matrices[SLOPE]
    width = len(moments.sources)
    for j in range(0, width, LANES):
        _gather(z, moments, y, (j + width // 2) % width if part else j, k, inner, size)
        node = gain = load(moments.nodes, part * width + j)
        variance = (0.0 if part else noise[0]) * load(moments.sources, j)
        if noise[1]:
            variance += noise[1] * node * node * _query_variance(z, moments.query, k)
        if has_gains:
            gain, variance = load(moments.gains, j), variance * load(moments.gains, width + j)

        for a in range(k):
            for c in range(inner):
                operator[a, c] = constant[a, c] + slope[a, c] * node
                if has_gains and moments.gained[a]:
                    operator[a, c] = gain * operator[a, c] + constant[BYPASS, c]
            for b in range(0, size - 3, 4):
                _row_by_four_rows(operator, a, z, b, inner, product)
            for b in range(size - size % 4, size):
                product[a, b] = _row_by_row(operator, a, z, b, inner)

        place = j
        for a in range(k):
            for b in range(a, size):
                change = product[a, b]
                if b < k:
                    kicks = moments.noise[a, b] * variance
                    if has_gains:
                        kicks = gain * kicks if moments.gained[a] else kicks
                        kicks = gain * kicks if moments.gained[b] else kicks
                    change += product[b, a] + kicks
                    if is_map:
                        change += _row_by_row(product, a, operator, b, inner)
                store(out, place, load(out, place) + change)
                place += width


@outlined
def add_squares(moments: Moments, y: Floats, own: float, shares: Floats, out: Floats) -> None:
    """Add `shares`·(E s² + `own`·λ²·E (qᵀu)²), where s is L's row SQUARED times u."""
    k, size, task = len(moments.query), moments.size, (moments, y, own, shares, out)
    local = local_matrix(3), local_matrix(3), local_matrix(3)
    if (k, size) == (2, 3):
        _add_squares_of_size(task, np.int64(2), np.int64(3), local)
    else:
        _add_squares_of_size(task, k, size, _in_scratch(moments))


@inlined
def _add_squares_of_size(task: Any, k: Any, size: Any, scratch: Any) -> None:
    (moments, y, own, shares, out), (z, row, _) = task, scratch
    constant, slope = moments.matrices[CONSTANT, SQUARED], moments.matrices[SLOPE, SQUARED]
    for j in range(0, len(out), LANES):
        _gather(z, moments, y, j, k, size, size)
        node = load(moments.nodes, j)
        for c in range(size):
            row[0, c] = constant[c] + slope[c] * node
        square = own * node * node * _query_variance(z, moments.query, k)
        square += MARGIN * row[0, k] * row[0, k] * z[k, k]
        for c in range(size):
            square += row[0, c] * _row_by_row(row, np.int64(0), z, c, size)
        store(out, j, load(out, j) + load(shares, j) * square)


@inlined
def _gather(z: Any, moments: Moments, y: Floats, j: int, k: int, inner: int, size: int) -> None:
    """Fill in the matrix Z of the nodes from the j-th on."""
    width, moving, fixed = len(moments.sources), j, j
    for a in range(k):
        for b in range(a, size):
            z[a, b] = z[b, a] = load(y, moving)
            moving += width
    for a in range(k, inner):
        for b in range(a, size):
            z[a, b] = z[b, a] = load(moments.constants, fixed)
            fixed += width


@inlined
def _row_by_row(left: Any, a: Any, right: Any, b: int, count: int) -> Any:
    total = left[a, 0] * right[b, 0]
    for c in range(1, count):
        total += left[a, c] * right[b, c]
    return total


@inlined
def _row_by_four_rows(left: Any, a: Any, right: Any, b: int, count: int, out: Any) -> None:
    """One sum would wait for each of its terms in turn."""
    x = left[a, 0]
    sums = x * right[b, 0], x * right[b + 1, 0], x * right[b + 2, 0], x * right[b + 3, 0]
    for c in range(1, count):
        x = left[a, c]
        sums = (
            sums[0] + x * right[b, c],
            sums[1] + x * right[b + 1, c],
            sums[2] + x * right[b + 2, c],
            sums[3] + x * right[b + 3, c],
        )
    out[a, b], out[a, b + 1], out[a, b + 2], out[a, b + 3] = sums


@inlined
def _query_variance(z: Any, query: Floats, k: int) -> Any:
    total = query[0] * query[0] * z[0, 0]
    for a in range(1, k):
        if query[a]:
            total += query[a] * query[a] * z[a, a]
            for b in range(a):
                total += 2 * query[a] * query[b] * z[a, b]
    return total


@inlined
def _in_scratch(moments: Moments) -> Any:
    memory, size = moments.scratch, moments.size
    return matrix_in(memory[0], size), matrix_in(memory[1], size), matrix_in(memory[2], size)
