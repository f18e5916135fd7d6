"""The commands that give curves in time."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import highline as hl
from highline.bands.compare import curve_to_test
from highline.base import checks
from highline.cli.flags import Arguments, Flag, command
from highline.cli.output import OUTPUT, deliver
from highline.cli.problems import PROBLEM, Case, cases_from
from highline.cli.rules import EXAMPLE_RULE, RULES
from highline.methods.predict import METHOD_NAMES
from highline.training import checked_training

T = TypeVar("T")

FLAGS = RULES | PROBLEM | OUTPUT
BY_EQUATIONS = {
    "method": Flag("the equations to test", choices=[m for m in METHOD_NAMES if m != "runs"])
}


@command([hl.predict], FLAGS, rule=EXAMPLE_RULE, t_max=1e4)
def predict(arguments: Arguments) -> None:
    """Find the curves that SGD follows, from equations or else from real runs."""
    settings, cases = arguments.keywords(hl.predict), cases_from(arguments)
    deliver(arguments, [(c.tags, hl.predict(c.problem, c.rule, **settings)) for c in cases])


@command([hl.simulate], FLAGS, rule=EXAMPLE_RULE, t_max=10.0, runs=10, d=(1024,))
def simulate(arguments: Arguments) -> None:
    """Run real SGD."""
    deliver(arguments, _for_each_case(arguments, lambda case, runs: runs()))


@command(
    [hl.predict, hl.simulate],
    FLAGS | BY_EQUATIONS,
    rule=EXAMPLE_RULE,
    t_max=10.0,
    runs=30,
    d=(128, 512, 2048),
)
def compare(arguments: Arguments) -> int:
    """Hold real SGD against its equations. The exit status is 1 if they disagree."""
    verdicts = _for_each_case(arguments, lambda c, runs: hl.compare(_curve(c, arguments), runs()))
    deliver(arguments, verdicts)
    return 0 if all(each.agrees for _, each in verdicts) else 1


def _curve(case: Case, arguments: Arguments) -> hl.Prediction:
    if arguments.starts is not None:
        return hl.predict(case.problem, case.rule, **arguments.keywords(hl.predict))
    run = {"t": None} | arguments.keywords(checked_training)
    training = checked_training(case.problem, case.rule, **run)
    return curve_to_test(training, case.rule, **arguments.among(["rtol", "method"]))


def _for_each_case(
    arguments: Arguments, work: Callable[[Case, Callable[[], hl.Simulation]], T]
) -> list[tuple[dict[str, Any], T]]:
    """`work` may call for a case's runs, which come from the one seed that repeats the command."""
    cases, settings = cases_from(arguments), arguments.keywords(hl.simulate)
    settings["seed"] = checks.seed(arguments.seed)
    if "starts" in settings:
        settings.pop("runs", None)
    done = {}
    # The largest first, so that work which cannot finish is refused before any is done.
    for k, case in sorted(enumerate(cases), key=lambda pair: -(pair[1].problem.dimension or 0)):
        done[k] = work(case, functools.partial(hl.simulate, case.problem, case.rule, **settings))
    return [(case.tags, done[k]) for k, case in enumerate(cases)]
