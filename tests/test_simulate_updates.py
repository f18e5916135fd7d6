"""Runs with batches and wrappers: step for step on real rows, and in distribution otherwise."""

import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit
from update_twins import AVERAGES, DECAYS, MOMENTA, naive_run, picked_rows, wrapped

import highline as hl
from highline.jit.decorators import kernel
from highline.simulator.folding import fold, rotate
from highline.simulator.layout import folded_layout

LIMIT = 4.5  # standard errors
ADAGRAD = hl.AdaGradNorm(0.4, 0.7), lambda s: 0.4 / np.sqrt(0.49 + s.total)

# Dependent columns give K a null space, where only weight decay moves X.
_generator = np.random.default_rng(0)
ROWS = _generator.standard_normal((20, 5)) @ _generator.standard_normal((5, 7)) / 3
LABELS, X0 = _generator.standard_normal(20), _generator.standard_normal(7)
DATA, SOLUTION = hl.Problem.from_data(ROWS, LABELS, X0), np.linalg.lstsq(ROWS, LABELS)[0]


def assert_same_steps(rule, rate, settings, batch_size):
    gradients = [
        lambda y, batch=batch: (ROWS[batch], ROWS[batch] @ y - LABELS[batch])
        for batch in picked_rows(3, len(ROWS), 40, batch_size)
    ]
    x = np.array(list(naive_run(X0, gradients, rate, **settings)))
    run = hl.simulate(DATA, rule, iterations=range(40), batch_size=batch_size, seed=3)
    assert_allclose(run.risk[0], ((x @ ROWS.T - LABELS) ** 2).mean(axis=1) / 2, rtol=1e-11)
    assert_allclose(run.squared_distance[0], ((x - SOLUTION) ** 2).sum(axis=1), rtol=1e-11)
    assert_allclose(run.covariance[0, :, 0, 0], ((x @ ROWS.T) ** 2).mean(axis=1), rtol=1e-11)


@pytest.mark.parametrize(("momentum", "decay"), list(itertools.product(MOMENTA, DECAYS)))
def test_every_combination_step_for_step_in_any_order(momentum, decay):
    for average in AVERAGES.values():
        wrappers = MOMENTA[momentum], DECAYS[decay], average
        for batch_size, order in (1, wrappers), (4, wrappers[::-1]):
            rule, settings = wrapped(ADAGRAD[0], *order)
            assert_same_steps(rule, ADAGRAD[1], settings, batch_size)


def polyak(s):
    twice_risk = ((ROWS @ s.y - LABELS) ** 2).mean()
    return 3 * ((ROWS @ (s.y - SOLUTION)) ** 2).mean() / twice_risk / (ROWS**2).mean()


def line_search(s):
    residuals, covariance = ROWS @ s.y - LABELS, ROWS.T @ ROWS / 20
    return (
        3 * ((residuals @ ROWS / 20) ** 2).sum() / (residuals**2).mean() / (covariance**2).sum() * 7
    )


class Wary(hl.Rule):
    def rate(self, now, memory):
        return 1 / (1 + now.squared_distance + 2 * now.squared_travel)


@pytest.mark.parametrize(
    ("rule", "rate"),
    [
        (hl.Polyak(), polyak),
        (hl.LineSearch(), line_search),
        (hl.Implicit(2), lambda s: 2 / (1 + 2 * s.squared_sample)),
        (Wary(), lambda s: 1 / (1 + ((s.y - SOLUTION) ** 2).sum() + 2 * ((s.y - X0) ** 2).sum())),
        (hl.Scaled(hl.Constant(1), hl.Linear(6)), lambda s: 1 - s.t / 6),
    ],
    ids=["polyak", "line search", "implicit", "distances", "schedule"],
)
def test_a_rule_reads_the_point_where_the_gradient_is_taken(rule, rate):
    for wrappers in [AVERAGES["moving"]], [AVERAGES["schedule-free"], *DECAYS.values()]:
        outer, settings = wrapped(rule, *wrappers)
        assert_same_steps(outer, rate, settings, 3)


