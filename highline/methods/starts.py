"""The equations from many drawn starts, for a plateau that each start leaves at its own time."""

import dataclasses
import math
from statistics import median_low

import numpy as np

from highline.base import limits
from highline.base.progress import Progress
from highline.methods.base import Question
from highline.methods.equations import Equations
from highline.results.curves import ARRAYS, Prediction

# The choice of the starts matters far more than this.
STARTS_RTOL = 1e-6
LEAST_SECONDS = 0.01  # for each


def median_of_starts(method: Equations, question: Question, count: int) -> Prediction:
    training, curves = question.training, []
    limits.require_time(LEAST_SECONDS * count, f"solving from {count} starts")
    with Progress(count, "starts", question.progress) as bar:
        for number in range(count):
            own = training._replace(problem=training.problem._with_start(number))
            asked = question._replace(
                training=own, rtol=STARTS_RTOL, progress=False, is_judged=False
            )
            curves.append(method.solve(asked).curve)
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
    return dataclasses.replace(
        typical,
        **medians,  # type: ignore[arg-type]
        problem=training.problem,
        rtol=max(x.rtol for x in curves),
        averages_error=max(x.averages_error for x in curves),
        diverged_at=end if end < math.inf else None,
        starts=each,
    )
