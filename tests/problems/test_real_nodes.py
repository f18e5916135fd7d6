"""Random features on the real axis, against the contour, closed forms and their fixed point."""

import mpmath
import numpy as np
import pytest
from problem_references import assert_same_curves
from scipy.special import j1

import highline as hl
from highline.numerics.lanczos import gauss_compress
from highline.problem.modes import EIGEN, ERROR, Resolution
from tests.limit import limit

pytestmark = pytest.mark.filterwarnings("ignore::highline.ValidityWarning")


def power_law(v, d=200):
    j = np.arange(1.0, v + 1)
    return hl.Problem.random_features(j**-1.4, j**-1.2, d=d)


def repeated(values, counts, d):
    target = np.repeat(np.cos(np.arange(len(values))), counts)
    return hl.Problem.random_features(np.repeat(values, counts), target, d=d)


def rough():
    generator = np.random.default_rng(0)
    target = generator.standard_normal(5000) * (generator.random(5000) < 0.01)
    return hl.Problem.random_features(generator.random(5000), target, d=1000)


@pytest.mark.parametrize(
    "problem",
    [
        *(power_law(v) for v in (800, 201, 200, 199, 50, 1)),
        power_law(300, d=10**6),
        power_law(3000, d=2),
        repeated([1e-3, 1, 50], [500, 100, 1], 300),
        rough(),
    ],
    ids=repr,
)
def test_the_curves_are_those_of_the_contour(problem):
    for rule in hl.AdaGradNorm(), hl.LineSearch():
        eigen = hl.predict(problem, rule, 1e7, method="eigen", rtol=1e-11)
        contour = limit(problem, rule, 1e7, rtol=1e-10)
        assert contour.method == "contour"
        assert_same_curves(eigen, contour, rtol=2e-10)
        np.testing.assert_allclose(eigen.risk, contour.risk, rtol=2e-10, atol=1e-280)


@pytest.mark.parametrize(
    ("values", "counts", "d"),
    [
        ([1e-8, 1], [1, 999], 1000),  # The second interval of the spectrum nearly reaches 0.
        ([1e-9, 1], [5, 1000], 1000),  # The features only just fit the large variances.
        ([1, 1 + 1e-7, 1 + 1.2e-7], [3, 1, 1], 10**15),
        ([1, 2.7207], [50, 1], 100),  # Two intervals nearly touch.
        ([1e-140, 1e-20, 1e45], [2, 3, 1], 8),
    ],
)
def test_awkward_spectra_against_the_fixed_point_in_high_precision(values, counts, d):
    problem = repeated(values, counts, d)
    with mpmath.workdps(250):
        c, n = (np.array([mpmath.mpf(x) for x in row]) for row in (values, counts))
        omega = np.array([-mpmath.mpf(x) for x in np.geomspace(values[0], values[-1], 9)])
        terms = c / (c - omega[:, None])
        mu = 1 - terms @ n / d
        signal = terms @ (n * np.cos(np.arange(len(c))) ** 2) / mu
        z, expected = (omega * mu).astype(float), np.array([1 - mu, signal]).astype(float)
    z, expected = z[z < 0], expected[:, z < 0]
    nodes, weights, _ = problem._modes(Resolution(10 / -z.max(), 19), contour=False)
    actual = weights[:2] @ (1 / (nodes[:, None] - z))
    actual[ERROR] -= problem._noise_variance() / z
    np.testing.assert_allclose(actual, expected, rtol=2e-13)
    low, high = problem.spectrum._edges()
    assert low <= nodes.min() <= nodes.max() <= high


def test_a_spectrum_that_floats_cannot_resolve_is_refused():
    problem = repeated([1e-30, 1], [1, 1], 1)
    with pytest.raises(hl.SolverError, match="use method='contour'"):
        hl.predict(problem, hl.Constant(0.1), 10, method="eigen")
    assert hl.predict(problem, hl.Constant(0.1), 10, method="contour").risk[0] > 0


