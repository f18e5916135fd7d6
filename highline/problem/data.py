"""Least squares on the rows of a data set."""

import functools
import math
import reprlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from highline.base import checks, limits
from highline.base.arrays import EPSILON, Array, Floats
from highline.problem.finite import EIGH_COST, Finite, checked_size, checked_vector
from highline.problem.fit import Fit, fit
from highline.problem.spectra.eigenvalues import LARGEST_SCALE

SINGLE_PRECISION = 2.0**-23
# Whole labels may stand for classes if there are at most this many.
MOST_CLASSES = 1000
# A test risk below this share of its value at X₀ has lost too many digits to a quadratic about X₀.
LEAST_TEST_SHARE = 1e-8


class HeldOut(NamedTuple):
    """The test risk, as a quadratic about some point. It rounds to 1e-15 of its value there."""

    factors: tuple[Floats, ...]  # of the test rows' covariance, which may be too large to keep
    gradient: Floats  # at that point, with one row an output
    risk: float

    def bent(self, vectors: Floats) -> Floats:
        """Each row of `vectors` times the covariance."""
        return functools.reduce(np.matmul, self.factors, vectors)

    def risks(self, moves: Floats) -> Floats:
        """The risk at that point plus each of `moves`, which are (·, outputs, d)."""
        bent = self.bent(moves.reshape(-1, moves.shape[-1])).reshape(moves.shape)
        changes = np.einsum("tcj,tcj->t", moves, self.gradient + bent / 2)
        return np.asarray(np.maximum(self.risk + changes, 0.0))


