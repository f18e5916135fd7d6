"""Real multi-pass SGD on Gaussian rows follows the equations of `from_data`."""

from collections.abc import Iterator

import numpy as np

import highline as hl
from validation.checks.harness import Check, equations

DIMENSION, RUNS, PASSES = 1000, 100, 10


def run() -> Iterator[Check]:
    generator, d = np.random.default_rng(0), DIMENSION
    for n in (4 * d, d // 2):
        rows = generator.standard_normal((n, d))
        labels = rows @ generator.standard_normal(d) / d**0.5 + 0.5 * generator.standard_normal(n)
        problem, times = hl.Problem.from_data(rows, labels), np.linspace(0, PASSES * n / d, 41)
        for rule in (hl.AdaGradNorm(), hl.Constant(0.5)):
            risks = hl.simulate(problem, rule, times, runs=RUNS, seed=0).risk
            gap = np.abs(risks.mean(axis=0) / equations(problem, rule, times).risk - 1).max()
            name = (
                f"{type(rule).__name__} on Gaussian rows, n = {n}, d = {d}: largest gap of "
                f"{RUNS} runs' mean risk in {PASSES} passes"
            )
            yield Check(name, float(gap), 0.0, 0.05, relative=False)
