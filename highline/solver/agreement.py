"""Two solves of one request, run side by side, and the changes from one to the other."""

import math
from collections.abc import Callable

import numpy as np

from highline.base.arrays import EPSILON, Floats
from highline.models.grids import EXCESS_FLOOR
from highline.models.least_squares import is_least_squares
from highline.numerics.ode.control import LOOSEST_STEP, TIGHTEST_STEP
from highline.problem.modes import Resolution
from highline.solver.driver import Accuracy, Solve
from highline.solver.quadratures import STEEP_FALL, readouts
from highline.solver.request import DISTANCE, LEAST_CHECKED, RATE, STATISTICS, VARIANCE, Request
from highline.solver.rounding import rounding_cause

Report = Callable[[float], None]

# The second solve's tolerance is this many times tighter than the first's, and each later one the
# second number of times tighter again.
TIGHTENING, LATER_TIGHTENING = 100.0, 10.0
# Where modes dephase, a step is within this share of the time so far, over the rule's digits, and
# the tolerances after the first pair's tighten by only the second number.
STEP_SHARE_TIMES_DIGITS, DEPHASED_TIGHTENING = 22.0, 3.0
# A blow-up amplifies errors without bound, so times within this share of one are not compared.
BLOW_UP_MARGIN = 0.1
# A statistic whose terms cancel is held to this share of a bound on them.
CANCELLED = 1e-13
# Solves that differ up to this rung are put down to any rounding above this share of rtol.
ROUNDING_RUNG, AMPLIFIED_ROUNDING = 4, 0.01
# Solves are also compared at these shares of a lone time. They are uneven, so no period fits them.
NEIGHBOURS = 1 - 0.4 * np.linspace(1, 0, 7, endpoint=False) ** 1.5
# This many times, as in a default grid, need no more.
MANY_TIMES = 100


def times_to_compare(request: Request) -> Floats:
    """The times asked for, and a few more before each that stands alone.

    A quadrature's error changes sign as time goes on, so at one time two may agree by chance. That
    matters where one gains few digits on the other: on an oscillation, or with single Gauss rules.
    """
    times, is_map = request.times, bool(request.step_time)
    if len(times) >= MANY_TIMES or not (request.confirms and (is_map or request.oscillates)):
        return times
    added = np.outer(times[np.append(0.0, times[:-1]) < NEIGHBOURS[0] * times], NEIGHBOURS)
    return np.sort(np.append(times, np.floor(added) if is_map else added))


def accuracy_on(request: Request, resolution: Resolution, rung: int) -> Accuracy:
    loosest = min(request.rtol, LOOSEST_STEP)
    if request.dephases:
        # A tight tolerance would chase oscillations that the nodes alias, so steps are capped.
        share = STEP_SHARE_TIMES_DIGITS / resolution.digits * (not resolution.size)
        tightening = LATER_TIGHTENING * DEPHASED_TIGHTENING**rung if rung else DEPHASED_TIGHTENING
        # No mode has dephased before the first friction has acted.
        friction = max(rate for u in request.training.updates for rate in u._rates().values())
        head_start = 1 / friction / (request.step_time or 1.0)
        return Accuracy(max(loosest / tightening, TIGHTEST_STEP), share, head_start)
    # With several outputs, the errors of many sums add up, so the steps are already cautious.
    first = LATER_TIGHTENING if request.training.problem._outputs else TIGHTENING
    tightening = first * LATER_TIGHTENING ** (rung - 1) if rung else 1.0
    return Accuracy(max(loosest / tightening, TIGHTEST_STEP))


def suffices_alone(request: Request, solve: Solve, report: Report) -> bool:
    while solve.running:
        solve.advance()
        report(request.time_of(solve.reached))
    first = solve.system.steering.first_variance if solve.system.steering.speed else 0.0
    return not solve.failure and solve.table[VARIANCE].min() >= STEEP_FALL * first


