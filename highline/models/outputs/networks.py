"""A student network and its teacher, from tables of averages over pairs of units.

With z = (x, x*) and c = (v, −v*), the error of the output is Σ c_a·φ(z_a), less the noise.
"""

import numpy as np

from highline.base.arrays import Floats
from highline.models.outputs.activations import (
    TERMS,
    Function,
    hermite_probes,
    hermite_rule,
    with_slopes,
)
from highline.models.outputs.base import Averages, Model, Overlaps, Task
from highline.models.outputs.points import normal_points, root

# The Hermite series of φ″ divides by a unit's variance, so that is taken to be at least this.
LEAST_VARIANCE = 1e-10
# Points take over from the series as the share of the risk that it misses grows between these.
SERIES_ERRORS = 0.02, 0.06
# The points allow φ a mean Hermite degree of a quarter of their number, and at least this.
LEAST_DEGREE = 1000
BEND_DIFFERENCE = 1e-3  # the step of a central difference for φ″
# Rounding costs the risk a share of E x*², but where φ levels off, no more than this times φ².
LARGEST_ROUNDING = 1e4


class Network(Model):
    def __init__(self, units: int, teacher: Floats, task: Task, function: Function) -> None:
        super().__init__(units, task)
        self._teacher, self._noise_variance, self._function = teacher, task.noise_variance, function
        self.minimum, variances = task.noise_variance / 2, task.b22.diagonal()
        squares = (function(np.outer([-1, 0.5, 1], np.sqrt(np.abs(variances)))) ** 2).max(axis=0)
        self.floor *= float(teacher**2 @ np.fmin(variances, LARGEST_ROUNDING * squares)) or 1.0

    def _tables(self, covariance: Floats, c: Floats) -> tuple[Floats, Floats, Floats]:
        """E φ(z_a)·φ(z_b), E φ′(z_a)·φ′(z_b) and E φ″(z_a)·φ(z_b)."""
        raise NotImplementedError

    def _weighted_errors(self, covariance: Floats, c: Floats) -> Floats:
        """J, which is E φ′(x_i)·φ′(x_l)·(the error without its noise)²."""
        raise NotImplementedError

    def averages(self, at: Overlaps, wants_all: bool = True) -> Averages:
        k, v = self.units, at.second_layer
        c = np.concatenate([v, -self._teacher])
        values, slopes, bends = self._tables(at.covariance, c)
        pull = slopes[:k] * c
        pull[range(k), range(k)] += bends[:k] @ c
        excess, noise = c @ values @ c / 2, self._noise_variance * slopes[:k, :k]
        if wants_all:
            noise += self._weighted_errors(at.covariance, c)
        return Averages(excess, v[:, None] * pull, np.outer(v, v) * noise, 0.0, values[:k] @ c)


class SmoothNetwork(Network):
    """Any smooth φ. Mehler's formula gives the tables, and points give J.

    To a unit with a large variance φ looks rough, and then points give the tables too.
    """

    uses_points, floor, _margin = True, 1e-9, 1e-5

    def __init__(
        self, units: int, teacher: Floats, task: Task, function: Function, points: int
    ) -> None:
        super().__init__(units, teacher, task, function)
        self._points = normal_points(units + len(teacher), points, task)
        self._nodes, self._weights = hermite_rule(TERMS * (2 + task.fineness))
        self._largest_degree = max(points // 4, LEAST_DEGREE)

    def require_solvable(self, at: Overlaps) -> None:
        """The error of the mean gradient grows with σ²·E φ′²/E φ², which is φ's mean degree.

        Two sets of points may then agree by chance, and so hide it.
        """
        deviation = np.sqrt(at.covariance.diagonal().max())
        values, slopes = with_slopes(self._function, deviation * self._points[0])
        if deviation**2 * (slopes @ slopes) > self._largest_degree * (values @ values):
            raise ValueError(
                "the activation varies too fast for the points of its averages where a unit's "
                f"input has a deviation of {deviation:.3g}; lower signal_scale or the start, raise "
                "points, or simulate"
            )

    def _tables(self, covariance: Floats, c: Floats) -> tuple[Floats, Floats, Floats]:
        deviations = np.sqrt(np.maximum(covariance.diagonal(), LEAST_VARIANCE))[:, None]
        correlations = np.clip(covariance / deviations / deviations.T, -1.0, 1.0)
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
        tables = np.array([table(values, values), table(slopes, slopes), table(bends, values)])

        # Near a fit, the term of degree n counts n times as much as the first. So the mean square
        # that the series misses bounds the share of the risk that it misses.
        squares, (places, basis) = values[:, 1:] ** 2, hermite_probes(terms)
        misses = self._function(deviations * places) * basis[0] - values @ basis
        missed = c**2 @ (misses**2).sum(axis=1)
        kept = abs(c @ tables[0] @ c) + c**2 @ squares @ np.arange(1, terms) / terms
        if share := np.interp(missed / (missed + kept + 1e-300), SERIES_ERRORS, (0.0, 1.0)):
            tables += share**2 * (3 - 2 * share) * (self._tables_on_points(covariance) - tables)
        return tables[0], tables[1], tables[2]

    def _tables_on_points(self, covariance: Floats) -> Floats:
        z, step = root(covariance) @ self._points, BEND_DIFFERENCE
        below, values, above = (self._function(z + shift) for shift in (-step, 0.0, step))
        slopes, bends = (above - below) / (2 * step), (above + below - 2 * values) / step**2
        pairs = (values, values), (slopes, slopes), (bends, values)
        return np.array([a @ b.T / z.shape[1] for a, b in pairs])

    def _weighted_errors(self, covariance: Floats, c: Floats) -> Floats:
        values, slopes = with_slopes(self._function, root(covariance) @ self._points)
        weighted = slopes[: self.units] * (c @ values)
        return np.asarray(weighted @ weighted.T / weighted.shape[1])
