"""A rule in the form that both engines call."""

import math
import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.base import Quantities, Rule
from highline.base import checks
from highline.base.arrays import Floats
from highline.base.frozen import UserCode
from highline.jit import plugins
from highline.jit.decorators import inlined
from highline.jit.members import Members, is_field_name, members_of
from highline.jit.plugins import call, carray, floats_of, read, tuple_class

QUANTITY_COUNT = len(Quantities._fields)
PEAK = Quantities._fields.index("peak")  # the last, so that a rule with no peak can lack it


class CompiledRule(NamedTuple):
    """Addresses of a rule's methods (0 for one that it lacks), and the numbers that they read."""

    rate: int
    drift: int
    watch: int
    settings: Floats
    start: Floats
    memory_size: int


# The addresses of a rule's three methods, and what they read. No value of its numbers matters here.
_Code = tuple[list[int], Members]
_built_in: dict[type, _Code] = {}


def checked_rule(rule: object, least_squares: bool, d: int | None = None) -> Rule:
    """Return `rule` in our units, if it is one, and if it can serve the loss and the dimension."""
    if isinstance(rule, UserCode):
        rule()
    checked = checks.instance("rule", rule, Rule, "AdaGradNorm()")._at_dimension(d)
    core = checked._core()
    for update in checked._updates():
        for name, rate in update._rates().items():
            if d and rate > d * (1 + 1e-12):
                raise ValueError(
                    f"{name} must be at most d = {d}, since a step forgets the share {name} / d, "
                    f"but is {rate:g}"
                )
    if core._least_squares_only and not least_squares:
        raise ValueError(
            f"{type(core).__name__} works with least squares only: {core._least_squares_only}"
        )
    return checked


def quantities_read(rule: Rule) -> set[str]:
    """The fields of `Quantities` that the rule's methods name."""
    return compiled_with_reads(rule)[1]


def compile_rule(rule: Rule) -> CompiledRule:
    return compiled_with_reads(rule)[0]


def compiled_with_reads(rule: Rule) -> tuple[CompiledRule, set[str]]:
    """Both of the above, for one look at a user's code."""
    core = rule._core()
    (rate, drift, watch), members = _code_of(core)
    memory = core.start() if type(core) in _built_in else first_memory(core)
    settings, start = members.settings(core), np.array([*memory.values()] or [0.0], float)
    compiled = CompiledRule(rate, drift, watch, settings, start, len(memory))
    return compiled, members.words.intersection(Quantities._fields)


def invalid_rate(rule: Rule, rate: float, now: Floats) -> ValueError:
    """The error for a rule that gave `rate`, or a drift that is not finite, in the state `now`."""
    state = Quantities(*now.tolist())
    reason = rule._core()._limitation(state)
    if reason:
        fault = "has no rate"
    elif 0 <= rate < math.inf:
        fault, reason = "got NaN or infinity from drift or watch", "these must be finite"
    else:
        fault = "returned NaN, or raised," if math.isnan(rate) else f"returned the rate {rate:g}"
        reason = "a rate must be finite and at least 0"
    return ValueError(f"the rule {rule!r} {fault} at t = {state.t:.6g}: {reason}")


@inlined
def show(now: Floats, quantities: Quantities) -> None:
    """Put `quantities` where a rule's plug-ins read them."""
    for i in range(QUANTITY_COUNT):
        now[i] = quantities[i]


@inlined
def rate_of(rule: CompiledRule, now: Floats | Quantities, memory: Floats) -> float:
    return float(call(rule.rate, rule.settings, now, memory, memory, 0.0))


@inlined
def watched_by(rule: CompiledRule, now: Floats, memory: Floats) -> float:
    return float(call(rule.watch, rule.settings, now, memory, memory, 0.0))


@inlined
def drift_of(
    rule: CompiledRule, now: Floats | Quantities, memory: Floats, rate: float, change: Floats
) -> None:
    if rule.drift:
        call(rule.drift, rule.settings, now, memory, change, rate)


def _code_of(rule: Rule) -> _Code:
    """The rule's plug-ins. A user's code is looked at afresh each time, as it may have changed."""
    cls = type(rule)
    if cls in _built_in:
        return _built_in[cls]
    methods = plugins.methods_of(rule, Rule, _TEMPLATES)
    members, memory = members_of(rule, methods.values()), first_memory(rule)
    if "rate" not in methods:
        raise TypeError(f"the rule {cls.__name__} must define rate(self, now, memory)")
    if bool(memory) != ("drift" in methods):
        raise TypeError(f"the rule {cls.__name__} must define both start and drift, or neither")
    types = {
        "MEMORY": floats_of(tuple_class("memory", memory)),
        "CHANGE": np.dtype([(name, float) for name in memory]),
    }

    def address(method: str, template: Any) -> int:
        if method not in methods:
            return 0
        has_peak = "watch" in methods and method != "watch"
        now = floats_of(tuple_class("now", Quantities._fields[: None if has_peak else PEAK]))
        bindings = types | {"NOW": now, "MEMORY_SIZE": len(memory)}
        return plugins.compile_plugin(template, members, {"METHOD": methods[method]}, **bindings)

    code = [address(*entry) for entry in _TEMPLATES.items()], members
    if cls.__module__.startswith("highline.") and not members.constants:  # They are compiled in.
        _built_in[cls] = code
    return code


def first_memory(rule: Rule) -> dict[str, float]:
    memory = rule.start()
    if isinstance(memory, Mapping):
        memory = {name: checks.plain(value) for name, value in memory.items()}
    if not isinstance(memory, Mapping) or not all(
        is_field_name(name) and isinstance(value, float | numbers.Real) and math.isfinite(value)
        for name, value in memory.items()
    ):
        raise TypeError(
            f"{type(rule).__name__}.start must return finite numbers by name, such as "
            f"{{'total': 1.0}}, but returned {memory!r}"
        )
    return {name: float(value) for name, value in memory.items()}


# `compile_plugin` binds these names afresh in each copy of a template.
METHOD: Any = None
SELF: Any = None
NOW: Any = None
MEMORY: Any = None
CHANGE: Any = None
MEMORY_SIZE = 0


def _value_template(settings: Any, now: Any, memory: Any, _: Any, __: float) -> float:
    try:
        return float(METHOD(read(SELF, settings), read(NOW, now), read(MEMORY, memory)))
    except Exception:  # It could not cross the C call, and would be lost.
        return math.nan


def _drift_template(settings: Any, now: Any, memory: Any, change: Any, rate: float) -> float:
    slopes = carray(change, MEMORY_SIZE, np.float64)
    for i in range(MEMORY_SIZE):
        slopes[i] = 0.0
    by_name = carray(change, 1, CHANGE)[0]
    try:
        METHOD(read(SELF, settings), read(NOW, now), read(MEMORY, memory), rate, by_name)
    except Exception:
        for i in range(MEMORY_SIZE):
            slopes[i] = math.nan
    return 0.0


_TEMPLATES = {"rate": _value_template, "drift": _drift_template, "watch": _value_template}
