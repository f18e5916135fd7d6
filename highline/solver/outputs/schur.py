"""The loop from the inputs, through the coupling and the nodes, back to the inputs.

It is a dense matrix for each μ. A pack holds one entry of them all, as the stepper's rows.
"""

from typing import NamedTuple

from highline.base.arrays import Complexes, Floats, Integers
from highline.jit.decorators import kernel, outlined
from highline.jit.packs import LANES, load, store, total
from highline.numerics.ode.rows import dot
from highline.numerics.ode.tableau import PAIRS
from highline.solver.outputs.eigenbasis import Blocks, add_forced, solve_alone

# This many rows are eliminated together, which keeps them in the fastest cache.
ROWS = 3


class Loop(NamedTuple):
    """The inputs are some sums, and then the scalars but the first. Each is in units of a nudge."""

    factors: Complexes  # (inputs, inputs, PAIRS): L and U
    places: Integers  # each sum's function and entry
    first_scalar: int  # where the other inputs start in a row. The probes follow them.
    nudges: Floats
    changes: Floats  # (inputs, m, drivers)
    probe_slopes: Floats  # (probes, inputs)
    moved: Complexes  # (inputs, PAIRS), which `solve` writes
    change: Floats  # (m, drivers, STAGES), likewise


@kernel
def factorise(matrices: Complexes) -> None:
    """In place. They need no pivoting, for the reason given in `ode/jacobian`."""
    for first in range(0, len(matrices), ROWS):
        end = min(first + ROWS, len(matrices))
        for k in range(end):
            for row in matrices[max(first, k + 1) : end]:
                factor = load(row, k * PAIRS) / load(matrices[k], k * PAIRS)
                store(row, k * PAIRS, factor)
                for j in range((k + 1) * PAIRS, row.size, PAIRS):
                    store(row, j, load(row, j) - load(matrices[k], j) * factor)


@kernel
def solve(blocks: Blocks, loop: Loop, moved: Floats, sides: Floats) -> None:
    """Overwrite the stepper's rows. `moved` is `loop.moved`, as real and imaginary parts."""
    solve_alone(blocks, sides)
    split, nodes = len(loop.places), blocks.functions.shape[1]
    for r, side in enumerate(sides):
        for i, (w, entry) in enumerate(loop.places):
            slow = dot(blocks.functions[w, : blocks.first], side[entry * nodes :])
            moved[i, r] = (slow + total(load(blocks.sums[w, r], entry * LANES))) / loop.nudges[i]
        for i in range(split, len(moved)):
            moved[i, r] = side[loop.first_scalar + i - split] / loop.nudges[i]
    _substitute(loop.factors, loop.moved)

    for r, rest in enumerate(sides[:, loop.first_scalar :]):
        for i in range(split, len(moved)):
            rest[i - split] = moved[i, r] * loop.nudges[i]
        for i, slopes in enumerate(loop.probe_slopes):
            rest[len(moved) - split + i] = dot(slopes, moved[:, r])
    loop.change[:] = 0.0
    for i in range(len(moved)):
        for j, slope in enumerate(loop.changes[i].flat):
            store(loop.change, j * LANES, load(loop.change, j * LANES) + slope * load(moved[i], 0))
    add_forced(blocks, loop.change, sides)


@outlined
def _substitute(factors: Complexes, sides: Complexes) -> None:
    for i, row in enumerate(factors):
        rest = load(sides[i], 0)
        for j in range(0, i * PAIRS, PAIRS):
            rest -= load(row, j) * load(sides, j)
        store(sides[i], 0, rest)
    for i in range(len(factors) - 1, -1, -1):
        row, rest = factors[i], load(sides[i], 0)
        for j in range((i + 1) * PAIRS, row.size, PAIRS):
            rest -= load(row, j) * load(sides, j)
        store(sides[i], 0, rest / load(row[i], 0))
