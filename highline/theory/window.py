"""The power laws that a scaling law follows before its smallest eigenvalue relaxes.

With λ_j = j^(−a) and X*_j = j^(−b), sums over j are integrals against the density λ^(−1−1/a)/a
while 1 ≪ u = ∫γ ≪ 1/λ_min. The initial error then leaves a risk of order u^(−κ), where
κ = (a + 2b − 1)/a. If b > 1/2, most of X* lies in the first few directions, and some of it spills
into the slow ones: through the noise of SGD's first steps, and through random features.
"""

import copy
import math

import numpy as np

from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.line_search import LineSearch
from highline.algorithms.rules.polyak import Polyak
from highline.problem.scaling_law import ScalingLaw
from highline.problem.spectra.base import CRITICAL
from highline.results.terms import ONE, TIME, PowerTerm
from highline.theory.landscape import Landscape, Tail, is_critical, power_tail
from highline.theory.laws import Laws, is_adagrad, laws_of

# A window must end at least this many times later than it starts.
SHORTEST_WINDOW = 10.0
# AdaGrad-Norm counts as a constant rate if it never falls below this share of its first value.
HARDLY_ADAPTS = 0.9

_NO_WINDOW = (
    "These laws hold once the smallest eigenvalue has relaxed. No power law is known before that."
)


def window_of(land: Landscape, rule: Rule, final: Laws) -> Laws:
    """The laws of a scaling law's window, or else the `final` ones, which hold as t → ∞."""
    if not (law := land.law) or final.phase in ("at rest", "divergent", "marginal"):
        return final
    found = _Powers(law, land).window(rule) if law.eigenvalue_exponent else None
    return found or (final if final.phase == "unknown" else final.noting(_NO_WINDOW))


