"""Which columns of a table hold values, and which are margins, indexes or remarks."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import chain

import numpy as np

from highline.base.arrays import Floats
from highline.cli.reading import cells
from highline.cli.reading.source import quoted
from highline.cli.reading.table import Table

SAMPLED_ROWS = 200

_TOTAL = re.compile(r"(?i)(?:(?:grand |sub)?total|sum|mean|average|trace)s?:?\Z")
_EIGENVALUE_NAME = re.compile(r"(?i)eig(?!.*(?:index|number|no\b))|lambda|λ|value")


def select(table: Table, fits: Callable[[int, int], bool]) -> tuple[Table, list[int], list[int]]:
    """The table below its header, its columns other than indexes, and those of them not dropped.

    A doubt about a header or an index is settled if only one reading has a shape that `fits`.
    """
    source, table = table.source, _without_margins(table)
    width: int = table.frame.shape[1]

    def left(reading: Table, indexes: list[int]) -> int:
        found = [reading.find(name) for name in source.drop]  # A position finds nothing here.
        return width - len({*indexes, *chain(*found)}) - found.count([])

    readings = [(each, indexes) for each in _headers(table) for indexes in _indexes(each)]
    fitting = [(each, i) for each, i in readings if fits(len(each.frame), left(each, i))]
    if len(fitting) > 1:
        doubt = "the first column could be an index or values; pass --index or --no-index"
        if fitting[0][0] is not fitting[-1][0]:
            doubt = "this could be the header that pandas writes; pass --header or --no-header"
        raise ValueError(f"line {table.frame.index[0]}: {doubt}" if table.first_row else doubt)
    chosen, indexes = (fitting or readings)[0]
    if chosen is not table:
        source.note(f"line {table.frame.index[0]}: took as the header the numbers 0, 1, …")
    for i in indexes:
        source.note(f"set aside column {i + 1} ({quoted(chosen.name(i))}) as an index")
        for word in filter(_TOTAL.match, chosen.words(i)):
            raise ValueError(f"the row {quoted(word)} seems to be a total; delete or rename it")
    columns = [i for i in range(width) if i not in indexes]
    dropped = {
        i
        for name in source.drop
        for i in chosen.find(name) or [chosen.column(name, columns, columns)]
    }
    kept = [i for i in columns if i not in dropped]
    if not kept:
        raise ValueError("--drop leaves no column")
    if (
        table.first_row
        and len(kept) > 1
        and len(table.frame) > 2
        and _counts(chosen.floats(kept[:1]))
    ):
        source.note(f"kept column {kept[0] + 1}, although it counts the rows")
    return chosen, columns, kept


def _without_margins(table: Table) -> Table:
    """Without the empty columns at either side and, in a spectrum, the remarks at the right."""
    source, (rows, width) = table.source, table.frame.shape

    def is_empty(column: int) -> bool:
        return not table.name(column) and set(table.words(column)) == {""}

    def is_remark(column: int) -> bool:
        words = list(filter(None, table.words(column, SAMPLED_ROWS)))
        allowed = table.name(column) and source.label is None and not source.drop
        return bool(allowed and words) and all(map(cells.is_name, words))

    start, end = 0, width
    while end > 1 and (is_empty(end - 1) or is_remark(end - 1)):
        end -= 1
    # In a single row, an empty first cell is a missing value.
    while start + 1 < end and (rows > 1 or table.names) and is_empty(start):
        start += 1
    for column in *range(start), *range(end, width):
        source.note(
            f"set aside column {column + 1} ({quoted(table.name(column))}): it has no numbers"
        )
    names, first_row = table.names and table.names[start:end], table.first_row[start:end]
    return replace(table, frame=table.frame.iloc[:, start:end], names=names, first_row=first_row)


def _headers(table: Table) -> list[Table]:
    """The table as it is, or below a first row 0, 1, 2 from pandas, or both if there is a doubt."""
    settled = table.source.header is not None or table.names or len(table.frame) == 1
    if settled or not cells.is_default_header(table.first_row):
        return [table]
    below = replace(table, frame=table.frame.iloc[1:], names=table.first_row)
    sample = replace(below, frame=below.frame[:SAMPLED_ROWS]).floats([*range(len(table.first_row))])
    # Above three columns of fractions, it is not a row of the same table.
    return [below] if (sample > np.floor(sample)).any(axis=0).sum() >= 3 else [table, below]


def _indexes(table: Table) -> list[list[int]]:
    """Each set of columns that may be the table's indexes."""
    source, width = table.source, table.frame.shape[1]
    if width == 1 or source.index is False or not (table.first_row or table.names):
        return [[]]
    # Each time that a frame is saved and read back, it gains another index. R calls that one X.
    readings, later = _first_column_is_index(table), list[int]()
    for i, name in enumerate((table.names or ())[1:], 1):
        leading = readings == [True] and len(later) == i - 1
        from_r = leading and re.fullmatch(r"X(\.\d+)?", name) and width > i + 2
        if not (from_r or cells.INDEX_NAME.match(name)) or table.find(source.label or "?") == [i]:
            continue
        column = table.floats([i])[:, 0]
        if from_r:
            keys = (np.diff(column) > 0).all() or (column == table.floats([0])[:, 0]).all()
        else:
            keys = cells.SAVED_INDEX_NAME.match(name) or _distinct(column)
        keys = (keys and (column == np.floor(column)).all()) or (not from_r and any(table.words(i)))
        telling = _counts(column) if from_r or not name else _distinct(column)
        if (leading and keys) or (telling and len(column) > 2):
            later.append(i)
    return [[0, *later] if is_index else later for is_index in readings]


def _first_column_is_index(table: Table) -> list[bool]:
    """Both answers mean that the shape must decide."""
    name, label, either = table.name(0), table.source.label, [False, True]
    announced = table.names is not None and bool(cells.INDEX_NAME.match(name))
    if table.source.index or (label is not None and table.find(label) == [0]):
        return [bool(table.source.index)]
    if not all(map(cells.MISSING.match, table.words(0, SAMPLED_ROWS))):
        return [announced or label is None]  # In data, the text could be a category.
    column = table.floats([0])[:, 0]
    if announced and np.isfinite(column).all():
        # `,0,1` could also be a row of values that lacks its first.
        names = table.names or []
        sure = name or (table.sure_header and (len(names) > 3 or any(map(cells.is_name, names))))
        return [True] if _counts(column) or (sure and _distinct(column)) else either
    if len(column) == 1:
        # pandas would have written a value of 0 as 0.0, like the rest of the row.
        whole = [cell for cell in table.first_row if cell.lstrip("-").isdigit()]
        return either if whole == table.first_row[:1] == ["0"] and not table.names else [False]
    if not _counts(column) or (label is not None and table.names):
        return [False]
    # Eigenvalues 1, 2, 3 beside their multiplicities must not pass for an index.
    in_order = (np.diff(column) > 0).all() and not _EIGENVALUE_NAME.match(name)
    return either if label is not None or in_order else [False]


def _distinct(column: Floats) -> bool:
    """Whether `column` holds distinct whole numbers."""
    return bool((column == np.floor(column)).all()) and len(np.unique(column)) == len(column)


def _counts(column: Floats) -> bool:
    """Whether `column` counts the rows from 0 or from 1, in any order."""
    return column.min() in (0, 1) and np.ptp(column) == len(column) - 1 and _distinct(column)
