"""What a prediction is held against: invariants, a tighter solve and independent references.

A judge takes the prediction, and a function that repeats its call with other arguments. It yields
an `Expectation` for each thing that it knows, and nothing where it does not apply.
"""

import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

import highline as hl
from highline.problem.finite import Dense
from validation.references import general, laplace, laws

TIGHTEST_RTOL = 1e-12
# The exceptions to rtol that docs/limits.md states.
LEAST_RISK, EXCESS_FLOOR = 1e-280, 1e-13
# A blow-up amplifies errors without bound, so times this near to one are left out.
BLOW_UP_MARGIN = 0.1
# SciPy's explicit solver is used up to this time, and for rates times eigenvalues up to this.
TWIN_HORIZON, TWIN_STIFFNESS = 10.0, 30.0
# Error bands cost more than a curve, so only the calls with this rtol try them, up to this time.
BANDS_RTOL, BANDS_HORIZON, BANDS_DIMENSION = 1e-8, 100.0, 1000


class Expectation(NamedTuple):
    """`found` must be within rtol·|expected| + slack of `expected`."""

    name: str
    t: ArrayLike
    found: ArrayLike
    expected: ArrayLike
    slack: ArrayLike = 0.0

    def miss(self, rtol: float) -> str | None:
        """A description of the worst point, if any is outside its allowance."""
        t, found, expected, slack = np.broadcast_arrays(*self[1:])
        with np.errstate(all="ignore"):
            shares = np.abs(found - expected) / (rtol * np.abs(expected) + slack)
        shares = np.where(found == expected, 0.0, shares)
        if (shares <= 1).all():
            return None
        k = np.argmax(shares)  # It picks a NaN first.
        return (
            f"{self.name} at t = {t.flat[k]:.6g} is {found.flat[k]:.12g}, against "
            f"{expected.flat[k]:.12g}: {shares.flat[k]:.2g} times the allowance"
        )


def risk_floor(curve):
    return LEAST_RISK if curve.problem.loss == hl.LeastSquares() else EXCESS_FLOOR


def quantities(curve):
    """A coordinate-wise rule on a dense covariance has no predicted distance."""
    is_coordinatewise = isinstance(curve.rule._core(), hl.Adam | hl.RMSprop)
    lacks_distance = is_coordinatewise and isinstance(curve.problem.spectrum, Dense)
    known = ["risk", "excess_risk", "learning_rate"]
    return known if lacks_distance else [*known, "squared_distance"]


def invariants(curve, repeat) -> Iterator[Expectation]:
    live = np.isfinite(curve.risk)
    t, risk, excess = curve.t[live], curve.risk[live], curve.excess_risk[live]
    for name in quantities(curve):
        values = getattr(curve, name)
        yield Expectation(f"the sign of {name}", curve.t, values, np.abs(values))
    if curve.test_risk is not None:
        yield Expectation("the sign of test_risk", curve.t, curve.test_risk, abs(curve.test_risk))
    ended = curve.t >= (math.inf if curve.diverged_at is None else curve.diverged_at)
    yield Expectation("whether the risk is infinite", curve.t, 1.0 * ~live, 1.0 * ended)
    if not live.any():
        return
    least = (risk - excess)[np.argmin(risk)]
    yield Expectation("the least risk plus the excess", t, least + excess, risk, risk_floor(curve))
    (b11, b12), (_, b22) = curve.covariance[live].transpose(1, 2, 0)
    slack = 4 * curve.rtol * np.maximum(b11, b22)
    bound = np.sqrt(b11 + slack) * np.sqrt(b22 + slack)
    yield Expectation("|B₁₂|", t, np.abs(b12), np.minimum(np.abs(b12), bound), slack)
    if type(curve.rule) is hl.AdaGradNorm:
        order = np.argsort(t)
        rates = curve.learning_rate[live][order]
        falling = np.minimum.accumulate(rates)
        yield Expectation("a rate that only falls", t[order], rates, falling, curve.rtol * rates)


