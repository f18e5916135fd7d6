"""The largest batch that wastes few samples."""

import functools
import math
from collections.abc import Callable, Mapping

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.analysis.box import BATCH, Box
from highline.analysis.rounds import LATER
from highline.analysis.search import LEAST_VALUE
from highline.analysis.trials import Family, Trial
from highline.analysis.tuning import Tuner
from highline.base import checks
from highline.base.errors import ValidityWarning, muted, warn
from highline.base.progress import Progress
from highline.methods.predict import RUNS, method_for
from highline.methods.runs import LEAST_FIRST, needing_runs, require_time
from highline.problem.problem import Problem
from highline.results.curves import ACCURACIES
from highline.results.sweeps import CriticalBatchSize
from highline.results.tuning import Tuning

# Batches double until they need this many times the samples that are allowed.
FURTHEST = 3.0
# Steps are found to within the first share. Real runs resolve them, and the batch, to the second.
STEP_TOLERANCE, ROUGH_TOLERANCE = 0.01, 0.15
# About this many runs are tuned, so a search by real runs gets this share of its usual time.
USUAL_TUNINGS, EFFORT = 40, 0.1


def critical_batch_size(
    problem: Problem,
    family: Rule | Callable[..., Rule],
    *,
    bounds: Mapping[str, tuple[float, float]],
    samples: int,
    overhead: float = 0.2,
    quantity: str | None = None,
    method: str = "auto",
    progress: bool | None = None,
) -> CriticalBatchSize:
    """Find the largest batch that does as well as batches of 1, with only a few more samples.

    This is the definition of arXiv 2410.21676. Every run is tuned afresh by `tune`, whose
    arguments the others are. The search takes a longer run, and a smaller batch, to be no worse.

    Args:
        problem: A finite problem.
        family: A rule, its class, or a function that may ask for `iterations` and `batch_size`.
        bounds: The ranges of the settings. They must suit every batch size.
        samples: The target is the least risk that batches of 1 reach with this many.
        overhead: The share of further samples that a larger batch may take to reach it.

    Raises:
        ValueError: The search needs over about a minute of real runs.

    Warns:
        ValidityWarning: As for `tune`, about a run that decides the answer.
    """
    from scipy.optimize import brentq

    samples = checks.integer("samples", samples, at_most=checks.LARGEST_EXACT)
    allowed = int((1 + checks.number("overhead", overhead, at_least=0)) * samples * (1 + 1e-15))
    if BATCH in (box := Box(bounds)).ranges:
        raise ValueError("critical_batch_size varies batch_size itself, so leave it out of bounds")
    base = Trial(problem, None, samples, None, 1, False, quantity, 1e-8, method).checked()
    if (quantity := base.quantity) in ACCURACIES:
        raise ValueError(f"critical_batch_size compares runs by a loss, and not by the {quantity}")
    builder, remarks = Family(family, box.ranges, "bounds"), dict[tuple[int, int], list[str]]()
    if by_runs := method_for(base.question()) is RUNS:
        _require_time(base, box, LEAST_FIRST)

    @functools.cache
    def tuned(batch: int, steps: int) -> Tuning:
        # A mean of runs is cheaper at the end alone than as a whole curve.
        trial = base._replace(iterations=[steps] if by_runs else steps, batch_size=batch)
        with muted() as remarks[batch, steps]:
            return Tuner(trial, builder, box, bar).result(EFFORT)

    def shortfall(batch: int, steps: float) -> float:
        return math.log(max(tuned(batch, round(steps)).value, LEAST_VALUE) / target)

    def least_steps(batch: int, guess: int) -> int | None:
        low = high = guess
        while shortfall(batch, high) > 0:
            if (low := high) * batch > FURTHEST * allowed:
                return None
            high *= 2
        while low > 1 and shortfall(batch, low) <= 0:
            low, high = low // 2, low
        if shortfall(batch, low) > 0:
            rtol = ROUGH_TOLERANCE if by_runs else STEP_TOLERANCE
            brentq(functools.partial(shortfall, batch), low, high, xtol=0.5, rtol=rtol)
        return min(n for size, n in remarks if size == batch and shortfall(batch, n) <= 0)

    def filled(batch: int) -> tuple[int, int]:
        """The largest batch that takes as many of the steps allowed, and their number."""
        steps = max(allowed // batch, 1)
        return allowed // steps, steps

    def fits(batch: int) -> bool:
        return batch <= allowed and shortfall(*filled(batch)) <= 0

    with Progress(USUAL_TUNINGS * box.usual_trials, "critical batch size", progress) as bar:
        start, first = getattr(base.start(), quantity)[0], tuned(1, samples)
        if not LEAST_VALUE < (target := first.value) < start:
            raise ValueError(
                f"batches of 1 take the {quantity} from {start:.3g} to {target:.3g}, which is no "
                "target to compare runs by; change samples or bounds"
            )
        if by_runs := bool(first.prediction.runs):
            _require_time(base, box, first.prediction.runs or 0)
        batch, needed = 1, {1: samples}
        while needed[batch] > 1 and (steps := least_steps(2 * batch, -(-needed[batch] // 2))):
            needed[batch := 2 * batch] = steps
        best = next((size for size in reversed(needed) if size > 1 and fits(size)), 1)
        # Where one step is enough, the doubling above has ended early.
        while fits(beyond := 2 * best):
            best = beyond
        while beyond - best > max(ROUGH_TOLERANCE * best * by_runs, 1):
            middle = (best + beyond) // 2
            best, beyond = (middle, beyond) if fits(middle) else (best, middle)
        if best > 1:
            best, steps = filled(best)
            needed[best] = least_steps(best, steps) or steps

    for run in dict.fromkeys([(1, samples), (best, needed[best]), filled(beyond)]):
        for remark in remarks.get(run, ()):
            warn(f"with batches of {run[0]}, {remark}", ValidityWarning)
    sizes = sorted(needed)
    found = [tuned(size, needed[size]) for size in sizes]
    return CriticalBatchSize(
        batch_size=best,
        target=target,
        overhead=float(overhead),
        quantity=quantity,
        batch_sizes=np.array(sizes),
        iterations=np.array([needed[size] for size in sizes]),
        settings={name: np.array([each.settings[name] for each in found]) for name in bounds},
        methods=np.array([each.prediction.method for each in found]),
        problem=problem,
    )


def _require_time(base: Trial, box: Box, settling_runs: int) -> None:
    """Refuse the whole search, if even the fewest runs for each tuning would take too long."""
    runs = box.usual_trials + sum(each.settings * each.least_runs for each in LATER) + settling_runs
    reason = f"the critical batch size takes about {USUAL_TUNINGS} searches by real runs"
    with needing_runs(reason, "ask for fewer samples, or sweep the batch_size"):
        require_time(base.question(), USUAL_TUNINGS * runs)
