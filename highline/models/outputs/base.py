"""What a loss with several outputs gives the engines."""

import functools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from highline.base.arrays import Array, Floats, Integers
from highline.jit.callbacks import Server
from highline.jit.plugins import methods_of
from highline.models.base import Loss
from highline.models.mixture import Mixture
from highline.numerics.sampling import USUAL, Sampling


class Overlaps(NamedTuple):
    """All that the loss sees of the k columns of X and the q columns of F."""

    covariance: Floats  # B = [X | F]ᵀK[X | F]
    means: Floats  # O = XᵀF, which only a mixture reads
    second_layer: Floats  # v

    @staticmethod
    def size(k: int, q: int) -> int:
        return (k + q) ** 2 + k * q + k

    @classmethod
    def of(cls, flat: Array, k: int, q: int) -> "Overlaps":
        """Views of the last axis of `flat`, which holds the three in turn."""
        lead, p = flat.shape[:-1], k + q
        covariance, means = flat[..., : p * p], flat[..., p * p : -k]
        return cls(covariance.reshape(*lead, p, p), means.reshape(*lead, k, q), flat[..., -k:])


class Averages(NamedTuple):
    """With g = ∂f/∂x. Along an eigenvector, the mean gradient is (λ·pull + [0, push])·[X | F]ᵀ."""

    excess_risk: Any
    pull: Floats  # [A, −C], the mean derivatives of g by x and by x*
    noise: Any  # I = E ggᵀ
    push: Any = 0.0  # U, the mean of g times its class's e
    layer_slope: Any = 0.0  # u = E ∂f/∂v


UNKNOWN = Averages._make([math.nan] * len(Averages._fields))


class Exchange(NamedTuple):
    """The arrays through which compiled code asks for the averages."""

    flat: Floats  # the memory of `at`
    at: Overlaps
    wants_all: Floats  # 1 or 0
    found: Averages

    @classmethod
    def of(cls, k: int, q: int) -> "Exchange":
        flat = np.zeros(Overlaps.size(k, q))
        found = Averages(*(np.zeros(shape) for shape in ((1,), (k, k + q), (k, k), (k, q), (k,))))
        return cls(flat, Overlaps.of(flat, k, q), np.ones(1), found)


class Task(NamedTuple):
    """What a model is told of its problem."""

    b22: Floats  # FᵀKF
    noise_variance: float
    mixture: Mixture | None
    exchangeable: bool = False  # whether every block of the overlaps is a multiple of the identity
    sampling: Sampling = USUAL  # of any points


