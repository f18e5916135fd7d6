"""Fit logged runs of a real network, and forecast the loss of another."""

import argparse
import dataclasses
import functools
from pathlib import Path
from typing import Any

from highline.analysis.logs.fit import LogFit, fit_logs
from highline.cli import options, output
from highline.cli.tune import family_of, has_range
from highline.results.base import load


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("logs").add_argument
    add("logs", nargs="*", metavar="LOG", help="a file or a folder of logs, or one saved fit")
    add("--run", nargs="+", action="append", default=[], metavar="FILE", help="one run's files")
    add("--weight-decay", type=float, nargs="+", metavar="W", help="the logs' own (default: 0)")
    for kind in "step", "lr", "loss":
        add(f"--{kind}-column", dest=kind, metavar="NAME", help="(default: a usual name)")
    add("--first-step", type=float, metavar="K", help="(default: 8%% of the median run)")
    add("--decimal", choices=("point", "comma"), help="the decimal mark, where it is ambiguous")
    add("--check", nargs="+", default=[], metavar="LOG", help="runs to hold the fit against")
    add = parser.add_argument_group("the run to forecast").add_argument
    add("--iterations", type=float, nargs="+", metavar="N", help="its length, or steps to report")
    add(
        "--rule",
        action="append",
        metavar="adamw:lr=RATE",
        help="its optimiser, with the logs' weight decay by default; may be repeated. A range, "
        "such as lr=0.0005..0.002, is tuned",
    )
    add(
        "--schedule",
        action="append",
        metavar="NAME:KEY=VALUE",
        help="as for predict, in steps: cosine:until=72000,warmup=2000",
    )
    add("--optimal-schedule", action="store_true", help="find the best schedule instead")
    add("--max-rate", type=float, metavar="RATE", help="its cap (default: the highest logged)")
    output.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    _check_flags(arguments)
    columns = {name: getattr(arguments, name) for name in ("step", "lr", "loss", "decimal")}
    fit = _fit(arguments, columns)
    checked = fit.check(arguments.check, **columns) if arguments.check else None
    forecasts = _forecasts(arguments, fit) if arguments.iterations else []
    if arguments.out is not None:
        output.save(arguments.out, forecasts or [({}, fit)])
    if arguments.plot is not None:
        # A tuning has other panels than a fit, so the picture shows its winner.
        curves = [(tags, getattr(result, "prediction", result)) for tags, result in forecasts]
        output.plot(arguments.plot, [({}, fit), *curves])
    tables = [] if checked is None else [checked.reset_index().to_string(index=False)]
    print(fit, *tables, *(result for _, result in forecasts), sep="\n\n")
    return 0


def _check_flags(arguments: argparse.Namespace) -> None:
    if bool(arguments.iterations) != bool(arguments.rule) + arguments.optimal_schedule:
        raise ValueError("a forecast needs --iterations, and one of --rule and --optimal-schedule")
    if arguments.schedule and not arguments.rule:
        raise ValueError("--schedule has no meaning without --rule; leave it out")
    if arguments.max_rate is not None and not arguments.optimal_schedule:
        raise ValueError("--max-rate has no meaning without --optimal-schedule; leave it out")
    if (out := arguments.out) is not None and out.exists():
        for log in map(Path, sum(arguments.run, arguments.logs + arguments.check)):
            if log.resolve() in (out.resolve(), out.resolve().parent):
                raise ValueError(f"--out {out} would overwrite an input; choose another name")


def _fit(arguments: argparse.Namespace, columns: dict[str, Any]) -> LogFit:
    logs, decays = [*arguments.logs, *map(tuple, arguments.run)], arguments.weight_decay or [0.0]
    if not any(path.lower().endswith(".npz") for path in arguments.logs):
        decay = decays if len(decays) > 1 else decays[0]
        return fit_logs(logs, weight_decay=decay, first_step=arguments.first_step, **columns)
    if len(logs) > 1 or arguments.weight_decay or arguments.first_step is not None:
        raise ValueError("a saved fit takes no other logs, no --weight-decay and no --first-step")
    if not isinstance(fit := load(arguments.logs[0]), LogFit):
        raise ValueError(f"{logs[0]} holds a {type(fit).__name__}, and not a fit to logs")
    return fit


def _forecasts(arguments: argparse.Namespace, fit: LogFit) -> list[output.Entry]:
    steps = arguments.iterations if len(arguments.iterations) > 1 else arguments.iterations[0]
    if arguments.optimal_schedule:
        best = fit._optimal_schedule(iterations=steps, max_rate=arguments.max_rate)
        return [({"rule": "optimal"}, best)]

    def decayed(text: str, build: Any, **settings: float) -> Any:
        rule = build(**settings)
        if "weight_decay" in text.replace("-", "_") or not hasattr(rule, "weight_decay"):
            return rule
        return dataclasses.replace(rule, weight_decay=fit.weight_decay)

    entries: list[output.Entry] = []
    for texts in options.rule_texts(arguments):
        tags = {"rule": "+".join(texts)}
        if has_range(texts):
            build, bounds = family_of(texts)
            family = functools.partial(decayed, texts[0], build)
            entries.append((tags, fit._tune(family, bounds=bounds, iterations=steps)))
        else:
            rule = decayed(texts[0], functools.partial(options.rule_of, *texts))
            entries.append((tags, fit._predict(rule, iterations=steps)))
    return entries