def tighter_solve(curve, repeat) -> Iterator[Expectation]:
    for factor in 1000, 30:
        try:
            tight = repeat(rtol=max(curve.rtol / factor, TIGHTEST_RTOL))
            break
        except (hl.SolverError, ValueError):  # The second says that it would take too long.
            continue
    else:
        return
    keep = np.ones(len(curve.t), bool)
    for end in {curve.diverged_at, tight.diverged_at} - {None}:
        keep &= np.abs(curve.t - end) > BLOW_UP_MARGIN * end

    def expect(name, found, expected, floor):
        slack = np.nan_to_num(tight.rtol * np.abs(expected) + floor, posinf=0.0)
        return Expectation(name, curve.t[keep], found[keep], expected[keep], slack[keep])

    floors = dict.fromkeys(("risk", "excess_risk"), risk_floor(curve))
    if curve.problem.loss != hl.LeastSquares():
        floors["learning_rate"] = EXCESS_FLOOR * tight.learning_rate[keep].max(initial=0.0)
    for name in quantities(curve):
        yield expect(name, getattr(curve, name), getattr(tight, name), floors.get(name, LEAST_RISK))
    for name, values in curve.statistics.items():
        yield expect(name, values, tight.statistics[name], LEAST_RISK)
    floor = curve.rtol * np.abs(tight.covariance).max(axis=(1, 2))
    for j in 0, 1:
        yield expect(f"B[0, {j}]", curve.covariance[:, 0, j], tight.covariance[:, 0, j], floor)


def is_plain(curve):
    """Whether the references' equations are the ones that were solved."""
    return curve.method in ("eigen", "contour") and curve.batch_size == 1


