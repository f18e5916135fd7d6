"""Placing arrays on cache lines of their own."""

import ctypes
import math

import numpy as np

from highline.base.arrays import Array

# Processors fetch lines of 64 bytes in pairs.
LINE_BYTES = 128
FLOAT = np.dtype(float)


def aligned_zeros(shape: tuple[int, ...], dtype: np.dtype = FLOAT) -> Array:
    """An array that starts a cache line, and shares none.

    SIMD loads are faster from there, and a thread that writes it does not stall the other threads.
    """
    memory = np.zeros(math.prod(shape) * dtype.itemsize + 2 * LINE_BYTES, np.uint8)
    # This is faster than NumPy's own `ctypes.data`.
    address = ctypes.addressof(ctypes.c_char.from_buffer(memory.data))
    return np.ndarray(shape, dtype, memory, -address % LINE_BYTES)


def isolated(array: Array) -> Array:
    """A copy in such an array."""
    copy = aligned_zeros(array.shape, array.dtype)
    copy[...] = array
    return copy
