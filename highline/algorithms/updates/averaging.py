"""Averages of the iterates, and Schedule-Free SGD."""

import dataclasses

from highline.algorithms.updates.base import (
    ON_AVERAGE,
    Coefficients,
    Coordinates,
    Instant,
    UpdateWrapper,
    Vector,
)
from highline.base import checks

# In the limit, c has a pole at the start. So an average is born with an age of this share of t.
LEAST_AGE = 1e-12


class Average(UpdateWrapper):
    """X̄ ← X̄ + h·c·(X − X̄), after X has taken its step. Results report X̄."""

    _place = ON_AVERAGE

    def _forgetting(self, now: Instant) -> float:
        """c."""
        raise NotImplementedError

    def _step(self, now: Instant, run: Coordinates, own: int) -> None:
        share, size = now.h * self._forgetting(now), now.h * now.rate
        error, average = run.vectors[0], run.vectors[own]
        for j in range(len(error)):
            average[j] += share * (error[j] - size * run.direction[j] - average[j])

    def _matrices(self, now: Instant, rows: Coefficients, own: int) -> None:
        _average_slopes(self._forgetting(now), now, rows, own)


def _average_slopes(forgetting: float, now: Instant, rows: Coefficients, own: int) -> None:
    for c in range(len(rows.direction)):
        rows.slopes[own, c] = -forgetting * now.h * now.rate * rows.direction[c]
    rows.slopes[own, 0] += forgetting
    rows.slopes[own, own] -= forgetting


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
    power: float = 0.0
    forgetting_rate: float | None = None
    start: checks.NonNegative = 0.0  # type: ignore[assignment]

    def __post_init__(self) -> None:
        self._set(power=checks.number("power", self.power, at_least=0))
        if self.forgetting_rate is not None:
            rate = checks.number("forgetting_rate", self.forgetting_rate, above=0)
            self._set(forgetting_rate=rate)
            if self.power:
                raise ValueError("give power or forgetting_rate, since each makes its own average")
        super().__post_init__()

    @property
    def _fixed_rate(self) -> float:
        return self.forgetting_rate or 0.0

    def _vectors(self) -> tuple[Vector, ...]:
        return (Vector(position=True),)

    def _forgetting(self, now: Instant) -> float:
        age = now.t - self.start
        if age < 0:
            return 1 / now.h if now.h else 0.0
        return self._fixed_rate or 1 / ((now.h or LEAST_AGE * self.start) + age / (1 + self.power))

    def _matrices(self, now: Instant, rows: Coefficients, own: int) -> None:
        _average_slopes(self._forgetting(now), now, rows, own)
        if self.start and not now.h and now.t <= self.start:  # X̄ moves as X does.
            for c in range(len(rows.direction)):
                rows.slopes[own, c] = -now.rate * rows.direction[c]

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

    beta: float = 0.9
    power: float = dataclasses.field(default=0.0, kw_only=True)

    def __post_init__(self) -> None:
        self._set(
            beta=checks.number("beta", self.beta, at_least=0, below=1),
            power=checks.number("power", self.power, at_least=0),
        )
        super().__post_init__()

    def _vectors(self) -> tuple[Vector, ...]:
        return (Vector(position=True, query_share=self.beta),)

    def _forgetting(self, now: Instant) -> float:
        return 1 / (now.h + now.t / (1 + self.power))
