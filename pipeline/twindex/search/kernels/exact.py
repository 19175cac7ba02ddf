"""Exact search of some rows: a 16-bit product rules out most, and the rest are measured in float64."""

import math
from typing import NamedTuple

import numpy as np

from twindex.numerics import Array, helper, kernel
from twindex.numerics.aligned import aligned_empty
from twindex.search.kernels.nearest import (
    INNER_PRODUCT,
    NO_ROW,
    Space,
    distance,
    drain,
    limit_key,
    offer,
    read_vector,
    scale_item,
    scale_query,
    squared_length,
    usable,
)
from twindex.search.kernels.paging import prefetch_row
from twindex.search.kernels.product import (
    LEVELS,
    Layer,
    Rounded,
    empty_layer,
    multiply,
    round_values,
    rounded_for,
)
from twindex.search.kernels.select import mark, smallest, unpack
from twindex.search.kernels.simd import NEVER, key_of
from twindex.search.kernels.state import GROUP
from twindex.surrogate.lists import LANES

_VECTORS_AHEAD, _BYTES_AHEAD = 8, 4096  # the most that is prefetched, unless one vector is longer


class Slab(NamedTuple):
    """Some items, ready to be searched."""

    rows: Array  # (m,) ascending
    vectors: Array  # (m, bytes) uint8, for `read_vector`
    layer: (
        Layer  # takes a scaled query to a lower bound on each scaled distance, but for the query's own term
    )


class SlabScratch(NamedTuple):
    """One thread's working memory."""

    exact: Array  # (GROUP, d) float64: the queries, for exact distances
    shifts: Array  # (GROUP,) with `units`, for `limit_key`
    units: Array
    vector: Array  # (d,) float64: the query or item that is being read
    scaled: Array  # (GROUP, d) float32
    products: Array  # (GROUP, m) float32
    bounds: Array  # (m,) keys
    chosen: Array  # the indices that `smallest` and `unpack` give
    spare: Array  # their own scratch
    rounded: Rounded


def slab_of(space: Space, rows: Array, vectors: Array) -> Slab:
    """`vectors` is (m, d), C-contiguous and of a type that `read_vector` knows, or the bytes of that."""
    width = len(space.centre)
    slab = Slab(rows, vectors.view(np.uint8), empty_layer(len(rows), width))
    scratch = np.empty(width), np.empty(width, np.float32), np.empty(width + 1, np.int16)
    _fill_layer(space, slab.vectors, *scratch, slab.layer)
    return slab


def scratch_for_slab(slab: Slab) -> SlabScratch:
    width, length = slab.layer.depth, slab.layer.terms.shape[1] + LANES
    scaled, products = (aligned_empty((GROUP, size), np.float32) for size in (width, length))
    bounds, chosen, spare = aligned_empty((3, length), np.int32)
    exact, vector = aligned_empty((GROUP, width), np.float64), aligned_empty((width,), np.float64)
    shifts, units, rounded = np.empty(GROUP), np.empty(GROUP), rounded_for(GROUP, width)
    return SlabScratch(exact, shifts, units, vector, scaled, products, bounds, chosen, spare, rounded)


@helper()
def _slack(width: int) -> float:
    """The most that rounding can add to a bound, as a share of the two squared lengths."""
    return 3 * (width + 8) * 2.0**-23 + 1.02 * math.sqrt(width) / LEVELS


@helper()
def _own_term(scaled: Array, metric: int) -> float:
    """What a scaled query or item adds to a bound, beside their product."""
    return float(squared_length(scaled) * ((metric != INNER_PRODUCT) - _slack(len(scaled))))


