"""The protocol that every update follows.

A step starts with the batch's mean gradient as its direction. Each update of the rule transforms
that direction in turn, and then X ← X − (γ/d)·direction. So plain SGD is the rule with no updates.

The simulator runs an update's `_step` on the real coordinates, and the solver runs its `_matrices`
on their coefficients. A `Linear` update is written once, and both follow from that.
"""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np

from highline.algorithms.rules.base import Rule, Wrapper
from highline.base.arrays import Floats
from highline.jit.members import members_of
from highline.models.batches import Batch
from highline.numerics.sampling import Sampling

# The places in a step, in their order. The order in which wrappers are nested does not matter.
ON_BATCH, ON_GRADIENT, ON_MOMENTUM, ON_DIRECTION, ON_AVERAGE = range(5)
# With a coordinate-wise update, `Coefficients.slopes` has two more rows. The first is what X′ gains
# apart from the direction, and the second is the vector whose squares the update sees.
BYPASS, SQUARED = -2, -1
# The relative gap to real runs that is left by equations which were checked, but not proved.
CHECKED_ERROR = 0.03


class Instant(NamedTuple):
    """What an update knows of the present step. Every field is a float."""

    t: float
    h: float  # the time that one step takes: 1/d, or 0 in the limit of large d
    rate: float  # γ
    batch_size: float
    squared_slope: float  # I/B. A run computes it only for an update that names it.
    momentum: float = math.nan  # as in `Update._momentum`


class Coordinates(NamedTuple):
    """One run, as `_step` sees it. Each array has one column a coordinate."""

    # X − X*, and then each update's vectors and buffers. Every position is stored less X*.
    vectors: Floats
    direction: Floats
    query: Floats  # Y − X*, where Y is the point at which the gradient was taken
    star: Floats  # X*
    values: Floats  # the diagonal of K


class Entry(NamedTuple):
    """One coordinate of a run, as a `Linear` update sees it."""

    direction: float
    own: float  # of the update's vector, if it keeps one. A position is less X*.
    error: float  # X − X*
    query: float  # Y − X*
    star: float  # X*


class Coefficients(NamedTuple):
    """One step as a linear map. Each row has a column for each vector, and then the gradient's.

    So `slopes` is the matrix (M, −b) of the step z ← z + h·(Mz − b·g), where z stacks the vectors.
    """

    slopes: Floats  # one row a vector. The solver sets that of X, to −γ·direction.
    direction: Floats
    query: Floats  # Y


class Gains(NamedTuple):
    """What a coordinate-wise update does to the coordinates of each of the solver's nodes."""

    # E g² for one coordinate, which may be overwritten. With a memory, it has its term in 1/d.
    squares: Floats
    gain: Floats  # multiplies the direction
    noise: Floats  # multiplies the variance of the gradient
    memory: Floats  # the update's own unknowns, if it has any. They start at 0.
    change: Floats  # their slopes


class Response(NamedTuple):
    """The averages of least squares, when ψ = factor·f′ takes the place of f′."""

    curvature: float | Floats  # A, which is also C
    squared_slope: float | Floats  # E ψ²
    factor: float = math.nan  # its mean, if it is reported


class Setting(NamedTuple):
    """The problem and the batch that an update's equations are asked to describe."""

    dimension: int | None
    real_steps: bool  # or else the limit of large d
    batch_size: int
    least_squares: bool
    noise_dof: float  # It is infinite unless there is Student-t noise.
    has_factor: bool  # whether one of the updates is a `BatchFactor`
    mean: float  # m
    largest: float  # eigenvalue
    spread: float  # m₂/d, which is half the variance of ‖a‖²/d. It is found only if needed.
    diagonal: Floats | None  # of K, for a coordinate-wise update if K is dense

    @property
    def is_uneven(self) -> bool:
        """Whether the coordinates are those of a dense K whose diagonal is not constant."""
        return self.diagonal is not None and self.diagonal.min() < (1 - 1e-6) * self.diagonal.max()


