"""Clipped and normalised SGD, which scale a gradient by its own length.

Their equations extend those of arXiv 2406.11733 to batches. On least squares, a batch's slopes are
σ times standard normals, so √G is σ·√m·χ_B/B.
"""

import math
from functools import partial
from typing import Annotated

import numpy as np

from highline.algorithms.rules.constant import FixedRate
from highline.algorithms.updates.base import BatchFactor, Response, Setting, Update, UpdateWrapper
from highline.base import checks
from highline.base.arrays import Floats
from highline.models.batches import Batch
from highline.numerics.quadrature import mean_chi


class Clipped(UpdateWrapper, BatchFactor):
    """Multiplies a batch's mean gradient g by min(1, c/√G), where G = ‖g‖²/d.

    This is PyTorch's `clip_grad_norm_` with `max_norm` = c·√d, so it acts before weight decay,
    momentum or Adam does. The rule itself reads G from before the clipping.

    Args:
        rule: The rule that gives γ.
        threshold: c, above 0.
    """

    threshold: Annotated[float, partial(checks.number, at_least=1e-50)]

    def _factor(self, batch: Batch) -> float:
        length = math.sqrt(batch.squared_gradient)
        return self.threshold / length if length > self.threshold else 1.0

    def _response(self, variance: float | Floats, mean: float, setting: Setting) -> Response:
        from scipy.special import chdtr, chdtrc

        # A batch is clipped where its χ_B passes z.
        size, deviation = setting.batch_size, np.sqrt(variance)
        z = 1 / np.maximum(deviation * math.sqrt(mean) / size / self.threshold, 1e-100)
        kept = chdtr(size + 2, z * z)
        curvature = kept + z * mean_chi(size) / size * chdtrc(size + 1, z * z)
        return Response(curvature, variance * (kept + z * z / size * chdtrc(size, z * z)))


class Normalised(FixedRate, BatchFactor):
    """X ← X − (γ/d)·g/√G, where G = ‖g‖²/d. So every step has the length γ/√d.

    Args:
        gamma: The rate γ, at least 0.
    """

    _homogeneous = False  # Its steps do not shrink with the gradient.

    def _updates(self) -> tuple[Update, ...]:
        return (self,)

    def _factor(self, batch: Batch) -> float:
        return 1 / math.sqrt(batch.squared_gradient) if batch.squared_gradient else 0.0

    def _response(self, variance: float | Floats, mean: float, setting: Setting) -> Response:
        size = setting.batch_size
        return Response(mean_chi(size) / np.sqrt(variance * mean), size / mean)
