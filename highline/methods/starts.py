"""The equations from many drawn starts, for a plateau that each start leaves at its own time."""

import dataclasses
import math
from statistics import median_low

import numpy as np

from highline.base import limits
from highline.base.progress import Progress
from highline.methods.base import Answer, Question
from highline.methods.equations import Equations
from highline.results.curves import ARRAYS

# The choice of the starts matters far more than this.
STARTS_RTOL = 1e-6
LEAST_SECONDS = 0.01  # for each


def median_of_starts(method: Equations, question: Question, count: int) -> Answer:
    """Its doubt is that of the first start."""
    training, curves, doubt = question.training, [], None
    limits.require_time(LEAST_SECONDS * count, f"solving from {count} starts")
    shared = question._replace(rtol=STARTS_RTOL, progress=False, draws_starts=True)
    with Progress(count, "starts", question.progress) as bar:
        for number in range(count):
            own = training._replace(problem=training.problem._with_start(number))
            answer = method.solve(shared._replace(training=own, is_judged=number == 0))
            curves.append(answer.curve)
            doubt = doubt or answer.doubt
            size = count * sum(each.nbytes for each in curves[0]._given(ARRAYS).values())
            limits.require_memory(2.0 * size, f"the curves from {count} starts")
            bar.advance(1)

    each = {name: np.array([getattr(x, name) for x in curves]) for name in curves[0]._given()}
    with np.errstate(invalid="ignore"):
        medians = {name: np.median(values, axis=0) for name, values in each.items()}
        gaps = np.nan_to_num(np.abs(each["risk"] - medians["risk"]) / (medians["risk"] + 1e-300))
    # Units specialise in any order, so a median of their overlaps would describe no start.
    typical = curves[int(gaps.max(axis=1).argmin())]
    end = median_low(math.inf if x.diverged_at is None else x.diverged_at for x in curves)
    median = dataclasses.replace(
        typical,
        **medians,  # type: ignore[arg-type]
        problem=training.problem,
        rtol=max(x.rtol for x in curves),
        averages_error=max(x.averages_error for x in curves),
        diverged_at=end if end < math.inf else None,
        starts=each,
    )
    return Answer(median, doubt)
