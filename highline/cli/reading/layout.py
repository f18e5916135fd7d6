"""Telling a text table's titles and header from its rows of values."""

import re
from itertools import dropwhile, zip_longest
from statistics import mode
from typing import NamedTuple

from highline.cli.reading import cells
from highline.cli.reading.cells import is_default_header, is_name, is_number
from highline.cli.reading.source import Source, quoted

# A title may have as many words as the table has columns, but no separator runs into a word.
_TITLE = re.compile(r"(?=[A-Z].{0,999} \(?[a-z]{2})(?:[^,;\t| ]|,? (?! ))*+ *[,;\t|]*\Z")


class Row(NamedTuple):
    line: int
    text: str
    cells: list[str]  # without the empty ones at the end
    comment: str  # the last comment above it, which is where np.savetxt puts a header

    @property
    def is_title(self) -> bool:
        return bool(_TITLE.match(self.text))

    @property
    def has_number(self) -> bool:
        return any(map(is_number, self.cells))

    @property
    def opening(self) -> str:
        return next(filter(None, self.cells), "")


def find_header(source: Source, rows: list[Row], separator: str) -> tuple[int, list[str] | None]:
    """How many of a file's first `rows` lie above its values, and the names of its columns."""
    values = [row for row in rows if row.has_number]
    values = [row for row in values if not row.is_title] or values
    if not values:
        raise ValueError("there is no row of real numbers near the start of the file")
    width = mode(len(row.cells) for row in reversed(values))
    model = values[-1]
    named = not is_number(model.opening)  # whether the rows have names
    start = _count_titles(rows, width, model)
    if source.header is not False and start + 1 < len(rows):
        start += _is_numbered_header(source, rows[start], rows[start + 1], width)
    first = rows[min(start, len(rows) - 1)]
    widest = max(width, len(cells.split(first.text, separator)))
    numbered = is_default_header(first.cells)

    def fits(row: Row) -> bool:
        asked, adjacent = source.asks_for(row.cells), row.line + 1 == first.line
        title = row.is_title or (numbered and width == 1 and not adjacent)
        if title and not (asked or (source.header and not numbered)):
            return False
        # R, and pandas between spaces, leave the name of an index out of the header.
        indexed = (named or model.opening.isdigit()) and (adjacent or source.header or source.index)
        told = source.header and (named or source.index) and not title
        short = bool(indexed and (width > 2 or asked or row.has_number or told))
        return width - short <= len(row.cells) <= widest

    # Of several rows of names, such as names and units, the one with the label is the header.
    headers = sorted(filter(fits, rows[:start]), key=lambda row: source.asks_for(row.cells))
    comments = [cells.split(first.comment, mark) for mark in (separator, ",", " ")]
    comments = [names for names in comments if len(names) == width and any(names)]
    if source.header is False and headers:
        return rows.index(headers[-1]), None  # The names are then bad values.
    found = headers or (comments and not numbered)
    if source.header and not found and len(first.cells) >= width - 1:
        headers, start = [first], start + 1
    if start >= len(rows):
        raise ValueError(f"line {rows[-1].line}: there are no values below the header")
    for row in rows[:start]:
        role = "took as the header" if [row] == headers[-1:] else "set aside the text"
        source.note(f"line {row.line}: {role} {quoted(row.text)}")
    if headers:
        header = headers[-1]
        unnamed = len(header.cells) < width and len(cells.split(header.text, separator)) < widest
        return start, [""] * unnamed + header.cells
    last = rows[start - 1]
    if start and not last.is_title and separator != " " and sum(map(bool, last.cells)) > 1:
        raise ValueError(
            f"line {last.line}: the header has {len(last.cells)} names, but the rows have {width} "
            "cells; if this line is a title, start it with #"
        )
    return start, next((names for names in comments if source.asks_for(names)), None)


def _count_titles(rows: list[Row], width: int, model: Row) -> int:
    """How many rows at the top are words, the header included.

    A row that could be a damaged row of values counts only if clear words come below it.
    """
    count, headed = 0, False
    named, margin = not is_number(model.opening), model.cells.index(model.opening)
    for i, row in enumerate(rows):
        if row.has_number and not is_name(row.opening):
            break
        names, full = sum(map(is_name, row.cells)), len(row.cells) == width
        if row.has_number:
            setting = row.opening.endswith((":", "=")) and not model.opening.endswith((":", "="))
            words = (setting or (row.is_title and names > named)) and not (headed and full)
            if named and len(row.cells) >= width and not words:
                break
            words |= names > 1 and not full
        else:
            key = "".join(row.cells[margin : margin + 1])
            alike = named and key and is_name(key) == is_name(model.opening) and not row.is_title
            if alike and (headed or (full and names == is_name(key))):
                break  # such as PC1,NA
            words = names > 0
            headed = headed or (words and full and not row.is_title)
        count = i + 1 if words else count
    return count


def _is_numbered_header(source: Source, row: Row, below: Row, width: int) -> bool:
    """Whether a row is a header although it holds numbers, as `,0,1` and `400,410,y` do."""
    if len(row.cells) == width - 1 and is_default_header(row.cells):
        return width > 3 or below.opening == "0" or not is_number(below.opening)
    if len(row.cells) != width or source.asks_for(row.cells):
        return len(row.cells) == width
    # Empty cells that both rows start with are a margin.
    both = zip_longest(row.cells, below.cells, fillvalue="")
    pairs = list(dropwhile(lambda pair: not any(pair), both))
    corner, key = pairs[0]
    numbers = [cells.parse(cell) for cell, _ in pairs[1:] if cell and not is_name(cell)]
    counting = numbers and cells.counts(numbers, from_one=len(numbers) > 2)
    return bool((counting and cells.INDEX_NAME.match(corner)) or (not corner and is_name(key)))