D, RUNS, STEPS, NOISE = 18, 1500, [1, 4, 24], 0.4
VALUES = np.repeat([1.8, 0.6, 0.2, 0.0], [8, 7, 2, 1])
STAR = _generator.standard_normal(D) / 5
START = STAR / 2 + _generator.standard_normal(D) / 8
LOSSES = {
    "least squares": (hl.LeastSquares(), lambda x, y, noise, u: x - y - noise),
    "logistic": (hl.Logistic("hard"), lambda x, y, noise, u: expit(x) - (u < expit(y + noise))),
    "phase retrieval": (hl.PhaseRetrieval(), lambda x, y, noise, u: (x * x - y * y - noise) * x),
}


def explicit_batches(slope, batch_size):
    generator = np.random.default_rng(1)

    def gradient(y):
        a = np.sqrt(VALUES) * generator.standard_normal((RUNS, batch_size, D))
        noise, uniform = (
            NOISE * generator.standard_normal(a.shape[:2]),
            generator.random(a.shape[:2]),
        )
        return a, slope((a * y[:, None]).sum(axis=2), a @ STAR, noise, uniform)

    return itertools.repeat(gradient, STEPS[-1] + 1)


def summary_of(iterates):
    x = np.array(list(iterates))[STEPS].transpose(1, 0, 2)
    return np.array([x**2 @ VALUES, x @ (VALUES * STAR), ((x - STAR) ** 2).sum(axis=2)])


def simulated_summary(loss, rule, batch_size):
    problem = hl.Problem.from_arrays(VALUES, STAR, START, loss=loss, noise_std=NOISE)
    runs = hl.simulate(problem, rule, iterations=STEPS, batch_size=batch_size, runs=RUNS, seed=2)
    return np.array([runs.covariance[..., 0, 0], runs.covariance[..., 0, 1], runs.squared_distance])


def largest_score(a, b):
    """The largest gap in a mean or in a mean deviation, in standard errors."""
    a, b = (np.r_[x, np.abs(x - x.mean(axis=1, keepdims=True))] for x in (a, b))
    return np.max(np.abs(a.mean(1) - b.mean(1)) / np.sqrt((a.var(1) + b.var(1)) / RUNS))


@pytest.mark.parametrize(
    ("loss", "batch_size", "wrappers"),
    [
        ("least squares", 1, [MOMENTA["heavy ball"], AVERAGES["moving"]]),
        ("least squares", 2, [MOMENTA["dana"], DECAYS["coupled"], AVERAGES["schedule-free"]]),
        ("least squares", 5, []),
        ("logistic", 3, [MOMENTA["nesterov"], DECAYS["decoupled"]]),
        ("phase retrieval", 4, []),
    ],
)
def test_folded_runs_have_the_distribution_of_explicit_batches(loss, batch_size, wrappers):
    instance = hl.Problem.from_arrays(VALUES, STAR, START).spectrum
    assert folded_layout(instance, {}, 3, null=True).degrees.tolist() == [2, 3]
    rule, settings = wrapped(hl.AdaGradNorm(1, 0.5), *wrappers)
    ours = simulated_summary(LOSSES[loss][0], rule, batch_size)

    def twin(size):
        gradients, start = explicit_batches(LOSSES[loss][1], size), np.tile(START, (RUNS, 1))
        return summary_of(
            naive_run(start, gradients, lambda s: (0.25 + s.total) ** -0.5, **settings)
        )

    assert largest_score(ours, twin(batch_size)) < LIMIT < largest_score(ours, twin(2 * batch_size))


def test_conceptual_bcos_divides_by_the_second_moment_of_a_batch():
    def iterates(x):
        for gradient in explicit_batches(LOSSES["least squares"][1], 3):
            yield x
            samples, slopes = gradient(x)
            mean = VALUES * (x - STAR)
            single = VALUES * ((x - STAR) ** 2 @ VALUES + NOISE**2)[:, None] + 2 * mean**2
            moment = mean**2 + (single - mean**2) / 3
            x = x - 0.5 / D * (slopes[..., None] * samples).mean(axis=1) / (moment**0.5 + 1e-6)

    ours = simulated_summary(hl.LeastSquares(), hl.BCOS(0.5, "conceptual"), 3)
    assert largest_score(ours, summary_of(iterates(np.tile(START, (RUNS, 1))))) < LIMIT


