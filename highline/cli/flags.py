"""Declaring a command, whose flags follow the keywords of the library functions that it calls."""

import argparse
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

from highline.analysis.trials import QUANTITIES
from highline.cli.specs import batch_size_of
from highline.methods.predict import METHOD_NAMES

Function: TypeAlias = Callable[..., Any]


class Flag:
    """It has no meaning without the flag that it `needs`, or with one that it `excludes`."""

    def __init__(
        self,
        text: str,
        metavar: str | None = None,
        kind: Function | None = None,
        *,
        needs: str | None = None,
        excludes: Sequence[str] = (),
        heading: str | None = None,  # of the section of the help that it opens
        **options: Any,  # of argparse's add_argument
    ) -> None:
        self.text, self.needs, self.excludes, self.heading = text, needs, excludes, heading
        self.options: dict[str, Any] = options | (
            {"metavar": metavar, "type": kind} if metavar else {}
        )


class OneOrSeveral(argparse.Action):
    """One value stays a number, which the library takes for a horizon, and several are a list."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option: Any = None) -> None:
        setattr(namespace, self.dest, values if len(values) > 1 else values[0])


NUMBERS: dict[str, Any] = {"kind": float, "nargs": "+", "action": OneOrSeveral}

# A command offers each of these that one of its library functions takes, with the same default.
KEYWORDS = {
    "t_max": Flag("the horizon, in steps / d", "T", float, excludes=["t", "iterations"]),
    "t": Flag("these times instead", "T", float, nargs="+", excludes=["iterations"]),
    "iterations": Flag("a number of steps instead, or several at which to report", "N", **NUMBERS),
    "samples": Flag("likewise, a budget. In a search, --iterations caps the steps", "N", **NUMBERS),
    "batch_size": Flag(
        "a number; 32,128@3000 for one that changes at step 3000, or on a law at that t; or "
        "your own function or array as FILE.py:NAME",
        "B",
        batch_size_of,
    ),
    "shuffle": Flag("visit every row of --data once an epoch", action="store_true"),
    "quantity": Flag(
        "what to tune or show (default: excess_risk, or a classifier's test_risk)",
        choices=QUANTITIES,
    ),
    "momentum": Flag("of the optimal schedule, as in PyTorch", "P", float),
    "max_rate": Flag("its cap, or inf (default: 0.9 of the stability threshold)", "GAMMA", float),
    "rtol": Flag("the relative error of the curves", "X", float),
    "method": Flag("auto takes real runs where no equations hold", choices=METHOD_NAMES),
    "runs": Flag("how many", "N", int),
    "starts": Flag(
        "with several outputs and --d, draw this many starts", "N", int, excludes=["runs"]
    ),
    "seed": Flag("(default: a fresh one, which is printed)", "N", int),
    "executor": Flag("run on the Dask cluster with this scheduler", "ADDRESS"),
    "progress": Flag("show a bar (default: on a terminal)", action=argparse.BooleanOptionalAction),
}


def spelled(name: str) -> str:
    return "--scheduler" if name == "executor" else "--" + name.replace("_", "-")


def keywords_of(function: Function) -> dict[str, Any]:
    """Those of `KEYWORDS` that `function` takes, with their defaults. `t_max` is a way to say t."""
    parameters = inspect.signature(function).parameters
    taken = {name: parameters[name].default for name in KEYWORDS if name in parameters}
    return {"t_max": None} | taken if "t" in taken else taken


class Arguments:
    """A command's flags, as attributes. One that was left out has its default, or else is None."""

    def __init__(self, given: dict[str, Any], defaults: dict[str, Any]) -> None:
        self.given, self._defaults = given, defaults

    def __getattr__(self, name: str) -> Any:
        return self.given.get(name, self._defaults.get(name))

    def refuse(self, names: Iterable[str], when: str) -> None:
        for name in filter(self.given.__contains__, names):
            raise ValueError(f"{spelled(name)} has no meaning {when}; leave it out")

    def among(self, names: Iterable[str]) -> dict[str, Any]:
        """The values of those of these flags that have one."""
        return {name: value for name in names if (value := getattr(self, name)) is not None}

    def keywords(self, function: Function) -> dict[str, Any]:
        """What to pass to a library function."""
        values = self.among(taken := keywords_of(function))
        if "t" in taken:
            horizon = values.pop("t_max")
            if "t_max" in self.given or not values.keys() & {"t", "iterations", "samples"}:
                values["t"] = horizon
        return values


class Command(NamedTuple):
    run: Callable[[Arguments], int | None]  # It may return an exit status.
    flags: dict[str, Flag]
    defaults: dict[str, Any]
    library_defaults: dict[str, Any]

    def add_flags(self, parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        for name, flag in self.flags.items():
            add = parser.add_argument_group(flag.heading).add_argument if flag.heading else add
            text, default = flag.text, (self.library_defaults | self.defaults).get(name)
            if default not in (None, False, inspect.Parameter.empty):
                shown = default if isinstance(default, tuple) else [default]
                words = (f"{x:g}" if isinstance(x, float) else str(x) for x in shown)
                text += f" (default: {' '.join(words)})"
            if name.isupper():  # It is given by position.
                add(name, help=text, **flag.options)
            else:
                add(spelled(name), dest=name, help=text, **flag.options)

    def checked(self, given: dict[str, Any]) -> Arguments:
        arguments = Arguments(given, self.defaults)
        for name, flag in self.flags.items():
            if flag.needs and flag.needs not in given:
                arguments.refuse([name], f"without {spelled(flag.needs)}")
            for other in filter(given.__contains__, flag.excludes):
                arguments.refuse([name], f"with {spelled(other)}")
        return arguments


def command(
    functions: Sequence[Function], flags: dict[str, Flag], **defaults: Any
) -> Callable[[Function], Command]:
    """Make a command with these `flags`, and with the `KEYWORDS` that its `functions` take."""
    taken = {name: value for each in functions for name, value in keywords_of(each).items()}
    offered = {name: flag for name, flag in KEYWORDS.items() if name in taken}
    return lambda run: Command(run, offered | flags, defaults, taken)
