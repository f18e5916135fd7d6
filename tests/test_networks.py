"""Several outputs: networks, softmax and mixtures, in both engines."""

import dataclasses
import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, special, stats

import highline as hl
from highline.models.outputs.base import Exchange, Overlaps, Task
from highline.solver.outputs import assembly
from validation.checks.finite import inputs, twins
from validation.checks.finite.twins.outputs import ACTIVATIONS
from validation.checks.finite.twins.runs import Training
from validation.checks.harness import equations
from validation.references import networks

SAVED = Path(__file__).parent / "fixtures/saved"
VALUES = [0.1, 0.5, 1, 2.4]
FOUR, RULE = hl.Eigenvalues(VALUES), hl.Constant(1.0)
TILT = 0.2 * np.random.default_rng(0).standard_normal((4, 2))
PAIR, SINE = hl.TwoLayer(2, [1, 1]), hl.TwoLayer(1, [1], activation=np.sin)
SYMMETRIC = hl.Problem(hl.Isotropic(), PAIR, init_norm=0.5)
WIDE = hl.Problem(
    FOUR,
    hl.TwoLayer(4, [1, 1], second_layer=[0.5, 0.4, 0.6, 0.3], second_layer_rate=0.5),
    overlap=TILT,
    init_norm=0.5,
    noise_std=0.2,
)
TWO_CLASSES = hl.Mixture([1, -1], labels=[1, 0], weights=[3, 7])
XOR = hl.Mixture([[2, 0], [-2, 0], [0, 2], [0, -2]], labels=[1, 1, 0, 0])
COLUMNS = 0.45 * np.random.default_rng(0).standard_normal((5, 7))
B, LAYER, TEACHER = COLUMNS @ COLUMNS.T, np.array([0.7, -0.4, 1.1]), [1, 0.6]


def averages(activation, b=B):
    loss = hl.TwoLayer(3, TEACHER, activation=activation, points=2**16)
    model = loss._model(Task(b[3:, 3:], 0.04, None))
    found = model.averages(Overlaps(b, np.zeros((3, 2)), LAYER))
    return found.excess_risk, found.pull @ b, found.noise, found.layer_slope


def assert_all_close(ours, theirs, atol):
    for found, expected in zip(ours, theirs, strict=True):
        assert_allclose(found, expected, rtol=0, atol=atol)


@pytest.mark.parametrize(("name", "atol"), [("erf", 1e-4), ("relu", 1e-3), ("tanh", 1e-3)])
def test_averages_match_direct_sums(name, atol):
    z = networks.normals(B, 18)
    weights = np.full(z.shape[1], 2.0**-18)
    direct = networks.direct_averages(*ACTIVATIONS[name], z, weights, LAYER, TEACHER, 0.2)
    assert_all_close(averages(name), direct, atol)


@pytest.mark.parametrize(("scale", "rtol"), [(1e-6, 1e-4), (30, 0.05)])
def test_the_risk_of_a_run_is_right_at_any_scale(scale, rtol):
    """A function takes the Hermite series, and the name takes the closed form."""
    found, exact = (
        hl.simulate(
            on(
                hl.TwoLayer(1, [1], activation=x),
                signal_scale=scale,
                overlap=0.9,
                init_norm=scale / 20,
            ),
            RULE,
            [0],
            d=20,
            runs=16,
            seed=0,
        ).risk.mean()
        for x in (ACTIVATIONS["erf"][0], "erf")
    )
    assert_allclose(found, exact, rtol=rtol)


@pytest.mark.parametrize("activation", ["erf", "tanh", lambda x: np.tanh(x)])
def test_units_that_are_nearly_steps_have_the_risk_of_two_signs(activation):
    loss = hl.TwoLayer(1, [1], activation=activation)
    problem = on(loss, signal_scale=1e9, overlap=0.5, init_norm=0.75**0.5 * 1e9)
    risks = hl.simulate(problem, RULE, [0, 1], d=5000, seed=0).risk
    assert_allclose(risks, 1 - 2 / math.pi * math.asin(0.5), rtol=0.03)


def test_a_stall_at_the_cusp_of_large_units_is_named():
    with pytest.raises(hl.SolverError, match=r"variance of 1e\+08, so erf is nearly a step"):
        hl.predict(on(PAIR, signal_scale=1e4, overlap=TILT[:2], init_norm=0.5), RULE, [1])


def test_the_noise_of_small_erf_units_is_that_of_linear_ones():
    errors = np.append(LAYER, np.negative(TEACHER))
    linear = (2 / math.pi) ** 2 * np.outer(LAYER, LAYER) * (errors @ B @ errors)
    model = hl.TwoLayer(3, TEACHER)._model(Task(1e-20 * B[3:, 3:], 0.0, None))
    assert_allclose(model.averages(Overlaps(1e-20 * B, None, LAYER)).noise, 1e-20 * linear)


