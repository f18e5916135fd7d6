"""Solve for the curves that SGD follows in high dimensions."""

import argparse

from highline.cli import options, output
from highline.cli.problems import add_problem, problems_from
from highline.methods.predict import predict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_rules(parser)
    options.add_times(parser, horizon=1e4)
    options.add_solver(parser)
    add_problem(parser)
    output.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    output.check_paths(arguments)
    rules = options.rules_from(arguments)
    problems = problems_from(arguments, rules.values())
    settings = options.training_from(arguments) | options.solver_from(arguments)
    entries = [
        ({"rule": name, "d": problem.dimension}, predict(problem, rule, **settings))
        for name, rule in rules.items()
        for problem in problems
    ]
    output.deliver(arguments, entries)
    return 0
