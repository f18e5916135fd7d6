"""One attempt at a Radau step: simplified Newton iteration, then an estimate of the error."""

import math
from typing import Any

import numpy as np

from highline.arrays import Floats
from highline.compilation.jit import jit, vectorised
from highline.numerics.radau import (
    CHECK_POINTS,
    CHECK_SLOPES,
    FROM_PAIRS,
    NODES,
    PAIRS,
    SLOPES,
    STAGES,
    TO_PAIRS,
    basis_at,
    combine,
)
from highline.solver.coupling import EXCESS, PROBES
from highline.solver.equations import slopes
from highline.solver.error_norm import TINY, norm, weigh_modes, weigh_rest
from highline.solver.state import System, Workspace, evaluate, held_peak, move_to
from highline.solver.woodbury import differentiate, factorise, linearise, solve

MOST_ITERATIONS = 12
# The defect at the start of a smooth step is about this many times that in its middle.
START_DEFECT = 4.0

_MINUS_SLOPES, _MINUS_CHECK_SLOPES = -SLOPES, -CHECK_SLOPES


@jit
def guess_increments(work: Workspace, ratio: float) -> None:
    """Extend the last step's polynomial over a step `ratio` times as long. 0 means no guess."""
    for i in range(STAGES):
        if ratio == 0:
            work.increments[i, :] = 0.0
            continue
        basis_at(1 + ratio * NODES[i], work.basis)
        work.basis[STAGES - 1] -= 1
        combine(work.basis, work.last_increments, work.zeros, work.increments[i])


@jit
def newton(system: System, clock: Any) -> int:
    """Solve for the increments. Return the number of iterations, or 0 on failure."""
    work, tolerances, h = system.work, system.tolerances, clock.h
    previous = math.inf
    for iteration in range(1, MOST_ITERATIONS + 1):
        clock.iterations += 1
        for i in range(STAGES):
            _add(work.y, work.increments[i], work.point)
            evaluate(system, clock, NODES[i], work.factors[i])
            slopes(system.equations, work.typed_point, work.outputs, h, work.typed_pairs[i])
            # Linearising in mid-step halves how far the Jacobian is from any stage's own.
            if i == PAIRS and (iteration == 1 or (iteration == 2 and clock.last_h == 0)):
                _linearise_here(system, clock)
            combine(_MINUS_SLOPES[i], work.increments, work.pairs[i], work.residuals[i])

        for i in range(STAGES):
            combine(TO_PAIRS[i], work.residuals, work.zeros, work.pairs[i])
        for pair in range(PAIRS):
            solve(system.jacobian, pair, h, work.typed_pairs)
        size = 0.0
        for i in range(STAGES):
            combine(FROM_PAIRS[i], work.pairs, work.zeros, work.point)
            change = norm(work.weights, work.typed_point)
            size = change if not change <= size else size
            work.typed_point[len(work.weights) - PROBES :] = 0.0  # They are not unknowns.
            _accumulate(work.point, work.increments[i])

        if math.isnan(size):
            return 0
        if iteration == 1 and clock.last_h == 0:
            continue  # Without a guess, the weights do not yet know the size of the solution.
        contraction = size / previous
        remaining = size if previous == math.inf else size * contraction / (1 - contraction)
        if 0 <= remaining <= tolerances.newton:
            return iteration
        if contraction > 0.5 and size <= 0.3 * tolerances.step:
            return iteration  # Only rounding is left.
        if contraction > 0.9 or size == math.inf:
            return 0
        previous = size
    return 0


@jit
def estimate_error(system: System, clock: Any, read_inside: bool) -> float:
    """The error of the dense output, in units of the tolerance.

    The polynomial's defect δ between the nodes, passed through (μ − hJ)⁻¹, gives about ∫δ in slow
    modes and the interpolation error in stiff ones. The defect at the start sees a jump that comes
    before the first node. `read_inside` says whether a result will be read from within the step.
    """
    work = system.work
    rise = 1.0
    for i in range(2):
        move_to(work, CHECK_POINTS[i])
        evaluate(system, clock, CHECK_POINTS[i], work.factors[STAGES + i])
        slopes(system.equations, work.typed_point, work.outputs, clock.h, work.typed_pairs[2 + i])
        size = abs(work.outputs[EXCESS]) + system.tolerances.excess_floor + TINY
        rise = size / rise if i else size
        combine(_MINUS_CHECK_SLOPES[i], work.increments, work.pairs[2 + i], work.pairs[i])
    for j in range(len(work.y)):
        work.pairs[0, j] *= 1 / START_DEFECT
    first: Any = np.int64(0)  # For a literal 0, numba would compile `solve` again.
    solve(system.jacobian, first, clock.h, work.typed_pairs)
    start, middle = work.typed_pairs[0], work.typed_pairs[1]
    error = math.hypot(norm(work.weights, start), norm(work.weights, middle))
    # The weights are those of mid-step, but a curve that rises from 0 is far smaller before it.
    return error / system.tolerances.step * (max(rise, 1.0) if read_inside else 1.0)


@jit
def _linearise_here(system: System, clock: Any) -> None:
    work, jacobian, h = system.work, system.jacobian, clock.h
    point = clock.t + NODES[PAIRS] * h, work.factors[PAIRS], held_peak(clock)
    differentiate(jacobian, system.coupling, point, work.inputs, work.outputs)
    linearise(jacobian, system.equations, work.typed_point, work.inputs, work.outputs, h)
    factorise(jacobian, h)
    weigh_modes(system.equations, work.typed_point, work.inputs, system.tolerances, work.weights)
    rest = work.weights[system.equations.size :]
    weigh_rest(jacobian, work.inputs, work.outputs, h, system.tolerances, rest)


@vectorised
def _add(a: Floats, b: Floats, out: Floats) -> None:
    for j in range(len(out)):
        out[j] = a[j] + b[j]


@vectorised
def _accumulate(change: Floats, total: Floats) -> None:
    """Not `_add`, whose vector loop gives way to a scalar one when its arrays overlap."""
    for j in range(len(total)):
        total[j] += change[j]