@kernel
def rotate_and_fold(vectors, cosines, sines):
    rotate(vectors, cosines, sines)
    fold(vectors[-1], len(cosines))


@pytest.mark.parametrize("count", [1, 2, 4])
def test_folding_keeps_every_inner_product(count):
    blocks = np.random.default_rng(count).standard_normal((count, count + 1, 9))
    blocks[0, :, 0], blocks[:, :, 1], blocks[0, :, 2] = 0.0, 0.0, blocks[0, :, 2] * 1e-160
    vectors = np.c_[np.ones((count, 3)), blocks.reshape(count, -1)]
    rotate_and_fold(vectors, np.empty(9), np.empty(9))
    folded = vectors[:, 3:].reshape(blocks.shape)
    assert (vectors[:, :3] == 1).all()
    assert not folded[:, -1].any()
    before, after = (np.einsum("ics,jcs->ijs", x, x) for x in (blocks, folded))
    assert_allclose(after, before, atol=1e-14)


HEAVY_BALL = hl.Momentum(hl.Constant(200), 125)
EXACT_RISKS = [
    (HEAVY_BALL, 0.234886141),
    (hl.optim.SGD(0.025, 0.875, nesterov=True), 0.201619533),
    (hl.WeightDecay(HEAVY_BALL, 0.3), 0.229250098),
    (hl.WeightDecay(HEAVY_BALL, 0.3, decoupled=True), 0.197701069),
    (hl.DANA(hl.Constant(200), 125, tau=1 / 250), 0.383483879),
    (hl.Averaged(hl.Constant(200), forgetting_rate=125), 0.165192368),
    (hl.ScheduleFree(hl.Constant(200)), 0.173364109),
]


@pytest.mark.parametrize(("rule", "exact"), EXACT_RISKS, ids=[repr(r) for r, _ in EXACT_RISKS])
def test_the_mean_of_large_batches_is_the_exact_expectation(rule, exact):
    problem = hl.Problem(hl.Eigenvalues([0.1, 0.5, 1, 2.4]), noise_std=0.5)
    runs = hl.simulate(problem, rule, iterations=[32], batch_size=250, d=1000, runs=300, seed=0)
    error = runs.risk.std(ddof=1) / math.sqrt(300)
    assert abs(runs.risk.mean() - exact) < LIMIT * error < 0.03 * exact


def test_a_huge_batch_is_gradient_descent():
    problem = hl.Problem.from_arrays(VALUES, STAR, START, noise_std=NOISE)
    run = hl.simulate(problem, hl.optim.SGD(0.5), iterations=[10], batch_size=1e12, seed=0)
    error = (1 - 0.5 * VALUES) ** 10 * (START - STAR)
    assert run.excess_risk.item() == pytest.approx(VALUES @ error**2 / 2, rel=1e-4)


def problems_at_the_origin():
    generator, loss = np.random.default_rng(0), hl.PhaseRetrieval()
    star, matrix = 3 * generator.standard_normal(37), generator.standard_normal((37, 37))
    for noise in 0.0, 0.7:
        for covariance in np.repeat([1.3, 0.3, 0], [30, 4, 3]), matrix @ matrix.T / 37:
            yield hl.Problem.from_arrays(covariance, star, loss=loss, noise_std=noise)
        law = hl.Problem(hl.PowerLaw(0.3), loss, signal_scale=3, delta=0.4, noise_std=noise)
        yield from (law.at_dimension(37), law.at_dimension(101, groups=7))


@pytest.mark.parametrize("batch_size", [1, 3])
@pytest.mark.parametrize(
    "rule",
    [hl.RMSpropNorm(), hl.Polyak(), hl.ScheduleFree(hl.WeightDecay(hl.DANA(hl.Constant(1)), 0.1))],
    ids=repr,
)
def test_phase_retrieval_never_leaves_the_origin(rule, batch_size):
    for problem in problems_at_the_origin():
        with pytest.warns(hl.ValidityWarning):
            run = hl.simulate(problem, rule, 20, batch_size=batch_size, seed=0)
        assert not run.covariance[..., 0, :].any()
        assert_array_equal(run.risk, run.risk[0, 0])


