"""Tuning, optimal schedules and frontiers, against the SciPy curve."""

import functools
import math
from collections.abc import Iterator

import numpy as np

import highline as hl
from validation.benchmarks.baseline import HORIZON, PROBLEM, RULE, scipy_curve
from validation.benchmarks.harness import Row, best_times


def noisy(delta: float) -> hl.Problem:
    return hl.Problem(hl.PowerLaw(0.2), delta=delta, noise_std=0.5)


def cooled(peak: float, cooldown: float) -> hl.Rule:
    return hl.Scaled(hl.Constant(peak), hl.WarmupStableDecay(1e4, cooldown=cooldown))


def tune_cooldown() -> None:
    hl.tune(noisy(1.3), cooled, 1e4, bounds={"peak": (0.01, 10), "cooldown": (10, 1e4)})


def frontier(a: float, b: float) -> hl.Frontier:
    def family(d):
        return hl.Problem.scaling_law(
            d, eigenvalue_exponent=a, target_exponent=b, latent_dimension=4 * d
        )

    def sgd(problem):
        return hl.Constant(0.375 / problem.spectrum._mean())

    return hl.compute_optimal(family, sgd, d=np.geomspace(100, 1e8, 20))


def run() -> Iterator[Row]:
    schedule = functools.partial(hl.optimal_schedule, t=1e8)
    adagrad = {"eta": (0.01, 1000), "b": (0.01, 1000)}
    works = {
        "an optimal schedule to T = 1e8, δ = 0.3": (lambda: schedule(noisy(0.3)), 3),
        "the same, δ = 1.3": (lambda: schedule(noisy(1.3)), 3),
        "the same, with no cap": (lambda: schedule(noisy(1.3), max_rate=math.inf), 3),
        "tuning AdaGrad-Norm's two settings at t = 1e8": (
            lambda: hl.tune(noisy(1.3), hl.AdaGradNorm, 1e8, bounds=adagrad),
            1,
        ),
        "tuning a schedule's peak and cooldown at t = 1e4": (tune_cooldown, None),
        "a frontier of 20 sizes to d = 1e8, phase III": (lambda: frontier(1.4, 1.2), 10),
        "the same in phase Ia, whose runs are the longest": (lambda: frontier(2, 0.3), 10),
    }
    problem = hl.Problem.scaling_law(
        1000, eigenvalue_exponent=1.2, target_exponent=0.4, noise_std=0.5
    )
    grid = {"lr": np.geomspace(1e-3, 1, 50), "batch_size": 8 * 2 ** np.arange(6)}
    sweep = functools.partial(hl.sweep, problem, hl.optim.SGD, grid=grid, samples=100_000)
    works["a sweep of 50 rates by 6 batch sizes"] = sweep, 2  # Half a second is about two curves.
    baseline = functools.partial(scipy_curve, hl.predict(PROBLEM, RULE, HORIZON).t)
    for name, (work, most) in works.items():
        ours, curve = best_times(work, baseline, rounds=3)
        detail = f"{ours:.2f} s against {curve:.2f} s"
        yield Row(name, ours / curve, "times the SciPy curve", detail, at_most=most)
