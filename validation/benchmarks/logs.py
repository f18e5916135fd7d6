"""Fits to training logs, against a recursion over every step and against a smaller log."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import highline as hl
from validation.benchmarks.harness import Row, best_times
from validation.references.logs import stepwise_losses

TRUTH = 2.6, 2.2, 0.45, 20.0, 11.0, 0.4, 8.0, 0.6, 2500.0
LR, DECAY, LENGTH = 1e-3, 0.1, 200_000


def log_of(schedule: hl.Linear, rows: int, noise: float) -> pd.DataFrame:
    """Evenly spaced rows from a made-up network that follows the model."""
    rates = LR * schedule(np.arange(schedule.until + 1))
    losses = stepwise_losses(rates[:-1], DECAY, *TRUTH)
    steps = np.linspace(0, schedule.until, rows + 1).astype(int)
    scatter = np.exp(noise * np.random.default_rng(rows).standard_normal(len(steps)))
    return pd.DataFrame({"step": steps, "lr": rates[steps], "loss": losses[steps] * scatter})


def three_runs(length: int) -> list[pd.DataFrame]:
    shapes = (hl.Linear, 1.0), (hl.Cosine, 0.1), (hl.WarmupStableDecay, 0.0)
    return [log_of(shape(length, warmup=500, floor=floor), 200, 3e-4) for shape, floor in shapes]


def run() -> Iterator[Row]:
    logs = three_runs(25_000)
    ours, once = best_times(
        lambda: hl.fit_logs(logs, weight_decay=DECAY), lambda: three_runs(25_000), rounds=5
    )
    detail = f"one pass of a plain recursion over their steps takes {once:.2f} s"
    yield Row("a fit to three runs of 200 rows", ours, "seconds", detail, at_most=0.5)

    fit = hl.fit_logs(three_runs(LENGTH), weight_decay=DECAY)
    optimiser = hl.optim.AdamW(LR, weight_decay=DECAY, schedule=hl.Cosine(10**6, warmup=500))
    ours, rates = best_times(
        lambda: hl.predict(fit, optimiser, iterations=10**6),
        lambda: optimiser.schedule(np.arange(10**6)),
    )
    detail = f"NumPy takes {1e3 * rates:.1f} ms just to list the rates"
    yield Row("a forecast of a million steps", 1e3 * ours, "ms", detail, at_most=20)

    large = log_of(hl.Cosine(10**6, warmup=500), 10**6, 0.02)
    small = large[::10]
    many, few = best_times(
        lambda: hl.fit_logs(large, weight_decay=DECAY),
        lambda: hl.fit_logs(small, weight_decay=DECAY),
        rounds=3,
    )
    meaning, detail = "times the time of a tenth of them", f"{many:.2f} s against {few:.2f} s"
    yield Row("a fit to a million rows", many / few, meaning, detail, at_most=10)
