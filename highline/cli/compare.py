"""Hold real SGD against its equations. The exit status is 1 if they disagree."""

import argparse

from highline.bands.compare import compare
from highline.cli import options, output
from highline.cli.problems import Case, add_problem, cases_from
from highline.cli.simulate import simulate_all
from highline.methods.predict import METHOD_NAMES, by_equations
from highline.results.curves import Prediction
from highline.training import checked_training


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_rules(parser)
    options.add_times(parser, horizon=10)
    options.add_solver(parser, [name for name in METHOD_NAMES if name != "runs"])
    options.add_runs(parser, runs=30)
    add_problem(parser, dimensions=(128, 512, 2048))
    output.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    cases = cases_from(arguments)
    curves = [_curve_of(case, arguments) for case in cases]
    verdicts = list(map(compare, curves, simulate_all(arguments, cases)))
    output.deliver(arguments, [(c.tags, each) for c, each in zip(cases, verdicts, strict=True)])
    return 0 if all(verdict.agrees for verdict in verdicts) else 1


def _curve_of(case: Case, arguments: argparse.Namespace) -> Prediction:
    """For plain SGD on a law, the claim under test is by default the limit of large d."""
    run = {"t": None} | options.training_from(arguments)
    training, method = checked_training(case.problem, case.rule, **run), arguments.method
    is_plain = not (training.updates or training.counts_steps or training.batch_size > 1)
    if method == "auto" and case.is_from_law and is_plain:
        method = "eigen"
    return by_equations(training, case.rule, arguments.rtol, method)
