"""Real SGD."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.base import checks, limits
from highline.base.errors import DivergenceWarning, warn
from highline.base.parallel import Report, core_count, run_in_batches
from highline.problem.problem import Problem
from highline.results.batches import BatchSize, in_batches_of
from highline.results.curves import Simulation, covariance_of, flushed
from highline.results.times import checked_statistics, steps_at
from highline.simulator.costs import cost_of
from highline.simulator.layout import Statistics
from highline.simulator.observation import CROSS, EXCESS, RATE, READOUTS, VARIANCE
from highline.simulator.planning import Plan, make_plan, with_finer_averages
from highline.simulator.runs import Outcome, run_share
from highline.training import Training, at_dimension, checked_training

# Threads gain nothing on runs that are this brief, since those mostly hold the interpreter's lock.
# Nor do they on a job that is this brief. Both are in seconds.
BRIEF_RUN, BRIEF_JOB = 4e-4, 0.01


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
    asked, functions = training.times, checked_statistics(statistics)
    runs, seed = checks.integer("runs", runs), checks.seed(seed)
    size = 8.0 * runs * len(asked) * (20 + 3 * len(functions)) + 500.0 * runs
    limits.require_memory(size, f"recording {runs} runs at {len(asked)} times")
    horizon, d = float(asked.max()), problem.dimension
    work = f"{runs} run{'s' * (runs > 1)} of {horizon * d:.3g} steps at d = {d}"
    work += f"{in_batches_of(training.batches)}," * (training.batch_size > 1)
    limits.require_time(runs * cost_of(training).of(horizon), work)

    done = Simulator(training, functions, seed).run(
        range(runs), executor=executor, progress=progress
    )
    if diverged := np.isfinite(done.diverged_at).sum():
        first = done.diverged_at.min()
        message = f"{rule!r} diverged in {diverged} of {runs} runs, first at t = {first:.6g}"
        warn(message, DivergenceWarning)
    return dataclasses.replace(done, rule=rule)


class Simulator:
    """The numbered runs of one training. A run's bits depend only on its number and the seed."""

    def __init__(self, training: Training, statistics: Statistics, seed: int) -> None:
        steps = steps_at(training.times, training.problem.dimension or 1)
        steps, self._places = np.unique(steps, return_inverse=True)
        self._training, self._plan = training, make_plan(training, statistics, steps, seed)

    def run(
        self,
        numbers: range,
        count: int | None = None,
        *,
        executor: Any = None,
        progress: bool | None = False,
        heartbeat: Callable[[], None] | None = None,
    ) -> Simulation:
        """These runs, at the first `count` times. `heartbeat` may raise, which ends them."""
        training, places = self._training, self._places[:count]

        def outcomes_of(plan: Plan) -> list[Outcome]:
            plan = plan._replace(steps=plan.steps[: places.max() + 1])
            work = functools.partial(_run_share, plan, numbers.start, heartbeat)
            batches = max(8 * core_count(), 64 if executor else 0)
            seconds = cost_of(training).of(plan.steps[-1] / plan.dimension)
            if not executor and (seconds < BRIEF_RUN or seconds * len(numbers) < BRIEF_JOB):
                batches = 1
            return run_in_batches(
                work, len(numbers), batches, executor=executor, progress=progress, title="simulate"
            )

        outcomes = outcomes_of(self._plan)
        if finer := with_finer_averages(self._plan, training, outcomes[0].table):
            self._plan, outcomes = finer, outcomes_of(finer)
        tables, diverged_at, b22, minimum, test_risk = map(np.array, zip(*outcomes, strict=True))
        columns = np.ascontiguousarray(flushed(tables[:, places]).transpose(2, 0, 1))
        return Simulation(
            t=training.times[:count],
            risk=minimum[:, None] + columns[EXCESS],
            excess_risk=columns[EXCESS],
            learning_rate=columns[RATE],
            squared_distance=columns[READOUTS],
            covariance=covariance_of(columns[VARIANCE], columns[CROSS], b22[:, None]),
            statistics=dict(zip(self._plan.statistics, columns[READOUTS + 1 :], strict=True)),
            problem=training.problem,
            rule=training.rule,
            batch_size=training.batches,
            _counts_steps=training.counts_steps,
            shuffle=training.shuffle,
            test_risk=test_risk[:, places] if training.has_test_rows else None,
            seed=self._plan.seed,
            diverged_at=diverged_at,
        )


def _run_share(
    plan: Plan, first: int, heartbeat: Callable[[], None] | None, share: range, report: Report
) -> list[Outcome]:
    def reported(done: float) -> None:
        if heartbeat:
            heartbeat()
        report(done)

    return run_share(plan, range(first + share.start, first + share.stop), reported)
