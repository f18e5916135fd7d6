"""The least-norm solution of a least-squares problem, in the eigenbasis of its covariance."""

import math
from typing import NamedTuple

import numpy as np

from highline.base.arrays import EPSILON, Floats
from highline.problem.finite import Finite
from highline.problem.spectra.eigenvalues import checked_eigenvalues

# Forming AᵀA leaves half the digits of an eigenvalue that is this share of the largest.
SMALL_EIGENVALUE = 1e-8
# A singular value below this share of the largest cannot be told from 0.
LEAST_SINGULAR_VALUE = 1e-11
# A residual this small, relative to the labels, is the rounding of an exact fit.
EXACT_FIT = 1e-13


class Fit(NamedTuple):
    """The least-norm minimiser of ‖A·X − y‖², in the eigenbasis of K = AᵀA/count.

    The modes are the eigenvectors with positive eigenvalues, and then as many directions of the
    null space as it takes to hold X₀.
    """

    problem: Finite  # with each eigenvector's measures summed over the outputs
    basis: Floats  # (d, modes)
    values: Floats
    star: Floats  # X*, as (outputs, modes)
    error: Floats  # X₀ − X*, likewise
    residuals: Floats  # y − A·X*, as (outputs, rows)


def fit(rows: Floats, labels: Floats, x0: Floats, count: int, precision: float = EPSILON) -> Fit:
    """`labels` and `x0` are vectors, or have one row an output.

    Columns that are dependent up to their relative `precision` count as dependent.
    """
    labels, x0 = np.atleast_2d(labels, x0)
    n, d = rows.shape
    singular, basis = _singular_pairs(rows)
    squares = np.einsum("ij,ij->j", rows, rows)
    # What the entries' rounding alone would put along each direction, whatever the columns' units.
    rounding = 8 * precision * np.sqrt(np.einsum("j,jk,jk->k", squares, basis, basis))
    kept = singular > np.maximum(
        LEAST_SINGULAR_VALUE * singular.max(), rounding * math.sqrt(max(d / n, 1))
    )
    kept[singular.argmax()] = True
    if not kept.all():
        singular, basis = singular[kept], basis[:, kept]
    values = checked_eigenvalues("the covariance of the features", singular**2 / count)

    # Later passes are iterative refinement, which undoes the normal equations' loss of digits.
    star, residuals = np.zeros((len(labels), len(values))), labels
    for _ in range(2 if values.min() > SMALL_EIGENVALUE * values.max() else 4):
        star = star + (residuals @ rows) @ basis / singular**2
        residuals = labels - (star @ basis.T) @ rows.T
    exact = np.linalg.norm(residuals, axis=1) <= EXACT_FIT * np.linalg.norm(labels, axis=1)
    residuals[exact | (len(values) == n)] = 0.0

    start = x0 @ basis
    error, outside = start - star, x0 - start @ basis.T
    problem = _summed(d, values, star, error, float(np.linalg.norm(outside)))
    if len(values) < d and outside.any():
        null = np.linalg.svd(outside, full_matrices=False).Vh[: d - len(values)].T
        basis, error = np.c_[basis, null], np.c_[error, outside @ null]
        values, star = np.r_[values, np.zeros(null.shape[1])], np.c_[star, 0 * outside @ null]
    return Fit(problem, basis, values, star, error, residuals)


def _summed(d: int, values: Floats, star: Floats, error: Floats, outside: float) -> Finite:
    """One entry an eigenvector, and one for the null space, where X₀ has the length `outside`.

    On Gaussian rows, several outputs have the mean curves of one with the same inner products.
    """
    if len(star) == 1:
        parts = np.array([values, star[0], error[0], np.zeros(len(values))])
    else:
        length = np.linalg.norm(star, axis=0)
        unit = star / np.where(length > 0, length, 1.0)
        along = (error * unit).sum(axis=0)
        parts = np.array([values, length, along, np.linalg.norm(error - along * unit, axis=0)])
    counts = np.ones(len(values), np.int64)
    if len(values) < d:
        parts, counts = np.c_[parts, [0.0, 0.0, outside, 0.0]], np.r_[counts, d - len(values)]
    values, length, along, aside = np.ascontiguousarray(parts)
    return Finite(d, values, counts, length, along, aside, diagonal=False)


def _singular_pairs(rows: Floats) -> tuple[Floats, Floats]:
    """The singular values and right vectors, in about the time of one `eigh` if A is tall."""
    if len(rows) < rows.shape[1]:
        basis, singular, _ = np.linalg.svd(rows.T, full_matrices=False)
        return singular, basis
    squares, basis = np.linalg.eigh(rows.T @ rows)
    singular = np.sqrt(np.abs(squares))
    small = int(np.searchsorted(squares, SMALL_EIGENVALUE * squares[-1]))
    if small:
        # AᵀA has lost these values but not their subspace, so look at A itself there. The images
        # of the other directions are projected out, since rounding has mixed a little of them in.
        within, rest = basis[:, :small], basis[:, small:]
        within = within - rest @ (rest.T @ (rows.T @ (rows @ within)) / squares[small:, None])
        _, singular[:small], turn = np.linalg.svd(np.linalg.qr(rows @ within, mode="r"))
        basis[:, :small] = within @ turn.T
    return singular, basis
