"""Adam, RMSprop and AdaGrad: their constants, their equations and their runs."""

import dataclasses
import functools
import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import highline as hl
from highline.algorithms.updates.adam_response import adam_constants
from highline.problem import coordinates
from tests import adaptive_twins as twins
from validation.checks.general import PROBLEM_S

S = PROBLEM_S.at_dimension(1000)
TIMES = [1.0, 4.0]
_generator = np.random.default_rng(0)
VALUES = np.geomspace(0.05, 3, 60)
STAR, START = _generator.standard_normal((2, 60)) / 8
# Neighbours are correlated, and the variances differ.
DENSE = 0.7 ** np.abs(np.subtract.outer(*[np.arange(60)] * 2)) * np.sqrt(np.outer(VALUES, VALUES))
solved = functools.partial(hl.predict, method="discrete")

small_d = pytest.mark.filterwarnings("ignore::highline.ValidityWarning")


@pytest.mark.parametrize(
    ("settings", "constants"),
    [
        ((0.0, 0.0, 1), (2 / math.pi, 1)),
        ((0.9, 0.99, 1), (0.980554, 0.970655)),
        ((0.9, 0.999, 1), (0.997571, 0.996143)),
        ((0.9, 0.99, 32), (0.994197, 0.990918)),
    ],
)
def test_the_constants(settings, constants):
    assert_allclose(adam_constants(*settings), constants, rtol=0, atol=5e-7)


@small_d
@pytest.mark.parametrize(
    ("rule", "batch_size"),
    [
        (hl.Adam(gamma=0.4, eps=0), 1),
        (hl.optim.Adam(4e-4, (0.9, 0.99), eps=0), 32),
        (hl.RMSprop(gamma=0.4, eps=0), 1),
        (hl.AdaGrad(gamma=0.5, b=0.3), 1),
    ],
    ids=repr,
)
def test_problem_s(rule, batch_size):
    curve = hl.predict(S, rule, TIMES, batch_size=batch_size, method="discrete")
    runs = hl.simulate(S, rule, TIMES, batch_size=batch_size, runs=20, seed=0)
    assert_allclose(runs.excess_risk.mean(axis=0), curve.excess_risk, rtol=0.03)


@small_d
@pytest.mark.parametrize("decays", [(0.0, 0.2), (0.3, 0.0)])
def test_each_coordinate_follows_its_own_equations(decays):
    problem, steps = hl.Problem.from_arrays(VALUES, STAR, START, noise_std=0.3), [1, 2, 60, 240]
    settings = {"betas": (0.8, 0.98), "eps": 0.05}
    rule = hl.WeightDecay(hl.Adam(gamma=0.3, **settings, weight_decay=decays[1]), decays[0])
    expected = twins.adam_curve(
        *(VALUES, STAR, START, 0.3, 4, 240, 0.3 / 60),
        **settings,
        constants=adam_constants(0.8, 0.98, 4),
        decays=decays,
    )
    curve = hl.predict(problem, rule, iterations=steps, batch_size=4, method="discrete")
    assert_allclose(curve.excess_risk, expected[steps], 1e-8)


@pytest.mark.parametrize(
    "rule", [hl.Adam(gamma=0.4), hl.RMSprop(gamma=0.4), hl.AdaGrad(gamma=0.5)], ids=repr
)
def test_a_law_is_the_limit_of_its_finite_problems(rule):
    expected = hl.predict(PROBLEM_S.at_dimension(10**11), rule, TIMES, method="discrete").risk
    assert_allclose(hl.predict(PROBLEM_S, rule, TIMES).risk, expected, rtol=5e-8)


def test_the_plateau_on_a_power_law():
    c1, c2 = adam_constants(0.9, 0.999, 8)
    q = 0.4 * c2 / (2 * c1 * math.sqrt(8)) * 0.8 / 1.3  # ⟨√λ⟩ = 0.8/1.3
    problem = hl.Problem(hl.PowerLaw(0.2), delta=1.3, noise_std=0.1)
    curve = hl.predict(problem, hl.Adam(gamma=0.4, eps=0), [1e13], batch_size=8)
    assert_allclose(curve.risk, (q + math.hypot(q, 0.2)) ** 2 / 8, rtol=1e-8)


