"""A share of the runs, as a task that any thread or process can carry out."""

import functools
import math
import time
from typing import Any, NamedTuple, cast

import numpy as np

from highline.algorithms.rules.compiled import CompiledRule, compile_rule, quantities_read
from highline.algorithms.rules.stepping import rule_failure, rule_state
from highline.algorithms.updates.base import Coordinates, factor_among
from highline.algorithms.updates.compiled import Chain, Factor, compile_chain, compile_factor
from highline.base.arrays import Floats
from highline.base.parallel import Report
from highline.models.batches import empty_samples
from highline.models.compiled import CompiledLoss
from highline.models.preparation import for_this_thread, prepare_loss
from highline.numerics.memory import isolated
from highline.problem.random_features import RandomFeatures
from highline.simulator import loop
from highline.simulator.gaussian import gaussian_sources
from highline.simulator.layout import Layout, folded_layout
from highline.simulator.observation import empty_record
from highline.simulator.planning import Plan, b22_of
from highline.simulator.rows import row_source
from highline.simulator.samplers import Seeds

# The loop returns to Python this often, for progress and for Ctrl-C.
SLICE_SECONDS = 0.05


class Outcome(NamedTuple):
    table: Floats
    diverged_at: float
    b22: float
    minimum: float
    test_risk: Floats


class _Code(NamedTuple):
    """What holds addresses, and so is valid in this process only."""

    rule: CompiledRule
    named: set[str]  # the quantities that the rule names
    loss: CompiledLoss
    chain: Chain
    factor: Factor | None


def run_share(plan: Plan, numbers: range, report: Report) -> list[Outcome]:
    example = Coordinates(np.zeros((1, 1)), *np.zeros((4, 1)))
    loss, update = for_this_thread(plan.loss, plan.prepared_loss), factor_among(plan.updates)
    code = _Code(
        compile_rule(plan.rule),
        quantities_read(plan.rule),
        loss,
        compile_chain(plan.updates, plan.stack, "_step", example),
        compile_factor(update, empty_samples(plan.loss, loss, plan.kept_samples))
        if update
        else None,
    )
    runner, outcomes = None, []
    for number in numbers:
        seeds = functools.partial(_seed, plan.seed, number)
        if not isinstance(plan.layout, Layout):
            runner = _Runner(plan, code, *_drawn_problem(plan, plan.layout, loss, seeds(2)))
        runner = runner or _Runner(plan, code, cast(Layout, plan.layout), loss)
        outcomes.append(runner.run(seeds, lambda share: report(share / len(numbers))))
    return outcomes


def _seed(seed: int, run: int, use: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(run, use))


