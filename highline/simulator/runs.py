"""A batch of runs, as a task that any thread or process can carry out."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from highline.arrays import Floats, Integers
from highline.losses.base import Loss
from highline.losses.compiled import CompiledLoss
from highline.losses.preparation import for_this_thread, prepare_loss
from highline.numerics.memory import isolated
from highline.numerics.normals import make_stream
from highline.parallel import Report
from highline.problem.random_features import RandomFeatures
from highline.results.times import times_at
from highline.rules.base import Rule
from highline.rules.compiled import (
    CompiledRule,
    compile_rule,
    first_quantities,
    invalid_rate,
    quantities_read,
)
from highline.simulator import kernels, observation
from highline.simulator.layout import Layout, reduced_layout
from highline.simulator.observation import BAD_LOSS, BAD_RULE, CLOCK, RUNNING, Needs, Run
from highline.updates.bcos import OldUpdate as Update

# A kernel returns to Python this often, for progress and for Ctrl-C.
SLICE_SECONDS = 0.05
LONGEST_SLICE = 2**16

_AVERAGED = {
    "risk",
    "excess_risk",
    "squared_risk_gradient",
    "alignment",
    "curvature",
    "squared_slope",
}


class Plan(NamedTuple):
    """What all the runs of a simulation share."""

    layout: Layout | None  # `None` if each run draws its own problem from `features`
    features: RandomFeatures | None
    rows: tuple[Floats, Floats] | None  # whitened, and their labels' residuals
    rule: Rule
    update: Update | None
    loss: Loss
    prepared_loss: CompiledLoss
    statistics: Mapping[str, Callable[[Any], Any]]
    steps: Integers
    horizon: float
    schedule: Floats | None  # its value at every step, where those are few enough to keep
    seconds_per_step: float
    seed: int


class Outcome(NamedTuple):
    table: Floats
    diverged_at: float
    b22: float
    minimum: float


def needs_of(rule: Rule) -> Needs:
    reads = quantities_read(rule)
    distances = bool(reads & {"squared_distance", "squared_travel"})
    return Needs(bool(reads & _AVERAGED), "squared_risk_gradient" in reads, distances)


def factors_between(rule: Rule, first: int, end: int, d: int, horizon: float) -> Floats:
    if not rule._is_scheduled():
        return np.ones(end - first)
    return rule._factor(times_at(np.arange(first, end), d, horizon))


def run_batch(plan: Plan, numbers: range, report: Report) -> list[Outcome]:
    rule, needs = compile_rule(plan.rule), needs_of(plan.rule)
    loss = for_this_thread(plan.loss, plan.prepared_loss)
    return [
        _run_one(plan, number, rule, needs, loss, lambda share: report(share / len(numbers)))
        for number in numbers
    ]


def _run_one(
    plan: Plan, number: int, rule: CompiledRule, needs: Needs, loss: CompiledLoss, report: Report
) -> Outcome:
    seeds = [np.random.SeedSequence(plan.seed, spawn_key=(number, k)) for k in range(3)]
    layout = plan.layout
    if layout is None:
        assert plan.features is not None
        problem, unfit = plan.features._draw(np.random.default_rng(seeds[2]))
        layout = reduced_layout(problem, plan.statistics)
        b22 = float(layout.star @ layout.star)
        loss, _ = prepare_loss(plan.loss, b22, loss.noise_variance + unfit, [], 0.0)

    run = Run(
        layout,
        rule,
        loss._replace(scratch=isolated(loss.scratch)),
        needs,
        rescales=loss.exact_fit_curvature > 0,
        error=isolated(layout.start),
        now=isolated(first_quantities(layout.mean, layout.mean_square)),
        memory=isolated(rule.start),
        ahead=isolated(rule.start),
        change=isolated(rule.start),
        steps=plan.steps.copy(),
        table=np.full((len(plan.steps), observation.READOUTS + len(layout.readouts)), np.inf),
    )
    clocks = isolated(np.zeros(1, CLOCK))
    clock, advance = clocks[0], _kernel_for(plan, run, clocks, seeds)
    end, size = int(plan.steps[-1]) + 1, SLICE_SECONDS / plan.seconds_per_step
    while clock["status"] == RUNNING and (first := int(clock["step"])) < end:
        last = min(first + int(min(max(size, 1), LONGEST_SLICE)), end)
        started = time.perf_counter()
        if plan.schedule is None:
            advance(factors_between(plan.rule, first, last, layout.dimension, plan.horizon))
        else:
            advance(plan.schedule[first:last].copy())
        size = (last - first) * min(SLICE_SECONDS / (time.perf_counter() - started + 1e-9), 4)
        report((last - first) / end)

    t = int(clock["step"]) / layout.dimension
    if clock["status"] == BAD_RULE:
        raise invalid_rate(plan.rule, clock["rate"], run.now)
    if clock["status"] == BAD_LOSS:
        raise ValueError(
            f"the loss {plan.loss!r} gave NaN at t = {t:.6g}, from its derivative or from Gaussian "
            "averages that need too many nodes"
        )
    finished = clock["recorded"] == len(plan.steps)
    return Outcome(run.table, math.inf if finished else t, loss.b22, loss.minimum)


def _kernel_for(
    plan: Plan, run: Run, clocks: Any, seeds: list[np.random.SeedSequence]
) -> Callable[[Floats], None]:
    """A function that advances the run by a slice, given the schedule's values for it."""
    if plan.rows is not None:
        rows, noises = plan.rows
        generator = np.random.default_rng(seeds[0])

        def advance(factors: Floats) -> None:
            # Floats, unlike bounded integers, do not depend on how the steps are sliced.
            picks = (generator.random(len(factors)) * len(rows)).astype(np.int64)
            kernels.row_steps(run, clocks, factors, rows, noises, picks)

        return advance
    folded = len(run.layout.degrees)
    stream = make_stream(seeds[0], kernels.normals_per_step(len(run.error), folded))
    if plan.update is not None:
        moments = np.tile(np.sqrt(run.layout.values), (3, 1))
        extras: tuple[Any, ...] = stream, plan.update, moments
        chosen: Callable[..., None] = kernels.coordinatewise_steps
    else:
        extras, chosen = (
            (stream, make_stream(seeds[1], 3), isolated(np.zeros(folded))),
            kernels.gaussian_steps,
        )
    return lambda factors: chosen(run, clocks, factors, *extras)
