"""Adam's relatives, clipping and the sampled rates against PyTorch, step for step."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import highline as hl
from tests.update_twins import picked_rows

STEPS, SEED, D = 60, 7, 11
_generator = np.random.default_rng(0)
# The columns are dependent, and one is always 0, so only weight decay moves its weight.
ROWS = _generator.standard_normal((40, 8)) @ _generator.standard_normal((8, D)) / 3
ROWS[:, 4] = 0
LABELS, START = _generator.standard_normal(40), _generator.standard_normal(D)

OPTIMISERS = [
    *((name, {}) for name in ("Adam", "AdamW", "RMSprop", "Adagrad")),
    ("Adam", {"lr": 0.05, "betas": (0.7, 0.9), "eps": 0.01, "weight_decay": 0.1}),
    ("AdamW", {"lr": 0.05, "betas": (0.0, 0.9), "eps": 0.01, "weight_decay": 0.3}),
    ("RMSprop", {"lr": 0.02, "alpha": 0.8, "eps": 0.01, "weight_decay": 0.1}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.05, "weight_decay": 0.1, "eps": 0.01}),
    ("Adagrad", {"lr": 0.1, "initial_accumulator_value": 2.0}),
    ("SGD", {"lr": 0.02, "momentum": 0.9, "weight_decay": 0.1}),
]
batch_sizes = pytest.mark.parametrize("batch_size", [1, 8])


def assert_same_run(rule, batch_size, weights, step):
    """`step` is given the batch's loss as a function of the weights, with its gradient taken."""
    rows, labels, history = torch.tensor(ROWS), torch.tensor(LABELS), [START]
    for batch in picked_rows(SEED, len(ROWS), STEPS, batch_size):

        def loss(at, batch=batch):
            return torch.nn.functional.mse_loss(rows[batch] @ at, labels[batch]) / 2

        weights.grad = None
        loss(weights).backward()
        with torch.no_grad():
            step(loss)
        history.append(weights.detach().numpy().copy())

    problem = hl.Problem.from_data(ROWS, LABELS, START)
    run = hl.simulate(problem, rule, iterations=range(STEPS + 1), batch_size=batch_size, seed=SEED)
    risks, errors = (history @ ROWS.T - LABELS) ** 2 / 2, history - np.linalg.lstsq(ROWS, LABELS)[0]
    assert_allclose(run.risk[0], risks.mean(axis=1), rtol=1e-10)
    assert_allclose(run.squared_distance[0], (errors**2).sum(axis=1), rtol=1e-10)


@batch_sizes
@pytest.mark.parametrize("max_norm", [None, 1.5])
@pytest.mark.parametrize("scheduled", [False, True])
@pytest.mark.parametrize(("name", "settings"), OPTIMISERS, ids=str)
def test_every_step_is_pytorchs(name, settings, scheduled, max_norm, batch_size):
    weights = torch.tensor(START, requires_grad=True)
    theirs = getattr(torch.optim, name)([weights], **settings)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(theirs, STEPS) if scheduled else None

    def step(loss):
        if max_norm:
            # PyTorch adds 1e-6 to the norm that it divides by, and this takes it out again.
            norm = weights.grad.norm().item()
            torch.nn.utils.clip_grad_norm_([weights], max_norm * (1 + 1e-6 / norm))
        theirs.step()
        if scheduler:
            scheduler.step()

    ours = getattr(hl.optim, name)(**settings, schedule=hl.Cosine(STEPS) if scheduled else None)
    ours = hl.Clipped(ours, max_norm / D**0.5) if max_norm else ours
    assert_same_run(ours, batch_size, weights, step)


def normalised(loss, weights, gradient):
    return 0.2 / D**0.5 / gradient.norm()


def polyak(loss, weights, gradient):
    return min(loss(weights) / (0.7 * gradient @ gradient), 2 / D)


def armijo(loss, weights, gradient):
    size = 9 / D
    while loss(weights - size * gradient) > loss(weights) - 0.3 * size * gradient @ gradient:
        size *= 0.8
    return size


@batch_sizes
@pytest.mark.parametrize(
    ("rule", "step_size"),
    [
        (hl.Normalised(0.2), normalised),
        (hl.StochasticPolyak(0.7, 2), polyak),
        (hl.Armijo(9, 0.3, 0.8), armijo),
    ],
    ids=["normalised", "polyak", "armijo"],
)
def test_the_sampled_rates_are_those_of_their_papers(rule, step_size, batch_size):
    weights = torch.tensor(START, requires_grad=True)

    def step(loss):
        weights.sub_(step_size(loss, weights, weights.grad) * weights.grad)

    assert_same_run(rule, batch_size, weights, step)