def laplace_inversion(curve, repeat) -> Iterator[Expectation]:
    """Least squares at a stable constant rate, at any scale."""
    problem, spectrum = curve.problem, curve.problem.spectrum
    if not (
        is_plain(curve) and type(curve.rule) is hl.Constant and problem.loss == hl.LeastSquares()
    ):
        return
    if isinstance(spectrum, hl.PowerLaw):
        law = laws.PowerLaw(spectrum.beta)
    elif isinstance(spectrum, hl.MarchenkoPastur) and not problem.delta:
        law = laws.MarchenkoPastur(spectrum.ratio)
    elif isinstance(spectrum, hl.Eigenvalues) and spectrum.multiplicities is None:
        law = laws.Atoms(tuple(spectrum.values.tolist()))
    else:
        return
    gamma, signal = curve.rule.gamma, abs(problem.signal_scale * (1 - problem.overlap))
    if gamma * laws.LeastSquares(law).moment(1) >= 2 or not signal:
        return
    # The risk is linear in the two parts of the start.
    parts = (
        (laws.LeastSquares(law, problem.delta, problem.noise_std / signal), signal**2),
        (laws.LeastSquares(law), problem.init_norm**2),
    )
    k = np.argsort(curve.t)[[len(curve.t) // 2, -1]]
    expected = [
        sum(size * laplace.excess_risk(part, gamma, t) for part, size in parts if size)
        for t in curve.t[k].tolist()
    ]
    slack = 1e-25 * curve.excess_risk.max()
    yield Expectation("excess_risk", curve.t[k], curve.excess_risk[k], expected, slack)


TWIN_RULES = {
    hl.Constant: lambda rule: general.constant(rule.gamma),
    hl.Schedule: lambda rule: general.constant(1.0)._replace(factor=rule.function),
    hl.AdaGradNorm: lambda rule: general.adagrad(rule.eta, rule.b),
    hl.RMSpropNorm: lambda rule: general.adagrad(rule.eta, rule.b, rule.forgetting_rate),
    hl.Polyak: lambda rule: general.POLYAK,
    hl.LineSearch: lambda rule: general.LINE_SEARCH,
    hl.DoG: lambda rule: general.dog(rule.radius, rule.b),
    hl.DAdaptation: lambda rule: general.d_adaptation(rule.radius, rule.b),
    hl.Implicit: lambda rule: general.implicit(rule.gamma),
}
TWIN_LOSSES = {
    hl.LeastSquares: lambda loss, step: general.least_squares,
    hl.Logistic: lambda loss, step: general.logistic(loss.labels == "hard", step),
    hl.PhaseRetrieval: lambda loss, step: general.phase_retrieval,
}


def atoms(spectrum, delta, count):
    """Eigenvalues, their shares, and their shares times λ^(−delta), if these are known."""
    if isinstance(spectrum, hl.Eigenvalues):
        values, shares = spectrum.values, spectrum.multiplicities
        shares = np.ones(len(values)) if shares is None else shares
        return values, shares / shares.sum(), shares / shares.sum() * values**-delta
    if not isinstance(spectrum, hl.PowerLaw):
        return None
    # Each measure gets the Gauss rule of λ times its density, and no weight at the other's nodes.
    rules = []
    for power in 1 - spectrum.beta, 1 - spectrum.beta - delta:
        nodes, weights = special.roots_sh_jacobi(count, power + 1, power + 1)
        rules.append((nodes, (1 - spectrum.beta) * weights / nodes))
    (first, shares), (second, signal), none = *rules, np.zeros(count)
    return np.r_[first, second], np.r_[shares, none], np.r_[none, signal]


def scipy_twin(curve, repeat) -> Iterator[Expectation]:
    """The early part of any loss and rule. The gap between two resolutions bounds its own error."""
    problem, rule = curve.problem, curve.rule
    early = (curve.t <= TWIN_HORIZON) & (curve.t <= (curve.diverged_at or math.inf) / 2)
    k = np.flatnonzero(early)[np.unique(curve.t[early], return_index=True)[1]]
    known = atoms(problem.spectrum, problem.delta, 1)
    if not (is_plain(curve) and type(rule) in TWIN_RULES and known and curve.t[k].any()):
        return
    # The twin holds B itself, so it cannot follow a risk far below B, or a tiny travel.
    sizes = (
        curve.covariance[k].max(),
        1 / curve.excess_risk[k].min(),
        1 / getattr(rule, "radius", 1),
    )
    stiffness = curve.learning_rate[k].max() * known[0].max()
    if not (np.all(np.less(sizes, (10, 1e4, 1e3))) and stiffness < TWIN_STIFFNESS):
        return

    def solved(count, step, rtol):
        values, shares, signal = atoms(problem.spectrum, problem.delta, count)
        states, _ = general.solve(
            TWIN_LOSSES[type(problem.loss)](problem.loss, step),
            TWIN_RULES[type(rule)](rule),
            *(values, shares, problem.signal_scale**2 * signal),
            *(problem.overlap, problem.init_norm, problem.noise_std, curve.t[k]),
            rtol=rtol,
        )
        return np.array([(state.risk, state.rate) for state in states]).T

    try:
        coarse, fine = solved(24, 0.2, 1e-10), solved(36, 0.14, 1e-12)
    except (AssertionError, ValueError):  # It lost its way, as it can at a running maximum.
        return
    for name, rough, expected in zip(("risk", "learning_rate"), coarse, fine, strict=True):
        slack = 10 * np.maximum.accumulate(np.abs(rough - expected)) + 1e-10 * expected
        yield Expectation(name, curve.t[k], getattr(curve, name)[k], expected, slack)


def error_bands(curve, repeat) -> Iterator[Expectation]:
    """Bands are numbers, or are refused. At a fixed rate, their shift is that of the exact mean."""
    problem, rule, t = curve.problem, curve.rule, curve.t[curve.t <= BANDS_HORIZON]
    if curve.rtol != BANDS_RTOL or not t.any():
        return
    try:
        problem = problem if problem.dimension else problem.at_dimension(BANDS_DIMENSION)
        with warnings.catch_warnings(record=True, action="always") as cautions:
            found = hl.fluctuations(problem, rule, t, batch_size=curve.batch_size, method="eigen")
    except ValueError as error:
        causes = "no error bands", "at most d", "must be below d"
        if any(cause in str(error) for cause in causes) or not problem.dimension:
            return
        raise
    for name, spread in found.spread.items():
        low, high = found.band(name)
        yield Expectation(f"the spread of {name}", t, spread, np.abs(spread))
        yield Expectation(f"the lower end of the band of {name}", t, low, np.minimum(low, high))
    fixed = type(rule) is hl.Constant and problem.loss == hl.LeastSquares()
    if fixed and not cautions:
        exact = hl.predict(problem, rule, t, batch_size=curve.batch_size, method="exact")
        known = (exact.excess_risk > LEAST_RISK) & np.isfinite(exact.excess_risk)
        gap = np.log(exact.excess_risk / found.prediction.excess_risk)[known]
        size = np.abs(gap).max(initial=0.0)
        slack = (0.1 + size) * size + 1e-7
        yield Expectation("the shift", t[known], found.shift["excess_risk"][known], gap, slack)


JUDGES = invariants, tighter_solve, laplace_inversion, scipy_twin, error_bands
