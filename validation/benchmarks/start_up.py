"""How long a new process takes to give its first result, with and without compiled code."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from validation.benchmarks.harness import Row, best_time

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "6bdadc4"
FIRST_CURVE = (
    "import highline as hl; "
    "hl.predict(hl.Problem(hl.PowerLaw(0.2), delta=1.3), hl.AdaGradNorm(), 1e8)"
)
SECOND_CURVE = (
    "hl.predict(hl.Problem.scaling_law(1000, eigenvalue_exponent=1.2, target_exponent=0.4), "
    "hl.optim.SGD(0.05, 0.9, weight_decay=1e-4, schedule=hl.Cosine(5000)), "
    "iterations=5000, batch_size=64)"
)
NOTHING_COMPILED = f"""
from numba.core import event
with event.install_recorder("numba:compile") as compiled:
    {FIRST_CURVE}; {SECOND_CURVE}
assert not compiled.buffer, "a second process compiled something"
"""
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


def seconds(*arguments: str, cold: bool = False, package: Path = ROOT, repeats: int = 2) -> float:
    def work() -> None:
        with tempfile.TemporaryDirectory() as folder:
            variables = {"PYTHONPATH": str(package)} | ({"NUMBA_CACHE_DIR": folder} if cold else {})
            command, options = (
                [sys.executable, *arguments],
                {"capture_output": True, "timeout": 600},
            )
            subprocess.run(command, cwd=folder, env=os.environ | variables, check=True, **options)

    return best_time(work, repeats, warm_up=False)


def run() -> Iterator[Row]:
    numba, meaning = seconds("-c", "import numba", repeats=10), "times `import numba`"
    first = seconds("-c", FIRST_CURVE, cold=True)
    detail = f"{first:.1f} s against {numba:.2f} s"
    yield Row("the first `predict`, on an empty cache", first / numba, meaning, detail, at_most=25)
    seconds("-c", f"{FIRST_CURVE}; {SECOND_CURVE}", repeats=1)
    second = seconds("-c", NOTHING_COMPILED, repeats=5)
    work = "the README's first two predictions, in a later process"
    yield Row(work, second / numba, meaning, f"{second:.2f} s", at_most=3)

    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE, "highline"], cwd=ROOT)
        subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
        before = seconds(*README_COMMAND, cold=True, package=Path(folder))
    now = seconds(*README_COMMAND, cold=True)
    yield Row(
        "the README's first command, on an empty cache",
        now / before,
        "times the first release's time",
        f"{now:.0f} s against {before:.0f} s",
        at_most=0.5,
    )
