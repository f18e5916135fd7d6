"""What a loss does at its optimum: its least risk, and whether X* fits every sample."""

import math

import numpy as np
import scipy

from highline.base import checks
from highline.models.base import Loss
from highline.models.compiled import Averages, CompiledLoss, moments_at
from highline.models.evaluation import State, evaluate_averages

NEAR_RADIUS = 2e-3
# A run's averages are rough, so its risk may be below the minimum by this share.
UNDERCUT = 1e-3
_UNKNOWN = "so its minimum is unknown; define minimum(self, moments) on the loss"


@np.errstate(all="ignore")  # A search for a bottom that is not there overflows.
def least_risk(loss: Loss, compiled: CompiledLoss) -> float:
    """The loss's own answer, or else the bottom of the valley that X* lies in."""
    own = loss.minimum(moments_at(compiled, 0.0, 0.0))
    if own is not None:
        return checks.number(f"the minimum of {loss!r}", own)
    endless = ValueError(f"the risk of {loss!r} keeps falling as X grows, {_UNKNOWN}")

    def at(offset: float, across: float = 0.0) -> Averages:
        """At x = (1 + offset)·x*, plus an independent normal with the deviation `across`."""
        cross = offset * compiled.b22
        return evaluate_averages(compiled, offset * cross + across**2, cross)

    def slope(offset: float) -> float:
        averages = at(offset)
        return offset * averages.curvature + averages.mismatch

    best, offset = at(0.0), 0.0
    # Along a large X*, a loss that saturates is flatter than its curvature, by a factor of B₂₂.
    if compiled.b22 and abs(best.mismatch) > 1e-9 * abs(best.curvature) / max(compiled.b22, 1.0):
        near, far = 0.0, -math.copysign(0.125, best.mismatch)
        while not slope(far) * best.mismatch < 0:
            near, far = far, 2 * far
            if abs(far) > 64:
                raise endless
        best = at(offset := scipy.optimize.brentq(slope, near, far, xtol=1e-13))
    if not best.curvature < 0:  # Otherwise the risk falls on leaving the line through X*.
        return best.risk
    found = scipy.optimize.minimize(
        lambda point: at(*point).risk, [offset, 1.0], method="Powell", tol=1e-12
    )
    if not (found.success and math.isfinite(found.fun)):
        raise endless
    return min(best.risk, float(found.fun))


def require_above_minimum(loss: Loss, compiled: CompiledLoss, state: State) -> None:
    """A run may find a deeper valley than `least_risk` did."""
    least = compiled.minimum
    if evaluate_averages(compiled, *state).risk < least - UNDERCUT * abs(least) - 1e-10:
        raise ValueError(f"the risk of {loss!r} fell below {least:.9g} in a run, {_UNKNOWN}")


def with_exact_fit(loss: CompiledLoss) -> CompiledLoss:
    """Note whether X* fits every sample, and if so how near it direct averages can be trusted."""
    optimum = evaluate_averages(loss, 0.0, 0.0)
    if not (optimum.curvature > 0 and optimum.squared_slope <= 1e-28 * optimum.curvature):
        return loss
    if loss.residual_only:
        # A corner such as |x − x*| has no curvature to converge by, and nor has a flat bottom.
        nearby = evaluate_averages(loss, 1e-100, 0.0)
        quadratic = math.isclose(nearby.curvature, optimum.curvature, rel_tol=1e-6)
        return loss._replace(exact_fit_curvature=optimum.curvature) if quadratic else loss
    star = math.sqrt(loss.b22)
    # The loss may vary on the scale of X*, as a polynomial does, or on a scale of 1.
    for scale in sorted({1.0, star or 1.0}, reverse=True):
        near = loss._replace(near_radius=NEAR_RADIUS * scale, exact_fit_curvature=optimum.curvature)
        halfway = (near.near_radius / 2) ** 2, near.near_radius * star / 4
        direct, interpolated = (evaluate_averages(each, *halfway) for each in (loss, near))
        if math.isclose(direct.squared_slope, interpolated.squared_slope, rel_tol=1e-9):
            return near
    return loss


def with_symmetry(loss: CompiledLoss) -> CompiledLoss:
    """Note whether B₁₂ = 0 and X = 0 are invariant, as they are in phase retrieval."""
    if loss.residual_only or loss.b22 == 0:
        return loss
    origin, across = (evaluate_averages(loss, k * loss.b22, -loss.b22) for k in (1.0, 1.5))
    even = all(math.isclose(at.curvature, at.mismatch, rel_tol=1e-9) for at in (origin, across))
    return loss._replace(
        even=even, rests_at_origin=even and origin.squared_slope <= 1e-24 * across.squared_slope
    )
