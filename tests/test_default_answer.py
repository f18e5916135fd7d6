"""What a default answer promises, and how a method is chosen."""

import functools
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import highline as hl
from highline.methods import runs as runs_module
from highline.methods.predict import question_of
from highline.methods.rows import Rows
from highline.training import checked_training
from validation.checks.finite import inputs, own

LAW = hl.Problem(hl.Eigenvalues([1.5, 0.5]), noise_std=0.5)
J = np.arange(1.0, 21)
FEW = hl.Problem.from_arrays(J**-1.2, J**-0.4, noise_std=0.5)
_generator = np.random.default_rng(0)
ROWS = _generator.standard_normal((60, 5))
LABELS = ROWS @ np.ones(5) + _generator.standard_normal(60)
SAVED = Path(__file__).parent / "fixtures/saved"


def plain_runs(step, steps, runs=4000):
    """The last excess risk of each run on `FEW`, where `step` turns a gradient into a move."""
    generator, errors, memory = np.random.default_rng(1), np.tile(-(J**-0.4), (runs, 1)), {}
    for _ in range(steps):
        a = generator.standard_normal(errors.shape) * J**-0.6
        slopes = np.vecdot(a, errors) + 0.5 * generator.standard_normal(runs)
        errors -= step(slopes[:, None] * a, memory)
    return errors**2 @ J**-1.2 / 2


def adagrad_norm(g, memory):
    memory["sum"] = memory.get("sum", 0.01) + np.vecdot(g, g)[:, None] / 400
    return 1 / np.sqrt(memory["sum"]) * g / 20


def rmsprop(g, memory):
    memory["v"] = 0.99 * memory.get("v", 0) + 0.01 * g**2
    return 0.05 * g / (np.sqrt(memory["v"]) + 1e-8)


@pytest.mark.parametrize(
    ("rule", "step", "method"),
    [
        (hl.AdaGradNorm(1, 0.1), adagrad_norm, "discrete"),
        (hl.optim.RMSprop(0.05), rmsprop, "eigen"),
    ],
    ids=["AdaGrad-Norm", "RMSprop"],
)
def test_where_the_equations_are_far_off_the_answer_is_the_mean_of_runs(rule, step, method):
    curve, real = hl.predict(FEW, rule, iterations=[3]), plain_runs(step, 3)
    error = np.hypot(curve.standard_error["excess_risk"][0], real.std() / len(real) ** 0.5)
    assert (curve.method, curve.settled) == ("runs", True)
    assert curve.standard_error["excess_risk"][0] <= 0.0125 * curve.excess_risk[0]
    assert abs(curve.excess_risk[0] - real.mean()) < 4 * error
    assert f"the mean of {curve.runs} real runs" in str(curve)
    with pytest.warns(hl.ValidityWarning, match="may be far off"):
        forced = hl.predict(FEW, rule, iterations=[3], method=method)
    assert abs(forced.excess_risk[0] - real.mean()) > 4 * error


def test_a_running_maximum_of_random_swings_needs_runs_even_if_they_are_not_quick(monkeypatch):
    monkeypatch.setattr("highline.methods.predict.CHECKING_SECONDS", 0.0)
    j, steps, runs = np.arange(1.0, 51), 1000, 30
    eigenvalues, target = 10 / j, 0.3 / j
    generator, x = np.random.default_rng(1), np.zeros((runs, 50))
    total, peak = np.ones(runs), np.full(runs, 0.1)
    for _ in range(steps):
        a = generator.standard_normal((runs, 16, 50)) * np.sqrt(eigenvalues)
        slopes = np.vecdot(a, (x - target)[:, None]) + 2 * generator.standard_normal((runs, 16))
        g = np.einsum("rb,rbj->rj", slopes, a) / 16
        total += np.vecdot(g, g) / 50**2
        peak = np.maximum(peak, np.linalg.norm(x, axis=1))
        x -= (peak / np.sqrt(total))[:, None] * g / 50
    rates = peak / np.sqrt(total)

    problem = hl.Problem.from_arrays(eigenvalues, target, noise_std=2)
    call = functools.partial(hl.predict, problem, hl.DoG(0.1), iterations=[steps], batch_size=16)
    curve = call()
    error = np.hypot(curve.standard_error["learning_rate"][0], rates.std() / runs**0.5)
    assert abs(curve.learning_rate[0] - rates.mean()) < 4 * error
    with pytest.warns(hl.ValidityWarning, match="highest of X's random swings"):
        forced = call(method="discrete")
    assert forced.learning_rate[0] < 0.95 * (rates.mean() - 4 * error)


