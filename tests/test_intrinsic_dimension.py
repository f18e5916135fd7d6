"""At a small Tr K/‖K‖ the equations fail, the exact expectation holds, and `compare` says why."""

import numpy as np
import pytest

import highline as hl

pytestmark = pytest.mark.filterwarnings("ignore::highline.ValidityWarning")


def problem_with(alpha, d):
    values = np.arange(1.0, d + 1) ** -alpha
    return hl.Problem.from_arrays(values / values.mean(), np.full(d, d**-0.5), noise_std=0.5)


def comparison(alpha, d, rule, runs, method="eigen"):
    problem = problem_with(alpha, d)
    simulation = hl.simulate(problem, rule, 2, runs=runs, seed=0)
    return hl.compare(hl.predict(problem, rule, 2, method=method), simulation)


def mentions_it(result):
    return any("intrinsic dimension" in note for note in result.notes)


def test_the_gap_to_the_exact_expectation_grows_as_the_intrinsic_dimension_shrinks():
    gaps = []
    for alpha in 0.5, 1, 1.5, 2:
        problem, t = problem_with(alpha, 1000), np.arange(2001) / 1000
        exact, limit = (
            hl.predict(problem, hl.Constant(0.5), t, method=m) for m in ("exact", "eigen")
        )
        gaps.append(np.abs(exact.risk / limit.risk - 1).max())
    assert gaps == sorted(gaps)
    assert gaps[0] < 0.002
    assert gaps[-1] > 0.1


@pytest.mark.parametrize(
    ("d", "rule", "runs"),
    [(400, hl.AdaGradNorm(), 200), (100, hl.Constant(0.5), 2000), (400, hl.Constant(1.5), 200)],
    ids=repr,
)
def test_compare_explains_the_disagreement(d, rule, runs):
    result = comparison(2, d, rule, runs)
    assert not result.agrees
    assert "intrinsic dimension Tr K/‖K‖ is only 1.6" in str(result)


def test_the_exact_expectation_still_holds():
    assert comparison(2, 100, hl.Constant(0.5), 2000, method="exact").agrees


def test_a_large_intrinsic_dimension_is_not_blamed():
    problem = problem_with(0.25, 1000)
    runs = hl.simulate(problem, hl.Constant(0.5), 2, runs=20, seed=0)
    result = hl.compare(hl.predict(problem, hl.Constant(0.7), 2), runs)
    assert not result.agrees
    assert not mentions_it(result)
