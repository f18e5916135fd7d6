"""Run real SGD."""

import argparse

from highline.base import checks
from highline.cli import options, output
from highline.cli.problems import Case, add_problem, cases_from
from highline.results.curves import Simulation
from highline.simulator.simulate import simulate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_rules(parser)
    options.add_times(parser, horizon=10)
    options.add_runs(parser, runs=10)
    add_problem(parser, dimensions=(1024,))
    output.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    cases = cases_from(arguments)
    simulations = simulate_all(arguments, cases)
    output.deliver(arguments, [(c.tags, runs) for c, runs in zip(cases, simulations, strict=True)])
    return 0


def simulate_all(arguments: argparse.Namespace, cases: list[Case]) -> list[Simulation]:
    """Simulate each case, from the one seed that repeats the whole command."""
    settings, seed = options.training_from(arguments), checks.seed(arguments.seed)
    settings.update(runs=arguments.runs, seed=seed, progress=arguments.progress)
    # The largest first, so that work which cannot finish is refused before any is done.
    order = sorted(range(len(cases)), key=lambda k: -(cases[k].problem.dimension or 0))
    with options.executor_from(arguments) as executor:
        done = {
            k: simulate(cases[k].problem, cases[k].rule, executor=executor, **settings)
            for k in order
        }
    return [done[k] for k in range(len(cases))]
