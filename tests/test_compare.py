"""`compare` passes true predictions, fails wrong ones, and says why."""

import dataclasses
import re
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import highline as hl
from validation.checks.harness import samples

NOISY = hl.Problem(hl.Isotropic(), noise_std=1)


def verdict(problem, rule, t, **options):
    runs = hl.simulate(problem, rule, t, **{"runs": 30, "seed": 0, **options})
    return hl.compare(hl.predict(runs.problem, rule, runs.t), runs)


@pytest.fixture(scope="module")
def runs():
    return hl.simulate(NOISY, hl.AdaGradNorm(), 10, d=4096, runs=30, seed=0)


@pytest.mark.parametrize(("eta", "agrees"), [(0.9, False), (1.0, True), (1.1, False)])
def test_a_wrong_eta_is_seen_in_the_risk_alone(runs, eta, agrees):
    risk = hl.predict(NOISY, hl.AdaGradNorm(eta), runs.t).risk
    comparison = hl.compare(hl.Prediction.from_arrays(runs.t, risk=risk), runs)
    assert comparison.agrees is agrees
    assert comparison.deviation == {
        "risk": pytest.approx(np.abs(runs.risk.mean(0) / risk - 1).max())
    }


def test_a_wrong_tail_is_seen_however_small():
    runs = hl.simulate(hl.Problem(hl.Isotropic()), hl.Constant(1), 60, d=2000, runs=10, seed=0)
    true = np.exp(-runs.t) / 2
    assert hl.compare(hl.Prediction.from_arrays(runs.t, risk=true), runs).agrees
    for wrong in true + 1e-24, np.where(runs.t < 50, true, 0), np.where(runs.t < 50, true, -true):
        assert not hl.compare(hl.Prediction.from_arrays(runs.t, risk=wrong), runs).agrees


def scaled(curve, factor):
    return hl.Prediction.from_arrays(curve.t, excess_risk=curve.excess_risk * factor)


@pytest.mark.parametrize(("d", "size", "predicted"), [(256, 1, True), (20, 8, False)])
def test_false_alarms_are_rare_and_the_resolution_is_kept(d, size, predicted):
    curve, trials = hl.predict(NOISY.at_dimension(d), hl.AdaGradNorm(), np.arange(13) / 4), 100
    pool = hl.simulate(curve.problem, curve.rule, curve.t, runs=size * trials, seed=0)
    alarms = misses = 0
    for sample in samples(pool, size, trials):
        true = hl.compare(curve, sample)
        assert (true.fluctuations is not None) is predicted
        alarms += not true.agrees
        misses += hl.compare(scaled(curve, 1 + true.resolution * (curve.t == 2)), sample).agrees
    assert stats.binomtest(alarms, trials, 1e-3, "greater").pvalue > 1e-3
    assert stats.binomtest(misses, trials, 0.05, "greater").pvalue > 1e-3


def test_many_runs_at_a_small_d_expose_an_error_of_a_tenth():
    runs = hl.simulate(NOISY, hl.Constant(1), [1, 2, 4], d=100, runs=2000, seed=0)
    curve = hl.predict(runs.problem, runs.rule, runs.t)
    verdicts = [hl.compare(scaled(curve, factor), runs).verdict for factor in (0.9, 1, 1.1)]
    assert verdicts == ["disagrees", "agrees", "disagrees"]


def test_a_long_decay_that_falls_too_fast_is_seen_in_one_run():
    run = hl.simulate(hl.Problem(hl.Isotropic()), hl.Constant(1), 300, d=256, seed=0)
    for speed, expected in (1.0, "inconclusive"), (1.2, "disagrees"):
        formula = hl.Prediction.from_arrays(run.t, risk=np.exp(-speed * run.t) / 2)
        assert hl.compare(formula, run).verdict == expected


