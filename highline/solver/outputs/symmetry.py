"""Keeping the symmetries of a start.

The equations keep each of them, but an unstable one would in time be broken by rounding. So
overlaps that a symmetry makes equal are all read from one of them.
"""

from collections.abc import Iterable

import numpy as np

from highline.base.arrays import Array, Integers
from highline.models.outputs.base import Symmetry

ROUNDING = 1e-14


def kept_by(gram: Array, symmetries: Iterable[Symmetry]) -> list[Symmetry]:
    """Those that leave each node's Gram matrix as it is. The nodes lie along the last axis."""

    def keeps(matrices: Array, symmetry: Symmetry) -> bool:
        order, signs, _ = symmetry
        moved = matrices[order][:, order] * np.outer(signs, signs)[..., None]
        return bool(np.abs(moved - matrices).max() <= ROUNDING * np.abs(matrices).max())

    total = gram.sum(axis=2, keepdims=True)
    return [each for each in symmetries if keeps(total, each) and keeps(gram, each)]


def representatives(size: int, symmetries: list[Symmetry]) -> tuple[Integers, Integers, Integers]:
    """For each entry of a Gram matrix, the row, the column and the sign of the one that is read.

    A further row, the last, is for the second layer. The sign is 0 where an entry stays 0.
    """
    labels = 1 + np.arange((size + 1) * size).reshape(-1, size)
    labels[:size] = np.minimum(labels[:size], labels[:size].T)
    while True:
        before = labels
        for order, signs, layer_signs in symmetries:
            factors = np.vstack([np.outer(signs, signs), layer_signs]).astype(int)
            moved = factors * labels[np.append(order, size)][:, order]
            labels = np.where(np.abs(moved) < np.abs(labels), moved, labels) * (moved != -labels)
        if np.array_equal(labels, before):
            rows, columns = np.divmod(np.maximum(np.abs(labels) - 1, 0), size)
            return rows, columns, np.sign(labels)
