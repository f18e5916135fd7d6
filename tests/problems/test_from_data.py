import numpy as np
import pandas as pd
import pytest
from problem_references import assert_same_curves
from scipy import sparse
from sklearn.datasets import load_digits

import highline as hl
from tests.limit import limit

ADAGRAD = hl.AdaGradNorm()


def gaussian(n, d):
    generator = np.random.default_rng(0)
    rows = generator.standard_normal((n, d))
    return rows, rows @ generator.standard_normal(d) / d**0.5 + 0.5 * generator.standard_normal(n)


def awkward_tables():
    rows, labels = gaussian(300, 40)
    yield "tall", rows, labels
    yield "wide", rows[:20], labels[:20]
    yield "square", rows[:40], labels[:40]
    yield "one row", rows[:1], labels[:1]
    yield "one column", rows[:, :1], labels
    yield "repeated rows", np.tile(rows[:10], (3, 1)), labels[:30]
    yield "dependent", np.c_[rows, rows[:, :5] @ rows[:5, :5]], labels
    yield "constant", np.c_[rows, np.ones((300, 2)), np.zeros(300)], labels
    yield "mixed units", rows * np.geomspace(1e-9, 1, 40), labels
    yield "nearly dependent", np.c_[rows[:, 1:], rows[:, 1] + 1e-8 * rows[:, 0]], labels


@pytest.mark.parametrize(
    ("rows", "labels"), [pytest.param(*table, id=name) for name, *table in awkward_tables()]
)
def test_the_problem_is_the_least_norm_fit(rows, labels):
    start = np.full(rows.shape[1], 0.1)
    star = np.linalg.lstsq(rows, labels, rcond=1e-12)[0]
    problem = hl.Problem.from_data(rows, labels, start)
    assert problem.noise_std**2 == pytest.approx(np.mean((rows @ star - labels) ** 2), 1e-7, 1e-20)
    curve = hl.predict(problem, hl.Constant(1e-3), [0], statistics={"K²": np.square})
    assert curve.risk[0] == pytest.approx(np.mean((rows @ start - labels) ** 2) / 2, rel=1e-7)
    assert curve.squared_distance[0] == pytest.approx(np.sum((start - star) ** 2), rel=1e-5)
    gradient = rows.T @ (rows @ start - labels) / len(rows)
    assert curve.statistics["K²"][0] == pytest.approx(gradient @ gradient, rel=1e-7)


@pytest.mark.parametrize(
    ("rows", "labels"), [pytest.param(*table, id=name) for name, *table in awkward_tables()]
)
def test_the_first_step_is_along_one_of_the_real_rows(rows, labels):
    (n, d), start = rows.shape, np.full(rows.shape[1], 0.1)
    problem = hl.Problem.from_data(rows, labels, start)
    runs = hl.simulate(problem, hl.Constant(0.7), [1 / d], runs=40, seed=0)
    moved = start - 0.7 / d * (rows @ start - labels)[:, None] * rows
    possible = np.mean((moved @ rows.T - labels) ** 2, axis=1) / 2
    assert np.abs(runs.risk / possible - 1).min(axis=1).max() < 1e-7
    assert len(np.unique(runs.risk)) >= min(n, 40) / 3


def test_runs_have_the_mean_of_sgd_on_the_rows():
    rows, labels = gaussian(6, 3)
    rows[0] *= 3
    # X ← X − (γ/d)·a·(a·X − y) is linear in (X, −1), so its second moments follow exactly.
    extended = np.c_[rows, labels]
    maps = np.eye(4) - 0.1 * np.c_[rows, np.zeros(6)][:, :, None] * extended[:, None, :]
    moments = np.diag([0.0, 0, 0, 1])
    for _ in range(12):
        moments = np.mean(maps @ moments @ maps.transpose(0, 2, 1), axis=0)
    expected = np.trace(extended @ moments @ extended.T) / 12
    runs = hl.simulate(hl.Problem.from_data(rows, labels), hl.Constant(0.3), [4], runs=2000, seed=0)
    assert abs(runs.risk.mean() - expected) < 4 * runs.risk.std() / 2000**0.5


