"""A matrix product for use inside a kernel. Unlike BLAS, it gives a row the same sums in any batch.

Both sides are rounded to 16-bit integers. That halves the weights that a single query has to read, and
doubles the products that one instruction makes.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from twindex.numerics import Array, helper
from twindex.numerics.aligned import aligned_empty
from twindex.numerics.llvm import (
    INT,
    LONG,
    SHORT,
    array_of,
    has_avx512,
    load,
    operation,
    paired_products,
    splat,
    store,
    times_plus,
)
from twindex.search.kernels.nearest import squared_length
from twindex.search.kernels.simd import FLOATS, INTS
from twindex.surrogate.lists import LANES

LEVELS = 32760
"""An input or a column is rounded to whole steps, and its length is this many. So no sum overflows."""

_SHORTEST = 1e-15  # the square of a shorter length may have lost its terms to underflow
_ROWS, _PANELS = 6, 4  # that are multiplied at once
_PAIRS = ir.VectorType(SHORT, 2 * LANES)


class Layer(NamedTuple):
    """Weights and a bias. A panel is LANES neighbouring columns, whose weights lie in one contiguous run."""

    panels: Array  # (panels, ceil(depth / 2), LANES, 2) int16: each column's weights for two inputs at a time
    terms: Array  # (2, panels * LANES) float32: each column's step, and its bias
    depth: int  # the number of inputs


class Rounded(NamedTuple):
    """Room for the inputs of a product."""

    levels: Array  # (n, at least depth + 1) int16
    steps: Array  # (n,) float32


def rounded_for(rows: int, depth: int) -> Rounded:
    return Rounded(aligned_empty((rows, (depth // 64 + 2) * 64), np.int16), np.empty(rows, np.float32))


def empty_layer(columns: int, depth: int) -> Layer:
    """Room for so many columns, and a few more. Until they are filled, they give infinity."""
    padded = columns + -columns % (_PANELS * LANES)
    panels = aligned_empty((padded // LANES, -(-depth // 2), LANES, 2), np.int16)
    terms = aligned_empty((2, padded), np.float32)
    panels[columns // LANES :], terms[0], terms[1] = 0, 0, np.inf
    return Layer(panels, terms, depth)


def layer_of(weights: Array, bias: Array | float = 0.0) -> Layer:
    """From (depth, columns) float32 weights and their (columns,) bias."""
    depth, count = weights.shape
    layer = empty_layer(count, depth)
    panels, pairs = layer.panels.shape[:2]
    steps = np.maximum(np.sqrt(np.einsum("ij,ij->j", weights, weights)), np.float32(_SHORTEST)) / LEVELS
    layer.terms[0, :count], layer.terms[1, :count] = steps, bias
    levels = np.zeros((2 * pairs, panels * LANES), np.int16)
    levels[:depth, :count] = np.rint(weights / steps)
    layer.panels[...] = levels.reshape(pairs, 2, panels, LANES).transpose(2, 0, 3, 1)
    return layer


@helper()
def round_values(values: Array, levels: Array) -> np.float32:
    """Round float32 `values` to int16 `levels`, followed by a zero. Returns the size of a step."""
    step = np.float32(max(math.sqrt(squared_length(values)), _SHORTEST) / LEVELS)
    factor = np.float32(1) / step
    for at in range(len(values)):
        levels[at] = np.int32(np.rint(values[at] * factor))
    levels[len(values)] = 0
    return step


@helper()
def multiply(inputs: Array, count: int, layer: Layer, rounded: Rounded, out: Array) -> None:
    """Set the first `count` rows of `out` to `inputs[:, :depth] @ weights + bias`. `out` may be wider."""
    if not len(layer.panels):
        return
    levels, steps = rounded
    for row in range(count):
        steps[row] = round_values(inputs[row][: layer.depth], levels[row])
    whole = count - count % _ROWS
    for panel in range(0, len(layer.panels), _PANELS):
        for row in range(0, whole, _ROWS):
            _multiply(levels, layer.panels, layer.terms, out, steps, row, panel, _ROWS)
        for row in range(whole, count):
            _multiply(levels, layer.panels, layer.terms, out, steps, row, panel, 1)


@operation
def _multiply(
    _typing: Any, levels: Any, panels: Any, terms: Any, out: Any, steps: Any, row: Any, panel: Any, rows: Any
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

        row, panel = arguments[5:7]
        lefts, rights, targets = slices(0, row, count), slices(1, panel, _PANELS), slices(3, row, count)
        pairs = builder.extract_value(array_of(context, builder, signature, arguments, 1).shape, 1)
        # As many sums as the registers hold.
        together = _PANELS if has_avx512(context) or count == 1 else 1
        for first in range(0, _PANELS, together):
            own = range(first, first + together)
            sums = {(i, j): cgutils.alloca_once_value(builder, INTS(None)) for i in range(count) for j in own}
            with cgutils.for_range(builder, pairs) as loop:
                left, right = ([builder.mul(loop.index, LONG(step))] for step in (2, 2 * LANES))
                weights = {j: load(builder, builder.gep(rights[j], right), _PAIRS) for j in own}
                for i in range(count):
                    pair = splat(builder, INTS, load(builder, builder.gep(lefts[i], left), INT))
                    for j in own:
                        gain = paired_products(context, builder, builder.bitcast(pair, _PAIRS), weights[j])
                        builder.store(builder.add(builder.load(sums[i, j]), gain), sums[i, j])
            for (i, j), total in sums.items():
                column = [builder.mul(builder.add(panel, LONG(j)), LONG(LANES))]
                step, bias = (load(builder, builder.gep(at, column), FLOATS) for at in slices(2, LONG(0), 2))
                row_step = splat(builder, FLOATS, builder.load(slices(4, row, count)[i]))
                product = builder.fmul(builder.sitofp(builder.load(total), FLOATS), row_step)
                store(builder, times_plus(builder, product, step, bias), builder.gep(targets[i], column))

    return types.void(levels, panels, terms, out, steps, types.int64, types.int64, rows), generate
