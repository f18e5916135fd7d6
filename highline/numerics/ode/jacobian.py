"""Newton's linear systems in O(blocks), by Woodbury's identity.

The tableau's eigenvectors split a step's equations into one system (μ − hJ)·w = b for each complex
eigenvalue μ. Each is solved for the blocks alone, and then corrected for the loop from the inputs,
through the coupling, back to the inputs. The stepper uses only `setup` and `solve`,
which hand the work over if the system has an `OwnSolver`.
"""

from typing import Any

from highline.base.arrays import Array, Complexes, Floats
from highline.jit.callbacks import ask
from highline.jit.decorators import inlined, jit, outlined, vectorised
from highline.jit.packs import LANES, load, matrix_in, store
from highline.numerics.ode.rows import absolute_dot, accumulate, assign, clear
from highline.numerics.ode.system import Jacobian, Shape, Work, block_slopes, couple, sum_of
from highline.numerics.ode.tableau import PAIRS
from highline.numerics.small_matrices import invert, reciprocal, scaled

# Well above the noise in a coupling that integrates numerically. A rough Jacobian is enough.
DIFFERENCE = 1e-6
LEAST_NUDGE = 1e-300
# The tasks of an `OwnSolver`: to say whether it needs fresh samples, to factorise, and to solve.
REVIEW, FACTORISE, SOLVE = range(3)


@jit
def setup(system: Any, work: Work, t: float, h: float, eigenvalues: Complexes) -> None:
    """Prepare `solve` for the Jacobian at `work.point`, where the system was just evaluated."""
    if work.shape.has_own_solver:
        _set_up_own_solver(system, work, t, h, eigenvalues)
    else:
        _differentiate(system, work, t, h)
        _factorise(work.shape, work.jacobian, eigenvalues)


@outlined
def solve(work: Work, eigenvalues: Complexes) -> None:
    """For each μ, overwrite a w with (μ − hJ)⁻¹·w. Each probe gets the change that this makes.

    Each w is two rows of `work.residuals`, with its real parts and then its imaginary parts.
    """
    if work.shape.has_own_solver:
        _ask_own_solver(work, SOLVE)
        return
    for pair, mu in enumerate(eigenvalues):
        _solve_pair(work.shape, work.jacobian, pair, mu, work.residuals[2 * pair : 2 * pair + 2])


@jit
def _set_up_own_solver(system: Any, work: Work, t: float, h: float, eigenvalues: Complexes) -> None:
    own, inputs, values = work.own_solver, work.shape.inputs, work.values
    message = own.callback.values
    message[1], message[2] = t, h
    for pair, mu in enumerate(eigenvalues):
        message[3 + 2 * pair], message[4 + 2 * pair] = mu.real, mu.imag
    if _ask_own_solver(work, REVIEW):
        first, second = own.coefficients
        for a, sample in enumerate(own.samples):
            which = inputs[a % len(inputs)]
            value = values[which]
            values[which] += DIFFERENCE * work.nudges[which] if a < len(inputs) else 0.0
            couple(system, t, values, sample[len(first) + len(second) :])
            values[which] = value
            assign(sample[: len(first)], 1.0, first)
            assign(sample[len(first) :][: len(second)], 1.0, second)
    _ask_own_solver(work, FACTORISE)


@inlined
def _ask_own_solver(work: Work, task: int) -> float:
    callback = work.own_solver.callback
    callback.values[0] = task
    ask(callback)
    return float(callback.values[0])


@jit
def _differentiate(system: Any, work: Work, t: float, h: float) -> None:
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
        end = shape.block_size * count + shape.scalars
        accumulate(column, -1.0, slope)
        assign(column[:end], h / DIFFERENCE, column)
        # A probe is a value and not a slope, so it has no factor h.
        assign(column[end:], 1 / DIFFERENCE, column[end:])
        clear(column[end + shape.probes :])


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
def _factorise(shape: Shape, jacobian: Jacobian, eigenvalues: Complexes) -> None:
    loop = jacobian.loop_inverses[PAIRS]
    _find_links(jacobian.linked, jacobian.blocks)
    for pair in range(PAIRS):
        _factorise_blocks(shape, jacobian, pair, eigenvalues[pair])
        for b in range(len(loop)):
            response = jacobian.responses[pair, b]
            assign(response[0], 1.0, jacobian.columns[b])
            clear(response[1])
            _solve_blocks(shape, jacobian, pair, eigenvalues[pair], response)
            for a, which in enumerate(shape.inputs):
                loop[a, b] = (a == b) - _input_change(shape, jacobian.nudges, which, response)
        invert(loop, jacobian.loop_inverses[pair])


@jit
def _solve_pair(shape: Shape, jacobian: Jacobian, pair: int, mu: complex, w: Floats) -> None:
    first_scalar, direct = shape.block_size * shape.blocks, jacobian.loop_inverses[PAIRS, 0]
    for row in w:
        clear(row[first_scalar + shape.scalars :])
    _solve_blocks(shape, jacobian, pair, mu, w)
    for a, which in enumerate(shape.inputs):
        direct[a] = _input_change(shape, jacobian.nudges, which, w)
    for a in range(len(direct)):
        _add_multiple(w, _moved(jacobian, pair, a), jacobian.responses[pair, a])
    # For a stiff scalar that sum cancels, but the loop has already given its change.
    for a, which in enumerate(shape.inputs):
        if which >= len(shape.sums) and abs(jacobian.nudges[which]) > LEAST_NUDGE:
            change = scaled(jacobian.nudges[which], _moved(jacobian, pair, a))
            place = first_scalar + which - len(shape.sums)
            w[0, place], w[1, place] = change.real, change.imag


