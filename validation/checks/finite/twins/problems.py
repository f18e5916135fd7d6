"""Where batches come from, and the risks of the weights. Arrays have one row for each run."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from scipy import special

from validation.checks.finite.twins.losses import LeastSquares, Moments, ratio


class Batch(NamedTuple):
    """The means over one batch for each run. The functions give columns."""

    gradient: np.ndarray  # (runs, weights)
    squared_slope: Callable[[], np.ndarray]  # of f′²
    loss: Callable[..., np.ndarray]  # of f, after adding a move to the weights if one is given


class Population(NamedTuple):
    """What an idealised rule reads."""

    gradient: np.ndarray  # ∇R
    curvature: np.ndarray  # A
    squared_slope: np.ndarray  # I


def dot(first, second):
    return np.vecdot(first, second)[..., None]


def row_means(values):
    return values.mean(axis=1, keepdims=True)


class Gaussian:
    """Fresh samples a = √K·z, where z is standard normal and K = basis·diag(values)·basisᵀ.

    `values`, `star` and `unfit` may have a row for each run. `unfit` is the variance of a further
    Gaussian part of the label.
    """

    judged = ("excess_risk", "risk")
    precision = 1e-6

    def __init__(
        self, values, star, x0=0.0, basis=None, unfit=0.0, loss=None, noise_std=0.0, noise_dof=None
    ):
        self.values, self.star, self.start, self.basis = values, star, x0 - star, basis
        self.loss, self.noise_std, self.noise_dof = loss or LeastSquares(), noise_std, noise_dof
        self.d, self.roots, self.unfit = values.shape[-1], np.sqrt(values), unfit
        self.signal = self.whitened(star)

    def for_runs(self, runs, generator):
        return self

    def work(self, batch_size, whole):
        """The cost of one step of one run, in units of about 20 ns."""
        samples = batch_size * self.d / 2 if whole else 2 * batch_size
        return self.d * (1 + (self.basis is not None) * self.d / 200) + samples

    def rotated(self, weights):
        return weights if self.basis is None else weights @ self.basis

    def whitened(self, weights):
        """The vector whose product with z is that of the weights with a."""
        return self.rotated(weights) * self.roots

    def coloured(self, z):
        return z * self.roots if self.basis is None else (z * self.roots) @ self.basis.T

    def moments(self, error):
        white, signal = self.whitened(error), self.signal
        target = dot(signal, signal) if signal.ndim > 1 else signal @ signal
        return Moments(
            dot(white, white), dot(white, signal), target, self.noise_std**2 + self.unfit
        )

    def measure(self, error):
        excess, least = self.loss.risks(self.moments(error))
        return {
            "excess_risk": excess,
            "risk": excess + least,
            "squared_distance": dot(error, error),
        }

    def population(self, error):
        curvature, pull, squared_slope = self.loss.averages(self.moments(error))
        gradient = self.coloured(
            curvature * self.whitened(error) + (curvature - pull) * self.signal
        )
        return Population(gradient, curvature, squared_slope)

    def labels(self, target, generator):
        if dof := self.noise_dof:
            noise = self.noise_std * np.sqrt(1 - 2 / dof) * generator.standard_t(dof, target.shape)
            noise += np.sqrt(self.unfit) * generator.standard_normal(target.shape)
        else:
            noise = generator.normal(0, np.sqrt(self.noise_std**2 + self.unfit), target.shape)
        return self.loss.label(target, noise, generator)

    def sampler(self, training, generator):
        draw = self.whole_batch if training.needs_whole_batches else self.projected_batch
        return functools.partial(draw, size=training.batch_size, generator=generator)

    def whole_batch(self, error, size, generator):
        z = generator.standard_normal((len(error), size, self.d))
        residual, target = (
            np.vecdot(z, v[..., None, :]) for v in (self.whitened(error), self.signal)
        )
        label = self.labels(target, generator)
        slope = self.loss.slope(residual, target, label)

        def loss(move=None):
            change = 0 if move is None else np.vecdot(z, self.whitened(move)[:, None])
            return row_means(self.loss.value(residual + change, target, label))

        gradient = self.coloured(np.einsum("rb,rbd->rd", slope / size, z))
        return Batch(gradient, lambda: row_means(slope**2), loss)

    def projected_batch(self, error, size, generator):
        """The same law as `whole_batch`, at the cost of size + d normals in place of size·d.

        The slopes depend on z only within the plane of the whitened error and X*. Given them, the
        rest of Σ slope·z is one normal vector, times the length of the vector of slopes.
        """
        white = self.whitened(error)
        length = np.sqrt(dot(white, white))
        first = white * ratio(1, length)
        along = dot(first, self.signal)
        second = self.signal - along * first
        across = np.sqrt(dot(second, second))
        second *= ratio(across > 1e-7 * np.abs(along), across)  # The plane may be only a line.

        z = generator.standard_normal((2, len(error), size))
        residual, target = length * z[0], along * z[0] + across * z[1]
        label = self.labels(target, generator)
        slope = self.loss.slope(residual, target, label)
        total = np.sqrt(dot(slope, slope)) * generator.standard_normal(error.shape)
        for axis, normals in (first, z[0]), (second, z[1]):
            total += (dot(slope, normals) - dot(total, axis)) * axis
        return Batch(
            self.coloured(total / size),
            lambda: row_means(slope**2),
            lambda: row_means(self.loss.value(residual, target, label)),
        )


class RandomFeatures:
    """Each run draws its own W, and is then a Gaussian problem in the eigenbasis of WᵀCW."""

    def __init__(self, variances, target, d, **noise):
        self.roots, self.target, self.d, self.noise = np.sqrt(variances), target, d, noise
        self.typical = self.for_runs(1, np.random.default_rng(0))

    def __getattr__(self, name):
        """Sizes and scales are those of a typical W."""
        return getattr(self.typical, name)

    def work(self, batch_size, whole):
        """Drawing W is shared among a few hundred steps."""
        return self.typical.work(batch_size, whole) + len(self.roots) * self.d / 300

    def for_runs(self, runs, generator):
        label, shape = self.roots * self.target, (runs, len(self.roots), self.d)
        features = self.roots[:, None] * generator.standard_normal(shape) / self.d**0.5
        values, basis = np.linalg.eigh(features.mT @ features)
        star = np.einsum("rd,rde->re", label @ features, basis) / values
        return Gaussian(values, star, unfit=label @ label - dot(values * star, star), **self.noise)


class MeanSquaredError:
    """Only `Rows` reads it."""


class CrossEntropy:
    """Only `Problem` and `outputs` read it."""

    def __init__(self, classes=None, *, labels="hard", points=None):
        self.labels = labels


class Rows:
    """Least squares on real rows. One vector holds the weights, output after output."""

    loss, precision = LeastSquares(), 1e-6

    def __init__(self, features, labels, x0=None, test=None, loss=None):
        if isinstance(loss, MeanSquaredError):  # Σ r²/C is half the sum of (√(2/C)·r)².
            root = (2 * len(labels) / labels.size) ** 0.5
            features, labels = root * features, root * labels
            test = test and (root * test[0], root * test[1])
        (self.n, self.d), self.features = features.shape, features
        labels = labels.reshape(self.n, -1)
        fit = np.linalg.lstsq(features, labels, rcond=1e-11)[0]
        self.star = fit.T.ravel()
        self.start = (0 if x0 is None else x0.ravel()) - self.star
        self.labels, self.misfit = labels, features @ fit - labels
        self.least = np.sum(self.misfit**2) / (2 * self.n)
        self.values = np.maximum(np.linalg.eigvalsh(features.T @ features / self.n), 0)
        self.test = test and (test[0], test[0] @ fit - test[1].reshape(len(test[0]), -1))
        self.judged = ("risk", "test_risk") if test else ("risk",)

    def for_runs(self, runs, generator):
        return self

    def work(self, batch_size, whole):
        return len(self.star) / 2 + batch_size * (2 + (self.d + len(self.star)) / 20)

    def outputs(self, features, weights):
        """(runs, rows, outputs)."""
        return features @ weights.reshape(len(weights), -1, self.d).mT

    @staticmethod
    def half_mean_square(residuals):
        return row_means(np.vecdot(residuals, residuals)) / 2

    def measure(self, error):
        excess = self.half_mean_square(self.outputs(self.features, error))
        found = {"excess_risk": excess, "risk": excess + self.least}
        if self.test:
            features, misfit = self.test
            found["test_risk"] = self.half_mean_square(self.outputs(features, error) + misfit)
        return found | {"squared_distance": dot(error, error)}

    @functools.cached_property
    def covariance(self):
        return self.features.T @ self.features / self.n

    def population(self, error):
        gradient = (error.reshape(-1, self.d) @ self.covariance).reshape(error.shape)
        return Population(gradient, 1.0, np.abs(dot(error, gradient)) + 2 * self.least)

    def sampler(self, training, generator):
        waiting = np.zeros((0, 0))

        def draw(error, size=training.batch_size):
            nonlocal waiting
            if not training.shuffle:
                return self.batch(error, generator.integers(self.n, size=(len(error), size)))
            if not waiting.size:
                waiting = generator.permuted(np.tile(np.arange(self.n), (len(error), 1)), axis=1)
            picks, waiting = waiting[:, :size], waiting[:, size:]
            return self.batch(error, picks)

        return draw

    def batch(self, error, picks):
        rows = self.features[picks]
        # From the weights themselves, since Adam would amplify the rounding of an exact 0.
        residuals = self.outputs(rows, error + self.star) - self.labels[picks]

        def loss(move=None):
            return self.half_mean_square(
                residuals + (0 if move is None else self.outputs(rows, move))
            )

        gradient = (residuals.mT @ rows).reshape(error.shape) / picks.shape[1]
        return Batch(gradient, lambda: 2 * loss(), loss)


class Classes(Rows):
    """The cross-entropy on real rows. With no X*, `star` is only a point of a typical size."""

    precision, signal = 1e-4, np.zeros(1)
    loss = SimpleNamespace(floor=1e-12, stiffness=lambda _: 0.25)

    def __init__(self, features, labels, x0=None, test=None):
        names = np.unique(labels)
        super().__init__(features, 3.0 * (labels[:, None] == names), x0)
        self.labels, self.test = (
            labels[:, None] == names,
            test and (test[0], test[1][:, None] == names),
        )
        self.judged = ("risk", "test_risk") if test else ("risk",)

    def work(self, batch_size, whole):
        return super().work(batch_size, whole) + batch_size * self.labels.shape[1]

    def mean_loss(self, features, labels, error):
        logs = special.log_softmax(self.outputs(features, error + self.star), axis=2)
        return -row_means(np.vecdot(logs, labels))

    def measure(self, error):
        found = {"risk": self.mean_loss(self.features, self.labels, error)}
        return found | ({"test_risk": self.mean_loss(*self.test, error)} if self.test else {})

    def batch(self, error, picks):
        rows = self.features[picks]
        chances = special.softmax(self.outputs(rows, error + self.star), axis=2)
        # A chance near 1 cancels against its label, and a normalised step would magnify that.
        others = np.where(self.labels[picks], 0, chances)
        slopes = others - self.labels[picks] * others.sum(axis=2, keepdims=True)
        gradient = (slopes.mT @ rows).reshape(error.shape) / picks.shape[1]
        return Batch(gradient, lambda: row_means(np.vecdot(slopes, slopes)), None)


class Problem:
    """The ways to make a problem."""

    @staticmethod
    def from_data(features, labels, x0=None, test=None, loss=None, bias=False):
        if bias:
            features = np.c_[features, np.ones(len(features))]
            test = test and (np.c_[test[0], np.ones(len(test[0]))], test[1])
        if isinstance(loss, CrossEntropy):
            return Classes(features, labels, x0, test)
        return Rows(features, labels, x0, test, loss)

    def __init__(self, spectrum, loss=None, *, signal_scale=1, delta=0, overlap=0, **noise):
        self.spectrum, self.settings = spectrum, {"loss": loss, **noise}
        self.signal_scale, self.delta, self.overlap = signal_scale, delta, overlap

    def at_dimension(self, d):
        values, squares = self.spectrum.cells(d, self.delta)
        star = self.signal_scale * np.sqrt(squares)
        problem = Gaussian(values, star, self.overlap * star, **self.settings)
        problem.precision = self.spectrum.precision
        return problem

    @staticmethod
    def from_arrays(covariance, x_star, x0=0.0, **settings):
        if x_star.ndim == 2:
            from validation.checks.finite.twins.outputs import Several

            return Several(covariance, x_star, x0, **settings)
        values, basis = (covariance, None) if covariance.ndim == 1 else np.linalg.eigh(covariance)
        values = np.where(values > 1e-13 * values.max(), values, 0)
        return Gaussian(values, x_star, x0, basis, **settings)

    @staticmethod
    def random_features(covariance, target, *, d, **noise):
        return RandomFeatures(covariance, target, d, **noise)

    @staticmethod
    def scaling_law(d, *, eigenvalue_exponent, target_exponent, latent_dimension=None, **noise):
        j = np.arange(1.0, (latent_dimension or d) + 1)
        arrays = j**-eigenvalue_exponent, j**-target_exponent
        return (
            RandomFeatures(*arrays, d, **noise) if latent_dimension else Gaussian(*arrays, **noise)
        )
