"""Sweeps, and searches that choose the batch, against the closed form for equal eigenvalues."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import highline as hl
from validation.checks.finite import twins
from validation.checks.finite.twins import expectation
from validation.checks.finite.twins.runs import Training

D, NOISE = 20, 0.5
PROBLEM = hl.Problem(hl.Isotropic(), noise_std=NOISE).at_dimension(D)
BOUNDS, RATES = {"lr": (1e-4, 2)}, np.geomspace(1e-4, 2, 4000)
SAVED = Path(__file__).parent / "fixtures/saved"


@np.errstate(over="ignore")
def excess(lr, batch, steps):
    kept = (1 - lr) ** 2 + (D + 1) * lr**2 / batch
    plateau = lr**2 * D * NOISE**2 / batch / (1 - kept)
    return (plateau + (1 - plateau) * kept**steps) / 2


def excess_of_table(rates, sizes):
    variance = 1.0
    for lr, size in zip(rates, sizes, strict=True):
        variance = (1 - lr) ** 2 * variance + lr**2 * ((D + 1) * variance + D * NOISE**2) / size
    return variance / 2


def test_a_sweep_has_an_axis_for_each_key_and_is_infinite_where_it_diverges(tmp_path):
    rates, sizes = np.array([0.01, 0.1, 1.5]), np.array([1, 7])
    with ThreadPoolExecutor(2) as pool:
        grid = {"lr": rates, "batch_size": sizes}
        found = hl.sweep(PROBLEM, hl.optim.SGD, grid=grid, samples=3000, executor=pool)
    assert_allclose(found.values, excess(rates[:, None], sizes, 3000 // sizes), rtol=1e-4)
    assert found.best == {"lr": 0.01, "batch_size": 7}
    assert "2 diverged" in repr(found)
    assert found.to_frame().iloc[1].tolist() == [0.01, 7, found.values[0, 1], "discrete"]
    found.plot().savefig(tmp_path / "map.png")
    found.save(tmp_path / "sweep.npz")
    assert hl.load(tmp_path / "sweep.npz") == found


def test_a_family_may_ask_for_the_length_of_its_run():
    def cooled(shape, iterations):
        return hl.optim.SGD(0.05, schedule=shape(iterations))

    found = hl.sweep(PROBLEM, cooled, grid={"shape": [hl.Linear]}, samples=300, batch_size=3)
    assert_allclose(found.values, excess_of_table(0.05 - np.arange(100) / 2000, [3] * 100), 1e-4)
    assert found.plot().axes[0].get_xticklabels()[0].get_text() == "Linear"


def test_a_sweeps_cells_are_default_answers_and_a_refused_one_loses_no_other():
    with pytest.warns(hl.ValidityWarning, match="1 of the 2 cells.*lr = -1: lr must be"):
        found = hl.sweep(PROBLEM, hl.optim.Lion, grid={"lr": [0.01, -1]}, iterations=50)
    curve = hl.predict(PROBLEM, hl.optim.Lion(0.01), iterations=[50])
    assert found.methods.tolist() == ["runs", ""]
    assert_allclose(found.values, [curve.excess_risk[0], np.nan])
    assert found.standard_error[0] == curve.standard_error["excess_risk"][0]


def test_tune_chooses_the_batch_under_a_budget_and_a_cap():
    bounds = BOUNDS | {"batch_size": (1, 2000)}
    best = hl.tune(PROBLEM, hl.optim.SGD, bounds=bounds, samples=2000, iterations=50)
    least = min(excess(RATES, size, min(2000 // size, 50)).min() for size in range(1, 2001))
    lr, size = best.settings.values()
    assert best.iterations == min(2000 // size, 50)
    assert best.value == pytest.approx(excess(lr, size, best.iterations))
    assert best.value == pytest.approx(least, rel=0.01)


def test_the_critical_batch_size_is_the_largest_that_reaches_the_target(tmp_path):
    found = hl.critical_batch_size(PROBLEM, hl.optim.SGD, bounds=BOUNDS, samples=500)
    target = excess(RATES, 1, 500).min()
    fitting = [size for size in range(1, 601) if excess(RATES, size, 600 // size).min() <= target]
    assert found.target == pytest.approx(target, rel=1e-4)
    assert found.batch_size == max(fitting)
    for size, steps in zip(found.batch_sizes[1:], found.iterations[1:], strict=True):
        fewer = min(steps - 1, int(0.99 * steps) - 1)
        assert excess(RATES, size, steps).min() < target < excess(RATES, size, fewer).min()
    assert found.plot().axes[0].lines[0].get_xdata().tolist() == found.samples.tolist()


def test_where_one_step_is_enough_the_critical_batch_takes_all_the_samples():
    with pytest.warns(hl.ValidityWarning, match="batches of 1, the best lr.*lower bound"):
        found = hl.critical_batch_size(PROBLEM, hl.optim.SGD, bounds={"lr": (0.07, 2)}, samples=100)
    assert excess(RATES, 120, 1).min() < found.target
    assert found.batch_size == 120


def test_a_critical_batch_size_that_needs_too_many_runs_is_refused_at_once():
    problem = hl.Problem.from_data(np.eye(50), np.arange(50) % 5, loss=hl.CrossEntropy())
    with pytest.raises(ValueError, match=r"searches by real runs.*would take about .* s"):
        hl.critical_batch_size(problem, hl.optim.SGD, bounds=BOUNDS, samples=10**7)


def test_the_optimal_schedule_with_momentum_is_near_a_search_over_every_step():
    best = hl.optimal_schedule(PROBLEM, iterations=12, batch_size=16, momentum=0.5)
    twin = twins.Problem(twins.Isotropic(), noise_std=NOISE).at_dimension(D)

    def cost(rates):
        training = Training(twin, twins.optim.SGD(1, 0.5, schedule=rates), 16)
        return np.log(expectation.means(training, [12])["excess_risk"][0])

    rates = best.rule.rule.function(np.arange(12) / D) * 0.5 / D
    assert cost(rates) == pytest.approx(np.log(best.value))
    bounds = [(0, best.settings["max_rate"] * 0.5 / D)] * 12
    assert best.value < 1.02 * np.exp(minimize(cost, np.full(12, 0.1), bounds=bounds).fun)
    assert "momentum 0.5" in repr(best)


def test_the_optimal_schedule_chooses_the_batches():
    best = hl.optimal_schedule(PROBLEM, samples=1000, iterations=10, max_rate=np.inf)
    table = best.to_frame()
    assert (len(table), table.batch_size.sum()) == (10, 1000)
    assert best.value == pytest.approx(excess_of_table(table.learning_rate / D, table.batch_size))

    def cost(x):
        return np.log(excess_of_table(x[:10], 1000 * np.exp(x[10:]) / np.exp(x[10:]).sum()))

    assert best.value < 1.02 * np.exp(minimize(cost, np.full(20, 0.3)).fun)


def test_saved_sweeps_and_recipes_open():
    sweep, critical = hl.load(SAVED / "sweep.npz"), hl.load(SAVED / "critical_batch_size.npz")
    rates, sizes = map(np.array, sweep.grid.values())
    assert_allclose(sweep.values, excess(rates[:, None], sizes, 500 // sizes), rtol=1e-4)
    assert critical.target == pytest.approx(excess(critical.settings["lr"][0], 1, 500))
    assert sweep.plot().axes and critical.plot().axes
    old = hl.load(SAVED / "recipe.npz")
    again = hl.predict(old.problem, old.rule, old.t, batch_size=old.batch_size)
    assert_allclose(again.risk, old.risk, rtol=2e-8)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {}}, "grid must map"),
        ({"grid": {"lr": 0.1}}, "sequence of values"),
        ({"grid": {"rate": [0.1]}}, "grid does not fit SGD"),
        ({"grid": {"batch_size": [0.5]}}, "no cell.*whole number"),
        ({"grid": {"lr": [0.1] * 999}, "family": hl.optim.Lion, "iterations": 1e7}, "would take"),
    ],
)
def test_a_bad_sweep_is_refused(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        hl.sweep(PROBLEM, **{"family": hl.optim.SGD, "iterations": 10} | options)


def test_the_searches_on_the_command_line(run):
    flags = f"--spectrum isotropic --noise-std {NOISE} --d {D} --samples 500"
    run(f"sweep {flags} --rule sgd:lr=0.01..0.04 --batch-size 2..8 --points 3 2 --out a.npz")
    rates, sizes = np.array([[0.01], [0.02], [0.04]]), np.array([2, 8])
    assert_allclose(hl.load("a.npz").values, excess(rates, sizes, 500 // sizes), rtol=1e-4)
    run(f"tune {flags} --rule sgd:lr=1e-4..2 --critical-batch-size --out a.npz")
    assert hl.load("a.npz").batch_size == hl.load(SAVED / "critical_batch_size.npz").batch_size
    run(f"tune {flags} --rule sgd:lr=1e-4..2 --batch-size 1..500 --iterations 50 --out a.npz")
    least = min(excess(RATES, size, min(500 // size, 50)).min() for size in range(1, 501))
    assert hl.load("a.npz").value == pytest.approx(least, rel=0.01)
    run(f"tune {flags} --optimal-schedule --momentum 0.5 --iterations 5 --out a.npz")
    assert hl.load("a.npz").prediction.samples[-1] == 500
