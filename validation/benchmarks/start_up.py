"""How long a new process takes to give its first result, with and without compiled code."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from validation.benchmarks.harness import ROOT, Row, best_time, best_times, released

# Each release, and the most that the first command may take of its time there.
RELEASES = {"0.1": ("6bdadc4", 0.5), "0.2": ("b602d0b", 1)}
FIRST_CURVE = (
    "import highline as hl; "
    "hl.predict(hl.Problem(hl.PowerLaw(0.2), delta=1.3), hl.AdaGradNorm(), 1e8)"
)
README = (ROOT / "README.md").read_text(encoding="utf-8")
TWO_PREDICTIONS = README.split("```python")[1].split("```")[0]
README_COMMAND = [
    "-m",
    "highline",
    "compare",
    "--delta",
    "1.3",
    "--seed",
    "0",
    "--plot",
    "compare.png",
]
IMPORTS = "times `import numba`"


def python(*arguments: str, cold: bool = False, package: Path = ROOT) -> Callable[[], None]:
    def work() -> None:
        with tempfile.TemporaryDirectory() as folder:
            variables = os.environ | {"PYTHONPATH": str(package), "PYTHONDONTWRITEBYTECODE": ""}
            variables |= {"NUMBA_CACHE_DIR": folder} if cold else {}
            command = [sys.executable, *arguments]
            subprocess.run(command, cwd=folder, env=variables, check=True, capture_output=True)

    return work


def seconds(work: Callable[[], None], repeats: int = 2) -> float:
    return best_time(work, repeats, warm_up=False)


def in_imports(name: str, work: Callable[[], None], at_most: float) -> Row:
    ours, numba = best_times(work, python("-c", "import numba"), rounds=8)
    return Row(name, ours / numba, IMPORTS, f"{ours:.2f} s against {numba:.2f} s", at_most=at_most)


def from_a_wheel() -> Row:
    """Each process starts with an empty cache, and so is like the first."""
    # It is built with this environment's numba, which is the one that will run it.
    install = "-m", "pip", "install", "--no-deps", "--no-build-isolation", "--target"
    with tempfile.TemporaryDirectory() as folder:
        python(*install, folder, str(ROOT))()
        work = python("-c", TWO_PREDICTIONS, cold=True, package=Path(folder))
        return in_imports("the README's first two predictions, after installing a wheel", work, 4)


def from_a_checkout() -> Row:
    work = python("-c", TWO_PREDICTIONS)
    return in_imports("the same in a later process of a source checkout", work, 3)


def first_curve() -> Row:
    numba = seconds(python("-c", "import numba"), repeats=10)
    first = seconds(python("-c", FIRST_CURVE, cold=True))
    name = "the first `predict` of a source checkout, which compiles"
    return Row(name, first / numba, IMPORTS, f"{first:.1f} s against {numba:.2f} s", at_most=25)


def first_command() -> Iterator[Row]:
    for release, (commit, at_most) in RELEASES.items():
        with released(commit) as folder:
            works = (python(*README_COMMAND, cold=True, package=each) for each in (ROOT, folder))
            now, before = best_times(*works, rounds=2)
        yield Row(
            "the README's first command, on an empty cache",
            now / before,
            f"times the time of release {release}",
            f"{now:.0f} s against {before:.0f} s",
            at_most=at_most,
        )


def run() -> Iterator[Row]:
    yield from_a_wheel()
    yield from_a_checkout()
    yield first_curve()
    yield from first_command()
