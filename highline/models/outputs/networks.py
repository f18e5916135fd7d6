"""A student network and its teacher, from tables of averages over pairs of units.

With z = (x, x*) and c = (v, −v*), the error of the output is Σ c_a·φ(z_a), less the noise.
"""

import numpy as np

from highline.base.arrays import Floats
from highline.models.outputs.activations import TERMS, Function, hermite_rule, with_slopes
from highline.models.outputs.base import Averages, Model, Overlaps, Task
from highline.models.outputs.points import normal_points, root

# The Hermite series of φ″ divides by a unit's variance, so that is taken to be at least this.
LEAST_VARIANCE = 1e-10


class Network(Model):
    def __init__(self, units: int, teacher: Floats, task: Task) -> None:
        super().__init__(units, task)
        self._teacher, self._noise_variance = teacher, task.noise_variance
        self.minimum = task.noise_variance / 2
        self.floor *= float(teacher**2 @ task.b22.diagonal()) or 1.0

    def _tables(self, covariance: Floats) -> tuple[Floats, Floats, Floats]:
        """E φ(z_a)·φ(z_b), E φ′(z_a)·φ′(z_b) and E φ″(z_a)·φ(z_b)."""
        raise NotImplementedError

    def _weighted_errors(self, covariance: Floats, c: Floats) -> Floats:
        """J, which is E φ′(x_i)·φ′(x_l)·(the error without its noise)²."""
        raise NotImplementedError

    def averages(self, at: Overlaps, wants_all: bool = True) -> Averages:
        k, v = self.units, at.second_layer
        c = np.concatenate([v, -self._teacher])
        values, slopes, bends = self._tables(at.covariance)
        pull = slopes[:k] * c
        pull[range(k), range(k)] += bends[:k] @ c
        excess, noise = c @ values @ c / 2, self._noise_variance * slopes[:k, :k]
        if wants_all:
            noise += self._weighted_errors(at.covariance, c)
        return Averages(excess, v[:, None] * pull, np.outer(v, v) * noise, 0.0, values[:k] @ c)


class SmoothNetwork(Network):
    """Any smooth φ. Mehler's formula gives the tables, and points give J."""

    uses_points, floor, _margin = True, 1e-9, 1e-5

    def __init__(
        self, units: int, teacher: Floats, task: Task, function: Function, points: int
    ) -> None:
        super().__init__(units, teacher, task)
        self._function, self._points = function, normal_points(units + len(teacher), points, task)
        self._nodes, self._weights = hermite_rule(TERMS * (2 + task.fineness))

    def _tables(self, covariance: Floats) -> tuple[Floats, Floats, Floats]:
        deviations = np.sqrt(np.maximum(covariance.diagonal(), LEAST_VARIANCE))[:, None]
        correlations = np.clip(covariance / deviations / deviations.T, -1.0, 1.0)
        np.fill_diagonal(correlations, 1.0)
        # The coefficients of φ, φ′ and φ″ in the Hermite polynomials of each unit.
        series = [self._function(deviations * self._nodes) @ self._weights]
        for _ in range(2):
            series.append(series[-1][:, 1:] * np.arange(1, series[-1].shape[1]) ** 0.5 / deviations)
        # With one term fewer for each derivative, the tables are exactly those of one polynomial.
        terms, p = series[0].shape[1], len(covariance)
        powers = np.vander(correlations.ravel(), terms, increasing=True).reshape(p, p, terms)

        def table(left: Floats, right: Floats) -> Floats:
            n = left.shape[1]
            return np.asarray(np.einsum("an,bn,abn->ab", left, right[:, :n], powers[..., :n]))

        values, slopes, bends = series
        return table(values, values), table(slopes, slopes), table(bends, values)

    def _weighted_errors(self, covariance: Floats, c: Floats) -> Floats:
        values, slopes = with_slopes(self._function, root(covariance) @ self._points)
        weighted = slopes[: self.units] * (c @ values)
        return np.asarray(weighted @ weighted.T / weighted.shape[1])
