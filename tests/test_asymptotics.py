"""The long-time laws, against solved curves and closed forms."""

import math
import pickle
from pathlib import Path

import mpmath
import numpy as np
import pytest

import highline as hl
from highline.numerics.lambert import lambert_gap
from highline.results.terms import ONE
from highline.theory.asymptotics import findings_on

SAVED = Path(__file__).parent / "fixtures" / "saved"
TWO = hl.Eigenvalues([1, 0.25])
ADAGRAD = hl.AdaGradNorm()
RULES = [hl.Constant(0.7), hl.AdaGradNorm(1.5, 0.7), hl.Polyak(), hl.LineSearch()]


def power_law(delta, beta=0.2, **settings):
    return hl.Problem(hl.PowerLaw(beta), delta=delta, **settings)


def assert_laws_hold(problem, rule, rel, t=1e12):
    laws, curve = hl.asymptotics(problem, rule), hl.predict(problem, rule, [t / 1.1, t])
    for name in "excess_risk", "learning_rate":
        early, late = getattr(curve, name)
        assert late / getattr(laws, name)(t) == pytest.approx(1, rel=rel)
        slope = math.log(late / early) / math.log(1.1)
        assert slope == pytest.approx(getattr(laws, f"{name}_exponent"), abs=0.005)


def marchenko_pastur_resolvent(support):
    def stieltjes(z):
        return (0.75 - z + np.sqrt(z - 0.25) * np.sqrt(z - 2.25)) / (0.5 * z)

    return hl.Resolvent(stieltjes, support)


@pytest.mark.parametrize("rule", [*RULES, hl.Implicit(4), hl.RMSpropNorm(1.3, 0.8, 0.5)], ids=repr)
@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize(("beta", "delta"), [(0.2, 0.3), (0.2, 1.3), (-1, 1.2), (0.6, 0)])
def test_each_row_of_the_power_laws(beta, delta, noise, rule):
    assert_laws_hold(power_law(delta, beta, noise_std=noise, signal_scale=1.5), rule, 0.02)


@pytest.mark.parametrize("rule", RULES, ids=repr)
@pytest.mark.parametrize("noise", [0, 0.5])
@pytest.mark.parametrize(
    "start",
    [
        {"delta": 0, "overlap": 0.5, "init_norm": 2},
        {"delta": 1.3, "overlap": -1, "init_norm": 1},
        {"delta": 1.3, "overlap": 1, "init_norm": 2},
        {"delta": 3, "signal_scale": 0, "init_norm": 2},
    ],
    ids=str,
)
def test_the_start_enters_the_constants(start, noise, rule):
    assert_laws_hold(power_law(noise_std=noise, **start), rule, 0.02)


def test_an_isotropic_start_adds_a_term_that_matters_at_a_small_delta():
    problem, rule = power_law(0.02, init_norm=1), hl.Constant(1)
    law = hl.asymptotics(problem, rule).excess_risk(1e12)
    assert hl.predict(problem, rule, [1e12]).excess_risk.item() / law == pytest.approx(1, rel=1e-6)


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_a_square_sample_covariance_is_a_power_law_near_zero(rule):
    assert_laws_hold(hl.Problem(hl.MarchenkoPastur(1)), rule, 1e-3)


@pytest.mark.parametrize("rule", [*RULES, hl.RMSpropNorm(2, 1, 3)], ids=repr)
def test_noise_above_a_gap(rule):
    assert_laws_hold(hl.Problem(hl.Eigenvalues([1, 0.25, 0]), noise_std=0.5), rule, 1e-4)


@pytest.mark.parametrize("rule", [hl.Polyak(), hl.LineSearch()], ids=repr)
def test_noise_above_a_soft_edge_is_approached_slowly_and_says_so(rule):
    problem, t = hl.Problem(hl.MarchenkoPastur(0.25), noise_std=0.5), np.array([1e12, 1e24])
    laws = hl.asymptotics(problem, rule)
    early, late = 1 - hl.predict(problem, rule, t).learning_rate / laws.learning_rate(t)
    assert late / early == pytest.approx(0.5, abs=0.1)
    assert "1/ln t" in laws.note


