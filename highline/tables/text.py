"""From the bytes of a text file to a table.

chardet finds the encoding, CleverCSV finds the separator, and pandas parses the rows.
"""

import csv
import io
import re
import warnings
from array import array
from collections.abc import Iterator
from functools import partial
from itertools import chain, dropwhile, filterfalse, islice
from types import SimpleNamespace
from typing import Any

import chardet
import clevercsv
import numpy as np
import pandas as pd

from highline.base import limits
from highline.base.progress import Progress
from highline.tables.cells import SPREADSHEET_ERROR, counts, is_name, is_number, parse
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
_BARE_MARK = re.compile(rf" *(?!{SPREADSHEET_ERROR})(?:#++|%++|//)(?! )")
_TRAILING_COMMENT = re.compile(rf'(?<=[\d.])[ \t]+(?!{SPREADSHEET_ERROR})#[^"]*$')
_NUMBERED_NAME = re.compile(r"[^\W\d]{2}[ .\d]* #\d")  # such as Lot 7 #2, which has no comment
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


def read_text(source: Source, separator: str | None = None) -> Any:
    """The table. Its `attrs["first_row"]` is the first row of values, as it was written."""
    # All of the file counts, but holding its blocks of plain ASCII would double the peak memory.
    blocks = iter(partial(source.stream.read, 1 << 16), b"")
    telling = b"".join([next(blocks), *filterfalse(bytes.isascii, blocks)])
    found = chardet.detect(telling, max_bytes=len(telling), include_encodings=ENCODINGS)
    if not found["encoding"]:
        raise ValueError("the file is not text, nor in another format that can be read")
    with io.TextIOWrapper(source.stream, found["encoding"]) as stream:
        head: list[Row] = []
        for row in islice(_lines(stream), HEAD_LINES):
            limits.require_memory(40 * len(row.text), f"splitting line {row.line}")
            head.append(row)
            if len(head) >= 8 and source.stream.tell() > 1 << 20:
                break
        listed = next((row for row in head if _LIST.search(row.text)), None)
        if listed and source.label is not None:
            source.suspicions.append(
                f"Line {listed.line} seems to hold a whole list in a cell, such as an "
                "embedding: save a column for each entry, or save the table as Parquet"
            )
        separator = separator or _separator(source, head)
        rows = [row._replace(written=tuple(_split(row.text, separator))) for row in head]
        start, names = find_header(source, rows)
        first = [*rows[start].written, *[""] * (len(names) - len(rows[start].written))]
        _require_no_row_in_a_comment(stream, separator, first)
        decimal = source.decimal or _decimal(stream, separator, rows[start:])
        texts = [i for i, name in enumerate(names) if source.stays_text(name)]
        frame = _parse(source, _lines(stream, rows[start].line), separator, decimal, first, texts)
    if len(frame) == 1 and rows[start].text.endswith('""') and not names:
        raise ValueError(f"line {rows[start].line}: cell {len(first)} is missing")
    if source.label is None and not names and re.fullmatch(r'"\d+"[^"]+', rows[start].text):
        source.index = source.index is not False  # R quotes the names of rows, and no number.

    lines = np.r_[rows[start - 1].line if start else frame.index[0], frame.index]
    for gap in lines[:-1][np.diff(lines) > 1][:1] + 1:
        source.note(f"line {gap}: skipped blank lines or comments; check that no value is missing")
    if names:
        frame.columns = names + [""] * (len(first) - len(names))
    return _without_margins(frame, first)


def _lines(stream: io.TextIOWrapper, start: int = 1) -> Iterator[Row]:
    """The lines that hold anything but a comment, from the line numbered `start`."""
    stream.seek(0)
    numbered, comment = islice(enumerate(stream, 1), start - 1, None), ""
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
        if "#" in text and not _NUMBERED_NAME.search(text):
            text = _TRAILING_COMMENT.sub("", text)
        yield Row(number, text, comment)
        comment = ""


def _require_no_row_in_a_comment(
    stream: io.TextIOWrapper, separator: str, first: list[str]
) -> None:
    """A class or a run may have a name such as `%` or `#1`, and must not vanish for that."""
    stream.seek(0)
    pattern = [*map(is_number, first[1:])]
    for number, text in enumerate(stream if any(pattern) else (), 1):
        if mark := _BARE_MARK.match(text):
            name, *others = _split(text := text.rstrip("\n"), separator)
            is_commented_out = is_number(first[0]) and is_number(name[len(mark[0].strip()) :])
            if [*map(is_number, others)] == pattern and not is_commented_out:
                raise ValueError(
                    f"line {number}: {quoted(text)} could be a comment or a row; put a space after "
                    "the mark if it is a comment, or put its first cell in double quotes"
                )


def _split(text: str, separator: str) -> list[str]:
    """The cells of a line, without quotes and padding. A run of spaces is one separator."""
    if separator == " ":
        text = " ".join(re.findall(r"[^ \t]+", text))
    try:
        cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:  # Stray quotes stay in their cells, which then are not numbers.
        cells = text.split(separator)
    return [cell.strip() for cell in cells]


