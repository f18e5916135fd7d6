"""Timing, and the rows of the benchmark table."""

import contextlib
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]


class Row(NamedTuple):
    """One measured ratio, with the bound that it should meet."""

    work: str
    ratio: float
    meaning: str  # what the ratio is, as in "times as fast as a NumPy loop"
    detail: str  # the raw figures
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_least is None or self.ratio >= self.at_least) and (
            self.at_most is None or self.ratio <= self.at_most
        )


def best_time(work: Callable[[], object], repeats: int = 5, *, warm_up: bool = True) -> float:
    """The least wall time of `work`, in seconds: noise only ever adds time."""
    if warm_up:
        work()
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def best_times(*works: Callable[[], object], rounds: int = 10) -> list[float]:
    """The least time of each. They take turns, so that a slow spell of the machine hits all."""
    for work in works:
        work()
    taken = [[best_time(work, 1, warm_up=False) for work in works] for _ in range(rounds)]
    return [min(times) for times in zip(*taken, strict=True)]


def peak_bytes(work: Callable[[], object]) -> int:
    """The most memory that `work` holds at once. It should have compiled already."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@contextlib.contextmanager
def released(commit: str) -> Iterator[Path]:
    """A folder that holds the package as it was at an earlier commit."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", commit, "highline"], cwd=ROOT)
        subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
        yield Path(folder)
