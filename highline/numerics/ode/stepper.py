"""One step of collocation: Newton's method, the error estimate and the dense output.

The caller drives the loop. While `attempt` fails, it tries again. After a success, it reads what
it needs with `evaluate_at`, and then calls `finish`.
"""

import math
from typing import Any

import numpy as np

from highline.base.arrays import Floats
from highline.jit.decorators import jit, outlined
from highline.numerics.ode import control
from highline.numerics.ode.control import CONVERGED, CONVERGING, MOST_ITERATIONS
from highline.numerics.ode.error_norm import TINY, error_size, weigh
from highline.numerics.ode.jacobian import differentiate, factorise, solve
from highline.numerics.ode.rows import (
    absolute_dot,
    accumulate,
    assign,
    combine,
    dot,
    from_pairs,
    to_pair,
)
from highline.numerics.ode.system import Work, adjust_scales, block_slopes, couple
from highline.numerics.ode.tableau import PAIRS, STAGES, basis_at

# The defect at the start of a smooth step is about this many times that in its middle.
START_DEFECT = 4.0


@jit
def attempt(system: Any, work: Work, clock: Any, read_inside: bool) -> bool:
    """Try the step `clock.h`. `read_inside` says whether a result will be read from within it."""
    tableau = work.tableaux[clock.tableau]
    _guess_increments(work, clock, tableau)
    converged = _newton(system, work, clock, tableau)
    clock.error = (
        _estimate_error(system, work, clock, tableau, read_inside) if converged else np.nan
    )
    return control.is_accepted(clock)


@outlined
def evaluate_at(system: Any, work: Work, clock: Any, theta: float) -> None:
    """Set `point`, `slope` and `values`, a share θ of the way through the step."""
    _move_to(work, clock, theta)
    _evaluate(system, work, clock.t + theta * clock.h)


@jit
def finish(work: Work, clock: Any, share: float, smooth: bool) -> None:
    """Take this share of the accepted step. `smooth` says that the equations go on unchanged."""
    _move_to(work, clock, share)
    assign(work.y, 1.0, work.point)
    for i in range(STAGES):
        assign(work.last_increments[i], 1.0, work.increments[i])
    control.move_on(clock, end_of(clock, share), smooth and share == 1)


@jit
def end_of(clock: Any, share: float) -> float:
    """The time a share of the way through the step, which is exact at the stop and for a map."""
    if share == 1 and clock.h == clock.stop - clock.t:
        return float(clock.stop)
    return float(clock.t + (np.rint(share * clock.h) if clock.is_map else share * clock.h))


@jit
def iterate_once(work: Work, clock: Any, end: float) -> None:
    """Apply a map that was just evaluated at θ = 0. `end` is t + 1, which may round to t."""
    unknowns = work.shape.block_size * work.shape.blocks + work.shape.scalars
    accumulate(work.y[:unknowns], 1.0, work.slope)
    clock.t, clock.last_h = end, 0.0
    clock.steps += 1


@outlined
def _move_to(work: Work, clock: Any, theta: float) -> None:
    if theta == 0:
        assign(work.point, 1.0, work.y)
    else:
        basis_at(work.tableaux[clock.tableau], theta, work.basis)
        combine(work.point, 1.0, work.y, work.basis, work.increments)


@outlined
def _evaluate(system: Any, work: Work, t: float) -> None:
    shape, values = work.shape, work.values
    sum_count, first_scalar = len(shape.sums), shape.block_size * shape.blocks
    for r in range(sum_count):
        values[r] = dot(shape.sums[r], work.point)
    for i in range(shape.scalars):
        values[sum_count + i] = work.point[first_scalar + i]
    couple(system, t, values, work.slope[first_scalar:])
    block_slopes(system, work.point, work.slope)
    for i in range(shape.scalars, shape.scalars + shape.probes):
        values[sum_count + i] = work.slope[first_scalar + i]


