"""Tables of rates, batches and momenta that vary, and users' updates, against the NumPy twins."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad, solve_ivp

import highline as hl
from tests.update_twins import picked_rows
from validation.checks.finite import inputs, own, twins
from validation.checks.finite.twins import expectation
from validation.checks.finite.twins.runs import Training

D, STEPS = 12, np.array([1, 30, 70, 120])
ARRAYS = inputs.gaussian(0, inputs.powers(D, 1.0), 0.3, 1.0, overlap=0.3, scatter=0.5, dense=True)
PROBLEM, TWIN = (lib.Problem.from_arrays(**ARRAYS, noise_std=0.3) for lib in (hl, twins))
ROWS = inputs.rows(0, 50, 6, 0.5, 0.3, outputs=3, test=True, x0=True)
TABLE = np.random.default_rng(0).uniform(0, 1, 120)
CYCLE = 0.6 + 0.3 * np.abs(np.linspace(-1, 1, 120))
LAW = hl.Problem(hl.Isotropic(), noise_std=0.5)
SGD = hl.optim.SGD(0.05)


def ramp(k):
    return 2 if k < 50 else 16


def both(source):
    """The rule in the library's terms, and in the twins'."""
    scope = {"TABLE": TABLE, "CYCLE": CYCLE}
    return (eval(source, scope | {"hl": a, "own": b}) for a, b in ((hl, own), (twins, twins)))


def assert_same_mean(ours, theirs):
    error = np.hypot(*(runs.std(axis=0) / len(runs) ** 0.5 for runs in (ours, theirs)))
    assert np.all(np.abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 4 * error + 1e-12)
    assert np.all(4 * error < 0.15 * theirs.mean(axis=0))


LINEAR = [
    ("hl.optim.SGD(0.05)", ramp),
    ("hl.optim.SGD(0.02, 0.8, weight_decay=0.1)", 1 + np.arange(120) % 7),
    ("hl.optim.SGD(0.1, schedule=TABLE)", 4),
    ("hl.optim.SGD(0.02, CYCLE, schedule=list(TABLE))", 4),
    ("hl.optim.SGD(0.02, lambda k: CYCLE[k], nesterov=True, weight_decay=0.1)", ramp),
    ("own.TwoMomenta(hl.optim.SGD(0.05, weight_decay=0.1), 0.5, 0.95, 40)", ramp),
    ("hl.Momentum(hl.Momentum(hl.Constant(0.5), 2.0), 5.0)", 4),
    ("hl.optim.DANA(0.05, kappa=0.8)", 4),
    ("hl.Averaged(hl.optim.SGD(0.1), start=5)", 2),
    ("hl.Averaged(hl.optim.SGD(0.1), forgetting_rate=0.5, start=5)", ramp),
]


@pytest.mark.parametrize(("source", "batch_size"), LINEAR, ids=[each[0] for each in LINEAR])
def test_a_linear_recipe_follows_the_exact_recursion_in_both_engines(source, batch_size):
    ours, twin = both(source)
    exact = expectation.means(Training(TWIN, twin, batch_size), STEPS)
    curve = hl.predict(PROBLEM, ours, iterations=STEPS, batch_size=batch_size)
    assert curve.method == "discrete"
    assert_allclose(curve.excess_risk, exact["excess_risk"], rtol=1e-8)
    assert_allclose(curve.squared_distance, exact["squared_distance"], rtol=1e-8)
    runs = hl.simulate(PROBLEM, ours, iterations=STEPS, batch_size=batch_size, runs=1000, seed=0)
    assert_same_mean(runs.excess_risk, exact["excess_risk"][None])


def test_strides_stop_at_a_change_of_batch_or_momentum_and_at_the_start_of_an_average():
    def recipe(lib):
        sgd = lib.optim.SGD(1e-4, lambda k: 0.5 if k < 14_001 else 0.8)
        return lib.Averaged(sgd, start=21_000 / D), lambda k: 1 if k < 7003 else 5

    (ours, sizes), steps = recipe(hl), [10_000, 21_500, 27_000]
    curve = hl.predict(PROBLEM, ours, iterations=steps, batch_size=sizes)
    exact = expectation.means(Training(TWIN, *recipe(twins)), steps)
    assert curve.steps < 20_000
    assert_allclose(curve.excess_risk, exact["excess_risk"], rtol=1e-8)


@pytest.mark.parametrize(
    ("source", "batch_size"),
    [
        ("hl.optim.Lion(0.003, weight_decay=0.5)", 4),
        ("hl.Momentum(hl.SignSGD(0.05), 2.0)", 4),
        ("hl.Averaged(hl.optim.AdamW(0.02, weight_decay=0.5), start=3)", 4),
        ("hl.ScheduleFree(hl.optim.Adam(0.02, weight_decay=0.5))", 4),
        ("hl.optim.Adam(0.01, (CYCLE, 0.99))", 4),
        ("hl.optim.Adam(0.01)", ramp),
    ],
)
def test_a_recipe_without_equations_is_predicted_by_runs(source, batch_size):
    (ours, twin), run = both(source), {"iterations": STEPS, "batch_size": batch_size}
    theirs = Training(TWIN, twin, batch_size).runs(1000, STEPS, np.random.default_rng(1))
    assert_same_mean(hl.simulate(PROBLEM, ours, runs=1000, seed=0, **run).risk, theirs["risk"])
    assert hl.predict(PROBLEM, ours, **run).method == "runs"
    with pytest.raises(ValueError, match="no equations"):
        hl.predict(PROBLEM, ours, method="discrete", **run)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_ramp_on_real_rows_goes_to_runs(shuffle):
    problem, run = hl.Problem.from_data(**ROWS), {"batch_size": ramp, "shuffle": shuffle}
    twin = Training(twins.Problem.from_data(**ROWS), twins.optim.SGD(0.05), ramp, shuffle)
    ours = hl.simulate(problem, SGD, iterations=STEPS, runs=1000, seed=0, **run)
    theirs = twin.runs(1000, STEPS, np.random.default_rng(1))
    assert_same_mean(ours.excess_risk, theirs["excess_risk"])
    curve = hl.predict(problem, SGD, samples=[777, 150], **run)
    assert curve.method == "runs"
    assert curve.iterations.tolist() == [twin.steps_within(777), twin.steps_within(150)]


def test_on_a_law_the_batch_is_a_function_of_t():
    def sizes(t):
        return 1 + t if t < 3 else 16

    def slopes(t, state):
        excess, total = state
        rate, gradient = total**-0.5, (2 * excess + 0.25) / sizes(t)
        return -2 * rate * excess + rate**2 * gradient / 2, gradient

    t = [1, 2.9, 6]
    expected = solve_ivp(slopes, (0, 6), [0.5, 1], "DOP853", t, rtol=1e-12, atol=1e-14).y[0]
    curve = hl.predict(LAW, hl.AdaGradNorm(), t, batch_size=sizes)
    assert_allclose(curve.excess_risk, expected, rtol=2e-8)
    runs = hl.simulate(LAW, SGD, [1, 2], d=10, batch_size=lambda t: 2 if t < 1 else 5, seed=0)
    assert runs.samples.tolist() == [20, 70]
    polyak = hl.predict(hl.Problem(hl.Isotropic()), hl.Polyak(), t, batch_size=sizes)
    assert_allclose(polyak.learning_rate, [2, 3.9, 16], rtol=1e-8)


@pytest.mark.parametrize("start", [2, 1000])
def test_the_tail_average_of_a_law(start):
    def variance(t):  # at the rate 1, where an error fades as e^(−t)
        return 0.25 + 0.75 * math.exp(-t)

    end = start + 3
    pairs = quad(lambda s: 2 * variance(s) * -math.expm1(s - end), start, end, epsrel=1e-12)[0]
    curve = hl.predict(LAW, hl.Averaged(hl.Constant(1.0), start=start), [start / 2, start, end])
    assert_allclose(2 * curve.excess_risk, [variance(start / 2), variance(start), pairs / 9], 1e-8)


def test_a_late_tail_average_is_reached_in_strides():
    lr, d, count = 0.01, 20, 5e9
    curve = hl.predict(
        LAW.at_dimension(d), hl.Averaged(hl.optim.SGD(lr), start=count / d), iterations=[2 * count]
    )
    variance = lr * d * 0.25 / (2 - (d + 2) * lr)  # An error fades as (1 − lr)^k.
    assert_allclose(2 * curve.excess_risk, variance * (2 / lr - 1) / count, rtol=1e-7)
    assert curve.steps < 1e6


def test_a_budget_takes_the_steps_that_fit():
    curve = hl.predict(PROBLEM, SGD, samples=[131, 99, 132], batch_size=ramp)
    assert (curve.iterations.tolist(), curve.samples.tolist()) == ([51, 49, 52], [116, 98, 132])
    assert hl.predict(PROBLEM, SGD, samples=1000, batch_size=16).samples[-1] == 992
    assert hl.predict(PROBLEM, SGD, samples=9, batch_size=[2, 3, 4]).iterations[-1] == 3
    run = {"samples": [48, 50, 70], "batch_size": 16, "shuffle": True}
    shuffled = hl.predict(hl.Problem.from_data(**ROWS), SGD, **run)
    assert (shuffled.iterations.tolist(), shuffled.samples.tolist()) == ([3, 4, 5], [48, 50, 66])


def test_a_varying_recipe_is_saved_whole_and_compared(tmp_path):
    rule, problem = hl.optim.SGD(0.002, CYCLE, schedule=TABLE), LAW.at_dimension(100)
    run = {"iterations": 120, "batch_size": ramp}
    hl.predict(problem, rule, **run).save(tmp_path / "curve.npz")
    old = hl.load(tmp_path / "curve.npz")
    again = hl.predict(old.problem, old.rule, old.t, batch_size=old.batch_size)
    assert_array_equal(again.risk, old.risk)
    assert "in batches of 2 to 16" in repr(old)
    assert old.plot(x="samples").axes[0].lines[0].get_xdata()[-1] == 1220
    assert hl.compare(old, hl.simulate(problem, rule, runs=20, seed=0, **run)).agrees
    assert hl.fluctuations(problem, hl.optim.SGD(0.002), **run).prediction.samples[-1] == 1220


class Decaying(hl.Update):
    def start(self):
        return {"total": 0.0}

    def step(self, now, memory, direction):
        memory.total = 0.75 * memory.total + direction + 0.2 * now.weight
        return memory.total


def test_a_users_heavy_ball_is_ours_at_a_finite_d_and_in_the_limit():
    ours = hl.predict(PROBLEM, Decaying(SGD), iterations=STEPS).risk
    built_in = hl.optim.SGD(0.05, 0.75, weight_decay=0.2)
    assert_allclose(ours, hl.predict(PROBLEM, built_in, iterations=STEPS).risk, rtol=1e-8)
    limit = hl.predict(LAW, hl.WeightDecay(hl.Constant(0.4), 0.2), 5).risk
    assert_allclose(hl.predict(LAW, Decaying(hl.Constant(0.1)), 5).risk, limit, rtol=2e-8)


@pytest.mark.parametrize("rule", [Decaying(SGD), own.TwoMomenta(SGD, 0.5, 0.9, 40)], ids=type)
def test_a_users_linear_update_runs_on_folded_eigenspaces(rule):
    problem, run = LAW.at_dimension(50), {"iterations": STEPS, "batch_size": 16}
    runs = hl.simulate(problem, rule, runs=500, seed=0, **run)
    assert_same_mean(runs.excess_risk, hl.predict(problem, rule, **run).excess_risk[None])


@pytest.mark.parametrize(
    ("step", "is_linear"),
    [
        (lambda _, now, __, g: g * math.exp(-now.iteration * now.lr) - now.weight / 3, True),
        (lambda _, now, __, g: 0.0 if now.iteration % 7 == 3 else -g, True),
        (lambda _, now, __, g: min(g, 1e200), False),
        (lambda _, now, __, g: np.sign(g) if 10**6 < now.iteration < 10**6 + 2 else g, False),
        (lambda _, now, __, g: g + 1e-300, False),
        (lambda _, now, __, g: g + now.lr, False),
        (lambda _, now, __, g: g * now.weight, False),
        (lambda _, now, __, g: 1 / g, False),
    ],
)
def test_only_a_step_that_is_linear_on_every_branch_has_equations(step, is_linear):
    update = type("Tried", (hl.Update,), {"step": step, "__module__": __name__})(SGD)
    assert update._updates()[0]._has_equations() == is_linear


def test_mean_squared_error_is_the_mean_over_rows_and_outputs():
    problem, weights = hl.Problem.from_data(**ROWS, loss=hl.MeanSquaredError()), ROWS["x0"].copy()
    features, labels, (test_features, test_labels) = ROWS["features"], ROWS["labels"], ROWS["test"]
    for batch in picked_rows(3, len(features), 20, 4):
        residuals = features[batch] @ weights.T - labels[batch]
        weights -= 0.1 * (2 * residuals.T @ features[batch] / residuals.size + 0.3 * weights)
    sgd = hl.optim.SGD(0.1, weight_decay=0.3)
    run = hl.simulate(problem, sgd, iterations=[20], batch_size=4, seed=3)
    assert_allclose(run.risk, np.mean((features @ weights.T - labels) ** 2))
    assert_allclose(run.test_risk, np.mean((test_features @ weights.T - test_labels) ** 2))


@pytest.mark.parametrize("settings", [{}, {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1}])
def test_the_largest_stable_lr_is_in_the_optimisers_units(settings):
    sgd = hl.optim.SGD(schedule=hl.Cosine(10), **settings)
    lr = hl.largest_stable_lr(PROBLEM, hl.Averaged(sgd), batch_size=8)
    below, above = (Training(TWIN, twins.optim.SGD(x * lr, **settings), 8) for x in (0.999, 1.001))
    assert expectation.limit(below) < expectation.limit(above) == np.inf
    printed = repr(hl.asymptotics(PROBLEM, hl.optim.SGD(**settings), batch_size=8))
    assert f"lr = {lr:.6g}" in printed
    assert hl.largest_stable_lr(LAW, hl.Constant(7.0), batch_size=3) == pytest.approx(6)


class Stepless(hl.Update):
    pass


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hl.predict(PROBLEM, hl.optim.SGD(schedule=TABLE), iterations=121), "120 steps"),
        (lambda: hl.optim.SGD(schedule=[1, -1]), r"schedule\[1\] is -1"),
        (lambda: hl.optim.SGD(momentum=[0.5, 1]), "each of momentum must be"),
        (lambda: hl.predict(PROBLEM, hl.optim.SGD(1e-3, lambda k: k), 1), "1 at step 1.*below 1"),
        (lambda: hl.predict(PROBLEM, SGD, iterations=3, batch_size=[2, 2]), "2 steps"),
        (lambda: hl.predict(PROBLEM, SGD, samples=99, batch_size=[2, 3]), "only 5 of the 99"),
        (
            lambda: hl.predict(PROBLEM, SGD, 1, batch_size=lambda k: 1 + k / 2),
            "step 1 must be a wh",
        ),
        (lambda: hl.predict(PROBLEM, SGD, iterations=1e9, batch_size=ramp), "up to 1e"),
        (lambda: hl.predict(PROBLEM, SGD, iterations=3, samples=3), "only one"),
        (lambda: hl.predict(PROBLEM, hl.Armijo(1), 9, batch_size=ramp), "one batch_size"),
        (lambda: hl.predict(LAW, hl.Constant(1), samples=3), "needs a dimension"),
        (lambda: hl.predict(LAW, hl.Constant(1), 2, batch_size=lambda t: t), "at least 1"),
        (lambda: hl.predict(LAW, hl.Adam(gamma=1), 2, batch_size=ramp), "batch size that varies"),
        (lambda: hl.predict(LAW, own.TwoMomenta(hl.Constant(1), 0, 0, 1), 1), "now.iteration"),
        (lambda: hl.predict(PROBLEM, Stepless(SGD), 1), "must define step"),
        (lambda: hl.asymptotics(PROBLEM, SGD, batch_size=ramp), "whole number"),
        (lambda: hl.largest_stable_lr(PROBLEM, hl.optim.Adam()), "no largest stable rate"),
        (lambda: hl.largest_stable_lr(PROBLEM, hl.optim.SGD(1, CYCLE)), "no largest stable rate"),
        (lambda: hl.largest_stable_lr(PROBLEM, hl.optim.DANA(kappa=0.3)), "one fixed momentum"),
        (lambda: hl.Problem(hl.Isotropic(), hl.MeanSquaredError()), "only in Problem.from_data"),
        (lambda: hl.Problem.from_data(**ROWS, loss=hl.Logistic()), "needs LeastSquares or"),
    ],
)
def test_bad_input_is_refused_by_name(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_recipe_on_the_command_line(run, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from tests.test_recipes import Decaying\nrates = [1 - k / 120 for k in range(120)]"
    )
    flags = "--spectrum isotropic --noise-std 0.5 --d 20 --samples 1220 --batch-size 2,16@50"
    run(f"predict {flags} --rule sgd:lr=0.01+mine.py:Decaying --schedule mine.py:rates --out a.npz")
    sgd = hl.optim.SGD(0.01, 0.75, weight_decay=0.2, schedule=1 - np.arange(120) / 120)
    expected = hl.predict(LAW.at_dimension(20), sgd, iterations=120, batch_size=ramp)
    assert_allclose(hl.load("a.npz").risk, expected.risk, rtol=1e-8)
    assert "optim.DANA" in run(f"predict {flags} --rule dana:lr=0.01,kappa=1").out
    assert "32,128@3000" in run("predict --batch-size 2,16", 2).err
    line = "tune --largest-stable-lr --rule sgd --spectrum isotropic --d 18"
    assert run(line).out.endswith("is 0.1.\n")
    (tmp_path / "rows.csv").write_text("a,y\n1,1.5\n2,0.5\n3,2.5\n")
    run("predict --data rows.csv --label y --loss mean-squared-error --rule sgd --t 0 --out a.npz")
    assert_allclose(hl.load("a.npz").risk, 8.75 / 3)