def test_the_critical_law_is_approached():
    problem, rule, t = power_law(0.8), hl.AdaGradNorm(), np.array([1e8, 1e12, 1e18, 1e26])
    laws, curve = hl.asymptotics(problem, rule), hl.predict(problem, rule, t)
    risk = curve.excess_risk / laws.excess_risk(t)
    assert risk[:2] == pytest.approx([1.85, 1.58], abs=0.005)
    for ratio in risk, curve.learning_rate / laws.learning_rate(t):
        assert (np.diff(np.abs(ratio - 1)) < 0).all()
        assert abs(ratio[-1] - 1) < 0.3
    assert (laws.excess_risk_exponent, laws.learning_rate_exponent) == (-1, 0)
    assert laws.learning_rate_limit == 0


def test_rounding_does_not_move_a_point_off_the_critical_line():
    def phase(beta, delta):
        return hl.asymptotics(power_law(delta, beta), hl.AdaGradNorm()).phase

    pairs = list(zip(np.linspace(0, 0.9, 28), np.linspace(1, 0.1, 28), strict=True))
    assert any(2 - beta - delta != 1 for beta, delta in pairs)
    assert {phase(*pair) for pair in pairs} == {"critical"}
    assert phase(0.2, 0.8 - 1e-9) == "steady rate"
    assert phase(0.2, 0.8 + 1e-9) == "vanishing rate"
    assert phase(0.2, 1.8 - 1e-15) == "infinite initial risk"


@pytest.mark.parametrize("eta", [1e-3, 0.1, 1, 30, 1e3])
@pytest.mark.parametrize(
    ("problem", "t"),
    [
        (hl.Problem(hl.Isotropic()), 1e12),
        (hl.Problem(hl.Eigenvalues([2, 0.1, 0]), overlap=0.3, init_norm=2), 1e12),
        (hl.Problem(hl.MarchenkoPastur(2)), 1e12),
        (hl.Problem.from_arrays([1, 0.5, 0] * 20_000, np.full(60_000, 0.01)), 1e12),
        (power_law(0.1, -0.5, init_norm=1), 1e16),
    ],
)
def test_the_limit_of_adagrad(problem, t, eta):
    rule = hl.AdaGradNorm(eta, 1)
    solved = hl.predict(problem, rule, [t], rtol=1e-9, method="eigen").learning_rate.item()
    assert findings_on(problem, rule, 1).limits[1] / solved == pytest.approx(1, rel=1e-7)


@pytest.mark.parametrize("c", [0, 1e-30, 1e-12, 1e-3, 1, 50, 1e4, 1e300])
def test_lambert_gap_against_mpmath(c):
    with mpmath.workdps(80):
        exact = -1 - mpmath.lambertw(-mpmath.exp(-1 - mpmath.mpf(c)), -1).real
    assert lambert_gap(c) == pytest.approx(float(exact), rel=1e-14, abs=1e-16)


@pytest.mark.parametrize(
    "problem",
    [
        hl.Problem(TWO),
        hl.Problem(hl.Eigenvalues([3, 1, 0.01, 0]), init_norm=1),
        hl.Problem(hl.MarchenkoPastur(0.25)),
        hl.Problem(hl.Density(lambda x: 1.0, (1, 2))),
        hl.Problem(marchenko_pastur_resolvent((0.25, 2.25))),
    ],
)
def test_the_limit_of_line_search(problem):
    solved = hl.predict(problem, hl.LineSearch(), [1e10], rtol=1e-9).learning_rate.item()
    limit = hl.asymptotics(problem, hl.LineSearch()).learning_rate_limit
    assert limit == pytest.approx(solved, rel=1e-7)


def test_closed_forms():
    def laws(spectrum, rule):
        return hl.asymptotics(hl.Problem(spectrum), rule)

    close = {"rel": 1e-12}
    assert laws(TWO, hl.LineSearch()).learning_rate_limit == pytest.approx(
        0.869834217069675, **close
    )
    assert laws(hl.Isotropic(), hl.Constant(0.5)).exponential_rate == pytest.approx(0.75, **close)
    # No root: the rate is 2γλ_min.
    assert laws(hl.MarchenkoPastur(0.25), hl.Constant(0.7)).exponential_rate == pytest.approx(0.35)
    rmsprop = laws(TWO, hl.RMSpropNorm(2, 1, 3))
    assert rmsprop.learning_rate_limit == rmsprop.stability_threshold == pytest.approx(3.2, **close)
    assert rmsprop.excess_risk_limit == pytest.approx(3 * 4 * 0.625 / 8, **close)
    noisy = hl.asymptotics(hl.Problem(TWO, noise_std=2), hl.AdaGradNorm(3, 5))
    assert noisy.learning_rate([0, 10]) == pytest.approx([3 / 5, 3 / 50**0.5], **close)