class _Runner:
    """Takes one run after another on one problem. Setting up costs as much as a short run."""

    def __init__(self, plan: Plan, code: _Code, layout: Layout, loss: CompiledLoss) -> None:
        self._plan, self._layout, self._factor = plan, layout, code.factor
        self._loss, self._frame = (
            loss._replace(scratch=isolated(loss.scratch)),
            _frame(plan, layout, code.chain),
        )
        self._run, self._coordinates, self._updates = _first_state(plan, layout, loss, code.chain)
        self._rule = rule_state(code.rule, code.named, layout.mean, layout.mean_square)
        self._ring = min(plan.examiner.ring_size, len(plan.steps)) if plan.examiner else 0
        self._record = empty_record(plan.steps, layout, self._ring)
        self._slice = SLICE_SECONDS / plan.seconds_per_step
        self._timetable = functools.lru_cache(1)(plan.timetable.rows_between)
        if plan.table is None:
            samples = code.factor.samples.table if code.factor else np.zeros((0, 0))
            self._sources = gaussian_sources(layout, plan.batch_size, plan.tails, samples)
        else:
            starts = functools.lru_cache(1)(plan.batches.starts)
            self._sources = functools.partial(row_source, plan.table, starts, plan.shuffle)

        small = [self._run.clock, self._run.rescalings, self._rule.now, self._rule.memory]
        small += [self._loss.scratch, self._record.table]
        small += [self._frame.coordinates.vectors] if self._frame else []
        self._first_values = [(array, array.copy()) for array in small]

    def _restart(self) -> None:
        for array, first in self._first_values:
            array[...] = first
        vectors, direction, query, *_ = self._coordinates
        np.multiply(self._plan.stack.start[:, None], self._layout.start, out=vectors)
        direction[:], query[:] = 0.0, self._layout.start

    def run(self, seeds: Seeds, report: Report) -> Outcome:
        self._restart()
        plan, record, ring, source = self._plan, self._record, self._ring, self._sources(seeds)
        clock, end = self._run.clock[0], int(plan.steps[-1]) + 1
        test_risk, examined = np.full(len(plan.steps), np.inf), 0
        while clock["status"] == loop.RUNNING and (first := int(clock["step"])) < end:
            # A slice also ends where the ring of snapshots is full.
            stop = int(plan.steps[min(examined + ring, len(plan.steps)) - 1]) + 1 if ring else end
            count = min(int(min(max(self._slice, 1), plan.longest_slice)), stop - first)
            # Where all steps are alike, every slice can use the first one's tables.
            steps = (first, first + count) if plan.timetable or plan.shuffle else (0, count)
            self._take_steps(source(*steps), self._timetable(*steps))
            report(count / end)
            if plan.examiner and (clock["step"] == stop or clock["status"] != loop.RUNNING):
                fresh = slice(examined, examined := int(clock["recorded"]))
                snapshots = record.snapshots[: fresh.stop - fresh.start]
                test_risk[fresh] = plan.examiner.examine(snapshots, record.table[fresh])

        t = int(clock["step"]) / plan.dimension
        if clock["status"] == loop.BAD_RULE:
            raise rule_failure(plan.rule, self._rule, clock["rate"], t)
        if clock["status"] == loop.BAD_LOSS:
            raise ValueError(
                f"the loss {plan.loss!r} gave NaN at t = {t:.6g}, from its derivative or from "
                "Gaussian averages that need too many nodes"
            )
        diverged_at = math.inf if clock["recorded"] == len(plan.steps) else t
        b22 = plan.examiner.b22 if plan.examiner else self._loss.b22
        return Outcome(record.table.copy(), diverged_at, b22, self._loss.minimum, test_risk)

    def _take_steps(self, sampler: Any, timetable: Floats) -> None:
        started = time.perf_counter()
        loop.take_steps(
            self._run,
            self._coordinates,
            sampler,
            self._loss,
            self._rule,
            self._updates,
            self._factor,
            self._frame,
            self._record,
            timetable,
        )
        growth = SLICE_SECONDS / (time.perf_counter() - started + 1e-9)
        self._slice = timetable.shape[1] * min(growth, 4)


def _drawn_problem(
    plan: Plan, features: RandomFeatures, loss: CompiledLoss, seed: np.random.SeedSequence
) -> tuple[Layout, CompiledLoss]:
    problem, unfit = features._draw(np.random.default_rng(seed))
    layout = folded_layout(problem, plan.statistics, len(plan.stack.start), not plan.homogeneous)
    return layout, prepare_loss(plan.loss, b22_of(layout), loss.noise_variance + unfit, [], 0.0)[0]


def _frame(plan: Plan, layout: Layout, chain: Chain) -> loop.Frame | None:
    if (eigenvectors := plan.eigenvectors) is None:
        return None
    vectors = isolated(np.outer(plan.stack.start, layout.start @ eigenvectors))
    direction, diagonal = np.zeros(len(layout.start)), layout.values @ eigenvectors**2
    query = isolated(vectors[0].copy()) if plan.stack.query[1:].any() else vectors[0]
    own = Coordinates(vectors, isolated(direction), query, layout.star @ eigenvectors, diagonal)
    # An average comes last among the updates.
    first = len(chain.addresses) - bool(plan.stack.reported)
    averages = Chain(chain.addresses[first:], chain.first[first:], chain.settings[first:])
    return loop.Frame(eigenvectors, own, averages)


def _first_state(
    plan: Plan, layout: Layout, loss: CompiledLoss, chain: Chain
) -> tuple[loop.Run, Coordinates, loop.Updates | None]:
    stack, spaces = plan.stack, len(layout.degrees)
    vectors, mixes = isolated(np.outer(stack.start, layout.start)), stack.query[1:].any()
    coordinates = Coordinates(
        vectors,
        direction=isolated(np.zeros(len(layout.start))),
        query=isolated(layout.start) if mixes else vectors[0],
        star=layout.star,
        values=layout.values,
    )
    run = loop.Run(
        clock=isolated(np.zeros(1, loop.CLOCK)),
        dimension=float(layout.dimension),
        start=layout.start,
        spaces=spaces,
        reported=stack.reported,
        needs_averages=plan.needs_averages,
        may_rescale=plan.homogeneous and bool(loss.exact_fit_curvature > 0),
        rescalings=np.zeros(len(vectors), np.int64),
    )
    # Only the commonest call gets a leaner loop, since each further kind must be compiled.
    if not plan.updates and plan.batch_size == 1 and plan.table is None:
        return run, coordinates, None
    shares = stack.query.copy() if mixes else np.zeros(0)
    return run, coordinates, loop.Updates(chain, shares, isolated(np.zeros((2, spaces))))
