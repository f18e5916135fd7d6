"""The backward-Euler substep, solved from gradients alone.

The new point y minimises ‖y − x‖²/2 + h·f_i(y), whose gradient is the residual y − x + h∇f_i(y).
Nonlinear conjugate gradients (Polak–Ribière, restarted when not a descent) find it. On a quadratic
the first secant of each line search is exact, so one row of least squares takes one iteration.
"""

import math

from highline.base.errors import SolverError
from highline.jit.decorators import jit
from highline.minibatch.loop import Run, batch_gradient
from highline.minibatch.optimisers import Optimiser
from highline.minibatch.twins import assign, coordinates, dot

# The solve ends when the residual, or a move along it, is this small beside x and y.
TOLERANCE = 1e-14
# But above this, the residual may be a soft direction's, which stiff ones keep from moving. Then a
# move of any length counts, if its slope shrinks. Rounding alone would not let that happen.
LARGE_RESIDUAL = 1e-8
# Where no move helps, a kink is told from rounding at this distance, times ‖y‖ if that is above 1.
PROBE = 1e-5
MOST_ITERATIONS = 2000
# A line search ends when the slope has shrunk by this factor.
SLOPE_SHRINK = 1e-3
MOST_TRIALS = 200
# The rows of the scratch space: x, the direction, the last two residuals, and the line's origin.
START, DIRECTION, RESIDUAL, PREVIOUS, ORIGIN = range(5)


@jit
def implicit_step(run: Run, i: int, count: float) -> None:
    y, x, direction = run.state[0], run.work[START], run.work[DIRECTION]
    residual, previous = run.work[RESIDUAL], run.work[PREVIOUS]
    assign(x, y)
    direction[:] = 0.0
    _move(run, i, 0.0)
    size, conjugacy = dot(residual, residual), 0.0
    for _ in range(MOST_ITERATIONS):
        floor = TOLERANCE**2 * (dot(x, x) + dot(y, y))
        if size <= floor:
            return
        if not math.isfinite(size):
            y[0] = math.nan
            return
        if conjugacy * dot(direction, residual) >= size / 2:
            conjugacy = 0.0
        for j in coordinates(x):
            direction[j] = conjugacy * direction[j] - residual[j]
            previous[j] = residual[j]
        moved = _line_search(run, i, floor)
        last, size = size, dot(residual, residual)
        if not moved and conjugacy == 0 and math.isfinite(size):
            if _is_jammed(run, i):
                break
            return
        conjugacy = max(0.0, (size - dot(residual, previous)) / last) if moved else 0.0
    raise SolverError(
        "the implicit substep could not be solved; it needs a smooth float64 gradient, and a "
        "smaller step or columns of like size make it easier"
    )


@jit
def _line_search(run: Run, i: int, floor: float) -> bool:
    """Move y to where the slope along the direction vanishes. Return whether it went anywhere."""
    direction, residual = run.work[DIRECTION], run.work[RESIDUAL]
    assign(run.work[ORIGIN], run.state[0])
    start, norm = dot(residual, direction), dot(direction, direction)
    resolution = math.sqrt(floor / norm)
    is_far = dot(residual, residual) > (LARGE_RESIDUAL / TOLERANCE) ** 2 * floor
    # On a convex loss the slope grows at least at the rate `norm`, so this brackets its root.
    low, low_slope, high = 0.0, start, -start / norm
    length, high_slope = high, math.inf
    for trial in range(MOST_TRIALS):
        slope = _move(run, i, length)
        if slope <= 0:
            low, low_slope = length, slope
        else:
            high, high_slope = length, slope
        if abs(slope) <= -SLOPE_SHRINK * start:
            return is_far or length > resolution
        finest = min(resolution, SLOPE_SHRINK**2 * low) if is_far else resolution
        if high - low <= finest + TOLERANCE * low:
            break
        length = low - low_slope * (high - low) / (high_slope - low_slope)
        # Secants alone crawl on a steep loss, so every other trial halves the bracket's logarithm.
        if trial % 2 == 1 or not length > low:
            length = math.sqrt(max(low, finest / 4, TOLERANCE * high) * high)
    return length > resolution


@jit
def _is_jammed(run: Run, i: int) -> bool:
    """Whether a search that went nowhere was stopped by a kink, short of the solution.

    At a solution, the residuals on either side have a mean that is no larger than their rounding,
    which is far below their smooth change with the distance. One side may hold a further kink.
    """
    y, direction = run.state[0], run.work[DIRECTION]
    residual, mean = run.work[RESIDUAL], run.work[PREVIOUS]
    distance, norm = PROBE * max(math.sqrt(dot(y, y)), 1.0), math.sqrt(dot(direction, direction))
    if norm <= distance:
        return False
    length = distance / norm
    far_before, before = _move(run, i, -10 * length), _move(run, i, -length)
    assign(mean, residual)
    far_after, after = _move(run, i, 10 * length), _move(run, i, length)
    for j in coordinates(y):
        mean[j] = (after * mean[j] - before * residual[j]) / (after - before)
    assign(y, run.work[ORIGIN])
    return math.sqrt(dot(mean, mean)) > min(before - far_before, far_after - after) / norm


@jit
def _move(run: Run, i: int, length: float) -> float:
    """Put y at `length` along the line searched, update its residual, and return the slope."""
    y, x, direction = run.state[0], run.work[START], run.work[DIRECTION]
    residual, origin, (h,) = run.work[RESIDUAL], run.work[ORIGIN], run.tuning
    if length != 0:
        for j in coordinates(x):
            y[j] = origin[j] + length * direction[j]
    batch_gradient(run, i, y, residual)
    for j in coordinates(x):
        residual[j] = y[j] - x[j] + h * residual[j]
    return dot(residual, direction)


class Implicit(Optimiser):
    """The implicit step on a finite sum, x⁺ = x − h∇f_i(x⁺), or stochastic proximal point.

    It is stable at every step on convex losses. For one row a of least squares with residual r, it
    is x⁺ = x − hra/(1 + h‖a‖²). This is the library's own formulation of the splitting view of
    Eisenmann and Stillfjord. An equation that cannot be solved raises `SolverError`, as one
    with a kink often does.

    Attributes:
        step: h.
    """

    _visit = implicit_step
    _cost = 20
