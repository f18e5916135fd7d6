"""Random valid calls, at ordinary and at extreme scales: none may be wrong in silence."""

import collections
import contextlib
import queue
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from highline.base.parallel import core_count
from validation.checks.campaign.calls import IMPORTS, draw
from validation.checks.campaign.trial import Outcome, Worker
from validation.checks.harness import Check

CALLS, QUICK_CALLS, SEED = 2000, 30, 0
LIMIT_SECONDS, SLOW_SECONDS = 20.0, 2.0
# At least this share of the calls that return must be confirmed by a tighter solve.
CONFIRMED = 0.9
# At most this share of the ordinary calls may be refused until they end earlier.
MOST_SHORTENED = 0.01


def faults(outcome: Outcome) -> dict[str, str]:
    """Each way in which a call fell short, with its details."""
    found = {}
    if outcome.failure:
        # A draw can be invalid, such as a friction above d. Read each refusal to see that it is.
        found["refused" if outcome.failure.startswith("ValueError") else "failed"] = outcome.failure
    elif outcome.shortened:
        found["shortened"] = outcome.shortened
    if outcome.misses:
        found["missed, with a warning" if outcome.excused else "wrong"] = "\n".join(outcome.misses)
    if outcome.seconds > SLOW_SECONDS:
        found["slow"] = f"{outcome.seconds:.1f} s"
    return found


def outcomes(sources: list[str], limit: float, workers: int) -> Iterator[Outcome]:
    idle = queue.SimpleQueue()

    def attempt(source: str) -> Outcome:
        worker = idle.get()
        outcome = worker.attempt(source)
        idle.put(worker)
        return outcome

    with contextlib.ExitStack() as stack:
        for _ in range(workers):
            idle.put(stack.enter_context(contextlib.closing(Worker(limit))))
        yield from stack.enter_context(ThreadPoolExecutor(workers)).map(attempt, sources)


def run(
    calls: int = CALLS, seed: int = SEED, limit: float = LIMIT_SECONDS, workers: int | None = None
) -> Iterator[Check]:
    """Print each call that falls short as Python that repeats it, and then the counts."""
    ordinary, extreme = collections.Counter(), collections.Counter()
    print(IMPORTS)
    drawn = [draw(seed, index) for index in range(calls)]
    tried = outcomes([call.source for call in drawn], limit, workers or core_count())
    for index, (call, outcome) in enumerate(zip(drawn, tried, strict=True)):
        found = faults(outcome)
        (extreme if call.extreme else ordinary).update(["calls", *found, *outcome.judges])
        if found:
            print(f"\n# Call {index}, at {'extreme' if call.extreme else 'ordinary'} scales")
            for kind, details in found.items():
                print(*(f"# {kind}: {line}" for line in details.splitlines()), sep="\n")
            print(call.source, flush=True)

    both = ordinary + extreme
    print(f"\n{'':24} {'ordinary':>8} {'extreme':>8}")
    for name in dict.fromkeys(["calls", "wrong", "failed", "refused", "shortened", "slow", *both]):
        print(f"{name:24} {ordinary[name]:8} {extreme[name]:8}")
    returned = max(calls - both["failed"] - both["refused"], 1)
    yield Check(f"silent misses of rtol in {calls} calls", both["wrong"], 0, 0, relative=False)
    yield Check("failures at ordinary scales", ordinary["failed"], 0, 0, relative=False)
    shortened = ordinary["shortened"] / max(ordinary["calls"], 1)
    yield Check("the share that had to end earlier", shortened, 0, MOST_SHORTENED, relative=False)
    confirmed = min(both["tighter_solve"] / returned, 1)
    yield Check("the share that a tighter solve could judge", confirmed, 1, 1 - CONFIRMED)


def quick() -> Iterator[Check]:
    return run(QUICK_CALLS, workers=1)
