"""The two ways of solving plain SGD on least squares, against each other."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import highline as hl
from highline.methods.predict import equations_for, question_of
from highline.solver import refinement
from highline.solver.refinement import solve_to_tolerance
from highline.solver.request import EXCESS, RATE
from highline.training import checked_training

RULES = [
    hl.Constant(0.7),
    hl.AdaGradNorm(),
    hl.RMSpropNorm(),
    hl.Polyak(),
    hl.LineSearch(),
    hl.Implicit(3),
]
SPECTRA = [
    (hl.PowerLaw(0.2), 1.3, 1e8),
    (hl.PowerLaw(-1), 0, 1e5),
    (hl.Eigenvalues([0.3, 1, 2]), 0.5, 300),
    (hl.MarchenkoPastur(0.3), 0, 500),
    (hl.MarchenkoPastur(2), 0, 30),
]
NAMES = "excess_risk", "learning_rate", "squared_distance"


@given(
    st.sampled_from(RULES),
    st.sampled_from(SPECTRA),
    st.sampled_from([0, 0.3]),
    st.sampled_from([1, 16]),
    st.sampled_from(["eigen", "contour"]),
    st.sampled_from([1e-2, 1e-5, 1e-8, 1e-9]),
)
def test_the_fast_path_is_within_rtol_of_the_general_one(rule, case, noise, batch, method, rtol):
    spectrum, delta, horizon = case
    problem = hl.Problem(spectrum, delta=delta, noise_std=noise, init_norm=0.5)
    options = {"t": horizon / batch, "batch_size": batch, "statistics": {"gradient": np.square}}
    with pytest.MonkeyPatch.context() as patch:
        patch.delattr(refinement, "_with_any_loss")
        fast = hl.predict(problem, rule, **options, method=method, rtol=rtol)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(refinement, "can_eliminate", lambda request: False)
        general = hl.predict(problem, rule, **options, rtol=1e-11)
    for name in NAMES:
        np.testing.assert_allclose(getattr(fast, name), getattr(general, name), rtol, 1e-280)
    np.testing.assert_allclose(fast.covariance, general.covariance, rtol, rtol)
    gradients = [curve.statistics["gradient"] for curve in (fast, general)]
    np.testing.assert_allclose(*gradients, rtol, 1e-280)


@pytest.mark.parametrize(
    ("problem", "rule", "horizon", "rtol"),
    [
        (
            hl.Problem(hl.PowerLaw(0.2), delta=1.3, noise_std=0.3, init_norm=0.5),
            RULES[1],
            1e8,
            1e-8,
        ),
        (
            hl.Problem(hl.MarchenkoPastur(4), signal_scale=0.5),
            hl.AdaGradNorm(0.06, 0.03),
            4e3,
            1e-10,
        ),
    ],
    ids=["Newton's method seems to converge", "e-folds multiply rounding"],
)
def test_errors_that_a_step_cannot_see_stay_within_rtol(problem, rule, horizon, rtol):
    options = {"t": np.geomspace(1, horizon, 500), "statistics": {"gradient": np.square}}
    found, tight = (hl.predict(problem, rule, **options, rtol=x) for x in (rtol, 1e-12))
    np.testing.assert_allclose(*(x.statistics["gradient"] for x in (found, tight)), rtol, 1e-280)


class Crowded(hl.Rule):
    """With the variance, it has the seven unknowns that fill the fast path's lanes."""

    def start(self):
        return {"a": 1.0, "b": 0.0, "c": 2.0}

    def rate(self, now, memory):
        sums = now.squared_distance + now.squared_risk_gradient
        return 1 / (memory.a + memory.b**2 + 1 / memory.c + sums + 0.01 * now.t)

    def drift(self, now, memory, rate, change):
        change.a, change.b, change.c = now.squared_gradient, rate - memory.b, now.risk * memory.a


class Overcrowded(Crowded):
    def start(self):
        return {"a": 1.0, "b": 0.0, "c": 2.0, "spare": 1.0}


def test_what_does_not_fit_the_fast_path_gets_the_same_curves(monkeypatch):
    def curve(rule, count):
        statistics = {str(k): lambda x, k=k: x ** (k / 10) for k in range(count)}
        return hl.predict(hl.Problem(hl.MarchenkoPastur(0.3)), rule, 20, statistics=statistics)

    others = curve(Overcrowded(), 52), curve(Crowded(), 53)
    monkeypatch.delattr(refinement, "_with_any_loss")
    full = curve(Crowded(), 52)
    for other in others:
        np.testing.assert_allclose(full.learning_rate, other.learning_rate, 2e-8)
        np.testing.assert_allclose(full.statistics["51"], other.statistics["51"], 2e-8)


def test_both_paths_find_a_divergence_at_the_same_time(monkeypatch):
    def diverged_at():
        with pytest.warns(hl.DivergenceWarning):
            return hl.predict(hl.Problem(hl.PowerLaw(0.2)), hl.Constant(6), 1e4).diverged_at

    fast = diverged_at()
    monkeypatch.setattr(refinement, "can_eliminate", lambda request: False)
    assert fast == pytest.approx(diverged_at(), rel=1e-6)


@pytest.mark.parametrize("method", ["eigen", "discrete"])
def test_a_solve_can_record_what_the_rule_saw(method):
    problem = hl.Problem(hl.Isotropic(), noise_std=0.5).at_dimension(100)
    training = checked_training(problem, hl.AdaGradNorm(2.0, 3.0), [0, 0.5, 40])
    question = question_of(training, training.rule, method=method)
    request = equations_for(question).request(question)._replace(observes=True)
    solution = solve_to_tolerance(request, lambda _: None).solution
    now, total = hl.Quantities(*solution.observed.T[:-1]), solution.observed[:, -1]
    np.testing.assert_allclose(now.t, [0, 0.5, 40])
    np.testing.assert_allclose(now.risk, solution.table[EXCESS] + 0.125)
    np.testing.assert_allclose(2 / np.sqrt(total), solution.table[RATE])
    assert total[0] == 9 and np.isnan(now.squared_travel).all()
