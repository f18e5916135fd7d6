"""The two passes over the modes that a step makes."""

from typing import Any, NamedTuple

from highline.base.arrays import Array
from highline.jit.decorators import inlined, vectorised
from highline.numerics.ode.tableau import PAIRS, STAGES
from highline.numerics.small_matrices import reciprocal, scaled
from highline.problem import modes
from highline.solver.eliminated.step import Step, driver_in_pair

# e^(−x) is below rounding past this x.
DECAYED = 40.0


class Modes(NamedTuple):
    """Each array has one column a node. A node may be complex: a sum then means its real part."""

    nodes: Array
    weights: Array  # one row a measure. That of the error is D, and changes.
    slope: Array  # h·dD/du at the start of the step
    source: Array  # times h
    resolvents: Array  # 1/(μ + 2hλ) = resolvents[2k] − i·resolvents[2k + 1], for the k-th μ


@vectorised
def respond(
    spectrum: Modes, step: Step, rows: Array, tableau: Any, count: int, h: float, shift: float
) -> None:
    """Find each quantity's free increment and gain: the only way in which a step sees the modes."""
    nodes, slope, source = spectrum.nodes, spectrum.slope, spectrum.source
    energy, eigen, forcing = (
        spectrum.weights[modes.ERROR],
        spectrum.weights[modes.EIGEN],
        step.drivers[0, 0],
    )
    for j in range(len(nodes)):
        source[j] = scaled(h, nodes[j]) * eigen[j]
        slope[j] = scaled(forcing, source[j]) - scaled(2 * h, nodes[j] - shift / 2) * energy[j]
    for pair in range(PAIRS):
        mu, ones = tableau.eigenvalues[pair], _ones_in_pair(tableau, pair)
        first, second = spectrum.resolvents[2 * pair], spectrum.resolvents[2 * pair + 1]
        for j in range(len(nodes)):
            shifted = mu.real + scaled(2 * h, nodes[j] - shift / 2)
            inverse = reciprocal(shifted * shifted + mu.imag**2)
            first[j], second[j] = shifted * inverse, scaled(mu.imag, inverse)
        for r in range(len(rows)):
            a = b = c = d = 0.0
            for j in range(count):
                moving, heating = rows[r, j] * slope[j], rows[r, j] * source[j]
                a, b = a + (moving * first[j]).real, b - (moving * second[j]).real
                c, d = c + (heating * first[j]).real, d - (heating * second[j]).real
            step.response[0, r, pair], step.response[1, r, pair] = (
                ones * complex(a, b),
                complex(c, d),
            )
        for q in range(len(rows), len(step.start)):
            step.response[1, q, pair] = scaled(h, reciprocal(mu))
            step.straight[q] = h * step.drivers[0, 1 + q - len(rows)]


@vectorised
def advance_modes(spectrum: Modes, step: Step, tableau: Any, factor: float) -> None:
    """Take every mode to the end of the step, and multiply it by `factor`."""
    energy, slope, source = spectrum.weights[modes.ERROR], spectrum.slope, spectrum.source
    for pair in range(PAIRS):
        last = tableau.from_pairs[STAGES - 1, pair]
        p, g = last * _ones_in_pair(tableau, pair), last * driver_in_pair(step, tableau, 0, pair)
        first, second = spectrum.resolvents[2 * pair], spectrum.resolvents[2 * pair + 1]
        for j in range(len(energy)):
            energy[j] += (scaled(p.real, slope[j]) + scaled(g.real, source[j])) * first[j]
            energy[j] += (scaled(p.imag, slope[j]) + scaled(g.imag, source[j])) * second[j]
    for j in range(len(energy)):
        energy[j] = scaled(factor, energy[j])


@vectorised
def cross_at(spectrum: Modes, count: int, elapsed: float) -> float:
    """E (x − x*)·x*, whose modes decay as e^(−λu). That is a short series, squared seven times."""
    total, nodes, weights = 0.0, spectrum.nodes, spectrum.weights[modes.CROSS]
    for j in range(count):
        x = scaled(-elapsed / 2**7, nodes[j])
        decay = 1 + scaled(1 / 8, x)
        for k in range(7, 0, -1):
            decay = 1 + scaled(1 / k, x) * decay
        for _ in range(7):
            decay *= decay
        total += (weights[j] * decay).real if x.real > -DECAYED / 2**7 else 0.0
    return total


@inlined
def _ones_in_pair(tableau: Any, pair: int) -> complex:
    total = 0j
    for i in range(STAGES):
        total += tableau.to_pairs[pair, i]
    return total


@vectorised
def dot(row: Array, y: Array, count: int) -> float:
    total = 0.0
    for j in range(count):
        total += (row[j] * y[j]).real
    return total
