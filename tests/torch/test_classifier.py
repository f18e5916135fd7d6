"""A classifier against `torch.nn.CrossEntropyLoss`, step for step on the same batches."""

import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits

import highline as hl
from figures.linear_probe import problem_of
from tests.update_twins import shuffled_rows

STEPS, BATCH, SEED = 200, 32, 5
PIXELS, DIGITS = (torch.tensor(part) for part in load_digits(return_X_y=True))
TRAIN, TEST = zip(PIXELS.float().div(16).split(1000), DIGITS.split(1000), strict=True)

OPTIMISERS = [
    ("SGD", {"lr": 0.5}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "weight_decay": 1e-3}),
    ("SGD", {"lr": 0.1, "momentum": 0.9, "nesterov": True}),
    ("Adam", {"lr": 0.01, "weight_decay": 1e-3}),
    ("AdamW", {"lr": 0.01, "betas": (0.8, 0.99), "weight_decay": 0.1}),
    ("RMSprop", {"lr": 0.003, "momentum": 0.5, "weight_decay": 1e-3}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.01}),
]


class Lion(torch.optim.Optimizer):
    """PyTorch has neither this nor DANA, so they are written from their papers."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for weights in self.param_groups[0]["params"]:
            average = self.state[weights].setdefault("average", torch.zeros_like(weights))
            weights -= 0.003 * (average.lerp(weights.grad, 0.1).sign() + 0.1 * weights)
            average.lerp_(weights.grad, 0.01)


class Dana(Lion):
    @torch.no_grad()
    def step(self):
        for weights in self.param_groups[0]["params"]:
            k, y = self.state[weights].get("last", (0, 0))
            y = y * k / (k + 8) + weights.grad
            weights -= 0.3 * (weights.grad + 0.25 * (1 + k / 8) ** -0.5 * y)
            self.state[weights]["last"] = k + 1, y


def assert_same_run(layer, optimizer, scheduler, recipe, max_norm=None):
    problem, loss, history = problem_of(layer, TRAIN, TEST), torch.nn.CrossEntropyLoss(), []
    for step, batch in enumerate(shuffled_rows(SEED, 1000, STEPS, BATCH), start=1):
        optimizer.zero_grad()
        loss(layer(TRAIN[0][batch]), TRAIN[1][batch]).backward()
        if max_norm:
            torch.nn.utils.clip_grad_norm_(layer.parameters(), max_norm)
        optimizer.step()
        if scheduler:
            scheduler.step()
        if step % 20 == 0:
            losses = [loss(layer(rows), classes).item() for rows, classes in (TRAIN, TEST)]
            history.append([*losses, (layer(TEST[0]).argmax(dim=1) == TEST[1]).sum().item()])
    options = {"batch_size": BATCH, "shuffle": True, "seed": SEED}
    run = hl.simulate(problem, recipe, iterations=range(20, STEPS + 1, 20), **options)
    found = torch.tensor([*run.risk.tolist(), *run.test_risk.tolist()]).T
    assert_allclose(found, [row[:2] for row in history], rtol=1e-5)
    assert_allclose(run.test_accuracy[0] * len(TEST[1]), [row[2] for row in history], atol=1.001)


@pytest.mark.parametrize("cycles", [False, True])
@pytest.mark.parametrize(("name", "settings"), OPTIMISERS)
def test_each_of_pytorchs_optimisers(name, settings, cycles):
    torch.manual_seed(0)
    layer, scheduler = torch.nn.Linear(64, 10), None
    optimizer = getattr(torch.optim, name)(layer.parameters(), **settings)
    if cycles:
        has_momentum = "momentum" in settings or name.startswith("Adam")
        scheduler = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, settings["lr"], STEPS, cycle_momentum=has_momentum
        )
    recipe = hl.optim.from_torch(optimizer, scheduler, iterations=STEPS)
    assert_same_run(layer, optimizer, scheduler, recipe)


@pytest.mark.parametrize(
    ("written", "recipe"),
    [(Lion, hl.optim.Lion(0.003, weight_decay=0.1)), (Dana, hl.optim.DANA(0.3, kappa=0.5))],
)
def test_the_optimisers_that_pytorch_lacks(written, recipe):
    torch.manual_seed(0)
    layer = torch.nn.Linear(64, 10)
    assert_same_run(layer, written(layer.parameters()), None, recipe)


def test_clipping():
    torch.manual_seed(0)
    layer, recipe = torch.nn.Linear(64, 10), hl.Clipped(hl.optim.SGD(0.1, 0.9), 0.3 / 65**0.5)
    assert_same_run(layer, torch.optim.SGD(layer.parameters(), 0.1, 0.9), None, recipe, 0.3)
