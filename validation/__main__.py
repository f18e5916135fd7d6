"""Hold the library against theory: `python -m validation [NAME ...]`.

Each module of `validation.checks` gives rows from its `run()`, and may give a few cheap ones from
its `quick()`. The exit status is 1 if a row misses, and 3 if a module crashes or gives no rows.
"""

import argparse
import contextlib
import importlib
import io
import multiprocessing
import pkgutil
import sys
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from types import ModuleType

from threadpoolctl import threadpool_limits

from highline.base.parallel import core_count
from validation import checks
from validation.checks.harness import Check

MISSED, CRASHED = 1, 3
CAMPAIGNS = "finite", "campaign"
HEADER = f"{'':4} {'measured':>17} {'expected':>17} {'gap':>8} {'allowed':>8}"


def available() -> list[str]:
    return [
        found.name for found in pkgutil.iter_modules(checks.__path__) if found.name != "harness"
    ]


def line(check: Check) -> str:
    gap = abs(check.measured - check.expected)
    if check.relative and check.expected:
        gap /= abs(check.expected)
    return (
        f"{'ok' if check.passed else 'MISS':4} {check.measured:17.10g} {check.expected:17.10g} "
        f"{gap:8.2g} {check.tolerance:8.2g} {'rel' if check.relative else 'abs'}  {check.name}"
    )


def module(name: str) -> ModuleType:
    return importlib.import_module(f"{checks.__name__}.{name}")


def report(name: str, done: list[Check], quick: bool, first_miss: bool) -> bool:
    """Print one module's rows as they come, and add them to `done`. False if it crashed."""
    print(f"\n== {name}\n{HEADER}", flush=True)
    started, before = time.process_time(), len(done)
    try:
        found = module(name)
        for check in found.quick() if quick and hasattr(found, "quick") else found.run():
            print(line(check), flush=True)
            done.append(check)
            if first_miss and not check.passed:
                break
        if len(done) == before:
            raise RuntimeError(f"{name} checked nothing")
    except (Exception, SystemExit):  # The other modules still deserve their turn.
        print(f"CRASH in {name}\n{traceback.format_exc()}", flush=True)
        return False
    print(f"({time.process_time() - started:.1f} s of CPU time)")
    return True


def transcript(name: str, first_miss: bool) -> tuple[str, list[Check], bool]:
    """What `report` prints, its rows, and whether it came to its end."""
    rows: list[Check] = []
    with contextlib.redirect_stdout(io.StringIO()) as printed, threadpool_limits(1):
        ended = report(name, rows, False, first_miss)
    return printed.getvalue(), rows, ended


def report_all(names: list[str], done: list[Check], first_miss: bool) -> list[str]:
    """The campaigns each use every core, and the other modules then share them. Returns crashes."""
    crashed = [n for n in names if n in CAMPAIGNS and not report(n, done, False, first_miss)]
    with ProcessPoolExecutor(core_count(), multiprocessing.get_context("spawn")) as pool:
        # A worker cannot find a function of `__main__` by that name.
        task = importlib.import_module("validation.__main__").transcript
        jobs = {
            name: pool.submit(task, name, first_miss) for name in names if name not in CAMPAIGNS
        }
        for name, job in jobs.items():
            printed, rows, ended = job.result()
            print(printed, end="", flush=True)
            done += rows
            crashed += [] if ended else [name]
    return crashed


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m validation", description=__doc__)
    known = available()
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(known)}")
    parser.add_argument("--quick", action="store_true", help="the short forms, in about a minute")
    parser.add_argument("--first-miss", action="store_true", help="end each check at a miss")
    options = parser.parse_args(arguments)
    quick = options.quick
    names = options.names or [name for name in known if not quick or hasattr(module(name), "quick")]
    if unknown := [name for name in names if name not in known]:
        parser.error(f"no check is named {', '.join(unknown)}; choose from {', '.join(known)}")

    done: list[Check] = []
    if quick or options.names:
        crashed = [name for name in names if not report(name, done, quick, options.first_miss)]
    else:
        crashed = report_all(names, done, options.first_miss)
    missed = [check for check in done if not check.passed]
    print(f"\n{len(done) - len(missed)} passed, {len(missed)} missed, {len(crashed)} crashed")
    for check in missed:
        print(line(check))
    for name in crashed:
        print(f"CRASH in {name}")
    return CRASHED if crashed else MISSED if missed else 0


if __name__ == "__main__":
    sys.exit(main())
