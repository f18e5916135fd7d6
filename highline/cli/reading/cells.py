"""What a cell holds: a number, a name, or a number that has gone wrong."""

import csv
import re

TRUTH_VALUES = {"True": 1.0, "TRUE": 1.0, "true": 1.0, "False": 0.0, "FALSE": 0.0, "false": 0.0}
# Such as #N/A and #DIV/0!, in any language.
SPREADSHEET_ERROR = r"#(?:[^\W\d]/[^\W\d]\b|N[AV]\b|[^\sa-z#!]{3,15}[!?])"

# No-break and thin spaces, and Swiss apostrophes. A plain space might separate two numbers.
_GROUPING = "\u00a0\u202f\u2009'’"
_WHOLE = r"(?:\d+|[1-9]\d{0,2}(?:[%s]\d{3})+)"
_EXPONENT = r"(?:[eE][-+−]?\d+|[dD][-+]\d+)?"
_REAL = {
    "point": rf"[-+−]?(?:{_WHOLE % (',' + _GROUPING)}(?:\.\d*)?|\.\d+){_EXPONENT}",
    "comma": rf"[-+−]?{_WHOLE % ('.' + _GROUPING)}(?:,\d+)?{_EXPONENT}",
}
# A real number, or a complex one such as (1.5+0.0j).
_NUMBER = {
    decimal: re.compile(rf"({real})|\(?({real}) ?[-+] ?0[.,]?0*{_EXPONENT}[ij]\)?")
    for decimal, real in _REAL.items()
}
_TO_PYTHON = {
    "point": str.maketrans("−dD", "-ee", "," + _GROUPING),
    "comma": str.maketrans("−dD,", "-ee.", "." + _GROUPING),
}
MISSING = re.compile(
    r"(?i)(?:[-+]?(?:nan(?:\(\w*\))?|inf(?:inity)?|∞)|<?na>?|n[/.]a\.?|nat|null|none|nil|missing"
    rf"|undefined|error|err:\d+|[-–—?.*]*|(?-i:{SPREADSHEET_ERROR}).*)\Z"
)
# 2x, <5, O.5, np.int64(3) and about 3. Several words, as in "Run 1.5 results", are no number.
_DAMAGED = re.compile(
    r"(?i)(?![^\W\d]\S* .*[^\W\d]{2}|\w\w+: )"
    r"(?:\W*\d|.*\d[.,]\d|\w[.,]\d|(?:np\.\w+|tensor)\(|(?:about|approx\w*|around|ca)\W+\d)"
)
# What pandas and R call an index that they have read back, and what people call one.
SAVED_INDEX_NAME = re.compile(r"(?i)(?:index|unnamed: [\d.]+|level_\d|\.\.\.\d)\Z")
INDEX_NAME = re.compile(rf"{SAVED_INDEX_NAME.pattern}|(?:|idx|id|row|#)\Z")


def parse(cell: str, decimal: str = "point") -> float | None:
    """The float nearest to the number in `cell`, if there is one."""
    match = _NUMBER[decimal].fullmatch(cell)
    return float((match[1] or match[2]).translate(_TO_PYTHON[decimal])) if match else None


def is_number(cell: str) -> bool:
    """Whether `cell` is a number under either decimal mark, or a truth value."""
    return cell in TRUTH_VALUES or any(number.fullmatch(cell) for number in _NUMBER.values())


def is_name(cell: str) -> bool:
    """Whether `cell` is safely not a value: `x1` and `Run 3` are names, but `2x` is not."""
    return not (is_number(cell) or MISSING.match(cell) or _DAMAGED.match(cell))


def is_default_header(row: list[str]) -> bool:
    """Whether `row` is 0, 1, 2 and so on, as pandas names the columns of a bare array."""
    return bool(row) and all(cell == str(i) for i, cell in enumerate(row))


def counts(numbers: list[float | None], from_one: bool = True) -> bool:
    return any(numbers == [*range(i, i + len(numbers))] for i in range(1 + from_one))


def stripped(row: list[str]) -> list[str]:
    return row[: next((i for i in range(len(row), 0, -1) if row[i - 1]), 0)]


def split(text: str, separator: str) -> list[str]:
    """The cells of a line, without quotes and padding. A run of spaces is one separator."""
    if separator == " ":
        text = text.replace("\t", " ").strip(" ")
    if '"' in text:
        try:
            reader = csv.reader([text], delimiter=separator, skipinitialspace=True, strict=True)
            return [cell.strip() for cell in next(reader)]
        except csv.Error:
            pass  # Stray quotes stay in their cells, which then are not numbers.
    return [cell.strip() for cell in text.split(separator) if cell or separator != " "]
