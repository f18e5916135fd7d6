"""The three things that the command line reads: a spectrum, a vector and a data set.

Each function takes the flags `drop`, `decimal`, `header` and `index`, and `note`, which is called
with one line for each thing that was set aside or interpreted. Numbers keep the precision that
they were saved in, since the library needs it to tell what is rounding.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from highline.cli.reading import cells, formats
from highline.cli.reading.columns import select
from highline.cli.reading.rounding import without_rounding
from highline.cli.reading.source import Source, opened, quoted
from highline.cli.reading.table import Table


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


def read_data(path: Any, label: str, **flags: Any) -> tuple[Any, Any]:
    """Features (n, d) and labels (n,). `label` names a column, or another array of the file."""
    with opened(path, label=label.strip(), **flags) as source:
        features, table, column = _examples(source, label.strip())
        return features, _encoded_labels(table, column)


def _array(source: Source, fits: Callable[[int, int], bool], wanted: str) -> Any:
    table, _, kept = select(formats.choose(formats.members(source), source.member), fits)
    values = table.numbers(kept)
    if not fits(*values.shape):
        advice = "; if the first column is an index, pass --index"
        unsaid = bool(table.first_row) and source.index is None and kept[:1] == [0] != kept
        raise ValueError(f"it must hold {wanted}, but has {_shape(values.shape)}{advice * unsaid}")
    return np.ravel(values) if 1 in values.shape else values


def _examples(source: Source, label: str) -> tuple[Any, Table, int]:
    """The features, and the table and column that hold the labels as they were written."""
    tables = formats.members(source)
    if label in tables and len(tables) > 1:
        if source.member == label:
            raise ValueError(f"{quoted(label)} cannot be both the features and the labels")
        labels = tables.pop(label)()
        table, _, kept = select(formats.choose(tables, source.member), lambda n, m: m > 0)
        frame = labels.frame.T if len(labels.frame) == 1 else labels.frame
        if frame.shape != (len(table.frame), 1):
            raise ValueError(
                f"the features have shape {table.frame.shape} and the labels {quoted(label)} have "
                f"shape {frame.shape}, but they must be (n, d) and (n,)"
            )
        return table.numbers(kept), Table(source, frame, [label]), 0

    table, columns, kept = select(formats.choose(tables, source.member), lambda n, m: m > 1)
    if len(kept) < 2:
        shape = _shape((len(table.frame), len(kept)))
        raise ValueError(f"a data set needs columns of features and one of labels, but has {shape}")
    column = table.column(label, columns, kept)
    if column not in kept:
        raise ValueError(f"{quoted(label)} cannot be both set aside and the labels")
    if not table.find(label):
        start = quoted(*table.frame.iloc[:3, column])
        source.note(f"took the labels from position {columns.index(column)}; they start {start}")
    return table.numbers([i for i in kept if i != column]), table, column


def _encoded_labels(table: Table, column: int) -> Any:
    """Numbers as they are, and two classes of text as −1 and +1 in alphabetical order."""
    words = table.words(column)
    classes = sorted(set(words))
    if not classes:
        return table.numbers([column])[:, 0]
    if missing := set(filter(cells.MISSING.match, classes)):
        raise table.cell_error(min(map(words.index, missing)), column)
    if len(classes) != 2:
        raise ValueError(
            f"labels must be numbers or two classes of text, but are {quoted(*classes)}"
        )
    table.source.note(f"read the label {quoted(classes[0])} as -1 and {quoted(classes[1])} as +1")
    return np.where(np.array(words) == classes[1], 1.0, -1.0)


def _shape(shape: tuple[int, ...]) -> str:
    rows, columns = shape
    return f"{rows} row{'s' * (rows != 1)} and {columns} column{'s' * (columns != 1)}"