class Course(NamedTuple):
    """A solved curve, at times that resolve it. The first is 0."""

    times: Floats
    rates: Floats  # γ
    squared_slopes: Floats  # I/B for least squares, and 2R/B, which is near enough, for the rest
    excess_shares: Floats  # the excess risk over the risk
    largest_share: float  # of one coordinate in the first risk, if it is known


# A reason why equations may be off, and a bound on the relative gap that it makes along a course.
Gaps: TypeAlias = Iterator[tuple[str, Floats | float]]


class Vector(NamedTuple):
    """A vector that an update keeps beside X, and that is linear in the past gradients."""

    position: bool = False  # It starts at X₀, not at 0, and results report it in place of X.
    query_share: float = 0.0  # its weight in Y, where X has the rest


class Stack(NamedTuple):
    """The vectors z of a run, with X first. Each array has one entry a vector, and is shared."""

    start: Floats  # e, so that z starts at e·X₀
    query: Floats  # q, so that the gradient is taken at Y = qᵀz
    reported: int  # the vector that results describe
    first: tuple[int, ...]  # each update's `own`


class Update:
    """A transformation of a step's direction. The engines compile `_step` and `_matrices`.

    Both can read the update's numbers from `self`. `own` is the index of its first vector. Which of
    the engines' shortcuts remain exact follows from the methods that it defines.
    """

    _place: ClassVar[int] = ON_DIRECTION
    # Further vectors, which start at 0. Only the simulator has them.
    _buffers: ClassVar[int] = 0

    @property
    def _owner(self) -> object:
        """The object whose settings it reads, and by whose class messages name it."""
        return self

    @property
    def _momentum(self) -> Any:
        """What the timetable is to show it as `now.momentum`: a number, or an `InSteps`."""
        return None

    @property
    def _breaks(self) -> tuple[float, ...]:
        """The times at which its matrices jump."""
        return ()

    @property
    def _is_rough(self) -> bool:
        """Whether its matrices may jump at any step, so that none can be skipped."""
        return False

    def _within(self, setting: Setting) -> "Update":
        """This update as the solver needs it. With no equations for it, raise `ValueError`."""
        return self

    @property
    def _is_sampled(self) -> bool:
        """Whether `_within` finds constants by sampling."""
        return False

    def _resampled(self, setting: Setting, sampling: Sampling) -> "Update":
        """The same, with any such constants from these samples."""
        return self

    def _vectors(self) -> tuple[Vector, ...]:
        return ()

    def _step(self, now: Instant, run: Coordinates, own: int) -> None:
        """Transform `run.direction`, and advance this update's vectors and buffers."""
        raise NotImplementedError

    def _matrices(self, now: Instant, rows: Coefficients, own: int) -> None:
        """Transform `rows.direction`, and set the slopes of this update's vectors."""
        raise NotImplementedError

    def _gains(self, now: Instant, modes: Gains, own: int) -> None:
        """Fill `modes`. Only a coordinate-wise update defines this."""
        raise NotImplementedError

    def _reach(self, elapsed: float, rtol: float) -> float:
        """A guess at 1/λ for the slowest mode that moves, if plain SGD's would be `elapsed`."""
        return elapsed

    def _rates(self) -> dict[str, float]:
        """By name, the rates per unit of t at which its vectors forget. None may pass d."""
        return {}

    def _gaps(self, setting: Setting, course: Course) -> Gaps:
        """How far its equations may be from real runs. A linear update adds nothing."""
        yield from ()

    def _names_in(self, method: str) -> set[str]:
        """Every name that the method mentions, directly or not, or none if it is not defined."""
        if (key := (type(self), method)) not in _names:
            code = getattr(type(self), method, None)
            is_own = code is not getattr(Update, method, None)
            _names[key] = {method, *members_of(self, [code]).words} if code and is_own else set()
        return _names[key]

    def _has_equations(self) -> bool:
        return self._isotropic or bool(self._names_in("_gains"))

    @functools.cached_property
    def _isotropic(self) -> bool:
        """Whether it treats all directions alike, so that eigenspaces fold."""
        is_solved = self._names_in("_matrices") or self._names_in("_factor")
        return bool(is_solved) and not self._names_in("_gains")

    @functools.cached_property
    def _homogeneous(self) -> bool:
        """Whether it is linear in X − X*, so a null space stays put and a decay factors out."""
        return self._isotropic and "star" not in self._names_in("_step")

    @functools.cached_property
    def _oscillates(self) -> bool:
        """Whether a vector of its own acts back on the gradient, which takes many nodes."""
        return self._isotropic and any(v.query_share or not v.position for v in self._vectors())

    @functools.cached_property
    def _dephases(self) -> bool:
        """Whether a momentum's friction fades, so only a sum over the spectrum stays smooth."""
        if not ("t" in self._names_in("_matrices") and self._oscillates):
            return False
        slopes = step_matrix([self], Instant(math.inf, 0.0, 1.0, 1.0, 1.0))
        return any(not (v.position or slopes[a, a]) for a, v in enumerate(self._vectors(), 1))

    @property
    def _analytic(self) -> bool:
        """Whether its modes decay for complex λ too, so that a contour can serve it."""
        return self._isotropic and not self._oscillates

    @property
    def _has_memory(self) -> bool:
        """Whether `_gains` has an unknown of its own at each node."""
        return "change" in self._names_in("_gains")

    @property
    def _idealised(self) -> bool:
        """Whether its step uses averages over Gaussian samples, so that it cannot run on rows."""
        return "squared_slope" in self._names_in("_step")

    @property
    def _model_error(self) -> float:
        """The relative gap to real runs that its equations leave, unless it is linear."""
        return CHECKED_ERROR if self._names_in("_gains") or self._names_in("_factor") else 0.0


