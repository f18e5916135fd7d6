"""`tune`, against closed forms and plain scans."""

import math
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import highline as hl
from highline.analysis.search import Search
from highline.analysis.trials import Trial
from highline.methods.equations import Equations
from validation.checks.finite import inputs

WHITE = hl.Problem(hl.Isotropic())
NOISY = hl.Problem(hl.PowerLaw(0.2), delta=1.3, noise_std=0.5)
RATES = {"gamma": (1e-3, 1e3)}
BOTH = {"eta": (0.01, 100), "b": (0.01, 100)}


@pytest.fixture(scope="module")
def adagrad():
    return hl.tune(NOISY, hl.AdaGradNorm, 1e4, bounds=BOTH)


@pytest.mark.parametrize("batch_size", [1, 4])
def test_the_best_constant_rate_on_white_data(batch_size):
    """The risk is exp(−γ(2 − γ/B)t)/2. Much of the range diverges, and no trial warns."""
    best = hl.tune(WHITE, hl.Constant, 10, bounds=RATES, batch_size=batch_size)
    assert_allclose(best.settings["gamma"], batch_size, rtol=1e-3)
    assert_allclose(best.value, math.exp(-10 * batch_size) / 2, rtol=1e-5)
    assert best.rule == hl.Constant(**best.settings)
    assert best.prediction == hl.predict(WHITE, best.rule, 10, batch_size=batch_size)
    assert (best.t, best.iterations) == (10, None)
    assert np.isinf(best.trial_values).any()


def test_pytorchs_units():
    """A step multiplies the risk by 1 − 2·lr + lr²(d + B + 1)/B."""
    d, batch = 50, 8
    problem = hl.Problem.from_arrays(np.ones(d), np.ones(d))
    best = hl.tune(problem, hl.optim.SGD, iterations=40, batch_size=batch, bounds={"lr": (1e-4, 9)})
    lr = batch / (d + batch + 1)
    assert_allclose(best.settings["lr"], lr, rtol=1e-3)
    assert_allclose(best.value, d / 2 * (1 - lr) ** 40, rtol=1e-6)
    assert best.iterations == 40


def test_a_rule_keeps_the_settings_that_have_no_range():
    """Half of `lr` is applied, so the best is twice that of the test above."""
    d, batch = 50, 8
    problem, run = hl.Problem.from_arrays(np.ones(d), np.ones(d)), {"iterations": 40}
    recipe = hl.optim.SGD(1e-3, schedule=np.full(40, 0.5))
    best = hl.tune(problem, recipe, bounds={"lr": (1e-4, 9)}, batch_size=batch, **run)
    assert_allclose(best.settings["lr"], 2 * batch / (d + batch + 1), rtol=1e-3)
    table = hl.sweep(problem, recipe, grid={"lr": [best.settings["lr"]]}, batch_size=batch, **run)
    assert_allclose(table.values, [best.value], rtol=1e-4)


def test_no_point_of_a_scan_beats_two_tuned_settings(adagrad):
    eta, b = adagrad.settings.values()
    factors = [0.1, 0.5, 0.97, 1, 1.03, 2, 10]
    rules = [hl.AdaGradNorm(eta * f, b * f * g) for f in factors for g in factors]
    scan = [hl.predict(NOISY, rule, [1e4]).excess_risk[0] for rule in rules]
    assert_allclose(adagrad.value, min(scan), rtol=1e-7)


@pytest.mark.parametrize("axes", [1, 2, 3])
def test_the_search_finds_a_narrow_valley_beside_a_wide_one(axes):
    def value(point):
        x = np.array(point)
        if x[0] > 0.9:
            return math.inf
        return math.exp(min(np.sum((x - 0.2) ** 2), 30 * np.sum((x - 0.73) ** 2) - 0.01))

    search = Search(lambda many: list(map(value, many)), [(0, 1)] * axes)
    assert_allclose(search.by_descents(9, 1e-4), [0.73] * axes, atol=1e-3)


def test_a_range_through_zero_is_linear():
    best = hl.tune(WHITE, lambda shift: hl.Constant(1.5 + shift), 5, bounds={"shift": (-1, 3)})
    assert_allclose(best.settings["shift"], -0.5, atol=1e-3)


def test_a_range_from_zero_finds_a_rate_far_below_its_first_spacing():
    d = 1000
    problem = hl.Problem.from_arrays(np.ones(d), np.ones(d))
    best = hl.tune(problem, hl.optim.SGD, iterations=500, bounds={"lr": (0, 1)})
    assert_allclose(best.settings["lr"], 1 / (d + 2), rtol=1e-3)


