"""Gauss rules on panels, and a trapezoid rule for mixtures of exponentials."""

import functools
import math

import numpy as np

from highline.base.arrays import Floats

NEWTON_STEPS = 20


@functools.lru_cache(maxsize=256)
def gauss_rule(order: int, power: float = 0.0) -> tuple[Floats, Floats]:
    """Nodes and weights for ∫₀¹ g(x)·x^power dx, with power > −1 (Golub and Welsch, 1969)."""
    k = np.arange(1.0, order)
    span = 2 * k + power
    diagonal = np.r_[(power + 1) / (power + 2), (1 + power**2 / (span * (span + 2))) / 2]
    # (2k − 1) + power, unlike span − 1, does not cancel as power nears −1.
    beside = k * (k + power) / (span * np.sqrt((span + 1) * ((2 * k - 1) + power)))
    nodes, vectors = np.linalg.eigh(np.diag(diagonal) + np.diag(beside, -1))
    weights = vectors[0] ** 2 / (power + 1)
    nodes.flags.writeable = weights.flags.writeable = False
    return nodes, weights


def panel_rule(left: Floats, right: Floats, order: int) -> tuple[Floats, Floats]:
    """Gauss–Legendre nodes and weights on each panel, of shape (panels, order)."""
    nodes, weights = gauss_rule(order)
    widths = (right - left)[:, None]
    return left[:, None] + widths * nodes, widths * weights


def half_line_rule(
    reach: float, digits: float, rise: float, crowding: float = 0.0
) -> tuple[Floats, Floats, Floats]:
    """A rule for ∫₀^∞ g(e^(−x))·e^(−rx) dx, with g(λ) like e^(−2λu), u ≤ `reach` and r ≤ `rise`.

    Such integrands are analytic for |Im x| < π/2, so the trapezoid rule needs only three nodes an
    octave. Toward both ends, x is stretched doubly exponentially (Takahasi and Mori, 1974). For a
    g that oscillates in √λ, the nodes are evenly spaced in x + `crowding`·(1 − √λ) instead.

    Returns:
        The nodes λ at which g still varies, and then x and the weight at every node.
    """
    log_reach = math.log(max(reach, 1.0))
    return _half_line_rule(*map(math.ceil, (log_reach, digits, rise, crowding)))


@functools.lru_cache(maxsize=256)
def _half_line_rule(
    log_reach: int, digits: int, rise: int, crowding: int
) -> tuple[Floats, Floats, Floats]:
    # The error is e^(−kπ/2)·k^rise/Γ(rise + 1), for k = 2π/step.
    k = wanted = (digits + 0.9) * math.log(10)
    for _ in range(3):
        k = (wanted + max(rise * math.log(k) - math.lgamma(rise + 1), 0.0)) * 2 / math.pi
    step = 2 * math.pi / max(k, math.sqrt(2 * rise * wanted))
    tail = (min(digits, 17) + 1) * math.log(10)
    # The far end suits a power that falls as slowly as e^(−1e-12·x).
    s = np.arange(-math.log(tail + 10), log_reach + crowding + 33, step)
    near, far = np.exp(-s), np.exp(s - log_reach - crowding - 1)
    depths = np.logaddexp(0, s - near + far)
    widths = step * (1 + near + far) * -np.expm1(-depths)
    if crowding:
        even, depths = depths, np.maximum(depths - crowding, depths / (1 + crowding / 2))
        for _ in range(NEWTON_STEPS):  # It rises to the root, since the function is concave.
            slopes = 1 + crowding / 2 * np.exp(-depths / 2)
            depths = depths + (even - depths + crowding * np.expm1(-depths / 2)) / slopes
        widths /= slopes
    nodes = np.exp(-depths[: np.searchsorted(depths, log_reach + tail) + 1])
    nodes.flags.writeable = depths.flags.writeable = widths.flags.writeable = False
    return nodes, depths, widths


@functools.lru_cache(maxsize=64)
def chi_square_rule(degrees: float) -> tuple[Floats, Floats]:
    """Nodes and weights for the law of χ²/degrees: the trapezoid rule in its logarithm."""
    width = math.sqrt(2 / degrees)
    low, high = -10 * width - 80 * width**2, math.log1p(10 * width + 40 * width**2)
    logs = np.arange(low, high, min(width / 2, 0.25))
    weights = np.exp(degrees / 2 * (logs - np.expm1(logs)))
    nodes, weights = np.exp(logs), weights / weights.sum()
    nodes.flags.writeable = weights.flags.writeable = False
    return nodes, weights


@functools.lru_cache(maxsize=64)
def mean_chi(degrees: float) -> float:
    """E √χ²."""
    from scipy.special import poch

    return math.sqrt(2) * float(poch(degrees / 2, 0.5))
