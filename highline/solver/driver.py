"""The Python side of the general path: it runs the kernel in slices, and reads how it ended."""

import math
import time
from collections.abc import Callable

import numpy as np

from highline.algorithms.rules.base import Quantities
from highline.algorithms.rules.compiled import invalid_rate
from highline.algorithms.updates.compiled import stack_of
from highline.base import limits
from highline.base.errors import SolverError
from highline.jit.callbacks import Callback
from highline.models.compiled import CompiledLoss
from highline.numerics.ode.control import CLOCK
from highline.numerics.ode.system import Work
from highline.solver import equations, factors
from highline.solver.assembly import assemble
from highline.solver.equations import PROBES, STATE, Equations
from highline.solver.integration import advance
from highline.solver.moments import Layout
from highline.solver.quadratures import Quadratures
from highline.solver.request import (
    DIVERGED,
    LEFT_ORIGIN,
    RUNNING,
    STALLED,
    STATISTICS,
    UNCONFIRMED,
    Request,
    Solution,
)

MOST_ATTEMPTS = 200_000
SLICE_SECONDS = 0.1
SECONDS_PER_UNKNOWN = 3e-7  # and attempt
# A schedule is sampled at least this many steps' worth, so that a long step cannot skip a feature.
LEAST_SCHEDULE_STEPS = 25
# A solve that stalls has blown up if its risk is this large, or this steep in log–log axes.
BLOWN_UP_LOG_RISK = math.log(1e250)
BLOWN_UP_SLOPE = 1e9


def integrate(
    request: Request,
    rules: Quadratures,
    loss: CompiledLoss,
    allowed_gap: float,
    report: Callable[[float], None],
    longest_share: float = 0.0,
) -> Solution:
    """Solve to the last time. `report` is told each time reached.

    A `longest_share` keeps each step within that share of the time so far.
    """
    training, times, averages = request.training, request.times, factors.averages_for(request, loss)
    layout = Layout(stack_of(training.updates), "squared_travel" in request.reads, request.rtol)
    moments, memory = layout.start(rules), np.zeros(len(rules.nodes) * request.remembers)
    start = np.concatenate([moments, memory, [0.0], request.rule.start[: request.rule.memory_size]])
    table = np.full((STATISTICS + len(request.statistics), len(times)), np.inf)
    width = len(Quantities._fields) + request.rule.memory_size
    observed = np.full((len(times) * request.observes, width), np.nan)
    clocks, states = np.zeros(1, CLOCK), np.zeros(1, STATE)
    clock, state, timetable = clocks[0], states[0], training.timetable
    schedule = Callback((lambda t: [timetable.at(t)]) if timetable else None, 1)
    response = Callback(averages, len(factors.Query._fields))
    clock["is_map"] = bool(request.step_time)
    clock["longest"] = times[-1] / LEAST_SCHEDULE_STEPS if training.timetable else math.inf
    clock["longest_share"] = longest_share
    if not request.step_time:
        state["earliest"] = 1e-3 * request.rtol * min(times[times > 0].min(initial=1.0), 1.0)

    def build() -> tuple[Equations, Work]:
        lines = schedule.line, response.line
        return assemble(request, layout, rules, loss, start, states, observed, lines, allowed_gap)

    (system, work), stretches = build(), _stretches(request)
    # Too few nodes make an oscillation's sum look rough, and the steps would chase that for ever.
    most_attempts = 300 + 40 / longest_share**2 if longest_share else MOST_ATTEMPTS
    most_attempts += 100 * len(stretches)
    # One step with a schedule or a numerical average can be slow, so start those cautiously.
    attempts = math.ceil(SLICE_SECONDS / (SECONDS_PER_UNKNOWN * (len(start) + 100)))
    attempts = attempts if loss.least_squares and not (timetable or averages) else 1
    started, unlimited = time.perf_counter(), request.step_time and not longest_share
    while state["status"] == RUNNING and (clock["attempts"] < most_attempts or unlimited):
        if clock["t"] == clock["stop"]:
            clock["stop"], state["first"], state["last"] = stretches.pop()
        before, tried = time.perf_counter(), clock["attempts"]
        advance(system, work, clocks, times, table, attempts)
        schedule.raise_failure()
        response.raise_failure()
        speed = (clock["attempts"] - tried + 1) / (time.perf_counter() - before + 1e-6)
        attempts = max(min(int(speed * SLICE_SECONDS), 8 * attempts, 1000), 1)
        report(request.time_of(clock["t"]))
        if unlimited and clock["attempts"] > most_attempts:
            seconds = (time.perf_counter() - started) * times[-1] / clock["t"]
            limits.require_time(
                seconds, f"taking {times[-1]:.3g} steps, which are too rough to skip,"
            )
        if state["status"] == LEFT_ORIGIN:
            moments, rest = np.split(work.y[: len(start)], [len(moments)])
            start = np.append(layout.recentred(moments, rules), rest)
            rules, state["status"], clock["last_h"] = rules.recentred(), RUNNING, 0.0
            system, work = build()

    t, status, failure = request.time_of(clock["t"]), int(state["status"]), None
    if status == STALLED and (
        state["log_risk"] > BLOWN_UP_LOG_RISK or state["growth"] > BLOWN_UP_SLOPE
    ):
        status = DIVERGED
    elif status == RUNNING and longest_share:
        status = UNCONFIRMED
    elif status in (RUNNING, STALLED):
        failure = _fault(request, system, work) or _stalled(
            request, system, work, t, status == STALLED
        )
    widest = float(state["widest_variance"]), float(state["widest_cross"])
    steps, gap = int(clock["steps"]), float(state["gap"])
    return Solution(table, status, t, steps, gap, widest, failure, observed=observed)


