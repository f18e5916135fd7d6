"""From the bytes of a text file to a table.

chardet finds the encoding, CleverCSV finds the separator, and pandas parses the rows.
"""

import csv
import io
import re
import warnings
from array import array
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, dropwhile, filterfalse, islice
from types import SimpleNamespace
from typing import Any, NamedTuple

import chardet
import clevercsv
import numpy as np
import pandas as pd

from highline.base import limits
from highline.base.progress import Progress
from highline.tables.cells import SPREADSHEET_ERROR, is_name, is_number, parse
from highline.tables.header import TITLE, Row, find_header
from highline.tables.source import BYTES_PER_CELL, Source, quoted

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# The layout is worked out from this many lines, or from fewer if they are long.
HEAD_LINES = 200
# A character that no table holds. It is the separator of a file with one column.
UNIT = "\x1f"

_SKIPPED = re.compile(
    rf'\s*(?:(?!{SPREADSHEET_ERROR})#+|%+|//|```|"?sep=)(.*)|(?:[\s,;|]*+|(?:""[,;\t|])+"")\Z'
)
_TRAILING_COMMENT = re.compile(rf'(?<=[\d.])[ \t]+(?!{SPREADSHEET_ERROR})#[^"]*$')
_OPEN_QUOTE = re.compile(r'(?:^|[,;\t|])"[^\W\d][^"]*$')
# One number or two cells: 1,5, also after a name or a date, and 1,234.5.
_PAIR = re.compile(
    r"(?:(?:[^\W\d]|\d+[-/])[^,;\t|]* )?[-−]?\d+,\d+(?:[eE][-+]?\d+)?|\d{1,3},\d{3}\.\d+"
)
# The start of a list in one cell: [0.5 1.5, or (np.float32(0.5), np…, or "0.5,1.5,2.5.
_LIST = re.compile(
    r'[\[(] *(?:np\.\w+\([-+.\de]+\), np|-?\d[-+.\de]*[, ]+-?\d)|"(?:-?\d+\.[-+\de]+[, ]+){2}'
)
# Since version 3.1, pandas rounds correctly without being asked.
_OLD_PANDAS = [int(part) for part in pd.__version__.split(".")[:2]] < [3, 1]


class Line(NamedTuple):
    number: int
    text: str
    comment: str  # the last one above it, which is where np.savetxt puts a header


def read_text(source: Source, separator: str | None = None) -> Any:
    """The table. Its `attrs["first_row"]` is the first row of values, as it was written."""
    # All of the file counts, but holding its blocks of plain ASCII would double the peak memory.
    blocks = iter(partial(source.stream.read, 1 << 16), b"")
    telling = b"".join([next(blocks), *filterfalse(bytes.isascii, blocks)])
    found = chardet.detect(telling, max_bytes=len(telling), include_encodings=ENCODINGS)
    if not found["encoding"]:
        raise ValueError("the file is not text, nor in another format that can be read")
    with io.TextIOWrapper(source.stream, found["encoding"]) as stream:
        head: list[Line] = []
        for line in islice(_lines(stream), HEAD_LINES):
            limits.require_memory(40 * len(line.text), f"splitting line {line.number}")
            head.append(line)
            if len(head) >= 8 and source.stream.tell() > 1 << 20:
                break
        listed = next((line for line in head if _LIST.search(line.text)), None)
        if listed and source.label is not None:
            source.suspicion = (
                f". Line {listed.number} seems to hold a whole list in a cell, such as an "
                "embedding: save a column for each entry, or save the table as Parquet"
            )
        separator = separator or _separator(source, head)
        rows = [Row(*line, _split(line.text, separator)) for line in head]
        start, names = find_header(source, rows)

        def body() -> Iterator[Line]:
            return dropwhile(lambda line: line.number < rows[start].line, _lines(stream))

        first = rows[start].written + [""] * (len(names) - len(rows[start].written))
        decimal = source.decimal or _decimal(body(), separator)
        frame = _parse(source, body(), separator, decimal, first)
    if len(frame) == 1 and rows[start].text.endswith('""') and not names:
        raise ValueError(f"line {rows[start].line}: cell {len(first)} is missing")

    lines = np.r_[rows[start - 1].line if start else frame.index[0], frame.index]
    for gap in lines[:-1][np.diff(lines) > 1][:1] + 1:
        source.note(f"line {gap}: skipped blank lines or comments; check that no value is missing")
    if names:
        frame.columns = names + [""] * (len(first) - len(names))
    return _without_margins(frame, first)


def _lines(stream: io.TextIOWrapper) -> Iterator[Line]:
    """The lines that hold anything but a comment."""
    stream.seek(0)
    numbered, comment = enumerate(stream, 1), ""
    for number, text in numbered:
        text = text.rstrip("\n").replace("\0", "?")
        if skipped := _SKIPPED.match(text):
            comment = skipped[1] or comment
            continue
        if text.count('"') % 2 and _OPEN_QUOTE.search(text):
            for _, more in numbered:  # A quoted name may run over several lines.
                text += " " + more.rstrip("\n")
                if more.count('"') % 2:
                    break
        yield Line(number, _TRAILING_COMMENT.sub("", text) if "#" in text else text, comment)
        comment = ""


def _split(text: str, separator: str) -> list[str]:
    """The cells of a line, without quotes and padding. A run of spaces is one separator."""
    if separator == " ":
        text = " ".join(re.findall(r"[^ \t]+", text))
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:  # Stray quotes stay in their cells, which then are not numbers.
        cells = text.split(separator)
    return [cell.strip() for cell in cells]


