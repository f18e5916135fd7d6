"""On real data sets, the default train and test loss are those of real runs from another seed."""

import itertools
from collections.abc import Iterator

import numpy as np
from scipy.optimize import brentq

import highline as hl
from figures import figure6_real_data
from validation.checks.harness import Check, worst_point
from validation.references import data_sets

DATA_SETS = "digits", "diabetes", "wine", "breast_cancer", "photograph", "fashion"
BATCH, EPOCHS = 32, 20
PROMISED_GAP, STANDARD_ERRORS = 0.05, 4.5
# Runs are added until their standard error is this small.
RESOLUTION, FIRST_RUNS, MOST_RUNS = 0.01, 30, 10000


def run() -> Iterator[Check]:
    for name in DATA_SETS:
        features, labels, *test = getattr(data_sets, name)()
        problem = hl.Problem.from_data(features, labels, test=test)
        epoch_ends = -(-len(features) // BATCH) * np.arange(1, EPOCHS + 1)
        options = {"iterations": epoch_ends, "batch_size": BATCH}
        for momentum, share, shuffle in itertools.product((0, 0.9), (0.1, 0.7), (False, True)):
            sgd = hl.optim.SGD(share * stability_limit(features, momentum, shuffle), momentum)
            title = f"{name}, momentum {momentum}, {share} of the limit{', shuffled' * shuffle}"
            yield from against_runs(title, problem, sgd, **options, shuffle=shuffle)
        yield from against_runs(
            f"{name}, AdamW", problem, hl.optim.AdamW(), **options, shuffle=True
        )

    features = figure6_real_data.relu_problem(*figure6_real_data.shirts(), n=2048, d=500)
    title, times = "ReLU features under AdaGrad-Norm with long first steps", np.logspace(-1, 1, 9)
    yield from against_runs(title, features, figure6_real_data.RULE, t=times)


def quick() -> Iterator[Check]:
    return itertools.islice(run(), 6)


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


def against_runs(title: str, problem: hl.Problem, rule: hl.Rule, **options) -> Iterator[Check]:
    """Equations must be within what is promised, and a mean of runs within sampling error."""
    curve, count = hl.predict(problem, rule, **options), FIRST_RUNS
    names = ("risk",) if curve.test_risk is None else ("risk", "test_risk")
    while True:
        runs = hl.simulate(problem, rule, runs=count, seed=0, **options)
        losses = np.array([getattr(runs, name) for name in names])
        errors = losses.std(axis=1, ddof=1) / losses.mean(axis=1) / count**0.5
        if errors.max() <= RESOLUTION or count == MOST_RUNS:
            break
        count = min(int(1.5 * count * (errors.max() / RESOLUTION) ** 2), MOST_RUNS)
    for name, real, error in zip(names, losses, errors, strict=True):
        values, allowed = getattr(curve, name), PROMISED_GAP
        if curve.method == "runs":
            allowed = STANDARD_ERRORS * np.hypot(error, curve.standard_error[name] / values)
        row = f"{title}: {name} by {curve.method}, against {count} runs"
        yield worst_point(row, values, real.mean(0), allowed)
