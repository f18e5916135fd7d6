"""The plug-ins made from a loss's methods, among them Gaussian averages from f and f′ alone."""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.jit.decorators import jit
from highline.jit.plugins import carray, floats_of, read
from highline.models.base import Moments, Sample

# An average that needs more nodes than this is NaN, so that nothing hangs.
MOST_NODES = 2e7
# So is one whose I is about to underflow, as it does before the risk of a loss flatter than a
# parabola. A rate such as Polyak's would be rounding from there on.
LEAST_SQUARED_SLOPE = 1e-290
# Stein's lemma divides by a deviation, so the curvature is found at no less than this one,
# relative to the scale of x. Its square is the error.
LEAST_DEVIATION = 1e-5
# Between kinks: Gauss–Legendre on (0, 1), in panels that are at most this many deviations wide. A
# grid whose step is finer than the coarsest splits each of them, however narrow it is.
PANEL_WIDTH, COARSEST_STEP = 2.1, 0.7
# Panels shrink toward the core by this factor, but no further than this width. They go all the way
# for a kink at 0, which may be a fractional power.
GRADING, FINEST = 3.0, 1e-10
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(12)
PANEL_NODES, PANEL_WEIGHTS = (1 + _NODES) / 2, _WEIGHTS / 2


class Grid(NamedTuple):
    """A trapezoid rule for a standard normal z, where the loss sees deviation·z.

    It is used in place of Gauss–Hermite, which is inaccurate for a sigmoid at large variance.
    """

    step: float
    sharpness: float  # the step is also kept below step / (sharpness·deviation)
    radius: float
    unit: float  # x is rounded as if it were at least this large, as a sigmoid does near 0
    core: float = math.inf  # f′ is like a polynomial in x − x* up to this distance from 0
    kinks: float = 0.0  # how many of them follow this in its array, as values of x − x*


SAMPLE, MOMENTS, GRID = (floats_of(cls) for cls in (Sample, Moments, Grid))

# `compile_plugin` binds these names afresh in each copy of a template.
METHOD: Any = None
VALUE: Any = None
DERIVATIVE: Any = None
SELF: Any = None


def sample_template(settings: Any, sample: Any, _: Any, __: Any, ___: float) -> float:
    """f or f′, at one sample."""
    try:
        return float(METHOD(read(SELF, settings), read(SAMPLE, sample)))
    except Exception:  # It could not cross the C call, and would be lost.
        return math.nan


def closed_form_template(settings: Any, moments: Any, _: Any, out: Any, reference: float) -> float:
    """Write R, A, reference·A − C and I from the loss's own averages. A fifth is A − C."""
    result = carray(out, 4, np.float64)
    try:
        found = METHOD(read(SELF, settings), read(MOMENTS, moments))
        risk, a, c, squared_slope = found[:4]
        mismatch = found[-1] if len(found) > 4 else a - c
        result[0], result[1], result[3] = risk, a, squared_slope
        result[2] = mismatch if reference else -c
    except Exception:
        result[0] = result[1] = result[2] = result[3] = math.nan
    return 0.0


