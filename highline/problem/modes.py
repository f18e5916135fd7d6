"""A spectrum as the solver sees it: a few hundred nodes, with one row of weights a measure."""

import functools
import math
from typing import NamedTuple

import numpy as np

from highline.base import limits
from highline.base.arrays import Array, Complexes, Floats
from highline.numerics.compression import compress, merge
from highline.numerics.contour import wedge
from highline.numerics.lanczos import gauss_rules

# The rows of a problem's weights: the eigenvalues' own measure, and that measure weighted by
# (X₀ − X*)², by (X₀ − X*)·X* and by X*². A law has two rows: its own, and that times λ^(−δ).
EIGEN, ERROR, CROSS, SIGNAL = range(4)

# On a panel [a, 2a], each node of an interpolation rule gains this many digits; Gauss gains twice.
DIGITS_PER_NODE = math.log10(3 + math.sqrt(8))
# Enough to stand in for the atoms themselves in double precision.
MASTER_ORDER = 26
# What that order keeps, a little rounded down.
MASTER_DIGITS = 19.5
LONGEST_SORTED = 4096
# Wide gaps can leave a compressed list so short that two Gauss rules resolve it, and agree on its
# error. So a rule shares that list only if it has this many times the rule's nodes.
LEAST_SURPLUS = 2
# The least mean position of a measure in the first panel, as a share of the panel.
LEAST_SPREAD = 1e-4
# In digits, for the constants in front of a contour's geometric convergence.
CONTOUR_MARGIN = 0.5


class Modes(NamedTuple):
    """A quadrature: ∫λ·g dν ≈ Re Σ weights·g(nodes), for each measure ν.

    The factor λ keeps every weight finite while the risk is. Without it,
    ∫g dν ≈ Re Σ weights·g(nodes)/nodes + frozen·g(0), where `frozen` is the mass at λ = 0, or too
    near it to move, and may be infinite.
    """

    nodes: Array
    weights: Array
    frozen: Floats


class Resolution(NamedTuple):
    """How fine a quadrature must be."""

    reach: float  # it must integrate e^(−2λu) for u up to this
    digits: float
    # Modes may oscillate, by this many radians for each e-fold of decay, times √(λ/λ_max).
    oscillation: float = 0.0
    # If it is not 0, a list of atoms gets one Gauss rule of this size in place of its panels.
    size: int = 0

    @property
    def finest_digits(self) -> float:
        """The digits that would give a smooth function as many nodes as the top panel gets."""
        return self.digits * (1 + self.oscillation / 4)

    @property
    def width(self) -> float:
        """The widest that the panel at the lower edge of the spectrum may be."""
        return 1.5 / self.reach

    def contour(self, low: float, span: float, degree: float = 0.0) -> tuple[Complexes, Complexes]:
        """A wedge around [low, low + span], as z − low. If low > 0, it leaves out the origin.

        Near the apex, z itself has lost the digits that a transform needs. The weights may grow as
        z^degree.
        """
        clearance = min(1 / self.reach, low / 2 or math.inf, (low + span) / 2)
        # The equations hold moments up to the third, and z·g·s has one power more.
        return wedge(span, clearance, self.digits + CONTOUR_MARGIN, degree + 4)


def shared_digits(digits: float) -> float:
    """At least `digits`, from 13, 19.5, 29.25 and so on, so that one costly rule serves many."""
    return MASTER_DIGITS * 1.5 ** max(math.ceil(math.log(digits / MASTER_DIGITS, 1.5)), -1)


