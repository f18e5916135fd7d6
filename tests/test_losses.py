"""Gaussian averages, of the built-in losses and of a user's."""

import math

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from user_losses import Huber, Logit, Power, Squares

import highline as hl
from highline.models.compilation import _is_additive
from highline.numerics.kinks import find_kinks
from validation.references import general as twin

SPECTRUM = hl.Eigenvalues([1.5, 0.5])


def moments(b11, b12, b22, noise=0.0):
    return hl.Moments(b11, b12, b22, b11 - 2 * b12 + b22, b12 - b22, noise)


def normal_mean(g, deviation, centre=0.0):
    """E g(x), with cuts at the scales of both the sigmoid and the Gaussian."""
    low, high = centre - 9 * deviation, centre + 9 * deviation
    cuts = sorted({*np.linspace(low, high, 7), *np.clip([-30, -8, 0, 8, 30], low, high)})
    return mpmath.fp.quad(
        lambda x: g(x) * math.exp(-(((x - centre) / deviation) ** 2) / 2), cuts
    ) / (deviation * math.sqrt(2 * math.pi))


def sigmoid(x):
    return (1 + math.tanh(x / 2)) / 2


@pytest.mark.parametrize(("norm", "noise"), [(0.01, 0.0), (1.0, 0.5), (5.0, 0.0), (30.0, 0.0)])
def test_logistic_averages_against_mpmath(norm, noise):
    along, across = 0.7, 0.9 * norm  # x = along·x* + across·z
    b22 = norm**2
    b11, b12, wide = along**2 * b22 + across**2, along * b22, math.sqrt(b22 + noise**2)
    slope = b12 / wide**2  # of x on the label's logit y
    spread = math.sqrt(b11 - slope * b12)

    softplus = normal_mean(lambda x: np.logaddexp(0, x), math.sqrt(b11))
    expected = (
        softplus - normal_mean(lambda y: slope * y * sigmoid(y), wide),
        normal_mean(lambda x: sigmoid(x) * sigmoid(-x), math.sqrt(b11)),
        normal_mean(lambda y: sigmoid(y) * sigmoid(-y), wide),
        # (σ(x) − σ(y))², by the symmetry of x and y about 0.
        gap(
            lambda y, label: normal_mean(lambda x: (sigmoid(x) - label) ** 2, spread, slope * y),
            wide,
        ),
    )
    law = moments(b11, b12, b22, noise**2)
    assert_allclose(hl.Logistic().averages(law), expected, rtol=1e-11)
    assert hl.Logistic("hard").averages(law)[3] == pytest.approx(sum(expected[2:]), rel=1e-11)


def gap(inner, deviation):
    """E inner(y, σ(y)) for an even integrand, by Gauss–Legendre, as nested mpmath is slow."""
    z, w = np.polynomial.legendre.leggauss(14)
    edges = np.unique(
        np.r_[np.linspace(0, 8.5 * deviation, 5), np.minimum([3, 8, 18, 36], 8.5 * deviation)]
    )
    y = (edges[:-1, None] + np.diff(edges)[:, None] * (1 + z) / 2).ravel()
    weights = (np.diff(edges)[:, None] * w).ravel() * np.exp(-((y / deviation) ** 2) / 2)
    return (
        weights @ [inner(v, sigmoid(v)) for v in y.tolist()] / (deviation * math.sqrt(2 * math.pi))
    )


@pytest.mark.parametrize("labels", ["soft", "hard"])
@pytest.mark.parametrize(("x", "logit"), [(60, 50), (-60, -50), (50, 60), (2, -1), (1, 1 + 1e-9)])
def test_a_logistic_sample_keeps_its_digits(labels, x, logit):
    with mpmath.workdps(60):
        label = mpmath.sigmoid(logit) if labels == "soft" else int(logit > 0)
        exact = mpmath.log1p(mpmath.exp(x)) - x * label, mpmath.sigmoid(x) - label
    loss, sample = hl.Logistic(labels), hl.Sample(x, logit, x - logit, 0.0, 0.5)
    assert_allclose([loss.value(sample), loss.derivative(sample)], np.array(exact, float), 1e-13)


def test_phase_retrieval_averages_are_the_expanded_polynomials():
    for law in (1.3, 0.4, 0.8, 0.3), (0.2, -0.3, 2.0, 0.0):
        assert_allclose(hl.PhaseRetrieval().averages(moments(*law)), twin.phase_retrieval(*law))


