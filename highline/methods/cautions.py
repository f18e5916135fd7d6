"""Warnings and sanity checks for a finished solve."""

import math
from collections.abc import Iterator

import numpy as np

from highline.algorithms.rules.averaging import averaging_caution
from highline.base.arrays import EPSILON, Floats
from highline.base.errors import DivergenceWarning, SolverError, ValidityWarning
from highline.models.preparation import EXCESS_FLOOR, rounding_caution
from highline.problem.data import Data
from highline.problem.problem import Problem
from highline.results.curves import Prediction
from highline.solver.request import CROSS, EXCESS, RATE, VARIANCE, Answer, Request
from highline.solver.rows.cautions import echo_caution
from highline.solver.setting import course_of

# The limit drops terms of relative size γλ/d, and Δ/d for a vector that forgets at the rate Δ.
LARGEST_STEP_RATIO = 0.05

# The share of rtol that one rounding of the moments may take, since the averages make several.
ROUNDING_SHARE = 0.2

Caution = tuple[str, type[Warning]]


def require_sound(table: Floats, times: Floats, problem: Problem, minimum: float) -> None:
    """A last guard: the dense output is evaluated at points that no step has tested."""
    least = table.min(axis=1, initial=0.0).tolist()  # A NaN is carried along.
    if least[RATE] < 0 or math.isnan(sum(least)):
        t = float(times[np.isnan(table).any(axis=0) | (table[RATE] < 0)][0])
        raise SolverError(f"the rule or the loss gave NaN or a negative rate at t = {t:.6g}", t)
    if least[EXCESS] < (lowest := -1e3 * EXCESS_FLOOR * max(1.0, abs(minimum))):
        raise SolverError(
            f"the risk of {problem.loss!r} fell below what was taken for its minimum, "
            f"{minimum:.9g}; define minimum(self, moments) on the loss",
            float(times[table[EXCESS] < lowest][0]),
        )


def cautions_on(curve: Prediction, request: Request, answer: Answer, live: Floats) -> list[Caution]:
    """`live` has the columns of the table before any divergence."""
    messages = _failed_conditions(curve, request, answer, live) if live.size else ()
    cautions: list[Caution] = [(message, ValidityWarning) for message in messages if message]
    if curve.diverged_at is not None:
        message = f"{curve.rule!r} diverges: the risk is infinite from t = {curve.diverged_at:.6g}"
        cautions.append((message, DivergenceWarning))
    return cautions


def _failed_conditions(
    curve: Prediction, request: Request, answer: Answer, live: Floats
) -> Iterator[str | None]:
    training = request.training
    problem, rule, d = training.problem, training.rule, training.problem.dimension
    yield averaging_caution(rule)
    if problem.loss._unit:
        held = live[VARIANCE]
        if answer.about_origin:
            held = np.minimum(held, held + 2 * live[CROSS] + answer.b22)
        yield rounding_caution(problem.loss, float(held.max()), ROUNDING_SHARE * request.rtol)
    if answer.exact_fit_curvature and request.reads - {"t"}:
        # The state is X − X*, so at any other exact optimum the averages come from cancellation.
        rounding = EPSILON * answer.exact_fit_curvature * live[VARIANCE]
        if ((request.rtol * live[EXCESS] < rounding) & (live[CROSS] < -answer.b22)).any():
            yield (
                "X nears an optimum other than X*, such as −X*, where rounding can cost the "
                "learning rate its rtol; start on the side of X*, by changing the sign of the "
                "overlap"
            )
    yield from answer.solution.cautions
    if isinstance(data := problem.spectrum, Data) and curve.method != "discrete":
        echo = echo_caution(training, data, float(np.median(live[RATE])))
        yield (
            echo and f"{echo}. This method takes the rows for Gaussian; method='discrete' does not"
        )
    # On real rows, a coordinate-wise update has a stand-in, which gives its own caution.
    for update in (u for u in training.updates if u._isotropic or not isinstance(data, Data)):
        course = course_of(request, live[RATE], answer.minimum + live[EXCESS])
        if caution := update._caution(request.setting, course):
            yield f"the prediction for {rule!r} may be far off: {caution}"
    if d and all(update._isotropic for update in training.updates) and not request.step_time:
        ratios = {"γ·λ_max/d": live[RATE].max() * problem.spectrum._edges()[1] / d}
        ratios |= {
            f"{name}/d": rate / d for u in training.updates for name, rate in u._rates().items()
        }
        name, ratio = max(ratios.items(), key=lambda item: item[1])
        if ratio > LARGEST_STEP_RATIO:
            yield (
                f"{name} reaches {ratio:.2g}, but the limit of large d needs it below about "
                f"{LARGEST_STEP_RATIO}; method='discrete' follows the real steps at d = {d}"
            )
