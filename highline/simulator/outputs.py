"""Runs with several outputs, on fresh Gaussian samples.

A run's vectors hold the k columns of X side by side, in all d coordinates, and then the second
layer if it is trained. They are measured from 0, and results come from copies of them.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from highline.algorithms.rules.base import Quantities
from highline.algorithms.updates.base import ON_DIRECTION, Coordinates, Instant, Update
from highline.base.arrays import Floats
from highline.base.frozen import Frozen
from highline.jit.callbacks import Server
from highline.models.cross_entropy import CrossEntropy
from highline.models.logistic import Logistic
from highline.models.outputs.base import Overlaps
from highline.models.two_layer import TwoLayer
from highline.numerics.normals import make_stream
from highline.numerics.sampling import Sampling
from highline.problem.outputs import FiniteOutputs, Outputs
from highline.simulator.layout import Layout
from highline.simulator.observation import AVERAGED
from highline.simulator.output_samples import (
    HARD_SOFTMAX,
    LOGISTIC,
    SOFT_SOFTMAX,
    SQUARES,
    Head,
    Samples,
    reach_of_table,
    table_of,
)
from highline.simulator.samplers import Seeds, Source

# The loop does not know the loss, so the sampler shows the rule these quantities.
SUPPLIED = AVERAGED | {"squared_distance"}
# An excess risk below this share of its model's floor is rounding, and is reported as 0.
ROUNDING_SHARE = 1e-3


class LayerRate(Frozen, Update):
    """Multiplies the step of the second layer, which has the last few coordinates, by κ."""

    count: int
    share: float

    _place = ON_DIRECTION

    def _step(self, now: Instant, run: Coordinates, own: int) -> None:
        for j in range(len(run.direction) - self.count, len(run.direction)):
            run.direction[j] *= self.share


class Runs(NamedTuple):
    """What all the runs share."""

    instance: FiniteOutputs
    outputs: Outputs
    columns: Floats  # [X₀ | F], as rows
    head: Head
    reads: set[str]  # the quantities of `SUPPLIED` that the rule names
    reach: float  # the largest input for which the activation's table serves
    draws_starts: bool = False  # whether each run has a start of its own

    @classmethod
    def of(cls, instance: FiniteOutputs, outputs: Outputs, reads: set[str]) -> "Runs":
        loss, mixture, none, reach = outputs.loss, outputs.mixture, np.zeros(0), math.inf
        kind, teacher, table, columns = HARD_SOFTMAX, none, none, instance._in_full()
        if isinstance(loss, CrossEntropy) and loss.labels == "soft":
            kind = SOFT_SOFTMAX
        if isinstance(loss, TwoLayer):
            kind = LOGISTIC if isinstance(loss.loss, Logistic) else SQUARES
            teacher = none if mixture else loss.teacher.copy()
            table = none if loss.activation == "relu" else table_of(loss.activation)
            if not isinstance(loss.activation, str):
                reach = reach_of_table(table)
                variances = columns**2 @ np.repeat(instance.values, instance.multiplicities)
                _require_within(reach, 4 * variances[: outputs.units + len(teacher)].max() ** 0.5)
        labels, noise_std = mixture.labels.copy() if mixture else none, outputs.noise_variance**0.5
        head = Head(kind, loss._second_layer(outputs.units), teacher, table, noise_std, labels)
        return cls(instance, outputs, columns, head, reads & SUPPLIED, reach)

    @property
    def layer_rate(self) -> LayerRate:
        rate = self.outputs.loss._layer_rate
        return LayerRate(self.outputs.units if rate else 0, rate)

    def layout(self, columns: Floats) -> Layout:
        instance, k, count = self.instance, self.outputs.units, self.layer_rate.count
        values = np.repeat(instance.values, instance.multiplicities)
        start = np.append(columns[:k], self.head.layer[:count])
        vectors = np.append(np.tile(values, k), np.ones(count)), 0 * start, start, np.zeros(0)
        moments = float(values.mean()), float(values @ values) / len(values)
        return Layout(*vectors, np.ones((1, len(start))), np.zeros(1), len(values), *moments)


def _require_within(reach: float, largest_input: float) -> None:
    if largest_input > reach:
        raise ValueError(
            "runs read the activation from a table, but it varies too fast for that where an input "
            f"passes {reach:.3g}; lower signal_scale, the start or the learning rate"
        )


class Run:
    """One run's start, its sampler and its results."""

    def __init__(self, shared: Runs, number: int, seeds: Seeds) -> None:
        self._shared, self._outputs, k = shared, shared.outputs, shared.outputs.units
        columns = (
            shared.instance._drawn(number)._in_full() if shared.draws_starts else shared.columns
        )
        self.layout, self._fixed = shared.layout(columns), columns[k:].copy()
        self._values = self.layout.values[: self.layout.dimension]
        self._b22 = (self._fixed * self._values) @ self._fixed.T
        # Each run has points of its own, so that their error is part of the runs' spread.
        sampling = Sampling(seed=int(seeds(2).generate_state(1)[0]), is_averaged=True)
        self._model = self._outputs._replace(exchangeable=False).model(self._b22, sampling)

    def source(self, query: Floats, now: Floats, seeds: Seeds) -> Source:
        """`query` is the run's Y, and `now` is what its rule sees."""
        shared, mixture, d = self._shared, self._outputs.mixture, self.layout.dimension
        self._server = Server(
            functools.partial(self._show, query, now) if shared.reads else None, 1
        )
        self._widest = np.zeros(1)
        sampler = Samples(
            roots=np.sqrt(self._values),
            teacher=self._fixed[:0] if mixture else self._fixed,
            means=mixture.means @ self._fixed if mixture else np.zeros((1, d)),
            chances=mixture._chances if mixture else np.ones(1),
            head=shared.head,
            stream=make_stream(seeds(0), d + 2),
            observer=self._server.callback,
            sample=np.zeros(d),
            outputs=np.zeros(len(shared.columns)),
            slopes=np.zeros(2 * self._outputs.units),
            widest=self._widest,
        )

        def source(first: int, end: int) -> Samples:
            self._require_no_errors()
            return sampler

        return source

    def _require_no_errors(self) -> None:
        if self._server.errors:
            raise self._server.errors[0]

    def _overlaps(self, vector: Floats) -> tuple[Floats, Overlaps]:
        k, d = self._outputs.units, self.layout.dimension
        own, layer = vector[: k * d].reshape(k, d), vector[k * d :]
        weighted, b = own * self._values, np.empty((k + len(self._fixed),) * 2)
        b[:k, :k], b[:k, k:], b[k:, k:] = weighted @ own.T, weighted @ self._fixed.T, self._b22
        b[k:, :k] = b[:k, k:].T
        return own, Overlaps(
            b, own @ self._fixed.T, layer if len(layer) else self._shared.head.layer
        )

    @np.errstate(all="ignore")
    def _show(self, query: Floats, now: Floats, batch_size: float) -> tuple[()]:
        own, at = self._overlaps(query)
        if not np.isfinite(at.covariance).all():
            return ()  # The loop is about to notice.
        k, found = len(own), self._model.averages(at)
        gradient = (found.pull[:, :k] @ own + found.pull[:, k:] @ self._fixed) * self._values
        if self._outputs.mixture:
            gradient += found.push @ self._fixed
        layer = self._outputs.loss._layer_rate * np.vdot(found.layer_slope, found.layer_slope)
        noise, error = np.trace(found.noise), own - self._fixed if self._outputs.has_target else own
        bend = (
            np.vdot(found.pull[:, :k], found.noise) / noise if noise else np.trace(found.pull) / k
        )
        quantities = {
            "risk": self._model.minimum + found.excess_risk,
            "excess_risk": max(found.excess_risk, 0.0),
            "squared_risk_gradient": np.vdot(gradient, gradient) + layer,
            "alignment": np.vdot(error, gradient),
            "squared_distance": np.vdot(error, error),
            "curvature": bend,
            "squared_slope": noise / batch_size,
        }
        for name in self._shared.reads:
            now[Quantities._fields.index(name)] = quantities[name]
        return ()

    @np.errstate(all="ignore")
    def examine(self, snapshots: Floats) -> dict[str, Floats]:
        self._require_no_errors()
        if np.isfinite(snapshots).all():  # A run that diverges passes any reach on its way.
            _require_within(self._shared.reach, self._widest[0])
        outputs, model = self._outputs, self._model
        weights, states = zip(*map(self._overlaps, snapshots), strict=True)
        excess = np.full(len(states), np.inf)
        for i, at in enumerate(states):
            if np.isfinite(at.covariance).all():
                excess[i] = model.averages(at, False).excess_risk
        excess = np.where(excess < ROUNDING_SHARE * model.floor, 0.0, excess)
        found = outputs.curves(model, Overlaps(*map(np.array, zip(*states, strict=True))))
        if outputs.has_target:
            found["squared_distance"] = ((np.array(weights) - self._fixed) ** 2).sum(axis=(1, 2))
        if outputs.exchangeable:  # One class's pair, apart from what all the classes share.
            blocks = found["covariance"].reshape(len(excess), 2, outputs.units, 2, outputs.units)
            found["covariance"] = (
                np.einsum("taibi->tab", blocks) - blocks.sum(axis=4).mean(axis=2)
            ) / (outputs.units - 1)
            found["overlaps"] = found["covariance"][:, :1, 1:].copy()
        return found | {"risk": model.minimum + excess, "excess_risk": excess}
