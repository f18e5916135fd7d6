"""Real SGD."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.base import checks, limits
from highline.base.errors import DivergenceWarning, warn
from highline.base.parallel import TASKS_PER_CORE, core_count, run_in_batches
from highline.problem.problem import Problem
from highline.results.batches import BatchSize, in_batches_of
from highline.results.curves import Simulation, covariance_of, flushed
from highline.results.times import steps_at
from highline.simulator.costs import cost_of
from highline.simulator.layout import Statistics
from highline.simulator.observation import CROSS, EXCESS, RATE, READOUTS, VARIANCE
from highline.simulator.outputs import Runs
from highline.simulator.planning import Plan, make_plan, stacks_of, with_finer_averages
from highline.simulator.runs import Outcome, run_share
from highline.training import Training, at_dimension, checked_training

# Threads gain nothing on runs that are this brief, since those mostly hold the interpreter's lock.
# A task repays its thread and its setting up from the second time on.
BRIEF_RUN, BRIEF_TASK = 4e-4, 0.02  # in seconds


def simulate(
    problem: Problem,
    rule: Rule,
    t: ArrayLike | None = None,
    *,
    iterations: ArrayLike | None = None,
    samples: ArrayLike | None = None,
    batch_size: BatchSize = 1,
    shuffle: bool = False,
    d: int | None = None,
    runs: int = 1,
    starts: int | None = None,
    seed: int | None = None,
    statistics: Mapping[str, Callable[[Any], Any]] | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Simulation:
    """Run real SGD, and record the population risk of its iterates.

    Args:
        problem: A law, which needs `d`, or a finite problem.
        rule: The algorithm: a learning-rate rule with any wrappers, or an optimiser from `optim`.
        t: A horizon, which gets a grid from 0 to it, or a sequence of times. Time t is step ⌊t·d⌋.
        iterations: In place of `t`: a number of steps, which gets a grid, or a sequence of them.
        samples: As for `predict`.
        batch_size: As for `predict`.
        shuffle: On a data set, whether to visit every row once an epoch, in a fresh order, and to
            keep a short last batch. By default, rows are drawn with replacement.
        d: The dimension, for a law. The runs share `problem.at_dimension(d)`.
        runs: How many independent runs.
        starts: In place of `runs`, how many runs from the drawn starts of `predict`, one from each.
        seed: A seed gives the same bits on any number of threads or workers. By default a fresh
            one is drawn, and kept in `.seed`.
        statistics: Functions q by name. Each adds (X − X*)ᵀq(K)(X − X*) to `.statistics`.
        executor: A `concurrent.futures.Executor` or a Dask `Client`. By default, a thread a core.
        progress: Whether to show a progress bar. By default, long calls show one on a terminal.

    Warns:
        DivergenceWarning: A run blew up, and is `inf` from its `.diverged_at` on.
    """
    problem, batch_size = at_dimension(problem, d, batch_size)
    assert problem.dimension is not None
    training = checked_training(problem, rule, t, iterations, batch_size, shuffle, samples)
    asked, functions = training.times, training.checked_statistics(statistics)
    runs, seed = checks.integer("runs", runs), checks.seed(seed)
    if starts is not None:
        if runs > 1:
            raise ValueError("give runs or starts, but not both: each start has one run")
        runs, _ = checks.integer("starts", starts), problem._with_start(0)
    overlaps = sum(problem._outputs.solved_sizes) ** 2 if problem._outputs else 0
    size = 8.0 * runs * len(asked) * (20 + 3 * len(functions) + 4 * overlaps) + 500.0 * runs
    limits.require_memory(size, f"recording {runs} runs at {len(asked)} times")
    horizon, d = float(asked.max()), problem.dimension
    work = f"{runs} run{'s' * (runs > 1)} of {horizon * d:.3g} steps at d = {d}"
    work += f"{in_batches_of(training.batches)}," * (training.batch_size > 1)
    limits.require_time(runs * cost_of(training).of(horizon), work)

    order = Order(Simulator(training, functions, seed, starts is not None), range(runs))
    (done,) = run_together([order], executor=executor, progress=progress)
    if diverged := np.isfinite(done.diverged_at).sum():
        first = done.diverged_at.min()
        message = f"{rule!r} diverged in {diverged} of {runs} runs, first at t = {first:.6g}"
        warn(message, DivergenceWarning)
    return dataclasses.replace(done, rule=rule, drew_starts=starts is not None)


class Simulator:
    """The numbered runs of one training. A run's bits depend only on its number and the seed.

    In a stack they depend on the other runs too, but only through the rounding of its products.
    """

    def __init__(
        self, training: Training, statistics: Statistics, seed: int, draws_starts: bool = False
    ) -> None:
        steps = steps_at(training.times, training.problem.dimension or 1)
        steps, self._places = np.unique(steps, return_inverse=True)
        self._training, self._plan = training, make_plan(training, statistics, steps, seed)
        if isinstance(runs := self._plan.drawn, Runs):
            self._plan = self._plan._replace(drawn=runs._replace(draws_starts=draws_starts))

    def plan(self, count: int | None) -> Plan:
        """For runs that go as far as the first `count` times."""
        return self._plan._replace(steps=self._plan.steps[: self._places[:count].max() + 1])

    def refine(self, first: Outcome) -> bool:
        """Whether this run showed that the loss's averages must be finer, which they then are."""
        finer = with_finer_averages(self._plan, first.table)
        self._plan = finer or self._plan
        return finer is not None

    def result(self, outcomes: list[Outcome], count: int | None) -> Simulation:
        training, places = self._training, self._places[:count]
        tables, diverged_at, b22, minimum = (np.array([x[i] for x in outcomes]) for i in range(4))
        columns = np.ascontiguousarray(flushed(tables[:, places]).transpose(2, 0, 1))
        curves: dict[str, Any] = dict.fromkeys(("excess_risk", "squared_distance", "covariance"))
        for name in outcomes[0].examined:
            curves[name] = flushed(np.array([each.examined[name][places] for each in outcomes]))
        names = {f"statistic:{name}": name for name in self._plan.statistics}
        if "risk" not in curves:  # Then the run is measured from X*, and its own record holds.
            curves |= {
                "risk": minimum[:, None] + columns[EXCESS],
                "excess_risk": columns[EXCESS],
                "covariance": covariance_of(columns[VARIANCE], columns[CROSS], b22[:, None]),
                **dict(zip(["squared_distance", *names], columns[READOUTS:], strict=True)),
            }
        return Simulation(
            t=training.times[:count],
            learning_rate=columns[RATE],
            statistics={name: curves.pop(key) for key, name in names.items()},
            **curves,
            problem=training.problem,
            rule=training.rule,
            batch_size=training.batches,
            _counts_steps=training.counts_steps,
            shuffle=training.shuffle,
            seed=self._plan.seed,
            diverged_at=diverged_at,
        )