def test_the_winner_survives_rounding_and_a_finite_dimension():
    """Without noise on a hard power law, the optimum lies at the edge of stability."""

    def family(gamma):
        return hl.Scaled(hl.Constant(gamma), hl.Cosine(1e5))

    law = hl.Problem(hl.PowerLaw(0.3), delta=1.3)
    best = hl.tune(law, family, 1e5, bounds={"gamma": (0.1, 20)})
    gamma = best.settings["gamma"]
    assert 0.97 < gamma / (2 * 1.7 / 0.7) < 1.02
    assert hl.predict(law, family(float(f"{gamma:.3g}")), [1e5]).risk[0] < 1.02 * best.value
    steps = hl.predict(law.at_dimension(1000), best.rule, 1e5)
    assert steps.risk.max() < 100 * steps.risk[0]
    # The risk blows up on the way, and is down again by the only time that this call asks for.
    stopped = hl.tune(law, family, [1e5], bounds={"gamma": (0.1, 20)})
    assert_allclose(stopped.settings["gamma"], gamma, rtol=5e-4)


def test_a_winner_at_the_edge_keeps_its_margin_and_the_best_of_the_other_setting():
    def cooled(peak, cooldown):
        return hl.Scaled(hl.Constant(peak), hl.WarmupStableDecay(1e4, cooldown=cooldown))

    best = hl.tune(NOISY, cooled, 1e4, bounds={"peak": (0.01, 10), "cooldown": (10, 1e4)})
    peak, threshold = best.settings["peak"], 2 * 1.8 / 0.8
    assert 0.98 < peak / threshold < 0.991
    scan = [
        hl.predict(NOISY, cooled(peak, x), [1e4]).excess_risk[0] for x in range(4000, 7000, 500)
    ]
    assert best.value < 1.001 * min(scan)


def test_a_valley_narrower_than_three_digits_is_passed_over():
    def family(x):
        return hl.Constant(1 / (1.5 + 1e4 * abs(x - 1.2345)) if x < 1.3 else 0.4)

    best = hl.tune(WHITE, family, 5, bounds={"x": (1.23, 1.33)})
    assert_allclose(best.value, math.exp(-0.4 * 1.6 * 5) / 2, rtol=1e-6)


def test_where_the_equations_give_no_value_real_runs_are_searched():
    """The equations of Adam on a dense covariance know no distance."""
    problem = hl.Problem.from_arrays([[2, 0.5], [0.5, 0.3]], [1, -1], noise_std=0.3)
    options = {"iterations": [60], "batch_size": 16}
    bounds, quantity = {"lr": (1e-3, 1)}, "squared_distance"
    best = hl.tune(problem, hl.optim.RMSprop, bounds=bounds, quantity=quantity, **options)

    def real(lr):
        runs = hl.simulate(problem, hl.optim.RMSprop(lr), runs=2000, seed=0, **options)
        return runs.squared_distance.mean()

    assert best.prediction.method == "runs"
    assert best.value == pytest.approx(real(best.settings["lr"]), rel=0.1)
    assert best.value < min(real(best.settings["lr"] * factor) for factor in (0.5, 2))


@pytest.mark.parametrize("at_zero", [hl.optim.SGD, lambda lr: hl.Clipped(hl.Constant(1), lr)])
def test_settings_without_equations_are_run_whatever_the_lower_bound_gives(at_zero):
    """That bound has equations, or is refused. One step of Lion moves each weight by `lr`."""

    def family(lr):
        return hl.optim.Lion(lr) if lr else at_zero(lr)

    problem = hl.Problem.from_arrays([1.0], [0.3])
    best = hl.tune(problem, family, iterations=1, bounds={"lr": (0, 1)})
    assert best.settings["lr"] == pytest.approx(0.3, rel=0.01)


def test_a_winner_whose_own_runs_blow_up_gives_way_to_the_next_best():
    """Phase retrieval's gradient is cubic, so at the equations' best rate a few runs diverge."""
    arrays = inputs.gaussian(455935, np.resize([1, 0.265, 0.0299], 13), 0.612, 0.938, 0.2425)
    problem = hl.Problem.from_arrays(**arrays, loss=hl.PhaseRetrieval(), noise_std=0.115)
    options = {"iterations": [148, 297, 595], "batch_size": 2}
    best = hl.tune(problem, hl.optim.SGD, bounds={"lr": (2.57e-5, 0.257)}, **options)
    runs = hl.simulate(problem, best.rule, runs=400, seed=0, **options).excess_risk[:, -1]
    assert best.iterations == 595
    assert abs(best.value - runs.mean()) < 4 * runs.std() / 400**0.5 < 0.3 * best.value


