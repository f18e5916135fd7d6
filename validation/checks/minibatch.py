"""Long runs of the finite-sum optimisers and samplers, against exact values."""

import itertools
import warnings
from collections.abc import Iterator

import numpy as np

from figures.minibatch_balancing import TIMINGS, logistic_regression, network
from highline import ValidityWarning
from highline import minibatch as mb
from validation.checks.harness import Check

# Sampling error is allowed this many standard errors.
SIGMAS = 4
CHAINS = 16


def sample(*arguments, **settings):
    """These chains are held to their exact law, which is known not to be the tempered one."""
    with warnings.catch_warnings(action="ignore", category=ValidityWarning):
        return mb.sample(*arguments, **settings)


def within_error(name, values, expected):
    """A check on the mean of independent `values`."""
    error = np.std(values, ddof=1) / np.sqrt(len(values))
    return Check(name, float(np.mean(values)), expected, SIGMAS * float(error), relative=False)


def stationary_errors() -> Iterator[Check]:
    curvatures, minima, h = np.array([1.0, 2, 3, 4]), np.array([4, 0, 2, 0]), 0.01
    objective = mb.LeastSquares(np.sqrt(curvatures)[:, None], np.sqrt(curvatures) * minima)
    # `predict` and the runs share the definition of a step, so only a closed form can test that.
    kicks = h * curvatures * (minima - np.average(minima, weights=curvatures))
    closed = np.mean(kicks**2) / (1 - np.mean((1 - h * curvatures) ** 2))
    found = mb.predict(objective, mb.SGD(h), 0, batch_size=1, order="replacement").stationary
    yield Check("SGD, replacement: stationary error against its closed form", found, closed, 1e-10)
    for method, order in itertools.product(
        (mb.SGD(h), mb.HeavyBall(h)), ("replacement", "reshuffled", "symmetric")
    ):
        settings = {"batch_size": 1, "order": order}
        runs = mb.optimise(objective, method, [800], runs=20_000, seed=0, **settings)
        exact = mb.predict(objective, method, 0, **settings).stationary
        name = f"{type(method).__name__}, {order}: stationary error of 20,000 runs"
        yield Check(name, float(runs.squared_distance.mean()), exact, 0.03)


def laws() -> Iterator[Check]:
    target = mb.LeastSquares(np.ones((6, 1)), [-2, -1, 0, 0.5, 1, 4])
    stream = mb.GaussianStream([0.25, 0.25, 1.75, 1.75], np.full(4, 0.5), noise_std=0.5)
    settings = {"burn_in": 2000, "runs": CHAINS, "seed": 0}
    for sampler in (mb.MHBT(1, effective_size=2), mb.RSGLD(0.5, spread=0.5, effective_size=2)):
        theta = sample(target, sampler, 200_000, batch_size=2, thin=10, **settings).draws
        name = f"{type(sampler).__name__} on six points, {CHAINS} chains of 2e6 steps"
        yield within_error(f"{name}: mean", theta.mean(axis=(1, 2)), -0.089982)
        variances = ((theta + 0.089982) ** 2).mean(axis=(1, 2))
        yield within_error(f"{name}: variance", variances, 1.199228)
    for sampler in (mb.MHBT(0.2, effective_size=10), mb.RSGLD(0.2, spread=0.2, effective_size=10)):
        theta = sample(stream, sampler, 10_000, batch_size=40, thin=10, **settings).draws
        risks = (0.5**2 + (theta - stream.x_star) ** 2 @ stream.covariance) / 2
        name = f"{type(sampler).__name__} on a stream, {CHAINS} chains of 1e5 steps: mean risk"
        yield within_error(name, risks.mean(axis=1), 0.375)


def balancing() -> Iterator[Check]:
    """The worst ‖∇F‖² of the three timings, as a share of plain SGD's at the same step."""
    net, x0 = network()
    for name, objective, step, epochs, settings, bound in (
        ("logistic, d = 500", logistic_regression(), 0.03, 100, {"batch_size": 20}, 1e-20),
        ("tanh network", net, 0.2, 800, {"batch_size": 40, "x0": x0}, 1e-6),
    ):
        for order in ("cyclic", "replacement", "reshuffled", "symmetric"):
            # On the network, a fixed order is stable only at a smaller step.
            slower = 2 if objective is net and order == "cyclic" else 1
            h = step / slower
            plain, *balanced = (
                mb.optimise(
                    objective, method, [epochs * slower], order=order, seed=0, **settings
                ).squared_gradient.item()
                for method in (mb.SGD(h), *(mb.Balanced(h, timing) for timing in TIMINGS))
            )
            title = f"{name}, {order}: squared gradient, balanced over plain"
            yield Check(title, max(balanced) / plain, 0.0, bound, relative=False)


def run() -> Iterator[Check]:
    yield from stationary_errors()
    yield from laws()
    yield from balancing()


def quick() -> Iterator[Check]:
    return itertools.islice(stationary_errors(), 4)
