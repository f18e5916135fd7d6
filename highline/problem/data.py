"""Least squares on the rows of a data set."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from highline import checks, limits
from highline.arrays import EPSILON, Floats
from highline.problem.finite import EIGH_COST, Finite, checked_size, checked_vector
from highline.problem.fit import Fit, fit
from highline.problem.spectra.eigenvalues import LARGEST_SCALE, precision_of


class Data(Finite):
    """K = AᵀA/n and the least-norm X*, together with the rows that the simulator draws."""

    features: Floats
    labels: Floats
    x0: Floats
    residual_std: float
    precision: float = EPSILON  # of the type that the features came in

    _shapes = f"{Finite._shapes}; features: row d; labels: row; dimension x0: d"

    def __repr__(self) -> str:
        return f"<data with n = {len(self.labels)}, d = {self.dimension}>"

    @functools.cached_property
    def _fit(self) -> Fit:
        # Files leave the basis out. Its signs may then differ, so use only this fit's own problem.
        return fit(self.features, self.labels, self.x0, len(self.labels), self.precision)

    def _bounds_on_threshold(self) -> tuple[float, float]:
        """Bounds on the γ at which SGD on single real rows loses stability in the mean square.

        Below the first, no step lengthens X − X*. The threshold itself is the least value of
        2d·Tr(KS²)/E(aᵀSa)² over symmetric S, and the second tries I and the longest row's aaᵀ.
        """
        squares = np.einsum("ij,ij->i", self.features, self.features)
        longest = float(squares.max())
        overlaps = self.features @ self.features[squares.argmax()] / longest
        trials = (x.sum() / (x @ x) for x in (squares / longest, overlaps**2))
        safe = 2 * self.dimension / longest
        return safe, safe * float(min(trials))


def from_data(features: ArrayLike, labels: ArrayLike, x0: ArrayLike | None) -> Data:
    shape: tuple[int, ...] = getattr(features, "shape", ())
    if len(shape) == 2:
        work, side = f"a data set with n = {shape[0]} and d = {shape[1]}", min(shape)
        limits.require_memory(8 * (2 * math.prod(shape) + 4 * side**2), work)
        limits.require_time(EIGH_COST * side**2 * (side + max(shape) / 5), work)
    rows = _numbers("features", features, ndim=(2,))
    n, d = rows.shape
    if (largest := max(rows.max(), -rows.min())) > LARGEST_SCALE:
        raise ValueError(f"features must be far below {LARGEST_SCALE:g}, but reach {largest:g}")
    y = _numbers("labels", labels, ndim=(1, 2))
    if y.shape not in ((n,), (n, 1)):
        raise ValueError(f"labels must have {n} entries, one a row, but has shape {y.shape}")
    _require_aligned(features, labels)
    y = checked_size("labels", y.ravel())
    start = np.zeros(d) if x0 is None else checked_vector("x0", x0, d)

    precision = precision_of(features)
    solved = fit(rows, y, start, n, precision)
    data = Data(
        **solved.problem._fields(),
        features=rows,
        labels=y,
        x0=start,
        residual_std=math.sqrt(solved.residuals @ solved.residuals / n),
        precision=precision,
    )
    data._set(_fit=solved)
    return data


def _numbers(name: str, table: Any, ndim: tuple[int, ...]) -> Floats:
    """Like `checks.array`, but a fault in a pandas frame is named by its column and row."""
    if hasattr(table, "toarray"):
        raise TypeError(f"{name} must be dense, but is a sparse matrix; use {name}.toarray()")
    if not (hasattr(table, "columns") and hasattr(table, "iloc")) or table.empty:
        return checks.array(name, table, ndim=ndim)
    for title, column in table.items():
        if column.hasnans:
            row = column.index[column.isna().to_numpy().argmax()]
            raise ValueError(
                f"{name} has a missing value in column {title!r}, at row {row}; fill it or drop it"
            )
        if column.dtype.kind not in "biuf":
            checks.array(f"column {title!r} of {name}", column.to_numpy())
    return checks.array(name, table.to_numpy(dtype=float), ndim=ndim)


def _require_aligned(features: Any, labels: Any) -> None:
    if not (hasattr(features, "iloc") and hasattr(labels, "iloc")):
        return
    if not features.index.equals(labels.index) and set(features.index) == set(labels.index):
        raise ValueError(
            "features and labels have the same index in different orders, and rows are paired by "
            "position; use labels.loc[features.index]"
        )