def test_points_take_over_the_tables_of_large_units():
    found, exact = averages(ACTIVATIONS["erf"][0], 400 * B), averages("erf", 400 * B)
    for ours, theirs in zip(found, exact, strict=True):
        assert_allclose(ours, theirs, atol=0.1 * np.abs(theirs).max())


@pytest.mark.parametrize("deviation", [3, 40 * math.pi, 80 * math.pi])
def test_a_sine_does_not_pass_for_a_slower_one(deviation):
    """The last two have whole periods between the series' nodes. E sin²(large x) is ½."""
    b = deviation**2 + np.diag([1.0, 0.0])
    found = SINE._model(Task(b[1:, 1:], 0.0, None)).averages(Overlaps(b, None, np.ones(1)))
    assert_allclose(found.excess_risk, (1 - math.exp(-0.5)) / 2, rtol=0.05)


def test_a_ripple_on_a_large_unit_is_not_dropped():
    """It is a tiny share of φ, but a third of φ′², and near a fit that is what counts."""
    loss, b = hl.TwoLayer(1, [1], activation=lambda x: x + np.sin(x) ** 2), 1e4 + np.diag([0.25, 0])
    found = loss._model(Task(b[1:, 1:], 0.0, None)).averages(Overlaps(b, None, np.ones(1)))
    assert_allclose(found.excess_risk, (0.25 + (1 - math.exp(-0.5)) / 4) / 2, rtol=0.05)


def test_runs_share_no_bias_where_the_series_begins_to_fail():
    """Its 120 terms miss 2.5% of this risk. Unrelated phases give a risk of ½."""
    problem = hl.Problem.from_arrays(np.ones(2), [[10], [0]], x0=[[0], [10]], loss=SINE)
    risks = hl.simulate(problem, RULE, [0], runs=32, seed=0).risk[:, 0]
    assert abs(risks.mean() - 0.5) < 4 * stats.sem(risks) < 0.0125


def test_the_stated_error_covers_that_of_a_fast_sine():
    """The phase of x* is uniform, so the squared distance D has an equation of its own."""

    def slope(t, d):
        return 3 / 8 - np.exp(-2 * d) / 8 - np.exp(-d / 2) * (d + 1 / 4)

    distance = integrate.solve_ivp(slope, (0, 1), [1.0], rtol=1e-8).y[0, -1]
    curve = hl.predict(on(SINE, signal_scale=16, overlap=1, init_norm=1), RULE, [1])
    assert_allclose(curve.risk, (1 - math.exp(-distance / 2)) / 2, rtol=curve.averages_error)


@pytest.mark.parametrize(
    ("settings", "gamma"), [({"signal_scale": 2000}, 0), ({"init_norm": 31}, 3000)], ids=str
)
def test_a_sine_that_is_or_grows_too_fast_is_refused(settings, gamma):
    problem, rule = on(SINE, overlap=0.5, **settings), hl.Constant(gamma)
    with pytest.raises(ValueError, match="table, but it varies too fast"):
        hl.simulate(problem, rule, [1], d=20, seed=0)
    with pytest.raises(ValueError, match="too fast for the points"):
        hl.predict(problem, rule, [1])


def test_units_too_large_for_the_equations_go_to_runs():
    """Only the samples with an x* of order 1 have an error, and they are one in 1e5."""
    problem = on(hl.TwoLayer(1, [1], activation="tanh"), signal_scale=1e5, overlap=0.5)
    curve, x = hl.predict(problem.at_dimension(20), RULE, [0]), np.arange(-40, 40, 0.1)
    exact = 0.1 * ((np.tanh(x / 2) - np.tanh(x)) ** 2).sum() / 2 / (1e5 * math.sqrt(2 * math.pi))
    assert curve.method == "runs"
    assert_allclose(curve.risk, exact, rtol=0.01)


def test_linearised_erf_averages_are_right_to_first_order():
    """Four units have more laws than one pack, which is always exact."""
    rng = np.random.default_rng(0)
    b, change = np.cov(rng.standard_normal((6, 9))), np.cov(rng.standard_normal((6, 9)))
    model, slopes = hl.TwoLayer(4, TEACHER)._model(Task(b[4:, 4:], 0.04, None)), []
    server = model.server(exchange := Exchange.of(4, 2))
    for is_on in False, True:
        exchange.at.covariance[:], exchange.at.second_layer[:] = b, np.append(LAYER, 0.3)
        server.ask()
        before = exchange.found.noise.copy()
        model.linearise(server, is_on)
        exchange.at.covariance[:] += 1e-7 * change
        server.ask()
        slopes.append(exchange.found.noise - before)
    assert_allclose(*slopes, rtol=1e-4)