class _Powers:
    """The tails of a scaling law's risk, as powers of u."""

    def __init__(self, law: ScalingLaw, land: Landscape) -> None:
        problem, self.kappa = land.problem, law._kappa
        self.d, self.a = d, a = problem.dimension or 1, law.eigenvalue_exponent
        self.spills = self.kappa > 1 and not is_critical(self.kappa)
        self.has_features = law is not problem.spectrum
        self.values, self.squares = law._counted()[0], law._master_terms[2]
        self.smallest = max(land.gap, min(d, law.dimension) ** -a)
        # What the features cannot fit is small beside the risk until the window ends.
        self.land = copy.copy(land)
        self.land.noise, self.land.distance = problem.noise_std**2, float(self.squares.sum())

    def window(self, rule: Rule) -> Laws | None:
        if self.kappa <= CRITICAL:
            return None
        land = self.land
        if is_adagrad(rule):
            return self._adagrad(rule, rule.eta, rule.b)
        if type(rule) in (Constant, Polyak) and not land.noise:
            gamma = rule.gamma if isinstance(rule, Constant) else 1 / land.mean
            return self._steady(land, gamma) if gamma < land.threshold else None
        # These rates follow the risk, so SGD's first steps must not be what is left of it.
        if type(rule) in (Polyak, LineSearch) and self.a > 1 and self.kappa < 2 - 1 / self.a:
            mean = land.mean if type(rule) is Polyak else land.mean_square
            return self._vanishing(rule, 1 / mean)
        return None

    def _adagrad(self, rule: Rule, eta: float, b: float) -> Laws | None:
        quiet = copy.copy(self.land)
        quiet.noise = 0.0
        gamma = laws_of(quiet, rule).rate
        if not isinstance(gamma, float):
            return None
        if self.land.noise:
            return self._vanishing(rule, gamma) if self.a > 1 else None
        if not (self.spills or gamma > HARDLY_ADAPTS * eta / b):
            return None if is_critical(self.kappa) else self._vanishing(rule, eta / b)
        # ∫γ²·2mR dt = 2η²·ln(γ₀/γ), which is only rounding if the rate never moves.
        fall = math.log(eta / b / gamma)
        noise = 2 * eta * eta * fall / quiet.mean if fall > 1e-6 else None
        return self._steady(quiet.in_the_limit(), gamma, noise)

    def _steady(self, land: Landscape, gamma: float, noise: float | None = None) -> Laws | None:
        """For a rate that settles at γ. If it was not always γ, `noise` is ∫γ²·2R dt."""
        # For a < 1 the trace lies in directions that stay still, and so return no noise yet.
        gain = 1 + 1 / land.margin(gamma) if self.a > 1 else 1.0
        spilt = self._from_features()
        if self.spills:
            if noise is None:
                slowing = 1 - self.values / land.neutral(gamma) if land.is_finite else 1.0
                noise = gain * gamma * float((self.squares / slowing).sum()) / 2
            noise /= land.batch_size
            floor = Tail(ONE * noise * land.batch_size * land.mean_square / 2, 0.0)
            spilt.append(self._tail(noise / self.d, 2 - 1 / self.a) if self.a > 0.5 else floor)
        # For a ≤ 1, what is spilt is known only in its order of size.
        known, later = (spilt, []) if self.a > 1 else ([], spilt)
        risk = tuple(tail.at(gamma * TIME) * gain for tail in [self._signal(), *known])
        return self._bounded(Laws("steady rate", risk, gamma), later, 0.0)

    def _vanishing(self, rule: Rule, first_rate: float) -> Laws | None:
        """The laws of a `PowerLaw` with the same κ. They start once γ is below `first_rate`."""
        land = self.land.in_the_limit()
        land.tails = [self._signal()]
        laws = laws_of(land, rule)
        assert isinstance(laws.rate, PowerTerm)
        start = laws.rate.time_at(first_rate)
        if land.noise:
            start = max(start, *(term.time_at(land.noise / 2) for term in laws.risk))
        return self._bounded(laws, self._from_features(), start)

    def _tail(self, size: float, kappa: float) -> Tail:
        return power_tail(size, 1 / self.a, kappa)

    def _signal(self) -> Tail:
        return self._tail(1.0, self.kappa)

    def _from_features(self) -> list[Tail]:
        if not (self.has_features and (self.spills or is_critical(self.kappa))):
            return []
        if self.a > 1:
            return [self._tail(self.land.distance / self.d, 1 - 1 / self.a)]
        return [Tail(ONE * self.land.distance * self.smallest / 2, 0.0)]

    def _bounded(self, laws: Laws, later: list[Tail], start: float) -> Laws | None:
        """End the laws where the smallest eigenvalue relaxes, or a `later` tail overtakes them."""
        elapsed = laws.elapsed()
        assert elapsed is not None
        relaxes = 1 / (2 * self.smallest)
        end = min([relaxes, *((t.at(TIME) / self._signal().at(TIME)).time_at(1.0) for t in later)])
        first, last = max(start, elapsed.time_at(1.0)), end and elapsed.time_at(end)
        if not 0 < SHORTEST_WINDOW * first < last < math.inf:
            return None
        cause = "the smallest eigenvalue relaxes" if end == relaxes else "the decay slows"
        laws = laws.noting(
            f"These laws hold well after t = {first:.2g} and well before {last:.2g}, when {cause}."
        )
        return _with_longest_term(laws._replace(end=end), first, last)


def _with_longest_term(laws: Laws, first: float, last: float) -> Laws:
    """The exponent is that of the term that is the largest for the most decades."""
    t = np.geomspace(first, last, 1000)
    largest = np.argmax([term.at(t) for term in laws.risk], axis=0)
    laws = laws._replace(dominant=laws.risk[np.bincount(largest).argmax()])
    changes = [
        f"{laws.risk[largest[k]].power:.6g} until t = {t[k]:.2g}, then "
        for k in np.flatnonzero(np.diff(largest))
    ]
    final = laws.risk[largest[-1]].power
    return laws.noting(f"The exponent is {''.join(changes)}{final:.6g}.") if changes else laws
