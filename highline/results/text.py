"""Text for a person to read."""

import locale
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

# Sentences, and tables as columns by name. An empty part is left out.
Summary: TypeAlias = Iterator[str | Mapping[str, Any]]
# A table of more rows than the first shows only the second, evenly spaced.
MOST_ROWS, SAMPLED_ROWS = 20, 8

# Windows writes text files and redirected output in cp1252, which lacks these symbols.
_SIGNS = {"−": "-", "≫": ">>", "≪": "<<", "≥": ">=", "≤": "<=", "≈": "~", "→": "->", "‖": "||"}
_SIGNS |= {"∞": "inf", "√": "sqrt", "₀": "0", "₁": "1", "₂": "2"}
_GREEK = {c: unicodedata.name(c).split()[-1].lower() for c in "αβγδεζηθκμνξπρστφχψω"}
_SPELLED = str.maketrans(_SIGNS | _GREEK | {"λ": "lambda"})


def printable(summary: Summary) -> str:
    """The text, with symbols spelled out if the console or a new text file could not take them."""
    text = "\n".join(part if isinstance(part, str) else _table(part) for part in summary if part)
    for encoding in (
        getattr(sys.stdout, "encoding", None) or "utf-8",
        locale.getpreferredencoding(False),
    ):
        try:
            text.encode(encoding)
        except UnicodeEncodeError:
            text = text.translate(_SPELLED).encode(encoding, "backslashreplace").decode(encoding)
    return text


def _table(columns: Mapping[str, Any]) -> str:
    length = len(next(iter(columns.values())))
    rows = np.linspace(0, length - 1, SAMPLED_ROWS if length > MOST_ROWS else length).round()
    shown = {name: np.take(values, rows.astype(int)).tolist() for name, values in columns.items()}
    cells = [[name, *map(_cell, values)] for name, values in shown.items()]
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    lines = ["  ".join(line) for line in zip(*aligned, strict=True)]
    if len(rows) < length:
        lines.append(f"({len(rows)} of {length} rows)")
    return "\n".join(lines)


def _cell(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
