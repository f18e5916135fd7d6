"""A share of the runs, as a task that any thread or process can carry out."""

import contextlib
import functools
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from highline.algorithms.rules.compiled import CompiledRule, compiled_with_reads
from highline.algorithms.rules.stepping import rule_failure, rule_state
from highline.algorithms.updates.base import Coordinates, factor_among
from highline.algorithms.updates.compiled import Chain, Factor, compile_chain, compile_factor
from highline.base.arrays import Array, Floats
from highline.base.parallel import ONE_BLAS_THREAD, Report
from highline.jit.addresses import in_memory
from highline.models.batches import empty_samples
from highline.models.compiled import CompiledLoss
from highline.models.preparation import for_this_thread, prepare_loss
from highline.numerics.memory import isolated
from highline.problem.random_features import RandomFeatures
from highline.results.curves import ACCURACIES
from highline.simulator import loop, outputs, stacks
from highline.simulator.gaussian import gaussian_sources
from highline.simulator.layout import Layout, folded_layout
from highline.simulator.observation import Record, empty_record
from highline.simulator.planning import Plan, b22_of
from highline.simulator.rows import row_source
from highline.simulator.samplers import Seeds, Source
from highline.simulator.snapshots import Examiner, ring_size

# The loop returns to Python this often, for progress and for Ctrl-C.
SLICE_SECONDS = 0.05


class Outcome(NamedTuple):
    table: Floats
    diverged_at: float
    b22: float
    minimum: float
    examined: dict[str, Floats]  # the curves that come from snapshots, by name


class _Code(NamedTuple):
    """What holds addresses, and so is valid in this process only."""

    rule: CompiledRule
    named: set[str]  # the quantities that the rule names
    loss: CompiledLoss
    chain: Chain
    factor: Factor | None


def run_share(plans: list[Plan], numbers: range, report: Report) -> list[list[Outcome]]:
    """For each of these numbers, one run of each plan. They are one of `stacks_of`."""
    plan, codes = plans[0], list(map(_code_of, plans))
    runner, outcomes, loss = None, [], codes[0].loss
    with ONE_BLAS_THREAD if _takes_products(plans) else contextlib.nullcontext():
        for number in numbers:
            seeds = functools.partial(_seed, plan.seed, number)
            if isinstance(plan.examiner, outputs.Runs):
                own, named = (
                    outputs.Run(plan.examiner, number, seeds),
                    codes[0].named - outputs.SUPPLIED,
                )
                code = codes[0]._replace(named=named)
                runner = _Runner([plan._replace(examiner=own)], [code], own.layout, loss)
            elif not isinstance(plan.layout, Layout):
                runner = _Runner(plans, codes, *_drawn_problem(plan, plan.layout, loss, seeds(2)))
            runner = runner or _Runner(plans, codes, cast(Layout, plan.layout), loss)
            outcomes.append(runner.run(seeds, lambda share: report(share / len(numbers))))
    return outcomes


def _code_of(plan: Plan) -> _Code:
    example = Coordinates(np.zeros((1, 1)), *np.zeros((4, 1)))
    loss, update = for_this_thread(plan.loss, plan.prepared_loss), factor_among(plan.updates)
    return _Code(
        *compiled_with_reads(plan.rule),
        loss,
        compile_chain(plan.updates, plan.stack, "_step", example),
        compile_factor(update, empty_samples(plan.loss, loss, plan.kept_samples))
        if update
        else None,
    )


def _seed(seed: int, run: int, use: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(run, use))


def _takes_products(plans: list[Plan]) -> bool:
    return len(plans) > 1 or bool(plans[0].table and plans[0].table.has_classes)


class _State:
    """All that the loop keeps for one plan. It serves one run after another."""

    def __init__(
        self, plan: Plan, code: _Code, layout: Layout, loss: CompiledLoss, record: Record
    ) -> None:
        self._plan, self.loss = plan, loss._replace(scratch=isolated(loss.scratch))
        self._run, self.coordinates, updates = _first_state(plan, layout, loss, code.chain)
        self._rule = rule_state(code.rule, code.named, layout.mean, layout.mean_square)
        frame, self.clock = _frame(plan, layout, code.chain), self._run.clock[0]
        self.now = self._rule.now
        self._rest = self.loss, self._rule, updates, code.factor, frame, record

        small = [self._run.clock, self._run.rescalings, self._rule.now, self._rule.memory]
        small += [self.loss.scratch, *([frame.coordinates.vectors] if frame else [])]
        self._first_values = [(array, array.copy()) for array in small]

    def arguments(self, sampler: Any, timetable: Floats) -> tuple[Any, ...]:
        """Those of `loop.take_steps`."""
        return self._run, self.coordinates, sampler, *self._rest, timetable

    def restart(self) -> None:
        for array, first in self._first_values:
            array[...] = first
        vectors, direction, query, *_ = self.coordinates
        np.multiply(self._plan.stack.start[:, None], self._run.start, out=vectors)
        direction[:], query[:] = 0.0, self._run.start

    def diverged_at(self) -> float:
        """For a run that has ended. If it ended on a fault, that is raised."""
        (status, step, recorded, rate), plan = self.clock.item(), self._plan
        t = step / plan.dimension
        if status == loop.BAD_RULE:
            raise rule_failure(plan.rule, self._rule, rate, t)
        if status == loop.BAD_LOSS:
            raise ValueError(
                f"the loss {plan.loss!r} gave NaN at t = {t:.6g}, from its derivative or from "
                "Gaussian averages that need too many nodes"
            )
        return math.inf if recorded == len(plan.steps) else t


