"""Running an optimiser on a finite sum."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from highline.base import checks, limits
from highline.base.arrays import Floats, Integers
from highline.base.errors import DIVERGED
from highline.base.parallel import Report
from highline.minibatch.batches import Batches, batch, cut, recorded_epochs, visits
from highline.minibatch.loop import Log, Run, follow, new_run
from highline.minibatch.objectives import FiniteSum, LinearModel, finite_sum, point
from highline.minibatch.optimisers import Optimiser
from highline.minibatch.oracle import mean_gradient, oracle_of, require_finite, seconds_per_batch
from highline.minibatch.results import Optimisation
from highline.minibatch.runs import repeat, steps_per_slice


def optimise(
    objective: FiniteSum,
    method: Optimiser,
    epochs: int | Sequence[int] | Integers,
    *,
    batch_size: int,
    order: str = "reshuffled",
    x0: ArrayLike | None = None,
    runs: int = 1,
    seed: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Optimisation:
    """Run an optimiser on a finite sum.

    Args:
        objective: `LeastSquares`, `Logistic` or your own `Objective`.
        method: `SGD`, `HeavyBall`, `Balanced`, `Implicit`, `SSA2`, `IMEXAdam` or `BCOS`.
        epochs: A horizon, which gets a grid from 0, or the epochs to record. An epoch is as many
            steps as there are batches. Each record costs one more pass over the data.
        batch_size: The rows are cut once into consecutive batches of this size. A short last batch
            is weighted by its share, so that the minimiser stays that of the whole data.
        order: `"cyclic"`, `"replacement"`, `"reshuffled"` (a fresh permutation of the batches each
            epoch) or `"symmetric"` (a fresh permutation, then its reverse; epochs must be even).
        x0: The start. The default is the origin.
        runs: The number of independent runs.
        seed: Repeats the result exactly, on any number of threads.
        executor: A `concurrent.futures.Executor` or a Dask `Client`. By default a ready-made
            objective uses every core, and your own functions are called from this thread only.
        progress: Whether to show a bar. By default, on a terminal or in a notebook.

    Raises:
        SolverError: An implicit substep could not be solved.

    Warns:
        DivergenceWarning: Some run blew up, or its gradient became NaN.
    """
    objective = finite_sum(objective)
    checks.instance("method", method, Optimiser, "SGD(0.01)")
    asked = recorded_epochs(epochs, order)
    batches = cut(objective.size, batch_size)
    x0 = point("x0", x0, objective.dimension)
    runs, seed = checks.integer("runs", runs), checks.seed(seed)
    tuning = method._tuning(len(x0))
    distinct, places = np.unique(asked, return_inverse=True)
    numbers = (3 * runs * len(asked) + 3 * method._state_rows(batches)) * (len(x0) + 3)
    limits.require_memory(8 * numbers + 1000 * runs, "optimise")
    _require_finite_start(objective, batches, x0)

    per_step = seconds_per_batch(objective, batches.size, x0) * method._cost
    start = new_run(oracle_of(objective), batches, tuning, method._start(objective, batches, x0))
    diverged_at, *records = repeat(
        functools.partial(_run, start, method, order, distinct, steps_per_slice(per_step)),
        runs=runs,
        seed=seed,
        seconds=per_step * batches.number * float(distinct[-1] + len(distinct)),
        thread_safe=isinstance(objective, LinearModel),
        unit="epoch",
        title="optimise",
        executor=executor,
        progress=progress,
    )
    x, loss, squared_gradient = (record.take(places, axis=1) for record in records)
    return Optimisation(
        objective=objective,
        method=method,
        batch_size=batches.size,
        order=order,
        x0=x0,
        seed=seed,
        epochs=asked,
        x=x,
        loss=None if objective.loss is None else loss,
        squared_gradient=squared_gradient,
        diverged_at=diverged_at,
    )


@np.errstate(all="ignore")
def _require_finite_start(objective: FiniteSum, batches: Batches, x0: Floats) -> None:
    if not x0 @ x0 <= DIVERGED:
        raise ValueError(f"x0 must have a squared norm below {DIVERGED:g}, but got {x0 @ x0:g}")
    if not isinstance(objective, LinearModel):
        gradient = np.empty_like(x0)
        for i in range(batches.number):
            rows, weight = batch(batches, i)
            mean_gradient(objective, rows, weight, x0, gradient)
            require_finite("gradient", gradient, rows)


def _run(
    start: Run,
    method: Optimiser,
    order: str,
    epochs: Integers,
    slice_steps: int,
    index: int,
    seed: np.random.SeedSequence,
    report: Report,
) -> tuple[Any, ...]:
    """The epoch at which one run diverged, and its records."""
    run = start._replace(state=start.state.copy(), work=start.work.copy())
    number, records, d = run.batches.number, len(epochs), run.state.shape[1]
    log = Log(number * epochs, np.full((records, d), np.inf), np.full((records, 2), np.inf))
    slices = (
        (run, block[first : first + slice_steps])
        for block in visits(order, number, int(epochs[-1]), np.random.default_rng(seed))
        for first in range(0, max(1, len(block)), slice_steps)
    )
    return follow(type(method), slices, log, report) / number, log.x, *log.measures.T
