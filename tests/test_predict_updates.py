"""Batches, momentum, weight decay and averaging in `predict`, against values found another way."""

import itertools

import mpmath
import numpy as np
import pytest
from scipy.integrate import quad, solve_ivp
from update_twins import AVERAGES, DECAYS, MOMENTA, wrapped

import highline as hl

SPECTRUM = np.array([0.1, 0.5, 1, 2.4])
LAW = hl.Problem(hl.PowerLaw(0.2), delta=0.3)
ONE = hl.Constant(1)


def heavy_ball(rule, unit, **options):
    return hl.Momentum(rule, 0.5 * unit, **options)


# Each rule for a given unit of 1/t, its limit, and its real steps. A separate program found both.
VALUES = [
    (heavy_ball, 0.235818397, 0.234886141),
    (lambda r, u: heavy_ball(r, u, nesterov=True), 0.235818397, 0.201619533),
    (lambda r, u: hl.WeightDecay(heavy_ball(r, u), 0.3), 0.228768907, 0.229250098),
    (lambda r, u: heavy_ball(hl.WeightDecay(r, 0.3, decoupled=True), u), 0.195530851, 0.197701069),
    (lambda r, u: hl.DANA(r, 0.5 * u, tau=1 / u), 0.262023990, 0.383483879),
    (lambda r, u: hl.Averaged(r, forgetting_rate=0.5 * u), 0.158148925, 0.165192368),
    (lambda r, u: hl.ScheduleFree(r), 0.172479739, 0.173364109),
]


@pytest.mark.parametrize(("wrap", "limit", "discrete"), VALUES)
def test_known_values_in_the_limit_and_at_a_finite_dimension(wrap, limit, discrete):
    law = hl.Problem(hl.Eigenvalues(SPECTRUM), noise_std=0.5)
    assert hl.predict(law, wrap(hl.Constant(0.8), 1), 8).risk[-1] == pytest.approx(limit, rel=2e-8)
    finite = hl.Problem.from_arrays(
        np.repeat(SPECTRUM, 250), np.full(1000, 1000**-0.5), noise_std=0.5
    )
    steps = hl.predict(finite, wrap(hl.Constant(200), 250), iterations=32, batch_size=250)
    assert (steps.method, steps.iterations[-1], steps.batch_size) == ("discrete", 32, 250)
    assert steps.risk[-1] == pytest.approx(discrete, rel=2e-8)


@pytest.mark.parametrize(
    ("rule", "risk"),
    [
        (hl.Momentum(ONE, 0.5), 1.611404e-19),
        (hl.ScheduleFree(ONE), 3.187859e-19),
        (hl.DANA(ONE), 2.020338e-35),
        (hl.DANA(ONE, decay=0.5), 7.688936e-27),
        (hl.DANA(ONE, theta=2), 1.343332e-30),
    ],
    ids=repr,
)
def test_a_power_law_at_a_late_time_and_its_asymptote(rule, risk):
    curve, theory = hl.predict(LAW, rule, [1e11, 1e12], rtol=1e-5), hl.asymptotics(LAW, rule)
    assert curve.risk[-1] == pytest.approx(risk, rel=1e-5, abs=0)
    slope = np.log10(curve.risk[1] / curve.risk[0])
    assert theory.excess_risk_exponent == pytest.approx(slope, abs=1e-3)
    if rule != hl.DANA(ONE, theta=2):  # Its factor has no closed form.
        assert theory.excess_risk(1e12) == pytest.approx(risk, rel=1e-3, abs=0)


@pytest.mark.parametrize(
    ("batch", "lr", "sgd", "dana"),
    [(1, 0.125, 4.717737e-3, 4.345670e-3), (32, 0.3, 2.177340e-3, 1.931387e-3)],
)
@pytest.mark.filterwarnings("ignore::highline.ValidityWarning")
def test_known_values_on_random_features(batch, lr, sgd, dana):
    d, powers = 200, {"eigenvalue_exponent": 1.4, "target_exponent": 1.2}
    problem, rate = hl.Problem.scaling_law(d, **powers, latent_dimension=800), hl.Constant(lr * d)
    for rule, risk in (rate, sgd), (hl.DANA(rate, d / 4, theta=8, tau=8 / d, decay=1 / 1.4), dana):
        curve = hl.predict(
            problem, rule, iterations=100, batch_size=batch, rtol=1e-7, method="discrete"
        )
        assert curve.risk[-1] == pytest.approx(risk, rel=1e-6)


