"""Loops over whole rows, written so that they compile to SIMD instructions."""

from highline.base.arrays import Complexes, Floats
from highline.jit.decorators import outlined, vectorised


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
def combine(out: Floats, factor: float, base: Floats, weights: Floats, rows: Floats) -> None:
    """out = factor·base + Σ weights[k]·rows[k] over the stages."""
    w0, w1, w2, w3 = weights[0], weights[1], weights[2], weights[3]
    w4, w5, w6, w7 = weights[4], weights[5], weights[6], weights[7]
    for j in range(len(out)):
        early = w0 * rows[0, j] + w1 * rows[1, j] + w2 * rows[2, j] + w3 * rows[3, j]
        late = w4 * rows[4, j] + w5 * rows[5, j] + w6 * rows[6, j] + w7 * rows[7, j]
        out[j] = factor * base[j] + early + late


@vectorised
def to_pair(out: Complexes, weights: Complexes, rows: Floats) -> None:
    """out = Σ weights[k]·rows[k] over the stages."""
    w = (
        weights[0],
        weights[1],
        weights[2],
        weights[3],
        weights[4],
        weights[5],
        weights[6],
        weights[7],
    )
    for j in range(len(out)):
        real = imaginary = 0.0
        for k in range(len(w)):
            real += w[k].real * rows[k, j]
            imaginary += w[k].imag * rows[k, j]
        out[j] = complex(real, imaginary)


@vectorised
def from_pairs(out: Floats, weights: Complexes, pairs: Complexes) -> None:
    """out = Re Σ weights[k]·pairs[k]."""
    w0, w1, w2, w3 = weights[0], weights[1], weights[2], weights[3]
    for j in range(len(out)):
        out[j] = (w0 * pairs[0, j] + w1 * pairs[1, j] + w2 * pairs[2, j] + w3 * pairs[3, j]).real
