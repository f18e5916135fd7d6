"""Which equations `predict` solves, and whether they can serve the problem and the rule."""

from highline.algorithms.updates.base import factor_among
from highline.base import checks
from highline.models.least_squares import is_least_squares
from highline.problem.data import Data
from highline.problem.finite import FixedInstance
from highline.training import Training

METHODS = ("auto", "eigen", "contour", "discrete", "exact")
REAL_STEPS = ("discrete", "exact")

_KNOWN_IN_ADVANCE = {"t", "mean_eigenvalue", "mean_squared_eigenvalue"}


def checked_method(method: object, training: Training, reads: set[str]) -> str:
    """`reads` are the quantities that the rule names."""
    chosen, problem, updates = (
        checks.choice("method", method, METHODS),
        training.problem,
        training.updates,
    )
    has_map = all(update._isotropic for update in updates)
    has_contour = all(update._analytic for update in updates)
    if isinstance(problem.spectrum, Data) and factor_among(updates):
        raise ValueError(
            f"no equations are known for {training.rule!r} on real rows, where its step depends on "
            "each row's own length and residual; use simulate"
        )
    if isinstance(problem.spectrum, Data) and (training.shuffle or not has_map):
        if chosen in ("auto", "discrete"):
            return "discrete"
        beyond = "shuffle them" if training.shuffle else f"serve {training.rule!r}"
        raise ValueError(
            f"method={chosen!r} treats the rows as fresh Gaussian samples, so it cannot {beyond}; "
            "use method='discrete'"
        )
    if chosen == "auto":
        if training.has_test_rows:
            return "discrete"
        if (training.counts_steps or training.batch_size > 1) and problem.dimension and has_map:
            return "discrete"
        chosen = (
            problem.spectrum._default_method if has_contour or not problem.dimension else "eigen"
        )

    if chosen == "contour" and not has_contour:
        raise ValueError(
            f"the contour cannot serve {training.rule!r}, since the equations of momentum and of "
            "coordinate-wise rules hold only on the real axis; use method='eigen', with "
            "eigenvalues or a Density"
        )
    if chosen in REAL_STEPS and problem.dimension is None:
        raise ValueError(
            f"method={chosen!r} needs one finite problem, such as problem.at_dimension(d), but got "
            f"{problem!r}"
        )
    if chosen in REAL_STEPS and not has_map:
        raise ValueError(
            f"method={chosen!r} cannot serve {training.rule!r}: it needs a scalar rate, fixed in "
            "advance or not, and a coordinate-wise rule has only a limit; use method='eigen'"
        )
    if chosen == "exact" and (need := _obstacle_to_exact(training, reads)):
        raise ValueError(f"method='exact' needs {need}; method='discrete' approximates this case")
    return chosen


def _obstacle_to_exact(training: Training, reads: set[str]) -> str | None:
    problem, rule = training.problem, training.rule
    if not isinstance(problem.spectrum, FixedInstance):
        return "one finite problem, but random features differ with each draw"
    if not is_least_squares(problem.loss):
        return f"least squares, but the loss is {problem.loss!r}"
    if rule._core().start() or reads - _KNOWN_IN_ADVANCE or factor_among(training.updates):
        return f"a rate fixed in advance, such as Constant or Schedule, but got {rule!r}"
    return None
