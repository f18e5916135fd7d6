"""The parameters that fit some runs, and how far their forecasts can be trusted.

Everything is measured in the logarithm of the loss. A run's misfit is taken to be scatter, which
is new at each step, plus the model's own error, which changes only a few times in a run.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from highline.analysis.logs.equations import Model, model, strides
from highline.analysis.logs.runs import MAD, Run, scatter
from highline.base.arrays import Floats

# The search moves in coordinates that have no units, and that the logs pin down one by one:
#   L₀, the log of the signal left at the end, and the noise there, as shares of the least loss;
#   log(2s·∫r) and log(cη²·steps + e^NO_GROWTH) over the longest run; E's share in the noise.
# They are L₀, signal, κ, speed, noise, b, feedback, q and growth.
NO_GROWTH = -4.0
LOWEST = np.array([0.0, -12.0, 0.05, -1.0, 0.0, -0.5, 0.0, 0.05, NO_GROWTH])
HIGHEST = np.array([1.5, 3.0, 3.0, 18.0, 3.0, 3.0, 0.99, 1.5, 14.0])
# A broad normal prior settles what the logs leave open. It is centred on a network or on plain SGD.
SPREAD = np.array([0.3, 2.0, 0.3, 3.0, 0.1, 0.5, 0.3, 0.3, 2.0])
NETWORK = np.array([0.85, -2.0, 0.45, 6.0, 0.03, 0.3, 0.1, 0.7])
PLAIN_SGD = np.array([0.3, -1.0, 0.7, 4.0, 0.1, 1.2, 0.1, 1.0, NO_GROWTH])
# Plain SGD is linear in these coordinates. The search for its others starts from each such speed.
LINEAR, NONLINEAR, SPEEDS = [0, 1, 4], [2, 3, 5, 6], (3.0, 8.0)
# Adam moves each weight by about η a step, so c is near 1/σ² for initial weights of size σ = 0.02.
USUAL_GROWTH = 2500.0
# The model's own error takes about this many independent values in a run.
PIECES = 3
# The Huber loss is quadratic up to this misfit, or up to the scatter if that is larger.
HUBER = 1e-3
# A misfit is a spike if it lies this many standard deviations from the median of its run.
SPIKE = 4
FIRST_UNIT, MOST_ROUNDS = 3e-3, 4
# The step of a forward difference, in units of the prior's or the posterior's spread.
NUDGE = 1e-6
# A model that is off by more than this factor counts as off by this factor.
WILD = 1e6
# On runs that it has not seen, a fit's errors are about twice what its own misfit suggests. That
# figure, from public logs of language models, counts for as much as three runs left out.
USUAL_INFLATION, USUAL_WEIGHT, MOST_INFLATION = 2.0, 3, 5.0


class Estimate(NamedTuple):
    """What a forecast and its band need."""

    parameters: Floats  # the best set, and then a `NUDGE` from it along each axis of the posterior
    clock: Floats  # for each set, the ∫r that its quadrature serves
    own_error: float
    fitted: Floats  # the best set's loss at each step of each run


class _Misfit:
    """log(model / loss) over all runs, as a function of the search's coordinates."""

    def __init__(self, runs: Sequence[Run], reach: float) -> None:
        self._strides = [strides(x.corners, x.rates, x.weight_decay, x.steps) for x in runs]
        self._logged = np.concatenate([run.losses for run in runs])
        self._low = min(float(np.median(run.losses[-5:])) for run in runs)
        self._peak = max(run.rates.max() for run in runs)
        self._length = max(run.steps[-1] for run in runs)
        self.weight_decay = max(run.weight_decay for run in runs)
        self._shrinking = max(self.weight_decay * self._peak * self._length, 1e-8)
        self._reach = reach
        self.ends = np.cumsum([len(run.steps) for run in runs])[:-1]

    def network(self) -> Floats:
        usual = math.log(USUAL_GROWTH * self._peak**2 * self._length)
        return np.append(NETWORK, np.clip(usual, NO_GROWTH, HIGHEST[-1] - 1))

    def model(self, points: Floats) -> tuple[Model, Floats]:
        """The model at each of `points`, and its clock."""
        from scipy.special import gamma

        floor, signal, kappa, speed, noise, b, feedback, q, growth = points.T
        # The effective rate half way through the longest run, had that stayed at the peak.
        y, added = self._shrinking, np.exp(growth) - math.exp(NO_GROWTH)
        rate = self._peak / np.sqrt(math.exp(-y) - added / 2 * math.expm1(-y) / y)
        clock, c = rate * self._length, added / (self._peak**2 * self._length)
        size = self._low * np.exp(signal + kappa * speed) / gamma(kappa)
        s = np.exp(speed) / (2 * clock)
        columns = floor * self._low, size, kappa, s, noise * self._low, b, feedback, q, c
        found = model(np.transpose(columns), self._reach * clock)
        built_up = rate**q * (found.noise * -np.expm1(-found.speeds * clock[:, None])).sum(axis=1)
        found.parameters[:, [4, 6]] /= built_up[:, None]
        return found, self._reach * clock

    def losses(self, points: Floats) -> Floats:
        found, _ = self.model(points)
        return np.hstack([found.losses(run) for run in self._strides])

    def ratios(self, points: Floats) -> Floats:
        return np.asarray(np.minimum(self.losses(points) / self._logged, WILD))

    def __call__(self, points: Floats) -> Floats:
        return np.log(np.maximum(self.ratios(points), 1 / WILD))

    def plain_sgd(self, speed: float) -> Floats:
        """The best point with q = 1 and c = 0, from a start at this `speed`.

        L₀, the signal and the noise enter linearly, so they are solved for at each trial (Golub and
        Pereyra, 1973). A search over all of them would lose a faint signal in the noise.
        """
        from scipy.optimize import least_squares, nnls

        def solved(rest: Floats) -> tuple[Floats, Floats]:
            points = np.tile(PLAIN_SGD, (2, 1))
            points[:, NONLINEAR], points[:, LINEAR] = rest, [[0, 0, 0], [0, -math.inf, 1]]
            parts = np.vstack([self._low / self._logged, self.ratios(points)]).T
            floor, signal, noise = sizes = nnls(parts, np.ones(len(parts)))[0]
            points[0, LINEAR] = floor, math.log(signal + 1e-300), noise
            return parts @ sizes - 1, points[0]

        start, bounds = PLAIN_SGD[NONLINEAR], (LOWEST[NONLINEAR], HIGHEST[NONLINEAR])
        start[1] = speed
        options = {"x_scale": SPREAD[NONLINEAR], "ftol": 1e-3, "gtol": None, "max_nfev": 25}
        best = least_squares(lambda rest: solved(rest)[0], start, bounds=bounds, **options).x
        return np.asarray(solved(best)[1].clip(LOWEST, HIGHEST))

    def slopes(self, point: Floats) -> Floats:
        """(losses, 9): the change in the misfit for one `SPREAD` of each coordinate."""
        misfits = self(np.vstack([point, point + NUDGE * np.diag(SPREAD)]))
        return np.asarray((misfits[1:] - misfits[0]).T / NUDGE)


