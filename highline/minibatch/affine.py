"""An optimiser's steps on least squares as matrices, acting on z = (state − equilibrium, 1).

The matrices come from the real steps: NumPy runs them on every column of the identity at once.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import TypeAlias

import numpy as np

from highline.base.arrays import Floats, Integers
from highline.minibatch.batches import Batches, batch, period
from highline.minibatch.implicit import Implicit
from highline.minibatch.loop import Run, new_run
from highline.minibatch.objectives import LeastSquares
from highline.minibatch.optimisers import Balanced, Optimiser

# One random draw's equally likely maps. Calling it yields them, in stacks of a bounded size.
Draw: TypeAlias = Callable[[], Iterator[Floats]]

STACK = 256


class AffineSteps:
    """The maps of one method on one problem.

    Attributes:
        carried: The entries of z that pass from one random draw to the next. x comes first and the
            constant last. The others are overwritten when an epoch opens.
        start: Those entries of the first z.
    """

    def __init__(
        self,
        objective: LeastSquares,
        minimiser: Floats,
        method: Optimiser,
        batches: Batches,
        order: str,
        x0: Floats,
    ) -> None:
        self._objective, self._method = objective, method
        self._batches, self._order = batches, order
        self._tuning = method._tuning(len(x0))
        if isinstance(method, Balanced):
            # The table at rest cancels every batch's gradient. Dropping both keeps that exact.
            rest = method._filled(objective, batches, minimiser)
            self._minimiser = None
        else:
            rest = method._start(objective, batches, minimiser)
            self._minimiser = minimiser
        self._shape = rest.shape
        self._identity = np.eye(rest.size + 1)
        self._opening = self._matrix(type(method)._open_epoch)
        read = self._opening.any(axis=0) | (order == "replacement")
        self.carried = np.flatnonzero(read)
        self.start = np.append(method._start(objective, batches, x0) - rest, 1)[self.carried]

    def gradient(self, x: Floats, rows: Integers) -> Floats:
        """What the steps call. Each column of `x` is a deviation from the minimiser."""
        features, ridge = self._objective.features[rows], self._objective.ridge
        gradient = features.T @ (features @ x) / len(rows) + ridge * x
        if self._minimiser is not None:
            gradient[:, -1] += self._objective.gradient(self._minimiser, rows)
        return gradient

    def draws(self, periods_done: float) -> list[Draw]:
        """The independent draws of a period, in order. Under replacement, one for each step."""
        number = self._batches.number
        first = periods_done * period(self._order) * number + 1
        if self._order == "replacement":
            steps = (functools.partial(self._any_batch, first + k) for k in range(number))
            return [lambda: iter([self._opening[None]]), *steps]
        return [
            functools.partial(self._cycle if self._order == "cyclic" else self._shuffles, first)
        ]

    def _any_batch(self, count: float) -> Iterator[Floats]:
        remaining = iter(range(self._batches.number))
        while some := list(itertools.islice(remaining, STACK)):
            yield np.array([self._step(i, count) for i in some])

    def _cycle(self, first: float) -> Iterator[Floats]:
        product = self._opening[:, self.carried]
        for i in range(self._batches.number):
            product = self._step(i, first + i) @ product
        yield product[None, self.carried]

    def _shuffles(self, first: float) -> Iterator[Floats]:
        number = self._batches.number
        counts = first + np.arange(period(self._order) * number)
        steps = np.array([[self._step(i, count) for i in range(number)] for count in counts])
        remaining = itertools.permutations(range(number))
        while some := list(itertools.islice(remaining, STACK)):
            orders = np.array(some)
            orders = np.hstack([orders, orders[:, ::-1]])
            products = self._identity[:, self.carried]
            for k, choices in enumerate(steps):
                if k % number == 0:
                    products = self._opening @ products
                products = choices[orders[:, k]] @ products
            yield products[:, self.carried]

    def _step(self, i: int, count: float) -> Floats:
        if isinstance(self._method, Implicit):
            return self._implicit_step(i)
        return self._matrix(lambda run: type(self._method)._visit(run, i, count))

    def _implicit_step(self, i: int) -> Floats:
        """y minimises ‖y − x‖²/2 + h·f_i(y). At a long step, 1 + h·∇²f_i would lose its 1."""
        from scipy.linalg import lstsq

        assert self._minimiser is not None
        objective, (rows, weight) = self._objective, batch(self._batches, i)
        features, h = objective.features[rows], self._method.step * weight
        share, damping = math.sqrt(h / len(rows)), math.sqrt(1 + h * objective.ridge)
        left = np.vstack([share * features, damping * self._identity[:-1, :-1]])
        right = np.vstack([np.zeros((len(rows), len(self._identity))), self._identity[:-1]])
        residuals = features @ self._minimiser - objective.labels[rows]
        right[:, -1] = -np.append(share * residuals, h * objective.ridge * self._minimiser)
        right[len(rows) :] /= damping
        # Pivoted QR keeps the small rows' digits if the large rows come first.
        order = np.argsort(-np.abs(left).max(axis=1), kind="stable")
        solved = lstsq(left[order], right[order], 0.0, check_finite=False, lapack_driver="gelsy")
        return np.vstack([solved[0], self._identity[-1]])

    def _matrix(self, update: Callable[[Run], object]) -> Floats:
        matrix = self._identity.copy()
        state = matrix[:-1].reshape(*self._shape, -1)
        update(new_run(self, self._batches, self._tuning, state))
        return matrix


def outcomes(order: str, number: int) -> int:
    """How many equally likely maps a draw has."""
    if order in ("cyclic", "replacement"):
        return 1 if order == "cyclic" else number
    return math.factorial(number)
