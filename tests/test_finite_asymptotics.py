"""The threshold and the laws at a finite d, against the steps themselves."""

import math

import numpy as np
import pytest

import highline as hl
from highline.theory.asymptotics import findings_on
from highline.theory.landscape import Landscape

J = np.arange(1.0, 201)
STEEP = hl.Problem.from_arrays(J**-2.0, J**-0.7)
SMALL = np.array([1, 0.7, 0.7, 0.3, 0.1])


def small(values=SMALL, **settings):
    return hl.Problem.from_arrays(values, np.ones(len(values)), **settings)


def step_matrix(values, gamma, batch):
    """One step of the modes' mean risks, without label noise."""
    x = gamma / len(values) * values
    return np.diag(1 - 2 * x + (1 + 1 / batch) * x**2) + (x**2 / batch)[:, None]


def radius(matrix):
    return np.abs(np.linalg.eigvals(matrix)).max()


def test_a_rate_below_two_over_the_mean_can_diverge():
    rule = hl.Constant(1.5 / np.mean(J**-2.0))
    assert hl.predict(STEEP, rule, [5], method="exact").risk.item() > 1e200
    features = hl.Problem.random_features(J**-2.0, J**-0.7, d=100)
    for problem, gamma in (STEEP, rule.gamma), (features, rule.gamma / 2):
        laws = hl.asymptotics(problem, hl.Constant(gamma))
        assert (laws.phase, laws.excess_risk_limit) == ("divergent", math.inf)


@pytest.mark.parametrize("batch", [1, 2, 32, 10**6])
@pytest.mark.parametrize("values", [SMALL, J**-2.0, np.ones(7), np.array([3.0])], ids=len)
def test_any_batch_against_the_matrix_of_one_step(values, batch):
    land, d = Landscape(small(values), batch), len(values)
    assert radius(step_matrix(values, land.threshold, batch)) == pytest.approx(1, abs=1e-13)
    assert radius(step_matrix(values, land.threshold * (1 + 1e-6), batch)) > 1 + 1e-10
    # At a large batch, the largest eigenvalue is the slowest one near the threshold.
    for gamma in land.threshold * np.array([0.01, 0.4, 0.999]):
        matrix, margin = step_matrix(values, gamma, batch), land.margin(gamma)
        rho = -d * math.log(radius(matrix))
        assert land.exponential_rate(gamma, margin) == pytest.approx(rho, rel=1e-7)
        settled = np.linalg.solve(np.eye(d) - matrix, (gamma / d * values) ** 2 / batch)
        assert 1 / margin == pytest.approx(settled.sum(), rel=1e-8)


@pytest.mark.parametrize("rule", [hl.Constant(0.3), hl.Constant(2.1)], ids=repr)
def test_the_exponential_rate_is_that_of_the_exact_method(rule):
    problem = small(np.r_[SMALL, 0])
    laws = hl.asymptotics(problem, rule)
    t = np.round(np.array([300, 600]) / laws.exponential_rate)
    early, late = hl.predict(problem, hl.Constant(laws.learning_rate_limit), t, method="exact").risk
    assert math.log(early / late) / (t[1] - t[0]) == pytest.approx(laws.exponential_rate, rel=1e-9)


def test_the_plateau_and_the_phases_are_those_of_the_exact_method():
    problem = hl.Problem(hl.Eigenvalues([1, 0.25]), noise_std=0.5).at_dimension(10)
    threshold = hl.asymptotics(problem, hl.DoG()).stability_threshold
    rules = [hl.Constant(share * threshold) for share in (0.99, 1, 1.01)]
    below, at, above = (hl.predict(problem, r, [2e3, 4e3], method="exact") for r in rules)
    laws = [hl.asymptotics(problem, rule) for rule in rules]
    assert [law.phase for law in laws] == ["plateau", "marginal", "divergent"]
    assert laws[0].excess_risk_limit == pytest.approx(below.excess_risk[1], rel=1e-10)
    assert at.risk[1] / at.risk[0] == pytest.approx(2, rel=1e-3)
    assert above.risk[1] > 1e20


def test_the_threshold_of_a_law_is_the_limit_of_large_d():
    law = hl.Problem(hl.PowerLaw(0.2))
    assert law._stability_threshold(8) == pytest.approx(36)
    assert 0 < 36 - law.at_dimension(10**12)._stability_threshold(8) < 1e-8


