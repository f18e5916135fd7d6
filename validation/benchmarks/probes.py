"""A linear probe of the size of Fashion-MNIST: preparing it, and each further curve."""

import tracemalloc
from collections.abc import Iterator

import numpy as np

import highline as hl
from validation.benchmarks.harness import Row, best_time, best_times

ROWS, TEST_ROWS, WIDTH, OUTPUTS = 50_000, 10_000, 785, 10
BATCH, EPOCHS, LR, MOMENTUM, DECAY = 64, 20, 0.05, 0.9, 1e-4
SGD = hl.optim.SGD(LR, MOMENTUM, weight_decay=DECAY)


def run() -> Iterator[Row]:
    rows, labels = _data(ROWS)
    test, size = _data(TEST_ROWS, seed=1), f"{ROWS:,} × {WIDTH} rows"
    seconds, baseline = best_times(
        lambda: _prepared(rows, labels, test), lambda: np.linalg.eigh(rows.T @ rows), rounds=3
    )
    yield Row(
        f"preparing {size} with {OUTPUTS} outputs, and {TEST_ROWS:,} test rows",
        seconds / baseline,
        "times the time of AᵀA and eigh",
        f"{seconds:.2f} s against {baseline:.2f} s",
        at_most=3,
    )

    tracemalloc.start()
    problem, peak = _prepared(rows, labels, test), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    given = sum(array.nbytes for array in (rows, labels, *test))
    yield Row(
        "the peak memory of that, with the caller's own copy",
        1 + peak / given,
        "times the data",
        f"{peak / 1e6:.0f} MB beside {given / 1e6:.0f} MB",
        at_most=3,
    )

    curve = best_time(lambda: _curve(problem, ROWS))
    baseline = best_time(lambda: _numpy_run(rows, labels), 2, warm_up=False)
    yield Row(
        f"each further curve of {EPOCHS} shuffled epochs, in batches of {BATCH}",
        baseline / curve,
        "times as fast as one NumPy run",
        f"{1e3 * curve:.0f} ms against {baseline:.2f} s",
        at_least=50,
    )

    rows, labels = _data(10 * ROWS)
    larger = best_time(lambda: _curve(_prepared(rows, labels, test), len(rows)), 1, warm_up=False)
    yield Row(
        "the preparation and one curve, with ten times the rows",
        larger / (seconds + curve),
        f"times the time for {size}",
        f"{larger:.1f} s against {seconds + curve:.2f} s",
        at_most=11,
    )


def _data(n: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Rows of unequal length, with eigenvalues over four decades, and one-hot classes."""
    generator = np.random.default_rng(seed)
    rows = generator.standard_normal((n, WIDTH))
    rows *= np.arange(1, WIDTH + 1) ** -0.7
    rows *= generator.uniform(0.5, 1.5, (n, 1))
    return rows, np.eye(OUTPUTS)[rows[:, :OUTPUTS].argmax(axis=1)]


def _prepared(rows: np.ndarray, labels: np.ndarray, test: tuple) -> hl.Problem:
    problem = hl.Problem.from_data(rows, labels, test=test)
    hl.predict(problem, SGD, iterations=[0], batch_size=BATCH)  # The first curve builds the tables.
    return problem


def _curve(problem: hl.Problem, n: int) -> hl.Prediction:
    steps = EPOCHS * -(-n // BATCH)
    return hl.predict(problem, SGD, iterations=steps, batch_size=BATCH, shuffle=True)


def _numpy_run(rows: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The same run, with no loss recorded."""
    generator, (weights, velocity) = np.random.default_rng(0), np.zeros((2, WIDTH, OUTPUTS))
    for _ in range(EPOCHS):
        for picks in np.split(generator.permutation(len(rows)), range(BATCH, len(rows), BATCH)):
            batch = rows[picks]
            velocity *= MOMENTUM
            velocity += batch.T @ ((batch @ weights - labels[picks]) / len(picks)) + DECAY * weights
            weights -= LR * velocity
    return weights
