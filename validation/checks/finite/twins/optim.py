"""The algorithms in the documentation of `torch.optim`, in their own units."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from validation.checks.finite.twins.rules import DIRECTION, Part, RunningAverages, WeightDecay


@dataclass
class StepSize(Part):
    lr: float
    schedule: Callable | None
    lr_decay: float = 0.0

    linear = True

    def rate(self, now, memory):
        factor = self.schedule(now.k) if self.schedule else 1.0
        return now.d * self.lr * factor / (1 + now.k * self.lr_decay)


def _decayed(rule, weight_decay, decoupled=False):
    return WeightDecay(rule, weight_decay, decoupled) if weight_decay else rule


class SGD(Part):
    stage, linear = DIRECTION, True

    def __init__(self, lr=1e-3, momentum=0.0, *, nesterov=False, weight_decay=0.0, schedule=None):
        self.rule = _decayed(StepSize(lr, schedule), weight_decay)
        self.momentum, self.nesterov = momentum, nesterov

    def start(self, error):
        return {"buffer": 0 * error} if self.momentum else {}

    def step(self, now, memory):
        if self.momentum:
            memory["buffer"] = buffer = self.momentum * memory["buffer"] + now.direction
            now.direction = now.direction + self.momentum * buffer if self.nesterov else buffer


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
