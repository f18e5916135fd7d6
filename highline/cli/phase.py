"""Map the exponents of the risk and the learning rate over the power laws (beta, delta)."""

import argparse

import numpy as np

from highline.analysis.phases import DEFAULT_RTOL, DEFAULT_T_MAX, phase_diagram
from highline.base import checks, limits
from highline.base.arrays import Floats
from highline.cli import options, output

_PASSED_ON = "noise_std", "batch_size", "t_max", "rtol", "progress"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_rules(parser)
    add = parser.add_argument
    for flag, grid in ("--beta", "0:0.9:19"), ("--delta", "0:2:41"):
        add(
            flag,
            nargs="+",
            default=[grid],
            metavar="FIRST:LAST:COUNT",
            help=f"an even grid, or a list of values; write {flag}=... if it starts with a minus "
            f"(default: {grid})",
        )
    add("--noise-std", type=float, default=0.0, metavar="OMEGA", help="label noise (default: 0)")
    add(
        "--t-max",
        type=float,
        default=DEFAULT_T_MAX,
        metavar="T",
        help=f"the time at which slopes are taken (default: {DEFAULT_T_MAX:g})",
    )
    add(
        "--rtol",
        type=float,
        default=DEFAULT_RTOL,
        help=f"relative error of the curves (default: {DEFAULT_RTOL:g})",
    )
    options.add_scheduler(parser)
    output.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    rules = options.rules_from(arguments)
    if arguments.plot is not None and len(rules) > 1:
        raise ValueError("--plot takes one --rule, since maps cannot be laid over each other")
    settings = {
        "beta": _grid("--beta", arguments.beta),
        "delta": _grid("--delta", arguments.delta),
        **{name: getattr(arguments, name) for name in _PASSED_ON},
    }
    with options.executor_from(arguments) as executor:
        entries = [
            ({"rule": name}, phase_diagram(rule, executor=executor, **settings))
            for name, rule in rules.items()
        ]
    output.deliver(arguments, entries)
    return 0


def _grid(flag: str, texts: list[str]) -> Floats:
    return np.concatenate([_values(flag, item) for text in texts for item in text.split(",")])


def _values(flag: str, text: str) -> Floats:
    """One number, or `first:last:count`, which includes both ends."""
    try:
        numbers = [float(part) for part in text.split(":")]
    except ValueError:
        numbers = []
    if len(numbers) == 1:
        return np.array(numbers)
    if len(numbers) != 3:
        raise ValueError(
            f"{flag} must be numbers, or FIRST:LAST:COUNT as in 0:0.9:50, but got {text!r}"
        )
    first, last = (checks.number(flag, end) for end in numbers[:2])
    count = checks.integer(f"the count in {flag} {text}", numbers[2], at_least=1 + (first != last))
    limits.require_memory(8 * count, f"{flag} {text}")
    return np.linspace(first, last, count)
