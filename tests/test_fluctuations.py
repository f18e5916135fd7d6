"""Predicted error bands, against closed forms, the exact mean and real runs."""

import dataclasses
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import highline as hl
from highline.bands.compare import curve_to_test
from highline.bands.expectations import NUMERICAL_ERROR
from highline.solver.driver import Solve
from highline.training import checked_training

CLEAN, NOISY = hl.Problem(hl.Isotropic()), hl.Problem(hl.Isotropic(), noise_std=1)
TWO = hl.Problem(hl.Eigenvalues([1.75, 0.25]), noise_std=0.5)
SEPARATED = hl.Problem(hl.Isotropic(), hl.Logistic("hard"), signal_scale=300, overlap=0.2)
D = 10_000


class InverseRisk(hl.Rule):
    def rate(self, now, memory):
        return 1 / (1 + 2 * now.risk)


@pytest.mark.parametrize("gamma", [0.5, 1.0, 1.5])
def test_a_noiseless_decay_has_its_closed_form(gamma):
    t, growth = np.array([0, 1, 4, 300]), gamma**2 - 2 * gamma
    found = hl.fluctuations(CLEAN, hl.Constant(gamma), t, d=D)
    assert_allclose(D * found.spread["risk"] ** 2, 2 * growth**2 * t, rtol=5e-3)
    assert_allclose(D * found.shift["risk"], (2 * gamma**2 - growth**2 / 2) * t, rtol=5e-3)
    assert not found.spread["learning_rate"].any()


def test_a_long_decay_toward_a_low_noise_floor_has_the_same_form():
    problem, t = hl.Problem(hl.Isotropic(), noise_std=1e-60), np.array([20, 200])
    found = hl.fluctuations(problem, hl.Constant(1), t, d=D)
    assert_allclose(D * found.spread["excess_risk"] ** 2, 2 * t, rtol=5e-3)


def test_the_noise_floor_has_its_closed_form():
    found = hl.fluctuations(NOISY, hl.Constant(1), [30, 1e9], d=D)
    assert_allclose(D * found.spread["excess_risk"] ** 2, 2, rtol=1e-3)
    assert_allclose(D * found.shift["excess_risk"], 2, rtol=1e-3)


@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize(
    "rule", [hl.Constant(1.2), hl.Scaled(hl.Constant(1.2), hl.Cosine(20, warmup=2))], ids=repr
)
def test_the_shift_is_the_gap_to_the_exact_mean(rule, batch_size):
    problem = hl.Problem(hl.PowerLaw(0.2), delta=0.5, noise_std=0.2).at_dimension(1024)
    t = [0.5, 2, 8, 16]
    found = hl.fluctuations(problem, rule, t, batch_size=batch_size)
    exact = hl.predict(problem, rule, t, batch_size=batch_size, method="exact")
    for name in "risk", "excess_risk", "squared_distance":
        gap = getattr(exact, name) / getattr(found.prediction, name) - 1
        assert_allclose(found.shift[name], gap, atol=NUMERICAL_ERROR * np.abs(gap).max())


@pytest.mark.parametrize(
    ("problem", "rule", "d", "batch_size"),
    [
        (NOISY, hl.AdaGradNorm(b=0.5), 256, 1),
        (TWO, hl.LineSearch(), 256, 4),
        (TWO, InverseRisk(), 256, 1),
        # The first order of this rate's variance nearly cancels, so the second shows at d = 256.
        (hl.Problem(hl.Isotropic(), hl.Logistic()), hl.AdaGradNorm(), 1024, 1),
    ],
    ids=["adaptive", "batches", "a user's rule", "logistic"],
)
def test_real_runs_have_the_predicted_spread_and_shift(problem, rule, d, batch_size):
    t, count, quantile = [0.25, 1], 3000, stats.norm.isf(1e-5)
    found = hl.fluctuations(problem, rule, t, d=d, batch_size=batch_size, method="eigen")
    runs = hl.simulate(problem, rule, t, d=d, batch_size=batch_size, runs=count, seed=0)
    for name in "excess_risk", "learning_rate":
        values, spread = getattr(runs, name), found.spread[name]
        assert_allclose(np.log(values).std(axis=0), spread, rtol=quantile / math.sqrt(2 * count))
        gap = values.mean(axis=0) / getattr(found.prediction, name) - 1
        assert (np.abs(gap - found.shift[name]) < quantile * spread / math.sqrt(count)).all()
        low, high = found.band(name, 0.8)
        inside = ((low < values) & (values < high)).mean(axis=0)
        assert_allclose(inside, 0.8, atol=quantile * math.sqrt(0.8 * 0.2 / count))


