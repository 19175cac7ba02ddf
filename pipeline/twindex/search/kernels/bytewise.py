"""Copies of wide vectors at one byte a dimension, which rule out most candidates with far less reading.

They are made as pages are loaded, and never stored. A row holds the scaled vector in whole steps from -127 to
127, and in its last two bytes the size of the step: the power of 2^(1/16) that those give.
"""

import math

import numpy as np

from twindex.numerics import Array, helper, kernel
from twindex.search.kernels.nearest import INNER_PRODUCT, SUM, Space, peak_of, read_vector, scale_item

_LEAST_BYTES = 1024  # of a vector that is worth a copy
_ERROR = 1.5  # steps: five standard errors of the rounding, along any one direction
_ROUNDING = 1e-5  # of float32 sums


def copy_bytes(width: int, itemsize: int) -> int:
    """The bytes in a row of the copy of such vectors: whole cache lines, or 0 if a copy would not pay."""
    return -(-(width + 2) // 64) * 64 if itemsize >= 4 and width * itemsize >= _LEAST_BYTES else 0


@kernel(_nrt=False, no_cfunc_wrapper=True)
def copy_rows(space: Space, vectors: Array, vector: Array, scaled: Array, copies: Array) -> None:
    """Fill (n, bytes) int8 `copies` from the bytes of n vectors. `vector` and `scaled` are (d,) scratch."""
    for row in range(len(vectors)):
        read_vector(vectors, row, vector)
        scale_item(space, vector, scaled)
        _round(scaled, copies[row])


@helper()
def _round(scaled: Array, copy: Array) -> None:
    power = math.ceil(16 * math.log2(peak_of(scaled) / 127))
    factor = np.float32(2.0 ** (-power / 16))
    for at in range(len(scaled)):
        copy[at] = np.int32(np.rint(scaled[at] * factor))
    copy[-2], copy[-1] = power >> 7, power & 127


@helper(fastmath=SUM)
def lower_bound(copy: Array, scaled: Array, metric: int) -> float:
    """A lower bound on the scaled distance from a (d,) scaled query to the vector that has this copy."""
    step, total = np.float32(2.0 ** ((copy[-2] * 128 + copy[-1]) / 16)), np.float32(0)
    if metric == INNER_PRODUCT:
        for at in range(len(scaled)):
            total += scaled[at] * np.float32(copy[at])
        return float(-2 * step * (total + _ERROR + _ROUNDING * abs(total)))
    for at in range(len(scaled)):
        gap = scaled[at] - step * np.float32(copy[at])
        total += gap * gap
    # Rounding adds its own variance to the sum, and an error that grows with the distance.
    excess = step * (step * len(scaled) / 4 + 2 * _ERROR * math.sqrt(total))
    return float(total * (1 - _ROUNDING) - excess)
