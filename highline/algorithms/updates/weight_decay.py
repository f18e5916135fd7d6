"""Weight decay."""

import dataclasses

from highline.algorithms.updates.base import (
    ON_DIRECTION,
    ON_GRADIENT,
    Coefficients,
    Coordinates,
    Instant,
    UpdateWrapper,
)
from highline.base import checks


class WeightDecay(UpdateWrapper):
    """Pulls X toward 0, by adding w·X to the gradient. It is PyTorch's `weight_decay`.

    The reported risk leaves the penalty out, and so do the quantities that the rule reads.

    Args:
        rule: The rule that gives γ.
        strength: w, at least 0.
        decoupled: Whether the pull bypasses the momentum, as in AdamW. A step then multiplies X by
            1 − γw/d.
    """

    strength: float
    decoupled: bool = dataclasses.field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        self._set(
            strength=checks.number("strength", self.strength, at_least=0),
            decoupled=checks.flag("decoupled", self.decoupled),
        )
        super().__post_init__()

    @property
    def _place(self) -> int:  # type: ignore[override]
        return ON_DIRECTION if self.decoupled else ON_GRADIENT

    def _step(self, now: Instant, run: Coordinates, own: int) -> None:
        error = run.vectors[0] if self.decoupled else run.query
        for j in range(len(error)):
            run.direction[j] += self.strength * (error[j] + run.star[j])

    def _matrices(self, now: Instant, rows: Coefficients, own: int) -> None:
        if self.decoupled:
            rows.direction[0] += self.strength
            return
        for c in range(len(rows.direction)):
            rows.direction[c] += self.strength * rows.query[c]
