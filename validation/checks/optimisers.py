"""Adam's relatives and the rates that depend on the batch, against real runs at d = 1000.

Their equations are checked, not proved. These rows measure the gap that they leave.
"""

import dataclasses
import itertools
import math
from collections.abc import Iterator

import numpy as np

import highline as hl
from validation.checks.general import PROBLEM_S
from validation.checks.harness import Check, equations, worst_point

D, ALLOWED = 1000, 0.03
# Runs are added until the standard error of their mean is this small, at every time.
STANDARD_ERROR, FIRST_RUNS, MOST_RUNS = 0.005, 20, 1500
TIMES = np.array([0.25, 0.5, 1, 2, 4])


def dense_problem() -> hl.Problem:
    """Neighbouring features are correlated, and their variances span a factor of 10."""
    generator, index = np.random.default_rng(0), np.arange(D)
    scales = np.geomspace(0.25, 2.5, D) ** 0.5
    covariance = 0.5 ** np.abs(index - index[:, None]) * np.outer(scales, scales)
    return hl.Problem.from_arrays(covariance, generator.standard_normal(D) / D**0.5, noise_std=0.5)


def sampled_rules(batch_size):
    """Each takes steps of about one size, at any batch size."""
    root = math.sqrt(batch_size)
    yield hl.Clipped(hl.Constant(root), 0.5 / root)
    yield hl.Normalised(0.5)
    yield hl.StochasticPolyak(root)
    yield hl.Armijo(3 * batch_size, c=1 - 0.5 / root)


def coordinatewise_rules():
    yield hl.Adam(gamma=0.4)
    yield hl.Adam(gamma=0.4, betas=(0.9, 0.99), weight_decay=0.2)
    yield hl.RMSprop(gamma=0.4)
    yield hl.AdaGrad(gamma=0.5, b=0.3)


def against_runs(name, problem, rule, batch_size, times=TIMES) -> Check:
    curve = equations(problem, rule, times, batch_size=batch_size, rtol=1e-5)

    def runs(count, seed):
        sample = hl.simulate(problem, rule, times, batch_size=batch_size, runs=count, seed=seed)
        return sample.excess_risk

    risks = runs(FIRST_RUNS, 0)
    needed = math.ceil(((risks.std(0, ddof=1) / risks.mean(0)).max() / STANDARD_ERROR) ** 2)
    if needed > FIRST_RUNS:
        risks = np.vstack([risks, runs(min(needed, MOST_RUNS) - FIRST_RUNS, 1)])
    title = f"{rule} on {name}, B = {batch_size}, {len(risks)} runs: the excess risk"
    return worst_point(title, risks.mean(0), curve.excess_risk, ALLOWED)


def gaps() -> Iterator[Check]:
    plain, dense = PROBLEM_S.at_dimension(D), dense_problem()
    heavy = dataclasses.replace(plain, noise_dof=3)
    logistic = hl.Problem(PROBLEM_S.spectrum, hl.Logistic("hard"), signal_scale=2).at_dimension(D)
    for batch_size in 1, 32:
        clipped, normalised, _, _ = sampled = list(sampled_rules(batch_size))
        adam, *_ = coordinatewise = list(coordinatewise_rules())
        for rule in *sampled, *coordinatewise:
            yield against_runs("problem S", plain, rule, batch_size)
        scheduled = hl.Scaled(adam, hl.Cosine(4, warmup=0.4))
        yield against_runs("problem S", plain, scheduled, batch_size)
        for rule in clipped, normalised, hl.Clipped(adam, clipped.threshold):
            yield against_runs("Student-t(3) noise", heavy, rule, batch_size)
        for rule in clipped, normalised, hl.StochasticPolyak(1, 2 * batch_size**0.5), adam:
            yield against_runs("the logistic loss", logistic, rule, batch_size)
        yield against_runs("a dense K", dense, adam, batch_size, TIMES[:2])  # A step costs d².


def decaying(rule, power):
    return hl.Scaled(rule, lambda t: (1 + t) ** -power)


def exponents() -> Iterator[Check]:
    """The table of docs/adam.md, where the initial error's tail has the exponent κ = 2 − β − δ."""
    beta, kappa = 0.2, np.array([0.2, 0.3, 0.8, 1.5])
    adam, adagrad = hl.Adam(gamma=0.4, eps=0), hl.AdaGrad(gamma=0.5)
    cases = [
        ("Adam", adam, 0.0, 0 * kappa),
        ("AdaGrad", adagrad, 0.0, kappa),
        ("AdaGrad", adagrad, 1.0, np.minimum(kappa, 0.5)),
    ]
    for a in 0.5, 0.65:
        name, rule = f"Adam at the rate t^−{a}", decaying(adam, a)
        cases += [
            (name, rule, 0.0, 2 * np.where(kappa > a, a, kappa * (1 - a) / (1 - kappa))),
            (name, rule, 1.0, np.minimum(2 * kappa * (1 - a), a)),
        ]
    for name, rule, noise, expected in cases:
        diagram = hl.phase_diagram(rule, beta=[beta], delta=2 - beta - kappa, noise_std=noise)
        for k, found, theory in zip(kappa, diagram.excess_risk_exponent[0], expected, strict=True):
            title = f"{name}, κ = {k}, ω = {noise}: the risk's exponent at t = 1e12"
            yield Check(title, found, -theory, 0.01, relative=False)


def run() -> Iterator[Check]:
    yield from gaps()
    yield from exponents()


def quick() -> Iterator[Check]:
    return itertools.islice(gaps(), 2)
