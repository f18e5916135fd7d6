"""Telling a text table's titles and header from its rows of values.

The sniffers of CSV libraries skip a damaged first row in silence, as if it were a title.
"""

import re
from itertools import dropwhile
from statistics import mode
from typing import NamedTuple

from highline.tables.cells import INDEX_NAME, counts, is_name, is_number, is_stray, parse
from highline.tables.source import Source, quoted

_CAPTION = r"(?i:table|figure|sheet|run|trial|experiment|report|results?)(?: \d+)? *\Z"
# A title may have as many words as the table has columns, but no separator runs into a word.
TITLE = re.compile(_CAPTION + r"|(?=[A-Z].{0,999} \(?[a-z]{2})(?:[^,;\t| ]|,? (?! ))*+ *[,;\t|]*\Z")


class Row(NamedTuple):
    line: int
    text: str
    comment: str  # the last one above it, which is where np.savetxt puts a header
    written: tuple[str, ...] = ()  # its cells, once the separator is known

    @property
    def cells(self) -> list[str]:
        """Without the empty ones at the end."""
        return [*dropwhile(lambda cell: not cell, reversed(self.written))][::-1]

    @property
    def opening(self) -> str:
        return next(filter(None, self.written), "")


def find_header(source: Source, rows: list[Row]) -> tuple[int, list[str]]:
    """How many of a file's first `rows` lie above its values, and the names of its columns."""
    values = [row for row in reversed(rows) if any(map(is_number, row.cells))]
    if not values:
        raise ValueError("there is no row of real numbers near the start of the file")
    model, width = values[0], mode(len(row.cells) for row in values)
    start, is_named = 0, False
    for i, row in enumerate(rows[:-1]):
        # Below the label's name, a row with a number is values, even if its class has that name.
        if row in values and (is_named or source.asks_for(_commented(row, width))):
            break
        is_named |= source.asks_for(row.cells) and len(row.cells) >= max(width - 1, 2)
        is_text = source.asks_for(row.cells) or _is_words(row, rows[i + 1 :], model, width)
        if is_text or _is_numbered(row, rows[i + 1], model):
            start = i + 1
        elif row in values and is_number(row.opening) == is_number(model.opening):
            break
    first, numbered = rows[start], counts(rows[start].cells)

    def fits(row: Row) -> bool:
        asked, adjacent = source.asks_for(row.cells), row.line + 1 == first.line
        doubtful = numbered and (not adjacent or _may_be_title(row, rows[start:]))
        if (TITLE.match(row.text) or doubtful) and not asked:
            return bool(source.header and not numbered and len(row.cells) == width)
        # R, and pandas between spaces, leave the name of an index out of the header.
        indexed = adjacent and (model.opening.isdigit() or not is_number(model.opening))
        return len(row.cells) >= width - (indexed and (width > 2 or asked or row.cells == ["0"]))

    # Of several rows of names, such as names and units, the one with the label is the header.
    headers = [row for row in rows[:start] if fits(row)]
    header = max(reversed(headers), key=lambda row: source.asks_for(row.cells), default=None)
    commented = [] if numbered else _commented(first, width)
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


def _commented(row: Row, width: int) -> list[str]:
    """The comment above `row` as names, if it has one for each column."""
    names = re.split(r"\s*[,;\t|]\s*|\s+", row.comment.strip()) if row.comment else []
    return names if len(names) == width else []


def _may_be_title(row: Row, below: list[Row]) -> bool:
    """Whether the 0 `below` a lone cell may be the real header, from pandas. R quotes its names."""
    if len(row.cells) > 1 or row.text.count('"') > below[0].text.count('"'):
        return False
    is_wider = len(row.written) > len(below[0].written) or re.search(r"[,;\t| ]", row.opening)
    return bool(is_wider) or is_stray([each.opening for each in below])


def _is_words(row: Row, below: list[Row], model: Row, width: int) -> bool:
    """Whether `row` is surely a title or names, and not a damaged copy of the `model` row."""
    if not any(map(is_number, row.cells)):
        pairs = zip(row.cells, model.cells, strict=False)
        replaces_a_number = any(is_name(cell) and is_number(value) for cell, value in pairs)
        stem = re.sub(r"\d+$", "", model.opening)  # `PC1,` above `PC2,1.5` only lacks its value.
        is_gap = len(row.written) == width and re.fullmatch(re.escape(stem) + r"\d+", row.opening)
        return replaces_a_number or (len(row.cells) < width and is_name(row.opening) and not is_gap)
    if re.match(_CAPTION, row.text):
        return all(other.opening != row.opening for other in below)
    is_setting = row.opening.endswith((":", "=")) and not model.opening.endswith((":", "="))
    wordier = is_name(row.opening) and sum(map(is_name, row.cells)) > sum(map(is_name, model.cells))
    return is_setting or (wordier and (len(row.cells) < width or bool(TITLE.match(row.text))))


def _is_numbered(row: Row, below: Row, model: Row) -> bool:
    """Whether `row` numbers the columns, beside an index as `,0,1` does, or in quotes as R does."""
    is_quoted = re.fullmatch(r'(?:"\d*"\W)*"\d+"', row.text)
    if is_quoted and below.text.count('"') < 2 * len(below.cells):
        return True
    if counts(row.cells):
        return len(row.cells) == len(model.cells) - 1
    corner, *names = row.cells[model.cells.index(model.opening) :] or [""]
    numbers = [parse(name) for name in names if not is_name(name)]
    expected = [[*range(len(numbers))], [*range(1, len(numbers) + 1)]][: 1 + (len(numbers) > 2)]
    return bool(INDEX_NAME.match(corner) and numbers) and numbers in expected
