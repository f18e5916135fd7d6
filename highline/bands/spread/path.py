"""The mean path of the state, which the solver finds, on a grid that resolves it."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from highline.bands.spread.system import System
from highline.base.arrays import Floats
from highline.base.errors import SolverError
from highline.solver.assembly import Assembly
from highline.solver.driver import Accuracy, Solve
from highline.solver.quadratures import in_whole_packs
from highline.solver.request import DISTANCE, EXCESS, RATE, Request

TOLERANCE, MOST_STEPS = 1e-6, 2000
# The grid has about this many points in each of the solver's steps, and at most this gap in log t.
POINTS_A_STEP, WIDEST_GAP = 5.0, 0.2
# The path ends far past underflow, before rounding adds up over the e-folds, or at this growth.
LAST_LOG_SCALE, BLOWN_UP = -1e4, 1e30


class Path(NamedTuple):
    """Past its last time, it has blown up, or nothing changes."""

    t: Floats
    states: Floats  # as the rule sees them
    scales: Floats  # what each state is stored over: a power of the path's size
    log_scale: Floats  # of that size, so that no error adds up over the e-folds of a decay
    blew_up: bool


def path_through(system: System, anchors: Floats) -> Path:
    """The anchors and both sides of each break, with points between them where they are sparse."""
    (ends, *_, blew_up), step_time = _path(system, np.zeros(0)), system.step_time
    sides = np.outer(system.timetable.breaks, [1 - 1e-12, 1 + 1e-12]).ravel()
    fixed = np.unique(np.minimum(np.r_[0.0, sides, anchors, ends[-1]], ends[-1]))
    logs = np.log1p(ends / step_time)
    needed = np.r_[0, np.cumsum(np.maximum(POINTS_A_STEP, np.diff(logs) / WIDEST_GAP))]
    marks = np.interp(np.log1p(fixed / step_time), logs, needed)
    between = [np.linspace(a, b, round(b - a) + 1)[1:-1] for a, b in itertools.pairwise(marks)]
    free = step_time * np.expm1(np.interp(np.hstack(between), needed, logs))
    return _path(system, np.union1d(fixed, free))._replace(blew_up=blew_up)


def bisected(system: System, path: Path) -> Path:
    """The same path, with one more point between any two."""
    return _path(system, np.union1d(path.t, (path.t[1:] + path.t[:-1]) / 2))


def log_values(system: System, t: Floats) -> Floats:
    """The logarithms of the `REPORTED` quantities, with a row for each time."""
    times, index = np.unique(t, return_inverse=True)
    solve = _solve(system, times)
    while solve.running:
        solve.advance()
    excess, rate, distance = solve.table[[EXCESS, RATE, DISTANCE]][:, index]
    return np.log([system.loss.minimum + excess, excess, rate, distance]).T


def _solve(system: System, times: Floats) -> Solve:
    request = Request(system.training, system.rule, system.reads, times, 0.0, TOLERANCE, False, {})
    modes = in_whole_packs(system.modes)
    return Solve(Assembly(request, system.loss), modes, 1.0, Accuracy(TOLERANCE))


def _path(system: System, grid: Floats) -> Path:
    """At the times of the `grid`, or else at the ends of the solver's own steps."""
    solve = _solve(system, grid[-1:] if len(grid) else np.array([system.horizon]))
    # The places of E², E·X* and P² in the triangle of (E, X*), or of (E, P, X*).
    rows = np.array([0, 2, 3] if 2 in system.rows else [0, 1])[list(system.rows)]
    places = len(solve.modes.nodes) * rows[:, None] + np.arange(len(system.nodes))
    floor, points = system.loss.noise_variance + (not system.loss.least_squares), []
    for t, y, peak in solve.steps(grid.tolist()):
        if solve.failure or solve.attempts > MOST_STEPS + len(grid):
            raise SolverError(f"the rate is too rough at t = {t:.6g}", t)
        if t in grid or not len(grid):
            ell, *memory = y[-1 - system.rule.memory_size :]  # The moments are stored over e^ℓ.
            size = y[places[0]].sum() + floor or 1.0
            scales = np.exp(max(ell, solve.system.steering.least_log_scale) * system.powers)
            state, log_scale = np.r_[y[places].ravel(), peak, memory], ell + np.log(size)
            points.append((t, state * scales, scales * size**system.powers, log_scale))
            if not LAST_LOG_SCALE < (growth := log_scale - points[0][-1]) < math.log(BLOWN_UP):
                break
    times, states, scales, log_scales = map(np.array, zip(*points, strict=True))
    blew_up = growth >= math.log(BLOWN_UP) or solve.diverged_at < math.inf
    return Path(times, states, scales, log_scales, blew_up)