def quadrature_template(
    settings: Any, moments: Any, grid: Any, out: Any, reference: float
) -> float:
    """Write R, A, reference·A − C and I from f and f′, and return the number of nodes used.

    With x* = star·z₁ and x − x* = along·z₁ + across·z₂, Stein's lemma gives E f′z₂ = across·A and
    E f′z₁ = along·A + star·(A − C). B is singular at X = 0 and at X*, so it is never inverted.
    """
    loss, law, rule = read(SELF, settings), read(MOMENTS, moments), read(GRID, grid)
    result = carray(out, 4, np.float64)
    star, noise = math.sqrt(law.b22), math.sqrt(law.noise_variance)
    along = law.residual_cross / star if star > 0 else 0.0
    across = math.sqrt(max(law.residual_variance - along * along, 0.0))
    scale = max(math.sqrt(law.b22 + law.residual_variance + law.noise_variance), rule.unit)
    widened = max(across, LEAST_DEVIATION * scale, 1e-140)

    # The second pass, at a wider deviation, is for the curvature alone.
    nodes = pull = 0.0
    for second in range(2 if widened > across else 1):
        deviation = widened if second else across
        step1, count1 = _axis(rule, max(star, abs(star + along)))
        step2, count2 = _axis(rule, deviation)
        step3, count3 = _axis(rule, noise)
        nodes = (2 * count1 + 1) * (2 * count2 + 1) * (2 * count3 + 1)
        if not nodes <= MOST_NODES:
            result[:] = math.nan
            return float(nodes)
        mass = risk = squared_slope = stein1 = stein2 = 0.0
        for i in range(-int(count1), max(int(count1), 1)):
            z1 = (i + 0.5) * step1
            for k in range(-int(count3), max(int(count3), 1)):
                z3 = (k + 0.5) * step3
                room = rule.radius**2 - z1 * z1 - z3 * z3
                reach = int(min(count2, math.sqrt(max(room, 0.0)) / max(step2, 1e-300)))
                for j in range(-reach, max(reach, 1)):
                    z2 = (j + 0.5) * step2
                    weight = math.exp(-(z1 * z1 + z2 * z2 + z3 * z3) / 2)
                    residual = along * z1 + deviation * z2
                    sample = Sample(star * z1 + residual, star * z1, residual, noise * z3, 0.5)
                    try:
                        value, slope = VALUE(loss, sample), DERIVATIVE(loss, sample)
                    except Exception:
                        value = slope = math.nan
                    mass += weight
                    risk += weight * value
                    squared_slope += weight * slope * slope
                    stein1 += weight * slope * z1
                    stein2 += weight * slope * z2
        if not second:
            result[0], result[3], pull = risk / mass, squared_slope / mass, stein1 / mass
        result[1] = stein2 / mass / widened
    result[2] = (pull - along * result[1]) / star if star > 0 else 0.0
    result[2] += (reference - 1) * result[1]
    if across > 0 and 0 < result[3] < LEAST_SQUARED_SLOPE:
        result[:] = math.nan
    return float(nodes)


def piecewise_template(settings: Any, moments: Any, grid: Any, out: Any, _: float) -> float:
    """The same for a loss of x − x* − ε alone, which may have kinks or a narrow core."""
    loss, rule, result = read(SELF, settings), read(GRID, grid), carray(out, 4, np.float64)
    variance = read(MOMENTS, moments).residual_variance
    if not variance < math.inf:
        result[:] = math.nan
        return math.inf
    deviation, parts = max(math.sqrt(variance), 1e-140), round(COARSEST_STEP / rule.step)
    kinks = carray(grid, len(rule) + int(rule.kinks), np.float64)[len(rule) :]
    core = FINEST if 0.0 in kinks else max(rule.core / deviation, FINEST)
    nodes = risk = squared_slope = stein = 0.0
    left, k = -rule.radius, 0
    while left < rule.radius:
        kink = kinks[k] / deviation if k < len(kinks) else math.inf
        if kink <= left:
            k += 1
            continue
        graded = left / GRADING if left < -core else max(left * GRADING, core)
        right = min(left + PANEL_WIDTH, graded, kink, rule.radius)
        width, count = (right - left) / parts, parts * len(PANEL_NODES)
        for node in range(count):
            part, j = divmod(node, len(PANEL_NODES))
            z = left + width * (part + PANEL_NODES[j])
            weight = width * PANEL_WEIGHTS[j] * math.exp(-z * z / 2)
            sample = Sample(deviation * z, 0.0, deviation * z, 0.0, 0.5)
            try:
                value, slope = VALUE(loss, sample), DERIVATIVE(loss, sample)
            except Exception:
                value = slope = math.nan
            risk += weight * value
            squared_slope += weight * slope * slope
            stein += weight * slope * z
        left, nodes = right, nodes + count
    mass = math.sqrt(2 * math.pi)
    result[0], result[1] = risk / mass, stein / mass / deviation
    result[2], result[3] = 0.0, squared_slope / mass
    if variance > 0 and 0 < result[3] < LEAST_SQUARED_SLOPE:
        result[:] = math.nan
    return nodes


@jit
def _axis(rule: Grid, deviation: float) -> tuple[float, float]:
    """The step, and the nodes on each side. An axis that changes nothing has one node, at 0."""
    if deviation == 0:
        return 0.0, 0.0
    step = rule.step / math.sqrt(1 + (rule.sharpness * deviation) ** 2)
    return step, rule.radius / step