def race(
    request: Request,
    loose: Solve,
    tight: Solve,
    allowed: float,
    report: Report,
    most_attempts: float = math.inf,
) -> Floats:
    """Run two solves side by side, until they end or differ by more than is `allowed`.

    Returns:
        The largest relative change at each time, which is infinite past a failure. So is the last
        one, if the tight solve is given up after `most_attempts`.
    """
    times, compared, same_nodes = request.times, 0, has_same_nodes(loose, tight)
    changes = np.zeros(len(times))
    while True:
        if same_nodes and not (tight.running or tight.has_collocated or tight.failure):
            return changes  # Every step was taken, so the loose solve would be the same.
        failed_at = min(s.reached if s.failure else math.inf for s in (loose, tight))
        has_stopped = tight.failure or (tight.running and tight.attempts > most_attempts)
        if has_stopped or tight.reached > (1 + BLOW_UP_MARGIN) * failed_at:
            changes[min(np.searchsorted(times, failed_at), len(times) - 1) :] = math.inf
            return changes

        running = [solve for solve in (tight, loose) if solve.running]
        reached = min([solve.reached for solve in running] + [failed_at])
        if (settled := int(np.searchsorted(times, (1 - BLOW_UP_MARGIN) * reached))) > compared:
            changes[compared:settled] = changes_between(
                request, loose, tight, slice(compared, settled)
            )
            if not changes[compared:settled].max() <= allowed:
                return changes
            compared = settled
        if not running:
            return changes + (math.inf if loose.failure else 0.0)
        behind = min(running, key=lambda solve: solve.reached)
        (tight if same_nodes and not tight.has_collocated else behind).advance()
        report(request.time_of(tight.reached))


def is_futile(loose: Solve, tight: Solve, finer: Solve, rung: int, spent: float) -> bool:
    """Whether the `finer` solve, on this `rung`, cannot settle a pair's difference at a fair cost.

    `spent` is the sum of `Solve.spent` over all the solves before `tight`.
    """
    # It would all but repeat the last one, and so agree with it.
    if 1.5 * finer.accuracy.tolerance > tight.accuracy.tolerance and has_same_nodes(finer, tight):
        return True
    # Where both fail at about the same time, no quadrature is to blame.
    if loose.failure and tight.failure and tight.reached <= (1 + BLOW_UP_MARGIN) * loose.reached:
        return True
    # Tighter steps would only chase the rounding.
    if rung >= ROUNDING_RUNG and rounding_in(tight):
        return True
    # It would cost at least as much as the last one, and all together may spend what a pair may.
    return spent + 2 * tight.spent > 2


def rounding_in(solve: Solve) -> str | None:
    """How rounding may have kept a solve from agreeing with another, if it can have."""
    if EPSILON * solve.cancellation > AMPLIFIED_ROUNDING * solve.assembly.request.rtol:
        return "the rule reads ‖∇R‖², whose terms cancel here; loosen rtol, or end earlier"
    return rounding_cause(solve, AMPLIFIED_ROUNDING)


def has_same_nodes(loose: Solve, tight: Solve) -> bool:
    return set(loose.modes.nodes.tolist()) == set(tight.modes.nodes.tolist())


def changes_between(request: Request, loose: Solve, tight: Solve, columns: slice) -> Floats:
    """At each time, the largest relative change in a result, within what rtol promises."""
    table, earlier, rtol = tight.table[:, columns], loose.table[:, columns], request.rtol
    sizes = np.abs(table) + LEAST_CHECKED / rtol
    if not is_least_squares(request.training.problem.loss):
        rates = tight.table[RATE, : columns.stop]
        sizes[RATE] += EXCESS_FLOOR / rtol * rates.max(where=rates < math.inf, initial=0.0)
    with np.errstate(invalid="ignore", over="ignore"):
        tight.assembly.add_floors(sizes, table)
        if request.statistics:
            sizes[STATISTICS:] += CANCELLED / rtol * _bounds_on_statistics(request, tight, table)
        # Where the variance has underflowed, the other sums of squares have lost their digits too.
        sizes[DISTANCE:, np.maximum(table[VARIANCE], earlier[VARIANCE]) < LEAST_CHECKED] = math.inf
        changes = np.where(table == earlier, 0.0, np.abs(table - earlier) / sizes).max(axis=0)
    changes[np.isnan(changes)] = math.inf
    for end in {loose.diverged_at, tight.diverged_at} - {math.inf}:
        changes[np.abs(request.times[columns] - end) <= BLOW_UP_MARGIN * end] = 0.0
    return np.asarray(changes)


def _bounds_on_statistics(request: Request, solve: Solve, table: Floats) -> Floats:
    """For each statistic whose terms may cancel, a bound on their sizes at each time."""
    nodes = solve.modes.nodes
    rows = readouts(request, nodes, False)[0][3:]
    by_risk = np.outer(np.abs(rows).max(axis=1), table[VARIANCE])
    by_distance = np.outer(np.abs(rows * nodes).max(axis=1), table[DISTANCE])
    is_signed = (rows.real.min(axis=1) < 0) & (rows.real.max(axis=1) > 0)
    return np.where(is_signed[:, None], np.fmin(by_risk, by_distance), 0.0)
