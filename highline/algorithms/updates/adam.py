"""Adam, RMSprop and AdaGrad, which divide each coordinate by the size of its past gradients.

The equations put the mean of g² in its place in v, and keep everything else in a real step. In the
limit of large d, the running averages forget at once: momentum does nothing, and v is that mean.
"""

import dataclasses
import math
from functools import partial
from typing import Annotated, Any, Self

import numpy as np

from highline.algorithms.rules.constant import FixedRate
from highline.algorithms.rules.schedules import InSteps
from highline.algorithms.updates.adam_response import adam_constants
from highline.algorithms.updates.base import (
    BYPASS,
    SQUARED,
    Coefficients,
    Coordinates,
    Course,
    Gains,
    Gaps,
    Instant,
    Setting,
    Update,
    Vector,
)
from highline.base import checks
from highline.jit.packs import LANES, if_positive, load, root_of_size, store

# Without it, ε = 0 would make 0/0 of a coordinate whose gradient is always 0.
LEAST_EPS = 1e-150
# Outside these, the equations are off by over 3% at every d. The first is for one clipped sample's
# share of v.
LARGEST_CLIPPED_SHARE = 0.0125
LEAST_BETA2, HEAVIEST_TAILS = 0.95, 6.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class RootMeanSquare(Update):
    """The direction is u/(√v + ε) + w·X, where u and v come from the past g and g²."""

    eps: float = 0.0
    weight_decay: float = 0.0
    # For the equations: c₁ and c₂.
    response: float = 1.0
    diffusion: float = 1.0

    _buffers = 1

    @property
    def _forgetting(self) -> float:
        """The share of v that a step drops."""
        return 0.0

    def _add_decay(self, run: Coordinates) -> None:
        if self.weight_decay:
            for j in range(len(run.direction)):
                run.direction[j] += self.weight_decay * (run.vectors[0, j] + run.star[j])

    def _matrices(self, now: Instant, rows: Coefficients, own: int) -> None:
        rows.slopes[BYPASS, 0] = -now.rate * self.weight_decay
        for c in range(len(rows.direction)):
            rows.slopes[SQUARED, c] = rows.direction[c]

    def _gains(self, now: Instant, modes: Gains, own: int) -> None:
        """With `modes.squares` as v. An exact optimum has no gradient to normalise."""
        to_drift, to_noise, eps = 1 / self.response, 1 / math.sqrt(self.diffusion), self.eps
        for j in range(0, len(modes.squares), LANES):
            root = root_of_size(load(modes.squares, j))
            for_drift, for_noise = to_drift * root + eps, to_noise * root + eps
            ratio = for_drift / for_noise
            store(modes.gain, j, if_positive(for_drift, 1.0 / for_drift, for_drift))
            store(modes.noise, j, if_positive(for_drift, ratio * ratio, for_drift + 1.0))

    def _reach(self, elapsed: float, rtol: float) -> float:
        # Modes decay as e^(−u√λ), which is not smooth at 0, so the slowest must not move at all.
        return (elapsed / rtol) ** 2

    def _gaps(self, setting: Setting, course: Course) -> Gaps:
        if setting.noise_dof < HEAVIEST_TAILS and not setting.has_factor:
            yield "they take the label noise to be Gaussian; use Clipped", math.inf
        if setting.diagonal is not None:
            pull = setting.batch_size * course.excess_shares + 3
            yield (
                "the coordinates of a dense covariance have gradients of uneven sizes",
                pull * setting.largest / setting.diagonal.sum(),
            )
            used = setting.diagonal[setting.diagonal > 0]
            least = np.sqrt(used.min() * course.squared_slopes)
            yield "they need a negligible eps on a dense covariance", 2 * self.eps / least
        if setting.dimension:
            is_plain = setting.least_squares and setting.diagonal is None and not setting.has_factor
            # Real steps keep all but the noise in v, which is small if v remembers many of them.
            left = min(0.1 + 20 * self._forgetting, 1.0) if setting.real_steps and is_plain else 1.0
            yield from coordinate_gaps(setting, course, left=left)
            # c₁ is the response to noise. A gradient that is mostly signal leaves a lasting lag.
            share = max(course.largest_share, course.excess_shares[0] / setting.dimension)
            lag = 2 * self._forgetting * min(setting.batch_size * share, 1.0)
            yield "they need each gradient to be mostly noise; raise β₂", lag


