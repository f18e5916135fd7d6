"""`compute_optimal`, against `predict` and the exponents of theory."""

import functools
import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import highline as hl
from highline.theory.frontiers import exponents

SIZES = [30, 100, 300, 1000]


def features(d, a=1.4, b=0.4, **more):
    more = {"latent_dimension": 4 * d} | more
    return hl.Problem.scaling_law(d, eigenvalue_exponent=a, target_exponent=b, **more)


def sgd(problem):
    return hl.Constant(0.375 / problem.spectrum._mean())


@pytest.fixture(scope="module")
def frontier():
    return hl.compute_optimal(features, sgd, d=SIZES)


@pytest.mark.filterwarnings("ignore::highline.ValidityWarning")
@pytest.mark.parametrize(("noise", "batch"), [(0, 1), (0.2, 4)])
def test_each_point_is_a_real_run_that_no_other_size_beats(noise, batch):
    family = functools.partial(features, noise_std=noise)
    found = hl.compute_optimal(family, sgd, d=SIZES[::-1], batch_size=batch, method="discrete")
    assert found.d.tolist() == SIZES
    assert_allclose(found.compute, found.iterations * batch * found.d, rtol=0)
    risks = []
    for problem in map(family, SIZES):
        steps = found.compute // (batch * problem.dimension)
        curve = hl.predict(
            problem, sgd(problem), iterations=steps, batch_size=batch, rtol=1e-6, method="discrete"
        )
        risks.append(curve.risk - noise**2 / 2)
    assert_allclose(found.risk, np.diag(risks), rtol=1e-5)
    assert np.argmin(risks, axis=0).tolist() == [0, 1, 2, 3]
    assert found.phase == (None if noise else "Ia")


@pytest.mark.parametrize(
    ("a", "b", "phase", "risk", "size"),
    [(2, 0.3, "Ia", -1.6 / 3, 1 / 3), (2, 0.7, "II", -2.4 / 3.4, 0.7 / 1.7)],
)
def test_the_exponents_are_local_however_sparse_the_sizes(a, b, phase, risk, size):
    found = hl.compute_optimal(functools.partial(features, a=a, b=b), sgd, d=[100, 1e6])
    assert_allclose([found.risk_exponent, found.dimension_exponent], [risk, size], atol=0.003)
    assert_allclose([found.theory_risk_exponent, found.theory_dimension_exponent], [risk, size])
    assert f"phase {phase})" in str(found)
    assert f"{found.risk_exponent:.3f}" in str(found)


def test_the_theory_balances_the_four_terms():
    """With d = C^ξ, each term of the risk is a power of C. Minimise the largest."""
    phases = set()
    for alpha, beta in np.random.default_rng(0).uniform(0.1, 0.9, (150, 2)):
        sigma, theory = 2 * alpha + 2 * beta - 1, exponents(alpha, beta)
        if sigma <= 0:
            assert theory is None
            continue
        step = min(2 * alpha - 1, 0)  # The step size is d^step, and u = step size·C/d.
        terms = [(-sigma / (2 * alpha), 0), (0, -min(2 * alpha, sigma))]  # powers of u and of d
        terms += [(1 / (2 * alpha) - 1, -1)] * int(min(alpha, beta) > 0.5)
        terms += [(1 / (2 * alpha) - 2, step)] * int(alpha > 0.25)
        rows = [[-1, of_u * (step - 1) + of_d] for of_u, of_d in terms]
        best = linprog([1, 0], rows, [-of_u for of_u, _ in terms], bounds=[(None, 0), (0, 1)])
        assert_allclose(theory[1:], best.x, atol=1e-9)
        phases.add(theory.phase)
    assert phases == {"Ia", "Ib", "Ic", "II", "III", "IVa", "IVb"}


def test_where_the_equations_are_far_off_a_point_is_a_mean_of_runs():
    rule = hl.AdaGradNorm(3, 0.01)
    with pytest.warns(hl.ValidityWarning, match="exponents are NaN.* not hold at d = 12"):
        found = hl.compute_optimal(functools.partial(features, b=0.8), rule, d=[6, 12])
    assert np.isnan([found.risk_exponent, found.dimension_exponent]).all()
    problem, steps = features(6, b=0.8), found.iterations[:1]
    risks = hl.simulate(problem, rule, iterations=steps, runs=1000, seed=0).risk
    error = np.hypot(found.standard_error[0], risks.std() / 1000**0.5)
    assert abs(found.risk[0] - risks.mean()) < 4 * error
    assert (
        abs(
            np.interp(
                found.compute[0],
                *(x[found.curve_d == 6] for x in (found.curve_compute, found.curve_risk)),
            )
            - risks.mean()
        )
        > 4 * error
    )