_names: dict[tuple[type, str], set[str]] = {}


class Linear(Update):
    """A linear update that keeps at most one vector. Its matrices are its step on unit vectors."""

    def _weights(self, now: Instant) -> Any:
        """What `_transform` needs that is the same for every coordinate."""
        return 0.0

    def _transform(self, now: Instant, weights: Any, at: Entry) -> tuple[float, float]:
        """The new direction, and the slope of its own vector, which moves by h times that."""
        raise NotImplementedError

    @functools.cached_property
    def _homogeneous(self) -> bool:
        return "star" not in self._names_in("_transform")

    @property
    def _keeps_vector(self) -> bool:
        return bool(self._vectors())

    def _step(self, now: Instant, run: Coordinates, own: int) -> None:
        error, kept = run.vectors[0], run.vectors[own if self._keeps_vector else 0]
        weights = self._weights(now)
        for j in range(len(error)):
            at = Entry(run.direction[j], kept[j], error[j], run.query[j], run.star[j])
            run.direction[j], slope = self._transform(now, weights, at)
            if self._keeps_vector:
                kept[j] += now.h * slope

    def _matrices(self, now: Instant, rows: Coefficients, own: int) -> None:
        weights = self._weights(now)
        for c in range(len(rows.direction)):
            at = Entry(rows.direction[c], 1.0 * (c == own), 1.0 * (c == 0), rows.query[c], 0.0)
            rows.direction[c], slope = self._transform(now, weights, at)
            if self._keeps_vector:
                rows.slopes[own, c] = slope


