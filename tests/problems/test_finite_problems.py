import dataclasses
import pickle

import cloudpickle
import numpy as np
import pandas as pd
import pytest
from problem_references import (
    adagrad_errors,
    assert_follows_adagrad,
    assert_same_curves,
    marchenko_pastur_transform,
)

import highline as hl
from highline.numerics.compression import compress
from tests.limit import limit

ADAGRAD = hl.AdaGradNorm()
METHODS = pytest.mark.parametrize("method", ["eigen", "contour"])


def wishart(d, n, dtype=float):
    rows = np.random.default_rng(0).standard_normal((n, d)).astype(dtype)
    return rows.T @ rows / dtype(n), rows


@METHODS
@pytest.mark.parametrize("n", [400, 100])
def test_a_covariance_matrix(n, method):
    covariance, _ = wishart(200, n)
    star, start = np.random.default_rng(1).standard_normal((2, 200)) / 15
    problem = hl.Problem.from_arrays(covariance, star, start, noise_std=0.3)
    statistics = {"cube": lambda x: x**3, "signed": lambda x: x - 1}
    curve = hl.predict(problem, ADAGRAD, [0, 1, 20], method=method, statistics=statistics)
    values, basis = np.linalg.eigh(covariance)
    modes = assert_follows_adagrad(
        curve, values, np.full(200, 1 / 200), ((start - star) @ basis) ** 2, 0.09
    )
    np.testing.assert_allclose(curve.squared_distance, modes.sum(axis=0), rtol=1e-8)
    for name, q in statistics.items():
        np.testing.assert_allclose(curve.statistics[name], q(values) @ modes, rtol=1e-8, atol=1e-9)
    vectors = np.array([start, star])
    np.testing.assert_allclose(curve.covariance[0], vectors @ covariance @ vectors.T, atol=1e-9)


def test_a_diagonal_may_come_as_a_vector_a_matrix_or_a_frame():
    vector, star = np.array([3, 1, 0]), [1, 2, 3]
    problems = [
        hl.Problem.from_arrays(covariance, star)
        for covariance in (vector, np.diag(vector), pd.DataFrame(np.diag(vector)), [3.0, 1.0, 0.0])
    ]
    assert all(problem == problems[0] for problem in problems)


@pytest.mark.parametrize("wrap", [np.asarray, pd.DataFrame])
def test_a_singular_float32_covariance_keeps_its_rank(wrap):
    covariance, rows = wishart(200, 50, np.float32)
    star = np.ones(200) / 14
    exact = rows.astype(float).T @ rows.astype(float) / 50
    actual, expected = (
        limit(hl.Problem.from_arrays(matrix, star), ADAGRAD, [0, 10, 1e12])
        for matrix in (wrap(covariance), exact)
    )
    assert_same_curves(actual, expected, rtol=1e-4)


def rotated(values, dtype):
    basis = np.linalg.qr(np.random.default_rng(0).standard_normal((100, 100)))[0]
    return hl.Problem.from_arrays(((basis * values) @ basis.T).astype(dtype), np.ones(100))


def test_a_crowd_of_weak_directions_is_not_taken_for_a_null_space():
    values = rotated(np.arange(1.0, 101) ** -5, np.float32).spectrum.values
    assert np.count_nonzero(values) >= np.count_nonzero(values > 1e-8) + 20


@pytest.mark.parametrize("values", [np.arange(1.0, 101) ** -3, [1] + [2e-5] * 99])
def test_half_precision_that_hides_eigenvalues_is_refused(values):
    with pytest.raises(ValueError, match=r"half precision, whose rounding hides \d+ of its 100"):
        rotated(values, np.float16)


