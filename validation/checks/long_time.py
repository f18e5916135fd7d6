"""Each long-time law of `asymptotics`, against solved curves."""

import itertools
import math
import warnings
from collections.abc import Iterator

import numpy as np

import highline as hl
from validation.checks.harness import Check

LATE = 1e12
TWO = hl.Eigenvalues([1, 0.25])
SPECTRA = (hl.Isotropic(), TWO, hl.MarchenkoPastur(0.25), hl.MarchenkoPastur(2), hl.PowerLaw(0.2))
ROWS = (hl.Constant(0.7), hl.AdaGradNorm(), hl.Polyak(), hl.LineSearch())


def both(name, problem, rule, tolerance, t=LATE) -> Iterator[Check]:
    """The excess risk and the rate at the time `t`, each beside its law."""
    laws, curve = hl.asymptotics(problem, rule), hl.predict(problem, rule, [t], rtol=1e-9)
    yield Check(f"{name}: excess risk", curve.excess_risk.item(), laws.excess_risk(t), tolerance)
    yield Check(f"{name}: rate", curve.learning_rate.item(), laws.learning_rate(t), tolerance)


def power_laws() -> Iterator[Check]:
    for noise, rule, delta in itertools.product((0, 1), ROWS, (0.3, 1.3)):
        problem = hl.Problem(hl.PowerLaw(0.2), delta=delta, noise_std=noise)
        name = f"{type(rule).__name__}, β = 0.2, δ = {delta}, ω = {noise}, t = 1e12"
        yield from both(name, problem, rule, 0.02)


def critical_line() -> Iterator[Check]:
    """The law is the leading term of a series in 1/ln t, so only the approach can be checked."""
    problem, rule, t = hl.Problem(hl.PowerLaw(0.2), delta=0.8), hl.AdaGradNorm(), [1e8, 1e12, 1e28]
    ratio = hl.predict(problem, rule, t).excess_risk / hl.asymptotics(problem, rule).excess_risk(t)
    name = "AdaGradNorm, β + δ = 1: risk over its law"
    yield Check(f"{name}, t = 1e8", ratio[0], 1.85, 0.01)
    yield Check(f"{name}, t = 1e12", ratio[1], 1.58, 0.01)
    # An error of order 1/ln t shrinks by 12/28, up to a factor in ln ln t.
    shrinking = (ratio[2] - 1) / (ratio[1] - 1)
    yield Check(f"{name}: its excess at 1e28 over that at 1e12", shrinking, 12 / 28, 0.15)


def exponents() -> Iterator[Check]:
    beta, delta = np.linspace(0, 0.95, 20), np.linspace(0, 1.95, 40)
    diagram = hl.phase_diagram(hl.AdaGradNorm(), beta=beta, delta=delta)
    total = np.add.outer(beta, delta).round(9)
    gaps = np.abs(diagram.excess_risk_exponent - diagram.theory_excess_risk_exponent)
    worst = gaps[(np.abs(total - 1).round(9) >= 0.3) & (total < 2)].max()
    name = "AdaGradNorm: largest gap of the risk exponent where |β + δ − 1| ≥ 0.3"
    yield Check(name, worst, 0.0, 0.025, relative=False)


def adagrad_limit() -> Iterator[Check]:
    for spectrum, eta in itertools.product(SPECTRA, (1e-3, 1, 1e3)):
        # The distance of a power law falls only as t^(−0.8), hence the very long solve.
        t = 1e20 if isinstance(spectrum, hl.PowerLaw) else LATE
        problem, rule = hl.Problem(spectrum), hl.AdaGradNorm(eta, 1)
        solved = hl.predict(problem, rule, [t], rtol=1e-9).learning_rate.item()
        limit = hl.asymptotics(problem, rule).learning_rate_limit
        yield Check(f"AdaGradNorm, η/b = {eta:g}, {spectrum!r}: γ∞", solved, limit, 1e-7)


def adagrad_identity() -> Iterator[Check]:
    eta, b, m = 2.5, 0.5, 0.8 / 1.8
    curve = hl.predict(hl.Problem(hl.PowerLaw(0.2), delta=0.3), hl.AdaGradNorm(eta, b), [0, 1, 100])
    inverse = 1 / curve.learning_rate
    spent = 4 * eta**2 / m * (inverse - b / eta) - 2 * eta**2 * np.log(inverse * eta / b)
    for t, start in zip(curve.t[1:], (curve.squared_distance + spent)[1:], strict=True):
        name = f"AdaGradNorm: ‖X₀ − X*‖² from the conserved quantity at t = {t:g}"
        yield Check(name, start, 0.8 / 0.5, 1e-6)


