"""Clipping, normalising, the stochastic Polyak step and Armijo's search, and heavy-tailed noise."""

import dataclasses
import math
from typing import Any

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import highline as hl
from highline.methods.predict import equations_for, question_of
from highline.models.evaluation import evaluate_averages
from highline.models.preparation import prepare_loss
from highline.solver import factors, sampling_error
from highline.training import checked_training
from tests import adaptive_twins as twins
from validation.checks.general import PROBLEM_S

S = PROBLEM_S.at_dimension(1000)
HEAVY = dataclasses.replace(PROBLEM_S, noise_std=0.5 * math.sqrt(3), noise_dof=3)
TIMES = [1.0, 4.0]
CLIPPED = hl.Clipped(hl.Constant(1.0), 0.5)


@pytest.mark.parametrize(
    ("problem", "excess_risk"),
    [(PROBLEM_S, [0.23635654, 0.09346214]), (HEAVY, [0.25925311, 0.11326451])],
    ids=repr,
)
def test_clipping_on_problem_s(problem, excess_risk):
    for method in "eigen", "contour":
        curve = hl.predict(problem, CLIPPED, TIMES, method=method)
        assert_allclose(curve.excess_risk, excess_risk, rtol=0, atol=6e-9)
    runs = hl.simulate(problem, CLIPPED, TIMES, d=4000, runs=20, seed=0)
    assert_allclose(runs.excess_risk.mean(axis=0), excess_risk, rtol=0.03)


@pytest.mark.parametrize(
    ("rule", "batch_size", "rate"),
    [
        (hl.StochasticPolyak(), 1, 1.0),
        (hl.StochasticPolyak(2), 8, 2.0),
        (hl.StochasticPolyak(max_rate=0.3), 1, 0.3),
        (hl.Armijo(3), 1, 0.75),
        (hl.Armijo(100, c=0.2, shrink=0.7), 4, 100 * 0.7**8),
        (hl.Armijo(0.4), 1, 0.4),
    ],
    ids=repr,
)
def test_on_least_squares_the_sampled_rates_are_constant(rule, batch_size, rate):
    for problem in HEAVY, dataclasses.replace(PROBLEM_S, noise_std=0):
        curve, expected = (
            hl.predict(problem, each, 300, batch_size=batch_size)
            for each in (rule, hl.Constant(rate))
        )
        assert_allclose(curve.risk, expected.risk, rtol=2e-8)
        assert_allclose(curve.learning_rate, rate, rtol=1e-12)


def test_at_a_tie_armijo_takes_each_rate_half_of_the_time():
    curve = hl.predict(PROBLEM_S, hl.Armijo(4), [1e3])
    assert_allclose(curve.learning_rate, 0.75, rtol=1e-6)
    # E γ²·m/(2·E γ) takes the place of γm/2.
    assert_allclose(curve.risk, 0.125 / (1 - 0.625 / 1.5), rtol=1e-6)


@pytest.mark.parametrize("batch_size", [1, 16])
@pytest.mark.parametrize("problem", [PROBLEM_S, HEAVY], ids=["normal", "heavy"])
@pytest.mark.parametrize("rule", [CLIPPED, hl.Normalised(0.5), hl.Armijo(50)], ids=repr)
def test_trial_batches_agree_with_the_closed_forms(rule, problem, batch_size, monkeypatch):
    """They share nothing: one runs the simulator's `_factor`, and the other is a formula."""
    if problem is HEAVY and batch_size > 1:  # There is then no formula, so make the tails light.
        problem = dataclasses.replace(PROBLEM_S, noise_dof=1e9)
    plain = dataclasses.replace(problem, noise_dof=None) if batch_size > 1 else problem
    expected = hl.predict(plain, rule, TIMES, batch_size=batch_size)
    monkeypatch.setattr(factors, "ClosedForms", factors.Tabulated)
    curve = hl.predict(problem, rule, TIMES, batch_size=batch_size)
    assert_allclose(curve.excess_risk, expected.excess_risk, rtol=5e-3)
    assert_allclose(curve.learning_rate, expected.learning_rate, rtol=1e-9)


