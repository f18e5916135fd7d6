import numpy as np
import pytest
from problem_references import assert_follows_adagrad, assert_same_curves, beta_atoms
from scipy.optimize import brentq

import highline as hl
from tests.limit import limit

ADAGRAD = hl.AdaGradNorm()


def power_law(v, alpha):
    j = np.arange(1.0, v + 1)
    return j**-alpha, j**-0.6


def equal_variances(v, d):
    """K is a sample covariance of v rows, and λD(0) = 1 wherever λ > 0."""
    return hl.Problem.random_features(np.full(v, d / v), np.full(v, v**0.5 / d), d=d)


@pytest.mark.parametrize("v", [200, 201, 800])
@pytest.mark.parametrize("rule", [ADAGRAD, hl.LineSearch()])
def test_equal_variances_give_marchenko_pastur(v, rule):
    twin = hl.Problem(hl.MarchenkoPastur(200 / v), delta=1, noise_std=(v / 200 - 1) ** 0.5)
    actual, expected = (
        limit(equal_variances(v, 200), rule, 1e8),
        hl.predict(twin, rule, 1e8, rtol=1e-9),
    )
    assert_same_curves(actual, expected)
    np.testing.assert_allclose(actual.risk, expected.risk, rtol=1e-8)


def test_fewer_directions_than_features():
    values, masses = beta_atoms(1.5, 1.5, 1, 9)  # λρ for Marchenko–Pastur(4)
    curve = limit(equal_variances(50, 200), ADAGRAD, [0, 1, 10])
    modes = assert_follows_adagrad(curve, values, masses / values, masses / values**2)
    np.testing.assert_allclose(curve.squared_distance, modes.sum(axis=0), rtol=1e-8)
    np.testing.assert_array_equal(curve.risk, curve.excess_risk)


def test_the_rate_outlives_the_risk():
    curve = limit(equal_variances(50, 200), hl.LineSearch(), [1e9])
    expected = hl.predict(hl.Problem(hl.MarchenkoPastur(4)), hl.LineSearch(), [1e9])
    assert curve.risk[0] == 0
    assert curve.learning_rate == pytest.approx(expected.learning_rate, rel=1e-8)


@pytest.mark.filterwarnings("ignore::highline.ValidityWarning")
@pytest.mark.parametrize(
    ("v", "d", "alpha"),
    [
        (1, 1, 1),
        (1, 5, 1),
        (5, 1, 1),
        (199, 200, 1),
        (201, 200, 1),
        (800, 200, 6),
        (100_000, 99_999, 0.5),
    ],
)
def test_the_risk_splits_into_excess_and_what_cannot_be_fit(v, d, alpha):
    c, target = power_law(v, alpha)
    problem = hl.Problem.random_features(c, target, d=d, noise_std=0.01)
    curve = limit(problem, hl.LineSearch(), 1e8)
    assert_same_curves(curve, limit(problem, hl.LineSearch(), 1e8, rtol=1e-10))
    unfit = 0.0
    if v > d:
        k = np.exp(brentq(lambda x: np.sum(c / (np.exp(-x) + c)) - d, -50, 80, xtol=1e-14))
        unfit = np.sum(c * target**2 / (1 + k * c))
    assert 2 * curve.risk[0] == pytest.approx(c @ target**2 + 1e-4, rel=1e-8)
    assert 2 * (curve.risk - curve.excess_risk)[-1] == pytest.approx(unfit + 1e-4, rel=1e-8)


def test_directions_without_variance_change_nothing():
    c, target = power_law(300, 0.5)
    padded = hl.Problem.random_features(np.r_[c, 0, 0], np.r_[target, 5, 5], d=300)
    plain = hl.Problem.random_features(c, target, d=300)
    assert_same_curves(limit(padded, ADAGRAD, 100), limit(plain, ADAGRAD, 100))


@pytest.mark.parametrize("v", [60, 120, 121, 480])
def test_runs_draw_their_own_features_and_follow_the_prediction(v):
    problem = hl.Problem.random_features(np.linspace(0.2, 1, v) * 120 / v, np.full(v, 0.1), d=120)
    runs = hl.simulate(problem, hl.Constant(0.5), [0, 1, 5], runs=30, seed=0)
    assert runs.problem == problem
    assert len(np.unique(runs.squared_distance[:, 0])) == 30
    np.testing.assert_allclose(runs.risk[:, 0], 0.36, rtol=1e-10)
    assert hl.compare(limit(problem, runs.rule, runs.t), runs).agrees


@pytest.mark.parametrize(
    ("c", "target", "d", "cause"),
    [
        ([1, 1], [1], 2, "target must have 2"),
        ([1, -1], [1, 1], 2, "semidefinite"),
        (np.eye(2), [1, 1], 2, "1-dimensional"),
        ([1, 1], [1, 1], 0, "d must be"),
    ],
)
def test_bad_input_names_its_cause(c, target, d, cause):
    with pytest.raises(ValueError, match=cause):
        hl.Problem.random_features(c, target, d=d)


def test_features_that_cannot_fit_in_memory_are_predicted_but_not_drawn():
    problem = hl.Problem.random_features(*power_law(10**6, 0.5), d=10**6)
    assert limit(problem, ADAGRAD, 1).risk[-1] > 0
    with pytest.raises(ValueError, match="HIGHLINE_MAX"):
        hl.simulate(problem, ADAGRAD, 1e-6)
