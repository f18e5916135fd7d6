"""The command for training logs."""

import dataclasses
from pathlib import Path
from typing import Any

import highline as hl
from highline.cli import output, specs
from highline.cli.flags import NUMBERS, Arguments, Flag, command
from highline.cli.problems import PROBLEM
from highline.cli.rules import Family, families_from

COLUMNS = "step", "lr", "loss"
FLAGS = {
    "LOGS": Flag("files or folders of logs, or one saved fit", nargs="*"),
    "run": Flag("one run's files", "FILE", nargs="+", action="append"),
    "weight_decay": Flag("the logs' own (default: 0)", "W", **NUMBERS),
    **{f"{kind}_column": Flag("(default: a usual name)", "NAME") for kind in COLUMNS},
    "first_step": Flag("earlier losses are skipped (default: 8%% of the median run)", "K", float),
    "decimal": PROBLEM["decimal"],
    "check": Flag("runs to hold the fit against", "LOG", nargs="+"),
    "iterations": Flag("the length of the run to forecast, or steps to report", "N", **NUMBERS),
    "rule": Flag(
        "its optimiser, with the logs' weight decay by default; may be repeated. A range, such as "
        "lr=0.0005..0.002, is tuned",
        "adamw:lr=RATE",
        action="append",
    ),
    "schedule": Flag(
        "in steps: cosine:until=72000,warmup=2000", "NAME:KEY=VALUE", action="append", needs="rule"
    ),
    "optimal_schedule": Flag("find the best schedule instead", action="store_true"),
    "max_rate": Flag("its cap (default: the highest log's)", "X", float, needs="optimal_schedule"),
}


@command([], FLAGS | output.OUTPUT)
def forecast(arguments: Arguments) -> None:
    """Fit logged runs of a real network, and forecast the loss of another."""
    steps, paths, runs = arguments.iterations, arguments.LOGS or [], arguments.run or []
    if (steps is not None) != len(arguments.among(["rule", "optimal_schedule"])):
        raise ValueError("a forecast needs --iterations, and one of --rule and --optimal-schedule")
    if (out := arguments.out) is not None and out.exists():
        for log in map(Path, sum(runs, paths + (arguments.check or []))):
            if log.resolve() in (out.resolve(), out.resolve().parent):
                raise ValueError(f"--out {out} would overwrite an input; choose another name")

    columns = {kind: getattr(arguments, f"{kind}_column") for kind in COLUMNS}
    columns["decimal"] = arguments.decimal
    settings = arguments.among(["weight_decay", "first_step"])
    if not any(path.lower().endswith(".npz") for path in paths):
        fit = hl.fit_logs([*paths, *map(tuple, runs)], **settings, **columns)
    elif len(paths + runs) > 1 or settings:
        raise ValueError("a saved fit takes no other logs, no --weight-decay and no --first-step")
    elif not isinstance(fit := hl.load(paths[0]), hl.LogFit):
        raise ValueError(f"{paths[0]} holds a {type(fit).__name__}, and not a fit to logs")
    checked = [fit.check(arguments.check, **columns)] if arguments.check else []

    found = {
        name: _run_of(fit, name, each, steps) for name, each in families_from(arguments).items()
    }
    if arguments.optimal_schedule:
        found["optimal"] = fit._optimal_schedule(iterations=steps, max_rate=arguments.max_rate)
    entries = [({"rule": name}, result) for name, result in found.items()]
    if out is not None:
        output.save(out, entries or [({}, fit)])
    if arguments.plot is not None:
        # A tuning has other panels than a fit, so the picture shows its winner.
        curves = [(tags, getattr(result, "prediction", result)) for tags, result in entries]
        output.plot(arguments.plot, [({}, fit), *curves])
    tables = [table.reset_index().to_string(index=False) for table in checked]
    print(fit, *tables, *found.values(), sep="\n\n")


def _run_of(fit: hl.LogFit, text: str, family: Family, steps: Any) -> Any:
    is_from_file = not specs.built_in(text.partition("+")[0], specs.RULES)
    has_own_decay = is_from_file or "weight_decay" in text.replace("-", "_")

    def decayed(**settings: float) -> Any:
        rule: Any = family.build(**settings)
        if has_own_decay or not hasattr(rule, "weight_decay"):
            return rule
        return dataclasses.replace(rule, weight_decay=fit.weight_decay)

    if family.bounds:
        return fit._tune(decayed, bounds=family.bounds, iterations=steps)
    return fit._predict(decayed(), iterations=steps)
