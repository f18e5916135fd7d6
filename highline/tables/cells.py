"""What a cell holds: a number, a name, or a number that has gone wrong."""

import re

TRUTH_VALUES = {"true": 1.0, "false": 0.0}
# Such as #N/A and #DIV/0!, in any language.
SPREADSHEET_ERROR = r"#(?:[^\W\d]/[^\W\d]\b|N[AV]\b|[^\sa-z#!]{3,15}[!?])"
MISSING = re.compile(
    r"(?i)(?:[-+]?(?:nan(?:\(\w*\))?|inf(?:inity)?|∞)|<?na>?|n[/.]a\.?|nat|null|none|nil|missing"
    rf"|undefined|error|err:\d+|[-–—?.*]*|(?-i:{SPREADSHEET_ERROR}).*)\Z"
)
# What people and pandas call an index. Each time that a frame is read back, it gains another.
INDEX_NAME = re.compile(r"(?i)(|idx?|row|#|(?P<saved>index|unnamed: [\d.]+|level_\d|\.{3}\d))\Z")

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
# 2x, <5, O.5, np.int64(3) and about 3. Several words, as in "Run 1.5 results", are no number.
_DAMAGED = re.compile(
    r"(?i)(?![^\W\d]\S* .*[^\W\d]{2}|\w\w+: )"
    r"(?:\W*\d|.*\d[.,]\d|\w[.,]\d|(?:np\.\w+|tensor)\(|(?:about|approx\w*|around|ca)\W+\d)"
)
# Only Python writes 2.0, or 16 digits, and it would not write a float as a bare 0 or 1.
_FROM_PYTHON = re.compile(r"[.,]0\Z|[1-9](?:[.,]?\d){15}\Z")


def parse(cell: str, decimal: str = "point") -> float | None:
    """The float nearest to the number or the truth value in `cell`, if there is one."""
    if match := _NUMBER[decimal].fullmatch(cell):
        return float((match[1] or match[2]).translate(_TO_PYTHON[decimal]))
    return TRUTH_VALUES.get(cell.lower())


def is_number(cell: str) -> bool:
    """Whether `cell` is a number under either decimal mark."""
    return any(parse(cell, decimal) is not None for decimal in _NUMBER)


def is_name(cell: str) -> bool:
    """Whether `cell` is safely not a value: `x1` and `Run 3` are names, but `2x` is not."""
    return not (is_number(cell) or MISSING.match(cell) or _DAMAGED.match(cell))


def counts(row: list[str], start: int = 0) -> bool:
    """Whether `row` is 0, 1, 2 and so on, as pandas names the columns of a bare array."""
    return bool(row) and all(cell == str(i) for i, cell in enumerate(row, start))


def is_stray(vector: list[str]) -> bool:
    """Whether the bare 0 or 1 that starts a `vector` is out of order, or from another writer."""
    values = [parse(cell) or parse(cell, "comma") or 0.0 for cell in vector]
    return sorted(values) not in (values, values[::-1]) or any(map(_FROM_PYTHON.search, vector))
