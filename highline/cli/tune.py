"""Find a rule's best settings, each given as a range like eta=0.01..100, or the best schedule."""

import argparse
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from highline.algorithms.rules.base import Rule
from highline.analysis.asymptotics import largest_stable_lr
from highline.analysis.critical_batch import critical_batch_size
from highline.analysis.optimal_schedule import optimal_schedule
from highline.analysis.trials import QUANTITIES
from highline.analysis.tuning import tune
from highline.cli import options, output
from highline.cli.problems import add_problem, cases_from, problems_from

EXAMPLE_RULE = "adagrad-norm:eta=0.01..100,b=0.01..100"
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"([\w-]+)\s*=\s*({_NUMBER})\.\.({_NUMBER})")


class Family(NamedTuple):
    """A rule with ranges in place of some of its settings."""

    build: Callable[..., Rule]
    bounds: dict[str, tuple[float, float]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_rules(parser, EXAMPLE_RULE)
    options.add_times(parser, horizon=100)
    add = parser.add_argument
    add("--quantity", choices=QUANTITIES, help="what to minimise (default: excess_risk)")
    instead = parser.add_mutually_exclusive_group().add_argument
    instead("--largest-stable-lr", action="store_true", help="print that of each rule instead")
    instead(
        "--critical-batch-size",
        type=float,
        nargs="?",
        const=0.2,
        metavar="OVERHEAD",
        help="find the largest batch that needs only this share more --samples (default: 0.2)",
    )
    instead("--optimal-schedule", action="store_true", help="find SGD's best schedule instead")
    add("--momentum", type=float, metavar="P", help="its momentum, as in PyTorch (default: 0)")
    add(
        "--max-rate",
        type=float,
        metavar="GAMMA",
        help="its cap, or inf (default: 0.9 of the stability threshold)",
    )
    options.add_solver(parser)
    add_problem(parser)
    output.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    for name in () if arguments.optimal_schedule else ("max_rate", "momentum"):
        if getattr(arguments, name) is not None:
            flag = "--" + name.replace("_", "-")
            raise ValueError(f"{flag} has no meaning without --optimal-schedule; leave it out")
    if arguments.largest_stable_lr:
        if arguments.out or arguments.plot:
            raise ValueError("--largest-stable-lr only prints, so leave out --out and --plot")
        for tags, problem, rule, _ in cases_from(arguments):
            rate = largest_stable_lr(problem, rule, batch_size=arguments.batch_size)
            print(f"The largest stable rate of {tags['rule']} on {problem!r} is {rate:.6g}.")
        return 0
    settings = options.training_from(arguments) | options.solver_from(arguments)
    find = _schedules if arguments.optimal_schedule else _tunings
    output.deliver(arguments, find(arguments, settings))
    return 0


def _schedules(arguments: argparse.Namespace, settings: dict[str, Any]) -> list[output.Entry]:
    for name in "rule", "schedule", "quantity", "shuffle", "t":
        if getattr(arguments, name):
            advice = "use --t-max" if name == "t" else "leave it out"
            raise ValueError(f"--{name} has no meaning with --optimal-schedule; {advice}")
    del settings["shuffle"]
    settings["momentum"] = arguments.momentum or 0.0
    return [
        ({"d": p.dimension}, optimal_schedule(p, max_rate=arguments.max_rate, **settings))
        for p in problems_from(arguments, ())
    ]


def _tunings(arguments: argparse.Namespace, settings: dict[str, Any]) -> list[output.Entry]:
    if (overhead := arguments.critical_batch_size) is None:
        return searches(arguments, settings, tune)
    if (
        "samples" not in settings
        or settings.keys() & {"t", "iterations"}
        or arguments.shuffle
        or arguments.batch_size != 1
    ):
        raise ValueError(
            "--critical-batch-size needs --samples, and no other length, batch size or order"
        )
    kept = {name: settings[name] for name in ("samples", "method", "progress")}
    return searches(arguments, kept | {"overhead": overhead}, critical_batch_size)


def searches(
    arguments: argparse.Namespace, settings: dict[str, Any], search: Callable[..., Any]
) -> list[output.Entry]:
    """For each rule and each problem. `--batch-size` may be a range too."""
    more = {}
    if isinstance(sizes := settings.get("batch_size"), slice):
        more["batch_size"], settings["batch_size"] = (sizes.start, sizes.stop), 1
    families = {
        "+".join(texts): family_of(texts, **more) for texts in options.rule_texts(arguments)
    }
    is_table = arguments.out is not None and arguments.out.suffix.lower() == ".csv"
    if (is_table or arguments.plot) and len({tuple(f.bounds) for f in families.values()}) > 1:
        raise ValueError(
            "rules with different ranges cannot share a plot or a .csv; tune one at a time, or "
            "write a .npz"
        )
    settings["quantity"] = arguments.quantity or "excess_risk"
    examples = [
        build(**{name: (low + high) / 2 for name, (low, high) in bounds.items()})
        for build, bounds in families.values()
    ]
    problems = problems_from(arguments, examples)
    return [
        ({"rule": name, "d": problem.dimension}, search(problem, build, bounds=bounds, **settings))
        for name, (build, bounds) in families.items()
        for problem in problems
    ]


def has_range(texts: list[str]) -> bool:
    return any(map(_RANGE.search, texts))


def family_of(texts: list[str], **more: tuple[float, float]) -> Family:
    """The texts are those of a rule and of its schedules. A second `strength` is `strength_2`."""
    bounds: dict[str, tuple[float, float]] = {}
    for key, low, high in (found for text in texts for found in _RANGE.findall(text)):
        name = key.replace("-", "_")
        bounds[f"{name}_{len(bounds) + 1}" if name in bounds else name] = float(low), float(high)
    if not bounds | more:
        raise ValueError(f"--rule {texts[0]} has no range to search, as in {EXAMPLE_RULE}")

    def build(**settings: float) -> Any:
        values = (settings[name] for name in bounds)
        return options.rule_of(*(_RANGE.sub(lambda m: f"{m[1]}={next(values)}", t) for t in texts))

    build.__name__ = "+".join(texts)
    return Family(build, bounds | more)
