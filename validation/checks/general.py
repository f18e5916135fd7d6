"""Every pair of loss and rule against real runs, and how closely the BCOS heuristic holds."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

import highline as hl
from validation.checks.harness import Check, mean_of_runs

SPECTRUM = hl.Eigenvalues([1.5, 0.5])
TIMES = [0.25, 1.0, 2.0, 4.0, 8.0]
# The limit leaves out terms of relative size 1/d. For K = I and γ = 1, their factor is 1.5·t.
BIAS_TIMES_D = 12
LOSSES = hl.LeastSquares(), hl.Logistic(), hl.Logistic("hard"), hl.PhaseRetrieval()
RULES = (
    hl.Constant(0.1),
    hl.Schedule(lambda t: 0.1 / (1 + t / 4)),
    hl.Scaled(hl.AdaGradNorm(0.2), lambda t: min(t / 2, 1.0), breaks=[2]),
    hl.AdaGradNorm(0.2),
    hl.RMSpropNorm(0.1, forgetting_rate=0.2),
    hl.Polyak(),
    hl.LineSearch(),
    hl.DoG(0.1),
    hl.DAdaptation(0.1),
)
# Problem S: half the eigenvalues are 0.25 and half 1.75, X* has norm 1, X₀ = 0 and ω = 0.5.
PROBLEM_S = hl.Problem(hl.Eigenvalues([0.25, 1.75]), noise_std=0.5)
HEURISTIC = 0.03


def coordinatewise_rules(beta=0.9, weight_decay=0.0):
    """Each mode, at a rate that gives about the same curve."""
    yield hl.BCOS(0.4, "conceptual", beta, weight_decay)
    yield hl.BCOS(0.4, "g", beta, weight_decay)
    for mode in "m", "c", "c-simple":
        yield hl.BCOS(round(math.sqrt((1 - beta) / 10), 2), mode, beta, weight_decay)
    if not weight_decay:
        yield hl.SignSGD(0.4)


def both(problem, rule, d, runs, times=TIMES):
    simulation = hl.simulate(problem, rule, times, d=d, runs=runs, seed=0)
    return hl.predict(simulation.problem, rule, times, method="eigen"), simulation


def pairs() -> Iterator[Check]:
    cases = [*itertools.product(LOSSES, RULES), (LOSSES[0], hl.Implicit(4.0))]
    for (loss, rule), noise in itertools.product(cases, (0.0, 0.5)):
        problem = hl.Problem(SPECTRUM, loss, overlap=0.5, init_norm=0.5, noise_std=noise)
        # A logistic average at every step makes these two rules dearer.
        dear = isinstance(loss, hl.Logistic) and isinstance(rule, hl.Polyak | hl.LineSearch)
        d = 500 if dear else 8000
        curve, runs = both(problem, rule, d, 20)
        measured, expected = (np.hstack([c.excess_risk, c.learning_rate]) for c in (runs, curve))
        title = f"{loss}, {rule}, ω = {noise}: the excess risk and the rate of 20 runs at d = {d}"
        yield mean_of_runs(title, measured, expected, BIAS_TIMES_D / d)


def heuristic() -> Iterator[Check]:
    """The largest relative gap between the predicted risk and the mean of the runs."""
    start = {"overlap": 0.5, "init_norm": 0.5, "noise_std": 0.5}
    for name, problem, d, runs, settings in (
        ("problem S", PROBLEM_S, 400, 100, {}),
        ("problem S", PROBLEM_S, 400, 100, {"weight_decay": 0.5}),
        ("problem S", PROBLEM_S, 400, 100, {"beta": 0.5}),
        ("two eigenvalues", hl.Problem(SPECTRUM, **start), 800, 20, {}),
        ("a power law", hl.Problem(hl.PowerLaw(0.2), delta=0.3, noise_std=0.5), 800, 20, {}),
    ):
        for rule in coordinatewise_rules(**settings):
            curve, simulation = both(problem, rule, d, runs)
            gap = np.abs(simulation.risk.mean(axis=0) / curve.risk - 1).max()
            title = f"{rule} on {name}, d = {d}, {runs} runs: largest gap in the risk"
            yield Check(title, gap, 0.0, HEURISTIC, relative=False)


def run() -> Iterator[Check]:
    yield from pairs()
    yield from heuristic()


def quick() -> Iterator[Check]:
    return itertools.islice(pairs(), 12)
