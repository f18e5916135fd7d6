"""Newton's linear systems in O(blocks), by Woodbury's identity.

The tableau's eigenvectors split a step's equations into one system (μ − hJ)·w = b for each complex
eigenvalue μ. Each is solved for the blocks alone, and then corrected for the loop from the inputs,
through the coupling, back to the inputs.
"""

from typing import Any

from highline.base.arrays import Array, Complexes, Floats
from highline.jit.decorators import jit, outlined, vectorised
from highline.numerics.ode.rows import absolute_dot, assign
from highline.numerics.ode.system import Jacobian, Shape, Work, block_slopes, couple
from highline.numerics.ode.tableau import PAIRS
from highline.numerics.small_matrices import invert, reciprocal, scaled

# Well above the noise in a coupling that integrates numerically. A rough Jacobian is enough.
DIFFERENCE = 1e-6
LEAST_NUDGE = 1e-300


@jit
def differentiate(system: Any, work: Work, t: float, h: float) -> None:
    """Find hJ at `work.point`, where the system has just been evaluated."""
    shape, point, slope, values = work.shape, work.point, work.slope, work.values
    count, changed = shape.blocks, work.weights  # The weights are found afterwards.
    for k in range(shape.block_size):
        unknowns, kept = point[k * count :], work.jacobian.columns[0]
        assign(kept[:count], 1.0, unknowns)
        nudges = work.jacobian.blocks[shape.block_size - 1, k]  # It is the last to be written.
        _block_nudges(nudges, shape, k, point, slope, h)
        for i in range(count):
            unknowns[i] += nudges[i]
        block_slopes(system, point, changed)
        assign(unknowns[:count], 1.0, kept)
        for j in range(shape.block_size):
            derivative, new, old = (
                work.jacobian.blocks[j, k],
                changed[j * count :],
                slope[j * count :],
            )
            for i in range(count):
                derivative[i] = (new[i] - old[i]) / nudges[i] * h

    assign(work.jacobian.nudges, 1.0, work.nudges)
    for a, which in enumerate(shape.inputs):
        value, column = values[which], work.jacobian.columns[a]
        values[which] += DIFFERENCE * work.nudges[which]
        couple(system, t, values, column[shape.block_size * count :])
        block_slopes(system, point, column)
        values[which] = value
        unknown_count = shape.block_size * count + shape.scalars
        for j in range(len(column)):
            # A probe is a value and not a slope, so it has no factor h.
            factor = h if j < unknown_count else 1.0
            change = column[j] - slope[j] if j < unknown_count + shape.probes else 0.0
            column[j] = change * (1 / DIFFERENCE) * factor


@vectorised
def _block_nudges(out: Floats, shape: Shape, k: int, y: Floats, slope: Floats, h: float) -> None:
    """A linear unknown moves by as much as its whole block, which leaves no trace of rounding."""
    for i in range(len(out)):
        out[i] = LEAST_NUDGE
    share = DIFFERENCE if shape.nonlinear[k] else 1.0
    for j in range(shape.block_size):
        if j == k or not shape.nonlinear[k]:
            unknowns, slopes = y[j * len(out) :], slope[j * len(out) :]
            for i in range(len(out)):
                out[i] += share * (abs(unknowns[i]) + h * abs(slopes[i]) * (share == 1))


@jit
def factorise(shape: Shape, jacobian: Jacobian, eigenvalues: Complexes) -> None:
    loop = jacobian.loop_inverses[PAIRS]
    _find_links(jacobian.linked, jacobian.blocks)
    for pair in range(PAIRS):
        inverse = jacobian.block_inverses[pair]
        _invert_blocks(inverse, eigenvalues[pair], jacobian.blocks, jacobian.linked)
        for b in range(len(loop)):
            response, column = jacobian.responses[pair, b], jacobian.columns[b]
            for j in range(len(column)):
                response[j] = column[j]
            _solve_blocks(shape, jacobian, pair, eigenvalues[pair], response)
            for a, which in enumerate(shape.inputs):
                loop[a, b] = (a == b) - _input_change(shape, jacobian.nudges, which, response)
        invert(loop, jacobian.loop_inverses[pair])


