"""Stacked runs of a sweep against a PyTorch loop, which these rows need, on the same threads."""

import tracemalloc
from collections.abc import Iterator

import numpy as np
import torch

import highline as hl
from highline.base.parallel import core_count
from validation.benchmarks.harness import Row, best_time

WIDTH, TEST_ROWS, BATCH, MOMENTUM = 784, 2000, 64, 0.9
GRID = {
    "lr": np.geomspace(0.003, 0.1, 8),
    "weight_decay": [1e-6, 1e-5, 1e-4, 1e-3],
    "momentum": [MOMENTUM],
}
SETTINGS = 32


def run() -> Iterator[Row]:
    torch.set_num_threads(core_count())
    yield from _sweep(10_000, 10, epochs=20, at_least=10, with_default=True)
    yield from _sweep(10_000, 100, epochs=4)
    yield from _sweep(100_000, 10, epochs=2, at_least=10)
    yield _squared_error()


def _data(n: int, classes: int) -> tuple[tuple, tuple]:
    """Rows with eigenvalues over four decades, and classes that they nearly determine."""
    generator = np.random.default_rng(0)
    rows = generator.standard_normal((n + TEST_ROWS, WIDTH), np.float32)
    rows *= np.arange(1, WIDTH + 1, dtype=np.float32) ** -0.7
    logits = rows @ (3 * generator.standard_normal((WIDTH, classes), np.float32))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    return (rows[:n], labels[:n]), (rows[n:], labels[n:])


def _sweep(n, classes, epochs, at_least=None, with_default=False) -> Iterator[Row]:
    train, test = _data(n, classes)
    problem = hl.Problem.from_data(*train, loss=hl.CrossEntropy(classes), test=test, bias=True)
    options = {"iterations": epochs * -(-n // BATCH), "batch_size": BATCH, "shuffle": True}

    def sweep(**changes):
        return hl.sweep(problem, hl.optim.SGD, grid=GRID, **options | changes)

    tracemalloc.start()
    sweep(runs=1, iterations=10)
    tracemalloc.reset_peak()  # The first call may have compiled.
    before = tracemalloc.get_traced_memory()[0]
    sweep(runs=1, iterations=10)
    memory = tracemalloc.get_traced_memory()[1] - before
    tracemalloc.stop()
    ours = best_time(lambda: sweep(runs=1), 2, warm_up=False) / SETTINGS
    loop = best_time(lambda: _pytorch(train, test, classes, epochs), 2, warm_up=False)
    yield Row(
        f"one run of each of {SETTINGS} settings: {n:,} × {WIDTH + 1} rows, {classes} classes, "
        f"{epochs} epochs",
        loop / ours,
        "times as fast as a PyTorch loop",
        f"{ours:.3f} s a setting against {loop:.2f} s, in {memory / 1e6:.0f} MB beside the rows",
        at_least=at_least,
    )
    if with_default:
        mean = best_time(sweep, 1, warm_up=False) / SETTINGS
        work = "the same with the default, a settled mean of 8 runs or more for each setting"
        yield Row(work, loop / mean, "times as fast as one PyTorch loop", f"{mean:.2f} s a setting")


def _pytorch(train: tuple, test: tuple, classes: int, epochs: int) -> float:
    """It indexes its batches itself, since a DataLoader is far slower."""
    rows, labels, test_rows, test_labels = map(torch.from_numpy, (*train, *test))
    layer, loss = torch.nn.Linear(WIDTH, classes), torch.nn.CrossEntropyLoss()
    sgd = torch.optim.SGD(layer.parameters(), 0.03, MOMENTUM, weight_decay=1e-4)
    for _ in range(epochs):
        for picks in torch.randperm(len(rows)).split(BATCH):
            sgd.zero_grad()
            loss(layer(rows[picks]), labels[picks]).backward()
            sgd.step()
    return loss(layer(test_rows), test_labels).item()


def _squared_error() -> Row:
    (rows, labels), _ = _data(10_000, 10)
    problem = hl.Problem.from_data(rows, np.eye(10)[labels])
    options = {"batch_size": BATCH, "shuffle": True}
    rates = np.geomspace(1e-4, 1e-2, SETTINGS)
    stacked = best_time(
        lambda: hl.sweep(
            problem, hl.optim.Adam, grid={"lr": rates}, iterations=400, runs=2, **options
        ),
        2,
    )
    alone = best_time(
        lambda: hl.simulate(
            problem, hl.optim.Adam(), iterations=[400], runs=2 * SETTINGS, **options
        ),
        2,
    )
    return Row(
        f"a sweep of Adam on the squared error: 10,000 × {WIDTH} rows, 10 outputs",
        alone / stacked,
        "times as fast as the same number of separate runs",
        f"{stacked:.2f} s against {alone:.2f} s",
        at_least=1,
    )
