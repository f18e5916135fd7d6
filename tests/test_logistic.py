"""The logistic loss at large and small variances, against mpmath."""

import math

import mpmath
import pytest
from numpy.testing import assert_allclose

import highline as hl

LOSS = hl.Logistic()


def law(star, along, across, noise=0.0):
    """The moments of x = along·x* + across·z, where x* has the standard deviation `star`."""
    b22, rest, gap = star**2, across**2, along - 1
    return hl.Moments(
        along**2 * b22 + rest, along * b22, b22, gap**2 * b22 + rest, gap * b22, noise
    )


def sigmoid(x):
    return 1 / (1 + mpmath.exp(-x))


def bump(x):
    return sigmoid(x) * sigmoid(-x)


def mean(g, deviation):
    """E g(x) for an even g that is constant or negligible past |x| = 200."""
    unit = mpmath.mpf(min(deviation, 1))
    size = g(unit) * mpmath.npdf(unit, 0, deviation)  # mpmath's tolerance is absolute.

    def integrand(z):
        return g(unit * z) * mpmath.npdf(unit * z, 0, deviation) / size

    cuts = 0, 1, 3, 8, 20, 60, 200
    return 2 * unit * size * mpmath.quad(integrand, cuts, method="gauss-legendre")


def entropy(x):
    return mpmath.log1p(mpmath.exp(-x)) + x * sigmoid(-x)


@pytest.mark.parametrize(
    ("star", "along"),
    [(1e-9, -1), (1.0, 1 + 2**-40), (529.0, 0.5), (1e6, 1 + 2**-40), (1e6, -1), (1e60, 0.5)],
)
def test_averages_along_the_signal(star, along):
    with mpmath.workdps(45):
        c = mpmath.mpf(along)
        # Far out, f and f′² are 0 if x has the sign of x*, and otherwise |x| and 1.
        flipped = along < 0
        risk = mean(
            lambda y: entropy(abs(c) * y) - (abs(c) * y) * (sigmoid(-abs(c) * y) - sigmoid(-y)),
            star,
        )
        if flipped:
            risk += 2 * mpmath.mpf(star) ** 2 * mean(bump, star)
            gap = 1 - 4 * mean(bump, star)
        else:
            gap = mean(lambda y: (sigmoid(c * y) - sigmoid(y)) ** 2, star)
        curvature, coupling = mean(bump, abs(c) * star), mean(bump, star)
        expected = [float(x) for x in (risk, curvature, coupling, gap)]
        mismatch = float(curvature - coupling)
    assert_allclose(LOSS.averages(law(star, along, 0.0)), expected, rtol=1e-12)
    assert_allclose(LOSS._averages(law(star, along, 0.0))[4], mismatch, rtol=1e-12, atol=1e-40)


@pytest.mark.parametrize("star", [1.0, 1e6])
@pytest.mark.parametrize("across", [1e-12, 1e-100])
def test_a_small_step_across_the_signal_keeps_its_relative_accuracy(star, across):
    expected = across**2 * mean(lambda y: bump(y) ** 2, star)
    assert LOSS.averages(law(star, 1.0, across))[3] == pytest.approx(expected, rel=1e-12, abs=0)


def test_a_huge_signal_gives_the_perceptrons_error():
    """Both sigmoids are then steps, which differ with probability angle/π."""
    risk, _, _, gap = LOSS.averages(law(1e80, 0.5, 0.5e80))
    assert gap == pytest.approx(1 / 4, rel=1e-13)
    assert risk == pytest.approx(1e80 * (0.5**0.5 - 0.5) / math.sqrt(2 * math.pi), rel=1e-13)


@pytest.mark.filterwarnings("ignore::highline.ValidityWarning")
def test_the_least_risk_with_noise_is_found_along_a_large_signal():
    star, problem = 1e5, {"overlap": 1, "noise_std": 1}
    curve = hl.predict(
        hl.Problem(hl.Isotropic(), LOSS, signal_scale=star, **problem), hl.Constant(1), 0
    )
    # As the signal grows, √(2π)·star·R(c·X*) tends to (π²/3)/2c + c·(π²/3 + ω²)/2.
    logistic = math.pi**2 / 3
    least = math.sqrt(logistic * (logistic + 1))
    scale = math.sqrt(2 * math.pi) * star
    assert scale * curve.risk[0] == pytest.approx(logistic + 0.5, rel=1e-8)
    assert scale * (curve.risk - curve.excess_risk)[0] == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("engine", [hl.predict, lambda *call: hl.simulate(*call, d=4)])
def test_a_signal_whose_rounding_matters_is_refused(engine):
    def run(scale, overlap=0):
        problem = hl.Problem(hl.Isotropic(), LOSS, signal_scale=scale, overlap=overlap)
        return engine(problem, hl.Constant(1), 0)

    assert run(2e3).risk == pytest.approx(math.log(2), rel=1e-13)
    if engine is hl.predict:
        with pytest.raises(ValueError, match=r"about \de-0[45] or worse; loosen rtol"):
            run(1e6, overlap=0.5)
    with pytest.raises(ValueError, match=r"limit of 1e\+07"):
        run(2e7)
