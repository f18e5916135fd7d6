"""Fitting powers of the rank to a problem's eigenvalues and its target."""

import itertools
import math
from typing import NamedTuple

import numpy as np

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


class _Line(NamedTuple):
    """log λ = height + slope·log(rank), for the entries from `first` up to `end`."""

    slope: float
    height: float
    misfit: float
    first: int
    end: int


def fit_power_law(problem: Problem) -> PowerLawFit:
    """Fit λ_j ∝ j^(−eigenvalue_exponent) and |X*_j| ∝ j^(−target_exponent) to a finite problem.

    The fit covers the widest range of ranks over which the eigenvalues are straight on logarithmic
    axes. On a data set, it allows for the part of X* that only fits the labels' noise.

    Args:
        problem: A data set, or any other problem with a dimension, except random features.

    Warns:
        ValidityWarning: The eigenvalues or the target are not a power law. `.note` says why.
    """
    instance = checks.instance("problem", problem, Problem, "Problem.from_data(A, y)").spectrum
    if not isinstance(instance, FixedInstance):
        raise ValueError(
            "fit_power_law needs a list of eigenvalues, as from Problem.from_data or "
            f"Problem.from_arrays, but got {problem!r}"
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
        if line := _straight_part(np.log(ranks), np.log(values)):
            break
    note = "" if line else "the eigenvalues are straight over no wide range of ranks"
    line = line or _line(np.log(ranks), np.log(values), _bins(np.log(ranks), BIN_WIDTH, 1))[0]

    squares, noise = finite.star[entries] ** 2 / counts, np.zeros(len(entries))
    if isinstance(instance, Data) and (spare := len(instance.features) - len(entries)):
        noise = instance.residual_std**2 / (spare * values)
    inside = slice(line.first, line.end)
    scale, slope, misfit = _fit_target(ranks[inside], squares[inside], noise[inside])
    if math.isnan(slope):
        note = note or "the target is 0, or lost in the labels' noise, at nearly all ranks"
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
        fitted_eigenvalues=np.exp(line.height + line.slope * np.log(ranks)),
        squared_target=squares,
        fitted_squared_target=scale * (ranks / ranks[line.first]) ** slope + noise,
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


def _line(x: Floats, y: Floats, edges: Integers) -> tuple[_Line, bool]:
    """The least-squares line through the means of these bins, and whether they follow it."""
    across, up = _means(x, edges), _means(y, edges)
    slope, height = np.polyfit(across, up, 1).tolist()
    gaps, fall = np.abs(up - height - slope * across), abs(slope) * np.ptp(across)
    line = _Line(slope, height, math.sqrt(np.mean(gaps**2)), int(edges[0]), int(edges[-1]))
    return line, bool(gaps.max() < min(STRAIGHTNESS * fall, LARGEST_GAP))


def _straight_part(x: Floats, y: Floats) -> _Line | None:
    edges, least = _bins(x, BIN_WIDTH, 1), max(LEAST_SPAN, LEAST_SHARE * np.ptp(x))
    pairs = itertools.combinations(range(len(edges)), 2)
    spans = [(x[edges[b] - 1] - x[edges[a]], a, b) for a, b in pairs if b > a + 3]
    for span, a, b in sorted(spans, reverse=True):
        if span < least * (1 - 1e-9):
            break
        line, straight = _line(x, y, edges[a : b + 1])
        if straight:
            return line
    return None


def _fit_target(ranks: Floats, squares: Floats, noise: Floats) -> tuple[float, float, float]:
    """The first value, the slope and the misfit of the power that, with `noise`, fits the squares.

    Each entry of X* is taken for a Gaussian of that variance, and the likelihood is maximised. That
    is exact for an exact power, and unlike a line through the logarithms, it allows entries of 0.
    """
    from scipy.optimize import minimize

    x = np.log(ranks / ranks[0])
    edges = _bins(x, TARGET_WIDTH, TARGET_COUNT)
    places, signals = _means(x, edges), _means(squares - noise, edges)
    if np.count_nonzero(clear := signals > _means(noise, edges) + 1e-28 * squares.max()) < 2:
        return 0.0, math.nan, math.nan
    weights = np.repeat(1 / np.diff(edges), np.diff(edges))

    def cost(line: Floats) -> tuple[float, Floats]:
        signal = np.exp(np.clip(line[1] + line[0] * x, -600, 600))
        ratios = squares / (signal + noise)
        slopes = weights * (1 - ratios) * signal / (signal + noise)
        return float(weights @ (ratios + np.log(signal + noise))), np.r_[slopes @ x, slopes.sum()]

    guess = np.polyfit(places[clear], np.log(signals[clear]), 1)
    with np.errstate(all="ignore"):
        slope, height = minimize(cost, guess, jac=True, tol=1e-9).x.tolist()
        ratios = _means(squares / (np.exp(height + slope * x) + noise), edges)
        return math.exp(height), slope, math.sqrt(np.mean(np.log(ratios) ** 2))