@pytest.mark.parametrize("n", [1200, 150])
def test_gaussian_rows_follow_the_prediction(n):
    problem = hl.Problem.from_data(*gaussian(n, 300))
    runs = hl.simulate(problem, ADAGRAD, np.arange(11) * n / 300, runs=100, seed=0)
    curve = hl.predict(problem, ADAGRAD, runs.t)
    np.testing.assert_allclose(runs.risk.mean(axis=0), curve.risk, rtol=0.05)


def test_compare_says_when_the_rows_are_far_from_gaussian():
    rows, labels = gaussian(1200, 300)
    sizes = np.where(np.arange(1200) < 120, 2.5, 0.6)
    problem = hl.Problem.from_data(sizes[:, None] * rows, sizes * labels)
    runs = hl.simulate(problem, hl.Constant(0.25), [0, 5, 20], runs=30, seed=0)
    comparison = hl.compare(limit(problem, runs.rule, runs.t), runs)
    assert not comparison.agrees
    assert "treats the rows as Gaussian" in str(comparison)


def test_digits_with_their_constant_pixels():
    pixels, digit = load_digits(return_X_y=True)
    problem = hl.Problem.from_data(pixels / 16, digit)
    assert np.count_nonzero(problem.spectrum.values) == np.linalg.matrix_rank(pixels) == 61
    runs = hl.simulate(problem, hl.AdaGradNorm(eta=0.2), [0, 100], runs=20, seed=0)
    curve = hl.predict(problem, runs.rule, runs.t)
    np.testing.assert_allclose(runs.risk.mean(axis=0), curve.risk, rtol=0.05)


@pytest.mark.parametrize("n", [300, 30])
def test_float32_rounding_is_not_a_direction(n, tmp_path):
    rows, labels = gaussian(n, 10)
    rows = rows @ np.random.default_rng(1).standard_normal((10, 100)) / 10
    single = hl.Problem.from_data(rows.astype(np.float32), labels)
    assert np.count_nonzero(single.spectrum.values) == 10
    curves = [
        hl.predict(p, hl.Constant(0.1), 100) for p in (single, hl.Problem.from_data(rows, labels))
    ]
    assert_same_curves(*curves, rtol=1e-5)
    runs = hl.simulate(single, ADAGRAD, [1], seed=0)
    runs.save(tmp_path / "runs.npz")
    again = hl.simulate(hl.load(tmp_path / "runs.npz").problem, ADAGRAD, [1], seed=0)
    np.testing.assert_allclose(again.squared_distance, runs.squared_distance)


def test_weak_directions_of_half_precision_features_are_real():
    rows, labels = gaussian(300, 40)
    half = (10 + rows / np.arange(1, 41)).astype(np.float16)
    star = np.linalg.lstsq(half.astype(float), labels)[0]
    problem = hl.Problem.from_data(half, labels)
    assert problem.noise_std**2 == pytest.approx(np.mean((half @ star - labels) ** 2))


def test_numbered_classes_are_said_to_be_fitted_as_numbers():
    rows, counts = gaussian(30, 2)[0], np.arange(30)
    curve = hl.predict(hl.Problem.from_data(rows, 1 + counts % 4), hl.Constant(0.01), [0])
    assert "labels 1 to 4 fitted as numbers" in str(curve)
    for labels in counts % 2, counts, counts % 4 * 10, counts % 5 / 2, np.eye(3)[counts % 3]:
        assert "as numbers" not in repr(hl.Problem.from_data(rows, labels))


def test_a_small_float32_column_is_a_direction():
    rows, labels = gaussian(300, 10)
    rows[:, 0] *= 1e-8
    assert hl.Problem.from_data(rows.astype(np.float32), labels).spectrum.values.all()


def test_an_exact_fit_has_no_noise_and_converges_below_rounding():
    rows, _ = gaussian(200, 50)
    problem = hl.Problem.from_data(rows, rows @ np.ones(50) / 7)
    assert problem.noise_std == 0
    assert 0 < hl.simulate(problem, hl.Constant(1), [300], seed=0).risk[0, 0] < 1e-45


