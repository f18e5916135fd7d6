"""The commands that try many settings of a rule."""

from typing import Any

import numpy as np

import highline as hl
from highline.analysis.search import between
from highline.base import checks
from highline.cli.flags import KEYWORDS, Arguments, Flag, Function, command, keywords_of
from highline.cli.output import OUTPUT, Entry, deliver
from highline.cli.problems import PROBLEM, cases_from, problems_from
from highline.cli.rules import RULES, families_from

EXAMPLE = "adagrad-norm:eta=0.01..100,b=0.01..100"
INSTEAD = {
    "largest_stable_lr": Flag(
        "print that of each rule instead",
        action="store_true",
        excludes=["critical_batch_size", "optimal_schedule", "out", "plot"],
    ),
    "critical_batch_size": Flag(
        "find the largest batch that needs only this share more --samples (default: 0.2)",
        "OVERHEAD",
        float,
        nargs="?",
        const=0.2,
        needs="samples",
        excludes=["optimal_schedule"],
    ),
    "optimal_schedule": Flag("find SGD's best schedule instead", action="store_true"),
}
POINTS = Flag(
    "along every range, or along each in turn; evenly spaced, in the logarithm if a range is "
    "above 0",
    "N",
    int,
    nargs="+",
)
FLAGS = RULES | PROBLEM | OUTPUT


@command([hl.tune, hl.optimal_schedule], INSTEAD | FLAGS, rule=(EXAMPLE,), t_max=100.0)
def tune(arguments: Arguments) -> None:
    """Find a rule's best settings, each given a range like eta=0.01..100, or the best schedule."""

    def settings_of(function: Function, when: str) -> dict[str, Any]:
        arguments.refuse([name for name in KEYWORDS if name not in keywords_of(function)], when)
        return arguments.keywords(function)

    if arguments.largest_stable_lr:
        settings = settings_of(hl.largest_stable_lr, "with --largest-stable-lr")
        for tags, problem, rule in cases_from(arguments):
            rate = hl.largest_stable_lr(problem, rule, **settings)
            print(f"The largest stable rate of {tags['rule']} on {problem!r} is {rate:.6g}.")
    elif arguments.optimal_schedule:
        arguments.refuse([*RULES, "t"], "with --optimal-schedule")
        settings = settings_of(hl.optimal_schedule, "with --optimal-schedule")
        found = ((p, hl.optimal_schedule(p, **settings)) for p in problems_from(arguments, ()))
        deliver(arguments, [({"d": problem.dimension}, best) for problem, best in found])
    elif (overhead := arguments.critical_batch_size) is not None:
        settings = settings_of(hl.critical_batch_size, "with --critical-batch-size")
        _search(arguments, hl.critical_batch_size, settings | {"overhead": overhead})
    else:
        _search(arguments, hl.tune, settings_of(hl.tune, "without --optimal-schedule"))


@command([hl.sweep], {"points": POINTS} | FLAGS, rule=(EXAMPLE,), t_max=100.0, points=(10,))
def sweep(arguments: Arguments) -> None:
    """Predict a grid of settings, each given as a range like lr=0.001..1 or --batch-size 8..512."""
    if arguments.plot and max(len(arguments.rule), len(arguments.d or ())) > 1:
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
        return hl.sweep(*given, grid=grid, **settings)

    _search(arguments, over_ranges, arguments.keywords(hl.sweep))


def _search(arguments: Arguments, search: Function, settings: dict[str, Any]) -> None:
    """For each rule and each problem. `--batch-size` may be a range too."""
    families, sizes = families_from(arguments), {}
    if isinstance(arguments.batch_size, slice):
        sizes["batch_size"] = arguments.batch_size.start, settings.pop("batch_size").stop
    for name, family in families.items():
        if not family.bounds | sizes:
            raise ValueError(f"--rule {name} has no range to search, as in {EXAMPLE}")
    is_table = arguments.out is not None and arguments.out.suffix.lower() == ".csv"
    if (is_table or arguments.plot) and len({tuple(f.bounds) for f in families.values()}) > 1:
        raise ValueError(
            "rules with different ranges cannot share a plot or a .csv; tune one at a time, or "
            "write a .npz"
        )
    problems = problems_from(arguments, [family.example() for family in families.values()])
    entries: list[Entry] = [
        (
            {"rule": name, "d": each.dimension},
            search(each, build, bounds=bounds | sizes, **settings),
        )
        for name, (build, bounds) in families.items()
        for each in problems
    ]
    deliver(arguments, entries)
