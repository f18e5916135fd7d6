"""Which columns of a table hold values, which are indexes or remarks, and the numbers in them."""

import re
from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from highline.base.arrays import Floats
from highline.tables import cells
from highline.tables.source import Source, quoted

_TOTAL = re.compile(r"(?i)(?:(?:grand |sub)?total|sum|mean|average|trace)s?:?\Z")
_EIGENVALUE_NAME = re.compile(r"(?i)eig(?!.*(?:index|number|no\b))|lambda|λ|value")
# No name, or one such as `No.` or `sample_id`. Any other, such as `time`, makes a column a feature.
_NUMBERING = re.compile(r"(?i)(?:^|[ _.])(?:|no|nr|num|number|obs|id|idx|index|sample)\.?\Z")


class Table:
    """A frame from a file. Its columns are given by their positions."""

    def __init__(self, frame: Any, first_row: Sequence[str] = ()) -> None:
        self.frame = frame
        self.has_header = isinstance(frame.columns[0], str)
        self.names: list[str] = [*frame.columns] if self.has_header else [""] * frame.shape[1]
        self.first_row = [*first_row]  # as it was written, in a text file only

    def words(self, column: int) -> list[str]:
        """A column's cells if it holds text and no number, or else nothing."""
        series = self.frame.iloc[:, column]
        words = [] if series.dtype.kind in "biuf" else [str(cell).strip() for cell in series]
        return [] if any(map(cells.is_number, words)) else words

    def is_remark(self, column: int) -> bool:
        words = list(filter(None, self.words(column)))
        return bool(self.names[column] and words) and all(map(cells.is_name, words))

    def floats(self, columns: list[int]) -> Any:
        """The columns as an array, with NaN where a cell is no number. float32 stays float32."""
        part = self.frame.iloc[:, columns]
        types = set(part.dtypes)
        if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in types):
            return part.to_numpy(None if types in ({np.dtype("f2")}, {np.dtype("f4")}) else float)
        number = np.frompyfunc(lambda cell: cell if isinstance(cell, Real) else np.nan, 1, 1)
        return number(part.to_numpy(object)).astype(float)

    def numbers(self, columns: list[int]) -> Any:
        """The columns as finite numbers, or else an error that names the first bad cell."""
        values = self.floats(columns)
        if not (finite := np.isfinite(values)).all():
            row, column = np.unravel_index(finite.argmin(), values.shape)
            raise self.cell_error(int(row), columns[column])
        # Only a frame can tell the library that some of the columns, but not all, were float32.
        types = enumerate(self.frame.dtypes.iloc[columns] if self.has_header else ())
        narrow = {i: kind for i, kind in types if kind in ("float16", "float32")}
        return pd.DataFrame(values).astype(narrow) if narrow and values.itemsize == 8 else values

    def cell_error(self, row: int, column: int, why: str = "not a finite real number") -> Exception:
        cell, name = str(self.frame.iat[row, column]).strip(), self.names[column]
        fault = f"{quoted(cell)}, {why}" if cell else "missing"
        if self.first_row and cells.is_number(cell):
            fault = f"{quoted(cell)}, but the file's other numbers have another decimal mark"
        elif len(self.names) > 1 and self.words(column) and not cells.MISSING.match(cell):
            flag = f"--drop {quoted(name)}" if name else "--drop POSITION" if column else "--index"
            fault += f"; to set this column aside, pass {flag}"
        elif cell and self.first_row and not (row or self.has_header):
            fault += "; pass --header if this line is one, or start it with # if it is a title"
        subject = f"the value of {quoted(name)}" if name else f"cell {column + 1}"
        return ValueError(f"{self.frame.index.name} {self.frame.index[row]}: {subject} is {fault}")

    def find(self, wanted: str) -> list[int]:
        """The columns of this name. Letter case matters only where it tells two apart."""
        names = list(enumerate(self.names if self.has_header else ()))
        exact = [i for i, name in names if name == wanted]
        return exact or [i for i, name in names if name.casefold() == wanted.casefold()]

    def column(self, wanted: str, columns: list[int], kept: list[int]) -> int:
        """A column by its name, as the first or last of `kept`, or by its place in `columns`."""
        if len(found := self.find(wanted)) > 1:
            raise ValueError(f"{len(found)} columns are named {quoted(wanted)}; rename all but one")
        if found or (kept and wanted in ("first", "last")):
            return found[0] if found else kept[0 if wanted == "first" else -1]
        if re.fullmatch(r"-?\d{1,18}", wanted) and -len(columns) <= int(wanted) < len(columns):
            return columns[int(wanted)]
        known = f"the columns are {quoted(*self.names)}" if self.has_header else "none has a name"
        raise ValueError(
            f"there is no column {quoted(wanted)}: {known}; give a name, first, last, or a "
            f"position from 0 to {len(columns) - 1}"
        )