class Order(NamedTuple):
    """These runs of a simulator, at its first `times` times."""

    simulator: Simulator
    numbers: range
    times: int | None = None


def run_together(
    orders: Sequence[Order],
    *,
    executor: Any = None,
    progress: bool | None = False,
    heartbeat: Callable[[], None] = lambda: None,
) -> list[Simulation]:
    """Runs with the same number are stacked where they can be. `heartbeat` may raise."""

    def outcomes_of(orders: Sequence[Order]) -> list[list[Outcome]]:
        plans = [order.simulator.plan(order.times) for order in orders]
        runs = list(_stacked_runs(plans, [order.numbers for order in orders]))
        seconds = sum(
            len(order.numbers) * plan.cost.of(plan.steps[-1] / plan.cost.dimension)
            for order, plan in zip(orders, plans, strict=True)
        )
        tasks = None if executor else _tasks_for(seconds, len(runs))
        work = functools.partial(run_share, plans, runs, heartbeat)
        how = {"executor": executor, "progress": progress, "title": "simulate"}
        done = run_in_batches(work, len(runs), tasks, **how)
        outcomes: list[list[Outcome]] = [[] for _ in orders]
        for (places, _), stack in zip(runs, done, strict=True):
            for place, outcome in zip(places, stack, strict=True):
                outcomes[place].append(outcome)
        return outcomes

    results = []
    for order, outcomes in zip(orders, outcomes_of(orders), strict=True):
        if order.simulator.refine(outcomes[0]):
            (outcomes,) = outcomes_of([order])
        results.append(order.simulator.result(outcomes, order.times))
    return results


def _tasks_for(seconds: float, runs: int) -> int:
    """How many tasks to share a job among, on this machine's cores."""
    if seconds < max(BRIEF_RUN * runs, BRIEF_TASK):
        return 1
    return min(math.ceil(seconds / BRIEF_TASK / core_count()), TASKS_PER_CORE) * core_count()


def _stacked_runs(plans: list[Plan], wanted: list[range]) -> Iterator[tuple[list[int], int]]:
    """The places of a stack's plans, with each number that it runs. A plan's numbers rise."""
    edges = sorted({edge for numbers in wanted for edge in (numbers.start, numbers.stop)})
    for first, end in itertools.pairwise(edges):
        places = [place for place, numbers in enumerate(wanted) if first in numbers]
        yield from itertools.product(stacks_of(plans, places), range(first, end))
