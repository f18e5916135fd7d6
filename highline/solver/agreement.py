"""Holding whole solves against each other, for errors that no single step can show."""

import contextlib
import math
from collections.abc import Callable

import numpy as np

from highline.algorithms.updates.base import factor_among
from highline.base.arrays import Floats
from highline.base.errors import SolverError
from highline.models.least_squares import is_least_squares
from highline.models.preparation import EXCESS_FLOOR
from highline.solver.quadratures import LEAST_CHECKED
from highline.solver.request import (
    CROSS,
    EXCESS,
    LOOSEST_RTOL,
    LOOSEST_STEP,
    RATE,
    TIGHTEST_RTOL,
    VARIANCE,
    Answer,
    Request,
    Solution,
)

TIGHTENING = 100.0


def may_amplify(request: Request) -> bool:
    """Whether an oscillation feeds back on its own rate or curvature, and so may be chaotic."""
    updates = request.training.updates
    if not any(update._rings and not update._dephases for update in updates):
        return False
    adapts = request.reads - {"t"} or factor_among(updates)
    return bool(adapts) or not is_least_squares(request.training.problem.loss)


def confirmed(request: Request, answer: Answer, solve: Callable[[Request], Answer]) -> Answer:
    """The answer at a tolerance so tight that it agrees with a looser solve."""

    def solved(rtol: float) -> Answer:
        same = math.isclose(rtol, min(request.rtol, LOOSEST_STEP))
        return answer if same else solve(request._replace(rtol=rtol))

    rtol, changes = min(TIGHTENING * request.rtol, LOOSEST_STEP), None
    with contextlib.suppress(SolverError):
        latest = solved(rtol)
        while rtol > 2 * TIGHTEST_RTOL:
            # A solve that keeps well within its own tolerance has amplified nothing.
            allowed = max(request.rtol, rtol / 3, TIGHTENING * TIGHTEST_RTOL)
            rtol = max(rtol / TIGHTENING, TIGHTEST_RTOL)
            earlier, latest = latest, solved(rtol)
            if (changes := changes_since(request, latest, earlier.solution)).max() <= allowed:
                return latest
    if changes is None:
        return answer  # No second solve can be had.
    good = request.time_of(request.times[max(int((changes > request.rtol).argmax()) - 1, 0)])
    raise SolverError(
        f"the equations of {request.training.rule!r} amplify small errors here, as chaotic ones "
        f"do, so rtol = {request.rtol:g} is lost after t = {good:.6g}: end earlier"
        f"{attainable_hint(changes.max())}",
        good,
    )


def changes_since(request: Request, answer: Answer, earlier: Solution) -> Floats:
    """At each time, the largest relative change in a result since an earlier solve."""
    table = answer.solution.table
    sizes, finite = np.abs(table) + 1e10 * LEAST_CHECKED, np.isfinite(table)
    sizes[CROSS] += answer.b22 + table[VARIANCE]
    if not is_least_squares(request.training.problem.loss):
        sizes[EXCESS] += EXCESS_FLOOR / request.rtol
        sizes[RATE] += EXCESS_FLOOR / request.rtol * table[RATE].max(where=finite[RATE], initial=0)
    with np.errstate(invalid="ignore"):
        changes = np.abs(table - earlier.table) / sizes
    return np.asarray(changes.max(axis=0, where=finite, initial=0.0))


def attainable_hint(error: float) -> str:
    """The end of a message, which names an rtol that allows this error."""
    if not 1.2 * error <= LOOSEST_RTOL:
        return ""
    return f"; rtol={10 ** math.ceil(math.log10(1.2 * error)):g} can be had"
