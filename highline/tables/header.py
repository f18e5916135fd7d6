"""Telling a text table's titles and header from its rows of values.

The sniffers of CSV libraries skip a damaged first row in silence, as if it were a title.
"""

import functools
import operator
import re
from dataclasses import dataclass
from itertools import dropwhile
from statistics import mode

from highline.tables.cells import INDEX_NAME, is_default_header, is_name, is_number, parse
from highline.tables.source import Source, quoted

# A title may have as many words as the table has columns, but no separator runs into a word.
TITLE = re.compile(r"(?=[A-Z].{0,999} \(?[a-z]{2})(?:[^,;\t| ]|,? (?! ))*+ *[,;\t|]*\Z")


@dataclass(frozen=True)
class Row:
    line: int
    text: str
    comment: str  # the last one above it, which is where np.savetxt puts a header
    written: list[str]  # its cells

    @functools.cached_property
    def cells(self) -> list[str]:
        """Without the empty ones at the end."""
        return [*dropwhile(operator.not_, reversed(self.written))][::-1]

    @property
    def opening(self) -> str:
        return next(filter(None, self.cells), "")


def find_header(source: Source, rows: list[Row]) -> tuple[int, list[str]]:
    """How many of a file's first `rows` lie above its values, and the names of its columns."""
    values = [row for row in reversed(rows) if any(map(is_number, row.cells))]
    if not values:
        raise ValueError("there is no row of real numbers near the start of the file")
    model, width = values[0], mode(len(row.cells) for row in values)
    start = 0
    for i, row in enumerate(rows[:-1]):
        if _is_words(row, model, width) or source.asks_for(row.cells) or _is_numbered(row, model):
            start = i + 1
        elif row in values and is_number(row.opening) == is_number(model.opening):
            break
    first, numbered = rows[start], is_default_header(rows[start].cells)

    def fits(row: Row) -> bool:
        asked, adjacent = source.asks_for(row.cells), row.line + 1 == first.line
        # Above what may be pandas' header, a phrase or a wider line may be a title.
        wider = len(row.cells) == 1 and _breaks(row) > _breaks(first)
        if (TITLE.match(row.text) or (numbered and (wider or not adjacent))) and not asked:
            return bool(source.header and not numbered and len(row.cells) == width)
        # R, and pandas between spaces, leave the name of an index out of the header.
        indexed = adjacent and (model.opening.isdigit() or not is_number(model.opening))
        return len(row.cells) >= width - (indexed and (width > 2 or asked or row.cells == ["0"]))

    # Of several rows of names, such as names and units, the one with the label is the header.
    headers = [row for row in rows[:start] if fits(row)]
    header = max(reversed(headers), key=lambda row: source.asks_for(row.cells), default=None)
    commented = re.split(r"\s*[,;\t|]\s*|\s+", first.comment.strip()) if first.comment else []
    commented = commented if len(commented) == width and not numbered else []
    if header and source.header is False:
        return rows.index(header), []  # The names are then bad values.
    if header:
        start = rows.index(headers[-1]) + 1
    elif source.header and not commented and start + 1 < len(rows):
        header, start = first, start + 1
    for row in rows[:start]:
        role = "took as the header" if row is header else "set aside the text"
        source.note(f"line {row.line}: {role} {quoted(row.text)}")
    if header:
        return start, [""] * (width - len(header.written)) + header.cells
    last = rows[start - 1]
    if start and len(last.cells) > 1 and re.search(r"[,;\t|]\w", last.text):
        raise ValueError(
            f"line {last.line}: the header has {len(last.cells)} names, but the rows have {width} "
            "cells; if this line is a title, start it with #"
        )
    return start, commented if source.asks_for(commented) else []


def _breaks(row: Row) -> int:
    return len(re.findall(r"[,;\t|]|\w \w", row.text))


def _is_words(row: Row, model: Row, width: int) -> bool:
    """Whether `row` is surely a title or names, and not a damaged copy of the `model` row."""
    if not any(map(is_number, row.cells)):
        pairs = zip(row.cells, model.cells, strict=False)
        replaces_a_number = any(is_name(cell) and is_number(value) for cell, value in pairs)
        return replaces_a_number or (len(row.cells) < width and is_name(row.opening))
    is_setting = row.opening.endswith((":", "=")) and not model.opening.endswith((":", "="))
    wordier = is_name(row.opening) and sum(map(is_name, row.cells)) > sum(map(is_name, model.cells))
    return is_setting or (wordier and (len(row.cells) < width or bool(TITLE.match(row.text))))


def _is_numbered(row: Row, model: Row) -> bool:
    """Whether `row` numbers the columns to the right of an index, as `,0,1` does."""
    if is_default_header(row.cells):
        return len(row.cells) == len(model.cells) - 1
    corner, *names = row.cells[model.cells.index(model.opening) :] or [""]
    numbers = [parse(name) for name in names if not is_name(name)]
    counts = [[*range(len(numbers))], [*range(1, len(numbers) + 1)]][: 1 + (len(numbers) > 2)]
    return bool(INDEX_NAME.match(corner) and numbers) and numbers in counts
