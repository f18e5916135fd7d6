"""Real steps on least squares, at a rate that is known in advance.

No rule needs to see the state. So one short loop applies the equations of `moments.py`, step by
step, on a Gauss rule of a few dozen nodes. There is no tolerance to choose, and the only error is
that of the rule, which a second rule shows.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.base import Quantities
from highline.algorithms.rules.timetable import BATCH_SIZE, FACTOR, MOMENTUM
from highline.algorithms.updates.base import (
    Coefficients,
    Instant,
    Stack,
    coefficients_for,
    factor_among,
    stack_of,
    step_matrix,
)
from highline.algorithms.updates.compiled import Chain, compile_chain, fill_slopes
from highline.base import errors
from highline.base.arrays import Floats
from highline.jit.decorators import generic, inlined, kernel
from highline.jit.packs import LANES, load, local_matrix, total
from highline.models.least_squares import is_least_squares
from highline.numerics.memory import isolated
from highline.numerics.ode.rows import dot, flush
from highline.problem.modes import EIGEN, SIGNAL, Modes
from highline.solver import request as solver
from highline.solver.gains import Coordinatewise, advance_memory, coordinatewise_on, set_gains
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
# A step with gains costs more, so the strides of the general path are faster from this many on.
MOST_GAINED_STEPS = 15_000


class Steps(NamedTuple):
    timetable: Floats  # with γ as its factor
    positions: Floats
    h: float
    noise_variance: float


class Steady(NamedTuple):
    """Linear updates, of which only X's own step changes, in proportion to the rate."""

    slopes: Floats  # their (M, −b)
    unit_slopes: Floats  # its first row at γ = 1

    @inlined
    def prepare(self, task: Any, done: int, _noise: Any, k: Any, inner: Any) -> bool:
        """Set the coefficients of the next step, and say whether it has gains."""
        (moments, _, steps), rates = task, task[2].timetable[FACTOR]
        if not done or rates[done] != rates[done - 1]:
            for c in range(k + 1):
                self.slopes[0, c] = rates[done] * self.unit_slopes[c]
            set_step(moments, self.slopes, steps.positions, (1.0, 0.0), steps.h, (k, k, inner))
        return False


class Gained(NamedTuple):
    """Updates that end with a coordinate-wise one. They are asked at every step."""

    matrices: Chain
    rows: Coefficients
    nodes: Coordinatewise
    memory: Floats

    @inlined
    def prepare(self, task: Any, done: int, noise: Any, k: Any, inner: Any) -> bool:
        (moments, y, steps), at, h = task, task[2].timetable[:, done], task[2].h
        now = Instant(done * h, h, at[FACTOR], at[BATCH_SIZE], noise[0], at[MOMENTUM])
        fill_slopes(self.matrices, now, self.rows)
        set_step(moments, self.rows.slopes, steps.positions, (1.0, 0.0), h, (k + 2, k, inner))
        set_gains(moments, self.nodes, now, noise, y, self.memory)
        advance_memory(self.nodes, h, self.memory)
        return True


@generic
def prepare(updates: Steady | Gained, task: Any, done: int, noise: Any, k: Any, inner: Any) -> bool:
    raise NotImplementedError


def can_recur(request: Request) -> bool:
    training, rule, updates = request.training, request.rule, request.training.updates
    if not (request.step_time and request.times[-1] <= MOST_SINGLE_STEPS):
        return False
    if request.statistics or not is_least_squares(training.problem.loss):
        return False
    if request.reads or rule.memory_size or rule.watch or factor_among(updates):
        return False
    if stack_of(updates).start.tolist() not in ([1], [1, 0]):
        return False
    if not training.is_plain:
        return request.setting.diagonal is None and request.times[-1] <= MOST_GAINED_STEPS
    return all(u._names_in("_matrices").isdisjoint(("t", "rate", "momentum")) for u in updates)


