"""The usual schedules: factors between 0 and 1, with a warm-up and a decay."""

import dataclasses
import math
from functools import partial
from typing import Annotated, Any

import numpy as np

from highline.base import checks
from highline.base.frozen import Frozen


class Shape(Frozen):
    """A schedule of ours. It takes arrays, knows where it has kinks, and is saved whole."""

    _shows_defaults = False

    def __call__(self, t: Any) -> Any:
        raise NotImplementedError

    @property
    def breaks(self) -> tuple[float, ...]:
        """The times at which one phase ends and the next starts."""
        return ()


class Decay(Shape):
    """A straight rise from 0 to 1, and later a fall to `floor`, which it reaches at `until`."""

    until: checks.Positive
    _: dataclasses.KW_ONLY
    warmup: checks.NonNegative = 0.0
    floor: Annotated[float, partial(checks.number, at_least=0, at_most=1)] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.number("warmup", self.warmup, at_least=0, at_most=self.until)

    @property
    def _fall_time(self) -> float:
        return self.until - self.warmup

    def _height(self, left: Any) -> Any:
        """The height above the floor, from 0 to 1, when this share of the fall is left."""
        return left

    @property
    def breaks(self) -> tuple[float, ...]:
        start = self.warmup + (self.until - self.warmup - self._fall_time)
        return tuple(sorted({self.warmup, start, self.until} - {0.0}))

    def __call__(self, t: Any) -> Any:
        # The solver asks for one time after another, and NumPy is slow on single numbers.
        fall, least, most = self._fall_time, min, max
        if not isinstance(t, (float, int)):
            t, least, most = checks.plain(t), np.minimum, np.maximum  # type: ignore[assignment]
        elif self.warmup <= t < self.until - fall:
            return 1.0
        left = least(most((self.until - t) / fall, 0.0), 1.0) if fall else 1.0 * (t < self.until)
        factor = self.floor + (1 - self.floor) * self._height(left)
        return factor * least(t / self.warmup, 1.0) if self.warmup else factor


class Linear(Decay):
    """A straight fall from 1 to `floor`. It is a factor, as in `Scaled(rule, Linear(100))`.

    Times are in units of t, or in steps when it is the `schedule` of an optimiser in `optim`.

    Args:
        until: The time at which it reaches `floor`, where it then stays.
        warmup: It first rises from 0 to 1 over this time.
        floor: The last value, between 0 and 1.
    """


class Cosine(Decay):
    """Half a cosine from 1 to `floor`. The arguments are those of `Linear`."""

    def _height(self, left: Any) -> Any:
        return (math.sin if isinstance(left, float) else np.sin)(math.pi / 2 * left) ** 2


class WarmupStableDecay(Decay):
    """A warm-up, a stretch at 1, and a straight fall to `floor`.

    Args:
        until: As for `Linear`.
        warmup: As for `Linear`.
        cooldown: How long the fall takes. By default, it takes the last fifth of `until`, or what
            the warm-up leaves of that.
        floor: As for `Linear`.
    """

    cooldown: checks.NonNegative | None = dataclasses.field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.warmup + self._fall_time > self.until * (1 + 1e-12):
            raise ValueError(
                f"warmup = {self.warmup:g} and cooldown = {self._fall_time:g} must together fit in "
                f"until = {self.until:g}"
            )

    @property
    def _fall_time(self) -> float:
        if self.cooldown is None:
            return min(self.until / 5, self.until - self.warmup)
        return self.cooldown


class InverseTime(Shape):
    """1/(1 + decay·t)."""

    decay: float

    def __call__(self, t: Any) -> Any:
        return 1 / (1 + self.decay * t)