def line_search_limit() -> Iterator[Check]:
    rule = hl.LineSearch()
    for spectrum in TWO, hl.Eigenvalues([3, 1, 0.01, 0]), hl.MarchenkoPastur(0.25):
        problem = hl.Problem(spectrum)
        solved = hl.predict(problem, rule, [1e10], rtol=1e-9).learning_rate.item()
        limit = hl.asymptotics(problem, rule).learning_rate_limit
        yield Check(f"LineSearch, {spectrum!r}: γ∞", solved, limit, 1e-7)
    lowest = hl.predict(hl.Problem(TWO), rule, 100).learning_rate.min()
    shortfall = max(0.25 / 0.53125 - lowest, 0.0)
    yield Check("LineSearch: γ's shortfall below λ_min/m₂", shortfall, 0.0, 0.0, relative=False)


def exponential_rates() -> Iterator[Check]:
    # At a soft edge the risk has a factor t^(−3/2), or t^(−3) for line search, beside e^(−ρt).
    for (spectrum, tolerance), rule in itertools.product(
        ((TWO, 1e-7), (hl.MarchenkoPastur(0.25), 0.01)), (*ROWS, hl.Constant(1.9))
    ):
        problem = hl.Problem(spectrum)
        expected = hl.asymptotics(problem, rule).exponential_rate
        early, late = hl.predict(problem, rule, [400 / expected, 600 / expected]).risk
        measured = math.log(early / late) * expected / 200
        yield Check(f"{rule!r}, {spectrum!r}: exponential rate", measured, expected, tolerance)


def threshold() -> Iterator[Check]:
    """Bisect for the largest constant rate whose risk ends below its start."""
    for spectrum in hl.Isotropic(), TWO, hl.PowerLaw(0.2):
        problem, low, high = hl.Problem(spectrum), 1.0, 9.7
        with warnings.catch_warnings(action="ignore", category=hl.DivergenceWarning):
            while high - low > 1e-4:
                middle = (low + high) / 2
                first, last = hl.predict(problem, hl.Constant(middle), [0, 1e8], rtol=1e-6).risk
                low, high = (middle, high) if last < first else (low, middle)
        expected = hl.asymptotics(problem, hl.Polyak()).stability_threshold
        yield Check(f"Constant, {spectrum!r}: largest stable rate", low, expected, 1e-4)


def fixed_points_and_noise() -> Iterator[Check]:
    for spectrum, noise in itertools.product((TWO, hl.PowerLaw(0.2)), (0, 0.5)):
        problem, name = hl.Problem(spectrum, noise_std=noise), f"{spectrum!r}, ω = {noise}"
        yield from both(f"RMSpropNorm, {name}", problem, hl.RMSpropNorm(1.3, 0.8, 0.5), 1e-7)
    for rule in ROWS:
        name = f"{type(rule).__name__}, {TWO!r}, ω = 0.5, t = 1e12"
        yield from both(name, hl.Problem(TWO, noise_std=0.5), rule, 1e-3)


def crossover() -> Iterator[Check]:
    """A finite problem follows the law well before the crossover, and has left it well after."""
    d = 1000
    law = hl.Problem(hl.PowerLaw(0.2), delta=1.3)
    for rule in ROWS:
        t = hl.asymptotics(law, rule).crossover_time(d) * np.array([0.01, 1000])
        finite = hl.predict(law.at_dimension(d), rule, t, method="eigen")
        early, late = finite.risk / hl.predict(law, rule, t).risk
        name = f"{type(rule).__name__}: risk at d = {d} over the law's, at the crossover time"
        yield Check(f"{name} / 100", early, 1.0, 0.01)
        yield Check(f"{name} × 1000", late, 0.0, 0.01, relative=False)


def run() -> Iterator[Check]:
    yield from power_laws()
    yield from critical_line()
    yield from exponents()
    yield from adagrad_limit()
    yield from adagrad_identity()
    yield from line_search_limit()
    yield from exponential_rates()
    yield from threshold()
    yield from fixed_points_and_noise()
    yield from crossover()


def quick() -> Iterator[Check]:
    return power_laws()
