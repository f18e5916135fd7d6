"""Every rule and update, as the manual defines it, for many runs at once.

A step starts with the rate 1 and the batch's mean gradient as its direction. The parts of a rule
change these in the order of their stages, however they were nested. `now` is a `runs.Step`, and
`memory` holds a run's state by name, with every position stored less X*.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from validation.checks.finite.twins.losses import ratio
from validation.checks.finite.twins.problems import dot

SCHEDULE, RATE, FACTOR, DECAY, MOMENTUM, DIRECTION, DECOUPLED_DECAY, MOVE, AVERAGE = range(9)


class Part:
    stage = RATE
    linear = False  # in the vectors and the gradient, with coefficients that are known in advance
    needs_whole_batches = False

    def parts(self):
        return [*self.rule.parts(), self] if hasattr(self, "rule") else [self]

    def start(self, error):
        return {}

    def step(self, now, memory):
        now.rate = now.rate * self.rate(now, memory)


def at_step(setting, k):
    """A setting may be a number, a function of the step, or one value for each step."""
    return setting(k) if callable(setting) else setting[k] if np.ndim(setting) else setting


class Move(Part):
    stage, linear = MOVE, True

    def step(self, now, memory):
        memory["error"] = memory["error"] - now.rate / now.d * now.direction


# Schedules.


def Linear(until, warmup=0, floor=0):
    return WarmupStableDecay(until, warmup, until - warmup, floor)


def Cosine(until, warmup=0, floor=0):
    def factor(t):
        if t < warmup:
            return t / warmup
        return (
            floor + (1 - floor) * (1 + np.cos(np.pi * min((t - warmup) / (until - warmup), 1))) / 2
        )

    return factor


def WarmupStableDecay(until, warmup=0, cooldown=None, floor=0):
    fall = until - (until / 5 if cooldown is None else cooldown)
    return lambda t: t / warmup if t < warmup else np.interp(t, [fall, until], [1, floor])


@dataclass
class Scaled(Part):
    rule: Part
    function: Callable
    breaks: tuple = ()

    stage, linear = SCHEDULE, True

    def rate(self, now, memory):
        return self.function(now.t)


def Schedule(function, breaks=()):
    return Scaled(Constant(1.0), function)


# Scalar rates.


@dataclass
class Constant(Part):
    gamma: float

    linear = True

    def rate(self, now, memory):
        return self.gamma


@dataclass
class RMSpropNorm(Part):
    eta: float = 1.0
    b: float = 1.0
    forgetting_rate: float = 1.0

    def start(self, error):
        return {"total": self.b**2}

    def rate(self, now, memory):
        change = now.squared_gradient - self.forgetting_rate * memory["total"]
        memory["total"] = memory["total"] + change / now.d
        return ratio(self.eta, np.sqrt(memory["total"]))


def AdaGradNorm(eta=1.0, b=1.0):
    return RMSpropNorm(eta, b, forgetting_rate=0.0)


class AMSGradNorm(RMSpropNorm):
    def start(self, error):
        return {"total": self.b**2, "peak": self.b**2}

    def rate(self, now, memory):
        super().rate(now, memory)
        memory["peak"] = np.maximum(memory["peak"], memory["total"])
        return self.eta / np.sqrt(memory["peak"])


@dataclass
class DoG(Part):
    radius: float = 0.01
    b: float = 1.0

    def start(self, error):
        return {"total": self.b**2, "peak": self.radius, "squared_steps": 0.0}

    def distance(self, travel, memory):
        return travel

    def rate(self, now, memory):
        moved = now.query - now.problem.start
        distance = self.distance(np.sqrt(dot(moved, moved)), memory)
        memory["peak"] = np.maximum(memory["peak"], distance)
        memory["total"] += now.squared_gradient / now.d
        rate = memory["peak"] / np.sqrt(memory["total"])
        memory["squared_steps"] += (now.rate * rate) ** 2 * now.squared_gradient / now.d
        return rate


class DAdaptation(DoG):
    def distance(self, travel, memory):
        return ratio(travel**2 - memory["squared_steps"], 2 * travel)


class Polyak(Part):
    def rate(self, now, memory):
        gradient, _, squared_slope = now.problem.population(now.query)
        mean = now.problem.values.mean(axis=-1, keepdims=True)
        return ratio(np.maximum(dot(now.query, gradient), 0), mean * squared_slope / now.batch_size)


class LineSearch(Part):
    def rate(self, now, memory):
        gradient, curvature, squared_slope = now.problem.population(now.query)
        mean_square = np.mean(now.problem.values**2, axis=-1, keepdims=True)
        return ratio(
            dot(gradient, gradient), curvature * mean_square * squared_slope / now.batch_size
        )


@dataclass
class Implicit(Part):
    gamma: float

    def rate(self, now, memory):
        squared_sample = ratio(now.squared_gradient, now.batch.squared_slope())
        return self.gamma / (1 + self.gamma * squared_sample)


# Factors that a batch puts on its own gradient.


class Factor(Part):
    stage = FACTOR

    def step(self, now, memory):
        now.direction = now.direction * self.factor(now)


@dataclass
class Clipped(Factor):
    rule: Part
    threshold: float

    def factor(self, now):
        return self.threshold / np.maximum(np.sqrt(now.squared_gradient), self.threshold)


class UnitLength(Factor):
    def __init__(self, rule):
        self.rule = rule

    def factor(self, now):
        return ratio(1, np.sqrt(now.squared_gradient))


def Normalised(gamma):
    return UnitLength(Constant(gamma))


@dataclass
class StochasticPolyak(Factor):
    c: float = 0.5
    max_rate: float = np.inf

    def factor(self, now):
        return np.minimum(ratio(now.batch.loss(), self.c * now.squared_gradient), self.max_rate)


@dataclass
class Armijo(Factor):
    max_rate: float
    c: float = 0.5
    shrink: float = 0.5

    needs_whole_batches = True

    def factor(self, now):
        before, rate = now.batch.loss(), np.full_like(now.squared_gradient, self.max_rate)
        while True:
            wanted = self.c * rate * now.squared_gradient
            fall = before - now.batch.loss(-rate / now.d * now.direction)
            failed = (fall < wanted) & (wanted > 1e-15 * np.abs(before))
            if not failed.any():
                return rate
            rate[failed] *= self.shrink


# Decay, momentum and averages.


@dataclass
class WeightDecay(Part):
    rule: Part
    strength: float
    decoupled: bool = False

    linear = True

    @property
    def stage(self):
        return DECOUPLED_DECAY if self.decoupled else DECAY

    def step(self, now, memory):
        error = memory["error"] if self.decoupled else now.query
        now.direction = now.direction + self.strength * (error + now.star)


class Velocity(Part):
    stage, linear = MOMENTUM, True

    def start(self, error):
        return {id(self): 0 * error}

    def step(self, now, memory):
        friction, direct, carried = self.weights(now)  # Δ, a and μ
        memory[id(self)] = velocity = (1 - friction / now.d) * memory[
            id(self)
        ] + now.direction / now.d
        now.direction = direct * now.direction + carried * velocity


@dataclass
class Momentum(Velocity):
    rule: Part
    friction: float = 1.0
    nesterov: bool = False

    def weights(self, now):
        direct = self.nesterov * self.friction / now.d
        return self.friction, direct, self.friction * (1 - direct)


@dataclass
class DANA(Velocity):
    rule: Part
    strength: float = 0.5
    theta: float = 4.0
    tau: float = 1.0
    decay: float = 0.0

    def weights(self, now):
        carried = self.strength * (1 + now.t / self.tau) ** -self.decay
        return self.theta / (self.tau + now.t), 1.0, carried


@dataclass
class TwoMomenta(Part):
    rule: Part
    fast: float
    slow: float
    ramp: float

    stage, linear = DIRECTION, True

    def start(self, error):
        return {"fast": 0 * error, "slow": 0 * error}

    def step(self, now, memory):
        memory["fast"] = self.fast * memory["fast"] + (1 - self.fast) * now.direction
        memory["slow"] = self.slow * memory["slow"] + (1 - self.slow) * now.direction
        now.direction = memory["fast"] + min(now.k / self.ramp, 1) * memory["slow"]


class Averaged(Part):
    """`query_share` is that of the average in the point at which the gradient is taken."""

    stage, linear = AVERAGE, True

    def __init__(self, rule, power=0.0, forgetting_rate=None, query_share=0.0, start=0.0):
        self.rule, self.power, self.forgetting_rate = rule, power, forgetting_rate
        self.query_share, self.first_time = query_share, start

    def start(self, error):
        return {"average": error}

    def step(self, now, memory):
        share = 1 / (1 + max(now.k - self.first_time * now.d, 0) / (1 + self.power))
        if self.forgetting_rate and now.t >= self.first_time:
            share = self.forgetting_rate / now.d
        memory["average"] = (1 - share) * memory["average"] + share * memory["error"]


def ScheduleFree(rule, beta=0.9, power=0.0):
    return Averaged(rule, power, query_share=beta)


# Rules that give each coordinate its own rate.


@dataclass
class RunningAverages(Part):
    rule: Part
    betas: tuple
    eps: float
    corrected: bool

    stage = DIRECTION

    def start(self, error):
        return {"mean": 0.0, "square": 0.0}

    def step(self, now, memory):
        first, second = at_step(self.betas[0], now.k), self.betas[1]
        taken = now.k + 1 if self.corrected else np.inf
        memory["mean"] = first * memory["mean"] + (1 - first) * now.direction
        memory["square"] = second * memory["square"] + (1 - second) * now.direction**2
        root = np.sqrt(memory["square"] / (1 - second**taken))
        now.direction = memory["mean"] / (1 - first**taken) / (root + self.eps)


def Adam(*, gamma, betas=(0.9, 0.999), eps=1e-8, weight_decay=0.0):
    adam = RunningAverages(Constant(gamma), betas, eps, corrected=True)
    return WeightDecay(adam, weight_decay, decoupled=True)


def RMSprop(*, gamma, beta=0.99, eps=1e-8):
    return RunningAverages(Constant(gamma), (0.0, beta), eps, corrected=False)


class AdaGrad(Part):
    stage = DIRECTION

    def __init__(self, *, gamma, b=1.0, eps=0.0):
        self.rule, self.b, self.eps = Constant(gamma), b, eps

    def start(self, error):
        return {"square": self.b**2}

    def step(self, now, memory):
        memory["square"] = memory["square"] + now.direction**2 / now.d
        now.direction = now.direction / (np.sqrt(memory["square"]) + self.eps)


class BCOS(Part):
    stage = DIRECTION

    def __init__(self, gamma, mode="c", beta=0.9, weight_decay=0.0):
        self.rule = WeightDecay(Constant(gamma), weight_decay, decoupled=True)
        self.mode, self.beta = mode, beta

    def step(self, now, memory):
        g, beta = now.direction, self.beta
        old, square = memory.get("mean", g), memory.get("square", g**2)
        new = beta * old + (1 - beta) * g
        match self.mode:
            case "conceptual":
                mean, _, squared_slope = now.problem.population(now.query)
                variance = (now.problem.values * squared_slope + mean**2) / now.batch_size
                new, square = g, mean**2 + variance
            case "g":
                new, square = g, beta * square + (1 - beta) * g**2
            case "m":
                square = beta * square + (1 - beta) * new**2
            case "c":
                square = (
                    (beta * old) ** 2 + 2 * beta * (1 - beta) * old * new + ((1 - beta) * g) ** 2
                )
            case "c-simple":
                square = beta * (2 - beta) * old**2 + ((1 - beta) * g) ** 2
        memory["mean"], memory["square"] = new, square
        now.direction = new / (np.sqrt(square) + 1e-6)


def SignSGD(gamma):
    return BCOS(gamma, "g", 0.0)
