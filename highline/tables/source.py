"""An open file, with what the user has said about it and what we have to say back."""

import bz2
import gzip
import io
import lzma
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from highline.base import limits
from highline.tables.cells import is_number

# The floats, and the copy that is made when the labels or an index are taken out.
BYTES_PER_CELL = 16
_COMPRESSED: dict[bytes, Any] = {b"\x1f\x8b": gzip, b"BZh": bz2, b"\xfd7zXZ": lzma}


@dataclass
class Source:
    """`None` leaves `decimal`, `header` or `index` to be worked out from the file."""

    stream: Any
    size: int
    member: str | None  # the NAME of FILE.npz:NAME
    label: str | None = None  # a column that is wanted. It is given for a data set, and no other.
    drop: Sequence[str] = ()
    decimal: str | None = None
    header: bool | None = None
    index: bool | None = None
    stays_text: Callable[[str], bool] = lambda name: False  # whether a column holds only names
    suspicions: list[str] = field(default_factory=list)  # likely causes, should an error come
    notes: dict[str, None] = field(default_factory=dict)

    def note(self, remark: str) -> None:
        self.notes[remark] = None

    def asks_for(self, row: Sequence[str]) -> bool:
        """Whether --label or --drop gives one of the words in `row`, in any letter case."""
        asked = {name.casefold() for name in (self.label, *self.drop) if name}
        return any(cell.casefold() in asked and not is_number(cell) for cell in row)


@contextmanager
def opened(path: Any, note: Callable[[str], None] | None = None, **flags: Any) -> Iterator[Source]:
    """Open `path`, and put its name on errors and notes. Notes are passed on after a success."""
    file, member = os.fspath(path), None
    if not os.path.exists(file) and (
        parts := re.fullmatch(r"(?i)(.+\.(?:npz|mat|xls[xm])):(.+)", file)
    ):
        file, member = parts.groups()

    def about(text: str) -> str:
        name = file if file.isprintable() else repr(file)
        return f"{name}{',' if text.startswith('line ') else ':'} {text}"

    with open(file, "rb") as raw:
        source = Source(raw, 0, member, **flags)
        try:
            for signature, module in _COMPRESSED.items():
                if raw.peek().startswith(signature):
                    source.stream = module.open(raw)
            if source.stream is not raw or not raw.seekable():
                packed, source.stream = source.stream, io.BytesIO()
                with read_as("the file"):
                    while source.stream.write(packed.read(1 << 20)):
                        limits.require_memory(2 * source.stream.tell(), "holding it")
            source.size = source.stream.seek(0, os.SEEK_END)
            limits.require_memory(source.size, "reading it")
            source.stream.seek(0)
            yield source
        except ValueError as error:
            raise ValueError(about(". ".join([str(error), *source.suspicions]))) from None
    if note is not None:
        for remark in source.notes:
            note(about(remark))


@contextmanager
def read_as(kind: str, needs: str = "") -> Iterator[None]:
    """Libraries raise exceptions of many types for a damaged file. Make each a one-line error."""
    try:
        yield
    except ImportError:
        raise ValueError(f"{kind} needs {needs}; run: pip install --upgrade {needs}") from None
    except Exception as error:
        raise ValueError(f"cannot read {kind}: {' '.join(str(error).split())[:200]}") from None


def quoted(*texts: object) -> str:
    """A short, one-line form of pieces of the file."""
    shown = [repr(text if len(text) <= 40 else text[:40] + "...") for text in map(str, texts[:8])]
    return ", ".join(shown) + (f" and {len(texts) - 8} more" if len(texts) > 8 else "")
