"""`predict` against SciPy, on a long list of eigenvalues, and over very many real steps."""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

import highline as hl
from highline.problem.modes import EIGEN, ERROR, Resolution
from validation.benchmarks import baseline
from validation.benchmarks.baseline import BETA, DELTA, HORIZON, PROBLEM, RULE, scipy_curve
from validation.benchmarks.harness import Row, best_times, peak_bytes

TIMES = hl.predict(PROBLEM, RULE, HORIZON).t
# No call sees a problem that an earlier one did.
_OFFSETS = (1e-12 * k for k in itertools.count())


def against_lsoda(
    work: str, rule: hl.Rule, lsoda: Callable[..., np.ndarray], curves: int, at_least: float | None
) -> Row:
    """`curves` of ours are timed together, so that they last about as long as one of SciPy's."""
    truth, converged = hl.predict(PROBLEM, rule, HORIZON, rtol=1e-12).risk, lsoda(TIMES, 1e-12)
    np.testing.assert_allclose(converged, truth, rtol=2e-8)

    def error(risk: np.ndarray, reference: np.ndarray = converged) -> float:
        return np.abs(risk / reference - 1).max()

    def ours() -> None:
        for offset in itertools.islice(_OFFSETS, curves):
            hl.predict(hl.Problem(hl.PowerLaw(BETA + offset), delta=DELTA), rule, HORIZON)

    def lsoda_within(allowed: float) -> Callable[[], np.ndarray]:
        """At its loosest tolerance that suffices. It is not charged for the error of its modes."""
        tolerances = 1e-7 / 2 ** np.arange(16)
        rtol = next(r for r in tolerances if error(lsoda(TIMES, r)) <= allowed)
        return lambda: lsoda(TIMES, rtol)

    # We are often more accurate than was asked, so LSODA is also timed at an error of 1e-9.
    our_error = error(hl.predict(PROBLEM, rule, HORIZON).risk, truth)
    equal, looser = lsoda_within(our_error), lsoda_within(max(our_error, 1e-9))
    many, theirs, at_looser = best_times(ours, equal, looser, rounds=10)
    detail = (
        f"{many / curves * 1e3:.2f} ms with an error of {our_error:.0e}, against "
        f"{theirs * 1e3:.0f} ms with {error(equal()):.0e}; {at_looser * curves / many:.0f} times "
        f"if LSODA may have {error(looser()):.0e}"
    )
    return Row(work, theirs * curves / many, "times as fast as LSODA", detail, at_least=at_least)


def run() -> Iterator[Row]:
    headline = f"`predict`, AdaGrad-Norm, β = {BETA}, δ = {DELTA}, t ≤ 1e8"
    yield against_lsoda(headline, RULE, scipy_curve, 200, 800)
    nodes, weights, _ = PROBLEM._modes(Resolution(2 * HORIZON / PROBLEM.spectrum._mean(), 9), False)
    on_ours = functools.partial(scipy_curve, modes=(nodes, weights[EIGEN], weights[ERROR]))
    yield against_lsoda(
        f"the same, where LSODA has {len(nodes)} of our nodes", RULE, on_ours, 100, None
    )
    for name, rule in ("Polyak", hl.Polyak()), ("line search", hl.LineSearch()):
        lsoda = functools.partial(baseline.scipy_idealised, rule)
        yield against_lsoda(f"the same with {name}", rule, lsoda, 200, 300)
    lsoda = functools.partial(baseline.scipy_heavy_ball, 0.5)
    yield against_lsoda("the same with heavy ball", hl.Momentum(hl.Constant(1), 0.5), lsoda, 10, 20)

    light = hl.Momentum(hl.Constant(1), 0.01)
    scipy, ours = best_times(
        lambda: scipy_curve(TIMES), lambda: hl.predict(PROBLEM, light, HORIZON)
    )
    work, detail = (
        "the same with a friction of 0.01",
        f"{ours * 1e3:.0f} ms against {scipy * 1e3:.0f} ms",
    )
    yield Row(work, ours / scipy, "times the SciPy curve", detail, at_most=0.65)

    values = np.random.default_rng(0).random(10**6) ** 1.25

    def long_list() -> None:
        hl.predict(hl.Problem(hl.Eigenvalues(values), delta=0.5), RULE, HORIZON)

    def real_steps() -> None:
        hl.predict(
            hl.Problem.from_arrays(values, values**-0.25 / 1e3), hl.Constant(1), iterations=1e9
        )

    scipy, listed, stepped = best_times(lambda: scipy_curve(TIMES), long_list, real_steps)
    work, meaning = "`predict` on 1e6 distinct eigenvalues", "times the SciPy curve"
    yield Row(
        work,
        listed / scipy,
        meaning,
        f"{listed * 1e3:.0f} ms against {scipy * 1e3:.0f} ms",
        at_most=0.5,
    )
    peak = peak_bytes(long_list)
    size = f"{peak / values.nbytes:.0f} times the eigenvalues' own size"
    yield Row(work, peak / 1e6, "MB at the peak", size, at_most=300)
    work = "1e9 real steps of SGD, on 1e6 distinct eigenvalues"
    yield Row(work, stepped / scipy, meaning, f"{stepped * 1e3:.0f} ms", at_most=1)
