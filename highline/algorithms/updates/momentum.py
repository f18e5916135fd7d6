"""Heavy ball, Nesterov's momentum and DANA."""

import dataclasses
from typing import Any

from highline.algorithms.updates.base import (
    ON_DIRECTION,
    ON_MOMENTUM,
    Entry,
    Instant,
    Linear,
    Setting,
    Update,
    UpdateWrapper,
    Vector,
)
from highline.base import checks


class Velocity(UpdateWrapper, Linear):
    """y ← y + h·(g − Δy), and then the direction is a·g + μ·y. The weights are Δ, a and μ."""

    _place = ON_MOMENTUM

    def _vectors(self) -> tuple[Vector, ...]:
        return (Vector(),)

    def _transform(self, now: Instant, weights: Any, at: Entry) -> tuple[float, float]:
        friction, direct, carried = weights
        slope = at.direction - friction * at.own
        return direct * at.direction + carried * (at.own + now.h * slope), slope


class Momentum(Velocity):
    """Heavy ball: X moves along an average of the gradients, which forgets at the rate Δ.

    In PyTorch's units, momentum = 1 − Δ/d and lr = (1 − momentum)·γ/d. So γ keeps its meaning, and
    a large Δ gives plain SGD back.

    Args:
        rule: The rule that gives γ.
        friction: Δ, per unit of t.
        nesterov: Whether to take Nesterov's step. It differs from heavy ball only at finite d.
    """

    friction: checks.Positive = 1.0
    nesterov: checks.Flag = dataclasses.field(default=False, kw_only=True)

    def _weights(self, now: Instant) -> tuple[float, float, float]:
        direct = now.h * self.friction if self.nesterov else 0.0
        return self.friction, direct, self.friction * (1 - direct)

    def _rates(self) -> dict[str, float]:
        return {"friction": self.friction}


class Buffer(Velocity):
    """PyTorch's momentum p, from the timetable: the direction is b, after b ← p·b + g."""

    shares: Any  # p
    nesterov: bool = False
    comes_last: bool = False  # as in RMSprop, where it adds up the steps

    @property
    def _place(self) -> int:  # type: ignore[override]
        return ON_DIRECTION if self.comes_last else ON_MOMENTUM

    @property
    def _momentum(self) -> Any:
        return self.shares

    def _weights(self, now: Instant) -> tuple[float, float, float]:
        direct, carried = (1.0, now.momentum) if self.nesterov else (0.0, 1.0)
        return (1 - now.momentum) / now.h, direct, carried / now.h

    def _within(self, setting: Setting) -> Update:
        if not setting.real_steps:
            raise ValueError("a momentum that varies with the step needs the real steps")
        return self


class DANA(Velocity):
    """DANA in the clock t, as a wrapper of a rule. To count in steps, use `optim.DANA`.

    It adds a momentum whose friction fades, which steepens a power law (arXiv 2505.16098). The
    direction is g + μ·y, where y′ = g − Δy, Δ = θ/(τ + t) and μ = μ₀·(1 + t/τ)^(−κ₃). In the
    paper's symbols, γ₁ = 1, γ₂ = γ/d and γ₃ = γμ/d².

    Args:
        rule: The rule that gives γ.
        strength: μ₀.
        theta: θ. It must be large enough for the problem, as `asymptotics` explains.
        tau: τ, in units of t.
        decay: κ₃. With 0 this is DANA-constant, and otherwise DANA-decaying.
    """

    strength: checks.NonNegative = 0.5
    _: dataclasses.KW_ONLY
    theta: checks.Positive = 4.0
    tau: checks.Positive = 1.0
    decay: checks.NonNegative = 0.0

    def _weights(self, now: Instant) -> tuple[float, float, float]:
        age = 1 + now.t / self.tau
        return self.theta / (self.tau * age), 1.0, self.strength * age**-self.decay

    def _reach(self, elapsed: float, rtol: float) -> float:
        return elapsed * (1 + elapsed)

    def _rates(self) -> dict[str, float]:
        return {"theta / tau": self.theta / self.tau}
