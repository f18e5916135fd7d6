"""Running an optimiser on a finite sum."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from highline.base import checks, limits
from highline.base.arrays import Floats, Integers
from highline.base.errors import DIVERGED, SolverError
from highline.base.parallel import Report
from highline.minibatch.batches import Batches, batch, cut, recorded_epochs, visits
from highline.minibatch.loop import Log, loop_of
from highline.minibatch.objectives import FiniteSum, LinearModel, finite_sum, point
from highline.minibatch.optimisers.base import Optimiser, Run, new_run
from highline.minibatch.oracle import Rows, oracle_of, seconds_per_batch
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


def _require_finite_start(objective: FiniteSum, batches: Batches, x0: Floats) -> None:
    """Tell a faulty objective from a divergent step, while they can still be told apart."""
    with np.errstate(all="ignore"):
        if not x0 @ x0 <= DIVERGED:
            raise ValueError(f"x0 must have a squared norm below {DIVERGED:g}, but got {x0 @ x0:g}")
        if isinstance(objective, LinearModel):
            return
        oracle, gradient = oracle_of(objective), np.empty_like(x0)
        for i in range(batches.number):
            rows, weight = batch(batches, i)
            oracle.gradient(rows, weight, x0, gradient)
            if not np.isfinite(gradient).all():
                j = np.argmin(np.isfinite(gradient))
                raise ValueError(
                    f"gradient must be finite at x0, but its entry {j} is {gradient[j]} on rows "
                    f"{rows[0]} to {rows[-1]}"
                )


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
    batches, dimension = run.batches, run.state.shape[1]
    blank = functools.partial(np.full, fill_value=np.inf)
    log = Log(epochs, blank((len(epochs), dimension)), blank(len(epochs)), blank(len(epochs)))
    advance = loop_of(method, isinstance(run.oracle, Rows))
    horizon, done, recorded = int(epochs[-1]), 0, 0
    # With a horizon of 0, an empty block still records the start.
    blocks = visits(order, batches.number, horizon, np.random.default_rng(seed))
    for block in blocks if horizon else [np.zeros(0, np.int64)]:
        for first in range(0, max(1, len(block)), slice_steps):
            piece = block[first : first + slice_steps]
            try:
                sound, done, recorded = advance(run, piece, log, done, recorded)
            except SolverError as error:
                raise SolverError(
                    f"{error} soon after epoch {done / batches.number:g}; it needs a smooth "
                    "float64 gradient, and a smaller step makes it easier",
                    done / batches.number,
                ) from None
            if not sound:
                return done / batches.number, *log[1:]
            report(len(piece) / max(1, horizon * batches.number))
    return math.inf, *log[1:]
