"""No call hangs, and none returns NaN or a wrong number in silence."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import highline as hl

IDENTITY = hl.Problem(hl.Isotropic())
TWO = hl.Problem(hl.Eigenvalues([1.0, 0.25]))
RULES = [
    hl.Constant(1.0),
    hl.Schedule(lambda t: 1 / (1 + t)),
    hl.AdaGradNorm(),
    hl.Polyak(),
    hl.LineSearch(),
    hl.RMSpropNorm(),
    hl.DoG(),
    hl.DAdaptation(),
    hl.Implicit(2.0),
    hl.SignSGD(0.1),
    hl.BCOS(0.1),
]


def simulate(problem, rule, t, **options):
    return hl.simulate(problem, rule, t, **{"d": problem.dimension or 100, "seed": 0, **options})


both_engines = pytest.mark.parametrize("engine", [hl.predict, simulate])


def test_divergence_is_a_result():
    with pytest.warns(hl.DivergenceWarning) as caught:
        curve = hl.predict(IDENTITY, hl.Constant(3), 1e6)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert curve.diverged_at == pytest.approx(math.log(2e300) / 3, rel=1e-8)
    before = curve.t < curve.diverged_at
    assert_allclose(curve.risk[before], np.exp(3 * curve.t[before]) / 2, rtol=1e-8)
    for name in "risk", "excess_risk", "learning_rate", "squared_distance", "covariance":
        assert np.isposinf(getattr(curve, name)[~before]).all()


@pytest.mark.parametrize("method", ["eigen", "contour"])
@pytest.mark.parametrize("gamma", [5.0, 1e6])
def test_divergence_on_a_power_law(gamma, method):
    with pytest.warns(hl.DivergenceWarning):
        curve = hl.predict(
            hl.Problem(hl.PowerLaw(0.2), noise_std=1), hl.Constant(gamma), 1e9, method=method
        )
    assert np.isfinite(curve.risk).tolist() == (curve.t < curve.diverged_at).tolist()


def test_runs_and_their_exact_expectation_diverge():
    with pytest.warns(hl.DivergenceWarning) as caught:
        runs = simulate(IDENTITY, hl.Constant(3), 1e6, runs=3)
    assert len(caught) == 1
    assert_allclose(runs.diverged_at, math.log(2e300) / 3, rtol=0.2)
    assert_array_equal(np.isposinf(runs.risk), runs.t >= runs.diverged_at[:, None])
    with pytest.warns(hl.DivergenceWarning):
        exact = hl.predict(runs.problem, runs.rule, 1e6, method="exact")
    growth = math.log(1 - 6 / 100 + 9 * 102 / 100**2)
    assert exact.diverged_at == math.ceil(math.log(2e300) / growth) / 100


def test_line_search_far_past_underflow():
    curve = hl.predict(TWO, hl.LineSearch(), [1500, 1e4, 1e12])
    assert 0 < curve.risk[0] < 1e-250
    assert curve.risk[1:].tolist() == [0.0, 0.0]
    assert_allclose(curve.learning_rate, 0.869834217069675, rtol=1e-8)
    assert curve.steps < 1000


def test_the_risk_comes_back_from_underflow():
    rule = hl.Schedule(lambda t: 1.0 if t < 3000 else 3.0, breaks=[3000])
    curve = hl.predict(IDENTITY, rule, [3000, 4000])
    assert_allclose(curve.risk, [0, 0.5], rtol=1e-8)
    # A step multiplies the risk by 1 − 2γz²/d + γ²z²χ²/d². To second order in 1/d, the logarithm
    # of that has the variance 2r²/d² and the mean r/d + (2γ² − 3r²/2)/d², where r = γ² − 2γ.
    d, count = 500, 16
    mean = math.log(0.5) + (3000 * (2 - 1.5) + 1000 * (18 - 13.5)) / d
    error = math.sqrt((3000 * 2 + 1000 * 18) / d / count)
    runs = simulate(IDENTITY, rule, [3000, 4000], d=d, runs=count)
    assert not runs.risk[:, 0].any()
    assert np.log(runs.risk[:, 1]).mean() == pytest.approx(mean, abs=3.3 * error)


def test_runs_keep_their_rate_past_underflow():
    runs = simulate(TWO, hl.LineSearch(), [1400, 5000], d=2000, runs=2)
    assert np.all((runs.risk[:, 0] > 0) & (runs.risk[:, 0] < 1e-230))
    assert not runs.risk[:, 1].any()
    assert_allclose(runs.learning_rate, 0.8698, rtol=0.1)


@both_engines
@pytest.mark.parametrize("rule", RULES, ids=lambda rule: type(rule).__name__)
def test_starting_at_a_noiseless_optimum(engine, rule):
    result = engine(hl.Problem(hl.Eigenvalues([1.0, 0.25]), overlap=1), rule, 50)
    assert not result.risk.any()
    assert not result.squared_distance.any()
    assert np.isfinite(result.learning_rate).all()
    if isinstance(rule, hl.Polyak | hl.LineSearch):
        assert not result.learning_rate.any()


@both_engines
def test_times_are_answered_in_the_order_given(engine):
    mixed = engine(TWO, hl.AdaGradNorm(), [3, 0.1 + 0.2, 3, 0, 0.3])
    ordered = engine(TWO, hl.AdaGradNorm(), [0, 0.3, 3])
    assert mixed.t.tolist() == [3, 0.1 + 0.2, 3, 0, 0.3]
    assert_allclose(mixed.risk, ordered.risk[..., [2, 1, 2, 0, 1]], rtol=1e-12)


@both_engines
@pytest.mark.parametrize("t", [0, [0], [0.0, 0.0]])
def test_only_time_zero(engine, t):
    result = engine(TWO, hl.AdaGradNorm(2, 4), t)
    assert_allclose(result.risk, 0.3125)
    assert_allclose(result.learning_rate, 0.5)


@pytest.mark.parametrize("horizon", [1e-300, 0.1 + 0.2, 100.5, 1e8 / 3])
def test_a_horizon_ends_exactly(horizon):
    t = hl.predict(TWO, hl.Polyak(), horizon).t
    assert (t[0], t[-1]) == (0, horizon)
    assert (np.diff(t) > 0).all()


def test_a_time_is_its_step_despite_rounding():
    assert 0.29 * 100 < 29
    runs = simulate(TWO, hl.Constant(1), [0.28, 0.29, 0.295])
    assert runs.risk[0, 0] != runs.risk[0, 1] == runs.risk[0, 2]


@both_engines
@pytest.mark.parametrize("t", [-1, math.nan, math.inf, [], [[1.0]], [1, -1], "soon", None, 1e40])
def test_bad_times(engine, t):
    with pytest.raises((ValueError, TypeError), match=r"^t must"):
        engine(TWO, hl.Polyak(), t)


@both_engines
@pytest.mark.parametrize("value", [math.nan, math.inf, -1.0, None, "1"])
def test_a_schedule_that_returns_no_rate(engine, value):
    with pytest.raises(
        ValueError, match=r"schedule <lambda> returned .* at (step 100, where )?t = "
    ):
        engine(TWO, hl.Schedule(lambda t: 1.0 if t < 1 else value), 2)


@both_engines
def test_a_schedule_is_not_called_past_the_last_time(engine):
    last = math.nextafter(0.3, 0)
    assert np.isfinite(engine(TWO, hl.Schedule(lambda t: math.sqrt(last - t)), last).risk).all()


def test_a_schedule_that_is_noise_is_refused():
    generator = np.random.default_rng(0)
    noisy = hl.Schedule(lambda t: 1.0 if t <= 1e6 else 2 * generator.random(), breaks=[1e6])
    with pytest.raises(ValueError, match=r"jumps too often.*`breaks`"):
        hl.predict(hl.Problem(hl.Isotropic(), noise_std=1), noisy, 2e6, rtol=1e-11)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hl.AdaGradNorm(b=0), "b must be above 0"),
        (lambda: hl.AdaGradNorm(eta=math.nan), "eta must be finite"),
        (lambda: hl.Constant(-1), "gamma must be finite and at least 0, but got -1"),
        (lambda: hl.Schedule(0.5), "function must be a function"),
        (lambda: hl.Schedule(float, [math.nan]), "breaks must be finite"),
        (lambda: hl.predict(TWO, hl.Polyak, 1), "add parentheses"),
        (lambda: hl.predict(hl.Isotropic(), hl.Polyak(), 1), "problem must be a Problem"),
        (lambda: hl.predict(TWO, hl.Polyak(), 1, rtol=0), "rtol must be"),
        (lambda: hl.predict(TWO, hl.Polyak(), 1, method="fast"), "method must be one of"),
        (lambda: hl.predict(TWO, hl.Constant(1), 1, method="exact"), "at_dimension"),
        (lambda: hl.predict(TWO.at_dimension(8), hl.Polyak(), 1, method="exact"), "in advance"),
        (lambda: hl.predict(TWO.at_dimension(8), hl.Implicit(1), 1, method="exact"), "in advance"),
        (lambda: hl.predict(hl.Problem(hl.PowerLaw(0.5), delta=1.5), hl.Polyak(), 1), "infinite"),
        (lambda: hl.predict(TWO, hl.Polyak(), 1, statistics=[abs]), "statistics must map"),
        (lambda: hl.simulate(TWO, hl.Polyak(), 1), "d must be given"),
        (lambda: hl.simulate(TWO, hl.Polyak(), 1, d=2.5), "d must be a whole number"),
        (lambda: hl.simulate(TWO.at_dimension(8), hl.Polyak(), 1, d=16), "already finite"),
        (lambda: simulate(TWO, hl.Polyak(), 1, runs=0), "runs must be"),
        (lambda: simulate(TWO, hl.Polyak(), 1, seed=-1), "seed must be"),
        (lambda: simulate(TWO, hl.Polyak(), 1, executor=4), "executor must be"),
        (lambda: simulate(TWO, hl.Polyak(), 1e8, d=10_000), r"about .* s .*HIGHLINE_MAX_SECONDS"),
        (lambda: simulate(TWO, hl.Polyak(), 1, runs=10**10), r"about .* GB .*HIGHLINE_MAX_BYTES"),
    ],
)
def test_bad_arguments_name_their_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_the_limit_on_work_can_be_set(monkeypatch):
    monkeypatch.setenv("HIGHLINE_MAX_SECONDS", "1e-9")
    with pytest.raises(ValueError, match="past the limit of 1e-09 s"):
        simulate(TWO, hl.Polyak(), 1)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
@pytest.mark.parametrize("name", ["covariance", "x_star", "x0"])
def test_nan_or_infinity_in_an_array(name, bad):
    arrays = {"covariance": [1.0, 2.0], "x_star": [1.0, 2.0], "x0": [1.0, 2.0], name: [1.0, bad]}
    with pytest.raises(ValueError, match=rf"{name}\[1\] is {bad}"):
        hl.Problem.from_arrays(**arrays)


@both_engines
def test_zero_eigenvalues_keep_their_distance(engine):
    problem = hl.Problem.from_arrays(np.repeat([1.0, 0.0], 100), np.full(200, 0.1))
    result = engine(problem, hl.Constant(1), [0, 100])
    assert_allclose(result.squared_distance.ravel(), [2, 1])
    assert result.risk.ravel()[1] < 1e-50


def test_rounding_in_a_rank_one_covariance_is_not_a_negative_eigenvalue():
    direction = np.random.default_rng(0).standard_normal(50)
    covariance = np.outer(direction, direction)
    assert np.linalg.eigvalsh(covariance)[0] < 0
    problem = hl.Problem.from_arrays(covariance, direction)
    step = 0.1 * (direction @ direction) / 50
    curve = hl.predict(problem, hl.Constant(0.1), [0, 1], method="exact")
    assert curve.risk[1] / curve.risk[0] == pytest.approx((1 - 2 * step + 3 * step**2) ** 50)
    with pytest.raises(ValueError, match=r"semidefinite.*-0\.1"):
        hl.Problem.from_arrays(np.diag([1, -0.1]), [1, 1])


def test_the_limit_warns_where_one_step_is_large():
    with pytest.warns(hl.ValidityWarning, match="0.05"):
        hl.predict(TWO.at_dimension(10), hl.Constant(1), 1, method="eigen")
    hl.predict(TWO.at_dimension(30), hl.Constant(1), 1, method="eigen")


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


@both_engines
@pytest.mark.parametrize(
    "convert",
    [
        lambda a: a.astype(int),
        lambda a: a.astype("f4"),
        read_only,
        lambda a: a.repeat(2)[::2],
        list,
    ],
    ids=["integer", "float32", "read-only", "strided", "list"],
)
def test_any_kind_of_array(engine, convert):
    arrays = np.arange(200.0) % 3 + 1, np.arange(200.0) % 5, np.arange(4.0)
    plain, converted = (
        engine(hl.Problem.from_arrays(values, star), hl.Polyak(), t)
        for values, star, t in (arrays, map(convert, arrays))
    )
    assert_array_equal(converted.risk, plain.risk)


def test_an_optimum_other_than_the_target_needs_its_method_named():
    def solve(overlap, method="eigen"):
        problem = hl.Problem(hl.Isotropic(), hl.PhaseRetrieval(), overlap=overlap)
        return hl.predict(problem, hl.AdaGradNorm(0.1), 300, method=method)

    with pytest.raises(ValueError, match=r"other than X.*method='eigen'"):
        solve(-0.5, "auto")
    with pytest.warns(hl.ValidityWarning, match="other than X"):
        mirrored = solve(-0.5)
    assert_allclose(mirrored.excess_risk, solve(0.5).excess_risk, rtol=2e-8, atol=1e-13)


def test_a_power_law_through_underflow():
    curve = hl.predict(hl.Problem(hl.PowerLaw(-12)), hl.Constant(1), [1e20, 1e30])
    # F·t^(−κ)/(1 − γm/2), with κ = 14.
    expected = 13 * math.gamma(14) / 2**15 * 1e-280 / (1 - 13 / 28)
    assert_allclose(curve.risk, [expected, 0], rtol=1e-8)


def test_a_distance_that_underflows_is_not_negative():
    problem = hl.Problem.scaling_law(15711**2, eigenvalue_exponent=1.52, target_exponent=0.642)
    with pytest.warns(hl.ValidityWarning, match="steps that are short"):
        curve = hl.predict(
            problem, hl.RMSprop(gamma=0.295, beta=0.417), 5.04e10, rtol=1e-9, method="eigen"
        )
    assert curve.squared_distance.min() == 0


@pytest.mark.parametrize("t", [10.4, [10.4]])
def test_a_rate_that_grows_back_from_its_rounding_is_refused(t):
    """It falls from 27 to 5e-9, and is 1.5 at the end. Solves then scatter by about 1e-6."""
    start = {"signal_scale": 0.299, "overlap": 0.162, "noise_std": 0.13}
    problem = hl.Problem(hl.PowerLaw(-4.33), hl.PhaseRetrieval(), **start)
    rule = hl.Momentum(hl.WeightDecay(hl.Polyak(), 0.951), 1.29, nesterov=True)
    assert hl.predict(problem, rule, t, rtol=1e-4).learning_rate[-1] > 1
    # Whether the solves happen to agree decides only which of these it is.
    with pytest.raises((ValueError, hl.SolverError), match=r"grows again|cannot reach rtol"):
        hl.predict(problem, rule, t, rtol=3e-6)


def test_a_start_along_a_large_signal_has_no_variance_across_it():
    """Adam's first steps are noise, which adds to that variance, and so raises the risk at once."""
    start = {"signal_scale": 6.54e5, "delta": 0.089, "overlap": 0.0663}
    problem, rule = hl.Problem(hl.PowerLaw(-3.08), hl.Logistic(), **start), hl.Adam(gamma=0.0419)
    loose, tight = (hl.predict(problem, rule, [0, 0.3], rtol=x).excess_risk for x in (1e-4, 1e-5))
    assert tight[1] > (1 + 1e-4) * tight[0]
    assert_allclose(loose, tight, rtol=1e-4)


