"""Find the curves that SGD follows, from equations or else from real runs."""

import argparse

from highline.cli import options, output
from highline.cli.problems import add_problem, cases_from
from highline.methods.predict import predict


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_rules(parser)
    options.add_times(parser, horizon=1e4)
    options.add_solver(parser)
    add_problem(parser)
    output.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = options.training_from(arguments) | options.solver_from(arguments)
    cases = cases_from(arguments)
    output.deliver(arguments, [(c.tags, predict(c.problem, c.rule, **settings)) for c in cases])
    return 0
