"""Scaling laws, against the same problems as arrays and against sums in high precision."""

import math
import pickle
import re
import tracemalloc
from pathlib import Path

import mpmath
import numpy as np
import pytest
from problem_references import assert_same_curves

import highline as hl
from highline.problem.modes import EIGEN, ERROR, Resolution
from tests.limit import limit

pytestmark = pytest.mark.filterwarnings("ignore::highline.ValidityWarning")
SAVED = Path(__file__).parent.parent / "fixtures" / "saved"


def law(d, a=1.4, b=0.6, v=None, **settings):
    return hl.Problem.scaling_law(
        d, eigenvalue_exponent=a, target_exponent=b, latent_dimension=v, **settings
    )


def twin(d, a=1.4, b=0.6, v=None, **settings):
    j = np.arange(1.0, (v or d) + 1)
    if v is None:
        return hl.Problem.from_arrays(j**-a, j**-b, **settings)
    return hl.Problem.random_features(j**-a, j**-b, d=d, **settings)


def power_sum(power, d):
    """Σ j^(−power) up to d, by the Euler–Maclaurin formula past j = 100."""
    p = mpmath.mpf(power)

    def primitive(x):
        terms = (
            mpmath.bernoulli(k) / math.factorial(k) * mpmath.rf(p, k - 1) * x ** (1 - p - k)
            for k in range(2, 18, 2)
        )
        return (mpmath.log(x) if p == 1 else x ** (1 - p) / (1 - p)) + x**-p / 2 - sum(terms)

    head = sum(mpmath.mpf(j) ** -p for j in range(1, min(d, 100) + 1))
    return head + primitive(mpmath.mpf(d)) - primitive(mpmath.mpf(min(d, 100)))


@pytest.mark.parametrize("d", [1, 15, 1001, 10**12])
@pytest.mark.parametrize(("a", "b"), [(1.5, 1.25), (0.25, 0.375), (1, -2), (6, 0.5), (0, 20)])
def test_sums_are_accurate_to_rounding(a, b, d):
    nodes, weights, frozen = law(d, a, b)._modes(Resolution(10.0 * d**a, 19), contour=False)
    actual = [*weights[:2].sum(axis=1), weights[ERROR] @ (1 / nodes) + frozen[ERROR]]
    with mpmath.workdps(40):
        expected = [power_sum(a, d) / d, power_sum(a + 2 * b, d), power_sum(2 * b, d)]
    np.testing.assert_allclose(actual, np.array(expected, float), rtol=2e-14)


@pytest.mark.parametrize(
    "settings",
    [
        {"d": 3000},
        {"d": 3000, "a": 0.3, "b": -0.1, "noise_std": 0.5},
        {"d": 5, "a": 0},
        {"d": 1000, "v": 4000},
        {"d": 1000, "v": 1001, "a": 0.5},
        {"d": 1000, "v": 1000, "b": 1.2},
        {"d": 4000, "v": 1000, "a": 2, "noise_std": 0.1},
    ],
    ids=str,
)
def test_it_is_the_problem_of_its_arrays(settings):
    mine, arrays = law(**settings), twin(**settings)
    expected = hl.predict(arrays, hl.LineSearch(), 1e8, method="eigen", rtol=1e-11)
    for method in "eigen", "contour":
        curve = hl.predict(mine, hl.LineSearch(), 1e8, method=method, rtol=1e-10)
        assert_same_curves(curve, expected, rtol=2e-10)
    assert mine._noise_variance() == pytest.approx(arrays._noise_variance(), rel=1e-13)
    assert mine.spectrum._edges() == pytest.approx(arrays.spectrum._edges(), rel=1e-13)
    for batch in 1, 1000:
        threshold = arrays._stability_threshold(batch)
        assert mine._stability_threshold(batch) == pytest.approx(threshold, rel=1e-13)


@pytest.mark.parametrize("v", [None, 80_000])
def test_more_digits_resolve_oscillations(v):
    def waves(problem, digits):
        nodes, weights, _ = problem._modes(Resolution(1e3, digits), contour=False)
        return weights[[EIGEN, ERROR]] @ np.cos(150 * nodes) / weights[:2].sum(axis=1)

    mine, expected = law(20_000, 0.2, 0.1, v), waves(twin(20_000, 0.2, 0.1, v), 90)
    assert np.abs(waves(mine, 80) - expected).max() < 1e-12
    assert np.abs(waves(mine, 12) - expected).max() > 1e-6


