"""The spectrum of WᵀCW on the real axis, for a Gaussian W with d columns.

Let the variances c have the weights w = c/d, and put a = w·c. An eigenvalue is a real value of
z(ω) = ω + Σ w + Σ a/(ω − c) at an ω = x + iy above the axis. With r = 1/|c − ω|², those ω form the
curve Σ a·r = 1, which has one arch for each interval of the spectrum. Along it,

    λ = |ω|²·Σ w·r,    dλ/dx = 2(y²Q₀ + Q₁²/Q₀),    Q₀ = Σ a·r²,    Q₁ = Σ a·r²·(c − x).

The eigenvalues' measure, times λ, has the density y·Σ w·r/π. That of twice the initial risk is
y·Σ c²τ²·r/(πλ). Nothing cancels, so even a tiny weight keeps its relative accuracy.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from highline.base.arrays import EPSILON, Floats, Integers
from highline.base.errors import SolverError
from highline.jit.decorators import kernel, vectorised
from highline.numerics.quadrature import gauss_rule, panel_rule

# Gauss–Legendre points on each piece of an arch.
POINTS = 24
# Up to this many digits, they serve a piece over which λ grows fourfold.
DIGITS_PER_PIECE = 13.0
# Long real steps may leave the upper edge just stable, so pieces also end at these shares of it.
TOP = 1 - 16.0 ** -np.arange(1, 4)
NEWTON_STEPS = 60
UNDERFLOW = 1e-300
# Halving needs far fewer pieces than this many times those that it starts from.
MOST_GROWTH = 100
# The most by which rounding x may move an eigenvalue, relative to it.
LARGEST_BLUR = 1e-11
# The rows of the kernels' table: a, 1/c, c²τ²/a, and c less the arch's foot, with its inverse.
A, INVERSE, SIGNAL, GAP, INVERSE_GAP = range(5)


class Variances(NamedTuple):
    """Nodes c in ascending order, and the weights with which they stand for four sums over c_j.

    Near the d-th largest variance, Σ a·r − 1 can be as small as 1/d. The last three fields give
    it without cancellation, since 1 = Σ leading + shortfall exactly.
    """

    c: Floats
    eigen: Floats  # w = c/d
    signal: Floats  # cτ²
    leading: Floats  # 1/d, for the d largest variances only
    trailing: Floats  # w, for the others only
    shortfall: float  # 1 − v/d, or 0 if there are at least d variances


class Arches(NamedTuple):
    """Arch k spans x = anchors[k] + offsets[k] + widths[k]·sin²θ, for θ from 0 to π/2.

    An arch can be far narrower than its distance from 0, so x is never rounded to one number.
    """

    anchors: Floats
    offsets: Floats
    widths: Floats
    owners: Integers  # the arch over each variance


def projected_rule(variances: Variances, digits: float, depth: float) -> tuple[Floats, Floats]:
    """Thousands of eigenvalues λ, with their weights in the two measures above.

    Args:
        variances: Distinct ones, with positive weights `eigen`.
        digits: How many digits functions as smooth as e^(−λu) must keep.
        depth: The pieces shrink toward the lower edge, until they are this narrow in λ.
    """
    arches = _arches(variances)
    ratio = 4 ** min(DIGITS_PER_PIECE / digits, 1.0)
    owners, left, right = _first_pieces(variances.c, arches, depth, ratio)
    rows = _traced(variances, arches, owners, left, right)
    # The Gauss rule is far more accurate than the interpolation whose error is measured.
    allowed = max(10.0 ** (4 - digits), 1e-13) * np.abs(rows[1:3]).sum(axis=2) + UNDERFLOW
    origin = rows[0].min() * (1 - 1e-12) - depth
    found, budget = [], MOST_GROWTH * len(owners)
    while len(owners):
        values, weights, coarseness = rows[0], rows[1:3], rows[3]
        budget -= len(owners)
        blur = EPSILON * np.log(values[:, -1] / values[:, 0]) * coarseness[:, POINTS // 2]
        if not (budget > 0 and blur.max() < LARGEST_BLUR):
            raise SolverError(
                "the eigenvalues of these random features cannot be resolved in floating point, as "
                "happens if d variances are some 1e15 times all the others; use method='contour'"
            )
        errors = np.abs(weights @ _last_legendre_polynomials()).sum(axis=2)
        # This much comes from rounding x, which no halving can remove.
        rounding = 16 * EPSILON * np.abs(weights * coarseness).sum(axis=2)
        halved = (errors > allowed + rounding).any(axis=0)
        halved |= values[:, -1] - origin > ratio**1.5 * (values[:, 0] - origin)
        found.append(rows[:3, ~halved].reshape(3, -1))

        middle = (left[halved] + right[halved]) / 2
        left, right = np.r_[left[halved], middle], np.r_[middle, right[halved]]
        owners, allowed = np.tile(owners[halved], 2), np.tile(allowed[:, halved], 2)
        rows = _traced(variances, arches, owners, left, right)
    rule = np.hstack(found)
    return rule[0], rule[1:]


def _traced(
    variances: Variances, arches: Arches, owners: Integers, left: Floats, right: Floats
) -> Floats:
    """At the points of each piece: λ, its two weights, and x's rounding in ε times its width."""
    angles, steps = panel_rule(left, right, POINTS)
    sines, cosines, rows = np.sin(angles), np.cos(angles), np.empty((4, *angles.shape))
    _trace(variances, arches, owners, sines, cosines, rows, np.empty((5, len(variances.c))))
    rows[1:3] *= steps
    rows[3] = sines / cosines / (right - left)[:, None]
    return rows


