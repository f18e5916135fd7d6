"""The run that a user asks for, checked once and in the form that both engines need."""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.compiled import checked_rule, quantities_read
from highline.algorithms.rules.schedules import InSteps
from highline.algorithms.rules.timetable import BATCH_SIZE, MOMENTUM, Timetable, phases_of
from highline.algorithms.updates.base import Update, factor_among, updates_of
from highline.base import checks
from highline.base.arrays import Floats
from highline.models.least_squares import is_least_squares
from highline.problem.classes import RealRows
from highline.problem.problem import Problem
from highline.results.batches import Batches, checked_batch_size
from highline.results.times import (
    checked_iterations,
    checked_statistics,
    checked_times,
    whole_steps,
)


class Training(NamedTuple):
    """One algorithm on one problem, and the times at which to look at it."""

    problem: Problem
    rule: Rule  # in our units
    updates: list[Update]
    timetable: Timetable
    batch_size: int  # the largest, if it varies
    batches: Any  # one size, an array with one for each step, or on a law a function of t
    times: Floats  # in the order that they were asked for
    counts_steps: bool  # whether the user counts real steps, and not t
    shuffle: bool = False

    def in_the_limit(self) -> "Training":
        """The same, with schedules that are read at any time, and not only at whole steps."""
        return self._replace(timetable=self._timetable(None))

    def in_batches(self, batches: Any) -> "Training":
        """The same, with sizes that have been checked."""
        timetable = self._replace(batches=batches)._timetable(self.problem.dimension)
        if callable(batches):
            times = np.linspace(0, self.times.max(), 33).tolist()
            largest = max(timetable.rows_at(t)[BATCH_SIZE] for t in times)
        else:
            largest = np.max(batches)
        return self._replace(timetable=timetable, batch_size=math.ceil(largest), batches=batches)

    def checked_statistics(self, statistics: object) -> dict[str, Any]:
        if (functions := checked_statistics(statistics)) and self.problem._outputs:
            raise ValueError("statistics need one output; with several, read .covariance instead")
        return functions

    def _timetable(self, d: int | None) -> Timetable:
        sizes = self.batches
        if isinstance(sizes, np.ndarray):
            sizes = InSteps(sizes, self.problem.dimension or 1)
        return Timetable(self.rule, float(self.times.max()), d, sizes)

    @property
    def varying(self) -> str | None:
        """What varies besides the rate. Much of the theory takes it to be fixed."""
        rows = {BATCH_SIZE: "a batch size that varies", MOMENTUM: "a momentum that varies"}
        return next((name for row, name in rows.items() if self.timetable.varies(row)), None)

    @property
    def is_plain(self) -> bool:
        """Whether each step is linear in the gradients, and treats all directions alike."""
        updates = self.updates
        return not updates or (not factor_among(updates) and all(u._isotropic for u in updates))

    @property
    def has_test_rows(self) -> bool:
        return getattr(self.problem.spectrum, "test_features", None) is not None