@pytest.mark.parametrize("scale", [1e-7, 1e12])
def test_least_squares_on_a_mixture_scales_with_its_labels(scale):
    def risks(size):
        problem = hl.Problem(FOUR, mixture=hl.Mixture([1, -1], [size, -size]))
        run = hl.simulate(problem, RULE, [1], d=20, seed=0)
        return np.append(hl.predict(problem, RULE, [1], rtol=1e-5).risk, run.risk) / size**2

    assert_allclose(risks(scale), risks(1), rtol=1e-4)


def test_a_linear_unit_on_a_mixture_sees_only_its_output():
    def risk(v):
        loss = hl.TwoLayer(1, activation="linear", second_layer=v, loss=hl.Logistic())
        at = Overlaps(np.diag([9 / v**2, 1]), np.array([[1 / v]]), np.array([v]))
        return loss._model(Task(np.eye(1), 0.0, TWO_CLASSES)).averages(at).excess_risk

    exact = integrate.quad(lambda x: np.logaddexp(0, -x) * stats.norm.pdf(x, 1, 3), -30, 30)[0]
    assert_allclose([risk(1.0), risk(-30.0)], exact, rtol=1e-9)


def test_relu_on_a_mixture_grows_alike_from_any_small_start():
    """While its output is near 0, the equations are homogeneous in X and v."""

    def growth(size):
        layer = {"second_layer": size, "second_layer_rate": 1, "points": 2}
        loss = hl.TwoLayer(1, activation="relu", loss=hl.Logistic(), **layer)
        problem = on(loss, mixture=XOR, overlap=[[size, 0.3 * size]], init_norm=size)
        return equations(problem, RULE, [5], rtol=1e-4).second_layer.item() / size

    assert 1.5 < growth(1e-9) == pytest.approx(growth(1e-3), rel=0.01)


def test_the_noise_of_the_second_layer_is_left_to_runs():
    """With small v it is about γκω²·E φ²/(4d), which is far above the noise in X."""
    loss = hl.TwoLayer(1, [1e-4], second_layer=1e-4, second_layer_rate=1)
    law = on(loss, overlap=1, noise_std=0.5)
    runs = hl.simulate(law, RULE, [10], d=50, runs=100, seed=0).excess_risk
    assert 0.5 < runs.mean() / (0.5**2 / 3 / (4 * 50)) < 2
    with pytest.raises(ValueError, match="noise in the second layer"):
        hl.predict(law.at_dimension(10**7), RULE, [10])


def test_erf_averages_are_saad_and_sollas():
    expected = networks.erf_averages(B, LAYER, TEACHER, 0.2)
    assert_all_close(averages("erf"), expected, 1e-14)
    series = averages(ACTIVATIONS["erf"][0])
    assert_all_close(series[:2], expected[:2], 1e-12)


def test_an_activation_may_take_only_numbers_and_overflow_far_out():
    def risks(activation):
        problem = dataclasses.replace(
            WIDE, loss=hl.TwoLayer(4, [1, 1], activation=activation, points=2)
        )
        return hl.simulate(problem, RULE, [1], d=20, seed=0).risk

    plain, safe = risks(lambda x: math.log(1 + math.exp(x))), risks(lambda x: np.logaddexp(0, x))
    assert_allclose(plain, safe, rtol=1e-7)


def test_relu_averages_in_a_plane_are_integrals_over_an_angle():
    """Every term is of degree 2 in z, or of degree 0 with the noise, so one radius serves."""
    plane, angles = COLUMNS[:, :2], (np.arange(10**5) + 0.5) * 2e-5 * np.pi
    z, weights = math.sqrt(2) * plane @ [np.cos(angles), np.sin(angles)], np.full(10**5, 1e-5)
    direct = networks.direct_averages(*ACTIVATIONS["relu"], z, weights, LAYER, TEACHER, 0.2)
    assert_all_close(averages("relu", plane @ plane.T + 1e-7 * np.eye(5)), direct, 1e-5)


def test_relu_on_a_mixture_matches_direct_sums():
    loss, means = hl.TwoLayer(3, activation="relu", loss=hl.Logistic()), 2 * TILT[:3]
    model, at = loss._model(Task(np.eye(2), 0.0, XOR)), Overlaps(B, means, LAYER)
    z = networks.normals(B[:3, :3], 16)
    x = z + (XOR.means @ means.T)[:, :, None]
    outputs, labels = LAYER @ np.maximum(x, 0), XOR.labels[:, None]
    g = LAYER[:, None] * (x > 0) * (special.expit(outputs) - labels)[:, None]
    direct = (
        (np.logaddexp(0, outputs) - labels * outputs).mean(),
        g.mean(axis=0) @ z.T / 2**16,
        (g @ g.mT).mean(axis=0) / 2**16,
        g.mean(axis=2).T @ XOR.means / 4,
        ((outputs > 0) == labels).mean(),
    )
    found = model.averages(at)
    ours = found.excess_risk, found.pull[:, :3] @ B[:3, :3], found.noise, found.push
    assert_all_close((*ours, model.accuracy(at)), direct, 2e-3)


