"""Forecasts from logs: `python -m validation.checks.logs FOLDER`.

Logs that `predict` made on a power law need no data. The rest needs public logs of language models,
as docs/logs.md describes: FOLDER holds a folder of CSV files for each model, `luo_*` or `hagele_*`.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import highline as hl
from validation.checks.harness import Check, worst_point
from validation.references.logs import multi_power_law

WEIGHT_DECAY, FIRST_STEP = 0.1, 2000
FITTED = {
    "luo": ["cosine_24000", "constant_24000", "wsdcon_9"],
    "hagele": [
        "cosine0_lr0.0005_25000",
        "cosine10_lr0.002_25000",
        "linear20_lr0.0005_25000",
        "linear20_lr0.002_25000",
    ],
}
TARGETS = {"luo_25M": 0.0025, "luo_100M": 0.0022, "hagele_124M": 0.0046}
# Each model also gets this many random choices of two to four runs, of up to this length.
SPLITS, SHORT = 10, 25_000

# By the end, the signal here is under 1% of the loss.
FAINT = {"eigenvalue_exponent": 1.6, "target_exponent": 0.3, "noise_std": 1.0}
# A problem, its κ, and a rate and a batch size for it.
LAWS = [
    (hl.Problem(hl.PowerLaw(0.2), delta=1.3, noise_std=0.5).at_dimension(1000), 0.5, 1e-3, 1),
    (hl.Problem(hl.PowerLaw(0.5), delta=1.1).at_dimension(1000), 0.4, 1e-3, 1),
    (hl.Problem(hl.PowerLaw(0.8), delta=0.6, noise_std=0.1).at_dimension(200), 0.6, 0.02, 4),
    (hl.Problem.scaling_law(4000, eigenvalue_exponent=2, target_exponent=0.2), 0.7, 0.3, 8),
    (hl.Problem.scaling_law(10**5, **FAINT), 0.75, 0.15, 32),
]


def run() -> Iterator[Check]:
    for law in LAWS:
        yield from power_law(*law)


def power_law(problem, kappa, lr, batch_size, n=20_000) -> Iterator[Check]:
    def log_of(schedule, length):
        steps, optimiser = np.arange(0, length + 1, 100), hl.optim.SGD(lr, schedule=schedule)
        curve = hl.predict(problem, optimiser, iterations=steps, batch_size=batch_size, rtol=1e-6)
        return pd.DataFrame({"step": steps, "lr": lr * schedule(steps), "loss": curve.risk})

    seen = hl.Linear(n, floor=1), hl.Cosine(n, floor=0.1), hl.WarmupStableDecay(n, warmup=200)
    fit = hl.fit_logs([log_of(schedule, n) for schedule in seen])
    yield Check(f"κ from the logs of {problem!r}", fit.kappa, kappa, 0.01)
    for schedule in hl.Linear(n), hl.Cosine(3 * n, warmup=500), hl.WarmupStableDecay(3 * n):
        log = log_of(schedule, int(schedule.until)).query(f"step >= {fit.first_step}")
        forecast = hl.predict(fit, hl.optim.SGD(lr, schedule=schedule), iterations=log.step)
        yield worst_point(f"its forecast of {schedule!r}", forecast.risk, log.loss, 0.01)


def at_most(name: str, measured: float, most: float) -> Check:
    return Check(name, measured, 0.0, most, relative=False)


def split(logs: dict[str, pd.DataFrame], seen: list[str]) -> tuple[pd.DataFrame, float]:
    """Our rows for the other runs that we forecast, and the Multi-Power Law's mean error there."""
    fit = hl.fit_logs({name: logs[name] for name in seen}, weight_decay=WEIGHT_DECAY)
    unseen = {
        name: log.assign(loss=log.loss.where(log.step >= FIRST_STEP))
        for name, log in logs.items()
        if name not in seen
    }
    rows = fit.check(unseen)
    rows = rows[rows.supported].eval("held = low <= last_loss <= high")
    if rows.empty:
        return rows, np.nan
    laws = multi_power_law([logs[name] for name in seen], FIRST_STEP)
    return rows, min(np.mean([law(logs[name]).mean() for name in rows.index]) for law in laws)


