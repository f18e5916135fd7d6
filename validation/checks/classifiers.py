"""The settings that `tune` picks for a classifier, against a full grid on four real data sets.

Each setting of the grid has a few runs, and the best ones then have many. Their least mean is the
reference, and the pick is measured in the same runs.
"""

import math
import warnings
from collections.abc import Iterator

import numpy as np

import highline as hl
from validation.checks.harness import Check
from validation.references import data_sets

# For each set, the runs of each of the best settings. The small ones scatter the most.
SETS = {
    data_sets.wine: 256,
    data_sets.breast_cancer: 2048,
    data_sets.digits: 128,
    data_sets.fashion: 32,
}
BATCH, EPOCHS, MOMENTUM = 32, 20, 0.9
BOUNDS = {"lr": (1e-3, 10), "weight_decay": (1e-6, 0.1)}
# The grid has four rates and two decays in each decade.
POINTS, BEST = (17, 11), 15
ALLOWED = 0.01


def run() -> Iterator[Check]:
    for load in SETS:
        for cools in False, True:
            yield _pick(load, cools)


def quick() -> Iterator[Check]:
    yield _pick(data_sets.wine, cools=False)


def _pick(load, cools: bool) -> Check:
    rows, labels, test_rows, test_labels = load()
    test = test_rows, test_labels.argmax(axis=1)
    problem = hl.Problem.from_data(rows, labels.argmax(axis=1), loss=hl.CrossEntropy(), test=test)
    steps = EPOCHS * math.ceil(len(rows) / BATCH)
    options = {"iterations": steps, "batch_size": BATCH, "shuffle": True}

    def sgd(lr, weight_decay):
        schedule = hl.Cosine(steps) if cools else None
        return hl.optim.SGD(lr, MOMENTUM, weight_decay=weight_decay, schedule=schedule)

    with warnings.catch_warnings(action="ignore", category=hl.ValidityWarning):  # about a bound
        pick = hl.tune(problem, sgd, bounds=BOUNDS, **options).settings
    grid = {name: np.geomspace(*BOUNDS[name], n) for name, n in zip(BOUNDS, POINTS, strict=True)}
    cells = hl.sweep(problem, sgd, grid=grid, runs=SETS[load] // 16, **options).to_frame()
    best = cells.nsmallest(BEST, "test_risk")[list(BOUNDS)].to_dict("records")
    finalists = {"settings": [pick, *best]}
    picked, *others = hl.sweep(
        problem, lambda settings: sgd(**settings), grid=finalists, runs=SETS[load], **options
    ).values
    name = f"{load.__name__}, {'cosine' if cools else 'constant'} rate: the pick's test loss"
    return Check(
        f"{name}, where it is above the grid's", max(picked, min(others)), min(others), ALLOWED
    )
