"""Running a sampler."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from highline.base import checks, limits
from highline.base.arrays import Floats, Integers
from highline.base.parallel import Report
from highline.minibatch.batches import checked_batch_size
from highline.minibatch.loop import Log, Run, follow, new_run
from highline.minibatch.objectives import Objective, finite_sum, point
from highline.minibatch.oracle import oracle_of, require_finite, seconds_per_batch
from highline.minibatch.results import Chains
from highline.minibatch.runs import repeat, steps_per_slice
from highline.minibatch.samplers import ACCEPTED, LIKELIHOOD, SGLD, Sampler, evaluate
from highline.minibatch.targets import GaussianStream, Target, batch_source, require_proper
from highline.minibatch.tempering import warn_of_width

SECONDS_PER_NORMAL = 1.5e-8
# A slice draws at most this many random numbers, so that they stay in the processor's cache.
SLICE_NUMBERS = 1 << 16


def sample(
    target: Target,
    sampler: Sampler,
    draws: int,
    *,
    batch_size: int,
    burn_in: int = 0,
    thin: int = 1,
    x0: ArrayLike | None = None,
    runs: int = 1,
    seed: int | None = None,
    executor: Any = None,
    progress: bool | None = None,
) -> Chains:
    """Run Markov chains that see one random batch a step.

    Args:
        target: `LeastSquares`, `Logistic`, `GaussianStream` or your own `Objective`. Its loss is
            minus the log-likelihood, and the prior is flat.
        sampler: `MHBT`, `RSGLD` or `SGLD`.
        draws: The number of points that each chain keeps.
        batch_size: m. Each batch is a fresh uniform subset of the rows.
        burn_in: The steps to take before any is kept or counted in the acceptance rate.
        thin: Keep one step in this many.
        x0: The start, or one row for each chain. The default is the origin.
        runs: The number of chains.
        seed: Repeats the result exactly, on any number of threads.
        executor: As in `optimise`.
        progress: Whether to show a bar. By default, on a terminal or in a notebook.

    Raises:
        ValueError: A ready-made target is known to be improper at this batch size.

    Warns:
        DivergenceWarning: Some chain blew up, or its loss or gradient became NaN.
        ValidityWarning: The chains' law is likely to be over 10% wider than the tempered posterior.
    """
    rows = math.inf if isinstance(target, GaussianStream) else finite_sum(target, "target").size
    size = checked_batch_size(batch_size, rows)
    checks.instance("sampler", sampler, Sampler, "MHBT(1, effective_size=5)")
    draws, thin = checks.integer("draws", draws), checks.integer("thin", thin)
    burn_in = checks.integer("burn_in", burn_in, at_least=0)
    runs, seed, dimension = checks.integer("runs", runs), checks.seed(seed), target.dimension
    x0 = _starts(x0, runs, dimension)
    corrected = not isinstance(sampler, SGLD)
    if corrected and isinstance(target, Objective) and target.loss is None:
        raise ValueError(
            f"{type(sampler).__name__} needs the target's loss, but it is None; pass minus the "
            "mean log-likelihood as Objective(..., loss=)"
        )
    fresh = size * (dimension + 1) if isinstance(target, GaussianStream) else 0
    numbers = runs * (2 * draws * dimension + 100) + 4 * fresh + 3 * size
    limits.require_memory(8 * (numbers + (0 if fresh else rows)), "sample")
    require_proper(target, size if corrected else None)

    per_step = 2 * seconds_per_batch(target, size, np.atleast_2d(x0)[0])
    per_step += SECONDS_PER_NORMAL * (fresh + dimension)
    longest = max(1, SLICE_NUMBERS // (fresh + size + dimension))
    slice_steps = min(longest, steps_per_slice(per_step))
    kept_steps = range(burn_in + thin, burn_in + draws * thin + 1, thin)
    diverged_at, kept, rates = repeat(
        functools.partial(_run, target, sampler, size, kept_steps, x0, slice_steps),
        runs=runs,
        seed=seed,
        seconds=per_step * kept_steps[-1],
        thread_safe=not isinstance(target, Objective),
        unit="step",
        title="sample",
        executor=executor,
        progress=progress,
    )
    result = Chains(
        target=target,
        sampler=sampler,
        batch_size=size,
        burn_in=burn_in,
        thin=thin,
        x0=x0,
        seed=seed,
        draws=kept,
        acceptance_rate=rates,
        temperature=rows / sampler.effective_size,
        diverged_at=diverged_at,
    )
    warn_of_width(result)
    return result


def _starts(x0: object, runs: int, dimension: int) -> Floats:
    starts = None if x0 is None else checks.array("x0", x0, ndim=(0, 1, 2))
    if starts is None or starts.ndim < 2:
        return point("x0", starts, dimension)
    if starts.shape != (runs, dimension):
        raise ValueError(
            f"x0 must be one point or one for each chain, of shape {(runs, dimension)}, but has "
            f"shape {starts.shape}"
        )
    return starts


def _run(
    target: Target,
    sampler: Sampler,
    batch_size: int,
    kept_steps: range,
    x0: Floats,
    slice_steps: int,
    index: int,
    seed: np.random.SeedSequence,
    report: Report,
) -> tuple[float, Floats, float]:
    """The step at which one chain diverged, its draws, and its acceptance rate."""
    # A stream for each kind of number, so that the chain does not depend on the slices' length.
    for_batches, for_normals, for_uniforms = map(np.random.default_rng, seed.spawn(3))
    source, proposal = batch_source(target, batch_size, for_batches), sampler._proposal()
    burn_in, last, d = kept_steps.start - kept_steps.step, kept_steps[-1], target.dimension
    state, tally = np.zeros((2, d)), np.zeros(2)
    state[0] = x0 if x0.ndim == 1 else x0[index]
    objective, first = source(1)
    tally[LIKELIHOOD] = evaluate(objective, proposal, first.rows, *state)
    require_finite("loss", -tally[[LIKELIHOOD]], first.rows)
    require_finite("gradient", -state[1], first.rows)

    def slices() -> Iterator[tuple[Run, Integers]]:
        for done in range(0, last, slice_steps):
            count = min(slice_steps, last - done)
            objective, batches = source(count)
            luck = for_normals.standard_normal((count, d)), for_uniforms.random((count, 2))
            tuning = proposal, burn_in, *luck, tally
            yield new_run(oracle_of(objective), batches, tuning, state), np.arange(count)

    steps = np.arange(kept_steps.start, kept_steps.stop, kept_steps.step)
    log = Log(steps, np.full((len(steps), d), np.inf), np.zeros((0, 0)))
    diverged_at = follow(type(sampler), slices(), log, report)
    return diverged_at, log.x, tally[ACCEPTED] / max(1, min(diverged_at, last) - burn_in)
