"""Run real SGD."""

import argparse
from collections.abc import Sequence

from highline.algorithms.rules.base import Rule
from highline.base import checks
from highline.cli import options, output
from highline.cli.problems import add_problem, problems_from
from highline.problem.problem import Problem
from highline.results.curves import Simulation
from highline.simulator.simulate import simulate


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_rules(parser)
    options.add_times(parser, horizon=10)
    options.add_runs(parser, runs=10)
    add_problem(parser, dimensions=(1024,))
    output.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    output.check_paths(arguments)
    rules = options.rules_from(arguments)
    problems = problems_from(arguments, rules.values())
    cases = [(name, rule, problem) for name, rule in rules.items() for problem in problems]
    simulations = simulate_all(arguments, cases)
    tags = [{"rule": name, "d": problem.dimension} for name, _, problem in cases]
    output.deliver(arguments, list(zip(tags, simulations, strict=True)))
    return 0


def simulate_all(
    arguments: argparse.Namespace, cases: Sequence[tuple[str, Rule, Problem]]
) -> list[Simulation]:
    """Simulate each case, from the one seed that repeats the whole command."""
    settings, seed = options.training_from(arguments), checks.seed(arguments.seed)
    settings.update(runs=arguments.runs, seed=seed, progress=arguments.progress)
    # The largest first, so that work which cannot finish is refused before any is done.
    order = sorted(range(len(cases)), key=lambda k: -(cases[k][2].dimension or 0))
    with options.executor_from(arguments) as executor:
        done = {k: simulate(cases[k][2], cases[k][1], executor=executor, **settings) for k in order}
    return [done[k] for k in range(len(cases))]