def public(folder: Path, seed: int) -> Iterator[Check]:
    generator, held, held_at_random = np.random.default_rng(seed), [], []
    for model in sorted(path for path in folder.iterdir() if path.name.split("_")[0] in FITTED):
        logs = {path.stem: pd.read_csv(path) for path in sorted(model.glob("*.csv"))}
        rows, rival = split(logs, FITTED[model.name.split("_")[0]])
        held += list(rows.held)
        name, error = f"{model.name}: mean error on {len(rows)} unseen runs", rows.mean_error.mean()
        if model.name in TARGETS:
            yield at_most(name, error, TARGETS[model.name])
        yield at_most(f"{name}, against the Multi-Power Law's {rival:.4f}", error, rival)
        if model.name == "hagele_124M":
            yield from limits(logs)

        short, errors = [name for name, log in logs.items() if log.step.max() <= SHORT], []
        for _ in range(SPLITS):
            rows, rival = split(logs, [*generator.choice(short, generator.integers(2, 5), False)])
            if len(rows):
                errors.append((rows.mean_error.mean(), rival))
                held_at_random.append(rows.held.mean())
        error, rival = np.mean(errors, axis=0)
        yield at_most(f"{model.name}: over random splits, against {rival:.4f}", error, rival)
    for shares, name in (held, f"of those {len(held)} runs"), (held_at_random, "in random splits"):
        yield Check(f"last losses in their 90% band, {name}", np.mean(shares), 0.89, 0.09, False)


def limits(logs: dict[str, pd.DataFrame]) -> Iterator[Check]:
    """How forecasts of the logs of Hägele et al. fare at the edges of what is allowed."""

    def rows_of(seen: list[str], wanted: str, last_step: float = np.inf) -> pd.DataFrame:
        cut = {n: logs[n].assign(loss=logs[n].loss.where(logs[n].step <= last_step)) for n in seen}
        fit = hl.fit_logs(cut, weight_decay=WEIGHT_DECAY, first_step=FIRST_STEP)
        return fit.check({n: log for n, log in logs.items() if wanted in n and n not in seen})

    def at_peak(peak: str) -> list[str]:
        return [f"{shape}_lr{peak}_25000" for shape in ("cosine10", "linear20", "linear60")]

    peaks = "0.0005", "0.001", "0.002"
    short = [f"linear90_lr{peak}_15000" for peak in peaks] + ["cosine10_lr0.001_15000"]
    for name, rows in {
        "5 times as long": rows_of(short, "50000", 10_000),
        "10 times as long": rows_of(short, "50000", 5000),
        "twice the peak": pd.concat(rows_of(at_peak(peaks[i]), peaks[i + 1]) for i in (0, 1)),
        "a quarter of the peak": rows_of(at_peak(peaks[2]), peaks[0]),
    }.items():
        held = rows.eval("low <= last_loss <= high").mean()
        name = f"{name}: the last error, against half the band, which holds {held:.0%}"
        yield at_most(name, rows.last_error.mean(), (rows.high - rows.low).mean() / 2)
    rows = rows_of([f"constant_lr{peak}_50000" for peak in peaks], "linear")
    name = f"cooldowns from constant runs, which would be off by {rows.last_error.mean():.3f}"
    yield at_most(name, rows.supported.sum(), 0)


def main() -> int:
    from validation.__main__ import HEADER, line

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=3, help="for the random splits")
    options, missed = parser.parse_args(), 0
    if not any(any(options.folder.glob(f"{source}_*/*.csv")) for source in FITTED):
        parser.error(f"{options.folder} holds no folder of logs named luo_* or hagele_*")
    print(HEADER)
    for check in public(options.folder, options.seed):
        print(line(check), flush=True)
        missed += not check.passed
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