def test_a_finite_problem_follows_its_steps_when_it_is_asked_with_t():
    problem, rule = hl.Problem.from_arrays(np.ones(4), np.ones(4)), hl.Constant(1.5)
    curve = hl.predict(problem, rule, [5])
    assert_allclose(curve.risk, 2 * (1 - 2 * 0.375 + 6 * 0.375**2) ** 20, rtol=1e-8)
    assert "the exact mean of real runs" in str(curve)
    with pytest.warns(hl.ValidityWarning, match="method='discrete'"):
        limit = hl.predict(problem, rule, [5], method="eigen")
    assert_allclose(limit.risk, 2 * np.exp(-0.75 * 5), rtol=1e-8)


def test_a_large_problem_needs_no_runs(monkeypatch):
    monkeypatch.setattr(runs_module, "Simulator", None)
    curve = hl.predict(LAW.at_dimension(10**6), hl.AdaGradNorm(), [1, 100])
    assert (curve.method, curve.runs) == ("discrete", None)
    assert_allclose(curve.risk, hl.predict(LAW, hl.AdaGradNorm(), [1, 100]).risk, rtol=1e-4)


def test_runs_that_would_take_too_long_are_refused_with_what_works():
    with pytest.raises(ValueError, match=r"would take about .* method='runs'.* method='discrete'"):
        hl.predict(FEW, hl.optim.Adam(0.1), iterations=[10**10])
    with pytest.raises(ValueError, match="needs one finite problem"):
        hl.predict(LAW, hl.Constant(1), 1, method="runs")


def test_the_mean_of_runs_repeats_and_keeps_the_order_of_times():
    options = {"batch_size": 4, "method": "runs", "statistics": {"one": np.ones_like}}
    first, second = (
        hl.predict(FEW, hl.optim.SGD(0.1), iterations=[9, 0, 4], **options) for _ in "ab"
    )
    exact = hl.predict(FEW, hl.optim.SGD(0.1), iterations=[9, 0, 4], batch_size=4)
    assert first == second
    assert_allclose(first.statistics["one"], first.squared_distance)
    assert np.all(np.abs(first.risk - exact.risk) <= 4 * first.standard_error["risk"] + 1e-12)


def test_a_mean_that_a_few_runs_carry_says_so(monkeypatch):
    monkeypatch.setattr(runs_module, "UNSETTLED_SECONDS", 0.1)
    problem = hl.Problem.from_arrays([1], [1])
    with pytest.warns(hl.ValidityWarning, match="has not settled"):
        curve = hl.predict(problem, hl.Constant(0.6), iterations=[40], method="runs")
    assert not curve.settled