@functools.cache
def _last_legendre_polynomials() -> Floats:
    """The two of highest degree that the points resolve, at those points, with a norm near 1."""
    values = np.polynomial.legendre.legvander(2 * gauss_rule(POINTS)[0] - 1, POINTS - 1)
    return np.asarray(values[:, -2:] * math.sqrt(2 * POINTS))


def _arches(variances: Variances) -> Arches:
    c = variances.c
    anchors, below, above, gaps = np.empty((4, len(c)))
    _find_feet(variances, anchors, below, above, gaps)
    first = np.isfinite(below)
    last = np.r_[first[1:], True]
    widths = (c[last] - anchors[first]) - below[first] + above[last]
    return Arches(anchors[first], below[first], widths, np.cumsum(first) - 1)


def _first_pieces(
    c: Floats, arches: Arches, depth: float, ratio: float
) -> tuple[Integers, Floats, Floats]:
    """The arch and the two angles of each piece.

    Each arch is cut between its variances, where it may be pinched. The first is also cut at
    distances from its foot that fall by `ratio`, down to `depth`, and the last near its top.
    """
    anchors, offsets, widths, owners = arches
    inner = np.flatnonzero(np.diff(owners) == 0)
    shared, every = owners[inner], np.arange(len(widths))
    necks = (c[inner] - anchors[shared]) + np.diff(c)[inner] / 2 - offsets[shared]
    graded = np.exp(np.arange(math.log(depth), math.log(widths[0]), math.log(ratio)))
    arch = np.r_[every, every, shared, np.zeros(len(graded), int), np.full(len(TOP), every[-1])]
    cuts = np.r_[np.zeros(len(every)), widths, necks, graded, TOP * widths[-1]]
    order = np.lexsort((cuts, arch))
    arch, angles = arch[order], np.arcsin(np.sqrt(cuts / widths[arch]).clip(0, 1)[order])
    rising = np.diff(angles) > 0
    return arch[1:][rising], angles[:-1][rising], angles[1:][rising]


@kernel
def _find_feet(
    variances: Variances, anchors: Floats, below: Floats, above: Floats, gaps: Floats
) -> None:
    """Where an arch ends on each side of each variance, as an offset, or NaN if it goes on.

    The offset above is from the variance. The one below is from its anchor.
    """
    c = variances.c
    for k in range(len(c)):
        for j in range(len(c)):
            gaps[j] = c[j] - c[k]
        radius, limit = (
            math.sqrt(variances.eigen[k] * c[k]),
            gaps[k + 1] if k + 1 < len(c) else math.inf,
        )
        above[k] = _foot(variances, gaps, c[k], radius, limit)
        limit = gaps[k - 1] + above[k - 1] if k else -math.inf
        anchors[k], below[k] = c[k], _foot(variances, gaps, c[k], -radius, limit)
        if below[k] < -c[k] / 2:
            # This foot is nearer to 0, and λ needs its every digit.
            anchors[k], below[k] = 0.0, _foot(variances, c, 0.0, c[k] + below[k], -math.inf)