def solve_by_recursion(request: Request) -> Answer | None:
    """The answer on the first two rules that agree, or `None` if this path cannot give one."""
    training, earlier, coarser = request.training, None, np.zeros(0)
    rate = training.rule._core().rate(None, None)  # type: ignore[arg-type]
    if not 0 <= rate < math.inf:
        return None
    timetable = training.timetable.rows_between(0, int(request.times[-1]))
    timetable[FACTOR] *= rate
    for resolution in gauss_resolutions(request)[not request.confirms :]:
        modes = modes_of(request, resolution)
        # A list that keeps its own atoms needs no second solve.
        is_same = np.array_equal(modes.nodes, coarser)
        if (solution := earlier if is_same else _solution_on(request, modes, timetable)) is None:
            return None
        if not is_above_rounding(request, resolution.size, modes, solution.table):
            return None
        _, first, _, b22 = modes.weights.sum(axis=1).tolist()
        is_trusted = not request.confirms and solution.table[VARIANCE].min() >= STEEP_FALL * first
        ends_alike = earlier and earlier.steps == solution.steps
        if is_trusted or (earlier and ends_alike and agree(solution, earlier, b22, request.rtol)):
            solution.table[RATE] += rate
            minimum = training.problem._noise_variance() / 2
            if request.observes:
                solution = _observing(solution, minimum, training.batch_size)
            return Answer(solution, len(modes.nodes), b22, minimum)
        earlier, coarser = solution, modes.nodes
    return None


def _observing(solution: Solution, minimum: float, batch_size: int) -> Solution:
    """The rule reads nothing, so only the loss's own averages are formed."""
    risk = minimum + solution.table[EXCESS]
    seen = {"risk": risk, "curvature": 1.0, "squared_slope": 2 * risk / batch_size}
    observed = np.full((len(risk), len(Quantities._fields)), np.nan)
    for name, values in seen.items():
        observed[:, Quantities._fields.index(name)] = values
    return solution._replace(observed=observed)


def _updates_on(request: Request, modes: Modes, stack: Stack) -> Steady | Gained:
    training, updates = request.training, request.training.updates
    if training.is_plain:
        now = Instant(0.0, request.step_time, 1.0, float(training.batch_size), math.nan)
        slopes = step_matrix(updates, now)
        return Steady(slopes, slopes[0].copy())
    rows, nodes = coefficients_for(stack, with_gains=True), coordinatewise_on(request, modes, stack)
    return Gained(compile_chain(updates, stack, "_matrices", rows), rows, nodes, 0 * nodes.change)


def _solution_on(request: Request, modes: Modes, timetable: Floats) -> Solution | None:
    training, (nodes, weights, _) = request.training, (packed := in_whole_packs(modes))
    stack, noise_variance = stack_of(training.updates), training.problem._noise_variance()
    k, table = len(stack.start), np.empty((solver.STATISTICS, len(request.times)))
    is_homogeneous = all(update._homogeneous for update in training.updates)
    constants, gained = weights[len(weights) if is_homogeneous else SIGNAL :], np.zeros(k, bool)
    gained[0] = not training.is_plain
    steps, variance = _recur(
        _updates_on(request, packed, stack),
        moments_on(nodes, nodes * weights[EIGEN], constants, stack.query, k + 1, gained),
        isolated(first_moments(tuple(stack.start.tolist())) @ weights),
        Steps(timetable, stack.start, request.step_time, noise_variance),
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
    updates: Steady | Gained,
    moments: Moments,
    y: Floats,
    steps: Steps,
    times: Floats,
    inverses: Floats,
    table: Floats,
) -> tuple[int, float]:
    """Fill `table`. Return how many steps were taken, and the last E (x − x*)²."""
    k, inner, done = len(moments.query), moments.matrices.shape[2], 0
    one, two, three = np.int64(1), np.int64(2), np.int64(3)  # as in `add_changes`
    for column in range(len(times)):
        task = updates, moments, y, steps, done, int(times[column])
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
    updates, moments, y, steps, done, end = task
    local = local_matrix(3), local_matrix(3), local_matrix(3)
    sizes, per_step = steps.timetable[BATCH_SIZE], 1 / steps.h
    while done < end:
        variance = _sum_of(y[0])
        if not LEAST_VARIANCE <= variance <= 2 * errors.DIVERGED:
            break
        per_batch, squared_slope = 1 / sizes[done], variance + steps.noise_variance
        noise = squared_slope * per_batch, per_batch
        has_gains = prepare(updates, (moments, y, steps), done, noise, k, inner)
        noise = squared_slope * (per_step * per_batch), per_batch
        step = moments, y, y, noise, np.bool_(True), np.int64(0), np.bool_(has_gains)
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
