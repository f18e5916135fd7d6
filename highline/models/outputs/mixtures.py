"""Averages over a mixture. Given the class c, the outputs are x = O·e_c + B₁₁^½·z."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from highline.base.arrays import Floats
from highline.models.outputs.activations import function_of, reach_of, with_slopes
from highline.models.outputs.base import Averages, Model, Overlaps, Task
from highline.models.outputs.points import largest_degree, normal_points, root, trapezoid_rule
from highline.models.outputs.softmax import mean_hessian, softmax

# Stein's lemma divides by a unit's variance, so this much is added to it. ReLU looks the same at
# every scale, so there it is a share of the unit's own size.
JITTER = 1e-10
# On points, ReLU's corner is rounded over this share of its unit's deviation, or steps would chase
# each point across it. It halves with each step of fineness.
CORNER = 0.1
# Points gain this much variance, over all the units together. More would scatter their weights.
WIDENING = 3.0
# The trapezoid rule for one linear output: its step in the logit, and the least in the normal.
STEP, LEAST_STEP = 0.5, 1e-4


class MixtureModel(Model):
    uses_points = True

    def __init__(self, units: int, task: Task, points: int) -> None:
        assert task.mixture
        super().__init__(units, task)
        self._mixture, self._degree = task.mixture, largest_degree(points)
        if self.uses_points:
            # Rare samples carry the risk of distant classes, so the points are drawn too wide.
            z, variance = normal_points(units, points, task.sampling), 1 + WIDENING / units
            weights = np.exp((1 - variance) / 2 * (z * z).sum(axis=0))
            self._weights = weights / weights.sum()
            self._points = np.linalg.solve(root((z * self._weights) @ z.T), z)

    def _covariance(self, at: Overlaps) -> Floats:
        return at.covariance[: self.units, : self.units]

    def _variances(self, at: Overlaps) -> Floats:
        return at.covariance.diagonal()[: self.units]

    def _spread(self, covariance: Floats, layer: Floats) -> tuple[Floats, Floats]:
        """The points about a class's mean, and their weights."""
        return root(covariance) @ self._points, self._weights

    def _classes(self, at: Overlaps) -> Iterator[tuple[Any, ...]]:
        """The mean of x, the label, the chance and e_c."""
        means, labels, chances = self._mixture.means, self._mixture.labels, self._mixture._chances
        return zip((means @ at.means.T)[:, :, None], labels, chances, means, strict=True)

    def _of_class(self, at: Overlaps, x: Floats, label: float, weights: Floats) -> tuple[Any, ...]:
        """E f, g at each point, A, and then E ∂f/∂v and a term to add to I."""
        raise NotImplementedError

    def _losses(self, at: Overlaps, x: Floats, label: float) -> Any:
        raise NotImplementedError

    def _guesses(self, at: Overlaps, x: Floats) -> Any:
        raise NotImplementedError

    def averages(self, at: Overlaps, wants_all: bool = True) -> Averages:
        k = self.units
        spread, weights = self._spread(self._covariance(at), at.second_layer)
        if not wants_all:
            risks = (
                p * weights @ self._losses(at, m + spread, y) for m, y, p, _ in self._classes(at)
            )
            return Averages(sum(risks), np.zeros(1), 0.0)
        totals: list[Any] = [0.0] * 5
        for mean, label, chance, e in self._classes(at):
            risk, g, hessian, layer_slope, extra = self._of_class(at, mean + spread, label, weights)
            noise, push = (g * weights) @ g.T + extra, np.outer(g @ weights, e)
            parts = risk, hessian, noise, push, layer_slope
            totals = [total + chance * part for total, part in zip(totals, parts, strict=True)]
        risk, hessian, *rest = totals
        return Averages(risk, np.hstack([hessian, np.zeros((k, self.fixed))]), *rest)

    def accuracy(self, at: Overlaps) -> float:
        spread, weights = self._spread(at.covariance[: self.units, : self.units], at.second_layer)
        return float(
            sum(
                chance * weights @ (self._guesses(at, mean + spread) == label)
                for mean, label, chance, _ in self._classes(at)
            )
        )


class SoftmaxMixture(MixtureModel):
    has_accuracy = True

    @functools.cached_property
    def _reach(self) -> float:
        return self._degree

    def _of_class(self, at: Overlaps, x: Floats, label: float, weights: Floats) -> tuple[Any, ...]:
        g, totals = softmax(x)
        hessian = mean_hessian(g, weights)
        g[int(label)] -= 1
        return weights @ (totals - x[int(label)]), g, hessian, 0.0, 0.0

    def _losses(self, at: Overlaps, x: Floats, label: float) -> Any:
        return softmax(x)[1] - x[int(label)]

    def _guesses(self, at: Overlaps, x: Floats) -> Any:
        return x.argmax(axis=0)


