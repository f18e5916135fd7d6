"""The loss's averages when each batch's gradient is multiplied by a factor of its own.

With ψ = factor·f′, the equations of SGD hold with I = E ψ², and with the A and C that Stein's lemma
gives for ψ. Least squares has closed forms. Elsewhere, they come from a fixed set of batches.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from highline.algorithms.updates.base import BatchFactor, factor_among
from highline.base.arrays import Floats
from highline.models.compiled import CompiledLoss
from highline.numerics.half_plane import HalfPlaneTable
from highline.numerics.quadrature import chi_square_rule
from highline.solver.request import Request
from highline.solver.trial_batches import TINY, TrialBatches

# X is seen no nearer to X* or to 0 than this, which keeps clear of rounding. Its part across X* is
# seen as at least the second share of those distances, which bounds the work.
NEAREST, LEAST_ACROSS = 1e-7, 0.02
# A factor with no scale of its own has settled at this share of the signal and of the noise.
SETTLED = 1e-4
# The lattice is finer for a larger batch, whose factor changes more suddenly with the state.
SPACING, LEAST_SPACING = 0.25, 0.1
# Real steps lengthen G by the mean gradient. Below this share, that is left out of trial batches.
LEAST_STRETCH = 0.005


class Query(NamedTuple):
    """The state at which the solver needs the averages. The moments are of X − reference·X*."""

    reference: float
    variance: float
    cross: float
    length: float  # the mean of G, over its limit m·I/B
    # The loss's own averages:
    curvature: float
    mismatch: float
    squared_slope: float


# A, the mismatch and I for ψ, and the mean factor.
Reply: TypeAlias = tuple[float, float, float, float]


def is_tabulated(request: Request) -> bool:
    """Whether there is a factor whose averages have no closed form."""
    if not (update := factor_among(request.training.updates)):
        return False
    setting = request.setting
    is_known = setting.noise_dof == math.inf or setting.batch_size == 1 or update._scale_free
    return not (setting.least_squares and is_known)


def averages_for(request: Request, loss: CompiledLoss) -> Callable[..., Reply] | None:
    """A function of the fields of `Query`, if an update has a factor."""
    if not (update := factor_among(request.training.updates)):
        return None
    source = (Tabulated if is_tabulated(request) else ClosedForms)(update, request, loss)

    def averages(*fields: float) -> Reply:
        # Newton's method may try any state at all.
        query = Query(*fields)
        is_sound = math.isfinite(sum(fields)) and query.length > 0 and query.squared_slope >= 0
        return source.at(query) if is_sound else (math.nan,) * 4

    return averages


class ClosedForms:
    """Least squares. Student-t noise is a normal whose variance is random."""

    def __init__(self, update: BatchFactor, request: Request, loss: CompiledLoss) -> None:
        problem, self._update, self._setting = request.training.problem, update, request.setting
        self._noises: float | Floats = loss.noise_variance
        self._chances = None
        if (dof := problem.noise_dof) and not update._scale_free:
            mixing, self._chances = chi_square_rule(dof)
            heavy = problem.noise_std**2
            self._noises = (self._noises - heavy) + heavy * (1 - 2 / dof) / mixing

    def at(self, query: Query) -> Reply:
        if query.squared_slope == 0:
            return 0.0, 0.0, 0.0, 0.0
        total, mean = self._noises + max(query.variance, TINY), query.length * self._setting.mean
        curvatures, squares, factor = self._update._response(total, mean, self._setting)
        if self._chances is not None:
            curvatures, squares = ((self._chances * each).sum() for each in (curvatures, squares))
        return float(curvatures), 0.0, float(squares), factor


class Tabulated:
    """Any loss and noise, from trial batches.

    A factor may jump, and so its mean over a fixed set of batches is too rough for the solver's
    steps. It is found on a lattice of states, and interpolated.
    """

    def __init__(self, update: BatchFactor, request: Request, loss: CompiledLoss) -> None:
        setting, self._even = request.setting, loss.even
        coarseness = 1.5**-request.sampling.level
        stretch = (setting.batch_size + 1) * setting.spread / setting.mean**2
        self._stretch = stretch if request.step_time and stretch > LEAST_STRETCH else 0.0
        lengths = sorted({1.0, 1 + self._stretch})
        batches = TrialBatches(update, request, loss, len(lengths))
        star, unit = batches.star, min(math.sqrt(loss.b22), 1.0) or 1.0
        settled = SETTLED * update._scale_free * min(unit, math.sqrt(loss.noise_variance) or unit)
        self._star, self._nearest = star, max(settled * coarseness, NEAREST * unit)
        # The averages are smooth about X = 0, unless the loss has a saddle there.
        self._near_origin = NEAREST * unit if loss.even or loss.rests_at_origin else unit
        # The table is of X − X*, which keeps its digits as X nears X*.
        foci = (0.0, -star, -2 * star) if loss.even else (0.0, -star)
        spacing = max(SPACING / setting.batch_size**0.125, LEAST_SPACING)
        self._table = HalfPlaneTable(
            lambda x, y: np.concatenate([batches.at(star + x, y, length) for length in lengths]),
            coarseness * spacing,
            foci if star else (),
        )

    def at(self, query: Query) -> Reply:
        star = self._star
        along = query.cross / star if star else 0.0
        across = math.sqrt(max(query.variance - along * along, 0.0))
        found = self._table.at(*self._place(along + (query.reference - 1) * star, across))
        if self._stretch:
            plain, longer = found.reshape(2, -1)
            found = plain + (longer - plain) * min((query.length - 1) / self._stretch, 4.0)
        scale, factor, steepness = np.exp(found[:3]).tolist()
        extra_pull, extra_curvature = found[3:] * (math.sqrt(query.squared_slope), steepness)
        mismatch = query.mismatch
        if star and (query.reference or query.cross or not self._even):
            mismatch += (extra_pull - extra_curvature * along) / star
        curvature = query.curvature + extra_curvature
        return scale * curvature, scale * mismatch, scale * scale * query.squared_slope, factor

    def _place(self, along: float, across: float) -> tuple[float, float]:
        """Where X − X* is seen, along X* and across it."""
        distance = math.hypot(along, across)
        widened = math.hypot(distance, self._nearest)
        if not self._star:
            return 0.0, widened
        along, across = (x / distance * widened for x in (along, across)) if distance else (0, 0)
        size = math.hypot(self._star + along, across, self._near_origin)
        nearer = 1 / math.hypot(1 / widened, 1 / size)
        return along, math.hypot(across, LEAST_ACROSS * nearer, 1e-10 * self._star)