@kernel(_nrt=False, no_cfunc_wrapper=True)
def _fill_layer(
    space: Space, vectors: Array, vector: Array, scaled: Array, levels: Array, layer: Layer
) -> None:
    for row in range(len(vectors)):
        read_vector(vectors, row, vector)
        scale_item(space, vector, scaled)
        column, step = layer.panels[row // LANES, :, row % LANES], round_values(scaled, levels)
        for pair in range(len(column)):
            column[pair, 0], column[pair, 1] = levels[2 * pair], levels[2 * pair + 1]
        layer.terms[0, row], layer.terms[1, row] = -2 * step, _own_term(scaled, space.metric)


@kernel(_nrt=False, no_cfunc_wrapper=True)
def search_slab(
    space: Space,
    slab: Slab,
    scratch: SlabScratch,
    floors: Array,
    first: bool,
    last: bool,
    queries: Array,
    distances: Array,
    rows: Array,
) -> bool:
    """Offer a slab's items to the (q, k) heaps of q queries. False if a query is not `usable`.

    `queries` is (q, bytes) uint8, for `read_vector`.

    The heaps are emptied if this is the `first` slab, and sorted, nearest first, if it is the `last`. Items
    nearer to a query than its distance in (q,) `floors` are left out. `floors` may be empty.
    """
    length, bounds = slab.layer.terms.shape[1], scratch.bounds
    shifts, units = scratch.shifts, scratch.units
    for group in range(0, len(queries), GROUP):
        count = min(GROUP, len(queries) - group)
        for at in range(count):
            read_vector(queries, group + at, scratch.vector)
            if not usable(scratch.vector, space.metric):
                return False
            shifts[at], units[at] = scale_query(space, scratch.vector, scratch.exact[at], scratch.scaled[at])
        multiply(scratch.scaled, count, slab.layer, scratch.rounded, scratch.products)
        for at in range(count):
            heap, heap_rows = distances[group + at], rows[group + at]
            floor = floors[group + at] if len(floors) else -math.inf
            _fill_bounds(
                scratch.products[at], np.float32(_own_term(scratch.scaled[at], space.metric)), bounds
            )
            if first:
                for place in range(len(heap)):
                    heap[place], heap_rows[place] = math.inf, NO_ROW
                # The likeliest come first, so that the limit rules out nearly all the others.
                found = smallest(bounds, length, len(heap), scratch.chosen, scratch.spare)
                _measure(slab, space.metric, at, floor, scratch, found, heap, heap_rows)
            limit = limit_key(heap[0], space.metric, shifts[at], units[at])
            found = mark(bounds, length, limit, scratch.spare)
            unpack(scratch.spare, found, scratch.chosen)
            _measure(slab, space.metric, at, floor, scratch, found, heap, heap_rows)
            if last:
                drain(heap, heap_rows)
    return True


@helper()
def _fill_bounds(products: Array, own: np.float32, bounds: Array) -> None:
    for at in range(len(bounds) - LANES):
        bounds[at] = key_of(products[at] + own)


@helper()
def _measure(
    slab: Slab,
    metric: int,
    member: int,
    floor: float,
    scratch: SlabScratch,
    count: int,
    heap: Array,
    rows: Array,
) -> None:
    """Offer the first `count` of `scratch.chosen` to the heap of this `member` of the group of queries.

    Their bounds become NEVER.
    """
    bounds, chosen = scratch.bounds, scratch.chosen[:count]
    lead = min(max(1, _BYTES_AHEAD // slab.vectors.shape[1]), _VECTORS_AHEAD)
    query, shift, unit = scratch.exact[member], scratch.shifts[member], scratch.units[member]
    limit = limit_key(heap[0], metric, shift, unit)
    for turn in range(-lead, len(chosen)):
        if turn + lead < len(chosen) and bounds[chosen[turn + lead]] <= limit:
            prefetch_row(slab.vectors, chosen[turn + lead])
        if turn < 0 or bounds[chosen[turn]] > limit:
            continue
        at = chosen[turn]
        if heap[0] == 0 and metric != INNER_PRODUCT and slab.rows[at] > rows[0]:
            return  # later rows could only tie, and lose; this keeps thousands of copies cheap
        length, bounds[at] = distance(slab.vectors, at, query, metric, scratch.vector), NEVER
        if floor <= length <= heap[0]:
            offer(heap, rows, length, slab.rows[at])
            limit = limit_key(heap[0], metric, shift, unit)
