"""The flags that several commands share. Each `add_…` has a function that reads its flags back."""

import argparse
import bisect
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.schedules import Scaled
from highline.algorithms.updates.optim import Optimiser
from highline.base import checks
from highline.cli import specs
from highline.methods.predict import METHOD_NAMES

CONNECTION_SECONDS = 10


def add_rules(parser: argparse.ArgumentParser, default: str = "adagrad-norm") -> None:
    parser.set_defaults(default_rule=default)
    parser.add_argument(
        "--rule",
        action="append",
        metavar="NAME:KEY=VALUE,...",
        help=f"{', '.join(specs.RULES)}, or your own as FILE.py:NAME; may be repeated (default: "
        f"{default}). Join to it, with +, a schedule or any of {', '.join(specs.WRAPPERS)}, as "
        "in constant:gamma=1+momentum:friction=0.5, or your own update as FILE.py:NAME",
    )
    parser.add_argument(
        "--schedule",
        action="append",
        metavar="NAME:KEY=VALUE",
        help="multiply every rule by cosine:until=T, linear:until=T, warmup-stable-decay:until=T, "
        "warm-up:until=T, power:exponent=A, or your own function as FILE.py:NAME; may be repeated. "
        "T is in steps for a rule in PyTorch's units",
    )
    parser.add_argument(
        "--batch-size",
        type=_batch_size,
        default=1,
        metavar="B",
        help="a number; 32,128@3000 for one that changes at step 3000, or on a law at that t; or "
        "your own function or array as FILE.py:NAME (default: 1)",
    )


def _batch_size(text: str) -> Any:
    if ".py:" in text:
        return specs.build("--batch-size", text, {})
    try:
        if ".." in text:
            low, high = map(int, text.split(".."))
            return slice(low, high)
        first, *later = text.split(",")
        changes = sorted((float(at), int(size)) for size, at in (x.split("@") for x in later))
        starts, sizes = zip((0.0, int(first)), *changes, strict=True)
    except ValueError:
        advice = f"give a whole number, or a ramp such as 32,128@3000, but got {text!r}"
        raise argparse.ArgumentTypeError(advice) from None

    def ramp(when: float) -> Any:
        return sizes[bisect.bisect(starts, when) - 1]

    ramp.__name__ = text
    return ramp if later else sizes[0]


def rules_from(arguments: argparse.Namespace) -> dict[str, Rule]:
    """Each rule, under the text that spelled it and its schedules."""
    return {"+".join(texts): rule_of(*texts) for texts in rule_texts(arguments)}


def rule_texts(arguments: argparse.Namespace) -> list[list[str]]:
    """For each rule, its text and then those of the schedules."""
    schedules = arguments.schedule or []
    return [[text, *schedules] for text in arguments.rule or [arguments.default_rule]]


def rule_of(text: str, *schedules: str) -> Any:
    # A plus also turns up in numbers and in the names of files.
    parts: list[str] = []
    joined = {**specs.WRAPPERS, **specs.SCHEDULES}
    for piece in text.split("+"):
        is_whole = parts and (
            ".py:" in parts[-1] or specs.built_in(parts[-1], {**specs.RULES, **joined})
        )
        if parts and not (specs.built_in(piece, joined) or (is_whole and ".py:" in piece)):
            parts[-1] += f"+{piece}"
        else:
            parts.append(piece)
    if specs.built_in(parts[0], specs.WRAPPERS) and not specs.built_in(parts[0], specs.RULES):
        raise ValueError(f"--rule {text} needs a rule to wrap, as in constant:gamma=1+{text}")
    in_our_units = specs.RULES_WITH_GAMMA if "gamma" in parts[0] else {}
    rule = specs.build("--rule", parts[0], {**specs.RULES, **in_our_units})
    wrappers = [part for part in parts[1:] if not specs.built_in(part, specs.SCHEDULES)]
    for part in [*(part for part in parts[1:] if part not in wrappers), *schedules]:
        rule = _scheduled(rule, part)
    for part in wrappers:
        rule = specs.build("--rule", part, specs.WRAPPERS, rule)
    return rule


def _scheduled(rule: Rule, text: str) -> Rule:
    function = specs.build("--schedule", text, specs.SCHEDULES)
    if getattr(function, "__name__", "") == "<lambda>":
        function.__name__ = text
    if not isinstance(rule, Optimiser):
        return Scaled(rule, checks.function("--schedule", function))
    if rule.schedule is not None:
        raise ValueError(
            f"{rule!r} takes one schedule, so leave out {text}; ours take warmup=STEPS"
        )
    return dataclasses.replace(rule, schedule=function)


def add_times(parser: argparse.ArgumentParser, horizon: float) -> None:
    parser.set_defaults(default_horizon=horizon)
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--t-max",
        type=float,
        default=horizon,
        metavar="T",
        help=f"the horizon, in steps / d (default: {horizon:g})",
    )
    add("--t", type=float, nargs="+", metavar="T", help="these times instead")
    add(
        "--iterations",
        type=float,
        nargs="+",
        metavar="N",
        help="a number of steps instead, or several at which to report",
    )
    parser.add_argument(
        "--samples",
        type=float,
        nargs="+",
        metavar="N",
        help="a budget of samples instead, or several. In a search, --iterations caps the steps",
    )
    parser.add_argument(
        "--shuffle",
        action="store_true",
        help="with --data, visit every row once an epoch (default: draw rows with replacement)",
    )


def training_from(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords that say how long to train, and in what batches."""
    counts = {"iterations": arguments.iterations, "samples": arguments.samples}
    length = {name: x if len(x) > 1 else x[0] for name, x in counts.items() if x}
    if not length or arguments.t or arguments.t_max is not arguments.default_horizon:
        length["t"] = arguments.t or arguments.t_max
    return length | {"batch_size": arguments.batch_size, "shuffle": arguments.shuffle}


def add_solver(
    parser: argparse.ArgumentParser, methods: Sequence[str] = METHOD_NAMES, rtol: str = "1e-8"
) -> None:
    parser.add_argument(
        "--rtol", type=float, default=rtol, help=f"relative error (default: {rtol})"
    )
    remark = ", which takes real runs where no equations hold" if "runs" in methods else ""
    parser.add_argument(
        "--method", choices=methods, default="auto", help=f"(default: auto{remark})"
    )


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