def _separator(source: Source, head: list[Line]) -> str:
    """The separator of some lines from the middle of the head, below any titles."""
    lines = [line for line in head if re.search(r"\d", line.text) and not TITLE.match(line.text)]
    texts = [line.text.strip(" ") for line in lines[len(lines) // 2 :][:10]]
    # In a short file, they may still start with names.
    pairs = [*dropwhile(lambda text: is_name(text) and not _PAIR.fullmatch(text), texts)]
    if source.label is None and pairs and all(map(_PAIR.fullmatch, pairs)):
        return "," if not _is_one_number(source, head) else " " if " " in pairs[0] else UNIT
    if source.label is None and all(is_number(text.strip('"')) for text in texts):
        return UNIT
    if all(" " in text and all(map(is_number, text.split())) for text in texts):
        return " "
    sample = "\n".join(re.sub(" +", " ", text[:300]) for text in texts)
    found = clevercsv.Detector().detect(sample, delimiters=[*",;\t| "], method="consistency")
    return (found and found.delimiter) or UNIT


def _is_one_number(source: Source, head: list[Line]) -> bool:
    """Whether lines such as 1,5 each hold one number, and not two cells."""
    start = next(i for i, line in enumerate(head) if _PAIR.fullmatch(line.text.strip()))
    above = head[start - 1].text if start and not TITLE.match(head[start - 1].text) else ""
    gaps = np.diff([line.number for line in head])
    is_apart = start > 0 and gaps[start - 1] > min(gaps[start:], default=1)
    if is_name(above) and "," not in above and (is_apart or re.search(r":\s+\S", above)):
        above = ""  # A title or a setting does not show that there is one column.
    if re.match(r"0,\d+\.", head[start].text):  # No thousands start with 0, but an index does.
        return False
    if above and (not source.decimal or "." in head[start].text):
        return "," not in above or is_number(above.strip())
    if source.decimal:
        return source.decimal == "comma"
    # As cells, these would be odd: 05, -0, seven digits, a missing comma or a repeated index 0.
    odd = r"(?m),0\d|^-0,|^\d+,\d{7}|[eE]-|^[^,\n]+$|^0,.*\n0,"
    if re.search(odd, "\n".join(line.text for line in head[start:])):
        return True
    raise ValueError(
        f"line {head[start].number}: the comma in {quoted(head[start].text)} could be part of a "
        "number or lie between two cells; pass --decimal comma if it is a decimal mark, or "
        "--decimal point if it separates cells, or remove it if it marks thousands"
    )


def _decimal(lines: Iterable[Line], separator: str) -> str:
    """The mark of the first number that has only one reading, however far down that is."""
    doubt, sign_of_comma = None, '"' if separator == "," else ","
    for number, text, _ in (line for line in lines if "." in line[1] or sign_of_comma in line[1]):
        for cell in _split(text, separator):
            point, comma = parse(cell, "point"), parse(cell, "comma")
            if (point is None) != (comma is None):
                return "comma" if point is None else "point"
            # Semicolons come from the places where 1.234 is a whole number.
            if point != comma and not doubt and ("," in cell or separator == ";"):
                doubt = f"line {number}: {quoted(cell)} could be {point:g} or {comma:g}"
    if doubt:
        raise ValueError(f"{doubt}; name the decimal mark with --decimal point or --decimal comma")
    return "point"


def _parse(
    source: Source, lines: Iterator[Line], separator: str, decimal: str, first: list[str]
) -> Any:
    """The rows as a frame whose index is their line numbers."""
    numbers, width = array("q"), len(first)
    # A row may leave out what follows the first row's last number, such as a remark.
    least = next((i for i in range(width, 0, -1) if is_number(first[i - 1])), 0)

    def normalised(line: Line) -> str:
        number, text, _ = line
        numbers.append(number)
        padded = separator == " " and ("  " in f" {text} " or "\t" in text)
        if text.count(separator) == width - 1 and not (padded or '"' in text):
            return text.replace(separator, UNIT) + "\n"
        row = _split(text, separator)
        if len(row) < least or any(row[width:]):
            raise ValueError(f"line {number}: {quoted(text)} does not fit a table of width {width}")
        return UNIT.join((row + [""] * width)[:width]) + "\n"

    def read(_: int) -> str:
        progress.reach(position := source.stream.tell())
        expected = len(numbers) * width * source.size / position
        limits.require_memory(BYTES_PER_CELL * expected, "reading it")
        return "".join(map(normalised, islice(lines, 1 + 10_000 // width)))

    def converted(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        value, thousands = parse(cell.strip(), decimal), "," if decimal == "point" else "."
        if value and thousands in cell:
            source.note(f"read {thousands!r} in numbers as a mark of thousands")
        return cell.strip() if value is None else value

    if decimal == "comma":
        source.note("read commas in numbers as decimal marks")
    if len(two := list(islice(lines, 2))) == 1:  # pandas takes seconds over one very long row.
        row = np.array([[*map(converted, first)]], object)
        return pd.DataFrame(row, pd.Index([two[0].number], name="line"), dtype=object)
    lines = chain(two, lines)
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
    for column in frame.select_dtypes(exclude=["number", "bool"]):
        frame[column] = frame[column].astype(object).map(converted)
    return frame.set_axis(pd.Index(np.asarray(numbers), name="line"))


def _without_margins(frame: Any, first: list[str]) -> Any:
    """Without the empty columns at either side. In a lone row, an empty first cell is missing."""

    def is_empty(i: int) -> bool:
        return frame.columns[i] in ("", i) and bool((frame.iloc[:, i] == "").all())

    start, end = 0, frame.shape[1]
    while end > 1 and is_empty(end - 1):
        end -= 1
    while start + 1 < end and len(frame) > 1 and is_empty(start):
        start += 1
    frame = frame.iloc[:, start:end]
    frame.attrs["first_row"] = first[start:end]
    return frame
