"""Turning a density, perhaps singular at its ends, into a fine quadrature rule."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from highline.base.arrays import Floats
from highline.numerics.quadrature import gauss_rule, panel_rule

ORDER = 16
WIDEST_PANEL = 1 / 64  # of the support
MOST_PANELS = 20_000
# How many times panels halve toward an end. Beside an end other than 0, rounding sets in early.
DEPTH_AT_ZERO = 120
DEPTHS = (20, 26, 32, 38)


class End(NamedTuple):
    """The last panel, on which the density is a power of the distance from the end."""

    width: float
    power: float
    drift: float  # how fast the power changes with the logarithm of the distance
    nodes: Floats
    masses: Floats
    error: float


class Discretised(NamedTuple):
    """Sorted nodes between two end panels. Each stands for a bin of the given width and mass."""

    nodes: Floats
    widths: Floats
    masses: Floats
    lower: End
    upper: End
    error: float  # an estimate, in mass

    def moved(self, low: float, span: float) -> "Discretised":
        """Carry a rule on (0, 1) over to (low, low + span)."""
        lower, upper = (
            end._replace(width=span * end.width, nodes=low + span * end.nodes)
            for end in (self.lower, self.upper)
        )
        nodes, widths = low + span * self.nodes, span * self.widths
        return Discretised(nodes, widths, self.masses, lower, upper, self.error)


def discretise(pdf: Callable[[Floats], Floats], low: float, high: float) -> Discretised:
    """Panels halve toward both ends, and wherever else two Gauss rules disagree."""
    span = high - low
    lower, upper = _end(pdf, low, span, +1), _end(pdf, high, span, -1)
    graded = [
        end + side * last.width * 2.0 ** np.arange(math.log2(WIDEST_PANEL * span / last.width))
        for end, side, last in ((low, 1, lower), (high, -1, upper))
    ]
    even = low + span * np.arange(WIDEST_PANEL, 1, WIDEST_PANEL)
    edges = np.unique(np.concatenate([*graded, even]))
    left, right = edges[:-1], edges[1:]

    kept, error = [], lower.error + upper.error
    allowance = None
    while len(left):
        middle = (left + right) / 2
        nodes, widths = panel_rule(np.r_[left, middle], np.r_[middle, right], ORDER)
        masses = widths * pdf(nodes)
        halves = masses.sum(axis=1).reshape(2, -1).sum(axis=0)
        gap = np.abs(halves - _lobatto_masses(pdf, left, right))
        if allowance is None:
            # Relative to the panel, so that tails stay accurate, and above the nodes' rounding.
            allowance = halves * (1e-13 + 1e-15 * right / np.minimum(left - low, high - right))
        done = (gap <= allowance) | (right - left < 1e-14 * right) | (len(left) > MOST_PANELS)
        error += gap[done].sum()
        kept.append(np.array([nodes, widths, masses])[:, np.tile(done, 2)].reshape(3, -1))
        left, right = np.r_[left[~done], middle[~done]], np.r_[middle[~done], right[~done]]
        allowance = np.tile(allowance[~done], 2)
    table = np.concatenate(kept, axis=1)
    nodes, widths, masses = table[:, np.argsort(table[0])]
    return Discretised(nodes, widths, masses, lower, upper, error)


def _lobatto_masses(pdf: Callable[[Floats], Floats], left: Floats, right: Floats) -> Floats:
    """A second opinion that includes the panel's ends, so that no jump can hide beside them."""
    legendre = np.polynomial.Legendre.basis(ORDER)
    points = np.r_[-1.0, legendre.deriv().roots().real, 1.0]
    weights = 1 / legendre(points) ** 2
    # Just inside, since a jump that falls on an edge does no harm.
    values = pdf(left[:, None] + (right - left)[:, None] * (points * (1 - 1e-14) + 1) / 2)
    return np.asarray(values @ weights * (right - left) / weights.sum())


def _end(pdf: Callable[[Floats], Floats], end: float, span: float, side: int) -> End:
    """The end panel at the depth where a power law fits best."""
    scale = 2.0 ** math.floor(math.log2(min(span, end) if end else span))
    candidates = []
    for depth in DEPTHS if end else (DEPTH_AT_ZERO,):
        width = max(scale * 2.0**-depth, 2.0**10 * math.ulp(end))
        last, twice = (_power_law_panel(pdf, end, side, w) for w in (width, 2 * width))
        nodes, weights = gauss_rule(ORDER)
        between = width * weights @ pdf(end + side * width * (1 + nodes))
        error = abs(twice.masses.sum() - between - last.masses.sum())
        candidates.append(last._replace(error=error))
    return min(candidates, key=lambda candidate: candidate.error)


def _power_law_panel(pdf: Callable[[Floats], Floats], end: float, side: int, width: float) -> End:
    probes = end + side * width * np.array([1.0, 2.0, 4.0])
    values = pdf(probes)
    power = drift = 0.0
    if values.min() > 0:
        slopes = np.diff(np.log(values / values[0])) / np.diff(np.log(abs(probes - end) / width))
        power = float(2 * slopes[0] - slopes[1])  # Richardson's step removes a smooth factor.
        drift = float(slopes[1] - slopes[0]) / math.log(2)
    if power <= -1 + 1e-6:
        raise ValueError(
            f"pdf is not integrable at {end:g}: it grows like the power {power:.3g} of the distance"
        )
    power = min(power, 20.0)
    unit_nodes, unit_weights = gauss_rule(6, power)
    nodes = end + side * np.maximum(width * unit_nodes, math.ulp(end))
    # Dividing at the rounded nodes keeps their rounding out of the masses.
    masses = width * unit_weights * pdf(nodes) / (np.abs(nodes - end) / width) ** power
    return End(width, power, drift, nodes, masses, 0.0)
