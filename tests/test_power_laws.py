from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import highline as hl

RANKS = np.arange(1.0, 201)


def sampled(n, noise, outputs=1):
    """Gaussian rows with λ_j = j^(−1.2) and X*_j = ±j^(−0.5)."""
    generator = np.random.default_rng(0)
    rows = generator.standard_normal((n, 200)) * RANKS**-0.6
    star = generator.choice([-1, 1], (200, outputs)) * RANKS[:, None] ** -0.5
    return hl.Problem.from_data(rows, rows @ star + noise * generator.standard_normal((n, outputs)))


@pytest.mark.parametrize(("a", "b"), [(1.3, 0.4), (0.3, -0.1), (4, 2)])
def test_an_exact_power_law_is_recovered(a, b):
    fit = hl.fit_power_law(hl.Problem.scaling_law(500, eigenvalue_exponent=a, target_exponent=b))
    found = fit.eigenvalue_exponent, fit.target_exponent, fit.beta, fit.delta
    assert_allclose(found, [a, b, 1 + 1 / a, -2 * b / a], rtol=1e-6)
    assert (fit.is_power_law, fit.fitted_range) == (True, (1, 500))
    assert_allclose(fit.fitted_squared_target, fit.squared_target, rtol=1e-5)


@pytest.mark.parametrize("d", [2000, 10**8])
def test_a_law_gives_back_its_beta_and_delta(d):
    fit = hl.fit_power_law(hl.Problem(hl.PowerLaw(0.2), delta=1.3).at_dimension(d))
    assert_allclose([fit.beta, fit.delta], [0.2, 1.3], atol=0.03)
    assert "counted from the smallest" in str(fit)


@pytest.mark.parametrize(("n", "noise", "outputs"), [(2000, 0, 1), (2000, 0.5, 4), (300, 0, 4)])
def test_neither_sampling_nor_noisy_labels_bend_the_fit(n, noise, outputs):
    fit = hl.fit_power_law(sampled(n, noise, outputs))
    assert_allclose([fit.eigenvalue_exponent, fit.target_exponent], [1.2, 0.5], atol=0.07)


@pytest.mark.parametrize(("n", "d", "a"), [(100, 2000, 0.8), (200, 200, 1.2), (400, 300, 0.5)])
def test_few_rows_give_the_exponents_of_their_law(n, d, a):
    ranks = np.arange(1.0, d + 1)
    rows = np.random.default_rng(0).standard_normal((n, d)) * ranks ** (-a / 2)
    fit = hl.fit_power_law(hl.Problem.from_data(rows, rows @ ranks**-0.5))
    # Over seeds, the two exponents have standard deviations of at most 0.02 and 0.07.
    assert fit.eigenvalue_exponent == pytest.approx(a, abs=0.06)
    assert fit.target_exponent == pytest.approx(0.5, abs=0.2)
    assert abs(np.polyfit(np.log(fit.ranks), np.log(fit.eigenvalues), 1)[0] + a) > 0.2


def test_a_few_repeated_rows_change_little():
    rows = np.random.default_rng(0).standard_normal((60, 200)) * RANKS**-0.3
    once, twice = (
        hl.fit_power_law(hl.Problem.from_data(each, each @ RANKS**-0.5)).eigenvalue_exponent
        for each in (rows, np.r_[rows, rows[:2]])
    )
    assert twice == pytest.approx(once, abs=0.02)


def test_the_range_leaves_out_a_spike_and_a_cliff():
    values = np.where(RANKS == 1, 50, 1) / RANKS * np.where(RANKS > 150, 1e-3, 1)
    fit = hl.fit_power_law(hl.Problem.from_arrays(values, 1 / RANKS))
    assert fit.eigenvalue_exponent == pytest.approx(1)
    assert fit.fitted_range[0] == 2
    assert 120 <= fit.fitted_range[1] <= 150


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        (hl.Problem.from_arrays(np.exp(-RANKS / 20), 1 / RANKS), "the eigenvalues"),
        (hl.Problem(hl.MarchenkoPastur(0.25)).at_dimension(300), "the eigenvalues"),
        (hl.Problem.from_arrays(1 / RANKS, np.exp(-RANKS / 10)), "the target misses"),
        (hl.Problem.from_arrays(1 / RANKS, 0 * RANKS), "the target is 0"),
        (sampled(20, 1), "needs more rows"),
        (sampled(1000, 1000), "lost in the labels' noise"),
    ],
)
def test_it_says_when_there_is_no_power_law(problem, cause):
    with pytest.warns(hl.ValidityWarning, match=f"not a power law: .*{cause}"):
        fit = hl.fit_power_law(problem)
    assert not fit.is_power_law
    assert cause in str(fit)
    fit.plot().canvas.draw()


@pytest.mark.parametrize(
    ("problem", "cause"),
    [
        (hl.Problem(hl.PowerLaw(0.2)), "needs a list of eigenvalues"),
        (hl.Problem(hl.Isotropic()).at_dimension(100), "at least 10 different"),
    ],
)
def test_refusals(problem, cause):
    with pytest.raises(ValueError, match=cause):
        hl.fit_power_law(problem)


def test_the_saved_fixture_opens_and_plots_the_data_against_the_fit():
    fit = hl.load(Path(__file__).parent / "fixtures/saved/power_law_fit.npz")
    assert_allclose([fit.eigenvalue_exponent, fit.target_exponent], [1.5, 0.25], rtol=1e-6)
    for panel, power in zip(fit.plot().axes, (-1.5, -0.5), strict=True):
        assert_allclose([line.get_ydata() for line in panel.lines], [RANKS[:20] ** power] * 2, 1e-6)
