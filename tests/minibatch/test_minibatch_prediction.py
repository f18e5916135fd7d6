"""The exact mean squared error, against known values, brute force and real runs."""

import itertools
from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from minibatch_problems import ORDERS, TIMINGS, assert_mean, parabolas, regression

from highline import minibatch as mb
from highline.base.errors import DivergenceWarning, ValidityWarning

P = parabolas()
AFFINE = [
    mb.SGD(0.2),
    mb.HeavyBall(0.3, friction=2),
    *(mb.Balanced(0.2, timing) for timing in TIMINGS),
    mb.Balanced(0.2, prefill=True),
    mb.Implicit(2),
    mb.SSA2(0.3),
]


def stationary(method, order, objective=P):
    return mb.predict(objective, method, 0, batch_size=1, order=order).stationary


def slope(kind, order, objective=P):
    return np.log2(
        stationary(kind(2e-4), order, objective) / stationary(kind(1e-4), order, objective)
    )


@pytest.mark.parametrize(
    ("kind", "order", "error", "power"),
    [
        (mb.SGD, "replacement", 1.9289e-2, 1.00),
        (mb.SGD, "reshuffled", 3.7288e-5, 2.02),
        (mb.SGD, "symmetric", 1.6217e-5, 2.00),
        (mb.HeavyBall, "replacement", 1.9144e-2, 1.00),
        (mb.HeavyBall, "reshuffled", 7.9194e-6, 3.00),
        (mb.HeavyBall, "symmetric", 2.8016e-8, 4.07),
    ],
)
def test_stationary_errors_and_their_orders(kind, order, error, power):
    assert stationary(kind(0.01), order) == pytest.approx(error, rel=3e-5)
    assert slope(kind, order) == pytest.approx(power, abs=0.005)
    runs = mb.optimise(P, kind(0.01), [800], batch_size=1, order=order, runs=500, seed=0)
    assert_mean(runs.squared_distance, error)


@pytest.mark.parametrize("kind", [mb.SGD, mb.HeavyBall])
def test_equal_curvatures_flatter_both_methods(kind):
    slopes = [slope(kind, order, parabolas(curvatures=[2.5] * 4)) for order in ORDERS[1:]]
    np.testing.assert_allclose(slopes, [1, 3, 5], atol=0.005)


def test_implicit_stationary_error():
    assert stationary(mb.Implicit(0.01), "replacement") == pytest.approx(1.8902e-2, rel=3e-5)


@pytest.mark.parametrize(
    ("timing", "rate", "edge"),
    [("rebalanced", 0.819153, 0.413), ("running", 0.828584, 0.311), ("anchored", 0.819250, 0.806)],
)
def test_balanced_rates_and_the_edge_of_stability(timing, rate, edge):
    def predict(step):
        return mb.predict(P, mb.Balanced(step, timing), 0, batch_size=1, order="cyclic")

    assert predict(0.02).rate == pytest.approx(rate, abs=5e-7)
    assert all(predict(step).stationary == 0 for step in np.linspace(0.01, edge - 0.001, 30))
    assert predict(edge).rate > 1 and predict(edge).stationary == np.inf


def test_a_rate_within_rounding_of_one_gives_no_number_that_rounding_spoils():
    with pytest.warns(ValidityWarning, match="rounding"):
        assert np.isnan(stationary(mb.SGD(1e-17), "replacement"))
    with pytest.raises(ValueError, match="rounding builds up"):
        mb.predict(mb.LeastSquares([[1], [2]], [1, 3]), mb.SGD(1e-17), [10**15], batch_size=1)


def test_random_rates_have_closed_forms():
    factors = 1 - 0.1 * np.array([1, 2, 3, 4])
    for order in ORDERS:
        exact = np.mean(factors**2) ** 2 if order == "replacement" else factors.prod()
        assert mb.predict(P, mb.SGD(0.1), 0, batch_size=1, order=order).rate == pytest.approx(exact)


@pytest.mark.parametrize("order", ORDERS[1:])
def test_the_mean_over_every_path_of_heavy_ball(order):
    objective = regression(rows=3, dimension=2)
    shuffles = list(itertools.permutations(range(3)))
    paths = {
        "replacement": itertools.product(range(3), repeat=6),
        "reshuffled": (a + b for a in shuffles for b in shuffles),
        "symmetric": (a + a[::-1] for a in shuffles),
    }
    errors = []
    for path in paths[order]:
        x, v = np.ones(2), 0
        for i in path:
            v = np.exp(-0.3) * v - 0.3 * objective.gradient(x, [i])
            x = x + 0.3 * v
        errors.append(np.sum((x - objective.minimiser) ** 2))
    exact = mb.predict(objective, mb.HeavyBall(0.3), [2], batch_size=1, order=order, x0=[1, 1])
    assert exact.squared_distance[0] == pytest.approx(np.mean(errors), rel=1e-12)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("method", AFFINE, ids=repr)
def test_predictions_match_real_runs(method, order):
    arguments = (regression(), method, [6, 2, 4])
    settings = {"batch_size": 4, "order": order, "x0": [1, -2, 0.5]}
    exact = mb.predict(*arguments, **settings).squared_distance
    if order == "cyclic":
        np.testing.assert_allclose(mb.optimise(*arguments, **settings).squared_distance[0], exact)
    else:
        assert_mean(mb.optimise(*arguments, runs=400, seed=0, **settings).squared_distance, exact)


