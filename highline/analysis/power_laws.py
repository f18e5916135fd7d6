"""Fitting powers of the rank to a problem's eigenvalues and its target."""

import itertools
import math
from typing import NamedTuple

import numpy as np

from highline.analysis.sampled_spectrum import Sampled, sampled
from highline.base import checks
from highline.base.arrays import Floats, Integers
from highline.base.errors import ValidityWarning, warn
from highline.problem.data import Data
from highline.problem.finite import FixedInstance
from highline.problem.problem import Problem
from highline.results.power_laws import PowerLawFit

LEAST_EIGENVALUES = 10
# Ranks are binned evenly in their logarithm, so that each decade counts the same.
BIN_WIDTH = 0.2
# The eigenvalues follow a line if no bin is further from it, in log λ, than both this share of the
# line's fall and this distance. The line must cover a decade of ranks, and half of their decades.
STRAIGHTNESS, LARGEST_GAP = 0.06, 0.3
LEAST_SPAN, LEAST_SHARE = math.log(10), 0.5
# The target's entries scatter widely, so they are judged in wider bins, of at least this many.
TARGET_WIDTH, TARGET_COUNT = 0.5, 5
LARGEST_TARGET_MISFIT = math.log(2)
# A law is merged into at most this many groups of ranks, to find what a sample of it looks like.
GROUPS = 200
# A target_exponent with a larger standard error than this is not reported.
LARGEST_ERROR = 0.25


class _Line(NamedTuple):
    """log λ = height + slope·log(rank), for the entries from `first` up to `end`."""

    slope: float
    height: float
    misfit: float
    first: int
    end: int
    straight: bool  # whether the entries follow it


class _Sample(NamedTuple):
    """The n rows of a data set, as draws from a law whose ranks are merged into groups."""

    n: int
    values: Floats  # the sample's positive eigenvalues, from either end
    log_ranks: Floats  # of the groups
    counts: Floats
    noise_variance: float | None  # `None` if the rows are too few to leave a residual

    @classmethod
    def of(cls, data: Data, values: Floats) -> "_Sample":
        n, rank = len(data.features), len(values)
        # Rows that fill their space, but for centring and repeats, hide the law's other directions.
        wide = rank + 1 >= (n if rank == data.dimension else len(np.unique(data.features, axis=0)))
        n, d = (rank, data.dimension) if wide else (n, rank)
        edges = np.unique(np.geomspace(1, d + 1, GROUPS).round())
        noise = None if wide else data.residual_std**2 * n / (n - rank)
        return cls(n, values, np.log((edges[:-1] + edges[1:] - 1) / 2), np.diff(edges), noise)

    def expected(self, slope: float) -> Sampled:
        """What these rows would show of the law rank^slope, in the order of `values`."""
        ranks = np.arange(1.0, len(self.values) + 1)
        ranks = ranks if self.values[0] > self.values[-1] else ranks[::-1]
        return sampled(np.exp(slope * self.log_ranks), self.counts, self.n, ranks)


