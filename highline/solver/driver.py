"""The Python side of the general path: one solve, which is run a slice at a time."""

import bisect
import functools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from highline.algorithms.rules.base import Quantities
from highline.algorithms.rules.compiled import QUANTITY_COUNT, invalid_rate
from highline.algorithms.rules.timetable import BATCH_SIZE, FACTOR, first_steps
from highline.base import limits
from highline.base.arrays import EPSILON, Floats
from highline.base.errors import SolverError
from highline.jit.callbacks import NO_CALLBACK, Server
from highline.numerics.ode.control import CLOCK
from highline.numerics.ode.system import Work
from highline.numerics.ode.tableau import SHORTEST_STRIDE
from highline.problem.modes import Modes
from highline.solver import factors
from highline.solver.assembly import Assembly, Host
from highline.solver.equations import CROSS, GRADIENT, STATE, VARIANCE, Record
from highline.solver.integration import RECORDS_PER_TURN, collocate, iterate
from highline.solver.quadratures import recentred
from highline.solver.request import (
    DIVERGED,
    LEAST_SEEN,
    LEFT_ORIGIN,
    NEARED_ORIGIN,
    RUNNING,
    STALLED,
    Solution,
)

MOST_ATTEMPTS = 200_000
# A rate that follows an oscillation may be chaotic, so it gets this many attempts times nodes.
MOST_ADAPTIVE_WORK = 2e6
# This many cost so little that they are allowed even where steps may be chasing an alias.
SLIGHT_WORK = 2e5
# Slices start short, so that two solves which disagree are soon stopped, and grow to the second.
FIRST_SLICE_SECONDS, SLICE_SECONDS = 0.005, 0.1
# Rough costs for each unknown, which size the first slice: of a real step, and of an attempt.
STEP_SECONDS, ATTEMPT_SECONDS = 1e-9, 3e-7
# Strides take about as long to get going as this many real steps, times the unknowns.
PLAIN_WORK = 1e6
# A stride costs this many real steps, unless the loss's averages are most of a step.
STRIDE_COST = 512
# The time that a map will need is estimated this often, unless its strides keep up with the steps
# so far, by being the second share of them.
PATIENCE_SECONDS, KEEPING_UP = 10.0, 0.01
# A solve that stalls has blown up if its risk is this large, or this steep in log–log axes.
BLOWN_UP_LOG_RISK = math.log(1e250)
BLOWN_UP_SLOPE = 1e9
IN_THE_SADDLE = (
    "X has fallen so far into the saddle at 0 that the learning rate is 0/0",
    "use less weight decay, or end earlier",
)


class Accuracy(NamedTuple):
    """How one solve steps."""

    tolerance: float  # of a step's dense output
    # If it is not 0, each step is within this share of the time so far, plus the head start.
    longest_share: float = 0.0
    head_start: float = 0.0


