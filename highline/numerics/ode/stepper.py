"""One step of collocation: Newton's method, the error estimate and the dense output.

The caller drives the loop. While `attempt` fails, it tries again. After a success, it reads what
it needs with `values_at` or `move_to`, and then calls `finish`.
"""

import math
from typing import Any

import numpy as np

from highline.jit.decorators import jit, outlined
from highline.numerics.ode import control
from highline.numerics.ode.control import CONVERGED, CONVERGING, MOST_ITERATIONS
from highline.numerics.ode.error_norm import TINY, error_size, weigh
from highline.numerics.ode.jacobian import setup, solve
from highline.numerics.ode.rows import absolute_dot, accumulate, assign, clear, transform
from highline.numerics.ode.system import Work, adjust_scales, block_slopes, couple, read_values
from highline.numerics.ode.tableau import PAIRS, STAGES, basis_at, warp

# The defect at the start of a smooth step is about this many times that in its middle.
START_DEFECT = 4.0
# Before its logarithm is taken, t gains this share of the last step, which may have begun at 0.
LOG_SHIFT = 0.05


@jit
def attempt(system: Any, work: Work, clock: Any, read_inside: bool) -> bool:
    """Try the step `clock.h`. `read_inside` says whether a result will be read from within it."""
    tableau = work.tableaux[clock.tableau]
    _guess_increments(work, clock, tableau)
    clock.error = np.nan
    if _newton(system, work, clock, tableau):
        clock.error = _estimate_error(system, work, clock, tableau, read_inside)
    if not control.is_accepted(clock):
        return False
    for i in range(STAGES + 1):
        read_values(work.shape, work.increments[i] if i < STAGES else work.y, work.summary[i])
    return True


@outlined
def values_at(work: Work, clock: Any, theta: float) -> None:
    """Set the sums and scalars in `values`, a share θ into the accepted step, in O(1) time."""
    basis, summary = work.basis[0], work.summary
    basis_at(work.tableaux[clock.tableau], theta, basis)
    for r in range(len(work.values)):
        work.values[r] = summary[STAGES, r]
        for k in range(STAGES):
            work.values[r] += basis[k] * summary[k, r]


@outlined
def move_to(work: Work, clock: Any, theta: float) -> None:
    """Set `point` to all the unknowns, a share θ into the step."""
    basis_at(work.tableaux[clock.tableau], theta, work.basis[0])
    transform(work.point, work.basis[:1], work.increments)
    accumulate(work.point, 1.0, work.y)


@jit
def finish(work: Work, clock: Any, share: float, smooth: bool) -> None:
    """Take this share of the accepted step. `smooth` says that the equations go on unchanged."""
    move_to(work, clock, share)
    assign(work.y, 1.0, work.point)
    for i in range(STAGES):
        assign(work.last_increments[i], 1.0, work.increments[i])
    control.move_on(clock, end_of(clock, share), smooth and share == 1)


@jit
def end_of(clock: Any, share: float) -> float:
    """The time a share of the way through the step, which is exact at the stop and for a map."""
    if share == 1 and clock.h == clock.stop - clock.t:
        return float(clock.stop)
    return float(clock.t + (np.rint(share * clock.h) if clock.shortest_stride else share * clock.h))


@outlined
def _evaluate(system: Any, work: Work, t: float) -> None:
    """Set `values` and `slope` from `point`."""
    shape, values = work.shape, work.values
    sum_count, first_scalar = len(shape.sums), shape.block_size * shape.blocks
    read_values(shape, work.point, values)
    couple(system, t, values, work.slope[first_scalar:])
    block_slopes(system, work.point, work.slope)
    for i in range(shape.scalars, shape.scalars + shape.probes):
        values[sum_count + i] = work.slope[first_scalar + i]


@jit
def _guess_increments(work: Work, clock: Any, tableau: Any) -> None:
    """Extend the last step's polynomial over this one, if there is one."""
    if clock.last_h == 0:
        for increment in work.increments:
            clear(increment)
        return
    last, at_end, rate = work.tableaux[clock.last_tableau], work.point[:STAGES], 0.0
    if work.shape.in_log_time:
        rate = clock.last_h / (clock.t - (1 - LOG_SHIFT) * clock.last_h)
        warp(last, rate, work.spare_tableau[0])
        last = work.spare_tableau[0]
    basis_at(last, math.log1p(rate) if rate else 1.0, at_end)
    for i, basis in enumerate(work.basis):
        theta = 1 + clock.h / clock.last_h * tableau.nodes[i]
        basis_at(last, math.log1p(rate * theta) if rate else theta, basis)
        accumulate(basis, -1.0, at_end)
    transform(work.increments, work.basis, work.last_increments)


@jit
def _newton(system: Any, work: Work, clock: Any, tableau: Any) -> bool:
    """Solve for the increments by the simplified Newton method, and say whether it converged."""
    shape, residuals, h, previous = work.shape, work.residuals, clock.h, math.inf
    unknowns = shape.block_size * shape.blocks + shape.scalars
    for iteration in range(1, MOST_ITERATIONS + 1):
        clock.iterations = iteration
        # Without a guess, the first iterate knows neither the Jacobian nor the solution's size.
        blind = iteration == 1 and clock.last_h == 0
        transform(residuals, tableau.slopes, work.increments)
        for i in range(STAGES):
            t = clock.t + tableau.nodes[i] * h
            assign(work.point, 1.0, work.y)
            accumulate(work.point, 1.0, work.increments[i])
            _evaluate(system, work, t)
            accumulate(residuals[i], -h, work.slope)
            # Linearising in mid-step halves how far the Jacobian is from any stage's own.
            if i == PAIRS:
                is_stale = iteration == 1 or (iteration == 2 and clock.last_h == 0)
                _take_stock(system, work, tableau, t, h, is_stale)

        transform(residuals, tableau.to_parts, residuals)
        solve(work, tableau.eigenvalues[:PAIRS])
        transform(residuals, tableau.from_parts, residuals)
        change = 0.0
        for i in range(STAGES):
            size = absolute_dot(work.weights, residuals[i])
            change = size if not size <= change else change
            accumulate(work.increments[i, :unknowns], -1.0, residuals[i])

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
        setup(system, work, t, h, tableau.eigenvalues)
    weigh(work, h)


@jit
def _estimate_error(system: Any, work: Work, clock: Any, tableau: Any, read_inside: bool) -> float:
    """The error of the dense output, in units of the tolerance.

    The polynomial's defect δ between the nodes, passed through (μ − hJ)⁻¹, gives about ∫δ in slow
    modes and the interpolation error in stiff ones. The defect at the start sees a jump that comes
    before the first node.
    """
    defects, rise = work.residuals[:2], 1.0
    transform(defects, tableau.check_slopes, work.increments)
    for i, theta in enumerate(tableau.checks):
        move_to(work, clock, theta)
        _evaluate(system, work, clock.t + theta * clock.h)
        accumulate(defects[i], -clock.h, work.slope)
        rise = (abs(work.values[0]) + TINY) / rise
    assign(defects[0], 1 / START_DEFECT, defects[0])
    solve(work, tableau.eigenvalues[:1])
    error = math.hypot(error_size(work, defects[0]), error_size(work, defects[1]))
    error /= work.tolerances.step
    # The weights are those of mid-step, but a curve that rises from 0 is far smaller before it.
    return error * max(rise, 1.0) if read_inside else error
