"""Two-layer networks, by plain methods that share nothing with the library."""

import numpy as np
from scipy import special, stats
from scipy.integrate import solve_ivp


def erf_averages(b, v, teacher, noise_std):
    """The excess risk, E g·zᵀ, E ggᵀ and E ∂f/∂v, from Saad and Solla's I₂, I₃ and I₄."""
    k, c, n = len(v), np.r_[v, np.negative(teacher)], 1 + b.diagonal()
    pairs = 2 / np.pi * np.arcsin(b / np.sqrt(np.outer(n, n)))
    i, j, m = np.ix_(range(k), range(len(b)), range(len(b)))
    triples = (b[j, m] * n[i] - b[i, j] * b[i, m]) / n[i] / np.sqrt(n[i] * n[m] - b[i, m] ** 2)

    i, j, m, o = np.ix_(range(k), range(k), range(len(b)), range(len(b)))
    determinant = n[i] * n[j] - b[i, j] ** 2

    def given(x, y):
        mixed = b[i, j] * (b[i, x] * b[j, y] + b[i, y] * b[j, x])
        return determinant * b[x, y] - b[j, x] * b[j, y] * n[i] - b[i, x] * b[i, y] * n[j] + mixed

    spread = np.sqrt((determinant + given(m, m)) * (determinant + given(o, o)))
    errors = 2 / np.pi * np.arcsin(given(m, o) / spread) @ c @ c + noise_std**2
    noise = np.outer(v, v) * errors * 2 / np.pi / np.sqrt(determinant[..., 0, 0])
    return c @ pairs @ c / 2, 2 / np.pi * v[:, None] * (triples @ c), noise, pairs[:k] @ c


def erf_curve(values, start, v, teacher, gamma, times, noise_std=0.0, layer_rate=0.0, decay=0.0):
    """The excess risk, where each of `values` has an equal share of the Gram matrix `start`."""
    k, p, values = len(v), len(start), np.asarray(values)[:, None, None]

    def averages(y):
        grams = y[k:].reshape(-1, p, p)
        b = (values * grams).sum(axis=0)
        return grams, b, *erf_averages(b, y[:k], teacher, noise_std)

    def slopes(t, y):
        grams, b, _, products, noise, by_layer = averages(y)
        change = np.zeros_like(grams)
        change[:, :k] = (
            -gamma * (values * np.linalg.solve(b, products.T).T + decay * np.eye(k, p)) @ grams
        )
        change = change + change.mT
        change[:, :k, :k] += gamma**2 * values / len(values) * noise
        return np.append(-gamma * layer_rate * (by_layer + decay * y[:k]), change)

    first = np.append(v, np.tile(start / len(values), (len(values), 1)))
    solved = solve_ivp(slopes, (0, times[-1]), first, "DOP853", times, rtol=1e-12, atol=1e-14)
    return np.array([averages(y)[2] for y in solved.y.T])


def gram_of(overlap, init_norm):
    """Of [X₀ | X*], for an orthonormal teacher."""
    k, q = np.shape(overlap)
    both = np.vstack([overlap, np.eye(q)])
    return both @ both.T + np.diag([init_norm**2] * k + [0] * q)


def normals(b, doublings):
    """Quasi-random outputs with the covariance b, as columns."""
    uniform = stats.qmc.Sobol(len(b), bits=52, seed=0).random_base2(doublings)
    return np.linalg.cholesky(b) @ special.ndtri(uniform.T)


def direct_averages(function, slope, z, weights, v, teacher, noise_std):
    """What `erf_averages` gives, for any activation, by summing over the points z."""
    errors = np.r_[v, np.negative(teacher)] @ function(z)
    passed = v[:, None] * slope(z[: len(v)])
    noise = (passed * weights * (errors**2 + noise_std**2)) @ passed.T
    by_layer = function(z[: len(v)]) @ (weights * errors)
    return weights @ errors**2 / 2, (passed * weights * errors) @ z.T, noise, by_layer
