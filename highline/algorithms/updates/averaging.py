"""Averages of the iterates, and Schedule-Free SGD."""

import dataclasses
from typing import Any

from highline.algorithms.updates.base import (
    ON_AVERAGE,
    Entry,
    Instant,
    Linear,
    UpdateWrapper,
    Vector,
)
from highline.base import checks

# In the limit, c has a pole at the start. So an average is born with an age of this share of t.
LEAST_AGE = 1e-12


class Average(UpdateWrapper, Linear):
    """X̄ ← X̄ + h·c·(X − X̄), after X has taken its step. Results report X̄.

    The weights are c, and the share h·c of that step which X̄ takes too.
    """

    _place = ON_AVERAGE

    def _transform(self, now: Instant, weights: Any, at: Entry) -> tuple[float, float]:
        forgetting, share = weights
        return at.direction, forgetting * (at.error - at.own) - share * now.rate * at.direction


class Averaged(Average):
    """Reports an average X̄ of the iterates. The steps, and what the rule reads, are unchanged.

    Args:
        rule: The rule that gives γ.
        power: ρ. The iterate at time t has a weight of about t^ρ, so 0 is the uniform average.
        forgetting_rate: c, per unit of t, for an exponential moving average instead. Its decay for
            one step is 1 − c/d.
        start: The time t from which steps count, for a tail average. Until then, X̄ is X.
    """

    _: dataclasses.KW_ONLY
    power: checks.NonNegative = 0.0
    forgetting_rate: checks.Positive | None = None
    start: checks.NonNegative = 0.0  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.forgetting_rate and self.power:
            raise ValueError("give power or forgetting_rate, since each makes its own average")

    @property
    def _fixed_rate(self) -> float:
        return self.forgetting_rate or 0.0

    def _vectors(self) -> tuple[Vector, ...]:
        return (Vector(position=True),)

    def _weights(self, now: Instant) -> tuple[float, float]:
        age = now.t - self.start
        if self.start and (age < 0 or age == now.h == 0):  # X̄ moves as X does.
            return 1 / now.h if now.h else 0.0, 1.0
        span = (now.h or LEAST_AGE * self.start) + age / (1 + self.power)
        forgetting = self._fixed_rate or 1 / span
        return forgetting, now.h * forgetting

    @property
    def _breaks(self) -> tuple[float, ...]:
        return (self.start,) if self.start else ()

    def _rates(self) -> dict[str, float]:
        return {"forgetting_rate": self._fixed_rate}


class ScheduleFree(Average):
    """Schedule-Free SGD (arXiv 2405.15682): the gradient is taken at Y = (1 − β)·X + β·X̄.

    Results report the average X̄, and the rule reads the quantities of Y.

    Args:
        rule: The rule that gives γ.
        beta: β, in [0, 1).
        power: As for `Averaged`.
    """

    beta: checks.BelowOne = 0.9
    power: checks.NonNegative = dataclasses.field(default=0.0, kw_only=True)

    def _vectors(self) -> tuple[Vector, ...]:
        return (Vector(position=True, query_share=self.beta),)

    def _weights(self, now: Instant) -> tuple[float, float]:
        span = now.h + now.t / (1 + self.power)
        return 1 / span, now.h / span