def test_a_spoilt_winner_gives_way_to_settings_that_differ_in_more_than_an_idle_keyword(
    monkeypatch,
):
    """Here a winner's own runs fail near the best rate, as rare ones do beside a cliff."""
    verdict = Trial.verdict

    def spoilt(trial):
        harm, found = float(trial.rule.lr > 0.28), verdict(trial)
        return found._replace(cost=found.cost + harm, value=found.value + harm)

    monkeypatch.setattr(Trial, "verdict", spoilt)
    problem, bounds = hl.Problem.from_arrays([1, 1], [3, 3]), {"lr": (0.01, 0.3), "idle": (1, 1e3)}
    with warnings.catch_warnings(action="ignore", category=hl.ValidityWarning):  # of the bounds
        best = hl.tune(problem, lambda lr, idle: hl.optim.Lion(lr), iterations=1, bounds=bounds)
    assert 0.1 < best.settings["lr"] < 0.28


def test_runs_that_blow_up_everywhere_are_refused_after_one_answer(monkeypatch):
    verdict, asked = Trial.verdict, []
    monkeypatch.setattr(Trial, "verdict", lambda trial: asked.append(trial) or verdict(trial))
    problem = hl.Problem.from_arrays([1, 1], [3, 3])
    with pytest.raises(ValueError, match="diverges everywhere"):
        hl.tune(problem, hl.optim.Lion, iterations=1, bounds={"lr": (100, 1000)})
    assert len(asked) == 1


def test_a_sequence_of_times_tunes_the_stop():
    """The rate is too large after t = 3, so that is when to stop."""

    def family(gamma):
        return hl.Schedule(lambda t: gamma if t < 3 else 2.5, breaks=[3])

    stopped = hl.tune(WHITE, family, [6, 1, 3, 4], bounds={"gamma": (0.1, 2)})
    assert stopped.t == 3
    assert_allclose(stopped.value, math.exp(-3) / 2, rtol=1e-6)
    late = hl.tune(WHITE, family, 6, bounds={"gamma": (0.1, 2)})
    assert_allclose(late.value, math.exp(-3 + 3 * 1.25) / 2, rtol=1e-6)
    assert "at t = 3. Give a sequence" in str(late)
    assert "sequence" not in str(stopped)


def test_another_quantity_has_another_optimum():
    problem = hl.Problem(hl.PowerLaw(0.2), delta=0.3, noise_std=0.5)
    near = hl.tune(problem, hl.Constant, 100, bounds=RATES, quantity="squared_distance")
    low = hl.tune(problem, hl.Constant, 100, bounds=RATES)
    assert near.value == near.prediction.squared_distance[-1]
    assert near.value < 0.95 * low.prediction.squared_distance[-1]


@pytest.mark.parametrize(("bounds", "side"), [((0.01, 0.5), "upper"), ((1.2, 9), "lower")])
@pytest.mark.parametrize("more", [{}, {"spare": (-1, 2)}])
def test_an_optimum_on_a_bound_warns(bounds, side, more):
    def family(gamma, spare=0):
        return hl.Constant(1 + (gamma - 1) * (1 + spare**2 / 9))

    with pytest.warns(hl.ValidityWarning, match=f"gamma.*{side} bound") as caught:
        best = hl.tune(WHITE, family, 5, bounds={"gamma": bounds} | more)
    assert best.settings["gamma"] == bounds[side == "upper"]
    assert len(caught) == 1


def test_only_the_winners_warning_is_shown_and_its_advice_works():
    small = WHITE.at_dimension(5)
    with pytest.warns(hl.ValidityWarning, match="method='discrete'") as caught:
        hl.tune(small, hl.Constant, 4, bounds=RATES, method="eigen")
    assert [warning.filename for warning in caught] == [__file__]
    best = hl.tune(small, hl.Constant, 4, bounds=RATES)
    assert_allclose(best.settings["gamma"], 5 / 7, rtol=1e-3)


def test_settings_that_the_family_refuses_are_bad_values():
    best = hl.tune(WHITE, hl.Constant, 5, bounds={"gamma": (-3, 3)})
    assert_allclose(best.settings["gamma"], 1, rtol=1e-3)
    assert "12 failed" in str(best)