class Solve:
    """The equations on one quadrature, at one accuracy.

    Attributes:
        has_collocated: Whether it has any error beyond those of its nodes and of rounding.
        is_exhausted: Whether its `failure` is only that it used up its allowance of steps.
    """

    def __init__(
        self,
        assembly: Assembly,
        modes: Modes,
        reference: float,
        accuracy: Accuracy,
        response: Callable[..., Sequence[float]] | None = None,
    ) -> None:
        self.assembly, self.modes, self.accuracy = assembly, modes, accuracy
        self.first_modes = modes  # `modes` is recentred as X leaves or nears the origin.
        self.settings = reference, accuracy, response
        self._request = request = assembly.request
        times, timetable, self._y = request.times, request.training.timetable, assembly.start(modes)
        self.table = np.full((assembly.table_rows, len(times)), np.inf)
        seen = len(times) * request.observes, QUANTITY_COUNT + request.rule.memory_size
        self.record = Record(times, np.zeros(0, int), self.table, np.full(seen, np.nan))
        self._servers = [
            Server(response, len(factors.Query._fields)),
            Server(timetable.rows_at if timetable else None, 3),
        ]
        self._clocks, self._states = np.zeros(1, CLOCK), np.zeros(1, STATE)
        self._clock, self._state = clock, state = self._clocks[0], self._states[0]
        clock["longest"], clock["longest_share"] = math.inf, accuracy.longest_share
        clock["head_start"] = accuracy.head_start
        state["share"], state["peak"] = -1.0, -math.inf
        state["timetable"] = 1.0, request.training.batch_size, math.nan
        state["batch_varies"] = timetable.varies(BATCH_SIZE)
        if not request.step_time:
            state["earliest"] = 1e-3 * request.rtol * min(times[times > 0].min(initial=1.0), 1.0)
        self._host = Host(accuracy.tolerance, self._servers, self.record, self._states)
        self._assemble(reference)

        # One step with a numerical average can be slow, so start those cautiously.
        is_cheap, size = assembly.is_cheap and not response, len(self._y) + 100
        self._speeds = [
            1 / (cost * size) if is_cheap else 1.0 for cost in (STEP_SECONDS, ATTEMPT_SECONDS)
        ]
        self._seconds, self._started = FIRST_SLICE_SECONDS, time.perf_counter()
        self._taken = self._since = self._longest_stride = 0.0
        self._plain_steps = self._plain_until = 0.0
        if request.step_time:
            clock["shortest_stride"] = STRIDE_COST if is_cheap else SHORTEST_STRIDE
            self._plain_steps = max(PLAIN_WORK // size * is_cheap, 2 * clock["shortest_stride"])
            is_rough = any(update._is_rough for update in request.training.updates)
            self._plain_until = math.inf if is_rough else self._plain_steps
        self.has_collocated = self.is_exhausted = False
        self._entered_saddle: tuple[float, float] | None = None  # the time and the rate
        self.failure: Exception | None = None

    @property
    def running(self) -> bool:
        return bool(self._state["status"] == RUNNING)

    @property
    def reached(self) -> float:
        """In the units of the request's times."""
        return float(self._clock["t"])

    @property
    def diverged_at(self) -> float:
        return self.reached if self._state["status"] == DIVERGED else math.inf

    @property
    def now(self) -> Quantities:
        """What the rule last saw."""
        return Quantities(*self.system.now.tolist())

    @property
    def cancellation(self) -> float:
        """How many times ‖∇R‖² is below its first term, if it is read and may cancel."""
        reads = "squared_risk_gradient" in self._request.reads
        if not reads or self.assembly.loss.least_squares or self.system.steering.speed:
            return 1.0
        term, whole = self.now.curvature**2 * self._sum(GRADIENT), self.now.squared_risk_gradient
        return term / whole if whole else math.inf

    def _sum(self, which: int) -> float:
        row = self.shape.sums[place := self.system.places[which]]
        return float(row @ self._y[self.shape.offsets[place] :][: len(row)])

    @property
    def attempts(self) -> int:
        return int(self._clock["attempts"])

    @property
    def spent(self) -> float:
        """The share that it has used of the most attempts that any solve of its size may have."""
        return self.attempts / (self._affordable_attempts + 100 * len(self._breaks))

    @property
    def _affordable_attempts(self) -> float:
        most = math.inf if self._request.step_time else MOST_ATTEMPTS
        is_adaptive = self._request.reads - {"t"} and self._request.oscillates
        return min(most, MOST_ADAPTIVE_WORK / self.shape.blocks) if is_adaptive else most

    @property
    def _turns(self) -> float:
        return self.attempts + int(self._state["recorded"]) / RECORDS_PER_TURN

    def advance(self) -> None:
        """Go on for about a slice of time."""
        t, end, state = self.reached, float(self._request.times[-1]), self._state
        if self._request.step_time and state["share"] < 0 and t >= self._plain_until:
            self._choose_kind_of_step(t, end)
        is_plain = t < self._plain_until
        count, before = math.ceil(self._seconds * self._speeds[not is_plain]), time.perf_counter()
        if is_plain:
            self._iterate(int(t), int(min(t + count, self._plain_until, end)))
            done = self.reached - t
        else:
            # Whether the allowance suffices must not depend on the length of a slice.
            count, done = int(min(count, self._most_attempts + 1 - self.attempts)), -self._turns
            self._collocate(count, t, end)
            done += self._turns
        speed = max(done, 1) / (time.perf_counter() - before + 1e-6)
        self._speeds[not is_plain] = min(speed, 4 * count / self._seconds, 1e7 if is_plain else 1e5)
        self._seconds = min(1.5 * self._seconds, SLICE_SECONDS)
        self._review(end)

    def steps(self, stops: list[float]) -> Iterator[tuple[float, Floats, float]]:
        """t, the unknowns and the rule's running maximum: at first, and then after each step.

        It serves the limit of large d, in place of `advance`. A step also ends at each of `stops`.
        """
        self._breaks, end = sorted({*self._breaks, *stops}), float(self._request.times[-1])
        self._state["least_square"] = 0.0  # The caller reads moments about one reference.
        last, turns = -1.0, 0
        while self.running:
            self._collocate(turns, self.reached, end)
            self._review(end)
            if self.reached > last or self.failure:
                yield self.reached, self._y, float(self._state["peak"])
            last, turns = self.reached, 1

    def solution(self) -> Solution:
        state, t, steps = (
            self._state,
            self._request.time_of(self.reached),
            int(self._clock["steps"]),
        )
        variance, cross = state["widest"].tolist()
        return Solution(
            self.table,
            int(state["status"]),
            t,
            steps,
            (variance, cross),
            observed=self.record.observed,
        )

    def _assemble(self, reference: float) -> None:
        self.system, self.shape = self.assembly.system(self.modes, reference, self._host)
        self._state["least_square"] = self.assembly.least_square(reference)
        self._work: Work | None = None

    @functools.cached_property
    def _breaks(self) -> list[float]:
        """In the units of the request's times."""
        breaks, d = self._request.training.timetable.breaks, self.system.dimension
        return first_steps(breaks, d) if self._request.step_time else breaks

    def _next_stop(self, t: float, end: float) -> float:
        place = bisect.bisect(self._breaks, t)
        return min(self._breaks[place], end) if place < len(self._breaks) else end

    def _choose_kind_of_step(self, t: float, end: float) -> None:
        """Real steps go on one by one, unless a long stretch lies ahead and a stride may fit."""
        clock, shortest = self._clock, float(self._clock["shortest_stride"])
        if t > self._plain_until and clock["wanted_h"] < shortest:
            # Strides are tried again later and later in a stretch, so they waste little of it.
            place = bisect.bisect(self._breaks, t)
            since = t - (self._breaks[place - 1] if place else 0.0)
            self._plain_until = t + max(4 * shortest, since // 4)
        else:
            start = t
            while start < end and self._next_stop(start, end) - start < self._least_stretch(start):
                start = self._next_stop(start, end)
            self._plain_until = start if start > t else self._plain_until
        if t == self._plain_until:
            clock["wanted_h"], self._plain_until = max(clock["wanted_h"], shortest), -1.0

    def _least_stretch(self, t: float) -> float:
        return float(self._clock["shortest_stride"] if self.has_collocated else self._plain_steps)

    def _iterate(self, first: int, end: int) -> None:
        steps = self._request.training.timetable.rows_between(first, end + 1)
        if not self._request.training.timetable:  # The factor is 1, or 0 once X rests.
            steps[FACTOR] = self._state["timetable"][FACTOR]
        scratch = np.zeros((2, len(self.shape.sums) + self.shape.scalars))
        iterate(self.system, self.shape, self._y, scratch, self._clocks, steps)

    def _collocate(self, turns: int, t: float, end: float) -> None:
        clock, state, is_map = self._clock, self._state, bool(self._request.step_time)
        if self._work is None:
            self._work = self.assembly.work(self.system, self.shape, self._y, self._host)
            self._y = self._work.y[: len(self._y)]
        if t >= clock["stop"]:
            stop = clock["stop"] = self._next_stop(t, end)
            state["first"], state["last"] = t, stop
            if not is_map and t in self._breaks:
                state["first"] = math.nextafter(t, stop)
            if not is_map and stop in self._breaks:
                state["last"] = math.nextafter(stop, t)
        system, timetable = self.system, self._request.training.timetable
        first, last = (float(state[side]) / system.dimension for side in ("first", "last"))
        if timetable and timetable.is_flat(first, last):  # The kernel then need not ask Python.
            state["timetable"] = timetable.rows_at(first)
            system = system._replace(schedule=NO_CALLBACK)
        self.has_collocated = True
        collocate(system, self._work, self._clocks, turns)

    def _review(self, end: float) -> None:
        for server in self._servers:
            if server.errors:
                raise server.errors[0]
        clock, state, is_map = self._clock, self._state, bool(self._request.step_time)
        if state["status"] == NEARED_ORIGIN and not self.system.facts.reference:
            self._go_on_in_the_saddle()
        elif state["status"] in (LEFT_ORIGIN, NEARED_ORIGIN):
            reference = 1 - self.system.facts.reference
            self.assembly.recentre(self._y, self.modes, reference)
            self.modes = recentred(self.modes, reference)
            state["status"], clock["last_h"] = RUNNING, 0.0
            self._assemble(reference)
        elif state["status"] == STALLED:
            if state["log_risk"] > BLOWN_UP_LOG_RISK or state["growth"] > BLOWN_UP_SLOPE:
                state["status"] = DIVERGED
            else:
                self.failure = self._fault() or self._stalled("its step size vanished")
        elif self.running and self.has_collocated and self.attempts > self._most_attempts:
            state["status"], self.is_exhausted = STALLED, True
            self.failure = self._stalled(f"it took over {self._most_attempts:.0f} steps")
        elif self.running and is_map:
            self._require_time(end)

    def _go_on_in_the_saddle(self) -> None:
        """No result can tell X from 0 any longer, but for a rate that is a ratio of its moments.

        If that has not moved by the time that they near underflow, X rests. If it has, a feedback
        holds them up, all by the same factor. That changes no ratio, as long as (E x·x*)² is
        negligible and X does not come back.
        """
        state, request, t = self._state, self._request, self.reached
        state["status"], self._clock["last_h"], self._work = RUNNING, 0.0, None
        if not self._entered_saddle:
            state["least_square"], self._entered_saddle = LEAST_SEEN, (t, float(state["rate"]))
            return
        (since, before), rate = self._entered_saddle, float(state["rate"])
        may_go_on = request.is_memoryless and t > since and not state["lift_speed"]
        is_noise = self._sum(CROSS) ** 2 <= EPSILON * self._sum(VARIANCE) * self.assembly.loss.b22
        if may_go_on and rate == before:
            state["least_square"] = state["timetable"][FACTOR] = 0.0
        # A rate that depended on their size would have changed far more over so many decades.
        elif may_go_on and is_noise and 0.5 * before <= rate <= 2 * before:
            speed = -math.log(LEAST_SEEN) / 2 / (t - since)
            state["least_square"] = LEAST_SEEN**1.4
            state["lift_speed"] = min(speed, 1.0) if request.step_time else speed
        else:
            state["status"], self.failure = STALLED, self._stalled(*IN_THE_SADDLE)

    @functools.cached_property
    def _most_attempts(self) -> float:
        # Too few nodes make an oscillation's sum look rough, and the steps would chase that.
        most, share = self._affordable_attempts, self.accuracy.longest_share
        if share:
            most = min(most, max(300 + 40 / share**2, SLIGHT_WORK / self.shape.blocks))
        return most + 100 * len(self._breaks)

    def _require_time(self, end: float) -> None:
        """Steps that do not lengthen will go on at their recent pace."""
        before, self._started = self._started, time.perf_counter()
        self._taken += min(self._started - before, 1.0)  # A longer slice was compiling.
        self._longest_stride = max(self._longest_stride, float(self._clock["last_h"]))
        if self._taken < PATIENCE_SECONDS:
            return
        if self._longest_stride < KEEPING_UP * self.reached:
            seconds = self._taken * (end - self._since) / (self.reached - self._since or 1)
            work = f"the steps are too rough to skip, and at their present pace all {end:.3g}"
            limits.require_time(seconds, work)
        self._taken, self._since, self._longest_stride = 0.0, self.reached, 0.0

    def _fault(self) -> ValueError | None:
        """An error for the rule, if it answered sound quantities with an unsound value."""
        now, state = self.now, self._state
        if not (math.isfinite(now.squared_slope + now.risk) and now.squared_slope >= 0):
            return None
        if 0 <= state["rate"] < math.inf and math.isfinite(state["drift"] + state["watched"]):
            return None
        return invalid_rate(self._request.training.rule, state["rate"], self.system.now)

    def _stalled(self, cause: str, hint: str | None = None) -> SolverError:
        t, rule = self._request.time_of(self.reached), self._request.training.rule._core()
        hint = hint or self.assembly.limitation(self._host) or rule._limitation(self.now)
        return SolverError(
            f"the solver could not reach rtol beyond t = {t:.9g}, where {cause}; "
            + (hint or "try a looser rtol or an earlier last time, or a smoother rule or schedule"),
            t,
        )