@pytest.mark.parametrize("b12", [0.9, -0.3, 0.01, 0.0])
def test_exchangeable_classes_match_points(b12):
    loss, b = hl.CrossEntropy(4, points=2**15), np.array([[1.5, b12], [b12, 2.0]])

    def summary(model, b, copies):
        found, k = model.averages(at := Overlaps(b, None, None)), len(b) // 2
        traces = [
            copies * np.trace(np.atleast_2d(x))
            for x in (found.pull, found.pull[:, k:], found.noise)
        ]
        return found.excess_risk, model.minimum, model.accuracy(at), *traces

    one = summary(loss._model(Task(b[1:, 1:], 0.0, None, exchangeable=True)), b, 3)
    whole = summary(loss._model(Task(2 * np.eye(4), 0.0, None)), np.kron(b, np.eye(4)), 1)
    assert_allclose(one, whole, atol=1.5e-3)


@pytest.mark.parametrize("classes", [3, 50_000, 10**6])
def test_the_entropy_of_a_whole_vocabulary_keeps_its_digits(classes):
    """Frullani's integral gives L(σ) = E log Σ exp(σz), and the entropy is L − σL′."""
    z, y, deviation = np.arange(-1300, 1301) / 100, np.arange(-1400, 1800)[:, None] / 10, 10.0
    weights = np.exp(-z * z / 2) / np.exp(-z * z / 2).sum()
    rates = np.exp(deviation * z - y)
    passing = np.minimum(-np.expm1(-rates) @ weights, 1 - 1e-16)
    others = np.exp((classes - 1) * np.log1p(-passing))
    log_total = (np.exp(-np.exp(-y[:, 0])) - others * (1 - passing)).sum() / 10
    slope = classes * others @ (rates * np.exp(-rates) * z) @ weights / 10
    model = hl.CrossEntropy(classes)._model(
        Task(np.array([[deviation**2]]), 0.0, None, exchangeable=True)
    )
    assert model.minimum == pytest.approx(log_total - deviation * slope, abs=model.floor, rel=0)
    # At the teacher, E ‖p − y‖² = 1 − E ‖p‖², which is L′/σ by Stein's lemma.
    noise = model.averages(Overlaps(np.full((2, 2), deviation**2), None, None)).noise
    assert (classes - 1) * noise == pytest.approx(slope / deviation, abs=model.floor, rel=0)


@pytest.mark.parametrize("labels", ["hard", "soft"])
def test_two_classes_are_logistic_regression(labels):
    """The difference of the logits has twice the variance, and moves at twice the rate."""
    two = hl.Problem(FOUR, hl.CrossEntropy(2, labels=labels), overlap=0.3, init_norm=0.2)
    one = hl.Problem(
        FOUR, hl.Logistic(labels), signal_scale=2**0.5, overlap=0.3, init_norm=0.08**0.5
    )
    ours, theirs = hl.predict(two, RULE, [0, 5], rtol=1e-6), hl.predict(one, hl.Constant(2), [0, 5])
    assert_allclose(ours.risk, theirs.risk, rtol=1e-6)
    assert_allclose(2 * ours.squared_distance, theirs.squared_distance, rtol=1e-6)


@pytest.mark.parametrize("largest", [0, 1000], ids=["own solver", "Woodbury"])
def test_an_erf_network_matches_a_plain_solver(monkeypatch, largest):
    monkeypatch.setattr(assembly, "LARGEST_PLAIN_BLOCK", largest)
    curve, first = (
        hl.predict(WIDE, hl.WeightDecay(RULE, 0.01), [1, 30]),
        networks.gram_of(TILT, 0.5),
    )
    plain = networks.erf_curve(
        VALUES, first, WIDE.loss.second_layer, [1, 1], 1, [1, 30], 0.2, 0.5, 0.01
    )
    assert_allclose(curve.excess_risk, plain, rtol=1e-8)
    assert (curve.rtol, curve.averages_error, curve.squared_distance) == (1e-8, 0, None)


