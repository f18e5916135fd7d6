"""Predictions for every loss and rule, against SciPy on the paper's own equations."""

import itertools
import json
import math
from pathlib import Path

import numpy as np
import pytest
from general_twins import LOSSES, RULES
from numpy.testing import assert_allclose
from scipy.integrate import quad
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import norm

import highline as hl
from validation.references import general as twin

CASES = json.loads((Path(__file__).parent / "fixtures/reference_curves.json").read_text())
VALUES, WEIGHTS = np.array([1.5, 0.7, 0.1]), np.array([0.25, 0.25, 0.5])
SPECTRUM = hl.Eigenvalues(VALUES, multiplicities=[1, 1, 2])


def problem_with(loss, overlap=0.5, init_norm=0.5, noise_std=0.0):
    start = {"overlap": overlap, "init_norm": init_norm, "noise_std": noise_std}
    return hl.Problem(SPECTRUM, loss, signal_scale=0.8, delta=0.4, **start)


def assert_matches_scipy(losses, rules, t, start=(0.5, 0.5, 0.5), **solver):
    """Return the curve, and the number of kinks that SciPy met."""
    curve = hl.predict(problem_with(losses[0], *start), rules[0], t, statistics={"q": np.cos})
    signal = 0.64 * WEIGHTS * VALUES**-0.4
    states, kinks = twin.solve(losses[1], rules[1], VALUES, WEIGHTS, signal, *start, t, **solver)
    errors = np.array([s.errors for s in states])
    # SciPy subtracts V's of order 1, which limits its absolute accuracy.
    close = {"rtol": 1e-8, "atol": 2e-12}
    assert_allclose(curve.risk, [s.risk for s in states], **close)
    assert_allclose(curve.learning_rate, [s.rate for s in states], **close)
    assert_allclose(curve.covariance, [s.covariance for s in states], **close)
    assert_allclose(curve.squared_distance, errors.sum(axis=1), **close)
    assert_allclose(curve.statistics["q"], errors @ np.cos(VALUES), **close)
    return curve, kinks


@pytest.mark.parametrize(
    "case", [c for c in CASES if c["group"] == "general"], ids=lambda c: c["rule"]
)
def test_reference_curves(case):
    curve = hl.predict(eval(case["problem"], vars(hl)), eval(case["rule"], vars(hl)), case["t"])
    rtol = max(2e-8, case["accuracy"])
    assert_allclose(curve.excess_risk, case["excess_risk"], rtol=rtol)
    assert_allclose(curve.learning_rate, case["learning_rate"], rtol=rtol)


@pytest.mark.parametrize(("loss", "rule"), list(itertools.product(LOSSES, RULES)))
def test_every_pair(loss, rule):
    noise = 0.5 * ((list(LOSSES).index(loss) + list(RULES).index(rule)) % 2)
    assert_matches_scipy(LOSSES[loss], RULES[rule], [0.3, 2.0, 12.0], (0.5, 0.5, noise))


@pytest.mark.parametrize("rule", ["polyak", "line search", "dog"])
def test_noisy_logistic_at_long_times(rule):
    assert_matches_scipy(LOSSES["soft"], RULES[rule], [1.0, 100.0, 1e5], method="LSODA")


@pytest.mark.parametrize(
    ("rule", "reference", "height", "start"),
    [
        (hl.DoG(0.1), twin.dog(0.1), 1, (0.0, 0.0, 1.0)),
        (hl.DAdaptation(0.05), twin.d_adaptation(0.05), 3, (-3.0, 0.0, 1.0)),
    ],
)
def test_a_running_maximum_through_several_kinks(rule, reference, height, start):
    def wave(t):
        return height * (1 + 0.95 * math.sin(t / 2)) * (0.5 + t / 80)

    rules, t = (hl.Scaled(rule, wave), reference._replace(factor=wave)), np.linspace(1, 80, 40)
    _, kinks = assert_matches_scipy(LOSSES["least squares"], rules, t, start)
    assert kinks >= 4


def test_the_noisy_logistic_optimum_is_a_shrunken_x_star():
    problem = hl.Problem(hl.Isotropic(), hl.Logistic(), noise_std=1)
    curve = hl.predict(problem, hl.AdaGradNorm(), [1e14])
    averages = twin.logistic()
    c = brentq(lambda c: np.dot([0, c, -1, 0], averages(c * c, c, 1, 1)), 0.5, 1)
    assert c == pytest.approx(0.838, abs=5e-4)
    assert_allclose(curve.covariance[0], [[c * c, c], [c, 1]], rtol=1e-6)
    assert_allclose(curve.risk - curve.excess_risk, averages(c * c, c, 1, 1)[0], rtol=1e-12)


