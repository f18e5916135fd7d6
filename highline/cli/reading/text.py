"""From the bytes of a text file to a table. pandas parses its rows."""

import csv
import io
import re
import warnings
from array import array
from collections.abc import Iterable, Iterator
from itertools import chain, dropwhile, islice
from types import SimpleNamespace
from typing import Any, TypeAlias

import chardet
import numpy as np
import pandas as pd

from highline.base import limits
from highline.base.progress import Progress
from highline.cli.reading import cells
from highline.cli.reading.cells import SPREADSHEET_ERROR, is_name, is_number, split
from highline.cli.reading.layout import Row, find_header
from highline.cli.reading.source import Source, quoted
from highline.cli.reading.table import BYTES_PER_CELL, Table

# A line's number, its text, and the last comment above it.
Line: TypeAlias = tuple[int, str, str]

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# The layout is worked out from this many lines, or from fewer if they are long.
HEAD_LINES = 200
# A character that no table holds. It is the separator of a file with one column.
UNIT = "\x1f"

_SKIPPED = re.compile(
    rf'\s*(?:(?!{SPREADSHEET_ERROR})#+|%+|//|```)(.*)|(?:[\s,;|]*+|(?:""[,;\t|])+"")\Z'
)
_TRAILING_COMMENT = re.compile(rf'(?<=[\d.])[ \t]+(?!{SPREADSHEET_ERROR})#[^"]*$')
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t|])"[^\W\d][^"]*$')
_NAME_AND_PAIR = re.compile(r"(?![-\d.\s]+,)[^,;\t|]+ -?\d+,\d+")  # PC1 2,5
_SEPARATED = re.compile(r", |[;|\t]")
# Since version 3.1, pandas rounds correctly without being asked.
_OLD_PANDAS = [int(part) for part in pd.__version__.split(".")[:2]] < [3, 1]


def read_text(source: Source, separator: str | None = None) -> Table:
    found = chardet.detect(source.stream.read(), max_bytes=source.size, include_encodings=ENCODINGS)
    with io.TextIOWrapper(source.stream, found["encoding"] or "utf-8", "replace") as stream:
        head = []
        for line in islice(_lines(stream), HEAD_LINES):
            limits.require_memory(40 * len(line[1]), f"splitting line {line[0]}")
            head.append(line)
            if len(head) >= 8 and source.stream.tell() > 1 << 20:
                break
        if head and (declared := re.fullmatch(r'(?i)"?sep=([,;\t |:])"?[,;\s]*', head[0][1])):
            separator, head = declared[1], head[1:]
        separator = separator or _separator(source, head)
        rows = [Row(n, text, cells.stripped(split(text, separator)), c) for n, text, c in head]
        start, names = find_header(source, rows, separator)

        def body() -> Iterator[Line]:
            return dropwhile(lambda line: line[0] < rows[start].line, _lines(stream))

        decimal = source.decimal or _decimal(body(), separator)
        if decimal == "comma":
            source.note("read commas in numbers as decimal marks")
        first = split(rows[start].text, separator)
        first += [""] * (len(names or ()) - len(first))
        frame = _parse(source, body(), separator, decimal, first)
    if len(frame) == 1 and rows[start].text.endswith('""') and not names:
        raise ValueError(f"line {rows[start].line}: cell {len(first)} is missing")

    lines = np.r_[rows[start - 1].line if start else frame.index[0], frame.index]
    for gap in lines[:-1][np.diff(lines) > 1][:1] + 1:
        source.note(f"line {gap}: skipped blank lines or comments; check that no value is missing")
    names = names and names + [""] * (len(first) - len(names))
    # Between spaces, a short title looks like a header that leaves an index unnamed.
    return Table(source, frame, names, first, decimal, sure_header=separator != " ")


def _lines(stream: io.TextIOWrapper) -> Iterator[Line]:
    """The lines that hold anything but a comment."""
    stream.seek(0)
    numbered, comment = enumerate(stream, 1), ""
    for number, text in numbered:
        text = text.rstrip("\n")
        if skipped := _SKIPPED.match(text):
            comment = skipped[1] or comment
            continue
        if text.count('"') % 2 and _OPEN_QUOTE.search(text):
            for _, more in numbered:  # A quoted name may run over several lines.
                text += " " + more.rstrip("\n")
                if more.count('"') % 2:
                    break
        yield number, _TRAILING_COMMENT.sub("", text) if "#" in text else text, comment
        comment = ""


