"""Linear probes: several outputs, test rows and shuffling, in both engines."""

import functools
import itertools
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from update_twins import AVERAGES, DECAYS, MOMENTA, naive_run, picked_rows, shuffled_rows, wrapped

import highline as hl
from highline.simulator import runs as runs_module
from highline.solver.rows import nodes, noise, solve

CURVES = "risk", "test_risk", "excess_risk", "learning_rate", "squared_distance", "covariance"

# The training rows have a null space, and both the test rows and X₀ reach into it.
_generator = np.random.default_rng(0)
ROWS = _generator.standard_normal((23, 5)) @ _generator.standard_normal((5, 7)) / 3
LABELS, START = _generator.standard_normal((23, 3)), _generator.standard_normal((3, 7))
TEST = _generator.standard_normal((9, 7)), _generator.standard_normal((9, 3))
PROBE = hl.Problem.from_data(ROWS, LABELS, START, test=TEST)
SOLUTION = np.linalg.lstsq(ROWS, LABELS)[0].T

_pixels, _digit = load_digits(return_X_y=True)
PIXELS, ONE_HOT = np.c_[_pixels / 16, np.ones(len(_digit))], np.eye(10)[_digit]


def solved(problem, rule, *t, method="discrete", **options):
    """The equations, also on rows that are too few for them to hold."""
    with warnings.catch_warnings(action="ignore", category=hl.ValidityWarning):
        return hl.predict(problem, rule, *t, method=method, **options)


named = functools.partial(hl.predict, method="discrete")


def digits(x0=None):
    return hl.Problem.from_data(PIXELS[:900], ONE_HOT[:900], x0, test=(PIXELS[900:], ONE_HOT[900:]))


def losses(weights, rows, labels):
    return ((weights @ rows.T - labels.T) ** 2).sum(axis=-2).mean(axis=-1) / 2


def heavy_ball(state, g, w, slopes):
    state["u"] = 0.8 * state.get("u", 0) + g + 0.1 * w
    return 0.02 * state["u"]


def implicit(state, g, w, slopes):
    return 2 / (1 + 2 * (g**2).sum() / 7 / (slopes**2).sum(axis=0).mean()) / 7 * g


def rmsprop(state, g, w, slopes):
    state["v"] = 0.9 * state.get("v", g**2) + 0.1 * g**2
    return 0.3 / 7 * (g / (np.sqrt(state["v"]) + 1e-6) + 0.2 * w)


@pytest.mark.parametrize(("batch_size", "shuffle"), [(1, False), (6, False), (5, True), (40, True)])
@pytest.mark.parametrize(
    ("rule", "step"),
    [
        (hl.optim.SGD(0.02, 0.8, weight_decay=0.1), heavy_ball),
        (hl.Implicit(2), implicit),
        (hl.BCOS(0.3, "g", weight_decay=0.2), rmsprop),
    ],
    ids=["heavy ball", "implicit", "coordinate-wise"],
)
def test_a_run_is_the_plain_loop_step_for_step(rule, step, batch_size, shuffle):
    history, state = [START], {}
    for batch in (shuffled_rows if shuffle else picked_rows)(3, len(ROWS), 30, batch_size):
        slopes = history[-1] @ ROWS[batch].T - LABELS[batch].T
        history.append(
            history[-1] - step(state, slopes @ ROWS[batch] / len(batch), history[-1], slopes)
        )
    options = {"batch_size": batch_size, "shuffle": shuffle, "statistics": {"q": lambda x: 2 + x}}
    run, w = hl.simulate(PROBE, rule, iterations=range(31), seed=3, **options), np.array(history)
    distance = ((w - SOLUTION) ** 2).sum(axis=(1, 2))
    assert_allclose(run.risk[0], losses(w, ROWS, LABELS), rtol=1e-9)
    assert_allclose(run.test_risk[0], losses(w, *TEST), rtol=1e-9)
    assert_allclose(run.squared_distance[0], distance, rtol=1e-9)
    assert_allclose(run.statistics["q"][0], 2 * distance + 2 * run.excess_risk[0], rtol=1e-9)
    assert_allclose(run.covariance[0, :, 0, 0], 2 * losses(w, ROWS, 0 * LABELS), rtol=1e-9)