@dataclasses.dataclass(frozen=True)
class RunningAverages(RootMeanSquare):
    """u and v are running averages of g and g²."""

    beta1: float
    beta2: float
    corrected: bool  # for the bias of starting at 0
    _momentum: InSteps | None = None  # a β₁ that varies, which has no equations
    in_limit: bool = False  # where the averages forget at once

    @property
    def _forgetting(self) -> float:
        return 1 - self.beta2

    def _vectors(self) -> tuple[Vector, ...]:
        return () if self.in_limit else (Vector(),)

    @property
    def _has_memory(self) -> bool:
        return not self.in_limit

    def _has_equations(self) -> bool:
        return self._momentum is None

    def _step(self, now: Instant, run: Coordinates, own: int) -> None:
        beta1 = now.momentum if math.isnan(self.beta1) else self.beta1
        beta2, eps = self.beta2, max(self.eps, LEAST_EPS)
        step = now.t / now.h + 1 if self.corrected else math.inf
        u_scale, v_scale = 1 / (1 - beta1**step), 1 / (1 - beta2**step)
        direction, u, v = run.direction, run.vectors[own], run.vectors[own + 1]
        for j in range(len(direction)):
            g = direction[j]
            u[j] = beta1 * u[j] + (1 - beta1) * g
            v[j] = beta2 * v[j] + (1 - beta2) * g * g
            direction[j] = u_scale * u[j] / (math.sqrt(v_scale * v[j]) + eps)
        self._add_decay(run)

    def _within(self, setting: Setting) -> Update:
        if self.beta1**2 > self.beta2:
            raise ValueError("they need β₁² ≤ β₂, without which a step can be of any size")
        response = diffusion = 1.0
        if setting.least_squares:
            response, diffusion = adam_constants(self.beta1, self.beta2, setting.batch_size)
        in_limit = not setting.real_steps
        return dataclasses.replace(self, response=response, diffusion=diffusion, in_limit=in_limit)

    def _matrices(self, now: Instant, rows: Coefficients, own: int) -> None:
        RootMeanSquare._matrices(self, now, rows, own)
        if now.h:
            fresh, correction = 1 - self.beta1, self._correction(self._log_beta1, now)
            for c in range(len(rows.direction)):
                rows.slopes[own, c] = fresh / now.h * (rows.direction[c] - (c == own))
                rows.direction[c] = correction * (
                    fresh * rows.direction[c] + self.beta1 * (c == own)
                )

    @property
    def _log_beta1(self) -> float:
        return math.log(self.beta1) if self.beta1 else -math.inf

    @property
    def _log_beta2(self) -> float:
        return math.log(self.beta2) if self.beta2 else -math.inf

    def _correction(self, log_beta: float, now: Instant) -> float:
        power = (now.t + now.h) * (log_beta / now.h)  # of β^count, which soon falls below rounding
        return 1 / (1 - math.exp(power)) if self.corrected and power > -40 else 1.0

    def _gains(self, now: Instant, modes: Gains, own: int) -> None:
        squares, _, _, memory, change = modes
        if now.h:
            correction = self._correction(self._log_beta2, now)
            forgetting = (1 - self.beta2) / now.h
            for j in range(0, len(squares), LANES):
                slope = forgetting * (load(squares, j) - load(memory, j))
                store(change, j, slope)
                store(squares, j, correction * (load(memory, j) + now.h * slope))
        RootMeanSquare._gains(self, now, modes, own)

    def _gaps(self, setting: Setting, course: Course) -> Gaps:
        # The constants are those of Gaussian slopes and independent coordinates.
        least = 0.0 if setting.least_squares and setting.diagonal is None else LEAST_BETA2
        if setting.has_factor:
            least = max(least, 1 - LARGEST_CLIPPED_SHARE * setting.batch_size)
        if self.beta2 < least:
            yield f"they need v to keep at least {least:g} of itself here; raise β₂", math.inf
        yield from super()._gaps(setting, course)


@dataclasses.dataclass(frozen=True)
class RunningTotal(RootMeanSquare):
    """The direction is g/(√(b² + v) + ε), where v is the integral of g² over t."""

    b: float

    def _step(self, now: Instant, run: Coordinates, own: int) -> None:
        direction, v, eps = run.direction, run.vectors[own], max(self.eps, LEAST_EPS)
        for j in range(len(direction)):
            v[j] += now.h * direction[j] * direction[j]
            direction[j] /= math.sqrt(self.b * self.b + v[j]) + eps

    def _within(self, setting: Setting) -> Update:
        if not (self.b or setting.real_steps):
            raise ValueError("with b = 0, the noise of its first steps grows without bound with d")
        if self.b and setting.is_uneven:
            raise ValueError("on a dense covariance with an uneven diagonal, they need b = 0")
        return self

    def _gains(self, now: Instant, modes: Gains, own: int) -> None:
        for j, square in enumerate(modes.squares):
            modes.change[j] = square
            modes.squares[j] = self.b * self.b + modes.memory[j] + now.h * square
        RootMeanSquare._gains(self, now, modes, own)

    def _reach(self, elapsed: float, rtol: float) -> float:
        return elapsed / (self.b + self.eps) if self.b else super()._reach(elapsed, rtol)


