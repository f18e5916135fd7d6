"""Logs of a made-up network that follows the model, from a recursion that takes every step."""

import numpy as np
import pandas as pd

import highline as hl
from validation.references.logs import stepwise_losses

TRUTH = {"L0": 2.6, "A": 2.2, "kappa": 0.45, "s": 20.0, "nu": 11.0, "b": 0.4, "g": 8.0, "q": 0.6}
TRUTH |= {"c": 2500.0}
N, DECAY = 10_000, 0.1


def adamw(lr, schedule, weight_decay=DECAY):
    return hl.optim.AdamW(lr, weight_decay=weight_decay, schedule=schedule)


SEEN = {
    "constant": adamw(1e-3, hl.Linear(N, warmup=200, floor=1)),
    "cosine": adamw(2e-3, hl.Cosine(N, warmup=200, floor=0.1)),
    "wsd": adamw(1e-3, hl.WarmupStableDecay(N, warmup=200)),
}
LONGER = adamw(1.5e-3, hl.WarmupStableDecay(3 * N, warmup=200))


def log_of(optimiser, length=N, every=100, noise=0.0, seed=0):
    rates = optimiser.lr * np.array([optimiser.schedule(k) for k in range(length + 1)])
    losses = stepwise_losses((rates[:-1] + rates[1:]) / 2, optimiser.weight_decay, **TRUTH)
    losses *= np.exp(noise * np.random.default_rng(seed).standard_normal(length + 1))
    table = pd.DataFrame({"step": np.arange(length + 1), "lr": rates, "loss": losses})
    return table[::every].reset_index(drop=True)
