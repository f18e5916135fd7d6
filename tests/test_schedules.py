"""The usual schedules, their time grid, and the units of `optim`."""

import functools

import numpy as np
import pytest
from scipy.integrate import quad

import highline as hl
from highline.cli.specs import SCHEDULES

TIMES = [0, 1, 2, 6, 9, 10, 11]
SHAPES = [
    (hl.Linear(10, warmup=2), [0, 0.5, 1, 0.5, 0.125, 0, 0]),
    (
        hl.Cosine(10, warmup=2, floor=0.2),
        [0, 0.5, 1, 0.6, 0.6 + 0.4 * np.cos(7 * np.pi / 8), 0.2, 0.2],
    ),
    (hl.WarmupStableDecay(10, warmup=2), [0, 0.5, 1, 1, 0.5, 0, 0]),
    (hl.WarmupStableDecay(10, cooldown=8, floor=0.5), [1, 1, 1, 0.75, 0.5625, 0.5, 0.5]),
]


@pytest.mark.parametrize(("shape", "factors"), SHAPES, ids=repr)
def test_each_shape_and_the_risk_that_it_gives(shape, factors):
    np.testing.assert_allclose(shape(np.array(TIMES, float)), factors, atol=1e-15)
    curve = hl.predict(hl.Problem(hl.Isotropic()), hl.Scaled(hl.Constant(1), shape), TIMES)
    np.testing.assert_allclose(curve.learning_rate, factors, atol=1e-15)
    exponents = [
        quad(lambda s: shape(s) * (shape(s) - 2), 0, t, points=[*TIMES, 8])[0] for t in TIMES
    ]
    np.testing.assert_allclose(curve.risk, np.exp(exponents) / 2, rtol=1e-8)


@pytest.mark.parametrize("unit", ["t", "iterations"])
def test_the_default_grid_resolves_a_warm_up_and_a_cooldown(unit):
    problem = hl.Problem(hl.PowerLaw(0.2), noise_std=0.1).at_dimension(50)
    shape = hl.WarmupStableDecay(1e6, warmup=100, cooldown=1e4)
    rule = (
        hl.Scaled(hl.Constant(0.1), shape) if unit == "t" else hl.optim.SGD(0.002, schedule=shape)
    )
    times = getattr(hl.predict(problem, rule, **{unit: 1e6}), unit)
    assert (times <= 100).sum() >= 20
    assert (times >= 1e6 - 1e4).sum() >= 20
    assert (np.diff(times) > 0).all()


def test_pytorchs_units_are_a_change_of_variables():
    sgd = hl.optim.SGD(0.025, 0.875, weight_decay=0.3, schedule=hl.Cosine(5000, warmup=100))
    ours = hl.Scaled(hl.Constant(200), hl.Cosine(5, warmup=0.1))
    ours = hl.WeightDecay(hl.Momentum(ours, 125), 0.3)
    problem = hl.Problem(hl.PowerLaw(0.2), noise_std=0.5).at_dimension(1000)
    theirs = hl.predict(problem, sgd, iterations=5000, batch_size=250)
    same = hl.predict(problem, ours, theirs.t, batch_size=250)
    np.testing.assert_allclose(theirs.risk, same.risk, rtol=2e-8)
    assert theirs.rule == sgd


def test_a_label_and_a_table_name_the_schedule(tmp_path):
    rule = hl.Scaled(hl.Constant(1), hl.Cosine(10, warmup=2))
    curve = hl.predict(hl.Problem(hl.Isotropic()), rule, 10)
    assert "Cosine(until=10.0, warmup=2.0)" in str(curve)
    curve.save(tmp_path / "curve.npz")
    assert hl.load(tmp_path / "curve.npz").rule == rule


ONE = hl.Problem.from_arrays([1.0], [1.0])


def mean_risk(rates):
    """On one weight, a step multiplies the mean risk by 1 − 2h + 3h²."""
    return np.prod(1 - 2 * np.asarray(rates) + 3 * np.square(rates)) / 2


