"""Phase diagrams: their cost against single SciPy curves, and how it scales."""

import math
import os
from collections.abc import Iterator

import numpy as np

import highline as hl
from highline.base.parallel import core_count
from validation.benchmarks.baseline import scipy_seconds
from validation.benchmarks.harness import Row, best_time, peak_bytes


def seconds(rows: int, columns: int, repeats: int) -> float:
    """The time of a diagram to t = 1e12. Every cell has β + δ < 2, so every cell is solved."""
    beta, delta = np.linspace(0, 0.5, rows), np.linspace(0, 1.49, columns)

    def work():
        hl.phase_diagram(hl.AdaGradNorm(), beta=beta, delta=delta)

    return best_time(work, repeats, warm_up=False)


def run() -> Iterator[Row]:
    seconds(2, 2, 1)
    small, large, curve = seconds(10, 100, 3), seconds(100, 100, 3), scipy_seconds()
    work = "a 100 × 100 phase diagram to t = 1e12"
    yield Row(
        work,
        large / curve,
        "times the time of one SciPy curve",
        f"{large:.1f} s on {core_count()} cores against {curve:.2f} s",
        at_most=6,
    )
    yield Row(
        work,
        large / small,
        "times the time of a tenth of the cells",
        f"{large:.1f} s against {small:.2f} s",
        at_most=12,
    )
    peak = peak_bytes(lambda: seconds(100, 100, 1))
    yield Row(work, peak / 1e6, "MB at the peak", "beside what the imports take", at_most=500)
    if core_count() >= 2 and hasattr(os, "sched_setaffinity"):
        cores, times = os.sched_getaffinity(0), [math.inf, math.inf]
        try:
            for count in (1, 2) * 2:
                os.sched_setaffinity(0, sorted(cores)[:count])
                times[count - 1] = min(times[count - 1], seconds(100, 100, 1))
        finally:
            os.sched_setaffinity(0, cores)
        yield Row(
            "the same, on two cores",
            times[0] / times[1],
            "times as fast as on one",
            f"{times[1]:.1f} s against {times[0]:.1f} s",
        )