@pytest.mark.parametrize(
    ("rule", "step"),
    [
        (hl.Clipped(hl.Constant(1), 0.3), twins.clipped(1, 0.3)),
        (hl.StochasticPolyak(1, 5), twins.polyak(1, 5)),
        (hl.Armijo(7), twins.armijo(7.0, 0.5, 0.5)),
    ],
    ids=["clipped", "polyak", "armijo"],
)
def test_the_averages_on_the_logistic_loss(rule, step):
    """Against a fine grid, where x* = 2z₁, x = 0.8z₁ + 0.6z₂ and m = 1."""
    z = np.arange(-7, 7, 0.02) + 0.01
    x, weights = 0.8 * z[:, None] + 0.6 * z, np.exp(-(z[:, None] ** 2 + z**2) / 2)
    # By symmetry every label is 1. With d = 1, the twin's sample is the number 1.
    weights *= 2 * expit(2 * z[:, None]) / weights.sum()
    x = x[..., None]
    psi = step(expit(x) - 1, x, lambda move: np.logaddexp(0, move - x))[..., 0]
    curvature, pull = (weights * psi * z).sum() / 0.6, (weights * psi * z[:, None]).sum()
    expected = curvature, (0.8 * curvature - pull) / 2, (weights * psi**2).sum()

    problem = hl.Problem(hl.Isotropic(), hl.Logistic("hard"), signal_scale=2)
    question = question_of(checked_training(problem, rule, 1.0), rule)
    request = equations_for(question).request(question)
    state = 1.2**2 + 0.6**2, -1.2 * 2
    loss, _ = prepare_loss(problem.loss, 4.0, 0.0, [state], 1e-8)
    found = factors.averages_for(request, loss)(
        1.0, *state, 1.0, *evaluate_averages(loss, *state)[2:]
    )
    assert_allclose((found[0], found[0] - found[1], found[2]), expected, rtol=2e-3)  # A, C and I


def test_normalised_steps_see_a_slope_at_any_margin():
    """One sample's step is ±a by its label alone, so X drifts along X* for ever."""
    z = np.linspace(-9, 9, 2001)
    drift = 2 * np.average(expit(z) * expit(-z), weights=np.exp(-z * z / 2))  # by Stein's lemma
    problem, t = hl.Problem(hl.Isotropic(), hl.Logistic("hard")), 50.0
    distance = (100 * drift * t - 1) ** 2 + 100**2 * t
    runs = hl.simulate(problem, hl.Normalised(100), [t], d=200, runs=256, seed=0).squared_distance
    assert abs(runs.mean() - distance) < 4 * runs.std() / 16 < 0.02 * distance


def test_a_threshold_that_is_never_reached_changes_nothing():
    problem = hl.Problem(hl.Isotropic(), hl.PhaseRetrieval(), overlap=0.3, init_norm=0.5)
    for each, more in (problem, {}), (HEAVY, {"batch_size": 4}), (S, {"batch_size": 4}):
        rule = hl.Momentum(hl.AdaGradNorm(0.1), 3)
        clipped, plain = (hl.predict(each, r, TIMES, **more) for r in (hl.Clipped(rule, 1e9), rule))
        assert_allclose(clipped.risk, plain.risk, rtol=2e-8)


def _normal(generator, shape):
    return 0.5 * generator.standard_normal(shape)


def _student(generator, shape):
    return 0.5 * generator.standard_t(2.5, shape) / math.sqrt(5)


@pytest.mark.parametrize(
    ("rule", "step", "wrong", "logistic", "dof"),
    [
        (hl.Armijo(40), twins.armijo(40.0, 0.5, 0.5), twins.armijo(40.0, 0.3, 0.5), True, None),
        (hl.Armijo(9, 0.1), twins.armijo(9.0, 0.1, 0.5), twins.armijo(9.0, 0.3, 0.5), False, None),
        (hl.StochasticPolyak(1, 9), twins.polyak(1, 9), twins.polyak(0.7, 9), True, None),
        (hl.Normalised(1), twins.normalised(1), twins.normalised(0.7), False, None),
        (hl.Clipped(hl.Constant(2), 0.3), twins.clipped(2, 0.3), twins.clipped(2, 0.5), False, 2.5),
    ],
    ids=["armijo-logistic", "armijo", "polyak-logistic", "normalised", "clipped-heavy"],
)
def test_folded_batches_have_the_law_of_whole_ones(rule, step, wrong, logistic, dof):
    """At d = 14, where a batch's samples are far from being at right angles."""
    values, star = np.repeat([0.3, 2.0], 7), np.full(14, 0.4)
    start = np.append(0.5, np.zeros(13))
    loss, f = (
        (hl.Logistic("hard"), twins.hard_logistic)
        if logistic
        else (hl.LeastSquares(), twins.squares)
    )
    problem = hl.Problem.from_arrays(values, star, start, loss=loss, noise_std=0.5, noise_dof=dof)
    runs = hl.simulate(problem, rule, iterations=[25], batch_size=4, runs=1000, seed=0)

    def apart(step):
        setting = np.diag(values), star, start, _student if dof else _normal
        errors = twins.final_errors(step, f, *setting, batch_size=4, steps=25, runs=2000)
        return twins.standard_errors_apart(
            np.log(runs.squared_distance), np.log((errors**2).sum(1))
        )

    assert apart(step) < 4
    assert apart(wrong) > 6


