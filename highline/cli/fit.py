"""Fit power laws to the eigenvalues and the target of a problem."""

import argparse

from highline.analysis.power_laws import fit_power_law
from highline.cli import output
from highline.cli.problems import add_problem, problems_from


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem(parser, dimensions=(1024,))
    output.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.test is not None:
        raise ValueError("--test has no meaning for a fit; leave it out")
    problems = problems_from(arguments, ())
    output.deliver(arguments, [({"d": each.dimension}, fit_power_law(each)) for each in problems])
    return 0
