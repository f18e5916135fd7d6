"""Rates that follow a Python function of time. The function is never compiled."""

from collections.abc import Sequence
from typing import Annotated, Any

import numpy as np

from highline.algorithms.rules.base import Rule, Wrapper
from highline.algorithms.rules.constant import Constant
from highline.base import checks
from highline.base.frozen import Frozen


def _checked_breaks(name: str, breaks: Sequence[float]) -> tuple[float, ...]:
    if np.size(checks.plain(breaks)) == 0:
        return ()
    return tuple(np.unique(checks.array(name, breaks, ndim=(0, 1), at_least=0)).tolist())


class Schedule(Rule):
    """γ = `function(t)`, where t = steps / d.

    Args:
        function: Any Python function of one float. It is called only for 0 ≤ t ≤ the last time.
            On a finite problem, it is called once for each step.
        breaks: The times at which it jumps. They need listing only on a law, or past ten million
            steps, and then only if a pulse could fall between the solver's samples.
    """

    function: checks.Function
    breaks: Annotated[Sequence[float], _checked_breaks] = ()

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

    function: checks.Function
    breaks: Annotated[Sequence[float], _checked_breaks] = ()

    def _schedules(self) -> tuple[Any, ...]:
        return (*super()._schedules(), self)


class InSteps(Frozen):
    """A function of the number of steps taken, as a function of t.

    `Timetable` also reads an array, with a value for each step, in the place of the function.
    """

    function: Any
    dimension: int

    def __call__(self, t: Any) -> Any:
        # (k/d)·d may fall just short of k, which would make a jump one step late.
        steps = t * self.dimension
        whole = steps.round() if isinstance(steps, np.ndarray) else round(steps)
        return self.function(steps + (whole / self.dimension == t) * (whole - steps))
