"""The samplers, against their exact laws."""

import itertools
import re
import warnings

import numpy as np
import pytest
from minibatch_problems import assert_mean, in_python, regression

import highline as hl
from highline import minibatch as mb
from highline.minibatch.batches import cut
from highline.minibatch.loop import new_run
from highline.minibatch.samplers import chain_step, evaluate, log_density

# These tests use small batches, whose own law they know.
pytestmark = pytest.mark.filterwarnings("ignore:.*not the tempered posterior")

DATA = np.array([-2, -1, 0, 0.5, 1, 4])
SIX_POINTS = mb.LeastSquares(np.ones((6, 1)), DATA)
STREAM = mb.GaussianStream([0.25, 0.25, 1.75, 1.75], np.full(4, 0.5), noise_std=0.5)
SAMPLERS = [
    mb.MHBT(1, effective_size=2),
    mb.RSGLD(0.5, spread=0.5, effective_size=2),
    mb.SGLD(0.5, effective_size=2),
]


def test_one_reversible_step_by_hand():
    points, proposal = mb.LeastSquares(np.ones((4, 1)), [0, 1, -1, 0.5]), SAMPLERS[1]._proposal()
    here, there, work = np.zeros((2, 1)), np.full((2, 1), 0.4), np.zeros(1)
    likelihood = evaluate(points, proposal, np.array([0, 1]), *here)
    evaluate(points, proposal, np.array([2, 3]), *there)
    back = log_density(proposal, *there, here[0], work)
    forth = log_density(proposal, *here, there[0], work)
    assert back - forth == pytest.approx(0.009124119, abs=5e-10)
    # The forward move with Z = 0.3 proposes 0.4, and its log ratio is −0.475875881.
    for margin, theta in (5e-10, 0.0), (-5e-10, 0.4):
        luck = np.full((2, 1), 0.3), np.tile([0.9, np.exp(-0.475875881 + margin)], (2, 1))
        run = new_run(points, cut(4, 2), (proposal, 0, *luck, [likelihood, 0]), here.copy())
        chain_step(run, 1, 1)
        assert run.state[0] == pytest.approx(theta)


@pytest.mark.parametrize("sampler", SAMPLERS[:2], ids=repr)
def test_the_law_is_a_mixture_over_batches_and_not_the_tempered_posterior(sampler):
    batches = np.array(list(itertools.combinations(DATA, 2)))
    weights, centres = np.exp(-batches.var(axis=1)), batches.mean(axis=1)
    mean = np.average(centres, weights=weights)
    variance = 1 / 2 + np.average((centres - mean) ** 2, weights=weights)
    assert (mean, variance) == pytest.approx((-0.089982, 1.199228), abs=5e-7)
    chains = mb.sample(SIX_POINTS, sampler, 50_000, batch_size=2, burn_in=1000, runs=30, seed=0)
    assert chains.draws.shape == (30, 50_000, 1) and chains.temperature == 3
    assert_mean(chains.draws.mean(axis=1), mean)
    assert_mean(((chains.draws - mean) ** 2).mean(axis=1), variance)


@pytest.mark.parametrize(
    "sampler", [mb.MHBT(0.2, effective_size=10), mb.RSGLD(0.2, spread=0.2, effective_size=10)]
)
@pytest.mark.parametrize("rotated", [False, True])
def test_a_stream_has_the_risk_of_a_student_law(sampler, rotated):
    covariance, stream = np.diag(STREAM.covariance), STREAM
    if rotated:
        rotation = np.linalg.qr(np.random.default_rng(0).standard_normal((4, 4))).Q
        covariance = rotation @ covariance @ rotation.T
        stream = mb.GaussianStream(covariance, STREAM.x_star, noise_std=0.5)
    chains = mb.sample(stream, sampler, 3000, batch_size=40, burn_in=500, runs=20, seed=0)
    errors = chains.draws - stream.x_star
    assert_mean((0.25 + (errors @ covariance * errors).sum(axis=2)).mean(axis=1) / 2, 0.375)
    assert chains.temperature == np.inf


def test_the_default_spread_accepts_far_more_than_the_papers():
    def acceptance(spread):
        sampler = mb.RSGLD(0.01, effective_size=10, spread=spread)
        settings = {"batch_size": 40, "burn_in": 1000, "x0": STREAM.x_star, "runs": 16, "seed": 0}
        return mb.sample(STREAM, sampler, 2000, **settings).acceptance_rate

    assert_mean(acceptance(None), 0.59)
    assert_mean(acceptance(np.sqrt(0.02) / 1000), 0.02)


def test_sgld_has_the_variance_of_its_autoregression():
    step, c, m, n = 0.5, 2, 2, 6
    batch_variance = DATA.var() / m * (n - m) / (n - 1)
    variance = (2 * step / c + step**2 * batch_variance) / (1 - (1 - step) ** 2)
    chains = mb.sample(SIX_POINTS, SAMPLERS[2], 20_000, batch_size=m, burn_in=50, runs=30, seed=0)
    assert_mean(((chains.draws - DATA.mean()) ** 2).mean(axis=1), variance)
    assert (chains.acceptance_rate == 1).all()


