"""Folding: a few coordinates stand for an eigenspace of any dimension, exactly in distribution.

Leave out the directions of X* and X₀. In what remains of an eigenspace, samples and isotropic
updates cannot tell one direction from another, so only the inner products of a run's k vectors
matter, and k coordinates can hold them. A gradient's part outside those k directions goes into one
fresh coordinate, whose length is a χ draw. After the step, a rotation empties that one again.

The last k + 1 blocks of each vector are these coordinates, with one entry for each eigenspace.
"""

import math

from highline.base.arrays import Floats
from highline.jit.decorators import vectorised

# A sum of squares below this has lost digits to underflow, and would not give a true rotation.
LEAST_SQUARE = 1e-305


@vectorised
def rotate(vectors: Floats, cosines: Floats, sines: Floats) -> None:
    """Make each eigenspace's k × (k + 1) matrix lower triangular, but for its last entry."""
    count, spaces = len(vectors), len(cosines)
    for i in range(count - 1):
        pivot = vectors.shape[1] - (count + 1 - i) * spaces
        for column in range(i + 1, count + 1):
            other = pivot + (column - i) * spaces
            _givens(vectors[i, pivot:], vectors[i, other:], cosines, sines)
            for later in range(i + 1, count):
                a, b = vectors[later, pivot:], vectors[later, other:]
                for j in range(spaces):
                    c, s = cosines[j], sines[j]
                    a[j], b[j] = c * a[j] + s * b[j], c * b[j] - s * a[j]


@vectorised
def fold(last: Floats, spaces: int) -> None:
    """The final rotation. It moves only the last vector, since the others are 0 there."""
    a, b = last[len(last) - 2 * spaces :], last[len(last) - spaces :]
    for j in range(spaces):
        a[j], b[j] = math.sqrt(a[j] * a[j] + b[j] * b[j]), 0.0


@vectorised
def _givens(a: Floats, b: Floats, cosines: Floats, sines: Floats) -> None:
    """Rotate each b into its a, and keep the angle."""
    for j in range(len(cosines)):
        square = a[j] * a[j] + b[j] * b[j]
        inverse = 1 / math.sqrt(square)
        c, s = (a[j] * inverse, b[j] * inverse) if square > LEAST_SQUARE else (1.0, 0.0)
        a[j], b[j], cosines[j], sines[j] = c * a[j] + s * b[j], 0.0, c, s
