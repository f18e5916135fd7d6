"""Fits to training logs: forecasts, bands, refusals, searches and saved files."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from logged_runs import DECAY, LONGER, SEEN, TRUTH, N, adamw, log_of
from numpy.testing import assert_allclose

import highline as hl
from highline.analysis.logs.equations import model, strides
from highline.analysis.logs.forecast import Recipe
from validation.checks.logs import LAWS, power_law

SAVED = Path(__file__).parent / "fixtures/saved"


@pytest.fixture(scope="module")
def logs():
    return {
        name: log_of(recipe, noise=2e-4, seed=i) for i, (name, recipe) in enumerate(SEEN.items())
    }


@pytest.fixture(scope="module")
def fit(logs):
    return hl.fit_logs(logs, weight_decay=DECAY)


def cosine(lr, length=2 * N):
    return adamw(lr, hl.Cosine(length, warmup=200))


@pytest.mark.parametrize(
    "schedule",
    [
        hl.Cosine(3 * N, warmup=500),
        hl.WarmupStableDecay(3 * N, warmup=200, cooldown=1000),
        hl.WarmupStableDecay(2 * N, cooldown=0, floor=0.1),
        lambda k: 0.3 ** (k // 7001),
        lambda k: 0.55 + 0.45 * np.cos(k / 100),
        # A pulse. Its sides take a few steps, since neither resolves a ramp within one step.
        lambda k: np.interp(k, [15_001, 15_005, 15_031, 15_035], [0.05, 1, 1, 0.05]),
    ],
)
def test_strides_agree_with_taking_every_step(schedule):
    optimiser, steps = adamw(2e-3, schedule), np.array([1000.0, 15_100, 20_100, 29_500, 3 * N])
    equations = model(np.array([[*TRUTH.values()]]), np.array([100.0]))
    found = equations.losses(strides(*Recipe.of(optimiser, 3.0 * N), steps))[0]
    assert_allclose(found, log_of(optimiser, 3 * N, 1).loss[steps.astype(int)], rtol=2e-4)


@pytest.mark.parametrize("law", [LAWS[0], LAWS[-1]])
def test_logs_of_a_power_law_give_back_its_curves_and_its_exponent(law):
    assert [check.name for check in power_law(*law) if not check.passed] == []


def test_a_longer_run_at_another_rate_is_forecast_within_its_band(fit):
    real = log_of(LONGER, 3 * N).query("step >= 800")
    forecast = hl.predict(fit, LONGER, iterations=real.step)
    low, high = forecast.band()
    assert_allclose(forecast.risk, real.loss, rtol=2e-3)
    assert ((low < real.loss) & (real.loss < high)).all() and (high - low).max() < 0.05
    assert (forecast.band(0.5)[1] < high).all() and (high < forecast.band(0.99)[1]).all()
    assert_allclose(forecast.learning_rate[:-1], real.lr[:-1])


def test_steps_keep_their_order_and_a_horizon_gets_a_grid(fit):
    whole = hl.predict(fit, LONGER, iterations=3 * N)
    assert whole.iterations[[0, -1]].tolist() == [800, 3 * N]
    some = hl.predict(fit, LONGER, iterations=[3 * N, 800, 3 * N])
    assert_allclose(some.risk, whole.risk[[-1, 0, -1]], rtol=2e-5)


def test_what_no_log_bears_out_widens_the_band(fit):
    def last(optimiser):
        forecast = hl.predict(fit, optimiser, iterations=[0, 300, 2 * N])
        return forecast.risk, forecast.relative_error

    (risk, error), schedule = last(cosine(1e-3)), cosine(1e-3).schedule
    assert error[0] > error[1] > 20 * error[2]
    other_risk, other_error = last(adamw(1e-3, schedule, weight_decay=0))
    real = log_of(adamw(1e-3, schedule, weight_decay=0), 2 * N).loss.iloc[-1]
    assert abs(other_risk[-1] - real) < abs(risk[-1] - real) / 3
    assert other_error[-1] > abs(np.log(other_risk[-1] / risk[-1]))
    assert last(cosine(4e-3))[1][-1] > 1.5 * last(cosine(2e-3))[1][-1]


def test_runs_may_differ_in_their_weight_decay():
    recipes = [*SEEN.values(), adamw(2e-3, SEEN["cosine"].schedule, 0.4)]
    fit = hl.fit_logs(list(map(log_of, recipes)), weight_decay=[0.1, 0.1, 0.1, 0.4])
    between = log_of(adamw(1e-3, hl.Linear(N, warmup=200), 0.25))
    assert fit.check(between, weight_decay=0.25).mean_error.item() < 1e-3
    assert fit.check(between, weight_decay=0.1).mean_error.item() > 5e-3
    with pytest.raises(ValueError, match="differ in their weight decay"):
        fit.check(between)


def test_noisy_training_losses_with_spikes_and_a_crash():
    logs = [log_of(recipe, every=1, noise=0.02, seed=i) for i, recipe in enumerate(SEEN.values())]
    logs[0].loc[3000:3150, "loss"] += 3 * np.exp(-np.arange(151) / 30)
    logs[1].loc[::97, "loss"] *= 2
    logs[0].loc[9000:, "loss"] = np.r_[np.geomspace(4, 40, 200), np.full(801, np.nan)]
    fit = hl.fit_logs(logs, weight_decay=DECAY)
    assert fit.scatter == pytest.approx(0.02, rel=0.05)
    assert "table 1 blew up" in str(fit)
    real = log_of(LONGER, 3 * N, every=10, noise=0.02, seed=9).query("step >= 800")
    forecast = hl.predict(fit, LONGER, iterations=real.step)
    assert forecast.risk[-1] == pytest.approx(log_of(LONGER, 3 * N).loss.iloc[-1], rel=0.01)
    # The share of 2900 independent losses has a standard error of 0.006.
    assert 0.87 < real.loss.between(*forecast.band()).mean() < 0.95


@pytest.mark.parametrize("end", [100, 3000])
def test_a_run_whose_loss_turns_to_nan_speaks_against_its_rate(logs, end):
    hot = log_of(cosine(4e-3, N))
    hot["loss"] = hot.loss.where(hot.step <= end)
    sparse = logs["cosine"].assign(loss=logs["cosine"].loss[5::20])
    fit = hl.fit_logs(logs | {"hot": hot, "cosine": sparse}, weight_decay=DECAY)
    assert [note for note in fit.notes if "blew" in note] == [
        f"hot blew up, so it was cut off at step {end}."
    ]
    with pytest.raises(ValueError, match=r"a run at 0\.004 blew up"):
        hl.predict(fit, cosine(4e-3), iterations=2 * N)


def test_a_fit_cannot_tune_the_batch_size(fit):
    with pytest.raises(TypeError, match="batch_size has no meaning"):
        hl.tune(fit, cosine, bounds={"lr": (1e-3, 2e-3), "batch_size": (8, 64)}, iterations=N)


def test_check_measures_each_run(fit):
    real = log_of(LONGER, 3 * N)
    rows = fit.check({"true": real, "off": real.assign(loss=real.loss + 0.1), "short": real[:5]})
    assert_allclose(rows.mean_error, [0, 0.1, np.nan], atol=3e-3)
    assert_allclose(rows.last_error["off"], rows.last_loss["off"] - rows.forecast["off"], atol=1e-4)
    assert rows.eval("low < last_loss < high").tolist() == [True, False, False]
    assert rows.supported.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("optimiser", "length", "advice"),
    [
        (cosine(1e-3, 20 * N), 20 * N, "add a run of at least 20000 steps"),
        (cosine(1e-3), 10**15, "over 10 times the longest"),
        (cosine(1e-3, 500), 500, "before the first fitted loss"),
        (cosine(5e-3), N, "peaks from 0.00025 to 0.004; add a run .* near 0.005"),
        (cosine(1e-4), N, "near 0.0001"),
        (cosine(0.0), N, "the peak rate is 0"),
        (adamw(1e-3, None, weight_decay=50), N, "in doubt by over 10%"),
        (hl.optim.Adam(1e-3, weight_decay=0.1), N, "use optim.AdamW"),
    ],
)
def test_a_forecast_that_the_logs_cannot_support_is_refused(fit, optimiser, length, advice):
    with pytest.raises(ValueError, match=advice):
        hl.predict(fit, optimiser, iterations=length)


def test_constant_runs_forecast_only_constant_runs(logs):
    fit, flat = hl.fit_logs(logs["constant"], weight_decay=DECAY), SEEN["constant"]
    real = log_of(flat, 2 * N).loss.iloc[-1]
    assert hl.predict(fit, flat, iterations=2 * N).risk[-1] == pytest.approx(real, abs=0.01)
    with pytest.raises(ValueError, match="add a run whose rate decays"):
        hl.predict(fit, SEEN["wsd"], iterations=N)
    with pytest.raises(ValueError, match="add a run whose rate decays"):
        hl.optimal_schedule(fit, iterations=N)
    with pytest.raises(ValueError, match=r"peaks from 0\.001 to 0\.001"):
        hl.predict(fit, adamw(2e-3, flat.schedule), iterations=N)
    assert not fit.check(logs["wsd"]).supported.item()


def test_a_rate_that_blew_up_is_not_forecast(logs):
    wild = log_of(cosine(3e-3, N))
    wild.loc[5:, "loss"] = 7.5
    fit = hl.fit_logs(logs | {"wild": wild}, weight_decay=DECAY)
    assert fit.names == tuple(logs) and "wild has no loss to fit" in str(fit)
    with pytest.raises(ValueError, match=r"a run at 0\.003 blew up"):
        hl.predict(fit, cosine(3e-3), iterations=N)


def test_runs_of_different_networks_are_refused(logs):
    other = logs["cosine"].assign(loss=logs["cosine"].loss * 3)
    with pytest.raises(ValueError, match="does not describe these logs: its best fit misses other"):
        hl.fit_logs({"cosine": logs["cosine"], "wsd": logs["wsd"][::2], "other": other[::2]})


def test_bad_arguments_are_named(fit, logs):
    for options, cause in [
        ({"t": 3.0}, "give iterations="),
        ({"iterations": N, "batch_size": 8}, "batch_size has no meaning"),
        ({"iterations": N + 0.5}, "whole numbers"),
    ]:
        with pytest.raises((TypeError, ValueError), match=cause):
            hl.predict(fit, LONGER, **options)
    with pytest.raises(TypeError, match=r"optim\.AdamW"):
        hl.predict(fit, hl.AdaGradNorm(), iterations=N)
    with pytest.raises(ValueError, match="level"):
        hl.predict(fit, LONGER, iterations=N).band(90)
    for options, cause in [
        ({"weight_decay": -1}, "at least 0"),
        ({"weight_decay": [0.1, 0.1]}, "each of the 3 runs"),
        ({"first_step": 9800}, "needs 12 losses from step 9800 on"),
    ]:
        with pytest.raises(ValueError, match=cause):
            hl.fit_logs(logs, **options)


def real_loss(optimiser):
    return log_of(optimiser, 2 * N).loss.iloc[-1]


def test_tune_finds_the_rate_that_real_runs_prefer(fit):
    def sized(lr, iterations):
        return adamw(lr, hl.WarmupStableDecay(iterations, warmup=200))

    def family(lr):
        return sized(lr, 2 * N)

    best = hl.tune(fit, sized, bounds={"lr": (1e-5, 1e-1)}, iterations=2 * N)
    assert best.rule == family(**best.settings) and best.iterations == 2 * N
    assert best == hl.tune(fit, family(1e-3), bounds={"lr": (1e-5, 1e-1)}, iterations=2 * N)
    assert best.value == pytest.approx(real_loss(best.rule), abs=3e-3)
    assert real_loss(best.rule) < min(real_loss(family(best.rule.lr * x)) for x in (0.7, 1.4))
    with pytest.warns(hl.ValidityWarning, match="upper bound"):
        hl.tune(fit, family, bounds={"lr": (3e-4, 5e-4)}, iterations=2 * N)
    with pytest.warns(hl.ValidityWarning, match="just beyond the best"):
        hl.tune(fit, lambda lr: cosine(lr, 2000), bounds={"lr": (1e-3, 1)}, iterations=2000)
    with pytest.raises(ValueError, match="speak only for peaks"):
        hl.tune(fit, family, bounds={"lr": (0.1, 1)}, iterations=N)


def test_the_optimal_schedule_beats_its_rivals_in_real_runs(fit):
    best = hl.optimal_schedule(fit, iterations=2 * N)
    assert best.settings == {"max_rate": 2e-3, "warmup": 200}
    assert best.value == pytest.approx(real_loss(best.rule), abs=3e-3)
    assert real_loss(best.rule) < min(real_loss(rival.rule) for rival in best.rivals.values())
    rates = best.to_frame().learning_rate
    assert rates.max() <= 2e-3 and (np.diff(rates[1:]) <= 0).all()
    assert hl.optimal_schedule(fit, iterations=N, max_rate=1e-3).rule.lr <= 1e-3


def test_an_optimal_schedule_without_a_warmup():
    shapes = hl.Cosine(N), hl.WarmupStableDecay(N)
    fit = hl.fit_logs([log_of(adamw(1e-3, shape)) for shape in shapes], weight_decay=DECAY)
    best = hl.optimal_schedule(fit, iterations=2 * N)
    assert best.rule.schedule(0) == 1
    assert real_loss(best.rule) < min(real_loss(rival.rule) for rival in best.rivals.values())


def examples(fit):
    forecast = hl.predict(fit, LONGER, iterations=[N, 2 * N, 3 * N])
    tuning = hl.tune(fit, lambda lr: adamw(lr, None), bounds={"lr": (3e-4, 4e-3)}, iterations=N)
    schedule = hl.optimal_schedule(fit, iterations=N)
    return {"log_fit": fit, "forecast": forecast, "log_tuning": tuning, "log_schedule": schedule}


def test_results_print_plot_and_come_back_from_files(fit, tmp_path):
    for result in examples(fit).values():
        result.save(tmp_path / "r.npz")
        loaded = hl.load(tmp_path / "r.npz")
        assert loaded == result == pickle.loads(pickle.dumps(result))
        assert str(loaded) == str(result) and all(panel.lines for panel in loaded.plot().axes)
        result.save(tmp_path / "r.csv")
        assert pd.read_csv(tmp_path / "r.csv").shape == result.to_frame().shape


def test_saved_results_still_open():
    fit, forecast = hl.load(SAVED / "log_fit.npz"), hl.load(SAVED / "forecast.npz")
    again = hl.predict(fit, forecast.rule, iterations=forecast.iterations)
    assert_allclose(again.band(), forecast.band(), rtol=1e-4)
    for name in "log_tuning", "log_schedule":
        best = hl.load(SAVED / f"{name}.npz")
        last = hl.predict(fit, best.rule, iterations=best.iterations).risk[-1]
        assert last == pytest.approx(best.value, rel=1e-4)
        assert str(best) and best.plot().axes[0].lines


def test_names_of_runs_stay_text(logs, tmp_path):
    fit = hl.fit_logs({"=a $\\b$": logs["cosine"], "_c": logs["wsd"]}, weight_decay=DECAY)
    figure = fit.plot()
    figure.canvas.draw()
    assert len(figure.axes[0].get_legend().texts) == 2
    fit.save(tmp_path / "fit.csv")
    assert pd.read_csv(tmp_path / "fit.csv").run[0] == "'=a $\\b$"