def test_a_few_directions_keep_their_signal_among_a_trillion_like_them():
    problem = law(10**14, 1e-3, 1.25, 10**14)
    _, weights, _ = problem._modes(Resolution(1e3, 12), contour=False)
    assert weights[ERROR].sum() == pytest.approx(float(mpmath.zeta(2.501)), rel=1e-12)


@pytest.mark.parametrize("v", [None, 120])
def test_runs_are_those_of_its_arrays(v):
    mine, arrays = (
        hl.simulate(make(30, v=v), hl.Constant(2), 3, runs=5, seed=0) for make in (law, twin)
    )
    np.testing.assert_array_equal(mine.risk, arrays.risk)
    assert mine.problem == law(30, v=v)
    curve = limit(mine.problem, mine.rule, mine.t)
    assert hl.compare(curve, mine).deviation == pytest.approx(hl.compare(curve, arrays).deviation)


def test_the_exact_method_and_coordinate_wise_rules():
    for rule, method in (hl.Constant(5), "exact"), (hl.SignSGD(0.5), "auto"):
        mine, arrays = (hl.predict(make(50), rule, 2, method=method) for make in (law, twin))
        assert_same_curves(mine, arrays)


@pytest.mark.parametrize("v", [None, 4 * 10**12])
def test_a_trillion_directions_are_predicted_but_never_listed(v):
    def work():
        problem, rule = law(10**12, v=v), hl.Constant(1e10)
        hl.asymptotics(problem, rule)
        return hl.predict(problem, rule, 1e8, method="eigen")

    curve = work()
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7
    assert 2 * curve.risk[0] == pytest.approx(float(mpmath.zeta(2.6)), rel=1e-8)
    with pytest.raises(ValueError, match="HIGHLINE_MAX"):
        hl.simulate(curve.problem, curve.rule, 1e-12)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"d": 0}, "d must be"),
        ({"d": 10**16}, "d must be at most"),
        ({"d": 2.5, "v": 10}, "d must be"),
        ({"d": 10, "v": 0}, "latent_dimension must be"),
        ({"d": 10, "a": -1}, "eigenvalue_exponent must be"),
        ({"d": 10, "b": math.nan}, "target_exponent must be"),
        ({"d": 10**12, "a": 20}, "smallest eigenvalue"),
        ({"d": 10**12, "b": -20}, "raise target_exponent"),
        ({"d": 10, "noise_std": -1}, "noise_std must be"),
    ],
)
def test_bad_input_names_its_cause(settings, cause):
    with pytest.raises(ValueError, match=cause):
        law(**settings)


def test_a_power_law_that_is_too_steep_points_here():
    with pytest.raises(ValueError, match=r"Problem.scaling_law\(d, eigenvalue_exponent=2,"):
        hl.PowerLaw(1.5)
    with pytest.raises(ValueError, match="scaling_law"):
        hl.PowerLaw(1)


@pytest.mark.parametrize(
    ("name", "v"), [("scaling_law", None), ("scaling_law_features", 4 * 10**9)]
)
def test_it_is_saved_whole(name, v, tmp_path):
    problem = law(10**9, v=v, noise_std=0.1)
    assert hl.load(SAVED / "settings" / f"{name}.npz").problem == problem
    limit(problem, hl.Polyak(), [1.0]).save(tmp_path / "curve.npz")
    assert hl.load(tmp_path / "curve.npz").problem == pickle.loads(pickle.dumps(problem)) == problem
    assert (tmp_path / "curve.npz").stat().st_size < 10_000


def test_its_laws_are_saved_whole():
    laws = hl.load(SAVED / "scaling_law_asymptotics.npz")
    assert laws.problem == law(1000, 2, 0.2)
    assert laws.crossover_time() == pytest.approx(1e6 / (2 * 50))
    assert laws.excess_risk_exponent == pytest.approx(-0.7)


D = 10**9
SLOW, EAGER = hl.Constant(1e-3 * D), hl.AdaGradNorm(0.1, 1 / D)


