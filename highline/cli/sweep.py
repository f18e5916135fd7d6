"""Predict a grid of settings, each given as a range like lr=0.001..1 or --batch-size 8..512."""

import argparse
from typing import Any

import numpy as np

from highline.analysis.search import between
from highline.analysis.sweep import sweep
from highline.analysis.trials import QUANTITIES
from highline.base import checks
from highline.cli import options, output, tune
from highline.cli.problems import add_problem


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_rules(parser, tune.EXAMPLE_RULE)
    options.add_times(parser, horizon=100)
    add = parser.add_argument
    add(
        "--points",
        type=int,
        nargs="+",
        default=[10],
        metavar="N",
        help="along every range, or along each in turn; evenly spaced, in the logarithm if a range "
        "is above 0 (default: 10)",
    )
    add("--quantity", choices=QUANTITIES, help="what to show (default: excess_risk)")
    options.add_solver(parser, rtol="1e-4")
    options.add_scheduler(parser)
    add_problem(parser)
    output.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    if arguments.plot and max(len(arguments.rule or ()), len(arguments.d or ())) > 1:
        raise ValueError("a --plot shows one sweep, so give one --rule and one --d")

    def over_ranges(*given: Any, bounds: dict[str, tuple[float, float]], **settings: Any) -> Any:
        counts = arguments.points * (len(bounds) if len(arguments.points) == 1 else 1)
        if len(counts) != len(bounds):
            raise ValueError(f"--points needs one number, or one for each of {', '.join(bounds)}")
        grid: dict[str, Any] = {}
        for (name, ends), count in zip(bounds.items(), counts, strict=True):
            shares = np.linspace(0, 1, checks.integer("--points", count, at_most=1e6)).tolist()
            values = [between(*ends, share) for share in shares]
            grid[name] = sorted(set(map(round, values))) if name == "batch_size" else values
        return sweep(*given, grid=grid, **settings)

    settings = options.training_from(arguments) | options.solver_from(arguments)
    with options.executor_from(arguments) as settings["executor"]:
        output.deliver(arguments, tune.searches(arguments, settings, over_ranges))
    return 0
