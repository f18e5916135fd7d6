"""`from_torch` against PyTorch itself, step for step on the same batches."""

import inspect

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.optim import lr_scheduler as lrs

import highline as hl
from tests.update_twins import picked_rows

STEPS, BATCH, SEED = 40, 4, 7
_generator = np.random.default_rng(0)
ROWS, LABELS, START = (_generator.standard_normal(shape) for shape in ((30, 5), (30, 3), (3, 5)))
PROBLEM = hl.Problem.from_data(ROWS, LABELS, START, loss=hl.MeanSquaredError())

OPTIMISERS = {
    "SGD": {"momentum": 0.8, "nesterov": True, "weight_decay": 0.1},
    "Adam": {"weight_decay": 0.1},
    "AdamW": {"betas": (0.8, 0.99), "weight_decay": 0.1},
    "RMSprop": {"alpha": 0.9, "momentum": 0.5, "weight_decay": 0.1},
    "Adagrad": {"lr_decay": 0.01, "initial_accumulator_value": 0.1},
}


def has_momentum(optimizer):
    return {"cycle_momentum": not isinstance(optimizer, torch.optim.Adagrad)}


SCHEDULERS = {
    "LambdaLR": lambda o: lrs.LambdaLR(o, lambda k: min(k / 10, (STEPS - k) / 30)),
    "MultiplicativeLR": lambda o: lrs.MultiplicativeLR(o, lambda k: 0.95),
    "StepLR": lambda o: lrs.StepLR(o, 7, 0.5),
    "MultiStepLR": lambda o: lrs.MultiStepLR(o, [5, 20]),
    "ConstantLR": lambda o: lrs.ConstantLR(o, 0.3, 9),
    "LinearLR": lambda o: lrs.LinearLR(o, 0.1, 1, 12),
    "ExponentialLR": lambda o: lrs.ExponentialLR(o, 0.9),
    "PolynomialLR": lambda o: lrs.PolynomialLR(o, 30, 2),
    "CosineAnnealingLR": lambda o: lrs.CosineAnnealingLR(o, 15),
    "CosineAnnealingWarmRestarts": lambda o: lrs.CosineAnnealingWarmRestarts(o, 8, 2, 1e-3),
    "CyclicLR": lambda o: lrs.CyclicLR(o, 0.005, 0.03, 6, **has_momentum(o)),
    "OneCycleLR": lambda o: lrs.OneCycleLR(o, 0.03, STEPS, **has_momentum(o)),
    "SequentialLR": lambda o: lrs.SequentialLR(
        o, [lrs.LinearLR(o, 0.01, 1, 8), lrs.CosineAnnealingLR(o, 32)], [8]
    ),
    "ChainedScheduler": lambda o: lrs.ChainedScheduler(
        [lrs.LinearLR(o, 0.01, 1, 8), lrs.ExponentialLR(o, 0.95)]
    ),
    "none": lambda o: None,
}


def assert_same_steps(name, settings, make_scheduler, step_every=1):
    weights = torch.tensor(START, requires_grad=True)
    optimizer = getattr(torch.optim, name)([weights], lr=0.02, **settings)
    scheduler = make_scheduler(optimizer)
    recipe = hl.optim.from_torch(optimizer, scheduler, iterations=STEPS, step_every=step_every)

    # The same objects train, which shows that they were left as they were.
    rows, labels, losses = torch.tensor(ROWS), torch.tensor(LABELS), []
    for step, batch in enumerate(picked_rows(SEED, len(ROWS), STEPS, BATCH), start=1):
        optimizer.zero_grad()
        torch.nn.MSELoss()(rows[batch] @ weights.T, labels[batch]).backward()
        optimizer.step()
        if scheduler and step % step_every == 0:
            scheduler.step()
        losses.append(torch.nn.MSELoss()(rows @ weights.T, labels).item())
    run = hl.simulate(PROBLEM, recipe, iterations=range(1, STEPS + 1), batch_size=BATCH, seed=SEED)
    assert_allclose(run.risk[0], losses, rtol=1e-10)
    return recipe


@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.parametrize("name", OPTIMISERS)
def test_every_step_is_pytorchs(name, scheduler):
    assert_same_steps(name, OPTIMISERS[name], SCHEDULERS[scheduler])


def test_no_class_of_scheduler_is_left_out():
    classes = {name for name in lrs.__all__ if inspect.isclass(getattr(lrs, name))}
    assert classes - SCHEDULERS.keys() == {"LRScheduler", "ReduceLROnPlateau"}


def test_a_scheduler_may_step_once_an_epoch_and_adam_may_decouple_its_decay():
    settings = {"weight_decay": 0.3, "decoupled_weight_decay": True}
    assert_same_steps("Adam", settings, SCHEDULERS["ExponentialLR"], step_every=7)


def test_a_recipe_with_a_cycle_prints_and_is_saved_whole(tmp_path):
    recipe = assert_same_steps("AdamW", {}, SCHEDULERS["OneCycleLR"])
    assert "betas=(<40 values>, 0.999)" in repr(recipe)
    hl.simulate(PROBLEM, recipe, iterations=STEPS).save(tmp_path / "run.npz")
    assert hl.load(tmp_path / "run.npz").rule == recipe


def test_tables_may_be_tensors():
    sgd = hl.optim.SGD(0.1, torch.tensor([0.5, 0.25]), schedule=torch.tensor([1.0, 0.5]))
    assert sgd == hl.optim.SGD(0.1, [0.5, 0.25], schedule=[1, 0.5])
    run = hl.simulate(PROBLEM, sgd, iterations=2, batch_size=torch.tensor([2, 5]))
    assert run.samples.tolist() == [0, 2, 7]


def made(name="SGD", groups=({},), **settings):
    groups = [{"params": [torch.zeros(2, requires_grad=True)]} | group for group in groups]
    return getattr(torch.optim, name)(groups, lr=0.1, **settings)


def stepped(optimizer):
    optimizer.param_groups[0]["params"][0].sum().backward()
    optimizer.step()
    return optimizer


@pytest.mark.parametrize(
    ("optimizer", "make_scheduler", "message"),
    [
        (made("Adam", amsgrad=True), None, "amsgrad=True"),
        (made(maximize=True), None, "maximize=True"),
        (made(momentum=0.9, dampening=0.5), None, "dampening=0.5"),
        (made("RMSprop", centered=True), None, "centered=True"),
        (made("NAdam"), None, "but got NAdam"),
        (stepped(made("Adam")), None, "already taken steps"),
        (made(groups=({}, {"weight_decay": 0.1})), None, "groups differ in weight_decay"),
        (made(groups=({}, {})), lambda o: lrs.LambdaLR(o, [float, bool]), "in lr"),
        (made(), lrs.ReduceLROnPlateau, "ReduceLROnPlateau reads a metric"),
        (made(), lambda o: lrs.StepLR(made(), 3), "of this optimizer"),
        (made(), lambda o: lrs.CyclicLR(o, 0.1, 1, 2, base_momentum=0), "touches 0"),
    ],
)
def test_what_has_no_equal_is_refused_by_name(optimizer, make_scheduler, message):
    scheduler = make_scheduler and make_scheduler(optimizer)
    with pytest.raises((TypeError, ValueError), match=message):
        hl.optim.from_torch(optimizer, scheduler, iterations=5)
