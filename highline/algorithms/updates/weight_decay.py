"""Weight decay."""

import dataclasses

from highline.algorithms.updates.base import (
    ON_DIRECTION,
    ON_GRADIENT,
    Entry,
    Instant,
    Linear,
    UpdateWrapper,
)
from highline.base import checks


class WeightDecay(UpdateWrapper, Linear):
    """Pulls X toward 0, by adding w·X to the gradient. It is PyTorch's `weight_decay`.

    The reported risk leaves the penalty out, and so do the quantities that the rule reads.

    Args:
        rule: The rule that gives γ.
        strength: w, at least 0.
        decoupled: Whether the pull bypasses the momentum, as in AdamW. A step then multiplies X by
            1 − γw/d.
    """

    strength: checks.NonNegative
    decoupled: checks.Flag = dataclasses.field(default=False, kw_only=True)

    @property
    def _place(self) -> int:  # type: ignore[override]
        return ON_DIRECTION if self.decoupled else ON_GRADIENT

    def _transform(self, now: Instant, _: float, at: Entry) -> tuple[float, float]:
        weight = (at.error if self.decoupled else at.query) + at.star
        return at.direction + self.strength * weight, 0.0
