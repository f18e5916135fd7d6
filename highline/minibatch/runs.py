"""Repeating a random run, and reporting the repeats that blew up."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from highline.base import errors, limits, parallel
from highline.base.arrays import Floats

# Called with the run's number, its own seed, and a way to report its progress. It returns the time
# at which the run blew up, or `inf`, and then its records.
Repeat: TypeAlias = Callable[[int, np.random.SeedSequence, parallel.Report], tuple[Any, ...]]

# Compiled code returns to Python about this often, for the progress bar and for Ctrl-C.
SLICE_SECONDS = 0.02
# What Python spends on starting a run. Threads only slow down runs that are not much longer.
SETUP_SECONDS = 1e-4
MOST_TASKS = 64


def steps_per_slice(seconds_per_step: float) -> int:
    return max(1, int(SLICE_SECONDS / seconds_per_step))


def repeat(
    run: Repeat,
    *,
    runs: int,
    seed: int,
    seconds: float,
    thread_safe: bool,
    unit: str,
    title: str,
    executor: Any,
    progress: bool | None,
) -> list[Floats]:
    """Call `run`, which takes about `seconds`, for each child of `seed`, and stack its results."""
    limits.require_time(runs * (seconds + SETUP_SECONDS), title)
    spread = executor is not None or (thread_safe and seconds > 10 * SETUP_SECONDS)
    work, batches = functools.partial(_run_group, run, seed), MOST_TASKS if spread else 1
    done = parallel.run_in_batches(
        work, runs, batches, executor=executor, progress=progress, title=title
    )
    diverged_at, *records = map(np.array, zip(*done, strict=True))
    if count := np.isfinite(diverged_at).sum():
        errors.warn(
            f"{count} of {runs} runs blew up or met a NaN from the objective, the first at {unit} "
            f"{diverged_at.min():g}; their values are inf from diverged_at on",
            errors.DivergenceWarning,
        )
    return [diverged_at, *records]


def _run_group(run: Repeat, seed: int, group: range, report: parallel.Report) -> list[Any]:
    def scaled(share: float) -> None:
        report(share / len(group))

    # Overflow is an outcome here, which the result marks.
    with np.errstate(all="ignore"):
        return [run(i, np.random.SeedSequence(seed, spawn_key=(i,)), scaled) for i in group]