@pytest.mark.parametrize("rule", [*RULES, hl.Constant(3.1), hl.Implicit(4)], ids=repr)
def test_exponential_rates(rule):
    problem = hl.Problem(hl.Eigenvalues([1, 0.25, 0.6]), init_norm=1)
    laws = hl.asymptotics(problem, rule)
    t = np.array([400, 600]) / laws.exponential_rate
    early, late = hl.predict(problem, rule, t).risk
    assert math.log(early / late) == pytest.approx(200, rel=1e-7)
    assert (laws.phase, laws.excess_risk_exponent) == ("exponential", None)


def test_the_threshold():
    problem = power_law(0.3)
    assert hl.asymptotics(problem, hl.DoG()).stability_threshold == pytest.approx(4.5)
    phases = [hl.asymptotics(problem, hl.Constant(gamma)).phase for gamma in (4.49, 4.5, 4.51)]
    assert phases == ["steady rate", "marginal", "divergent"]
    assert_laws_hold(problem, hl.Constant(4.49), 0.02)
    with pytest.warns(hl.DivergenceWarning):
        assert hl.predict(problem, hl.Constant(4.51), [1e12]).risk.item() == math.inf
    assert hl.asymptotics(problem, hl.Constant(4.51)).excess_risk_limit == math.inf


def test_a_forgetting_rate_of_zero_is_adagrad():
    assert_laws_hold(power_law(1.3), hl.RMSpropNorm(forgetting_rate=0), 0.02)


@pytest.mark.parametrize("rule", RULES, ids=repr)
def test_a_start_at_the_optimum(rule):
    problem = power_law(0.3, overlap=1)
    laws, curve = hl.asymptotics(problem, rule), hl.predict(problem, rule, [100])
    assert (laws.phase, laws.excess_risk(100), curve.excess_risk.item()) == ("at rest", 0, 0)
    assert laws.learning_rate_limit == pytest.approx(curve.learning_rate.item())


@pytest.mark.parametrize("rule", RULES, ids=repr)
@pytest.mark.parametrize(("delta", "noise"), [(0.3, 0), (1.3, 0), (1.3, 1)])
def test_a_finite_problem_leaves_the_law_near_the_crossover(delta, noise, rule):
    law = power_law(delta, noise_std=noise)
    t = hl.asymptotics(law, rule).crossover_time(3000)
    times = np.linspace(0, 1, 400) ** 4 * t
    curve = hl.predict(law.at_dimension(3000), rule, times)
    elapsed = np.trapezoid(curve.learning_rate, times)
    assert 2 * 3000**-1.25 * elapsed == pytest.approx(1, abs=0.3)


def test_crossover_formulas():
    assert hl.asymptotics(power_law(0.3), hl.Constant(2)).crossover_time(1e4) == pytest.approx(
        1e5 / 4
    )
    critical = hl.asymptotics(power_law(0.8), hl.AdaGradNorm())
    t = critical.crossover_time(10**8)
    assert 2 * 1e-10 * t * critical.learning_rate(t) == pytest.approx(1, rel=1e-12)
    with pytest.raises(ValueError, match="ends before it starts"):
        critical.crossover_time(2)
    assert hl.asymptotics(power_law(0, 0.999), hl.Polyak()).crossover_time(10**6) == math.inf


def test_a_constant_that_overflows_leaves_the_law_finite():
    laws = hl.asymptotics(power_law(0, -200), hl.Constant(1))
    kappa, mean = 202, mpmath.mpf(201) / 202
    exact = 201 * mpmath.gamma(kappa) / mpmath.mpf(2) ** (kappa + 1) / 100**kappa / (1 - mean / 2)
    assert laws.excess_risk(100) / float(exact) == pytest.approx(1, rel=1e-11)


class Halved(hl.Constant):
    def rate(self, now, memory):
        return self.gamma / 2