@pytest.mark.parametrize("batch_size", [1, 3])
def test_phase_retrieval_leaves_from_beside_the_origin(batch_size):
    problem = hl.Problem(hl.Isotropic(), hl.PhaseRetrieval(), init_norm=1e-13)
    with pytest.warns(hl.ValidityWarning):
        run = hl.simulate(problem, hl.Constant(0.05), [900], d=50, batch_size=batch_size, seed=0)
    assert run.risk.item() < 1e-6


def test_a_quantity_that_the_rule_does_not_name_is_nan():
    class Peeking(hl.Rule):
        def rate(self, now, memory):
            known = 0
            for i in range(len(now)):
                known += not math.isnan(now[i])
            return known / 10 + 0 * now.curvature

    run = hl.simulate(hl.Problem(hl.Isotropic()), Peeking(), 1, d=50, seed=0)
    assert_array_equal(run.learning_rate, 0.1)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_wrappers_that_do_not_steer_change_no_rate_past_underflow(batch_size):
    rows = np.random.default_rng(0).standard_normal((9, 3))
    problem, t = hl.Problem.from_data(rows, rows @ [1.0, 2, 3]), [10, 9000, 18000]
    plain, averaged, idle = (
        hl.simulate(problem, wrap(hl.LineSearch()), t, batch_size=batch_size, seed=0)
        for wrap in (lambda rule: rule, hl.Averaged, lambda rule: hl.DANA(rule, 0, theta=2))
    )
    assert plain.risk[0, 1] == idle.risk[0, 1] == 0 < plain.learning_rate.min()
    for run in averaged, idle:
        assert_allclose(run.learning_rate, plain.learning_rate, rtol=1e-6)
    # X has converged, so the uniform average's error falls as 1/t.
    assert averaged.risk[0, 1] == pytest.approx(4 * averaged.risk[0, 2], rel=1e-9)


def test_momentum_comes_back_from_underflow():
    rule = hl.Momentum(hl.Schedule(lambda t: 1.0 if t < 1500 else 3.0), 5)
    small, large = (
        hl.simulate(
            hl.Problem(hl.Isotropic(), signal_scale=scale), rule, [400, 1500, 1800], d=20, seed=0
        )
        for scale in (1, 2.0**300)
    )
    assert small.risk[0, 1] == 0
    assert_allclose(small.risk[0, ::2], large.risk[0, ::2] / 2.0**600, rtol=1e-6)


def test_the_result_keeps_what_was_asked_for(tmp_path):
    sgd = hl.optim.SGD(0.01, 0.9, schedule=hl.Cosine(500, warmup=50))
    runs = hl.simulate(hl.Problem(hl.Isotropic()), sgd, iterations=500, batch_size=8, d=49, seed=0)
    assert (runs.rule, runs.batch_size, runs.iterations[-1]) == (sgd, 8, 500)
    assert_allclose(runs.learning_rate[0], 4.9 * sgd.schedule(runs.iterations), atol=1e-14)
    runs.save(tmp_path / "runs.npz")
    assert hl.load(tmp_path / "runs.npz") == runs


@pytest.mark.parametrize(
    ("problem", "rule", "options", "message"),
    [
        (hl.Isotropic(), hl.SignSGD(1), {"d": 10**11}, "acts on each coordinate.*all d = "),
        (hl.Isotropic(), hl.Momentum(hl.Constant(1), 9), {"d": 8}, "friction must be at most d"),
        (hl.Isotropic(), hl.Constant(1), {"d": 8, "batch_size": 0}, "batch_size must be"),
        (hl.Isotropic(), hl.Constant(1), {"d": 8, "t": 1}, "t or iterations"),
        (None, hl.Constant(1), {"batch_size": 1e11}, "a batch of .* rows would need"),
    ],
)
def test_refusals(problem, rule, options, message):
    with pytest.raises(ValueError, match=message):
        hl.simulate(hl.Problem(problem) if problem else DATA, rule, iterations=1, **options)
