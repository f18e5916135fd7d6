"""Finite sums: F(x) is the mean of one loss for each row of a data set."""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY
from typing import Annotated, Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from highline.base import checks, limits
from highline.base.arrays import Floats, Integers
from highline.base.frozen import Frozen
from highline.jit.decorators import jit

# Above this dimension, finding the minimiser could cost more than the run that it measures.
LARGEST_SOLVED = 2000
NEWTON_STEPS = 100
# A Hessian counts as singular when its reciprocal condition number falls below this.
SINGULAR = 1e-12
# The Hessian is summed in pieces of this many products, so that Ctrl-C is heard.
PIECE = 2e9


class Objective(Frozen):
    """A finite sum given by your own functions.

    Attributes:
        gradient: `gradient(x, rows)` is the gradient of the mean loss over `rows`, an array of row
            numbers. Only `MHBT` can do with `None`.
        size: The number of rows, n.
        dimension: The length of x.
        loss: `loss(x, rows)` is that mean loss. For sampling it is minus the mean log-likelihood,
            and `inf` marks a point outside the support.
        minimiser: If given, results report the squared distance to it.
    """

    gradient: Callable[[Floats, Integers], ArrayLike] | None
    _: KW_ONLY
    size: checks.Count
    dimension: checks.Count
    loss: checks.Function | None = None
    minimiser: Floats | None = None

    _namespace = "minibatch."

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.gradient is not None or self.loss is None:
            checks.function("gradient", self.gradient)
        if self.minimiser is not None:
            self._set(minimiser=point("minimiser", self.minimiser, self.dimension))


@jit
def row_loss(logistic: bool, score: Any, label: Any) -> Any:
    """Of one row in compiled code, or of arrays of them in Python. So is `row_slope`."""
    return np.logaddexp(0.0, (1 - 2 * label) * score) if logistic else (score - label) ** 2 / 2


@jit
def row_slope(logistic: bool, score: Any, label: Any) -> Any:
    sign = 1 - 2 * label
    return sign / (1 + np.exp(-sign * score)) if logistic else score - label


class LinearModel(Frozen):
    """A finite sum whose loss on a row depends on x through the score ⟨features[row], x⟩."""

    features: Annotated[Floats, functools.partial(checks.array, ndim=(2,))]
    labels: checks.Vector
    _: KW_ONLY
    ridge: checks.NonNegative = 0.0

    _namespace = "minibatch."
    _is_logistic: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if (type(self).gradient, type(self).loss) != (LinearModel.gradient, LinearModel.loss):
            raise TypeError(
                f"compiled code would ignore the gradient and loss of {type(self).__name__}; "
                "give your own functions to Objective"
            )
        if len(self.labels) != self.size:
            raise ValueError(
                f"labels must have one entry for each of the {self.size} rows of features, but "
                f"has {len(self.labels)}"
            )

    @property
    def size(self) -> int:
        """The number of rows, n."""
        return len(self.features)

    @property
    def dimension(self) -> int:
        """The number of columns, d."""
        return int(self.features.shape[1])

    def gradient(self, x: Floats, rows: Integers | slice = slice(None)) -> Floats:
        """The gradient of the mean loss over `rows`."""
        features = self.features[rows]
        with np.errstate(over="ignore"):
            slopes = row_slope(self._is_logistic, features @ x, self.labels[rows])
        return np.asarray(slopes @ features / len(features) + self.ridge * np.asarray(x))

    def loss(self, x: Floats, rows: Integers | slice = slice(None)) -> float:
        """The mean loss over `rows`."""
        losses = row_loss(self._is_logistic, self.features[rows] @ x, self.labels[rows])
        return float(losses.mean() + self.ridge * np.dot(x, x) / 2)

    @functools.cached_property
    def minimiser(self) -> Floats | None:
        """The minimiser, by Newton's method; `None` if it is not unique and finite, or d > 2000."""
        if self.dimension > LARGEST_SOLVED or (self.dimension > self.size and not self.ridge):
            return None
        x, previous = np.zeros(self.dimension), np.inf
        for _ in range(NEWTON_STEPS):
            with np.errstate(all="ignore"):
                step = _solve_definite(self._hessian(x), self.gradient(x))
            if step is None or self._separated_by(x):
                return None
            change = np.abs(self.features @ step).max()
            scale = max(np.abs(self.features @ x).max(), np.abs(self.labels).max())
            # Near the minimiser the steps shrink fast, until only rounding is left of them.
            if change <= 1e-15 * scale or previous / 2 <= change <= 1e-8 * scale:
                x = x - step
                x.flags.writeable = False
                return x
            ceiling = self.loss(x) * (1 + 1e-12)
            while change > 1e-8 * scale and self.loss(x - step) > ceiling:
                step, change = step / 2, change / 2
            x, previous = x - step, change
        return None

    def _hessian(self, x: Floats) -> Floats:
        hessian = self.ridge * np.eye(self.dimension)
        for piece in np.array_split(self.features, 1 + int(self.size * len(x) ** 2 / PIECE)):
            weighted = piece * np.sqrt(self._curvatures(piece @ x))[:, None]
            hessian += weighted.T @ weighted / self.size
        return hessian

    def _separated_by(self, x: Floats) -> bool:
        """Whether x shows that the loss falls for ever along some ray."""
        return False

    def _curvatures(self, scores: Floats) -> Floats:
        return np.ones_like(scores)