class _Runner:
    """Takes one stack of runs after another. Setting up costs as much as a short run."""

    def __init__(
        self, plans: list[Plan], codes: list[_Code], layout: Layout, loss: CompiledLoss
    ) -> None:
        self._plan = plan = plans[0]
        size, times = len(layout.start), len(plan.steps)
        self._ring = min(ring_size(len(plans) * size), times) if plan.examiner else 0
        self._records = [empty_record(plan.steps, layout, self._ring) for _ in plans]
        self._states = [
            _State(each, code, layout, loss, record)
            for each, code, record in zip(plans, codes, self._records, strict=True)
        ]
        self._slice = SLICE_SECONDS / plan.cost.step / len(plans)
        self._steps_are_alike = not (plan.shuffle or any(each.timetable for each in plans))
        self._timetables = functools.lru_cache(1)(
            lambda *steps: np.array([each.timetable.rows_between(*steps) for each in plans])
        )
        self._sources: Callable[[Seeds], Source]
        if isinstance(plan.examiner, outputs.Run):
            (state,) = self._states
            self._sources = functools.partial(
                plan.examiner.source, state.coordinates.query, state.now
            )
        elif plan.table is None:
            samples = factor.samples.table if (factor := codes[0].factor) else np.zeros((0, 0))
            self._sources = gaussian_sources(layout, plan.batch_size, plan.tails, samples)
        else:
            starts = functools.lru_cache(1)(plan.batches.starts)
            self._sources = functools.partial(row_source, plan.table, starts, plan.shuffle)
        self._stacked = self._stack(size) if _takes_products(plans) else None

    def _stack(self, size: int) -> tuple[stacks.Products, Array, Any, stacks.Share]:
        """The arguments of `stacks.take_steps` that are the same for every slice."""
        plan, states = self._plan, self._states
        assert plan.table is not None
        products = stacks.empty_products(plan.table, len(states), size, plan.batch_size)
        # A direction lasts for one run's step, so one array serves them all, and stays in cache.
        for state in states:
            state.coordinates = state.coordinates._replace(
                direction=states[0].coordinates.direction
            )
        shares, self._one_step = stacks.shares_of(products), plan.timetable.rows_between(0, 1)
        runs = [s.arguments(share, self._one_step) for s, share in zip(states, shares, strict=True)]
        return products, in_memory(runs), runs[0], shares[0]

    def run(self, seeds: Seeds, report: Report) -> list[Outcome]:
        for state, record in zip(self._states, self._records, strict=True):
            state.restart()
            record.table.fill(np.inf)
        plan, source, times = self._plan, self._sources(seeds), len(self._plan.steps)
        end, first, is_running = int(plan.steps[-1]) + 1, 0, True
        curves: list[dict[str, Floats]] = [{} for _ in self._states]
        # Steps also pause where the ring of snapshots is full.
        for examined in range(0, times, self._ring or times):
            stop = int(plan.steps[min(examined + (self._ring or times), times) - 1]) + 1
            while is_running and first < stop:
                count = min(int(min(max(self._slice, 1), plan.longest_slice)), stop - first)
                # Where all steps are alike, every slice can use the first one's tables.
                steps = (0, count) if self._steps_are_alike else (first, first + count)
                self._take_steps(source(*steps), self._timetables(*steps))
                report(count / end)
                first += count
                is_running = any(state.clock["status"] == loop.RUNNING for state in self._states)
            if self._ring:
                self._examine(examined, curves)
        b22 = plan.examiner.b22 if isinstance(plan.examiner, Examiner) else self._states[0].loss.b22
        return [
            Outcome(record.table.copy(), state.diverged_at(), b22, state.loss.minimum, found)
            for state, record, found in zip(self._states, self._records, curves, strict=True)
        ]

    def _examine(self, first: int, curves: list[dict[str, Floats]]) -> None:
        """Add to each run's `curves`, from its snapshots of the times from `first` on."""
        assert self._plan.examiner and not isinstance(self._plan.examiner, outputs.Runs)
        tables = [
            record.table[first : state.clock["recorded"]]
            for state, record in zip(self._states, self._records, strict=True)
        ]
        snapshots = [r.snapshots[: len(t)] for r, t in zip(self._records, tables, strict=True)]
        if not len(joined := np.concatenate(tables)):
            if first:
                return
            # Even runs that diverged at once have each curve, so learn its name and its shape.
            snapshots, joined = [self._records[0].snapshots[:1]], self._records[0].table[:1].copy()
        found, end = self._plan.examiner.examine(np.concatenate(snapshots), joined), 0
        for table, own in zip(tables, curves, strict=True):
            part = slice(end, end := end + len(table))
            table[:] = joined[part]
            for name, values in found.items():
                if name not in own:
                    shape = len(self._plan.steps), *values.shape[1:]
                    own[name] = np.full(shape, np.nan if name in ACCURACIES else np.inf)
                own[name][first : first + len(table)] = values[part]

    def _take_steps(self, sampler: Any, timetables: Floats) -> None:
        started = time.perf_counter()
        if self._stacked:
            stacks.take_steps(sampler, *self._stacked, timetables)
        else:
            loop.take_steps(*self._states[0].arguments(sampler, timetables[0]))
        growth = SLICE_SECONDS / (time.perf_counter() - started + 1e-9)
        self._slice = timetables.shape[2] * min(growth, 4)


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
