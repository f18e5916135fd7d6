"""One step of the small system that is left: the memory, t and the sums.

A step's eight stages are one pack. In the basis of the tableau's eigenvectors they are four complex
pairs, which are one pack too. So the algebra below reads as if a step had a single stage.
"""

import functools
import math
from typing import Any

import numpy as np

from highline.algorithms.rules.compiled import QUANTITY_COUNT, drift_of, rate_of, show
from highline.base.arrays import Array, Floats
from highline.jit.decorators import inlined, jit, outlined
from highline.jit.packs import LANES, if_positive, lane, load, store, total
from highline.models.compiled import Averages
from highline.numerics.memory import aligned_zeros
from highline.numerics.ode import control
from highline.numerics.ode.control import CONVERGED, FAILED, MOST_ITERATIONS, Tolerances
from highline.numerics.ode.error_norm import TINY
from highline.numerics.ode.jacobian import DIFFERENCE
from highline.numerics.ode.tableau import PAIRS, STAGES, TABLEAU, radau
from highline.solver.equations import UNDERFLOW
from highline.solver.quantities import Facts, Sums, quantities_of

# A step's last Chebyshev coefficient, over that of θ⁸: on [0, 1], T₈ leads with 4⁸/2.
CHEBYSHEV = 2 / 4**STAGES
# An error of the shape T₈ in a slope changes its integral over the step by less than this share.
INTEGRATED = 1 / STAGES

# Each quantity has a row. The rule's memory lies just before these, and statistics follow them.
TIME, VARIANCE, GRADIENT, DISTANCE = range(LANES, LANES + 4)
ROWS = 64
# numba would compile a helper again for each plain integer that it is given.
ONE_LANE, ALL_LANES = np.int64(1), np.int64(LANES)

# A quantity's driver is its slope, in the same row. But g drives all sums, from the variance's row.
STEP = np.dtype(
    [
        ("to_pairs", complex, (STAGES + 1, PAIRS)),  # a row for each stage, and then their sum
        ("to_stages", float, (STAGES, STAGES)),  # a row for each part of each pair
        ("increments", float, (ROWS, STAGES)),
        ("last_increments", float, (ROWS, STAGES)),
        ("rises", float, (ROWS, STAGES)),  # of each driver, since the start
        # An increment is free + gain·(its driver's rise).
        ("free", complex, (ROWS, PAIRS)),
        ("gain", complex, (ROWS, PAIRS)),
        ("sensitivity", float, (ROWS, LANES)),  # of each driver, to each unknown
        ("residuals", complex, (LANES, PAIRS)),
        ("inverse", complex, (LANES, LANES, PAIRS)),  # of Newton's matrix
        # In each lane: the quantities and ℓ at some point, and the rate and the drivers there.
        ("points", float, (ROWS, LANES)),
        ("log_scales", float, LANES),
        ("rates", float, LANES),
        ("driven", float, (ROWS, LANES)),
        ("tableau", TABLEAU),
        # What the rule reads and writes, for each lane.
        ("memories", float, (LANES, LANES)),
        ("drifts", float, (LANES, LANES)),
        ("now", float, QUANTITY_COUNT),
        ("start", float, ROWS),  # each quantity at the start of the step
        ("first", float, ROWS),  # each driver there
        # A sum is (what is stored)·e^ℓ + offset, by the fine rule and by the coarse one.
        ("offsets", float, (2, ROWS)),
        ("log_scale", float),  # ℓ at the start of the step
        ("log_change", float),  # and its change over the step
        ("least_log_scale", float),  # that the rule sees
        ("noise_variance", float),
        ("batch_size", float),
        ("mean", float),
        ("mean_square", float),
        ("first_row", int),
        ("end_row", int),  # Nothing is followed from here on.
        ("unknowns", int),  # how many quantities Newton's method must find
        ("order", int, LANES),  # their rows
        ("is_unknown", int, ROWS),
    ]
)


@functools.lru_cache(maxsize=64)
def work_step(unknowns: tuple[int, ...], _thread: int) -> Array:
    """One `STEP`, in an array. Each thread has its own, and uses it for one solve after another."""
    step, to_pairs = aligned_zeros((1,), STEP), radau()["to_pairs"][0].T
    step["tableau"], step["to_stages"] = radau(), radau()["from_parts"][0].T
    step["to_pairs"] = np.vstack([to_pairs, to_pairs.sum(axis=0)])
    step["first_row"], step["unknowns"] = min(TIME, *unknowns), len(unknowns)
    step["order"][0, : len(unknowns)], step["is_unknown"][0, unknowns] = unknowns, True
    return step


