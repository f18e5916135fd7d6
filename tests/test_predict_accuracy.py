"""The solver against references that share nothing with it."""

import json
import math
from pathlib import Path

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm

import highline as hl

CASES = json.loads((Path(__file__).parent / "fixtures/reference_curves.json").read_text())
CORE = [case for case in CASES if case["group"] == "core"]


def powers_of_ten(low, high):
    return st.floats(low, high).map(lambda exponent: 10.0**exponent)


@pytest.mark.parametrize("case", CORE, ids=lambda case: f"{case['rule']}-{case['problem']}")
def test_reference_curves(case):
    curve = hl.predict(eval(case["problem"], vars(hl)), eval(case["rule"], vars(hl)), case["t"])
    assert_allclose(curve.excess_risk, case["excess_risk"], rtol=2e-8)
    assert_allclose(curve.learning_rate, case["learning_rate"], rtol=2e-8)


@pytest.mark.parametrize("gamma", [0.01, 1.0, 1.9])
@pytest.mark.parametrize("noise", [0.0, 1e-60, 0.7])
def test_constant_rate_on_the_identity(gamma, noise):
    decay = gamma * (2 - gamma)
    t = np.r_[0, np.geomspace(1e-3, 640, 60) / decay]
    distance = np.exp(-decay * t) - gamma * noise**2 / (2 - gamma) * np.expm1(-decay * t)
    curve = hl.predict(hl.Problem(hl.Isotropic(), noise_std=noise), hl.Constant(gamma), t)
    assert_allclose(curve.squared_distance, distance, rtol=1e-8)
    assert_allclose(curve.risk, (distance + noise**2) / 2, rtol=1e-8)
    assert_allclose(curve.covariance[:, 0, 1], -np.expm1(-gamma * t), atol=1e-8)


@pytest.mark.parametrize("rule", [hl.Polyak(), hl.LineSearch()])
def test_idealised_rules_on_the_noisy_identity(rule):
    # D′ = −D²/(D + 1), so t = 1/D − 1 − ln D.
    distance = np.geomspace(1, 1e-11, 50)
    t = 1 / distance - 1 - np.log(distance)
    curve = hl.predict(hl.Problem(hl.Isotropic(), noise_std=1), rule, t)
    assert_allclose(curve.excess_risk, distance / 2, rtol=1e-8)
    assert_allclose(curve.learning_rate, distance / (distance + 1), rtol=1e-8)


def test_adagrad_norm_keeps_relative_accuracy_down_to_1e_minus_280():
    # On K = I, the first integral gives S as a function of P = 1/γ, and P′ = S/(2P).
    with mpmath.workdps(320):
        limit = mpmath.findroot(lambda p: 1 - 4 * (p - 1) + 2 * mpmath.log(p), 1.4)

        def distance(gap):
            return 4 * gap + 2 * mpmath.log1p(-gap / limit)

        gaps = [mpmath.mpf(10) ** -k for k in (1, 10, 100, 279)]
        expected = [float(distance(gap)) for gap in gaps]
    with mpmath.workdps(25):

        def time_per_e_fold(log_gap):
            gap = mpmath.exp(log_gap)
            return 2 * (limit - gap) * gap / distance(gap)

        ends = [mpmath.log(limit - 1), *map(mpmath.log, gaps)]
        t = np.cumsum(
            [float(mpmath.quad(time_per_e_fold, [ends[k + 1], ends[k]])) for k in range(4)]
        )
    curve = hl.predict(hl.Problem(hl.Isotropic()), hl.AdaGradNorm(), t)
    assert_allclose(curve.squared_distance, expected, rtol=1e-8)


def risk_by_laplace_inversion(beta, delta, gamma, t):
    def moment(power, s):
        """∫ (1 − β)·λ^(power − β) / (s + 2γλ) dλ."""
        a = power - beta + 1
        return (1 - beta) / (a * s) * mpmath.hyp2f1(1, a, a + 1, -2 * gamma / s)

    def transform(s):
        return moment(1 - delta, s) / 2 / (1 - gamma**2 * moment(2, s))

    with mpmath.workdps(40):  # A tail of t^(−3) at t = 1e12 cancels 24 digits.
        beta, delta, gamma = map(mpmath.mpf, (beta, delta, gamma))
        return float(mpmath.invertlaplace(transform, t, method="talbot"))


