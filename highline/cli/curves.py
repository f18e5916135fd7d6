"""The commands that give curves in time."""

import highline as hl
from highline.base import checks
from highline.cli.flags import Arguments, Flag, command
from highline.cli.output import OUTPUT, deliver
from highline.cli.problems import PROBLEM, Case, cases_from
from highline.cli.rules import EXAMPLE_RULE, RULES
from highline.methods.predict import METHOD_NAMES, by_equations
from highline.training import checked_training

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
    cases = cases_from(arguments)
    simulations = _simulations(arguments, cases)
    deliver(arguments, [(c.tags, runs) for c, runs in zip(cases, simulations, strict=True)])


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
    cases = cases_from(arguments)
    curves = [_curve_of(case, arguments) for case in cases]
    verdicts = list(map(hl.compare, curves, _simulations(arguments, cases)))
    deliver(arguments, [(c.tags, each) for c, each in zip(cases, verdicts, strict=True)])
    return 0 if all(verdict.agrees for verdict in verdicts) else 1


def _simulations(arguments: Arguments, cases: list[Case]) -> list[hl.Simulation]:
    """Simulate each case, from the one seed that repeats the whole command."""
    settings = arguments.keywords(hl.simulate)
    settings["seed"] = checks.seed(arguments.seed)
    if "starts" in settings:
        settings.pop("runs", None)
    # The largest first, so that work which cannot finish is refused before any is done.
    order = sorted(range(len(cases)), key=lambda k: -(cases[k].problem.dimension or 0))
    done = {k: hl.simulate(cases[k].problem, cases[k].rule, **settings) for k in order}
    return [done[k] for k in range(len(cases))]


def _curve_of(case: Case, arguments: Arguments) -> hl.Prediction:
    """For plain SGD on a law, the claim under test is by default the limit of large d."""
    if arguments.starts is not None:
        return hl.predict(case.problem, case.rule, **arguments.keywords(hl.predict))
    run = {"t": None} | arguments.keywords(checked_training)
    training, method = checked_training(case.problem, case.rule, **run), arguments.method or "auto"
    is_plain = not (training.updates or training.counts_steps or training.batch_size > 1)
    if method == "auto" and case.is_from_law and is_plain:
        method = "eigen"
    return by_equations(training, case.rule, method=method, **arguments.among(["rtol"]))
