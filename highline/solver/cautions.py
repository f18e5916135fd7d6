"""What a finished solve must not be returned without: a last guard, and its warnings."""

import numpy as np

from highline.arrays import EPSILON, Floats
from highline.errors import DivergenceWarning, SolverError, ValidityWarning
from highline.losses.preparation import EXCESS_FLOOR
from highline.problem.problem import Problem
from highline.results.curves import Prediction, flushed
from highline.rules.averaging import averaging_caution
from highline.rules.compiled import quantities_read
from highline.solver.recording import EXCESS, RATE, READOUTS
from highline.updates.bcos import coordinate_update

# The equations drop a term of relative size γλ/d.
LARGEST_STEP_RATIO = 0.05

Caution = tuple[str, type[Warning]]


def require_sound(rows: Floats, times: Floats, problem: Problem, minimum: float) -> None:
    """A last guard: the dense output is evaluated at points that no step has tested."""
    unsound = np.isnan(rows).any(axis=1) | (rows[:, RATE] < 0)
    if unsound.any():
        t = float(times[unsound][0])
        raise SolverError(f"the rule or the loss gave NaN or a negative rate at t = {t:.6g}", t)
    below = rows[:, EXCESS] < -1e3 * EXCESS_FLOOR * max(1.0, abs(minimum))
    if below.any():
        raise SolverError(
            f"the risk of {problem.loss!r} fell below what was taken for its minimum, "
            f"{minimum:.9g}; define minimum(self, moments) on the loss",
            float(times[below][0]),
        )


def cautions_on(curve: Prediction, rows: Floats, fit_curvature: float) -> list[Caution]:
    cautions: list[Caution] = []
    d = curve.problem.dimension
    if d and curve.method != "exact" and not coordinate_update(curve.rule, True):
        ratio = rows[:, RATE].max(initial=0.0) * curve.problem.spectrum._edges()[1] / d
        if ratio > LARGEST_STEP_RATIO:
            message = (
                f"γ·λ_max/d reaches {ratio:.2g}, but the equations need it below about "
                f"{LARGEST_STEP_RATIO}; at d = {d}, trust simulate instead, or method='exact' for "
                "least squares at a rate fixed in advance"
            )
            cautions.append((message, ValidityWarning))
    # The state is X − X*, so at any other exact optimum the loss's averages come from cancellation.
    rounding = EPSILON * fit_curvature * flushed(rows[:, READOUTS])
    if (curve.rtol * rows[:, EXCESS] < rounding).any() and quantities_read(curve.rule) - {"t"}:
        message = (
            "X nears an optimum other than X*, such as −X*, where rounding can cost the learning "
            "rate its rtol; start on the side of X*, by changing the sign of the overlap"
        )
        cautions.append((message, ValidityWarning))
    if caution := averaging_caution(curve.rule):
        cautions.append((caution, ValidityWarning))
    if curve.diverged_at is not None:
        message = f"{curve.rule!r} diverges: the risk is infinite from t = {curve.diverged_at:.6g}"
        cautions.append((message, DivergenceWarning))
    return cautions