@pytest.mark.parametrize(("rows", "decay"), [(30, 0), (500, 0), (30, 1), (500, 1)])
def test_half_precision_serves_where_each_eigenvalue_is_clear(rows, decay):
    features = np.random.default_rng(0).standard_normal((rows, 100)) / np.arange(1, 101) ** decay
    covariance = features.T @ features / rows
    found = hl.Problem.from_arrays(covariance.astype(np.float16), np.ones(100)).spectrum.values
    exact = np.linalg.eigvalsh(covariance)
    np.testing.assert_allclose(found, exact * (exact > 1e-12), rtol=0.01)


def test_float32_eigenvalues_may_be_negative_by_their_own_rounding():
    values = np.linalg.eigvalsh(wishart(200, 50, np.float32)[0])
    assert values.min() < -1e-9
    assert hl.Eigenvalues(values).values.min() == 0
    with pytest.raises(ValueError, match="if that is rounding, set it to 0"):
        hl.Eigenvalues(values.astype(float))


def test_problems_keep_their_own_copies():
    values, star = np.ones(3), np.ones(3)
    problem = hl.Problem.from_arrays(values, star)
    values[:], star[:] = 7, 7
    assert problem == hl.Problem.from_arrays([1, 1, 1], [1, 1, 1])
    with pytest.raises(dataclasses.FrozenInstanceError):
        problem.noise_std = 1


@pytest.mark.parametrize("order", [4, 12, 26])
def test_compression_keeps_polynomials(order):
    generator = np.random.default_rng(order)
    atoms, weights = 10 ** generator.uniform(-5, 0, 5000), generator.random((2, 5000))
    nodes, compressed = compress(atoms, weights, atoms.min(), 1e-3, order)
    assert len(nodes) <= 11 * order + 1  # The largest atom is kept.
    powers = np.arange(order)
    np.testing.assert_allclose(
        compressed @ nodes[:, None] ** powers, weights @ atoms[:, None] ** powers, rtol=1e-12
    )


@METHODS
def test_a_million_values_over_a_hundred_decades(method):
    distinct = np.geomspace(1e-100, 1, 400)
    values = np.random.default_rng(0).permutation(np.repeat(distinct, 2500))
    problem = hl.Problem(hl.Eigenvalues(values), delta=1.01)
    curve = hl.predict(problem, ADAGRAD, [0, 10, 300], method=method)
    masses = np.full(400, 1 / 400)
    modes = assert_follows_adagrad(curve, distinct, masses, masses * distinct**-1.01)
    np.testing.assert_allclose(curve.squared_distance, modes.sum(axis=0), rtol=1e-8)


@METHODS
def test_values_that_differ_only_by_rounding(method):
    values = 1 + 1e-14 * np.random.default_rng(0).random(1000)
    assert_same_curves(
        hl.predict(hl.Problem(hl.Eigenvalues(values)), ADAGRAD, 1e8, method=method),
        hl.predict(hl.Problem(hl.Isotropic()), ADAGRAD, 1e8, rtol=1e-9),
    )


@pytest.mark.parametrize(
    ("gamma", "method"), [(1, "eigen"), (1, "contour"), (1e-4, "contour"), (1e-12, "eigen")]
)
@pytest.mark.parametrize("index", [0, 150, 199])
def test_signal_on_one_eigenvector(index, gamma, method):
    values, star = np.geomspace(0.01, 1, 200), np.eye(200)[index]
    # With the shift, every term is positive, so the exponential keeps its relative accuracy.
    shifted = np.diag(2 - 2 * values) + gamma * np.outer(values, values) / 200
    unit = term = np.eye(200)
    for k in range(1, 30):
        term = term @ shifted / k
        unit = unit + term
    elapsed = np.array([0, 1, 16, 256])
    expected = [values @ np.linalg.matrix_power(unit / np.e**2, u) @ star / 2 for u in elapsed]
    problem = hl.Problem.from_arrays(values, star)
    curve = hl.predict(problem, hl.Constant(gamma), elapsed / gamma, method=method)
    np.testing.assert_allclose(curve.risk, expected, rtol=1e-8)


