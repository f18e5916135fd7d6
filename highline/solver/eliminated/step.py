"""One step of the small system that is left: the sums, the memory and t.

A step's eight stages are one pack. In the basis of the tableau's eigenvectors they are four complex
pairs, which are one pack too. So the algebra below reads as if a step had a single stage.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.compiled import drift_of, rate_of
from highline.base.arrays import Array, Complexes, Floats, Integers
from highline.jit.decorators import inlined, jit
from highline.jit.packs import lane, load, store, total
from highline.models.compiled import Averages
from highline.numerics.ode import control
from highline.numerics.ode.control import CONVERGED, FAILED, MOST_ITERATIONS, Tolerances
from highline.numerics.ode.error_norm import TINY
from highline.numerics.ode.jacobian import DIFFERENCE
from highline.numerics.ode.tableau import PAIRS, STAGES, radau
from highline.solver.equations import UNDERFLOW
from highline.solver.quantities import Facts, Sums, quantities_of

# A step's last Chebyshev coefficient, over that of θ⁸: on [0, 1], T₈ leads with 4⁸/2.
CHEBYSHEV = 2 / 4**STAGES
# An error of the shape T₈ in a slope changes its integral over the step by less than this share.
INTEGRATED = 1 / STAGES

Scales = tuple[float, float]  # ℓ at the start of a step, and its change


class Constants(NamedTuple):
    noise_variance: float
    facts: Facts
    lowest: float  # λ_min, if the risk can fall exponentially, and otherwise 0
    highest: float
    gradient: int  # the index of ‖∇R‖² among the sums, or −1
    tolerances: Tolerances
    allowed_gap: float


class Step(NamedTuple):
    """The quantities are the sums, the memory and t. Their drivers are g and the others' slopes."""

    tableau: Any
    to_pairs: Complexes  # a row for each stage, and then their sum
    to_stages: Floats  # a row for each pair's real part, and one for its imaginary part
    unknowns: Integers  # the quantities that Newton's method must find
    others: Integers
    start: Floats  # of each quantity
    point: Floats  # each quantity, somewhere in the step
    first: Floats  # each driver at the start
    driven: Floats  # each driver at `point`
    sensitivity: Floats  # of each driver, with a row for each unknown
    increments: Floats  # (quantities, stages)
    last_increments: Floats
    rises: Floats  # (drivers, stages): since the start
    # (quantities, pairs): an increment is free + gain·(its driver's rise).
    free: Complexes
    gain: Complexes
    residuals: Complexes
    inverse: Complexes  # (unknowns, unknowns, pairs): of Newton's matrix


@functools.cache
def bases() -> tuple[Array, Complexes, Floats]:
    """The first three fields of a `Step`, with the tableau in an array."""
    to_pairs, to_stages = radau()["to_pairs"][0].T, radau()["from_parts"][0].T
    return radau(), np.vstack([to_pairs, to_pairs.sum(axis=0)]).copy(), to_stages.copy()


@inlined
def drive(coupling: Any, point: Floats, log_scale: float, drivers: Floats) -> float:
    """Fill `drivers` from the quantities at `point`, and return the rate."""
    rule, constants, frozen_distance, least_log_scale = coupling
    scale = math.exp(max(log_scale, least_log_scale)) if log_scale else 1.0
    variance, batch = scale * point[0], constants.facts.batch_size
    gradient = scale * point[constants.gradient] if constants.gradient > 0 else np.nan
    sums = Sums(variance, 0.0, gradient, np.nan, scale * point[1] + frozen_distance, np.nan)
    square = variance + constants.noise_variance
    averages = Averages(square / 2, variance / 2, 1.0, 0.0, square)
    now = quantities_of(point[-1], constants.facts, sums, averages)
    memory = point[len(point) - 1 - rule.memory_size :]
    rate = rate_of(rule, now, memory)
    drift_of(rule, now, memory, rate, drivers[1:])
    drivers[0] = rate * (point[0] + constants.noise_variance) / batch
    drivers[-1] = slowness = 1 / rate if rate > 0 else np.nan
    for i in range(1, len(drivers) - 1):
        drivers[i] *= slowness
    return rate


@jit
def newton(coupling: Any, step: Step, clock: Any, limits: Tolerances, scales: Scales) -> bool:
    """Find the increments of every quantity, and say whether Newton's method converged."""
    start, point, increments, rises = step.start, step.point, step.increments, step.rises
    first, driven, nodes = step.first, step.driven, load(step.tableau.nodes, 0)
    ahead, previous = 1.0 + nodes * (clock.h / (clock.last_h or clock.h)), math.inf
    for q, last in enumerate(step.last_increments):
        guess = interpolate(step.tableau, last, ahead) - last[-1] if clock.last_h else 0.0 * nodes
        store(increments[q], 0, guess)

    for iteration in range(1, MOST_ITERATIONS + 1):
        clock.iterations, blind = iteration, iteration == 1 and clock.last_h == 0
        for i in range(STAGES):
            for q in range(len(start)):
                point[q] = start[q] + increments[q, i]
            log_scale = scales[0] + step.tableau.nodes[i] * scales[1]
            drive(coupling, point, log_scale, driven)
            for o in range(len(driven)):
                rises[o, i] = driven[o] - first[o]
            if i == PAIRS and (iteration == 1 or (iteration == 2 and clock.last_h == 0)):
                _linearise(coupling, step, log_scale)

        change = _correct(step, clock.h)
        if blind and not math.isnan(change):
            continue
        progress = control.newton_progress(change, previous, limits)
        # An unknown that converges at once can hide another's pace, so the change must be small.
        if progress == FAILED or (progress == CONVERGED and change <= limits.step):
            for q in step.others:
                curved = transformed(step.to_stages, _response(step, q))
                store(increments[q], 0, _straight(step, q, clock.h) + curved)
            return progress == CONVERGED
        previous = change
    return False