def test_solves_that_differ_by_rounding_say_so():
    start = {"signal_scale": 1e6, "overlap": 0.4, "init_norm": 0.02}
    problem = hl.Problem(hl.PowerLaw(0.2), hl.Logistic(), **start)
    with pytest.raises(hl.SolverError, match="rounding may limit"):
        hl.predict(problem, hl.Constant(1e-3), 1e8, rtol=1e-9)


@pytest.mark.parametrize("overlap", [0.05, 0.8])
def test_polyaks_rate_is_kept_as_x_decays_into_a_saddle(overlap):
    """B₁₁ and B₁₂ come to fall at the same speed, which needs γ = (b + w)/(3b² + ω²)."""
    start = {"signal_scale": 0.3, "overlap": overlap, "noise_std": 0.5}
    problem = hl.Problem(hl.Isotropic(), hl.PhaseRetrieval(), **start)
    rule = hl.WeightDecay(hl.Polyak(), 1.5, decoupled=True)
    curve = hl.predict(problem, rule, [40, 1e8])
    assert_allclose(curve.learning_rate, (0.09 + 1.5) / (3 * 0.09**2 + 0.25), rtol=1e-8)
    assert_allclose(curve.excess_risk, 3 * 0.09**2 / 4, rtol=1e-8)
    with pytest.warns(hl.ValidityWarning, match="may be far off"):
        steps = hl.predict(problem.at_dimension(50), rule, [20, 1e8], method="discrete")
    assert steps.learning_rate[1] == pytest.approx(steps.learning_rate[0], rel=1e-8)
    with pytest.raises(hl.SolverError, match="into the saddle at 0"):
        hl.predict(problem, hl.Scaled(rule, hl.Linear(1e8)), 1e8)


