"""A network with one hidden layer."""

import dataclasses
import itertools
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any

import numpy as np

from highline.base import checks
from highline.base.arrays import Floats
from highline.models.base import Loss
from highline.models.least_squares import LeastSquares
from highline.models.logistic import Logistic
from highline.models.mixture import Mixture
from highline.models.outputs.activations import checked_activation, function_of, parity_of
from highline.models.outputs.base import Model, SeveralOutputs, Symmetry, Task
from highline.models.outputs.erf import ErfNetwork
from highline.models.outputs.mixtures import NetworkMixture
from highline.models.outputs.networks import SmoothNetwork
from highline.models.outputs.relu import ReluNetwork

WIDEST = 128


class TwoLayer(SeveralOutputs):
    """The loss of the output Σ v_i·φ(⟨a, X_i⟩), against a teacher network or a mixture's labels.

    A teacher's label is Σ v*_n·φ(⟨a, X*_n⟩) plus the noise. The excess risk is measured from ω²/2,
    or on a mixture from 0, whether or not this network can get there.

    Args:
        width: k, the number of hidden units.
        teacher: v*, with an entry for each unit of the teacher. A mixture needs none.
        activation: φ. It is `"erf"`, for erf(z/√2), `"relu"`, `"tanh"`, `"linear"`, or a smooth
            function, which is fastest if it takes arrays.
        second_layer: The first v: one number for all the units, or one for each.
        second_layer_rate: κ. The learning rate of v is κ times that of X, so 0 keeps v fixed.
        loss: `LeastSquares()`, or on a mixture also `Logistic()`.
        points: How many points, at least, stand for an average that has no closed form.
    """

    width: Annotated[int, partial(checks.integer, at_most=WIDEST)]
    teacher: Any = None
    _: dataclasses.KW_ONLY
    activation: Annotated[Any, checked_activation] = "erf"
    second_layer: Any = 1.0
    second_layer_rate: checks.NonNegative = 0.0
    loss: Loss = LeastSquares()
    points: Annotated[int, partial(checks.integer, at_least=2)] = 4096

    _shows_defaults, _roughness = False, 4.0

    def __post_init__(self) -> None:
        super().__post_init__()
        checks.instance("loss", self.loss, Loss, "Logistic()")
        if type(self.loss) not in (LeastSquares, Logistic):
            raise ValueError(f"loss must be LeastSquares() or Logistic(), but got {self.loss!r}")
        weights = checks.array("second_layer", self.second_layer, ndim=(0, 1))
        if weights.shape not in ((), (self.width,)):
            raise ValueError(
                f"second_layer must be one number, or {self.width} of them, but has {len(weights)}"
            )
        self._set(second_layer=weights if weights.ndim else weights.item())
        if self.teacher is not None:
            self._set(teacher=checks.array("teacher, the list of its weights v*,", self.teacher))
            checks.integer("the number of the teacher's units", len(self.teacher), at_most=WIDEST)

    @property
    def _is_convex(self) -> bool:  # type: ignore[override]
        return self.activation == "linear" and not self.second_layer_rate

    def _sizes(self, mixture: Mixture | None) -> tuple[int, int]:
        if (self.teacher is None) == (mixture is None):
            raise ValueError(
                f"{self!r} needs its labels from one of teacher=[…] and the problem's mixture, but "
                f"has {'both' if mixture else 'neither'}"
            )
        if isinstance(self.loss, Logistic):
            if mixture is None:
                raise ValueError("a teacher network needs loss=LeastSquares(), not Logistic")
            mixture._require_classes(2, self.loss)
        return self.width, mixture.means.shape[1] if mixture else len(self.teacher)

    def _model(self, task: Task) -> Model:
        k, activation = self.width, self.activation
        if task.mixture:
            return NetworkMixture(k, task, self.points, activation, isinstance(self.loss, Logistic))
        network = k, self.teacher, task, function_of(activation)
        if activation in ("erf", "relu"):
            return (ErfNetwork if activation == "erf" else ReluNetwork)(*network)
        return SmoothNetwork(*network, self.points)

    def _second_layer(self, units: int) -> Floats:
        return np.full(units, self.second_layer)

    @property
    def _layer_rate(self) -> float:
        return self.second_layer_rate

    def _symmetries(self, mixture: Mixture | None) -> Iterator[Symmetry]:
        """Swaps of two columns, with or without a change of sign, and changes of sign alone."""
        (k, q), parity = self._sizes(mixture), parity_of(function_of(self.activation))
        weights = np.append(self._second_layer(k), np.zeros(q) if mixture else self.teacher)
        groups = () if self._is_convex else (range(k), range(k, k + q))
        pairs = [[*x] for each in groups for x in itertools.combinations_with_replacement(each, 2)]
        changes = [(pair, pair[::-1], sign) for pair in pairs for sign in (1.0, -1.0)]
        changes += [([*each], [*each], -1.0) for each in groups[1:]]
        for columns, sources, sign in changes:
            order, (signs, layer_signs) = np.arange(k + q), np.ones((2, k + q))
            order[columns], signs[columns] = sources, sign
            if mixture and columns[0] >= k:
                holds = mixture._is_unchanged_by(order[k:] - k, signs[k:])
            else:
                layer_signs[columns] = parity if sign < 0 else 1.0
                holds = all(layer_signs) and np.array_equal(layer_signs * weights[order], weights)
            if holds and (columns != sources or sign < 0):
                yield Symmetry(order, signs, layer_signs)
