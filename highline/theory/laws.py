"""Long-time laws for least squares.

The exponents of a constant rate and of AdaGrad-Norm without noise are Proposition 4.4 of
arXiv 2405.19585. The constants and the other laws were derived for this library, by balancing the
leading terms of the Volterra equation. They are checked against solved curves, but not proved.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeGuard

from highline.algorithms.rules.adagrad_norm import AdaGradNorm
from highline.algorithms.rules.base import Rule
from highline.algorithms.rules.constant import Constant
from highline.algorithms.rules.implicit import Implicit
from highline.algorithms.rules.line_search import LineSearch
from highline.algorithms.rules.polyak import Polyak
from highline.algorithms.rules.rmsprop_norm import RMSpropNorm
from highline.numerics.lambert import lambert_gap
from highline.problem.spectra.base import CRITICAL
from highline.results.terms import LOG_TIME, ONE, TIME, PowerTerm
from highline.theory.landscape import Landscape, is_critical, root_below

_UNKNOWN_END = (
    "The rest depends on how the spectrum meets 0, which is known only for PowerLaw and "
    "MarchenkoPastur."
)
_LOOSE_SUPPORT = "The decay depends on the smallest eigenvalue, which lies above the given support."


class Laws(NamedTuple):
    """What is known in one case. Whatever is left out is not."""

    phase: str
    risk: tuple[PowerTerm, ...] = ()  # the excess risk, as a sum
    rate: PowerTerm | float | None = None  # a number, if γ settles
    exponential_rate: float | None = None
    # The limits, where the laws above do not give them.
    risk_limit: float | None = None
    rate_limit: float | None = None
    note: str = ""
    dominant: PowerTerm | None = None  # in laws that end, the term that gives the risk's exponent
    exponent: float | None = None  # of the risk, where its terms are not known
    end: float | None = None  # the u = ∫γ up to which they hold, unless they hold for ever

    def leading(self) -> PowerTerm | None:
        """The term that gives the exponent of the risk: by default, the slowest to fall."""
        return self.dominant or max(self.risk, key=lambda term: term.power, default=None)

    def exponents(self) -> tuple[float | None, float | None]:
        """The powers of t in the excess risk and in the rate."""
        leading, rate = self.leading(), self.rate
        of_rate = None if rate is None else rate.power + 0.0 if isinstance(rate, PowerTerm) else 0.0
        return self.exponent if leading is None else leading.power + 0.0, of_rate

    def elapsed(self) -> PowerTerm | None:
        """u = ∫γ, if it grows as a power."""
        rate = ONE * self.rate if self.rate else None
        return rate * TIME / (1 + rate.power) if rate and rate.power > -1 else None

    def limits(self) -> tuple[float | None, float | None]:
        """Those of the excess risk and of the rate."""
        leading, rate = self.leading(), self.rate_limit if self.rate is None else self.rate
        risk = self.risk_limit if leading is None else leading.limit()
        return risk, rate.limit() if isinstance(rate, PowerTerm) else rate

    def noting(self, sentence: str) -> "Laws":
        return self._replace(note=f"{self.note} {sentence}".strip())


NO_LAW = Laws("unknown", note="No long-time law has been derived for this rule.")


def laws_of(land: Landscape, rule: Rule) -> Laws:
    """At a finite d, a rate that is constant or that settles by itself follows the real steps.

    Other rules follow the equations of large d, as long as those end at a stable rate.
    """
    # Exact types, since a subclass may have changed the rate.
    if type(rule) is Constant:
        return _constant(land, rule.gamma)
    if type(rule) is Implicit:
        # Its rate falls with each sample's length, so no dimension makes it unstable.
        gamma = rule.gamma / (1 + rule.gamma * land.mean)
        return _constant(land.in_the_limit(), gamma)
    if is_adagrad(rule):
        return (_noisy_adagrad if land.noise else _adagrad)(land, rule.eta, rule.b)
    if type(rule) is RMSpropNorm:
        return _rmsprop(land, rule.eta, rule.forgetting_rate)
    if type(rule) in (Polyak, LineSearch) and land.distance == 0:
        return _at_optimum(0.0)
    if type(rule) is Polyak:
        return _noisy_polyak(land) if land.noise else _constant(land, 1 / land.mean)
    if type(rule) is LineSearch:
        return _line_search(land)
    return NO_LAW


def is_adagrad(rule: Rule) -> TypeGuard[AdaGradNorm | RMSpropNorm]:
    return type(rule) is AdaGradNorm or (type(rule) is RMSpropNorm and rule.forgetting_rate == 0)


def unstable(gamma: float, threshold: float, rounding: float) -> Laws | None:
    """The laws of a constant rate that is not below the threshold."""
    if abs(threshold / gamma - 1) <= rounding:
        note = "At the stability threshold, the risk does not converge to 0."
        return Laws("marginal", rate=gamma, note=note)
    note = "γ is above the stability threshold."
    divergent = Laws("divergent", rate=gamma, risk_limit=math.inf, note=note)
    return divergent if gamma > threshold else None


def _unstable_limit(gamma: float) -> str:
    return (
        f"The equations of large d end at γ = {gamma:.6g}, which is not stable at this d, so the "
        "limit of the rate is not known."
    )


def _at_optimum(rate: float | None) -> Laws:
    return Laws("at rest", (0 * ONE,), rate, note="X₀ is already a minimiser, and stays one.")


def _constant(land: Landscape, gamma: float) -> Laws:
    if land.distance == 0 and not land.noise:
        return _at_optimum(gamma)
    if gamma == 0:
        return Laws("at rest", rate=0.0, note="The rate is 0, so the risk keeps its first value.")
    if laws := unstable(gamma, land.threshold, CRITICAL):
        if laws.phase == "divergent" and gamma * land.mean < 2:
            return laws.noting("The mean risk diverges, though a typical run may not.")
        return laws
    margin = land.margin(gamma)
    if land.noise:
        return Laws("plateau", (ONE * land.noise / (2 * margin),), gamma)
    return _steady(land, gamma, margin)


def _steady(land: Landscape, gamma: float, margin: float) -> Laws:
    """No noise, and a rate that tends to γ."""
    if land.tails:
        # SGD's own noise amplifies the risk of gradient flow by 1/(1 − γm/2).
        risk = tuple(tail.at(gamma * TIME) * (1 + 1 / margin) for tail in land.tails)
        return Laws("steady rate", risk, gamma)
    if land.gap == 0:
        return Laws("steady rate", rate=gamma, risk_limit=0.0, note=_UNKNOWN_END)
    return _exponential(gamma, land.exponential_rate(gamma, margin))


def _exponential(gamma: float | None, rho: float | None) -> Laws:
    if rho is None:
        return Laws("exponential", rate=gamma, risk_limit=0.0, note=_LOOSE_SUPPORT)
    note = "Only the rate of the exponential is known, not the factor before it."
    return Laws("exponential", (), gamma, rho, risk_limit=0.0, note=note)


def _adagrad(land: Landscape, eta: float, b: float) -> Laws:
    m = land.mean
    if land.distance == 0:
        return _at_optimum(eta / b)
    if land.tails and is_critical(land.tails[0].kappa):
        scale = land.tails[0].scale
        u = (ONE * eta) ** 2 * TIME / (m * scale * LOG_TIME)
        note = "These laws are the leading order only, and are approached as slowly as 1/ln t."
        return Laws("critical", (scale / u,), u.derivative(), note=note)
    if land.tails and land.tails[0].kappa < 1:
        scale, kappa = tail = land.tails[0]
        u = ((1 - kappa) * (2 - kappa) * (ONE * eta) ** 2 * TIME / (m * scale)) ** (1 / (2 - kappa))
        return Laws("vanishing rate", (tail.at(u),), u.derivative())
    if land.distance == math.inf:
        return Laws("vanishing rate", risk_limit=0.0, rate_limit=0.0, note=_UNKNOWN_END)
    # With y = 2/(mγ), the sum y − ln y + ‖X − X*‖²/(2η²) is conserved, and the distance ends at 0.
    start = 2 * b / (eta * m)
    margin = lambert_gap(max(start - 1 - math.log(start), 0.0) + land.distance / eta / eta / 2)
    if not 0 < margin < math.inf:
        raise ValueError(f"the limit of γ at eta = {eta:g} is beyond floats; rescale the problem")
    gamma = 2 / (m * (1 + margin))
    if land.is_finite and gamma >= land.threshold:
        # In a run, γ goes on falling until the risk does.
        return Laws("exponential", risk_limit=0.0, note=_unstable_limit(gamma))
    return _steady(land.in_the_limit(), gamma, margin)


def _noisy_adagrad(land: Landscape, eta: float, b: float) -> Laws:
    gradient = ONE * land.mean * land.noise
    # G tends to mω², so γ = η/√(b² + mω²t).
    shifted = PowerTerm(power=1, log_shift=2 * math.log(b) - gradient.log_scale)
    rate = eta * (gradient * shifted) ** -0.5
    if land.distance > 0 and land.gap == 0 and not land.tails:
        return Laws("vanishing rate", rate=rate, risk_limit=0.0, note=_UNKNOWN_END)
    u = 2 * eta * (TIME / gradient) ** 0.5
    kappa = land.tails[0].kappa if land.tails else math.inf
    phase = "critical" if is_critical(kappa) else "vanishing rate" if kappa < 1 else "noise-limited"
    return Laws(phase, (*(tail.at(u) for tail in land.tails), rate * gradient / 4), rate)


def _rmsprop(land: Landscape, eta: float, alpha: float) -> Laws:
    if land.distance == 0 and not land.noise:
        return _at_optimum(None)
    # At the fixed point γ²G = αη², and the distance stands still, so the excess risk is γG/4.
    # That must be the plateau of the constant rate γ. In the limit, this is a quadratic in γ.
    quiet = eta * math.sqrt(alpha * land.mean / 8)
    noisy = (quiet + math.hypot(quiet, math.sqrt(2 * land.noise))) / 2
    gamma = min(land.in_the_limit().threshold * (quiet / noisy), land.threshold)
    if land.is_finite and land.noise:
        weight = alpha * eta / land.noise * eta / 2
        gamma = root_below(lambda x: x - weight * land.margin(x) if x else -1.0, gamma) or gamma
    return Laws("plateau", ((ONE * eta) ** 2 * alpha / (4 * gamma),), gamma)


def _line_search(land: Landscape) -> Laws:
    m2, noise = land.mean_square, land.noise
    if land.tails:
        scale, kappa = tail = land.tails[0]
        u = (2 * kappa * TIME / m2) ** 0.5
        if noise:
            u = (2 * kappa * (2 + kappa) * scale * TIME / m2 / noise) ** (1 / (2 + kappa))
        return Laws("vanishing rate", (tail.at(u),), u.derivative())
    if land.gap == 0:
        return Laws("unknown", note=_UNKNOWN_END)
    x = land.slowest(lambda x, resonance: x * (land.mean + resonance) - m2)  # x·⟨λ²/(λ − x)⟩ = m₂
    if noise:  # The risk falls at the rate γ²m₂R, at all times.
        return _noise_limited(land, x, lambda rate: rate**2 * TIME * m2 * noise / 2)
    if x is None:
        return _exponential(None, None)
    gamma = 2 * x / m2
    if land.is_finite and gamma >= land.threshold:
        return Laws("unknown", note=_unstable_limit(gamma))
    return _exponential(gamma, 2 * gamma * x)


def _noisy_polyak(land: Landscape) -> Laws:
    m = land.mean
    if land.threshold * m <= 1:
        return Laws("unknown", note="Far from X*, the rate is 1/m, which is unstable at this d.")
    if land.tails:
        scale, kappa = tail = land.tails[0]
        u = (4 * (1 + kappa) * scale * TIME / m / land.noise) ** (1 / (1 + kappa))
        return Laws("vanishing rate", (2 * tail.at(u),), u.derivative())
    if land.gap == 0:
        return Laws("unknown", note=_UNKNOWN_END)
    # With γ = 1/(2xt) every mode falls as 1/t, and Polyak's rule becomes ⟨λ²/(λ − x)⟩ = 2m.
    x = land.slowest(lambda x, resonance: resonance - m)
    return _noise_limited(land, x, lambda rate: rate * m * land.noise / 2)


def _noise_limited(land: Landscape, x: float | None, risk: Callable[..., PowerTerm]) -> Laws:
    """The rate is 1/(2xt), and the `risk` is a function of it."""
    if x is None:
        return Laws("noise-limited", risk_limit=0.0, rate_limit=0.0, note=_LOOSE_SUPPORT)
    # The slowest mode forgets its start as t^(−λ_min/x), against a risk of 1/t.
    pace = "1/ln t" if x == land.gap else f"t^(−{min(land.gap / x - 1, 1):.2g})"
    rate, note = ONE / (2 * x * TIME), f"The relative error falls about as {pace}."
    return Laws("noise-limited", (risk(rate),), rate, note=note)