@outlined
def drive(step: Any, rule: Any, lanes: Any) -> None:
    """Fill `rates` and `driven` from `points`, in so many lanes."""
    points, noise, batch = step.points, step.noise_variance, step.batch_size
    facts = Facts(step.mean, step.mean_square, batch, 0.0, 0.0, 0.0, 1.0)
    memory_size = rule.memory_size
    for m in range(memory_size):
        for i in range(LANES):
            step.memories[i, m] = points[TIME - memory_size + m, i]
    for i in range(lanes):
        log_scale = step.log_scales[i]
        scale = math.exp(max(log_scale, step.least_log_scale)) if log_scale else 1.0
        variance, gradient = scale * points[VARIANCE, i], scale * points[GRADIENT, i]
        distance = scale * points[DISTANCE, i] + step.offsets[0, DISTANCE]
        sums = Sums(variance, 0.0, gradient + step.offsets[0, GRADIENT], np.nan, distance, np.nan)
        averages = Averages((variance + noise) / 2, variance / 2, 1.0, 0.0, variance + noise)
        show(step.now, quantities_of(points[TIME, i], facts, sums, averages))
        step.rates[i] = rate = rate_of(rule, step.now, step.memories[i])
        drift_of(rule, step.now, step.memories[i], rate, step.drifts[i])
    rates = load(step.rates, 0)
    slowness = if_positive(rates, 1.0 / rates, np.nan * rates)
    store(step.driven[TIME], 0, slowness)
    store(step.driven[VARIANCE], 0, rates * (load(points[VARIANCE], 0) + noise) / batch)
    for m in range(memory_size):
        for i in range(LANES):
            step.driven[TIME - memory_size + m, i] = step.drifts[i, m] * lane(slowness, i)


@jit
def newton(step: Any, rule: Any, clock: Any, limits: Tolerances) -> bool:
    """Find the increments of every quantity, and say whether Newton's method converged."""
    nodes, previous = load(step.tableau.nodes, 0), math.inf
    ahead = 1.0 + nodes * (clock.h / (clock.last_h or clock.h))
    for q in range(step.first_row, step.end_row):
        last = step.last_increments[q]
        guess = interpolate(step, last, ahead) - last[STAGES - 1] if clock.last_h else 0.0 * nodes
        store(step.increments[q], 0, guess)

    for iteration in range(1, MOST_ITERATIONS + 1):
        clock.iterations, blind = iteration, iteration == 1 and clock.last_h == 0
        for q in range(step.first_row, DISTANCE + 1):
            store(step.points[q], 0, step.start[q] + load(step.increments[q], 0))
        store(step.log_scales, 0, step.log_scale + nodes * step.log_change)
        drive(step, rule, ALL_LANES)
        for q in range(step.first_row, VARIANCE + 1):
            store(step.rises[q], 0, load(step.driven[q], 0) - step.first[q])
        if iteration == 1 or (iteration == 2 and clock.last_h == 0):
            _linearise(step, rule)

        change = _correct(step, clock.h)
        if blind and not math.isnan(change):
            continue
        progress = control.newton_progress(change, previous, limits)
        # An unknown that converges at once can hide another's pace, so the change must be small.
        if progress == FAILED or (progress == CONVERGED and change <= limits.step):
            for q in range(step.first_row, step.end_row):
                if not step.is_unknown[q]:
                    curved = transformed(step.to_stages, _response(step, q))
                    store(step.increments[q], 0, _straight(step, q, clock.h) + curved)
            return progress == CONVERGED
        previous = change
    return False


