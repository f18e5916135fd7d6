"""The mean path of the state, which the solver finds, on a grid that resolves it."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from highline.bands.spread.system import PLACES, System
from highline.base.arrays import Floats
from highline.base.errors import SolverError
from highline.solver.assembly import Assembly
from highline.solver.driver import Accuracy, Solve
from highline.solver.eliminated.solve import can_eliminate, prepare_cases, whole_states
from highline.solver.quadratures import in_whole_packs
from highline.solver.request import DISTANCE, DIVERGED, EXCESS, FINISHED, LEAST_SEEN, RATE, Request

TOLERANCE, MOST_STEPS = 1e-6, 2000
# The grid has about this many points in each of the solver's steps, and at most this gap in log t.
POINTS_A_STEP, WIDEST_GAP = 5.0, 0.2
# It is even in t up to this share of the first anchor, or of the solver's first step.
EVEN_SHARE = 0.25
# The path ends far past underflow, before rounding adds up over the e-folds, or at this growth.
LAST_LOG_SCALE, BLOWN_UP = -1e4, 1e30

# t, the solver's steps so far, its ℓ, and the state as it stores it: the moments are over e^ℓ.
Point = tuple[float, float, float, Floats]


class Path(NamedTuple):
    """Past its last time, it has blown up, or nothing changes."""

    t: Floats
    steps: Floats  # of the solver, so far
    states: Floats  # as the rule sees them
    scales: Floats  # what each state is stored over: a power of the path's size
    log_scale: Floats  # of that size, so that no error adds up over the e-folds of a decay


def path_through(system: System, anchors: Floats) -> tuple[Path, bool]:
    """The path, and whether it blows up.

    Its grid has the anchors and both sides of each break, and more points where those are sparse.
    """
    ends, steps, _, _, log_scale = path_at(system, np.zeros(0))
    sides = np.outer(system.timetable.breaks, [1 - 1e-12, 1 + 1e-12]).ravel()
    fixed = np.unique(np.minimum(np.r_[0.0, sides, anchors, ends[-1]], ends[-1]))
    first = fixed[1:].min(initial=np.interp(1.0, steps, ends))
    unit = max(EVEN_SHARE * first, system.step_time)
    logs = np.log1p(ends / unit)
    counts = np.maximum(POINTS_A_STEP * np.diff(steps), np.diff(logs) / WIDEST_GAP)
    needed = np.r_[0, counts].cumsum()
    marks = np.interp(np.log1p(fixed / unit), logs, needed)
    between = [np.linspace(a, b, round(b - a) + 1)[1:-1] for a, b in itertools.pairwise(marks)]
    free = unit * np.expm1(np.interp(np.hstack(between), needed, logs))
    growth = log_scale[-1] - log_scale[0]
    stalled = ends[-1] < system.horizon and growth > LAST_LOG_SCALE
    blew_up = stalled or growth >= math.log(BLOWN_UP)
    return path_at(system, np.union1d(fixed, free)), bool(blew_up)


def log_values(system: System, t: Floats) -> Floats:
    """The logarithms of the `REPORTED` quantities, with a row for each time."""
    times, index = np.unique(t, return_inverse=True)
    request, table = _request(system, times), None
    if can_eliminate(request):
        (fast,), (ending,) = prepare_cases(request, [system.modes], 1)()
        table = fast if ending["status"] in (FINISHED, DIVERGED) else None
    if table is None:
        table = (solve := _general_solve(system, times)).table
        while solve.running:
            solve.advance()
    excess, rate, distance = table[[EXCESS, RATE, DISTANCE]][:, index]
    return np.log([system.loss.minimum + excess, excess, rate, distance]).T


def path_at(system: System, grid: Floats) -> Path:
    """At the times of the `grid`, or else at enough times to show where the solver's steps lie."""
    errors, points = system.rows[0], []
    floor = system.loss.noise_variance + (not system.loss.least_squares)
    least = min(np.log(LEAST_SEEN / system.start[errors].sum()), 0.0)
    for t, steps, ell, state in _by_fast_path(system, grid) or _by_general_path(system, grid):
        size, scales = state[errors].sum() + floor or 1.0, np.exp(max(ell, least) * system.powers)
        points.append((t, steps, state * scales, scales * size**system.powers, ell + np.log(size)))
        if not LAST_LOG_SCALE < points[-1][-1] - points[0][-1] < math.log(BLOWN_UP):
            break
    return Path(*map(np.array, zip(*points, strict=True)))


def _by_fast_path(system: System, grid: Floats) -> list[Point] | None:
    if not len(grid):
        logs = np.arange(0, math.log1p(system.horizon / system.step_time), WIDEST_GAP)
        grid = np.union1d(system.step_time * np.expm1(logs), system.horizon)
    request, modes = _request(system, grid), in_whole_packs(system.modes)
    rows = whole_states(request, modes) if can_eliminate(request) else None
    if rows is None or rows[-1, -1] > MOST_STEPS:
        return None
    errors, memory = rows[:, : len(system.nodes)], rows[:, len(modes.nodes) : -2]
    states = np.c_[errors, np.zeros(len(rows)), memory]  # It serves no rule with a maximum.
    return list(zip(grid, rows[:, -1], rows[:, -2], states, strict=False))


def _by_general_path(system: System, grid: Floats) -> Iterator[Point]:
    solve = _general_solve(system, grid[-1:] if len(grid) else np.array([system.horizon]))
    # Without P, the solver's triangle is that of (E, X*).
    rows = (PLACES if 2 in system.rows else np.arange(2))[list(system.rows)]
    places = len(solve.modes.nodes) * rows[:, None] + np.arange(len(system.nodes))
    for steps, (t, y, peak) in enumerate(solve.steps(grid.tolist())):
        if solve.failure or solve.attempts > MOST_STEPS + len(grid):
            raise SolverError(f"the rate is too rough at t = {t:.6g}", t)
        if t in grid or not len(grid):
            ell, *memory = y[-1 - system.rule.memory_size :]
            yield t, steps, ell, np.r_[y[places].ravel(), peak, memory]


def _general_solve(system: System, times: Floats) -> Solve:
    assembly = Assembly(_request(system, times), system.loss)
    return Solve(assembly, in_whole_packs(system.modes), 1.0, Accuracy(TOLERANCE))


def _request(system: System, times: Floats) -> Request:
    return Request(system.training, system.rule, system.reads, times, 0.0, TOLERANCE, False, {})
