"""One step of the small system that is left: the sums, the memory and t."""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.algorithms.rules.compiled import drift_of, rate_of
from highline.base.arrays import Complexes, Floats, Integers
from highline.jit.decorators import inlined, jit, vectorised
from highline.models.compiled import Averages
from highline.numerics.ode import control
from highline.numerics.ode.control import CONVERGED, CONVERGING, MOST_ITERATIONS, Tolerances
from highline.numerics.ode.error_norm import TINY
from highline.numerics.ode.jacobian import DIFFERENCE
from highline.numerics.ode.tableau import PAIRS, STAGES, basis_at
from highline.numerics.small_matrices import invert, scaled
from highline.solver.quantities import Sums, quantities_of

# A step's last Chebyshev coefficient, over that of θ⁸: on [0, 1], T₈ leads with 4⁸/2.
CHEBYSHEV = 2 / 4**STAGES


class Constants(NamedTuple):
    noise_variance: float
    batch_size: float
    lowest: float  # λ_min, if the risk can fall exponentially, and otherwise 0
    highest: float
    gradient: int  # the index of ‖∇R‖² among the sums, or −1
    allowed_gap: float


class Step(NamedTuple):
    """The quantities are the sums, the memory and t. Their drivers are g and the others' slopes."""

    unknowns: Integers  # the quantities that Newton's method must find
    start: Floats  # of each quantity
    # A scalar's increment at its first slope. It is kept out of the change of basis, which rounds.
    straight: Floats
    increments: Floats  # (quantities, stages)
    last_increments: Floats
    drivers: Floats  # (stages + 2, drivers): at the start, at each stage, and after a nudge
    point: Floats  # each quantity, somewhere in the step
    sensitivity: Floats  # (unknowns, drivers)
    basis: Floats
    response: Complexes  # (2, quantities, pairs): the free increment, and the gain
    # The inverses of Newton's matrices, and one more as scratch.
    inverses: Complexes  # (pairs + 1, unknowns, unknowns)
    pairs: Complexes  # (2, unknowns, pairs): residuals, and corrections


def empty_step(unknowns: list[int], quantities: int, drivers: int) -> Step:
    count = len(unknowns)
    return Step(
        np.array(unknowns),
        start=np.zeros(quantities),
        straight=np.zeros(quantities),
        increments=np.zeros((quantities, STAGES)),
        last_increments=np.zeros((quantities, STAGES)),
        drivers=np.zeros((STAGES + 2, drivers)),
        point=np.zeros(quantities),
        sensitivity=np.zeros((count, drivers)),
        basis=np.zeros(STAGES),
        response=np.zeros((2, quantities, PAIRS), complex),
        inverses=np.zeros((PAIRS + 1, count, count), complex),
        pairs=np.zeros((2, count, PAIRS), complex),
    )


@inlined
def drive(coupling: Any, point: Floats, log_scale: float, drivers: Floats) -> float:
    """Fill `drivers` from the quantities at `point`, and return the rate."""
    rule, constants, facts, frozen_distance, least_log_scale = coupling
    scale = math.exp(max(log_scale, least_log_scale)) if log_scale else 1.0
    variance, batch = scale * point[0], constants.batch_size
    gradient = scale * point[constants.gradient] if constants.gradient > 0 else np.nan
    sums = Sums(variance, 0.0, gradient, np.nan, scale * point[1] + frozen_distance, np.nan)
    total = variance + constants.noise_variance
    now = quantities_of(point[-1], facts, sums, Averages(total / 2, variance / 2, 1.0, 0.0, total))
    memory = point[len(point) - 1 - rule.memory_size :]
    rate = rate_of(rule, now, memory)
    drift_of(rule, now, memory, rate, drivers[1:])
    drivers[0] = rate * (point[0] + constants.noise_variance) / batch
    drivers[-1] = 1 / rate if rate > 0 else np.nan
    for i in range(1, len(drivers) - 1):
        drivers[i] *= drivers[-1]
    return rate


@jit
def first_step(step: Step, rate: float, mean: float, constants: Constants) -> float:
    fastest = constants.highest * (2 + rate * mean / constants.batch_size)
    first_scalar = len(step.start) - step.drivers.shape[1] + 1
    for q in range(first_scalar, len(step.start) - 1):
        if step.start[q]:
            fastest = max(fastest, abs(step.drivers[0, 1 + q - first_scalar] / step.start[q]))
    return float(0.25 / fastest)


@vectorised
def newton(
    coupling: Any,
    step: Step,
    tableau: Any,
    clock: Any,
    tolerances: Tolerances,
    scales: tuple[float, float],
) -> bool:
    """Find the increments of every quantity, and say whether Newton's method converged."""
    start, increments, drivers, point = step.start, step.increments, step.drivers, step.point
    residuals, corrections, previous = step.pairs[0], step.pairs[1], math.inf
    _guess_increments(step, tableau, clock)
    for iteration in range(1, MOST_ITERATIONS + 1):
        clock.iterations, blind = iteration, iteration == 1 and clock.last_h == 0
        for i in range(STAGES):
            for q in range(len(start)):
                point[q] = start[q] + increments[q, i]
            log_scale = scales[0] + tableau.nodes[i] * scales[1]
            drive(coupling, point, log_scale, drivers[1 + i])
            if i == PAIRS and (iteration == 1 or (iteration == 2 and clock.last_h == 0)):
                _linearise(coupling, step, log_scale)

        for a, q in enumerate(step.unknowns):
            for pair in range(PAIRS):
                residual = _increment_in_pair(step, tableau, q, pair)
                for i in range(STAGES):
                    curved = increments[q, i] - step.straight[q] * tableau.nodes[i]
                    residual -= scaled(curved, tableau.to_pairs[pair, i])
                residuals[a, pair] = residual
        change = 0.0
        for a, q in enumerate(step.unknowns):
            for pair in range(PAIRS):
                correction = 0j
                for b in range(len(residuals)):
                    correction += step.inverses[pair, a, b] * residuals[b, pair]
                corrections[a, pair] = correction
            largest = 0.0
            for i in range(STAGES):
                delta = _at_stage(tableau, i, corrections[a])
                increments[q, i] += delta
                largest = abs(delta) if not abs(delta) <= largest else largest
                # This keeps the drivers as accurate as the increments after the last iteration.
                for o in range(drivers.shape[1]):
                    drivers[1 + i, o] += step.sensitivity[a, o] * delta
            change += largest / (
                abs(start[q] + increments[q, PAIRS]) + 0.1 * abs(increments[q, -1]) + TINY
            )

        if blind and not math.isnan(change):
            continue
        progress = control.newton_progress(change, previous, tolerances)
        if progress == CONVERGED:
            _fill_increments(step, tableau)
        if progress != CONVERGING:
            return progress == CONVERGED
        previous = change
    return False