class Model:
    """A loss on one problem. It is not to be shared between threads."""

    minimum = 0.0  # the risk from which the excess is measured
    # The excess risk is a difference of terms of order 1, and may be off by this much.
    floor = 1e-11
    uses_points = False
    has_accuracy = False
    # The averages are smooth if this share of each output's variance is its own.
    _margin = -1e-14
    _last_deviation = math.inf  # the largest of any output, when the solver last asked

    def __init__(self, units: int, task: Task) -> None:
        self.units, self.fixed, self._b22 = units, len(task.b22), task.b22
        self._margin *= 4**task.sampling.is_worse

    @functools.cached_property
    def _inverse(self) -> Floats:
        return np.asarray(np.linalg.pinv(self._b22, 1e-12, hermitian=True), float)

    @functools.cached_property
    def _reach(self) -> float:
        """The averages can be trusted while no output has a deviation above this."""
        return math.inf

    def _regression(self, b: Floats) -> tuple[Floats, Floats]:
        """That of x on x*, and the covariance of what it leaves."""
        k = self.units
        regression = b[:k, k:] @ self._inverse
        return regression, b[:k, :k] - regression @ b[k:, :k]

    def averages(self, at: Overlaps, wants_all: bool = True) -> Averages:
        """Unless it `wants_all`, only the excess risk need be right."""
        raise NotImplementedError

    def accuracy(self, at: Overlaps) -> float:
        raise NotImplementedError

    def accuracies(self, at: Overlaps) -> Floats:
        """For overlaps that have a first axis of times. It is NaN where a run has diverged."""
        states = map(Overlaps._make, zip(*at, strict=True))
        return np.array([self.accuracy(x) if np.isfinite(x[0]).all() else np.nan for x in states])

    def within_reach(self, at: Overlaps, wants_all: bool) -> Averages:
        """The averages for a solver. It raises `ValueError` if the solution leaves their reach."""
        if (deviation := math.sqrt(np.abs(self._variances(at)).max())) <= self._reach:
            self._last_deviation = deviation
            return self._extended(at, wants_all)
        if self._last_deviation > 0.8 * self._reach:
            raise ValueError(
                f"{self._beyond_reach()}; lower signal_scale, the start or the learning rate, or "
                "take real runs on problem.at_dimension(d)"
            )
        return UNKNOWN  # From further below, it is only Newton's method that has gone astray.

    def _variances(self, at: Overlaps) -> Floats:
        """Of the outputs that the loss reads."""
        return at.covariance.diagonal()

    def _beyond_reach(self) -> str:
        return (
            "the loss varies too fast for the points of its averages once an output's deviation "
            f"passes {self._reach:.3g}, unless it has more points"
        )

    def limitation(self, at: Overlaps) -> str:
        """Why a solve may have stalled here, if the loss is to blame."""
        return ""

    def server(self, exchange: Exchange) -> Server:
        @np.errstate(all="ignore")
        def answer() -> tuple[()]:
            found = UNKNOWN
            if np.abs(exchange.flat).max() < 1e100:  # Newton's method may try any state at all.
                found = self.within_reach(exchange.at, bool(exchange.wants_all[0]))
            for target, values in zip(exchange.found, found, strict=True):
                target[...] = values
            return ()

        return Server(answer, 0)

    def linearise(self, server: Server, is_on: bool) -> None:
        """While it is on, the `server` need be right only to first order about its last call."""

    def _extended(self, at: Overlaps, wants_all: bool) -> Averages:
        """The averages, continued linearly to a B that is nearly singular, or just indefinite.

        An exact fit lies on that border, and Newton's method needs them to be smooth across it.
        """
        b = at.covariance
        rest, variances = self._regression(b)[1], np.abs(b.diagonal()[: self.units])
        deviations = np.sqrt(variances) + 1e-100
        shortfall = self._margin - np.linalg.eigvalsh(rest / np.outer(deviations, deviations))[0]
        if not 0 < shortfall < 1:
            return self.averages(at, wants_all)
        shift = np.diag(np.append(shortfall * variances, np.zeros(self.fixed)))
        near, far = (
            self.averages(at._replace(covariance=b + n * shift), wants_all) for n in (1, 2)
        )
        return Averages(*(2 * first - second for first, second in zip(near, far, strict=True)))


class Symmetry(NamedTuple):
    """A signed permutation of the columns [X | F] that leaves the loss as it is."""

    order: Integers
    signs: Floats
    layer_signs: Floats  # what the reordered v is multiplied by, with a spare entry for each of F's


class SeveralOutputs(Loss):
    """A loss of k outputs Xᵀa. It has a `Model` in place of the methods of one output."""

    points: int  # how many stand for an average that has no closed form

    def __post_init__(self) -> None:
        super().__post_init__()
        if methods := methods_of(self, Loss, ("value", "derivative", "averages", "minimum")):
            raise TypeError(
                f"{type(self).__name__} has several outputs, so its {' and '.join(methods)} would "
                "be ignored; a loss of your own has one output, and derives from Loss"
            )

    def _sizes(self, mixture: Mixture | None) -> tuple[int, int]:
        """k and q. It raises `ValueError` if the loss does not go with this mixture, or none."""
        raise NotImplementedError

    def _model(self, task: Task) -> Model:
        raise NotImplementedError

    def _second_layer(self, units: int) -> Floats:
        """The first v."""
        return np.zeros(units)

    @property
    def _layer_rate(self) -> float:
        """κ."""
        return 0.0

    def _symmetries(self, mixture: Mixture | None) -> Iterator[Symmetry]:
        """Those that a run may break, and that also leave the first v as it is."""
        yield from ()
