"""Loops over whole rows, written so that they compile to SIMD instructions."""

from highline.base.arrays import Floats
from highline.jit.decorators import inlined, outlined, vectorised
from highline.jit.packs import LANES, load, local_matrix, store
from highline.numerics.ode.tableau import STAGES


@outlined
@vectorised
def dot(a: Floats, b: Floats) -> float:
    """a·b, over the length of `a`."""
    total = 0.0
    for j in range(len(a)):
        total += a[j] * b[j]
    return total


@outlined
@vectorised
def absolute_dot(a: Floats, b: Floats) -> float:
    total = 0.0
    for j in range(len(a)):
        total += abs(a[j] * b[j])
    return total


@inlined
def clear(out: Floats) -> None:
    for j in range(len(out)):
        out[j] = 0.0


@outlined
@vectorised
def assign(out: Floats, factor: float, a: Floats) -> None:
    for j in range(len(out)):
        out[j] = factor * a[j]


@outlined
@vectorised
def accumulate(out: Floats, factor: float, a: Floats) -> None:
    for j in range(len(out)):
        out[j] += factor * a[j]


@outlined
@vectorised
def multiply(out: Floats, a: Floats, b: Floats) -> None:
    for j in range(len(out)):
        out[j] = a[j] * b[j]


@outlined
@vectorised
def flush(row: Floats) -> None:
    """Set entries to 0 before they become subnormal, since those are slow."""
    for j in range(len(row)):
        row[j] = 0.0 if abs(row[j]) < 1e-300 else row[j]


@outlined
def transform(out: Floats, matrix: Floats, rows: Floats) -> None:
    """out = matrix·rows, where there is a row for each stage. `out` may be `rows`.

    The length of a row must be a multiple of LANES.
    """
    width, column = rows.shape[1], local_matrix(STAGES)
    for j in range(0, width, LANES):
        for k in range(STAGES):
            column[0, k] = load(rows, k * width + j)
        for i in range(len(matrix)):
            total = matrix[i, 0] * column[0, 0]
            for k in range(1, STAGES):
                total += matrix[i, k] * column[0, k]
            store(out, i * width + j, total)