@pytest.mark.parametrize("rule", [hl.AdaGradNorm(), hl.SignSGD(0.1)], ids=repr)
def test_neither_slices_nor_a_short_ring_of_snapshots_change_a_run(rule, monkeypatch):
    options = {"iterations": [40, 0, 3, 4, 5, 17, 3], "batch_size": 5, "shuffle": True, "seed": 1}
    whole = hl.simulate(PROBE, rule, **options)
    monkeypatch.setattr(runs_module, "MOST_KEPT", 2 * START.size)
    monkeypatch.setattr(runs_module, "SLICE_SECONDS", 0.0)
    sliced = hl.simulate(PROBE, rule, **options)
    for name in CURVES:
        assert_allclose(getattr(sliced, name), getattr(whole, name), rtol=1e-13)


def test_single_steps_on_orthogonal_rows():
    values = np.array([0.25, 0.5, 1, 2.25])
    problem = hl.Problem.from_data(np.diag(2 * values**0.5), 2 * values**0.5)
    curve = solved(problem, hl.Constant(0.5), iterations=[10])
    assert curve.risk[0] == pytest.approx(values @ (1 - values / 4 + values**2 / 16) ** 10 / 2)
    assert (curve.method, curve.test_risk) == ("discrete", None)


@pytest.mark.parametrize(
    ("nesterov", "shuffle", "risk"),
    [(False, False, 0.2305558895), (True, False, 0.2020629244), (False, True, 0.1920378116)],
)
def test_four_steps_of_momentum(nesterov, shuffle, risk):
    """The first two are exact. With shuffling, the true value is 0.1956."""
    data = [[1, 0], [0, 2], [1, 0], [0, 2]], np.eye(2)[[0, 1, 1, 1]]
    problem = hl.Problem.from_data(*data, test=data)
    sgd = hl.optim.SGD(0.1, 0.9, nesterov=nesterov, weight_decay=0.1)
    curve = solved(problem, sgd, iterations=[4], batch_size=2, shuffle=shuffle)
    assert_allclose([curve.risk[0], curve.test_risk[0]], risk, rtol=1e-9)


def enumerated(rows, labels, start, rate, steps, settings):
    """The reported iterate for every sequence of single rows."""
    orders = np.array(list(itertools.product(range(len(rows)), repeat=steps + 1)))

    def gradient_at(step):
        a, y = rows[orders[:, step], None, None], labels[orders[:, step], :, None]
        return lambda w: (a, (a * w[:, :, None]).sum(axis=-1) - y)

    first = np.broadcast_to(start, (len(orders), *start.shape))
    return list(naive_run(first, map(gradient_at, range(steps + 1)), rate, **settings))[-1]


@pytest.mark.parametrize(("momentum", "average"), list(itertools.product(MOMENTA, AVERAGES)))
def test_every_update_is_exact_where_modes_do_not_mix(momentum, average):
    """Each row lies along one axis, and the test rows see only one weight each."""
    rows, test = (
        np.array([[1.0, 0, 0], [-0.5, 0, 0], [0, 2, 0]]),
        (np.diag([1.0, 2, 3]), LABELS[3:6]),
    )
    labels, start = LABELS[:3], START[:, :3]
    problem = hl.Problem.from_data(rows, labels, start, test=test)
    for decay in DECAYS.values():
        inner = hl.Scaled(hl.Constant(0.6), hl.Linear(3))
        rule, settings = wrapped(inner, MOMENTA[momentum], decay, AVERAGES[average])
        w = enumerated(rows, labels, start, lambda s: 0.6 * (1 - s.t / 3), 4, settings)
        curve = solved(problem, rule, iterations=[4], statistics={"q": np.cos})
        errors = ((w - np.linalg.lstsq(rows, labels)[0].T) ** 2).sum(axis=1).mean(axis=0)
        assert curve.risk[0] == pytest.approx(losses(w, rows, labels).mean(), rel=1e-11)
        assert curve.test_risk[0] == pytest.approx(losses(w, *test).mean(), rel=1e-11)
        assert curve.squared_distance[0] == pytest.approx(errors.sum(), rel=1e-11)
        assert curve.statistics["q"][0] == pytest.approx(errors @ np.cos((rows**2).mean(axis=0)))


