"""What theory says about the end of a curve."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from highline.algorithms.rules.base import Rule
from highline.algorithms.updates.optim import optimiser_in
from highline.base import checks
from highline.base.arrays import Array, Floats
from highline.numerics.lambert import lambert_gap
from highline.problem.problem import Problem
from highline.results import curve_plots
from highline.results.base import Result
from highline.results.plotting import Canvas
from highline.results.terms import PowerTerm, exp
from highline.results.text import Summary

NUMBERS = (
    "excess_risk_exponent",
    "exponential_rate",
    "excess_risk_limit",
    "learning_rate_exponent",
    "learning_rate_limit",
    "stability_threshold",
)
# The times over which the laws are drawn by themselves.
DRAWN_TIMES = (1e2, 1e12)
# Over a long curve, they start at this time.
LATE = 10.0


class Asymptotics(Result):
    """The long-time laws of one rule on one problem.

    Where nothing is known, a number is `None`, and a function raises `ValueError`.

    Attributes:
        phase: The kind of behaviour: `"steady rate"`, `"critical"`, `"vanishing rate"`,
            `"noise-limited"`, `"exponential"`, `"plateau"`, `"marginal"`, `"divergent"`,
            `"at rest"`, `"infinite initial risk"` or `"unknown"`.
        excess_risk_exponent: The power of t in the excess risk, negative for decay.
        exponential_rate: ρ, where the logarithm of the excess risk falls as −ρt.
        excess_risk_limit: The excess risk as t → ∞.
        learning_rate_exponent: The power of t in γ.
        learning_rate_limit: γ as t → ∞.
        stability_threshold: The mean risk at a constant rate stays bounded exactly below it. It is
            2/m for a law, where m = Tr K / d, and lower for a problem with a dimension.
        note: What is not known, or is approached slowly. It may be empty.
        problem: The problem.
        rule: The rule.
        batch_size: How many samples each step averages.
    """

    phase: str
    excess_risk_exponent: float | None
    exponential_rate: float | None
    excess_risk_limit: float | None
    learning_rate_exponent: float | None
    learning_rate_limit: float | None
    stability_threshold: float | None
    note: str
    problem: Problem
    rule: Rule
    # Sums of terms, which are empty where no law is known.
    _risk: tuple[PowerTerm, ...]
    _rate: tuple[PowerTerm, ...]
    # On a power law: u(t) = ∫γ, and as a function of d, the λ for which the laws end at 2λu = 1.
    _elapsed: PowerTerm | None
    _smallest: PowerTerm | None
    batch_size: int = 1

    def excess_risk(self, t: ArrayLike) -> Any:
        """The law of the excess risk, with its constant, at one time or at an array of times."""
        return self._evaluate("excess risk", self._risk, t)

    def learning_rate(self, t: ArrayLike) -> Any:
        """The law of γ, with its constant, at one time or at an array of times."""
        return self._evaluate("learning rate", self._rate, t)

    def crossover_time(self, d: int | None = None) -> float:
        """The time near which a problem of dimension d leaves the power law.

        It solves 2·λ_min·∫γ = 1, where λ_min, which is d^(−1/(1−β)) for a `PowerLaw`, has one
        eigenvalue's share of the law below it. It gives a scale, not a sharp instant.

        Args:
            d: The dimension. A scaling law has its own, and its power law may end sooner, as
                `.note` then says.
        """
        if self._elapsed is None or self._smallest is None:
            raise self._unknown(
                "no crossover time", "It needs a power-law spectrum, and a law for the rate."
            )
        own = self.problem.dimension
        size = checks.integer("d", own if d is None else d)
        if own not in (None, size):
            raise ValueError(f"these laws are for d = {own}, but got d = {size}; leave d out")
        u, smallest = self._elapsed, self._smallest
        wanted = -math.log(2) - smallest.log_scale - smallest.power * math.log(size) - u.log_scale
        if not u.logs:
            return exp(wanted / u.power)
        # On the critical line u ∝ t/ln t, so x = ln t solves x − ln x = wanted.
        if wanted <= 1:
            raise ValueError(f"at d = {size} the law ends before it starts; use a larger d")
        return exp(1 + lambert_gap(wanted - 1))

    def _evaluate(self, quantity: str, terms: tuple[PowerTerm, ...], t: ArrayLike) -> Any:
        times = checks.array("t", t, ndim=(0, 1, 2), at_least=0, bytes_each=48)
        if not terms:
            raise self._unknown(f"no law for the {quantity}", self.note)
        if times.min() <= (earliest := _earliest(terms)):
            raise ValueError(
                f"t must be above {earliest} in the law {_formula(terms)}, but got {times.min():g}"
            )
        values = _sum_at(terms, times)
        return values if times.ndim else float(values)

    def _unknown(self, what: str, why: str) -> ValueError:
        return ValueError(f"{what} is known for {self.rule!r} on {self.problem!r}. {why}".strip())

    def _sentences(self) -> list[str]:
        """What becomes of the excess risk, and of the learning rate."""
        risk = f"~ {_formula(self._risk)}" if self._risk else "is not known"
        if self.exponential_rate is not None:
            risk = f"falls as exp(-{self.exponential_rate:.6g}·t)"
        elif not self._risk and self.excess_risk_exponent:
            risk = f"falls as t^({self.excess_risk_exponent:.6g})"
        elif not self._risk and self.excess_risk_limit is not None:
            risk = f"tends to {self.excess_risk_limit:.6g}"
        rate = f"~ {_formula(self._rate)}" if self._rate else "is not known"
        if not self._rate and self.learning_rate_limit is not None:
            rate = f"tends to {self.learning_rate_limit:.6g}"
        return [f"The excess risk {risk}.", f"The learning rate {rate}."]

    def _summary(self) -> Summary:
        yield f"Asymptotics of {self.rule!r} on {self.problem!r}"
        yield from (f"Phase: {self.phase}.", *self._sentences())
        if self.stability_threshold is not None:
            threshold = f"γ = {self.stability_threshold:.6g}"
            if isinstance(self.rule, Rule) and (optimiser := optimiser_in(self.rule)):
                lr = optimiser._lr_for(self.stability_threshold, self.problem.dimension or 1)
                threshold = f"lr = {lr:.6g}, which is {threshold}"
            yield f"A constant rate is stable below {threshold}."
        yield self.note

    def _table(self) -> dict[str, Array]:
        numbers = {name: np.array([getattr(self, name)], dtype=float) for name in NUMBERS}
        return {"phase": np.array([self.phase]), **numbers}

    def _draw(self, canvas: Canvas) -> None:
        t = np.geomspace(*DRAWN_TIMES, 101)
        laws: dict[str, Floats | None] = {
            "excess_risk": self.excess_risk(t) if self._risk else None,
            "learning_rate": self.learning_rate(t) if self._rate else None,
        }
        curve_plots.draw(canvas._replace(style={"linestyle": "--"} | canvas.style), t, laws)
        for panel, law in zip(canvas.panels, laws.values(), strict=True):
            if law is None and not panel.lines:
                panel.text(0.5, 0.5, "no law is known", ha="center", transform=panel.transAxes)

    def _line_over(self, name: str, times: Floats, values: Floats) -> tuple[Floats, Floats]:
        """The times and values of the law for a curve of this quantity, if that is known."""
        t = np.unique(times[times >= min(LATE, times.max() / LATE)])
        is_risk = name in ("risk", "excess_risk")
        if self.exponential_rate is None or not is_risk:
            terms = self._risk if is_risk else self._rate if name == "learning_rate" else ()
            t = t[t > _earliest(terms)] if terms else t[:0]
            return t, _sum_at(terms, t) + (name == "risk") * self.problem._noise_variance() / 2
        if not (values > 0).any():
            return t[:0], t[:0]
        # Only the slope is known, so the line goes through the curve's last positive value.
        last = np.argmax(np.where(values > 0, times, -1.0))
        with np.errstate(over="ignore"):
            return t, values[last] * np.exp(self.exponential_rate * (times[last] - t))


def _earliest(terms: tuple[PowerTerm, ...]) -> float:
    """The time after which every term is finite and real."""
    if any(term.logs for term in terms):
        return 1
    return 0 if any(term.power and term.log_shift == -math.inf for term in terms) else -math.inf


def _sum_at(terms: tuple[PowerTerm, ...], t: Floats) -> Floats:
    return sum((term.at(np.maximum(t, math.ulp(0.0))) for term in terms), np.zeros(t.shape))


def _formula(terms: tuple[PowerTerm, ...]) -> str:
    return " + ".join(map(repr, terms))