def _stretches(request: Request) -> list[tuple[float, float, float]]:
    """The end of each stretch between breaks, and the times at which it may read the schedule.

    The last comes first.
    """
    breaks, end = request.training.timetable.breaks, float(request.times[-1])
    horizon = float(request.training.times.max())
    if request.step_time:
        d = request.training.problem.dimension or 1
        stops = {math.ceil(t * d * (1 - 1e-14)) for t in breaks if 0 < t * d < end}
        return [(float(stop), 0.0, horizon) for stop in sorted({end, *stops}, reverse=True)]
    edges, jumps = [0.0, *(t for t in breaks if 0 < t < end), end], set(breaks)
    return [
        (
            right,
            math.nextafter(left, right) if left in jumps else left,
            math.nextafter(right, left) if right in jumps else right,
        )
        for left, right in zip(edges[-2::-1], edges[:0:-1], strict=True)
    ]


def _fault(request: Request, system: Equations, work: Work) -> ValueError | None:
    """An error for the rule, if it answered sound quantities with an unsound value."""
    now, shape = Quantities(*system.now.tolist()), work.shape
    if not (math.isfinite(now.squared_slope + now.risk) and now.squared_slope >= 0):
        return None
    outputs = work.slope[shape.block_size * shape.blocks + 1 :][: shape.scalars - 1 + PROBES]
    rate, rest = (
        outputs[equations.RATE - PROBES],
        outputs[:-PROBES].sum() + outputs[equations.WATCHED - PROBES],
    )
    if 0 <= rate < math.inf and math.isfinite(rest):
        return None
    return invalid_rate(request.training.rule, rate, system.now)


def _stalled(
    request: Request, system: Equations, work: Work, t: float, vanished: bool
) -> SolverError:
    cause = "its step size vanished" if vanished else f"it took over {MOST_ATTEMPTS} steps"
    hint = request.training.rule._core()._limitation(Quantities(*system.now.tolist()))
    if not math.isfinite(system.states[0]["risk"]):
        hint = "the loss's Gaussian averages are not finite there, or need too many nodes"
    return SolverError(
        f"the solver could not reach rtol beyond t = {t:.9g}, where {cause}; "
        + (hint or "try a looser rtol or an earlier last time, or a smoother rule or schedule"),
        t,
    )