def step_matrices(
    value, t, h, gamma, momentum=None, coupled=0, decoupled=0, forgetting=None, share=0
):
    """One noiseless step on (x, y, x̄, x*), the effect of a unit of noise, and the row of Y − X*."""
    friction, direct, carried = momentum(t, h) if momentum else (0, 1, 0)
    x, y, average, star, noise = np.eye(5)
    query = (1 - share) * x + share * average
    g = value * (query - star) + noise + coupled * query
    y = y + h * (g - friction * y)
    x = x - h * gamma * (direct * g + carried * y + decoupled * x)
    average = average + (h * forgetting(t, h) if forgetting else 1) * (x - average)
    step = np.array([x, y, average, star])
    return step[:, :4], step[:, 4], (query - star)[:4]


def naive_risks(values, star, start, noise_std, gamma, batch, steps, **settings):
    """The mean risk after each step, from every coordinate's own second moments."""
    d, report = len(values), np.array([0, 0, 1, -1])
    moments = [np.outer(z, z) for z in np.array([start, 0 * start, start, star]).T]
    for k in range(steps + 1):
        yield (
            noise_std**2
            + sum(v * report @ s @ report for v, s in zip(values, moments, strict=True))
        ) / 2
        maps = [step_matrices(v, k / d, 1 / d, gamma(k / d), **settings) for v in values]
        errors = [v * q @ s @ q for v, s, (_, _, q) in zip(values, moments, maps, strict=True)]
        moments = [
            step @ s @ step.T
            + v * (sum(errors) + noise_std**2 + own) / batch * np.outer(kick, kick)
            for v, s, own, (step, kick, _) in zip(values, moments, errors, maps, strict=True)
        ]


VALUES_6, STAR, START = np.geomspace(0.01, 2, 6), np.linspace(1, -0.4, 6), np.linspace(0, 0.5, 6)
SMALL = hl.Problem.from_arrays(VALUES_6, STAR, START, noise_std=0.3)


@pytest.mark.parametrize("names", list(itertools.product(MOMENTA, DECAYS, AVERAGES))[::5], ids=str)
def test_strides_against_every_single_step(names):
    entries = [table[name] for table, name in zip((MOMENTA, DECAYS, AVERAGES), names, strict=True)]
    factor = hl.Cosine(70, warmup=3.3, floor=0.1)
    rule, settings = wrapped(hl.Scaled(hl.Constant(0.6), factor), *entries)
    steps = np.array([0, 1, 2, 19, 20, 133, 301, 419, 420, 500])
    naive = naive_risks(VALUES_6, STAR, START, 0.3, lambda t: 0.6 * factor(t), 3, 500, **settings)
    curve = hl.predict(SMALL, rule, iterations=steps, batch_size=3, method="exact")
    np.testing.assert_allclose(curve.risk, np.array(list(naive))[steps], rtol=1e-8)


def test_a_trillion_steps_against_powers_of_the_matrix_of_one():
    values, lr = np.geomspace(1e-13, 1, 5), 0.3
    problem = hl.Problem.from_arrays(values, values**-0.5)
    curve = hl.predict(problem, hl.optim.SGD(lr), iterations=[10**4, 10**8, 10**12])
    with mpmath.workdps(40):
        exact = [mpmath.mpf(v) for v in values]
        step = mpmath.matrix([[lr * a * lr * a for _ in exact] for a in exact])
        step += mpmath.diag([(1 - lr * v) ** 2 + (lr * v) ** 2 for v in exact])
        risks = [float(sum(step**n * mpmath.ones(5, 1)) / 2) for n in (10**4, 10**8, 10**12)]
    np.testing.assert_allclose(curve.risk, risks, rtol=1e-8)
    assert curve.steps < 10**5  # The first few thousand are taken one by one.