@inlined
def _correct(step: Step, h: float) -> float:
    """Make one of Newton's corrections, and return its relative size."""
    increments, change = step.increments, 0.0
    for a, q in enumerate(step.unknowns):
        curved = transformed(step.to_pairs, load(increments[q], 0) - _straight(step, q, h))
        store(step.residuals[a], 0, _response(step, q) - curved)
    for a, q in enumerate(step.unknowns):
        in_pairs = load(step.inverse[a, 0], 0) * load(step.residuals[0], 0)
        for b in range(1, len(step.unknowns)):
            in_pairs += load(step.inverse[a, b], 0) * load(step.residuals[b], 0)
        correction = transformed(step.to_stages, in_pairs)
        store(increments[q], 0, load(increments[q], 0) + correction)
        # This keeps the drivers as accurate as the increments after the last iteration.
        for o, rise in enumerate(step.rises):
            store(rise, 0, load(rise, 0) + step.sensitivity[a, o] * correction)
        size = abs(step.start[q] + increments[q, PAIRS]) + INTEGRATED * abs(increments[q, -1])
        relative = correction * (1 / (size + TINY))
        change += total(relative * relative)
    return math.sqrt(change)


@jit
def _linearise(coupling: Any, step: Step, log_scale: float) -> None:
    """Difference the drivers at the middle stage, and invert Newton's matrix in place.

    As in `ode/jacobian.py`, no pivoting is needed.
    """
    point, matrix, count = step.point, step.inverse, len(step.unknowns)
    for a, q in enumerate(step.unknowns):
        value, slopes = point[q], step.sensitivity[a, : len(step.driven)]
        point[q] += DIFFERENCE * value
        drive(coupling, point, log_scale, slopes)
        nudge, point[q] = point[q] - value, value
        for o, driver in enumerate(step.driven):
            slopes[o] = (slopes[o] - driver) / nudge if abs(value) > TINY else 0.0
    for a, q in enumerate(step.unknowns):
        for b in range(count):
            loop = step.sensitivity[b, _driver_of(step, q)] * load(step.gain[q], 0)
            store(matrix[a, b], 0, (1.0 if a == b else 0.0) - loop)
    for k in range(count):
        pivot = load(matrix[k, k], 0)
        scale, zero = 1.0 / pivot, 0.0 * pivot
        for b in range(count):
            store(matrix[k, b], 0, scale if b == k else scale * load(matrix[k, b], 0))
        for a in range(count):
            if a != k:
                multiple = load(matrix[a, k], 0)
                for b in range(count):
                    entry = zero if b == k else load(matrix[a, b], 0)
                    store(matrix[a, b], 0, entry - multiple * load(matrix[k, b], 0))


@jit
def estimate_error(step: Step, h: float, scales: Scales) -> float:
    """The largest last Chebyshev coefficient of a sum or a driver, relative to what it changes."""
    worst, start, increments = 0.0, step.start, step.increments
    leading, first_scalar = load(step.tableau.barycentric, 0), len(start) - len(step.first) + 1
    for q in range(first_scalar):
        least = math.inf
        for i in range(STAGES):
            least = min(least, abs(start[q] + increments[q, i]))
        worst = max(worst, abs(total(leading * load(increments[q], 0))) / (least + TINY))
    for o, rise in enumerate(step.rises):
        size, q = abs(step.first[o] + rise[PAIRS]), first_scalar + o - 1
        if 0 < o < len(step.rises) - 1:  # The slope gives a scale to a memory that passes 0.
            size = INTEGRATED * size + abs(start[q] + increments[q, PAIRS]) / (INTEGRATED * h)
        elif o and scales[0] > -UNDERFLOW:
            size /= 1 - INTEGRATED * scales[1]  # An error in t is multiplied by the step's e-folds.
        worst = max(worst, abs(total(leading * load(rise, 0))) / (size + TINY))
    return float(CHEBYSHEV * worst)


@inlined
def _driver_of(step: Step, quantity: int) -> int:
    return int(max(quantity - len(step.start) + len(step.first), 0))


@inlined
def _straight(step: Step, quantity: int, h: float) -> Any:
    """A scalar's increment at its first slope. The change of basis would round it."""
    driver = _driver_of(step, quantity)
    return (h * step.first[driver] if driver else 0.0) * load(step.tableau.nodes, 0)


@inlined
def _response(step: Step, quantity: int) -> Any:
    rise = transformed(step.to_pairs, load(step.rises[_driver_of(step, quantity)], 0))
    return load(step.free[quantity], 0) + load(step.gain[quantity], 0) * rise


@inlined
def transformed(rows: Array, pack: Any) -> Any:
    """The sum of the rows, each times its lane of the pack."""
    result = lane(pack, 0) * load(rows, 0)
    for i in range(1, STAGES):
        result += lane(pack, i) * load(rows[i], 0)
    return result


@inlined
def interpolate(tableau: Any, increments: Floats, theta: Any) -> Any:
    """Lagrange's polynomial through 0 and the increments, at one θ or at a pack of them."""
    value, product = 0.0 * theta, theta
    for k in range(STAGES):
        gap = theta - tableau.nodes[k]
        value = value * gap + product * (tableau.barycentric[k] * increments[k])
        product = product * gap
    return value
