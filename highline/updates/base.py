"""The protocol that every update follows.

A step starts with the batch's mean gradient as its direction. Each update of the rule transforms
that direction in turn, and then X ← X − (γ/d)·direction. So plain SGD is the rule with no updates.

An update says what it does twice, so that each version checks the other: `_step` acts on the real
coordinates, for the simulator, and `_matrices` acts on coefficients, for the solver.
"""

from typing import ClassVar, NamedTuple

from highline.arrays import Floats
from highline.rules.base import Rule, Wrapper

# The places in a step, in their order. The order in which wrappers are nested does not matter.
ON_GRADIENT, ON_MOMENTUM, ON_DIRECTION, ON_AVERAGE = range(4)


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
    """What a coordinate-wise update does to each eigenvalue's coordinates."""

    values: Floats  # λ
    gain: Floats  # multiplies what the gradient and the other vectors add to X
    noise: Floats  # multiplies the variance of the gradient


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

    def _caution(self, d: int | None, squared_gradient: float) -> str | None:
        """A warning if a condition of the equations fails, given the least G along the curve."""
        return None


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
            if update._place == self._place and self._vectors():
                raise ValueError(
                    f"{name} cannot wrap {self.rule!r}: no equations are known for {name} together "
                    f"with {type(update).__name__}; keep one of the two"
                )

    def _updates(self, batch_size: int) -> tuple[Update, ...]:
        return (*super()._updates(batch_size), self)


def updates_of(rule: Rule, batch_size: int = 1) -> list[Update]:
    """The rule's updates, in the order in which they act."""
    return sorted(rule._updates(batch_size), key=lambda update: update._place)
