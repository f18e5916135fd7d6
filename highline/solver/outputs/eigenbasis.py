"""Each node's own part of Newton's systems, solved in the eigenbasis of A.

A change in a node's Z is held as U + Uᵀ, where U has only the m columns that move. Each entry of U
has the stepper's rows, which are the real and imaginary parts of each system, for a pack of nodes.
So U has the shape (p, m, STAGES, LANES).
"""

from typing import Any, NamedTuple

import numpy as np

from highline.base.arrays import Floats, Integers
from highline.jit.decorators import inlined, kernel, outlined
from highline.jit.packs import LANES, load, local_matrix, store
from highline.numerics.ode.rows import transform
from highline.numerics.ode.tableau import STAGES


class Blocks(NamedTuple):
    """(μ − h·the nodes' own Jacobian)⁻¹. The vectors are a, b, c and d, and the units i and l."""

    first: int  # The nodes before this one barely move in a step, and are only divided by μ.
    over_mu: Floats  # (STAGES, STAGES): that division
    basis: Floats  # the eigenvectors, as columns
    inverse: Floats
    pulls: Floats  # (packs, m, q, LANES): the columns of h·L that meet F
    # The inverses that take U[d·l, c·i] to U[b·l, a·i]. Their axes are a, b, c, d, l, i, the
    # stepper's rows and the nodes. For the overlaps with F, the axes b, d and l have one entry.
    with_fixed: Floats
    with_units: Floats
    drivers: Floats  # (packs, p, drivers, LANES)
    functions: Floats  # (functions, all the nodes): the weights of the sums
    alone: Floats  # each pack's U, as if it met no others
    scratch: Floats  # three of U
    sums: Floats  # (functions, STAGES, entries·LANES), which the kernels write


@outlined
def solve_alone(blocks: Blocks, sides: Floats) -> None:
    """Write each pack's U `alone`, and their lanes' sums in the first basis.

    The `sides` are then divided by μ, which solves for the first nodes and for the scalars.
    """
    alone, u, turned = blocks.alone, blocks.scratch[0], blocks.scratch[1]
    packs, p, m, _, _ = alone.shape
    for pack in range(packs):
        place = blocks.first + pack * LANES
        for a in range(m):
            u[:a, a] = 0.0
            for b in range(a, p):
                for r in range(STAGES):
                    store(u[b, a, r], 0, (0.5 if a == b else 1.0) * load(sides[r], place))
                place += blocks.first + packs * LANES
        _turn(blocks, blocks.inverse, u, turned)
        _divide(blocks, pack, turned, alone[pack])
    for w in range(len(blocks.functions)):
        weights = blocks.functions[w][blocks.first :].reshape(1, packs, LANES)
        for b in range(p):
            for a in range(m):
                _multiply(u[b, a : a + 1], weights, alone[:, b, a], False)
        _write_back(blocks, u, blocks.sums[w], 0, LANES)
    transform(sides, blocks.over_mu, sides)


@outlined
def add_forced(blocks: Blocks, change: Floats, out: Floats) -> None:
    """Write the stepper's rows: each U `alone`, plus its response to the drivers times `change`."""
    alone, u, forcing = blocks.alone, blocks.scratch[0], blocks.scratch[1]
    for pack in range(len(alone)):
        for a in range(len(change)):
            _multiply(forcing[:, a], blocks.drivers[pack], change[a], False)
        _divide(blocks, pack, forcing, u)
        for j in range(0, u.size, LANES):
            store(u, j, load(u, j) + load(alone[pack], j))
        _write_back(blocks, u, out, blocks.first + pack * LANES, blocks.first + len(alone) * LANES)


