"""Writing files so that a failure never leaves half of one."""

import csv
import io
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from highline.base.arrays import Array

# A spreadsheet runs a cell that starts with one of these.
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a stream whose content replaces `path` only if the block succeeds."""
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as stream:
            yield stream
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        if draft.exists():
            draft.unlink()


def write_csv(stream: BinaryIO, columns: Mapping[str, Array]) -> None:
    """Write columns under a header, with every digit that it takes to read a float back."""
    text = io.TextIOWrapper(stream, encoding="utf-8", newline="")
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    for row in zip(*map(_cells, columns.values()), strict=True):
        writer.writerow(map(_inert, row))
    text.detach()


def _cells(column: Array) -> Iterator[object]:
    """Python's numbers take four times the memory of an array's, so few are made at once."""
    for first in range(0, len(column), 1024):
        yield from column[first : first + 1024].tolist()


def _inert(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
