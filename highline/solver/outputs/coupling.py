"""How the nodes meet when the loss has several outputs.

Each vector of the updates now has k columns, and Z is the Gram matrix of them all and of F. With
the updates' matrices M and b, and the loss's averages, `moments.py` is given

    L = [M ⊗ 1 + λ·b·e₀ᵀ ⊗ A,  b ⊗ (U − λ·C)]    and    N = b·bᵀ ⊗ I.

The first vector is always Y, at which the gradient is taken. A second layer that is trained takes
the same steps without their noise, and its vectors follow the rule's memory among the scalars.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.base import Quantities
from highline.algorithms.rules.compiled import show
from highline.algorithms.rules.timetable import BATCH_SIZE
from highline.algorithms.updates.base import Instant
from highline.base.arrays import Floats, Integers
from highline.jit.callbacks import Callback, ask
from highline.jit.decorators import inlined, jit, outlined
from highline.jit.plugins import carray
from highline.jit.references import reference_at
from highline.models import compiled
from highline.models.outputs.base import Exchange
from highline.numerics.ode.rows import assign, dot
from highline.solver import equations
from highline.solver.equations import OBSERVE, PREPARE, SCALE, Equations, set_slopes
from highline.solver.moments import CONSTANT, SLOPE
from highline.solver.quantities import Sums, in_batches, quantities_of
from highline.solver.request import CROSS, DISTANCE, EXCESS, STATISTICS, VARIANCE

ALIGNMENT = Quantities._fields.index("alignment")
# The entries of `Readings.distances`: from X* for Y and for the reported vector, and from X₀.
FROM_TARGET, SHOWN_FROM_TARGET, TRAVEL = range(3)
# Errors in a unit's overlaps are relative to its own variance, but to no less than the first share
# of the mean variance. Differences keep clear of rounding by the second.
LEAST_SHARE, LEAST_NUDGED_SHARE = 1e-12, 1e-4
# A weight of the second layer is resolved relative to at least this.
LEAST_WEIGHT = 1e-3

ARRAYS: Any = None


class Readings(NamedTuple):
    """All that is read from the stepper's values. The later arrays are views of `flat`."""

    flat: Floats
    # Each entry of `flat` is its constant, plus weights times values.
    constants: Floats
    targets: Integers
    sources: Integers
    weights: Floats
    seen: Floats  # the `Overlaps` of Y
    shown: Floats  # those of the vector that results report
    gradient_gram: Floats  # [Y | F]ᵀK²[Y | F], if the rule needs it
    layer_travel: Floats
    distances: Floats


class Coupling(NamedTuple):
    system: Equations  # Its arrays are those of the system that calls this.
    model: Callback
    exchange: Exchange
    readings: Readings
    fixed_gram: Floats  # FᵀF, which only a mixture needs
    copies: float
    minimum: float
    largest_risk: float  # A larger one counts as infinite.
    reports_average: bool
    reads_gradient: bool
    layer_rate: float
    first_layer_scalar: int  # among the values
    value_count: int
    # For each sum, the two units whose deviations give its scale, and a factor for that scale.
    sum_units: Integers
    sum_scales: Floats


def template(pointer: Any, values: Any, first: Any, second: Any, task: float) -> float:
    """The plug-in behind `equations.hand_over`."""
    coupling = reference_at(ARRAYS, pointer)
    count = coupling.value_count
    if task == OBSERVE:
        _observe(coupling, carray(values, count, np.float64))
    elif task == PREPARE:
        _prepare(coupling, carray(values, count, np.float64), carray(first, count, np.float64))
    elif task == SCALE:
        _scale(coupling, carray(first, count, np.float64), carray(second, count, np.float64))
    else:
        _record(coupling)
    return 0.0


@outlined
def _observe(coupling: Coupling, values: Floats) -> None:
    system, readings, exchange = coupling.system, coupling.readings, coupling.exchange
    flat, found, b, state = readings.flat, exchange.found, exchange.at.covariance, system.states[0]
    assign(flat, 1.0, readings.constants)
    for link, target in enumerate(readings.targets):
        flat[target] += readings.weights[link] * values[readings.sources[link]]
    if coupling.reports_average:
        state.excess = _average(coupling, readings.shown, 0.0)
    excess = _average(coupling, readings.seen, 1.0)
    risk = coupling.minimum + excess
    state.risk = math.inf if risk > coupling.largest_risk else risk
    state.excess = state.excess if coupling.reports_average else excess

    # These traces keep the formulas of one output: line search needs Tr(A·I), and Polyak Tr I.
    k, q = found.push.shape
    noise = bend = plain_bend = alignment = 0.0
    for i in range(k):
        noise, plain_bend = noise + found.noise[i, i], plain_bend + found.pull[i, i]
        bend += dot(found.noise[i], found.pull[i])
        if k == q:
            alignment += dot(found.pull[i], b[i]) - dot(found.pull[i], b[k + i])
    curvature = bend / noise if noise else plain_bend / k
    averages = compiled.Averages(risk, excess, curvature, 0.0, coupling.copies * noise)
    travel = readings.distances[TRAVEL] + dot(readings.layer_travel, readings.layer_travel)
    sums = Sums(0.0, 0.0, 0.0, 0.0, readings.distances[FROM_TARGET], travel)
    facts, now = in_batches(system.facts, state.timetable[BATCH_SIZE]), system.now
    show(now, quantities_of(now[0], facts, sums, averages))
    now[ALIGNMENT] = coupling.copies * alignment
    now[equations.RISK_GRADIENT] = (
        _squared_gradient(coupling) if coupling.reads_gradient else math.nan
    )


