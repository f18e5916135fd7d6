"""Real steps on least squares, at a rate that is known in advance.

No rule needs to see the state, and only X's own step changes with the rate. So one short loop
applies the equations of `moments.py`, step by step, on a Gauss rule of a few dozen nodes. There is
no tolerance to choose, and the only error is that of the rule, which a second rule shows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.timetable import BATCH_SIZE, FACTOR
from highline.algorithms.updates.base import Instant, stack_of, step_matrix
from highline.base import errors
from highline.base.arrays import Floats
from highline.jit.decorators import inlined, kernel
from highline.jit.packs import LANES, load, local_matrix, total
from highline.models.least_squares import is_least_squares
from highline.numerics.memory import isolated
from highline.numerics.ode.rows import dot, flush
from highline.problem.modes import EIGEN, SIGNAL, Modes
from highline.solver import request as solver
from highline.solver.moments import (
    FLUSH_STEPS,
    Moments,
    add_changes_of_size,
    first_moments,
    moments_on,
    set_step,
)
from highline.solver.quadratures import (
    MOST_SINGLE_STEPS,
    STEEP_FALL,
    agree,
    frozen_distance,
    gauss_resolutions,
    in_whole_packs,
    is_above_rounding,
    modes_of,
)
from highline.solver.request import EXCESS, RATE, VARIANCE, Answer, Request, Solution

# A risk below this needs the moving scale of the general path.
LEAST_VARIANCE = 1e-250


class Steps(NamedTuple):
    timetable: Floats  # with γ as its factor
    slopes: Floats  # the updates' (M, −b)
    unit_slopes: Floats  # its first row at γ = 1
    positions: Floats
    h: float
    noise_variance: float


def can_recur(request: Request) -> bool:
    training, rule = request.training, request.rule
    if not (request.step_time and request.times[-1] <= MOST_SINGLE_STEPS) or request.observes:
        return False
    if request.statistics or not is_least_squares(training.problem.loss):
        return False
    if request.reads or rule.memory_size or rule.watch or not training.is_plain:
        return False
    changing = "t", "rate", "momentum"
    is_steady = all(u._names_in("_matrices").isdisjoint(changing) for u in training.updates)
    return is_steady and stack_of(training.updates).start.tolist() in ([1], [1, 0])


def solve_by_recursion(request: Request) -> Answer | None:
    """The answer on the first two rules that agree, or `None` if this path cannot give one."""
    training, earlier = request.training, None
    rate = training.rule._core().rate(None, None)  # type: ignore[arg-type]
    if not 0 <= rate < math.inf:
        return None
    timetable = training.timetable.rows_between(0, int(request.times[-1]))
    timetable[FACTOR] *= rate
    for resolution in gauss_resolutions(request)[not request.confirms :]:
        modes = modes_of(request, resolution)
        if (solution := _solution_on(request, modes, timetable)) is None:
            return None
        if not is_above_rounding(request, resolution.size, modes, solution.table):
            return None
        solution.table[RATE] += rate
        _, first, _, b22 = modes.weights.sum(axis=1).tolist()
        is_trusted = not request.confirms and solution.table[VARIANCE].min() >= STEEP_FALL * first
        ends_alike = earlier and earlier.steps == solution.steps
        if is_trusted or (earlier and ends_alike and agree(solution, earlier, b22, request.rtol)):
            return Answer(solution, len(modes.nodes), b22, training.problem._noise_variance() / 2)
        earlier = solution
    return None


def _solution_on(request: Request, modes: Modes, timetable: Floats) -> Solution | None:
    training, h, (nodes, weights, _) = request.training, request.step_time, in_whole_packs(modes)
    updates, batch = training.updates, float(training.batch_size)
    stack, noise_variance = stack_of(updates), training.problem._noise_variance()
    k, table = len(stack.start), np.empty((solver.STATISTICS, len(request.times)))
    is_homogeneous = all(update._homogeneous for update in updates)
    constants = weights[len(weights) if is_homogeneous else SIGNAL :]
    slopes = step_matrix(updates, Instant(0.0, h, 1.0, batch, math.nan))
    steps, variance = _recur(
        moments_on(nodes, nodes * weights[EIGEN], constants, stack.query, k + 1, np.zeros(k, bool)),
        isolated(first_moments(tuple(stack.start.tolist())) @ weights),
        Steps(timetable, slopes, slopes[0].copy(), stack.start, h, noise_variance),
        request.times,
        1 / nodes,
        table,
    )
    if not variance >= LEAST_VARIANCE:
        return None
    table[solver.DISTANCE] += frozen_distance(modes)
    status = solver.DIVERGED if variance > 2 * errors.DIVERGED else solver.FINISHED
    if status == solver.DIVERGED:
        table[:, request.times >= steps] = math.inf
    return Solution(table, status, request.time_of(steps), steps)


@kernel
def _recur(
    moments: Moments, y: Floats, steps: Steps, times: Floats, inverses: Floats, table: Floats
) -> tuple[int, float]:
    """Fill `table`. Return how many steps were taken, and the last E (x − x*)²."""
    k, inner, done = len(moments.query), moments.matrices.shape[2], 0
    one, two, three = np.int64(1), np.int64(2), np.int64(3)  # as in `add_changes`
    for column in range(len(times)):
        task = moments, y, steps, done, int(times[column])
        if (k, inner) == (1, 1):
            done = _take_steps(task, one, one)
        elif (k, inner) == (1, 2):
            done = _take_steps(task, one, two)
        elif (k, inner) == (2, 2):
            done = _take_steps(task, two, two)
        else:
            done = _take_steps(task, two, three)
        table[VARIANCE, column], table[solver.CROSS, column] = _sum_of(y[0]), _sum_of(y[k])
        table[EXCESS, column], table[RATE, column] = table[VARIANCE, column] / 2, 0.0
        table[solver.DISTANCE, column] = dot(inverses, y[0])
    return done, _sum_of(y[0])


@inlined
def _take_steps(task: Any, k: Any, inner: Any) -> int:
    """Go on to the step `end`, unless the risk leaves the range that this loop can follow."""
    moments, y, steps, done, end = task
    local = local_matrix(3), local_matrix(3), local_matrix(3)
    rates, sizes, per_step = steps.timetable[FACTOR], steps.timetable[BATCH_SIZE], 1 / steps.h
    while done < end:
        variance = _sum_of(y[0])
        if not LEAST_VARIANCE <= variance <= 2 * errors.DIVERGED:
            break
        if not done or rates[done] != rates[done - 1]:
            for c in range(k + 1):
                steps.slopes[0, c] = rates[done] * steps.unit_slopes[c]
            set_step(moments, steps.slopes, steps.positions, (1.0, 0.0), steps.h, (k, k, inner))
        per_batch = 1 / sizes[done]
        noise = (variance + steps.noise_variance) * (per_step * per_batch), per_batch
        step = moments, y, y, noise, np.bool_(True), np.int64(0), np.bool_(False)
        add_changes_of_size(step, k, inner, k + 1, local)
        done += 1
        if done % FLUSH_STEPS == 0:
            for row in y:
                flush(row)
    return int(done)


@inlined
def _sum_of(row: Floats) -> float:
    sums = load(row, 0)
    for j in range(LANES, len(row), LANES):
        sums += load(row, j)
    return float(total(sums))
