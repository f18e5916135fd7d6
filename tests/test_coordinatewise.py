"""BCOS and signSGD: their constants, their equations, and how closely runs follow them."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad

import highline as hl
from highline.algorithms.updates.bcos_moments import MODES
from highline.algorithms.updates.bcos_response import response_constants
from validation.checks.general import PROBLEM_S, both
from validation.references import general as twin

TIMES = [1.0, 2.0, 8.0]
# c₁, c₂ and the risk on problem S, from an independent Monte Carlo that is good to 0.3%.
TABLE = [
    (hl.BCOS(0.4, "conceptual"), 1, 1, [0.3630, 0.2465, 0.1803]),
    (hl.SignSGD(0.4), 2 / math.pi, 1, [0.4618, 0.3579, 0.2263]),
    (hl.BCOS(0.4, "g"), 0.8660, 0.8227, [0.3854, 0.2639, 0.1778]),
    (hl.BCOS(0.1, "m"), 3.557, 13.80, [0.3819, 0.2613, 0.1789]),
    (hl.BCOS(0.1, "c"), 3.327, 12.51, [0.3919, 0.2696, 0.1774]),
    (hl.BCOS(0.1, "c-simple"), 3.337, 12.60, [0.3916, 0.2694, 0.1776]),
]


@pytest.mark.parametrize(("rule", "c1", "c2", "risk"), TABLE, ids=[repr(row[0]) for row in TABLE])
def test_problem_s(rule, c1, c2, risk):
    (update,) = rule._updates()
    assert_allclose(response_constants(update.mode, update.beta), (c1, c2), rtol=3e-3)
    comparison = hl.compare(*both(PROBLEM_S, rule, 400, 30, TIMES))
    assert_allclose(comparison.prediction.risk, risk, rtol=1.5e-3)
    assert comparison.deviation["risk"] < 0.03
    assert comparison.agrees

    q = rule.gamma * c2 * np.sqrt([0.25, 1.75]).mean() / (2 * c1)
    limit = (q + math.sqrt(q * q + 1)) ** 2 / 8
    assert_allclose(hl.predict(PROBLEM_S, rule, [1e9]).risk, limit, rtol=1e-8 if c2 == 1 else 1e-3)


def test_weight_decay_on_problem_s():
    comparison = hl.compare(*both(PROBLEM_S, hl.BCOS(0.4, "g", weight_decay=0.5), 400, 30, TIMES))
    assert comparison.prediction.risk[1] == pytest.approx(0.2904, abs=1e-4)
    assert comparison.deviation["risk"] < 0.03


def test_mode_c_tends_to_the_sign_of_a_gaussian_process():
    beta = 0.99999
    variance = (1 - beta) / (1 + beta)
    expected = math.sqrt(2 / math.pi / variance), math.log(2) / variance
    assert_allclose(response_constants(MODES.index("c"), beta), expected, rtol=5e-3)


@pytest.mark.parametrize(("decay", "noise"), [(0.0, 0.0), (0.0, 0.5), (0.3, 0.5)])
def test_a_power_law_against_scipy(decay, noise):
    # Gauss panels in x = √λ, where the density 0.8·λ^(−0.2) is 1.6·x^0.6.
    z, w = np.polynomial.legendre.leggauss(12)
    edges = 2.0 ** np.arange(-45, 0)[:, None]
    x, weights = (edges * (3 + z) / 2).ravel(), (edges * w / 2).ravel()
    weights *= 1.6 * x**0.6
    t = [0.5, 5.0, 100.0]
    risk, distance = twin.coordinatewise(
        0.4, 2 / math.pi, 1, decay, x * x, weights, weights * x**-0.6, 0.3, noise, t
    )
    problem = hl.Problem(hl.PowerLaw(0.2), delta=0.3, overlap=0.3, noise_std=noise)
    curve = hl.predict(problem, hl.BCOS(0.4, "g", 0.0, decay), t)
    assert_allclose(curve.risk, risk, rtol=1e-8)
    assert_allclose(curve.squared_distance, distance, rtol=1e-8)


def test_the_floor_on_a_power_law():
    q = 0.4 * math.pi / 4 * quad(lambda x: 0.8 * x**0.3, 0, 1)[0]
    curve = hl.predict(hl.Problem(hl.PowerLaw(0.2), delta=1.3), hl.SignSGD(0.4), [1e14])
    assert_allclose(curve.risk, q * q / 2, rtol=1e-8)


@pytest.mark.parametrize("decay", [0.0, 0.3])
def test_a_zero_eigenvalue_feels_only_weight_decay(decay):
    values, weights = np.array([0.0, 0.5, 2.0]), np.full(3, 1 / 3)
    problem = hl.Problem(hl.Eigenvalues(values), overlap=0.5, noise_std=0.5)
    rule = hl.BCOS(0.4, "conceptual", weight_decay=decay)
    risk, distance = twin.coordinatewise(
        0.4, 1, 1, decay, values, weights, weights, 0.5, 0.5, TIMES
    )
    curve = hl.predict(problem, rule, TIMES)
    assert_allclose(curve.risk, risk, rtol=1e-8)
    assert_allclose(curve.squared_distance, distance, rtol=1e-8)
    runs = hl.simulate(problem, rule, TIMES, d=600, runs=10, seed=0)
    assert_allclose(runs.squared_distance.mean(axis=0), distance, rtol=0.03)


def test_a_schedule_scales_the_decay_too():
    rule = hl.Scaled(hl.BCOS(0.2, "conceptual", weight_decay=0.5), lambda t: 2.0)
    plain = hl.BCOS(0.4, "conceptual", weight_decay=0.5)
    for run in hl.predict, lambda *a: hl.simulate(*a, d=40, seed=0):
        assert_allclose(run(PROBLEM_S, rule, TIMES).risk, run(PROBLEM_S, plain, TIMES).risk, 2e-8)


@pytest.mark.parametrize("run", [hl.predict, hl.simulate])
def test_a_covariance_that_is_not_diagonal_is_refused(run):
    with pytest.raises(ValueError, match=r"diagonal covariance.*depend on the basis"):
        run(hl.Problem.random_features(np.ones(8), np.ones(8), d=4), hl.SignSGD(0.1), 1)
    # Only the conceptual mode cannot even be simulated on a dense K.
    rule = hl.SignSGD(0.1) if run is hl.predict else hl.BCOS(0.1, "conceptual")
    with pytest.raises(ValueError, match="diagonal covariance"):
        options = {"method": "eigen"} if run is hl.predict else {}
        run(hl.Problem.from_arrays([[1, 0.5], [0.5, 1]], [1, 0]), rule, 1, **options)


def test_only_the_modes_with_sampled_constants_state_an_error_beyond_rtol():
    law = hl.Problem(hl.Isotropic(), noise_std=1.0)
    assert hl.predict(law, hl.BCOS(0.1, "g"), [50]).rtol == 1e-8
    # The risk ends at a floor that is nearly in proportion to c₂/c₁. From one seed to another,
    # that ratio has a deviation of about 7e-4.
    assert 2 * 7e-4 < hl.predict(law, hl.BCOS(0.02, "c"), [500]).rtol < 5 * 7e-4
