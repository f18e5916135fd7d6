"""Softmax with exchangeable classes, which has one output however many classes there are.

Add a Gumbel variable to each logit. Their largest is then log Σ exp x plus a Gumbel variable, and
belongs to class c with the chance p_c. The classes are independent, so every average is an integral
over that largest value y of one class's averages, of which the other k − 1 give a power. A class
passes y with the chance 1 − exp(−e^(x − y)), whose density in y is e^(x − y)·exp(−e^(x − y)).
"""

import math
from typing import Any, NamedTuple

import numpy as np

from highline.base.arrays import Floats
from highline.models.outputs.base import Averages, Model, Overlaps, Task
from highline.models.outputs.points import RADIUS, trapezoid_rule

# The trapezoid rule has this step in the logits, and at most the second in a standard normal.
STEP, NORMAL_STEP = 0.3, 0.7
# The work grows as the fourth power of the logits' deviation.
LARGEST_DEVIATION = 30.0
CACHED = 2**14  # entries of a table, which then stays in the cache


class _Marginal(NamedTuple):
    levels: Floats  # y
    passing: Floats  # the chance that one class passes each
    log_total: float  # E log Σ exp x
    squared_chances: float  # E ‖p‖²


class Exchangeable(Model):
    floor, has_accuracy = 1e-10, True

    def __init__(self, task: Task, is_hard: bool, classes: int) -> None:
        super().__init__(1, task)
        self.copies, self._is_hard, self._star = classes - 1, is_hard, math.sqrt(task.b22.item())
        if self._star > LARGEST_DEVIATION / 2:
            raise ValueError(
                f"the teacher's logits have a standard deviation of {self._star:.3g}, past the "
                f"limit of {LARGEST_DEVIATION / 2:g}; scale the signal down"
            )
        self._radius = math.sqrt(RADIUS**2 + 2 * math.log(classes))  # It holds the largest logit.
        self._teacher, self._reach = self._marginal(self._star), LARGEST_DEVIATION
        self._slope = 1 - self._teacher.squared_chances  # (k − 1)·C
        self.minimum = self._teacher.log_total - self._slope * self._star**2

    def _beyond_reach(self) -> str:
        return f"the student's logits pass a standard deviation of {self._reach:g}, the limit"

    def _none_passes(self, passing: Floats) -> Floats:
        """The chance for the k − 1 other classes."""
        return np.asarray(np.exp(self.copies * np.log1p(-np.minimum(passing, 1 - 1e-16))))

    def _marginal(self, deviation: float) -> _Marginal:
        k = self.copies + 1
        low = -4 - RADIUS * deviation / math.sqrt(k)
        high = math.log(k) + 32 + deviation * min(deviation / 2, self._radius)
        levels: Any = STEP * np.arange(math.floor(low / STEP), math.ceil(high / STEP))
        z, weights = trapezoid_rule(_normal_step(deviation), self._radius)
        rates, passing, density = _gumbel(-levels, deviation * z)
        others = k * STEP * self._none_passes(passing := passing @ weights)
        log_total = (others * levels) @ density @ weights - np.euler_gamma
        return _Marginal(levels, passing, log_total, others @ (rates * density) @ weights)

    def averages(self, at: Overlaps, wants_all: bool = True) -> Averages:
        (b11, b12), star, teacher = at.covariance[0].tolist(), self._star, self._teacher
        along = b12 / star if star else 0.0
        across = math.sqrt(max(b11 - along * along, 0.0))
        own, noise = self._marginal(math.hypot(along, across)), 0.0
        excess = own.log_total - self._slope * b12 - self.minimum
        if wants_all:
            step = _normal_step(max(star, abs(along)))
            z, weights, passing, density = self._given_normal(along, across, step, own.levels)
            _, star_passing, star_density = _gumbel(star * z, -teacher.levels)
            either = own.passing[:, None] + teacher.passing - (passing * weights) @ star_passing
            both = (density * weights) @ star_density
            agreement = (self.copies + 1) * STEP**2 * np.vdot(both, self._none_passes(either))
            labels = 1.0 if self._is_hard else teacher.squared_chances
            noise = max(own.squared_chances - 2 * agreement + labels, 0.0)
        pull = np.array([[1 - own.squared_chances, -self._slope]])
        return Averages(excess, pull / self.copies, noise / self.copies)

    def accuracy(self, at: Overlaps) -> float:
        """The chance that one class has both the largest x = σ·z, and the largest x* + Gumbel."""
        from scipy.linalg import toeplitz
        from scipy.special import ndtr, sici

        b11, b12 = at.covariance[0].tolist()
        along = b12 / math.sqrt(b11) if b11 > 0 else 0.0
        across = math.sqrt(max(self._star**2 - along * along, 0.0))
        step = min(_normal_step(abs(along)) / 2, 0.1)
        z, weights, passing, density = self._given_normal(along, across, step, self._teacher.levels)
        # An integral up to each node, by way of the sinc series.
        ripples = sici(math.pi * np.arange(len(z)))[0] / math.pi
        either = ndtr(-z) + (passing * weights) @ (0.5 + toeplitz(-ripples, ripples))
        total = ((density * self._none_passes(either)) @ weights).sum()
        return float((self.copies + 1) * STEP * total)

    def _given_normal(
        self, along: float, across: float, step: float, levels: Floats
    ) -> tuple[Floats, Floats, Floats, Floats]:
        """For x = along·z + across·z′: nodes z, weights, and the means over z′ of two tables.

        These are the chance of passing and the density, and their means depend on along·z − y
        alone. The step of z is shortened, so that few values occur.
        """
        stride = math.ceil(STEP / max(abs(along) * step, 1e-9))
        if stride < len(trapezoid_rule(step, self._radius)[0]):
            step = STEP / stride / abs(along)
        z, weights = trapezoid_rule(step, self._radius)
        rising = np.arange(len(z))[:: 1 if along > 0 else -1]
        places = rising + min(stride, len(z)) * np.arange(len(levels))[::-1, None]
        shifts = np.empty(places.max() + 1)
        shifts[places] = along * z - levels[:, None]
        inner, inner_weights = trapezoid_rule(_normal_step(across), self._radius)
        parts = np.array_split(shifts, 1 + len(shifts) * len(inner) // CACHED)
        passing, density = np.hstack(
            [_gumbel(x, across * inner)[1:] @ inner_weights for x in parts]
        )
        return z, weights, passing[places], density[places]


def _normal_step(deviation: float) -> float:
    return 1 / math.hypot(1 / NORMAL_STEP, deviation / STEP)


def _gumbel(rows: Floats, columns: Floats) -> Floats:
    """At each x − y = row + column: its exponential, the chance of passing, and the density."""
    rates, passing, density = tables = np.empty((3, len(rows), len(columns)))
    np.minimum(np.outer(np.exp(rows), np.exp(columns), rates), 50.0, out=rates)
    np.expm1(np.negative(rates, out=passing), out=passing)
    np.multiply(np.add(1.0, passing, out=density), rates, out=density)
    np.negative(passing, out=passing)
    return tables
