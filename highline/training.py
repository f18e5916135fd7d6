"""The run that a user asks for, checked once and in the form that both engines need."""

from typing import NamedTuple

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.compiled import checked_rule
from highline.algorithms.rules.timetable import Timetable, phases_of
from highline.algorithms.updates.base import Update, factor_among, updates_of
from highline.base import checks
from highline.base.arrays import Floats
from highline.models.least_squares import is_least_squares
from highline.problem.data import Data
from highline.problem.problem import Problem
from highline.results.times import checked_iterations, checked_times

LARGEST_BATCH = 1e12


class Training(NamedTuple):
    """One algorithm on one problem, and the times at which to look at it."""

    problem: Problem
    rule: Rule  # in our units
    updates: list[Update]
    timetable: Timetable
    batch_size: int
    times: Floats  # in the order that they were asked for
    counts_steps: bool  # whether the user counts real steps, and not t
    shuffle: bool = False

    def in_the_limit(self) -> "Training":
        """The same, with schedules that are read at any time, and not only at whole steps."""
        return self._replace(timetable=Timetable(self.rule, float(self.times.max())))

    @property
    def is_plain(self) -> bool:
        """Whether each step is linear in the gradients, and treats all directions alike."""
        return not factor_among(self.updates) and all(u._isotropic for u in self.updates)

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
) -> Training:
    d = checks.instance("problem", problem, Problem, "Problem(PowerLaw(0.2))").dimension
    resolved = checked_rule(rule, is_least_squares(problem.loss), d)
    batch = checks.integer("batch_size", batch_size)
    checks.number("batch_size", batch, at_most=LARGEST_BATCH)
    updates, phases = updates_of(resolved, batch), phases_of(resolved)
    on_rows, shuffled = isinstance(problem.spectrum, Data), checks.flag("shuffle", shuffle)
    require_basis(resolved, problem._has_coordinates())
    if shuffled and not on_rows:
        raise ValueError(
            f"shuffle=True needs a data set, from Problem.from_data, but {problem!r} draws fresh "
            "samples at every step; leave shuffle out"
        )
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
    timetable = Timetable(resolved, float(times.max()), d)
    return Training(problem, resolved, updates, timetable, batch, times, counts_steps, shuffled)


def require_basis(rule: Rule, is_known: bool, advice: str = "use Problem.from_arrays") -> None:
    """Refuse a coordinate-wise rule, unless it is known how the coordinates lie."""
    if not (is_known or all(update._isotropic for update in rule._updates(1))):
        raise ValueError(
            f"{type(rule._core()).__name__} needs a diagonal covariance, or one fixed matrix: it "
            "acts on each coordinate, so its curves depend on the basis, not on the spectrum "
            f"alone; {advice}"
        )