@METHODS
def test_risk_piled_on_the_smallest_eigenvalue(method):
    problem = hl.Problem(hl.PowerLaw(0.9), delta=1.3).at_dimension(10**6)
    curve = hl.predict(problem, ADAGRAD, [0, 1e12], method=method, statistics={"K²": np.square})
    cells = problem.spectrum
    modes, rate = adagrad_errors(cells.values, cells.multiplicities / 1e6, cells.error**2, curve.t)
    np.testing.assert_allclose(curve.statistics["K²"], cells.values**2 @ modes, rtol=1e-8)
    np.testing.assert_allclose(curve.learning_rate, rate, rtol=1e-8)


@METHODS
def test_a_rate_at_the_edge_of_stability_does_not_amplify_the_quadrature(method):
    problem, rule = hl.Problem(hl.PowerLaw(-0.6), delta=2.46), hl.Constant(3.25 * (1 - 5e-5))
    actual = hl.predict(problem, rule, 1e6, method=method)
    assert_same_curves(actual, limit(problem, rule, 1e6, rtol=1e-11))


@METHODS
def test_an_infinite_distance_leaves_other_statistics_finite(method):
    problem = hl.Problem(hl.PowerLaw(0.2), delta=1.3)
    statistics = {
        "one": lambda x: 1,
        "minus": lambda x: x - 1,
        "K": lambda x: x,
        "K⁸": lambda x: x**8,
    }
    curve = hl.predict(problem, ADAGRAD, [0, 5], method=method, statistics=statistics)
    assert (curve.squared_distance == np.inf).all()
    assert (curve.statistics["one"] == np.inf).all()
    assert (curve.statistics["minus"] == -np.inf).all()
    np.testing.assert_allclose(curve.statistics["K"], 2 * curve.risk)
    assert curve.statistics["K⁸"][0] == pytest.approx(0.8 / 7.5, rel=1e-8)


@METHODS
@pytest.mark.parametrize(
    ("spectrum", "q", "expected"),
    [
        (hl.MarchenkoPastur(0.25), lambda x: 1 / x, 4 / 3),
        (hl.MarchenkoPastur(0.25), np.log, 3 * np.log(4 / 3) - 1),
        (hl.MarchenkoPastur(2), lambda x: np.exp(-1e3 * x), 0.5),
        (hl.PowerLaw(0), lambda x: np.exp(-1e3 * x), 1e-3),
    ],
)
def test_statistics_that_are_steep_or_singular_near_zero(spectrum, q, expected, method):
    curve = hl.predict(hl.Problem(spectrum), ADAGRAD, [0, 1], method=method, statistics={"q": q})
    assert curve.statistics["q"][0] == pytest.approx(expected, rel=1e-8)


@pytest.mark.parametrize(
    "q", [np.abs, lambda x: 1 / (x - 1.1), lambda x: 1 / ((x - 0.5) ** 2 + 0.01)]
)
def test_a_contour_refuses_a_statistic_that_is_not_analytic(q):
    with pytest.raises(ValueError, match="not analytic"):
        hl.predict(hl.Problem(hl.PowerLaw(0.2)), ADAGRAD, 1, method="contour", statistics={"q": q})


def test_a_statistic_with_a_jump_is_refused():
    with pytest.raises(hl.SolverError, match="may not be smooth"):
        hl.predict(hl.Problem(hl.PowerLaw(0.2)), ADAGRAD, 1, statistics={"q": lambda x: x > 0.37})