@pytest.mark.parametrize("width", [1, 300])
def test_no_pulse_hides_from_a_finite_problem(width):
    def pulse(k):
        return 1e5 if 61_234 <= k < 61_234 + width else 1.0

    curve = hl.predict(ONE, hl.optim.SGD(1e-5, schedule=pulse), iterations=[100_000])
    expected = mean_risk([1e-5 * pulse(k) for k in range(100_000)])
    assert curve.risk[0] == pytest.approx(expected, rel=1e-8)


def test_an_undeclared_pulse_is_found_on_a_law():
    rule = hl.Schedule(lambda t: 1.0 if 612.3 <= t < 613.3 else 0.0)
    curve = hl.predict(hl.Problem(hl.Isotropic()), rule, [1000])
    assert curve.risk[0] == pytest.approx(np.exp(-1) / 2, rel=1e-8)


@pytest.mark.parametrize("engine", [hl.predict, hl.simulate])
@pytest.mark.parametrize("optimiser", [hl.optim.SGD, hl.optim.Adam])
def test_a_schedule_is_read_only_at_the_steps_taken(engine, optimiser):
    table, asked = np.linspace(1, 0.1, 50).tolist(), set()
    problem = hl.Problem(hl.Isotropic(), noise_std=1).at_dimension(500)
    engine(problem, optimiser(1e-4, schedule=lambda k: asked.add(k) or table[k]), iterations=50)
    assert asked == set(range(50))


def test_a_schedule_that_runs_out_names_the_step():
    factors = iter([1.0] * 50)
    with pytest.raises(ValueError, match="failed at step 50: StopIteration"):
        hl.predict(ONE, hl.optim.SGD(schedule=lambda k: next(factors)), iterations=100)


def test_a_formula_in_single_precision_is_smooth():
    rule = hl.Schedule(lambda t: np.float32(np.sin(t) ** 2))
    curve = hl.predict(hl.Problem(hl.Isotropic()), rule, [np.pi], rtol=1e-6)
    assert curve.risk[0] == pytest.approx(np.exp(3 * np.pi / 8 - np.pi) / 2, rel=1e-6)


def test_an_empty_phase_is_allowed():
    assert SCHEDULES["warm-up"](until=0)(0) == 1
    steps = np.arange(10.0)
    assert hl.WarmupStableDecay(10, warmup=0, cooldown=0)(steps).tolist() == [1] * 10
    assert hl.Cosine(10, warmup=10)(steps).tolist() == (steps / 10).tolist()


@pytest.mark.parametrize("phases", [{"warmup": 1e6, "cooldown": 0}, {"warmup": 1e5}])
def test_strides_over_a_flat_stretch_follow_the_same_schedule_as_a_function(phases):
    problem = hl.Problem(hl.Isotropic(), noise_std=1).at_dimension(10**5)
    shape, risks = hl.WarmupStableDecay(1e6, **phases), []
    for schedule in shape, shape(np.arange(1e6)):
        sgd = hl.optim.SGD(1e-5, schedule=schedule)
        risks.append(hl.predict(problem, sgd, iterations=[5e5, 9e5, 1e6]).risk)
    np.testing.assert_allclose(*risks, rtol=2e-8)


@pytest.mark.parametrize("engine", [hl.predict, functools.partial(hl.simulate, seed=0)])
@pytest.mark.parametrize("step", [1, 4, 27])
def test_a_shape_jumps_at_its_very_step(engine, step):
    assert step / 49 * 49 < step
    problem = hl.Problem(hl.Isotropic()).at_dimension(49)
    sgd = hl.optim.SGD(0.01, schedule=hl.WarmupStableDecay(step, cooldown=0))
    before, at, after = engine(problem, sgd, iterations=[step - 1, step, step + 1]).risk.ravel()
    assert before != pytest.approx(at, rel=1e-10)
    assert after == pytest.approx(at, rel=1e-10)