@pytest.mark.parametrize(
    ("problem", "rule", "phase"),
    [
        (power_law(0.3), hl.DoG(), "unknown"),
        (power_law(0.3), Halved(1), "unknown"),
        (power_law(0.3), hl.Scaled(hl.Polyak(), lambda t: 0.5), "unknown"),
        (power_law(0.3, loss=hl.Logistic()), hl.AdaGradNorm(), "unknown"),
        (hl.Problem(hl.Density(lambda x: 1.0, (0, 1))), hl.LineSearch(), "unknown"),
        (power_law(2), hl.AdaGradNorm(), "infinite initial risk"),
    ],
)
def test_nothing_is_guessed(problem, rule, phase):
    laws = hl.asymptotics(problem, rule)
    assert laws.phase == phase
    assert laws.note in str(laws)
    for name in "excess_risk_exponent", "learning_rate_exponent", "learning_rate_limit":
        assert getattr(laws, name) is None
    for function in laws.excess_risk, laws.learning_rate, laws.crossover_time:
        with pytest.raises(ValueError, match=r"no .* is known for"):
            function(100)


def test_a_density_that_touches_zero_gets_only_the_limit():
    density = hl.Density(lambda x: 0.8 * x**-0.2, (0, 1))
    for delta in 0.3, 1.3:
        laws = hl.asymptotics(hl.Problem(density, delta=delta), hl.AdaGradNorm())
        exact = hl.asymptotics(power_law(delta), hl.AdaGradNorm()).learning_rate_limit
        assert laws.learning_rate_limit == pytest.approx(exact, rel=1e-9)
        assert laws.excess_risk_exponent is None


def test_a_loose_support_is_not_taken_for_the_smallest_eigenvalue():
    def rate(spectrum, gamma):
        return hl.asymptotics(hl.Problem(spectrum), hl.Constant(gamma)).exponential_rate

    def density(x):
        return np.sqrt(np.maximum((x - 0.25) * (2.25 - x), 0)) * 2 / np.pi / x

    loose = marchenko_pastur_resolvent((0.1, 3))
    assert rate(loose, 0.7) is None
    assert rate(marchenko_pastur_resolvent((0.25, 3)), 0.7) == pytest.approx(0.35)
    assert rate(hl.Density(density, (0.125, 2.25)), 0.7) == pytest.approx(0.35)
    # A root below the support does not depend on where the edge is.
    assert rate(loose, 1.9) == pytest.approx(rate(hl.MarchenkoPastur(0.25), 1.9), rel=1e-10)


def test_the_null_space_of_a_transform_is_left_out():
    low, high = (1 - 2**0.5) ** 2, (1 + 2**0.5) ** 2

    def stieltjes(z):
        return (-1 - z + np.sqrt(z - low) * np.sqrt(z - high)) / (4 * z)

    spectra = (
        hl.Resolvent(stieltjes, (0, high)),
        hl.Resolvent(stieltjes, (low, high), atom_at_zero=0.5),
        hl.Eigenvalues([0, 2]),  # Only m and the distance outside the null space matter.
    )
    problems = [hl.Problem(spectrum, init_norm=2) for spectrum in spectra]
    limits = [hl.asymptotics(p, hl.AdaGradNorm()).learning_rate_limit for p in problems]
    assert limits == pytest.approx([limits[-1]] * 3, rel=1e-9)


@pytest.mark.parametrize("d", [50, 400])
def test_random_features(d):
    problem = hl.Problem.random_features(1 / np.arange(1, 201), np.ones(200), d=d)
    laws = findings_on(problem, ADAGRAD, 1).laws
    curve = hl.predict(problem, ADAGRAD, [1e14], method="contour")
    assert laws.phase == ("noise-limited" if d < 200 else "exponential")
    assert curve.learning_rate / (ONE * laws.rate).at(1e14) == pytest.approx([1], rel=1e-6)


