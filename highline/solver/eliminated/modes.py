"""The passes over the modes that a step makes, and the control of their quadrature.

The fine rule's modes drive the solve. A coarse one's ride along, with the same rate and the same
noise, and after each step the two must give the same sums. The fine rule is then about three digits
better than the gap shows, which covers the growth of its error along an exponential decay.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.base.arrays import EPSILON, Array
from highline.jit.decorators import inlined, jit
from highline.jit.packs import LANES, if_positive, lane, load, store, total
from highline.numerics.ode.tableau import PAIRS, STAGES
from highline.solver.eliminated.step import VARIANCE, transformed
from highline.solver.quadratures import UNRESOLVED
from highline.solver.request import LEAST_CHECKED

# e^(−x) is below rounding past this x.
DECAYED = 40.0
# Taylor's coefficients of eˣ, from the highest. Seven squarings of it are good to rounding.
SERIES = tuple(1 / math.factorial(k) for k in range(7, -1, -1))
# Rounding in the sums that are compared.
ROUNDING = 2e-14
FIRST = np.int64(0)  # as for `ONE_LANE`


class Spectrum(NamedTuple):
    """Each array has one column a node. A node may be complex: a sum then means its real part."""

    nodes: Array
    fine_count: int  # The fine rule's nodes come first. Both rules fill whole packs.
    eigen: Array
    energy: Array  # D
    cross: Array  # at the start
    rows: Array  # A sum is (its row)·D. One with an infinite offset is not followed.
    slope: Array  # h·dD/du at the start of the step
    source: Array  # times h
    resolvents: Array  # 1/(μ + 2hλ) = resolvents[2k] − i·resolvents[2k + 1], for the k-th μ


@jit
def respond(spectrum: Spectrum, step: Any, h: float, shift: float) -> None:
    """Find each quantity's free increment and gain: the only way in which a step sees the modes."""
    nodes, slope, source = spectrum.nodes, spectrum.slope, spectrum.source
    resolvents, lanes, g = spectrum.resolvents, _lanes(nodes), step.first[VARIANCE]
    mu = load(step.tableau.eigenvalues, 0)  # Each real part is before its imaginary part.
    for j in range(0, len(nodes), lanes):
        decay = 2 * h * (load(nodes, j) - shift / 2)
        heat = h * load(nodes, j) * load(spectrum.eigen, j)
        store(source, j, heat)
        store(slope, j, g * heat - decay * load(spectrum.energy, j))
        for k in range(0, STAGES, 4):
            # Divisions take most of the time, so one serves two pairs.
            x, y = lane(mu, k) + decay, lane(mu, k + 2) + decay
            xx = x * x + lane(mu, k + 1) * lane(mu, k + 1)
            yy = y * y + lane(mu, k + 3) * lane(mu, k + 3)
            inverse = 1.0 / (xx * yy)
            for i, real, factor in (k, x, yy * inverse), (k + 2, y, xx * inverse):
                store(resolvents[i], j, real * factor)
                store(resolvents[i + 1], j, lane(mu, i + 1) * factor)

    for q in range(VARIANCE, step.end_row):
        row = spectrum.rows[q - VARIANCE]
        count = spectrum.fine_count if step.offsets[0, q] < math.inf else 0
        for pair in range(PAIRS):
            first, second = resolvents[2 * pair], resolvents[2 * pair + 1]
            a = b = c = d = 0.0 * load(nodes, 0)
            for j in range(0, count, lanes):
                moving, heating = load(row, j) * load(slope, j), load(row, j) * load(source, j)
                a, b = a + moving * load(first, j), b - moving * load(second, j)
                c, d = c + heating * load(first, j), d - heating * load(second, j)
            step.free[q, pair] = complex(total(a), total(b))
            step.gain[q, pair] = complex(total(c), total(d))
        store(step.free[q], 0, load(step.free[q], 0) * load(step.to_pairs[STAGES], 0))
    for q in range(step.first_row, VARIANCE):
        store(step.gain[q], 0, h / mu)


@jit
def advance_modes(spectrum: Spectrum, step: Any, mix: Any, factor: float, out: Array) -> None:
    """Write every mode times `factor`, at the point of the step whose `from_pairs` is `mix`."""
    energy, resolvents = spectrum.energy, spectrum.resolvents
    free = mix * load(step.to_pairs[STAGES], 0)
    forced = mix * transformed(step.to_pairs, load(step.rises[VARIANCE], 0))
    for j in range(0, len(energy), _lanes(energy)):
        by_slope = by_source = 0.0 * load(resolvents, j)
        for k in range(STAGES):
            by_slope += lane(free, k) * load(resolvents[k], j)
            by_source += lane(forced, k) * load(resolvents[k], j)
        rise = by_slope * load(spectrum.slope, j) + by_source * load(spectrum.source, j)
        store(out, j, factor * (load(energy, j) + rise))


@jit
def read_sums(spectrum: Spectrum, step: Any) -> float:
    """Start from the fine rule's sums. Return their largest relative gap to the coarse rule's."""
    worst, half = 0.0, math.exp(step.log_scale / 2) if step.log_scale else 1.0
    modes, count = spectrum.energy, spectrum.fine_count
    for q in range(VARIANCE, step.end_row):
        row, offset = spectrum.rows[q - VARIANCE], step.offsets[0, q]
        if offset == math.inf:
            step.start[q] = 0.0
            continue
        fine, size = summed(row, modes, FIRST, count)
        step.start[q] = fine
        # Both may start from one compressed list, whose rounding their difference cannot show.
        gap = EPSILON * size * half * half
        if len(modes) > count:
            coarse, _ = summed(row, modes, count, len(modes))
            gap += abs((fine - coarse) * half * half + (offset - step.offsets[1, q]))
        value = abs(fine * half * half + offset)
        # The first sum is the modes' own, so it shows whether they have lost their digits.
        has_digits = abs(step.start[VARIANCE]) * half * half >= LEAST_CHECKED and size > UNRESOLVED
        if has_digits and LEAST_CHECKED < value < math.inf:
            worst = max(worst, gap / value - ROUNDING)
    return worst


@jit
def summed(row: Array, weights: Array, first: Any, end: int) -> tuple[float, float]:
    """The sum of their products over these nodes, and the sum of those products' sizes."""
    sums = sizes = 0.0 * load(row, 0)
    for j in range(first, end, _lanes(row)):
        part = load(row, j) * load(weights, j)
        sums, sizes = sums + part, sizes + if_positive(part, part, -1.0 * part)
    return total(sums), total(sizes)


@jit
def cross_at(spectrum: Spectrum, elapsed: float) -> float:
    """E (x − x*)·x*, whose modes decay as e^(−λu). That is a short series, squared seven times."""
    result = zero = 0.0 * load(spectrum.nodes, 0)
    for j in range(0, spectrum.fine_count, _lanes(spectrum.nodes)):
        x = -elapsed / 2**7 * load(spectrum.nodes, j)
        decay = zero + SERIES[0]
        for k in range(1, len(SERIES)):
            decay = SERIES[k] + x * decay
        for _ in range(7):
            decay = decay * decay
        result += if_positive(x + DECAYED / 2**7, load(spectrum.cross, j) * decay, zero)
    return float(total(result))


@inlined
def _lanes(array: Array) -> int:
    return LANES // 2 if isinstance(array[0], complex) else LANES