class NetworkMixture(MixtureModel):
    """The logistic loss, or least squares, of the output Σ v_i·φ(x_i)."""

    floor = 1e-9

    def __init__(
        self, units: int, task: Task, points: int, activation: Any, is_logistic: bool
    ) -> None:
        self._function, self.has_accuracy = function_of(activation), is_logistic
        self._corner = CORNER / 2**task.sampling.level * (activation == "relu")
        self.uses_points = (units, activation) != (1, "linear")
        super().__init__(units, task, points)
        # With least squares, small labels make every risk small.
        scale = 1.0 if is_logistic else min(float(np.max(self._mixture.labels**2)) or 1.0, 1.0)
        self.floor, self._jitter = scale * self.floor, scale * JITTER * (activation != "linear")

    @functools.cached_property
    def _reach(self) -> float:
        return reach_of(self._function, self._degree)

    def _covariance(self, at: Overlaps) -> Floats:
        covariance = super()._covariance(at)
        if not self._corner:
            return np.asarray(covariance + self._jitter * np.eye(self.units))
        means = ((at.means @ self._mixture.means.T) ** 2).max(axis=1)
        return np.asarray(covariance + np.diag(JITTER * (covariance.diagonal() + means) + 1e-200))

    def _spread(self, covariance: Floats, layer: Floats) -> tuple[Floats, Floats]:
        if self.uses_points:
            return super()._spread(covariance, layer)
        deviation = math.sqrt(max(covariance.item(), 0.0))
        step = STEP / math.hypot(1.0, layer.item() * deviation * self.has_accuracy)
        z, weights = trapezoid_rule(max(step, LEAST_STEP))
        return (deviation if step >= LEAST_STEP else math.nan) * z[None], weights

    def _of_class(self, at: Overlaps, x: Floats, label: float, weights: Floats) -> tuple[Any, ...]:
        v, covariance = at.second_layer, self._covariance(at)
        deviations = np.sqrt(np.abs(covariance.diagonal()))[:, None]
        if self._corner:
            values, slopes = _rounded_relu(x, self._corner * deviations)
        elif self.uses_points:
            values, slopes = with_slopes(self._function, x)
        else:
            values, slopes = x, np.ones_like(x)
        losses, errors, bends = self._loss(v @ values, label)

        extra = 0.0
        if self._corner:
            # A true step is its own square. Nearly parallel units share what is lost of that.
            lost = v * np.sqrt(np.maximum((slopes * (1 - slopes)) @ (weights * errors**2), 0.0))
            correlations = np.clip(covariance / deviations / deviations.T, -1.0, 1.0)
            extra = np.outer(lost, lost) * correlations ** (2 * round(0.5 / self._corner**2) + 1)
        slopes *= v[:, None]
        g, hessian = slopes * errors, (slopes * (weights * bends)) @ slopes.T
        if self._jitter:  # E g·(x − E x)ᵀ = A·B₁₁. Its diagonal gives the terms that would need φ″.
            products = (g * x) @ weights - (g @ weights) * (x @ weights)
            hessian += np.diag(
                (products - (hessian * covariance).sum(axis=1)) / covariance.diagonal()
            )
        return weights @ losses, g, hessian, values @ (weights * errors), extra

    def _loss(self, outputs: Floats, label: float) -> tuple[Floats, Floats, Any]:
        """ℓ, ℓ′ and ℓ″."""
        if not self.has_accuracy:
            return (outputs - label) ** 2 / 2, outputs - label, 1.0
        wrong = (1 - 2 * label) * outputs
        losses = np.maximum(wrong, 0.0) + np.log1p(np.exp(-np.abs(wrong)))
        misses = -np.expm1(-losses)
        return losses, (1 - 2 * label) * misses, misses * (1 - misses)

    def _losses(self, at: Overlaps, x: Floats, label: float) -> Any:
        return self._loss(at.second_layer @ self._function(x), label)[0]

    def _guesses(self, at: Overlaps, x: Floats) -> Any:
        return at.second_layer @ self._function(x) > 0

    def accuracy(self, at: Overlaps) -> float:
        from scipy.special import ndtr

        if self.uses_points or not (variance := at.covariance[0, 0]) * at.second_layer[0] ** 2 > 0:
            return super().accuracy(at)
        scale = np.sign(at.second_layer[0]) / math.sqrt(variance)
        return float(
            sum(p * ndtr((2 * y - 1) * scale * m.item()) for m, y, p, _ in self._classes(at))
        )


def _rounded_relu(x: Floats, widths: Floats) -> tuple[Floats, Floats]:
    """φ and φ′. The bump makes up the area that the rounding takes, so the bias is O(width³)."""
    y, bump = x / widths, math.pi**2 / 48
    tangent = np.tanh(y)
    step, secant = (1 + tangent) / 2, 1 - tangent * tangent
    return x * step + (bump * widths) * secant, step + secant * (y / 2 - 2 * bump * tangent)