def test_for_plain_sgd_only_the_variance_of_the_noise_matters():
    heavy = hl.Problem(hl.Isotropic(), noise_std=2, noise_dof=5).at_dimension(50)
    plain, rule = dataclasses.replace(heavy, noise_dof=None), hl.Constant(0.5)
    assert "noise_dof=5.0" in repr(heavy)
    curve = hl.predict(heavy, rule, [2.0], method="exact")
    assert curve.risk == hl.predict(plain, rule, [2.0], method="exact").risk
    risks = [hl.simulate(each, rule, [2.0], runs=600, seed=0).risk for each in (heavy, plain)]
    assert abs(risks[0].mean() - curve.risk[0]) < 4 * risks[0].std() / math.sqrt(600)
    assert risks[0].std() > 1.1 * risks[1].std()
    laws = hl.asymptotics(heavy, rule)
    assert laws.excess_risk_limit == hl.asymptotics(plain, rule).excess_risk_limit
    assert "Student-t" in laws.note


def test_a_rule_that_clips_is_pointed_to_clipped():
    class Clipping(hl.Rule):
        def rate(self, now: hl.Quantities, memory: Any) -> float:
            return min(1.0, 0.5 / math.sqrt(now.squared_gradient))

    with pytest.raises(ValueError, match="use Clipped"):
        hl.predict(PROBLEM_S, Clipping(), 1)


ROWS = hl.Problem.from_data(np.eye(3), [1, 2, 3])
SOFT = hl.Problem(hl.Isotropic(), hl.Logistic())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hl.Clipped(hl.Armijo(1), 1), "Clipped together with Armijo"),
        (lambda: hl.Clipped(hl.Constant(1), 0), "threshold"),
        (lambda: hl.Armijo(1, shrink=1), "shrink"),
        (lambda: hl.StochasticPolyak(max_rate=math.nan), "max_rate"),
        (lambda: hl.Problem(hl.Isotropic(), noise_dof=2), "above 2"),
        (lambda: dataclasses.replace(SOFT, noise_dof=3), "needs least squares"),
        (lambda: dataclasses.replace(ROWS, noise_dof=3), "noise_dof cannot be chosen"),
        (lambda: hl.predict(S, CLIPPED, 1, method="exact"), "fixed in advance"),
        (lambda: hl.predict(ROWS, CLIPPED, 1, method="discrete"), "real rows"),
        (lambda: hl.predict(SOFT, hl.StochasticPolyak(), 1), "smaller max_rate"),
    ],
)
def test_what_has_no_equations_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


STEEP = hl.Problem.scaling_law(1000, eigenvalue_exponent=1.2, target_exponent=0.3)


@pytest.mark.parametrize(
    ("problem", "rule", "batch_size", "message"),
    [
        (S, hl.Armijo(4), 1, "tie between the rates 1 and 0.5"),
        (S, CLIPPED, 500, "a batch far smaller than"),
        (STEEP, CLIPPED, 1, "samples of one length"),
    ],
)
def test_the_limit_warns_in_the_worse_regimes(problem, rule, batch_size, message):
    with pytest.warns(hl.ValidityWarning, match=message):
        hl.predict(problem, rule, 1, batch_size=batch_size, method="eigen")


def test_rounding_does_not_choose_the_sign_of_a_trial_step():
    """If a trial sample had x = 0 exactly, the last bit of X* would change the curve."""
    risks = [
        hl.predict(
            hl.Problem(
                hl.Isotropic(), hl.PhaseRetrieval(), signal_scale=size, overlap=0.4, init_norm=0.6
            ),
            hl.Normalised(0.1),
            [8],
        ).risk
        for size in (0.758, 0.758 + 1e-12, 0.758 + 2e-12)
    ]
    assert np.ptp(risks) < 2e-8 * risks[0]


def test_a_curve_from_trial_batches_states_an_error_that_covers_its_own(monkeypatch):
    law, rule = hl.Problem(hl.Isotropic(), noise_std=0.5), hl.Clipped(hl.Constant(1.0), 0.5)
    exact = hl.predict(law, rule, [1, 5, 20], batch_size=4)
    assert (exact.averages_error, exact.rtol) == (0, 1e-8)
    for module in factors, sampling_error:
        monkeypatch.setattr(module, "is_tabulated", lambda request: True)
    sampled = hl.predict(law, rule, [1, 5, 20], batch_size=4)
    error = np.abs(sampled.excess_risk / exact.excess_risk - 1).max()
    assert 1e-8 < error < sampled.averages_error == sampled.rtol < 0.05
    assert "solved to rtol" not in str(sampled)


def test_a_large_error_from_sampled_constants_gives_no_default_answer(monkeypatch):
    """The root of the risk falls linearly to near 0, which magnifies any error in its slope."""
    monkeypatch.setattr(sampling_error, "FINEST", 0)
    law, rule = hl.Problem(hl.Isotropic()), hl.BCOS(0.003)
    with pytest.raises(ValueError, match="their averages are sampled"):
        hl.predict(law, rule, 110)
    with pytest.warns(hl.ValidityWarning, match="their averages are sampled"):
        finite = hl.predict(law.at_dimension(10**6), hl.BCOS(3e-4), [1005], method="discrete")
    assert finite.averages_error > 0.05
