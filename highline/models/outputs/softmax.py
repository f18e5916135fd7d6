"""Softmax with any teacher, on points."""

import numpy as np

from highline.base.arrays import Floats
from highline.models.outputs.base import Averages, Model, Overlaps, Task
from highline.models.outputs.points import largest_degree, normal_points, root


def softmax(logits: Floats) -> tuple[Floats, Floats]:
    """The chances in each column, and its log Σ exp."""
    top = logits.max(axis=0)
    chances = np.exp(logits - top)
    total = chances.sum(axis=0)
    chances /= total
    return chances, top + np.log(total)


def mean_hessian(chances: Floats, weights: Floats | None = None) -> Floats:
    """E (diag p − ppᵀ)."""
    weighted = chances * (1 / chances.shape[1] if weights is None else weights)
    return np.asarray(np.diag(weighted.sum(axis=1)) - weighted @ chances.T)


class Softmax(Model):
    """x* is on fixed points, and x is its regression on them plus a rest.

    So A equals C at the optimum, and the excess risk is a mean of divergences, none below 0.
    """

    uses_points = has_accuracy = True
    floor, _margin = 1e-9, 1e-5

    def __init__(self, task: Task, is_hard: bool, points: int) -> None:
        super().__init__(k := len(task.b22), task)
        self._reach = largest_degree(points)
        # The rest takes both signs, which removes the infinite slope of its root at X = 0.
        normals = normal_points(2 * k, points // 2, task.sampling)
        self._rest = np.hstack([normals[k:], -normals[k:]])
        self._targets = root(task.b22) @ np.tile(normals[:k], 2)
        self._chances, totals = softmax(self._targets)
        self._hessian, self._is_hard = mean_hessian(self._chances), is_hard
        self.minimum = self._risk(self._targets, totals)

    def _risk(self, logits: Floats, totals: Floats) -> float:
        return float((totals.sum() - np.vdot(self._chances, logits)) / len(totals))

    def _logits(self, at: Overlaps) -> Floats:
        regression, rest = self._regression(at.covariance)
        return regression @ self._targets + root(rest) @ self._rest

    def averages(self, at: Overlaps, wants_all: bool = True) -> Averages:
        chances, totals = softmax(logits := self._logits(at))
        excess = self._risk(logits, totals) - self.minimum
        if not wants_all:
            return Averages(excess, np.zeros(1), 0.0)
        gaps = chances - self._chances
        noise = gaps @ gaps.T / len(totals) + self._is_hard * self._hessian
        pull = np.hstack([mean_hessian(chances), -self._hessian])
        return Averages(excess, pull, noise)

    def accuracy(self, at: Overlaps) -> float:
        guesses = self._logits(at).argmax(axis=0)
        return float(np.take_along_axis(self._chances, guesses[None], 0).mean())
