"""Calls at the edges of what the solver takes, which are easy to get silently wrong."""

import re
import sys
import warnings

import numba
import numpy as np
import pytest

import highline as hl
from highline.cli.main import main

ISOTROPIC = hl.Problem(hl.Isotropic())


@pytest.mark.parametrize(
    "rule", [hl.RMSpropNorm(), hl.Constant(1), hl.Momentum(hl.DoG())], ids=repr
)
def test_phase_retrieval_stays_at_the_origin_and_says_how_to_leave(rule):
    problem = hl.Problem(hl.Isotropic(), hl.PhaseRetrieval(), signal_scale=3)
    with pytest.warns(hl.ValidityWarning, match="overlap"):
        curve = hl.predict(problem, rule, 100)
    np.testing.assert_allclose(curve.risk, 3 * 3**4 / 4, rtol=1e-12)


@pytest.mark.parametrize("overlap", [1e-3, 1e-9])
def test_phase_retrieval_leaves_the_origin_at_the_rate_of_its_saddle(overlap):
    """At a small rate, ⟨X, X*⟩ grows by the factor e^(3γt) while it is small."""
    problem = hl.Problem(hl.Isotropic(), hl.PhaseRetrieval(), overlap=overlap)
    cross = hl.predict(problem, hl.Constant(1e-4), [0, 1e4]).covariance[:, 0, 1]
    assert cross == pytest.approx(overlap * np.exp([0, 3]), rel=1e-3)


def test_phase_retrieval_on_the_command_line(capsys):
    assert main(["predict", "--loss", "phase-retrieval"]) == 0
    assert "overlap" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("rule", "rate"),
    [
        (hl.DoG(1e-10), 2.280491945e-9),
        (hl.DoG(1e-12), 2.280491956e-11),
        (hl.DAdaptation(1e-10), 9.698848662e-11),
    ],
    ids=repr,
)
def test_a_tiny_first_radius(rule, rate):
    found = hl.predict(ISOTROPIC, rule, 10).learning_rate[-1]
    assert found == pytest.approx(rate, rel=1e-8, abs=0)


def test_the_logistic_loss_with_a_large_signal():
    problem = hl.Problem(hl.PowerLaw(-0.238), hl.Logistic(), signal_scale=529)
    loose, tight = (
        hl.predict(problem, hl.DoG(7.53e-8, 0.457), 2.28e9, rtol=r) for r in (1e-6, 1e-8)
    )
    np.testing.assert_allclose(loose.risk, tight.risk, rtol=1e-6)
    assert tight.steps < 2000


def test_a_huge_logistic_signal_nears_its_limit_as_one_over_the_scale():
    """Labels differ from signs only where |x*| is of order 1."""
    problems = [
        hl.Problem(hl.Isotropic(), hl.Logistic(), signal_scale=s) for s in (2.5e5, 5e5, 1e6)
    ]
    first, second, third = (hl.predict(p, hl.Constant(1), 5).risk for p in problems)
    np.testing.assert_allclose(third, second + (second - first) / 2, rtol=1e-8)
    assert second[-1] / third[-1] - 1 != pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize(
    ("rule", "signal", "message"),
    [(hl.BCOS(0.3, mode="g", beta=0.999), 1, "1 − "), (hl.BCOS(1e-6, mode="g"), 1e-5, "ε")],
)
def test_a_stated_condition_of_bcos_that_fails(rule, signal, message):
    problem = hl.Problem(hl.Isotropic(), signal_scale=signal).at_dimension(200)
    with pytest.warns(hl.ValidityWarning, match=message):
        hl.predict(problem, rule, 1, rtol=1e-4, method="eigen")


POWERS = np.arange(1, 201.0) ** -2


@pytest.mark.parametrize(
    "problem",
    [hl.Problem.from_arrays(POWERS, POWERS), hl.Problem.random_features(POWERS, POWERS, d=50)],
    ids=["arrays", "random features"],
)
@pytest.mark.parametrize("rule", [hl.Constant(20), hl.AdaGradNorm(20)], ids=repr)
def test_the_advice_about_a_large_step_can_be_followed(problem, rule):
    with pytest.warns(hl.ValidityWarning, match="λ_max/d") as caught:
        hl.predict(problem, rule, 1, method="eigen")
    method = re.search(r"method='(\w+)'", str(caught[0].message))[1]
    with warnings.catch_warnings(record=True, action="always") as later:
        assert hl.predict(problem, rule, 1, method=method).method == method
    assert not any("λ_max/d" in str(warning.message) for warning in later)


def test_a_disabled_compiler_is_named(monkeypatch):
    class Fresh(hl.Rule):
        def rate(self, now, memory):
            return 0.25

    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)
    with pytest.raises(ValueError, match="NUMBA_DISABLE_JIT"):
        hl.predict(ISOTROPIC, Fresh(), 1)


def test_annotations_that_cannot_be_resolved():
    """From Python 3.14 on, they need no quotes, and the quotes are dropped here."""
    source = """
class Annotated(hl.Rule):
    gamma: "Unknown" = 0.5

    def rate(self, now: "Missing", memory: "Absent") -> "Lost":
        return self.gamma
"""
    scope = {"hl": hl, "__name__": __name__}
    exec(source.replace('"', "") if sys.version_info >= (3, 14) else source, scope)
    assert hl.predict(ISOTROPIC, scope["Annotated"](), 1).learning_rate[-1] == 0.5


def test_a_tiny_excess_risk_is_not_biased_by_the_quadrature_of_the_signal():
    j = np.arange(1, 201.0)
    problem = hl.Problem.from_arrays(j**-0.3, j**-1.0 / 25, loss=hl.Logistic(), noise_std=1250)
    rule = hl.Schedule(lambda t: 0.1 * min(t / 0.15, 1))
    contour, exact = (
        hl.predict(problem, rule, [0.02, 2], batch_size=6, method=method, rtol=rtol).excess_risk
        for method, rtol in (("contour", 1e-4), ("eigen", 1e-8))
    )
    np.testing.assert_allclose(contour, exact, rtol=1e-4, atol=1e-13)


def test_armijo_does_not_shrink_a_short_step_for_rounding():
    problem = hl.Problem(hl.Isotropic(), hl.PhaseRetrieval(), overlap=0.8, init_norm=1)
    curve = hl.predict(problem, hl.Armijo(1e-5, 0.02), 1e4)
    np.testing.assert_allclose(curve.learning_rate, 1e-5, rtol=1e-8)


@pytest.mark.parametrize("rule", [hl.Polyak(), hl.Scaled(hl.Polyak(), lambda t: 1.0)], ids=type)
def test_a_decay_from_a_huge_risk_on_both_paths(rule):
    t = np.array([1, 500, 1000])
    curve = hl.predict(hl.Problem(hl.Isotropic(), signal_scale=1e90), rule, t)
    np.testing.assert_allclose(curve.risk, np.exp(180 * np.log(10) - t) / 2, rtol=1e-8)
    np.testing.assert_allclose(curve.learning_rate, 1, rtol=1e-8)