def fit_power_law(problem: Problem) -> PowerLawFit:
    """Fit λ_j ∝ j^(−eigenvalue_exponent) and |X*_j| ∝ j^(−target_exponent) to a finite problem.

    The fit covers the widest range of ranks over which the eigenvalues are straight on logarithmic
    axes. The rows of a data set are taken as a sample, and the exponents are those of their law.
    So the fit allows for how sampling bends the spectrum and mixes its directions, and for the part
    of X* that only fits the labels' noise. With fewer rows than features, it assumes that the law
    goes on to rank d.

    Args:
        problem: A data set, or any other problem with a dimension, except random features.

    Warns:
        ValidityWarning: The eigenvalues or the target are not a power law. `.note` says why.
    """
    instance = checks.instance("problem", problem, Problem, "Problem.from_data(A, y)").spectrum
    if not isinstance(instance, FixedInstance) or problem._outputs:
        raise ValueError(
            "fit_power_law needs a list of eigenvalues and one target, as from "
            "Problem.from_arrays, or from Problem.from_data with the squared error, but got "
            f"{problem!r}"
        )
    finite = instance._finite()
    order = np.argsort(-finite.values, kind="stable")[: np.count_nonzero(finite.values)]
    if (distinct := len(np.unique(finite.values[order]))) < LEAST_EIGENVALUES:
        raise ValueError(
            f"fit_power_law needs at least {LEAST_EIGENVALUES} different positive eigenvalues, but "
            f"{problem!r} has {distinct}"
        )

    # The density λ^(−β) with β < 1 is a power of the rank too, but counted from the smallest.
    for entries in order, order[::-1], order:
        values, counts = finite.values[entries], finite.multiplicities[entries]
        ranks = np.cumsum(counts) - (counts - 1) / 2
        sample = _Sample.of(instance, values) if isinstance(instance, Data) else None
        line, bias = _fit_eigenvalues(np.log(ranks), np.log(values), sample)
        if line.straight:
            break
    note = "" if line.straight else "the eigenvalues are straight over no wide range of ranks"

    squares = finite.star[entries] ** 2 / counts
    slope, misfit, fitted_squares = _fit_target(ranks, squares, line, sample)
    if math.isnan(slope):
        note = note or "the target is 0, or lost in the labels' noise, or needs more rows"
    elif misfit > LARGEST_TARGET_MISFIT:
        note = note or f"the target misses its fit by a typical factor of {math.exp(misfit):.2g}"
    if note:
        warn(f"{problem!r} is not a power law: {note}", ValidityWarning)
    return PowerLawFit(
        eigenvalue_exponent=-line.slope,
        target_exponent=-slope / 2,
        fitted_range=(round(ranks[line.first]), round(ranks[line.end - 1])),
        eigenvalue_misfit=line.misfit,
        target_misfit=misfit,
        note=note,
        ranks=ranks,
        eigenvalues=values,
        fitted_eigenvalues=np.exp(line.height + line.slope * np.log(ranks) + bias),
        squared_target=squares,
        fitted_squared_target=fitted_squares,
        _subject=repr(problem),
    )


def _bins(log_ranks: Floats, width: float, least: int) -> Integers:
    """The edges of bins that are at least this wide, and have at least this many entries."""
    edges = [0]
    while True:
        edge = max(int(np.searchsorted(log_ranks, log_ranks[edges[-1]] + width)), edges[-1] + least)
        if edge + least > len(log_ranks):
            return np.array([*edges, len(log_ranks)])
        edges.append(edge)


def _means(values: Floats, edges: Integers) -> Floats:
    return np.asarray(np.add.reduceat(values[: edges[-1]], edges[:-1]) / np.diff(edges))


def _line(x: Floats, y: Floats, edges: Integers) -> _Line:
    """The least-squares line through the means of these bins."""
    across, up = _means(x, edges), _means(y, edges)
    slope, height = np.polyfit(across, up, 1).tolist()
    gaps, fall = np.abs(up - height - slope * across), abs(slope) * np.ptp(across)
    straight = bool(gaps.max() < min(STRAIGHTNESS * fall, LARGEST_GAP))
    misfit = math.sqrt(np.mean(gaps**2))
    return _Line(slope, height, misfit, int(edges[0]), int(edges[-1]), straight)


def _straight_part(x: Floats, y: Floats) -> _Line:
    """The widest straight part, or else the line through all the entries."""
    edges, least = _bins(x, BIN_WIDTH, 1), max(LEAST_SPAN, LEAST_SHARE * np.ptp(x))
    pairs = itertools.combinations(range(len(edges)), 2)
    spans = [(x[edges[b] - 1] - x[edges[a]], a, b) for a, b in pairs if b > a + 3]
    for span, a, b in sorted(spans, reverse=True):
        if span < least * (1 - 1e-9):
            break
        if (line := _line(x, y, edges[a : b + 1])).straight:
            return line
    return _line(x, y, edges)._replace(straight=False)