def test_a_formula_may_give_the_limit_or_the_exact_mean():
    runs = hl.simulate(hl.Problem(hl.Isotropic()), hl.Constant(1), [2, 4], d=64, runs=4000, seed=0)
    limit, exact = np.exp(-runs.t) / 2, (1 - 1 / 64 + 2 / 64**2) ** (64 * runs.t) / 2
    for risk, agrees in (limit, True), (exact, True), (limit**2 / exact, False):
        assert hl.compare(hl.Prediction.from_arrays(runs.t, risk=risk), runs).agrees is agrees


def test_the_advice_of_an_inconclusive_verdict_works():
    weak = verdict(NOISY, hl.AdaGradNorm(), 3, d=512, runs=2)
    assert weak.agrees and weak.verdict == "inconclusive" and weak.resolution > 0.1
    assert hl.compare(weak.prediction, weak.simulation, rtol=0.5).verdict == "agrees"
    advice = re.search(r"about ([\d,]+) runs, or the same law at about d = ([\d,]+),", str(weak))
    count, d = (int(number.replace(",", "")) for number in advice.groups())
    for settings in {"d": 512, "runs": count}, {"d": d, "runs": 2}:
        strong = verdict(NOISY, hl.AdaGradNorm(), 3, **settings)
        assert strong.verdict == "agrees"
        assert re.search(r"agrees: an error of [\d.]+% would have been caught", str(strong))


def test_runs_that_contradict_the_predicted_spread_are_tested_by_their_own(runs):
    wide = dataclasses.replace(runs, risk=runs.risk + 3 * (runs.risk - runs.risk.mean(axis=0)))
    comparison = hl.compare(hl.predict(runs.problem, runs.rule, runs.t), wide)
    assert comparison.fluctuations is None
    assert "spread more widely than predicted" in str(comparison)


def test_a_plot_draws_the_predicted_band_and_explains_it(runs):
    comparison = hl.compare(hl.predict(runs.problem, runs.rule, runs.t), runs)
    figure = comparison.plot(comparison.plot(label="first").axes, label="second")
    assert [text.get_text() for text in figure.axes[0].get_legend().get_texts()] == [
        *("first", "second", "prediction", "predicted 90% band"),
        *("mean of 30 runs", "middle 90% of the runs"),
    ]
    assert figure.get_suptitle()
    corners = figure.axes[0].collections[0].get_paths()[0].vertices[:, 1]
    assert set(corners) == set(np.ravel(comparison.fluctuations.band("risk")))


@pytest.mark.parametrize(
    ("name", "expected"), [("comparison", "inconclusive"), ("comparison_with_bands", "agrees")]
)
def test_a_saved_comparison_has_a_verdict(name, expected):
    loaded = hl.load(Path(__file__).parent / f"fixtures/saved/{name}.npz")
    assert loaded.verdict == hl.compare(loaded.prediction, loaded.simulation).verdict == expected
    assert expected in str(loaded)
    assert loaded.plot().axes[0].collections


def test_zero_spread():
    assert verdict(hl.Problem(hl.Isotropic(), overlap=1), hl.Polyak(), 1, d=64).agrees
    frozen = verdict(NOISY, hl.Constant(0), 1, d=1000)
    assert frozen.agrees
    wrong = hl.Prediction.from_arrays(frozen.simulation.t, risk=frozen.prediction.risk * 1.02)
    assert not hl.compare(wrong, frozen.simulation).agrees


def test_times_between_the_first_steps():
    problem = hl.Problem(hl.Isotropic(), overlap=1, noise_std=1)
    assert verdict(problem, hl.Constant(1), 1000, d=50).agrees


def test_a_small_b_is_named_as_the_cause():
    comparison = verdict(
        NOISY, hl.AdaGradNorm(0.05, 0.005), [0, 1 / 400, 2 / 400, 1], d=400, runs=400
    )
    assert not comparison.agrees
    assert "1/(b²d)" in str(comparison)


