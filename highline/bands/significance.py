"""Two tests of whether runs are centred on a curve: by their predicted spread, or by their own.

All sizes are differences of logarithms, so a wrong tail shows however small it is.
"""

from typing import NamedTuple

import numpy as np

from highline.base.arrays import Booleans, Floats, Integers

# The chance that one comparison rejects a true prediction.
FALSE_ALARMS = 1e-3
# An error this many standard errors past the tolerance is caught 19 times in 20.
MARGIN = 1.645
# The skewness of a run's logarithm is at most about this over the root of its number of steps.
SKEW, LARGEST_SKEW = 3.0, 2.0
# The pooled test takes this share of each time's spread to be independent of all other times, so
# that it leans on no fine detail of the predicted covariance.
INDEPENDENT_SHARE = 0.25


class PredictedSpread(NamedTuple):
    """Tests the mean of the runs' logarithms, which is nearly normal even for one run."""

    distance: Floats  # of that mean from where it should be
    spread: Floats  # of one run
    slack: Floats  # a bound on the bias that is not known, which falls as 1/d or faster
    allowance: float  # for what does not fall with d
    steps: Floats
    anchors: Integers
    covariance: Floats  # between the anchors

    def tolerance(self, runs: int, tests: int) -> Floats:
        quantile = _skewed_quantile(runs, tests, self.steps, self.spread)
        return np.asarray(quantile * self.spread / runs**0.5 + self.slack + self.allowance)

    def within(self, runs: int, tests: int, tested: Booleans) -> Booleans:
        """Test each time, and then whether all times from some one on are off by one factor."""
        within = (np.abs(self.distance) <= self.tolerance(runs, tests)) | ~tested
        kept = tested[self.anchors] & (self.spread[self.anchors] < np.inf)
        if not (within.all() and kept.any()):
            return within
        places, covariance = self.anchors[kept], self.covariance[np.ix_(kept, kept)]
        spread, steps = self.spread[places], self.steps[places]
        unexplained = np.maximum(spread**2 - covariance.diagonal(), 0.0)
        # What the covariance does not explain may be shared by all times, or by none.
        covariance = covariance + np.sqrt(np.outer(unexplained, unexplained))
        covariance += np.diag(unexplained + (INDEPENDENT_SHARE * spread) ** 2)
        # Each row is the least-squares estimate of such a factor, up to its scale.
        weights = np.linalg.solve(covariance, np.tri(len(places))).T
        error = np.sqrt(np.abs(np.triu(weights).sum(axis=1)) / runs)
        quantile = _skewed_quantile(runs, tests, np.diff(steps, prepend=0), spread)
        limits = quantile * error + np.abs(weights) @ (self.slack[places] + self.allowance)
        shares = np.abs(weights @ self.distance[places]) / limits
        if shares.max() > 1:
            within &= (self.steps < steps[shares.argmax()]) | ~tested
        return within


class OwnSpread(NamedTuple):
    """Tests the logarithm of the runs' mean, by Student's t. The fields are as above."""

    distance: Floats
    spread: Floats
    slack: Floats
    allowance: float
    steps: Floats

    def tolerance(self, runs: int, tests: int) -> Floats:
        from scipy.special import stdtrit

        quantile = -stdtrit(runs - 1, FALSE_ALARMS / (4 * tests))
        quantile *= 1 + SKEW / np.sqrt(np.maximum(self.steps, 1) * runs)
        sampling, variance = quantile * self.spread / runs**0.5, self.spread**2
        # Most samples miss the rare large runs, so their mean falls short of the expectation.
        lognormal_error = quantile * np.sqrt(np.expm1(np.minimum(variance, 700.0)) / runs)
        shortfall = np.minimum(variance / 2, lognormal_error) * (self.distance < 0)
        return np.asarray(sampling + sampling**2 / 4 + shortfall + self.slack + self.allowance)

    def within(self, runs: int, tests: int, tested: Booleans) -> Booleans:
        return (np.abs(self.distance) <= self.tolerance(runs, tests)) | ~tested


def least_error(test: PredictedSpread | OwnSpread, runs: int, tests: int) -> Floats:
    """The least relative error at any one time that the test would catch 19 times in 20.

    The unknown bias counts twice, since it may lean the same way as the error.
    """
    widest = test._replace(distance=np.full(len(test.spread), -1.0)).tolerance(runs, tests)
    total = widest + MARGIN * test.spread / runs**0.5 + test.slack + test.allowance
    return np.asarray(np.expm1(np.minimum(total, 700.0)))


def spreads_too_widely(logs: Floats, test: PredictedSpread, tests: int) -> bool:
    """Whether the runs themselves contradict their predicted spread."""
    from scipy.special import chdtri

    degrees = len(logs) - 1
    limit = 1.5 * chdtri(degrees, FALSE_ALARMS / tests) / degrees * test.spread**2
    # The first steps are far from normal.
    return bool(((logs.var(axis=0, ddof=1) > limit) & (test.steps >= 30)).any())


def _skewed_quantile(runs: int, tests: int, steps: Floats, spread: Floats) -> Floats:
    """Bonferroni's normal quantile for twice `tests` tests, with Cornish and Fisher's skew term."""
    from scipy.special import ndtri

    quantile = -ndtri(FALSE_ALARMS / (4 * tests))
    skew = np.maximum(SKEW / np.sqrt(np.maximum(steps, 1)), np.minimum(2 * spread, LARGEST_SKEW))
    return np.asarray(quantile + skew / runs**0.5 * (quantile**2 - 1) / 6)
