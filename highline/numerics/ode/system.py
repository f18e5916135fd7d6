"""What the stepper needs to know of a system, and the arrays in which it works.

The unknowns are many blocks of equal size, and then a few scalars. The blocks see each other and
the scalars only through `couple`, which reads a few linear sums over the blocks. So the Jacobian is
block-diagonal plus low rank, and the stepper finds both parts by differences.

A system is a named tuple whose class has the three methods below, as compiled helpers.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from highline.base import limits
from highline.base.arrays import Array, Complexes, Floats, Integers
from highline.jit.callbacks import NO_CALLBACK, Callback
from highline.jit.decorators import generic, inlined, outlined
from highline.jit.packs import LANES
from highline.numerics.memory import LINE_BYTES, isolated
from highline.numerics.ode.control import Tolerances
from highline.numerics.ode.rows import dot
from highline.numerics.ode.tableau import PAIRS, STAGES, radau, strides


@generic
def couple(system: Any, t: float, values: Floats, out: Floats) -> None:
    """From the sums and the scalars in `values`, write the scalars' slopes and then the probes.

    A probe is any further number whose accuracy matters. The system may also keep coefficients for
    `block_slopes`. For a map, a slope is the change in one iteration.
    """


@generic
def block_slopes(system: Any, y: Floats, out: Floats) -> None:
    """Write the slopes of the blocks, with the coefficients of the last call to `couple`."""


@generic
def adjust_scales(system: Any, values: Floats, sizes: Floats, nudges: Floats) -> None:
    """Change what errors are relative to, and the direction and scale of the differences.

    The arrays have an entry for each sum, scalar and probe. Both start as |`values`|.
    """


class OwnSolver(NamedTuple):
    """For blocks that are too large to factorise: a function that knows their structure.

    It is asked with a task, t, h and the eigenvalues, as `jacobian` lists. It shares the `Work`.
    """

    callback: Callback
    coefficients: tuple[Floats, Floats]  # all that `couple` keeps for `block_slopes`
    # The coefficients, and what `couple` writes. Each input is nudged in one row, and none in the
    # last.
    samples: Floats


class Shape(NamedTuple):
    """Unknown number j of block i is y[j·blocks + i], so that loops over the blocks use SIMD."""

    block_size: int
    blocks: int  # a multiple of LANES
    scalars: int
    probes: int
    sums: Floats  # one row of weights for each sum, over a stretch of the blocks' unknowns
    offsets: Integers  # where each of those stretches starts
    inputs: Integers  # the sums and scalars that `couple` reads, as indices into `values`
    nonlinear: Array  # for each unknown of a block, whether the slopes are nonlinear in it
    # Whether errors in different blocks may cancel in a sum, as those of an oscillation do.
    cancelling: bool
    has_own_solver: bool = False
    in_log_time: bool = False  # whether the solution is smoother as a function of log t


class Jacobian(NamedTuple):
    """hJ = blocks + columnsᵀ·(the inputs' rows), and the factors of (μ − hJ)⁻¹ for each μ."""

    blocks: Floats  # (block size, block size, blocks)
    columns: Floats  # (inputs, width), for each input's change by its nudge
    nudges: Floats  # as they were when `columns` was found
    factors: Floats  # (pairs, packs of blocks, ·): L and U of μ − block
    linked: Array  # (block size, block size): which entries of those are not 0 in every block
    responses: Floats  # (pairs, inputs, 2, width): `columns` times (μ − blocks)⁻¹
    loop_inverses: Complexes  # (pairs + 1, inputs, inputs). The last is scratch.
    scratch: Floats


class Work(NamedTuple):
    """One solve. A row has the unknowns, then the probes, and then some padding."""

    shape: Shape
    tolerances: Tolerances
    tableaux: Array
    jacobian: Jacobian
    y: Floats  # at the start of the step
    increments: Floats  # (stages, width): Z
    last_increments: Floats
    residuals: Floats
    point: Floats  # the state somewhere in the step
    slope: Floats  # at `point`
    weights: Floats  # of the error norm
    values: Floats  # the sums, the scalars and the probes at `point`
    # For the sums and scalars of an accepted step: Z, and then their values at its start.
    summary: Floats
    sizes: Floats
    nudges: Floats
    basis: Floats  # (stages, stages)
    spare_tableau: Array
    own_solver: OwnSolver = OwnSolver(NO_CALLBACK, (np.zeros(0), np.zeros(0)), np.zeros((0, 0)))


@inlined
def sum_of(shape: Shape, r: int, y: Floats) -> float:
    return dot(shape.sums[r], y[shape.offsets[r] :])


@outlined
def read_values(shape: Shape, y: Floats, values: Floats) -> None:
    """Write the sums and the scalars of the unknowns `y`."""
    sum_count, first_scalar = len(shape.sums), shape.block_size * shape.blocks
    for r in range(sum_count):
        values[r] = sum_of(shape, r, y)
    for i in range(shape.scalars):
        values[sum_count + i] = y[first_scalar + i]


def allocate(
    shape: Shape, start: Sequence[float] | Floats, tolerances: Tolerances, is_map: bool
) -> Work:
    blocks = shape.blocks
    size, inputs = (0, 0) if shape.has_own_solver else (shape.block_size, len(shape.inputs))
    row_count = 8 * STAGES + (1 + 2 * PAIRS) * (size + inputs)
    limits.require_memory(8.0 * row_count * len(start), f"a solve on {blocks} nodes")
    width = math.ceil((len(start) + shape.probes) * 8 / LINE_BYTES) * LINE_BYTES // 8
    rows = isolated(np.zeros((4 + 3 * STAGES, width)))
    y, point, slope, weights = rows[:4]
    y[: len(start)] = start
    increments, last_increments, residuals = rows[4:].reshape(3, STAGES, width)
    count = len(shape.sums) + shape.scalars + shape.probes
    values, sizes, nudges = np.zeros((3, count))
    jacobian = Jacobian(
        blocks=np.zeros((size, size, blocks)),
        columns=np.zeros((inputs, width)),
        nudges=np.zeros_like(nudges),
        factors=isolated(np.zeros((PAIRS, blocks // LANES, 2 * size * size * LANES))),
        linked=np.zeros((size, size), bool),
        responses=np.zeros((PAIRS, inputs, 2, width)),
        loop_inverses=np.zeros((PAIRS + 1, inputs, inputs), complex),
        scratch=np.zeros(2 * size * LANES),
    )
    return Work(
        shape,
        tolerances,
        strides() if is_map else radau(),
        jacobian,
        y,
        increments,
        last_increments,
        residuals,
        point,
        slope,
        weights,
        values,
        np.zeros((STAGES + 1, count)),
        sizes,
        nudges,
        np.zeros((STAGES, STAGES)),
        radau().copy(),
    )
