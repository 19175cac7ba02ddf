"""A matrix product for use inside a kernel. Unlike BLAS, it gives a row the same sums in any batch.

A single query is limited by how fast the weights come from memory, so they are held as 16-bit integers.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from twindex.numerics import Array, helper, kernel
from twindex.numerics.aligned import aligned_empty
from twindex.numerics.llvm import LONG, SHORT, array_of, has_avx512, load, operation, splat, store, times_plus
from twindex.search.kernels.simd import FLOATS
from twindex.surrogate.lists import LANES

LEVELS = 32767
"""A weight is rounded to a whole number of steps, and the largest of its column is this many."""

_ROWS, _PANELS = 6, 4  # that are multiplied at once


class Layer(NamedTuple):
    """Weights and a bias. A panel is LANES neighbouring columns, whose weights lie in one contiguous run."""

    panels: Array  # (panels, depth, LANES) int16
    terms: Array  # (2, panels * LANES) float32: each column's step, and its bias


def empty_layer(columns: int, depth: int) -> Layer:
    """Room for so many columns, and a few more. Until they are filled, they give infinity."""
    padded = columns + -columns % (_PANELS * LANES)
    panels = aligned_empty((padded // LANES, depth, LANES), np.int16)
    terms = aligned_empty((2, padded), np.float32)
    panels[columns // LANES :], terms[0], terms[1] = 0, 0, np.inf
    return Layer(panels, terms)


def layer_of(weights: Array, bias: Array | float = 0.0) -> Layer:
    """From (depth, columns) float32 weights and their (columns,) bias."""
    depth, count = weights.shape
    layer = empty_layer(count, depth)
    steps = np.maximum(np.abs(weights).max(axis=0, initial=0), np.float32(1e-30)) / LEVELS
    layer.terms[0, :count], layer.terms[1, :count] = steps, bias
    levels = np.zeros((depth, layer.terms.shape[1]), np.int16)
    levels[:, :count] = np.rint(weights / steps)
    layer.panels[...] = levels.reshape(depth, len(layer.panels), LANES).transpose(1, 0, 2)
    return layer


def apply_layer(layer: Layer, inputs: Array) -> Array:
    """`multiply` from Python: (n, depth) inputs to (n, padded columns) float32."""
    out = aligned_empty((len(inputs), layer.terms.shape[1]), np.float32)
    _apply(np.ascontiguousarray(inputs, np.float32), layer, out)
    return out


@kernel(_nrt=False, no_cfunc_wrapper=True)
def _apply(inputs: Array, layer: Layer, out: Array) -> None:
    multiply(inputs, len(inputs), layer, out)


@helper()
def multiply(inputs: Array, count: int, layer: Layer, out: Array) -> None:
    """Set the first `count` rows of `out` to `inputs[:, :depth] @ weights + bias`. `out` may be wider."""
    whole = count - count % _ROWS
    for panel in range(0, len(layer.panels), _PANELS):
        for row in range(0, whole, _ROWS):
            _multiply(inputs, layer.panels, layer.terms, out, row, panel, _ROWS)
        for row in range(whole, count):
            _multiply(inputs, layer.panels, layer.terms, out, row, panel, 1)


@operation
def _multiply(
    _typing: Any, inputs: Any, panels: Any, terms: Any, out: Any, row: Any, panel: Any, rows: Any
) -> Any:
    """Compute `rows` rows from `row`, and the _PANELS panels from `panel`, with the sums in registers."""
    if not isinstance(rows, types.IntegerLiteral):
        return None
    count = rows.literal_value

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def slices(place: int, first: Any, count: int) -> list[Any]:
            array = array_of(context, builder, signature, arguments, place)
            step = builder.sdiv(builder.extract_value(array.strides, 0), array.itemsize)
            offsets = (builder.mul(builder.add(first, LONG(at)), step) for at in range(count))
            return [builder.gep(array.data, [offset]) for offset in offsets]

        row, panel = arguments[4:6]
        lefts, rights, targets = slices(0, row, count), slices(1, panel, _PANELS), slices(3, row, count)
        depth = builder.extract_value(array_of(context, builder, signature, arguments, 1).shape, 1)
        # As many sums as the registers hold.
        together = _PANELS if has_avx512(context) or count == 1 else 1
        for first in range(0, _PANELS, together):
            own = range(first, first + together)
            sums = {
                (i, j): cgutils.alloca_once_value(builder, FLOATS(None)) for i in range(count) for j in own
            }
            with cgutils.for_range(builder, depth) as loop:
                offset, kind = builder.mul(loop.index, LONG(LANES)), ir.VectorType(SHORT, LANES)
                levels = {j: load(builder, builder.gep(rights[j], [offset]), kind) for j in own}
                weights = {j: builder.sitofp(levels[j], FLOATS) for j in own}
                for i in range(count):
                    value = splat(builder, FLOATS, builder.load(builder.gep(lefts[i], [loop.index])))
                    for j in own:
                        total = times_plus(builder, value, weights[j], builder.load(sums[i, j]))
                        builder.store(total, sums[i, j])
            for (i, j), total in sums.items():
                column = [builder.mul(builder.add(panel, LONG(j)), LONG(LANES))]
                step, bias = (load(builder, builder.gep(at, column), FLOATS) for at in slices(2, LONG(0), 2))
                result = times_plus(builder, builder.load(total), step, bias)
                store(builder, result, builder.gep(targets[i], column))

    return types.void(inputs, panels, terms, out, types.int64, types.int64, rows), generate
