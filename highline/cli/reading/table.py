"""A table from any kind of file, and the numbers in its columns."""

import re
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from highline.cli.reading import cells
from highline.cli.reading.source import Source, quoted

# The floats, and the copy that is made when the labels or an index are taken out.
BYTES_PER_CELL = 16


@dataclass(frozen=True)
class Table:
    source: Source
    frame: Any  # a DataFrame. For text, its index is the line numbers.
    names: list[str] | None = None
    first_row: list[str] = field(default_factory=list)  # as it was written, for text only
    decimal: str = "point"
    sure_header: bool = True

    def name(self, column: int) -> str:
        return self.names[column] if self.names else ""

    def words(self, column: int, rows: int | None = None) -> list[str]:
        """A column's cells if it holds text and no number, or else nothing."""
        series = self.frame.iloc[:, column].iloc[:rows]
        words = [] if series.dtype.kind in "biuf" else [str(cell).strip() for cell in series]
        return [] if any(map(cells.is_number, words)) else words

    def floats(self, columns: list[int]) -> Any:
        """The columns as an array, with NaN where a cell is no number. float32 stays float32."""
        part = self.frame.iloc[:, columns]
        types = set(part.dtypes)
        if all(isinstance(kind, np.dtype) and kind.kind in "biuf" for kind in types):
            return part.to_numpy(None if types in ({np.dtype("f2")}, {np.dtype("f4")}) else float)
        values = np.empty(part.shape)
        for start in range(0, len(part), step := 1 + 100_000 // len(columns)):
            block = part.iloc[start : start + step].to_numpy(object)
            values[start : start + step] = np.frompyfunc(self._number, 1, 1)(block)
        return values

    def numbers(self, columns: list[int]) -> Any:
        """The columns as finite numbers, or else an error that names the first bad cell."""
        values = self.floats(columns)
        if not (finite := np.isfinite(values)).all():
            row, column = np.unravel_index(finite.argmin(), values.shape)
            raise self.cell_error(int(row), columns[column])
        # Only a frame can tell the library that some of the columns, but not all, were float32.
        types = enumerate(self.frame.dtypes.iloc[columns] if self.names else ())
        narrow = {i: kind for i, kind in types if kind in ("float16", "float32")}
        return pd.DataFrame(values).astype(narrow) if narrow and values.itemsize == 8 else values

    def cell_error(self, row: int, column: int) -> ValueError:
        cell, name = str(self.frame.iat[row, column]).strip(), self.name(column)
        fault = f"{quoted(cell)}, not a finite real number" if cell else "missing"
        if cells.is_number(cell) and cells.parse(cell, self.decimal) is None:
            fault = f"{quoted(cell)}, but the file's decimal mark is a {self.decimal}"
        elif self.frame.shape[1] > 1 and self.words(column) and not cells.MISSING.match(cell):
            flag = f"--drop {quoted(name)}" if name else "--drop POSITION" if column else "--index"
            fault += f"; to set this column aside, pass {flag}"
        elif cell and self.first_row and not (row or self.names):
            fault += "; pass --header if this line is one, or start it with # if it is a title"
        place = f"line {self.frame.index[row]}" if self.first_row else f"row {row + 1}"
        subject = f"the value of {quoted(name)}" if name else f"cell {column + 1}"
        return ValueError(f"{place}: {subject} is {fault}")

    def find(self, wanted: str) -> list[int]:
        """The columns of this name. Letter case matters only where it tells two apart."""
        names = list(enumerate(self.names or ()))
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
        known = f"the columns are {quoted(*self.names)}" if self.names else "there is no header"
        raise ValueError(
            f"there is no column {quoted(wanted)}: {known}; give a name, first, last, or a "
            f"position from 0 to {len(columns) - 1}"
        )

    def _number(self, cell: Any) -> float | None:
        if isinstance(cell, float):
            return cell
        text, thousands = str(cell).strip(), "," if self.decimal == "point" else "."
        value = cells.TRUTH_VALUES.get(text, cells.parse(text, self.decimal))
        if value and thousands in text:
            self.source.note(f"read {thousands!r} in numbers as a mark of thousands")
        return value