def test_the_own_solver_takes_the_steps_of_woodburys(monkeypatch):
    """A wrong Newton matrix would give the same curve, but could not take such long steps."""
    rule, curves = hl.Momentum(hl.AdaGradNorm(), 0.5), []
    problem = dataclasses.replace(WIDE, spectrum=hl.Eigenvalues(np.geomspace(1e-6, 3, 16)))
    for largest in 0, 1000:
        monkeypatch.setattr(assembly, "LARGEST_PLAIN_BLOCK", largest)
        curves.append(hl.predict(problem, rule, [1e6], rtol=1e-5))
    assert_allclose(curves[0].excess_risk, curves[1].excess_risk, rtol=1e-5)
    assert curves[0].steps <= 1.2 * curves[1].steps < 100


@pytest.mark.parametrize(
    "rule",
    [
        hl.Momentum(hl.WeightDecay(hl.AdaGradNorm(), 0.1), 0.5),
        hl.Averaged(hl.Scaled(RULE, hl.Cosine(6)), start=1),
        hl.ScheduleFree(hl.DoG(0.3)),
        hl.LineSearch(),
    ],
    ids=lambda rule: type(rule).__name__,
)
def test_one_linear_unit_is_least_squares(rule):
    squares = hl.Problem(hl.PowerLaw(0.2), delta=0.5, overlap=0.2, init_norm=0.5, noise_std=0.3)
    unit = dataclasses.replace(squares, loss=hl.TwoLayer(1, [1], activation="linear", points=2))
    ours, theirs = (hl.predict(each, rule, [2, 5], batch_size=2) for each in (unit, squares))
    for name in "excess_risk", "learning_rate", "covariance":
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=2e-5)


def test_least_squares_on_a_mixture_learns_in_the_null_space():
    """Without noise from the rest of K, the mean's error obeys r′ = −γr there."""
    spectrum = hl.Eigenvalues([0, 1e-12])
    problem = hl.Problem(spectrum, mixture=hl.Mixture([1, -1], labels=[1, -1]))
    assert_allclose(hl.predict(problem, RULE, [1, 3]).risk, np.exp([-2, -6]) / 2, rtol=1e-6)


def test_a_contour_gives_the_curve_of_the_eigenvalues():
    problem = hl.Problem(FOUR, PAIR, overlap=TILT[:2], init_norm=0.5, noise_std=0.1)
    around, on = (hl.predict(problem, RULE, [1, 50], method=x) for x in ("contour", "eigen"))
    assert_allclose(around.excess_risk, on.excess_risk, rtol=2e-8)


def test_points_state_their_error():
    problem = hl.Problem(FOUR, hl.CrossEntropy(3, points=512), overlap=0.1, signal_scale=2)
    exact = hl.predict(problem, RULE, [1, 5], rtol=1e-5)
    nearly = dataclasses.replace(problem, overlap=np.diag([0.1, 0.1, 0.1 + 1e-9]))
    curve = hl.predict(nearly, RULE, [1, 5])
    assert 1e-5 < np.abs(curve.excess_risk / exact.excess_risk - 1).max() < curve.rtol < 0.1
    assert curve.rtol == curve.averages_error
    assert "points" in repr(curve)


def test_too_few_points_give_no_default_answer_on_a_law():
    tilt = np.diag([0.1, 0.2, 0.3])
    problem = hl.Problem(FOUR, hl.CrossEntropy(3, points=2), overlap=tilt, signal_scale=30)
    with pytest.raises(ValueError, match="the loss needs more points"):
        hl.predict(problem, RULE, [1, 500])


def test_points_find_the_rare_errors_of_distant_classes():
    """The margin is N(20, 12.5), so one sample in 1e8 is on the wrong side."""
    problem = on(hl.CrossEntropy(), mixture=hl.Mixture(8 * np.eye(2), [0, 1]), overlap=2.5)
    z = np.linspace(-12, 12, 2401)
    exact = np.average(np.logaddexp(0, -20 - 12.5**0.5 * z), weights=np.exp(-z * z / 2))
    assert_allclose(hl.predict(problem, RULE, [0]).risk, exact, rtol=0.02)


def test_a_symmetric_start_warns_and_stays_on_the_plateau():
    with pytest.warns(hl.ValidityWarning, match="overlap.*at_dimension"):
        curve = hl.predict(SYMMETRIC, hl.Constant(1e-3), [1e12])
    assert curve.risk == pytest.approx(1 / 3 - 4 / math.pi * math.asin(1 / 4), rel=1e-3)
    assert np.ptp(curve.overlaps) == 0


def test_a_small_overlap_sets_the_length_of_the_plateau():
    times = np.arange(300.0)
    ends = [
        (
            hl.predict(
                dataclasses.replace(SYMMETRIC, overlap=[[x, 0], [0, 0]]), hl.Constant(1.5), times
            ).risk
            < 0.01
        ).argmax()
        for x in (1e-2, 1e-4, 1e-6)
    ]
    assert ends == [75, 135, 195]


