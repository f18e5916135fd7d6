"""Placing arrays on cache lines of their own."""

import numpy as np

from highline.base.arrays import Array

# Processors fetch lines of 64 bytes in pairs.
LINE_BYTES = 128


def isolated(array: Array) -> Array:
    """A copy that starts a cache line, and shares none.

    SIMD loads are faster from there, and a thread that writes it does not stall the other threads.
    """
    memory = np.empty(array.nbytes + 2 * LINE_BYTES, np.uint8)
    skipped = -memory.ctypes.data % LINE_BYTES
    copy = memory[skipped : skipped + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy
