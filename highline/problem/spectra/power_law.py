"""The power law on (0, 1)."""

import math

import numpy as np

from highline.base import checks
from highline.base.arrays import Complexes, Floats
from highline.jit.decorators import kernel
from highline.numerics.quadrature import gauss_rule, half_line_rule
from highline.problem.cells import Cells, distinct_cuts, require_representable
from highline.problem.modes import Modes, Resolution
from highline.problem.spectra.base import CRITICAL, Spectrum, power_mass

# The transform is a series in z inside this radius, and a Gauss rule outside.
SERIES_RADIUS = 0.25
SERIES_TERMS = 28
FAR_ORDER = 48
# A tail is summed until its density has fallen by this many e-folds.
TAIL_E_FOLDS = 50.0


class PowerLaw(Spectrum):
    """Eigenvalues with the density (1 − β)·λ^(−β) on (0, 1).

    Args:
        beta: β, below 1. The larger it is, the more eigenvalues lie near 0. For eigenvalues
            j^(−a), which have β > 1, use `Problem.scaling_law`.
    """

    beta: float

    def __post_init__(self) -> None:
        if (beta := checks.number("beta", self.beta)) >= 1:
            exponent = f"{1 / (beta - 1):.6g}" if beta > 1 else "a"
            raise ValueError(
                f"beta must be finite and below 1, but got {beta!r}, where the density has no "
                "finite mass. Eigenvalues j^(−a) have beta = 1 + 1/a; for those, use "
                f"Problem.scaling_law(d, eigenvalue_exponent={exponent}, target_exponent=b), where "
                "b = −a·delta/2"
            )
        self._set(beta=beta)

    def _edges(self) -> tuple[float, float]:
        return 0.0, 1.0

    def _mean(self) -> float:
        return (1 - self.beta) / (2 - self.beta)

    def _finite_risk(self, delta: float) -> bool:
        return self.beta + delta < 2 - CRITICAL

    def _modes(self, delta: float, resolution: Resolution) -> Modes:
        return self._tilted(np.array([0.0, delta]), resolution)

    def _tilted(self, deltas: Floats, resolution: Resolution) -> Modes:
        """With a row for each δ. The first must be 0, which gives the law's own measure."""
        crowding = math.pi / 2 * resolution.oscillation
        rule = half_line_rule(resolution.reach, resolution.digits, 4 - self.beta, crowding)
        modes = Modes(rule[0], np.empty((len(deltas), len(rule[0]))), np.empty(len(deltas)))
        _weigh(*rule, self.beta, self._mean(), deltas, modes.weights, modes.frozen)
        return modes

    def _contour_modes(self, delta: float, resolution: Resolution) -> Modes:
        powers = 1 - self.beta, 1 - self.beta - delta  # The densities are (1 − β)·λ^power.
        z, factors = resolution.contour(0.0, 1.0, max(powers[0] - 1, 0.0))
        weights, frozen = np.empty((2, len(z)), complex), np.zeros(2)
        for row, power in enumerate(powers):
            # s_p(z) = polynomial + z^k·s_(p−k)(z). Dropping the polynomial changes no integral,
            # and saves a fast-falling risk from cancellation.
            k = max(math.ceil(power - 0.01), 0)
            weights[row] = z**k * _transform(power - k, z) * factors
            if k == 0:
                frozen[row] = power_mass(1.0, power - 1)
        return Modes(z, (1 - self.beta) * weights, (1 - self.beta) * frozen)

    def _positive_cells(self, d: int, delta: float, groups: int | None) -> Cells:
        exponent = 1 / (1 - self.beta)  # The quantile q is the eigenvalue q^exponent.
        smallest = d**-exponent / (1 + exponent)
        require_representable(smallest, d)
        if groups is None:
            cuts = np.arange(d + 1)
        else:
            cuts = distinct_cuts(d * np.geomspace(smallest, 1, groups + 1) ** (1 / exponent), d)
        counts, tops = np.diff(cuts), cuts[1:] / d

        def integral(power: float) -> Floats:
            """∫λ^power dρ over each run of cells."""
            rise = 1 + power * exponent
            share = np.r_[1.0, -np.expm1(rise * np.log1p(-counts[1:] / cuts[2:]))]
            return np.asarray(tops**rise * share / rise)

        values = integral(1.0) * d / counts
        if not self._finite_risk(delta):
            return Cells(values, counts, counts / d * values**-delta)
        return Cells(values, counts, integral(1 - delta) / values)


@kernel
def _weigh(
    nodes: Floats,
    depths: Floats,
    widths: Floats,
    beta: float,
    mean: float,
    deltas: Floats,
    weights: Floats,
    frozen: Floats,
) -> None:
    """A measure is ∫ e^(−rise·x) dx in x = −ln λ. Without its factor λ, the rise is 1 less."""
    last = len(nodes) - 1
    for row in range(len(deltas)):
        rise, below, mass = 2 - beta - deltas[row], 0.0, 0.0
        for j in range(last):
            weights[row, j] = (1 - beta) * widths[j] * math.exp(-rise * depths[j])
        # All that lies below the last node is put on it. That misses some of the mass itself.
        has_mass, j = rise - 1 > CRITICAL, last
        while j < len(depths) and (rise - has_mass) * (depths[j] - depths[last]) < TAIL_E_FOLDS:
            below += (1 - beta) * widths[j] * math.exp(-rise * depths[j])
            mass += (1 - beta) * widths[j] * math.exp((1 - rise) * depths[j])
            j += 1
        weights[row, last] = below
        frozen[row] = mass - below / nodes[last] if has_mass else math.inf
    # Near the edge of stability, γm/2 = 1, the least error in m would be multiplied many times.
    found = 0.0
    for j in range(len(nodes)):
        found += weights[0, last - j]
    for j in range(len(nodes)):
        weights[0, j] *= mean / found


def _transform(power: float, z: Complexes) -> Complexes:
    """∫₀¹ λ^power/(λ − z) dλ for −1 < power ≤ 0.01, on a wedge around (0, 1)."""
    near = np.abs(z) < SERIES_RADIUS
    values = np.empty_like(z)
    nodes, weights = gauss_rule(FAR_ORDER, power)
    values[~near] = weights @ (1 / (nodes[:, None] - z[~near]))

    # Near 0 it is 1/p − π(−z)^p/sin(πp) + Σ z^k/(p − k), whose first two terms cancel as p → 0.
    log = np.log(-z[near])
    if abs(power) > 0.02:
        head = 1 / power - np.pi * np.exp(power * log) / math.sin(np.pi * power)
    elif power == 0:
        head = -log
    else:
        x = (np.pi * power) ** 2
        log_ratio = x / 6 + x**2 / 180 + x**3 / 2835 + x**4 / 37800 + x**5 / 467775  # πp/sin πp
        head = -np.expm1(power * log + log_ratio) / power
    k = np.arange(1, SERIES_TERMS)
    values[near] = head + np.vander(z[near], SERIES_TERMS, increasing=True)[:, 1:] @ (
        1 / (power - k)
    )
    return values