def test_an_exact_fit_is_followed_to_long_times():
    loss = hl.TwoLayer(2, [1, 1], activation="relu")
    problem = hl.Problem(hl.Isotropic(), loss, overlap=0.8, init_norm=0.1)
    curve = hl.predict(problem, hl.Constant(0.5), [1e6], rtol=1e-5)
    assert curve.excess_risk < 1e-9
    assert curve.steps < 50
    with pytest.warns(hl.DivergenceWarning):
        assert hl.predict(problem, hl.Constant(10), [1], rtol=1e-3).risk == math.inf


def test_a_finite_problem_keeps_its_law():
    gram = np.array([[2.0, 0.5], [0.5, 1.0]])
    law = hl.Problem(
        hl.PowerLaw(0.2), PAIR, delta=1.2, signal_gram=gram, overlap=TILT[:2], init_norm=0.5
    )
    expected = hl.predict(law, RULE, [0]).covariance[0]
    assert_allclose(expected[2:, 2:], gram * 0.8 / 0.6)
    for d in 1000, 10**12:
        found = hl.predict(law.at_dimension(d), RULE, [0], method="eigen").covariance[0]
        assert_allclose(found[2:, 2:], expected[2:, 2:], rtol=1e-8)
        assert_allclose(found, expected, atol=max(2 / d**0.5, 1e-3))
    run = hl.simulate(law, RULE, [0], d=5000, seed=0)
    assert_allclose(
        run.covariance[0], hl.predict(run.problem, RULE, [0], method="eigen").covariance
    )


def twinned(hl):
    """The columns of X and of X*, the problem's settings and the rule, in either package."""
    three = hl.Mixture([[1, 0], [-1, 0], [0, 1]], [1, 2, 0], [1, 2, 3])
    two = hl.Mixture([[1, 0], [-1, 0], [0, 1]], [1, 1, 0])
    erf, relu = (
        hl.TwoLayer(3, [1, -0.5], second_layer_rate=1),
        hl.TwoLayer(3, [1, 1], activation="relu"),
    )
    tanh = hl.TwoLayer(2, activation="tanh", loss=hl.Logistic(), second_layer_rate=1, points=256)
    softmax = hl.CrossEntropy(3, points=256)
    return {
        "erf": (3, 2, {"loss": erf, "noise_std": 0.3}, hl.optim.Adam(0.02)),
        "ReLU": (3, 2, {"loss": relu}, hl.Clipped(hl.Constant(0.5), 0.3)),
        "softmax": (3, 3, {"loss": softmax}, hl.Momentum(hl.AdaGradNorm(3), 2)),
        "mixture": (3, 2, {"loss": softmax, "mixture": three}, hl.Constant(1)),
        "tanh": (2, 2, {"loss": tanh, "mixture": two}, hl.WeightDecay(hl.Constant(1), 0.1)),
    }


@pytest.mark.parametrize("name", twinned(hl))
def test_runs_match_a_plain_loop(name):
    def training_in(package):
        k, q, settings, rule = twinned(package)[name]
        arrays = inputs.columns(0, inputs.powers(12, 0.5), k, q, 1.5, 0.3)
        return package.Problem.from_arrays(**arrays, **settings), rule

    ours, theirs, runs = training_in(hl), training_in(twins), 150
    found = hl.simulate(*ours, iterations=[0, 40], batch_size=2, runs=runs, seed=0).excess_risk
    expected = Training(*theirs, 2).runs(4 * runs, [40], np.random.default_rng(0))["excess_risk"]
    error = math.sqrt(found[:, 1].var() / runs + expected.var() / (4 * runs))
    assert abs(found[:, 1].mean() - expected.mean()) < 4 * error
    assert 12 * error < abs(found[:, 1].mean() - found[0, 0])


def test_the_second_layers_rate_scales_its_whole_step():
    problem, rule = WIDE.at_dimension(300), hl.Averaged(hl.WeightDecay(RULE, 0.2), power=2)
    curve = equations(problem, rule, [5], rtol=1e-4)
    layers = hl.simulate(problem, rule, [5], runs=16, seed=0).second_layer[:, 0]
    assert np.all(np.abs(layers.mean(axis=0) - curve.second_layer) < layers.std(axis=0))
    assert np.all(
        4 * layers.std(axis=0) < np.abs(curve.second_layer - WIDE.loss.second_layer).max()
    )


@pytest.mark.parametrize(
    ("problem", "rule"),
    [
        (WIDE, hl.LineSearch()),
        (hl.Problem(FOUR, hl.Logistic(), mixture=TWO_CLASSES, init_norm=1), hl.LineSearch()),
        (hl.Problem(FOUR, hl.CrossEntropy(5), signal_scale=2, init_norm=1), hl.Polyak()),
    ],
    ids=["network", "mixture", "classes"],
)
def test_both_engines_show_a_rule_the_same_quantities(problem, rule):
    problem = problem.at_dimension(4000)
    curve = hl.predict(problem, rule, [0], batch_size=3, method="eigen")
    run = hl.simulate(problem, rule, [0], batch_size=3, seed=0)
    for name, values in curve._given().items():
        assert getattr(run, name)[0] == pytest.approx(values, rel=0.02 if run.accuracy else 1e-8), (
            name
        )


