"""All that is set in advance for each step of one run, in the form that the engines read."""

import bisect
import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.schedules import InSteps
from highline.algorithms.rules.shapes import Decay, Shape
from highline.base import checks
from highline.base.arrays import Floats
from highline.base.frozen import brief
from highline.numerics.breaks import TooRough, breaks_of_function, breaks_of_table

# A user's function is called at every step of a run that has no more than this.
LONGEST_TABLE = 10**7
# Otherwise, it is searched for jumps at this many times, or at this many steps.
SAMPLED_TIMES, SAMPLED_STEPS = 2**14, 2**20
# A formula that ends at 0, such as 1 − t/T, may round to slightly less.
ROUNDING = 1e-15
# Between whole steps, a function of the step is interpolated through this many of them.
STENCIL = 6
CHUNK = 2**16
# The rows of a timetable.
FACTOR, BATCH_SIZE, MOMENTUM = range(3)
# For each row: its name, its least value, and a bound above its values.
_RANGES = [("schedule", 0, math.inf), ("batch_size", 1, math.inf), ("momentum", 0, 1.0)]


class Timetable:
    """The product of a rule's schedules, the batch size and the momentum, from t = 0 to `horizon`.

    With a dimension `d`, the run takes real steps, and a user's function is read only at those.
    The momentum is NaN unless an update reads it from here.
    """

    def __init__(
        self, rule: Rule, horizon: float, d: int | None = None, batch_size: Any = 1
    ) -> None:
        self._rule, self._horizon, self._d = rule, horizon, d
        momenta = (update._momentum for update in rule._updates() if update._momentum is not None)
        given = [(FACTOR, schedule.function) for schedule in rule._schedules()]
        given += [(BATCH_SIZE, batch_size), (MOMENTUM, next(momenta, math.nan))]
        # Each row is a constant times some functions, which take one t or an array of them.
        self._constants = [1.0] * 3
        self._functions: list[tuple[int, Callable[[Any], Any]]] = []
        for row, value in given:
            if callable(value):
                self._functions.append((row, self._of_time(value, row)))
            else:
                self._constants[row] = float(value)
        self._users = [function for _, function in self._functions if isinstance(function, _OfTime)]

    def _of_time(self, function: Callable[[Any], Any], row: int) -> Callable[[Any], Any]:
        if row == FACTOR and _phases_of(function) is not None:
            return function
        if isinstance(function, InSteps):
            return _OfStep(function.function, row, self._horizon, function.dimension, True)
        if self._d:
            return _OfStep(function, row, self._horizon, self._d, False)
        return _OfTime(function, row, self._horizon)

    def __bool__(self) -> bool:
        return bool(self._functions)

    def varies(self, row: int) -> bool:
        return any(place == row for place, _ in self._functions)

    @property
    def is_sampled(self) -> bool:
        """Whether reading it calls a user's function again, since the run has no table of it."""
        return not all(user.has_table for user in self._users)

    @functools.cached_property
    def breaks(self) -> list[float]:
        """Sorted times between which it is smooth, with no feature that a solver could skip."""
        declared = declared_breaks(self._rule)
        found = (t for user in self._users for t in user.breaks(declared).tolist())
        return sorted({*declared, *found})

    def is_flat(self, first: float, last: float) -> bool:
        """Whether it is known not to change between two times that no break parts."""
        return all(
            isinstance(getattr(f, "function", f), Decay)
            and f(first) == f((first + last) / 2) == f(last)
            for _, f in self._functions
        )

    def over(self, times: Floats) -> Floats:
        """The product of the schedules."""
        factors = (function(times) for row, function in self._functions if row == FACTOR)
        return np.asarray(math.prod(factors, start=np.ones(len(times))))

    def rows_at(self, t: float, *_: float) -> list[float]:
        """For the solver's callback, which passes as many numbers as it gets back."""
        rows = self._constants.copy()
        for row, function in self._functions:
            rows[row] *= function(t)
        return rows

    def rows_between(self, first: int, end: int) -> Floats:
        """With a column for each of the real steps from `first` up to `end`."""
        assert self._d
        rows = np.repeat(np.array(self._constants)[:, None], end - first, axis=1)
        for row, function in self._functions:
            # Rounding must not take a time past the horizon, where a schedule may end.
            rows[row] *= function(np.minimum(np.arange(first, end) / self._d, self._horizon))
        return rows