def test_the_thresholds_of_random_features():
    j = np.arange(1.0, 801)
    problem = hl.Problem.random_features(j**-1.4, j**-1.2, d=200)
    assert problem._stability_threshold() / 200 == pytest.approx(0.488846, abs=5e-7)
    # At a batch of 32 the top edge turns unstable first. It is the least z(ω) above the variances.
    omega = np.linspace(1.06, 1.08, 2001)[:, None]
    top = (omega * (1 + j**-1.4 / (omega - j**-1.4) @ np.ones((800, 1)) / 200)).min()
    assert problem._stability_threshold(32) / 200 == pytest.approx(64 / 33 / top, rel=1e-9)


@pytest.mark.parametrize("batch", [1, 20, 10**4])
def test_random_features_of_equal_variances_against_their_eigenvalues(batch):
    d, angles = 50, np.pi * (np.arange(4000) + 0.5) / 4000
    land = Landscape(hl.Problem.random_features(np.full(200, 0.25), np.ones(200), d=d), batch)
    values = 1.25 + np.cos(angles)  # Marchenko–Pastur(0.25)
    counts = d * 2 * np.sin(angles) ** 2 / values / len(angles)

    def feedback(gamma, factor=1.0):
        x = gamma / d * values
        return counts @ (x**2 / batch / (factor - 1 + 2 * x - (1 + 1 / batch) * x**2))

    if batch < 100:
        assert feedback(land.threshold) == pytest.approx(1, rel=1e-12)
    else:  # The top edge itself turns unstable first.
        assert land.threshold == pytest.approx(2 * batch / (batch + 1) * d / 2.25, rel=1e-13)
    gamma = 0.95 * land.threshold
    assert 1 / (1 + land.margin(gamma)) == pytest.approx(feedback(gamma), rel=1e-12)
    factor = math.exp(-land.exponential_rate(gamma, land.margin(gamma)) / d)
    if batch < 100:
        assert feedback(gamma, factor) == pytest.approx(1, rel=1e-10)
    else:
        x = gamma / d * 2.25
        assert factor == pytest.approx(1 - 2 * x + (1 + 1 / batch) * x**2, rel=1e-12)


def test_no_unstable_limit_is_reported_for_an_adaptive_rule():
    problem, rule = small(), hl.AdaGradNorm(eta=1e3, b=280)  # It starts at 2/m.
    laws = hl.asymptotics(problem, rule)
    assert (laws.learning_rate_limit, laws.exponential_rate) == (None, None)
    assert hl.simulate(problem, rule, [1e4], runs=5, seed=0).risk.max() < 1e-50
    assert laws.excess_risk_limit == 0
    assert hl.asymptotics(small([1.0]), hl.LineSearch()).phase == "unknown"
    assert hl.asymptotics(small([1, 0.1]), hl.Polyak()).phase == "divergent"
    assert radius(step_matrix(np.array([1, 0.1]), 1 / 0.55, 1)) > 1
    # With noise, the rare runs that stray far take that rate too, and they carry the mean.
    assert hl.asymptotics(small([1, 0.1], noise_std=1), hl.Polyak()).excess_risk_limit is None


def test_an_implicit_step_is_stable_at_any_dimension():
    problem, rule = small([1, 0.1]), hl.Implicit(1e3)
    laws = hl.asymptotics(problem, rule)
    assert findings_on(problem, rule, 1).limits[1] > laws.stability_threshold
    assert laws.phase == "exponential"
    assert "Real runs may not follow" in laws.note
    assert hl.simulate(problem, rule, [500], runs=5, seed=0).risk.max() < 1e-50


@pytest.mark.parametrize("noise", [0, 0.3, 1])
def test_rmsprop_settles_where_the_mean_steps_do(noise):
    d, rule = len(SMALL), hl.RMSpropNorm(1.3, 1, 0.5)
    risks, average = SMALL.copy(), 1.0
    for _ in range(3000):
        total = risks.sum() + noise**2
        average += (total * SMALL.mean() + 2 * SMALL @ risks / d - 0.5 * average) / d
        x = 1.3 / math.sqrt(average) / d * SMALL
        risks = (1 - 2 * x + 2 * x**2) * risks + x**2 * total
    limits = findings_on(small(noise_std=noise), rule, 1).limits
    assert limits == pytest.approx((risks.sum() / 2, 1.3 / math.sqrt(average)), rel=1e-9)


