"""`hl.optim.SGD` against `torch.optim.SGD`, step for step on the same batches."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.optim import lr_scheduler

import highline as hl
from tests.update_twins import picked_rows

STEPS, SEED = 60, 7
_generator = np.random.default_rng(0)
# Dependent columns give K a null space, where only weight decay moves the weights.
ROWS = _generator.standard_normal((40, 8)) @ _generator.standard_normal((8, 11)) / 3
LABELS, START = _generator.standard_normal(40), _generator.standard_normal(11)

SETTINGS = [
    {},
    {"momentum": 0.9},
    {"momentum": 0.8, "nesterov": True},
    {"weight_decay": 0.1},
    {"momentum": 0.9, "weight_decay": 0.1},
    {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1},
]
# Each is our schedule, and PyTorch's own scheduler for the same factors.
SCHEDULES = {
    "constant": (None, lambda sgd: lr_scheduler.ConstantLR(sgd, 1.0)),
    "cosine": (hl.Cosine(STEPS), lambda sgd: lr_scheduler.CosineAnnealingLR(sgd, STEPS)),
    "linear": (hl.Linear(40, floor=0.1), lambda sgd: lr_scheduler.LinearLR(sgd, 1.0, 0.1, 40)),
    "halving": (lambda k: 0.5 ** (k // 15), lambda sgd: lr_scheduler.StepLR(sgd, 15, 0.5)),
    "warm-up": (
        hl.WarmupStableDecay(STEPS, warmup=10),
        lambda sgd: lr_scheduler.LambdaLR(sgd, lambda k: min(k / 10, 1, (STEPS - k) / 12)),
    ),
}


def torch_weights(settings, make_scheduler, batch_size):
    rows, labels = torch.tensor(ROWS), torch.tensor(LABELS)
    weights = torch.tensor(START, requires_grad=True)
    sgd = torch.optim.SGD([weights], lr=0.02, **settings)
    scheduler, history = make_scheduler(sgd), [START]
    for batch in picked_rows(SEED, len(ROWS), STEPS, batch_size):
        sgd.zero_grad()
        (torch.nn.functional.mse_loss(rows[batch] @ weights, labels[batch]) / 2).backward()
        sgd.step()
        scheduler.step()
        history.append(weights.detach().numpy().copy())
    return np.array(history)


@pytest.mark.parametrize("batch_size", [1, 8])
@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_every_step_is_pytorchs(settings, schedule, batch_size):
    ours, theirs = SCHEDULES[schedule]
    problem = hl.Problem.from_data(ROWS, LABELS, START)
    sgd = hl.optim.SGD(0.02, schedule=ours, **settings)
    run = hl.simulate(problem, sgd, iterations=range(STEPS + 1), batch_size=batch_size, seed=SEED)

    weights, solution = (
        torch_weights(settings, theirs, batch_size),
        np.linalg.lstsq(ROWS, LABELS)[0],
    )
    assert_allclose(run.risk[0], ((weights @ ROWS.T - LABELS) ** 2).mean(axis=1) / 2, rtol=1e-11)
    assert_allclose(run.squared_distance[0], ((weights - solution) ** 2).sum(axis=1), rtol=1e-11)
