"""How much of the risk SGD's own noise gives back, at a constant rate and with any updates.

Each mode settles at the variance that solves a small Lyapunov equation, and those variances add
up to the share k of the risk. The mean risk is bounded while k < 1 and every mode is stable.
"""

import math
from collections.abc import Sequence

import numpy as np

from highline.algorithms.updates.base import Instant, Update, stack_of, step_matrix
from highline.base.arrays import Array
from highline.numerics.compression import compress
from highline.problem.finite import Finite
from highline.problem.modes import EIGEN, MASTER_DIGITS, MASTER_ORDER, Resolution
from highline.solver.linear import changes
from highline.theory.landscape import Landscape


class NoiseLoop:
    """The share k, as a function of the rate."""

    def __init__(self, land: Landscape, updates: Sequence[Update]) -> None:
        self.updates, self.land = updates, land
        self._h = 1 / (land.problem.dimension or math.inf)
        self._nodes, self._weights = _eigenvalues(land)

    def share(self, gamma: float, t: float = math.inf) -> float:
        """k, with the updates held as they are at the time t. It is `inf` if a mode is unstable."""
        h, batch, nodes = self._h, self.land.batch_size, self._nodes
        slopes, query = self._matrices(gamma, t)
        size = len(query)
        top = np.eye(size) + h * (slopes[:, :-1] + nodes[-1] * np.outer(slopes[:, -1], query))
        if h and np.abs(np.linalg.eigvals(top)).max() > 1 + 1e-12:
            return math.inf

        # A column for each moment, and one for the noise. At a finite d, a mode's own error adds
        # to that noise.
        squares = (np.outer(query, query) * (2 - np.eye(size)))[np.triu_indices(size)]
        units, nodes = np.eye(len(squares) + 1), nodes[:, None]
        noise = (1 / (h * batch), 1 / batch) if h else (1 / batch, 0.0)
        columns = changes(units[:-1], nodes, nodes * units[-1], slopes, query, noise=noise, h=h)
        matrices, sources = np.split(columns.swapaxes(0, 1), [-1], axis=2)
        returned = np.linalg.solve(-matrices, sources)[..., 0] @ squares
        if h and not (returned >= 0).all():
            return math.inf
        return float((self._weights @ returned).real)

    def threshold(self) -> float:
        """The least constant rate at which the mean risk is unbounded."""
        from scipy.optimize import brentq

        def excess(log_rate: float) -> float:
            return min(self.share(math.exp(log_rate)), 2.0) - 1

        low = high = math.log(self.land.threshold)
        while excess(low) >= 0:
            low, high = low - 1, low
            if low < math.log(self.land.threshold) - 30:
                return 0.0
        while excess(high) < 0:
            low, high = high, high + 1
        return math.exp(brentq(excess, low, high, xtol=1e-14))

    def _matrices(self, gamma: float, t: float) -> tuple[Array, Array]:
        """(M, −b) and q, for the vectors that both move and act on the gradient."""
        now = Instant(t, self._h, gamma, math.nan, math.nan)
        slopes, query = step_matrix(self.updates, now), stack_of(self.updates).query
        kept = slopes.any(axis=1) & ((slopes[0, :-1] != 0) | (query != 0))
        return slopes[np.ix_(kept, np.append(kept, True))], query[kept]


def _eigenvalues(land: Landscape) -> tuple[Array, Array]:
    """Nodes, and the weights of λ times the eigenvalues' law. At a finite d, the top is last."""
    spectrum = land.problem.spectrum
    if not land.is_finite:
        return land.modes.nodes, land.modes.weights[EIGEN]
    low, high = spectrum._edges()
    if isinstance(spectrum, Finite):
        nodes, weights, _ = spectrum._atoms(0.0).exact
    else:
        resolution = Resolution(10 / (low or 1e-20 * high), MASTER_DIGITS)
        nodes, weights, _ = land.problem._modes(resolution, False)
    # A mode near the top edge may be nearly unstable, so that edge needs fine panels too.
    upper, weights = nodes > high / 2, weights[EIGEN][None]
    below = compress(nodes[~upper], weights[:, ~upper], 0.0, 0.0, MASTER_ORDER)
    above = compress(high - nodes[upper], weights[:, upper], 0.0, 0.0, MASTER_ORDER)
    return np.r_[below[0], high - above[0], high], np.r_[below[1][0], above[1][0], 0.0]