SHOWN = {
    "Problem(Isotropic())": hl.Problem(hl.Isotropic()),
    "Problem(PowerLaw(beta=0.2), delta=1.3)": hl.Problem(hl.PowerLaw(0.2), delta=1.3),
    "Problem(MarchenkoPastur(ratio=2.0))": hl.Problem(hl.MarchenkoPastur(2)),
    "Problem(Eigenvalues(<100 values>))": hl.Problem(hl.Eigenvalues(np.linspace(0, 1, 100))),
    "Problem(Density(pdf=<lambda>, support=(0.0, 1.0)))": hl.Problem(
        hl.Density(lambda x: 1, (0, 1))
    ),
    "Problem(Resolvent(<lambda>, (0.0, 4.0)))": hl.Problem(
        hl.Resolvent(marchenko_pastur_transform(1), (0, 4))
    ),
    "Problem(<d = 100, eigenvalues from 1 to 1>)": hl.Problem(hl.Isotropic()).at_dimension(100),
    "Problem(<data with n = 90, d = 90>)": hl.Problem.from_data(np.eye(90), np.ones(90)),
    "Problem(<random features with v = 200, d = 90>)": hl.Problem.random_features(
        np.ones(200) / 9, np.ones(200), d=90
    ),
}


@pytest.mark.parametrize(("text", "problem"), SHOWN.items())
def test_problems_print_pickle_and_save(text, problem, tmp_path):
    assert repr(problem) == text
    curve = limit(problem, ADAGRAD, [1, 2])
    copy = pickle.loads((cloudpickle if "lambda" in text else pickle).dumps(problem))
    np.testing.assert_array_equal(limit(copy, ADAGRAD, [1, 2]).risk, curve.risk)
    curve.save(tmp_path / "curve.npz")
    loaded = hl.load(tmp_path / "curve.npz").problem
    assert repr(loaded) == text
    if "lambda" not in text:
        assert loaded == copy == problem
        np.testing.assert_array_equal(limit(loaded, ADAGRAD, [1, 2]).risk, curve.risk)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: hl.Problem(hl.Isotropic), "add parentheses"),
        (lambda: hl.Problem([1, 2]), "must be a Spectrum"),
        (lambda: hl.Problem(hl.Isotropic(), delta=-1), "delta"),
        (lambda: hl.Problem(hl.Isotropic(), noise_std=np.nan), "noise_std"),
        (lambda: hl.Problem(hl.Isotropic(), signal_scale=1e-200), "signal_scale"),
        (lambda: hl.Problem(hl.Isotropic(), overlap=1e200), "overlap"),
        (lambda: hl.PowerLaw(1), "below 1"),
        (lambda: hl.MarchenkoPastur(0), "above 0"),
        (lambda: hl.Eigenvalues([]), "not empty"),
        (lambda: hl.Eigenvalues([0, 0]), "largest eigenvalue"),
        (lambda: hl.Eigenvalues([1, -0.1]), "semidefinite"),
        (lambda: hl.Eigenvalues([1, 1e-200]), "set such values to 0"),
        (lambda: hl.Eigenvalues([1, 2], multiplicities=[1]), "2 entries"),
        (lambda: hl.Problem.from_arrays(np.ones((2, 3)), [1, 1]), "square"),
        (lambda: hl.Problem.from_arrays([[1, 0.5], [0, 1]], [1, 1]), "symmetric"),
        (lambda: hl.Problem.from_arrays([[1, 2], [2, 1]], [1, 1]), "semidefinite"),
        (lambda: hl.Problem.from_arrays(np.float16([1] * 999 + [-0.5]), [1] * 1000), "semidef"),
        (lambda: hl.Problem.from_arrays([1, 1], [1, 1, 1]), "x_star must have 2"),
        (lambda: hl.Problem.from_arrays([1, 1], [1, 1], [1, np.inf]), r"x0\[1\] is inf"),
        (lambda: hl.Problem.from_arrays([1, 1], [1e-170, 0]), "rescale"),
        (lambda: hl.Problem.from_arrays([1j, 1], [1, 1]), "real numbers"),
        (lambda: hl.Problem.from_arrays(np.broadcast_to(1.0, (10**7, 10**7)), [1]), "memory"),
        (
            lambda: dataclasses.replace(hl.Problem.from_arrays([1], [1]), delta=1),
            "cannot be chosen",
        ),
    ],
)
def test_bad_input_names_its_cause(build, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        build()