def phases_of(rule: Rule) -> list[float]:
    """The breaks of our own schedules, between which a plot needs points."""
    return sorted({t for each in rule._schedules() for t in _phases_of(each.function) or ()})


def declared_breaks(rule: Rule) -> list[float]:
    """Those, and the ones that the user listed. Finding them calls none of a user's code."""
    listed = (t for each in rule._schedules() for t in each.breaks)
    return sorted({*phases_of(rule), *listed, *(t for u in rule._updates() for t in u._breaks)})


def first_steps(breaks: Sequence[float], d: float) -> list[float]:
    """The first real step from each break on. One that is past a step by rounding is at it."""
    return [float(math.ceil(t * d * (1 - 1e-14))) for t in breaks]


def _phases_of(function: object) -> Sequence[float] | None:
    """The breaks of one of our own schedules, or `None` for a user's function."""
    if isinstance(function, InSteps) and isinstance(function.function, Shape):
        return [steps / function.dimension for steps in function.function.breaks]
    return function.breaks if isinstance(function, Shape) else None


class _OfTime:
    """A user's function of t, in the limit of large d."""

    has_table = False

    def __init__(self, function: Any, row: int, horizon: float) -> None:
        self._function, self._horizon = function, horizon
        self._name, self._least, self._below = _RANGES[row]

    def __str__(self) -> str:
        return f"the {self._name} {brief(self._function)}"

    def __call__(self, t: Any) -> Any:
        # The solver asks for one time after another, and NumPy is slow on single numbers.
        if isinstance(t, np.ndarray):
            return self._values(t.tolist())
        return self._checked(self._call([t])[0], t)

    def breaks(self, declared: Sequence[float]) -> Floats:
        if not self._horizon:
            return np.zeros(0)
        return self._search(self, self._horizon, SAMPLED_TIMES, declared)

    def _search(self, *arguments: Any) -> Floats:
        try:
            return breaks_of_function(*arguments)
        except TooRough:
            raise ValueError(
                f"{self} jumps too often for its jumps to be found; "
                "list their times in `breaks`, or make it smooth"
            ) from None

    def _values(self, arguments: Sequence[Any]) -> Floats:
        returned = self._call(arguments)
        with contextlib.suppress(RuntimeError, TypeError, ValueError):
            values = np.array(returned).reshape(len(returned))
            is_number = values.dtype.kind in "biuf"
            if is_number and self._least - ROUNDING <= values.min() <= values.max() < self._below:
                return np.asarray(np.maximum(values, 0.0, dtype=float))
        return np.array(list(map(self._checked, returned, arguments)), float)

    def _call(self, arguments: Sequence[Any]) -> list[Any]:
        returned: list[Any] = []
        try:
            for argument in arguments:  # `map` would take a StopIteration for the end of them.
                returned.append(self._function(argument))
        except (ArithmeticError, LookupError, StopIteration, TypeError, ValueError) as error:
            cause = str(error) or type(error).__name__
            raise ValueError(f"{self} failed at {self._place(argument)}: {cause}") from error
        return returned

    def _checked(self, value: Any, argument: float) -> float:
        least, below = self._least, self._below
        with contextlib.suppress(TypeError, ValueError):
            number = checks.plain(value)
            number = number.item() if isinstance(number, np.ndarray | np.generic) else number
            number = float(number) if isinstance(number, bool) else number
            return max(checks.number("", number, at_least=least - ROUNDING, below=below), 0.0)
        bound = f" and below {below:g}" if below < math.inf else ""
        raise ValueError(
            f"{self} returned {value!r} at {self._place(argument)}, "
            f"but must return a finite number, at least {least:g}{bound}"
        )

    def _place(self, argument: float) -> str:
        return f"t = {argument}"


