"""A matrix product for use inside a kernel. Unlike BLAS, it gives a row the same sums in any batch."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils

from twindex.numerics import Array, Floats, helper, kernel
from twindex.numerics.aligned import aligned_copy, aligned_empty
from twindex.numerics.llvm import LONG, array_of, has_avx512, load, operation, splat, store, times_plus
from twindex.search.kernels.simd import FLOATS
from twindex.surrogate.lists import LANES

ROWS = 6
"""Rows that are multiplied at once. Inputs and outputs must have room for a multiple of this."""

_PANELS = 4  # at once


def panels_of(weights: Floats) -> Floats:
    """(depth, columns) weights as (panels, depth, LANES), padded with columns of zeros.

    A panel is LANES neighbouring columns, so the product reads its weights in one contiguous run.
    """
    padded = np.pad(weights, ((0, 0), (0, -weights.shape[1] % (_PANELS * LANES))))
    return aligned_copy(padded.reshape(len(weights), -1, LANES).transpose(1, 0, 2))


class BatchIndependentProduct:
    """Multiplies (n, depth) float32 rows by fixed (depth, columns) weights, outside a kernel."""

    def __init__(self, weights: Floats) -> None:
        self._panels, self._columns = panels_of(weights), weights.shape[1]

    def __call__(self, rows: Floats) -> Floats:
        inputs = whole_rows(rows)
        out = aligned_empty((len(inputs), len(self._panels) * LANES), np.float32)
        _product(inputs, self._panels, out)
        return out[: len(rows), : self._columns]


def whole_rows(rows: Floats) -> Floats:
    """A contiguous copy, with rows of zeros up to a multiple of ROWS."""
    padded = np.empty((len(rows) + -len(rows) % ROWS, rows.shape[1]), np.float32)
    padded[: len(rows)], padded[len(rows) :] = rows, 0
    return padded


@kernel(_nrt=False, no_cfunc_wrapper=True)
def _product(inputs: Array, panels: Array, out: Array) -> None:
    multiply(inputs, panels, out)


@helper()
def multiply(inputs: Array, panels: Array, out: Array) -> None:
    """Set (n, panels * LANES) of `out` to `inputs[:, :depth] @ weights`. n is a multiple of ROWS."""
    for panel in range(0, len(panels), _PANELS):
        for row in range(0, len(inputs), ROWS):
            _multiply(inputs, panels, out, row, panel)


@operation
def _multiply(_typing: Any, inputs: Any, panels: Any, out: Any, row: Any, panel: Any) -> Any:
    """Compute the ROWS rows from `row` and the _PANELS panels from `panel`, with the sums in registers."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def slices(place: int, first: Any, count: int) -> list[Any]:
            array = array_of(context, builder, signature, arguments, place)
            step = builder.sdiv(builder.extract_value(array.strides, 0), LONG(4))
            return [
                builder.gep(array.data, [builder.mul(builder.add(first, LONG(at)), step)])
                for at in range(count)
            ]

        row, panel = arguments[3:]
        lefts, rights, targets = slices(0, row, ROWS), slices(1, panel, _PANELS), slices(2, row, ROWS)
        shape = array_of(context, builder, signature, arguments, 1).shape
        # As many sums as the registers hold.
        together = _PANELS if has_avx512(context) else 1
        for first in range(0, _PANELS, together):
            own = range(first, first + together)
            sums = {
                (i, j): cgutils.alloca_once_value(builder, FLOATS(None)) for i in range(ROWS) for j in own
            }
            with cgutils.for_range(builder, builder.extract_value(shape, 1)) as loop:
                offset = builder.mul(loop.index, LONG(LANES))
                weights = {j: load(builder, builder.gep(rights[j], [offset]), FLOATS) for j in own}
                for i in range(ROWS):
                    value = splat(builder, FLOATS, builder.load(builder.gep(lefts[i], [loop.index])))
                    for j in own:
                        builder.store(
                            times_plus(builder, value, weights[j], builder.load(sums[i, j])), sums[i, j]
                        )
            for (i, j), total in sums.items():
                target = builder.gep(targets[i], [builder.mul(builder.add(panel, LONG(j)), LONG(LANES))])
                store(builder, builder.load(total), target)

    return types.void(inputs, panels, out, types.int64, types.int64), generate
