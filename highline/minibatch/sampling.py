"""Running a sampler."""

import functools
import inspect
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from highline.base import checks, limits
from highline.base.arrays import Floats, Integers
from highline.base.errors import DIVERGED
from highline.base.parallel import Report
from highline.jit.decorators import kernel
from highline.minibatch.batches import checked_batch_size
from highline.minibatch.objectives import Objective, finite_sum, point
from highline.minibatch.oracle import Oracle, Rows, compiled_seconds, seconds_per_batch
from highline.minibatch.results import Chains
from highline.minibatch.runs import repeat, steps_per_slice
from highline.minibatch.samplers import (
    LANGEVIN,
    Proposal,
    Sampler,
    Site,
    evaluate,
    log_acceptance,
    propose,
)
from highline.minibatch.targets import GaussianStream, Target, batch_source, require_proper
from highline.minibatch.tempering import warn_of_width
from highline.minibatch.twins import assign, dot

SECONDS_PER_NORMAL = 1.5e-8
# A slice draws at most this many random numbers, so that they stay in the processor's cache.
SLICE_NUMBERS = 1 << 16


class Plan(NamedTuple):
    draws: int
    burn_in: int
    thin: int


class Chain(NamedTuple):
    """All that lasts from one slice of steps to the next."""

    proposal: Proposal
    plan: Plan
    current: Site
    candidate: Site
    work: Floats
    kept: Floats  # the draws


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
    if isinstance(target, GaussianStream):
        size, rows = checks.integer("batch_size", batch_size), math.inf
    else:
        rows = finite_sum(target, "target").size
        size = checked_batch_size(batch_size, target.size)
    proposal = checks.instance("sampler", sampler, Sampler, "MHBT(1, effective_size=5)")._proposal()
    plan = Plan(
        checks.integer("draws", draws),
        checks.integer("burn_in", burn_in, at_least=0),
        checks.integer("thin", thin),
    )
    runs, seed, dimension = checks.integer("runs", runs), checks.seed(seed), target.dimension
    x0 = _starts(x0, runs, dimension)
    corrected = proposal.kind != LANGEVIN
    if corrected and isinstance(target, Objective) and target.loss is None:
        raise ValueError(
            f"{type(sampler).__name__} needs the target's loss, but it is None; pass minus the "
            "mean log-likelihood as Objective(..., loss=)"
        )
    fresh = size * (dimension + 1) if isinstance(target, GaussianStream) else 0
    numbers = runs * (2 * plan.draws * dimension + 100) + 4 * fresh + 3 * size
    limits.require_memory(8 * (numbers + (0 if fresh else rows)), "sample")
    require_proper(target, size if corrected else None)

    if isinstance(target, GaussianStream):
        per_step = 2 * compiled_seconds(size, dimension)
    else:
        per_step = 2 * seconds_per_batch(target, size, np.atleast_2d(x0)[0])
    per_step += SECONDS_PER_NORMAL * (fresh + dimension)
    longest = max(1, SLICE_NUMBERS // (fresh + size + dimension))
    slice_steps = min(longest, steps_per_slice(per_step))
    diverged_at, kept, rates = repeat(
        functools.partial(_run, target, proposal, size, plan, x0, slice_steps),
        runs=runs,
        seed=seed,
        seconds=per_step * (plan.burn_in + plan.draws * plan.thin),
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
        burn_in=plan.burn_in,
        thin=plan.thin,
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
    proposal: Proposal,
    batch_size: int,
    plan: Plan,
    x0: Floats,
    slice_steps: int,
    index: int,
    seed: np.random.SeedSequence,
    report: Report,
) -> tuple[float, Floats, float]:
    """The step at which one chain diverged, its draws, and its acceptance rate."""
    # A stream for each kind of number, so that the chain does not depend on the slices' length.
    for_batches, for_normals, for_uniforms = map(np.random.default_rng, seed.spawn(3))
    source, d = batch_source(target, batch_size, for_batches), target.dimension
    current, candidate = (Site(np.zeros(d), np.zeros(d), np.zeros(1)) for _ in range(2))
    current.theta[:] = x0 if x0.ndim == 1 else x0[index]
    oracle, rows = source(1)
    compiled = isinstance(oracle, Rows)
    (_compiled_evaluate if compiled else evaluate)(oracle, proposal, rows[0], current)
    for name, values in (("loss", -current.likelihood), ("gradient", -current.slope)):
        if not np.isfinite(values).all():
            raise ValueError(
                f"{name} must be finite at x0, but got {values[~np.isfinite(values)][0]}"
            )

    advance = _compiled_advance if compiled else _advance
    kept = np.full((plan.draws, d), np.inf)
    chain = Chain(proposal, plan, current, candidate, np.zeros(d), kept)
    steps, done, accepted = plan.burn_in + plan.draws * plan.thin, 0, 0
    while done < steps:
        count = min(slice_steps, steps - done)
        oracle, rows = source(count)
        normals, uniforms = for_normals.standard_normal((count, d)), for_uniforms.random((count, 2))
        sound, done, accepted = advance(oracle, chain, (rows, normals, uniforms), done, accepted)
        if not sound:
            return float(done), kept, accepted / max(1, done - plan.burn_in)
        report(count / steps)
    return math.inf, kept, accepted / (steps - plan.burn_in)


def _advance(
    oracle: Oracle, chain: Chain, luck: tuple[Integers, Floats, Floats], done: int, accepted: int
) -> tuple[bool, int, int]:
    """Take a step for each row of `luck`. Return whether all were sound, and the new counts."""
    rows, normals, uniforms = luck  # a step's batch, its Z, and its coin and acceptance
    proposal, plan, current, candidate, work, kept = chain
    for k in range(len(rows)):
        done += 1
        propose(proposal, current, normals[k], uniforms[k, 0], candidate.theta)
        if not dot(candidate.theta, candidate.theta) <= DIVERGED:
            return False, done, accepted
        evaluate(oracle, proposal, rows[k], candidate)
        ratio = log_acceptance(proposal, current, candidate, work)
        if not ratio < math.inf:
            return False, done, accepted
        if ratio >= 0 or uniforms[k, 1] < math.exp(ratio):
            # The batch is accepted with the point. After a rejection, the old batch's values stand.
            assign(current.theta, candidate.theta)
            assign(current.slope, candidate.slope)
            current.likelihood[0] = candidate.likelihood[0]
            accepted += done > plan.burn_in
        draw, skipped = divmod(done - plan.burn_in, plan.thin)
        if draw > 0 and skipped == 0:
            assign(kept[draw - 1], current.theta)
    return True, done, accepted


_compiled_evaluate, _compiled_advance = kernel(inspect.unwrap(evaluate)), kernel(_advance)