def checked_training(
    problem: Problem,
    rule: object,
    t: object,
    iterations: object = None,
    batch_size: object = 1,
    shuffle: object = False,
    samples: object = None,
) -> Training:
    d = checks.instance("problem", problem, Problem, "Problem(PowerLaw(0.2))").dimension
    resolved = checked_rule(rule, is_least_squares(problem.loss), d)
    sizes = checked_batch_size(batch_size)
    batch = sizes if isinstance(sizes, int) else 1
    updates, phases = updates_of(resolved), phases_of(resolved)
    on_rows, shuffled = isinstance(problem.spectrum, RealRows), checks.flag("shuffle", shuffle)
    if problem._outputs:
        _require_meaning(resolved, updates, problem)
    require_basis(resolved, problem._has_coordinates())
    if shuffled and not on_rows:
        raise ValueError(
            f"shuffle=True needs a data set, from Problem.from_data, but {problem!r} draws fresh "
            "samples at every step; leave shuffle out"
        )
    if d is None and (samples is not None or isinstance(sizes, np.ndarray)):
        what = "samples" if samples is not None else "an array of batch sizes"
        raise ValueError(
            f"{what} counts real steps, so it needs a dimension, but {problem!r} is a law; use "
            "problem.at_dimension(d)"
        )
    if samples is not None:
        if t is not None or iterations is not None:
            raise ValueError("give samples, t or iterations, but only one of them")
        budgets = checks.integers("samples", samples, at_least=0).astype(float)
        if callable(sizes):
            sizes = Batches(sizes, problem, shuffled).table(budget=max(budgets.max(), 1))
        iterations = Batches(sizes, problem, shuffled).steps_within(budgets)
    if iterations is None:
        times = checked_times(t, phases)
    elif t is not None:
        raise ValueError("give t or iterations, but not both: t is iterations / d")
    elif d is None:
        raise ValueError(
            f"iterations counts real steps, so it needs a dimension, but {problem!r} is a law; use "
            "problem.at_dimension(d), or give t = steps / d"
        )
    else:
        times = checked_iterations(iterations, d, phases)
    counts_steps = iterations is not None or resolved is not rule
    timetable = Timetable(resolved, float(times.max()), d, batch)
    training = Training(
        problem, resolved, updates, timetable, batch, batch, times, counts_steps, shuffled
    )
    return training if isinstance(sizes, int) else _with_varying(training, sizes)


def _require_meaning(rule: Rule, updates: list[Update], problem: Problem) -> None:
    """Refuse what neither engine can do with several outputs."""
    assert problem._outputs
    require_basis(rule, problem._has_coordinates(), "with several outputs, it must be diagonal")
    if (
        quantities_read(rule) & {"alignment", "squared_distance"}
        and not problem._outputs.has_target
    ):
        raise ValueError(
            f"{type(rule._core()).__name__} needs one X* to aim at, but a network's units can be "
            "permuted, and a mixture has no X*"
        )
    factor = factor_among(updates)
    if any(update._idealised for update in updates) or (factor and factor._reads_loss):
        raise ValueError(f"{rule!r} reads the loss within its step, which needs one output")


def _with_varying(training: Training, sizes: Any) -> Training:
    if (factor := factor_among(training.updates)) and factor._reads_loss:
        raise ValueError(f"{type(factor).__name__} needs one batch_size for the whole run")
    if d := training.problem.dimension:
        steps = max(int(whole_steps(training.times, d).max()), 1)
        if callable(sizes):
            sizes = Batches(sizes, training.problem, training.shuffle).table(steps)
        if len(sizes := sizes[:steps]) == steps and sizes.min() == sizes.max():
            sizes = int(sizes[0])
    return training.in_batches(sizes)


def at_dimension(problem: Problem, d: int | None, batch_size: Any) -> tuple[Problem, Any]:
    """The finite problem for a call that takes a law with a `d`, and its batch size."""
    checks.instance("problem", problem, Problem, "Problem(PowerLaw(0.2))")
    if d is None:
        if problem.dimension is None:
            raise ValueError(f"d must be given, such as d=1000, because {problem!r} is a law")
        return problem, batch_size
    if callable(batch_size) and problem.dimension is None:
        return problem.at_dimension(d), lambda step: batch_size(step / d)
    return problem.at_dimension(d), batch_size


def require_basis(rule: Rule, is_known: bool, advice: str = "use Problem.from_arrays") -> None:
    """Refuse a coordinate-wise rule, unless it is known how the coordinates lie."""
    for update in () if is_known else rule._updates():
        if update._isotropic:
            continue
        owner = update._owner if isinstance(update._owner, Rule) else rule._core()
        raise ValueError(
            f"{type(owner).__name__} needs a diagonal covariance, or one fixed matrix: it "
            "acts on each coordinate, so its curves depend on the basis, not on the spectrum "
            f"alone; {advice}"
        )
