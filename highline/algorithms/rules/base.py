"""The protocol that every learning-rate rule follows."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

from highline.base import checks
from highline.base.frozen import Frozen, UserCode


class Quantities(NamedTuple):
    """What a rule can read from `now`. Read the fields by name: more may be added.

    Attributes:
        t: The time, steps / d.
        squared_gradient: G: ‖g‖²/d for this step's mean gradient g, and m·I/B in the equations.
        squared_sample: ‖a‖²/d for this step's sample, and m in the equations. For a batch of B,
            it is G over the mean of f′², and m/B in the equations.
        risk: R = E f.
        excess_risk: R minus its minimum.
        squared_risk_gradient: ‖∇R‖².
        alignment: ⟨X − X*, ∇R⟩.
        squared_distance: ‖X − X*‖².
        squared_travel: ‖X − X₀‖².
        curvature: A = E ∂²f/∂x².
        squared_slope: I/B, where I = E f′² and B is the batch size.
        mean_eigenvalue: m = Tr K / d.
        mean_squared_eigenvalue: m₂ = Tr K² / d.
        peak: The largest value that the rule's `watch` has returned so far.
    """

    t: float
    squared_gradient: float
    squared_sample: float
    risk: float
    excess_risk: float
    squared_risk_gradient: float
    alignment: float
    squared_distance: float
    squared_travel: float
    curvature: float
    squared_slope: float
    mean_eigenvalue: float
    mean_squared_eigenvalue: float
    peak: float


class Rule(Frozen, protocol=True):
    """The base class of learning-rate rules. A subclass runs compiled, in both engines.

    1. Declare settings as annotated fields, as in a dataclass. Methods read them from `self`.
    2. Define `rate`.
    3. If the rule remembers something, define `start` and `drift`.
    4. If it needs a running maximum, define `watch`.

    numba compiles `rate`, `drift` and `watch`, with the methods and plain functions that they call.
    They may use `math`, and NumPy's functions of numbers. The engines compute only the quantities
    that this code names.
    """

    _least_squares_only: ClassVar[str | None] = None  # the reason, if there is one

    def rate(self, now: Quantities, memory: Any) -> float:
        """Return the learning rate γ ≥ 0. A step is γ/d times the gradient."""
        raise NotImplementedError

    def start(self) -> Mapping[str, float]:
        """Return the name and first value of each number in `memory`."""
        return {}

    def drift(self, now: Quantities, memory: Any, rate: float, change: Any) -> None:
        """Set `change.name` to the time derivative of each `memory.name`.

        `rate` is the rate that was really applied. In a run, a step adds `change.name / d`:
        before the step's rate is computed, or after it if the derivative depends on `rate`.
        """

    def watch(self, now: Quantities, memory: Any) -> float:
        """Return the quantity whose running maximum `rate` and `drift` read as `now.peak`."""
        raise NotImplementedError

    # The engines see a rule as a compiled core, schedules that Python evaluates, and updates.

    def _at_dimension(self, d: int | None) -> "Rule":
        """The same rule in our units, which is the form that the methods below need."""
        return self

    def _core(self) -> "Rule":
        return self

    def _schedules(self) -> tuple[Any, ...]:
        return ()

    def _updates(self) -> tuple[Any, ...]:
        return ()

    def _limitation(self, now: Quantities) -> str | None:
        """Why the rule may have failed in the state `now`, if it knows."""
        return None


class Wrapper(Rule):
    """A rule that adds something to another, and leaves the rest to it."""

    rule: Rule

    def __post_init__(self) -> None:
        checks.instance("rule", self.rule, Rule, "AdaGradNorm()")
        super().__post_init__()

    def _at_dimension(self, d: int | None) -> Rule:
        if isinstance(self.rule, UserCode):
            self.rule()
        inner = self.rule._at_dimension(d)
        return self if inner is self.rule else dataclasses.replace(self, rule=inner)

    def _core(self) -> Rule:
        return self.rule._core() if isinstance(self.rule, Rule) else self.rule

    def _schedules(self) -> tuple[Any, ...]:
        # A loaded result holds only the name of a user's rule.
        return self.rule._schedules() if isinstance(self.rule, Rule) else ()

    def _updates(self) -> tuple[Any, ...]:
        return self.rule._updates() if isinstance(self.rule, Rule) else ()
