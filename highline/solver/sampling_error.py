"""The error from sampled averages, which rtol cannot control. Solves with worse ones show it.

The samples are a loss's points, a factor's trial batches, or those behind an update's constants.
"""

from collections.abc import Callable

import numpy as np

from highline.base.arrays import Floats
from highline.base.errors import muted
from highline.models.grids import EXCESS_FLOOR
from highline.models.outputs.base import Overlaps
from highline.numerics.sampling import Sampling
from highline.solver.agreement import BLOW_UP_MARGIN
from highline.solver.factors import is_tabulated
from highline.solver.request import (
    DISTANCE,
    DIVERGED,
    EXCESS,
    RATE,
    STATISTICS,
    VARIANCE,
    Answer,
    Request,
)
from highline.solver.trial_batches import TINY

# One worse set often happens to err just as the good one does. With three, the range of all four
# curves is below the good one's error in under 2% of cases, if errors are normal and fall as 1/√n.
WORSE_SETS = 3
RTOL = 1e-5  # of their solves
# The samples are quadrupled while the error is above this, but at most so many times.
TOLERATED, FINEST = 0.04, 2
# An excess risk counts as at least this many times what rounding may cost it.
FLOORS = 100


def with_sampling_error(
    found: Answer, request: Request, solve: Callable[[Request], Answer]
) -> Answer:
    """`found`, or an answer from more samples, with the relative range of its curves."""
    is_sampled = found.model.uses_points if found.model else is_tabulated(request)
    if not is_sampled and not any(update._is_sampled for update in request.training.updates):
        return found
    loose = request._replace(rtol=max(request.rtol, RTOL), confirms=False, observes=False)
    # A finer table of trial batches costs up to nine times as much, so a second takes minutes.
    finest = int(request.is_last_resort) if is_tabulated(request) else FINEST
    with muted():
        for fineness in range(finest + 1):
            if fineness:
                found = solve(_sampled(request, Sampling(fineness)))
            curves, sizes = _curves(request, found)
            low = high = curves
            for seed in range(1, 1 + WORSE_SETS):
                worse = solve(_sampled(loose, Sampling(fineness, seed, is_worse=True)))
                curves = _curves(request, worse)[0]
                low, high = np.minimum(low, curves), np.maximum(high, curves)
                with np.errstate(all="ignore"):
                    ranges = np.fmin((high - low) / sizes, 1.0)
                error = float(ranges.max(where=low < high, initial=0.0))
                # Four times as many samples can at best leave a quarter of the error.
                is_worth_more = TOLERATED < error <= TOLERATED * 4 ** (finest - fineness)
                if is_worth_more or error < RTOL:  # The latter is a factor that is constant.
                    break
            if not is_worth_more:
                break
    # Rounding matters only if it shows at the accuracy that is left.
    rounding = worse.rounding if error > loose.rtol else found.rounding
    return found._replace(averages_error=error, rounding=rounding)


def _sampled(request: Request, sampling: Sampling) -> Request:
    training = request.training
    updates = [update._resampled(request.setting, sampling) for update in training.updates]
    return request._replace(training=training._replace(updates=updates), sampling=sampling)


@np.errstate(all="ignore")
def _curves(request: Request, found: Answer) -> tuple[Floats, Floats]:
    """The values of all the curves, and the sizes against which their changes count."""
    table, model = found.solution.table.copy(), found.model
    if found.solution.status == DIVERGED:  # A blow-up amplifies errors without bound.
        distances = np.abs(request.times * request.time_of(1.0) / found.solution.time - 1)
        table[:, distances <= BLOW_UP_MARGIN] = np.nan
    floor = FLOORS * (model.floor if model else EXCESS_FLOOR)
    curves = [table[EXCESS], found.minimum + table[EXCESS], table[RATE], table[DISTANCE]]
    sizes = [np.abs(each) + floor for each in curves[:2]]
    # The other two may fall with the excess risk, and then lose their digits with it.
    sizes += [(each + TINY) * sizes[0] / (np.abs(curves[0]) + TINY) for each in curves[2:]]
    if model:
        k, q, overlaps = model.units, model.fixed, table[STATISTICS:]
        curves += [*overlaps]
        sizes += [*(np.abs(overlaps) + table[VARIANCE] / (k + q))]
        if model.has_accuracy:  # It is slow to find, so a few times serve.
            few = overlaps.T[:: -(1 + len(request.times) // 8)]
            curves.append(model.accuracies(Overlaps.of(few, k, q)))
            sizes.append(curves[-1])
    return np.concatenate(curves), np.concatenate(sizes)
