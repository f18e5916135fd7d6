"""Runs of every loss and rule: step for step against NumPy, and in the mean against `predict`."""

import itertools
import math

import numpy as np
import pytest
from general_twins import LOSSES, RULES
from numpy.testing import assert_allclose
from scipy.special import expit, ndtr

import highline as hl
from highline.jit.decorators import kernel
from highline.numerics.normals import make_stream, take
from validation.checks import general as checks
from validation.references import general as twin

# Ascending eigenvalues and a positive X* make the simulator's coordinates these very ones.
D, STEPS, NOISE, SEED = 12, 30, 0.3, 4
VALUES, STAR = np.linspace(0.3, 1.5, D), np.linspace(0.1, 0.3, D)
START = 0.8 * STAR + 0.1 * np.cos(np.arange(D))
TIMES = np.arange(STEPS + 1) / D

SLOPES = {
    "least squares": lambda x, y, noise, u: x - y - noise,
    "soft": lambda x, y, noise, u: expit(x) - expit(y + noise),
    "hard": lambda x, y, noise, u: expit(x) - (u < expit(y + noise)),
    "phase retrieval": lambda x, y, noise, u: (x * x - y * y - noise) * x,
    "huber": lambda x, y, noise, u: np.clip(x - y - noise, -0.4, 0.4),
    "quartic": lambda x, y, noise, u: (x - y - noise) ** 3,
}


@kernel
def _fill(stream, rows):
    for row in rows:
        at = take(stream, len(row))
        for j in range(len(row)):
            row[j] = stream.normals[at + j]


def samples():
    """The a, ε and uniform number of each step of the first run."""
    rows = np.empty((STEPS + 1, D + 2))
    _fill(make_stream(np.random.SeedSequence(SEED, spawn_key=(0, 0)), D + 2), rows)
    return zip(np.sqrt(VALUES) * rows[:, :D], NOISE * rows[:, D], ndtr(rows[:, D + 1]), strict=True)


def simulated(loss, rule, start=START):
    problem = hl.Problem.from_arrays(VALUES, STAR, start, loss=loss, noise_std=NOISE)
    return hl.simulate(problem, rule, TIMES, seed=SEED, statistics={"q": np.cos})


def naive_sgd(loss, rule, start=START):
    """The state at each step. ∫G grows before the rate is computed, and ∫γ²G after."""
    x, total, steps, peak, states = start, rule.b**2, 0.0, rule.radius, []
    for t, (a, noise, uniform) in zip(TIMES, samples(), strict=True):
        travel = ((x - start) ** 2).sum()
        s = twin.observe(LOSSES[loss][1], NOISE**2, VALUES, x * x, x * STAR, STAR**2, travel)
        s.mean, s.mean_square, s.sample = VALUES.mean(), (VALUES**2).mean(), a @ a / D
        s.total, s.steps = total, steps
        s.peak = peak = max(peak, rule.watch(s)) if rule.watch else 0.0
        s.rate = rule.factor(t) * rule.rate(s)
        states.append(s)

        gradient = SLOPES[loss](a @ x, a @ STAR, noise, uniform) * a
        s.total = total = total + (gradient @ gradient / D - rule.forgetting * total) / D
        applied = rule.factor(t) * rule.rate(s)
        steps += applied**2 * (gradient @ gradient) / D**2
        x = x - applied / D * gradient
    return states


def assert_same_run(run, states, rtol):
    errors = np.array([s.errors for s in states])
    assert_allclose(run.risk[0], [s.risk for s in states], rtol=rtol)
    assert_allclose(run.learning_rate[0], [s.rate for s in states], rtol=rtol)
    assert_allclose(run.covariance[0], [s.covariance for s in states], rtol=rtol)
    assert_allclose(run.squared_distance[0], errors.sum(axis=1), rtol=rtol)
    assert_allclose(run.statistics["q"][0], errors @ np.cos(VALUES), rtol=rtol)


@pytest.mark.parametrize(("loss", "rule"), list(itertools.product(LOSSES, RULES)))
def test_every_pair_step_for_step(loss, rule):
    run = simulated(LOSSES[loss][0], RULES[rule][0])
    assert_same_run(run, naive_sgd(loss, RULES[rule][1]), 1e-7)


