"""The protocol that every loss follows."""

from typing import Any, ClassVar, NamedTuple

from highline.base.frozen import Frozen


class Sample(NamedTuple):
    """What a loss can read about one sample. Read the fields by name: more may be added.

    Attributes:
        x: The model's output ⟨a, X⟩.
        x_star: The target's output ⟨a, X*⟩.
        residual: x − x*, without the cancellation. A loss that reads neither `x` nor `x_star`
            is cheaper to average, and stays accurate all the way into the optimum.
        noise: The label noise ε ~ N(0, ω²).
        uniform: A number uniform on (0, 1), to draw a random label with. A loss that reads it
            must define `averages`.
    """

    x: float
    x_star: float
    residual: float
    noise: float
    uniform: float


class Moments(NamedTuple):
    """The Gaussian law of (x, x*, ε), for `Loss.averages`. Read the fields by name.

    Attributes:
        b11: E x².
        b12: E x·x*.
        b22: E x*².
        residual_variance: E (x − x*)², without the cancellation.
        residual_cross: E (x − x*)·x*, without the cancellation.
        noise_variance: ω².
    """

    b11: float
    b12: float
    b22: float
    residual_variance: float
    residual_cross: float
    noise_variance: float


class Loss(Frozen, protocol=True):
    """The base class of losses f(x; x*, ε). A subclass runs compiled, in both engines.

    1. Declare settings as annotated fields, as in a dataclass. Methods read them from `self`.
    2. Define `value` and `derivative`. The library then does the Gaussian averages.
    3. For speed, define `averages` too if they have a closed form.

    numba compiles these three, with the methods and plain functions that they call. They may use
    `math`, and NumPy's functions of numbers.
    """

    # The width of f's features in x, if it has one. Far larger moments then cost digits.
    _unit: ClassVar[float | None] = None
    # The gap that it makes in the mean risk, for each unit of a single run's relative variance.
    _roughness: ClassVar[float] = 30.0
    _is_convex: ClassVar[bool] = False  # as far as is known

    def value(self, sample: Sample) -> float:
        """Return f."""
        raise NotImplementedError

    def derivative(self, sample: Sample) -> float:
        """Return f′ = ∂f/∂x."""
        raise NotImplementedError

    def averages(self, moments: Moments) -> tuple[float, float, float, float]:
        """Return R = E f, A = E ∂²f/∂x², C = −E ∂²f/∂x∂x* and I = E f′²."""
        raise NotImplementedError

    def minimum(self, moments: Moments) -> float | None:
        """Return the least risk over X, given the moments at X = X*.

        The default, `None`, has the library descend from X*. Define this if the risk has a deeper
        valley elsewhere, or only approaches its least value as X grows.
        """
        return None

    def _has_closed_form(self) -> bool:
        return type(self).averages is not Loss.averages

    def _kurtosis(self, squared_slope: Any) -> Any:
        """A bound on E f′⁴/I², given I = E f′²."""
        return 100.0

    def _caution(self, start: Moments, dimension: int | None) -> str | None:
        """A warning about starting from `start`, if there is one."""
        return None