def test_a_blow_up_makes_the_mean_infinite_unless_it_is_a_freak():
    """At the lower rate, 245,760 runs of a NumPy loop give 0.1338 ± 0.0003, and none blows up."""
    arrays = inputs.gaussian(806868, inputs.powers(11, 0.733), 0.804, 1.43, overlap=0.127)
    problem = hl.Problem.from_arrays(**arrays, loss=hl.PhaseRetrieval(), noise_std=0.689)
    with pytest.warns(hl.DivergenceWarning, match="leaves out 1 more that blew up"):
        rare = hl.predict(problem, hl.optim.SGD(0.004266, weight_decay=2e-4), iterations=[250])
    assert (rare.left_out, rare.diverged_at) == (1, None)
    assert rare.runs >= 4096
    assert abs(rare.squared_distance[0] - 0.1338) < 4 * rare.standard_error["squared_distance"][0]
    with pytest.warns(hl.DivergenceWarning, match="leaves out 1 more that blew up"):
        assert hl.fluctuations(problem, rare.rule, iterations=[250]).spread["risk"][0] < 1
    with pytest.warns(hl.DivergenceWarning, match="diverges"):
        common = hl.predict(problem, hl.optim.SGD(0.011), iterations=[250])
    assert (common.left_out, common.risk[0]) == (0, np.inf)
    assert common.runs < 4096


def test_adam_on_real_rows_is_run():
    problem, options = hl.Problem.from_data(ROWS, LABELS), {"batch_size": 60, "shuffle": True}
    curve, x, v = hl.predict(problem, hl.optim.Adagrad(0.3), iterations=[9], **options), 0, 0
    for _ in range(9):
        g = ROWS.T @ (ROWS @ (x + np.zeros(5)) - LABELS) / 60
        v += g**2
        x -= 0.3 * g / (np.sqrt(v) + 1e-10)
    assert curve.method == "runs"
    assert_allclose(curve.risk, np.mean((ROWS @ x - LABELS) ** 2) / 2, rtol=1e-9)


def test_the_test_loss_keeps_its_digits_near_an_exact_fit():
    problem = hl.Problem.from_data(ROWS[:40], ROWS[:40, 0], test=(ROWS[40:], ROWS[40:, 0]))
    curve = hl.predict(problem, hl.optim.SGD(0.5), iterations=[80], batch_size=40, shuffle=True)
    step = np.eye(5) - 0.5 * ROWS[:40].T @ ROWS[:40] / 40
    expected = np.mean((ROWS[40:] @ np.linalg.matrix_power(step, 80)[0]) ** 2) / 2
    assert expected < 1e-16
    assert_allclose(curve.test_risk, expected, rtol=1e-3)


def test_compare_tests_the_equations_and_never_runs_against_runs():
    rule = hl.optim.RMSprop(0.05)
    runs = hl.simulate(FEW, rule, iterations=[3], runs=500, seed=0)
    comparison = hl.compare(hl.predict(FEW, rule, iterations=[3]), runs)
    assert comparison.prediction.method == "discrete"
    assert "itself a mean of runs" in comparison.notes[0]
    rows = hl.simulate(hl.Problem.from_data(ROWS, LABELS), rule, iterations=[3], runs=9, seed=0)
    with pytest.raises(ValueError, match="no equations are known"):
        hl.compare(hl.predict(rows.problem, rule, iterations=[3]), rows)


def test_saved_results_from_runs_open():
    mean, bands = (
        hl.load(SAVED / f"{kind}_by_runs.npz") for kind in ("prediction", "fluctuations")
    )
    again = hl.predict(mean.problem, mean.rule, iterations=mean.iterations)
    assert (mean.method, mean.settled, bands.method) == ("runs", True, "runs")
    assert np.all(np.abs(again.risk - mean.risk) <= 6 * mean.standard_error["risk"])
    low, high = bands.band("risk")
    assert np.all((low < mean.risk) & (mean.risk < high))


def test_a_running_maximum_of_a_noisy_memory_is_doubted():
    """The peak of an average of G lies well above the peak of its mean."""
    rule, problem = own.AMSGradNorm(0.01, 0.1, 1.0), LAW.at_dimension(100)
    with pytest.warns(hl.ValidityWarning, match="single samples move the learning rate"):
        forced = hl.predict(problem, rule, [100], method="discrete")
    real = hl.simulate(problem, rule, [100], runs=20, seed=0).excess_risk.mean()
    assert forced.excess_risk[0] < 0.95 * real
    assert hl.predict(problem, rule, [100]).excess_risk[0] == pytest.approx(real, rel=0.03)


