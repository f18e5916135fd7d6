"""The coordinates that a run works in. All but `weights_layout` are in the eigenbasis of K."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from highline.base.arrays import Floats
from highline.numerics.evaluation import on_array
from highline.problem.finite import Finite
from highline.problem.fit import Fit

Statistics: TypeAlias = Mapping[str, Callable[[Any], Any]]

# The sampler of χ² needs this many degrees of freedom. A smaller remainder is kept whole.
LEAST_DEGREES = 2
# A part of X₀ − X* that is no larger than this share of the whole is rounding.
ROUNDING = 1e-14


class Layout(NamedTuple):
    """A finite problem, with one entry for each coordinate of a run."""

    values: Floats  # λ
    star: Floats  # X*
    start: Floats  # X₀ − X*
    degrees: Floats  # for each folded eigenspace, how many of its directions are not stored
    readouts: Floats  # q(λ), for q = 1 and then for each statistic
    omitted: Floats  # what the null space of K adds to each readout, if it has no coordinates
    dimension: int
    mean: float  # m
    mean_square: float  # m₂


def folded_layout(problem: Finite, statistics: Statistics, vectors: int, null: bool) -> Layout:
    """A few coordinates for each distinct eigenvalue, for a run that keeps this many `vectors`.

    An eigenspace has one coordinate along X*, and one for the rest of X₀. Its other directions
    are folded, as `folding` explains, and those coordinates come last. `null` says whether the
    null space of K needs coordinates.
    """
    values, space = np.unique(problem.values, return_inverse=True)

    def total(terms: Any) -> Floats:
        return np.asarray(np.bincount(space, terms), float)

    # Through this ratio, X₀ = 0 stays exactly 0. It may be a fixed point that rounding would leave.
    signal, length = total(problem.star**2), total(problem.error**2 + problem.aside**2)
    ratio = total(problem.error * problem.star) / np.where(signal > 0, signal, 1.0)
    star = np.sqrt(signal)
    along = np.where(signal > 0, ratio * star, np.sqrt(length))
    aside = np.sqrt(total((problem.error - ratio[space] * problem.star) ** 2 + problem.aside**2))

    counts, kept = total(problem.multiplicities), (values > 0) | null
    has_aside = kept & (signal > 0) & (aside > ROUNDING * np.sqrt(length)) & (counts > 1)
    remainder = np.where(values > 0, counts - 1 - has_aside, 0)
    folded = remainder >= vectors + LEAST_DEGREES
    whole = np.repeat(values, np.where(folded, 0, remainder).astype(int))
    blank = np.concatenate([whole, np.tile(values[folded], vectors + 1)])
    return _layout(
        problem,
        statistics,
        null,
        np.concatenate([values[kept], values[has_aside], blank]),
        np.concatenate([star[kept], np.zeros(has_aside.sum() + len(blank))]),
        np.concatenate([along[kept], aside[has_aside], np.zeros(len(blank))]),
    )._replace(degrees=remainder[folded] - vectors)


def full_layout(problem: Finite, statistics: Statistics) -> Layout:
    """All d coordinates, with X* spread evenly over each eigenspace."""
    counts = problem.multiplicities
    space = np.repeat(np.arange(len(counts)), counts)
    even = 1 / np.sqrt(counts)[space]
    other = np.random.default_rng(0).standard_normal(len(space))
    other -= (np.bincount(space, other) / counts)[space]
    other /= np.maximum(np.sqrt(np.bincount(space, other**2)), 1e-300)[space]
    start = problem.error[space] * even + problem.aside[space] * other
    star = problem.star[space] * even
    return _layout(problem, statistics, True, problem.values[space], star, start)


def row_layout(fit: Fit, statistics: Statistics, null: bool) -> Layout:
    """One coordinate for each mode of a data set's fit, for each output in turn."""
    kept = (fit.values > 0) | null
    star, start = fit.star[:, kept].ravel(), fit.error[:, kept].ravel()
    values = np.tile(fit.values[kept], len(fit.star))
    return _layout(fit.problem, statistics, null, values, star, start)


def weights_layout(x0: Floats, mean: float, mean_square: float = np.nan) -> Layout:
    """A data set's own coordinates, for each output in turn, with m for every eigenvalue.

    They are measured from 0 in place of X*. So the loop's own record only detects divergence, and
    the results come from its snapshots.
    """
    vectors = np.full(x0.size, mean), np.zeros(x0.size), x0.flatten(), np.zeros(0)
    return Layout(*vectors, np.ones((1, x0.size)), np.zeros(1), x0.shape[-1], mean, mean_square)


def _layout(
    problem: Finite, statistics: Statistics, null: bool, values: Floats, star: Floats, start: Floats
) -> Layout:
    left_out = (problem.values == 0) & (not null)
    frozen = float((problem.error[left_out] ** 2 + problem.aside[left_out] ** 2).sum())
    readouts, omitted = [np.ones(len(values))], [frozen]
    for name, q in statistics.items():
        title = f"statistics[{name!r}]"
        readouts.append(on_array(title, q, values))
        omitted.append(frozen and frozen * on_array(title, q, np.zeros(1))[0])
    shares = problem.multiplicities / problem.dimension
    return Layout(
        values,
        star,
        start,
        np.zeros(0),
        np.array(readouts),
        np.array(omitted),
        problem.dimension,
        float(shares @ problem.values),
        float(shares @ problem.values**2),
    )
