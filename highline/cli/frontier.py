"""Find the best model size for each amount of compute, and the exponents of that frontier."""

import argparse
from typing import Any

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.analysis.frontier import compute_optimal
from highline.cli import options, output
from highline.cli.problems import add_problem, family_from
from highline.problem.problem import Problem

EXAMPLE_SPECTRUM = "random-features:eigenvalue_exponent=2,target_exponent=0.7"
EXAMPLE_SIZES = 100, 1000, 10_000, 100_000, 1_000_000


def constant_rate(problem: Problem) -> Rule:
    """A step size of 0.375/Tr K, which is stable on any spectrum and at any batch size."""
    return Constant(0.375 / problem.spectrum._mean())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_rules(parser, "a constant step size of 0.375/Tr K")
    parser.add_argument("--rtol", type=float, default=1e-4, help="of the curves (default: 1e-4)")
    options.add_scheduler(parser)
    add_problem(parser, EXAMPLE_SIZES, EXAMPLE_SPECTRUM)
    output.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.schedule and not arguments.rule:
        raise ValueError("--schedule needs a rule to scale, such as --rule sgd:lr=0.1")
    rules: dict[str, Any] = options.rules_from(arguments) if arguments.rule else {"": constant_rate}
    family = family_from(arguments, rules.values())
    settings = {name: getattr(arguments, name) for name in ("batch_size", "rtol", "progress")}
    settings["d"] = arguments.d or EXAMPLE_SIZES
    with options.executor_from(arguments) as executor:
        entries = [
            ({"rule": name}, compute_optimal(family, rule, executor=executor, **settings))
            for name, rule in rules.items()
        ]
    output.deliver(arguments, entries)
    return 0
