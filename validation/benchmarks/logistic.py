"""A logistic curve against SciPy's LSODA, and a user's code against the built-in.

LSODA solves the same equations on the same modes, with the library's own compiled averages and a
Jacobian that needs only a few more of them, so the ratio measures the stepper alone.
"""

import math
from collections.abc import Iterator

import numpy as np
from scipy.integrate import solve_ivp

import highline as hl
from highline.models.evaluation import evaluate_averages
from highline.models.preparation import prepare_loss
from highline.problem.modes import EIGEN, SIGNAL, Resolution
from validation.benchmarks.harness import Row, best_time

PROBLEM = hl.Problem(hl.PowerLaw(0.2), hl.Logistic(), delta=0.3)
RULE = hl.AdaGradNorm()
HORIZON = 1e4
# The loosest power of ten at which LSODA's error in this curve is below 1e-8.
LSODA_RTOL = 1e-9


def scipy_curve(times: np.ndarray, rtol: float = LSODA_RTOL) -> np.ndarray:
    """The excess risk of RULE on PROBLEM.

    The unknowns are each mode's part of EᵀKE and of EᵀKX*, where E = X − X*, and b² + ∫G.
    """
    nodes, weights, _ = PROBLEM._modes(Resolution(2 * HORIZON / PROBLEM.spectrum._mean(), 9), False)
    eigen, signal, count = weights[EIGEN], weights[SIGNAL], len(nodes)
    loss, _ = prepare_loss(PROBLEM.loss, signal.sum(), 0.0, [(signal.sum(), -signal.sum())], rtol)

    def slopes_given(y, variance, cross, total):
        _, _, curvature, mismatch, slope = evaluate_averages(loss, variance, cross)
        squared, aligned, pace = y[:count], y[count:-1], nodes / math.sqrt(total)
        heat = slope / math.sqrt(total) * eigen
        return np.concatenate(
            [
                pace * (heat - 2 * (curvature * squared + mismatch * aligned)),
                -pace * (curvature * aligned + mismatch * signal),
                [eigen.sum() * slope],
            ]
        )

    def sums(y):
        return np.array([y[:count].sum(), y[count:-1].sum(), y[-1]])

    def jacobian(t, y):
        at, matrix, index = sums(y), np.zeros((len(y), len(y))), np.arange(count)
        here = slopes_given(y, *at)
        for k, columns in enumerate([slice(count), slice(count, -1), slice(-1, None)]):
            step = 1e-6 * at[k] * (-1 if k == 1 else 1)
            there = slopes_given(y, *(at + step * np.eye(3)[k]))
            matrix[:, columns] = ((there - here) / step)[:, None]
        _, _, curvature, mismatch, _ = evaluate_averages(loss, *at[:2])
        pace = nodes / math.sqrt(at[2])
        matrix[index, index] -= 2 * pace * curvature
        matrix[index, count + index] -= 2 * pace * mismatch
        matrix[count + index, count + index] -= pace * curvature
        return matrix

    solved = solve_ivp(
        lambda t, y: slopes_given(y, *sums(y)),
        (0, HORIZON),
        np.r_[signal, -signal, 1.0],
        "LSODA",
        times,
        rtol=rtol,
        atol=rtol * 1e-7,
        jac=jacobian,
    )
    return np.array([evaluate_averages(loss, *sums(y)[:2]).excess_risk for y in solved.y.T])


class OwnAdaGrad(hl.Rule):
    def start(self):
        return {"total": 1.0}

    def rate(self, now, memory):
        return 1 / math.sqrt(memory.total)

    def drift(self, now, memory, rate, change):
        change.total = now.squared_gradient


def run() -> Iterator[Row]:
    curve = hl.predict(PROBLEM, RULE, HORIZON)
    gap = np.abs(scipy_curve(curve.t) / curve.excess_risk - 1).max()
    ours = best_time(lambda: hl.predict(PROBLEM, RULE, HORIZON))
    theirs = best_time(lambda: scipy_curve(curve.t), 3)
    yield Row(
        "A logistic curve on a power law, to t = 1e4",
        theirs / ours,
        "times as fast as SciPy's LSODA",
        f"{1e3 * ours:.1f} ms against {1e3 * theirs:.0f} ms; the curves differ by {gap:.0e}",
        at_least=10,
    )

    problem = hl.Problem(hl.Isotropic(), noise_std=1).at_dimension(10**6)
    built_in, own = (
        best_time(lambda rule=rule: hl.simulate(problem, rule, [1], seed=0))
        for rule in (RULE, OwnAdaGrad())
    )
    yield Row(
        "A million steps of a user's rule",
        own / built_in,
        "times as long as the same rule built in",
        f"{1e3 * own:.0f} ms against {1e3 * built_in:.0f} ms",
        at_most=1.5,
    )
