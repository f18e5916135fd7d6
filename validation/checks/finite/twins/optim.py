"""The algorithms in the documentation of `torch.optim`, in their own units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from validation.checks.finite.twins.rules import (
    DIRECTION,
    MOMENTUM,
    Part,
    RunningAverages,
    WeightDecay,
    at_step,
)


@dataclass
class StepSize(Part):
    lr: float
    schedule: Callable | None
    lr_decay: float = 0.0

    linear = True

    def rate(self, now, memory):
        factor = 1.0 if self.schedule is None else at_step(self.schedule, now.k)
        return now.d * self.lr * factor / (1 + now.k * self.lr_decay)


def _decayed(rule, weight_decay, decoupled=False):
    return WeightDecay(rule, weight_decay, decoupled) if weight_decay else rule


class SGD(Part):
    stage, linear = MOMENTUM, True

    def __init__(self, lr=1e-3, momentum=0.0, *, nesterov=False, weight_decay=0.0, schedule=None):
        self.rule = _decayed(StepSize(lr, schedule), weight_decay)
        self.momentum, self.nesterov = momentum, nesterov

    def start(self, error):
        return {"buffer": 0 * error} if np.any(self.momentum) else {}

    def step(self, now, memory):
        if "buffer" in memory:
            momentum = at_step(self.momentum, now.k)
            memory["buffer"] = buffer = momentum * memory["buffer"] + now.direction
            now.direction = now.direction + momentum * buffer if self.nesterov else buffer


class DANA(Part):
    stage, linear = MOMENTUM, True

    def __init__(self, lr=1e-3, *, kappa, strength=0.25, delta=8.0, schedule=None):
        self.rule, self.kappa, self.strength, self.delta = (
            StepSize(lr, schedule),
            kappa,
            strength,
            delta,
        )

    def start(self, error):
        return {"total": 0 * error}

    def step(self, now, memory):
        memory["total"] = memory["total"] * now.k / (now.k + self.delta) + now.direction
        weight = self.strength * (1 + now.k / self.delta) ** -self.kappa
        now.direction = now.direction + weight * memory["total"]


class Lion(Part):
    stage = DIRECTION

    def __init__(self, lr=1e-4, betas=(0.9, 0.99), weight_decay=0.0, *, schedule=None):
        self.rule, self.betas = _decayed(StepSize(lr, schedule), weight_decay, True), betas

    def start(self, error):
        return {"mean": 0.0}

    def step(self, now, memory):
        mixed, memory["mean"] = (b * memory["mean"] + (1 - b) * now.direction for b in self.betas)
        now.direction = np.sign(mixed)


def Adam(lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0, *, schedule=None):
    adam = RunningAverages(StepSize(lr, schedule), betas, eps, corrected=True)
    return _decayed(adam, weight_decay)


def AdamW(lr=1e-3, betas=(0.9, 0.999), eps=1e-8, weight_decay=1e-2, *, schedule=None):
    return _decayed(Adam(lr, betas, eps, schedule=schedule), weight_decay, decoupled=True)


def RMSprop(lr=1e-2, alpha=0.99, eps=1e-8, weight_decay=0.0, *, schedule=None):
    rmsprop = RunningAverages(StepSize(lr, schedule), (0.0, alpha), eps, corrected=False)
    return _decayed(rmsprop, weight_decay)


class Adagrad(Part):
    stage = DIRECTION

    def __init__(
        self,
        lr=1e-2,
        lr_decay=0.0,
        weight_decay=0.0,
        initial_accumulator_value=0.0,
        eps=1e-10,
        *,
        schedule=None,
    ):
        self.rule = _decayed(StepSize(lr, schedule, lr_decay), weight_decay)
        self.first, self.eps = initial_accumulator_value, eps

    def start(self, error):
        return {"square": self.first}

    def step(self, now, memory):
        memory["square"] = memory["square"] + now.direction**2
        now.direction = now.direction / (np.sqrt(memory["square"]) + self.eps)
