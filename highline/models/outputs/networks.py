"""A student network and its teacher, from tables of averages over pairs of units.

With z = (x, x*) and c = (v, −v*), the error of the output is Σ c_a·φ(z_a), less the noise.
"""

import functools

import numpy as np

from highline.base.arrays import Floats
from highline.models.outputs.activations import (
    TERMS,
    Function,
    hermite_probes,
    hermite_rule,
    reach_of,
    with_slopes,
)
from highline.models.outputs.base import Averages, Model, Overlaps, Task
from highline.models.outputs.points import crowded, largest_degree, normal_points, root

# The Hermite series of φ″ divides by a unit's variance, so that is taken to be at least this.
LEAST_VARIANCE = 1e-10
# Points take over from the series as the share of the risk that it misses grows between these.
# That is for up to so many points. With more, they fall as the points' own error does.
SERIES_ERRORS, USUAL_POINTS = np.array([0.02, 0.06]), 4096
USUAL_SETS = 32  # of points in a mean of runs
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

    def _weighted_errors(self, covariance: Floats, c: Floats, squared_error: float) -> Floats:
        """J, which is E φ′(x_i)·φ′(x_l)·e², given E e². The error e is without its noise."""
        raise NotImplementedError

    def averages(self, at: Overlaps, wants_all: bool = True) -> Averages:
        k, v = self.units, at.second_layer
        c = np.concatenate([v, -self._teacher])
        values, slopes, bends = self._tables(at.covariance, c)
        pull = slopes[:k] * c
        pull[range(k), range(k)] += bends[:k] @ c
        excess, noise = c @ values @ c / 2, self._noise_variance * slopes[:k, :k]
        if wants_all:
            noise += self._weighted_errors(at.covariance, c, 2 * excess)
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
        fineness, seed, is_worse, is_averaged = task.sampling
        self._degree = largest_degree(points)
        normals = normal_points(units + len(teacher), points, task.sampling)
        along, self._rest = np.split(normals, [len(teacher)])
        along, self._chances = crowded(along, np.sqrt(np.abs(task.b22.diagonal())))
        self._targets = root(task.b22) @ along
        self._nodes, self._weights = hermite_rule(TERMS * 2 ** (1 + task.sampling.level))
        count = max(points, USUAL_POINTS) * 4**fineness * (USUAL_SETS if is_averaged else 1)
        self._series_errors = SERIES_ERRORS * (USUAL_POINTS / count) ** 0.5
        # A worse series may miss just what a good one does, so it adds twice its error again. That
        # of the gradient takes each sign in turn, since one of them may undo that of the risk.
        self._distortions = 2 * is_worse * np.reshape([-1, (-1) ** seed, (-1) ** seed], (3, 1, 1))

    @functools.cached_property
    def _reach(self) -> float:
        return reach_of(self._function, self._degree)

    @functools.cached_property
    def _labels(self) -> Floats:
        return np.asarray(self._teacher @ with_slopes(self._function, self._targets)[0])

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

        missed = self._missed_share(deviations, values, slopes, c, abs(c @ tables[0] @ c))
        tables *= 1 + missed * self._distortions
        if share := np.interp(missed, self._series_errors, (0.0, 1.0)):
            tables += share**2 * (3 - 2 * share) * (self._tables_on_points(covariance) - tables)
        return tables[0], tables[1], tables[2]

    def _missed_share(
        self, deviations: Floats, values: Floats, slopes: Floats, c: Floats, squared_error: float
    ) -> float:
        """About the share of the risk and of the noise that these series of φ and φ′ miss.

        The error loses at most the mean square that is missed of φ. Near a fit it is linear in φ′,
        as the label noise always is, and so it loses at most the share that is missed of φ′.
        """
        places, basis = hermite_probes(terms := values.shape[1])
        true_values, true_slopes = with_slopes(self._function, deviations * places)
        of_values = c**2 @ ((true_values * basis[0] - values @ basis) ** 2).sum(axis=1)
        misses = deviations * (true_slopes * basis[0] - slopes @ basis[:-1])
        # The probes may pass over a spike in φ′, but each term counts as often as its degree.
        of_slopes = max(c**2 @ (misses**2).sum(axis=1), terms * of_values)
        share = of_slopes / (of_slopes + c**2 @ ((deviations * slopes) ** 2).sum(axis=1) + 1e-300)
        missed = of_values + share * self._noise_variance
        return float(share * missed / (share * squared_error + missed + 1e-300))

    def _inputs(self, covariance: Floats) -> Floats:
        """z at each point. Sobol's points are most even along their axes, so x* has its own."""
        regression, rest = self._regression(covariance)
        return np.vstack([regression @ self._targets + root(rest) @ self._rest, self._targets])

    def _tables_on_points(self, covariance: Floats) -> Floats:
        z, step = self._inputs(covariance), BEND_DIFFERENCE
        below, values, above = (self._function(z + shift) for shift in (-step, 0.0, step))
        slopes, bends = (above - below) / (2 * step), (above + below - 2 * values) / step**2
        pairs = (values, values), (slopes, slopes), (bends + z * slopes, values)
        tables = np.array([a @ (b * self._chances).T for a, b in pairs])
        # By Stein's lemma, E z_a·φ′(z_a)·φ(z_b) = B_aa·E φ″·φ + B_ab·E φ′·φ′. In a large unit this
        # must outweigh φ″ itself, whose error the mean gradient would multiply by the unit's size.
        tables[2] = (tables[2] - covariance * tables[1]) / (1 + covariance.diagonal()[:, None])
        return tables

    def _weighted_errors(self, covariance: Floats, c: Floats, squared_error: float) -> Floats:
        values, slopes = with_slopes(self._function, self._inputs(covariance)[: self.units])
        squares = (c[: self.units] @ values - self._labels) ** 2 * self._chances
        # The points err alike in J and in E e², and the latter is known.
        correction = (abs(squared_error) + self.floor) / (squares.sum() + self.floor)
        return np.asarray(correction * (slopes * squares) @ slopes.T)
