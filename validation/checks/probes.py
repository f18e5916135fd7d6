"""On real data sets, the train and test loss of real runs follow `method="discrete"`."""

import itertools
import warnings
from collections.abc import Iterator

import numpy as np
from scipy.optimize import brentq

import highline as hl
from validation.checks.harness import Check, worst_point
from validation.references import data_sets

DATA_SETS = "digits", "fashion", "diabetes", "wine", "breast_cancer", "photograph"
BATCH, EPOCHS = 32, 20
# The gap allowed at each share of the stability limit.
ALLOWED = {0.1: 0.02, 0.7: 0.08}
# Runs are added until the standard error is this share of the gap allowed.
RESOLUTION, FIRST_RUNS, MOST_RUNS = 0.125, 50, 10000
# An epoch of wine's 143 rows is shorter than this momentum's memory. The gap is then about 25%, and
# the check is that `predict` warns.
BEYOND_THE_EQUATIONS = "wine", 0.9, 0.7, True
# Adam's prediction is rough, and warns of these gaps: the second is for few rows or few features.
ADAM_ALLOWED, SMALL_SETS = (0.15, 0.4), {"wine"}


def run() -> Iterator[Check]:
    for name in DATA_SETS:
        features, labels, *test = getattr(data_sets, name)()
        problem = hl.Problem.from_data(features, labels, test=test)
        epoch_ends = -(-len(features) // BATCH) * np.arange(1, EPOCHS + 1)
        for momentum, share, shuffle in itertools.product((0, 0.9), ALLOWED, (False, True)):
            sgd = hl.optim.SGD(share * stability_limit(features, momentum, shuffle), momentum)
            options = {"iterations": epoch_ends, "batch_size": BATCH, "shuffle": shuffle}
            title = f"{name}, momentum {momentum}, {share} of the limit{', shuffled' * shuffle}"
            with warnings.catch_warnings(record=True, action="always") as caught:
                curve = hl.predict(problem, sgd, **options)
            warned = (name, momentum, share, shuffle) == BEYOND_THE_EQUATIONS
            if warned or caught:
                yield Check(f"{title}: the number of warnings", len(caught), warned, 0, False)
            if not warned:
                yield from against_runs(title, curve, options, ALLOWED[share])

        options = {"iterations": epoch_ends, "batch_size": BATCH, "shuffle": True}
        with warnings.catch_warnings(action="ignore", category=hl.ValidityWarning):
            curve = hl.predict(problem, hl.optim.AdamW(), **options)
        yield from against_runs(f"{name}, AdamW", curve, options, ADAM_ALLOWED[name in SMALL_SETS])


def stability_limit(features: np.ndarray, momentum: float, shuffle: bool) -> float:
    """The `lr` from which SGD's mean risk is unbounded, on Gaussian rows with this covariance."""
    values = np.linalg.eigvalsh(features.T @ features / len(features))
    # A short last batch adds noise, and so lowers the limit.
    sizes = np.diff(np.r_[0 : len(features) : BATCH, len(features)])
    batch = 1 / np.mean(1 / sizes) if shuffle else BATCH

    def returned(lr: float) -> float:
        # Each mode's share of the risk that comes back as risk, through the batch's noise.
        gains = lr * values / (batch * (1 - momentum) * (2 - lr * values / (1 + momentum)))
        return np.sum(gains / (1 - gains)) if 0 < gains[-1] < 1 else 2.0

    return brentq(lambda lr: returned(lr) - 1, 1e-9 / values[-1], 4 / values[-1])


def against_runs(
    title: str, curve: hl.Prediction, options: dict, allowed: float
) -> Iterator[Check]:
    names, count = ("risk", "test_risk"), FIRST_RUNS
    while True:
        runs = hl.simulate(curve.problem, curve.rule, runs=count, seed=0, **options)
        losses = np.array([getattr(runs, name) for name in names])
        error = (losses.std(axis=1, ddof=1) / losses.mean(axis=1)).max() / count**0.5
        if error <= RESOLUTION * allowed or count == MOST_RUNS:
            break
        count = min(int(1.5 * count * (error / (RESOLUTION * allowed)) ** 2), MOST_RUNS)
    note = f"{count} runs, ±{error:.1%}"
    for name, real in zip(names, losses, strict=True):
        yield worst_point(f"{title}: {name} ({note})", getattr(curve, name), real.mean(0), allowed)