def test_on_the_plateau_the_default_is_no_single_curve():
    problem, rule = SYMMETRIC.at_dimension(30), hl.Constant(1.5)
    mean = hl.predict(problem, rule, [35])
    alone = equations(problem, rule, [35])
    assert mean.method == "runs"
    assert abs(alone.risk - mean.risk) > 0.05 * mean.risk + 3 * mean.standard_error["risk"]
    with pytest.raises(ValueError, match=r"saddle.*starts=20"):
        hl.predict(SYMMETRIC.at_dimension(10**7), rule, [200])
    assert hl.predict(WIDE.at_dimension(10**7), RULE, [5]).method == "discrete"


def test_compare_tests_when_drawn_starts_reach_each_risk():
    rule, times = hl.Constant(1.5), np.arange(0.0, 160, 4)
    runs = hl.simulate(SYMMETRIC, rule, times, d=100, starts=12, seed=0)
    with pytest.warns(hl.ValidityWarning, match="single runs scatter widely"):
        right = hl.predict(SYMMETRIC.at_dimension(100), rule, times, starts=12)
    late = hl.predict(SYMMETRIC.at_dimension(10**7), rule, times, starts=12)
    assert_allclose(runs.risk[:, 0], right.starts["risk"][:, 0])
    assert np.ptp(runs.risk[:, 0]) > 0.01
    low, high = right.band("risk")
    assert np.all((low <= right.risk) & (right.risk <= high))
    assert hl.compare(right, runs).agrees
    assert not hl.compare(late, runs).agrees
    with pytest.raises(ValueError, match="both predict and simulate"):
        hl.compare(right, dataclasses.replace(runs, drew_starts=False))


def test_searches_and_phase_diagrams_take_several_outputs():
    mixture = hl.Problem(FOUR, hl.Logistic(), mixture=TWO_CLASSES)
    grid = hl.sweep(mixture, hl.Constant, 3, grid={"gamma": [0.3, 1, 10]}, quantity="accuracy")
    assert grid.values[1] == pytest.approx(hl.predict(mixture, RULE, [3]).accuracy[0], rel=1e-4)
    best = hl.tune(WIDE, hl.Constant, 10, bounds={"gamma": (0.05, 5)})
    nearby = [
        hl.predict(WIDE, hl.Constant(x * best.rule.gamma), [10]).excess_risk for x in (0.9, 1.1)
    ]
    assert best.value < min(nearby)
    # Near its fit, a network has the exponent of least squares: (β + δ − 2) at a constant rate.
    law = hl.Problem(hl.Isotropic(), PAIR, overlap=0.5)
    diagram = hl.phase_diagram(hl.Constant(0.5), problem=law, beta=0.2, delta=[1, 1.3], t_max=1e8)
    assert_allclose(diagram.excess_risk_exponent, [[-0.8, -0.5]], atol=0.01)


@pytest.mark.filterwarnings("ignore:.*single runs scatter widely")  # The saved d is small.
@pytest.mark.parametrize("name", ["network_prediction", "network_comparison", "mixture_simulation"])
def test_saved_results_open_and_repeat(name):
    old = hl.load(SAVED / f"{name}.npz")
    curves = getattr(old, "prediction", old)
    if isinstance(curves, hl.Simulation):
        new = hl.simulate(old.problem, old.rule, old.t, runs=old.runs, seed=old.seed)
    else:
        starts = curves.starts and len(curves.starts["risk"])
        new = hl.predict(curves.problem, curves.rule, curves.t, starts=starts)
    # The mixture's saved risks come from 256 points, and are 0.12% from their converged values.
    assert_allclose(new.risk, curves.risk, rtol=2e-3 if curves.problem.mixture else 1e-3)
    assert_allclose(new.overlaps, curves.overlaps, atol=1e-3)
    panels = old.plot(quantities=["risk", "overlaps"]).axes
    assert len(panels[1].lines) >= math.prod(curves.overlaps.shape[-2:])
    assert_array_equal(curves.to_frame()["overlaps_2_1"], curves.overlaps[..., 1, 0].ravel())