def select(
    source: Source, frame: Any, fits: Callable[[int, int], bool]
) -> tuple[Table, list[int], list[int]]:
    """The table below its header, its columns other than indexes, and those of them not dropped.

    A doubt about pandas' header or an index is settled if only one reading has a shape that `fits`.
    """
    table, width = Table(frame, frame.attrs.pop("first_row", ())), len(frame.columns)
    # Text to the right of a spectrum is remarks. In data, it could be a feature.
    while source.label is None and not source.drop and width > 1 and table.is_remark(width - 1):
        width -= 1
        source.note(f"set aside column {width + 1} ({quoted(table.names[width])}) as remarks")

    def left(reading: Table, indexes: list[int]) -> int:
        found = [reading.find(name) for name in source.drop]  # A position finds nothing here.
        return width - len(set(indexes).union(*found)) - found.count([])

    as_is = fits(len(frame), left(table, []))
    readings = [(t, i) for t in _headers(source, table) for i in _indexes(source, t, as_is)]
    fitting = [(each, i) for each, i in readings if fits(len(each.frame), left(each, i))]
    is_guess = any(t is not table for t, _ in fitting) and not cells.counts(table.first_row)
    if is_guess or len(fitting) > 1:
        doubt = "the first column could be an index or values; pass --index or --no-index"
        if is_guess or fitting[0][0] is not fitting[-1][0]:
            doubt = "this line could be a header, a title or values; pass --header or --no-header"
        raise ValueError(f"{frame.index.name} {frame.index[0]}: {doubt}")
    chosen, indexes = (fitting or readings)[0]
    if chosen is not table:
        source.note(f"line {frame.index[0]}: took as the header the numbers 0, 1, …")
    for i in indexes:
        source.note(f"set aside column {i + 1} ({quoted(chosen.names[i])}) as an index")
    _require_no_total(chosen, indexes)
    columns = [i for i in range(width) if i not in indexes]
    dropped = (chosen.find(name) or [chosen.column(name, columns, columns)] for name in source.drop)
    if not (kept := sorted(set(columns).difference(*dropped))):
        raise ValueError("--drop leaves no column")
    if table.first_row and len(kept) > 1 and len(frame) > 2 and _counts(chosen.floats(kept[:1])):
        source.note(f"kept column {kept[0] + 1}, although it counts the rows")
    return chosen, columns, kept


def _require_no_total(table: Table, indexes: list[int]) -> None:
    """Outside an index, `average` may be a class, so it must also stand alone and at an end."""
    for i in (i for i, kind in enumerate(table.frame.dtypes) if kind.kind not in "biuf"):
        words = [cell.strip() for cell in table.frame.iloc[:, i] if isinstance(cell, str)]
        ends = [word for word in words[:1] + words[-3:] if words.count(word) == 1]
        for word in filter(_TOTAL.match, words if i in indexes else ends):
            raise ValueError(f"the row {quoted(word)} seems to be a total; delete or rename it")


def _headers(source: Source, table: Table) -> list[Table]:
    """The table as it is, or below a first row that is a header, or both if there is a doubt."""
    if source.header is not None or table.has_header or not table.first_row:
        return [table]
    sample, numbered = Table(table.frame[:200]), cells.counts(table.first_row)
    values = sample.floats([*range(len(table.names))])
    if len(values) == 1 or not (numbered or _is_unlike(table.first_row, sample.words(0), values)):
        return [table]
    below = Table(table.frame.iloc[1:].set_axis(table.first_row, axis=1), table.first_row)
    # Above three columns of fractions, pandas' header is not a row of the same table.
    is_sure = numbered and (values > np.floor(values)).any(axis=0).sum() >= 3
    return [below] if is_sure else [table, below]