@pytest.mark.parametrize(
    "rule", [hl.optim.SGD(1), hl.optim.SGD(1, 0.8), hl.optim.SGD(1, 0.8, nesterov=True)], ids=repr
)
@pytest.mark.parametrize("batch", [1, 8])
def test_real_steps_diverge_just_where_the_threshold_lies(rule, batch):
    def at(gamma):
        lr = gamma * (1 - rule.momentum) / 6
        return hl.optim.SGD(lr, rule.momentum, nesterov=rule.nesterov)

    threshold = hl.asymptotics(SMALL, at(0.1), batch_size=batch).stability_threshold
    below = hl.predict(SMALL, at(0.99 * threshold), iterations=1e6, batch_size=batch, rtol=1e-4)
    assert below.risk[-1] < 1e3
    with pytest.warns(hl.DivergenceWarning):
        hl.predict(SMALL, at(1.01 * threshold), iterations=1e6, batch_size=batch, rtol=1e-4)


def test_an_adaptive_rule_with_ringing_momentum_against_scipy():
    """AdaGrad-Norm reads the risk of Y, in batches of 4."""
    friction, share = 0.05, 0.6

    def slopes(t, state):
        moments, total = state[:-1].reshape(4, 3, 3), state[-1]
        gamma, query, forgetting = 1 / np.sqrt(total), np.array([1 - share, 0, share]), 1 / t
        heat = (SPECTRUM @ (moments @ query @ query) + 0.25) / 4
        drift = np.array(
            [[0, -gamma * friction, 0], [0, -friction, 0], [forgetting, 0, -forgetting]]
        )
        drift = drift + SPECTRUM[:, None, None] * np.outer([0, 1, 0], query)
        change = drift @ moments
        change = change + change.transpose(0, 2, 1)
        change[:, 1, 1] += SPECTRUM * heat / 4
        return np.append(change, SPECTRUM.mean() * heat)

    start, times = np.append(np.tile(np.outer([1, 0, 1], [1, 0, 1]) / 4, (4, 1)), 1), [3, 40, 300]
    states = solve_ivp(slopes, (1e-13, 300), start, "DOP853", times, rtol=1e-12, atol=1e-15).y
    rule = hl.Momentum(hl.ScheduleFree(hl.AdaGradNorm(), share), friction)
    law = hl.Problem(hl.Eigenvalues(SPECTRUM), noise_std=0.5)
    for rtol in 1e-2, 1e-5, 1e-8:
        curve = hl.predict(law, rule, times, batch_size=4, rtol=rtol)
        np.testing.assert_allclose(curve.excess_risk, SPECTRUM @ states[8:-1:9] / 2, rtol=rtol)
        np.testing.assert_allclose(curve.learning_rate, states[-1] ** -0.5, rtol=rtol)


@pytest.mark.parametrize(
    ("wrap", "share"),
    [
        (lambda rule: hl.Momentum(rule, 0.5), 0.2),
        (lambda rule: hl.DANA(rule, 0.3), 0.2 + 0.3 / 4),
    ],
)
def test_the_plateau_is_set_by_the_share_of_the_risk_that_noise_gives_back(wrap, share):
    law, rule = hl.Problem(hl.Eigenvalues(SPECTRUM), noise_std=0.5), wrap(hl.Constant(0.8))
    plateau = 0.25 / (2 - 2 * share)
    curve = hl.predict(law, rule, [1e9], batch_size=2, rtol=1e-6)
    assert curve.risk[0] == pytest.approx(plateau, rel=1e-6)
    assert hl.asymptotics(law, rule, batch_size=2).excess_risk_limit == pytest.approx(
        plateau - 0.125
    )