@pytest.mark.parametrize("rule", [hl.AdaGradNorm(), hl.Polyak(), hl.LineSearch()], ids=repr)
@pytest.mark.parametrize(
    ("mine", "built_in", "settings"),
    [
        (Squares(), hl.LeastSquares(), {}),
        (Power(2), hl.LeastSquares(), {"noise_std": 0.5}),
        (Logit(), hl.Logistic(), {}),
        (Logit(), hl.Logistic(), {"signal_scale": 0.01, "noise_std": 0.3}),
        (Logit(), hl.Logistic(), {"signal_scale": 0.0, "init_norm": 0.1}),
    ],
    ids=repr,
)
def test_a_users_loss_reproduces_the_built_in_one(mine, built_in, settings, rule):
    t = [0, 0.1, 1, 10, 100, 1e3, 1e5]
    ours, theirs = (
        hl.predict(hl.Problem(SPECTRUM, x, **settings), rule, t) for x in (mine, built_in)
    )
    assert_allclose(ours.risk, theirs.risk, rtol=1e-7)
    assert_allclose(ours.excess_risk, theirs.excess_risk, rtol=1e-7, atol=1e-13)
    assert_allclose(ours.learning_rate, theirs.learning_rate, rtol=1e-7)
    assert_allclose(ours.squared_distance, theirs.squared_distance, rtol=1e-7)


def test_a_users_loss_gives_the_same_run():
    ours, theirs = (
        hl.simulate(hl.Problem(SPECTRUM, loss, noise_std=0.3), hl.DoG(0.3), [0, 2, 9], d=50, seed=0)
        for loss in (Logit(), hl.Logistic())
    )
    assert_allclose(ours.squared_distance, theirs.squared_distance, rtol=1e-12)
    assert_allclose(ours.excess_risk, theirs.excess_risk, rtol=1e-5)


@pytest.mark.parametrize(
    ("loss", "averages"),
    [(Huber(1e-3), twin.huber(1e-3)), (Power(1), twin.power(1)), (Power(1.5), twin.power(1.5))],
)
@pytest.mark.parametrize("noise", [0.0, 0.5])
def test_corners_and_fractional_powers_meet_the_default_rtol(loss, averages, noise):
    one, t = np.ones(1), [1.0, 10.0, 50.0]
    states, _ = twin.solve(averages, twin.adagrad(0.5), one, one, one, 0, 0, noise, t)
    curve = hl.predict(hl.Problem(hl.Isotropic(), loss, noise_std=noise), hl.AdaGradNorm(0.5), t)
    assert_allclose(curve.risk, [s.risk for s in states], rtol=1e-8)
    assert_allclose(curve.learning_rate, [s.rate for s in states], rtol=1e-8)


@pytest.mark.parametrize(
    ("function", "kinks"),
    [
        (lambda x: np.clip(x, -1, 2), [-1, 2]),
        (lambda x: np.clip(x, -1e-6, 1e5), [-1e-6, 1e5]),
        (np.sign, [0]),
        (lambda x: np.sign(x) * (np.abs(x) > 0.125), [-0.125, 0.125]),
        (np.tanh, []),
        (lambda x: x**3, []),
        (lambda x: np.random.default_rng(0).random(len(x)), []),
    ],
)
def test_kinks_are_found(function, kinks):
    assert_allclose(find_kinks(function), kinks, rtol=1e-6)  # An average's error is its square.


class Dip(hl.Loss):
    """Welsch's loss, on a parabola."""

    width: float
    floor: float

    def value(self, sample):
        error = sample.residual - sample.noise
        return self.floor * error**2 / 2 - math.exp(-((error / self.width) ** 2) / 2)

    def derivative(self, sample):
        error = sample.residual - sample.noise
        return error * (self.floor + math.exp(-((error / self.width) ** 2) / 2) / self.width**2)


@pytest.mark.parametrize("floor", [0, 1])
@pytest.mark.parametrize("width", [1e-2, 1e-5])
def test_a_narrow_loss_is_resolved(width, floor):
    curve = hl.predict(hl.Problem(hl.Isotropic(), Dip(width, floor)), hl.Constant(1), [0])
    assert curve.risk[0] == pytest.approx(floor / 2 - width / math.hypot(width, 1), rel=1e-8)


def test_a_loss_may_treat_the_tails_of_the_noise_apart():
    class Outliers(hl.Loss):
        def value(self, sample):
            return self.derivative(sample) ** 2 / 2

        def derivative(self, sample):
            return sample.residual - min(max(sample.noise, -2.5), 2.5)

    assert _is_additive(Huber(), 1.0)
    assert not _is_additive(Outliers(), 1.0)


def test_a_kink_across_both_outputs_is_refused_with_the_rtol_that_works():
    class Hinge(hl.Loss):
        def value(self, sample):
            return max(0.0, -sample.x * np.sign(sample.x_star))

        def derivative(self, sample):
            return -np.sign(sample.x_star) * (sample.x * sample.x_star < 0)

    problem = hl.Problem(SPECTRUM, Hinge(), init_norm=1)
    with pytest.raises(hl.SolverError, match=r"Hinge.*kink; use rtol ≥ \d"):
        hl.predict(problem, hl.Constant(0.1), 1)