@inlined
def _correct(step: Any, h: float) -> float:
    """Make one of Newton's corrections, and return its relative size."""
    increments, change = step.increments, 0.0
    for a in range(step.unknowns):
        q = step.order[a]
        curved = transformed(step.to_pairs, load(increments[q], 0) - _straight(step, q, h))
        store(step.residuals[a], 0, _response(step, q) - curved)
    for a in range(step.unknowns):
        q, in_pairs = step.order[a], load(step.inverse[a, 0], 0) * load(step.residuals, 0)
        for b in range(1, step.unknowns):
            in_pairs += load(step.inverse[a, b], 0) * load(step.residuals[b], 0)
        correction = transformed(step.to_stages, in_pairs)
        store(increments[q], 0, load(increments[q], 0) + correction)
        # This keeps the drivers as accurate as the increments after the last iteration.
        for o in range(step.first_row, VARIANCE + 1):
            store(step.rises[o], 0, load(step.rises[o], 0) + step.sensitivity[o, a] * correction)
        size = abs(step.start[q] + increments[q, PAIRS])
        relative = correction * (1 / (size + INTEGRATED * abs(increments[q, STAGES - 1]) + TINY))
        change += total(relative * relative)
    return math.sqrt(change)


@jit
def _linearise(step: Any, rule: Any) -> None:
    """Difference the drivers at the middle stage, and invert Newton's matrix in place.

    Each unknown is nudged in a lane of its own, and the next lane has none. As in
    `ode/jacobian.py`, no pivoting is needed.
    """
    points, matrix, count = step.points, step.inverse, step.unknowns
    for q in range(step.first_row, DISTANCE + 1):
        fill(points[q], points[q, PAIRS])
    fill(step.log_scales, step.log_scales[PAIRS])
    for a in range(count):
        points[step.order[a], a] *= 1 + DIFFERENCE
    drive(step, rule, count + 1)
    for b in range(count):
        value = points[step.order[b], count]
        factor = 1 / (points[step.order[b], b] - value) if abs(value) > TINY else 0.0
        for o in range(step.first_row, VARIANCE + 1):
            step.sensitivity[o, b] = (step.driven[o, b] - step.driven[o, count]) * factor
        for a in range(count):
            q = step.order[a]
            loop = step.sensitivity[min(q, VARIANCE), b] * load(step.gain[q], 0)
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
def estimate_error(step: Any, h: float) -> float:
    """The largest last Chebyshev coefficient of a sum or a driver, relative to what it changes."""
    worst, start, increments = 0.0, step.start, step.increments
    leading = load(step.tableau.barycentric, 0)
    for q in range(VARIANCE, step.end_row):
        least = math.inf
        for i in range(STAGES):
            least = min(least, abs(start[q] + increments[q, i]))
        worst = max(worst, abs(total(leading * load(increments[q], 0))) / (least + TINY))
    for q in range(step.first_row, VARIANCE + 1):
        size = abs(step.first[q] + step.rises[q, PAIRS])
        if q < TIME:  # The slope gives a scale to a memory that passes 0.
            size = INTEGRATED * size + abs(start[q] + increments[q, PAIRS]) / (INTEGRATED * h)
        elif q == TIME and step.log_scale > -UNDERFLOW:
            size /= 1 - INTEGRATED * step.log_change  # The step's e-folds multiply an error in t.
        worst = max(worst, abs(total(leading * load(step.rises[q], 0))) / (size + TINY))
    return float(CHEBYSHEV * worst)


@inlined
def _straight(step: Any, q: int, h: float) -> Any:
    """The increment of t or a memory at its first slope. The change of basis would round it."""
    return (h * step.first[q] if q < VARIANCE else 0.0) * load(step.tableau.nodes, 0)


@inlined
def _response(step: Any, q: int) -> Any:
    rise = transformed(step.to_pairs, load(step.rises[min(q, VARIANCE)], 0))
    return load(step.free[q], 0) + load(step.gain[q], 0) * rise


@inlined
def fill(row: Floats, value: float) -> None:
    for i in range(LANES):
        row[i] = value


@inlined
def transformed(rows: Array, pack: Any) -> Any:
    """The sum of the rows, each times its lane of the pack."""
    even, odd = lane(pack, 0) * load(rows, 0), lane(pack, 1) * load(rows[1], 0)
    for i in range(2, STAGES, 2):  # Neither half waits for the other.
        even += lane(pack, i) * load(rows[i], 0)
        odd += lane(pack, i + 1) * load(rows[i + 1], 0)
    return even + odd


@inlined
def interpolate(step: Any, increments: Floats, theta: Any) -> Any:
    """Lagrange's polynomial through 0 and the increments, at a pack of θ."""
    value, product = 0.0 * theta, theta
    for k in range(STAGES):
        gap = theta - step.tableau.nodes[k]
        value = value * gap + product * (step.tableau.barycentric[k] * increments[k])
        product = product * gap
    return value