@pytest.mark.parametrize(
    "rule",
    [
        hl.AdaGradNorm(),
        hl.DoG(0.5),
        hl.DAdaptation(0.5),
        hl.Implicit(1),
        hl.Scaled(hl.LineSearch(), lambda t: 0.05),
        hl.Scaled(hl.Polyak(), lambda t: 0.02),
        hl.WeightDecay(hl.DANA(hl.RMSpropNorm()), 0.1),
    ],
    ids=repr,
)
def test_a_shuffled_batch_of_all_the_rows_is_gradient_descent(rule):
    options = {"iterations": [0, 1, 2, 9], "batch_size": 30, "shuffle": True}
    curve, run = solved(PROBE, rule, **options), hl.simulate(PROBE, rule, seed=0, **options)
    for name in CURVES:
        assert_allclose(getattr(curve, name), getattr(run, name)[0], rtol=1e-6, err_msg=name)


def test_digits_follow_the_prediction_for_their_own_order_of_rows():
    problem, sgd = digits(), hl.optim.SGD(0.03, 0.9, weight_decay=1e-3)
    options = {"iterations": [10, 29, 290, 2900], "batch_size": 32}
    curves = [solved(problem, sgd, shuffle=shuffle, **options) for shuffle in (False, True)]
    for shuffle in False, True:
        runs = hl.simulate(problem, sgd, shuffle=shuffle, runs=60, seed=0, **options)
        for name in "risk", "test_risk":
            assert_allclose(getattr(curves[shuffle], name), getattr(runs, name).mean(0), rtol=0.03)
        assert abs(curves[not shuffle].excess_risk[-1] / runs.excess_risk[:, -1].mean() - 1) > 0.1


@pytest.mark.parametrize("shortcut", ["nodes", "sample", "staleness"])
def test_each_shortcut_of_the_solver_costs_under_half_a_percent(shortcut, monkeypatch):
    def curve():
        start = np.random.default_rng(1).uniform(-0.1, 0.1, (10, 65))
        sgd = hl.optim.SGD(0.03, 0.9, weight_decay=1e-3)
        return solved(digits(start), sgd, iterations=600, batch_size=16, shuffle=True)

    usual = curve()
    changes = {"nodes": (nodes, "TOP", 65), "sample": (noise, "SAMPLE", 500)}
    monkeypatch.setattr(*changes.get(shortcut, (solve, "STALENESS", 0.0)))
    other = curve()
    assert not np.array_equal(usual.risk, other.risk)
    assert_allclose([usual.risk, usual.test_risk], [other.risk, other.test_risk], rtol=0.005)


@pytest.mark.parametrize(
    ("rule", "options"),
    [
        (hl.AdaGradNorm(0.05), {}),
        (hl.optim.SGD(3e-4, weight_decay=0.1), {"batch_size": 7, "shuffle": True}),
        (hl.Scaled(hl.Constant(0.01), lambda t: 1 + 200 * (round(t * 40) % 9000 == 0)), {}),
    ],
    ids=["adaptive", "shuffled", "spikes"],
)
def test_merged_steps_follow_single_ones(rule, options, monkeypatch):
    rows = np.random.default_rng(0).standard_normal((400, 41))
    problem = hl.Problem.from_data(rows[:, 1:], rows[:, :9].sum(axis=1))
    merged = solved(problem, rule, iterations=40_000, **options)
    monkeypatch.setattr(solve, "MERGING", 0.0)
    single = solved(problem, rule, iterations=40_000, **options)
    assert not np.array_equal(merged.risk, single.risk)
    for name in "excess_risk", "learning_rate":
        assert_allclose(getattr(merged, name), getattr(single, name), rtol=0.005)


def test_the_tables_are_built_once(monkeypatch):
    problem = digits()
    first = solved(problem, hl.Constant(0.3), 5)
    monkeypatch.setattr("highline.solver.rows.tables.noise_of", None)
    assert solved(problem, hl.Constant(0.3), 5) == first


def test_many_times_in_any_order_span_the_slices(monkeypatch):
    steps = np.random.default_rng(0).integers(60, size=40)
    whole = solved(PROBE, hl.DoG(), iterations=range(60), batch_size=5, shuffle=True)
    monkeypatch.setattr(solve, "SLICE_STEPS", 7)
    monkeypatch.setattr(solve, "SLICE_RECORDS", 3)
    some = solved(PROBE, hl.DoG(), iterations=steps, batch_size=5, shuffle=True)
    for name in CURVES:
        assert_allclose(getattr(some, name), getattr(whole, name)[steps], rtol=1e-13)


