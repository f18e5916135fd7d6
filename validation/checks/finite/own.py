"""A user's own rule, update and loss. Their twins have the same names."""

import math

import numpy as np

import highline as hl


class AMSGradNorm(hl.Rule):
    eta: float
    b: float
    forgetting_rate: float

    def start(self):
        return {"average": self.b**2}

    def drift(self, now, memory, rate, change):
        change.average = now.squared_gradient - self.forgetting_rate * memory.average

    def watch(self, now, memory):
        return memory.average

    def rate(self, now, memory):
        return self.eta / math.sqrt(now.peak)


class TwoMomenta(hl.Update):
    """A linear update, with the two averages of AdEMAMix."""

    fast: float
    slow: float
    ramp: float

    def start(self):
        return {"recent": 0.0, "old": 0.0}

    def step(self, now, memory, direction):
        memory.recent += (1 - self.fast) * (direction - memory.recent)
        memory.old += (1 - self.slow) * (direction - memory.old)
        return memory.recent + min(now.iteration / self.ramp, 1.0) * memory.old


class Huber(hl.Loss):
    width: float

    def value(self, sample):
        size = abs(sample.residual - sample.noise)
        return size**2 / 2 if size < self.width else self.width * (size - self.width / 2)

    def derivative(self, sample):
        return np.clip(sample.residual - sample.noise, -self.width, self.width)