def test_real_rows_that_are_less_stable_than_gaussian_ones():
    rows = np.random.default_rng(0).standard_normal((400, 6))
    rows[0] *= 8
    problem = hl.Problem.from_data(rows, rows[:, 0])
    pairs, covariance = np.einsum("ki,kj->kij", rows, rows).reshape(400, -1), rows.T @ rows / 400
    drift = np.kron(covariance, np.eye(6)) + np.kron(np.eye(6), covariance)
    real = 6 / radius(np.linalg.solve(drift, pairs.T @ pairs / 400))
    quiet = hl.asymptotics(problem, hl.Constant(0.5 * real))
    assert quiet.stability_threshold == pytest.approx(real, rel=1e-6)
    assert problem._stability_threshold() > 1.2 * real  # That of Gaussian rows.
    assert hl.asymptotics(problem, hl.Constant(1.1 * real)).phase == "divergent"


def test_steps_of_bounded_size_have_no_threshold():
    for rule in hl.optim.Adam(), hl.Clipped(hl.Constant(1), 1):
        assert hl.asymptotics(small(noise_std=1), rule).stability_threshold is None


def test_constants_are_given_only_where_real_runs_follow_them():
    rule = hl.RMSpropNorm(1.3, 1, 0.5)
    few = hl.asymptotics(small(noise_std=1), rule)
    assert (few.phase, few.excess_risk_limit, few.learning_rate_limit) == ("plateau", None, None)
    assert "predict gives the mean of real runs" in few.note
    assert "falls" not in str(few)
    problem = hl.Problem(hl.Eigenvalues([1, 0.5]), noise_std=1).at_dimension(2000)
    runs = hl.simulate(problem, rule, [40], runs=20, seed=0)
    limit = hl.asymptotics(problem, rule).excess_risk_limit
    assert limit == pytest.approx(runs.excess_risk.mean(), rel=0.05)


def test_a_rate_that_a_large_batch_moves_is_left_out():
    problem = hl.Problem(hl.Eigenvalues([0.5, 1, 2])).at_dimension(10**5)
    limit = findings_on(problem, hl.LineSearch(), 10**4).limits[1]
    real = hl.predict(problem, hl.LineSearch(), [0.01], batch_size=10**4, method="discrete")
    assert limit < 0.95 * real.learning_rate[0]
    assert hl.asymptotics(problem, hl.LineSearch(), batch_size=10**4).learning_rate_limit is None
    assert hl.asymptotics(problem, hl.LineSearch()).learning_rate_limit > 0


def test_no_decay_is_claimed_where_long_rows_blow_up():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((10, 60)) * np.r_[2.5, np.ones(9)][:, None]
    problem, step = hl.Problem.from_data(rows, np.ones(10)), 10 / np.sum(rows**2)
    for rule, phase in (hl.Polyak(), "divergent"), (hl.optim.SGD(step / 10, 0.9), "unknown"):
        assert hl.simulate(problem, rule, iterations=[2000], seed=0).risk.min() > 1e6
        assert hl.asymptotics(problem, rule).phase == phase


@pytest.mark.parametrize("rule", [hl.Polyak(), hl.LineSearch()], ids=repr)
def test_no_decay_is_claimed_where_the_first_steps_blow_up(rule):
    powers = {"eigenvalue_exponent": 1.5, "target_exponent": 0.3}
    problem = hl.Problem.scaling_law(300, **powers, noise_std=0.1)
    runs = hl.simulate(problem, rule, iterations=[1000], batch_size=4, runs=8, seed=0)
    assert runs.risk.mean() > 1e3
    assert hl.asymptotics(problem, rule, batch_size=4).phase == "unknown"


@pytest.mark.parametrize("is_even", [True, False])
def test_the_factor_of_an_average_on_real_rows_is_their_sandwich_or_is_left_out(is_even):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((1000, 5))
    labels = rng.choice([-1.0, 1.0], 1000) * (1 if is_even else rows[:, 0])
    residuals = labels - rows @ np.linalg.lstsq(rows, labels)[0]
    sandwich = np.trace(np.linalg.solve(rows.T @ rows, rows.T * residuals**2 @ rows)) / (2 * 5)
    laws = hl.asymptotics(hl.Problem.from_data(rows, labels), hl.Averaged(hl.Constant(0.03)))
    if is_even:
        assert laws.excess_risk(1e6) == pytest.approx(sandwich / 1e6, rel=0.05)
    else:
        assert sandwich > 1.2 * np.mean(residuals**2) / 2
        with pytest.raises(ValueError, match="no law for the excess risk"):
            laws.excess_risk(1e6)
