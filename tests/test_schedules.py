"""The usual schedules, their time grid, and the units of `optim`."""

import numpy as np
import pytest
from scipy.integrate import quad

import highline as hl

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
