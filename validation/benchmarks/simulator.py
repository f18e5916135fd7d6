"""`simulate` against a NumPy loop, on two threads, and as d and the steps grow."""

import tracemalloc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import highline as hl
from validation.benchmarks.harness import Row, best_time, best_times

D, STEPS, RUNS = 4096, 8192, 8
RULE = hl.AdaGradNorm()
HEAVY_BALL = hl.optim.SGD(lr=1e-5, momentum=0.9)
IDENTITY = hl.Problem(hl.Isotropic(), noise_std=1)


def numpy_sgd(values: np.ndarray, star: np.ndarray) -> None:
    generator, roots, error, total = np.random.default_rng(0), np.sqrt(values), -star, 1.0
    for _ in range(STEPS):
        a = roots * generator.standard_normal(D)
        slope = a @ error
        total += slope**2 * (a @ a) / D**2
        error -= slope / (D * total**0.5) * a


def numpy_momentum(values: np.ndarray, star: np.ndarray, batch_size: int, steps: int) -> None:
    generator, roots, error = np.random.default_rng(0), np.sqrt(values), -star
    velocity = np.zeros(D)
    for _ in range(steps):
        a = generator.standard_normal((batch_size, D))
        a *= roots
        velocity *= HEAVY_BALL.momentum
        velocity += (a @ error / batch_size) @ a
        error -= HEAVY_BALL.lr * velocity


def momentum(values: np.ndarray, star: np.ndarray, batch_size: int) -> Row:
    problem, steps = hl.Problem.from_arrays(values, star), STEPS // batch_size
    loop, ours = best_times(
        lambda: numpy_momentum(values, star, batch_size, steps),
        lambda: hl.simulate(problem, HEAVY_BALL, iterations=steps, batch_size=batch_size, seed=0),
    )
    return Row(
        f"`simulate`, momentum, 4096 distinct eigenvalues, batches of {batch_size}",
        loop / ours,
        "times as fast as a NumPy loop",
        f"{1e6 * ours / steps:.1f} µs a step, against {1e6 * loop / steps:.0f} µs",
        at_least=5,
    )


def numpy_runs(values: np.ndarray, star: np.ndarray, runs: int, steps: int) -> np.ndarray:
    """AdaGrad-Norm with label noise, vectorised over the runs."""
    generator, roots, d = np.random.default_rng(0), np.sqrt(values), len(values)
    error, total = np.tile(-star, (runs, 1)), np.ones(runs)
    for _ in range(steps):
        a = roots * generator.standard_normal((runs, d))
        slope = np.vecdot(a, error) - 0.1 * generator.standard_normal(runs)
        total += slope**2 * np.vecdot(a, a) / d**2
        error -= (slope / (d * np.sqrt(total)))[:, None] * a
    return error**2 @ values / 2


def few_runs(d: int, runs: int = 32, steps: int = 1000) -> Row:
    values, star = np.linspace(0.01, 1, d), np.full(d, d**-0.5)
    problem = hl.Problem.from_arrays(values, star, noise_std=0.1)
    loop, ours = best_times(
        lambda: numpy_runs(values, star, runs, steps),
        lambda: hl.simulate(problem, RULE, iterations=[steps], runs=runs, seed=0),
    )
    return Row(
        f"`simulate`, {runs} runs of {steps} steps at d = {d}",
        loop / ours,
        "times as fast as NumPy, vectorised over the runs",
        f"{1e3 * ours:.1f} ms against {1e3 * loop:.0f} ms",
        at_least=3,
    )


def run() -> Iterator[Row]:
    yield from map(few_runs, (10, 100))
    values, star = np.linspace(0.01, 1, D), np.full(D, D**-0.5)
    problem = hl.Problem.from_arrays(values, star)

    def on_threads(count: int) -> None:
        with ThreadPoolExecutor(count) as pool:
            hl.simulate(problem, RULE, STEPS / D, runs=RUNS, seed=0, executor=pool)

    works = lambda: numpy_sgd(values, star), lambda: on_threads(1), lambda: on_threads(2)
    loop, one, two = best_times(*works, rounds=20) / np.array([1, RUNS, RUNS])
    unit = 1e9 / (D * STEPS)
    yield Row(
        "`simulate`, 4096 distinct eigenvalues, one thread",
        loop / one,
        "times as fast as a NumPy loop",
        f"{one * unit:.2f} ns a coordinate and step; NumPy {loop * unit:.1f} ns",
        at_least=8,
    )
    detail = f"{two * unit:.2f} ns"
    yield Row("the same, on two threads", one / two, "times as fast as one", detail, at_least=1.7)
    yield from (momentum(values, star, batch_size) for batch_size in (1, 32))

    def identity(d: int, steps: float) -> None:
        hl.simulate(IDENTITY, RULE, steps / d, d=d, seed=0)

    small, large = (best_time(lambda d=d: identity(d, 2e6)) / 2e6 for d in (10**3, 10**7))
    yield Row(
        "`simulate`, K = I, a step at d = 1e7",
        large / small,
        "times a step at d = 1e3",
        f"{large * 1e9:.0f} ns against {small * 1e9:.0f} ns",
        at_most=1.2,
    )
    peaks = []
    for steps in 2e5, 2e7:
        tracemalloc.start()
        identity(10**7, steps)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    detail = f"{peaks[1] / 1e6:.1f} MB"
    meaning = "times the memory of 2e5 steps"
    yield Row("`simulate`, K = I, 2e7 steps", peaks[1] / peaks[0], meaning, detail, at_most=1.2)

    grouped = hl.Problem(hl.PowerLaw(0.2), delta=0.5).at_dimension(10**6)
    step = best_time(lambda: hl.simulate(grouped, RULE, 0.2, seed=0)) / 2e5
    work = "`simulate`, a power law in 128 groups, a step at d = 1e6"
    yield Row(work, step / large, "times a step for K = I", f"{step * 1e9:.0f} ns")