def test_even_rows_in_many_directions_need_no_runs_and_uneven_ones_do():
    generator, rule, t = np.random.default_rng(0), hl.AdaGradNorm(), [0.3, 3, 30]
    rows = generator.standard_normal((6400, 400))
    labels = rows[:, 0] + generator.standard_normal(6400)

    def by_equations(problem, rule):
        return Rows().solve(question_of(checked_training(problem, rule, t), rule))

    curve, doubt = by_equations(problem := hl.Problem.from_data(rows, labels), rule)
    assert doubt is None
    assert_allclose(curve.risk, hl.simulate(problem, rule, t, runs=32, seed=0).risk.mean(0), 0.03)
    assert "single samples" in by_equations(problem, hl.AdaGradNorm(0.01, 0.05)).doubt.reason
    # Half the rows are longer, in directions of their own.
    rows[:3200, 200:] *= 1.5
    rows[:3200, :200] = rows[3200:, 200:] = 0
    assert by_equations(hl.Problem.from_data(rows, labels), hl.Constant(1.5)).doubt


def test_a_mean_just_short_of_its_standard_error_takes_more_runs(monkeypatch):
    def error_for(goal):
        monkeypatch.setattr(runs_module, "SETTLED_ERROR", goal)
        mean = hl.predict(FEW, hl.optim.SGD(0.05), iterations=[50], method="runs")
        return mean.standard_error["excess_risk"][0] / mean.excess_risk[0]

    goal = 0.9999 * error_for(1.0)
    assert error_for(goal) <= goal


def test_a_standard_error_that_rests_on_one_far_run_takes_more_runs():
    """One run in 25 is far out after 31 steps, and the first 128 runs show only a hint of that."""
    problem = hl.Problem.from_arrays(
        **inputs.columns(354967, inputs.powers(22, 1.59), 2, 2, 1.57, 0.607),
        loss=hl.TwoLayer(2, activation="tanh", points=512, loss=hl.Logistic()),
        mixture=hl.Mixture([[1, 0], [-1, 0], [0, 1]], [1, 1, 0]),
    )
    rule = hl.WeightDecay(hl.RMSprop(gamma=0.729, beta=0.99), 0.114)
    mean = hl.predict(problem, rule, iterations=[31], batch_size=16)
    runs = hl.simulate(problem, rule, iterations=[31], batch_size=16, runs=900, seed=0).risk
    error = np.hypot(mean.standard_error["risk"], runs.std() / 900**0.5)
    assert abs(mean.risk - runs.mean()) < 4 * error


def test_the_peak_of_a_rise_that_ends_in_a_drop_is_judged():
    problem, steps = hl.Problem.from_data(ROWS, LABELS), np.arange(1000)
    rule = hl.optim.SGD(0.3, schedule=0.001 + np.where(steps < 990, steps - 970, 0).clip(0) / 20)
    with pytest.warns(hl.ValidityWarning, match="may be far off"):
        hl.predict(problem, rule, iterations=[1000], method="discrete")


def test_a_run_that_stopped_early_and_blew_up_spoils_the_later_times_too():
    problem = hl.Problem.from_arrays([1], [1], [0.5], loss=hl.PhaseRetrieval())
    rule = hl.Constant(0.05)
    tally = runs_module.Tally(question_of(checked_training(problem, rule, [50, 60]), rule))
    assert np.isfinite(tally.add(1).risk).all()
    runs_module._add({tally: tally.order(1000, end=2)})
    assert tally.prediction().diverged_at <= 50
    assert np.isinf(tally.prediction().risk).all()


@pytest.mark.parametrize(
    ("steps", "words"), [([500], "at least one blew up"), ([0, 500], "while it is finite")]
)
def test_an_infinite_mean_claims_no_standard_error(steps, words):
    with pytest.warns(hl.DivergenceWarning):
        assert words in str(hl.predict(FEW, hl.optim.SGD(50), iterations=steps, method="runs"))