def test_a_prediction_for_another_rule_is_named_as_the_cause(runs):
    assert "another rule" in str(hl.compare(hl.predict(runs.problem, hl.Polyak(), runs.t), runs))


@pytest.mark.filterwarnings("ignore::highline.DivergenceWarning")
def test_divergence_agrees_only_with_divergence():
    diverged = verdict(NOISY, hl.Constant(3), [0, 1, 500], d=200)
    assert diverged.agrees
    stable = hl.predict(NOISY, hl.Constant(1), [0, 1, 500])
    assert hl.compare(stable, diverged.simulation).deviation["risk"] == np.inf


@pytest.mark.filterwarnings("ignore::highline.DivergenceWarning")
@pytest.mark.parametrize(("horizon", "expected"), [(5, "inconclusive"), (200, "disagrees")])
def test_divergence_is_named_in_place_of_a_small_d(horizon, expected):
    comparison = verdict(NOISY, hl.Constant(4), horizon, d=128, runs=10)
    assert comparison.verdict == expected
    # On K = I, the edge is 2d/(d + 2).
    assert "every run diverges, so lower the rate, which reaches 2.03 times" in str(comparison)
    assert not re.search("about d =|as d grows", str(comparison))


def test_what_cannot_be_compared(runs):
    curve = hl.predict(NOISY, runs.rule, runs.t)
    with pytest.raises(ValueError, match="same times"):
        hl.compare(hl.predict(NOISY, runs.rule, 5), runs)
    with pytest.raises(ValueError, match=r"at least 5 runs.*intrinsic dimension"):
        hl.compare(curve, hl.simulate(NOISY, runs.rule, 10, d=20, runs=4))
    with pytest.raises(ValueError, match="rtol must be"):
        hl.compare(curve, runs, rtol=0)
    with pytest.raises(TypeError, match="prediction must be a Prediction"):
        hl.compare(runs, curve)
    with pytest.raises(ValueError, match="at least one of"):
        hl.Prediction.from_arrays([1.0])
    with pytest.raises(ValueError, match="risk must have 2 entries"):
        hl.Prediction.from_arrays([1.0, 2.0], risk=[1.0])


def test_runs_concentrate_as_the_inverse_root_of_d():
    d = [256, 1024, 4096, 16384]
    result = hl.concentration(NOISY, hl.AdaGradNorm(), 5, d=d, seed=0)
    assert result.exponent == pytest.approx(-0.5, abs=0.15)
    assert [c.simulation.problem.dimension for c in result.comparisons if c.agrees] == d
    first = result.comparisons[0]
    assert (
        result.deviation[0] == np.abs(first.simulation.risk - first.prediction.risk).max(1).mean()
    )


def test_concentration_needs_something_to_fit():
    with pytest.raises(ValueError, match="two different dimensions"):
        hl.concentration(NOISY, hl.Polyak(), 1, d=[64, 64])
    with pytest.warns(hl.ValidityWarning, match="do not vary"):
        assert np.isnan(hl.concentration(NOISY, hl.Constant(0), 1, d=[64, 128]).exponent)


SHARP_SCHEDULES = {
    "drop": hl.Schedule(lambda t: 1.0 if t < 2.3 else 0.1, breaks=[2.3]),
    "drop just after": hl.Schedule(lambda t: 1.0 if t <= 2.3 else 0.1, breaks=[2.3]),
    "inner drop": hl.Scaled(hl.Schedule(lambda t: 1.0 if t < 2.3 else 0.1, [2.3]), lambda t: 0.5),
    "cosine": hl.Scaled(hl.AdaGradNorm(), lambda t: np.cos(np.pi / 2 * min(t / 3.3, 1)) ** 2),
    "cosine off the grid": hl.Schedule(lambda t: np.cos(np.pi / 2 * min(t / 3.31, 1)) ** 2),
    "linear": hl.Scaled(hl.AdaGradNorm(), lambda t: max(1 - t / 3.3, 0)),
    "late start": hl.Scaled(hl.AdaGradNorm(), lambda t: max(t - 3.3, 0) / 7),
}


