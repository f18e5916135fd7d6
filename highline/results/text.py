"""Text for a person to read."""

import locale
import sys
import unicodedata
from collections.abc import Mapping

import numpy as np

from highline.base.arrays import Array

# Windows writes text files and redirected output in cp1252, which lacks these symbols.
_SIGNS = {"−": "-", "≫": ">>", "≪": "<<", "≥": ">=", "≤": "<=", "≈": "~", "→": "->", "‖": "||"}
_SIGNS |= {"∞": "inf", "√": "sqrt", "₀": "0", "₁": "1", "₂": "2"}
_GREEK = {c: unicodedata.name(c).split()[-1].lower() for c in "αβγδεζηθκμνξπρστφχψω"}
_SPELLED = str.maketrans(_SIGNS | _GREEK | {"λ": "lambda"})


def printable(text: str) -> str:
    """`text`, with its symbols spelled out if the console or a new text file could not take it."""
    for encoding in (
        getattr(sys.stdout, "encoding", None) or "utf-8",
        locale.getpreferredencoding(False),
    ):
        try:
            text.encode(encoding)
        except UnicodeEncodeError:
            text = text.translate(_SPELLED).encode(encoding, "backslashreplace").decode(encoding)
    return text


def table(columns: Mapping[str, Array], most_rows: int = 8) -> str:
    """Aligned columns. A long table shows evenly spaced rows, its first and last among them."""
    length = len(next(iter(columns.values())))
    rows = np.unique(np.linspace(0, length - 1, min(length, most_rows)).round().astype(int))
    cells = [[name, *map(_cell, values[rows].tolist())] for name, values in columns.items()]
    aligned = [[cell.rjust(max(map(len, column))) for cell in column] for column in cells]
    lines = ["  ".join(line) for line in zip(*aligned, strict=True)]
    if len(rows) < length:
        lines.append(f"({len(rows)} of {length} rows)")
    return "\n".join(lines)


def _cell(value: object) -> str:
    return f"{value:.6g}" if isinstance(value, float) else str(value)