class Data(Finite):
    """K = AᵀA/n and the least-norm X*, together with the rows.

    With several outputs, the labels and X₀ have one row an output.
    """

    features: Floats
    labels: Floats
    x0: Floats
    residual_std: float
    precision: float = EPSILON  # of the type that the features came in
    test_features: Floats | None = None
    test_labels: Floats | None = None
    scale: float | None = None  # that the rows and the labels were given, for `MeanSquaredError`

    # Whether one row may carry the mean of the first steps.
    _has_rare_rows = True

    def __repr__(self) -> str:
        sizes = f"n = {len(self.features)}, d = {self.dimension}"
        if self.labels.ndim > 1:
            sizes += f", {len(self.labels)} outputs"
        if self.test_features is not None:
            sizes += f", {len(self.test_features)} test rows"
        if classes := numbered_classes(
            (self.labels / self.scale).round(9) if self.scale else self.labels
        ):
            sizes += f", labels {classes[0]} to {classes[-1]} fitted as numbers and not as classes"
        return f"<data with {sizes}>"

    @functools.cached_property
    def _fit(self) -> Fit:
        # Files leave the basis out. Its signs may then differ, so use only this fit's own problem.
        return fit(self.features, self.labels, self.x0, len(self.features), self.precision)

    @functools.cached_property
    def _held_out(self) -> HeldOut | None:
        """About X₀, since a weak direction can put X* far beyond where any run goes."""
        if (rows := self.test_features) is None:
            return None
        n = len(rows)
        factors = (rows.T / n, rows) if 2 * n < self.dimension else (rows.T @ rows / n,)
        return self._held_out_about(self.x0, factors)

    def _held_out_about(self, weights: Floats, factors: tuple[Floats, ...]) -> HeldOut:
        rows = self.test_features
        assert rows is not None and self.test_labels is not None
        residuals, n = np.atleast_2d(weights) @ rows.T - self.test_labels, len(rows)
        risk = float(np.vdot(residuals, residuals)) / (2 * n)
        return HeldOut(factors, residuals @ rows / n, risk)

    @functools.cached_property
    def _tables(self) -> dict[Any, Any]:
        """Where the solver keeps what it works out from the rows, for every later curve."""
        return {}

    @functools.cached_property
    def _turned_rows(self) -> dict[int, Floats]:
        """Where the simulator keeps the rows in the eigenbasis, by its number of modes."""
        return {}

    @functools.cached_property
    def _squared_lengths(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", self.features, self.features))


def numbered_classes(labels: Floats) -> range | None:
    """The classes, if the labels look like three or more that count from 0 or 1, and recur."""
    if labels.ndim > 1 or (first := labels.min()) not in (0, 1):
        return None
    if not 3 <= (count := int(labels.max() - first) + 1) <= min(MOST_CLASSES, len(labels) / 2):
        return None
    classes = range(int(first), int(first) + count)
    return classes if np.array_equal(np.unique(labels), classes) else None


def from_data(
    features: ArrayLike,
    labels: ArrayLike,
    x0: ArrayLike | None,
    test: Any,
    bias: bool = False,
    as_mean: bool = False,
) -> Data:
    shape: tuple[int, ...] = getattr(features, "shape", ())
    if len(shape) == 2:
        work, side = f"a data set with n = {shape[0]} and d = {shape[1]}", min(shape)
        limits.require_memory(8 * (2 * math.prod(shape) + 4 * side**2), work)
        limits.require_time(EIGH_COST * side**2 * (side + max(shape) / 5), work)
    rows, y, test_rows, test_y = checked_examples(features, labels, test, _targets)
    if bias:
        rows, test_rows = with_ones(rows), None if test_rows is None else with_ones(test_rows)
    n, d = rows.shape
    start = checked_start(x0, y.size // n, d, bias)
    if test_rows is not None:
        size = 24.0 * d * min(d, len(test_rows))
        limits.require_memory(size, f"{len(test_rows)} test rows with d = {d}")
    if scale := math.sqrt(2 * n / y.size) if as_mean else None:
        for array in rows, y, test_rows, test_y:
            if array is not None:
                array *= scale

    # Training can reach directions as weak as the rounding of half precision, so those are real.
    precision = min(checks.precision_of(features), SINGLE_PRECISION)
    solved = fit(rows, y, start, n, precision)
    data = Data(
        **solved.problem._fields(),
        features=rows,
        labels=y,
        x0=start,
        residual_std=math.sqrt(np.vdot(solved.residuals, solved.residuals) / n),
        precision=precision,
        test_features=test_rows,
        test_labels=test_y,
        scale=scale,
    )
    data._set(_fit=solved)
    return data


def with_ones(rows: Floats, kind: type = float) -> Array:
    """The rows with a last column of ones, whose weight is a bias."""
    return np.concatenate([rows, np.ones((len(rows), 1))], axis=1, dtype=kind)


def _targets(name: str, labels: Any) -> Floats:
    try:
        return checked_size(name, _numbers(name, labels, ndim=(1, 2)))
    except TypeError as error:
        raise TypeError(
            f"{error}; for classes, give loss=CrossEntropy(), or pass pandas.get_dummies(labels)"
        ) from None


def _examples(
    features: Any, labels: Any, read: Callable[[str, Any], Array], prefix: str = ""
) -> tuple[Floats, Array]:
    """`prefix` goes before names in messages."""
    rows = _numbers(f"{prefix}features", features, ndim=(2,))
    if (largest := max(rows.max(), -rows.min())) > LARGEST_SCALE:
        raise ValueError(
            f"{prefix}features must be far below {LARGEST_SCALE:g}, but reach {largest:g}"
        )
    y, n = read(f"{prefix}labels", labels), len(rows)
    if len(y) != n:
        raise ValueError(
            f"{prefix}labels must have {n} entries, one a row, but has shape {y.shape}"
        )
    _require_aligned(features, labels, prefix)
    return rows, y.ravel() if y.size == n else y.T.copy()


def checked_start(x0: Any, outputs: int, d: int, bias: bool) -> Floats:
    if x0 is None:
        return np.zeros((outputs, d) if outputs > 1 else d)
    start = _numbers("x0", x0, ndim=(1, 2))
    if bias and start.size == outputs * (d - 1):
        raise ValueError(f"with bias=True, x0 must have {d} columns, of which the last is the bias")
    if outputs == 1 and start.shape in ((len(start),), (1, d), (d, 1)):
        return checked_vector("x0", start.ravel(), d)
    if start.shape not in ((outputs, d), (d, outputs)):
        raise ValueError(
            f"x0 must have shape {(outputs, d)}, with one row for each class or column of the "
            f"labels, but has shape {start.shape}"
        )
    return checked_size("x0", start if start.shape == (outputs, d) else start.T.copy())


def checked_examples(
    features: Any, labels: Any, test: Any, read: Callable[[str, Any], Array]
) -> tuple[Floats, Array, Floats | None, Array | None]:
    """The rows, their labels with one row an output, and the same for any test rows.

    `read` checks one set of labels, given its name.
    """
    rows, y = _examples(features, labels, read)
    if test is None:
        return rows, y, None, None
    if not isinstance(test, tuple | list) or len(test) != 2:
        raise TypeError(f"test must be a pair (features, labels), but got {reprlib.repr(test)}")
    test_features, test_labels = test
    test_rows, test_y = _examples(test_features, test_labels, read, "test ")
    for name, ours, theirs, wanted, got in (
        ("features", features, test_features, rows.shape[1], test_rows.shape[1]),
        ("labels", labels, test_labels, y.size // len(rows), test_y.size // len(test_rows)),
    ):
        named = hasattr(ours, "columns") and hasattr(theirs, "columns") and wanted > 1
        for column, (a, b) in enumerate(
            zip(ours.columns, theirs.columns, strict=False) if named else ()
        ):
            if a != b:
                raise ValueError(
                    f"test {name} must have the training {name}' columns, in their order, but "
                    f"column {column} is {b!r} in place of {a!r}"
                )
        if got != wanted:
            raise ValueError(
                f"test {name} must have {wanted} column{'s' * (wanted > 1)}, as the training "
                f"{name} do, but have {got}"
            )
    return rows, y, test_rows, test_y


def _numbers(name: str, table: Any, ndim: tuple[int, ...]) -> Floats:
    """Like `checks.array`, but a fault in a pandas frame is named by its column and row."""
    if hasattr(table, "toarray"):
        raise TypeError(f"{name} must be dense, but is a sparse matrix; use its .toarray()")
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


def _require_aligned(features: Any, labels: Any, prefix: str) -> None:
    if not (hasattr(features, "iloc") and hasattr(labels, "iloc")):
        return
    if not features.index.equals(labels.index) and set(features.index) == set(labels.index):
        raise ValueError(
            f"{prefix}features and labels have the same index in different orders, and rows are "
            "paired by position; use labels.loc[features.index]"
        )
