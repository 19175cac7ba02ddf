"""Arrays that start on a cache line. In NumPy's own, every 64-byte vector load would straddle two."""

import math

import numpy as np
from numpy.typing import DTypeLike

from twindex.numerics import Array

_LINE = 64


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """Like `np.empty`, but starting at a multiple of 64 bytes."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _LINE, np.uint8)
    start = -memory.ctypes.data % _LINE
    return memory[start : start + size].view(dtype).reshape(shape)


def aligned_copy(values: Array) -> Array:
    """A C-contiguous copy that starts at a multiple of 64 bytes."""
    copy = aligned_empty(values.shape, values.dtype)
    copy[...] = values
    return copy