@jit
def _moved(jacobian: Jacobian, pair: int, a: int) -> complex:
    """The whole change of an input, from the direct changes of all of them."""
    total = 0j
    for b, direct in enumerate(jacobian.loop_inverses[PAIRS, 0]):
        total += jacobian.loop_inverses[pair, a, b] * direct
    return total


@jit
def _find_links(linked: Array, blocks: Floats) -> None:
    """The entries that are not 0 in every block, and those that elimination fills in."""
    for a in range(len(blocks)):
        for b in range(len(blocks)):
            linked[a, b] = a == b or absolute_dot(blocks[a, b], blocks[a, b]) != 0
            for k in range(min(a, b)):
                linked[a, b] |= linked[a, k] and linked[k, b]


@outlined
def _factorise_blocks(shape: Shape, jacobian: Jacobian, pair: int, mu: complex) -> None:
    """Doolittle's L and U of μ − block, with the inverse of each pivot in its place.

    Without pivoting, they do not depend on the units of the unknowns. No pivot is small, since μ
    lies to the right of the imaginary axis and off the real one.
    """
    size, linked = shape.block_size, jacobian.linked
    for pack, memory in enumerate(jacobian.factors[pair]):
        lu = matrix_in(memory, 2 * size)  # An entry's real and imaginary parts lie side by side.
        for a in range(size):
            for b in range(size):
                if not linked[a, b]:
                    continue
                entry, shift = load(jacobian.blocks[a, b], pack * LANES), mu if a == b else 0j
                value = shift.real - entry, shift.imag + 0.0 * entry
                for k in range(min(a, b)):
                    if linked[a, k] and linked[k, b]:
                        value = _less_product(value, _entry(lu, a, k), _entry(lu, k, b))
                if b < a:
                    value = _product(value, _entry(lu, b, b))
                elif b == a:
                    inverse = 1.0 / (value[0] * value[0] + value[1] * value[1])
                    value = value[0] * inverse, -1.0 * value[1] * inverse
                lu[a, 2 * b], lu[a, 2 * b + 1] = value


@outlined
def _solve_blocks(shape: Shape, jacobian: Jacobian, pair: int, mu: complex, w: Floats) -> None:
    size, count, linked, width = shape.block_size, shape.blocks, jacobian.linked, w.shape[1]
    x = matrix_in(jacobian.scratch, 2 * size)
    for pack, memory in enumerate(jacobian.factors[pair]):
        lu, first = matrix_in(memory, 2 * size), pack * LANES
        for a in range(size):
            value = load(w, first + a * count), load(w, first + a * count + width)
            for b in range(a):
                if linked[a, b]:
                    value = _less_product(value, _entry(lu, a, b), (x[0, 2 * b], x[0, 2 * b + 1]))
            x[0, 2 * a], x[0, 2 * a + 1] = value
        for a in range(size - 1, -1, -1):
            value = x[0, 2 * a], x[0, 2 * a + 1]
            for b in range(a + 1, size):
                if linked[a, b]:
                    value = _less_product(value, _entry(lu, a, b), (x[0, 2 * b], x[0, 2 * b + 1]))
            x[0, 2 * a], x[0, 2 * a + 1] = real, imaginary = _product(value, _entry(lu, a, a))
            store(w, first + a * count, real)
            store(w, first + a * count + width, imaginary)
    for j in range(size * count, size * count + shape.scalars):
        quotient = complex(w[0, j], w[1, j]) * reciprocal(mu)
        w[0, j], w[1, j] = quotient.real, quotient.imag


@inlined
def _entry(matrix: Any, a: int, b: int) -> Any:
    return matrix[a, 2 * b], matrix[a, 2 * b + 1]


@inlined
def _product(x: Any, y: Any) -> Any:
    return x[0] * y[0] - x[1] * y[1], x[0] * y[1] + x[1] * y[0]


@inlined
def _less_product(value: Any, x: Any, y: Any) -> Any:
    return value[0] - x[0] * y[0] + x[1] * y[1], value[1] - x[0] * y[1] - x[1] * y[0]


@outlined
def _input_change(shape: Shape, nudges: Floats, which: int, w: Floats) -> complex:
    """The change that `w` makes to an input, in units of its nudge."""
    if which >= len(shape.sums):
        place = shape.block_size * shape.blocks + which - len(shape.sums)
        change = complex(w[0, place], w[1, place])
    else:
        change = complex(sum_of(shape, which, w[0]), sum_of(shape, which, w[1]))
    return complex(scaled(1 / nudges[which], change) if abs(nudges[which]) > LEAST_NUDGE else 0j)


@vectorised
def _add_multiple(out: Floats, factor: complex, a: Floats) -> None:
    real, imaginary, a_real, a_imaginary = out[0], out[1], a[0], a[1]
    for j in range(len(real)):
        real[j] += factor.real * a_real[j] - factor.imag * a_imaginary[j]
        imaginary[j] += factor.real * a_imaginary[j] + factor.imag * a_real[j]
