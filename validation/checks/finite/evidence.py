"""Holding a claim about the mean of runs against the twins' runs.

Runs are added while a claim is in doubt. It is called wrong only once the whole budget is spent, so
looking often costs no false alarms.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import stats

from validation.checks.finite.twins import expectation
from validation.checks.finite.twins.runs import Training

RIGHT, UNDECIDED, WRONG = "right", "undecided", "wrong"
# The chance that a true answer is called wrong, which makes 2% for a campaign of 1,000. It is
# shared among about 16 values, each of which may be too low, too high or too sure of itself.
LEVEL = 2e-5
TEST_LEVEL = LEVEL / (16 * 3)
# What is promised: the largest gap of the equations, and the standard error of a settled mean.
PROMISED_GAP, PROMISED_ERROR = 0.05, 0.0125
# A standard error above this is well above the promise. A reference with one has not settled.
LARGE_ERROR = 2 * PROMISED_ERROR
# A value of this many times the first one has blown up, and its size no longer matters.
BLOWN_UP = 1e6
# The tails are light if the mean of the runs is no more skewed than this. It is Cochran's rule.
LIGHT_SKEW = 0.2
# Under heavy tails, this many of the largest runs are capped, which leaves a lower bound.
CAPPED_RUNS = 20
# A value is beyond doubt once its gap, and this many standard errors, fit in what is allowed.
MARGIN = 2.5
# In the units of the twins' `work`: the budget of a curve, and the cost of starting a run.
MOST_WORK, START_WORK = 1.5e8, 1e4
FIRST_RUNS = 32


class Finding(NamedTuple):
    verdict: str
    reason: str = ""


class Claim(NamedTuple):
    """The mean of `name` after each of `steps` is `values`, within a relative `gap`."""

    name: str
    steps: np.ndarray
    values: np.ndarray
    gap: float
    errors: np.ndarray | float = 0.0  # the standard errors, if the values are means of runs
    runs: float = np.inf
    may_be_lower: bool = False  # than the mean
    may_be_higher: bool = False

    def said(self, k: int) -> str:
        said = f"the {self.name} after {self.steps[k]} steps is given as {self.values[k]:.7g}"
        return said if self.runs == np.inf else f"{said} ± {self.errors[k]:.2g} in {self.runs} runs"


def worst(findings: Iterable[Finding]) -> Finding:
    """The first wrong one, or else the first undecided one."""
    found = Finding(RIGHT)
    for finding in findings:
        if finding.verdict == WRONG:
            return finding
        if found.verdict == RIGHT:
            found = finding
    return found


def meaningful_range(training: Training, name: str) -> tuple[float, float]:
    """Below this range a value counts as 0, and above it as blown up."""
    problem = training.problem
    first = problem.measure(np.atleast_2d(problem.start))[name].item()
    return problem.loss.floor * first, BLOWN_UP * first


def pools(training: Training, steps: np.ndarray, work: float) -> Iterator[dict[str, np.ndarray]]:
    """Ever more runs, up to as many as `work` pays for."""
    most = max(int(work / (training.work * steps[-1] + START_WORK)), 2 * FIRST_RUNS)
    generator, count = np.random.default_rng(0), max(FIRST_RUNS, most // 32)
    yield (pool := training.runs(count, steps, generator))
    while count < most:
        more = training.runs(min(2 * count, most - count), steps, generator)
        pool = {name: np.vstack([pool[name], more[name]]) for name in pool}
        count = len(pool["risk"])
        yield pool


def weigh(training: Training, claims: list[Claim], work: float = MOST_WORK) -> Finding:
    """The worst finding on claims that share their steps."""
    steps, ranges = claims[0].steps, {c.name: meaningful_range(training, c.name) for c in claims}
    if expectation.is_exact(training) and claims[0].runs == np.inf:
        means = expectation.means(training, steps)
        return worst(against_mean(c, means[c.name], ranges[c.name][0]) for c in claims)
    for pool in pools(training, steps, work):
        cases = [Evidence(claim, pool[claim.name], *ranges[claim.name]) for claim in claims]
        if all(case.clear.all() for case in cases):
            return Finding(RIGHT)

    def last_word(case: Evidence, k: int) -> Finding:
        if case.claim.runs < np.inf or not case.too_high[k]:
            return case.finding(k)
        # Equations count rare runs, as of an extreme row drawn early. So seek those much harder.
        claim = case.claim._replace(steps=steps[[k]], values=case.claim.values[[k]])
        *_, pool = pools(training, claim.steps, 4 * work)
        return Evidence(claim, pool[claim.name], *ranges[claim.name]).finding(0)

    return worst(last_word(case, k) for case in cases for k in range(len(steps)))


def against_mean(claim: Claim, mean: np.ndarray, floor: float) -> Finding:
    # The two may overflow at different steps.
    values, means = (np.minimum(each + floor, 1e200) for each in (claim.values, mean))
    too_low = (values < means * (1 - claim.gap)) & (not claim.may_be_lower)
    too_high = (values > means * (1 + claim.gap)) & (not claim.may_be_higher)
    return worst(
        Finding(WRONG, f"{claim.said(k)}, and the exact mean is {mean[k]:.7g}")
        for k in np.flatnonzero(too_low | too_high | np.isnan(values))[::-1]
    )


class Shape(NamedTuple):
    """Of each column of a pool of runs."""

    mean: np.ndarray
    spread: np.ndarray  # the standard deviation, over the mean
    error: np.ndarray  # the standard error, over the mean
    skew: np.ndarray  # of the mean
    kurtosis: np.ndarray

    @classmethod
    def of(cls, runs: np.ndarray) -> "Shape":
        mean, root = runs.mean(axis=0), len(runs) ** 0.5
        spread = runs.std(axis=0, ddof=1) / mean
        scores = (runs / mean - 1) / np.maximum(spread, 1e-9)  # Less than this is rounding.
        skew, kurtosis = (np.mean(scores**power, axis=0) for power in (3, 4))
        return cls(mean, spread, spread / root, skew / root, kurtosis)


class Evidence:
    """What runs say of each value of a claim. They have a column for each. Gaps are logarithms."""

    @np.errstate(divide="ignore", invalid="ignore", over="ignore")
    def __init__(self, claim: Claim, runs: np.ndarray, floor: float, ceiling: float):
        self.claim, self.count, mean = claim, len(runs), runs.mean(axis=0)
        self.values, self.stated = claim.values + floor, np.nan_to_num(claim.errors, nan=np.inf)
        self.z = stats.t.isf(TEST_LEVEL, self.count - 1)
        runs = np.minimum(runs + floor, ceiling)
        self.whole = Shape.of(runs)
        self.light = (self.whole.skew <= LIGHT_SKEW) & (runs.max(axis=0) < ceiling)
        cap = np.quantile(runs, max(1 - CAPPED_RUNS / min(self.count, claim.runs), 0.5), axis=0)
        self.capped = Shape.of(np.where(self.light, runs, np.minimum(runs, cap)))

        self.too_low = self._too_low() & (not claim.may_be_lower)
        self.too_high = self._too_high() & (not claim.may_be_higher)
        self.too_sure = self._too_sure() & (not (claim.may_be_lower or claim.may_be_higher))
        self.missed = self.too_low | self.too_high | np.isnan(claim.values)
        both_are_0 = np.maximum(claim.values, mean) <= floor
        both_blew_up = np.minimum(claim.values, mean) >= ceiling
        self.clear = (self._is_near() | both_are_0 | both_blew_up) & ~self.missed & ~self.too_sure

    def _error_of_gap(self, shape: Shape, scale: np.ndarray) -> np.ndarray:
        # A few runs can understate their own error, so ours have a say in it.
        theirs = np.fmax(self.stated / scale, shape.spread / self.claim.runs**0.5)
        return np.hypot(shape.error, theirs)

    def _too_low(self) -> np.ndarray:
        """Runs too rare to be drawn can only raise a mean. So capped runs bound it from below."""
        room = self.z * self._error_of_gap(self.capped, self.values) - np.log1p(-self.claim.gap)
        return np.log(self.capped.mean / self.values) > room

    def _too_high(self) -> np.ndarray:
        """Only light tails bound a mean from above. Cornish and Fisher's term allows for skew."""
        whole, runs = self.whole, self.claim.runs
        z = self.z + (2 * self.z**2 + 1) / 6 * np.maximum(whole.skew, 0)
        room = z * self._error_of_gap(whole, whole.mean) + np.log1p(self.claim.gap)
        above = np.log(self.values / whole.mean) > room
        if runs < np.inf:  # One run that blew up proves little, unless many more do not.
            above = np.where(np.isinf(self.values), self.count >= 30 * runs, above)
        return above & self.light

    def _too_sure(self) -> np.ndarray:
        """Whether a standard error is less than chance allows, by Satterthwaite's χ² law."""
        whole, runs = self.whole, self.claim.runs
        if runs == np.inf:
            return np.zeros(len(self.values), bool)
        freedom = 2 / (np.maximum(whole.kurtosis - 3, 0) / runs + 2 / (runs - 1))
        least_share = np.sqrt(stats.chi2.ppf(TEST_LEVEL, freedom) / freedom)
        least_spread = whole.spread * np.exp(-self.z * np.sqrt(whole.kurtosis / self.count) / 2)
        least = least_share * least_spread * whole.mean / runs**0.5
        matters = self.light & (whole.spread > self.claim.gap) & np.isfinite(self.values)
        return matters & (self.stated < least)

    def _is_near(self) -> np.ndarray:
        """Whether more runs could hardly make the value a wrong one."""
        claim, whole, capped = self.claim, self.whole, self.capped
        room = np.fmax(max(claim.gap, PROMISED_GAP), np.minimum(5 * self.stated / self.values, 0.2))
        not_high = np.log(self.values / capped.mean) + MARGIN * capped.error < room
        not_low = self.light & (np.log(whole.mean / self.values) + MARGIN * whole.error < room)
        return (not_high | claim.may_be_higher) & (not_low | claim.may_be_lower)

    def finding(self, k: int) -> Finding:
        """The verdict on one value, once no more runs can be had."""
        whole, said = self.whole, self.claim.said(k)
        seen = f"{self.count} runs give {whole.mean[k]:.4g} ± {whole.error[k]:.1%}"
        if self.missed[k]:
            return Finding(WRONG, f"{said}, and {seen}")
        if self.too_sure[k]:
            return Finding(WRONG, f"{said}, but one run scatters by {whole.spread[k]:.1%}")
        has_settled = self.light[k] and whole.error[k] < LARGE_ERROR
        if self.clear[k] or (has_settled and np.isfinite(self.values[k])):
            return Finding(RIGHT)
        return Finding(UNDECIDED, f"{said}, and {seen}")
