"""The mean path of the state.

`predict` solves the same equations, but does not keep the modes or the rule's memory. Where X
converges exponentially, the modes are stored divided by powers of e^ℓ, and ℓ is steered after
log E², so that a long decay takes few steps.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from highline.bands.spread.system import DECAY, NEW_PEAK, OLD_PEAK, RISE, VARIANCE, System
from highline.base.arrays import Floats
from highline.base.errors import SolverError

RTOL, NUDGE = 1e-3, 1e-7
# ℓ′ is this many times the slowest mode's rate of decay, times the logarithm of the stored E².
STEERING = 10.0
# Rules see no smaller ℓ, so that a rate such as Polyak's does not become 0/0.
LEAST_LOG_SCALE = math.log(1e-200)
# The path ends far past underflow, before rounding adds up over the e-folds, or at this growth.
LAST_LOG_SCALE, BLOWN_UP = -1e4, 1e30
# Where the rate depends on t, there are at least this many steps, so that a pulse is not missed.
TIMED_STEPS = 32
MOST_EVALUATIONS = 20_000


class Points(NamedTuple):
    """The path at some times."""

    t: Floats
    states: Floats  # as the rule sees them
    scales: Floats  # what each state is stored over
    log_scale: Floats  # ℓ


class Path:
    """The solution up to `horizon`. Past `times[-1]` it has blown up, or nothing changes."""

    def __init__(self, system: System, horizon: float) -> None:
        from scipy.integrate import OdeSolution, Radau

        self.system, self._evaluations = system, 0
        variance, optimum = system.inputs(system.start)[VARIANCE], np.zeros(1)
        decays = variance > 0 and system.loss.exact_fit_curvature
        self._steering = STEERING * system.nodes.min() if decays else 0.0
        first = math.log(variance + system.averages(optimum, optimum)[-1, 0] or 1.0)
        self._least = min(LEAST_LOG_SCALE, first)
        y = np.r_[system.start * np.exp(-system.powers * first), first]
        timed = system.timetable or "t" in system.reads
        options = {"rtol": RTOL, "vectorized": True, "jac": self._jacobian}
        options["max_step"] = horizon / TIMED_STEPS if timed else math.inf

        times, pieces, self.blew_up = [0.0], [], False
        self._peaks = [self._peak(0.0, y, -math.inf)]
        breaks = [t for t in system.timetable.breaks if 0 < t < horizon]
        for start, end in itertools.pairwise([0.0, *breaks, horizon]):
            # Each stretch reads the schedule on its own side of a break.
            self._within = start * (1 + 1e-13), end * (1 - 1e-13)
            first_step = min(end - start, max(1e-2 * system.step_time, 1e-3 * start))
            solver = Radau(self._slopes, start, y, end, first_step=first_step, **options)
            while solver.status == "running" and y[-1] > LAST_LOG_SCALE and not self.blew_up:
                solver.atol = RTOL / 10 * self._sizes(y)
                if solver.step() or self._evaluations > MOST_EVALUATIONS:
                    raise SolverError(f"the rate is too rough at t = {solver.t:.6g}", solver.t)
                y = solver.y
                times.append(solver.t)
                pieces.append(solver.dense_output())
                self._peaks.append(self._peak(solver.t, y, self._peaks[-1]))
                growth = np.log(system.sums[VARIANCE] @ y[:-1]) + y[-1] - first
                self.blew_up = growth > math.log(BLOWN_UP)
        self.times, self._solution = np.array(times), OdeSolution(times, pieces)

    def at(self, t: Floats) -> Points:
        peaks = np.array(self._peaks)[np.maximum(np.searchsorted(self.times, t) - 1, 0)]
        return self._points(t, self._solution(np.minimum(t, self.times[-1])), peaks)

    def _points(self, t: Floats, y: Floats, peaks: Floats | float) -> Points:
        scales = np.exp(np.maximum(y[-1], self._least)[:, None] * self.system.powers)
        states = y[:-1].T * scales
        states[:, self.system.first_scalar] = peaks
        return Points(t, states, scales, y[-1])

    def _peak(self, t: float, y: Floats, peak: float) -> float:
        """The running maximum, which is brought up to date between steps."""
        if not self.system.rule.watch:
            return 0.0
        points = self._points(np.array([t]), y[:, None], 0.0)
        inputs = self.system.inputs(points.states)
        inputs[:, OLD_PEAK] = peak
        return float(self.system.respond(points.t, inputs[:, None]).values[0, 0, NEW_PEAK])

    def _slopes(self, t: float, y: Floats) -> Floats:
        system, self._evaluations = self.system, self._evaluations + 1
        times = np.array([min(max(t, self._within[0]), self._within[1])])
        points = self._points(times, y, self._peaks[-1])
        values = system.respond(times, system.inputs(points.states)[None]).values[0]
        values[:, RISE] = 0.0
        slopes = (system.terms(points.states) * values.T[DECAY:, None]).sum(axis=0)
        growth = self._steering * values[:, DECAY]
        if self._steering:
            growth = growth * np.log(system.sums[VARIANCE] @ y[:-1])
        stored = slopes / points.scales.T - system.powers[:, None] * growth * y[:-1]
        return np.concatenate([stored, growth[None]])

    def _jacobian(self, t: float, y: Floats) -> Floats:
        nudges = NUDGE * self._sizes(y)
        slopes = self._slopes(t, np.c_[y, y[:, None] + np.diag(nudges)])
        return np.asarray((slopes[:, 1:] - slopes[:, :1]) / nudges)

    def _sizes(self, y: Floats) -> Floats:
        """The least change in each state that would double one of the sums that it is in."""
        rows = self.system.sums[self.system.varying]
        totals = (rows @ np.abs(y[:-1]))[:, None]
        sizes = np.where(rows * totals > 0, totals / rows, np.inf).min(axis=0)
        return np.append(np.where(sizes < np.inf, sizes, NUDGE), 1.0)