def test_the_exponents_on_power_laws():
    """A rate of t^(−a) gives 2·min(a, κ(1 − a)/(1 − κ)). AdaGrad's is κ, where κ = 2 − β − δ."""
    grid = {"beta": [0.2], "delta": [1.1, 1.5], "t_max": 1e10}
    decaying = hl.Scaled(hl.Adam(gamma=0.4, eps=0), lambda t: (1 + t) ** -0.5)
    measured = hl.phase_diagram(decaying, **grid).excess_risk_exponent
    assert_allclose(measured, [[-1, -3 / 7]], atol=0.01)
    measured = hl.phase_diagram(hl.AdaGrad(gamma=0.5), **grid).excess_risk_exponent
    assert_allclose(measured, [[-0.7, -0.3]], atol=0.01)


@small_d
def test_long_lists_and_scaling_laws_keep_their_coordinates_apart(monkeypatch):
    rule, j, t = hl.optim.Adam(1e-3), np.arange(1.0, 401), [0.0, 0.05, 0.5]

    def curve(star):
        return solved(hl.Problem.from_arrays(j**-0.3, star), rule, t, batch_size=16)

    law = hl.Problem.scaling_law(400, eigenvalue_exponent=0.3, target_exponent=0.6)
    assert_allclose(solved(law, rule, t, batch_size=16).risk, curve(j**-0.6).risk, rtol=2e-8)

    star = np.random.default_rng(1).standard_normal(400) / 20
    exact = curve(star)
    monkeypatch.setattr(coordinates, "LONGEST_LIST", 10)
    pooled = curve(star)
    assert pooled.risk[-1] != exact.risk[-1]
    assert_allclose(pooled.risk, exact.risk, rtol=5e-4)
    assert_allclose(pooled.risk[0], exact.risk[0], rtol=1e-13)
    assert_allclose(pooled.squared_distance[0], exact.squared_distance[0], rtol=1e-13)


def test_runs_on_a_dense_covariance_act_on_the_users_coordinates():
    matrix, star, start = DENSE[::10, ::10] + 0.3, 3 * STAR[:6], 3 * START[:6]
    problem = hl.Problem.from_arrays(matrix, star, start, noise_std=0.3)
    rule = hl.Adam(gamma=0.3, betas=(0.6, 0.8), eps=0.01, weight_decay=0.5)
    runs = hl.simulate(problem, rule, iterations=[12], batch_size=3, runs=800, seed=0)

    def twin(basis):
        errors = twins.final_errors(
            *(twins.adam(0.3, 0.6, 0.8, 0.01, 0.5), twins.squares, basis.T @ matrix @ basis),
            *(star @ basis, start @ basis, lambda rng, shape: 0.3 * rng.standard_normal(shape)),
            *(3, 12, 4000),
        )
        return (errors**2).sum(axis=1)

    assert twins.standard_errors_apart(runs.squared_distance, twin(np.eye(6))) < 4
    assert twins.standard_errors_apart(runs.squared_distance, twin(np.linalg.eigh(matrix)[1])) > 8


@small_d
@pytest.mark.parametrize("loss", [hl.LeastSquares(), hl.Logistic("hard")], ids=repr)
def test_a_dense_covariance_that_is_nearly_diagonal(loss):
    def curve(matrix, rule):
        problem = hl.Problem.from_arrays(matrix, STAR, START, loss=loss, noise_std=0.3)
        return solved(problem, rule, TIMES)

    # Adam changes the basis, and pools the term in 1/d.
    rule = hl.Adam(gamma=0.1, weight_decay=0.1)
    dense = curve(np.diag(VALUES) + 1e-13, rule)
    assert_allclose(dense.excess_risk, curve(VALUES, rule).excess_risk, rtol=0.04)
    assert np.isnan(dense.squared_distance).all()


@small_d
def test_on_a_rotated_covariance_adam_is_sgd_with_a_normalised_rate():
    from scipy.linalg import hadamard

    basis = hadamard(256) / 16  # So the diagonal of K is constant.
    values, star = np.repeat([0.25, 1.75], 128), np.full(256, 1 / 16)
    dense = hl.Problem.from_arrays((basis * values) @ basis.T, basis @ star, noise_std=0.5)
    curve = solved(dense, hl.RMSprop(gamma=0.2, beta=0.95), [200.0])
    c1, c2 = adam_constants(0.0, 0.95, 1)
    q = 0.2 * c2 / (2 * c1)  # m takes the place of ⟨√λ⟩.
    assert_allclose(curve.risk, (q + math.hypot(q, 1.0)) ** 2 / 8, rtol=1e-3)
    assert np.isfinite(curve.squared_distance).all()


