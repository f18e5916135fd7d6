"""Time and memory at ten times the size. Neither may grow faster than the job needs."""

import functools
from collections.abc import Iterator

import numpy as np

import highline as hl
from validation.benchmarks import everyday
from validation.benchmarks.baseline import PROBLEM, RULE
from validation.benchmarks.harness import Row, best_times, peak_bytes

# For work in proportion to the size, and for work that should grow only as its logarithm.
LINEAR, LOGARITHMIC = 12, 2


def sgd(d: int, steps: int) -> None:
    problem = hl.Problem.scaling_law(d, eigenvalue_exponent=1.2, target_exponent=0.4, noise_std=0.5)
    optimiser = hl.optim.SGD(0.05, momentum=0.9, weight_decay=1e-4, schedule=hl.Cosine(steps))
    hl.predict(problem, optimiser, iterations=steps, batch_size=everyday.BATCH)


def on_eigenvalues(count: int) -> None:
    values = np.random.default_rng(0).random(count) ** 1.25
    hl.predict(hl.Problem(hl.Eigenvalues(values), delta=0.5), RULE, 1e8)


def at_times(count: int) -> None:
    hl.predict(PROBLEM, RULE, np.geomspace(1, 1e8, count))


def diagram(rows: int) -> None:
    hl.phase_diagram(RULE, beta=np.linspace(0, 0.5, rows), delta=np.linspace(0, 1.49, 100))


WORKS = {
    "the README's SGD call, from d = 1e3 to 1e4": (lambda d: sgd(d, 5000), 1000, LOGARITHMIC),
    "the same, from 3e3 steps to 3e4": (lambda steps: sgd(1000, steps), 3000, LINEAR),
    "the same, from 1e6 steps to 1e7": (lambda steps: sgd(1000, steps), 10**6, LOGARITHMIC),
    "a law, from t = 1e7 to 1e8": (lambda t: hl.predict(PROBLEM, RULE, t), 1e7, LOGARITHMIC),
    "the same, from 1e4 times to 1e5": (at_times, 10**4, LINEAR),
    "from 1e5 eigenvalues to 1e6": (on_eigenvalues, 10**5, LINEAR),
    "a phase diagram, from 300 cells to 3000": (diagram, 3, LINEAR),
}


def run() -> Iterator[Row]:
    for name, (work, size, at_most) in WORKS.items():
        works = [functools.partial(work, factor * size) for factor in (1, 10)]
        small, large = best_times(*works, rounds=5)
        detail = f"{large * 1e3:.3g} ms against {small * 1e3:.3g} ms"
        yield Row(name, large / small, "times the time", detail, at_most=at_most)
        small, large = map(peak_bytes, works)
        detail = f"{large / 1e6:.2g} MB against {small / 1e6:.2g} MB"
        yield Row(name, large / small, "times the memory", detail, at_most=at_most)
