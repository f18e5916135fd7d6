"""The yardstick for the solver: SciPy's LSODA, with an analytic Jacobian, on 186 modes.

It was the fastest general-purpose solver tried. The modes are six Gauss nodes on each octave.
"""

import functools

import numpy as np
from scipy.integrate import solve_ivp
from scipy.special import roots_jacobi, roots_legendre

import highline as hl
from validation.benchmarks.harness import best_time

BETA, DELTA, HORIZON = 0.2, 1.3, 1e8
PROBLEM = hl.Problem(hl.PowerLaw(BETA), delta=DELTA)
RULE = hl.AdaGradNorm()
# The loosest power of ten at which LSODA's error in this curve is below 1e-8.
LSODA_RTOL = 1e-8


@functools.cache
def gauss_modes(order: int = 6) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The nodes λ, and the weights of λ times the eigenvalues' law and the initial error."""
    powers, (x, w) = (1 - BETA, 1 - BETA - DELTA), roots_legendre(order)
    edges = 2.0 ** -np.arange(1, 30)[:, None]
    nodes, widths = (edges * (3 + x) / 2).ravel(), (edges * w / 2).ravel()
    weights, half = np.array([widths * nodes**power for power in powers]), edges[-1, 0] / 2
    for row, power in enumerate(powers):
        x, w = roots_jacobi(order, 0, power)
        nodes = np.r_[nodes, half * (1 + x)]
        weights = np.c_[weights, np.outer(np.eye(2)[row], w * half ** (1 + power))]
    return nodes, *((1 - BETA) * weights)


def scipy_curve(
    times: np.ndarray, rtol: float = LSODA_RTOL, modes: tuple | None = None
) -> np.ndarray:
    """The risk of RULE on PROBLEM."""
    nodes, eigen, error = modes or gauss_modes()
    mean, heating = eigen.sum(), nodes * eigen

    def slopes(t, y):
        variance, rate = y[:-1].sum(), y[-1] ** -0.5
        return np.append(rate * (rate * variance * heating - 2 * nodes * y[:-1]), mean * variance)

    def jacobian(t, y):
        variance, rate = y[:-1].sum(), y[-1] ** -0.5
        matrix = np.zeros((len(y), len(y)))
        matrix[:-1, :-1] = rate**2 * heating[:, None] - np.diag(2 * rate * nodes)
        matrix[:-1, -1] = rate**3 * (nodes * y[:-1] - rate * variance * heating)
        matrix[-1, :-1] = mean
        return matrix

    return _lsoda(slopes, jacobian, np.append(error, 1.0), times, rtol)[:-1].sum(axis=0) / 2


def scipy_idealised(rule: hl.Rule, times: np.ndarray, rtol: float) -> np.ndarray:
    """The risk of Polyak or of line search on PROBLEM. Each rate is a ratio of two sums."""
    nodes, eigen, error = gauss_modes()
    heating = nodes * eigen
    row = (
        np.full(len(nodes), 1 / eigen.sum())
        if isinstance(rule, hl.Polyak)
        else nodes / heating.sum()
    )

    def slopes(t, y):
        rate = row @ y / y.sum()
        return rate * (rate * y.sum() * heating - 2 * nodes * y)

    def jacobian(t, y):
        rate = row @ y / y.sum()
        by_rate = np.outer(2 * rate * y.sum() * heating - 2 * nodes * y, (row - rate) / y.sum())
        return by_rate + rate**2 * heating[:, None] - np.diag(2 * rate * nodes)

    return _lsoda(slopes, jacobian, error, times, rtol).sum(axis=0) / 2


def scipy_heavy_ball(friction: float, times: np.ndarray, rtol: float) -> np.ndarray:
    """The risk of heavy ball on PROBLEM at γ = 1, from each mode's E x², E xy and E y²."""
    nodes, eigen, error = gauss_modes()
    unit, zero, values = np.eye(len(nodes)), np.zeros((len(nodes),) * 2), np.diag(nodes)
    matrix = np.block(
        [
            [zero, -2 * friction * unit, zero],
            [values, -friction * unit, -friction * unit],
            [zero + (nodes * eigen)[:, None], 2 * values, -2 * friction * unit],
        ]
    )

    def slopes(t, y):
        xx, xy, yy = y.reshape(3, -1)
        noise = nodes * eigen * xx.sum()
        return np.concatenate(
            [
                -2 * friction * xy,
                nodes * xx - friction * (xy + yy),
                2 * (nodes * xy - friction * yy) + noise,
            ]
        )

    start = np.r_[error, 0 * error, 0 * error]
    return _lsoda(slopes, lambda t, y: matrix, start, times, rtol)[: len(nodes)].sum(axis=0) / 2


def _lsoda(slopes, jacobian, start, times, rtol) -> np.ndarray:
    # The risk ends near 1e-3, so this absolute tolerance spares LSODA the modes that have died.
    options = {"rtol": rtol, "atol": rtol * 1e-5, "jac": jacobian}
    return solve_ivp(slopes, (0, HORIZON), start, "LSODA", times, **options).y


@functools.cache
def scipy_seconds() -> float:
    times = hl.predict(PROBLEM, RULE, HORIZON).t
    return best_time(lambda: scipy_curve(times))