@pytest.mark.parametrize(
    ("rule", "reference"),
    [
        (hl.DoG(1e-3, 0.1), twin.dog(1e-3, 0.1)),
        (hl.DAdaptation(1e-3, 0.1), twin.d_adaptation(1e-3, 0.1)),
    ],
)
def test_a_running_maximum_that_rises(rule, reference):
    states = naive_sgd("least squares", reference, -5 * START)
    assert len({s.peak for s in states}) >= 3
    assert_same_run(simulated(hl.LeastSquares(), rule, -5 * START), states, 1e-7)


def test_an_implicit_step_solves_backward_euler():
    x, distances = START, []
    for a, noise, _ in samples():
        distances.append(((x - STAR) ** 2).sum())
        x = np.linalg.solve(np.eye(D) + 4 / D * np.outer(a, a), x + 4 / D * a * (a @ STAR + noise))
    run = simulated(hl.LeastSquares(), hl.Implicit(4))
    assert_allclose(run.squared_distance[0], distances, rtol=1e-7)


@pytest.mark.parametrize("mode", ["conceptual", "g", "m", "c", "c-simple"])
def test_bcos_step_for_step(mode):
    x, beta, m, distances = START, 0.8, None, []
    for a, noise, _ in samples():
        error = x - STAR
        distances.append(error @ error)
        g = (a @ error - noise) * a
        if m is None:
            m, v = g, g**2
        old, m = m, beta * m + (1 - beta) * g
        v = {
            "conceptual": (VALUES @ error**2 + NOISE**2) * VALUES + 2 * (VALUES * error) ** 2,
            "g": beta * v + (1 - beta) * g**2,
            "m": beta * v + (1 - beta) * m**2,
            "c": (beta * old) ** 2 + 2 * beta * (1 - beta) * old * m + ((1 - beta) * g) ** 2,
            "c-simple": beta * (2 - beta) * old**2 + ((1 - beta) * g) ** 2,
        }[mode]
        u = g if mode in ("conceptual", "g") else m
        x = (1 - 0.3 / D * 0.5) * x - 0.3 / D * u / (np.sqrt(v) + 1e-6)
    run = simulated(hl.LeastSquares(), hl.BCOS(0.3, mode, beta, weight_decay=0.5))
    assert_allclose(run.squared_distance[0], distances, rtol=1e-7)


def test_a_drift_may_read_the_peak_from_the_first_step():
    class Chasing(hl.Rule):
        def start(self):
            return {"level": 1.0}

        def watch(self, now, memory):
            return now.risk

        def drift(self, now, memory, rate, change):
            change.level = now.peak - memory.level

        def rate(self, now, memory):
            return math.sqrt(memory.level)

    problem = hl.Problem(checks.SPECTRUM, noise_std=0.5)
    assert hl.compare(*checks.both(problem, Chasing(), 2000, 10)).agrees


# The validation report has every pair. Here each loss and each rule appears at least once.
@pytest.mark.parametrize(("loss", "rule"), list(zip(itertools.cycle(LOSSES), RULES)))
def test_runs_follow_the_prediction(loss, rule):
    problem = hl.Problem(
        checks.SPECTRUM, LOSSES[loss][0], overlap=0.5, init_norm=0.5, noise_std=0.3
    )
    comparison = hl.compare(*checks.both(problem, RULES[rule][0], 4000, 10, [0, 1, 3]))
    assert comparison.agrees
    runs, curve = comparison.simulation, comparison.prediction
    error = runs.covariance.std(axis=0, ddof=1) / math.sqrt(10)
    assert np.all(np.abs(runs.covariance.mean(axis=0) - curve.covariance) <= 5 * error + 1e-3)


def test_a_noiseless_logistic_run_keeps_its_rate_past_underflow():
    problem = hl.Problem(hl.Isotropic(), hl.Logistic())
    run = hl.simulate(problem, hl.Polyak(), [20, 1500], d=8, seed=0)
    assert run.excess_risk[0, 0] > 0 == run.excess_risk[0, 1]
    # Polyak's rate lies between those for an error across X* and along it.
    assert 4.5 < run.learning_rate[0, 1] < 6.5
