"""A closed wedge around an interval, on which the trapezoid rule converges geometrically."""

import math

import numpy as np

from highline.base.arrays import Complexes


def wedge(
    span: float, clearance: float, digits: float, degree: float
) -> tuple[Complexes, Complexes]:
    """Nodes z and factors c with ∫g dρ ≈ Re Σ g(z)·s(z)·c, where s(z) = ∫ρ(dλ)/(λ − z).

    The measure ρ lies in [0, span]. The function g must be real on the real axis and analytic to
    the right of −clearance, where z·g·s may grow as z^degree. So e^(−2zu) serves for every u ≥ 0.

    A periodic sum of sech maps a strip of height π/2 onto that half-plane, with the real axis
    folded onto the interval. The image of a line near the strip's middle leaves its apex at a
    little under ±45° and closes beyond `span`, with nodes evenly spaced in the logarithm of their
    distance from the apex. Up to a constant, this is the map by Jacobi's dn in Hale, Higham and
    Trefethen (2008). Only the upper half is returned, from right to left.
    """
    extent = max(span + clearance, 2 * clearance)
    half_period = math.log(4.2 * extent / clearance)
    # With k = 2π/step and the line at height θ, the interval causes the error e^(−kθ), and the far
    # side of the strip growth·e^(−k(π/2 − θ)). Choose k and θ to make both 10^(−digits).
    wanted, growth = digits * math.log(10), 0.0
    for _ in range(4):
        k = (2 * wanted + growth) / (math.pi / 2)
        growth = max(degree * math.log(k) - math.lgamma(degree + 1), 0.0)
    count = math.ceil(half_period * k / (2 * math.pi))
    step, height = half_period / count, wanted / k
    images = math.ceil(20 / half_period)
    centres = 2 * half_period * np.arange(-images, images + 2)

    angles = (step * (np.arange(count) + 0.5) - 1j * height)[:, None] - centres
    # In this form, far images underflow to 0 where cosh would overflow.
    side = np.sign(angles.real)
    decay = np.exp(-side * angles)
    sech, tanh = 2 * decay / (1 + decay**2), side * (1 - decay**2) / (1 + decay**2)
    tails = np.exp(-np.abs(centres))
    scale = extent / np.sum(2 * tails / (1 + tails**2))
    nodes = scale * sech.sum(axis=1) - clearance
    return nodes, -1j / np.pi * step * scale * (sech * tanh).sum(axis=1)
