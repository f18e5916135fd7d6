"""Reading the curves off a step's polynomial, at the times that were asked for."""

import math
from typing import Any

import numpy as np

from highline.arrays import Array, Floats
from highline.compilation.jit import jit
from highline.numerics.small_matrices import magnitude
from highline.solver import coupling
from highline.solver.coupling import LOG_SCALE
from highline.solver.equations import DECAY, dot, update_energy
from highline.solver.error_norm import TINY
from highline.solver.state import System, evaluate, move_to

# The columns of the record. One for each readout follows, without its frozen part.
EXCESS, RATE, CROSS, ELAPSED, READOUTS = range(5)
# e^(−x) is below rounding past this x.
DECAYED = 40.0
# Five terms of its series are exact to rounding below this x.
BARELY_DECAYED = 2e-3
# A stored sum below this is within the error that steps are allowed, and is reported as 0.
UNRESOLVED = 1e-6 * TINY


@jit
def record(system: System, clock: Any, times: Floats, until: float, table: Floats) -> None:
    """Fill the rows of `table` whose times lie in the current step, up to `until`."""
    work, equations = system.work, system.equations
    while clock.recorded < len(times) and times[clock.recorded] <= until:
        row, theta = table[clock.recorded], (times[clock.recorded] - clock.t) / clock.h
        move_to(work, theta)
        evaluate(system, clock, theta, 1.0)
        log_scale = work.inputs[LOG_SCALE]
        hidden = min(log_scale - system.coupling.least_log_scale, 0.0)
        row[EXCESS] = _times_exp(work.outputs[coupling.EXCESS], hidden)
        row[RATE], row[ELAPSED] = work.outputs[coupling.RATE], work.inputs[coupling.ELAPSED]
        update_energy(equations, work.typed_point)
        energy = equations.energy
        for k in range(len(equations.readouts)):
            row[READOUTS + k] = _times_exp(dot(energy, equations.readouts[k]), log_scale)

        if equations.transfer:
            row[CROSS] = _times_exp(work.inputs[coupling.CROSS], log_scale / 2)
        else:
            row[CROSS] = _cross(equations.bases[DECAY], equations.cross, row[ELAPSED])
        clock.recorded += 1


@jit
def log_risk_at(system: System, clock: Any, theta: float) -> float:
    """The logarithm of the risk that the rule sees, a share θ of the way through the step."""
    move_to(system.work, theta)
    evaluate(system, clock, theta, 1.0)
    return math.log(abs(system.work.outputs[coupling.EXCESS] + system.coupling.loss.minimum))


@jit
def _cross(nodes: Array, weights: Array, elapsed: float) -> float:
    """EᵀKX* where p is not in the state: it is e^(−λu)."""
    total = 0.0
    for j in range(len(nodes)):
        x = nodes[j] * elapsed
        if magnitude(x) < BARELY_DECAYED:
            total += (weights[j] * (1 - x * (1 - x * (1 / 2 - x * (1 / 6 - x * (1 / 24)))))).real
        elif x.real < DECAYED:
            total += (weights[j] * np.exp(-x)).real
    return total


@jit
def _times_exp(value: float, exponent: float) -> float:
    """value·e^exponent, even where e^exponent alone would underflow."""
    half = math.exp(exponent / 2) if exponent else 1.0
    return 0.0 if abs(value) < UNRESOLVED else value * half * half
