"""Quadratic forms in X, as functions of the state at the nodes.

The mean of X − X* is m₀(K)·(X₀ − X*) + m₁(K)·X₀, for two functions m that start at 1 and 0. These
two vectors are the `directions`. The second matters only under weight decay, and is left out where
X₀ is 0. A mean is an array (directions, nodes) of the values of m.
"""

from typing import NamedTuple

import numpy as np

from highline.base.arrays import Floats
from highline.solver.rows.nodes import Nodes


class Form(NamedTuple):
    """E uᵀHu, a linear term and a constant, where u is X − X*, or else X − X₀."""

    # What each mode adds alone, as (directions, directions, nodes). Here it is the square of m that
    # is interpolated, which keeps the energy of an oscillation that the nodes do not resolve.
    alone: Floats
    variances: Floats  # (nodes,)
    pairs: Floats  # what pairs of modes add: a matrix for the flattened mean, or empty
    slope: Floats | float = 0.0
    constant: float = 0.0
    about_start: bool = False

    def at(self, means: Floats, variances: Floats) -> Floats:
        """Each argument has a leading axis of times."""
        means = means - self.about_start * np.eye(means.shape[1], 1)
        total = np.einsum("tfg,feg,teg->t", means, self.alone, means) + variances @ self.variances
        if self.pairs.size:
            flat = means.reshape(len(means), len(self.pairs))
            total += (flat @ self.pairs * flat).sum(axis=1)
        return np.asarray(self.constant + (means * self.slope).sum(axis=(1, 2)) + total)


def form_of(matrix: Floats, nodes: Nodes, directions: Floats) -> Form:
    """`matrix` is H in the basis of the modes, or its diagonal if that is all of it.

    `directions` is (directions, outputs, modes).
    """
    diagonal, pairs = matrix, np.zeros((0, 0))
    if matrix.ndim == 2:
        diagonal, weights = matrix.diagonal(), nodes.weights
        others = matrix - np.diag(diagonal)
        pairs = np.block(
            [[weights @ (a.T @ b * others) @ weights.T for b in directions] for a in directions]
        )
    products = np.einsum("fcj,ecj->fej", directions, directions)
    return Form((products * diagonal) @ nodes.weights.T, nodes.shares @ diagonal, pairs)


def slope_of(vector: Floats, nodes: Nodes, directions: Floats) -> Floats:
    """The weights of a mean in its inner product with `vector`, which is (outputs, modes)."""
    return np.asarray((directions * vector).sum(axis=1) @ nodes.weights.T)
