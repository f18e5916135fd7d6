"""Networks, softmax and mixtures on a diagonal K. Risks are quasi-random sums."""

import copy
from types import SimpleNamespace

import numpy as np
from scipy import special, stats

from validation.checks.finite.twins.losses import LeastSquares, Logistic, logistic_slope
from validation.checks.finite.twins.problems import Batch, row_means

# A small excess risk lies mostly in the tails, so the points are spread wider, and then weighted.
WIDENING = 1.3
NORMALS = WIDENING * special.ndtri(stats.qmc.Sobol(6, bits=52, seed=1).random(4096))
# φ and φ′.
ACTIVATIONS = {
    "erf": (lambda x: special.erf(x / 2**0.5), lambda x: np.exp(-x * x / 2) * (2 / np.pi) ** 0.5),
    "relu": (lambda x: np.maximum(x, 0), lambda x: 1.0 * (x > 0)),
    "tanh": (np.tanh, lambda x: 1 - np.tanh(x) ** 2),
    "linear": (lambda x: x, np.ones_like),
}


class Mixture:
    def __init__(self, means, labels, weights=None):
        self.means, self.labels = np.reshape(means, (len(labels), -1)), np.array(labels)
        self.chances = weights and np.divide(weights, sum(weights))


class TwoLayer:
    """The second layer is fixed, or else has the rate of the first."""

    def __init__(
        self,
        width,
        teacher=None,
        *,
        activation="erf",
        second_layer=1.0,
        second_layer_rate=0,
        loss=None,
        points=None,
    ):
        assert second_layer_rate in (0, 1)
        self.layer, self.trains = np.full(width, second_layer, float), second_layer_rate
        self.teacher, self.is_logistic = teacher, isinstance(loss, Logistic)
        self.function, self.slope = ACTIVATIONS[activation]

    def terms(self, x, targets, layer, labels, noise, generator):
        """The excess loss, ∂f/∂x and ∂f/∂v, with the axes (runs, samples, units)."""
        outputs = np.vecdot(self.function(x), layer)
        labels = self.function(targets) @ self.teacher if labels is None else labels
        if self.is_logistic:
            excess = np.logaddexp(0, outputs) - labels * outputs
            errors = logistic_slope(outputs, labels)
        else:
            excess = (outputs - labels) ** 2 / 2
            errors = outputs - labels - noise * generator.standard_normal(outputs.shape)
        errors = errors[..., None]
        return excess, errors * layer * self.slope(x), errors * self.function(x)


class Softmax:
    layer, trains = np.zeros(0), 0

    def __init__(self, labels):
        self.is_soft = labels == "soft"

    def terms(self, x, targets, layer, labels, noise, generator):
        logs, classes = special.log_softmax(x, axis=2), np.arange(x.shape[2])
        if labels is not None:
            wanted = labels[..., None] == classes
            return -np.vecdot(logs, wanted), np.exp(logs) - wanted, None
        chances = special.softmax(targets, axis=2)
        drawn = (targets + generator.gumbel(size=x.shape)).argmax(axis=2)[..., None] == classes
        excess = np.vecdot(chances, np.log(chances) - logs)
        return excess, np.exp(logs) - (chances if self.is_soft else drawn), None


class Several:
    """One vector holds the columns of X in turn, and then a second layer that is trained."""

    judged, precision, signal = ("excess_risk",), 0.01, np.zeros(1)
    loss = SimpleNamespace(floor=1e-8, stiffness=lambda _: 2.0)

    def __init__(self, values, x_star, x0, loss=None, noise_std=0.0, mixture=None):
        if isinstance(loss, LeastSquares | None):
            loss = TwoLayer(1, activation="linear", loss=loss)
        self.head = loss if isinstance(loss, TwoLayer) else Softmax(loss.labels)
        self.values, self.fixed, self.noise, self.mixture = values, x_star, noise_std, mixture
        (self.d, self.k), self.generator = x0.shape, np.random.default_rng(0)
        self.start = np.append(x0.T, self.head.layer if self.head.trains else [])
        self.star = 0 * self.start

    def for_runs(self, runs, generator):
        drawing = copy.copy(self)
        drawing.generator = generator
        return drawing

    def work(self, batch_size, whole):
        """The risks of a run are shared among a few hundred steps."""
        return self.k * (self.d + len(NORMALS) / 10) + batch_size * (
            self.d * (1 + self.k / 8) + 10 * self.k
        )

    def split(self, weights):
        own, layer = np.split(weights, [self.k * self.d], axis=1)
        return own.reshape(-1, self.k, self.d), layer[:, None] if layer.size else self.head.layer

    def classes(self, shape):
        """Each sample's e_c, and its label."""
        if not (mixture := self.mixture):
            return np.zeros((*shape, self.fixed.shape[1])), None
        drawn = self.generator.choice(len(mixture.labels), shape, p=mixture.chances)
        return mixture.means[drawn], mixture.labels[drawn]

    def measure(self, weights):
        (own, layer), runs = self.split(weights), len(weights)
        columns = np.concatenate([own, np.tile(self.fixed.T, (runs, 1, 1))], axis=1)
        factors = np.linalg.qr((columns * np.sqrt(self.values)).mT, "r")
        points = NORMALS[:, : factors.shape[1]]
        x, targets = np.split(points @ factors, [self.k], axis=2)
        shares = special.softmax((WIDENING**-2 - 1) * np.vecdot(points, points) / 2)
        classes = [(np.zeros(self.fixed.shape[1]), None)]
        if mixture := self.mixture:
            classes = zip(mixture.means, mixture.labels, strict=True)
        risks = [
            self.head.terms(
                x + (own @ self.fixed @ e)[:, None], targets, layer, y, 0, self.generator
            )[0]
            for e, y in classes
        ]
        excess = np.average(risks, 0, mixture and mixture.chances) @ shares[:, None]
        return dict.fromkeys(["excess_risk", "risk"], excess)

    def sampler(self, training, generator):
        def draw(weights, size=training.batch_size):
            (own, layer), (means, labels) = self.split(weights), self.classes((len(weights), size))
            a = generator.standard_normal((len(weights), size, self.d)) * np.sqrt(self.values)
            a += means @ self.fixed.T
            outputs = a @ own.mT, a @ self.fixed
            _, slopes, by_layer = self.head.terms(*outputs, layer, labels, self.noise, generator)
            gradient = (slopes.mT @ a).reshape(len(weights), -1) / size
            if self.head.trains:
                gradient = np.hstack([gradient, by_layer.mean(axis=1)])
            return Batch(gradient, lambda: row_means(np.vecdot(slopes, slopes)), None)

        return draw