def test_the_gaussian_methods_sum_over_the_outputs():
    rule = hl.WeightDecay(hl.Constant(0.02), 0.5)
    each = [hl.Problem.from_data(ROWS, y, x0) for y, x0 in zip(LABELS.T, START, strict=True)]
    for method in "eigen", "exact":
        curve = solved(PROBE, rule, [30], method=method)
        parts = [solved(problem, rule, [30], method=method) for problem in each]
        assert curve.test_risk is None
        for name in "risk", "squared_distance", "covariance":
            assert_allclose(getattr(curve, name), sum(getattr(p, name) for p in parts), rtol=1e-7)


def test_the_equations_warn_of_long_rows_by_number():
    values = np.array([0.25, 0.5, 1, 2.25])
    problem = hl.Problem.from_data(np.diag(2 * values**0.5), np.ones(4))
    with pytest.warns(hl.ValidityWarning, match=r"on rows 3, 2 .* up to 2\.81 "):
        named(problem, hl.Constant(2.5), iterations=8)


def test_a_rare_row_is_found_among_many_although_it_is_not_long():
    generator = np.random.default_rng(0)
    rows = np.c_[generator.standard_normal((20000, 30)), np.zeros(20000)]
    rows[1234] = 5 * np.eye(31)[-1]
    assert (np.linalg.norm(rows, axis=1) > 5).mean() > 0.5
    with pytest.warns(hl.ValidityWarning, match=r"on row 1234 .* up to 1\.12 "):
        named(hl.Problem.from_data(rows, rows[:, 0]), hl.optim.SGD(0.09), iterations=5)


def test_shuffling_few_rows_gets_a_warning_where_it_is_far_off():
    generator = np.random.default_rng(0)
    problem = hl.Problem.from_data(*(generator.standard_normal((128, k)) for k in (200, 2)))
    options = {"iterations": [40], "batch_size": 32, "shuffle": True}

    def ratio(lr):
        runs = hl.simulate(problem, hl.optim.SGD(lr), runs=50, seed=0, **options)
        return named(problem, runs.rule, **options).risk[0] / runs.risk.mean()

    with pytest.warns(hl.ValidityWarning, match="with only 128 rows"):
        assert ratio(0.18) > 1.2


@pytest.mark.parametrize("method", ["exact", "discrete"])
def test_standardised_digits_get_a_warning_where_real_runs_blow_up(method):
    spread = _pixels.std(axis=0)
    rows = (_pixels - _pixels.mean(axis=0))[:, spread > 0] / spread[spread > 0]
    problem, rule = hl.Problem.from_data(rows, np.where(_digit < 5, 1, -1)), hl.Constant(0.15)
    with pytest.warns(hl.ValidityWarning, match="give back up to 2"):
        curve = named(problem, rule, [300], method=method)
    assert hl.simulate(problem, rule, [300], runs=5, seed=0).risk.mean() > 1e3 * curve.risk[0]


# A mean of runs would never settle on the way up, so the default is asked only for the two ends.
@pytest.mark.parametrize(
    ("engine", "steps"), [(hl.predict, [0, 3000]), (named, 3000), (hl.simulate, 3000)]
)
@pytest.mark.parametrize("shuffle", [False, True])
def test_a_divergence_is_infinite_on_the_test_rows_too(engine, steps, shuffle):
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = engine(PROBE, hl.optim.SGD(9), iterations=steps, batch_size=4, shuffle=shuffle)
    assert hl.DivergenceWarning in [warning.category for warning in caught]
    assert np.isinf(result.test_risk[..., -1]).all()
    assert_array_equal(np.isfinite(result.test_risk), np.isfinite(result.risk))


def test_polyaks_rate_survives_underflow():
    curve = solved(
        hl.Problem.from_data(ROWS[:3], LABELS[:3]), hl.Polyak(), [1e5], method="discrete"
    )
    assert curve.risk[0] < 1e-280
    assert curve.learning_rate[0] == pytest.approx(1 / np.mean(ROWS[:3] ** 2))


def test_results_show_both_risks():
    options = {"iterations": 20, "batch_size": 4, "shuffle": True}
    curve = solved(PROBE, hl.Constant(0.3), **options)
    figure = hl.simulate(PROBE, curve.rule, runs=3, **options).plot(curve.plot(label="ours").axes)
    labels = [text.get_text() for text in figure.axes[0].get_legend().get_texts()]
    assert labels == ["ours, train", "ours, test", "train", "test"]
    assert "shuffled" in str(curve)
    assert "test_risk" in str(curve)


