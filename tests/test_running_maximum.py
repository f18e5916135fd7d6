"""The solver finds a running maximum wherever it falls among its steps."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import highline as hl


class Wave(hl.Rule):
    phase: float
    slope: float

    def watch(self, now, memory):
        return 1 + 0.1 * math.sin(now.t + self.phase) + self.slope * now.t

    def rate(self, now, memory):
        return now.peak


@pytest.mark.parametrize("slope", [0, 1e-7], ids=["equal summits", "the second barely higher"])
def test_a_summit_is_never_stepped_over(slope):
    problem = hl.Problem(hl.Isotropic(), noise_std=1)
    for phase in np.linspace(-1, 1, 200):
        summit = math.acos(-10 * slope) - phase + 2 * math.pi
        rate = hl.predict(problem, Wave(phase, slope), [10.0]).learning_rate[0]
        assert rate == pytest.approx(1 + 0.1 * math.sin(summit + phase) + slope * summit, rel=1e-8)


@pytest.mark.parametrize("radius", [0.003, 0.01, 0.03])
def test_an_error_at_a_kink_is_not_multiplied_along_an_exponential_decay(radius):
    problem, t = hl.Problem(hl.Eigenvalues([0.1, 0.02])), np.geomspace(1, 1e5, 100)
    # One rounding of log(1e-280) is already 1e-13, so a reference at 1e-12 may be refused.
    curve, tight = (hl.predict(problem, hl.DoG(radius), t, rtol=rtol) for rtol in (1e-8, 1e-11))
    assert tight.risk[-1] == 0
    assert_allclose(curve.risk, tight.risk, rtol=1e-8, atol=1e-288)


def test_a_kink_early_in_the_first_step_keeps_rtol():
    """So small a mean eigenvalue makes the first step far longer than the way to the kink."""
    problem = hl.Problem.scaling_law(48281**2, eigenvalue_exponent=1.55, target_exponent=0.534)
    rule, t = hl.DAdaptation(3.48e-6, 0.00494), [0.01, 0.1, 1.78e5]
    # A solve that ends just after the kink cannot take so long a step.
    short = hl.predict(problem, rule, t[:1], rtol=1e-11).learning_rate[0]
    assert hl.predict(problem, rule, t).learning_rate[0] == pytest.approx(short, rel=1e-8)


@pytest.mark.parametrize("rtol", [1e-4, 1e-10])
def test_real_steps_report_the_maximum_that_a_run_would(rtol):
    """Whether the solver takes a step alone or in a stride, the maximum includes that step."""
    problem, steps = hl.Problem(hl.Isotropic(), noise_std=1).at_dimension(100), np.arange(700)
    curve = hl.predict(problem, Wave(0.0, 0.05), iterations=steps, rtol=rtol)
    watched = 1 + 0.1 * np.sin(steps / 100) + 0.05 * steps / 100
    assert_allclose(curve.learning_rate, np.maximum.accumulate(watched), rtol=rtol)


def test_a_stride_finds_the_very_step_of_a_summit():
    problem, steps = hl.Problem(hl.Isotropic(), noise_std=1).at_dimension(300), np.arange(1500)
    for phase in np.linspace(-1, 0, 40):
        curve = hl.predict(problem, Wave(phase, 0.0), iterations=steps[-1:], rtol=1e-10)
        highest = 1 + 0.1 * np.sin(steps / 300 + phase).max()
        assert curve.learning_rate[0] == pytest.approx(highest, rel=1e-10)


def test_a_short_way_from_zero_keeps_its_digits_beside_a_long_target_under_weight_decay():
    """‖X*‖² is 1e8, and the rule reads ‖X‖² from 1e-6 on. The twin follows the moments of X."""
    eigenvalues, target = np.array([1.0, 1e-8]), np.array([1.0, 1e4])
    radius, b, decay, t = 1e-3, 0.5, 0.4, np.linspace(2, 30, 15)

    def rate_of(y):
        travel, total, squared_steps = y[2:4].sum(axis=0), y[4], y[5]
        bound = (travel - squared_steps) / (2 * np.sqrt(travel + 1e-300))
        return np.maximum(bound, radius) / np.sqrt(total), bound

    def slopes(_, y):
        mean, square, rate = y[:2], y[2:4], rate_of(y)[0]
        twice_risk = eigenvalues @ (square - 2 * mean * target + target**2)
        pull, gradient = eigenvalues + decay, eigenvalues.mean() * twice_risk
        drift = 2 * rate * (eigenvalues * target * mean - pull * square)
        return [
            *(rate * (eigenvalues * target - pull * mean)),
            *(drift + rate**2 * eigenvalues * twice_risk / 2),
            gradient,
            rate**2 * gradient,
        ]

    start = [0, 0, 0, 0, b**2, 0]
    twin = solve_ivp(slopes, (0, t[-1]), start, "DOP853", t, rtol=1e-13, atol=1e-24)
    expected, bound = rate_of(twin.y)
    assert np.all(np.diff(bound) > 0) and bound[-1] > 10 * radius  # so the bound is its own maximum

    problem = hl.Problem.from_arrays(eigenvalues, target, np.zeros(2))
    rule = hl.WeightDecay(hl.DAdaptation(radius, b), decay, decoupled=True)
    curve = hl.predict(problem, rule, t, method="eigen", rtol=1e-10)
    assert_allclose(curve.learning_rate, expected, rtol=1e-10)
