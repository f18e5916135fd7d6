"""A share of the runs, as a task that any thread or process can carry out."""

import contextlib
import functools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from highline.base.arrays import Floats
from highline.base.parallel import ONE_BLAS_THREAD, Report
from highline.jit.addresses import in_memory
from highline.jit.decorators import as_it_ran
from highline.models.optimum import require_above_minimum
from highline.numerics.memory import isolated
from highline.results.curves import ACCURACIES
from highline.simulator import loop, outputs, stacks
from highline.simulator.gaussian import gaussian_sources
from highline.simulator.observation import CROSS, EXCESS, VARIANCE
from highline.simulator.planning import Plan, own_plan
from highline.simulator.rows import row_source
from highline.simulator.samplers import Seeds, Source
from highline.simulator.state import State

# The loop returns to Python this often, for progress and for Ctrl-C.
SLICE_SECONDS = 0.05
LONGEST_SLICE = 2**15  # in steps, or in real rows. Its tables then stay in the cache.
# The most numbers that a stack's snapshots hold, before they are examined.
MOST_KEPT = 2**19


class Outcome(NamedTuple):
    table: Floats
    diverged_at: float
    b22: float
    minimum: float
    examined: dict[str, Floats]  # the curves that come from snapshots, by name


def run_share(
    plans: list[Plan],
    runs: list[tuple[list[int], int]],
    heartbeat: Callable[[], None],
    share: range,
    report: Report,
) -> list[list[Outcome]]:
    """Take this `share` of the `runs`. Each is the places of a stack's plans, and a number."""

    def reported(done: float) -> None:
        heartbeat()
        report(done / len(share))

    outcomes, prepared = [], None
    with ONE_BLAS_THREAD if _takes_products(plans) else contextlib.nullcontext():
        for places, number in runs[share.start : share.stop]:
            seeds = functools.partial(_seed, (plan := plans[places[0]]).seed, number)
            if plan.drawn:
                runner = _Runner([own_plan(plan, number, seeds)])
            elif places != prepared:
                runner = _Runner([plans[place] for place in places])
            outcomes.append(runner.run(seeds, reported))
            prepared = places
    return outcomes


def _seed(seed: int, run: int, use: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(run, use))


def _takes_products(plans: list[Plan]) -> bool:
    return any(plan.table and (len(plans) > 1 or plan.table.has_classes) for plan in plans)


class _Runner:
    """Takes one stack of runs after another. Setting up costs as much as a short run."""

    def __init__(self, plans: list[Plan]) -> None:
        self._plan = plan = plans[0]
        size, times = len(plan.layout.start), len(plan.steps)
        ring = min(max(MOST_KEPT // (len(plans) * size), 1), times) if plan.examiner else 0
        self._snapshots = np.zeros((len(plans), ring, size))
        # A direction lasts for one run's step, so one array serves them all, and stays in cache.
        direction = isolated(np.zeros(size))
        self._states = list(map(State, plans, [direction] * len(plans), self._snapshots))
        self._slice = SLICE_SECONDS / plan.cost.step / len(plans)
        self._steps_are_alike = not (plan.shuffle or any(each.timetable for each in plans))
        self._timetables = functools.lru_cache(1)(
            lambda *steps: np.array([each.timetable.rows_between(*steps) for each in plans])
        )
        self._sources = _sources_of(plan, self._states[0])
        self._stacked = self._loop = None
        if plan.table and _takes_products(plans):
            products = stacks.empty_products(plan.table, len(plans), size, plan.batch_size)
            shares, one_step = stacks.shares_of(products), plan.timetable.rows_between(0, 1)
            runs = [state.arguments(shares[s], one_step) for s, state in enumerate(self._states)]
            self._stacked = products, in_memory(runs), runs[0], shares[0]

    def run(self, seeds: Seeds, report: Report) -> list[Outcome]:
        for state in self._states:
            state.restart()
        plan, source = self._plan, self._sources(seeds)
        curves: dict[str, Floats] = {}
        longest = LONGEST_SLICE // (plan.batch_size if plan.table else 1)
        end, first, is_running = int(plan.steps[-1]) + 1, 0, True
        # Steps also pause where the ring of snapshots is full.
        for examined in range(0, len(plan.steps), ring := len(self._snapshots[0]) or end):
            due = plan.steps[examined : examined + ring]
            while is_running and (left := int(due[-1]) + 1 - first):
                count = max(int(min(self._slice, longest, left)), 1)
                # Where all steps are alike, every slice can use the first one's tables.
                steps = (0, count) if self._steps_are_alike else (first, first + count)
                self._take_steps(source(*steps), self._timetables(*steps))
                report(count / end)
                first += count
                is_running = any(state.clock["status"] == loop.RUNNING for state in self._states)
            self._examine(examined, len(due), curves)
            if not is_running:
                break
        return [self._outcome(s, curves) for s in range(len(self._states))]

    def _take_steps(self, sampler: Any, timetables: Floats) -> None:
        started = time.perf_counter()
        if self._stacked:
            stacks.take_steps(sampler, *self._stacked, timetables)
        else:
            arguments = self._states[0].arguments(sampler, timetables[0])
            (self._loop or loop.take_steps)(*arguments)
            self._loop = self._loop or as_it_ran(loop.take_steps, arguments)
        growth = SLICE_SECONDS / (time.perf_counter() - started + 1e-9)
        self._slice = timetables.shape[2] * min(growth, 4)

    def _examine(self, first: int, count: int, curves: dict[str, Floats]) -> None:
        """Fill in `count` times of the stack's `curves`, also for runs that never reached them."""
        if not (examiner := self._plan.examiner):
            return
        for name, values in examiner.examine(np.concatenate(self._snapshots[:, :count])).items():
            if name not in curves:
                shape = len(self._states), len(self._plan.steps), *values.shape[1:]
                curves[name] = np.empty(shape)
            curves[name][:, first : first + count] = values.reshape(-1, count, *values.shape[1:])

    def _outcome(self, place: int, curves: dict[str, Floats]) -> Outcome:
        state, own = self._states[place], {name: values[place] for name, values in curves.items()}
        for name, values in own.items():
            values[state.clock["recorded"] :] = np.nan if name in ACCURACIES else np.inf
        clamped = state.table[state.table[:, EXCESS] == 0]  # The loop records none below 0.
        if len(clamped) and not state.loss.least_squares:
            last = clamped[-1]
            require_above_minimum(self._plan.loss, state.loss, (last[VARIANCE], last[CROSS]))
        ending = state.diverged_at(), state.loss.b22, state.loss.minimum
        return Outcome(state.table.copy(), *ending, own)


def _sources_of(plan: Plan, state: State) -> Callable[[Seeds], Source]:
    if plan.table:
        starts = functools.lru_cache(1)(plan.batches.starts)
        return functools.partial(row_source, plan.table, starts, plan.shuffle)
    if isinstance(plan.examiner, outputs.Run):
        return functools.partial(plan.examiner.source, state.coordinates.query, state.rule.now)
    return gaussian_sources(plan.layout, plan.batch_size, plan.tails, state.samples.table)
