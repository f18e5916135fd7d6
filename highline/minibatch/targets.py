"""What a sampler can sample, where its batches come from, and when its law cannot be normalised."""

from collections.abc import Callable
from dataclasses import KW_ONLY
from functools import partial
from typing import Annotated, TypeAlias

import numpy as np

from highline.base import checks
from highline.base.arrays import Floats, Integers
from highline.base.frozen import Frozen
from highline.jit.decorators import kernel
from highline.minibatch.batches import Batches, cut
from highline.minibatch.objectives import (
    LARGEST_SOLVED,
    FiniteSum,
    LeastSquares,
    LinearModel,
    Logistic,
    point,
)


class GaussianStream(Frozen):
    """Least squares on fresh rows, for sampling: a ~ N(0, K) and y = ⟨a, x*⟩ + ωZ.

    The exact law of `MHBT` and `RSGLD` on it is Student's, proportional to (1 + 2cR/m)^(−m/2),
    where R is the risk and m the batch size.

    Attributes:
        covariance: K, positive definite, or its diagonal.
        x_star: x*.
        noise_std: ω.
    """

    covariance: Annotated[Floats, partial(checks.array, ndim=(1, 2), bytes_each=32)]
    x_star: Floats
    _: KW_ONLY
    noise_std: checks.NonNegative = 0.0

    _namespace = "minibatch."

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(x_star=point("x_star", self.x_star, len(self.covariance)))
        self._root()

    @property
    def dimension(self) -> int:
        """The length of x*."""
        return len(self.x_star)

    def _root(self) -> Floats:
        """The U of K = UᵀU, or its diagonal."""
        matrix = self.covariance
        if matrix.ndim == 1:
            if (matrix > 0).all():
                return np.sqrt(matrix)
        elif matrix.shape != matrix.T.shape or abs(matrix - matrix.T).max() > 1e-10 * matrix.max():
            raise ValueError(f"covariance must be symmetric, but this {matrix.shape} array is not")
        else:
            try:
                return np.asarray(np.linalg.cholesky(matrix, upper=True))
            except np.linalg.LinAlgError:
                pass
        raise ValueError(
            "covariance must be positive definite, but has an eigenvalue at or below 0; along a "
            "direction without variance the law would be improper"
        )


Target: TypeAlias = FiniteSum | GaussianStream


def batch_source(
    target: Target, size: int, rng: np.random.Generator
) -> Callable[[int], tuple[FiniteSum, Batches]]:
    """A way to draw so many independent batches: fresh rows of a stream, or uniform subsets."""
    if isinstance(target, GaussianStream):
        root = target._root()

        def fresh_rows(count: int) -> tuple[FiniteSum, Batches]:
            normals = rng.standard_normal((count * size, target.dimension + 1))
            features = normals[:, 1:] * root if root.ndim == 1 else normals[:, 1:] @ root
            labels = (features * target.x_star).sum(axis=1) + target.noise_std * normals[:, 0]
            return LeastSquares(features, labels), cut(count * size, size)

        return fresh_rows

    deck = np.arange(target.size)

    def subsets(count: int) -> tuple[FiniteSum, Batches]:
        hands = np.empty((count, size), np.int64)
        _deal(deck, rng.random((count, size)), hands)
        return target, Batches(hands.ravel(), size, count)

    return subsets


@kernel
def _deal(deck: Integers, uniforms: Floats, hands: Integers) -> None:
    """The first swaps of a Fisher–Yates shuffle give a uniform subset from any deck."""
    for hand in range(len(hands)):
        for k in range(hands.shape[1]):
            pick = k + int(uniforms[hand, k] * (len(deck) - k))
            deck[k], deck[pick] = deck[pick], deck[k]
            hands[hand, k] = deck[k]


def require_proper(target: Target, batch_size: int | None) -> None:
    """Refuse a law that is known to have infinite mass.

    The law mixes one term for each batch, so a single batch whose likelihood does not fall along
    some ray is enough. `batch_size` is `None` for a sampler that aims at the whole data's law.
    """
    if isinstance(target, GaussianStream):
        if batch_size is not None and batch_size <= target.dimension:
            raise ValueError(
                f"the target is improper: on a stream, batch_size must exceed the dimension, "
                f"{target.dimension}, but got {batch_size}"
            )
    elif isinstance(target, LinearModel) and (
        cause := _flat_ray(target, batch_size or target.size)
    ):
        raise ValueError(f"the target is improper: {cause}; give it a ridge above 0")


def _flat_ray(target: LinearModel, size: int) -> str | None:
    if target.ridge > 0:
        return None
    if size < target.dimension:
        return f"{size} rows cannot fix {target.dimension} coordinates"
    if target.minimiser is None and target.dimension <= LARGEST_SOLVED:
        return "its columns are dependent or its classes separable, or nearly so"
    zeros = (target.features == 0).sum(axis=0)
    if zeros.max() >= size:
        return f"a batch of {size} rows can hold only zeros in column {zeros.argmax()}"
    if isinstance(target, Logistic):
        ray = target.minimiser
        if ray is None or not ray.any():
            ray = np.eye(1, target.dimension)[0]
        margins = (2 * target.labels - 1) * (target.features @ ray)
        if (right := max((margins >= 0).sum(), (margins <= 0).sum())) >= size:
            return f"one direction separates {right} rows, so a batch of {size} can be separable"
    return None