def _separator(source: Source, head: list[Row]) -> str:
    """The separator of some lines from the middle of the head, below any titles."""
    lines = [row for row in head if re.search(r"\d", row.text) and not TITLE.match(row.text)]
    texts = [row.text.strip(" ") for row in lines[len(lines) // 2 :][:10]]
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


def _is_one_number(source: Source, head: list[Row]) -> bool:
    """Whether lines such as 1,5 each hold one number, and not two cells."""
    start = next(i for i, row in enumerate(head) if _PAIR.fullmatch(row.text.strip()))
    above = head[start - 1].text if start and not TITLE.match(head[start - 1].text) else ""
    gaps = np.diff([row.line for row in head])
    is_apart = start > 0 and gaps[start - 1] > min(gaps[start:], default=1)
    body = "\n".join(row.text.strip() for row in head[start:])
    left = re.findall(r"(?m)^\d+", body)
    is_indexed = len(left) > 1 and (counts(left) or counts(left, start=1))
    may_be_title = is_apart or is_indexed or re.fullmatch(r"\d+,(\d+)\n\1,\d+", body)  # symmetric
    if is_name(above) and "," not in above and (may_be_title or re.search(r":\s+\S", above)):
        above = ""  # A title or a setting does not show that there is one column.
    if re.match(r"0,\d+\.", head[start].text):  # No thousands start with 0, but an index does.
        return False
    if above and (not source.decimal or "." in head[start].text):
        return "," not in above or is_number(above.strip())
    if source.decimal:
        return source.decimal == "comma"
    # As cells, these would be odd: 05, -0, seven digits, a missing comma or a repeated index 0.
    if re.search(r"(?m),0\d|^-0,|^\d+,\d{7}|[eE]-|^[^,\n]+$|^0,.*\n0,", body):
        return True
    raise ValueError(
        f"line {head[start].line}: the comma in {quoted(head[start].text)} could be part of a "
        "number or lie between two cells; pass --decimal comma if it is a decimal mark, or "
        "--decimal point if it separates cells, or remove it if it marks thousands"
    )


def _decimal(stream: io.TextIOWrapper, separator: str, head: list[Row]) -> str:
    """The mark of the first number that has only one reading, however far down that is."""
    # Semicolons come from the places where 1.234 is a whole number. So does 1.200 above 3.
    columns = zip(*(row.written for row in head if not counts(row.cells)), strict=False)
    bare = [column for column in columns if any(cell.isdigit() for cell in column if len(cell) < 4)]
    doubtful = separator == ";" or any(re.search(r"\.\d\d0\Z", cell) for cell in chain(*bare))
    doubt, sign_of_comma = None, '"' if separator == "," else ","
    for number, text, _, _ in _lines(stream, head[0].line):
        for cell in _split(text, separator) if "." in text or sign_of_comma in text else ():
            point, comma = parse(cell, "point"), parse(cell, "comma")
            if (point is None) != (comma is None):
                return "comma" if point is None else "point"
            if point != comma and not doubt and ("," in cell or doubtful):
                doubt = f"line {number}: {quoted(cell)} could be {point:g} or {comma:g}"
    if doubt:
        raise ValueError(f"{doubt}; name the decimal mark with --decimal point or --decimal comma")
    return "point"


def _parse(
    source: Source,
    lines: Iterator[Row],
    separator: str,
    decimal: str,
    first: list[str],
    texts: list[int],
) -> Any:
    """The rows as a frame whose index is their line numbers. The columns `texts` stay text."""
    numbers, width = array("q"), len(first)
    thousands = "," if decimal == "point" else "."
    # Numbers under the other mark: one that was left as text, and one that was read as thousands.
    contrary: dict[bool, str] = {}
    # A row may leave out what follows the first row's last number, such as a remark.
    least = next((i for i in range(width, 0, -1) if is_number(first[i - 1])), 0)

    def normalised(number: int, text: str, *_: object) -> str:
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
        return "".join(normalised(*row) for row in islice(lines, 1 + 10_000 // width))

    def converted(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        value = parse(cell := cell.strip(), decimal)
        if value and thousands in cell:
            source.note(f"read {thousands!r} in numbers as a mark of thousands")
        if thousands in cell and parse(cell, "comma" if decimal == "point" else "point"):
            contrary.setdefault(value is None, cell)
        return cell if value is None else value

    if decimal == "comma":
        source.note("read commas in numbers as decimal marks")
    if len(two := list(islice(lines, 2))) == 1:  # pandas takes seconds over one very long row.
        row = np.array([[*map(converted, first)]], object)
        return pd.DataFrame(row, pd.Index([two[0].line], name="line"), dtype=object)
    lines = chain(two, lines)
    with Progress(source.size, "reading", None) as progress, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        frame = pd.read_csv(
            SimpleNamespace(read=read, __iter__=None),
            sep=UNIT,
            decimal="," if decimal == "comma" else ".",
            names=range(width),
            converters=dict.fromkeys(texts, str.strip),
            skip_blank_lines=False,
            na_filter=False,
            quoting=csv.QUOTE_NONE,
            **({"float_precision": "round_trip"} if _OLD_PANDAS else {}),
        )
    for column in frame.select_dtypes(exclude=["number", "bool"]).columns.difference(texts):
        frame[column] = frame[column].astype(object).map(converted)
    if len(contrary) == 2 and not source.decimal:
        raise ValueError(
            f"numbers have both decimal marks, so {quoted(contrary[False])} has two readings; name "
            "the mark with --decimal point or --decimal comma"
        )
    return frame.set_axis(pd.Index(np.asarray(numbers), name="line"))


def _without_margins(frame: Any, first: list[str]) -> Any:
    """Without the empty columns at either side. In a lone row, an empty first cell is missing."""
    named = [name not in ("", i) for i, name in enumerate(frame.columns)]
    used = [i for i, cell in enumerate(first) if cell or named[i] or any(frame.iloc[:, i] != "")]
    start, end = min(used, default=0) if len(frame) > 1 else 0, max(used, default=0) + 1
    frame = frame.iloc[:, start:end]
    frame.attrs["first_row"] = first[start:end]
    return frame
