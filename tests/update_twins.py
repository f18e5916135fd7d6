"""Momentum, weight decay and averaging, written plainly in NumPy, beside each wrapper."""

import itertools
from types import SimpleNamespace

import numpy as np

import highline as hl

# Each entry is a wrapper, and its settings for `naive_run`. `momentum` gives Δ, a and μ.
MOMENTA = {
    "": (lambda rule: rule, {}),
    "heavy ball": (lambda rule: hl.Momentum(rule, 2), {"momentum": lambda t, h: (2, 0, 2)}),
    "nesterov": (
        lambda rule: hl.Momentum(rule, 2, nesterov=True),
        {"momentum": lambda t, h: (2, 2 * h, 2 * (1 - 2 * h))},
    ),
    "dana": (
        lambda rule: hl.DANA(rule, 0.7, theta=3, tau=2, decay=0.5),
        {"momentum": lambda t, h: (3 / (2 + t), 1, 0.7 / np.sqrt(1 + t / 2))},
    ),
}
DECAYS = {
    "": (lambda rule: rule, {}),
    "coupled": (lambda rule: hl.WeightDecay(rule, 0.3), {"coupled": 0.3}),
    "decoupled": (lambda rule: hl.WeightDecay(rule, 0.2, decoupled=True), {"decoupled": 0.2}),
}
AVERAGES = {
    "": (lambda rule: rule, {}),
    "polynomial": (
        lambda rule: hl.Averaged(rule, power=2),
        {"forgetting": lambda t, h: 1 / (h + t / 3)},
    ),
    "moving": (
        lambda rule: hl.Averaged(rule, forgetting_rate=1.5),
        {"forgetting": lambda t, h: 1.5},
    ),
    "schedule-free": (
        lambda rule: hl.ScheduleFree(rule, 0.6),
        {"forgetting": lambda t, h: 1 / (h + t), "share": 0.6},
    ),
}


def wrapped(rule, *wrappers):
    """The rule inside these entries of the tables above, and the twin's settings."""
    settings = {}
    for wrap, more in wrappers:
        rule, settings = wrap(rule), settings | more
    return rule, settings


def naive_run(
    start,
    gradients,
    rate,
    momentum=lambda t, h: (0, 1, 0),
    coupled=0,
    decoupled=0,
    forgetting=lambda t, h: 1 / h,
    share=0,
):
    """Yield the reported iterate before each step. The last axis of `start` is the coordinates.

    Each of `gradients` maps Y to a batch's samples and their slopes f′.
    """
    h, x, average, velocity, total = 1 / start.shape[-1], start, start, 0.0, 0.0
    for step, gradient in enumerate(gradients):
        yield average
        t, y = step * h, (1 - share) * x + share * average
        samples, slopes = gradient(y)
        g = (slopes[..., None] * samples).mean(axis=-2)
        squared = h * (g * g).sum(axis=-1, keepdims=True)
        total = total + h * squared
        sample = squared / (slopes**2).mean(axis=-1, keepdims=True)
        gamma = rate(SimpleNamespace(t=t, y=y, total=total, squared_sample=sample))
        g = g + coupled * y
        friction, direct, carried = momentum(t, h)
        velocity = velocity + h * (g - friction * velocity)
        x = x - h * gamma * (direct * g + carried * velocity + decoupled * x)
        average = average + h * forgetting(t, h) * (x - average)


def shuffled_rows(seed, rows, steps, batch_size):
    generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0, 0)))
    epochs = (generator.permutation(rows) for _ in itertools.count())
    batches = (order[k : k + batch_size] for order in epochs for k in range(0, rows, batch_size))
    return list(itertools.islice(batches, steps))


def picked_rows(seed, rows, steps, batch_size):
    """The numbers of the rows in each batch of the first run."""
    generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0, 0)))
    return (generator.random((steps, batch_size)) * rows).astype(int)
