"""The adaptive loop: it accepts or rejects steps, sizes the next, and says when to stop."""

import math
from typing import Any

from highline import errors
from highline.arrays import Array, Floats
from highline.compilation.jit import jit, kernel
from highline.numerics.radau import STAGES
from highline.solver.collocation import estimate_error, guess_increments, newton
from highline.solver.coupling import DRAG, MEMORY, SLOPE_OFFSET, WATCHED
from highline.solver.peaks import next_kink
from highline.solver.recording import log_risk_at, record
from highline.solver.state import DIVERGED, FINISHED, RUNNING, STALLED, System, move_to

SAFETY = 0.85
MOST_GROWTH = 3.0
MOST_SHRINKING = 0.1
# Newton's method converges more slowly on longer steps, so stop growing once it takes this long.
SLOW_ITERATIONS = 8
ORDER = STAGES + 1  # of the dense output's error
# A solution that starts as a fractional power of t has no first step of small relative error.
NEGLIGIBLE_STEP = 1e-200
LOG_DIVERGED = math.log(errors.DIVERGED)


@kernel
def advance(system: System, clocks: Array, times: Floats, table: Floats, attempts: int) -> None:
    """Try up to `attempts` steps toward `clock.stop`, recording each of `times` that they pass.

    With a schedule, the caller fills `work.factors` for the step `clock.h`, and allows one attempt.
    """
    clock = clocks[0]
    if clock.h == 0:
        _start(system, clock, times, table)
        return
    for _ in range(attempts):
        clock.attempts += 1
        guess_increments(system.work, clock.h / clock.last_h if clock.last_h else 0.0)
        iterations = newton(system, clock)
        read_inside = times[clock.recorded] < clock.t + clock.h
        error = estimate_error(system, clock, read_inside) if iterations else math.nan
        if error <= 1 or (iterations and clock.h <= NEGLIGIBLE_STEP):
            _accept(system, clock, times, table, min(max(error, 1e-10), 1.0), iterations)
        else:
            shrink = SAFETY * error ** (-1 / ORDER) if error > 1 else 0.4
            _propose(clock, clock.h * max(shrink, MOST_SHRINKING))
        if clock.status != RUNNING or clock.t == clock.stop:
            return


@jit
def _start(system: System, clock: Any, times: Floats, table: Floats) -> None:
    """Record t = 0, and choose a first step from the fastest rate of change."""
    work = system.work
    clock.h, clock.rising = 1.0, True
    record(system, clock, times, 0.0, table)
    clock.log_risk = log_risk_at(system, clock, 0.0)
    clock.peak, clock.rising = work.outputs[WATCHED], False
    fastest = abs(work.outputs[DRAG]) * system.coupling.mean
    fastest += fastest**2
    for i in range(MEMORY, len(work.inputs)):
        if work.inputs[i]:
            fastest = max(fastest, abs(work.outputs[i + SLOPE_OFFSET] / work.inputs[i]))
    if clock.recorded == len(times):
        clock.status = FINISHED
    else:
        _propose(clock, max(min(0.02 / fastest, 0.02 * times[-1]), NEGLIGIBLE_STEP))


@jit
def _accept(
    system: System, clock: Any, times: Floats, table: Floats, error: float, iterations: int
) -> None:
    work, h = system.work, clock.h
    share, peak, turns = 1.0, clock.peak, False
    if system.coupling.rule.watch:
        share, peak, turns = next_kink(system, clock)
    log_risk = log_risk_at(system, clock, share)
    if log_risk > LOG_DIVERGED:
        share, clock.status = _share_before_divergence(system, clock, share), DIVERGED
    at_stop = share == 1 and h == clock.stop - clock.t
    end = clock.stop if at_stop else clock.t + share * h
    record(system, clock, times, end, table)

    move_to(work, share)
    for j in range(len(work.y)):
        work.y[j] = work.point[j]
    for i in range(STAGES):
        for j in range(len(work.y)):
            work.last_increments[i, j] = work.increments[i, j]

    growth = SAFETY * error ** (-1 / ORDER)
    if clock.last_h and min(error, clock.last_error) > 1e-3:
        # Gustafsson's controller follows the trend, as when steps grow in proportion to t.
        growth *= h / clock.last_h * (clock.last_error / error) ** (1 / ORDER)
    growth = min(max(growth, 0.3), MOST_GROWTH if iterations < SLOW_ITERATIONS else 1.0)
    clock.growth = (log_risk - clock.log_risk) * end / h
    clock.t, clock.log_risk, clock.last_error = end, log_risk, error
    clock.peak, clock.rising = peak, clock.rising != turns
    clock.last_h = 0.0 if turns or at_stop else h
    clock.steps += 1
    if clock.status == RUNNING and clock.recorded == len(times):
        clock.status = FINISHED
    elif at_stop:
        clock.wanted_h = max(clock.wanted_h, h * growth)
    elif clock.status == RUNNING:
        _propose(clock, h * growth)


@jit
def _propose(clock: Any, h: float) -> None:
    clock.wanted_h = h
    clock.h = fit_step(clock.t, h, clock.stop)
    if not clock.h > 0 or h < max(4e-16 * clock.t, 1e-30 * NEGLIGIBLE_STEP):
        clock.status = STALLED


@jit
def fit_step(t: float, h: float, stop: float) -> float:
    """A step of about `h` that ends on a float, and not past `stop`."""
    return stop - t if t + h >= stop else (t + h) - t


@jit
def _share_before_divergence(system: System, clock: Any, above: float) -> float:
    below = 0.0
    for _ in range(50):
        middle = (below + above) / 2
        if log_risk_at(system, clock, middle) > LOG_DIVERGED:
            above = middle
        else:
            below = middle
    return below