@pytest.mark.parametrize(("beta", "delta"), [(0.2, 1.3), (-0.9, 0.0), (0.95, 1.04)])
def test_errors_follow_rtol(beta, delta):
    t = [0.37, 5.1, 730.0, 2.9e6, 1e12]
    expected = [risk_by_laplace_inversion(beta, delta, 1.2, time) for time in t]
    problem, steps = hl.Problem(hl.PowerLaw(beta), delta=delta), []
    for rtol in 10.0 ** np.arange(-4, -12, -1):
        curve = hl.predict(problem, hl.Constant(1.2), t, rtol=rtol)
        assert_allclose(curve.risk, expected, rtol=rtol)
        steps.append(curve.steps * curve.nodes)
    assert steps[0] < steps[4] < steps[-1]


@given(
    beta=st.floats(-1, 0.99),
    share=st.floats(0, 0.99),
    eta=powers_of_ten(-1.5, 1.5),
    b=powers_of_ten(-1.5, 1.5),
)
def test_first_integral_of_adagrad_norm(beta, share, eta, b):
    problem = hl.Problem(hl.PowerLaw(beta), delta=share * (1 - beta))
    curve = hl.predict(problem, hl.AdaGradNorm(eta, b), 1e12)
    mean, inverse = (1 - beta) / (2 - beta), 1 / curve.learning_rate
    gained = 1 / (1 - share) + 4 * eta * b / mean + 2 * eta**2 * np.log(inverse * eta / b)
    assert_allclose(curve.squared_distance + 4 * eta**2 / mean * inverse, gained, rtol=2e-8)


@given(
    beta=st.floats(-1, 0.99),
    share=st.floats(0, 1),
    ratio=powers_of_ten(-3, 3),
    horizon=powers_of_ten(-2, 12),
    noise=st.sampled_from([0.0, 0.5]),
    kind=st.sampled_from(["adagrad", "adagrad", "polyak", "line search"]),
)
def test_default_rtol_holds_across_the_plane(beta, share, ratio, horizon, noise, kind):
    problem = hl.Problem(hl.PowerLaw(beta), delta=share * (1.99 - beta), noise_std=noise)
    rule = {"adagrad": hl.AdaGradNorm(1, 1 / ratio), "polyak": hl.Polyak()}.get(
        kind, hl.LineSearch()
    )
    curve, tight = (hl.predict(problem, rule, horizon, rtol=rtol) for rtol in (1e-8, 1e-11))
    for name in "risk", "excess_risk", "learning_rate", "squared_distance":
        assert_allclose(getattr(curve, name), getattr(tight, name), rtol=1e-8)
    assert curve.excess_risk[0] == pytest.approx((1 - beta) / (4 - 2 * beta - 2 * problem.delta))


@given(scale=powers_of_ten(-8, 8), signal=powers_of_ten(-8, 8), noise=st.sampled_from([0.0, 0.3]))
def test_rescaling_the_covariance_and_the_signal(scale, signal, noise):
    values, t = np.geomspace(1e-3, 1, 7), np.geomspace(0.1, 1e4, 12)

    def curves(c, s):
        spectrum = hl.Eigenvalues(c * values)
        problem = hl.Problem(spectrum, signal_scale=s, noise_std=noise * s * math.sqrt(c))
        rules = hl.Constant(1 / c), hl.AdaGradNorm(s, s * c), hl.Polyak(), hl.LineSearch()
        return [hl.predict(problem, rule, t) for rule in rules]

    for scaled, plain in zip(curves(scale, signal), curves(1.0, 1.0), strict=True):
        assert_allclose(scaled.excess_risk, plain.excess_risk * scale * signal**2, rtol=2e-8)
        assert_allclose(scaled.learning_rate, plain.learning_rate / scale, rtol=2e-8)


@pytest.mark.parametrize("ratio", [1e-3, 1.0, 1e3])
def test_adagrad_norm_against_scipy(ratio):
    values, t = np.array([0.03, 0.5, 2.0]), np.geomspace(1e-6, 1e4, 30)

    def slopes(_, y):
        gamma, twice_risk = y[3] ** -0.5, values @ y[:3] / 3 + 0.04
        return np.r_[gamma * values * (gamma * twice_risk - 2 * y[:3]), values.mean() * twice_risk]

    y = solve_ivp(slopes, (0, t[-1]), [1, 1, 1, ratio**-2], "LSODA", t, rtol=1e-12, atol=1e-30).y
    problem = hl.Problem(hl.Eigenvalues(values), noise_std=0.2)
    curve = hl.predict(problem, hl.AdaGradNorm(1, 1 / ratio), t)
    assert_allclose(curve.excess_risk, values @ y[:3] / 6, rtol=1e-8)
    assert_allclose(curve.learning_rate, y[3] ** -0.5, rtol=1e-8)


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("jump", [0.3, 2.0, 17.77])
def test_a_schedule_that_jumps(jump, listed):
    values, t = np.array([1.0, 0.1]), np.array([jump / 2, jump, jump * 1.01, jump + 1, 40.0])

    def flow(gamma, duration):
        return expm(
            duration * (np.outer(values, values) * gamma**2 / 2 - np.diag(2 * gamma * values))
        )

    expected = [
        values @ flow(0.2, max(s - jump, 0)) @ flow(1.5, min(s, jump)) @ [1, 1] / 4 for s in t
    ]
    rule = hl.Schedule(lambda s: 1.5 if s < jump else 0.2, breaks=[jump] * listed)
    curve = hl.predict(hl.Problem(hl.Eigenvalues(values)), rule, t)
    assert_allclose(curve.risk, expected, rtol=1e-8)
    assert curve.learning_rate.tolist() == [1.5, 0.2, 0.2, 0.2, 0.2]


