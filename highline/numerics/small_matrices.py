"""Linear algebra for matrices too small to be worth a call to LAPACK."""

from typing import Any

from highline.base.arrays import Complexes
from highline.jit.decorators import jit


@jit
def magnitude(value: complex) -> float:
    """|Re| + |Im|: within √2 of the modulus, and without its square root."""
    return abs(value.real) + abs(value.imag)


@jit
def scaled(factor: float, value: Any) -> Any:
    """factor·value. numba would make the factor complex, and do twice the multiplications."""
    if isinstance(value, complex):
        return complex(factor * value.real, factor * value.imag)
    return factor * value


@jit
def reciprocal(value: Any) -> Any:
    """1/value, for real or complex values, without the branches of complex division."""
    return scaled(1 / (value.real**2 + value.imag**2), value.conjugate())


@jit
def invert(matrix: Complexes, inverse: Complexes) -> None:
    """Gauss–Jordan elimination with partial pivoting. It overwrites `matrix`."""
    size = len(matrix)
    for i in range(size):
        for j in range(size):
            inverse[i, j] = 1.0 if i == j else 0.0
    for k in range(size):
        pivot = k
        for i in range(k + 1, size):
            if magnitude(matrix[i, k]) > magnitude(matrix[pivot, k]):
                pivot = i
        scale = reciprocal(matrix[pivot, k])
        for j in range(size):
            matrix[pivot, j], matrix[k, j] = matrix[k, j], matrix[pivot, j] * scale
            inverse[pivot, j], inverse[k, j] = inverse[k, j], inverse[pivot, j] * scale
        for i in range(size):
            if i != k:
                multiple = matrix[i, k]
                for j in range(size):
                    matrix[i, j] -= multiple * matrix[k, j]
                    inverse[i, j] -= multiple * inverse[k, j]
