"""The deterministic curves of SGD."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from highline import checks
from highline.errors import warn
from highline.losses.preparation import is_least_squares
from highline.problem.problem import Problem
from highline.progress import Progress
from highline.results.curves import Prediction, covariance_of, flushed
from highline.results.times import checked_statistics, checked_times, steps_at, times_at
from highline.rules.base import Rule
from highline.rules.compiled import checked_rule, compile_rule, quantities_read
from highline.solver.assembly import Method
from highline.solver.cautions import Caution, cautions_on, require_sound
from highline.solver.confirmation import Request
from highline.solver.expectation import expectation, require_exact
from highline.solver.recording import CROSS, EXCESS, RATE, READOUTS
from highline.solver.refinement import solve_to_tolerance
from highline.updates.bcos import coordinate_update

METHODS = ("auto", "eigen", "contour", "exact")
TIGHTEST_RTOL, LOOSEST_RTOL = 1e-12, 0.1
# The quadrature is confirmed at these shares of the horizon. The ratio is not a power of 2, so
# that they fall in different places of its panels.
_CHECK_SHARES = np.r_[0.0, 2.7 ** np.arange(-15.0, 1.0)]


def predict(
    problem: Problem,
    rule: Rule,
    t: ArrayLike,
    *,
    rtol: float = 1e-8,
    method: str = "auto",
    statistics: Mapping[str, Callable[[Any], Any]] | None = None,
    progress: bool | None = None,
) -> Prediction:
    """Solve for the curves that SGD follows as the dimension grows.

    Args:
        problem: A law, or a finite problem.
        rule: The learning-rate rule.
        t: A horizon, which gets a grid from 0 to it, or a sequence of times. t = steps / d.
        rtol: A bound on the relative error, quadrature and interpolation included. For losses
            other than least squares, the excess risk may instead be off by 1e-13.
        method: `"eigen"` integrates over the eigenvalues, and `"contour"` around them, from the
            Stieltjes transform. `"auto"` takes the first that the spectrum allows. `"exact"` is
            the exact expectation at finite d, for least squares with a rate fixed in advance.
        statistics: Smooth functions q by name. Each adds (X − X*)ᵀq(K)(X − X*) to `.statistics`.
        progress: Whether to show a progress bar. By default, long calls show one on a terminal.

    Raises:
        SolverError: The solve could not reach `rtol`.

    Warns:
        DivergenceWarning: The risk blew up, and is `inf` from `.diverged_at` on.
        ValidityWarning: On a finite problem, γ·λ_max/d passed 0.05, where the equations fail.
    """
    curve, cautions = predict_quietly(problem, rule, t, rtol, method, statistics, progress)
    for message, category in cautions:
        warn(message, category)
    return curve


def predict_quietly(
    problem: Problem,
    rule: Rule,
    t: ArrayLike,
    rtol: float = 1e-8,
    method: str = "auto",
    statistics: Mapping[str, Callable[[Any], Any]] | None = None,
    progress: bool | None = False,
    heartbeat: Callable[[], None] = lambda: None,
) -> tuple[Prediction, list[Caution]]:
    """`predict`, with its warnings returned, since threads cannot safely catch them.

    `heartbeat` is called between slices of the solve, and may raise to end it.
    """
    checks.instance("problem", problem, Problem, "Problem(PowerLaw(0.2))")
    least_squares = is_least_squares(problem.loss)
    rule = checked_rule(rule, least_squares)
    asked, functions = checked_times(t), checked_statistics(statistics)
    rtol = checks.number("rtol", rtol, at_least=TIGHTEST_RTOL, at_most=LOOSEST_RTOL)
    if checks.choice("method", method, METHODS) == "auto":
        method = problem.spectrum._default_method
    horizon = float(asked.max())

    with Progress(math.log1p(horizon), "predict", progress) as bar:

        def report(reached: float) -> None:
            heartbeat()
            bar.reach(math.log1p(reached))

        if method == "exact":
            finite = require_exact(problem, rule, least_squares)
            steps, index = np.unique(steps_at(asked, finite.dimension), return_inverse=True)
            times, minimum = times_at(steps, finite.dimension, horizon), problem.noise_std**2 / 2
            solution, readouts, b22 = expectation(
                finite, 2 * minimum, rule, steps, horizon, functions, report
            )
            nodes, fit_curvature = readouts.rows.shape[1], 0.0
        else:
            probes = np.concatenate([horizon * _CHECK_SHARES, asked[:: 1 + len(asked) // 8]])
            times, index = np.unique(np.concatenate([asked, probes]), return_inverse=True)
            index, checked = index[: len(asked)], np.sort(index[len(asked) :])
            request = Request(
                problem,
                rule,
                _method(problem, rule, method),
                times,
                checked,
                rtol,
                method == "contour",
                functions,
            )
            solution, readouts, loss, nodes = solve_to_tolerance(request, report)
            b22, minimum, fit_curvature = loss.b22, loss.minimum, loss.exact_fit_curvature

    table = solution.table
    live = np.isfinite(table[:, EXCESS])
    table[live, RATE] *= rule._factor(times[live])
    table[live, READOUTS:] += readouts.frozen
    require_sound(table[live], times[live], problem, minimum)

    rows = flushed(table[index]).T.copy()
    excess = np.maximum(rows[EXCESS], 0.0)
    curve = Prediction(
        t=asked,
        risk=minimum + excess,
        excess_risk=excess,
        learning_rate=rows[RATE],
        squared_distance=rows[READOUTS + 2],
        covariance=covariance_of(rows[READOUTS], rows[CROSS], b22),
        statistics=dict(zip(functions, rows[READOUTS + 3 :], strict=True)),
        problem=problem,
        rule=rule,
        method=method,
        rtol=rtol,
        diverged_at=solution.diverged_at,
        steps=solution.steps,
        nodes=nodes,
    )
    return curve, cautions_on(curve, table[live], fit_curvature)


def _method(problem: Problem, rule: Rule, method: str) -> Method:
    update = coordinate_update(rule, problem._is_diagonal())
    if update and method == "contour":
        raise ValueError(
            f"the contour cannot serve {rule!r}: a coordinate-wise rule's equations hold √λ, which "
            "is not analytic at 0; use method='eigen', with eigenvalues or a density"
        )
    return Method(compile_rule(rule), quantities_read(rule), update, rule._is_scheduled())
