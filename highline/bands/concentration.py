"""Measuring how fast runs concentrate on their prediction."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.bands.compare import compare, curve_to_test
from highline.bands.explanations import divergence_of
from highline.bands.outcomes import LEAST_RUNS
from highline.base import checks
from highline.base.errors import ValidityWarning, warn
from highline.problem.problem import Problem
from highline.results.comparison import Concentration
from highline.simulator.simulate import simulate
from highline.training import checked_training


def concentration(
    problem: Problem,
    rule: Rule,
    t: ArrayLike,
    *,
    d: ArrayLike,
    batch_size: int = 1,
    runs: int = 30,
    seed: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Concentration:
    """Simulate a law at several dimensions, and fit the power of d at which runs concentrate.

    Args:
        problem: A law. Each dimension is held against its own finite problem's equations.
        rule: The learning-rate rule.
        t: A horizon, or a sequence of times.
        d: At least two different dimensions.
        batch_size: How many samples each step averages.
        runs: How many runs at each, at least 5.
        seed: As for `simulate`.
        executor: As for `simulate`.
        progress: As for `simulate`.
    """
    checks.instance("problem", problem, Problem, "Problem(PowerLaw(0.2))")
    sizes = np.array([checks.integer("d", size) for size in checks.array("d", d, ndim=(0, 1)).flat])
    if len(np.unique(sizes)) < 2:
        raise ValueError(f"d must hold at least two different dimensions, but got {d!r}")
    runs, seed = checks.integer("runs", runs, at_least=LEAST_RUNS), checks.seed(seed)
    problems = [problem.at_dimension(size) for size in sizes]
    seeds = np.random.SeedSequence(seed).generate_state(len(sizes), np.uint64).tolist()

    found, batch_size = {}, checks.integer("batch_size", batch_size)
    shared: dict[str, Any] = {"batch_size": batch_size, "progress": progress}
    # The largest first, so that work which cannot finish is refused before any is done.
    for k in np.argsort(-sizes):
        curve = curve_to_test(checked_training(problems[k], rule, t, None, batch_size), rule)
        done = simulate(problems[k], rule, t, runs=runs, seed=seeds[k], executor=executor, **shared)
        found[k] = compare(curve, done)
    comparisons = tuple(found[k] for k in sorted(found))

    with np.errstate(invalid="ignore", over="ignore"):
        # A schedule that counts steps gives each d a grid of its own.
        gaps = [np.abs(c.simulation.risk - c.prediction.risk).max(axis=1) for c in comparisons]
        largest = np.where(np.isnan(gaps), np.inf, gaps)
        deviation, error = largest.mean(axis=1), largest.std(axis=1, ddof=1) / math.sqrt(runs)
    diverges = np.isinf(deviation).any() or any(divergence_of(c.simulation) for c in comparisons)
    exponent = math.nan
    if not diverges and np.all(deviation > 1e-14 * comparisons[0].prediction.risk.min()):
        exponent = float(np.polyfit(np.log(sizes), np.log(deviation), 1)[0])
    else:
        warn("the runs diverge, or do not vary at all, so the exponent is NaN", ValidityWarning)
    error = np.where(np.isnan(error), np.inf, error)
    return Concentration(sizes, deviation, error, exponent, comparisons, seed)