class Atoms:
    """Measures on any number of positive points, which compress to any resolution."""

    def __init__(self, exact: Modes) -> None:
        self.exact = exact
        self.low, self.high = float(exact.nodes.min()), float(exact.nodes.max())
        self._gauss_rules: dict[tuple[int, int], Modes] = {}

    @functools.cached_property
    def _sorted(self) -> Modes:
        return self._sorted_to(MASTER_ORDER)

    def _sorted_to(self, order: int) -> Modes:
        """Distinct atoms in their order. A long list is compressed, in one pass."""
        nodes, weights, frozen = self.exact
        if len(nodes) <= LONGEST_SORTED:
            return Modes(*merge(nodes, weights), frozen)
        return Modes(*compress(nodes, weights, self.low, 0.0, order), frozen)

    @functools.cached_property
    def master(self) -> Modes:
        """What coarser rules start from."""
        nodes, weights, frozen = self._sorted
        if MASTER_ORDER < len(self.exact.nodes) <= LONGEST_SORTED:
            nodes, weights = compress(nodes, weights, self.low, 0.0, MASTER_ORDER)
        return Modes(nodes, weights, frozen)

    def modes(self, resolution: Resolution) -> Modes:
        order = math.ceil(resolution.digits / DIGITS_PER_NODE) + 1
        if resolution.size:
            if (key := (resolution.size, max(order, MASTER_ORDER))) not in self._gauss_rules:
                self._gauss_rules[key] = self._gauss_rule(*key)
            return self._gauss_rules[key]
        source = self.master if resolution.finest_digits <= MASTER_DIGITS else self.exact
        if len(source.nodes) <= order:
            return source
        width = self._first_width(resolution)
        # Interpolation needs a node for every two radians that pass before the digits have decayed.
        crowding = resolution.oscillation * resolution.digits * math.log(10) / 2 / self.high**0.5
        nodes, weights = compress(source.nodes, source.weights, self.low, width, order, crowding)
        if width <= self.low:
            return Modes(nodes, weights, source.frozen)
        # The first panel does not resolve 1/λ. The mass that it misses is too near 0 to move.
        was, now = source.nodes < self.low + width, nodes < self.low + width
        missed = source.weights[:, was] @ (1 / source.nodes[was]) - weights[:, now] @ (
            1 / nodes[now]
        )
        return Modes(nodes, weights, source.frozen + missed)

    def _gauss_rule(self, size: int, order: int) -> Modes:
        """Gauss's rule in λ^(1/4), which serves a few decades of λ with very few nodes.

        The top eigenvalue keeps its own node, since it is the first to become unstable. A long
        list is first compressed to this `order`.
        """
        is_shared = order == MASTER_ORDER and len(self.exact.nodes) > LONGEST_SORTED
        if is_shared and len(self._sorted.nodes) < LEAST_SURPLUS * size:
            order += size
        source = self._sorted if order == MASTER_ORDER else self._sorted_to(order)
        nodes, weights, frozen = source
        if len(nodes) <= size:
            return source
        masses, last = weights / nodes, np.array([len(nodes) - 1])
        # A compressed list may have a few negative weights.
        masses = np.vstack([np.abs(masses[EIGEN]), masses])
        roots, masses = gauss_rules(nodes**0.25, masses, 0 * last, last, size - 1, size)
        weights = np.column_stack([masses[1:] * roots**4, weights[:, -1]])
        return Modes(np.append(roots**4, nodes[-1]), weights, frozen)

    def _first_width(self, resolution: Resolution) -> float:
        """A power of 2. Interpolation would drown the moments of mass piled at one end of it."""
        nodes, weights, _ = self.master
        width = 2.0 ** math.floor(math.log2(min(resolution.width, self.high)))
        while width > self.low:
            inside = int(np.searchsorted(nodes, self.low + width))
            sizes = np.abs(weights[:, :inside])
            if (sizes @ (nodes[:inside] / nodes[max(inside - 1, 0)] - LEAST_SPREAD) >= 0).all():
                break
            width /= 16
        return width

    def contour_modes(self, resolution: Resolution) -> Modes:
        """The weights are each measure's Stieltjes transform, less a part that is analytic inside.

        That part changes no integral. It would cancel, and so hide a risk that has fallen far.
        """
        nodes, weights, frozen = self.master
        scale = self._first_width(resolution)
        low = self.low if self.low > scale else 0.0
        offsets, factors = resolution._replace(reach=1 / scale).contour(low, self.high - low)

        def transforms(z: Array) -> Array:
            atoms = (nodes - low)[:, None]
            # The taper is 1 at each atom's pole, and falls as a power on both sides of it.
            share = 2 * (z + scale) / (z + atoms + 2 * scale)
            bump = share * (2 - share)
            return np.asarray(weights @ (share * bump * bump * bump / (atoms - z)))

        # Around the origin, dividing by z adds a residue, which the frozen mass takes back.
        residues = 0.0 if low else transforms(np.zeros(1))[:, 0]
        return Modes(low + offsets, transforms(offsets) * factors, frozen + residues)


def atoms_of(values: Floats, masses: Floats) -> Atoms:
    """The measures with `masses` (overwritten), one row each, at `values`, which may hold 0."""
    limits.require_memory(3 * (masses.nbytes + values.nbytes), f"{len(values)} eigenvalues")
    zero = values == 0
    frozen = masses[:, np.flatnonzero(zero)].sum(axis=1)
    if zero.any():
        values, masses = values[~zero], masses.compress(~zero, axis=1)
    return Atoms(Modes(values, np.multiply(masses, values, out=masses), frozen))