def checked_betas(name: str, betas: Any) -> tuple[Any, ...]:
    """The first may be an `InSteps`, which the timetable checks."""
    if isinstance(betas, tuple) and betas and isinstance(betas[0], InSteps):
        return betas
    pair = checks.array(name, betas, ndim=(0, 1)).ravel().tolist()
    if len(pair) != 2:
        raise ValueError(f"{name} must be two numbers, such as (0.9, 0.999), but got {betas!r}")
    return tuple(checks.number(f"each of {name}", beta, at_least=0, below=1) for beta in pair)


def coordinate_gaps(
    setting: Setting, course: Course, response: float = 1.0, left: float = 1.0
) -> Gaps:
    """What a finite d adds, for an update whose step is about the sign of a gradient.

    Once their first steps are past, the equations may leave only the share `left` of that.
    """
    d, largest = setting.dimension or 1, setting.largest
    rates = np.maximum.accumulate(course.rates) * response
    stiffest = rates / d * np.sqrt(largest / course.squared_slopes)
    stiffest *= np.minimum(left + 10 / (1 + d * course.times), 1.0)
    yield "they need steps that are short for the top eigenvalue; lower γ", 2 * stiffest
    # Until its averages have filled, every step has its full length, and so is far noisier.
    first = rates[0] ** 2 * setting.mean / (d * course.squared_slopes[0] * setting.batch_size)
    yield "the first few steps change the risk too much; use a warm-up", 20 * first
    # A coordinate's share of the risk falls with that of the whole excess risk.
    share, fading = course.largest_share, course.excess_shares / (course.excess_shares[0] or 1.0)
    yield (
        f"they need the risk to be spread out, but one coordinate has {share:.0%} of it",
        3 * left * share * fading / math.sqrt(setting.batch_size),
    )


class InOurUnits(FixedRate):
    """A rule that PyTorch has too. It takes keywords only, so that γ is not mistaken for `lr`."""

    _: dataclasses.KW_ONLY
    gamma: checks.NonNegative

    _shows_defaults = False

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        if arguments or "lr" in keywords:
            name = cls.__name__
            raise TypeError(
                f"{name} takes keywords only, as in {name}(gamma=0.4), and a step is gamma / d; "
                f"for PyTorch's units, use hl.optim.{name.replace('Grad', 'grad')}(lr=...)"
            )
        return super().__new__(cls)


class Adam(InOurUnits):
    """Adam with the rate γ, which serves every large d. For PyTorch's `lr`, use `optim.Adam`.

    X ← (1 − γw/d)·X − (γ/d)·û/(√v̂ + ε) in each coordinate (arXiv 1412.6980 and 1711.05101), where
    û and v̂ are running averages of g and g², corrected for starting at 0.

    Args:
        gamma: The rate γ, at least 0.
        betas: β₁ and β₂, the shares of the two averages that a step keeps. Each is in [0, 1).
        eps: ε, at least 0.
        weight_decay: w, which is decoupled. For the other kind, use `WeightDecay(Adam(...), w)`.
    """

    _: dataclasses.KW_ONLY
    betas: Annotated[tuple[Any, float], checked_betas] = (0.9, 0.999)
    eps: checks.NonNegative = 1e-8
    weight_decay: checks.NonNegative = 0.0

    def _updates(self) -> tuple[Update, ...]:
        first, second = self.betas
        beta1, varying = (math.nan, first) if callable(first) else (first, None)
        eps, decay = self.eps, self.weight_decay
        return (RunningAverages(beta1, second, True, varying, eps=eps, weight_decay=decay),)


class RMSprop(InOurUnits):
    """RMSprop with the rate γ, which serves every large d. For PyTorch's, use `optim.RMSprop`.

    X ← X − (γ/d)·g/(√v + ε) in each coordinate, where v is a running average of g², from 0.

    Args:
        gamma: The rate γ, at least 0.
        beta: β, the share of v that a step keeps, in [0, 1).
        eps: ε, at least 0.
    """

    _: dataclasses.KW_ONLY
    beta: checks.BelowOne = 0.99
    eps: checks.NonNegative = 1e-8

    def _updates(self) -> tuple[Update, ...]:
        return (RunningAverages(0.0, self.beta, corrected=False, eps=self.eps),)


class AdaGrad(InOurUnits):
    """AdaGrad with the rate γ, which serves every large d. For PyTorch's, use `optim.Adagrad`.

    X ← X − (γ/d)·g/(√v + ε) in each coordinate, where v starts at b² and each step adds g²/d.
    That is PyTorch's `Adagrad` with lr = γ/√d, initial_accumulator_value = b²d and eps = ε√d.

    Args:
        gamma: The rate γ, at least 0.
        b: The first denominator. With 0, the curves have no limit as d grows.
        eps: ε, at least 0.
    """

    _: dataclasses.KW_ONLY
    b: Annotated[float, partial(checks.number, at_least=0, at_most=1e150)] = 1.0
    eps: checks.NonNegative = 0.0

    def _updates(self) -> tuple[Update, ...]:
        return (RunningTotal(self.b, eps=self.eps),)