@pytest.mark.parametrize("kind", [mb.LeastSquares, mb.Logistic])
@pytest.mark.parametrize("sampler", SAMPLERS, ids=repr)
def test_compiled_and_python_chains_agree(kind, sampler):
    target = regression(kind=kind)
    compiled, python = (
        mb.sample(t, sampler, 60, batch_size=6, runs=2, seed=1) for t in (target, in_python(target))
    )
    np.testing.assert_allclose(compiled.draws, python.draws, rtol=1e-9)
    assert (compiled.acceptance_rate > 0).all()


def test_burn_in_and_thinning_select_from_one_chain():
    whole = mb.sample(SIX_POINTS, SAMPLERS[0], 100, batch_size=2, seed=0).draws[0, :, 0]
    part = mb.sample(SIX_POINTS, SAMPLERS[0], 30, batch_size=2, burn_in=10, thin=3, seed=0)
    assert (part.draws[0, :, 0] == whole[12::3]).all()
    assert part.acceptance_rate[0] == np.mean(np.diff(whole[9:]) != 0)


def test_each_chain_can_have_its_own_start():
    sampler = mb.MHBT(1e-9, effective_size=1)
    chains = mb.sample(SIX_POINTS, sampler, 1, batch_size=2, x0=[[-5], [7]], runs=2)
    np.testing.assert_allclose(chains.draws.ravel(), [-5, 7])


@pytest.mark.parametrize("sampler", SAMPLERS[:2], ids=repr)
def test_an_infinite_loss_bounds_the_support(sampler):
    """exp(−2θ) on θ > 0, with no gradient outside."""
    target = mb.Objective(
        None if isinstance(sampler, mb.MHBT) else lambda x, rows: np.sqrt(x) / np.sqrt(x),
        loss=lambda x, rows: x[0] if x[0] > 0 else np.inf,
        size=1,
        dimension=1,
    )
    chains = mb.sample(target, sampler, 500, batch_size=1, x0=0.5, runs=16, seed=0)
    assert chains.draws.min() > 0
    assert_mean(chains.draws.mean(axis=1), 0.5)


@pytest.mark.parametrize(
    ("target", "batch_size", "cause"),
    [
        (STREAM, 4, "must exceed the dimension"),
        (regression(ridge=0), 2, "2 rows cannot fix 3 coordinates"),
        (mb.LeastSquares(np.ones((9, 2)), np.arange(9)), 5, "dependent"),
        (mb.LeastSquares([[0], [0], [1]], [1, 2, 3]), 2, "only zeros in column 0"),
        (mb.Logistic([[-1], [2], [3]], [0, 1, 1]), 3, "separable"),
        (regression(200, ridge=0, kind=mb.Logistic), 100, "a batch of 100 can be separable"),
    ],
)
def test_an_improper_target_is_refused(target, batch_size, cause):
    with pytest.raises(ValueError, match=f"improper.*{cause}"):
        mb.sample(target, SAMPLERS[0], 10, batch_size=batch_size)


@pytest.mark.parametrize(
    ("target", "sampler", "batch_size"),
    [
        (STREAM, SAMPLERS[0], 5),
        (regression(ridge=0), SAMPLERS[0], 3),
        (regression(kind=mb.Logistic), SAMPLERS[0], 1),
        (regression(200, ridge=0, kind=mb.Logistic), SAMPLERS[0], 200),
        (regression(200, ridge=0, kind=mb.Logistic), SAMPLERS[2], 1),
    ],
)
def test_a_proper_target_next_to_an_improper_one_runs(target, sampler, batch_size):
    assert np.isfinite(mb.sample(target, sampler, 10, batch_size=batch_size, seed=0).draws).all()


@pytest.mark.parametrize(
    ("sampler", "closer"),
    [
        (mb.SGLD(0.4, effective_size=8), mb.SGLD(0.04, effective_size=8)),
        (mb.MHBT(1, effective_size=8), mb.MHBT(4, effective_size=0.5)),
    ],
    ids=repr,
)
def test_a_law_wider_than_the_tempered_posterior_is_flagged(sampler, closer):
    points = mb.LeastSquares(np.ones((200, 1)), np.random.default_rng(0).standard_normal(200))

    def width(sampler):
        chains = mb.sample(points, sampler, 200_000, batch_size=10, burn_in=1000, seed=0)
        return chains.draws.var() * sampler.effective_size

    with pytest.warns(hl.ValidityWarning, match="not the tempered posterior") as caught:
        measured = width(sampler)
    stated = float(re.search(r"about ([\d.]+) times", str(caught[0].message))[1])
    assert measured > 1.3
    assert stated == pytest.approx(measured, rel=0.15)
    with warnings.catch_warnings(action="error"):
        assert width(closer) == pytest.approx(1, abs=0.1)