def test_noiseless_logistic_far_past_underflow():
    """With K = I, the error ends up across X*, where A = E σ′ and I = E σ′²·‖X − X*‖²."""
    curvature, squared = (
        quad(lambda z, k: (expit(z) * expit(-z)) ** k * norm.pdf(z), -12, 12, args=k)[0]
        for k in (1, 2)
    )
    rate = curvature / squared
    curve = hl.predict(hl.Problem(hl.Isotropic(), hl.Logistic()), hl.Polyak(), [200, 300, 1e12])
    assert_allclose(curve.learning_rate, rate, rtol=1e-8)
    fall = np.log(curve.squared_distance[0] / curve.squared_distance[1])
    assert fall == pytest.approx(rate * curvature * 100, rel=1e-8)
    assert curve.excess_risk[-1] == 0


def test_phase_retrieval_can_converge_to_minus_x_star():
    losses, rules = LOSSES["phase retrieval"], RULES["adagrad"]
    curve, _ = assert_matches_scipy(losses, rules, [1.0, 30.0, 200.0], (-0.5, 0.5, 0.0))
    mirrored = hl.predict(problem_with(losses[0]), rules[0], curve.t)
    assert_allclose(curve.excess_risk, mirrored.excess_risk, rtol=2e-8, atol=1e-13)
    assert_allclose(
        curve.covariance[-1], curve.covariance[0, 1, 1] * np.array([[1, -1], [-1, 1]]), rtol=0.01
    )


def test_a_blow_up_is_found_where_a_rejected_step_rounds_back_up():
    start = {"signal_scale": 2.28, "overlap": 0.89, "init_norm": 0.989}
    problem = hl.Problem(hl.MarchenkoPastur(1 + 0.267), hl.PhaseRetrieval(), **start)
    rule = hl.Schedule(lambda t: 0.19 * (1 + t) ** -0.777)
    with pytest.warns(hl.DivergenceWarning):
        assert hl.predict(problem, rule, 3.49).diverged_at == pytest.approx(0.0758696862, rel=1e-8)


def test_phase_retrieval_blows_up_in_finite_time():
    # With X* = 0 and K = I, B′ = −6γB² + 15γ²B³.
    problem = hl.Problem(hl.Isotropic(), hl.PhaseRetrieval(), signal_scale=0, init_norm=1)
    with pytest.warns(hl.DivergenceWarning):
        curve = hl.predict(problem, hl.Constant(1), [0.01, 1])
    expected = quad(lambda b: 1 / (15 * b**3 - 6 * b**2), 1, np.inf, epsabs=1e-14)[0]
    assert curve.diverged_at == pytest.approx(expected, rel=1e-7)
    assert np.isfinite(curve.risk).tolist() == [True, False]


@pytest.mark.parametrize("run", [hl.predict, lambda *a: hl.simulate(*a, d=1000, seed=0)])
def test_only_unsound_pairs_are_refused_and_with_the_reason(run):
    with pytest.raises(ValueError, match=r"LineSearch.*curvature.*A = -0\.\d"):
        run(problem_with(hl.PhaseRetrieval(), 0.1, 0.1), hl.LineSearch(), 1)
    for rule in hl.Implicit(1), hl.BCOS(0.1), hl.Scaled(hl.SignSGD(0.1), math.exp):
        with pytest.raises(ValueError, match="least squares only: "):
            run(problem_with(hl.Logistic()), rule, 1)


def test_a_law_that_starts_on_the_saddle_of_phase_retrieval_warns():
    with pytest.warns(hl.ValidityWarning, match="B₁₂ = 0"):
        hl.predict(problem_with(hl.PhaseRetrieval(), overlap=0), hl.Constant(0.1), 0.1)


def test_the_contour_agrees_with_the_density_on_a_logistic_problem():
    problem = hl.Problem(hl.MarchenkoPastur(2), hl.Logistic(), noise_std=0.3)
    eigen, contour = (hl.predict(problem, hl.DoG(), 1e4, method=m) for m in ("eigen", "contour"))
    assert_allclose(contour.excess_risk, eigen.excess_risk, rtol=2e-8)
    assert_allclose(contour.squared_distance, eigen.squared_distance, rtol=2e-8)


def test_the_implicit_step():
    problem = hl.Problem(hl.Eigenvalues([0.25, 1.75]), noise_std=0.5)
    curve = hl.predict(problem, hl.Implicit(4), [1, 2, 8])
    assert_allclose(curve.risk, [0.3255, 0.2621, 0.2134], atol=5e-5)
    assert_allclose(curve.learning_rate, 0.8)
    assert hl.predict(problem, hl.Implicit(1e12), 100).diverged_at is None


@pytest.mark.parametrize(
    "rule", [hl.RMSpropNorm(), *(rule for rule, _ in RULES.values())], ids=repr
)
@pytest.mark.parametrize("loss", ["least squares", "soft", "phase retrieval"])
def test_a_start_at_a_noiseless_optimum_stays_there(loss, rule):
    problem = problem_with(LOSSES[loss][0], overlap=1, init_norm=0)
    end = 1e9 if rule._core() is rule else 10
    for result in (
        hl.predict(problem, rule, [1, end]),
        hl.simulate(problem, rule, [1, min(end, 800)], d=8, seed=0),
    ):
        assert not result.squared_distance.any()
        assert np.isfinite(result.learning_rate).all()
