"""What the command line reads: a spectrum, a vector, a matrix of weights and a data set.

Each function takes the flags `drop`, `decimal`, `header` and `index`, and `note`, which is called
with one line for each thing that was set aside or interpreted. Numbers keep the precision that
they were saved in, since the library needs it to tell what is rounding.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from highline.cli.reading.columns import Table, select
from highline.cli.reading.labels import classes_of, encoded, normalised, written_labels
from highline.cli.reading.rounding import without_rounding
from highline.tables.formats import members, read_table
from highline.tables.source import Source, opened, quoted


def read_spectrum(path: Any, **flags: Any) -> Any:
    """Eigenvalues of shape (d,), or a covariance of shape (d, d)."""
    with opened(path, **flags) as source:
        wanted = "one row or one column of eigenvalues, or a square covariance"
        values = _array(source, lambda n, m: 1 in (n, m) or n == m, wanted)
        return without_rounding(values, source.note)


def read_vector(path: Any, *, size: int | None = None, **flags: Any) -> Any:
    """One row or one column. Its `size` also tells a first value of 0 from pandas' header `0`."""
    with opened(path, **flags) as source:
        wanted = "one row or one column" + (f" of {size} values" if size else "")
        return _array(source, lambda n, m: 1 in (n, m) and size in (None, n * m), wanted)


def read_weights(path: Any, shape: tuple[int, int], **flags: Any) -> Any:
    """A matrix of this shape, or its transpose."""
    with opened(path, **flags) as source:
        wanted = f"{_shape(*shape)}, with a row for each output"
        return _array(source, lambda *found: shape in (found, found[::-1]), wanted)


def read_data(
    path: Any,
    label: str,
    *,
    one_hot: bool = False,
    as_classes: bool = False,
    test: tuple[Any, str] | None = None,
    **flags: Any,
) -> tuple[Any, ...]:
    """Features (n, d) and labels (n,) or (n, C), and then the same for a `test` file and label.

    `label` names a column, or another array of the file. `as_classes` keeps the labels as they were
    written, for a classifier.
    """
    with opened(path, label=label.strip(), **flags) as source:
        features, names, labels = _examples(source, label.strip())
        is_text = labels.dtype.kind == "U"
        classes = classes_of(labels, one_hot or (as_classes and is_text), source)
        training = features, labels if as_classes else encoded(labels, classes, one_hot)
    if test is None:
        return training
    with opened(test[0], label=test[1].strip(), **flags) as held_out:
        features, _, labels = _examples(held_out, test[1].strip(), names)
        return *training, features, labels if as_classes else encoded(labels, classes, one_hot)


def _array(source: Source, fits: Callable[[int, int], bool], wanted: str) -> Any:
    table, _, kept = select(source, read_table(source), fits)
    values = table.numbers(kept)
    if not fits(*values.shape):
        unsaid = table.first_row and source.index is None and kept[:1] == [0] != kept
        advice = "; if the first column is an index, pass --index" if unsaid else ""
        raise ValueError(f"it must hold {wanted}, but has {_shape(*values.shape)}{advice}")
    return np.ravel(values) if 1 in values.shape else values


def _examples(
    source: Source, label: str, wanted: list[str] | None = None
) -> tuple[Any, list[str] | None, Any]:
    """The features, their names if they have any, and the labels as they were written.

    Where the file names its columns, the features are the `wanted` ones, if those are given.
    """
    tables = members(source)
    if label in tables and len(tables) > 1:
        if source.member == label:
            raise ValueError(f"{quoted(label)} cannot be both the features and the labels")
        labels = tables.pop(label)()
        table, _, kept = select(source, read_table(source, tables), lambda n, m: m > 0)
        frame = labels.T.rename_axis("row") if len(labels) == 1 else labels
        if len(frame) != len(table.frame):
            raise ValueError(
                f"the features have shape {table.frame.shape} and the labels {quoted(label)} have "
                f"shape {frame.shape}, but they must be (n, d), and (n,) or (n, C)"
            )
        frame.columns = [label] * frame.shape[1]
        written = written_labels(Table(frame), [*range(frame.shape[1])])
        return *_features(source, table, kept, wanted), written

    table, columns, kept = select(source, read_table(source, tables), lambda n, m: m > 1)
    if len(kept) < 2:
        shape = _shape(len(table.frame), len(kept))
        raise ValueError(f"a data set needs columns of features and one of labels, but has {shape}")
    column = table.column(label, columns, kept)
    if column not in kept:
        raise ValueError(f"{quoted(label)} cannot be both set aside and the labels")
    if not table.find(label):
        start = quoted(*table.frame.iloc[:3, column])
        source.note(f"took the labels from position {columns.index(column)}; they start {start}")
    features = [i for i in kept if i != column]
    return *_features(source, table, features, wanted), written_labels(table, [column])


def _features(
    source: Source, table: Table, kept: list[int], wanted: list[str] | None
) -> tuple[Any, list[str] | None]:
    names = [normalised(table.names[i]).casefold() for i in kept] if table.has_header else None
    if names and wanted and names != wanted:
        if lacking := [name for name in wanted if name not in names]:
            raise ValueError(f"it lacks {quoted(*lacking)}, among the columns of --data")
        if len(set(names)) < len(names) or len(set(wanted)) < len(wanted):
            raise ValueError("columns share a name, so they must be those of --data, in order")
        if extra := [name for name in names if name not in wanted]:
            source.note(f"set aside {quoted(*extra)}, which --data lacks")
        kept = [kept[names.index(name)] for name in wanted]
    return table.numbers(kept), names


def _shape(rows: int, columns: int) -> str:
    return f"{rows} row{'s' * (rows != 1)} and {columns} column{'s' * (columns != 1)}"
