"""A value for each point of a grid of settings."""

import functools
import math
import reprlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.analysis.trials import Family, Trial, attempt
from highline.base import checks, limits
from highline.base.errors import DivergenceWarning, ValidityWarning, muted, warn
from highline.base.parallel import Report, run_in_batches
from highline.methods.base import Question
from highline.methods.predict import RUNS, MeanOf, curve_for, method_for
from highline.methods.runs import LEAST_FIRST, means_of, needing_runs, require_time
from highline.problem.problem import Problem
from highline.results.batches import BatchSize
from highline.results.curves import Prediction
from highline.results.sweeps import Sweep
from highline.results.tuning import spelled

CELL_BYTES, CELL_SECONDS = 500, 1e-4  # at least


class Cell(NamedTuple):
    value: float
    error: float
    method: str
    remark: str  # why it is NaN or in doubt, if it is
    left_out: int = 0


def sweep(
    problem: Problem,
    family: Rule | Callable[..., Rule],
    t: ArrayLike | None = None,
    *,
    grid: Mapping[str, Iterable[Any]],
    iterations: ArrayLike | None = None,
    samples: ArrayLike | None = None,
    batch_size: BatchSize = 1,
    shuffle: bool = False,
    quantity: str | None = None,
    rtol: float = 1e-4,
    method: str = "auto",
    runs: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Sweep:
    """Find what `predict` gives at the end of the run, for every combination of some settings.

    The other arguments are those of `tune`.

    Args:
        problem: A law, or a finite problem.
        family: A rule, its class, or any function from keywords to a rule, as for `tune`.
        grid: The values of each keyword. One may be `batch_size`.
        runs: Give every cell the mean of just this many real runs, on shared samples. By default,
            a cell that needs runs takes at least 8, and more until its mean has settled.
        executor: As for `simulate`.

    Raises:
        ValueError: No cell has an answer, or they need over about a minute of real runs.

    Warns:
        ValidityWarning: Some cells were refused, and are NaN, or `predict` warned about them.
        DivergenceWarning: The mean of a cell leaves out a rare run that blew up.
    """
    base = Trial(problem, t, iterations, samples, batch_size, shuffle, quantity, rtol, method)
    base, axes = base.checked(), _checked_grid(grid)
    builder, shape = Family(family, axes, "grid"), [len(values) for values in axes.values()]
    if runs is not None:
        runs = checks.integer("runs", runs)
        if method not in ("auto", RUNS.name):
            raise ValueError(f"runs={runs} asks for real runs, so leave method={method!r} out")
        base = base._replace(method=RUNS.name)
    count = math.prod(shape)
    limits.require_memory(CELL_BYTES * count, f"a sweep of {count} cells")
    limits.require_time(CELL_SECONDS * count, f"a sweep of {count} cells")
    table = _Table(base, builder, axes, runs)
    if executor is None:
        table.require_time(shape)

    how = {"executor": executor, "progress": progress, "title": "sweep"}
    cells = run_in_batches(table.alone, count, **how)
    if waiting := [number for number, cell in enumerate(cells) if cell is None]:
        # Cells with one batch size can be stacked. The simulator spreads them over the cores.
        waiting.sort(key=lambda number: str(table.settings(number).get("batch_size")))
        groups = [waiting[i : i + base.together] for i in range(0, len(waiting), base.together)]
        work = functools.partial(table.stacked, groups)
        stacked = run_in_batches(work, len(groups), None if executor else 1, **how)
        for number, cell in zip(waiting, stacked, strict=True):
            cells[number] = cell
    remarked = [(table.settings(k), cell.remark) for k, cell in enumerate(cells) if cell.remark]
    if remarked:
        remark = f"With {spelled(remarked[0][0])}: {remarked[0][1]}"
        if not any(cell.method for cell in cells):
            raise ValueError(f"no cell of the sweep has an answer. {remark}")
        warn(f"{len(remarked)} of the {count} cells are NaN or in doubt. {remark}", ValidityWarning)
    if freaks := [spelled(table.settings(k)) for k, cell in enumerate(cells) if cell.left_out]:
        warn(f"a rare run blew up, and is left out, with {'; '.join(freaks)}", DivergenceWarning)
    values, errors, methods = (np.reshape([cell[i] for cell in cells], shape) for i in range(3))
    return Sweep(axes, values, errors, methods, base.quantity, problem, str(builder))


class _Waiting(Exception):
    """A cell needs runs on real rows, which are cheaper together with those of other cells."""


class _Table(NamedTuple):
    """Finds cells by their numbers, in any thread or process."""

    base: Trial
    family: Family
    axes: dict[str, tuple[Any, ...]]
    runs: int | None

    def settings(self, number: int) -> dict[str, Any]:
        place = np.unravel_index(number, [len(values) for values in self.axes.values()])
        return {name: values[i] for (name, values), i in zip(self.axes.items(), place, strict=True)}

    def require_time(self, shape: list[int]) -> None:
        middle = int(np.ravel_multi_index([size // 2 for size in shape], shape))
        question = attempt(self._question, middle, lambda _: None)
        if isinstance(question, Question) and attempt(method_for, question) is RUNS:
            reason = f"no equations are known for {self.family} on this problem"
            with needing_runs(reason, "ask for fewer cells or steps, or for runs=1"):
                require_time(question, (self.runs or LEAST_FIRST) * math.prod(shape))

    def alone(self, numbers: range, report: Report) -> list[Any]:
        """These cells, with `None` for each that is to be `stacked`."""

        def mean_of(question: Question) -> Prediction:
            if self.base.together > 1:
                raise _Waiting
            return _unless_refused(self._means([question])[0])

        cells: list[Cell | None] = []
        for number in numbers:
            try:
                cells.append(self._cell(number, report, mean_of))
            except _Waiting:
                cells.append(None)
            report(1 / len(numbers))
        return cells

    def stacked(self, groups: list[list[int]], share: range, report: Report) -> list[Cell]:
        cells = []
        for group in groups[share.start : share.stop]:
            with muted():
                means = self._means([self._question(number, report) for number in group])
            for number, mean in zip(group, means, strict=True):
                cells.append(self._cell(number, report, functools.partial(_unless_refused, mean)))
            report(1 / len(share))
        return cells

    def _question(self, number: int, report: Report) -> Question:
        question = self.family.trial(self.base, self.settings(number)).question()
        return question._replace(heartbeat=lambda: report(0.0))

    def _means(self, questions: list[Question]) -> list[Prediction | ValueError]:
        return means_of(questions, [self.runs] * len(questions) if self.runs else None)

    def _cell(self, number: int, report: Report, mean_of: MeanOf) -> Cell:
        with muted() as said:
            curve = attempt(lambda: curve_for(self._question(number, report), mean_of))
        if isinstance(curve, Exception):
            return Cell(math.nan, math.nan, "", str(curve))
        verdict = self.base.judged(curve)
        remark = "" if curve.settled or self.runs else curve._how()
        error = math.nan if curve.runs == 1 else verdict.error
        return Cell(verdict.value, error, curve.method, next(iter(said), remark), curve.left_out)


def _unless_refused(mean: Prediction | ValueError, *_: object) -> Prediction:
    if isinstance(mean, ValueError):
        raise mean
    return mean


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