@pytest.mark.parametrize("noise", [0, 0.5])
def test_the_fast_path_alone_gives_the_bands_of_the_general_one(noise, monkeypatch):
    """The README's first command relies on this, since the general path is slow to compile."""
    problem = hl.Problem(hl.PowerLaw(0.2), delta=1.3, noise_std=noise).at_dimension(512)
    runs = hl.simulate(problem, hl.AdaGradNorm(), [0.3, 2.1, 10], seed=0)
    scheduled = dataclasses.replace(runs, rule=hl.Scaled(runs.rule, lambda t: 1.0))
    curve = hl.predict(problem, runs.rule, runs.t, method="eigen")
    general = hl.compare(curve, scheduled).fluctuations
    monkeypatch.delattr(Solve, "__init__")
    fast = hl.compare(curve_to_test(checked_training(problem, runs.rule, runs.t), runs.rule), runs)
    for name, spread in fast.fluctuations.spread.items():
        assert_allclose(spread, general.spread[name], rtol=5e-3)
        assert_allclose(fast.fluctuations.shift[name], general.shift[name], atol=0.01 / 512)


def test_times_may_be_steps_and_in_any_order():
    ordered = hl.fluctuations(TWO, hl.Constant(0.5), [0, 1, 2], d=1000)
    mixed = hl.fluctuations(TWO, hl.optim.SGD(lr=5e-4), iterations=[2000, 0, 1000, 2000], d=1000)
    assert_allclose(mixed.band("risk"), np.array(ordered.band("risk"))[:, [2, 0, 1, 2]])


def test_a_schedule_that_has_changed_is_not_answered_from_memory():
    level = [1.0]
    rule = hl.Schedule(lambda t: level[0])
    hl.fluctuations(CLEAN, rule, [1], d=D)
    level[0] = 0.5
    spread = hl.fluctuations(CLEAN, rule, [1], d=D).spread["risk"]
    assert_allclose(D * spread**2, 2 * 0.75**2, rtol=5e-3)


@pytest.mark.parametrize(
    ("problem", "rule", "cause"),
    [
        (NOISY, hl.AdaGradNorm(), "d must be given"),
        (NOISY.at_dimension(100), hl.Momentum(hl.Constant(0.5)), "Momentum"),
        (hl.Problem.from_data(np.eye(30), np.ones(30)), hl.Constant(0.5), "real rows"),
        (
            hl.Problem(hl.Isotropic(), hl.PhaseRetrieval(), overlap=0.5).at_dimension(100),
            hl.Constant(0.1),
            "PhaseRetrieval",
        ),
    ],
)
def test_what_has_no_bands_is_refused_by_name(problem, rule, cause):
    with pytest.raises(ValueError, match=cause):
        hl.fluctuations(problem, rule, 1, method="eigen")


@pytest.mark.parametrize(
    ("problem", "d", "rule", "cause"),
    [
        (NOISY, 20, hl.Constant(0.5), "intrinsic dimension"),
        (NOISY, 256, hl.AdaGradNorm(0.1, 0.1), "one sample changes"),
        (SEPARATED, 256, hl.Constant(0.1), "has a gradient that matters"),
    ],
)
def test_a_condition_that_fails_is_named(problem, d, rule, cause):
    with pytest.warns(hl.ValidityWarning, match=cause):
        hl.fluctuations(problem, rule, 1, d=d, method="eigen")


def test_where_the_theory_fails_the_bands_are_those_of_real_runs():
    """One step on one weight multiplies the risk by (1 − z²/2)², for a normal z."""
    found = hl.fluctuations(hl.Problem.from_arrays([1], [1]), hl.Constant(0.5), iterations=[1])
    risks = (1 - np.random.default_rng(0).standard_normal(10**5) ** 2 / 2) ** 2 / 2
    assert found.method == "runs"
    for level in 0.5, 0.9:
        low, high = found.band("excess_risk", level)
        # At least 4,000 runs put each edge within a standard error of 0.007 in its share.
        assert np.mean(risks < low) == pytest.approx((1 - level) / 2, abs=0.03)
        assert np.mean(risks > high) == pytest.approx((1 - level) / 2, abs=0.03)


def test_a_band_needs_a_known_name_and_a_share():
    found = hl.fluctuations(NOISY, hl.Constant(1), [1], d=D)
    with pytest.raises(ValueError, match="excess_risk"):
        found.band("loss")
    with pytest.raises(ValueError, match="level must be"):
        found.band("risk", 90)


def test_a_variance_whose_first_order_cancels_is_that_of_real_runs_at_every_size():
    law, rule, runs = hl.Problem(hl.Isotropic()), hl.AdaGradNorm(), 400
    real = hl.simulate(law, rule, [20], d=500, runs=runs, seed=0).learning_rate
    # What is left of the spread falls as 1/d. The runs tell it to 1/√(2·runs), or 3.5%.
    expected = 500 * np.log(real).std()
    for d in 10**4, 10**6:
        found = hl.fluctuations(law, rule, [20], d=d)
        assert found.prediction.method == "eigen"
        assert d * found.spread["learning_rate"][0] == pytest.approx(expected, rel=3 / 800**0.5)