def test_a_flat_loss_stops_where_its_averages_underflow():
    with pytest.raises(hl.SolverError) as caught:
        hl.predict(hl.Problem(SPECTRUM, Power(4)), hl.Polyak(), 1e4)
    assert caught.value.time > 100


def test_a_loss_with_its_own_averages_and_labels():
    class Flipped(hl.Loss):
        """Least squares, where the label's sign is flipped at random."""

        chance: float = 0.1

        def label(self, sample):
            return -sample.x_star if sample.uniform < self.chance else sample.x_star

        def value(self, sample):
            return (sample.x - self.label(sample)) ** 2 / 2

        def derivative(self, sample):
            return sample.x - self.label(sample)

        def averages(self, moments):
            coupling = 1 - 2 * self.chance
            total = moments.b11 - 2 * coupling * moments.b12 + moments.b22
            return total / 2, 1, coupling, total

    runs = hl.simulate(
        hl.Problem(SPECTRUM, Flipped()), hl.AdaGradNorm(), 5, d=2000, runs=10, seed=0
    )
    curve = hl.predict(runs.problem, runs.rule, runs.t)
    assert hl.compare(curve, runs).agrees
    assert_allclose(curve.risk - curve.excess_risk, (1 - 0.8**2) / 2)


def test_faults_in_a_loss_are_named():
    class Half(hl.Loss):
        def value(self, sample):
            return sample.residual**2

    class Wrong(Half):
        def derivative(self, sample):
            return sample.residual

    class Drawn(Half):
        def derivative(self, sample):
            return sample.uniform

    class Inherited(hl.Logistic):
        def derivative(self, sample):
            return 2 * sample.x

    class Smoothed(hl.CrossEntropy):
        def derivative(self, sample):
            return sample.x

    with pytest.raises(TypeError, match="its derivative would be ignored"):
        Smoothed(3)

    def predict(loss):
        return hl.predict(hl.Problem(SPECTRUM, loss), hl.Constant(0.1), 1)

    with pytest.warns(hl.ValidityWarning, match=r"derivative of Wrong\(\) does not match"):
        predict(Wrong())
    for loss, fault in (Half, "must define"), (Drawn, "draws its label"), (Inherited, "inherits"):
        with pytest.raises(TypeError, match=f"{loss.__name__} .*{fault}"):
            predict(loss())
    with pytest.raises(ValueError, match=r"Power.*NaN or infinity"):
        predict(Power(1000))


class Across(hl.Loss):
    """With a = E x² and c = E x·x*, the risk is (3a² − 2a + 1)/4 + a·E x*²/2 + c²."""

    claimed: float = 0.0

    def value(self, sample):
        return (sample.x**2 - 1) ** 2 / 4 + (sample.x * sample.x_star) ** 2 / 2

    def derivative(self, sample):
        return (sample.x**2 - 1 + sample.x_star**2) * sample.x

    def minimum(self, moments):
        return self.claimed or None


def test_a_least_risk_off_the_line_through_the_target():
    def last_run(loss):
        problem = hl.Problem(hl.Isotropic(), loss, signal_scale=0.5, init_norm=0.5)
        return hl.simulate(problem, hl.Constant(0.1), [5], d=50, seed=0)

    run = last_run(Across())
    assert_allclose(run.risk - run.excess_risk, (1 - 0.75**2 / 3) / 4, rtol=1e-8)
    with pytest.raises(ValueError, match=r"fell below 0\.25.*define minimum"):
        last_run(Across(claimed=0.25))


def test_an_edited_global_of_a_loss_is_seen():
    scope = {"hl": hl, "WEIGHT": 1.0}
    source = """
from __future__ import annotations
class Weighted(hl.Loss):
    power: int = 2
    def value(self, sample): return WEIGHT * sample.residual**self.power / 2
    def derivative(self, sample): return WEIGHT * sample.residual
    def averages(self, moments):
        variance = moments.residual_variance
        return WEIGHT * variance / 2, WEIGHT, WEIGHT, WEIGHT**2 * variance
"""
    exec(source, scope)
    problem = hl.Problem(hl.Isotropic(), scope["Weighted"]())
    for scope["WEIGHT"] in 1.0, 0.5:
        rate = 0.5 * scope["WEIGHT"]
        curve = hl.predict(problem, hl.Constant(0.5), [3])
        assert_allclose(curve.squared_distance, math.exp(-3 * rate * (2 - rate)), rtol=1e-8)
