"""Arrays, workbooks and compressed files, and files that are in no format that can be read."""

import bz2
import gzip
import io
import lzma
import pickle
import struct
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

from highline.cli.reading import read_data, read_spectrum, read_vector

TABLE = np.arange(12.0).reshape(4, 3)


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


def zipped(entries, method=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive:
        for name, content in entries.items():
            archive.writestr(name, content)
    return stream.getvalue()


def claiming(shape):
    stream = io.BytesIO()
    header = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(stream, header)
    return stream.getvalue() + bytes(16)


@pytest.mark.parametrize("dtype", ["f8", ">f8", "f4", "c16", "i2", "u1", np.longdouble])
@pytest.mark.parametrize("shape", [(4,), (4, 1), (1, 4), (2, 2)])
def test_arrays_of_any_real_type_and_order(tmp_path, dtype, shape):
    array = np.asfortranarray(np.arange(4).reshape(shape), dtype=dtype)
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "a.npz", array)
    for name in "a.npy", "a.npz":
        values = read_spectrum(tmp_path / name)
        assert_array_equal(
            values, array.squeeze().real.astype("f4" if dtype == "f4" else float), strict=True
        )


def test_one_archive_serves_every_flag(tmp_path):
    path = tmp_path / "problem.npz"
    np.savez(path, X=TABLE, y=TABLE[:, :1], covariance=np.eye(3), notes=np.array([{}]))
    assert_array_equal(read_spectrum(f"{path}:covariance"), np.eye(3))
    features, labels = read_data(f"{path}:X", "y")
    assert_array_equal(features, TABLE)
    assert_array_equal(labels, [0, 3, 6, 9])
    assert_array_equal(read_data(f"{path}:X", "last")[1], [2, 5, 8, 11])
    for read, arguments, cause in [
        (read_vector, [path], "choose one with FILE:NAME"),
        (read_data, [path, "y"], "choose one with FILE:NAME"),
        (read_vector, [f"{path}:x0"], "holds 'X', 'y', .* there is no 'x0'"),
        (read_vector, [f"{path}:X"], "4 rows and 3 columns"),
        (read_data, [path, "z"], "holds 'X', 'y'"),
        (read_data, [f"{path}:y", "y"], "cannot be both"),
        (read_data, [f"{path}:covariance", "y"], r"must be \(n, d\), and \(n,\)"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read(*arguments)


def test_data_in_two_arrays_or_in_one(tmp_path):
    np.savez(tmp_path / "two.npz", X=TABLE[:, 1:], y=TABLE[:, 0])
    np.savez(tmp_path / "one.npz", TABLE)
    np.save(tmp_path / "one.npy", TABLE)
    for name, label in ("two.npz", "y"), ("one.npz", "first"), ("one.npy", "-3"):
        features, labels = read_data(tmp_path / name, label)
        assert_array_equal(features, TABLE[:, 1:])
        assert_array_equal(labels, TABLE[:, 0])


FRAME = pd.DataFrame({"a": [0.1, 1.234, 7], "b": [1 / 3, -2, 1e-7], "y": ["p", "q", "p"]})


def assert_frame(path):
    features, labels = read_data(path, "y")
    assert_array_equal(features, FRAME[["a", "b"]].to_numpy(), strict=True)
    assert_array_equal(labels, [-1, 1, -1])


@pytest.mark.parametrize("module", [gzip, bz2, lzma])
def test_compressed_files(tmp_path, module):
    path = tmp_path / "input"
    path.write_bytes(module.compress(FRAME.to_csv().encode()))
    assert_frame(path)
    path.write_bytes(module.compress(npy([1.5, 2])))
    assert_array_equal(read_vector(path), [1.5, 2])


def test_workbooks(tmp_path):
    path = tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame(["About this file"]).to_excel(
            book, sheet_name="Notes", header=False, index=False
        )
        pd.DataFrame(["Spring survey"]).to_excel(book, sheet_name="Data", header=False, index=False)
        FRAME.to_excel(book, sheet_name="Data", startrow=2, startcol=1)
    assert_frame(path)
    assert read_data(path, "y", decimal="comma")[0][1, 0] == 1.234
    with pd.ExcelWriter(path, mode="a") as book:
        pd.DataFrame([2.5, "#N/A", 1]).to_excel(book, sheet_name="Bad", header=False, index=False)
    assert_frame(f"{path}:Data")
    with pytest.raises(ValueError, match="holds 'Data', 'Bad'; choose one"):
        read_spectrum(path)
    with pytest.raises(ValueError, match=r"book\.xlsx, line 2"):
        read_spectrum(f"{path}:Bad")


def test_parquet(tmp_path):
    path = tmp_path / "frame.parquet"
    for frame in FRAME, FRAME.set_axis([5, 3, 9]), FRAME.reset_index().astype({"y": "category"}):
        frame.to_parquet(path)
        assert_frame(path)
    FRAME.assign(b=[1, None, 2]).astype({"b": "Int64"}).to_parquet(path)
    with pytest.raises(ValueError, match="row 2: the value of 'b'"):
        read_data(path, "y")


def test_a_parquet_column_of_embeddings_is_many_features(tmp_path):
    path, rows = tmp_path / "frame.parquet", TABLE.astype("f4")
    pd.DataFrame({"embedding": list(rows), "y": [0, 1, 1, 0]}).to_parquet(path)
    assert_array_equal(read_data(path, "y")[0], rows, strict=True)
    pd.DataFrame({"embedding": [[1.5], [2.5, 3]], "y": [0, 1]}).to_parquet(path)
    with pytest.raises(ValueError, match="the lists in 'embedding' differ in length"):
        read_data(path, "y")


@pytest.mark.parametrize("kind", ["excel", "parquet"])
def test_a_large_table_is_refused_before_it_is_loaded(tmp_path, monkeypatch, kind):
    path, cells = tmp_path / "zeros.xlsx", 5000 if kind == "excel" else 50_000
    getattr(pd.DataFrame({"a": np.zeros(cells)}), f"to_{kind}")(path)
    monkeypatch.setenv("HIGHLINE_MAX_BYTES", "1e6")
    monkeypatch.delattr(pd, f"read_{kind}")
    with pytest.raises(ValueError, match="HIGHLINE_MAX_BYTES"):
        read_vector(path)


def test_repeated_text_in_parquet_counts_at_its_full_size(tmp_path, monkeypatch):
    pd.DataFrame({"a": np.zeros(2000), "prompt": "x" * 2000}).to_parquet(tmp_path / "a.parquet")
    monkeypatch.setenv("HIGHLINE_MAX_BYTES", "1e6")
    monkeypatch.delattr(pd, "read_parquet")
    with pytest.raises(ValueError, match="HIGHLINE_MAX_BYTES"):
        read_vector(tmp_path / "a.parquet")


@pytest.mark.parametrize(("engine", "kind"), [("openpyxl", "excel"), ("pyarrow", "parquet")])
def test_a_missing_engine_is_named(tmp_path, monkeypatch, engine, kind):
    path = tmp_path / "frame.xlsx"
    getattr(FRAME, f"to_{kind}")(path)
    monkeypatch.setitem(sys.modules, engine, None)
    with pytest.raises(ValueError, match=f"frame.xlsx: .*pip install --upgrade {engine}$"):
        read_data(path, "y")


def test_matlab_files(tmp_path):
    path = tmp_path / "problem.mat"
    scipy.io.savemat(path, {"X": TABLE, "y": TABLE[:, 0]}, do_compression=True)
    features, labels = read_data(path, "y")
    assert_array_equal(features, TABLE)
    assert_array_equal(labels, TABLE[:, 0])
    assert_array_equal(read_vector(f"{path}:y"), TABLE[:, 0])


def sparse_npz():
    stream = io.BytesIO()
    scipy.sparse.save_npz(stream, scipy.sparse.csr_array(TABLE))
    return stream.getvalue()


TENSORS = b'{"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]}}'
REFUSED = {
    "Object arrays cannot be loaded": npy(np.array([1.0, None])),
    "complex128, not real": npy(np.array([1, 1 + 1e-3j])),
    "void128, not real": npy(np.zeros(2, "f8,f8")),
    "row 1: cell 1 is 'abc'": npy(np.array(["abc"])),
    "row 2: cell 1 is 'nan'": npy([1, np.nan]),
    r"shape \(0,\)": npy([]),
    r"shape \(2, 2, 2\)": npy(np.ones((2, 2, 2))),
    "cannot read the array": claiming((10**9, 10**9)),
    "cannot read the array: ": claiming((-1, -2)),
    "followed by other data": npy([1.0]) + npy([2.0]),
    "cannot read the array 'a'": zipped({"a.npy": claiming((10**4,))}),
    "'a': Object arrays": zipped({"a.npy": npy(np.array([None]))}),
    "cannot read the workbook": zipped({"[Content_Types].xml": "", "xl/workbook.xml": ""}),
    "nor in another format": zipped({"table.csv": "1.5"}),
    "old Excel workbook": b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(100),
    "is a pickle": pickle.dumps(TABLE),
    "a pickle": pickle.dumps([1.5, 2.5], protocol=0),
    "is a PyTorch file": zipped({"tensor/data.pkl": pickle.dumps(TABLE), "tensor/data/0": ""}),
    "a PyTorch file": pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2),  # before version 1.6
    "SciPy sparse matrix": sparse_npz(),
    "safetensors": struct.pack("<Q", len(TENSORS)) + TENSORS + bytes(4),
    "MATLAB 7.3": b"MATLAB 7.3 MAT-file" + bytes(200),
    "cannot read the file": gzip.compress(b"1.5\n2.5\n")[:-9],
    "not text": TABLE.tobytes(),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refused_files(tmp_path, cause):
    path = tmp_path / "input"
    path.write_bytes(REFUSED[cause])
    with pytest.raises(ValueError, match=f"input: .*{cause}.*$"):
        read_spectrum(path)


def test_a_small_archive_of_a_large_array_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "zeros.npz"
    np.savez_compressed(path, np.zeros(10**6, "u1"))
    monkeypatch.setenv("HIGHLINE_MAX_BYTES", "4e6")  # above its bytes, but below its floats
    (tmp_path / "zeros.gz").write_bytes(gzip.compress(b"0\n" * 10**7, 1))
    for name in "zeros.npz", "zeros.gz":
        with pytest.raises(ValueError, match=f"{name}.*HIGHLINE_MAX_BYTES"):
            read_vector(tmp_path / name)


def test_a_damaged_archive_gives_the_right_values_or_an_error(tmp_path):
    whole = zipped({"a.npy": npy([1.5, 2.5])})
    damaged = [whole[:end] for end in range(4, len(whole))]
    damaged += [whole[:i] + bytes([whole[i] ^ 0x41]) + whole[i + 1 :] for i in range(len(whole))]
    path, refused = tmp_path / "a.npz", []
    for content in damaged:
        path.write_bytes(content)
        try:
            assert read_vector(path).tolist() == [1.5, 2.5]
        except ValueError as error:
            refused.append(str(error))
    assert len(refused) > len(whole)
    assert all(text.startswith(str(path)) and "\n" not in text for text in refused)


def test_a_path_that_cannot_be_read(tmp_path):
    for path in tmp_path / "absent.csv", tmp_path:
        with pytest.raises(OSError, match=path.name):
            read_vector(path)