@pytest.mark.parametrize("order", ORDERS)
def test_the_curve_ends_at_the_stationary_value(order):
    exact = mb.predict(regression(), mb.HeavyBall(0.1), 10**15, batch_size=4, order=order)
    assert exact.squared_distance[-1] == pytest.approx(exact.stationary, rel=1e-9)


def test_ssa2_approaches_the_stationary_value_of_its_limit():
    exact = mb.predict(P, mb.SSA2(0.2), [400, 800], batch_size=1, order="cyclic")
    # The gap falls as 1/epochs, so one extrapolation removes it.
    assert exact.squared_distance @ [-1, 2] == pytest.approx(exact.stationary, rel=5e-3)


def test_a_balanced_error_keeps_its_relative_accuracy():
    exact = mb.predict(P, mb.Balanced(0.02), [1000, 1001], batch_size=1)
    first, second = exact.squared_distance
    assert 0 < first < 1e-150
    assert second / first == pytest.approx(exact.rate**2)


@pytest.mark.parametrize("method", [mb.SGD(3), mb.SSA2(3)], ids=repr)
def test_predicted_divergence_is_dated_like_the_real_one(method):
    arguments, settings = (P, method, 1000), {"batch_size": 1, "order": "cyclic"}
    with pytest.warns(DivergenceWarning) as caught:
        exact = mb.predict(*arguments, **settings)
        runs = mb.optimise(*arguments, **settings)
    assert len(caught) == 2
    assert exact.diverged_at == np.ceil(runs.diverged_at[0])
    np.testing.assert_allclose(exact.squared_distance, runs.squared_distance[0])
    assert exact.stationary == np.inf and exact.rate > 1


@pytest.mark.parametrize(
    ("objective", "method", "order", "message"),
    [
        (regression(9), mb.SGD(0.1), "reshuffled", "the limit is 8 batches"),
        (regression(9), mb.SGD(0.1), "symmetric", "the limit is 8 batches"),
        (regression(4, 21), mb.HeavyBall(0.1), "replacement", "42 numbers: the limit is 40"),
        (regression(4, 401), mb.HeavyBall(0.1), "cyclic", "802 numbers"),
        (regression(2, 3, ridge=0), mb.SGD(0.1), "cyclic", "unique minimiser"),
        (P, mb.IMEXAdam(0.1), "cyclic", "IMEXAdam is not"),
        (P, mb.BCOS(0.1), "cyclic", "BCOS is not"),
    ],
)
def test_what_cannot_be_predicted_is_refused(objective, method, order, message):
    with pytest.raises(ValueError, match=message):
        mb.predict(objective, method, 2, batch_size=1, order=order)


def exact_cycle(objective, step):
    """The stationary error of cyclic SGD on single rows in one dimension, in rational numbers."""
    a, y = ([*map(Fraction, values)] for values in (objective.features[:, 0], objective.labels))
    factor, shift, h = 1, 0, Fraction(step)
    for a_i, y_i in zip(a, y, strict=True):
        factor, shift = factor * (1 - h * a_i**2), shift * (1 - h * a_i**2) + h * a_i * y_i
    return float((shift / (1 - factor) - np.dot(a, y) / np.dot(a, a)) ** 2)


@pytest.mark.parametrize("scatter", [1e-8, 1e-11, 1e-15])
def test_an_error_is_accurate_or_is_said_to_be_rounding(scatter):
    a = np.array([0.3, 0.7, 1.1])
    objective = mb.LeastSquares(a[:, None], a / 3 + scatter * np.array([1, -2, 0.5]))
    predict = partial(mb.predict, objective, mb.SGD(0.5), [9, 99], batch_size=1, order="cyclic")
    if scatter > 1e-13:
        assert predict().stationary == pytest.approx(exact_cycle(objective, 0.5), rel=1e-3, abs=0)
        return
    with pytest.warns(ValidityWarning, match="at epoch 99 and the stationary value"):
        spoilt = predict().stationary
    assert spoilt != pytest.approx(exact_cycle(objective, 0.5), rel=0.01, abs=0)


def test_the_rounding_of_large_residuals_counts_where_the_minimiser_is_zero():
    objective = mb.LeastSquares([[0.3], [0.7], [0.3], [0.7]], [0.7, 0.1, -0.7, -0.1])
    with pytest.warns(ValidityWarning, match="stationary value"):
        mb.predict(objective, mb.SGD(0.5), 0, batch_size=4, x0=[1])
        mb.predict(objective, mb.SGD(1e-7), 0, batch_size=1, order="symmetric")


def test_a_very_long_implicit_step_is_kaczmarzs_projection():
    objective, x = regression(ridge=0), np.zeros(3)
    for row, label in zip(objective.features, objective.labels, strict=True):
        x -= row * (row @ x - label) / (row @ row)
    found = mb.predict(objective, mb.Implicit(1e16), [1], batch_size=1, order="cyclic")
    assert found.squared_distance[0] == pytest.approx(np.sum((x - objective.minimiser) ** 2))