@jit
def _guess_increments(work: Work, clock: Any, tableau: Any) -> None:
    """Extend the last step's polynomial over this one, if there is one."""
    for i in range(STAGES):
        increment = work.increments[i]
        if clock.last_h == 0:
            for j in range(len(increment)):
                increment[j] = 0.0
            continue
        last, ratio = work.tableaux[clock.last_tableau], clock.h / clock.last_h
        basis_at(last, 1.0, work.basis)
        combine(work.point, 0.0, work.y, work.basis, work.last_increments)
        basis_at(last, 1 + ratio * tableau.nodes[i], work.basis)
        combine(increment, -1.0, work.point, work.basis, work.last_increments)


@jit
def _newton(system: Any, work: Work, clock: Any, tableau: Any) -> bool:
    """Solve for the increments by the simplified Newton method, and say whether it converged."""
    shape, h, previous = work.shape, clock.h, math.inf
    unknowns = shape.block_size * shape.blocks + shape.scalars
    for iteration in range(1, MOST_ITERATIONS + 1):
        clock.iterations = iteration
        # Without a guess, the first iterate knows neither the Jacobian nor the solution's size.
        blind = iteration == 1 and clock.last_h == 0
        for i in range(STAGES):
            t = clock.t + tableau.nodes[i] * h
            assign(work.point, 1.0, work.y)
            accumulate(work.point, 1.0, work.increments[i])
            _evaluate(system, work, t)
            combine(work.residuals[i], -h, work.slope, tableau.slopes[i], work.increments)
            # Linearising in mid-step halves how far the Jacobian is from any stage's own.
            if i == PAIRS:
                is_stale = iteration == 1 or (iteration == 2 and clock.last_h == 0)
                _take_stock(system, work, tableau, t, h, is_stale)

        for pair in range(PAIRS):
            to_pair(work.pairs[pair], tableau.to_pairs[pair], work.residuals)
            mu = tableau.eigenvalues[pair]
            solve(shape, work.jacobian, pair, mu, work.pairs[pair])
        change = 0.0
        for i in range(STAGES):
            from_pairs(work.point, tableau.from_pairs[i], work.pairs)
            size = absolute_dot(work.weights, work.point)
            change = size if not size <= change else change
            accumulate(work.increments[i, :unknowns], -1.0, work.point)

        if blind and not math.isnan(change):
            continue
        progress = control.newton_progress(change, previous, work.tolerances)
        if progress != CONVERGING:
            return progress == CONVERGED
        previous = change
    return False


@jit
def _take_stock(system: Any, work: Work, tableau: Any, t: float, h: float, is_stale: bool) -> None:
    """Find the Jacobian if it is stale, and the error weights always, since a guess can be wild."""
    for r in range(len(work.values)):
        work.sizes[r] = work.nudges[r] = abs(work.values[r])
    adjust_scales(system, work.values, work.sizes, work.nudges)
    if is_stale:
        differentiate(system, work, t, h)
        factorise(work.shape, work.jacobian, tableau.eigenvalues)
    weigh(work, h)


@jit
def _estimate_error(system: Any, work: Work, clock: Any, tableau: Any, read_inside: bool) -> float:
    """The error of the dense output, in units of the tolerance.

    The polynomial's defect δ between the nodes, passed through (μ − hJ)⁻¹, gives about ∫δ in slow
    modes and the interpolation error in stiff ones. The defect at the start sees a jump that comes
    before the first node.
    """
    defects, filtered, rise = work.residuals, work.pairs[0], 1.0
    for i in range(2):
        evaluate_at(system, work, clock, tableau.checks[i])
        combine(defects[i], -clock.h, work.slope, tableau.check_slopes[i], work.increments)
        rise = (abs(work.values[0]) + TINY) / rise
    start, middle = defects[0], defects[1]
    for j in range(len(filtered)):
        filtered[j] = complex(start[j] * (1 / START_DEFECT), middle[j])
    first: Any = np.int64(0)  # For a literal 0, numba would compile `solve` again.
    solve(work.shape, work.jacobian, first, tableau.eigenvalues[0], filtered)
    for j in range(len(filtered)):
        start[j], middle[j] = filtered[j].real, filtered[j].imag
    error = math.hypot(_size(work, start), _size(work, middle)) / work.tolerances.step
    # The weights are those of mid-step, but a curve that rises from 0 is far smaller before it.
    return error * max(rise, 1.0) if read_inside else error


@jit
def _size(work: Work, error: Floats) -> float:
    return error_size(work.shape, work.weights, work.sizes, error)
