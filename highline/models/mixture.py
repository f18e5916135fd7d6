"""Classes whose samples are Gaussian, each about a mean of its own."""

from functools import partial
from typing import Annotated, Any

import numpy as np

from highline.base import checks
from highline.base.arrays import Floats
from highline.base.frozen import Frozen


class Mixture(Frozen):
    """A sample of class c is a ~ N(F·e_c, K), where the q columns of F stand in the place of X*.

    On `Isotropic()`, those columns are orthonormal, so e_c is simply the mean in their basis.

    Args:
        means: The e_c, with one row for each class. A list of numbers means q = 1.
        labels: Each class's label: 0 or 1 for `Logistic`, from 0 up for `CrossEntropy`, and any
            number for `LeastSquares`. Classes may share one.
        weights: The relative chance of each class. They are equal by default.
    """

    means: Annotated[Any, partial(checks.array, ndim=(1, 2))]
    labels: Annotated[Any, checks.array]
    weights: Any = None

    _shows_defaults = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(means=self.means.reshape(len(self.means), -1))
        checks.number("the largest entry of means", np.abs(self.means).max(), at_most=1e30)
        if self.weights is not None:
            self._set(weights=checks.array("weights", self.weights, at_least=0))
            checks.number("the sum of the weights", sum(self.weights.tolist()), above=0)
        for name in "labels", "weights":
            if (given := getattr(self, name)) is not None and len(given) != len(self.means):
                raise ValueError(
                    f"{name} must have {len(self.means)} entries, one for each row of means, but "
                    f"has {len(given)}"
                )

    @property
    def _chances(self) -> Floats:
        weights = np.ones(len(self.means)) if self.weights is None else self.weights
        return np.asarray(weights / weights.sum())

    def _require_classes(self, count: int, loss: object) -> None:
        if len(others := np.setdiff1d(self.labels, np.arange(count))):
            raise ValueError(
                f"the labels of a mixture must be whole numbers from 0 to {count - 1} for "
                f"{loss!r}, but one is {others[0]:g}"
            )

    def _is_unchanged_by(self, order: Any, signs: Floats) -> bool:
        """Whether this signed permutation of F's columns only exchanges classes that are alike."""
        before, after = (
            sorted(np.c_[means, self.labels, self._chances].tolist())
            for means in (self.means, self.means[:, order] * signs)
        )
        return bool(before == after)