def test_an_executor_changes_nothing(frontier):
    with ThreadPoolExecutor(3) as pool:
        assert hl.compute_optimal(features, sgd, d=SIZES, executor=pool) == frontier


def test_sizes_that_diverge_are_left_out_with_one_warning():
    with pytest.warns(hl.DivergenceWarning, match="2 of the sizes.*d = 30") as caught:
        found = hl.compute_optimal(features, hl.Constant(80), d=SIZES)
    assert len(caught) == 1
    assert found.d.tolist() == SIZES[2:]


@pytest.mark.parametrize(("lr", "batch_size"), [(0.5, 1), (1.101, 64)])
def test_a_size_just_past_the_edge_is_said_to_diverge(lr, batch_size):
    """Its risk grows too slowly to overflow, or the solver gives up before it does."""
    family = functools.partial(features, a=1.3575, b=0.731)
    assert lr > hl.largest_stable_lr(family(11), hl.optim.SGD(), batch_size=batch_size)
    with pytest.raises(ValueError, match=r"no frontier.*d = 11.*edge of stability"):
        hl.compute_optimal(family, hl.optim.SGD(lr), d=[11, 22], batch_size=batch_size)


def test_a_size_whose_steps_only_raise_its_risk_is_left_out():
    def family(d):
        return features(d, noise_std=5.0 * (d == 30))

    with pytest.warns(hl.DivergenceWarning, match="d = 30: .* its risk is up from"):
        assert hl.compute_optimal(family, sgd, d=SIZES).d.tolist() == SIZES[1:]


def test_a_size_that_is_never_the_best_is_left_out():
    def rule(problem):
        return hl.Constant(sgd(problem).gamma / (50 if problem.dimension == 100 else 1))

    with pytest.warns(hl.ValidityWarning, match=r"d = \[100\] are left out"):
        assert hl.compute_optimal(features, rule, d=SIZES).d.tolist() == [30, 300, 1000]


def test_a_largest_size_that_never_leads_has_no_exponents():
    def family(d):
        return features(d, noise_std=3.0 * (d > 500))

    with pytest.warns(hl.ValidityWarning, match=r"d = \[1000\] are left out"):
        found = hl.compute_optimal(family, sgd, d=SIZES)
    assert math.isnan(found.risk_exponent)
    assert found.plot().axes[0].lines


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"d": [100, 100.2]}, ValueError, "at least two different sizes"),
        ({"d": []}, ValueError, "not empty"),
        ({"d": [0, 10]}, ValueError, "at least 1"),
        ({"family": features(10)}, TypeError, "family must be a function"),
        ({"family": lambda d: d}, TypeError, "returns must be a Problem"),
        ({"family": lambda d: features(7)}, ValueError, r"family\(60\) must be a problem of that"),
        ({"family": lambda d: features(d, latent_dimension=None)}, ValueError, "latent_dimension"),
        ({"rule": hl.Polyak}, TypeError, "add parentheses"),
        ({"rule": lambda problem: 0.1}, TypeError, "returns must be a Rule"),
        ({"rule": hl.Constant(1e4)}, ValueError, "no frontier.*diverges"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=message):
        hl.compute_optimal(**{"family": features, "rule": sgd, "d": [30, 60]} | changes)


def test_it_is_saved_and_plots_its_curves_above_the_frontier(frontier, tmp_path):
    frontier.save(tmp_path / "f.npz")
    loaded = hl.load(tmp_path / "f.npz")
    assert str(loaded) == str(frontier)
    points, *curves, _ = loaded.plot(label="SGD").axes[0].lines
    assert_allclose(points.get_data(), [frontier.compute, frontier.risk])
    heights = [np.interp(frontier.compute, *curve.get_data(), right=np.inf) for curve in curves]
    assert_allclose(np.min(heights, axis=0), frontier.risk, rtol=0.01)
    frontier.save(tmp_path / "f.csv")
    assert_allclose(np.genfromtxt(tmp_path / "f.csv", delimiter=",", names=True)["d"], SIZES)


def test_the_first_saved_file_still_opens():
    old = hl.load(Path(__file__).parent / "fixtures/saved/frontier.npz")
    curve = hl.predict(old.problem, old.rule, iterations=old.iterations[-1:])
    assert_allclose(curve.risk, old.risk[-1], rtol=1e-5)
    assert "phase Ia" in str(old)
    assert old.plot().axes[0].lines
