"""Each loss on single samples, and its averages over Gaussian ones.

A sample has the target x* = ⟨a, X*⟩ and the residual x − x*, which is kept apart from x so that a
tiny risk keeps its digits.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss
from scipy import optimize, special


class Moments(NamedTuple):
    """The law of a sample. Each field is a number, or has the shape (runs, 1)."""

    residual: np.ndarray  # E (x − x*)²
    cross: np.ndarray  # E (x − x*)·x*
    target: np.ndarray  # E x*²
    noise: np.ndarray  # E ε²

    @property
    def output(self):
        """E x²."""
        return np.maximum(self.residual + 2 * self.cross + self.target, 0)


def ratio(top, bottom):
    """top/bottom, and 0 where the bottom is 0."""
    return top / np.where(bottom == 0, np.inf, bottom)


def normal_rule(variance, count):
    """Standard normals and their weights. It is the trapezoid rule, which converges geometrically.

    The points are even in asinh x, so they resolve a sigmoid however large the variance is.
    """
    scale = np.sqrt(np.maximum(variance, 1.0))
    u = np.arcsinh(9 * scale) * np.linspace(-1, 1, count)
    normals = np.sinh(u) / scale
    weights = np.exp(-(normals**2) / 2) * np.cosh(u)
    return normals, weights / weights.sum(axis=-1, keepdims=True)


def normal_mean(function, variance):
    normals, weights = normal_rule(variance, 121)
    return np.sum(function(np.sqrt(variance) * normals) * weights, axis=-1, keepdims=True)


def pair_mean(function, first, cross, second, order):
    """E function(u, v), where E u² = `first`, E uv = `cross` and the number E v² = `second`."""
    nodes, weights = hermegauss(order)
    v, other = second**0.5 * np.repeat(nodes, order), np.tile(nodes, order)
    u = cross / second * v + np.sqrt(np.maximum(first - cross**2 / second, 0)) * other
    return function(u, v) @ np.outer(weights, weights).reshape(-1, 1) / (2 * np.pi)


class LeastSquares:
    """f = (x − x* − ε)²/2. The other losses have the same methods."""

    # An excess risk below this share of the first one is lost in rounding.
    floor = 1e-22

    def label(self, target, noise, generator):
        """What the loss needs to know of the label."""
        return noise

    def value(self, residual, target, label):
        return (residual - label) ** 2 / 2

    def slope(self, residual, target, label):
        return residual - label

    def risks(self, moments):
        """The excess risk, and the least risk."""
        return moments.residual / 2, moments.noise / 2

    def averages(self, moments):
        """A = E ∂²f/∂x², C = −E ∂²f/∂x∂x* and I = E f′²."""
        return 1.0, 1.0, moments.residual + moments.noise

    def stiffness(self, target_variance):
        """Roughly how many times smaller than for least squares a sensible rate is."""
        return 1.0


@dataclass
class Huber(LeastSquares):
    width: float = 1.0

    floor = 1e-10

    def value(self, residual, target, label):
        size = np.abs(residual - label)
        return np.where(size < self.width, size**2 / 2, self.width * (size - self.width / 2))

    def slope(self, residual, target, label):
        return np.clip(residual - label, -self.width, self.width)

    def _parts(self, variance):
        """For a normal r: P(|r| < w), E[r²; |r| < w] and E[|r|; |r| > w]."""
        squared = self.width**2 / np.maximum(variance, 1e-300)
        outer = np.sqrt(2 * variance / np.pi) * np.exp(-squared / 2)
        return special.chdtr(1, squared), variance * special.chdtr(3, squared), outer

    def _risk(self, variance):
        inside, inner, outer = self._parts(variance)
        return inner / 2 + self.width * (outer - self.width / 2 * (1 - inside))

    def risks(self, moments):
        least = self._risk(moments.noise)
        return self._risk(moments.residual + moments.noise) - least, least

    def averages(self, moments):
        inside, inner, _ = self._parts(moments.residual + moments.noise)
        return inside, inside, inner + self.width**2 * (1 - inside)


class PhaseRetrieval(LeastSquares):
    """f = (x² − x*² − ε)²/4, where x² − x*² is the residual times x + x*."""

    floor = 1e-10

    def value(self, residual, target, label):
        return (residual * (residual + 2 * target) - label) ** 2 / 4

    def slope(self, residual, target, label):
        return (residual + target) * (residual * (residual + 2 * target) - label)

    def risks(self, moments):
        residual, cross, target, noise = moments
        # Isserlis's theorem: E u²v² = E u²·E v² + 2(E uv)².
        squares = residual * (residual + 4 * cross + 4 * target) + 2 * (residual + 2 * cross) ** 2
        return squares / 4, noise / 4

    def averages(self, moments):
        residual, cross, target, noise = moments
        noiseless = pair_mean(lambda u, v: self.slope(u, v, 0) ** 2, residual, cross, target, 4)
        output = moments.output
        return 3 * output - target, 2 * (cross + target), noiseless + noise * output

    def stiffness(self, target_variance):
        return 20 * target_variance


def logistic_slope(x, label):
    """σ(x) − y, in a form that keeps the tiny slopes which a normalised step still sees."""
    return (1 - label) * special.expit(x) - label * special.expit(-x)


@dataclass
class Logistic(LeastSquares):
    """f = log(1 + eˣ) − xy, where y is σ(x* + ε), or a hard label with that mean."""

    labels: str = "soft"

    floor = 1e-10

    def label(self, target, noise, generator):
        chance = special.expit(target + noise)
        return generator.random(chance.shape) < chance if self.labels == "hard" else chance

    def value(self, residual, target, label):
        x = residual + target
        return (1 - label) * np.logaddexp(0, x) + label * np.logaddexp(0, -x)

    def slope(self, residual, target, label):
        return logistic_slope(residual + target, label)

    @staticmethod
    def _mean_derivative(variance):
        """E σ′."""
        return normal_mean(lambda x: special.expit(x) * special.expit(-x), variance)

    def risks(self, moments):
        target, pull = moments.target, self._mean_derivative(moments.target + moments.noise)

        def risk(output, overlap):
            # Stein's lemma: E xσ(x* + ε) = E xx*·E σ′(x* + ε).
            return normal_mean(lambda x: np.logaddexp(0, x), output) - overlap * pull

        # The best weights are a multiple of X*.
        best = optimize.brentq(
            lambda c: (c * self._mean_derivative(c * c * target) - pull)[0], 0, 2
        )
        least = risk(best**2 * target, best * target)
        return risk(moments.output, moments.cross + target) - least, least

    def averages(self, moments):
        logits, overlap = moments.target + moments.noise, moments.cross + moments.target
        # The output may be huge, but the label's logit is not, given the output.
        (normals, weights), (others, shares) = normal_rule(moments.output, 41), hermegauss(10)
        x, along = np.sqrt(moments.output) * normals, ratio(overlap, np.sqrt(moments.output))
        across = np.sqrt(np.maximum(logits - along**2, 0))
        labels = special.expit((along * normals)[..., None] + across[..., None] * others)
        squares = (special.expit(x)[..., None] - labels) ** 2 @ shares / shares.sum()
        soft, pull = (
            np.sum(squares * weights, axis=-1, keepdims=True),
            self._mean_derivative(logits),
        )
        # A hard label adds its variance, whose mean is E σ(1 − σ) = E σ′.
        return self._mean_derivative(moments.output), pull, soft + pull * (self.labels == "hard")

    def stiffness(self, target_variance):
        return 0.25