def test_a_comparison_draws_no_prediction_without_its_runs():
    runs = hl.simulate(PROBE, hl.Constant(0.3), iterations=20, runs=5, seed=0)
    panel = hl.compare(solved(PROBE, runs.rule, iterations=20), runs).plot().axes[0]
    assert [line.get_linestyle() for line in panel.lines if len(line.get_xdata())] == ["-", "--"]


class Negative(hl.Rule):
    def rate(self, now, memory):
        return 0.1 - now.t


@pytest.mark.parametrize(
    ("engine", "problem", "rule", "options", "message"),
    [
        (
            hl.predict,
            PROBE,
            hl.Constant(0.1),
            {"method": "exact", "shuffle": True},
            "cannot shuffle",
        ),
        (hl.predict, PROBE, hl.Constant(0.1), {"t": 1e9}, "at most 1e\\+09"),
        (named, PROBE, hl.SignSGD(0.1), {}, "no equations are known for it on real rows"),
        (named, PROBE, hl.Normalised(0.1), {"shuffle": True}, "no equations"),
        (hl.predict, PROBE, hl.optim.Adam(), {"method": "eigen"}, "fresh Gaussian samples"),
        (hl.predict, PROBE, Negative(), {}, "returned the rate -0.04.* at t = 0.142857"),
        (hl.predict, hl.Problem(hl.Isotropic()), hl.DoG(), {"shuffle": True}, "needs a data set"),
        (hl.simulate, PROBE, hl.BCOS(0.1, "conceptual"), {}, "cannot run on real rows"),
    ],
)
def test_refusals(engine, problem, rule, options, message):
    with pytest.raises(ValueError, match=message):
        engine(problem, rule, **{"t": 1} | options)


@pytest.mark.parametrize("kind", ["prediction", "simulation"])
def test_a_saved_probe_opens_and_repeats(kind):
    old = hl.load(Path(__file__).parent / f"fixtures/saved/probe_{kind}.npz")
    assert old.shuffle
    # The last bits of the fit differ between processors, so the problems need not be equal.
    for name in "features", "labels", "x0", "test_features", "test_labels", "values":
        saved, fresh = (getattr(problem.spectrum, name) for problem in (old.problem, PROBE))
        assert_allclose(saved, fresh, atol=1e-12)
    options = {"iterations": old.iterations, "batch_size": old.batch_size, "shuffle": True}
    if kind == "simulation":
        again = hl.simulate(old.problem, old.rule, runs=old.runs, seed=old.seed, **options)
    else:
        again = solved(old.problem, old.rule, **options)
    assert_allclose([again.risk, again.test_risk], [old.risk, old.test_risk], rtol=1e-9)


def test_tuning_finds_the_rate_the_decay_and_the_stop_that_real_runs_prefer():
    """With few noisy rows, the test risk turns up again unless the run decays or stops."""
    generator = np.random.default_rng(0)
    rows = generator.standard_normal((1100, 60)) * np.arange(1, 61) ** -0.5
    labels = rows @ generator.standard_normal((60, 2)) / 4 + generator.standard_normal((1100, 2))
    problem = hl.Problem.from_data(rows[:100], labels[:100], test=(rows[100:], labels[100:]))
    options = {"batch_size": 10, "shuffle": True}

    def real(rule, steps):
        runs = hl.simulate(problem, rule, iterations=[steps], runs=30, seed=0, **options)
        return runs.test_risk.mean()

    def tuned(family, bounds, steps):
        return hl.tune(
            problem, family, bounds=bounds, iterations=steps, quantity="test_risk", **options
        )

    rate = tuned(hl.optim.SGD, {"lr": (1e-4, 1)}, 1000)
    decay = tuned(lambda w: hl.optim.SGD(0.02, weight_decay=w), {"w": (1e-3, 10)}, 1000)
    stop = hl.tune(
        problem,
        hl.optim.SGD,
        bounds={"lr": (1e-3, 1)},
        iterations=range(0, 2001, 10),
        quantity="test_risk",
        **options,
    )
    for best in rate, decay, stop:
        assert real(best.rule, best.iterations) == pytest.approx(best.value, rel=0.005)
    for factor in 0.5, 2:
        assert real(hl.optim.SGD(factor * rate.settings["lr"]), 1000) > real(rate.rule, 1000)
        other = hl.optim.SGD(0.02, weight_decay=factor * decay.settings["w"])
        assert real(other, 1000) > real(decay.rule, 1000)
        assert real(stop.rule, int(factor * stop.iterations)) > real(stop.rule, stop.iterations)
