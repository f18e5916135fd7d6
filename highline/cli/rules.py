"""The flags that describe a rule, or a family of rules."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from highline.algorithms.rules.base import Rule, Wrapper
from highline.algorithms.rules.schedules import Scaled
from highline.algorithms.updates.optim import Optimiser
from highline.base import checks
from highline.cli import specs
from highline.cli.flags import Arguments, Flag

EXAMPLE_RULE = ("adagrad-norm",)
RULES = {
    "rule": Flag(
        f"{', '.join(specs.RULES)}, or your own as FILE.py:NAME; may be repeated. Join to it, with "
        f"+, a schedule or any of {', '.join(specs.WRAPPERS)}, as in "
        "constant:gamma=1+momentum:friction=0.5, or your own update as FILE.py:NAME",
        "NAME:KEY=VALUE,...",
        action="append",
    ),
    "schedule": Flag(
        "multiply every rule by cosine:until=T, linear:until=T, warmup-stable-decay:until=T, "
        "warm-up:until=T, power:exponent=A, or your own function as FILE.py:NAME; may be repeated. "
        "T is in steps for a rule in PyTorch's units",
        "NAME:KEY=VALUE",
        action="append",
    ),
}
_NUMBER = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
_RANGE = re.compile(rf"(?<=[=,])\s*({_NUMBER})\.\.({_NUMBER})")


class Family(NamedTuple):
    """A rule with ranges in place of some of its settings."""

    build: Callable[..., Rule]
    bounds: dict[str, tuple[float, float]]

    def example(self) -> Rule:
        try:
            return self.build(**{key: sum(ends) / 2 for key, ends in self.bounds.items()})
        except ValueError:  # Settings may clash, as a long warm-up does with a long cooldown.
            return self.build(**{key: low for key, (low, _) in self.bounds.items()})


def rules_from(arguments: Arguments) -> dict[str, Rule]:
    """Each rule, under the text that spelled it and its schedules."""
    return {name: _rule_of(*texts) for name, texts in _texts(arguments).items()}


def families_from(arguments: Arguments) -> dict[str, Family]:
    return {name: _family_of(name, texts) for name, texts in _texts(arguments).items()}


def _texts(arguments: Arguments) -> dict[str, list[str]]:
    spellings = ([text, *(arguments.schedule or ())] for text in arguments.rule or ())
    return {"+".join(texts): texts for texts in spellings}


def _family_of(name: str, texts: list[str]) -> Family:
    """The texts are those of a rule and of its schedules. A second `strength` is `strength_2`."""
    bounds: dict[str, tuple[float, float]] = {}
    for found in _RANGE.finditer(name):
        up_to_key = name[: found.start()].rpartition("=")[0]
        key = re.split("[:,]", up_to_key)[-1].strip().replace("-", "_")
        low, high = map(float, found.groups())
        bounds[f"{key}_{len(bounds) + 1}" if key in bounds else key] = low, high

    def build(**settings: float) -> Any:
        values = (settings[key] for key in bounds)
        return _rule_of(*(_RANGE.sub(lambda _: f"{next(values)}", text) for text in texts))

    build.__name__ = name
    return Family(build, bounds)


def _rule_of(text: str, *schedules: str) -> Any:
    # A plus also turns up in numbers and in the names of files.
    parts: list[str] = []
    joined = {**specs.WRAPPERS, **specs.SCHEDULES}
    for piece in text.split("+"):
        is_whole = parts and (
            ".py:" in parts[-1] or specs.built_in(parts[-1], {**specs.RULES, **joined})
        )
        if parts and not (specs.built_in(piece, joined) or (is_whole and ".py:" in piece)):
            parts[-1] += f"+{piece}"
        else:
            parts.append(piece)
    if specs.built_in(parts[0], specs.WRAPPERS) and not specs.built_in(parts[0], specs.RULES):
        raise ValueError(f"--rule {text} needs a rule to wrap, as in constant:gamma=1+{text}")
    in_our_units = specs.RULES_WITH_GAMMA if "gamma" in parts[0] else {}
    rule = specs.build("--rule", parts[0], {**specs.RULES, **in_our_units})
    for part in parts[1:]:
        if specs.built_in(part, specs.SCHEDULES):
            rule = _scheduled(rule, part)
        else:
            rule = specs.build("--rule", part, specs.WRAPPERS, rule)
    return functools.reduce(_scheduled, schedules, rule)


def _scheduled(rule: Rule, text: str) -> Rule:
    """Inside any wrappers, since an optimiser there counts steps."""
    if isinstance(rule, Wrapper) and not isinstance(rule, Scaled):
        return dataclasses.replace(rule, rule=_scheduled(rule.rule, text))
    function = specs.build("--schedule", text, specs.SCHEDULES)
    if getattr(function, "__name__", "") == "<lambda>":
        function.__name__ = text
    if not isinstance(rule, Optimiser):
        return Scaled(rule, checks.function("--schedule", function))
    if rule.schedule is not None:
        raise ValueError(
            f"{rule!r} takes one schedule, so leave out {text}; ours take warmup=STEPS"
        )
    return dataclasses.replace(rule, schedule=function)
