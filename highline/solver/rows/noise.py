"""The averages over the rows that give the noise of a step."""

from typing import NamedTuple

import numpy as np

from highline.base.arrays import Floats, Integers
from highline.problem.fit import Fit
from highline.solver.rows.nodes import Nodes

# A larger data set is stood for by a weighted sample of this many rows.
SAMPLE = 4096
SKETCHES = 16
# How many numbers a chunk of rows may take up.
CHUNK = 2**20


class Noise(NamedTuple):
    """Each node sums over its modes, so a row's a² below is the sum of their squared entries."""

    # mean(a²·|a·μ − ε|²) for each node, and lastly mean(|a·μ − ε|²). Each is a quadratic form in
    # the flattened mean with a 1 appended, and has a row for each entry of the upper triangle.
    of_mean: Floats
    of_variance: Floats  # V, with a row for each node's variance


class Feedback(NamedTuple):
    """What share of its squared residual a row's own steps give back, over γ/(d·B)."""

    rows: Integers  # the rows that were looked at, from the largest share down
    sizes: Floats


def noise_of(rows: Floats, fit: Fit, nodes: Nodes, directions: Floats) -> tuple[Noise, Feedback]:
    picked, weights = _sample(rows, fit)
    count, outputs = len(nodes.values), len(fit.star)
    size = len(directions) * count + 1
    supports = [np.flatnonzero(row) for row in nodes.weights]
    parts = [
        (directions[:, :, support] * row[support]).reshape(-1, len(support))
        for row, support in zip(nodes.weights, supports, strict=True)
    ]
    # Where single precision holds every mode, its rounding is nothing beside a sample's error.
    low, high = fit.values[fit.values > 0].min(), fit.values.max()
    kind = np.float32 if len(rows) > SAMPLE and 1e-30 < 1e-6 * high < low < 1e30 else np.float64
    spread, basis = np.zeros((len(picked), count)), fit.basis.astype(kind) * (fit.values > 0)
    of_mean, step = np.zeros((count + 1, size * size)), max(CHUNK // (size * (size + outputs)), 16)
    for chunk in (slice(first, first + step) for first in range(0, len(picked), step)):
        entries = (basis.T @ rows[picked[chunk]].T.astype(kind)).astype(float)
        spread[chunk] = (nodes.shares @ entries**2).T
        # A row's mean residual is these terms, weighted by the mean and by 1.
        terms = np.stack([part @ entries[s] for part, s in zip(parts, supports, strict=True)])
        terms = terms.reshape(count, len(directions), outputs, -1).swapaxes(0, 1)
        terms = np.r_[terms.reshape(size - 1, outputs, -1), -fit.residuals[None, :, picked[chunk]]]
        terms = np.ascontiguousarray(terms.transpose(2, 0, 1))
        products = (terms @ terms.transpose(0, 2, 1)).reshape(len(terms), -1)
        of_mean += (np.c_[spread[chunk], np.ones(len(terms))].T * weights[chunk]) @ products

    # The means of a² are known, and the sample is corrected to them.
    sampled = weights @ spread
    correction = np.divide(nodes.values, sampled, out=np.zeros(count), where=sampled > 0)
    counts, corrected = nodes.weights.sum(axis=1), spread * correction
    of_mean[:count] *= (correction * counts)[:, None]
    of_variance = (corrected.T * weights) @ corrected * counts - np.diag(nodes.values**2)
    upper = np.triu_indices(size)
    packed = of_mean.reshape(-1, size, size)[:, *upper] * np.where(upper[0] == upper[1], 1, 2)

    sums, totals = nodes.values + nodes.values[:, None], spread * counts
    feedback = (totals @ (1 / np.where(sums > 0, sums, np.inf)) * totals).sum(axis=1) / len(rows)
    order = np.argsort(-feedback, kind="stable")
    return Noise(packed.T.copy(), of_variance), Feedback(picked[order], feedback[order])


def _sample(rows: Floats, fit: Fit) -> tuple[Integers, Floats]:
    """Some rows, and weights that sum to 1. A row is as likely to be among them as it is noisy."""
    n = len(rows)
    if n <= SAMPLE:
        return np.arange(n), np.full(n, 1 / n)
    # Σ a²/√λ bounds the root of a row's feedback. A few random projections estimate it.
    positive = fit.values > 0
    signs = np.random.default_rng(0).choice([-1.0, 1.0], (SKETCHES, positive.sum()))
    probes = np.r_[signs * fit.values[positive] ** -0.25, fit.error[:, positive]]
    images = probes @ fit.basis[:, positive].T @ rows.T
    rarity, length = _relative(images[:SKETCHES]), _relative(rows.T)
    residual = _relative(fit.residuals) + _relative(images[SKETCHES:] - fit.residuals)
    scores = (1 + rarity + length) * (1 + rarity + length + residual)

    # The chances are in proportion to the scores, except that none is above 1.
    order = np.argsort(scores)
    scores = scores[order]
    factors = (SAMPLE - np.arange(n)[::-1]) / np.cumsum(scores)
    chances = np.minimum(factors[factors * scores <= 1][-1] * scores, 1.0)
    # Even steps through the sorted rows take a fair share of every size.
    places = np.searchsorted(np.cumsum(chances), np.arange(SAMPLE) + 0.5)
    return order[places], 1 / chances[places] / (1 / chances[places]).sum()


def _relative(columns: Floats) -> Floats:
    """The squared norm of each column, over the mean of those."""
    squares = np.einsum("ij,ij->j", columns, columns)
    return np.asarray(squares / (squares.mean() or 1.0))