@pytest.mark.parametrize("d", [128, 1000])
@pytest.mark.parametrize("name", SHARP_SCHEDULES)
def test_a_jump_or_a_zero_between_steps_is_no_disagreement(name, d, tmp_path):
    comparison = verdict(NOISY, SHARP_SCHEDULES[name], 10, d=d, runs=10)
    assert comparison.agrees
    comparison.save(tmp_path / "c.npz")
    loaded = hl.load(tmp_path / "c.npz")
    assert hl.compare(loaded.prediction, loaded.simulation).agrees


@pytest.mark.parametrize("name", SHARP_SCHEDULES)
def test_a_schedule_that_is_late_or_too_large_is_seen(name, tmp_path):
    rule = SHARP_SCHEDULES[name]
    runs = hl.simulate(NOISY, rule, 10, d=1024, runs=10, seed=0)
    runs.save(tmp_path / "runs.npz")
    late = hl.predict(runs.problem, rule, np.maximum(runs.t - 0.15, 0)).learning_rate
    for rate in late, 1.05 * hl.predict(runs.problem, rule, runs.t).learning_rate:
        wrong = hl.Prediction.from_arrays(runs.t, learning_rate=rate)
        assert not hl.compare(wrong, runs).agrees
        assert not hl.compare(wrong, hl.load(tmp_path / "runs.npz")).agrees


def test_an_unlisted_jump_is_no_disagreement():
    assert verdict(NOISY, hl.Schedule(lambda t: 1.0 if t < 2.3 else 0.1), 10, d=256).agrees


def test_a_weak_agreement_says_that_it_is_weak():
    runs = hl.simulate(hl.Problem(hl.Isotropic()), hl.Constant(1), [1, 500], d=256, runs=10, seed=0)
    comparison = hl.compare(hl.predict(runs.problem, runs.rule, runs.t, method="eigen"), runs)
    assert re.search(r"inconclusive: a factor of \S+ could have been missed", str(comparison))
    assert f"×{1 + comparison.deviation['risk']:.3g}" in str(comparison)
    assert "e-14" not in str(comparison)


def test_the_exact_mean_is_not_rejected_at_the_edge_of_stability():
    problem, rule, t = NOISY.at_dimension(100), hl.Constant(1.98), [0, 600]
    curve = hl.predict(problem, rule, t)
    assert all(hl.compare(curve, hl.simulate(problem, rule, t, runs=5, seed=s)) for s in range(13))


@pytest.mark.filterwarnings("ignore::highline.DivergenceWarning")
def test_infinite_values_claim_no_resolution_and_lie_above_finite_runs():
    diverged = verdict(NOISY, hl.Constant(30), [20], d=100, runs=5)
    assert (diverged.verdict, diverged.resolution) == ("inconclusive", np.inf)
    stable = hl.simulate(NOISY, hl.Constant(1), [20], d=100, runs=5, seed=0)
    comparison = hl.compare(diverged.prediction, stable)
    assert (comparison.verdict, comparison.gap["risk"][0]) == ("disagrees", -1)
    assert "intrinsic dimension" not in str(comparison)  # It is no fault of the exact mean.


def test_runs_that_blow_up_have_no_exponent_even_before_they_overflow():
    with pytest.warns(hl.ValidityWarning, match="diverge"):
        assert np.isnan(hl.concentration(NOISY, hl.Constant(3), 9, d=[50, 99], seed=0).exponent)


def test_each_dimension_may_have_times_of_its_own():
    rule = hl.optim.SGD(0.003, schedule=hl.Cosine(2000, warmup=30))
    result = hl.concentration(NOISY, rule, 5, d=[50, 200], runs=5, seed=0)
    assert len({len(each.simulation.t) for each in result.comparisons}) == 2
    assert np.isfinite(result.exponent)