@pytest.mark.parametrize("name", ["Adam", "RMSprop", "AdaGrad"])
def test_a_rate_in_pytorchs_units_is_pointed_to_optim(name):
    twin = name.replace("Grad", "grad")
    for call in lambda make: make(0.001), lambda make: make(lr=0.001):
        with pytest.raises(TypeError, match=rf"hl\.optim\.{twin}\(lr="):
            call(getattr(hl, name))
        assert call(getattr(hl.optim, twin)).lr == 0.001


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hl.Adam(gamma=1, betas=0.9), "two numbers"),
        (lambda: hl.optim.AdamW(betas=(0.9, 1)), "below 1"),
        (lambda: hl.predict(PROBLEM_S, hl.Momentum(hl.Adam(gamma=1)), 1), "for Momentum together"),
        (lambda: hl.predict(PROBLEM_S, hl.AdaGrad(gamma=1, b=0), 1), "b = 0"),
        (lambda: solved(S, hl.Adam(gamma=1, betas=(0.9, 0.5)), 1), "β₁² ≤ β₂"),
        (lambda: solved(hl.Problem.from_arrays(DENSE, STAR), hl.AdaGrad(gamma=1), 1), "b = 0"),
        (
            lambda: solved(hl.Problem.from_arrays(DENSE, STAR), hl.optim.Adam(weight_decay=1), 1),
            "coupled",
        ),
        (
            lambda: solved(
                hl.Problem.from_arrays(DENSE, STAR), hl.optim.Adam(), 1, statistics={"q": np.square}
            ),
            "statistics cannot be predicted",
        ),
        (
            lambda: solved(dataclasses.replace(S, noise_dof=9), hl.SignSGD(1), 1),
            "Gaussian label noise",
        ),
    ],
)
def test_what_has_no_equations_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    ("problem", "rule", "batch_size", "message"),
    [
        (dataclasses.replace(S, noise_std=0), hl.Adam(gamma=2, betas=(0.9, 0.95)), 32, "top eig"),
        (dataclasses.replace(S, noise_dof=3), hl.Adam(gamma=0.4), 1, "Gaussian; use Clipped"),
        (S, hl.RMSprop(gamma=4), 1, "warm-up"),
        (S, hl.Clipped(hl.RMSprop(gamma=0.4, beta=0.95), 1), 1, "raise β₂"),
        (hl.Problem.from_arrays(np.ones(900), np.eye(900)[0]), hl.Adam(gamma=0.1), 1, "100%"),
        (hl.Problem.from_arrays(DENSE, STAR + 1), hl.Adam(gamma=0.01, eps=9), 1, "negligible eps"),
    ],
)
def test_the_worse_regimes_warn(problem, rule, batch_size, message):
    with pytest.warns(hl.ValidityWarning, match=message):
        solved(problem, rule, 4, batch_size=batch_size)


@pytest.mark.parametrize(
    ("problem", "rule"),
    [
        (dataclasses.replace(S, noise_dof=3), hl.Clipped(hl.Adam(gamma=0.4), 1)),
        (S, hl.Scaled(hl.RMSprop(gamma=4), hl.Linear(4, warmup=1))),
    ],
)
def test_the_advice_in_the_warnings_works(problem, rule):
    with warnings.catch_warnings(record=True, action="always") as caught:
        solved(problem, rule, 4)
    assert not caught


def test_rtol_holds_through_a_burst():
    """Without noise, v decays until the steps are unstable, and then the risk leaps."""
    problem = hl.Problem.scaling_law(76, eigenvalue_exponent=0.535, target_exponent=0.696)
    rule = hl.Scaled(hl.Adam(gamma=0.735), lambda t: 1 if t < 0.491 else 0.3)
    with pytest.warns(hl.ValidityWarning):
        curve, tight = (
            solved(problem, rule, np.arange(40, 200.0), rtol=rtol) for rtol in (1e-6, 1e-10)
        )
    assert (tight.risk / np.minimum.accumulate(tight.risk)).max() > 1e10
    assert_allclose(curve.risk, tight.risk, rtol=1e-6)