class BatchFactor(Update):
    """An update that multiplies the gradient by a number which depends on the batch.

    The equations of SGD then hold for ψ = factor·f′. The simulator runs `_factor`. The solver has
    `_response` for least squares, and elsewhere averages `_factor` over batches.
    """

    _place = ON_BATCH
    # Results report γ times the factor as the learning rate.
    _is_rate: ClassVar[bool] = False
    # On least squares, the factor does not depend on the residuals, nor on the law of the noise.
    _scale_free: ClassVar[bool] = False

    def _factor(self, batch: Batch) -> float:
        raise NotImplementedError

    def _response(self, variance: float | Floats, mean: float, setting: Setting) -> Response:
        """For Gaussian slopes with this variance, where G is `mean` times Σf′²/B²."""
        raise NotImplementedError

    @property
    def _reads_loss(self) -> bool:
        """Whether `_factor` reads more of the batch than its G."""
        return not self._names_in("_factor").isdisjoint(set(Batch._fields) - {"squared_gradient"})

    def _gaps(self, setting: Setting, course: Course) -> Gaps:
        if share := setting.spread / setting.mean**2:
            varying, directions = math.sqrt(2 * share), 1 / share
            yield f"they need samples of one length, but ‖a‖² varies by {varying:.0%}", 4 * share
            yield (
                f"they need a batch far smaller than (Tr K)²/Tr K² = {directions:.3g}",
                0.5 * setting.batch_size * share,
            )


class UpdateWrapper(Wrapper, Update):
    """A rule that adds itself to the updates of the rule that it wraps."""

    _shows_defaults = False

    def __post_init__(self) -> None:
        super().__post_init__()
        for update in self.rule._updates():
            if update._place == self._place in (ON_BATCH, ON_AVERAGE):
                what = "average" if self._vectors() else "factor from its batch"
                raise ValueError(
                    f"{type(self).__name__} together with {type(update).__name__} has no meaning, "
                    f"since a step has one {what}; keep one of the two"
                )

    def _updates(self) -> tuple[Update, ...]:
        return (*super()._updates(), self)


def updates_of(rule: Rule) -> list[Update]:
    """The rule's updates, in the order in which they act."""
    return sorted(rule._updates(), key=lambda update: update._place)


def without_equations(updates: Sequence[Update]) -> str | None:
    """The update, or the pair of them, for which no equations are known."""
    for update in updates:
        name = type(update._owner).__name__
        if not update._has_equations():
            return name
        # The equations of a coordinate-wise update must see the gradient as earlier ones leave it.
        admitted = ON_MOMENTUM if "SQUARED" in update._names_in("_matrices") else ON_BATCH
        for other in updates:
            if not update._isotropic and other is not update and other._place >= admitted:
                return f"{type(other._owner).__name__} together with a rate for each coordinate"
    return None


def stack_of(updates: Sequence[Update], with_buffers: bool = False) -> Stack:
    groups = (u._vectors() + (Vector(),) * u._buffers * with_buffers for u in updates)
    return stack_of_groups(tuple(groups))


@functools.lru_cache(maxsize=256)
def stack_of_groups(groups: tuple[tuple[Vector, ...], ...]) -> Stack:
    """X, and then each group of vectors."""
    vectors = Vector(True, 1.0), *itertools.chain(*groups)
    start, query = np.array(vectors, float).T.copy()
    query[0] -= query[1:].sum()
    first = tuple(itertools.accumulate(map(len, groups), initial=1))[:-1]
    return Stack(start, query, int(np.flatnonzero(start)[-1]), first)


def coefficients_for(stack: Stack, with_gains: bool = False) -> Coefficients:
    """Before any update has acted, the direction is the gradient."""
    k = len(stack.query)
    rows = np.zeros((2 + k + 2 * with_gains, k + 1))
    rows[0, k], rows[1, :k] = 1.0, stack.query
    return Coefficients(rows[2:], rows[0], rows[1])


def step_matrix(updates: Sequence[Update], now: Instant) -> Floats:
    """(M, −b) for updates that are linear, without compiling them."""
    stack = stack_of(updates)
    rows = coefficients_for(stack)
    for update, own in zip(updates, stack.first, strict=True):
        if update._names_in("_matrices"):
            update._matrices(now, rows, own)
    rows.slopes[0] = -now.rate * rows.direction
    return rows.slopes


def factor_among(updates: Sequence[Update]) -> BatchFactor | None:
    """There is at most one, and it comes first."""
    return updates[0] if updates and isinstance(updates[0], BatchFactor) else None
