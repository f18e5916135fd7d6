"""The calls that people make most, against the loop that they would write in numba instead.

That loop visits every eigenvalue at every step, and its sums may be reordered to use SIMD.
"""

import math
from collections.abc import Callable, Iterator

import numba
import numpy as np

import highline as hl
from validation.benchmarks.harness import Row, best_times

D, NOISE, BATCH, STEPS = 1000, 0.5, 64, 5000
VALUES, STAR = np.arange(1.0, D + 1) ** -1.2, np.arange(1.0, D + 1) ** -0.4
MEANING = "times the SIMD recursion"

simd = numba.njit(fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")


def new_problem() -> hl.Problem:
    return hl.Problem.scaling_law(D, eigenvalue_exponent=1.2, target_exponent=0.4, noise_std=NOISE)


def cosine(steps: int) -> np.ndarray:
    return (1 + np.cos(np.pi * np.arange(steps) / steps)) / 2


@simd
def sgd_recursion(values, star, rates, beta, decay):
    """The last excess risk, from each coordinate's means x and u, and their covariances."""
    x, u, xx, xu, uu = np.zeros((5, len(values)))
    twice_excess = np.sum(values * star**2)
    for lr in rates:
        level, twice_excess = (twice_excess + NOISE**2) / BATCH, 0.0
        for j in range(len(values)):
            value, error = values[j], x[j] - star[j]
            a, variance = value + decay, value * (level + value * (error**2 + xx[j]) / BATCH)
            u[j] = beta * u[j] + value * error + decay * x[j]
            uu[j] = beta * beta * uu[j] + 2 * beta * a * xu[j] + a * a * xx[j] + variance
            before = beta * xu[j] + a * xx[j]
            x[j] -= lr * u[j]
            xx[j] += lr * (lr * uu[j] - 2 * before)
            xu[j] = before - lr * uu[j]
            twice_excess += value * ((x[j] - star[j]) ** 2 + xx[j])
    return twice_excess / 2


@simd
def adamw_recursion(values, star, rates, beta1, beta2, decay, c1, c2):
    """The same, with v at its mean and with ε = 0."""
    x, u, xx, xu, uu, v = np.zeros((6, len(values)))
    twice_excess = np.sum(values * star**2)
    for k, lr in enumerate(rates):
        level, twice_excess, keep = (twice_excess + NOISE**2) / BATCH, 0.0, 1 - lr * decay
        size = lr * c1 * math.sqrt(1 - beta2 ** (k + 1)) / (1 - beta1 ** (k + 1))
        for j in range(len(values)):
            value, error = values[j], x[j] - star[j]
            a, squared_mean = (1 - beta1) * value, value * value * (error**2 + xx[j])
            variance = value * level + squared_mean / BATCH
            v[j] = beta2 * v[j] + (1 - beta2) * (variance + squared_mean)
            gain, kick = size / math.sqrt(v[j]), (1 - beta1) ** 2 * c2 / c1**2 * variance
            u[j] = beta1 * u[j] + a * error
            uu[j] = beta1 * beta1 * uu[j] + 2 * beta1 * a * xu[j] + a * a * xx[j] + kick
            before = keep * (beta1 * xu[j] + a * xx[j])
            x[j] = keep * x[j] - gain * u[j]
            xx[j] = keep * keep * xx[j] + gain * (gain * uu[j] - 2 * before)
            xu[j] = before - gain * uu[j]
            twice_excess += value * ((x[j] - star[j]) ** 2 + xx[j])
    return twice_excess / 2


def against(work: str, ours: Callable, loop: Callable, at_most: float, rounds: int = 20) -> Row:
    mine, theirs = best_times(ours, loop, rounds=rounds)
    detail = f"{mine * 1e3:.1f} ms against {theirs * 1e3:.1f} ms"
    return Row(work, mine / theirs, MEANING, detail, at_most=at_most)


def sgd_row(work: str, problem: Callable[[], hl.Problem], steps: int, at_most: float) -> Row:
    def ours():
        sgd = hl.optim.SGD(lr=0.05, momentum=0.9, weight_decay=1e-4, schedule=hl.Cosine(steps))
        return hl.predict(problem(), sgd, iterations=steps, batch_size=BATCH).excess_risk[-1]

    def loop():
        return sgd_recursion(VALUES, STAR, 0.05 * cosine(steps), 0.9, 1e-4)

    np.testing.assert_allclose(ours(), loop(), rtol=1e-8)
    return against(work, ours, loop, at_most, rounds=3 + 10**5 // steps)


def adamw() -> float:
    optimiser = hl.optim.AdamW(1e-3, eps=0, schedule=hl.Cosine(STEPS))
    curve = hl.predict(new_problem(), optimiser, iterations=STEPS, batch_size=BATCH)
    assert curve.method != "runs"
    return curve.excess_risk[-1]


def adamw_row() -> Row:
    from highline.algorithms.updates.adam_response import adam_constants  # Release 2 lacks it.

    def loop():
        constants = adam_constants(0.9, 0.999, BATCH)
        return adamw_recursion(VALUES, STAR, 1e-3 * cosine(STEPS), 0.9, 0.999, 0.01, *constants)

    np.testing.assert_allclose(adamw(), loop(), rtol=1e-8)
    return against("AdamW on the same problem", adamw, loop, 0.8)


def tune() -> None:
    def with_cooldown(lr, cooldown):
        schedule = hl.WarmupStableDecay(STEPS, cooldown=cooldown)
        return hl.optim.SGD(lr, momentum=0.9, schedule=schedule)

    bounds = {"lr": (0.001, 1), "cooldown": (10, STEPS)}
    hl.tune(new_problem(), with_cooldown, bounds=bounds, iterations=STEPS, batch_size=BATCH)


def tune_row() -> Row:
    def loop():
        sgd_recursion(VALUES, STAR, 0.05 * cosine(STEPS), 0.9, 0.0)

    return against("the README's `tune`", tune, loop, 29, rounds=8)


def run() -> Iterator[Row]:
    problem = new_problem()
    yield sgd_row("the README's SGD call, on a new problem", new_problem, STEPS, 1)
    yield sgd_row("the same, on a problem that is used again", lambda: problem, STEPS, 0.5)
    yield sgd_row("the same with 1e5 iterations, on a new problem", new_problem, 10**5, 0.15)
    yield tune_row()
    yield adamw_row()
