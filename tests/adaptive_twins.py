"""Adam's relatives and the rates that depend on the batch, written plainly in NumPy and SciPy."""

import numpy as np
from scipy.special import expit


def squares(x, target, noise, uniform):
    """f and f′."""
    return (x - target - noise) ** 2 / 2, x - target - noise


def hard_logistic(x, target, noise, uniform):
    label = uniform < expit(target + noise)
    return np.logaddexp(0, x) - x * label, expit(x) - label


# A step maps the mean gradient, X, and the batch's loss after any move, to d times the move.


def clipped(gamma, threshold):
    return lambda g, x, loss: gamma * np.minimum(1, threshold / _mean_square(g) ** 0.5) * g


def normalised(gamma):
    return lambda g, x, loss: gamma * g / _mean_square(g) ** 0.5


def polyak(c, max_rate):
    return lambda g, x, loss: np.minimum(loss(0 * g) / c / _mean_square(g), max_rate) * g


def armijo(max_rate, c, shrink):
    def step(g, x, loss):
        rate, before = np.full_like(_mean_square(g), max_rate), loss(0 * g)
        while (failed := loss(rate * g) > before - c * rate * _mean_square(g)).any():
            rate[failed] *= shrink
        return rate * g

    return step


def adam(gamma, beta1, beta2, eps, decay):
    u = v = count = 0

    def step(g, x, loss):
        nonlocal u, v, count
        u, v, count = beta1 * u + (1 - beta1) * g, beta2 * v + (1 - beta2) * g * g, count + 1
        root = np.sqrt(v / (1 - beta2**count))
        return gamma * (u / (1 - beta1**count) / (root + eps) + decay * x)

    return step


def _mean_square(g):
    return (g * g).mean(axis=-1, keepdims=True)


def final_errors(step, loss, covariance, star, start, noise, batch_size, steps, runs):
    """X − X* at the end of each run. Every sample is drawn whole, and `noise` draws its noise."""
    generator, d = np.random.default_rng(0), len(star)
    x, root, shape = np.tile(start, (runs, 1)), np.linalg.cholesky(covariance), (runs, batch_size)
    for _ in range(steps):
        samples = generator.standard_normal((*shape, d)) @ root.T
        labels = samples @ star, noise(generator, shape), generator.random(shape)

        def at(move, x=x, samples=samples, labels=labels):
            return loss(np.einsum("rbi,ri->rb", samples, x - move / d), *labels)

        g = np.einsum("rb,rbi->ri", at(0)[1], samples) / batch_size
        x = x - step(g, x, lambda move, at=at: at(move)[0].mean(axis=1, keepdims=True)) / d
    return x - star


def standard_errors_apart(ours, theirs):
    """Between the means of two sets of runs."""
    return abs(ours.mean() - theirs.mean()) / np.hypot(
        *(runs.std() / np.sqrt(len(runs)) for runs in (ours, theirs))
    )


def adam_curve(values, star, start, noise, batch_size, steps, lr, betas, eps, constants, decays):
    """The excess risk after each step, with v at its mean. `decays` is (coupled, decoupled)."""
    (beta1, beta2), (coupled, decoupled) = betas, decays
    x, (u, xx, xu, uu, v) = start, np.zeros((5, len(values)))  # means, and then covariances
    stiffness, keep, risks = values + coupled, 1 - lr * decoupled, []
    for k in range(1, steps + 2):
        errors = (x - star) ** 2 + xx
        risks.append(values @ errors / 2)
        mean = values * (x - star) + coupled * x
        variance = values * (2 * risks[-1] + noise**2 + values * errors) / batch_size
        v = beta2 * v + (1 - beta2) * (variance + mean**2 + stiffness**2 * xx)
        root = np.sqrt(v / (1 - beta2**k))
        drift, spread = (1 / (root / c + eps) for c in (constants[0], constants[1] ** 0.5))
        fresh, gain = (1 - beta1) * stiffness, lr * drift / (1 - beta1**k)
        u = beta1 * u + (1 - beta1) * mean
        uu = beta1**2 * uu + 2 * beta1 * fresh * xu + fresh**2 * xx
        uu += ((1 - beta1) * spread / drift) ** 2 * variance
        xu = beta1 * xu + fresh * xx
        x, xx = keep * x - gain * u, keep**2 * xx - 2 * keep * gain * xu + gain**2 * uu
        xu = keep * xu - gain * uu
    return np.array(risks)