@vectorised
def _foot(variances: Variances, gaps: Floats, anchor: float, u: float, limit: float) -> float:
    """The first offset from u toward `limit` at which Σ a·r falls to 1, or NaN if there is none.

    The sum to the power −1/2 is concave between variances, so Newton's method never passes a root.
    """
    c, eigen, _, leading, trailing, shortfall = variances
    side = math.copysign(1.0, limit)
    for _step in range(NEWTON_STEPS):
        if not side * u < side * limit:
            return math.nan
        x, miss, slope = anchor + u, -shortfall, 0.0
        for j in range(len(c)):
            inverse = 1 / (u - gaps[j])
            ratio = c[j] * inverse
            miss += (trailing[j] * ratio + leading[j] * x * (ratio - 1)) * inverse
            slope += eigen[j] * ratio * inverse * inverse
        if not side * slope > 0:
            return math.nan
        step = (1 + miss) * miss / (math.sqrt(1 + miss) + 1) / slope
        u += step
        if abs(step) <= 1e-10 * abs(u):
            break
    return u


@kernel
def _trace(
    variances: Variances,
    arches: Arches,
    owners: Integers,
    sines: Floats,
    cosines: Floats,
    rows: Floats,
    terms: Floats,
) -> None:
    """Fill `rows` with λ and the two densities in θ, at each angle of each piece."""
    c = variances.c
    for j in range(len(c)):
        terms[A, j], terms[INVERSE, j] = variances.eigen[j] * c[j], 1 / c[j]
        terms[SIGNAL, j] = variances.signal[j] / variances.eigen[j]
    arch, flatness = -1, 1.0
    for piece in range(len(owners)):
        if owners[piece] != arch:
            arch, flatness = owners[piece], 1.0
            for j in range(len(c)):
                terms[GAP, j] = gap = (c[j] - arches.anchors[arch]) - arches.offsets[arch]
                terms[INVERSE_GAP, j] = 1 / gap
        width, foot = arches.widths[arch], arches.anchors[arch] + arches.offsets[arch]
        for i in range(sines.shape[1]):
            u, circle = width * sines[piece, i] ** 2, width * sines[piece, i] * cosines[piece, i]
            # Over one variance the arch is a half circle. Guess y² from how it last compared.
            yy = _squared_height(terms, u, flatness * circle**2)
            flatness = max(yy / circle**2, 1e-30)
            q0, q1, mean, fit = _sums(terms, u, yy)
            value = ((foot + u) ** 2 + yy) * mean
            common = 4 / math.pi * circle * (yy * q0 + q1 / q0 * q1)
            rows[0, piece, i] = value
            rows[1, piece, i] = common * (math.sqrt(yy) * mean)
            rows[2, piece, i] = common / value * (math.sqrt(yy) * fit)


@vectorised
def _squared_height(terms: Floats, u: float, yy: float) -> float:
    """y² at the distance u from an arch's foot, by Newton's method on 1/Σ a·r from a guess."""
    a, gaps, inverse_gaps = terms[A], terms[GAP], terms[INVERSE_GAP]
    for _ in range(NEWTON_STEPS):
        total = q0 = first = second = 0.0
        for j in range(len(gaps)):
            r = 1 / ((gaps[j] - u) ** 2 + yy)
            share = a[j] * r
            total, q0 = total + share, q0 + share * r
            share *= inverse_gaps[j]
            first, second = first + share, second + share * inverse_gaps[j]
        # This is the total less its value of 1 at the foot, subtracted term by term.
        loss = (u * u + yy) * second
        miss = 2 * u * first - loss
        step = total * miss / q0
        yy = max(yy + step, yy / 100)
        if abs(step) <= 1e-8 * yy or abs(miss) <= 4 * EPSILON * loss:
            break
    return yy


@vectorised
def _sums(terms: Floats, u: float, yy: float) -> tuple[float, float, float, float]:
    """Q₀, Q₁, Σ w·r and Σ c²τ²·r."""
    a, gaps, inverses, signal = terms[A], terms[GAP], terms[INVERSE], terms[SIGNAL]
    q0 = q1 = mean = fit = 0.0
    for j in range(len(gaps)):
        r = 1 / ((gaps[j] - u) ** 2 + yy)
        share = a[j] * r
        mean, fit = mean + share * inverses[j], fit + share * signal[j]
        share *= r
        q0, q1 = q0 + share, q1 + share * (gaps[j] - u)
    return q0, q1, mean, fit