def estimate(runs: Sequence[Run], reach: float) -> Estimate:
    """The best fit, for forecasts in which ∫r is up to `reach` times that of the runs."""
    misfit = _Misfit(runs, reach)
    huber = max(HUBER, scatter([np.log(run.losses) for run in runs]))

    def descend(start: Floats, centre: Floats, unit: float, tolerance: float) -> Any:
        """A misfit of `unit` at one loss costs as much as one `SPREAD` from the prior's centre."""
        from scipy.optimize import least_squares

        return least_squares(
            lambda x: np.r_[misfit(x[None])[0], unit * (x - centre) / SPREAD],
            start,
            lambda x: np.vstack([misfit.slopes(x), unit * np.eye(len(x))]) / SPREAD,
            (LOWEST, HIGHEST),
            loss="huber",
            f_scale=huber,
            x_scale=SPREAD,
            ftol=tolerance,
            gtol=None,
            max_nfev=60,
        ).x

    centre, unit = misfit.network(), math.inf
    best = descend(centre, centre, FIRST_UNIT, 0.01)
    # Without weight decay, the logs may be those of plain SGD, which lies far from any network.
    for point in map(misfit.plain_sgd, () if misfit.weight_decay else SPEEDS):
        if np.abs(misfit(point[None])).mean() < np.abs(misfit(best[None])).mean():
            best = centre = point
    # The better the logs fit, the less the prior counts, so exact logs give exact parameters.
    for _ in range(MOST_ROUNDS):
        gaps, white, own = _parts(misfit(best[None])[0], misfit.ends)
        last, unit = unit, math.sqrt(white**2 + own**2 * np.mean([*map(len, gaps)]) / PIECES)
        if unit > last / 2:
            break
        best = descend(best, centre, unit, 1e-4)

    slopes = misfit.slopes(best) / unit
    inflation = _inflation(gaps, np.split(slopes, misfit.ends), unit, math.hypot(white, own))
    precision = np.eye(len(centre)) + slopes.T @ slopes / inflation**2
    axes = np.linalg.inv(np.linalg.cholesky(precision)) * SPREAD
    found, clock = misfit.model(np.vstack([best, best + NUDGE * axes]))
    return Estimate(found.parameters, clock, inflation * own, misfit.losses(best[None])[0])


def _parts(misfits: Floats, ends: Any) -> tuple[list[Floats], float, float]:
    """Each run's misfits with their spikes cut down, their scatter, and the size of the rest."""
    runs = np.split(misfits, ends)
    offsets = np.concatenate([np.full(len(run), np.median(run)) for run in runs])
    most = SPIKE * np.median(np.abs(misfits)) / MAD + 1e-9
    gaps = np.split(clipped := np.clip(misfits, offsets - most, offsets + most), ends)
    white = scatter(gaps)
    # The rest cannot be known to be smaller than what the scatter leaves in a piece's mean.
    hidden = white**2 * PIECES * len(gaps) / len(misfits) + 1e-12
    return gaps, white, math.sqrt(max(np.mean(clipped**2) - white**2, hidden))


def _inflation(gaps: list[Floats], slopes: list[Floats], unit: float, misfit: float) -> float:
    """Errors on runs left out, over their expected size. One Newton step stands for each refit."""
    precision = np.eye(len(SPREAD)) + sum(slope.T @ slope for slope in slopes)
    squares = [USUAL_INFLATION**2] * USUAL_WEIGHT
    for gap, slope in zip(gaps, slopes, strict=True) if len(gaps) > 1 else ():
        pull = np.linalg.solve(precision - slope.T @ slope, slope.T)
        errors = gap + slope @ (pull @ gap)
        expected = misfit**2 + unit**2 * np.einsum("ij,ji->i", slope, pull)
        squares.append(min(float(np.mean(errors**2 / expected)), MOST_INFLATION**2))
    return math.sqrt(np.mean(squares))
