"""What a simulation works out once, before its runs: their layout, their loss and their cost."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from highline import limits
from highline.arrays import Floats, Integers
from highline.errors import ValidityWarning, warn
from highline.losses.compiled import CompiledLoss
from highline.losses.preparation import (
    State,
    evaluate_averages,
    prepare_loss,
    warn_about_start,
)
from highline.problem.data import Data
from highline.problem.finite import Finite
from highline.problem.problem import Problem
from highline.problem.random_features import RandomFeatures
from highline.rules.base import Rule
from highline.rules.compiled import compile_rule
from highline.simulator.layout import Layout, coordinate_layout, eigenbasis_layout, reduced_layout
from highline.simulator.observation import CROSS, VARIANCE
from highline.simulator.runs import Outcome, Plan, factors_between, needs_of
from highline.updates.bcos import coordinate_update

# The accuracy that a loss's Gaussian averages aim for, and the least that goes without a warning.
AVERAGES_TOLERANCE, AVERAGES_WARNING = 1e-5, 1e-3
# Rough costs in seconds, to refuse hopeless work and to size the first slice.
STEP_COST, COORDINATE_COST, SCHEDULE_COST, RUN_COST = 6e-8, 2e-9, 6e-7, 2e-4
DRAW_COST, PRODUCT_COST = 2e-8, 1e-10  # for each entry of W, and each product in WᵀCW
LONGEST_KEPT_SCHEDULE = 2**21


def make_plan(
    problem: Problem,
    rule: Rule,
    statistics: Mapping[str, Callable[[Any], Any]],
    steps: Integers,
    horizon: float,
    runs: int,
    seed: int,
) -> Plan:
    instance, update = problem.spectrum, coordinate_update(rule, problem._is_diagonal())
    assert isinstance(instance, Finite | RandomFeatures)
    compile_rule(rule)  # A fault in the rule is best reported before any work starts.
    d, count = instance.dimension, int(steps[-1]) + 1
    layout = features = rows = None
    if isinstance(instance, RandomFeatures):
        features = instance
        loss, _ = prepare_loss(problem.loss, 0.0, problem.noise_std**2, [], 0.0)
        v = len(instance.covariance)
        coordinates, setup = d, v * d * (DRAW_COST + PRODUCT_COST * min(d, v))
    else:
        if isinstance(instance, Data):
            layout, rows = _whitened(instance, statistics)
        else:
            layout = (coordinate_layout if update else reduced_layout)(instance, statistics)
        loss, _ = _prepared_loss(problem, layout, [])
        warn_about_start(problem.loss, loss, _start(layout), d)
        coordinates = len(layout.values) * (3 if update else 1) + 3 * len(layout.degrees)
        setup = 0.0

    cost = STEP_COST + COORDINATE_COST * coordinates
    if layout and needs_of(rule).averages and not loss.least_squares:
        cost += _cost_of_averages(loss, _start(layout))
    scheduled = rule._is_scheduled()
    kept = scheduled and count <= LONGEST_KEPT_SCHEDULE
    cost += SCHEDULE_COST * (scheduled and not kept)
    work = f"{runs} run{'s' * (runs > 1)} of {horizon * d:.3g} steps at d = {d}"
    limits.require_time(runs * (RUN_COST + setup + max(horizon * d, 1) * cost), work)
    schedule = factors_between(rule, 0, count, d, horizon) if kept else None
    return Plan(
        layout=layout,
        features=features,
        rows=rows,
        rule=rule,
        update=update,
        loss=problem.loss,
        prepared_loss=loss,
        statistics=statistics,
        steps=steps,
        horizon=horizon,
        schedule=schedule,
        seconds_per_step=cost,
        seed=seed,
    )


def with_finer_averages(plan: Plan, problem: Problem, outcome: Outcome) -> Plan | None:
    """A new plan, if the grid of a user's loss, chosen at the start, fails where a run went."""
    visited = outcome.table[np.isfinite(outcome.table[:, VARIANCE])]
    if plan.layout is None or plan.prepared_loss.least_squares or not len(visited):
        return None
    extremes = visited[visited[:, VARIANCE].argmax()], visited[-1]
    states = [(float(row[VARIANCE]), float(row[CROSS])) for row in extremes]
    loss, error = _prepared_loss(problem, plan.layout, states)
    if not error <= AVERAGES_WARNING:
        warn(
            f"the risks of {problem.loss!r} could be averaged only to {error:.1g}", ValidityWarning
        )
    same = np.array_equal(loss.grid, plan.prepared_loss.grid)
    return None if same else plan._replace(prepared_loss=loss)


def _whitened(
    data: Data, statistics: Mapping[str, Callable[[Any], Any]]
) -> tuple[Layout, tuple[Floats, Floats]]:
    """The rows in the eigenbasis of K, where population quantities cost O(d) and not O(d²)."""
    problem, basis, residuals = data._fit
    layout = eigenbasis_layout(problem, statistics)
    return layout, (data.features @ (basis / np.sqrt(layout.values)), residuals.copy())


def _start(layout: Layout) -> State:
    return float(layout.start @ layout.start), float(layout.start @ layout.star)


def _prepared_loss(
    problem: Problem, layout: Layout, later: list[State]
) -> tuple[CompiledLoss, float]:
    b22, states = float(layout.star @ layout.star), [_start(layout), *later]
    return prepare_loss(problem.loss, b22, problem.noise_std**2, states, AVERAGES_TOLERANCE)


def _cost_of_averages(loss: CompiledLoss, state: State) -> float:
    times = []
    for _ in range(3):
        started = time.perf_counter()
        evaluate_averages(loss, *state)
        times.append(time.perf_counter() - started)
    return min(times)
