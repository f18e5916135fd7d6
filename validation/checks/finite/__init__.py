"""Random ordinary calls on finite problems: each default answer must hold against NumPy loops."""

import collections
import concurrent.futures
import functools
import multiprocessing
from collections.abc import Iterator

import numpy as np
from threadpoolctl import threadpool_limits

from validation.checks.finite.calls import IMPORTS, Call
from validation.checks.finite.evidence import RIGHT, UNDECIDED, WRONG
from validation.checks.finite.trial import FAILED, REFUSED, Outcome, attempt
from validation.checks.harness import Check

CALLS, QUICK_CALLS, SEED = 1000, 25, 2027
MOST_REFUSED, MOST_UNDECIDED = 0.02, 0.2


def outcome_of(seed: int, index: int) -> Outcome:
    with threadpool_limits(1):
        return attempt(Call(seed, index).source)


def outcomes(calls: int, seed: int, workers: int | None) -> Iterator[Outcome]:
    task = functools.partial(outcome_of, seed)
    if workers == 1:
        yield from map(task, range(calls))
        return
    with concurrent.futures.ProcessPoolExecutor(
        workers, multiprocessing.get_context("spawn")
    ) as pool:
        yield from pool.map(task, range(calls))


def snippet(index: int, outcome: Outcome) -> str:
    """Python that repeats a call, under comments that say how it went."""
    notes = [f"Call {index} is {outcome.verdict}", outcome.reason]
    if outcome.method:
        notes[0] += f", by {outcome.method} in {outcome.seconds:.2f} s"
    if outcome.stray_warning:
        notes.append(f"It warned: {outcome.stray_warning}")
    return "".join(f"# {line}\n" for note in notes for line in note.splitlines()) + outcome.source


def run(calls: int = CALLS, seed: int = SEED, workers: int | None = None) -> Iterator[Check]:
    """Print each call that is not plainly right as Python that repeats it, and then the counts."""
    print(IMPORTS)
    done = []
    for index, outcome in enumerate(outcomes(calls, seed, workers)):
        done.append(outcome)
        if outcome.verdict != RIGHT or outcome.stray_warning:
            print(f"\n{snippet(index, outcome)}", flush=True)

    counts = collections.Counter(outcome.verdict for outcome in done)
    methods = collections.Counter(outcome.method for outcome in done if outcome.method)
    print(
        "",
        *(f"{counts[each]} {each}" for each in (RIGHT, WRONG, UNDECIDED, REFUSED, FAILED)),
        sep="\n",
    )
    print(
        *(f"{count / calls:.1%} by {method}" for method, count in methods.most_common()), sep="\n"
    )
    if seconds := [outcome.seconds for outcome in done if outcome.method == "runs"]:
        print(
            f"Runs took a median of {np.median(seconds):.2f} s, and at worst {max(seconds):.1f} s."
        )
        print(f"{sum(not outcome.settled for outcome in done)} of their means did not settle.")

    warned = sum(bool(outcome.stray_warning) for outcome in done)
    yield Check(f"wrong answers in {calls} finite calls", counts[WRONG], 0, 0, relative=False)
    yield Check("calls that failed", counts[FAILED], 0, 0, relative=False)
    yield Check("calls with a warning that was not due", warned, 0, 0, relative=False)
    yield Check("the share refused", counts[REFUSED] / calls, 0, MOST_REFUSED, relative=False)
    yield Check("the share undecided", counts[UNDECIDED] / calls, 0, MOST_UNDECIDED, relative=False)


def quick() -> Iterator[Check]:
    return run(QUICK_CALLS, workers=1)
