"""BCOS and signSGD, which give each coordinate a step size of its own."""

import dataclasses
import math
from functools import partial
from typing import Annotated

import numpy as np

from highline.algorithms.rules.constant import FixedRate
from highline.algorithms.updates.adam import RootMeanSquare, coordinate_gaps
from highline.algorithms.updates.base import (
    BYPASS,
    Coefficients,
    Coordinates,
    Course,
    Gaps,
    Instant,
    Setting,
    Update,
)
from highline.algorithms.updates.bcos_moments import (
    EPSILON,
    MODE_CONCEPTUAL,
    MODE_G,
    MODES,
    bcos_update,
)
from highline.algorithms.updates.bcos_response import response_constants
from highline.base import checks
from highline.base.arrays import Floats
from highline.numerics.sampling import USUAL, Sampling


@dataclasses.dataclass(frozen=True)
class Normaliser(RootMeanSquare):
    """u and v are as in `bcos_update`. The equations leave ε out."""

    mode: int
    beta: float

    _buffers = 2

    def _step(self, now: Instant, run: Coordinates, own: int) -> None:
        u, v = run.vectors[own], run.vectors[own + 1]
        self._estimate(now, run, u, v)
        for j in range(len(u)):
            run.direction[j] = u[j] / (math.sqrt(v[j]) + EPSILON)
        self._add_decay(run)

    def _estimate(self, now: Instant, run: Coordinates, u: Floats, v: Floats) -> None:
        if now.t == 0:
            for j, g in enumerate(run.direction):
                u[j], v[j] = g, g * g
        for j in range(len(run.direction)):
            u[j], v[j] = bcos_update(self.mode, self.beta, run.direction[j], u[j], v[j])

    def _within(self, setting: Setting) -> Update:
        if setting.diagonal is not None:
            raise ValueError(
                "they need Gaussian samples with a diagonal covariance, since its curves depend on "
                "the basis"
            )
        if setting.noise_dof < math.inf and self.mode != MODE_CONCEPTUAL:
            raise ValueError("they need Gaussian label noise")
        return self._resampled(setting, USUAL)

    @property
    def _is_sampled(self) -> bool:
        return self.beta > 0 and self.mode not in (MODE_CONCEPTUAL, MODE_G)

    def _resampled(self, setting: Setting, sampling: Sampling) -> Update:
        response, diffusion = response_constants(self.mode, self.beta, setting.batch_size, sampling)
        return dataclasses.replace(self, response=response, diffusion=diffusion)

    def _matrices(self, now: Instant, rows: Coefficients, own: int) -> None:
        rows.slopes[BYPASS, 0] = -now.rate * self.weight_decay

    def _gaps(self, setting: Setting, course: Course) -> Gaps:
        gradients = np.sqrt(setting.mean * course.squared_slopes)
        yield (
            f"they leave out ε = {EPSILON:g}, but the gradient's coordinates fall to about "
            f"{gradients.min():.2g}",
            np.where(gradients > 0, 20 * EPSILON / gradients, 0.0),
        )
        if not (d := setting.dimension):
            return
        if self.beta and self.mode != MODE_CONCEPTUAL:
            memories = d * (1 - self.beta)
            yield f"they need d·(1 − β) ≫ 1, but that is {memories:.2g}", 2 / memories
        yield (
            "they need each gradient to be mostly noise; lower the batch size",
            4 * setting.batch_size * max(course.largest_share, 1 / d) * course.excess_shares,
        )
        yield from coordinate_gaps(setting, course, self.response)


class IdealNormaliser(Normaliser):
    """The conceptual mode, where v is the exact E g²."""

    def _estimate(self, now: Instant, run: Coordinates, u: Floats, v: Floats) -> None:
        error, direction = run.query, run.direction
        for j in range(len(error)):
            squared_mean = (1 + 1 / now.batch_size) * run.values[j] * error[j] ** 2
            u[j], v[j] = direction[j], run.values[j] * (now.squared_slope + squared_mean)


class BCOS(FixedRate):
    """BCOS for a `Problem`: X ← (1 − αw)X − αu/(√v + ε) in each coordinate, α = γ/d, ε = 1e-6.

    The rule is from arXiv 2507.08963: u is the gradient or its momentum, and v estimates E u².
    `simulate` runs the real update. The equations are heuristic, and a prediction states the error
    that comes from their two sampled constants. They need least squares, a diagonal K and
    d(1 − β) ≫ 1.

    Args:
        gamma: The rate γ, at least 0.
        mode: `"g"` (RMSprop), `"m"`, `"c"`, `"c-simple"`, or `"conceptual"` (the exact E g²).
        beta: The smoothing factor β of one step, in [0, 1).
        weight_decay: w, at least 0.
    """

    mode: Annotated[str, partial(checks.choice, options=MODES)] = "c"
    beta: checks.BelowOne = 0.9
    weight_decay: checks.NonNegative = 0.0

    _least_squares_only = "its high-dimensional equations are known for no other loss"

    def _updates(self) -> tuple[Update, ...]:
        kind = IdealNormaliser if self.mode == MODES[MODE_CONCEPTUAL] else Normaliser
        return (kind(MODES.index(self.mode), self.beta, weight_decay=self.weight_decay),)


class SignSGD(FixedRate):
    """X ← X − (γ/d)·sign(∇f): `BCOS` in mode `"g"` with β = 0, and under the same limits.

    Args:
        gamma: The rate γ, at least 0.
    """

    _least_squares_only = BCOS._least_squares_only

    def _updates(self) -> tuple[Update, ...]:
        return (Normaliser(MODE_G, 0.0),)
