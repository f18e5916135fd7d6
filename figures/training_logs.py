"""Three short runs of a small language model, and forecasts of longer ones against real runs."""

import sysconfig
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from torch import nn

import highline as hl
from figures.common import COLOURS, WIDTH, main

CONTEXT, BATCH, HELD_OUT, DECAY = 8, 64, 4096, 0.1


def windows():
    """Every 9 successive characters in Python's standard library: to train on, and to test."""
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = b" ".join(b"".join(file.read_bytes() for file in files).split())
    codes = torch.frombuffer(bytearray(text), dtype=torch.uint8).clamp(32, 127) - 32
    rows = codes.unfold(0, CONTEXT + 1, 1)
    rows = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
    return rows[HELD_OUT:], rows[:HELD_OUT]


def network(width=192):
    layers = [nn.Embedding(96, 16), nn.Flatten()]
    for inputs in 16 * CONTEXT, width:
        layers += [nn.Linear(inputs, width), nn.LayerNorm(width), nn.GELU()]
    return nn.Sequential(*layers, nn.Linear(width, 96))


def loss_of(model, rows):
    return nn.functional.cross_entropy(model(rows[:, :-1].long()), rows[:, -1].long())


def train(recipe, steps, data, path):
    """Follow an `hl.optim.AdamW` in PyTorch, and log the rate and the test loss to `path`."""
    torch.manual_seed(0)
    model, (rows, test_rows), log = network(), data, []
    adamw = torch.optim.AdamW(model.parameters(), recipe.lr, weight_decay=DECAY, fused=True)
    scheduler = torch.optim.lr_scheduler.LambdaLR(adamw, recipe.schedule)
    for step in range(steps + 1):
        if step % 100 == 0:
            with torch.no_grad():
                log.append((step, scheduler.get_last_lr()[0], loss_of(model, test_rows).item()))
        adamw.zero_grad()
        loss_of(model, rows[step * BATCH : (step + 1) * BATCH]).backward()
        adamw.step()
        scheduler.step()
    pd.DataFrame(log, columns=["step", "lr", "loss"]).to_csv(path, index=False)
    return path


def adamw(lr, shape, steps, **settings):
    return hl.optim.AdamW(lr, weight_decay=DECAY, schedule=shape(steps, warmup=100, **settings))


def experiment(n, data, folder):
    short = {
        "constant": adamw(2e-3, hl.Linear, n, floor=1),
        "cosine": adamw(4e-3, hl.Cosine, n),
        "wsd": adamw(1e-3, hl.WarmupStableDecay, n),
    }
    logs = [train(recipe, n, data, folder / f"{name}.csv") for name, recipe in short.items()]
    fit = hl.fit_logs(logs, weight_decay=DECAY)

    long = {
        "WSD": adamw(2e-3, hl.WarmupStableDecay, 4 * n),
        "cosine": adamw(1e-3, hl.Cosine, 4 * n),
        "optimal": hl.optimal_schedule(fit, iterations=4 * n).rule,
    }
    forecasts = {name: hl.predict(fit, recipe, iterations=4 * n) for name, recipe in long.items()}
    real = {name: train(r, 4 * n, data, folder / f"long {name}.csv") for name, r in long.items()}
    print(fit.check(real).to_string())
    return fit, forecasts, {name: pd.read_csv(path) for name, path in real.items()}


def draw(quick):
    """A small language model's loss, forecast from three shorter runs."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        fit, forecasts, real = experiment(500 if quick else 6000, windows(), Path(folder))
    figure, axes = plt.subplots(1, 2, figsize=(WIDTH, 3), width_ratios=(3, 2))
    fit.plot(axes, label="three logged runs, and their fit", color="0.45")
    for (name, forecast), colour in zip(forecasts.items(), COLOURS, strict=False):
        forecast.plot(axes, label=f"forecast: {name}", color=colour)
        log = real[name][real[name].step >= fit.first_step]
        axes[0].plot(log.step, log.loss, ".", color=colour, markersize=1.5)
    axes[0].set(ylabel="test loss", ylim=(None, np.quantile(fit.losses, 0.97)))
    figure.supxlabel("Dots: real runs. The long ones were not fitted.", size=8)
    return figure


if __name__ == "__main__":
    main(draw, __file__)
