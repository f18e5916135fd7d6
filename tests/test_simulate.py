"""The simulator against the exact expectation, and against SGD written plainly in NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import highline as hl
from highline.simulator.layout import folded_layout

LIMIT = 4.5  # standard errors
D, STEPS, RUNS, NOISE = 16, (1, 8, 48), 3000, 0.4
SPECTRUM = np.repeat([1.8, 0.9, 0.3, 0.0], [8, 5, 2, 1])


def assert_same_mean(a, b):
    """Two samples, each with one row a run."""
    error = np.sqrt(a.var(axis=0) / len(a) + b.var(axis=0) / len(b))
    assert np.all(np.abs(a.mean(axis=0) - b.mean(axis=0)) <= LIMIT * error + 1e-12)


@pytest.mark.parametrize("d", [4, 32, 256])
@pytest.mark.parametrize("spectrum", [hl.PowerLaw(0.3), hl.Eigenvalues([1.0, 0.2])], ids=repr)
def test_the_mean_is_the_exact_expectation(spectrum, d):
    problem = hl.Problem(spectrum, delta=0.5, overlap=0.3, init_norm=0.7, noise_std=0.5)
    rule, t, statistics = hl.Schedule(lambda t: 0.8 / (1 + t / 4)), [0, 0.5, 1, 4], {"q": np.cos}
    runs = hl.simulate(problem, rule, t, d=d, runs=1000, seed=1, statistics=statistics)
    exact = hl.predict(runs.problem, rule, t, method="exact", statistics=statistics)
    for name in "risk", "squared_distance", "learning_rate", "covariance":
        assert_same_mean(getattr(runs, name), getattr(exact, name)[None])
    assert_same_mean(runs.statistics["q"], exact.statistics["q"][None])


def naive_sgd(covariance, star, start, rate):
    """All runs at once. `rate` maps the time, ∫G, and X − X* to each run's rate."""
    generator = np.random.default_rng(5)
    x, total, record = np.tile(start, (RUNS, 1)), np.zeros(RUNS), []
    for step in range(STEPS[-1] + 1):
        error = x - star
        gradient = error @ covariance
        twice_risk = (error * gradient).sum(axis=1) + NOISE**2
        if step in STEPS:
            gamma = rate(step / D, total, gradient, twice_risk) * np.ones(RUNS)
            record.append([twice_risk / 2, gamma, (error**2).sum(axis=1), x @ covariance @ star])
        a = generator.multivariate_normal(np.zeros(D), covariance, RUNS)
        sampled = a * ((a * error).sum(axis=1) - NOISE * generator.standard_normal(RUNS))[:, None]
        total += (sampled**2).sum(axis=1) / D**2
        x -= np.reshape(rate(step / D, total, gradient, twice_risk), (-1, 1)) / D * sampled
    return np.transpose(record, (2, 1, 0))


MEAN, MEAN_SQUARE = SPECTRUM.mean(), (SPECTRUM**2).mean()
TWINS = [
    (hl.Constant(0.7), lambda t, total, g, r: 0.7),
    (hl.Schedule(lambda t: t / 3), lambda t, total, g, r: t / 3),
    (hl.AdaGradNorm(0.8, 0.3), lambda t, total, g, r: 0.8 / np.sqrt(0.09 + total)),
    (hl.Polyak(), lambda t, total, g, r: (r - NOISE**2) / (MEAN * r)),
    (hl.LineSearch(), lambda t, total, g, r: (g**2).sum(axis=1) / (MEAN_SQUARE * r)),
]


@pytest.mark.parametrize(("rule", "rate"), TWINS, ids=[type(rule).__name__ for rule, _ in TWINS])
def test_both_paths_match_naive_sgd_in_mean_and_spread(rule, rate):
    generator = np.random.default_rng(2)
    basis = np.linalg.qr(generator.standard_normal((D, D)))[0]
    star, start = generator.standard_normal((2, D)) / 4
    covariance = basis * SPECTRUM @ basis.T
    naive = naive_sgd(covariance, star, start, rate)

    dense = hl.Problem.from_arrays(covariance, star, start, noise_std=NOISE)
    reduced = hl.Problem.from_arrays(SPECTRUM, star @ basis, start @ basis, noise_std=NOISE)
    assert len(folded_layout(dense.spectrum, {}, 1, null=False).values) > 12
    assert folded_layout(reduced.spectrum, {}, 1, null=False).degrees.tolist() == [2, 5]
    for problem in dense, reduced:
        runs = hl.simulate(problem, rule, np.array(STEPS) / D, runs=RUNS, seed=3)
        fields = runs.risk, runs.learning_rate, runs.squared_distance, runs.covariance[..., 0, 1]
        ours = np.stack(fields, axis=1)
        assert_same_mean(ours, naive)
        assert_same_mean((ours - ours.mean(axis=0)) ** 2, (naive - naive.mean(axis=0)) ** 2)


def test_a_seed_gives_the_same_bits_on_any_number_of_threads():
    problem, rule = hl.Problem(hl.PowerLaw(0.2), noise_std=0.1), hl.AdaGradNorm()
    first = hl.simulate(problem, rule, 1, d=5000, runs=5)
    assert len(np.unique(first.risk[:, -1])) == 5
    for threads in 1, 3:
        with ThreadPoolExecutor(threads) as pool:
            again = hl.simulate(problem, rule, 1, d=5000, runs=5, seed=first.seed, executor=pool)
        assert again == first


def test_a_run_depends_on_neither_the_other_runs_nor_the_times_recorded():
    problem, rule = hl.Problem(hl.Isotropic(), noise_std=1), hl.DoG()
    many = hl.simulate(problem, rule, 2, d=300, runs=4, seed=9)
    one = hl.simulate(problem, rule, [2], d=300, seed=9)
    assert one.risk.shape == (1, 1)
    assert_array_equal(one.risk[0], many.risk[0, -1:])


def test_a_billion_dimensions():
    runs = hl.simulate(hl.Problem(hl.Isotropic()), hl.Constant(1), [1e-3], d=10**9, seed=0)
    # Each step takes χ²/d off the logarithm, and there are a million.
    assert_allclose(np.log(2 * runs.risk), -1e-3, atol=LIMIT * np.sqrt(2e6) / 1e9)
