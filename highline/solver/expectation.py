"""The exact expectation at finite d, for least squares with a rate fixed in advance.

    E D ← (1 − 2γλ/d + 2γ²λ²/d²)·E D + 2γ²λ·E R/d,        D = d·⟨X − X*, w⟩².

It holds for every K, however small its intrinsic dimension.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from highline import errors, limits
from highline.arrays import Floats, Integers
from highline.compilation.jit import kernel, vectorised
from highline.numerics.compression import merge
from highline.problem.finite import Finite, FixedInstance
from highline.problem.modes import CROSS, EIGEN, ERROR, SIGNAL, atoms_of
from highline.problem.problem import Problem
from highline.results.times import times_at
from highline.rules.base import Rule
from highline.rules.compiled import (
    CompiledRule,
    compile_rule,
    first_quantities,
    invalid_rate,
    rate_of,
)
from highline.rules.compiled import quantities_read as reads
from highline.solver import recording
from highline.solver.assembly import Readouts, readouts_of
from highline.solver.driver import Solution
from highline.solver.equations import dot
from highline.updates.bcos import Coordinatewise

SECONDS_PER_MODE, SECONDS_PER_STEP, SECONDS_PER_SCHEDULE_CALL = 5e-10, 3e-8, 6e-7
MODES_PER_SLICE = 2**26
# Subnormal numbers are slow, and stop shrinking.
FLUSHED = 1e-307
_KNOWN_IN_ADVANCE = {"t", "mean_eigenvalue", "mean_squared_eigenvalue"}


class Recursion(NamedTuple):
    values: Floats
    eigen: Floats  # the weights of the eigenvalues' own measure, over d
    energy: Floats  # each eigenvalue's part of E EᵀKE
    cross: Floats  # and of E EᵀKX*
    readouts: Floats
    noise_variance: float


def require_exact(problem: Problem, rule: Rule, least_squares: bool) -> Finite:
    if not isinstance(problem.spectrum, FixedInstance):
        raise ValueError(
            "method='exact' needs one finite problem, such as problem.at_dimension(d), but got "
            f"{problem!r}"
        )
    if not least_squares:
        raise ValueError(f"method='exact' needs least squares, but the loss is {problem.loss!r}")
    core = rule._core()
    if isinstance(core, Coordinatewise) or core.start() or reads(rule) - _KNOWN_IN_ADVANCE:
        raise ValueError(
            "method='exact' needs plain SGD with a rate fixed in advance, such as Constant or "
            f"Schedule, but got {rule!r}"
        )
    return problem.spectrum._finite()


def expectation(
    finite: Finite,
    noise_variance: float,
    rule: Rule,
    steps: Integers,
    horizon: float,
    statistics: Mapping[str, Callable[[Any], Any]],
    report: Callable[[float], None],
) -> tuple[Solution, Readouts, float]:
    """The record after each of the sorted `steps`, its readouts, and X*ᵀKX*."""
    d, last = finite.dimension, int(steps[-1])
    modes = atoms_of(*merge(finite.values, finite._masses())).exact
    readouts, weights = readouts_of(modes, statistics), modes.weights
    per_step = SECONDS_PER_STEP + SECONDS_PER_MODE * len(modes.nodes)
    per_step += SECONDS_PER_SCHEDULE_CALL * rule._is_scheduled()
    limits.require_time(last * per_step, f"the exact expectation over {last:.3g} steps")

    state = Recursion(
        modes.nodes,
        weights[EIGEN].copy(),
        weights[ERROR].copy(),
        weights[CROSS].copy(),
        readouts.rows,
        noise_variance,
    )
    now = first_quantities(float(state.eigen.sum()), float(state.eigen @ state.values))
    compiled = compile_rule(rule)
    table = np.full((len(steps), recording.READOUTS + len(readouts.rows)), np.inf)
    size, diverged_at = min(max(MODES_PER_SLICE // len(modes.nodes), 1), 2**17), None
    for first in range(0, last + 1, size):
        times = times_at(np.arange(first, min(first + size, last + 1)), d, horizon)
        rates = np.empty(len(times))
        _own_rates(compiled, now, times, rates)
        sound = (rates >= 0) & (rates < math.inf)
        if not sound.all():
            now[0] = times[np.argmin(sound)]
            raise invalid_rate(rule, rates[np.argmin(sound)], now)
        done = _recur(state, rates, rule._factor(times) / d, d, first, steps, table)
        if done < len(times):
            diverged_at = float(times[done])
            break
        report(float(times[-1]))
    return Solution(table, diverged_at, 0.0, last, None), readouts, float(weights[SIGNAL].sum())


@kernel
def _own_rates(rule: CompiledRule, now: Floats, times: Floats, rates: Floats) -> None:
    for k, t in enumerate(times):
        now[0] = t
        rates[k] = rate_of(rule, now, rule.start)


@kernel
def _recur(
    state: Recursion,
    rates: Floats,
    factors: Floats,
    d: int,
    first: int,
    steps: Integers,
    table: Floats,
) -> int:
    """Take a step at each rate, and return how many were taken before any divergence."""
    row = np.searchsorted(steps, first)
    variance = dot(state.energy, state.readouts[0])
    for k in range(len(rates)):
        if not (variance + state.noise_variance) / 2 <= errors.DIVERGED:
            return k
        while row < len(steps) and steps[row] == first + k:
            table[row, recording.EXCESS], table[row, recording.RATE] = variance / 2, rates[k]
            table[row, recording.CROSS] = dot(state.cross, state.readouts[0])
            for i in range(len(state.readouts)):
                table[row, recording.READOUTS + i] = dot(state.energy, state.readouts[i])
            row += 1
        variance = _step(state, rates[k] * factors[k], d * (variance + state.noise_variance))
    return len(rates)


@vectorised
def _step(state: Recursion, size: float, noise: float) -> float:
    """One step of size γ/d, where `noise` is 2d·E R. Return the new E EᵀKE."""
    values, eigen, energy, cross = state.values, state.eigen, state.energy, state.cross
    total = 0.0
    for j in range(len(values)):
        x = size * values[j]
        new = (1 - 2 * x * (1 - x)) * energy[j] + x * (size * eigen[j]) * noise
        energy[j] = 0.0 if new < FLUSHED else new
        total += energy[j]
    for j in range(len(values)):
        cross[j] = 0.0 if abs(cross[j]) < FLUSHED else (1 - size * values[j]) * cross[j]
    return total
