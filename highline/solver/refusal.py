"""The error for solves that never agreed. It names a time and an rtol that can be had."""

import copy
import math

import numpy as np

from highline.base.arrays import Floats
from highline.base.errors import SolverError
from highline.solver.agreement import BLOW_UP_MARGIN, Report, race, rounding_in, times_to_compare
from highline.solver.driver import MOST_ADAPTIVE_WORK, SLIGHT_WORK, Solve
from highline.solver.request import LOOSEST_RTOL, Request

# The end of a solve is far if it is this many times the time reached.
FAR_END = 10.0
# A smooth curve takes fewer than this.
MANY_ATTEMPTS = 2000


def refusal(loose: Solve, tight: Solve, changes: Floats, report: Report) -> Exception:
    """For the last pair of solves, with the `changes` that their race gave."""
    request = tight.assembly.request
    if tight.failure and not tight.is_exhausted:
        return tight.failure
    good = _last_good_time(loose, tight, changes, report)
    lead = f"the solver cannot reach rtol = {request.rtol:g} beyond t = {good:.6g}"
    if rounding := rounding_in(tight):
        return SolverError(f"{lead}: {rounding}", good)
    message = f"{lead}: {_cause(tight)}"
    # An oscillation or a noisy rate costs steps in proportion to t, so a far end is not awaited.
    is_costly = request.oscillates or tight.attempts > MANY_ATTEMPTS
    if not is_costly or request.times[-1] <= FAR_END * tight.reached:
        # Steps that chase rounding could make this advice cost many times what the call has.
        most = max(FAR_END * tight.attempts, MOST_ADAPTIVE_WORK / len(tight.modes.nodes))
        message += _attainable(race(request, loose, tight, LOOSEST_RTOL, report, most).max())
    return SolverError(message, good)


def _last_good_time(loose: Solve, tight: Solve, changes: Floats, report: Report) -> float:
    """If the times asked for are too sparse to tell, the pair runs again on others."""
    request, rtol = tight.assembly.request, tight.assembly.request.rtol

    def run_on(times: Floats) -> tuple[Request, Solve, Solve, Floats]:
        other = copy.copy(tight.assembly)
        other.request = request._replace(times=times)
        first, second = (Solve(other, each.first_modes, *each.settings) for each in (loose, tight))
        return other.request, first, second, race(other.request, first, second, rtol, report)

    good, bad = _bracket(request, loose, tight, changes)
    if bad > 2 * good:
        good = max(good, _bracket(*run_on(_times_between(request, good, bad)))[0])
    # A call for this time alone is also compared just before it, where a burst of error may lie.
    is_cheap = tight.solution().steps * len(tight.modes.nodes) < SLIGHT_WORK
    while is_cheap and FAR_END * good > bad:
        times = times_to_compare(request._replace(times=np.array([good])))
        if times[0] == good or run_on(times)[-1].max() <= rtol:
            break
        good = times[0]
    return request.time_of(good)


def _bracket(request: Request, loose: Solve, tight: Solve, changes: Floats) -> tuple[float, float]:
    """The last of the times up to which the two solves were seen to agree, and a later time."""
    reached = min(loose.reached, tight.reached)
    is_good = (changes <= request.rtol) & (request.times <= (1 - BLOW_UP_MARGIN) * reached)
    count = int(np.argmin(np.append(is_good, False)))
    good = request.times[count - 1] if count else 0.0
    return float(good), float(request.times[count:].min(initial=reached))


def _times_between(request: Request, low: float, high: float) -> Floats:
    times = np.geomspace(max(low, 1e-6 * high), high, 61)
    return np.unique(times.astype(int)).astype(float) if request.step_time else times


def _cause(solve: Solve) -> str:
    request = solve.assembly.request
    if solve.is_exhausted and not request.oscillates:
        return (
            f"it took over {solve.attempts - 1} steps, as where the rate keeps swinging about the "
            "edge of stability, or a rule or a schedule is rough, so end earlier"
        )
    if request.contour:
        return (
            "the integral cancels when the risk falls far below the contour's terms, as it does if "
            "the support starts below the true lower edge, so tighten the support (a Resolvent can "
            "declare its atom_at_zero), end earlier, or give the law as a Density"
        )
    lead = "a statistic may not be smooth, or " if request.statistics else ""
    if request.oscillates:
        return (
            f"{lead}the momentum oscillates for too many periods, or amplifies small errors as "
            "chaotic equations do, so raise its friction or end earlier"
        )
    return f"{lead}the equations of {request.training.rule!r} amplify small errors, so end earlier"


def _attainable(error: float) -> str:
    """The end of a message, which names an rtol that allows this error."""
    if not 1.2 * error <= LOOSEST_RTOL:
        return ""
    return f"; rtol={10 ** math.ceil(math.log10(1.2 * error)):g} can be had"