@pytest.mark.parametrize(
    ("function", "exponent"),
    [
        (lambda t: t / 4, lambda t: t**2 / 4 - t**3 / 48),
        (lambda t: 1 - t / 4, lambda t: t - t**3 / 48),
        (lambda t: math.sqrt(4 - t), lambda t: 4 * (8 - (4 - t) ** 1.5) / 3 - 4 * t + t**2 / 2),
        (math.sqrt, lambda t: 4 * t**1.5 / 3 - t**2 / 2),
        (lambda t: 0, lambda t: 0 * t),
    ],
    ids=["starts at 0", "ends at 0", "undefined past the end", "singular start", "always 0"],
)
def test_schedules_on_the_identity(function, exponent):
    curve = hl.predict(hl.Problem(hl.Isotropic()), hl.Schedule(function), 4)
    assert_allclose(curve.squared_distance, np.exp(-exponent(curve.t)), rtol=1e-8)


def test_a_warm_up_from_the_optimum_keeps_relative_accuracy():
    # With γ = t, D′ = (t² − 2t)·D + t².
    t = np.geomspace(1e-6, 1, 20)
    exponent = np.polynomial.Polynomial([0, 0, -1, 1 / 3])
    expected = [
        float(
            mpmath.quad(
                lambda s, end=end: s**2 * mpmath.exp(exponent(end) - exponent(float(s))), [0, end]
            )
        )
        for end in t
    ]
    problem = hl.Problem(hl.Isotropic(), overlap=1, noise_std=1)
    assert_allclose(
        hl.predict(problem, hl.Schedule(float), t).squared_distance, expected, rtol=1e-8
    )


def test_the_exact_expectation_follows_the_full_second_moment():
    generator = np.random.default_rng(0)
    root, star = generator.standard_normal((5, 5)) / 3, generator.standard_normal(5)
    covariance, second, expected = root @ root.T, np.outer(star, star), []
    for step in range(30):
        expected.append((np.trace(covariance @ second) + 0.25) / 2)
        h, product = 1 / (1 + step / 5) / 5, covariance @ second
        # Isserlis: E aaᵀ·S·aaᵀ = 2KSK + Tr(KS)·K.
        noise = 2 * product @ covariance + 2 * expected[-1] * covariance
        second = second - h * (product + product.T) + h**2 * noise
    problem = hl.Problem.from_arrays(covariance, star, noise_std=0.5)
    curve = hl.predict(
        problem, hl.Schedule(lambda t: 1 / (1 + t)), np.arange(30) / 5, method="exact"
    )
    assert_allclose(curve.risk, expected, rtol=1e-12)


@pytest.mark.parametrize("share", [0.63, 0.99])
@pytest.mark.parametrize("d", [None, 10**6])
def test_a_short_cooldown_after_a_long_plateau_is_not_skipped(share, d):
    """From the plateau D = ω² of γ = 1, the cooldown has γ = 1 − u/10 in the clock u = ∫γ."""
    law, horizon = hl.Problem(hl.Isotropic(), noise_std=0.5), 1e7
    rule = hl.Schedule(lambda t: np.exp(min(share * horizon - t, 0) / 10))
    problem, method = (law.at_dimension(d), "discrete") if d else (law, "auto")
    cooled = solve_ivp(
        lambda u, D: (1 - u / 10) * (D + 0.25) - 2 * D, (0, 10), [0.25], rtol=1e-11, atol=0
    )
    curve = hl.predict(problem, rule, [horizon], method=method)
    assert_allclose(curve.excess_risk, cooled.y[0, -1] / 2, rtol=1e-6)
