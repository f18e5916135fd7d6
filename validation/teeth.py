"""Show that the checks can fail: `python -m validation.teeth`.

A wrong factor is planted in a temporary copy of the package, one fault at a time. The checks must
pass on an unchanged copy, and end in a miss, not a crash, on each faulty one.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from validation.__main__ import MISSED

ROOT = Path(__file__).parent.parent
FACTOR = 1.03
# A copy compiles its own kernels.
MOST_SECONDS = 900


class Fault(NamedTuple):
    """Each `expression` in the package's `file` is to be multiplied by FACTOR."""

    name: str
    file: str
    expression: str
    checks: tuple[str, ...]  # the ones that should see it


FAULTS = (
    Fault(
        "the solver's noise term",
        "solver/eliminated/step.py",
        "(point[0] + constants.noise_variance) / batch",
        ("volterra", "laplace"),
    ),
    Fault(
        "the simulator's step",
        "simulator/loop.py",
        "-h * rate * slope",
        ("concentration",),
    ),
    # Both engines run this one definition, so they still agree. Only a reference can see it.
    Fault(
        "AdaGrad-Norm's rate",
        "rules/adagrad_norm.py",
        "self.eta / math.sqrt(memory.total)",
        ("volterra",),
    ),
)


def planted(fault: Fault, root: Path) -> str:
    """The text of the fault's file under `root`, with the wrong factor in it."""
    source = (root / "highline" / fault.file).read_text(encoding="utf-8")
    if fault.expression not in source:
        raise LookupError(
            f"highline/{fault.file} no longer holds `{fault.expression}`, so no fault can be "
            f"planted in {fault.name}; update FAULTS in validation/teeth.py"
        )
    return source.replace(fault.expression, f"({FACTOR} * {fault.expression})")


def copy(source: Path, target: Path) -> Path:
    """Compiled kernels come along: their cached names change with their sources."""
    for package in ("highline", "validation"):
        shutil.copytree(source / package, target / package, ignore=shutil.ignore_patterns("*.pyc"))
    return target


def validate(root: Path, names: Sequence[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-m", "validation", *names],
        cwd=root,
        env=os.environ | {"PYTHONPATH": str(root), "PYTHONIOENCODING": "utf-8"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=MOST_SECONDS,
    )


def caught(outcome: subprocess.CompletedProcess[str]) -> bool:
    """Python's own status after a crash is also 1, so a row must show the miss."""
    return outcome.returncode == MISSED and "\nMISS " in outcome.stdout


def show(title: str, good: bool, outcome: subprocess.CompletedProcess[str]) -> bool:
    if good:
        totals = next(line for line in outcome.stdout.splitlines() if line.endswith(" crashed"))
        print(f"ok     {title}: {totals}", flush=True)
    else:
        print(f"{outcome.stdout}\nFAILED {title}: exit status {outcome.returncode}", flush=True)
    return good


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.teeth", description=__doc__)
    parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as folder:
        clean = copy(ROOT, Path(folder, "clean"))
        sources = [planted(fault, clean) for fault in FAULTS]
        outcome = validate(clean, sorted({name for fault in FAULTS for name in fault.checks}))
        if not show("the unchanged copy must pass", outcome.returncode == 0, outcome):
            return 1
        verdicts = []
        for k, (fault, source) in enumerate(zip(FAULTS, sources, strict=True)):
            root = copy(clean, Path(folder, str(k)))
            (root / "highline" / fault.file).write_text(source, encoding="utf-8")
            outcome = validate(root, fault.checks)
            title = f"{FACTOR} times {fault.name} must miss in {' or '.join(fault.checks)}"
            verdicts.append(show(title, caught(outcome), outcome))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
