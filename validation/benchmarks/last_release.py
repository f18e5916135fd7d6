"""The same calls in release 0.2 and now. Each version has a process, and the two take turns."""

import itertools
import os
import subprocess
import sys
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import highline as hl
from validation.benchmarks import everyday, growth, tuning
from validation.benchmarks.baseline import HORIZON, PROBLEM, RULE
from validation.benchmarks.harness import ROOT, Row, released

LAST_RELEASE, ROUNDS = "b602d0b", 5
NO_SLOWER = 1 / 1.1  # by more than 10%
LOGISTIC = hl.Problem(hl.PowerLaw(0.2), hl.Logistic(), delta=0.3)


def real_steps() -> None:
    values = np.random.default_rng(0).random(10**6) ** 1.25
    hl.predict(hl.Problem.from_arrays(values, values**-0.25 / 1e3), hl.Constant(1), iterations=1e9)


def few_runs(d: int):
    values, star = np.linspace(0.01, 1, d), np.full(d, d**-0.5)
    problem = hl.Problem.from_arrays(values, star, noise_std=0.1)
    return lambda: hl.simulate(problem, RULE, iterations=[1000], runs=32, seed=0)


def on_the_law(rule: hl.Rule, **options: str):
    return lambda: hl.predict(PROBLEM, rule, HORIZON, **options)


def error_bands(problem: hl.Problem, rule: hl.Rule, t: float):
    """Each call gets a new d, since `fluctuations` keeps its last answer."""
    sizes = itertools.count(10**6)
    return lambda: hl.fluctuations(problem, rule, t, d=next(sizes))


# Each call, and how many times as fast it must now be.
WORKS = {
    "the README's `tune`": (everyday.tune, 25),
    "AdamW on the README's problem": (everyday.adamw, 10),
    "heavy ball at a friction of 0.01": (on_the_law(hl.Momentum(hl.Constant(1), 0.01)), 8),
    "32 runs of 1000 steps at d = 10": (few_runs(10), 3),
    "the same at d = 100": (few_runs(100), 3),
    "AdaGrad-Norm on a power law": (on_the_law(RULE), NO_SLOWER),
    "the same on a contour": (on_the_law(RULE, method="contour"), NO_SLOWER),
    "the logistic loss": (lambda: hl.predict(LOGISTIC, RULE, 1e4), NO_SLOWER),
    "1e9 real steps on 1e6 eigenvalues": (real_steps, NO_SLOWER),
    "error bands on a power law": (error_bands(PROBLEM, RULE, HORIZON), NO_SLOWER),
    "the same for the logistic loss": (error_bands(LOGISTIC, RULE, 100), NO_SLOWER),
    "a 10 × 100 phase diagram": (lambda: growth.diagram(10), NO_SLOWER),
    "a frontier in phase III": (lambda: tuning.frontier(1.4, 1.2), NO_SLOWER),
    "a frontier in phase Ia": (lambda: tuning.frontier(2, 0.3), NO_SLOWER),
    "tuning a schedule on a law": (tuning.tune_cooldown, NO_SLOWER),
}


def serve() -> None:
    """For each number that is read, print the least processor time of that call in 0.1 s."""
    warnings.simplefilter("ignore")
    for line in sys.stdin:
        work, times = list(WORKS.values())[int(line)][0], []
        while sum(times) < 0.1:
            start = time.process_time()
            work()
            times.append(time.process_time() - start)
        print(min(times), flush=True)


def server(package: Path) -> subprocess.Popen:
    # Python looks for `highline` in the working folder first. Idle threads would add to the time.
    variables = os.environ | {"PYTHONPATH": str(ROOT), "OPENBLAS_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, "-m", __name__], cwd=package, env=variables, **pipes)


def seconds(process: subprocess.Popen, number: int) -> float:
    print(number, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def run() -> Iterator[Row]:
    with released(LAST_RELEASE) as folder, server(folder) as old, server(ROOT) as new:
        for number, (name, (_, at_least)) in enumerate(WORKS.items()):
            taken = [[seconds(old, number), seconds(new, number)] for _ in range(ROUNDS)]
            before, now = np.min(taken, axis=0)
            detail = f"{now * 1e3:.4g} ms against {before * 1e3:.4g} ms"
            yield Row(name, before / now, "times as fast as release 0.2", detail, at_least=at_least)


if __name__ == "__main__":
    serve()
