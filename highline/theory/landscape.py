"""The few numbers of a least-squares problem that decide its long-time behaviour."""

import copy
import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from highline.base.arrays import EPSILON
from highline.problem.finite import Instance
from highline.problem.modes import EIGEN, ERROR, Modes, Resolution
from highline.problem.problem import Problem
from highline.problem.random_features import RandomFeatures
from highline.problem.scaling_law import ScalingLaw
from highline.problem.spectra.base import CRITICAL, Spectrum, power_mass
from highline.problem.spectra.marchenko_pastur import MarchenkoPastur
from highline.problem.spectra.power_law import PowerLaw
from highline.problem.spectra.resolvent import Resolvent
from highline.results.terms import TIME, PowerTerm

DIGITS = 13
# A root is sought up to this share of λ_min below λ_min. One that is nearer counts as λ_min.
NEAREST_ROOT = 1e-10
# A support is tight if the law has mass within this share of its lower bound.
TIGHT = 1e-6


class Tail(NamedTuple):
    """A part of the initial error that a rate without noise leaves as the risk F·u^(−κ)."""

    scale: PowerTerm  # F
    kappa: float

    def at(self, elapsed: PowerTerm) -> PowerTerm:
        return self.scale * elapsed**-self.kappa


class Landscape:
    """A problem's moments, its initial error, and how its spectrum ends.

    What concerns a constant rate holds for any batch size B, and for real steps at a finite d.

    Attributes:
        mean: m/B, where m = ⟨λ⟩. A batch of B only divides the eigenvalues' measure by B.
        mean_square: m₂/B, where m₂ = ⟨λ²⟩.
        noise: ω².
        threshold: The constant rate from which the mean risk is unbounded.
        distance: ‖X₀ − X*‖² outside the null space of K. It may be infinite.
        gap: A bound below the positive eigenvalues. It is 0 if they may reach 0.
        law: The scaling law of the problem, or of the data behind its random features.
        tails: Where the density is a known power of λ near 0, the tails, with the slowest first.
    """

    def __init__(self, problem: Problem, batch_size: int = 1) -> None:
        self.problem, spectrum = problem, problem.spectrum
        self._instance = spectrum if isinstance(spectrum, Instance) else None
        self.batch_size, self.threshold = batch_size, problem._stability_threshold(batch_size)
        self.noise, self.gap = problem._noise_variance(), spectrum._edges()[0]
        law = spectrum.law if isinstance(spectrum, RandomFeatures) else spectrum
        self.law = law if isinstance(law, ScalingLaw) else None
        self.tails: list[Tail] = []

        # The initial error is D(0) = Σ c·λ^(−δ). A finite problem has arrays instead.
        signal = ((problem.overlap - 1) * problem.signal_scale) ** 2
        parts = (signal, problem.delta), (problem.init_norm**2, 0.0)
        errors = [(c, delta) for c, delta in parts if c > 0]
        if problem.delta == 0 and errors:
            errors = [(sum(c for c, _ in errors), 0.0)]

        if isinstance(spectrum, PowerLaw):
            beta = spectrum.beta
            self.mean, self.mean_square = (1 - beta) / (2 - beta), (1 - beta) / (3 - beta)
            self.distance = (1 - beta) * sum(c * power_mass(1.0, -beta - e) for c, e in errors)
        else:
            nodes, weights, frozen = self.modes
            self.mean = float(weights[EIGEN].sum().real)
            self.mean_square = float((weights[EIGEN] @ nodes).real)
            self.distance = float((weights[ERROR] @ (1 / nodes)).real)
            if self.gap == 0:
                null = spectrum._atom_at_zero() * sum(c for c, _ in errors)
                self.distance += float(frozen[ERROR]) - null

        self.mean, self.mean_square = self.mean / batch_size, self.mean_square / batch_size
        if near_zero := _power_near_zero(spectrum):
            density, beta = near_zero
            self.tails = [power_tail(c, density, 2 - beta - delta) for c, delta in errors]

    @property
    def smallest(self) -> PowerTerm | None:
        """Where there are such tails, the smallest eigenvalue as a power of d."""
        if not (near_zero := _power_near_zero(self.problem.spectrum)):
            return None
        density, beta = near_zero
        return (density / (1 - beta) * TIME) ** (-1 / (1 - beta))

    @functools.cached_property
    def modes(self) -> Modes:
        """A quadrature that resolves 1/(λ − x) for every x at which a root is sought."""
        spectrum = self.problem.spectrum
        reach = 10 / (NEAREST_ROOT * (self.gap or spectrum._edges()[1]))
        contour = spectrum._default_method == "contour"
        with np.errstate(over="ignore", invalid="ignore"):
            modes = self.problem._modes(Resolution(reach, DIGITS), contour)
        if not np.isfinite(modes.weights).all():
            raise ValueError(f"the initial risk of {self.problem!r} overflows; rescale it")
        return modes

    @property
    def is_finite(self) -> bool:
        """Whether steps have the finite size γ/d."""
        return self._instance is not None

    def in_the_limit(self) -> "Landscape":
        """The same spectrum as the equations of large d see it."""
        limit = copy.copy(self)
        limit._instance = None
        limit.threshold = 2 * self.batch_size / self.problem.spectrum._mean()
        return limit

    def margin(self, gamma: float) -> float:
        """1/k − 1 for a stable constant rate, whose noise returns the share k of the risk."""
        if self._instance is None:
            return self.threshold / gamma - 1
        z = self.neutral(gamma)
        return -2 * self.batch_size / (gamma * z * self._instance._real_transform(z)) - 1

    def neutral(self, gamma: float) -> float:
        """z: one step multiplies a mode's mean square by 1 − 2(γ/d)·λ(1 − λ/z), and adds noise."""
        assert self._instance is not None
        z = 2 * self.batch_size / (self.batch_size + 1) * self._instance.dimension / gamma
        return min(z, 1e300)

    def exponential_rate(self, gamma: float, margin: float) -> float | None:
        """ρ, where a constant rate's risk falls as e^(−ρt), or `None` if it cannot be known.

        With ρ = 2γx, or 1 − 2γx/d as one step's factor, (γ/2B)·⟨λ²/(λ(1 − λ/z) − x)⟩ = 1.
        """
        if (instance := self._instance) is None:
            x = self.slowest(lambda x, resonance: resonance - self.mean * margin)
            return None if x is None else 2 * gamma * x
        z, transform = self.neutral(gamma), instance._real_transform

        def miss(p: float) -> float:
            # The denominator has the zeros p and z − p, one on each side of the spectrum.
            mean = ((p and p * transform(p)) - (z - p) * transform(z - p)) * z / (z - 2 * p)
            return gamma * mean / (2 * self.batch_size) - 1

        # Rounding must not carry z − p into the spectrum.
        bound = min(self.gap, z * (1 - 8 * EPSILON) - instance._edges()[1])
        p = root_below(miss, bound)
        p = bound if p is None else p
        return -instance.dimension * math.log1p(-2 * gamma * p * (1 - p / z) / instance.dimension)

    def slowest(self, balance: Callable[[float, float], float]) -> float | None:
        """The slowest mode's effective eigenvalue x, or `None` if it cannot be known.

        It is the root below λ_min of `balance(x, x·⟨λ/(λ − x)⟩/B)`, which must rise through 0, or
        λ_min itself if there is none.
        """
        nodes, weights, _ = self.modes

        def miss(x: float) -> float:
            return balance(x, float((weights[EIGEN] @ (x / (nodes - x))).real) / self.batch_size)

        root = root_below(miss, self.gap)
        return self.gap if root is None and _support_is_tight(self.problem.spectrum) else root


