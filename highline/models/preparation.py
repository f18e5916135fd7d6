"""A loss made ready for one problem: all that the engines need to know of it."""

import math
from collections.abc import Sequence

import numpy as np

from highline.base.arrays import EPSILON
from highline.base.errors import ValidityWarning, warn
from highline.models.base import Loss, Sample
from highline.models.compilation import compile_loss
from highline.models.compiled import CompiledLoss, moments_at
from highline.models.evaluation import State, evaluate_averages
from highline.models.grids import choose_grid
from highline.models.optimum import least_risk, with_exact_fit, with_symmetry


def prepare_loss(
    loss: Loss, b22: float, noise_variance: float, states: Sequence[State], tolerance: float
) -> tuple[CompiledLoss, float]:
    """Compile `loss`, with averages that meet `tolerance` at `states` if a grid can.

    Returns:
        The compiled loss, and the relative error that its averages were found to have.
    """
    compiled = compile_loss(loss, b22, noise_variance)
    if compiled.least_squares:
        fit = float(noise_variance == 0)
        return compiled._replace(minimum=noise_variance / 2, exact_fit_curvature=fit), 0.0
    if not np.isfinite(evaluate_averages(compiled, *states[0])).all():
        raise ValueError(
            f"the loss {loss!r} gave NaN or infinity in its Gaussian averages at the start; it "
            "must be finite for every x and x* within about 9 standard deviations"
        )
    error = 0.0
    if not loss._has_closed_form():
        compiled, error = choose_grid(compiled, states, tolerance)
    compiled = compiled._replace(minimum=least_risk(loss, compiled))
    return with_exact_fit(with_symmetry(compiled)), error


def for_this_thread(loss: Loss, prepared: CompiledLoss) -> CompiledLoss:
    """A copy with its own scratch, and with addresses that are valid in this process."""
    fresh = compile_loss(loss, prepared.b22, prepared.noise_variance)
    return prepared._replace(
        derivative=fresh.derivative,
        averages=fresh.averages,
        settings=fresh.settings,
        grid=prepared.grid.copy(),
        scratch=fresh.scratch,
    )


def warn_about_start(
    loss: Loss, compiled: CompiledLoss, start: State, dimension: int | None = None
) -> None:
    caution = loss._caution(moments_at(compiled, *start), dimension) or _inconsistency(
        loss, compiled
    )
    if caution:
        warn(caution, ValidityWarning)


def rounding_caution(loss: Loss, variance: float, tolerance: float) -> str | None:
    """Why averages from moments of this size cannot meet `tolerance`, if they cannot."""
    if not loss._unit or (error := EPSILON * variance / loss._unit**2) <= tolerance:
        return None
    return (
        f"the logits have a standard deviation of {math.sqrt(variance):.3g}, so rounding may limit "
        f"the relative accuracy of the risk of {loss!r} to about {error:.0e}"
    )


def _inconsistency(loss: Loss, compiled: CompiledLoss) -> str | None:
    """A warning if a user's f′ is not the derivative of their f."""
    if type(loss).__module__.startswith("highline."):
        return None
    scale, step, misses = math.sqrt(compiled.b22) or 1.0, 1e-6, 0
    for x, target, noise in (np.random.default_rng(0).standard_normal((16, 3)) * scale).tolist():
        below, at, above = (
            Sample(y, target, y - target, noise, 0.5)
            for y in (x - step * scale, x, x + step * scale)
        )
        try:
            difference = (loss.value(above) - loss.value(below)) / (2 * step * scale)
            rounding = 1e-8 * abs(loss.value(at)) / scale
            misses += not math.isclose(
                difference, loss.derivative(at), rel_tol=1e-3, abs_tol=rounding
            )
        except (ArithmeticError, ValueError):
            return None
    if misses < 3:  # A point or two may straddle a kink.
        return None
    return f"the derivative of {loss!r} does not match a finite difference of its value"
