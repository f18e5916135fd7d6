"""Telling a file's format from its first bytes, and handing it to the library that reads it."""

import importlib
import io
import math
import re
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import scipy.io

from highline.base import limits
from highline.cli.reading.source import Source, quoted, read_as
from highline.cli.reading.table import BYTES_PER_CELL, Table
from highline.cli.reading.text import read_text

# The tables in a file by name, each read only when it is called. A lone table is named "".
Members: TypeAlias = dict[str, Callable[[], Table]]

_SAVE = "; save it as CSV, .npy or .npz"
# These are matched against a file's first bytes, or against the names in a zip archive.
_REFUSED = {
    rb"\Z": "empty",
    rb"\x80\x02\x8a\x0a|zip:.*/data\.pkl ": "a PyTorch file, which is never unpickled; save "
    "the tensor with np.save(path, tensor.detach().cpu().numpy())",
    rb"\x80[\x02-\x05]|\((lp|dp)\d+\n|cnumpy\.": "a pickle, which is never unpickled" + _SAVE,
    rb"zip:(?=.* format\.npy )(?=.* shape\.npy )": "a SciPy sparse matrix; save it with "
    "np.save(path, matrix.toarray())",
    rb"MATLAB 7\.3": "a MATLAB 7.3 file; save it with the option -v7",
    rb"\x89HDF": "an HDF5 file" + _SAVE,
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook or another Office document" + _SAVE,
    rb"[-+\d.]+ +\d+:[-\d.e]+ +\d+:[-\d.e]+\s": "in LIBSVM's format" + _SAVE,
    rb"%PDF-|\{\\rtf": "a document" + _SAVE,
}


def members(source: Source) -> Members:
    stream = source.stream
    start = stream.read(1 << 12)
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with read_as("the archive"):
            archive = zipfile.ZipFile(stream)
        start = f"zip: {' '.join(archive.namelist())} ".encode()
    stream.seek(0)
    for signature, kind in _REFUSED.items():
        if re.match(signature, start):
            raise ValueError(f"the file is {kind}")
    if re.match(rb"zip:.* xl/workbook\.xml ", start):
        limits.require_memory(8 * sum(e.file_size for e in archive.infolist()), "reading it")
        return _sheets(source)
    if re.match(rb"zip:.*\.npy ", start):
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        return {name: partial(_from_npz, source, archive, name) for name in names}
    if re.match(rb"MATLAB \d\.\d MAT-file", start):
        with read_as("the MATLAB file"):
            variables = scipy.io.whosmat(stream)
        return {name: partial(_from_mat, source, name, shape) for name, shape, _ in variables}
    if start.startswith(b"\x93NUMPY"):
        return {"": partial(_from_npy, source, stream, "the array")}
    if start.startswith(b"PAR1\x15"):
        return {"": partial(_from_parquet, source)}
    if start.startswith(b"zip:") or b"\0\0\0\0" in start:
        raise ValueError(f"the file is not text, nor in another format that can be read{_SAVE}")
    return {"": partial(read_text, source)}


def choose(tables: Members, name: str | None) -> Table:
    """The table of that name, or else the only one."""
    if name is None and len(tables) == 1:
        return next(iter(tables.values()))()
    if name in tables:
        return tables[name]()
    if not any(tables):
        raise ValueError("the file holds no named array or sheet of numbers")
    cause = "choose one with FILE:NAME" if name is None else f"there is no {quoted(name)}"
    raise ValueError(f"the file holds {quoted(*tables)}; {cause}")


def _from_npz(source: Source, archive: zipfile.ZipFile, name: str) -> Table:
    limits.require_memory(archive.getinfo(f"{name}.npy").file_size, "unpacking it")
    with read_as("the archive"):
        stream = archive.open(f"{name}.npy")
    with stream:
        return _from_npy(source, stream, f"the array {quoted(name)}")


def _from_npy(source: Source, stream: Any, subject: str) -> Table:
    with read_as(subject):
        array = np.lib.format.read_array(stream, allow_pickle=False)
        if stream.read(1):
            raise ValueError("it is followed by other data")
    return _from_array(source, array, subject)


def _from_mat(source: Source, name: str, shape: tuple[int, ...]) -> Table:
    limits.require_memory(BYTES_PER_CELL * math.prod(shape), "reading it")
    with read_as("the MATLAB file"):
        array = scipy.io.loadmat(source.stream, variable_names=[name])[name]
    return _from_array(
        source, array.toarray() if hasattr(array, "toarray") else array, quoted(name)
    )


def _from_array(source: Source, array: Any, subject: str) -> Table:
    if array.dtype.kind == "c" and not array.imag.any():
        array = array.real
    if array.dtype.kind not in "biufU":
        raise ValueError(f"{subject} holds values of type {array.dtype.name}, not real numbers")
    if array.ndim > 2 or not array.size:
        raise ValueError(f"{subject} has shape {array.shape}, which is no vector or table")
    limits.require_memory(array.nbytes + BYTES_PER_CELL * array.size, "reading it")
    array = np.atleast_1d(array).astype(array.dtype.newbyteorder("="), copy=False)
    return Table(source, pd.DataFrame(array, copy=False))


def _from_parquet(source: Source) -> Table:
    def read(stream: Any, engine: str) -> Any:
        sizes = importlib.import_module(f"{engine}.parquet").read_metadata(stream)
        limits.require_memory(2 * BYTES_PER_CELL * sizes.num_rows * sizes.num_columns, "it")
        return pd.read_parquet(stream, engine=engine)

    frame = _with_engine(read, source.stream, "pyarrow", "the Parquet file")
    names = [str(name).strip() for name in frame.columns]
    return Table(source, frame.set_axis(range(len(names)), axis=1).reset_index(drop=True), names)


def _sheets(source: Source) -> Members:
    """Each sheet with a digit in it, as text, so that titles and headers are found as in a CSV."""
    read = partial(pd.read_excel, sheet_name=None, header=None, dtype=object, na_filter=False)
    mark, sheets = "," if source.decimal == "comma" else ".", {}

    def written(cell: object) -> str:  # With an exponent, 1.234 cannot be taken for 1234.
        text = f"{cell:.16e}".replace(".", mark) if isinstance(cell, float) else str(cell)
        return " ".join(text.replace('"', "").split())

    for name, sheet in _with_engine(read, source.stream, "openpyxl", "the workbook").items():
        text = "\n".join("\t".join(map(written, row)) for row in sheet.to_numpy()).encode()
        if re.search(rb"(?m)(^|\t)\W?\d", text):
            as_text = replace(source, stream=io.BytesIO(text), size=len(text))
            sheets[name] = partial(read_text, as_text, "\t")
    return dict(sheets)


def _with_engine(read: Callable[..., Any], stream: Any, engine: str, kind: str) -> Any:
    with read_as(kind):
        try:
            return read(stream, engine=engine)
        except ImportError:
            raise ValueError(f"it needs {engine}; run: pip install --upgrade {engine}") from None
