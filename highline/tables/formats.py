"""Telling a file's format from its first bytes, and handing it to the library that reads it."""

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
from highline.tables.source import BYTES_PER_CELL, Source, quoted, read_as
from highline.tables.text import read_text

# The tables in a file by name, each read only when it is called. A lone table is named "".
Members: TypeAlias = dict[str, Callable[[], Any]]

_SAVE = "; save it as CSV, .npy or .npz"
# After any comments and empty examples: a label, and pairs index:value up to the line's end.
_LIBSVM = (
    rb"(#.*\n|[-+]?\d+ ?\n)*[-+]?\d[\d.,]*( qid:\d+)?([ \t]+\d+:[-+\d.eE]+)+( *[#\r\n]|\s?\S*\Z)"
)
# These are matched against a file's first bytes, or against the names in a zip archive.
_REFUSED = {
    rb"\Z": "empty",
    rb"\x80\x02\x8a\x0a|zip:.*/data\.pkl ": "a PyTorch file, which is never unpickled; save "
    "the tensor with np.save(path, tensor.detach().cpu().numpy())",
    rb'(?s).{4}\0{4}\{"': "in the safetensors format; convert it with "
    "np.savez(path, **safetensors.numpy.load_file(file))",
    rb"\x80[\x02-\x05]|\((lp|dp)\d+\n|cnumpy\.": "a pickle, which is never unpickled" + _SAVE,
    rb"zip:(?=.* format\.npy )(?=.* shape\.npy )": "a SciPy sparse matrix; save it with "
    "np.save(path, matrix.toarray())",
    _LIBSVM: "in LIBSVM's format; run "
    "X, y = sklearn.datasets.load_svmlight_file(file) and np.savez(path, X=X.toarray(), y=y)",
    rb'\s*\[?\s*\{\s*"': "JSON" + _SAVE,
    rb"MATLAB 7\.3": "a MATLAB 7.3 file; save it with the option -v7",
    rb"\x89HDF": "an HDF5 file" + _SAVE,
    rb"\xd0\xcf\x11\xe0": "an old Excel workbook or another Office document" + _SAVE,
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
        # Python's objects take about eight times the room of a cell's XML.
        limits.require_memory(8 * sum(e.file_size for e in archive.infolist()), "reading it")
        return _sheets(source)
    if re.match(rb"zip:.*\.npy ", start):
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        return {name: partial(_from_npz, archive, name) for name in names}
    if re.match(rb"MATLAB \d\.\d MAT-file", start):
        with read_as("the MATLAB file"):
            variables = scipy.io.whosmat(stream)
        return {name: partial(_from_mat, stream, name, shape) for name, shape, _ in variables}
    if start.startswith(b"\x93NUMPY"):
        return {"": partial(_from_npy, lambda: stream, "the array")}
    if start.startswith(b"PAR1\x15"):
        return {"": partial(_from_parquet, stream)}
    if start.startswith(b"zip:") or b"\0\0\0\0" in start:
        raise ValueError(f"the file is not text, nor in another format that can be read{_SAVE}")
    return {"": partial(read_text, source)}


def read_table(source: Source, tables: Members | None = None) -> Any:
    """The table that `source` names, or else the only one, among `tables` or all in the file.

    Columns have the header's names, or else their positions. The index is the line or the row in
    the file, and has that word for a name. In a text file or a sheet, each cell that holds a number
    is one, and the rest are text, which is "" if the cell is empty.
    """
    name, tables = source.member, members(source) if tables is None else tables
    if name is None and len(tables) == 1:
        return next(iter(tables.values()))()
    if name in tables:
        return tables[name]()
    if not any(tables):
        raise ValueError("the file holds no named array or sheet of numbers")
    cause = "choose one with FILE:NAME" if name is None else f"there is no {quoted(name)}"
    raise ValueError(f"the file holds {quoted(*tables)}; {cause}")


def _from_npz(archive: zipfile.ZipFile, name: str) -> Any:
    limits.require_memory(archive.getinfo(f"{name}.npy").file_size, "unpacking it")
    return _from_npy(partial(archive.open, f"{name}.npy"), f"the array {quoted(name)}")


def _from_npy(opener: Callable[[], Any], subject: str) -> Any:
    with read_as(subject), opener() as stream:
        array = np.lib.format.read_array(stream, allow_pickle=False)
        if stream.read(1):
            raise ValueError("it is followed by other data")
    return _from_array(array, subject)


def _from_mat(stream: Any, name: str, shape: tuple[int, ...]) -> Any:
    limits.require_memory(BYTES_PER_CELL * math.prod(shape), "reading it")
    with read_as("the MATLAB file"):
        array = scipy.io.loadmat(stream, variable_names=[name])[name]
    return _from_array(array.toarray() if hasattr(array, "toarray") else array, quoted(name))


def _from_array(array: Any, subject: str) -> Any:
    if array.dtype.kind == "c" and not array.imag.any():
        array = array.real
    if array.dtype.kind not in "biufU":
        raise ValueError(f"{subject} holds values of type {array.dtype.name}, not real numbers")
    if array.ndim > 2 or not array.size:
        raise ValueError(f"{subject} has shape {array.shape}, which is no vector or table")
    limits.require_memory(array.nbytes + BYTES_PER_CELL * array.size, "reading it")
    array = np.atleast_1d(array).astype(array.dtype.newbyteorder("="), copy=False)
    return pd.DataFrame(array, pd.RangeIndex(1, len(array) + 1, name="row"), copy=False)


def _from_parquet(stream: Any) -> Any:
    """A column of lists, such as embeddings, becomes one column for each of their entries."""
    with read_as("the Parquet file", needs="pyarrow"):
        import pyarrow.parquet

        file = pyarrow.parquet.ParquetFile(stream)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        cells = sum(g.column(i).num_values for g in groups for i in range(g.num_columns))
        limits.require_memory(size := 2 * BYTES_PER_CELL * cells, "loading it")
        # Text that repeats is stored once, so only unpacking it shows its size.
        texts = [column.path for column in file.schema if column.physical_type == "BYTE_ARRAY"]
        for batch in file.iter_batches(1024, columns=texts) if texts else ():
            limits.require_memory(size := size + 2 * batch.nbytes, "loading it")
        columns = []
        for name, column in pd.read_parquet(stream).reset_index(drop=True).items():
            if isinstance(column[0], np.ndarray) and column[0].dtype.kind in "biuf":
                if column.map(np.shape).nunique() > 1:
                    raise ValueError(f"the lists in {quoted(name)} differ in length")
                columns.append(pd.DataFrame(np.stack(column)).add_prefix(f"{name}."))
            else:
                columns.append(column.rename(str(name).strip()))
    frame = pd.concat(columns, axis=1)
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _sheets(source: Source) -> Members:
    """Each sheet with a digit in it, as text, so that titles and headers are found as in a CSV."""
    mark, sheets = "," if source.decimal == "comma" else ".", Members()

    def written(cell: object) -> str:  # With an exponent, 1.234 cannot be taken for 1234.
        text = f"{cell:.16e}".replace(".", mark) if isinstance(cell, float) else str(cell)
        return " ".join(text.replace('"', "").split())

    with read_as("the workbook", needs="openpyxl"):
        book = pd.read_excel(
            source.stream, None, header=None, dtype=object, engine="openpyxl", na_filter=False
        )
    for name, sheet in book.items():
        text = "\n".join("\t".join(map(written, row)) for row in sheet.to_numpy()).encode()
        if re.search(rb"(?m)(^|\t)\W?\d", text):
            as_file = replace(source, stream=io.BytesIO(text), size=len(text))
            sheets[name] = partial(read_text, as_file, "\t")
    return sheets