def test_bad_arguments():
    laws = hl.asymptotics(power_law(0.8), hl.AdaGradNorm())
    with pytest.raises(TypeError, match="problem must be a Problem"):
        hl.asymptotics(hl.PowerLaw(0.2), hl.Polyak())
    with pytest.raises(TypeError, match="add parentheses"):
        hl.asymptotics(power_law(0), hl.Polyak)
    with pytest.raises(ValueError, match="t must be above 1"):
        laws.excess_risk([0.5, 10])
    with pytest.raises(ValueError, match="t must be above 0"):
        hl.asymptotics(power_law(0), hl.Polyak()).excess_risk(0)
    with pytest.raises(ValueError, match="t must be finite"):
        laws.learning_rate(math.nan)
    with pytest.raises(ValueError, match="d must be a whole number"):
        laws.crossover_time(0)


def test_saving(tmp_path):
    laws = hl.asymptotics(power_law(1.3, noise_std=1), hl.AdaGradNorm())
    laws.save(tmp_path / "laws.npz")
    assert hl.load(tmp_path / "laws.npz") == pickle.loads(pickle.dumps(laws)) == laws
    laws.save(tmp_path / "laws.csv")
    row = np.genfromtxt(tmp_path / "laws.csv", delimiter=",", names=True)
    assert row["excess_risk_exponent"] == laws.to_dict()["excess_risk_exponent"] == -0.25
    assert np.isnan(row["exponential_rate"])
    assert "1.5·(t + 2.25)^(-0.5)" in str(laws)


def test_the_saved_file_of_the_first_release():
    laws = hl.load(SAVED / "asymptotics.npz")
    assert (laws.phase, laws.exponential_rate) == ("vanishing rate", None)
    assert laws.problem == power_law(1.3, noise_std=1)
    scale = 0.8 * math.sqrt(math.pi) / 2**1.5
    assert laws.excess_risk(1e4) == pytest.approx(scale / 300**0.5 + 1 / 6 / 10002.25**0.5)
    assert laws.crossover_time(10**4) == pytest.approx((1e5 / 6) ** 2)


@pytest.mark.parametrize("noise", [0, 1])
def test_asymptotes_meet_the_curve_and_leave_the_axes_alone(noise):
    problem, rule = power_law(1.3, noise_std=noise), hl.AdaGradNorm()
    curve = hl.predict(problem, rule, 1e12)
    plain, figure = curve.plot(), curve.plot(asymptotes=hl.asymptotics(problem, rule), color="red")
    for panel, bare in zip(figure.axes, plain.axes, strict=True):
        solid, dashed = panel.lines
        assert (dashed.get_linestyle(), dashed.get_color()) == ("--", "red")
        assert dashed.get_ydata()[-1] / solid.get_ydata()[-1] == pytest.approx(1, rel=0.01)
        assert panel.get_ylim() == bare.get_ylim()
    # A later curve still gets room.
    hl.predict(power_law(0), rule, 1e12).plot(figure.axes)
    assert figure.axes[0].get_ylim()[0] < 1e-20


def test_asymptotes_of_an_exponential_and_of_an_unknown_law():
    problem = hl.Problem(hl.Isotropic())
    curve = hl.predict(problem, hl.Constant(0.5), 50)
    _, dashed = curve.plot(asymptotes=hl.asymptotics(problem, hl.Constant(0.5))).axes[0].lines
    np.testing.assert_allclose(dashed.get_ydata(), np.exp(-0.75 * dashed.get_xdata()) / 2)
    figure = curve.plot(asymptotes=hl.asymptotics(problem, hl.DoG()))
    assert [len(panel.lines) for panel in figure.axes] == [1, 1]
    with pytest.raises(TypeError, match="asymptotes must be"):
        curve.plot(asymptotes=True)


def test_asymptotes_over_a_formula_for_the_excess_risk():
    laws = hl.asymptotics(power_law(1.3, noise_std=1), hl.Polyak())
    t = np.geomspace(1, 1e6, 7)
    figure = hl.Prediction.from_arrays(t, excess_risk=laws.excess_risk(t)).plot(asymptotes=laws)
    assert figure.axes[0].lines[1].get_ydata()[-1] == pytest.approx(laws.excess_risk(1e6))
    assert not figure.axes[1].lines


def test_the_laws_plot_by_themselves():
    figure = hl.asymptotics(power_law(0.8), hl.AdaGradNorm()).plot(label="laws")
    assert [len(panel.lines) for panel in figure.axes] == [1, 1]
    figure = hl.asymptotics(power_law(0.8), hl.DoG()).plot()
    assert figure.axes[0].texts[0].get_text() == "no law is known"
