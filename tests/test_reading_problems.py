"""Files on the command line: their precision reaches the problem, and errors name them."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.io
from numpy.testing import assert_allclose, assert_array_equal

import highline as hl
from highline.cli import main, problems
from highline.cli.reading import read_spectrum

RANDOM = np.random.default_rng(0)
FACTOR = RANDOM.normal(size=(2, 8))
COVARIANCE = FACTOR.T @ FACTOR  # of rank 2, so rounding leaves negative eigenvalues
ROWS, LABELS = RANDOM.normal(size=(20, 2)) @ FACTOR, RANDOM.normal(size=20)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def problem_of(flags):
    return problems.problems_from(main.parse(["predict", *flags.split()])[1], [])[0]


def start_of(problem):
    return hl.predict(problem, hl.Constant(1e-3), [0, 1]).excess_risk[0]


@pytest.mark.parametrize("name", ["rows.npz", "rows.parquet", "mixed.parquet"])
def test_float32_features_keep_their_rank(name):
    frame = pd.DataFrame(ROWS.astype("f4")).rename(columns=str).assign(y=LABELS)
    np.savez("rows.npz", X=ROWS.astype("f4"), y=LABELS)
    frame.to_parquet("rows.parquet")
    frame.astype({"0": float}).to_parquet("mixed.parquet")
    fitted = ROWS @ np.linalg.lstsq(ROWS, LABELS)[0]
    assert_allclose(start_of(problem_of(f"--data {name} --label y")), np.mean(fitted**2) / 2, 1e-5)


@pytest.mark.parametrize(
    ("name", "rtol"),
    [
        ("single.npy", 1e-6),
        ("widened.npy", 1e-6),
        ("double.mat", 1e-12),
        ("single.csv", 1e-6),
        ("%.6f", 1e-5),
        ("%.4g", 1e-3),
        ("%.2f", 3e-2),
    ],
)
def test_a_rounded_singular_covariance_is_accepted(capsys, name, rtol):
    np.save("single.npy", COVARIANCE.astype("f4"))
    np.save("widened.npy", COVARIANCE.astype("f4").astype(float))
    scipy.io.savemat("double.mat", {"K": COVARIANCE})
    pd.DataFrame(COVARIANCE.astype("f4")).to_csv("single.csv")
    if name.startswith("%"):
        np.savetxt("k.txt", COVARIANCE, fmt=name)
        name = "k.txt"
    np.save("star.npy", np.ones(8))
    problem = problem_of(f"--spectrum {name} --x-star star.npy")
    assert_allclose(start_of(problem), COVARIANCE.sum() / 2, rtol)
    assert f"note: {name}: took negative eigenvalues" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["%.18e", "%.7g", "%.8f"])
def test_a_list_of_eigenvalues_from_float32_is_accepted(capsys, form):
    values = np.array([3.1415927, 0.7182818, -2.3456e-7], "f4")
    np.savetxt("k.txt", values, fmt=form)
    assert_allclose(problem_of("--spectrum k.txt").spectrum.values, [*values[:2], 0], 1e-6)
    assert "as 0" in capsys.readouterr().err


def test_a_diagonal_covariance_stays_diagonal():
    np.savetxt("k.txt", np.diag([2.5, 1.25, -1e-7]), fmt="%g")
    assert_array_equal(read_spectrum("k.txt"), np.diag([2.5, 1.25, 0]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1\n0.5\n-0.001\n", "eigenvalue -0.001"),
        ("1.2345678901234567\n0.5\n-1.2345678901234567e-9\n", "eigenvalue -1.23457e-09"),
        ("100 101\n101 100\n", "eigenvalue -1"),
        ("1 1.1\n1.1 1\n", "eigenvalue -0.1"),
        ("1.000001 1.0001\n1.0001 1.000001\n", "eigenvalue -9.9e-05"),
        ("1.001 1.5\n0.504 1.001\n", "symmetric"),
        ("0.0\n0.0\n", "largest eigenvalue"),
    ],
)
def test_more_than_rounding_is_refused_by_the_name_of_the_file(tmp_path, text, cause):
    (tmp_path / "k.txt").write_text(text)
    with pytest.raises(ValueError, match=f"^k.txt: .*{cause}"):
        problem_of("--spectrum k.txt")


def test_an_error_names_the_file_at_fault_and_no_other(tmp_path):
    for name, text in {"ok": "1\n2\n", "huge": "1e200\n1\n", "rows": "x,y\n1e60,1\n2,3\n"}.items():
        (tmp_path / name).write_text(text)
    for flags, start in [
        ("--spectrum ok --x-star huge", "huge: "),
        ("--spectrum ok --x-star ok --x0 huge", "huge: "),
        ("--data rows --label y", "rows: "),
        ("--spectrum ok --x-star ok --noise-std -1", "noise_std"),
        ("--drop x", "--drop has no meaning"),
    ]:
        with pytest.raises(ValueError, match=f"^{start}"):
            problem_of(flags)


def test_the_advice_about_a_column_of_text_works(tmp_path):
    (tmp_path / "rows.csv").write_text("x,y,remarks\n1,2,checked\n2,4,checked\n")
    with pytest.raises(ValueError, match=r"pass --drop 'remarks'$"):
        problem_of("--data rows.csv --label y")
    assert_allclose(start_of(problem_of("--data rows.csv --label y --drop remarks")), 5)


def test_pandas_is_imported_only_to_read_a_file():
    code = "import sys, highline.cli.main; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
