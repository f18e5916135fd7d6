"""Reading a text table: time and memory per cell stay level from 1e6 to 1e7 cells."""

import io
import tempfile
import tracemalloc
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from highline.cli.reading import read_data
from validation.benchmarks.harness import Row, best_time

COLUMNS = 100
SMALL, LARGE = 10**6, 10**7
DISTINCT_ROWS = 1000


def run() -> Iterator[Row]:
    stream = io.StringIO()
    values = np.random.default_rng(0).normal(size=(DISTINCT_ROWS, COLUMNS))
    np.savetxt(stream, values, fmt="%.17g", delimiter=",")
    plain = stream.getvalue()
    # pandas keeps row names as text, so this is the slower path.
    rows = plain.replace(",", ";").replace(".", ",").splitlines(keepends=True)
    named = "".join(f"row;{row}" for row in rows)
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.csv"), Path(folder, "large.csv")

        _write(small, plain, SMALL)
        _write(large, plain, LARGE)
        read = partial(read_data, label="last")
        quick = best_time(partial(read, small), 3)
        slow = best_time(partial(read, large), 2, warm_up=False)
        baseline = best_time(partial(np.loadtxt, large, delimiter=","), 2, warm_up=False)
        yield Row(
            "reading a CSV of 1e7 cells",
            slow / quick * SMALL / LARGE,
            "times the time per cell at 1e6 cells",
            f"{slow:.2f} s against {quick:.3f} s",
            at_most=1.5,
        )
        yield Row(
            "reading a CSV of 1e7 cells",
            slow / baseline,
            "times the time of np.loadtxt",
            f"{slow:.2f} s against {baseline:.2f} s",
            at_most=2,
        )
        peaks = _peak_bytes(small), _peak_bytes(large)
        yield Row(
            "reading a CSV of 1e7 cells",
            peaks[1] / (8 * LARGE),
            "times the memory of its floats, at the peak",
            f"{peaks[1] / 1e6:.0f} MB, and {peaks[0] / 1e6:.0f} MB at 1e6 cells",
            at_most=2.5,
        )

        _write(small, named, SMALL)
        _write(large, named, LARGE)
        quick = best_time(partial(read, small, index=True), 3, warm_up=False)
        slow = best_time(partial(read, large, index=True), 2, warm_up=False)
        yield Row(
            "reading 1e7 cells with row names and decimal commas",
            slow / quick * SMALL / LARGE,
            "times the time per cell at 1e6 cells",
            f"{slow:.2f} s against {quick:.3f} s",
            at_most=1.5,
        )


def _write(path: Path, rows: str, cells: int) -> None:
    with path.open("w", encoding="ascii") as stream:
        stream.writelines([rows] * (cells // (DISTINCT_ROWS * COLUMNS)))


def _peak_bytes(path: Path) -> int:
    tracemalloc.start()
    try:
        read_data(path, "last")
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