def _separator(source: Source, head: list[Line]) -> str:
    texts = [text[:500] for _, text, _ in head]
    opens = [re.match(r'[\s"]*[-+−.]?\d', text) or _NAME_AND_PAIR.fullmatch(text) for text in texts]
    start = next((i for i in range(len(texts)) if all(opens[i : i + 2])), 0)
    above, texts = texts[start - 1] if start else "", texts[start:]
    with_comma = [text for text in texts if "," in text]

    single = source.label is None and all(is_number(text.strip()) for text in texts)
    if single and (with_comma != texts or not texts):
        return UNIT
    if not (single or (with_comma and all(map(_NAME_AND_PAIR.fullmatch, with_comma)))):
        candidates = f"{UNIT};|\t" + (" ," if source.decimal == "comma" else ", ")
        return max(candidates, key=lambda candidate: _score(candidate, texts))

    # What is left is lines such as 1,5: one number, or two cells?
    if source.decimal or (len(split(above, ",")) == 2 and ", " not in above):
        return "," if source.decimal != "comma" else UNIT if single else " "
    whole = [cells.parse(text.strip().partition(",")[0]) for text in texts]
    joined, one_name = "\n".join(texts), re.fullmatch("[^,]+", above)
    sure = re.search(r"(?m),0\d|^-0,", joined)  # As cells, 05 and -0 would be odd.
    likely = one_name or whole.count(0) > 1 or re.search(r",\d{7}|[eE]-", joined)
    if single and (sure or (likely and len(texts) > 2 and not cells.counts(whole))):
        return UNIT
    raise ValueError(
        f"line {head[start][0]}: the comma in {quoted(texts[0])} could be part of a number or lie "
        "between two cells; pass --decimal comma if it is a decimal mark, or --decimal point if it "
        "separates cells, or remove it if it marks thousands"
    )


def _score(separator: str, texts: list[str]) -> tuple[int, bool]:
    """How much of the text falls into numbers, less the count of damaged cells."""
    if separator == " ":  # Beside another separator, spaces lie within names.
        texts = [t for t in texts if not _SEPARATED.search(t) or all(map(is_number, t.split()))]
    rows = [split(text + '"' * (text.count('"') % 2), separator) for text in texts]
    found = [cell for cell in chain(*rows) if not (is_name(cell) or cells.MISSING.match(cell))]
    return sum(len(c) + 1 if is_number(c) else -1 for c in found), any(len(r) > 1 for r in rows)


def _decimal(lines: Iterable[Line], separator: str) -> str:
    """The mark of the first number that has only one reading, however far down that is."""
    doubt, sign_of_comma = None, '"' if separator == "," else ","
    for number, text, _ in (line for line in lines if "." in line[1] or sign_of_comma in line[1]):
        for cell in split(text, separator):
            point, comma = cells.parse(cell, "point"), cells.parse(cell, "comma")
            if (point is None) != (comma is None):
                return "comma" if point is None else "point"
            # Semicolons come from the places where 1.234 is a whole number.
            if point != comma and not doubt and ("," in cell or separator == ";"):
                doubt = f"line {number}: {quoted(cell)} could be {point:g} or {comma:g}"
    if doubt:
        raise ValueError(f"{doubt}; name the decimal mark with --decimal point or --decimal comma")
    return "point"


def _parse(
    source: Source, lines: Iterable[Line], separator: str, decimal: str, first: list[str]
) -> Any:
    """The rows as a frame whose index is their line numbers."""
    numbers = array("q")
    # A row may leave out what follows the first row's last number, such as a remark.
    least = next((i for i in range(len(first), 0, -1) if is_number(first[i - 1])), 0)
    width = len(first)

    def normalised(line: Line) -> str:
        number, text, _ = line
        numbers.append(number)
        padded = separator == " " and ("  " in f" {text} " or "\t" in text)
        if text.count(separator) == width - 1 and not (padded or '"' in text):
            return text.replace(separator, UNIT)
        row = split(text, separator)
        if len(row) < least or any(row[width:]):
            raise ValueError(f"line {number}: {quoted(text)} does not fit a table of width {width}")
        return UNIT.join((row + [""] * width)[:width])

    def read(_: int) -> str:
        progress.reach(position := source.stream.tell())
        expected = len(numbers) * width * source.size / position
        limits.require_memory(BYTES_PER_CELL * expected, "reading it")
        block = "".join(f"{row}\n" for row in islice(rows, 1 + 10_000 // width))
        return block.replace("\0", "?")

    rows: Iterator[str] = map(normalised, lines)
    two = list(islice(rows, 2))
    if len(two) == 1:  # pandas takes seconds over one very long row.
        return pd.DataFrame(np.array([two[0].split(UNIT)], object), numbers, dtype=object)
    rows = chain(two, rows)
    with Progress(source.size, "reading", None) as progress, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        frame = pd.read_csv(
            SimpleNamespace(read=read, __iter__=None),
            sep=UNIT,
            decimal="," if decimal == "comma" else ".",
            names=range(width),
            skip_blank_lines=False,
            na_filter=False,
            quoting=csv.QUOTE_NONE,
            **({"float_precision": "round_trip"} if _OLD_PANDAS else {}),
        )
    return frame.set_axis(np.asarray(numbers))