class _OfStep(_OfTime):
    """A user's function that is called only at whole steps: with the step, or else with its t.

    An array with a value for each step can stand for the function.
    """

    def __init__(self, function: Any, row: int, horizon: float, d: int, takes_steps: bool) -> None:
        super().__init__(function, row, horizon)
        self._d, self._takes_steps = d, takes_steps
        self._count = max(math.floor(horizon * d * (1 + 1e-14)), 1)
        self.has_table = self._count <= LONGEST_TABLE
        self._stretches: list[float] | None = None
        if isinstance(function, np.ndarray):
            if len(function) < self._count:
                raise ValueError(
                    f"the {self._name} has values for {len(function)} steps, but the run takes "
                    f"{self._count}"
                )
            self._table, self.has_table = function[: self._count].astype(float), True

    @functools.cached_property
    def _table(self) -> Floats:
        chunks = np.split(np.arange(self._count), range(CHUNK, self._count, CHUNK))
        return np.concatenate([self._evaluated(steps) for steps in chunks])

    @functools.cached_property
    def _after_last(self) -> float:
        """The factor that a result shows at its last time. No step uses it, so none need exist."""
        with contextlib.suppress(ValueError):
            if not self._takes_steps:
                return float(self._evaluated(np.array([float(self._count)]))[0])
        return float(self._taken(np.array([self._count - 1.0]))[0])

    def _evaluated(self, steps: Any) -> Floats:
        if self._takes_steps:
            return self._values(list(map(int, steps.tolist())))
        return self._values(np.minimum(steps / self._d, self._horizon).tolist())

    def _taken(self, steps: Floats) -> Floats:
        return self._table[steps.astype(np.int64)] if self.has_table else self._evaluated(steps)

    def __call__(self, t: Any) -> Any:
        if isinstance(t, np.ndarray):
            steps = (t * self._d).round()
            taken = (np.abs(t * self._d - steps) <= 1e-14 * steps) & (steps < self._count)
            values = np.empty(len(t))
            values[taken] = self._taken(steps[taken])
            values[~taken] = [self(each) for each in t[~taken].tolist()]
            return values
        steps = t * self._d
        if not abs(steps - (step := round(steps))) <= 1e-14 * steps:
            return self._interpolated(steps)
        if step >= self._count:
            return self._after_last
        return self._table.item(step) if self.has_table else self._evaluated(np.r_[step]).item()

    def breaks(self, declared: Sequence[float]) -> Floats:
        known = first_steps(declared, self._d)
        if self.has_table:
            steps = breaks_of_table(self._table)
        else:
            steps = self._search(self._taken, self._count - 1.0, SAMPLED_STEPS, known, 1.0)
        self._stretches = sorted({0.0, *steps.tolist(), *known, math.inf})
        return steps / self._d

    def _interpolated(self, steps: float) -> float:
        """For the limit of large d: Lagrange's polynomial, from the steps of one smooth stretch."""
        if self._stretches is None:
            self.breaks(())
        assert self._stretches
        place = bisect.bisect(self._stretches, min(steps, self._count - 1))
        first, end = self._stretches[place - 1], min(self._stretches[place], self._count)
        first = max(first, min(math.ceil(steps - STENCIL / 2), end - STENCIL))
        nodes = np.arange(first, min(first + STENCIL, end))
        unit = np.eye(len(nodes))
        ratios = np.where(unit, 1.0, (steps - nodes) / (nodes[:, None] - nodes + unit))
        return max(float(ratios.prod(axis=1) @ self._taken(nodes)), self._least)

    def _place(self, argument: float) -> str:
        if self._takes_steps:
            return f"step {argument}"
        return f"step {round(argument * self._d)}, where t = {argument}"
