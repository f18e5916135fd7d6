"""The exact mean of runs, for linear steps on least squares.

Near the edge of stability, runs too rare to draw carry the mean, so only this can find it.
"""

import copy

import numpy as np

from validation.checks.finite.twins.losses import LeastSquares
from validation.checks.finite.twins.problems import Batch, Gaussian
from validation.checks.finite.twins.rules import RATE, Constant, at_step
from validation.checks.finite.twins.runs import Step

# A number of steps by which every direction has relaxed.
FOR_EVER = 2**32


def is_exact(training):
    problem = training.problem
    gaussian = isinstance(problem, Gaussian) and type(problem.loss) is LeastSquares
    return gaussian and all(part.linear for part in training.parts)


class Recursion:
    """Along each eigenvector, the state s stacks the rule's vectors and X*.

    The second moments E ssᵀ have the shape (…, state, state, d).
    """

    def __init__(self, training):
        self.training, self.problem = training, training.problem
        start = training.start(self.problem.start)
        state = self.problem.rotated(np.array([*start.values(), self.problem.star]))
        self.first = state[:, None] * state[None]
        # A step on unit vectors gives its matrix. The last two stand for X* and the gradient.
        *vectors, self.star, self.gradient = np.eye(len(start) + 2)
        self.units = dict(zip(start, vectors, strict=True))
        self.query = training.query(self.units)

    def squares(self, vector, moments):
        return np.einsum("i,j,...ijd->...d", vector[:-1], vector[:-1], moments)

    def advance(self, k, moments, noise_variance):
        values, size, memory = (
            self.problem.values,
            at_step(self.training.sizes, k),
            dict(self.units),
        )
        batch = Batch(self.gradient, None, None)
        self.training.step(Step(k, self.problem, size, batch, self.query, self.star), memory)
        matrix = np.array([*memory.values(), self.star])
        push = matrix[:, -1]
        mean_step = matrix[:, :-1, None] + np.outer(push, self.query[:-1])[..., None] * values
        # By Isserlis's theorem, the gradient's variance is λ·(E f′² + λ·E error²)/B.
        risks = values * self.squares(self.query, moments)
        variance = values / size * (risks.sum(axis=-1, keepdims=True) + noise_variance + risks)
        moments = np.einsum("ijd,...jkd->...ikd", mean_step, moments)
        moments = np.einsum("...ikd,lkd->...ild", moments, mean_step)
        return moments + np.outer(push, push)[..., None] * variance[..., None, None, :]

    def measure(self, moments):
        squares = self.squares(self.training.reported(self.units), moments)
        excess, least = squares @ self.problem.values / 2, self.problem.noise_std**2 / 2
        found = {"excess_risk": excess, "risk": excess + least, "squared_distance": squares.sum()}
        return {name: value if np.isfinite(value) else np.inf for name, value in found.items()}


@np.errstate(over="ignore", invalid="ignore")
def means(training, steps):
    """Each quantity's mean at each of the increasing `steps`."""
    recursion, records, taken = Recursion(training), [], 0
    moments = recursion.first
    for stop in steps:
        for k in range(taken, stop):
            moments = recursion.advance(k, moments, training.problem.noise_std**2)
        records.append(recursion.measure(moments))
        taken = stop
    return {name: np.array([record[name] for record in records]) for name in records[0]}


@np.errstate(over="ignore", invalid="ignore")
def limit(training, gamma=None):
    """The mean excess risk as t → ∞, if all steps are alike. It is `inf` where they are unstable.

    A constant rate `gamma` takes the place of the rule's own.
    """
    if gamma is not None:
        # PyTorch's momentum adds up 1/(1 − momentum) gradients, and γ counts them all.
        gamma *= 1 - sum(getattr(part, "momentum", 0) for part in training.parts)
        training = copy.copy(training)
        training.parts = [Constant(gamma) if p.stage == RATE else p for p in training.parts]
    excess = (_on_gaussians if is_exact(training) else _on_rows)(training)
    return excess if np.isfinite(excess) else np.inf


def _on_gaussians(training):
    recursion = Recursion(training)
    shape, size = recursion.first.shape, recursion.first.size
    # A step is linear in the moments and the noise's variance together.
    units = np.eye(size + 1)
    images = recursion.advance(0, units[:, :-1].reshape(-1, *shape), units[:, -1:])
    matrix = np.c_[images.reshape(size + 1, size), units[-1]]
    first = np.append(recursion.first, training.problem.noise_std**2)
    last = first @ np.linalg.matrix_power(matrix, FOR_EVER)
    return recursion.measure(last[:-1].reshape(shape))["excess_risk"]


def _on_rows(training):
    """For plain SGD on rows with one output, which are drawn with replacement."""
    rows, size, (rate, _) = training.problem, training.batch_size, training.parts
    # A row's step multiplies (error, 1) by a matrix. A batch's is the mean of independent ones.
    left, right = np.c_[rows.features, np.zeros(rows.n)], np.c_[rows.features, rows.misfit]
    steps = np.eye(rows.d + 1) - rate.gamma / rows.d * left[:, :, None] * right[:, None, :]
    mean = steps.mean(axis=0)
    pairs = np.einsum("nij,nkl->ikjl", steps, steps).reshape(mean.size, mean.size) / rows.n
    matrix, first = pairs / size + (1 - 1 / size) * np.kron(mean, mean), np.append(rows.start, 1)
    last = np.linalg.matrix_power(matrix, FOR_EVER) @ np.kron(first, first)
    return np.sum(last.reshape(mean.shape)[:-1, :-1] * rows.covariance) / 2
