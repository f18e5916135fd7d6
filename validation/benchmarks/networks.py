"""Erf networks on 100 eigenvalues, to t = 1e6.

LSODA solves the same equations, with the library's own compiled averages, and finds its Jacobian
by differences. With ten units that matrix would take 2 GB, so the yardstick is the SciPy curve.
"""

from collections.abc import Iterator

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import roots_sh_legendre

import highline as hl
from highline.models.outputs.base import Overlaps
from validation.benchmarks.baseline import scipy_seconds
from validation.benchmarks.harness import Row, best_time
from validation.references.networks import gram_of

TIMES, RTOL = 10 ** np.arange(0, 6.1, 0.5), 1e-6
# The loosest power of ten at which LSODA's error in the excess risk is below RTOL.
LSODA_RTOL = 1e-7
# The power law with β = 0.2, by ten Gauss nodes in each decade.
_NODES, _WEIGHTS = roots_sh_legendre(10)
VALUES = 0.1 ** (np.arange(10)[:, None] + _NODES).ravel()
SHARES = np.tile(_WEIGHTS, 10) * VALUES**0.8
SHARES /= SHARES.sum()
SIGNAL = SHARES / np.sqrt(VALUES)


def problem_of(k: int) -> hl.Problem:
    return hl.Problem(
        hl.Eigenvalues(VALUES, multiplicities=SHARES),
        hl.TwoLayer(k, np.ones(k)),
        signal_scale=SIGNAL.sum() ** -0.5,
        delta=0.5,
        overlap=0.1 * np.random.default_rng(0).standard_normal((k, k)),
        init_norm=0.5,
        noise_std=0.1,
    )


def scipy_curve(problem: hl.Problem, gamma: float) -> np.ndarray:
    k, signal = problem.loss.width, SIGNAL / SIGNAL.sum()
    aligned, random = gram_of(problem.overlap, 0), gram_of(0 * problem.overlap, problem.init_norm)
    random[k:, k:] = 0
    gram = aligned[..., None] * signal + random[..., None] * SHARES
    model, upper = problem._outputs.model(gram[k:, k:] @ VALUES), np.triu_indices(k, m=2 * k)
    first = gram[upper].ravel()

    def averages(y):
        gram[upper] = gram[upper[::-1]] = y.reshape(-1, len(VALUES))
        return model.averages(Overlaps(gram @ VALUES, None, np.ones(k)))

    def slopes(t, y):
        found = averages(y)
        change = (found.pull @ gram.reshape(2 * k, -1)).reshape(k, 2 * k, -1)
        change[:, :k] += change[:, :k].swapaxes(0, 1) - gamma * found.noise[..., None] * SHARES
        return (-gamma * VALUES * change[upper]).ravel()

    floors = np.tile(LSODA_RTOL / 100 * (signal + SHARES), len(upper[0]))
    solved = solve_ivp(slopes, (0, TIMES[-1]), first, "LSODA", TIMES, rtol=LSODA_RTOL, atol=floors)
    return np.array([averages(y).excess_risk for y in solved.y.T])


def run() -> Iterator[Row]:
    problem, rule, found = problem_of(2), hl.Constant(1), []
    exact = hl.predict(problem, rule, TIMES, rtol=1e-9).excess_risk
    ours = best_time(lambda: found.append(hl.predict(problem, rule, TIMES, rtol=RTOL).excess_risk))
    theirs = best_time(lambda: found.append(scipy_curve(problem, 1)), 1, warm_up=False)
    errors = [np.abs(curve / exact - 1).max() for curve in found[-2:]]
    yield Row(
        "An erf network with two units, on 100 eigenvalues, to t = 1e6",
        theirs / ours,
        "times as fast as SciPy's LSODA",
        f"{1e3 * ours:.0f} ms against {theirs:.1f} s, with errors of "
        f"{errors[0]:.0e} and {errors[1]:.0e}",
        at_least=100,
    )

    problem, rule = problem_of(10), hl.Constant(0.5)
    exact = hl.predict(problem, rule, TIMES, rtol=1e-9).excess_risk
    ours = best_time(
        lambda: found.append(hl.predict(problem, rule, TIMES, rtol=RTOL).excess_risk),
        3,
        warm_up=False,
    )
    yield Row(
        "The same with ten units, at rtol = 1e-6",
        ours / scipy_seconds(),
        "SciPy curves",
        f"{ours:.2f} s, with an error of {np.abs(found[-1] / exact - 1).max():.0e}",
        at_most=8,
    )
