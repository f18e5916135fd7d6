"""Batches, momentum, weight decay and averaging, against the mean of real runs."""

import itertools
from collections.abc import Iterator

import numpy as np

import highline as hl
from validation.checks.harness import Check, equations, worst_point

SPECTRUM = hl.Eigenvalues([0.1, 0.5, 1, 2.4])
STANDARD_ERRORS = 4.5
# The limit leaves out terms of relative size 1/d, and this bounds their factor.
BIAS_TIMES_D = 30
# Each takes a rule, and the unit of its rates of forgetting.
METHODS = {
    "SGD": lambda rule, unit: rule,
    "heavy ball": lambda rule, unit: hl.Momentum(rule, 0.5 * unit),
    "Nesterov": lambda rule, unit: hl.Momentum(rule, 0.5 * unit, nesterov=True),
    "coupled decay": lambda rule, unit: hl.WeightDecay(hl.Momentum(rule, unit), 0.3),
    "decoupled decay": lambda rule, unit: hl.WeightDecay(
        hl.Momentum(rule, unit), 0.3, decoupled=True
    ),
    "DANA": lambda rule, unit: hl.DANA(rule, 0.3 * unit, tau=1 / unit),
    "uniform average": lambda rule, unit: hl.Averaged(rule),
    "moving average": lambda rule, unit: hl.Averaged(rule, forgetting_rate=0.5 * unit),
    "Schedule-Free": lambda rule, unit: hl.ScheduleFree(rule),
}
CASES = (
    (hl.LeastSquares(), hl.AdaGradNorm(), 1),
    (hl.LeastSquares(), hl.Scaled(hl.RMSpropNorm(0.3), hl.Cosine(10, warmup=1)), 4),
    (hl.LeastSquares(), hl.LineSearch(), 1),
    (hl.LeastSquares(), hl.DoG(0.1), 1),
    (hl.Logistic(), hl.AdaGradNorm(), 1),
    (hl.PhaseRetrieval(), hl.Constant(0.05), 2),
)


def against_runs(name: str, curve: hl.Prediction, runs: hl.Simulation, bias: float) -> Check:
    mean = runs.risk.mean(axis=0)
    error = runs.risk.std(axis=0, ddof=1) / np.sqrt(runs.runs) / mean
    return worst_point(name, mean, curve.risk, STANDARD_ERRORS * error + bias)


def real_steps() -> Iterator[Check]:
    """The map of real steps is the exact expectation, however large a step is."""
    problem = hl.Problem(SPECTRUM, noise_std=0.5).at_dimension(100)
    options = {"iterations": [1, 4, 16, 64, 256], "batch_size": 25}
    for name, wrap in METHODS.items():
        rule = wrap(hl.Constant(12), 25)
        runs = hl.simulate(problem, rule, **options, runs=2000, seed=0)
        title = f"{name}, batches of 25 at d = 100: the mean risk of 2000 runs"
        yield against_runs(title, hl.predict(problem, rule, **options), runs, 0.0)


def limits() -> Iterator[Check]:
    d, times = 4000, [0.5, 2, 4, 8]
    for (name, wrap), (loss, core, batch) in itertools.product(METHODS.items(), CASES):
        law = hl.Problem(SPECTRUM, loss, overlap=0.3, init_norm=0.3, noise_std=0.5)
        rule = wrap(core, 1)
        runs = hl.simulate(law, rule, times, d=d, batch_size=batch, runs=40, seed=0)
        curve = hl.predict(runs.problem, rule, times, batch_size=batch, method="eigen", rtol=1e-5)
        title = f"{name}, {type(core._core()).__name__}, {loss}, B = {batch}: 40 runs at d = {d}"
        yield against_runs(title, curve, runs, BIAS_TIMES_D / d)


def random_features() -> Iterator[Check]:
    """Each run draws its own features, whose effect on the mean is a few percent at d = 200."""
    d, options = 200, {"iterations": [10, 100, 1000], "batch_size": 32}
    powers = {"eigenvalue_exponent": 1.4, "target_exponent": 1.2}
    problem = hl.Problem.scaling_law(d, **powers, latent_dimension=4 * d)
    dana = hl.DANA(hl.Constant(0.3 * d), d / 4, theta=8, tau=8 / d, decay=1 / 1.4)
    for name, rule in ("heavy ball", hl.optim.SGD(0.1, 0.7)), ("DANA", dana):
        runs = hl.simulate(problem, rule, **options, runs=100, seed=0)
        curve = equations(problem, rule, **options, rtol=1e-4)
        yield against_runs(f"{name} on {d} random features: 100 runs", curve, runs, 0.025)


def run() -> Iterator[Check]:
    yield from real_steps()
    yield from limits()
    yield from random_features()


def quick() -> Iterator[Check]:
    return real_steps()