def test_failures_of_the_solver_are_reported_where_they_matter(monkeypatch):
    solve = Equations.solve

    def messages(limit, **options):
        def frail(self, question):
            if question.rule.gamma > limit or question.rtol < 1e-6:
                raise hl.SolverError("too hard")
            return solve(self, question)

        monkeypatch.setattr(Equations, "solve", frail)
        with warnings.catch_warnings(record=True, action="always") as caught:
            hl.tune(WHITE, hl.Constant, 5, bounds=RATES, **options)
        return [str(warning.message) for warning in caught]

    assert messages(100, rtol=1e-6) == []
    assert ["may have been missed" in text for text in messages(0.7, rtol=1e-6)] == [True]
    assert ["only rtol = 0.0001" in text for text in messages(100)] == [True]


def test_a_risk_that_underflows_warns():
    with pytest.warns(hl.ValidityWarning, match="end the run earlier"):
        hl.tune(WHITE, hl.Constant, 1e4, bounds=RATES).plot()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"bounds": {}}, ValueError, "1 to 6 keywords"),
        ({"bounds": (0, 1)}, TypeError, "must map keywords"),
        ({"bounds": {"gamma": (2, 1)}}, ValueError, "low < high"),
        ({"bounds": {"gamma": (1, 1)}}, ValueError, "low < high"),
        ({"bounds": {"gamma": 1}}, ValueError, "pair"),
        ({"bounds": {"gamma": (1, math.inf)}}, ValueError, "finite"),
        ({"bounds": {"lr": (1, 2)}}, TypeError, "'lr'.*its keywords are gamma"),
        ({"family": hl.Momentum, "bounds": {"friction": (1, 2)}}, TypeError, "'rule'.*partial"),
        ({"family": "constant"}, TypeError, "family must be a rule"),
        ({"family": hl.AdaGradNorm()}, TypeError, "'gamma'.*its keywords are eta, b"),
        ({"family": lambda gamma: gamma}, TypeError, "returns must be a Rule"),
        ({"bounds": {"gamma": (50, 90)}}, ValueError, "diverges everywhere"),
        ({"bounds": {"gamma": (3, 4)}}, ValueError, "diverges everywhere"),
        ({"bounds": {"gamma": (-2, -1)}}, ValueError, "gamma must be"),
        ({"t": -1}, ValueError, "t must be"),
        ({"t": None}, TypeError, "t must be"),
        ({"t": None, "iterations": 10}, ValueError, "needs a dimension"),
        ({"quantity": "loss"}, ValueError, "quantity must be one of"),
        ({"quantity": "test_risk"}, ValueError, "needs test rows"),
        ({"problem": NOISY, "quantity": "squared_distance"}, ValueError, "infinite from the start"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        hl.tune(**{"problem": WHITE, "family": hl.Constant, "t": 10, "bounds": RATES} | changes)


def test_an_interrupt_ends_the_search_and_its_silence(capsys):
    def family(gamma):
        if gamma > 1:
            raise KeyboardInterrupt
        return hl.Constant(gamma)

    with pytest.raises(KeyboardInterrupt):
        hl.tune(WHITE, family, 10, bounds=RATES, progress=True)
    assert "tune" in capsys.readouterr().err
    with pytest.warns(hl.DivergenceWarning):
        hl.predict(WHITE, hl.Constant(50), 10)


def test_it_is_saved_whole_and_plots_its_slices(adagrad, tmp_path):
    adagrad.save(tmp_path / "t.npz")
    loaded = hl.load(tmp_path / "t.npz")
    assert loaded == adagrad
    assert str(loaded) == str(adagrad)
    eta, values = loaded.plot(label="AdaGrad").axes[0].lines[0].get_data()
    assert (eta[0], eta[-1]) == BOTH["eta"]
    rule = hl.AdaGradNorm(eta[3], adagrad.settings["b"])
    assert_allclose(values[3], hl.predict(NOISY, rule, 1e4).excess_risk[-1], rtol=1e-4)
    adagrad.save(tmp_path / "t.csv")
    table = np.genfromtxt(tmp_path / "t.csv", delimiter=",", names=True)
    assert_allclose(table[0].tolist(), [*adagrad.settings.values(), adagrad.value], rtol=1e-4)


@pytest.mark.parametrize("kind", ["tuning", "optimal_schedule"])
def test_the_first_saved_files_still_open(kind):
    old = hl.load(Path(__file__).parent / f"fixtures/saved/{kind}.npz")
    assert_allclose(hl.predict(old.prediction.problem, old.rule, old.t).excess_risk[-1], old.value)
    assert f"{old.value:.6g}" in str(old)
    assert old.plot().axes[0].lines