def _fit_eigenvalues(x: Floats, y: Floats, sample: _Sample | None) -> tuple[_Line, Floats]:
    """The law's line, and what sampling adds to it at each rank. All are in logarithms."""
    line, bias = _straight_part(x, y), np.zeros(len(x))
    if sample is None:
        return line, bias
    edges = _bins(x, BIN_WIDTH, 1)
    for _ in range(2):  # The straight part can move, once the bias is taken out.
        slope = _slope_of_law(x, y, edges[(edges >= line.first) & (edges <= line.end)], sample)
        bias = np.log(sample.expected(slope).values) - slope * x
        line = _straight_part(x, y - bias)
    return line, bias


def _slope_of_law(x: Floats, y: Floats, edges: Integers, sample: _Sample) -> float:
    """The slope of the law whose samples have the slope that this one has, in these bins."""
    from scipy.optimize import brentq

    def excess(slope: float) -> float:
        return _line(x, y - np.log(sample.expected(slope).values), edges).slope

    seen = _line(x, y, edges).slope
    steepest = math.copysign(min(2 * abs(seen) + 2, 300 / sample.log_ranks[-1]), seen)
    if excess(0.0) * seen <= 0:  # Sampling alone spreads the eigenvalues as far.
        return 0.0
    return float(brentq(excess, 0.0, steepest, xtol=1e-4)) if excess(steepest) * seen < 0 else seen


def _fit_target(
    ranks: Floats, squares: Floats, line: _Line, sample: _Sample | None
) -> tuple[float, float, Floats]:
    """The slope of the power that fits the squares on the line's ranks, its misfit and its values.

    Each entry of X* is taken for a Gaussian of that variance, and the likelihood is maximised. That
    is exact for an exact power, and unlike a line through the logarithms, it allows entries of 0.
    """
    from scipy.optimize import approx_fprime, minimize

    x = np.log(ranks)
    edges = line.first + _bins(x[line.first : line.end], TARGET_WIDTH, TARGET_COUNT)
    mixing = sample.expected(line.slope).mixing if sample else None
    unit_noise = 1 / (sample.n * sample.values) if sample else np.zeros(len(x))
    noise = unit_noise * ((sample and sample.noise_variance) or 0.0)
    signals = _means(squares - noise, edges)
    if np.count_nonzero(clear := signals > _means(noise, edges) + 1e-28 * squares.max()) < 2:
        return math.nan, math.nan, noise

    def variances(parameters: Floats) -> Floats:
        """From the slope, the height and, if the noise is unknown, its logarithm."""
        slope, height, *log_noise = parameters
        power = np.exp(np.clip(height + slope * (sample.log_ranks if sample else x), -600, 600))
        signal: Floats = power if mixing is None else mixing @ power
        return signal + (np.exp(log_noise) * unit_noise if log_noise else noise)

    def cost(parameters: Floats) -> float:
        fitted = variances(parameters)
        return float(_means(squares / fitted + np.log(fitted), edges).sum())

    guess = np.polyfit(_means(x, edges)[clear], np.log(signals[clear]), 1)
    if sample and sample.noise_variance is None:
        guess = np.r_[guess, np.log(_means(squares / unit_noise, edges)[clear].min() / 2)]
    with np.errstate(all="ignore"):
        best = minimize(cost, guess, jac="3-point", tol=1e-9).x
        fitted = variances(best)
        misfit = math.sqrt(np.mean(np.log(_means(squares / fitted, edges)) ** 2))
        if sample:
            # The mean of m squared Gaussians has the relative variance 2/m.
            slopes = approx_fprime(best, lambda trial: np.log(_means(variances(trial), edges)))
            error = math.sqrt(np.linalg.pinv(slopes)[0] ** 2 @ (2 / np.diff(edges))) / 2
            if not 0 < error <= LARGEST_ERROR:
                return math.nan, math.nan, noise
    return float(best[0]), misfit, fitted
