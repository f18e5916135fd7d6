import math

import numpy as np
import pytest
from problem_references import assert_follows_adagrad, assert_same_curves, beta_atoms
from scipy import stats

import highline as hl

ADAGRAD = hl.AdaGradNorm()
METHODS = pytest.mark.parametrize("method", ["eigen", "contour"])


@METHODS
@pytest.mark.parametrize(
    ("a", "b", "low", "high"),
    [(0.5, 0.5, 0, 1), (0.5, 0.5, 1, 2), (0.01, 2, 0.5, 2), (0.3, 3, 1e-6, 1), (30, 30, 0, 1)],
)
def test_singular_ends(a, b, low, high, method):
    spectrum = hl.Density(stats.beta(a, b, low, high - low).pdf, (low, high))
    curve = hl.predict(hl.Problem(spectrum), ADAGRAD, [0, 1, 10], method=method)
    values, masses = beta_atoms(a, b, low, high)
    modes = assert_follows_adagrad(curve, values, masses, masses)
    np.testing.assert_allclose(curve.squared_distance, modes.sum(axis=0), rtol=1e-8)


@METHODS
@pytest.mark.parametrize(
    ("beta", "delta"), [(0.2, 1.3), (0.95, 0), (0, 1.99), (0.2, 0.799), (-3, 1)]
)
def test_a_density_that_is_a_power_law(beta, delta, method):
    spectrum = hl.Density(lambda x: (1 - beta) * x**-beta, (0, 1))
    assert_same_curves(
        hl.predict(hl.Problem(spectrum, delta=delta), ADAGRAD, 1e8, method=method),
        hl.predict(hl.Problem(hl.PowerLaw(beta), delta=delta), ADAGRAD, 1e8, rtol=1e-9),
    )


@METHODS
def test_a_density_that_starts_inside_its_support(method):
    wide = hl.Density(lambda x: 1 / 0.7 if x > 0.3 else 0, (0, 1))
    tight = hl.Density(lambda x: 1 / 0.7, (0.3, 1))
    assert_same_curves(
        hl.predict(hl.Problem(wide, delta=3), hl.LineSearch(), 1e8, method=method),
        hl.predict(hl.Problem(tight, delta=3), hl.LineSearch(), 1e8, rtol=1e-9),
    )


@METHODS
def test_a_narrow_peak_decays_accurately_though_its_support_touches_zero(method):
    points, masses = np.polynomial.hermite_e.hermegauss(40)
    twin = hl.Problem(hl.Eigenvalues(1 + 1e-3 * points, multiplicities=masses))
    problem = hl.Problem(hl.Density(stats.norm(1, 1e-3).pdf, (0, 2)))
    curve = hl.predict(problem, ADAGRAD, 600, method=method)
    assert 0 < curve.risk[-1] < 1e-200
    assert_same_curves(curve, hl.predict(twin, ADAGRAD, 600, rtol=1e-9))


def test_an_end_that_is_no_power_is_refused_where_it_matters():
    spectrum = hl.Density(lambda x: -math.log(x), (0, 1))

    def initial_risk(delta, rtol):
        return hl.predict(hl.Problem(spectrum, delta=delta), ADAGRAD, [0], rtol=rtol).risk[0]

    assert initial_risk(1.5, 1e-8) == pytest.approx(0.5 / 0.5**2, rel=1e-8)
    with pytest.raises(hl.SolverError, match="can be integrated only to"):
        initial_risk(1.9, 1e-8)
    assert initial_risk(1.9, 2e-4) == pytest.approx(0.5 / 0.1**2, rel=2e-4)


@pytest.mark.parametrize("delta", [0.97, 0.99, 1.99])
def test_a_finite_moment_that_the_end_hides_is_never_taken_for_infinite(delta):
    problem = hl.Problem(hl.Density(lambda x: -math.log(x), (0, 1)), delta=delta)
    laws = hl.asymptotics(problem, ADAGRAD)
    assert laws.phase == "unknown" and "can be integrated only to" in laws.note
    with pytest.raises((ValueError, hl.SolverError)):
        hl.predict(problem, ADAGRAD, [0])


@pytest.mark.parametrize(
    ("pdf", "support", "cause"),
    [
        (lambda x: 1.001, (0, 1), "integral is 1.001"),
        (stats.expon.pdf, (0, 5), "leaves out mass"),
        (lambda x: 1 / x, (0, 1), "not integrable at 0"),
        (lambda x: 4 * x - 1, (0, 1), "at least 0"),
        (lambda x: 0.25 / abs(x - 1) ** 0.5, (0, 2), "must be finite"),
        (lambda x: "one", (0, 1), "real number"),
        (stats.expon.pdf, (0, math.inf), "finite"),
    ],
)
def test_a_bad_density_is_refused_with_its_cause(pdf, support, cause):
    with pytest.raises(ValueError, match=cause):
        hl.Density(pdf, support)
