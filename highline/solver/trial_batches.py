"""What a batch's factor does to any loss's averages, from a fixed set of quasi-random batches."""

import functools
import math

import numpy as np

from highline.algorithms.updates.base import BatchFactor
from highline.algorithms.updates.compiled import Factor, compile_factor, factor_for
from highline.base.arrays import Floats
from highline.jit.decorators import kernel
from highline.models.batches import MOVE, Batch, empty_samples, enter, finish_moves
from highline.models.compiled import Averages, CompiledLoss, averages_about
from highline.solver.request import Request

SAMPLES = 2**15
# A larger batch's factor hardly varies, so it is found from this many of its samples.
LARGEST_BATCH = 2048
# One batch may have this much more of E ψ² than any has of E f′².
LARGEST_SHARE = 0.05
# Stands for 0 in a variance or under a logarithm.
TINY = 1e-300
# The draws of a sample: x* = star·z₁, and x has the part across·z₂. That of the label is uniform.
FIRST, SECOND, NOISE, LABEL, OVERLAP = range(5)


class TrialBatches:
    """The batches are the same at every state.

    Attributes:
        star: The deviation of x*, or 0 if the loss sees only x − x*.
    """

    def __init__(
        self, update: BatchFactor, request: Request, loss: CompiledLoss, lengths: int
    ) -> None:
        """The samples are shared among this many `lengths`, which each state is tried with."""
        from scipy.special import ndtr

        problem, self._loss, self._request = request.training.problem, loss, request
        size = min(request.setting.batch_size, LARGEST_BATCH)
        self._factor = compile_factor(update, empty_samples(problem.loss, loss, size))
        self.star = 0.0 if loss.least_squares or loss.residual_only else math.sqrt(loss.b22)
        # Each batch also comes mirrored, so that the averages keep the loss's symmetries exactly.
        mirrors = [SECOND, FIRST][: 1 + loss.even]
        count = request.sampling.count(SAMPLES // lengths) >> len(mirrors)
        count = max(count, 2 ** math.ceil(math.log2(size)))
        points = _normals(count, size, request.sampling.seed).copy()
        points[NOISE] = _noises(
            points, loss.noise_variance, problem.noise_std**2, problem.noise_dof
        )
        points[LABEL] = ndtr(points[LABEL])
        # Two normals may share a quantile. Their terms must not cancel exactly, since rounding
        # would then choose the sign of a normalised step.
        points[SECOND] *= 1 + 1e-6
        # If f′ is odd in x, the second mirror only repeats the first, unless lengths vary.
        if loss.even and not request.setting.spread:
            plus, minus = (self._tried(points, x, x, 1.0)[0] for x in (self.star, -self.star))
            if np.abs(plus + minus).max() < 1e-12 * np.abs(plus).max():
                mirrors.pop()
        for row in mirrors:
            points = np.tile(points, 2)
            points[row, points.shape[1] // 2 :] *= -1
        self._points = points

    def at(self, along: float, across: float, length: float) -> Floats:
        """Five numbers, where x = along·z₁ + across·z₂, and G is `length` times its limit.

        With s² = E ψ²/I, they are the logarithms of s, of the mean factor and of √I/across, and
        then E z·(ψ/s − f′)/√I for z₁ and z₂. They change slowly with the state, and a constant
        factor gets them exactly.
        """
        slopes, factors, own, pull = self._tried(self._points, along, across, length)
        if not 0 < (unit := math.sqrt(own.squared_slope)) < math.inf or not slopes.any():
            return np.full(5, 0.0 if unit < math.inf else math.nan)
        slopes /= unit * math.sqrt(slopes.size)
        plain = np.einsum("bi,bi->b", slopes, slopes)
        scaled = (np.sqrt(plain) * factors) ** 2
        self._require_finite_variance(plain, scaled)
        # What the points miss of the loss's own averages lies in the tails, and gets their factor.
        tail = np.average(factors, weights=np.square(np.square(plain / plain.max())))
        scale = math.sqrt(max(scaled.sum() + tail**2 * (1 - plain.sum()), TINY))
        excess = ((factors - tail)[:, None] * slopes).ravel()
        rest = self._points[:NOISE] @ excess / math.sqrt(slopes.size)
        extra = (tail / scale - 1) / unit * np.array([pull, across * own.curvature]) + rest / scale
        return np.append(np.log([scale, max(factors.mean(), TINY), unit / across]), extra)

    def _tried(
        self, points: Floats, along: float, across: float, length: float
    ) -> tuple[Floats, Floats, Averages, float]:
        """Each batch's slopes and its factor, and then the loss's own averages and its E z₁f′."""
        setting = self._request.setting
        slopes = np.empty(points.shape[1]).reshape(-1, self._factor.samples.table.shape[1])
        factors, place = np.empty(len(slopes)), (along, across, self.star)
        sizes = length * setting.mean, math.sqrt(setting.spread), float(setting.batch_size)
        own, pull = _try_batches(self._loss, self._factor, points, place, sizes, slopes, factors)
        return slopes, factors, Averages(*own), pull

    def _require_finite_variance(self, plain: Floats, scaled: Floats) -> None:
        if scaled.max() > (LARGEST_SHARE + plain.max() / plain.sum()) * scaled.sum():
            raise ValueError(
                f"{self._request.training.rule!r} has no equations on this problem: rare batches "
                "with a tiny gradient take steps so long that their mean square is infinite, or "
                "nearly so; use a smaller max_rate or a larger batch_size, or use simulate"
            )


@functools.lru_cache(maxsize=8)
def _normals(count: int, batch_size: int, seed: int) -> Floats:
    """Five for each sample of as many whole batches as fit in `count`, in a random order."""
    from scipy.special import ndtri
    from scipy.stats import qmc

    sequence = qmc.Sobol(5, scramble=seed > 0, seed=seed)
    uniforms = sequence.random(count)[: count // batch_size * batch_size]
    ranks = np.random.default_rng(seed).permutation(uniforms.argsort(axis=0).argsort(axis=0))
    return np.ascontiguousarray(ndtri((ranks.T + 0.5) / len(ranks)))


def _noises(points: Floats, variance: float, heavy: float, dof: float | None) -> Floats:
    """The label noise. With a `dof`, which only least squares has, `heavy` of it is Student-t."""
    from scipy.special import ndtr, stdtrit

    if not dof:
        return np.asarray(math.sqrt(variance) * points[NOISE])
    tails = math.sqrt(heavy * (1 - 2 / dof)) * stdtrit(dof, ndtr(points[NOISE]))
    return np.asarray(tails + math.sqrt(variance - heavy) * points[LABEL])


@kernel
def _try_batches(
    loss: CompiledLoss,
    factor: Factor,
    points: Floats,
    place: tuple[float, float, float],
    sizes: tuple[float, float, float],
    slopes: Floats,
    factors: Floats,
) -> tuple[tuple[float, ...], float]:
    """Write each batch's slopes and its factor. Return the loss's own averages, and its E z₁f′."""
    (along, across, star), (mean, spread, batch_size) = place, sizes
    table, count = factor.samples.table, slopes.shape[1]
    for b in range(len(factors)):
        squares = overlap = 0.0
        for i in range(count):
            z = points[:, b * count + i]
            residual = (along - star) * z[FIRST] + across * z[SECOND]
            slope = enter(table, i, loss, residual, star * z[FIRST], z[NOISE], z[LABEL])
            slopes[b, i], table[MOVE, i] = slope, spread * z[OVERLAP]
            squares, overlap = squares + slope * slope, overlap + slope * z[OVERLAP]
        # At a finite d, the gradient's length varies. It takes the normal that the moves leave out.
        length = mean
        if spread:
            length *= math.exp(2**0.5 * spread / mean * overlap / math.sqrt(squares or 1.0))
        total = math.sqrt(squares / count * batch_size)
        move = finish_moves(table, length, total, batch_size) if factor.reads_loss else 0.0
        batch = Batch((total / batch_size) ** 2 * length, squares / count, move, factor.samples)
        factors[b] = factor_for(factor, batch)

    reference = 0.0 if along < star / 2 and star else 1.0
    along -= reference * star
    own = averages_about(loss, reference, along * along + across * across, along * star)
    return own[:], own.curvature * along + own.mismatch * star
