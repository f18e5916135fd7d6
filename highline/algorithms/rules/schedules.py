"""Rates that follow a Python function of time. The function is never compiled."""

import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from highline.algorithms.rules.base import Rule, Wrapper
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.shapes import Shape
from highline.base import checks
from highline.base.arrays import Floats
from highline.base.frozen import Frozen, brief

# A formula that ends at 0, such as 1 − t/T, may round to slightly less.
ROUNDING = 1e-15


class Schedule(Rule):
    """γ = `function(t)`, where t = steps / d.

    Args:
        function: Any Python function of one float. It is called only for 0 ≤ t ≤ the last time.
        breaks: The times at which it jumps. The solver finds a jump that is not listed, at some
            cost, but it can miss a pulse shorter than a hundredth of the horizon.
    """

    function: Callable[[float], float]
    breaks: Sequence[float] = ()

    def __post_init__(self) -> None:
        checks.function("function", self.function)
        self._set(breaks=_checked_breaks(self.breaks))

    def _core(self) -> Rule:
        return Constant(1.0)

    def _schedules(self) -> tuple[Any, ...]:
        return (self,)


class Scaled(Wrapper):
    """γ = `function(t)` times the rate of `rule`: a warm-up or a cosine decay for any rule.

    Args:
        rule: The rule to scale. Its memory sees the scaled rate, which is the one applied.
        function: `Cosine`, `Linear`, `WarmupStableDecay`, or any function as for `Schedule`.
        breaks: As for `Schedule`. Our own schedules know theirs.
    """

    function: Callable[[float], float]
    breaks: Sequence[float] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.function("function", self.function)
        self._set(breaks=_checked_breaks(self.breaks))

    def _schedules(self) -> tuple[Any, ...]:
        return (*super()._schedules(), self)


class InSteps(Frozen):
    """A function of the number of steps taken, as a function of t."""

    function: Callable[[Any], float]
    dimension: int

    def __call__(self, t: Any) -> Any:
        steps = t * self.dimension
        if isinstance(self.function, Shape):
            return self.function(steps)
        # A user's function may index a table, or divide with //.
        return self.function(round(steps) if abs(steps - round(steps)) <= 1e-14 * steps else steps)


class Timetable:
    """The product of all of a rule's schedules.

    Attributes:
        phases: The breaks of our own schedules, between which a plot needs points.
        breaks: Those, and the ones that the user listed. Finding them calls none of a user's code.
    """

    def __init__(self, rule: Rule) -> None:
        schedules = rule._schedules()
        self._functions = [schedule.function for schedule in schedules]
        self.phases = sorted({t for f in self._functions for t in _phases_of(f) or ()})
        self.breaks = sorted({*self.phases, *(t for s in schedules for t in s.breaks)})

    def __bool__(self) -> bool:
        return bool(self._functions)

    def at(self, t: float) -> float:
        """The solver calls this thousands of times, so our own schedules go unchecked."""
        factor = 1.0
        for function in self._functions:
            factor *= function(t) if isinstance(function, Shape) else _value(function, t)
        return factor

    def over(self, times: Floats) -> Floats:
        factors = np.ones(len(times))
        for function in self._functions:
            ours = _phases_of(function) is not None
            factors *= function(times) if ours else [_value(function, t) for t in times.tolist()]
        return factors


def _phases_of(function: object) -> Sequence[float] | None:
    """The breaks of one of our own schedules, or `None` for a user's function."""
    if isinstance(function, InSteps) and isinstance(function.function, Shape):
        return [steps / function.dimension for steps in function.function.breaks]
    return function.breaks if isinstance(function, Shape) else None


def _checked_breaks(breaks: Sequence[float]) -> tuple[float, ...]:
    if np.size(breaks) == 0:
        return ()
    return tuple(np.unique(checks.array("breaks", breaks, ndim=(0, 1), at_least=0)).tolist())


def _value(function: Callable[[float], float], t: float) -> float:
    try:
        value: object = function(t)
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"the schedule {brief(function)} failed at t = {t}: {error}") from error
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if not (isinstance(value, float | numbers.Real) and -ROUNDING <= float(value) < math.inf):
        raise ValueError(
            f"the schedule {brief(function)} returned {value!r} at t = {t}, but must return "
            "a finite number, at least 0"
        )
    return max(float(value), 0.0)
