"""Show that the checks can fail: `python -m validation.planted_bugs [NAME ...]`.

A wrong factor is planted in a temporary copy of the package, one bug at a time. The checks must
pass on an unchanged copy. With a bug, each check that is listed for it must miss, and not crash.
A check that has a quick form is run in that form.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Container, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from validation.__main__ import MISSED, available

ROOT = Path(__file__).parent.parent
# A copy compiles its own kernels.
MOST_SECONDS = 1800


class Bug(NamedTuple):
    """Each `expression` in the package's `file` is to be multiplied by `factor`."""

    name: str
    file: str
    expression: str
    checks: tuple[str, ...]
    factor: float = 1.03


STEP = "the simulator's step", "simulator/loop.py", "-h * rate * slope"
BUGS = (
    Bug(
        "the noise in the fast solver",
        "solver/eliminated/step.py",
        "(load(points[VARIANCE], 0) + noise) / batch",
        ("volterra", "laplace", "long_time", "campaign"),
    ),
    Bug(
        "the noise of several outputs",
        "solver/outputs/coupling.py",
        "kicks * found.noise[i, j]",
        ("networks",),
    ),
    Bug(
        "the noise in the general solver",
        "solver/equations.py",
        "squared_slope / root / root",
        ("volterra", "schedules"),
    ),
    Bug(*STEP, ("concentration", "general", "updates", "bands")),
    # These checks measure approximations, and so allow several percent.
    Bug(*STEP, ("data", "optimisers", "gaps", "finite"), 1.5),
    Bug(
        "the mean of runs", "methods/runs.py", "np.moveaxis(values, -1, 0)[asked]", ("probes",), 1.1
    ),
    Bug(
        "a search's later rounds",
        "analysis/rounds.py",
        "each.cautious_cost",
        ("classifiers",),
        -1,
    ),
    # Both engines run this one definition, so they still agree. Only a reference can see it.
    Bug(
        "AdaGrad-Norm's rate",
        "algorithms/rules/adagrad_norm.py",
        "self.eta / math.sqrt(memory.total)",
        ("volterra", "long_time"),
    ),
    Bug(
        "a power law on a contour",
        "problem/spectra/power_law.py",
        "1 - self.beta - delta",
        ("contours",),
        1.000001,
    ),
    Bug("a fit's exponent", "analysis/logs/fit.py", 'self.parameters["kappa"]', ("logs",)),
    Bug("the finite-sum step", "minibatch/optimisers.py", "step * g[j]", ("minibatch",), 1.1),
    Bug(
        "a frontier's exponent",
        "analysis/frontier.py",
        "change.risk / change.compute",
        ("frontiers", "frontiers_dana"),
    ),
    Bug(
        "the predicted variance",
        "bands/spread/corrections.py",
        "variance[:, q]",
        ("bands",),
        1.2,
    ),
    Bug(
        "the quantile in compare",
        "bands/significance.py",
        "ndtri(FALSE_ALARMS / (4 * tests))",
        ("false_alarms",),
        0.6,
    ),
    Bug(
        "the resolution of compare",
        "bands/significance.py",
        "np.minimum(total, 700.0)",
        ("false_alarms",),
        0.5,
    ),
)


def planted(bug: Bug, root: Path) -> str:
    """The text of the bug's file under `root`, with the wrong factor in it."""
    source = (root / "highline" / bug.file).read_text(encoding="utf-8")
    if bug.expression not in source:
        raise LookupError(
            f"highline/{bug.file} no longer holds `{bug.expression}`, so no bug can be "
            f"planted in {bug.name}; update BUGS in validation/planted_bugs.py"
        )
    return source.replace(bug.expression, f"({bug.factor} * {bug.expression})")


def copy(source: Path, target: Path) -> Path:
    """Compiled kernels come along: their cached names change with their sources."""
    for package in ("highline", "validation", "figures"):
        shutil.copytree(
            source / package, target / package, ignore=shutil.ignore_patterns("*.pyc", "*.png")
        )
    return target


def validate(root: Path, names: Sequence[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [sys.executable, "-m", "validation", "--quick", "--first-miss", *names],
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


def trials(bugs: Sequence[Bug], names: Container[str], clean: Path) -> Iterator[bool]:
    """For each bug, whether each of its checks that is among `names` catches it."""
    for k, bug in enumerate(bugs):
        root = copy(clean, clean.with_name(str(k)))
        (root / "highline" / bug.file).write_text(planted(bug, clean), encoding="utf-8")
        for name in filter(names.__contains__, bug.checks):
            outcome = validate(root, [name])
            yield show(f"{name} must see {bug.factor} times {bug.name}", caught(outcome), outcome)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m validation.planted_bugs", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="checks; all by default")
    names = parser.parse_args(arguments).names or available()
    if unreached := set(names).difference(*(bug.checks for bug in BUGS)):
        parser.error(f"no bug is planted for {', '.join(sorted(unreached))}")
    with tempfile.TemporaryDirectory() as folder:
        clean = copy(ROOT, Path(folder, "clean"))
        outcome = validate(clean, names)
        if not show("the unchanged copy must pass", outcome.returncode == 0, outcome):
            return 1
        verdicts = list(trials(BUGS, names, clean))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
