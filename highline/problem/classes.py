"""A classifier on the rows of a data set."""

import functools
import numbers
import reprlib
from typing import Any, NoReturn, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from highline.base import checks, limits
from highline.base.arrays import Array, Floats, Integers
from highline.problem.data import Data, checked_examples, checked_start, with_ones
from highline.problem.finite import Instance

# Within these sizes, the features' products stay in the range of single precision.
SMALLEST_FEATURES, LARGEST_FEATURES = 1e-12, 1e12
# A row that is this many times as long as the median one may carry a mean of runs.
OUTLYING = 10.0
NO_EQUATIONS = "no equations are known for a classifier on real rows"


class Classification(Instance):
    """Rows in single precision, and the class of each, as its place among `classes`.

    Separable rows have no X*, so nothing is measured from one. X₀ has one row a class.
    """

    features: Array
    labels: Integers
    classes: tuple[int | str, ...]
    x0: Floats
    test_features: Array | None = None
    test_labels: Integers | None = None

    def __post_init__(self) -> None:
        self._set(**self._fields())

    def __repr__(self) -> str:
        sizes = f"n = {len(self.features)}, d = {self.dimension}"
        if self.test_features is not None:
            sizes += f", {len(self.test_features)} test rows"
        first, last = self.classes[0], self.classes[-1]
        return f"<data with {sizes}, {len(self.classes)} classes from {first!r} to {last!r}>"

    @functools.cached_property
    def _squared_lengths(self) -> Floats:
        return np.asarray(np.einsum("ij,ij->i", self.features, self.features), float)

    @functools.cached_property
    def _has_rare_rows(self) -> bool:
        """The slope of this loss is bounded, so only its length can give a row much weight."""
        return bool(self._squared_lengths.max() > OUTLYING**2 * np.median(self._squared_lengths))

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            f"{NO_EQUATIONS}, but this call needs them; predict, simulate, sweep and tune do not"
        )

    _edges = _mean = _modes = _contour_modes = _stability_threshold = _refuse


RealRows: TypeAlias = Data | Classification


def from_data(
    features: ArrayLike, labels: Any, x0: ArrayLike | None, test: Any, bias: bool, count: int | None
) -> Classification:
    """`count` is the number of classes, if the user gave it."""
    shape: tuple[int, ...] = getattr(features, "shape", ())
    if len(shape) == 2:
        work = f"a data set with n = {shape[0]} and d = {shape[1]}"
        limits.require_memory(13.0 * shape[0] * shape[1], work)
    rows, names, test_rows, test_names = checked_examples(features, labels, test, _names)
    classes, d = _classes(names, count), rows.shape[1] + bias
    limits.require_memory(100.0 * len(classes) * d, f"{len(classes)} classes with d = {d}")
    return Classification(
        dimension=d,
        features=_single("features", rows, bias),
        labels=_places(names, classes),
        classes=classes,
        x0=checked_start(x0, len(classes), d, bias),
        test_features=None if test_rows is None else _single("test features", test_rows, bias),
        test_labels=None if test_names is None else _places(test_names, classes),
    )


def _single(name: str, rows: Floats, bias: bool) -> Array:
    if (largest := max(rows.max(), -rows.min())) and not (
        SMALLEST_FEATURES <= largest <= LARGEST_FEATURES
    ):
        raise ValueError(
            f"a classifier runs in single precision, so the largest of the {name} must be between "
            f"{SMALLEST_FEATURES:g} and {LARGEST_FEATURES:g}, but is {largest:g}; rescale them"
        )
    return with_ones(rows, np.float32) if bias else rows.astype(np.float32)


def _names(name: str, labels: Any) -> Array:
    """The class of each row, as whole numbers or as text."""
    if np.ma.is_masked(labels):
        raise ValueError(f"{name} has masked entries; fill or remove them")
    # In any other type, NumPy would turn a NaN among words into the word "nan".
    given = np.asarray(checks.plain(labels), dtype=object)
    if given.shape[1:] not in ((), (1,)) or not given.ndim:
        raise ValueError(
            f"{name} must have one class for each row, but has shape {given.shape}; for one-hot "
            "labels, pass labels.argmax(axis=1)"
        )
    # HDF5 files hold their text as bytes.
    names = [x.decode(errors="backslashreplace") if isinstance(x, bytes) else x for x in given.flat]
    is_text = any(isinstance(each, str) for each in names)
    for row, each in enumerate(names):
        if not (isinstance(each, str) and each.strip() if is_text else _is_whole(each)):
            raise ValueError(
                f"{name} must be classes, all whole numbers or all text, but row {row} (counted "
                f"from 0) has {reprlib.repr(each)}. Fill or drop a missing label, and fit numbers "
                "with loss=MeanSquaredError()"
            )
    return np.array(names, str if is_text else np.int64)


def _is_whole(value: Any) -> bool:
    is_number = isinstance(value, numbers.Real | np.bool_)
    return bool(is_number and abs(value) < 2**53 and value % 1 == 0)


def _classes(names: Array, count: int | None) -> tuple[Any, ...]:
    """The classes, in the order of the outputs."""
    found = tuple(np.unique(names).tolist())
    are_numbers = names.dtype.kind == "i"
    for name in () if are_numbers else found:
        if name != name.strip() and name.strip() in found:
            raise ValueError(f"the classes {name.strip()!r} and {name!r} differ only by spaces")
    if count is not None:
        if are_numbers and found[0] >= 0 and found[-1] < count:
            limits.require_memory(100.0 * count, f"{count} classes")
            return tuple(range(count))
        if len(found) != count:
            raise ValueError(
                f"the loss has {count} classes, but the labels have {len(found)}, from "
                f"{found[0]!r} to {found[-1]!r}"
            )
    elif len(found) == 1:
        raise ValueError(f"a classifier needs two classes, but every label is {found[0]!r}")
    elif len(found) > max(len(names) / 2, 2):
        raise ValueError(
            f"the {len(names)} labels have {len(found)} different values, so they do not look like "
            f"classes; fit them with loss=MeanSquaredError(), or give CrossEntropy({len(found)})"
        )
    elif are_numbers and 0 in found and found[-1] - found[0] >= len(found):
        # PyTorch would keep an output for it and scikit-learn would not, and their losses differ.
        absent = next(k for k, name in enumerate(found, found[0]) if k != name)
        advice = f"give CrossEntropy({found[-1] + 1}) to keep an output for every class from 0"
        if found[0] < 0:
            advice = f"drop the rows with {found[0]} if that stands for no label"
        raise ValueError(
            f"the labels go from {found[0]} to {found[-1]}, but no training row has the class "
            f"{absent}; {advice}, or give CrossEntropy({len(found)}) for the classes that occur"
        )
    return found


def _places(names: Array, classes: tuple[Any, ...]) -> Integers:
    places = {name: place for place, name in enumerate(classes)}
    try:
        return np.array([places[name] for name in names.tolist()], np.int64)
    except KeyError as error:
        raise ValueError(
            f"the test labels have the class {error}, which no training row has; drop those rows, "
            "or number the classes from 0 and give their count to CrossEntropy"
        ) from None