@pytest.mark.parametrize(("beta", "power"), [(0, 0), (0, 2), (0.5, 1)])
def test_an_average_of_noisy_iterates_falls_as_one_over_t(beta, power):
    law = hl.Problem(hl.Eigenvalues(SPECTRUM), noise_std=0.5)
    rule, j = hl.ScheduleFree(hl.Constant(0.8), beta, power=power), (1 + power) / (1 - beta)
    expected = j**2 * 0.25 / (2 * (2 * j - 1) * (1 - 0.4 * (1 - beta)) * 1e9)
    assert hl.predict(law, rule, [1e9]).excess_risk[0] == pytest.approx(expected, rel=1e-6, abs=0)
    assert hl.asymptotics(law, rule).excess_risk(1e9) == pytest.approx(expected, rel=1e-9, abs=0)


def test_an_average_s_factor_is_right_or_is_left_out():
    law, rate = hl.Problem(hl.PowerLaw(0.2), delta=1.0), hl.Constant(3)
    slow, moving = hl.ScheduleFree(rate, 0.995), hl.Averaged(rate, forgetting_rate=0.1)
    risk = hl.predict(law, slow, [1e10], rtol=1e-4).risk[0]
    assert hl.asymptotics(law, slow).excess_risk(1e10) == pytest.approx(risk, rel=1e-3, abs=0)
    laws = hl.asymptotics(law, moving)
    assert laws.excess_risk_exponent == pytest.approx(-0.8)
    with pytest.raises(ValueError, match="factor before the power is not known"):
        laws.excess_risk(1e10)


def test_the_slow_modes_of_schedule_free_are_resolved():
    """They oscillate, and two rules with too few nodes may agree by chance at one time."""
    law, rule = hl.Problem(hl.PowerLaw(0.2), delta=1.0), hl.ScheduleFree(hl.Constant(3), 0.995)
    expected = hl.asymptotics(law, rule).excess_risk(1e10)
    curve = hl.predict(law, rule, [1e10], rtol=1e-3)
    assert curve.risk[0] == pytest.approx(expected, rel=1e-3, abs=0)


def test_momentum_on_a_scaling_law_has_the_leading_exponent_and_the_true_limit():
    rule, powers = hl.optim.SGD(1e-3, 0.9), {"eigenvalue_exponent": 1.5, "target_exponent": 0.9}
    problem = hl.Problem.scaling_law(10**4, **powers)
    risks = hl.predict(problem, rule, [1, 10], batch_size=32, rtol=1e-3).risk
    exponent = hl.asymptotics(problem, rule, batch_size=32).excess_risk_exponent
    assert exponent == pytest.approx(np.log10(risks[1] / risks[0]), abs=0.01)
    powers["target_exponent"] = 0.3
    features = hl.Problem.scaling_law(200, **powers, latent_dimension=800)
    end = hl.predict(features, rule, [1e6], rtol=1e-3).excess_risk[0]
    assert hl.asymptotics(features, rule).excess_risk_limit == pytest.approx(end, rel=1e-2)


def test_dana_blows_up_with_label_noise_too_and_however_the_problem_is_given():
    powers = {"eigenvalue_exponent": 1.4, "target_exponent": 0.3}
    problem = hl.Problem.scaling_law(1000, **powers, noise_std=0.1)
    rule = hl.optim.DANA(0.1, kappa=0.3)
    assert hl.predict(problem, rule, iterations=[1e5], rtol=1e-2).risk[0] > 1e9
    assert hl.asymptotics(problem, rule).phase == "divergent"
    j = np.arange(1.0, 1001)
    same = hl.Problem.from_arrays(j**-1.4, j**-0.3, noise_std=0.1)
    assert hl.asymptotics(same, rule).excess_risk_limit is None


def test_dana_steepens_a_scaling_law_unless_it_fades_too_slowly():
    d = 10**8
    problem = hl.Problem.scaling_law(d, eigenvalue_exponent=2, target_exponent=0.3)

    def dana(decay):
        return hl.DANA(hl.Constant(0.2 * d), d / 16, theta=8, tau=8 / d, decay=decay)

    for rule, exponent in (hl.Constant(0.2 * d), -0.8), (dana(0.5), -0.8 * 1.5):
        risks = hl.predict(problem, rule, iterations=[1e7, 1e8], rtol=1e-3).risk
        assert np.log10(risks[1] / risks[0]) == pytest.approx(exponent, abs=0.01)
        assert hl.asymptotics(problem, rule).excess_risk_exponent == pytest.approx(exponent)
    assert hl.asymptotics(problem, dana(0.2)).phase == "divergent"


