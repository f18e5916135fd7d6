"""Eigenvalues and a target that are powers of their index, at any dimension."""

import functools
import itertools
import math

import numpy as np

from highline.base import checks, limits
from highline.base.arrays import Floats
from highline.numerics.lanczos import sum_rule
from highline.problem.cells import require_representable
from highline.problem.finite import LARGEST_SCALE, Finite, FixedInstance
from highline.problem.modes import (
    DIGITS_PER_NODE,
    MASTER_DIGITS,
    Atoms,
    Modes,
    Resolution,
    atoms_of,
)

LARGEST_DIMENSION, LARGEST_EXPONENT = 1e15, 50.0
# Over a block of indices, the signal changes by at most this many octaves, and λ by one.
SIGNAL_OCTAVES = 3.0


class ScalingLaw(FixedInstance):
    """λ_j = j^(−`eigenvalue_exponent`) and X*_j = j^(−`target_exponent`), from X₀ = 0."""

    eigenvalue_exponent: float
    target_exponent: float

    def __post_init__(self) -> None:
        d, top = checks.integer("d", self.dimension, at_most=LARGEST_DIMENSION), LARGEST_EXPONENT
        a = checks.number("eigenvalue_exponent", self.eigenvalue_exponent, at_least=0, at_most=top)
        b = checks.number("target_exponent", self.target_exponent, at_least=-top, at_most=top)
        require_representable(d**-a, d)
        if -b * math.log(d) > math.log(LARGEST_SCALE):
            raise ValueError(
                f"with target_exponent = {b:g}, entry {d} of the target would pass "
                f"{LARGEST_SCALE:g}; raise target_exponent"
            )
        self._set(dimension=d, eigenvalue_exponent=a, target_exponent=b)

    def __repr__(self) -> str:
        return f"<scaling law with d = {self.dimension}, {self._exponents()}>"

    def _exponents(self) -> str:
        return f"eigenvalues j^{-self.eigenvalue_exponent:g}, target j^{-self.target_exponent:g}"

    @property
    def _kappa(self) -> float:
        """Gradient flow leaves a risk of order u^(−κ) of the initial error."""
        return (self.eigenvalue_exponent + 2 * self.target_exponent - 1) / self.eigenvalue_exponent

    def _terms(
        self, digits: float, split: int | None = None, oscillation: float = 0.0
    ) -> tuple[Floats, Floats, Floats]:
        """A Gauss rule for sums over j: its nodes j, how many terms each stands for, and ΣX*².

        Blocks of indices grow geometrically. They shrink again toward j = d, which resolves the
        end of an exponential decay, or else one of them ends at `split`. A block gets more nodes
        the faster its modes oscillate, with `oscillation` as in a `Resolution`.
        """
        d, a, b = self.dimension, self.eigenvalue_exponent, self.target_exponent
        order = math.ceil(digits / (2 * DIGITS_PER_NODE)) + 1
        step = 1 / max(1, a, abs(2 * b) / SIGNAL_OCTAVES, abs(a + 2 * b) / SIGNAL_OCTAVES)
        rising = np.exp2(np.arange(math.log2(order), math.log2(d), step))
        falling = d - np.exp2(np.arange(math.log2(order), math.log2(d * step / 2)))
        ends = np.unique(np.r_[0, rising, falling if split is None else split, d].round())
        orders = np.ceil(order * (1 + oscillation / 4 * (ends[:-1] + 1) ** (-a / 2))).astype(int)
        firsts = np.flatnonzero(np.diff(orders, prepend=0, append=0))
        rules = [sum_rule(ends[i : k + 1], orders[i]) for i, k in itertools.pairwise(firsts)]
        j, counts = np.hstack(rules)
        return j, counts, counts * j ** (-2 * b)

    @functools.cached_property
    def _master_terms(self) -> tuple[Floats, Floats, Floats]:
        return self._terms(MASTER_DIGITS)

    def _counted(self) -> tuple[Floats, Floats]:
        j, counts, _ = self._master_terms
        return j**-self.eigenvalue_exponent, counts

    def _edges(self) -> tuple[float, float]:
        return float(self.dimension**-self.eigenvalue_exponent), 1.0

    def _atoms_of(self, j: Floats, counts: Floats, signal: Floats) -> Atoms:
        masses = np.array([counts / self.dimension, signal, -signal, signal])
        return atoms_of(j**-self.eigenvalue_exponent, masses)

    def _make_atoms(self, delta: float) -> Atoms:
        return self._atoms_of(*self._master_terms)

    def _modes(self, delta: float, resolution: Resolution) -> Modes:
        if resolution.finest_digits <= MASTER_DIGITS:
            return super()._modes(delta, resolution)
        digits = max(resolution.digits, MASTER_DIGITS)
        terms = self._terms(digits, oscillation=resolution.oscillation)
        return self._atoms_of(*terms).modes(resolution)

    def _coordinate_modes(self, resolution: Resolution) -> Modes:
        if not (resolution.size and self.eigenvalue_exponent):
            return self._atoms_of(*self._terms(resolution.finest_digits)).exact
        # Interpolated weights could be negative, but X* is a smooth function of λ.
        nodes, (eigen, *_), _ = self._atoms(0.0).modes(resolution)
        j, counts = nodes ** (-1 / self.eigenvalue_exponent), eigen / nodes * self.dimension
        signal = nodes * counts * j ** (-2 * self.target_exponent)
        return Modes(nodes, np.array([eigen, signal, -signal, signal]), np.zeros(4))

    def _finite(self) -> Finite:
        d = self.dimension
        limits.require_memory(64.0 * d, f"listing the {d:.3g} eigenvalues of a scaling law")
        j = np.arange(1.0, d + 1)
        values, star = j**-self.eigenvalue_exponent, j**-self.target_exponent
        return Finite(d, values, np.ones(d, np.int64), star, -star, np.zeros(d), diagonal=True)