def test_a_capped_polyak_rate_stays_at_its_cap_in_the_saddle():
    class Capped(hl.Rule):
        def rate(self, now, memory):
            return min(now.alignment / now.squared_slope, 0.5)

    problem = hl.Problem(hl.Isotropic(), hl.PhaseRetrieval(), signal_scale=0.3, overlap=0.5)
    curve = hl.predict(problem, hl.WeightDecay(Capped(), 1.5), [1e8])
    assert_allclose([curve.learning_rate[0], curve.excess_risk[0]], [0.5, 3 * 0.09**2 / 4])


def test_polyaks_rate_is_followed_long_after_x_underflows():
    """Against SciPy, on each direction's moments of X with X and with X*, over E x² = e^ℓ."""
    values, star, w = np.array([1.0, 0.3]), np.array([0.05, 0.1]), 2.0
    signals = values * star**2
    b, times = signals.sum(), [0.012, 0.016, 1.0]

    def rate_and_slopes(y):
        squares, crosses, size, cross = y[:2], y[2:4], np.exp(y[4]), y[2:4].sum()
        curvature = 3 * size - b
        noise = 15 * size**2 - 6 * size * b + 3 * b * b + 12 * size * cross**2 * (b - 2 * size)
        rate = (curvature * (1 - cross) - 2 * cross * (size * cross - b)) / noise / values.mean()
        pull, coupling = rate * (w + values * curvature), 2 * rate * values * cross
        kicks = (rate * values) ** 2 * noise / 2
        grown = 2 * (coupling * crosses * size - pull * squares) + kicks
        slopes = np.r_[grown, coupling * signals - pull * crosses]
        return rate, np.append(slopes - (speed := grown.sum() / squares.sum()) * y[:4], speed)

    start = np.r_[signals / b, 2 * signals / b, np.log(b / 4)]
    path = solve_ivp(
        lambda _, y: rate_and_slopes(y)[1], (0, 1), start, "LSODA", times, rtol=1e-12, atol=1e-12
    ).y.T
    rates = [rate_and_slopes(y)[0] for y in path]
    assert path[0, 4] < np.log(1e-200)
    assert abs(rates[0] / rates[-1] - 1) > 1e-5  # It is still moving, by far more than rtol.
    problem = hl.Problem.from_arrays(values, star, star / 2, loss=hl.PhaseRetrieval())
    with pytest.warns(hl.ValidityWarning, match="may be far off"):
        curve = hl.predict(problem, hl.WeightDecay(hl.Polyak(), w), times, method="eigen")
    assert_allclose(curve.learning_rate, rates, rtol=1e-8)


@pytest.mark.parametrize("method", ["eigen", "discrete"])
def test_each_named_method_warns_where_rounding_costs_rtol(method):
    problem = hl.Problem(hl.Isotropic(), hl.Logistic(), signal_scale=1e5, overlap=0.1)
    with pytest.warns(hl.ValidityWarning, match="rounding may limit"):
        hl.predict(problem.at_dimension(10**6), hl.Constant(1), [0.001], method=method)
