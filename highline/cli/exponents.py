"""The commands that find exponents."""

from typing import Any

import numpy as np

import highline as hl
from highline.base import checks, limits
from highline.base.arrays import Floats
from highline.cli.flags import Arguments, Flag, command, spelled
from highline.cli.output import OUTPUT, deliver
from highline.cli.problems import PROBLEM, family_from, problems_from
from highline.cli.rules import EXAMPLE_RULE, RULES, rules_from

GRID = "an even grid, or a list of values; write {}=... if it starts with a minus"
OWN_PROBLEM = "loss", "mixture", "signal_scale", "overlap", "init_norm", "signal_gram"
PLANE = {
    "beta": Flag(GRID.format("--beta"), "FIRST:LAST:COUNT", nargs="+"),
    "delta": Flag(GRID.format("--delta"), "FIRST:LAST:COUNT", nargs="+"),
    **{name: PROBLEM[name] for name in ("noise_std", *OWN_PROBLEM)},
    "t_max": Flag("the time at which slopes are taken", "T", float),
}


@command(
    [hl.phase_diagram],
    RULES | PLANE | OUTPUT,
    rule=EXAMPLE_RULE,
    beta=("0:0.9:19",),
    delta=("0:2:41",),
)
def phase(arguments: Arguments) -> None:
    """Map the exponents of the risk and the learning rate over the power laws (beta, delta)."""
    rules = rules_from(arguments)
    if arguments.plot is not None and len(rules) > 1:
        raise ValueError("--plot takes one --rule, since maps cannot be laid over each other")
    settings = arguments.keywords(hl.phase_diagram) | arguments.among(["noise_std"])
    if arguments.among(OWN_PROBLEM):
        own = Arguments(arguments.among(["noise_std", *OWN_PROBLEM]), {})
        settings |= {"problem": problems_from(own, rules.values())[0], "noise_std": 0.0}
    for name in "beta", "delta":
        items = ",".join(getattr(arguments, name)).split(",")
        settings[name] = np.concatenate([_values(spelled(name), item) for item in items])
    deliver(
        arguments, [({"rule": name}, hl.phase_diagram(rules[name], **settings)) for name in rules]
    )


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


def constant_rate(problem: hl.Problem) -> hl.Rule:
    """A step size of 0.375/Tr K, which is stable on any spectrum and at any batch size."""
    return hl.Constant(0.375 / problem.spectrum._mean())


@command(
    [hl.compute_optimal],
    RULES | PROBLEM | OUTPUT,
    spectrum="random-features:eigenvalue_exponent=2,target_exponent=0.7",
    d=(100, 1000, 10_000, 100_000, 1_000_000),
)
def frontier(arguments: Arguments) -> None:
    """Find the best model size for each amount of compute, and the exponents of that frontier.

    Without --rule, each size takes a constant step size of 0.375/Tr K.
    """
    if arguments.schedule and not arguments.rule:
        raise ValueError("--schedule needs a rule to scale, such as --rule sgd:lr=0.1")
    rules: dict[str, Any] = rules_from(arguments) or {"": constant_rate}
    family = family_from(arguments, rules.values())
    settings = arguments.keywords(hl.compute_optimal) | {"d": arguments.d}
    found = {name: hl.compute_optimal(family, rule, **settings) for name, rule in rules.items()}
    deliver(arguments, [({"rule": name}, each) for name, each in found.items()])


@command([], PROBLEM | OUTPUT, d=(1024,))
def fit(arguments: Arguments) -> None:
    """Fit power laws to the eigenvalues and the target of a problem."""
    arguments.refuse(["test"], "for a fit")
    problems = problems_from(arguments, ())
    deliver(arguments, [({"d": each.dimension}, hl.fit_power_law(each)) for each in problems])
