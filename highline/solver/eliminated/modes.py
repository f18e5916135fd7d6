"""The passes over the modes that a step makes, and the control of their quadrature.

The fine rule's modes drive the solve. A coarse one's ride along, with the same rate and the same
noise, and after each step the two must give the same sums. The fine rule is then about three digits
better than the gap shows, which covers the growth of its error along an exponential decay.
"""

import math
from typing import NamedTuple

from highline.base.arrays import EPSILON, Array, Floats
from highline.jit.decorators import inlined, jit, vectorised
from highline.jit.packs import LANES, lane, load, store, total
from highline.numerics.ode.tableau import PAIRS, STAGES
from highline.numerics.small_matrices import scaled
from highline.solver.eliminated.step import Step, transformed
from highline.solver.quadratures import UNRESOLVED
from highline.solver.request import LEAST_CHECKED

# e^(−x) is below rounding past this x.
DECAYED = 40.0
# Rounding in the sums that are compared.
ROUNDING = 2e-14


class Spectrum(NamedTuple):
    """Each array has one column a node. A node may be complex: a sum then means its real part."""

    nodes: Array
    fine_count: int  # The fine rule's nodes come first. Both rules fill whole packs.
    eigen: Array
    energy: Array  # D
    cross: Array  # at the start
    slope: Array  # h·dD/du at the start of the step
    source: Array  # times h
    resolvents: Array  # 1/(μ + 2hλ) = resolvents[2k] − i·resolvents[2k + 1], for the k-th μ
    # A sum is (its row)·D·e^ℓ + offset. One with an infinite offset is not followed.
    rows: Array
    offsets: Floats  # (2, sums): by the fine rule, and by the coarse one


@jit
def respond(spectrum: Spectrum, step: Step, h: float, shift: float) -> None:
    """Find each quantity's free increment and gain: the only way in which a step sees the modes."""
    nodes, slope, source = spectrum.nodes, spectrum.slope, spectrum.source
    resolvents, mu, lanes = spectrum.resolvents, step.tableau.eigenvalues, _lanes(nodes)
    for j in range(0, len(nodes), lanes):
        decay = 2 * h * (load(nodes, j) - shift / 2)
        heat = h * load(nodes, j) * load(spectrum.eigen, j)
        store(source, j, heat)
        store(slope, j, step.first[0] * heat - decay * load(spectrum.energy, j))
        for pair in range(0, PAIRS, 2):
            # Divisions take most of the time, so one serves two pairs.
            x, y = mu[pair].real + decay, mu[pair + 1].real + decay
            xx, yy = x * x + mu[pair].imag ** 2, y * y + mu[pair + 1].imag ** 2
            inverse = 1.0 / (xx * yy)
            for k, real, factor in (pair, x, yy * inverse), (pair + 1, y, xx * inverse):
                store(resolvents[2 * k], j, real * factor)
                store(resolvents[2 * k + 1], j, mu[k].imag * factor)

    for r, row in enumerate(spectrum.rows):
        count = spectrum.fine_count if spectrum.offsets[0, r] < math.inf else 0
        for pair in range(PAIRS):
            first, second = resolvents[2 * pair], resolvents[2 * pair + 1]
            a = b = c = d = 0.0 * load(nodes, 0)
            for j in range(0, count, lanes):
                moving, heating = load(row, j) * load(slope, j), load(row, j) * load(source, j)
                a, b = a + moving * load(first, j), b - moving * load(second, j)
                c, d = c + heating * load(first, j), d - heating * load(second, j)
            step.free[r, pair] = complex(total(a), total(b))
            step.gain[r, pair] = complex(total(c), total(d))
        store(step.free[r], 0, load(step.free[r], 0) * load(step.to_pairs[STAGES], 0))
    for gain in step.gain[len(spectrum.rows) :]:
        store(gain, 0, h / load(mu, 0))


@jit
def advance_modes(spectrum: Spectrum, step: Step, factor: float) -> None:
    """Take every mode to the end of the step, and multiply it by `factor`."""
    energy, resolvents = spectrum.energy, spectrum.resolvents
    last = load(step.tableau.from_pairs[STAGES - 1], 0)
    free = last * load(step.to_pairs[STAGES], 0)
    forced = last * transformed(step.to_pairs, load(step.rises, 0))
    for j in range(0, len(energy), _lanes(energy)):
        value, slope, source = load(energy, j), load(spectrum.slope, j), load(spectrum.source, j)
        for k in range(STAGES):
            value += (lane(free, k) * slope + lane(forced, k) * source) * load(resolvents[k], j)
        store(energy, j, factor * value)


@vectorised
def read_sums(spectrum: Spectrum, log_scale: float, values: Floats) -> float:
    """Write the fine rule's sums. Return their largest relative gap to the coarse rule's."""
    worst, half, count = 0.0, math.exp(log_scale / 2) if log_scale else 1.0, spectrum.fine_count
    for r, row in enumerate(spectrum.rows):
        modes, offset, fine, coarse, size = spectrum.energy, spectrum.offsets[0, r], 0.0, 0.0, 0.0
        if offset == math.inf:
            values[r] = 0.0
            continue
        for j in range(count):
            part = (row[j] * modes[j]).real
            fine, size = fine + part, size + abs(part)
        others, modes, values[r] = row[count:], modes[count:], fine
        for j in range(len(others)):
            coarse += (others[j] * modes[j]).real
        # Both may start from one compressed list, whose rounding their difference cannot show.
        gap = EPSILON * size * half * half
        if len(others):
            gap += abs((fine - coarse) * half * half + (offset - spectrum.offsets[1, r]))
        value = abs(fine * half * half + offset)
        # The first sum is the modes' own, so it shows whether they have lost their digits.
        has_digits = abs(values[0]) * half * half >= LEAST_CHECKED and size > UNRESOLVED
        if has_digits and LEAST_CHECKED < value < math.inf:
            worst = max(worst, gap / value - ROUNDING)
    return worst


@vectorised
def cross_at(spectrum: Spectrum, elapsed: float) -> float:
    """E (x − x*)·x*, whose modes decay as e^(−λu). That is a short series, squared seven times."""
    result, nodes, weights = 0.0, spectrum.nodes, spectrum.cross
    for j in range(spectrum.fine_count):
        x = scaled(-elapsed / 2**7, nodes[j])
        decay = 1 + scaled(1 / 8, x)
        for k in range(7, 0, -1):
            decay = 1 + scaled(1 / k, x) * decay
        for _ in range(7):
            decay *= decay
        result += (weights[j] * decay).real if x.real > -DECAYED / 2**7 else 0.0
    return result


@inlined
def _lanes(array: Array) -> int:
    return LANES // 2 if isinstance(array[0], complex) else LANES