@inlined
def _average(coupling: Coupling, overlaps: Floats, wants_all: float) -> float:
    assign(coupling.exchange.flat, 1.0, overlaps)
    coupling.exchange.wants_all[0] = wants_all
    ask(coupling.model)
    return float(coupling.exchange.found.excess_risk[0])


@jit
def _squared_gradient(coupling: Coupling) -> float:
    """Σ Tr(Γ·Z·Γᵀ) for Γ = λ·pull + [0, push], and the second layer's part."""
    found, gram = coupling.exchange.found, coupling.readings.gradient_gram
    total, (k, q) = 0.0, found.push.shape
    for i in range(k):
        pull, push = found.pull[i], found.push[i]
        for a in range(k + q):
            total += pull[a] * dot(pull, gram[a])
        for c in range(q):
            across = 2 * dot(pull, coupling.exchange.at.covariance[k + c])
            total += push[c] * (across + dot(push, coupling.fixed_gram[c]))
    total = coupling.copies * total + coupling.layer_rate * dot(
        found.layer_slope, found.layer_slope
    )
    return 0.0 if total < 0 else total


@outlined
def _prepare(coupling: Coupling, values: Floats, out: Floats) -> None:
    """Write the second layer's slopes, and fill L and N. Real steps carry the factor h."""
    system, found = coupling.system, coupling.exchange.found
    moments, slopes = system.moments, system.coefficients.slopes
    t, h, rate, batch_size, _, momentum = system.states[0].instant
    (k, q), count, unit = found.push.shape, len(slopes), h or 1.0
    out[0] = 0.0
    if coupling.layer_rate:
        set_slopes(
            system, Instant(t, h, coupling.layer_rate * rate, batch_size, math.nan, momentum)
        )
        layer = values[coupling.first_layer_scalar :]
        changes = out[coupling.first_layer_scalar - len(coupling.sum_scales) :]
        for a in range(count):
            for i in range(k):
                change = slopes[a, count] * found.layer_slope[i]
                for c in range(count):
                    change += slopes[a, c] * layer[c * k + i]
                changes[a * k + i] = unit * change

    set_slopes(system, Instant(t, h, rate, batch_size, math.nan, momentum))
    constant, slope = moments.matrices[CONSTANT], moments.matrices[SLOPE]
    for a in range(count):
        kick = unit * slopes[a, count]
        for i in range(k):
            row = a * k + i
            for j in range(k):
                slope[row, j] = kick * found.pull[i, j]
            for c in range(q):
                slope[row, count * k + c] = kick * found.pull[i, k + c]
                constant[row, count * k + c] = kick * found.push[i, c]
            for c in range(count):
                constant[row, c * k + i] = unit * slopes[a, c]
                kicks = kick * unit * slopes[c, count] / batch_size
                for j in range(k):
                    moments.noise[row, c * k + j] = kicks * found.noise[i, j]


@outlined
def _scale(coupling: Coupling, sizes: Floats, nudges: Floats) -> None:
    at, count, mean = coupling.exchange.at, len(coupling.sum_scales), 0.0
    b, layer = at.covariance, at.second_layer
    for a in range(len(b)):
        mean += abs(b[a, a]) / len(b)
    for r in range(count):
        i, j = coupling.sum_units[r]
        first, second, least = abs(b[i, i]), abs(b[j, j]), LEAST_SHARE * mean
        sizes[r] += coupling.sum_scales[r] * math.sqrt(first + least) * math.sqrt(second + least)
        sizes[r] *= count / 3  # The errors of all the sums are added up.
        least = LEAST_NUDGED_SHARE * mean or 1.0
        nudges[r] += coupling.sum_scales[r] * math.sqrt(first + least) * math.sqrt(second + least)
    sizes[count] = nudges[count] = 1.0
    for r in range(coupling.first_layer_scalar, len(sizes) - equations.PROBES):
        nudges[r] += math.sqrt(dot(layer, layer)) + LEAST_WEIGHT
        sizes[r] = nudges[r]
    # A rate that is read from the excess risk has the same relative error.
    excess, floor = sizes[equations.EXCESS], coupling.system.excess_floor
    sizes[equations.EXCESS] += floor
    sizes[equations.RATE] *= 1 + floor / (excess + 1e-8 * floor)


@outlined
def _record(coupling: Coupling) -> None:
    """The table has the reported `Overlaps` in place of statistics."""
    system, readings, (k, q) = (
        coupling.system,
        coupling.readings,
        coupling.exchange.found.push.shape,
    )
    column, shown = system.record.table[:, system.states[0].recorded], readings.shown
    column[EXCESS], column[VARIANCE], column[CROSS] = max(system.states[0].excess, 0.0), 0.0, 0.0
    for a in range(k + q):
        column[VARIANCE] += shown[a * (k + q + 1)]
    column[DISTANCE] = max(readings.distances[SHOWN_FROM_TARGET], 0.0)
    for entry in range(len(shown)):
        column[STATISTICS + entry] = shown[entry]