@pytest.mark.parametrize(
    ("problem", "rule", "elapsed", "exponent"),
    [
        (law(D, 2, 0.2), SLOW, 1e9, -0.7),
        (law(D, 2, 0.2, 4 * D), SLOW, 1e9, -0.7),
        (law(D, 2, 1.5), SLOW, 1e13, -1.5),  # SGD's noise outlasts the signal,
        (law(D, 2, 1.5), hl.Constant(1), 1e9, -2),  # unless the steps are tiny.
        (law(D, 3, 1.5, 4 * D), SLOW, 1e18, -2 / 3),  # The features outlast both.
        (law(D, 0.7, 0.4), hl.Constant(1e3), 100, -5 / 7),
        (law(D, 2, 0.2), hl.AdaGradNorm(), 1e9, -0.7),  # With b = 1 it hardly adapts.
        (law(D, 2, 0.2), EAGER, 1e9, 1 - 2 / 1.3),
        (law(D, 2, 1.5), EAGER, 1e12, -1.5),
        (law(D, 2, 0.2), hl.LineSearch(), 1e9, -0.35),
        (law(D, 2, 0.2, noise_std=0.1), EAGER, 1e11, -0.35),
        (law(D, 2, 1.5, noise_std=0.1), EAGER, 1e9, -0.5),
        (law(D, 2, 0.2, noise_std=0.1), hl.Polyak(), 1e9, -0.7 / 1.7),
        (law(D, 2, 0.2, noise_std=0.1), hl.LineSearch(), 1e9, -0.7 / 2.7),
    ],
    ids=repr,
)
def test_the_power_laws_against_solved_curves(problem, rule, elapsed, exponent, monkeypatch):
    # These are the laws of the equations, whether or not real runs follow their constants.
    monkeypatch.setattr("highline.analysis.asymptotics._doubt", lambda *_: None)
    laws = hl.asymptotics(problem, rule)
    assert laws.excess_risk_exponent == pytest.approx(exponent)
    t = laws._elapsed.time_at(elapsed)
    assert t < laws.crossover_time() / 100
    curve = limit(problem, rule, [t / 1.1, t], rtol=1e-6)
    for name in "excess_risk", "learning_rate":
        early, late = getattr(curve, name)
        assert late / getattr(laws, name)(t) == pytest.approx(1, rel=0.01)
        slope = math.log(late / early) / math.log(1.1)
        assert slope == pytest.approx(getattr(laws, f"{name}_exponent"), abs=0.01)


@pytest.mark.parametrize("b", [0.6, 2.5])
def test_the_constants_of_long_steps_are_those_of_the_exact_method(b):
    problem, rule, t = law(300, 3, b), hl.Constant(0.4 * 300), [100]
    law_value = hl.asymptotics(problem, rule).excess_risk(t)
    assert hl.predict(problem, rule, t, method="exact").risk / law_value == pytest.approx([1], 0.01)
    assert limit(problem, rule, t).risk / law_value < 0.9


@pytest.mark.parametrize("problem", [law(D, 2, 0.2), law(D, 0.7, 1.2), law(D, 2, 0.2, 4 * D)])
def test_the_curve_leaves_the_law_at_the_crossover(problem):
    laws = hl.asymptotics(problem, hl.Constant(0.05 * problem._stability_threshold()))
    # With features the curve first falls below the law, and crosses it again as it levels off.
    t = laws.crossover_time() * np.array([0.1, 300])
    ratios = limit(problem, laws.rule, t).excess_risk / laws.excess_risk(t)
    assert abs(math.log(ratios[0])) < 0.3 < 1 < abs(math.log(ratios[1]))
    assert float(re.search(r"well before (\S+),", laws.note)[1]) == pytest.approx(10 * t[0], 0.05)
    assert laws.crossover_time(D) == laws.crossover_time()
    with pytest.raises(ValueError, match="leave d out"):
        laws.crossover_time(1000)


def test_the_limits_and_the_threshold_are_those_of_its_arrays():
    for v, gamma in (None, 20), (800, 20), (None, 150), (800, 150):
        mine, arrays = (hl.asymptotics(make(200, v=v), hl.Constant(gamma)) for make in (law, twin))
        assert mine.phase == ("steady rate" if gamma == 20 else "divergent")
        assert mine.excess_risk_limit == pytest.approx(arrays.excess_risk_limit, rel=1e-12)


@pytest.mark.parametrize("settings", [{"d": 2}, {"d": 3000, "a": 0}, {"d": 3000, "b": -0.7}])
def test_without_a_power_law_it_gets_the_final_laws(settings):
    mine, arrays = (hl.asymptotics(make(**settings), hl.Constant(0.5)) for make in (law, twin))
    assert (mine.phase, mine.excess_risk_exponent) == ("exponential", None)
    assert mine.exponential_rate == pytest.approx(arrays.exponential_rate, rel=1e-10)
    assert "No power law" in mine.note
