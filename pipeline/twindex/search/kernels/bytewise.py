"""Copies of wide vectors at one byte a dimension, which rule out most candidates with far less reading.

They are made as pages are loaded, and never stored. A row holds the scaled vector in whole steps from -127 to
127, then zeros, and last two float32: the size of the step, and the copy's squared length.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from twindex.numerics import Array, helper, kernel
from twindex.numerics.llvm import BYTE, INT, LONG, SHORT, array_of, fold, load, operation, paired_products
from twindex.search.kernels.nearest import INNER_PRODUCT, Space, peak_of, read_vector, scale_item
from twindex.search.kernels.product import round_values
from twindex.search.kernels.simd import prefetch_line

_LEAST_BYTES = 1024  # of a vector that is worth a copy
_LINE, _TAIL = 64, 8  # bytes of a cache line, and of the two float32
_ERROR = 1.5  # steps: five standard errors of the rounding, along any one direction
_ROUNDING = 1e-6  # of float32 values


def copy_bytes(width: int, itemsize: int) -> int:
    """The bytes in a row of the copy of such vectors: whole cache lines, or 0 if a copy would not pay."""
    return -(-(width + _TAIL) // _LINE) * _LINE if itemsize >= 4 and width * itemsize >= _LEAST_BYTES else 0


@kernel(_nrt=False, no_cfunc_wrapper=True)
def copy_rows(space: Space, vectors: Array, vector: Array, scaled: Array, copies: Array) -> None:
    """Fill (n, bytes) int8 `copies` from the bytes of n vectors. `vector` and `scaled` are (d,) scratch."""
    for row in range(len(vectors)):
        read_vector(vectors, row, vector)
        scale_item(space, vector, scaled)
        copy, step = copies[row], peak_of(scaled) / np.float32(127)
        for at in range(len(scaled)):
            copy[at] = np.int32(np.rint(scaled[at] / step))
        tail = copy[-_TAIL:].view(np.float32)
        tail[0], tail[1] = step, _sum_of_squares(copy[: len(scaled)]) * np.float64(step) ** 2


@helper()
def round_query(scaled: Array, levels: Array) -> tuple[float, float]:
    """Fill the int16 `levels` that `lower_bound` takes. Returns their step, and their squared length."""
    step = np.float64(round_values(scaled, levels))
    for at in range(len(scaled), len(levels)):
        levels[at] = 0
    return step, _sum_of_squares(levels) * step**2


@helper()
def _sum_of_squares(levels: Array) -> int:
    total = 0
    for at in range(len(levels)):
        total += levels[at] * levels[at]
    return total


@helper(forceinline=True)
def lower_bound(
    copies: Array, row: int, upcoming: int, levels: Array, query: tuple[float, float], width: int, metric: int
) -> float:
    """A lower bound on the scaled distance to the vector with that `row` of `copies`. Prefetches another.

    `levels` and `query` are from `round_query`, and `width` is the dimensions of a vector.
    """
    steps = _product(copies, row, upcoming, levels)
    tail = copies[row][-_TAIL:].view(np.float32)
    step, square, (query_step, query_square) = np.float64(tail[0]), np.float64(tail[1]), query
    product = steps * step * query_step
    if metric == INNER_PRODUCT:
        return float(-2 * (product + _ERROR * (step + query_step * math.sqrt(square))))
    # Rounding adds its own variance to the sum, and an error that grows with the distance.
    total, both = max(square + query_square - 2 * product, 0.0), step + query_step
    excess = both * (both * width / 4 + 2 * _ERROR * math.sqrt(total))
    return float(total - excess - _ROUNDING * (square + query_square))


@operation
def _product(_typing: Any, copies: Any, row: Any, upcoming: Any, levels: Any) -> Any:
    """The inner product of a row of `copies` and `levels`. Prefetches the `upcoming` row, line by line."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        copies, levels = (array_of(context, builder, signature, arguments, at) for at in (0, 3))
        size = builder.extract_value(copies.shape, 1)
        own, later = (builder.gep(copies.data, [builder.mul(row, size)]) for row in arguments[1:3])
        narrow, wide = ir.VectorType(BYTE, _LINE), ir.VectorType(SHORT, _LINE)
        total = cgutils.alloca_once_value(builder, ir.VectorType(INT, _LINE // 2)(None))
        with cgutils.for_range(builder, builder.udiv(size, LONG(_LINE))) as loop:
            at = [builder.mul(loop.index, LONG(_LINE))]
            prefetch_line(builder, builder.gep(later, at))
            copy = builder.sext(load(builder, builder.gep(own, at), narrow), wide)
            gain = paired_products(context, builder, copy, load(builder, builder.gep(levels.data, at), wide))
            builder.store(builder.add(builder.load(total), gain), total)
        return builder.extract_element(fold(builder, builder.load(total), builder.add, 1), INT(0))

    return types.int32(copies, types.int64, types.int64, levels), generate