@outlined
def solve(shape: Shape, jacobian: Jacobian, pair: int, mu: complex, w: Complexes) -> None:
    """Overwrite `w` with (μ − hJ)⁻¹·w. Each probe gets the change that this makes to it."""
    first_probe = shape.block_size * shape.blocks + shape.scalars
    for j in range(first_probe, len(w)):
        w[j] = 0.0
    _solve_blocks(shape, jacobian, pair, mu, w)
    direct = jacobian.scratch[1]
    for a, which in enumerate(shape.inputs):
        direct[a] = _input_change(shape, jacobian.nudges, which, w)
    moved = jacobian.scratch[0]
    for a in range(len(shape.inputs)):
        moved[a] = 0j
        for b in range(len(shape.inputs)):
            moved[a] += jacobian.loop_inverses[pair, a, b] * direct[b]
        _add_multiple(w, moved[a], jacobian.responses[pair, a])
    # For a stiff scalar that sum cancels, but the loop has already given its change.
    for a, which in enumerate(shape.inputs):
        if which >= len(shape.sums) and abs(jacobian.nudges[which]) > LEAST_NUDGE:
            place = shape.block_size * shape.blocks + which - len(shape.sums)
            w[place] = scaled(jacobian.nudges[which], moved[a])


@jit
def _find_links(linked: Array, blocks: Floats) -> None:
    """Which unknowns of a block depend on which, directly or not (Warshall's algorithm)."""
    for a in range(len(blocks)):
        for b in range(len(blocks)):
            linked[a, b] = a == b or absolute_dot(blocks[a, b], blocks[a, b]) != 0
    for k in range(len(blocks)):
        for a in range(len(blocks)):
            for b in range(len(blocks)):
                linked[a, b] |= linked[a, k] and linked[k, b]


@vectorised
def _invert_blocks(inverse: Complexes, mu: complex, blocks: Floats, linked: Array) -> None:
    """(μ − block)⁻¹ for all blocks at once, by Gauss–Jordan elimination in place.

    Without pivoting, it does not depend on the units of the unknowns. No pivot is small, since μ
    lies to the right of the imaginary axis and off the real one.
    """
    size, count = len(blocks), blocks.shape[2]
    for a in range(size):
        for b in range(size):
            entry, shift = inverse[a, b], mu if a == b else 0j
            for i in range(count):
                entry[i] = shift - blocks[a, b, i]
    for k in range(size):
        pivot = inverse[k, k]
        for i in range(count):
            pivot[i] = reciprocal(pivot[i])
        for a in range(size):
            if a != k and linked[a, k]:
                multiple = inverse[a, k]
                for i in range(count):
                    multiple[i] *= -pivot[i]
                for b in range(size):
                    if b != k and linked[k, b]:
                        _add_product(inverse[a, b], multiple, inverse[k, b])
        for b in range(size):
            entry = inverse[k, b]
            for i in range(count if b != k else 0):
                entry[i] *= pivot[i]


@outlined
@vectorised
def _solve_blocks(shape: Shape, jacobian: Jacobian, pair: int, mu: complex, w: Complexes) -> None:
    size, count, given = shape.block_size, shape.blocks, jacobian.scratch[0]
    for j in range(size * count):
        given[j], w[j] = w[j], 0.0
    for a in range(size):
        for b in range(size):
            if jacobian.linked[a, b]:
                inverse = jacobian.block_inverses[pair, a, b]
                _add_product(w[a * count : (a + 1) * count], inverse, given[b * count :])
    for j in range(size * count, size * count + shape.scalars):
        w[j] *= reciprocal(mu)


@outlined
@vectorised
def _input_change(shape: Shape, nudges: Floats, which: int, w: Complexes) -> complex:
    """The change that `w` makes to an input, in units of its nudge."""
    if which >= len(shape.sums):
        change = w[shape.block_size * shape.blocks + which - len(shape.sums)]
    else:
        row, real, imaginary = shape.sums[which], 0.0, 0.0
        for j in range(len(row)):
            real += row[j] * w[j].real
            imaginary += row[j] * w[j].imag
        change = complex(real, imaginary)
    return complex(scaled(1 / nudges[which], change) if abs(nudges[which]) > LEAST_NUDGE else 0j)


@outlined
@vectorised
def _add_product(out: Complexes, a: Complexes, b: Complexes) -> None:
    for i in range(len(out)):
        out[i] += a[i] * b[i]


@vectorised
def _add_multiple(out: Complexes, factor: complex, a: Complexes) -> None:
    for i in range(len(out)):
        out[i] += factor * a[i]
