"""The Polyak step and the line search that people run, which see only the batch.

On least squares, a batch's loss, its G and its curvature all scale alike with its residuals. So in
high dimensions, both are constant rates.
"""

import math
from functools import partial
from typing import Annotated, Any

import numpy as np

from highline.algorithms.rules.base import Quantities, Rule
from highline.algorithms.updates.base import BatchFactor, Course, Gaps, Response, Setting, Update
from highline.base import checks
from highline.base.arrays import Floats
from highline.models.batches import Batch, fall, mean_loss

# A search with more trials than this between two rates that differ by a factor of e is refused.
LARGEST_SHRINK = 0.99
# Each of two rates with at least this chance makes a tie.
TIE = 0.05


class SampledRate(Rule, BatchFactor):
    """A rule whose whole rate is the batch's factor."""

    _is_rate = _scale_free = True

    def rate(self, now: Quantities, memory: Any) -> float:
        return 1.0

    def _updates(self) -> tuple[Update, ...]:
        return (self,)


class StochasticPolyak(SampledRate):
    """γ = min(`max_rate`, f̄/(c·G)), from the batch's mean loss f̄ and its G = ‖g‖²/d.

    This is SPS_max of arXiv 2002.10542, where 0 stands for each batch's least loss. Results report
    the rate that a run's batch gives, and a prediction gives its mean.

    Args:
        c: The constant c, above 0.
        max_rate: The largest γ. In the usual units, that is a step size of γ/d.
    """

    c: checks.Positive = 0.5
    max_rate: float = math.inf

    def __post_init__(self) -> None:
        super().__post_init__()
        self._set(max_rate=checks.plain(self.max_rate))
        if not (isinstance(self.max_rate, float) and self.max_rate == math.inf):
            self._set(max_rate=checks.number("max_rate", self.max_rate, above=0))

    def _factor(self, batch: Batch) -> float:
        if batch.squared_gradient == 0:
            return 0.0
        return min(max(mean_loss(batch), 0.0) / batch.squared_gradient / self.c, self.max_rate)

    def _response(self, variance: float | Floats, mean: float, setting: Setting) -> Response:
        rate = min(setting.batch_size / (2 * self.c * mean), self.max_rate)
        return Response(rate, rate * rate * variance, rate)


class Armijo(SampledRate):
    """γ is the largest `max_rate`·ρ^j whose step lowers the batch's mean loss by at least c·γ·G.

    This is the stochastic line search of arXiv 1905.09997, started afresh at every step. Results
    report the rate that a run's batch gives, and a prediction gives its mean.

    Args:
        max_rate: The first γ to try. In the usual units, that is a step size of γ/d.
        c: The constant c, between 0 and 1.
        shrink: ρ, above 0 and at most 0.99.
    """

    max_rate: checks.Positive
    c: Annotated[float, partial(checks.number, above=0, below=1)] = 0.5
    shrink: Annotated[float, partial(checks.number, above=0, at_most=LARGEST_SHRINK)] = 0.5

    def _factor(self, batch: Batch) -> float:
        loss, rate = mean_loss(batch), self.max_rate
        # Past this, the wanted fall is lost in the loss's rounding, and no trial could show it.
        least = 1e-13 * abs(loss) / batch.squared_gradient if batch.squared_gradient else rate
        wanted = self.c * batch.squared_gradient
        while rate > least and not fall(batch, loss, rate) >= wanted * rate:
            rate *= self.shrink
        return rate

    def _response(self, variance: float | Floats, mean: float, setting: Setting) -> Response:
        rates, chances = self._law(mean, setting)
        rate = float(chances @ rates)
        return Response(rate, chances @ rates**2 * variance, rate)

    def _law(self, mean: float, setting: Setting) -> tuple[Floats, Floats]:
        """The rates that the search can end on, for least squares, and the chance of each.

        A rate passes if it is below 2(1 − c)·B over the batch's curvature along g. That is nearly
        m, and what little it varies decides a tie. It is given a gamma law, which is exact for one
        sample and K = I.
        """
        from scipy.special import gammainc

        curvature = mean + (setting.batch_size - 1) * setting.spread / mean
        spread = max(math.sqrt(2 * setting.spread) / curvature, 1e-7)
        limit = 2 * (1 - self.c) * setting.batch_size / curvature
        first, last = (
            max(math.log(limit / self.max_rate / ratio, self.shrink), 0.0)
            for ratio in (max(1 - 9 * spread, 0.01), 1 + 9 * spread + 40 * spread**2)
        )
        rates = self.max_rate * self.shrink ** np.arange(math.floor(first), math.ceil(last) + 1)
        passing = gammainc(spread**-2, limit / rates / spread**2)
        return rates, passing - np.append(0.0, passing[:-1])

    def _gaps(self, setting: Setting, course: Course) -> Gaps:
        yield from super()._gaps(setting, course)
        if not setting.spread:
            return
        if not setting.least_squares:
            varying = math.sqrt(setting.spread) / setting.mean
            yield "a line search on this loss ties in some batches", 4 * varying
            return
        rates, chances = self._law(setting.mean, setting)
        if len(tied := rates[chances > TIE]) > 1 and self.shrink < 0.8:
            yield (
                f"the search is near a tie between the rates {tied[0]:.3g} and {tied[1]:.3g}",
                0.25,
            )