@vectorised
def _guess_increments(step: Step, tableau: Any, clock: Any) -> None:
    for i in range(STAGES):
        basis_at(tableau, 1 + tableau.nodes[i] * clock.h / (clock.last_h or clock.h), step.basis)
        step.basis[-1] -= 1
        for q in range(len(step.start)):
            step.increments[q, i] = (
                interpolate(step.basis, step.last_increments[q]) if clock.last_h else 0.0
            )


@jit
def _linearise(coupling: Any, step: Step, log_scale: float) -> None:
    """Difference the drivers at the middle stage, and invert Newton's matrix for each pair."""
    point, drivers, matrix = step.point, step.drivers, step.inverses[PAIRS]
    for a, q in enumerate(step.unknowns):
        value = point[q]
        point[q] += DIFFERENCE * value
        drive(coupling, point, log_scale, drivers[-1])
        nudge, point[q] = point[q] - value, value
        for o in range(drivers.shape[1]):
            change = drivers[-1, o] - drivers[1 + PAIRS, o]
            step.sensitivity[a, o] = change / nudge if abs(value) > TINY else 0.0
    for pair in range(PAIRS):
        for a, q in enumerate(step.unknowns):
            for b in range(len(matrix)):
                loop = scaled(step.sensitivity[b, _driver_of(step, q)], step.response[1, q, pair])
                matrix[a, b] = (a == b) - loop
        invert(matrix, step.inverses[pair])


@vectorised
def _fill_increments(step: Step, tableau: Any) -> None:
    """The increments of the quantities that Newton's method did not need."""
    in_pairs, known = step.pairs[0, 0], 0
    for q in range(len(step.start)):
        if known < len(step.unknowns) and step.unknowns[known] == q:
            known += 1
            continue
        for pair in range(PAIRS):
            in_pairs[pair] = _increment_in_pair(step, tableau, q, pair)
        for i in range(STAGES):
            step.increments[q, i] = step.straight[q] * tableau.nodes[i] + _at_stage(
                tableau, i, in_pairs
            )


@vectorised
def estimate_error(
    step: Step, sums: Any, tableau: Any, h: float, scales: tuple[float, float]
) -> float:
    """The largest last Chebyshev coefficient of a sum or a driver, relative to what it changes."""
    worst, first_scalar, drivers = 0.0, len(sums.rows), step.drivers
    for q in range(first_scalar):
        least = math.inf
        for i in range(STAGES):
            least = min(least, abs(step.start[q] + step.increments[q, i]))
        swing = sums.slack[q] * (abs(step.start[q]) + abs(step.increments[q, -1]))
        if sums.offsets[0, q] < math.inf:
            leading = interpolate(tableau.barycentric, step.increments[q])
            worst = max(worst, abs(leading) / (least + swing + TINY))
    for o in range(drivers.shape[1]):
        leading = 0.0
        for i in range(STAGES):
            leading += tableau.barycentric[i] * (drivers[1 + i, o] - drivers[0, o])
        size, q = abs(drivers[1 + PAIRS, o]), first_scalar + o - 1
        if 0 < o < drivers.shape[1] - 1:
            size = 0.1 * size + 4 * abs(step.start[q] + step.increments[q, PAIRS]) / h
        elif o and scales[0] > -800:
            size /= 1 - scales[1] / 10  # An error in t is multiplied by the e-folds in the step.
        worst = max(worst, abs(leading) / (size + TINY))
    return float(CHEBYSHEV * worst)


@inlined
def _driver_of(step: Step, quantity: int) -> int:
    return int(max(quantity - len(step.start) + step.drivers.shape[1], 0))


@inlined
@vectorised
def _increment_in_pair(step: Step, tableau: Any, quantity: int, pair: int) -> complex:
    driver = driver_in_pair(step, tableau, _driver_of(step, quantity), pair)
    return complex(step.response[0, quantity, pair] + step.response[1, quantity, pair] * driver)


@inlined
@vectorised
def driver_in_pair(step: Step, tableau: Any, driver: int, pair: int) -> complex:
    total, first = 0j, step.drivers[0, driver]
    for i in range(STAGES):
        total += scaled(step.drivers[1 + i, driver] - first, tableau.to_pairs[pair, i])
    return total


@inlined
@vectorised
def _at_stage(tableau: Any, stage: int, in_pairs: Complexes) -> float:
    total = 0.0
    for pair in range(PAIRS):
        total += (tableau.from_pairs[stage, pair] * in_pairs[pair]).real
    return total


@inlined
@vectorised
def interpolate(basis: Floats, increments: Floats) -> float:
    total = 0.0
    for i in range(STAGES):
        total += basis[i] * increments[i]
    return total
