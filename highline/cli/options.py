"""The flags that several commands share. Each `add_…` has a function that reads its flags back."""

import argparse
import contextlib
from collections.abc import Iterator
from typing import Any

from highline import checks
from highline.cli import specs
from highline.rules.base import Rule
from highline.rules.schedules import Scaled
from highline.solver.methods import METHODS

CONNECTION_SECONDS = 10


def add_rules(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--rule",
        action="append",
        metavar="NAME:KEY=VALUE,...",
        help=f"{', '.join(specs.RULES)}, or your own as FILE.py:NAME; may be repeated "
        "(default: adagrad-norm)",
    )
    parser.add_argument(
        "--schedule",
        action="append",
        metavar="NAME:KEY=VALUE",
        help="multiply every rule by warm-up:until=T, cosine:until=T, power:exponent=A, or your "
        "own function as FILE.py:NAME; may be repeated",
    )


def rules_from(arguments: argparse.Namespace) -> dict[str, Rule]:
    """Each rule, under the text that spelled it."""
    texts = arguments.rule or ["adagrad-norm"]
    rules = {text: specs.build("--rule", text, specs.RULES) for text in texts}
    for text in arguments.schedule or ():
        function = specs.build("--schedule", text, specs.SCHEDULES)
        checks.function("--schedule", function)
        if getattr(function, "__name__", "") == "<lambda>":
            function.__name__ = text
        rules = {name: Scaled(rule, function) for name, rule in rules.items()}
    return rules


def add_times(parser: argparse.ArgumentParser, horizon: float) -> None:
    group = parser.add_mutually_exclusive_group()
    group.add_argument(
        "--t-max",
        type=float,
        default=horizon,
        metavar="T",
        help=f"the horizon, in steps / d (default: {horizon:g})",
    )
    group.add_argument("--t", type=float, nargs="+", metavar="T", help="these times instead")


def times_from(arguments: argparse.Namespace) -> Any:
    return arguments.t or arguments.t_max


def add_solver(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rtol", type=float, default=1e-8, help="relative error (default: 1e-8)")
    parser.add_argument("--method", choices=METHODS, default="auto", help="(default: auto)")


def solver_from(arguments: argparse.Namespace) -> dict[str, Any]:
    return {"rtol": arguments.rtol, "method": arguments.method, "progress": arguments.progress}


def add_runs(parser: argparse.ArgumentParser, runs: int) -> None:
    parser.add_argument("--runs", type=int, default=runs, help=f"(default: {runs})")
    parser.add_argument("--seed", type=int, help="(default: a fresh one, which is printed)")
    add_scheduler(parser)


def add_scheduler(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--scheduler", metavar="ADDRESS", help="run on the Dask cluster with this scheduler"
    )


@contextlib.contextmanager
def executor_from(arguments: argparse.Namespace) -> Iterator[Any]:
    """A Dask client for the block, or `None` for this machine's own cores."""
    if arguments.scheduler is None:
        yield None
        return
    if not arguments.scheduler.strip():
        raise ValueError("--scheduler must be an address, such as tcp://127.0.0.1:8786")
    try:
        from distributed import Client
    except ImportError:
        raise ValueError(
            "--scheduler needs Dask; install the extra with: pip install '.[dask]'"
        ) from None
    try:
        client = Client(arguments.scheduler, timeout=CONNECTION_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"--scheduler {arguments.scheduler!r} cannot be reached: {error}"
        ) from None
    with client:
        yield client