def _is_unlike(first_row: list[str], names: list[str], values: Floats) -> bool:
    """Whether the first row is unlike the rest, as `seed,1` is above `PC1,2.5`, or as years are."""
    forms = [(name.islower(), name.isupper(), name[-1:].isdigit()) for name in names]
    if len(set(forms[len(forms) // 2 :])) == 1 and forms[0] != forms[-1]:
        return names[0] not in names[1:]
    # Its numbers must run one way, with traits that so few rows share that this is hardly chance.
    steps = np.diff(values[:, np.isfinite(values).all(axis=0)])
    is_whole = (values == np.floor(values)) & np.char.isdigit(first_row)
    traits = np.c_[steps > 0, steps < 0, np.diff(steps) == 0, is_whole]
    chance = traits[:, traits[0]].mean(axis=0).prod()
    return bool(abs(np.sign(steps[0]).sum()) == len(steps[0]) > 1 and chance < 1e-3)


def _indexes(source: Source, table: Table, fits: bool) -> list[list[int]]:
    """Each set of columns that may be the indexes of a table, whose own shape `fits` or not."""
    if len(table.names) == 1 or source.index is False or not (table.first_row or table.has_header):
        return [[]]
    label, found = table.find(source.label or "?"), [0] if source.index else []
    for i in range(len(found), len(table.names) if table.has_header else 0):
        if [i] != label and _is_named_index(table, i, leading=len(found) == i):
            found.append(i)
    if 0 in found or label == [0]:
        return [found]

    name, column, is_data = table.names[0], table.floats([0])[:, 0], source.label is not None
    if not all(map(cells.MISSING.match, table.words(0))):
        return [found if is_data else [0, *found]]  # In data, the text could be a category.
    first = "" if table.has_header else table.first_row[0]
    if table.has_header and cells.INDEX_NAME.match(name):
        doubtful = np.isfinite(column).all()
    elif len(column) == 1:
        doubtful = first == "0" or (first == "1" and fits and cells.is_stray(table.first_row))
    elif is_data:  # A feature, such as an age, would repeat if so many lay in so short a range.
        is_dense = len(column) ** 2 > 10 * np.ptp(column) and "." not in first and _distinct(column)
        doubtful = _NUMBERING.search(name) and (_counts(column) or is_dense)
    else:  # Eigenvalues 1, 2, 3 beside their multiplicities must not pass for an index.
        doubtful = _counts(column) and all(np.diff(column) > 0) and not _EIGENVALUE_NAME.match(name)
    return [found, [0, *found]] if doubtful else [found]


def _is_named_index(table: Table, i: int, leading: bool) -> bool:
    """Whether a column has an index's name and content. A `leading` one has only indexes before."""
    name = table.names[i]
    from_r = leading and 0 < i < len(table.names) - 2 and re.fullmatch(r"X(\.\d+)?", name)
    if not ((announced := cells.INDEX_NAME.match(name)) or from_r):
        return False
    column = table.floats([i])[:, 0]
    if not announced:  # R reads its own row names back as X.
        is_copy = np.array_equal(table.floats([i]), table.floats([0]))
        return _distinct(column) and (is_copy or all(np.diff(column) > 0))
    if leading and (any(table.words(i)) or (announced["saved"] and all(column == column.round()))):
        return True
    # `,0,1` could also be a row of values that lacks its first.
    is_sure = name or len(table.names) > 3 or any(map(cells.is_name, table.names))
    return (_distinct(column) if is_sure else _counts(column)) and (leading or len(column) > 2)


def _distinct(column: Floats) -> bool:
    """Whether `column` holds distinct whole numbers."""
    return bool((column == np.floor(column)).all()) and len(np.unique(column)) == len(column)


def _counts(column: Floats) -> bool:
    """Whether `column` counts the rows from 0 or from 1, in any order."""
    return column.min() in (0, 1) and np.ptp(column) == len(column) - 1 and _distinct(column)