class LeastSquares(LinearModel):
    """A finite sum, in which each row's loss is (⟨a, x⟩ − y)²/2 + ridge·‖x‖²/2.

    Attributes:
        features: The rows a, as an n × d array.
        labels: The n targets y.
        ridge: The weight of the penalty.
    """


class Logistic(LinearModel):
    """A finite sum, in which each row's loss is log(1 + exp⟨a, x⟩) − y⟨a, x⟩ + ridge·‖x‖²/2.

    Attributes:
        features: The rows a, as an n × d array.
        labels: The n classes y, each 0 or 1.
        ridge: The weight of the penalty.
    """

    _is_logistic = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if (others := np.flatnonzero((self.labels != 0) & (self.labels != 1))).size:
            raise ValueError(
                f"labels must each be 0 or 1, but labels[{others[0]}] is {self.labels[others[0]]}"
            )

    def _separated_by(self, x: Floats) -> bool:
        return not self.ridge and bool(((2 * self.labels - 1) * (self.features @ x) > 0).all())

    def _curvatures(self, scores: Floats) -> Floats:
        odds = np.exp(-np.abs(scores))
        return np.asarray(odds / (1 + odds) ** 2)


FiniteSum: TypeAlias = Objective | LinearModel


def finite_sum(value: Any, name: str = "objective") -> FiniteSum:
    """Return `value` if it is an objective."""
    if isinstance(value, LinearModel):
        return value
    example = "LeastSquares(features, labels) or Objective(gradient, size=n, dimension=d)"
    return checks.instance(name, value, Objective, example)


def point(name: str, value: object, dimension: int) -> Floats:
    """Return `value` as a vector of the objective's dimension. `None` is the origin."""
    if value is None:
        limits.require_memory(8 * dimension, f"a point in {dimension} dimensions")
        return np.zeros(dimension)
    vector = np.atleast_1d(checks.array(name, value, ndim=(0, 1)))
    if len(vector) != dimension:
        raise ValueError(
            f"{name} must have the objective's dimension, {dimension}, but has length {len(vector)}"
        )
    return vector


def _solve_definite(matrix: Floats, vector: Floats) -> Floats | None:
    """Solve a positive definite system, or return `None` if it is numerically singular."""
    from scipy.linalg import cho_solve, lapack

    # Scaled to a unit diagonal, so that the units of a column do not decide the verdict.
    scale = np.sqrt(np.diag(matrix))
    scaled = matrix / scale / scale[:, None]
    if not (np.isfinite(scaled).all() and np.isfinite(vector).all()):
        return None
    factor, failed = lapack.dpotrf(scaled)
    if failed or lapack.dpocon(factor, np.abs(scaled).sum(axis=0).max())[0] < SINGULAR:
        return None
    solution: Floats = cho_solve((factor, False), vector / scale) / scale
    return solution