def test_the_spread_at_a_kink_is_that_of_real_runs():
    """At this time, about half of the runs have gone further than DoG's first radius."""
    problem, rule, runs = hl.Problem(hl.Eigenvalues([1.75, 0.25])), hl.DoG(0.3), 3000
    found = hl.fluctuations(problem, rule, [1], d=256, method="eigen")
    real = hl.simulate(problem, rule, [1], d=256, runs=runs, seed=0).learning_rate
    assert_allclose(found.spread["learning_rate"], np.log(real).std(), rtol=4 / (2 * runs) ** 0.5)


@pytest.mark.parametrize("rule", [hl.DoG(), hl.DAdaptation(0.1)], ids=repr)
def test_the_spread_past_a_kink_does_not_depend_on_the_other_times(rule):
    alone = hl.fluctuations(NOISY, rule, [8], d=D).spread["learning_rate"]
    among = hl.fluctuations(NOISY, rule, np.geomspace(0.3, 8, 120), d=D).spread["learning_rate"]
    assert_allclose(alone, among[-1], rtol=0.02)


def test_a_maximum_that_noise_sets_is_left_to_real_runs():
    problem = hl.Problem(hl.Isotropic(), noise_std=0.3).at_dimension(32)
    with pytest.warns(hl.ValidityWarning, match="plateau"):
        hl.fluctuations(problem, hl.DoG(0.1), [40], method="eigen")
    assert hl.fluctuations(problem, hl.DoG(0.1), [40]).method == "runs"


def test_one_step_of_line_search_has_the_spread_of_a_plain_loop():
    """That spread reads high moments of the spectrum, which coarse nodes would widen."""
    d, runs = 400, 10_000
    values = np.linspace(1 / d, 1, d) ** 1.25
    problem = hl.Problem.from_arrays(values, np.full(d, d**-0.5))
    found = hl.fluctuations(problem, hl.LineSearch(), iterations=[1], method="eigen")

    def rate(errors):
        return errors**2 @ values**2 / (errors**2 @ values) / np.mean(values**2)

    start = np.full(d, -(d**-0.5))
    samples = np.random.default_rng(0).standard_normal((runs, d)) * values**0.5
    real = np.log(rate(start - rate(start) / d * (samples @ start)[:, None] * samples))
    error = math.sqrt((stats.kurtosis(real) + 2) / (4 * runs))
    assert_allclose(found.spread["learning_rate"], real.std(), rtol=4 * error)


def test_a_path_that_the_theory_cannot_follow_is_left_to_real_runs():
    problem = hl.Problem(hl.Eigenvalues([1e3, 0.01]), hl.Logistic(), signal_scale=1e3)
    with pytest.raises(hl.SolverError, match=r"too rough.*method='runs'"):
        hl.fluctuations(problem, hl.LineSearch(), [3], d=4, method="eigen")
    assert hl.fluctuations(problem, hl.LineSearch(), [3], d=4).method == "runs"


def test_a_small_problem_whose_runs_refute_the_theory_gets_their_spread():
    """The theory's is 18% too narrow here. These runs and the default's each tell it to 2%."""
    problem, rule = CLEAN.at_dimension(40), hl.AdaGradNorm(0.3)
    real = hl.simulate(problem, rule, [2], batch_size=2, runs=2000, seed=0).learning_rate
    found = hl.fluctuations(problem, rule, [2], batch_size=2)
    assert_allclose(found.spread["learning_rate"], np.log(real).std(), rtol=0.08)


@pytest.mark.parametrize(("noise", "gamma", "steps"), [(1, 1.97, 6000), (1e-3, 1.85, 4800)])
def test_bands_hold_their_runs_where_the_real_steps_move_the_noise_floor(
    noise, gamma, steps, monkeypatch
):
    """On K = I, a step needs only the sample's part along the error, and its length."""
    monkeypatch.setattr("highline.bands.fluctuations.CHECKING_RUNS", 10**9)
    monkeypatch.setattr("highline.bands.fluctuations.MOST_RUNS", 500)
    monkeypatch.setattr("highline.methods.runs.MOST_FIRST", 8)
    monkeypatch.setattr("highline.methods.runs.SETTLED_ERROR", 1.0)
    d, generator, lengths = 100, np.random.default_rng(0), np.ones(400)
    for _ in range(steps):
        along, label_noise = generator.standard_normal((2, 400))
        move = gamma / d * (along * lengths + noise * label_noise)
        lengths = np.hypot(lengths - move * along, move * generator.chisquare(d - 1, 400) ** 0.5)
    problem = hl.Problem(hl.Isotropic(), noise_std=noise)
    found = hl.fluctuations(problem, hl.Constant(gamma), iterations=[steps], d=d)
    (low,), (high,) = found.band("excess_risk")
    assert np.mean((low < lengths**2 / 2) & (lengths**2 / 2 < high)) == pytest.approx(0.9, abs=0.08)
    assert f"the mean of {found.prediction.runs} real runs" in str(found)