def root_below(miss: Callable[[float], float], bound: float) -> float | None:
    """The root of a function that rises from below 0 at 0, if it has one below `bound`."""
    from scipy.optimize import brentq

    if not miss(bound * (1 - NEAREST_ROOT)) > 0:
        return None
    share = brentq(lambda x: miss(x * bound), 0, 1 - NEAREST_ROOT, xtol=1e-300, rtol=1e-15)
    return bound * float(share)


def is_critical(kappa: float) -> bool:
    """Whether β + δ = 1, up to the rounding of a grid."""
    return abs(kappa - 1) <= CRITICAL


def _power_near_zero(spectrum: Spectrum) -> tuple[float, float] | None:
    """(C, β), if the density is known to be C·λ^(−β) near 0."""
    if isinstance(spectrum, PowerLaw):
        return 1 - spectrum.beta, spectrum.beta
    if isinstance(spectrum, MarchenkoPastur) and spectrum.ratio == 1:
        return 1 / math.pi, 0.5
    return None


def power_tail(error: float, density: float, kappa: float) -> Tail:
    """½∫ error·density·λ^(κ−1)·e^(−2λu) dλ."""
    return Tail(PowerTerm(math.lgamma(kappa) - (kappa + 1) * math.log(2)) * error * density, kappa)


def _support_is_tight(spectrum: Spectrum) -> bool:
    """Whether the lower bound is the true edge: a transform's support may be wider."""
    inside = spectrum._edges()[0] * (1 + TIGHT)
    if isinstance(spectrum, Resolvent):
        # Toward the real axis, Im s tends to π times the density, or else falls with the height.
        lower, upper = spectrum._transform(inside * (1 + 1e-10j * np.array([1, 10]))).imag
        return bool(lower > upper / 2)
    return True