def test_a_batch_divides_the_noise_and_lifts_the_idealised_rates():
    law = hl.Problem(hl.Isotropic())
    curve = hl.predict(law, hl.Constant(3), 2, batch_size=4)
    np.testing.assert_allclose(curve.risk, np.exp((-6 + 9 / 4) * curve.t) / 2, rtol=1e-8)
    for rule in hl.Polyak(), hl.LineSearch():
        np.testing.assert_allclose(
            hl.predict(law, rule, 2, batch_size=4).learning_rate, 4, rtol=1e-8
        )


def test_a_phase_diagram_of_dana_has_its_theory():
    diagram = hl.phase_diagram(
        hl.DANA(ONE), beta=[0.2], delta=[1.3], t_max=1e6, rtol=1e-3, batch_size=2
    )
    assert diagram.theory_excess_risk_exponent[0, 0] == pytest.approx(-1)
    assert diagram.excess_risk_exponent[0, 0] == pytest.approx(-1, abs=0.01)


def test_the_order_of_wrappers_does_not_matter():
    wrappers = hl.Momentum, hl.Averaged, lambda rule: hl.Scaled(rule, hl.Linear(9))
    curves = [
        hl.predict(LAW, a(b(c(hl.AdaGradNorm()))), 10).risk
        for a, b, c in itertools.permutations(wrappers)
    ]
    np.testing.assert_array_equal(curves, [curves[0]] * 6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hl.Momentum(ONE, 0), "friction must be"),
        (lambda: hl.ScheduleFree(ONE, 1), "beta must be"),
        (lambda: hl.Averaged(ONE, power=1, forgetting_rate=1), "power or forgetting_rate"),
        (lambda: hl.Averaged(hl.ScheduleFree(ONE)), "Averaged together with ScheduleFree"),
        (lambda: hl.predict(LAW, hl.Averaged(hl.SignSGD(1)), 1), "no equations are known"),
        (lambda: hl.WarmupStableDecay(10, warmup=9, cooldown=2), "must together fit"),
        (lambda: hl.predict(LAW, ONE, 1, batch_size=0), "batch_size must be"),
        (lambda: hl.predict(LAW, ONE, iterations=5), "needs a dimension"),
        (lambda: hl.predict(LAW, hl.optim.SGD(0.1), 5), "dimension"),
        (lambda: hl.predict(SMALL, ONE, 1, iterations=5), "not both"),
        (lambda: hl.predict(SMALL, ONE, iterations=2.5), "whole numbers"),
        (lambda: hl.predict(LAW, hl.Momentum(ONE), 1, method="contour"), "real axis"),
        (lambda: hl.predict(SMALL, hl.Momentum(ONE, 20), iterations=5), "friction"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def rtol_named_by(error):
    return float(str(error).partition("rtol=")[2].split()[0])


def test_a_solve_that_fails_names_an_rtol_that_can_be_had():
    options = {"t": 3, "statistics": {"kinked": lambda x: abs(x - 0.3) ** 1.5}}
    with pytest.raises(hl.SolverError, match=r"rtol=\S+ can be had") as caught:
        hl.predict(LAW, hl.Averaged(ONE), **options)
    rtol = rtol_named_by(caught.value)
    curve = hl.predict(LAW, hl.Averaged(ONE), **options, rtol=rtol)
    start = quad(lambda x: 0.8 * x**-0.5 * abs(x - 0.3) ** 1.5, 0, 1, points=[0.3])[0]
    assert curve.statistics["kinked"][0] == pytest.approx(start, rel=rtol)


def chaotic(t, rtol):
    """Line search sets its rate by the bulk, and so drives two outliers into bursts."""
    spectrum = hl.Eigenvalues([1, 0.5, 1e-6], multiplicities=[1, 1, 1e6])
    problem = hl.Problem(spectrum, noise_std=0.3, signal_scale=1e3, overlap=0.999)
    rule = hl.Momentum(hl.WeightDecay(hl.LineSearch(), 0.1), 0.2)
    return hl.predict(problem, rule, t, rtol=rtol)


@pytest.mark.filterwarnings("ignore::highline.ValidityWarning")
def test_a_refusal_names_a_time_that_can_be_reached_even_if_only_the_end_was_asked_for():
    powers = {"eigenvalue_exponent": 1.26, "target_exponent": 0.282}
    problem = hl.Problem.scaling_law(10**10, **powers, noise_std=0.3)
    rule = hl.Momentum(hl.WeightDecay(hl.LineSearch(), 0.14), 0.24, nesterov=True)
    with pytest.raises(hl.SolverError, match="end earlier") as caught:
        hl.predict(problem, rule, [0.1], method="eigen")
    assert 0 < caught.value.time < 0.1
    assert np.isfinite(hl.predict(problem, rule, [caught.value.time], method="eigen").risk)


def test_amplified_errors_are_not_passed_off_as_within_rtol():
    with pytest.raises(hl.SolverError, match=r"amplifies.*rtol=\S+ can be had") as caught:
        chaotic(3, 1e-10)
    rtol, good = rtol_named_by(caught.value), caught.value.time
    assert 0 < good < 3
    # Both pieces of advice work, and they agree where they meet.
    early, whole = chaotic([good], 1e-10), chaotic([good, 3], rtol)
    assert whole.risk[0] == pytest.approx(early.risk[0], rel=rtol)
    # A single solve would be far off here, even at rtol=1e-8.
    assert chaotic([3], 1e-5).risk[0] == pytest.approx(whole.risk[1], rel=1e-5)


@pytest.mark.filterwarnings("ignore::highline.ValidityWarning")
def test_errors_that_a_short_burst_amplifies_are_removed():
    powers = {"eigenvalue_exponent": 1.99, "target_exponent": 0.792}
    problem = hl.Problem.scaling_law(535137**2, **powers, noise_std=0.843)
    curve = hl.predict(
        problem, hl.ScheduleFree(hl.LineSearch(), 0.378), [1.45], rtol=1e-6, method="eigen"
    )
    # Single solves at rtol = 1e-10 and 1e-12 agree on this, but one at 1e-6 is 1% above it.
    assert curve.excess_risk[0] == pytest.approx(4.1122778e-6, rel=1e-6)


@pytest.mark.parametrize("beta", [0.1, 0.9, 0.999])
@pytest.mark.parametrize("rule", [ONE, hl.Polyak()], ids=repr)
def test_schedule_free_where_y_is_far_below_its_two_parts(rule, beta):
    """On K = I without noise, Polyak's rate is 1, but it comes from the tiny moments of Y."""
    query, times = np.array([1 - beta, beta]), [1.0, 100.0, 3e3]

    def slopes(log_t, flat):
        t, moments = np.exp(log_t), flat.reshape(2, 2)
        flow = np.array([-t * query, [1, -1]]) @ moments
        return (flow + flow.T + t * np.diag([query @ moments @ query, 0])).ravel()

    span = np.log([1e-13, *times])
    twin = solve_ivp(slopes, span[[0, -1]], np.ones(4), "DOP853", span[1:], rtol=1e-11, atol=1e-60)
    curve = hl.predict(hl.Problem(hl.Isotropic()), hl.ScheduleFree(rule, beta), times)
    assert curve.risk == pytest.approx(twin.y[3] / 2, rel=1e-8, abs=0)


@pytest.mark.filterwarnings("ignore::highline.ValidityWarning")
def test_decay_of_an_infinite_start_is_refused_for_a_rule_that_reads_its_travel():
    rule = hl.WeightDecay(hl.DoG(), 0.1)
    law = hl.Problem(hl.PowerLaw(0.7), delta=0.5, overlap=0.3)
    with pytest.raises(ValueError, match="infinite at once"):
        hl.predict(law, rule, 1)
    for advised in law.at_dimension(1000), hl.Problem(hl.PowerLaw(0.7), delta=0.5):
        assert hl.predict(advised, rule, 1).diverged_at is None
