"""The deterministic curves of SGD."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.compiled import compiled_with_reads
from highline.base import checks, limits
from highline.base.arrays import Floats
from highline.base.errors import warn
from highline.base.progress import Progress
from highline.methods.cautions import Caution, cautions_on, require_sound
from highline.methods.choice import REAL_STEPS, checked_method
from highline.problem.data import Data
from highline.problem.problem import Problem
from highline.results.curves import Prediction, covariance_of
from highline.results.times import BYTES_PER_TIME, checked_statistics, whole_steps
from highline.solver.refinement import solve_to_tolerance
from highline.solver.request import (
    CROSS,
    DISTANCE,
    DIVERGED,
    EXCESS,
    LOOSEST_RTOL,
    RATE,
    STATISTICS,
    TIGHTEST_RTOL,
    VARIANCE,
    Request,
)
from highline.solver.rows.solve import solve_on_rows
from highline.solver.setting import setting_of, within
from highline.training import Training, checked_training

BYTES_PER_STATISTIC = 24


def predict(
    problem: Problem,
    rule: Rule,
    t: ArrayLike | None = None,
    *,
    iterations: ArrayLike | None = None,
    batch_size: int = 1,
    shuffle: bool = False,
    rtol: float = 1e-8,
    method: str = "auto",
    statistics: Mapping[str, Callable[[Any], Any]] | None = None,
    progress: bool | None = None,
) -> Prediction:
    """Solve for the curves that SGD follows in high dimensions.

    Args:
        problem: A law, or a finite problem.
        rule: The learning-rate rule, or an optimiser from `optim`.
        t: A horizon, which gets a grid from 0 to it, or a sequence of times. t = steps / d.
        iterations: In place of `t`, a number of steps or a sequence of them, for a finite problem.
        batch_size: How many samples each step averages.
        shuffle: On a data set, whether each epoch visits every row once, in a fresh order, and
            keeps a short last batch. By default, rows are drawn with replacement.
        rtol: A bound on the relative error, quadrature and interpolation included. For losses
            other than least squares, the excess risk may instead be off by 1e-13. It has no effect
            on real rows, whose equations are approximate, and are solved to about 0.5%.
        method: `"eigen"` and `"contour"` solve the limit of large d, by integrating over the
            eigenvalues or around them. `"discrete"` follows the real steps at the problem's d.
            `"exact"` is the same, but refuses any case in which that is not the exact expectation.
            On a data set, only `"discrete"` follows the real rows and gives a `.test_risk`; the
            others take the rows for Gaussian. `"auto"` is `"discrete"` if a finite problem comes
            with `iterations`, a `batch_size`, `shuffle`, test rows or an optimiser from `optim`,
            and is otherwise the limit.
        statistics: Smooth functions q by name. Each adds (X − X*)ᵀq(K)(X − X*) to `.statistics`.
        progress: Whether to show a progress bar. By default, long calls show one on a terminal.

    Raises:
        SolverError: The solve could not reach `rtol`.

    Warns:
        DivergenceWarning: The risk blew up, and is `inf` from `.diverged_at` on.
        ValidityWarning: A condition of the equations fails, such as γ·λ_max ≪ d for the limit.
    """
    curve, cautions = predict_quietly(
        problem,
        rule,
        t,
        iterations=iterations,
        batch_size=batch_size,
        shuffle=shuffle,
        rtol=rtol,
        method=method,
        statistics=statistics,
        progress=progress,
    )
    for message, category in cautions:
        warn(message, category)
    return curve


def predict_quietly(
    problem: Problem,
    rule: Rule,
    t: ArrayLike | None = None,
    *,
    iterations: ArrayLike | None = None,
    batch_size: int = 1,
    shuffle: bool = False,
    rtol: float = 1e-8,
    method: str = "auto",
    statistics: Mapping[str, Callable[[Any], Any]] | None = None,
    progress: bool | None = False,
    heartbeat: Callable[[], None] = lambda: None,
) -> tuple[Prediction, list[Caution]]:
    """`predict`, with its warnings returned, since threads cannot safely catch them.

    `heartbeat` is called between slices of the solve, and may raise to end it.
    """
    training = checked_training(problem, rule, t, iterations, batch_size, shuffle)
    asked, functions = training.times, checked_statistics(statistics)
    if functions:
        size = len(asked) * (BYTES_PER_TIME + BYTES_PER_STATISTIC * len(functions))
        limits.require_memory(size, f"{len(functions)} statistics at {len(asked)} times")
    rtol = checks.number("rtol", rtol, at_least=TIGHTEST_RTOL, at_most=LOOSEST_RTOL)
    request, method = request_of(training, rtol, method, functions)
    times, d = request.times, problem.dimension if request.step_time else None
    with Progress(math.log1p(request.time_of(times[-1])), "predict", progress) as bar:

        def report(reached: float) -> None:
            heartbeat()
            bar.reach(math.log1p(reached))

        on_rows = method == "discrete" and isinstance(problem.spectrum, Data)
        answer = (solve_on_rows if on_rows else solve_to_tolerance)(request, report)

    solution = answer.solution
    rows = live = solution.table
    if solution.status == DIVERGED:
        live = rows[:, : np.count_nonzero(rows[EXCESS] < math.inf)]
    reached = (np.minimum(times / d, asked.max()) if d else times)[: live.shape[1]]
    if training.timetable:
        live[RATE] *= training.timetable.over(reached)
    require_sound(live, reached, problem, answer.minimum)
    if not _is_sorted(asked):
        rows = np.ascontiguousarray(rows[:, np.argsort(np.argsort(asked))])

    excess = np.maximum(rows[EXCESS], 0.0)
    curve = Prediction(
        t=asked,
        risk=answer.minimum + excess,
        excess_risk=excess,
        learning_rate=rows[RATE],
        squared_distance=rows[DISTANCE] if answer.has_distance else np.full(len(asked), np.nan),
        covariance=covariance_of(rows[VARIANCE], rows[CROSS], answer.b22),
        statistics=dict(zip(functions, rows[STATISTICS:], strict=False)),
        problem=problem,
        rule=rule,
        batch_size=training.batch_size,
        shuffle=training.shuffle,
        test_risk=rows[-1] if on_rows and training.has_test_rows else None,
        _counts_steps=training.counts_steps,
        method=method,
        rtol=rtol,
        diverged_at=solution.time if solution.status == DIVERGED else None,
        steps=solution.steps,
        nodes=answer.nodes,
    )
    return curve, cautions_on(curve, request, answer, live)


def request_of(
    training: Training, rtol: float, method: str, statistics: Mapping[str, Callable[[Any], Any]]
) -> tuple[Request, str]:
    """The request, and the method that it uses."""
    compiled, reads = compiled_with_reads(training.rule)
    method = checked_method(method, training, reads)
    d, times = training.problem.dimension if method in REAL_STEPS else None, np.sort(training.times)
    times, step_time = (whole_steps(times, d), 1 / d) if d else (times, 0.0)
    setting = setting_of(training) if training.updates else None
    training, contour = within(training, setting) if setting else training, method == "contour"
    request = Request(
        training, compiled, reads, times, step_time, rtol, contour, statistics, setting
    )
    return request, method


def _is_sorted(times: Floats) -> bool:
    return bool((times[1:] >= times[:-1]).all())