def test_the_edges_are_the_true_ones():
    problem = repeated([0.25], [200], 50)
    assert problem.spectrum._edges() == pytest.approx((0.25, 2.25), rel=1e-14)


def test_more_digits_resolve_faster_oscillations():
    """λρ is the semicircle on [0.25, 2.25], whose Fourier transform is a Bessel function."""
    problem, errors = repeated([0.25], [200], 50), []
    for digits in 10, 25, 60, 120:
        nodes, weights, _ = problem._modes(Resolution(1.0, digits), contour=False)
        frequency = 0.8 * np.array([10, 25, 60, 120])
        waves = weights[EIGEN] @ np.cos(np.outer(nodes - 1.25, frequency))
        errors.append(np.abs(waves - 2 * j1(frequency) / frequency))
    assert np.diag(errors)[2:].max() < 1e-13
    assert errors[0][-1] > 1e-2


@pytest.mark.parametrize("problem", [power_law(800), power_law(200), rough()], ids=repr)
def test_oscillations_converge_on_any_spectrum(problem):
    def waves(digits):
        nodes, weights, _ = problem._modes(Resolution(1e3, digits), contour=False)
        return weights[:2] @ np.cos(150 * np.sqrt(nodes / nodes.max().round())) / weights[:2].sum(1)

    coarse, fine, finest = (waves(digits) for digits in (12, 60, 90))
    assert np.abs(fine - finest).max() < 1e-12 < 1e-6 < np.abs(coarse - finest).max()


@pytest.mark.parametrize(
    ("batch", "step", "momentum", "expected"),
    [
        (1, 0.125, 0, 4.717737e-3),
        (1, 0.125, 0.25, 4.345670e-3),
        (32, 0.3, 0, 2.177340e-3),
        (32, 0.3, 0.25, 1.931387e-3),
    ],
)
def test_a_hundred_steps_of_sgd_and_of_dana(batch, step, momentum, expected):
    problem = power_law(800)
    unfit = problem._noise_variance()
    assert unfit / 2 == pytest.approx(8.897717e-4, abs=5e-11)
    nodes, weights, _ = problem._modes(Resolution(1e4, 19), contour=False)
    # For each node, λ times the second moments of its error and its momentum.
    moments, ones = np.zeros((len(nodes), 2, 2)), np.ones(len(nodes))
    moments[:, 0, 0] = weights[ERROR]
    for k in range(100):
        keep, push = k / (k + 8), momentum * (1 + k / 8) ** (-1 / 1.4)
        pull, risks = np.array([-step * (1 + push), 1]), moments[:, 0, 0]
        noise = nodes * (200 * weights[EIGEN] * (risks.sum() + unfit) + nodes * risks) / batch
        mean = np.array([[1 + pull[0] * nodes, -step * push * keep * ones], [nodes, keep * ones]])
        moments = np.einsum("ijn,njk,lkn->nil", mean, moments, mean)
        moments += noise[:, None, None] * np.outer(pull, pull)
    assert (moments[:, 0, 0].sum() + unfit) / 2 == pytest.approx(expected, abs=5e-10)


def test_a_gauss_rule_keeps_the_moments_of_clustered_atoms():
    generator = np.random.default_rng(1)
    atoms = np.r_[1 + 1e-13 * generator.random(300), 1.5 + 1e-6 * generator.random(300), 1.9]
    weights = np.array([generator.random(601), generator.standard_normal(601)])
    nodes, masses = gauss_compress(atoms, weights, 0.0, 12)
    assert len(nodes) <= 12
    assert masses[0].min() > 0
    for row, degrees in (0, np.arange(24)), (1, np.arange(12)):
        actual, expected = (
            w[row] @ x[:, None] ** degrees for x, w in ((nodes, masses), (atoms, weights))
        )
        np.testing.assert_allclose(actual, expected, rtol=1e-11)
