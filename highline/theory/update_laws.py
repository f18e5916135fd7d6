"""Long-time laws for a constant rate with momentum, weight decay or an average.

They were derived for this library. They are checked against solved curves, but not proved.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from highline.algorithms.rules.constant import Constant
from highline.algorithms.updates.averaging import Averaged, ScheduleFree
from highline.algorithms.updates.base import Update
from highline.algorithms.updates.momentum import DANA, Momentum
from highline.algorithms.updates.weight_decay import WeightDecay
from highline.problem.spectra.base import CRITICAL
from highline.results.terms import ONE, TIME, PowerTerm
from highline.theory.landscape import Landscape, Tail
from highline.theory.laws import NO_LAW, Laws, unstable
from highline.theory.stability import NoiseLoop
from highline.theory.window import window_of

_KNOWN = Momentum, DANA, WeightDecay, Averaged, ScheduleFree


class Decay(NamedTuple):
    """What becomes of a tail of the initial error: an exponent, and its term if that is known."""

    exponent: float
    term: PowerTerm | None = None


def has_laws(updates: Sequence[Update]) -> bool:
    momenta = sum(isinstance(update, Momentum | DANA) for update in updates)
    return momenta <= 1 and all(type(update) in _KNOWN for update in updates)


def laws_with_updates(
    land: Landscape, gamma: float | None, updates: Sequence[Update]
) -> tuple[Laws, Laws, float]:
    """The laws of any window, those as t → ∞, and the threshold. γ is `None` unless constant."""
    updates = [u for u in updates if not (isinstance(u, WeightDecay | DANA) and u.strength == 0)]
    loop = NoiseLoop(land, updates)
    threshold, decays = loop.threshold(), not all(update._homogeneous for update in updates)
    window = None
    if gamma is None:
        final = NO_LAW
    elif gamma == 0 or (land.distance == 0 and not land.noise and not decays):
        final = Laws("at rest", rate=gamma, note="X never moves.")
    elif past := unstable(gamma, threshold, 100 * CRITICAL):
        final = past
    elif decays:
        note = "Weight decay holds X away from X*. Use predict for the height of the plateau."
        final = Laws("plateau", rate=gamma, note=note)
    else:
        stable = _Stable(loop, gamma)
        final = stable.overflow() or (stable.noisy() if land.noise else stable.noiseless())
        window = None if final.phase == "divergent" else stable.window()
    return window or final, final, threshold


class _Stable:
    """A stable rate with no weight decay."""

    def __init__(self, loop: NoiseLoop, gamma: float) -> None:
        self.problem, self.land, self.gamma, self.loop = loop.land.problem, loop.land, gamma, loop
        self.k, updates = loop.share(gamma), loop.updates
        self.dana = next((u for u in updates if isinstance(u, DANA)), None)
        average = next((u for u in updates if isinstance(u, Averaged | ScheduleFree)), None)
        self.moving = isinstance(average, Averaged) and average.forgetting_rate is not None
        # A polynomial average forgets the start as t^(−j), and takes the gradient at a share of X.
        self.power = average.power if average and not self.moving else None
        self.share_of_x = 1 - average.beta if isinstance(average, ScheduleFree) else 1.0
        self.j = math.inf if self.power is None else (1 + self.power) / self.share_of_x

    def noisy(self) -> Laws:
        risk, j = self.land.noise / (2 * (1 - self.k)), self.j
        if self.moving:
            return Laws("plateau", rate=self.gamma, note="Use predict for the plateau's height.")
        if self.power is None:
            return Laws("plateau", (ONE * risk * self.k,), self.gamma)
        if self.dana or not (self.land.gap or self.land.tails):
            return NO_LAW
        d = self.problem.dimension or math.inf
        directions = self.problem.spectrum._positive_share() + self.k / d
        averaged = ONE * risk * j * j / (2 * j - 1) * directions / self.land.batch_size / TIME
        tails = [decay.term for decay in map(self._decay, self.land.tails) if decay.term]
        slow = any(term.power > -1 for term in tails)
        return Laws("steady rate" if slow else "noise-limited", (*tails, averaged), self.gamma)

    def noiseless(self) -> Laws:
        if self.dana and self.power is not None:
            return NO_LAW
        if self.land.tails:
            decays = [self._decay(tail) for tail in self.land.tails]
            # A moving average smooths away an unknown part of SGD's own noise.
            if decays[0].term and not self.moving:
                terms = tuple(decay.term for decay in decays if decay.term)
                return Laws("steady rate", terms, self.gamma)
            return self._exponent_only(decays[0].exponent)
        if not self.land.gap:
            return NO_LAW
        if self.power is not None:
            return self._exponent_only(-2 * self.j)
        if self.dana and self.dana.decay:
            return self._exponent_only(None)
        return Laws("exponential", rate=self.gamma, risk_limit=0.0, note="Its rate is not known.")

    def overflow(self) -> Laws | None:
        """DANA may blow up before it has faded. On a scaling law of finite trace, it then does."""
        if not (self.dana and self.land.is_finite):
            return None
        times = np.geomspace(1 / self.gamma, 1 / (self.gamma * self.land.gap or 1e-30), 30).tolist()
        if len(late := [t for t in times if self.loop.share(self.gamma, t) > 1]) <= 1:
            return None
        a = max(self.land.law.eigenvalue_exponent if self.land.law else 1, 1)
        note = (
            f"From t = {late[0]:.2g}, the momentum gives back more risk than it takes. "
            f"Lower its strength, or raise its decay to {1 / a:.3g} or more."
        )
        return Laws("divergent" if a > 1 else "unknown", rate=self.gamma, note=note)

    def window(self) -> Laws | None:
        """What the updates make of the tail that leads plain SGD's risk on a scaling law."""
        land, law = self.land, self.land.law
        if not law or law.eigenvalue_exponent <= 1 or (self.dana and self.power is not None):
            return None
        plain = window_of(land, Constant(min(self.gamma, land.threshold / 2)), NO_LAW)
        if not plain.dominant or (law is not self.problem.spectrum and law._kappa >= 1):
            return None
        laws = self._exponent_only(self._decay(Tail(ONE, -plain.dominant.power)).exponent)
        return laws.noting("It holds until the smallest eigenvalue relaxes.")

    def _exponent_only(self, exponent: float | None) -> Laws:
        note = "The factor before the power is not known." if exponent else ""
        return Laws("steady rate", rate=self.gamma, risk_limit=0.0, note=note, exponent=exponent)

    def _decay(self, tail: Tail) -> Decay:
        kappa, plain = tail.kappa, tail.at(self.gamma * TIME)
        if self.power is not None:
            if kappa >= 2 * self.j - CRITICAL:
                return Decay(-2 * self.j)
            factor = _averaging_factor(kappa, self.j, 2 + self.power)
            return Decay(-kappa, plain * factor * (ONE * self.share_of_x) ** -kappa)
        if not self.dana or self.dana.decay > 1:
            return Decay(-kappa, plain / (1 - self.k))

        dana, fading = self.dana, self.dana.decay
        phi = (2 * dana.theta + fading) / (2 - fading)
        if fading == 1 or phi <= 2 * kappa + CRITICAL:
            return Decay(-kappa - min(phi, 2 * kappa) * (1 - fading) / 2)
        # The modes are Bessel functions of v√λ, where v = ∫√(γμ).
        speed = (ONE * self.gamma * dana.strength * (TIME / dana.tau) ** -fading) ** 0.5
        v, middle = speed * TIME / (1 - fading / 2), (phi + 1) / 2
        log_factor = 2 * (math.lgamma(middle) - math.lgamma(middle - kappa))
        log_factor += math.lgamma(phi - 2 * kappa) - math.lgamma(phi - kappa) + kappa * math.log(8)
        term = tail.at(v**2) * PowerTerm(log_factor) / (1 - self.k)
        return Decay(term.power, term)


def _averaging_factor(kappa: float, a: float, b: float) -> float:
    """∫ z^(κ−1)·M(a, b, −z)² dz over the same for e^(−z). Kummer's M is a mode's average.

    M cancels badly at a large a, so this is Parseval's integral of its Mellin transform.
    """
    from scipy.special import loggamma

    log_y = np.arange(-60, math.log(100 * a), 0.05)
    s = kappa / 2 + 1j * np.exp(log_y)
    log_mellin = loggamma(s) + loggamma(a - s) - loggamma(a) + loggamma(b) - loggamma(b - s)
    integral = np.trapezoid(np.exp(2 * log_mellin.real + log_y), log_y) / math.pi
    return float(integral * 2**kappa / math.gamma(kappa))
