"""A compiled rule, taken one real step at a time."""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.base import Quantities, Rule
from highline.algorithms.rules.compiled import (
    PEAK,
    QUANTITY_COUNT,
    CompiledRule,
    drift_of,
    invalid_rate,
    rate_of,
    watched_by,
)
from highline.base.arrays import Floats
from highline.jit.decorators import inlined
from highline.numerics.memory import isolated

# The slot that takes every quantity which the rule does not name, so that its own stays NaN.
UNNAMED = QUANTITY_COUNT


class RuleState(NamedTuple):
    """A rule, with what it sees and what it remembers in one run."""

    code: CompiledRule
    slots: Any  # `Quantities` of integers: where each is to be written in `now`
    now: Floats
    # Its rows are the memory, the same with this step's sample in it, and its drift.
    memory: Floats


def rule_state(code: CompiledRule, named: set[str], mean: float, mean_square: float) -> RuleState:
    """The state before the first step. `mean` and `mean_square` are m and m₂."""
    slots: Any = [i if name in named else UNNAMED for i, name in enumerate(Quantities._fields)]
    slots, now = Quantities(*slots), isolated(np.full(UNNAMED + 1, math.nan))
    now[slots.mean_eigenvalue], now[slots.mean_squared_eigenvalue] = mean, mean_square
    if code.watch:
        now[PEAK] = -math.inf
    return RuleState(code, slots, now, isolated(np.tile(code.start, (3, 1))))


def rule_failure(rule: Rule, state: RuleState, rate: float, t: float) -> ValueError:
    """The error for a rule whose answers were not valid at time t."""
    state.now[Quantities._fields.index("t")] = t  # The rule itself may not have named it.
    return invalid_rate(rule, rate, state.now[:UNNAMED])


@inlined
def resting_rate(rule: RuleState) -> float:
    """The rate before this step's sample enters the memory. Asking changes nothing."""
    now, memory, peak = rule.now, rule.memory[0], rule.now[PEAK]
    if rule.code.watch:
        now[PEAK] = max(peak, watched_by(rule.code, now, memory))
    rate = rate_of(rule.code, now, memory)
    now[PEAK] = peak
    return rate


@inlined
def next_rate(rule: RuleState, factor: float, h: float, is_first: bool) -> tuple[float, bool]:
    """Advance the rule's memory. Return its own rate, and whether all its answers were valid."""
    code, now = rule.code, rule.now
    memory, ahead, change = rule.memory[0], rule.memory[1], rule.memory[2]
    if code.watch and is_first:
        now[PEAK] = watched_by(code, now, memory)
    # A drift that needs the rate comes out as NaN here, and waits until after the step.
    drift_of(code, now, memory, math.nan, change)
    for i in range(code.memory_size):
        ahead[i] = memory[i] + (0.0 if math.isnan(change[i]) else h * change[i])
    answers = 0.0
    if code.watch:
        answers = watched_by(code, now, ahead)
        now[PEAK] = max(now[PEAK], answers)
    rate = rate_of(code, now, ahead)
    drift_of(code, now, memory, factor * rate, change)
    for i in range(code.memory_size):
        memory[i] += h * change[i]
        answers += change[i]
    return rate, rate >= 0 and math.isfinite(answers + rate)