def test_the_command_line(run):
    def saved(*words):
        run(" ".join([*words, "--rule constant:gamma=1 --t 5 --out r.npz"]))
        return hl.load("r.npz")

    law = "--spectrum isotropic --loss two-layer:width=2,teacher=1,1 --init-norm 0.5"
    expected = hl.predict(SYMMETRIC.at_dimension(50), RULE, [5], starts=3)
    assert saved("predict", law, "--d 50 --starts 3") == expected
    assert saved("compare", law, "--d 50 --starts 5 --seed 0").simulation.drew_starts
    problem = saved(
        "simulate --loss two-layer:width=2,activation=tanh,loss=logistic,points=64 --d 9",
        "--mixture 'means=2,0;-2,0;0,2;0,-2,labels=1,1,0,0' --overlap '1,0;0,2'",
    ).problem
    assert (problem.mixture, problem.loss.loss) == (XOR, hl.Logistic())
    assert_array_equal(problem.spectrum.overlap, [[1, 0], [0, 2]])
    np.savetxt("k.txt", VALUES), np.savetxt("star.txt", TILT)
    problem = saved(
        "simulate --spectrum k.txt --x-star star.txt --loss cross-entropy:classes=2"
    ).problem
    assert problem == hl.Problem.from_arrays(VALUES, TILT, loss=hl.CrossEntropy(2))
    run("phase --loss two-layer:width=1,teacher=1 --beta 0 --delta 1 --t-max 1e4 --out r.npz")
    assert hl.load("r.npz").problem.loss == hl.TwoLayer(1, [1])


def on(loss, **settings):
    return hl.Problem(hl.Isotropic(), loss, **settings)


REFUSALS = {
    "allow 32 outputs": lambda: hl.predict(on(hl.TwoLayer(31, [1, 1])), RULE, 1),
    "logits pass a standard deviation of 30": lambda: hl.predict(
        on(hl.CrossEntropy(3), init_norm=40), RULE, 1
    ),
    "noise of 128 ReLU units": lambda: hl.simulate(
        on(hl.TwoLayer(128, [1], activation="relu"), init_norm=1), hl.LineSearch(), [0], d=9
    ),
    "and one target": lambda: hl.fit_power_law(WIDE.at_dimension(100)),
    "width must be at most 128": lambda: hl.TwoLayer(129, [1]),
    "has neither": lambda: on(hl.TwoLayer(2)),
    "has both": lambda: on(PAIR, mixture=XOR),
    "list of its weights": lambda: hl.TwoLayer(2, 2),
    "must be smooth": lambda: hl.TwoLayer(2, [1], activation=np.abs),
    "or 2 of them": lambda: hl.TwoLayer(2, [1], second_layer=[1, 2, 3]),
    "needs loss=LeastSquares": lambda: on(hl.TwoLayer(2, [1], loss=hl.Logistic())),
    "never moves": lambda: on(hl.TwoLayer(3, [1, 1], activation="relu"), overlap=0.1),
    "give the classes": lambda: on(hl.CrossEntropy()),
    "noise_std has no meaning": lambda: on(hl.CrossEntropy(3), noise_std=1),
    r"shape \(2, 2\)": lambda: on(PAIR, overlap=TILT),
    "has one output": lambda: on(hl.Logistic(), overlap=TILT),
    "positive semidefinite": lambda: on(PAIR, signal_gram=[[1, 2], [2, 1]]),
    "from 0 to 1": lambda: on(hl.Logistic(), mixture=hl.Mixture([1, -1], [1, -1])),
    "one for each row": lambda: hl.Mixture([1, -1], [1]),
    "a mixture needs": lambda: on(hl.PhaseRetrieval(), mixture=XOR),
    "infinitely long": lambda: hl.predict(
        hl.Problem(hl.PowerLaw(0.2), delta=1, mixture=XOR), RULE, 1
    ),
    "loss cannot be chosen": lambda: dataclasses.replace(WIDE.at_dimension(9), loss=PAIR),
    r"shape \(4, 2\)": lambda: hl.Problem.from_arrays(VALUES, VALUES, loss=PAIR),
    "rank of at least 2": lambda: WIDE.at_dimension(1),
    "Polyak needs one X": lambda: hl.predict(WIDE, hl.Polyak(), 1),
    "needs one output": lambda: hl.simulate(WIDE, hl.Armijo(1), 1, d=9),
    "coordinate-wise rules have no equations": lambda: hl.predict(WIDE, hl.Adam(gamma=1), 1),
    "statistics need one output": lambda: hl.predict(WIDE, RULE, 1, statistics={"q": abs}),
    "needs random starts": lambda: hl.predict(WIDE, RULE, 1, starts=3),
    "has none here": lambda: hl.tune(
        WIDE, hl.Constant, 1, bounds={"gamma": (0.1, 1)}, quantity="accuracy"
    ),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_what_has_no_meaning_is_refused_by_name(message):
    with pytest.raises(ValueError, match=message):
        REFUSALS[message]()
