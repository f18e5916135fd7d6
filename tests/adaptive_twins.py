"""Adam's relatives and the rates that depend on the batch, written plainly in NumPy and SciPy."""

import numpy as np
from scipy.integrate import solve_ivp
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


def adam_curve(values, star, start, noise, batch_size, times, gamma, betas, eps, constants, decays):
    """The excess risk, coordinate by coordinate. `decays` is (coupled, decoupled)."""
    d, (coupled, decoupled) = len(values), decays
    u_rate, v_rate = (d * (1 - beta) / beta for beta in betas)
    stiffness = values + coupled

    def moments(x, variance):
        heat = (values @ ((x - star) ** 2 + variance) + noise**2) / batch_size
        mean = values * (x - star) + coupled * x
        return heat, mean, values * heat + mean**2 + stiffness**2 * variance

    def slopes(t, y):
        x, u, xx, xu, uu, v = y.reshape(6, d)
        heat, mean, square = moments(x, xx)
        drift, spread = (1 / (np.sqrt(v) / c + eps) for c in (constants[0], constants[1] ** 0.5))
        gain, pull = gamma * drift / -np.expm1(-u_rate * t), gamma * decoupled
        heating = (u_rate * spread / drift) ** 2 * values * heat / d
        return np.concatenate(
            [
                -gain * u - pull * x,
                u_rate * (mean - u),
                -2 * (gain * xu + pull * xx),
                u_rate * (stiffness * xx - xu) - gain * uu - pull * xu,
                2 * u_rate * (stiffness * xu - uu) + heating,
                v_rate * (square - v) / -np.expm1(-v_rate * t),
            ]
        )

    first = np.concatenate([start, np.zeros(4 * d), moments(start, 0.0)[2]])
    solved = solve_ivp(slopes, (1e-13, times[-1]), first, "DOP853", times, rtol=1e-11, atol=1e-14)
    x, _, xx, *_ = solved.y.reshape(6, d, -1)
    return values @ ((x - star[:, None]) ** 2 + xx) / 2
