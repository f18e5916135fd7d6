"""The protocol that every update follows.

A step starts with the batch's mean gradient as its direction. Each update of the rule transforms
that direction in turn, and then X ← X − (γ/d)·direction. So plain SGD is the rule with no updates.

An update says what it does twice, so that each version checks the other: `_step` acts on the real
coordinates, for the simulator, and `_matrices` acts on coefficients, for the solver.
"""

import math
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple, TypeAlias

from highline.algorithms.rules.base import Rule, Wrapper
from highline.base.arrays import Floats
from highline.models.batches import Batch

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


class Coordinates(NamedTuple):
    """One run, as `_step` sees it. Each array has one column a coordinate."""

    # X − X*, and then each update's vectors and buffers. Every position is stored less X*.
    vectors: Floats
    direction: Floats
    query: Floats  # Y − X*, where Y is the point at which the gradient was taken
    star: Floats  # X*
    values: Floats  # the diagonal of K


class Coefficients(NamedTuple):
    """One step as a linear map. Each row has a column for each vector, and then the gradient's.

    So `slopes` is the matrix (M, −b) of the step z ← z + h·(Mz − b·g), where z stacks the vectors.
    """

    slopes: Floats  # one row a vector. The solver sets that of X, to −γ·direction.
    direction: Floats
    query: Floats  # Y


class Gains(NamedTuple):
    """What a coordinate-wise update does to the coordinates of each of the solver's nodes."""

    squares: Floats  # E g² for one coordinate. Its term in 1/d is there if the update has a memory.
    gain: Floats  # multiplies the direction
    noise: Floats  # multiplies the variance of the gradient
    # The update's own unknowns, if it has any. They start at 0, and it may overwrite a 0.
    memory: Floats
    change: Floats  # their slopes


class Response(NamedTuple):
    """The averages of least squares, when ψ = factor·f′ takes the place of f′."""

    curvature: float | Floats  # A, which is also C
    squared_slope: float | Floats  # E ψ²
    factor: float = math.nan  # its mean, if it is reported


class Setting(NamedTuple):
    """The problem and the batch that an update's equations are asked to describe."""

    dimension: int | None
    batch_size: int
    least_squares: bool
    noise_dof: float  # It is infinite unless there is Student-t noise.
    has_factor: bool  # whether one of the updates is a `BatchFactor`
    mean: float  # m
    largest: float  # eigenvalue
    spread: float  # m₂/d, which is half the variance of ‖a‖²/d. It is found only if needed.
    diagonal: Floats | None  # of K, for a coordinate-wise update if K is dense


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


class Update:
    """A transformation of a step's direction. The engines compile `_step` and `_matrices`.

    Both can read the update's numbers from `self`. `own` is the index of its first vector. The
    class attributes say which of the engines' shortcuts remain exact.
    """

    _place: ClassVar[int] = ON_DIRECTION
    # Further vectors, which start at 0. Only the simulator has them.
    _buffers: ClassVar[int] = 0
    # It treats all directions alike. So eigenspaces fold, and there is a discrete map.
    _isotropic: ClassVar[bool] = True
    # It is linear in X − X*. So the null space of K stays put, and a decay can be factored out.
    _homogeneous: ClassVar[bool] = True
    # Its modes decay for complex λ too. So a contour can stand in for the eigenvalues.
    _analytic: ClassVar[bool] = True
    # Its modes can oscillate, so the quadrature may need many nodes.
    _rings: ClassVar[bool] = False
    # They do so for ever more periods, and only their sum over the spectrum is smooth.
    _dephases: ClassVar[bool] = False
    # Although it is not isotropic, its equations allow updates that come before the momentum.
    _admits_earlier: ClassVar[bool] = False
    # Its step uses averages over Gaussian samples, so it cannot run on real rows.
    _idealised: ClassVar[bool] = False
    # The relative gap to real runs that its equations are known to leave.
    _model_error: ClassVar[float] = 0.0
    # Whether `_gains` has an unknown of its own at each node.
    _has_memory: ClassVar[bool] = False
    # Its gains go as 1/√K_ii at all times. So with a dense K, the equations have a fixed basis.
    _keeps_shape: ClassVar[bool] = True

    def _within(self, setting: Setting) -> "Update":
        """This update as the solver needs it. With no equations for it, raise `ValueError`."""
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

    def _has_equations(self) -> bool:
        own, base = type(self), Update
        return own._matrices is not base._matrices or own._gains is not base._gains

    def _gaps(self, setting: Setting, course: Course) -> Gaps:
        """How far its equations may be from real runs. A linear update adds nothing."""
        yield from ()


class BatchFactor(Update):
    """An update that multiplies the gradient by a number which depends on the batch.

    The equations of SGD then hold for ψ = factor·f′. The simulator runs `_factor`. The solver has
    `_response` for least squares, and elsewhere averages `_factor` over batches.
    """

    _place, _model_error = ON_BATCH, CHECKED_ERROR
    # `_factor` reads more of the batch than its G.
    _reads_loss: ClassVar[bool] = False
    # Results report γ times the factor as the learning rate.
    _is_rate: ClassVar[bool] = False
    # On least squares, the factor does not depend on the residuals, nor on the law of the noise.
    _scale_free: ClassVar[bool] = False

    def _factor(self, batch: Batch) -> float:
        raise NotImplementedError

    def _response(self, variance: float | Floats, mean: float, setting: Setting) -> Response:
        """For Gaussian slopes with this variance, where G is `mean` times Σf′²/B²."""
        raise NotImplementedError

    def _has_equations(self) -> bool:
        return True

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
        name = type(self).__name__
        for update in self.rule._updates(1):
            if not (update._isotropic or (update._admits_earlier and self._place < ON_MOMENTUM)):
                raise ValueError(
                    f"{name} needs a rule with a scalar rate, but {self.rule!r} gives each "
                    "coordinate its own, and no equations are known for the two together"
                )
            if update._place == self._place and (self._vectors() or self._place == ON_BATCH):
                raise ValueError(
                    f"{name} cannot wrap {self.rule!r}: no equations are known for {name} together "
                    f"with {type(update).__name__}; keep one of the two"
                )

    def _updates(self, batch_size: int) -> tuple[Update, ...]:
        return (*super()._updates(batch_size), self)


def updates_of(rule: Rule, batch_size: int = 1) -> list[Update]:
    """The rule's updates, in the order in which they act."""
    return sorted(rule._updates(batch_size), key=lambda update: update._place)


def factor_among(updates: Sequence[Update]) -> BatchFactor | None:
    """There is at most one, and it comes first."""
    return updates[0] if updates and isinstance(updates[0], BatchFactor) else None
