"""A value for each point of a grid of settings."""

import functools
import itertools
import math
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.analysis.trials import Family, Trials
from highline.base import checks, limits
from highline.base.errors import SolverError, ValidityWarning, muted, warn
from highline.base.parallel import Report, core_count, run_in_batches
from highline.methods.predict import RUNS, curve_for, method_for
from highline.methods.runs import LEAST_FIRST, TooSlow, require_time
from highline.problem.problem import Problem
from highline.results.batches import BatchSize
from highline.results.sweeps import Sweep
from highline.results.tuning import spelled

CELL_BYTES, CELL_SECONDS = 500, 1e-4  # at least


class Cell(NamedTuple):
    value: float
    error: float
    method: str
    remarks: list[str]


def sweep(
    problem: Problem,
    family: Callable[..., Rule],
    t: ArrayLike | None = None,
    *,
    grid: Mapping[str, Iterable[Any]],
    iterations: ArrayLike | None = None,
    samples: ArrayLike | None = None,
    batch_size: BatchSize = 1,
    shuffle: bool = False,
    quantity: str = "excess_risk",
    rtol: float = 1e-4,
    method: str = "auto",
    executor: Any = None,
    progress: bool | None = None,
) -> Sweep:
    """Find what `predict` gives at the end of the run, for every combination of some settings.

    The other arguments are those of `tune`.

    Args:
        problem: A law, or a finite problem.
        family: A rule's class, or any function from keywords to a rule.
        grid: The values of each keyword. One may be `batch_size`.
        executor: As for `simulate`.

    Raises:
        ValueError: No cell has an answer, or they need over about a minute of real runs.

    Warns:
        ValidityWarning: Some cells were refused, and are NaN, or `predict` warned about them.
    """
    trials = Trials(problem, t, iterations, batch_size, shuffle, quantity, rtol, method, samples)
    axes = _checked_grid(grid)
    builder, shape = Family(family, axes, "grid"), [len(values) for values in axes.values()]
    trials.checked()
    count = math.prod(shape)
    limits.require_memory(CELL_BYTES * count, f"a sweep of {count} cells")
    limits.require_time(CELL_SECONDS * count, f"a sweep of {count} cells")
    if executor is None:
        _require_time(trials, builder, {name: x[len(x) // 2] for name, x in axes.items()}, count)

    work = functools.partial(_cells, trials, builder, axes)
    batches = max(8 * core_count(), 64 if executor else 0)
    cells = run_in_batches(
        work, count, batches, executor=executor, progress=progress, title="sweep"
    )
    remarked = [cell.remarks[0] for cell in cells if cell.remarks]
    if not any(cell.method for cell in cells):
        raise ValueError(f"no cell of the sweep has an answer. {remarked[0]}")
    if remarked:
        lead = f"{len(remarked)} of the {count} cells are NaN or in doubt"
        warn(f"{lead}. {remarked[0]}", ValidityWarning)
    values, errors, methods = (np.reshape([cell[i] for cell in cells], shape) for i in range(3))
    return Sweep(axes, values, errors, methods, quantity, problem, str(builder))


def _cells(
    trials: Trials, family: Family, axes: dict[str, Any], numbers: range, report: Report
) -> list[Cell]:
    cells = []
    for point in itertools.islice(itertools.product(*axes.values()), numbers.start, numbers.stop):
        settings = dict(zip(axes, point, strict=True))
        with muted() as said:
            try:
                question = Trials.question(*family.case(trials, settings))
                curve = curve_for(question._replace(heartbeat=lambda: report(0.0)))
            except (ArithmeticError, SolverError, ValueError) as error:
                cell = Cell(math.nan, math.nan, "", [str(error)])
            else:
                verdict, unsettled = trials.judged(curve), [] if curve.settled else [curve._how()]
                cell = Cell(verdict.value, verdict.error, curve.method, said + unsettled)
        cells.append(
            cell._replace(remarks=[f"With {spelled(settings)}: {x}" for x in cell.remarks])
        )
        report(1 / len(numbers))
    return cells


def _require_time(trials: Trials, family: Family, typical: dict[str, Any], count: int) -> None:
    try:
        question = Trials.question(*family.case(trials, typical))
        needs_runs = method_for(question) is RUNS
    except (ArithmeticError, ValueError):
        return  # That cell will say why.
    try:
        if needs_runs:
            require_time(question, LEAST_FIRST * count)
    except TooSlow as error:
        raise ValueError(
            f"no equations are known for {family} on this problem, and {error}; ask for fewer "
            "cells or steps, or wait for them with method='runs'"
        ) from None


def _checked_grid(grid: object) -> dict[str, tuple[Any, ...]]:
    if not (isinstance(grid, Mapping) and grid and all(isinstance(name, str) for name in grid)):
        raise TypeError(
            "grid must map keywords to their values, such as {'lr': [0.1, 0.2]}, but got "
            f"{reprlib.repr(grid)}"
        )
    axes = {}
    for name, given in grid.items():
        values = checks.plain(given)
        values = values.tolist() if isinstance(values, np.ndarray) else values
        if (
            isinstance(values, str)
            or not isinstance(values, Iterable)
            or not (values := tuple(values))
        ):
            raise TypeError(f"grid[{name!r}] must be a sequence of values, but got {given!r}")
        axes[name] = values
    return axes
