"""From labels as they were written to the numbers that least squares fits."""

import unicodedata
from functools import partial
from typing import Any

import numpy as np

from highline.base import limits
from highline.cli.reading.columns import Table
from highline.tables import cells
from highline.tables.source import Source, quoted

# More classes than this must have two rows each on average, or they are names or measurements.
FEW_CLASSES = 20
# Systems differ in whether an accent is a character of its own, and in letters' widths.
normalised = partial(unicodedata.normalize, "NFKC")


def written_labels(table: Table, columns: list[int]) -> Any:
    """Numbers, with a column for each output if there are several, or else one column of text."""
    words = table.words(columns[0]) if len(columns) == 1 else []
    if missing := set(filter(cells.MISSING.match, set(words))):
        why = "which marks a missing label; delete the row, or if this is a class, rename it"
        raise table.cell_error(min(map(words.index, missing)), columns[0], why)
    if words:
        return np.array([*map(normalised, words)])
    numbers = np.asarray(table.numbers(columns))
    return numbers[:, 0] if len(columns) == 1 else numbers


def classes_of(labels: Any, one_hot: bool, source: Source) -> list[Any]:
    """The classes in sorted order, or none for labels that are to stay as they are."""
    is_text = labels.dtype.kind == "U"
    if labels.ndim > 1 and one_hot:
        raise ValueError(f"the labels already have {labels.shape[1]} columns; leave out --one-hot")
    if not (is_text or one_hot):
        return []
    classes: list[Any] = np.unique(labels).tolist()
    count, shown = len(classes), quoted(*map(_name, classes))
    if count < 2 or count > max(FEW_CLASSES, len(labels) / 2) or count == len(labels) > 2:
        raise ValueError(
            f"labels must be numbers, or at least two classes that recur, but the {len(labels)} "
            f"rows have {shown}{'; leave out --one-hot' * (not is_text)}"
        )
    if count == 2 and not one_hot:
        source.note(f"read the label {quoted(classes[0])} as -1 and {quoted(classes[1])} as +1")
        return classes
    spellings = {_name(name).casefold().rstrip("."): name for name in classes}
    for name in classes:
        if (other := spellings[_name(name).casefold().rstrip(".")]) != name:
            raise ValueError(f"the labels {quoted(name, other)} differ only in case or a full stop")
    source.note(f"read the labels as {count} one-hot outputs, in the order {shown}")
    return classes


def encoded(labels: Any, classes: list[Any], one_hot: bool) -> Any:
    """One output for each class, except that two become −1 and +1 without `one_hot`."""
    if not classes and labels.dtype.kind != "U":
        return labels
    places = {name: place for place, name in enumerate(classes)}
    for label in labels.tolist():
        if labels.ndim > 1 or label not in places:
            known = quoted(*map(_name, classes)) or "numbers"
            raise ValueError(
                f"it has the label {quoted(_name(label))}, but --data has only {known}"
            )
    limits.require_memory(24.0 * len(labels) * len(classes), f"{len(classes)} one-hot outputs")
    codes = np.eye(len(classes)) if one_hot or len(classes) > 2 else np.array([-1.0, 1.0])
    return codes[[places[label] for label in labels.tolist()]]


def _name(label: Any) -> str:
    return str(label).removesuffix(".0") if isinstance(label, float) else str(label)