def test_frames_of_mixed_types():
    frame = pd.DataFrame(
        {
            "float": [0.5, 1.5, -1.0, 2.0],
            "flag": [True, False, True, True],
            "nullable": pd.array([1, 2, 3, 5], dtype="Int64"),
            "category": pd.Categorical([0, 1, 1, 0]),
        },
        index=list("wxyz"),
    )
    labels = pd.Series([1, 0, 0, 1], index=frame.index, name="label")
    expected = hl.Problem.from_data(frame.astype(float).to_numpy(), [1, 0, 0, 1])
    assert hl.Problem.from_data(frame, labels) == expected
    assert hl.Problem.from_data(frame, labels.to_frame()) == expected


@pytest.mark.parametrize(
    ("features", "labels", "cause"),
    [
        (pd.DataFrame({"a": [1, 2], "b": [1, None]}), [1, 2], "column 'b', at row 1"),
        (pd.DataFrame({"a": [1, 2], "b": ["1", "x"]}), [1, 2], "column 'b' of features"),
        (pd.DataFrame({"a": pd.to_datetime(["2020", "2021"])}), [1, 2], "column 'a' of features"),
        (pd.DataFrame({"a": [1, 2]}), pd.Series([1, 2], index=[1, 0]), "different orders"),
        (np.eye(2), pd.Series(["cat", "dog"]), "(?s)labels must be an array of real.*get_dummies"),
        ([[1, np.nan], [0, 1]], [1, 2], r"features\[0, 1\] is nan"),
        (np.eye(2), [1, 2, 3], "labels must have 2"),
        ([1, 2], [1, 2], "2-dimensional"),
        (np.zeros((3, 2)), [1, 2, 3], "largest eigenvalue"),
        (1e200 * np.eye(2), [1, 2], "features must be far below"),
        (np.eye(2), [1e200, 1], "rescale"),
        (sparse.eye(2), [1, 2], "toarray"),
        (np.broadcast_to(1.0, (10**9, 10**4)), [1], "memory"),
    ],
)
def test_bad_input_names_its_cause(features, labels, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        hl.Problem.from_data(features, labels)


FRAME, CLASSES = pd.DataFrame({"a": [1, 2, 0], "b": [0, 1, 1]}), pd.get_dummies(list("xyz"))


def test_several_outputs_and_test_rows_from_frames():
    start, arrays = np.arange(6.0).reshape(3, 2), (FRAME.to_numpy(), np.eye(3))
    expected = hl.Problem.from_data(*arrays, start, test=(arrays[0][1:], arrays[1][1:]))
    assert hl.Problem.from_data(FRAME, CLASSES, start.T, test=[FRAME[1:], CLASSES[1:]]) == expected
    assert "n = 3, d = 2, 3 outputs, 2 test rows" in repr(expected)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"test": FRAME}, r"a pair \(features, labels\)"),
        ({"test": (np.eye(3), CLASSES)}, "test features must have 2 columns, .* but have 3"),
        ({"test": (FRAME, [0, 1, 2])}, "test labels must have 3 columns, .* but have 1"),
        ({"test": (FRAME, CLASSES[:2])}, "test labels must have 3 entries"),
        ({"test": (FRAME[["b", "a"]], CLASSES)}, "column 0 is 'b' in place of 'a'"),
        ({"test": (FRAME, pd.get_dummies(list("xyw")))}, "column 0 is 'w' in place of 'x'"),
        ({"test": (FRAME.replace(2, np.nan), CLASSES)}, "test features has a missing .* row 1"),
        ({"test": (FRAME, np.full((3, 3), np.nan))}, r"test labels\[0, 0\] is nan"),
        ({"test": (FRAME, CLASSES[::-1])}, "test features and labels .* different orders"),
        ({"x0": [0, 0]}, r"x0 must have shape \(3, 2\)"),
    ],
)
def test_bad_test_rows_and_starts_name_their_cause(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        hl.Problem.from_data(FRAME, CLASSES, **options)