@kernel
def respond(
    blocks: Blocks, gains: Floats, changes: Floats, places: Integers, scales: Floats, out: Floats
) -> None:
    """Find each unit's `gains` times its `changes`. Here U's lanes hold the stepper's rows.

    Its rows hold inputs. `out` has the axes the sums, the inputs and the stepper's rows, and
    `places` has each sum's function and entry.
    """
    u, sums, inputs = blocks.scratch[0], blocks.sums, out.shape[1]
    for first in range(0, inputs, STAGES):
        own = changes[:, :, first : first + STAGES]
        for w in range(len(gains)):
            for a in range(u.shape[1]):
                _multiply(u[:, a], gains[w, a], own[a % len(own)], False)
            _write_back(blocks, u, sums[w], 0, LANES)
        for row, (w, entry) in enumerate(places):
            for r in range(min(STAGES, inputs - first)):
                store(out[row, first + r], 0, scales[row] * load(sums[w, r], entry * LANES))


@outlined
def _write_back(blocks: Blocks, u: Floats, out: Floats, place: int, stride: int) -> None:
    """Write the upper triangle of U + Uᵀ in the first basis, an entry at each `stride` of a row."""
    (p, m, _, _), turned = u.shape, blocks.scratch[1]
    _turn(blocks, blocks.basis, u, turned)
    for a in range(m):
        for b in range(a, p):
            for r in range(STAGES):
                entry = load(turned[b, a, r], 0)
                store(out[r], place, entry + load(turned[a, b, r], 0) if b < m else entry)
            place += stride


@outlined
def _turn(blocks: Blocks, rotation: Floats, u: Floats, out: Floats) -> None:
    """Rotate the columns of U, and then the rows that move."""
    m, half_turned = len(rotation), blocks.scratch[2]
    for b in range(len(u)):
        _multiply(half_turned[b] if b < m else out[b], rotation, u[b], False)
    for a in range(m):
        _multiply(out[:m, a], rotation, half_turned[:m, a], False)


@outlined
def _divide(blocks: Blocks, pack: int, u: Floats, out: Floats) -> None:
    """The overlaps with F come first, and then pull on those of the units. It overwrites `u`."""
    m = u.shape[1]
    _resolve(blocks.with_fixed, pack * LANES, u[m:], out[m:])
    for a in range(m):
        _multiply(u[:m, a], blocks.pulls[pack], out[m:, a], True)
    _resolve(blocks.with_units, pack * LANES, u[:m], out[:m])


@outlined
def _resolve(inverses: Floats, node: int, u: Floats, out: Floats) -> None:
    (columns, rows, _, _, distinct, k, _, _), units = inverses.shape, len(u) // inverses.shape[1]
    for a, b, c, d, unit, i in np.ndindex(columns, rows, columns, rows, units, k):
        factors = inverses[a, b, c, d, min(unit, distinct - 1), i]
        source, target = u[d * units + unit, c * k + i], out[b * units + unit, a * k + i]
        for r in range(0, STAGES, 2):
            f, g = load(factors[r], node), load(factors[r + 1], node)
            x, y = load(source, r * LANES), load(source, (r + 1) * LANES)
            for j, term in (r * LANES, f * x - g * y), ((r + 1) * LANES, f * y + g * x):
                store(target, j, load(target, j) + term if c or d else term)


@inlined
def _multiply(out: Floats, left: Floats, right: Floats, adds: bool) -> None:
    """out = left·right, for each of the stepper's rows. Either factor may have no lanes."""
    totals = local_matrix(STAGES)
    for i in range(len(out)):
        for r in range(STAGES):
            term = _entry(left, i, 0) * _entry(right, 0, r)
            totals[0, r] = term + load(out[i], r * LANES) if adds else term
        for c in range(1, len(right)):
            for r in range(STAGES):
                totals[0, r] += _entry(left, i, c) * _entry(right, c, r)
        for r in range(STAGES):
            store(out[i], r * LANES, totals[0, r])


@inlined
def _entry(matrix: Floats, a: int, b: int) -> Any:
    if matrix.ndim == 2:
        return matrix[a, b]
    return load(matrix[a], b * LANES)
