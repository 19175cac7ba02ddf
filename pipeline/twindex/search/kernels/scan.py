"""Scan one IVF list for one query: bound each entry's distance, and hold those that could be results.

With the query at q from the list's centroid and an entry at r, their squared distance is
q^2 + r^2 - 2 q r cos. The local code gives cos with a known standard error (see `codes`), and so a lower and
an upper bound. The k-th least upper bound so far is the **cutoff**, and an entry whose lower bound is within
it is a **candidate**. So a query's shortlist is as long as its own estimates are uncertain.
"""

import math

import numpy as np

from twindex.numerics import Array, helper
from twindex.numerics.pages import PageView
from twindex.search.kernels.codes import ALLOWED, FIRST_ROW, PLACE, fill_tables, round_residual
from twindex.search.kernels.nearest import INNER_PRODUCT, SUM
from twindex.search.kernels.paging import place_of, prefetch_row
from twindex.search.kernels.select import fill_keys, mark, smallest, unpack
from twindex.search.kernels.simd import key_of, word_at
from twindex.search.kernels.state import IvfArrays, QueryState, RowMask, Scratch
from twindex.surrogate.lists import FIELDS, LANES, LOCAL_BITS, ROW

UPPER_MARGIN = 1.0
"""Standard errors between an estimate and its upper bound."""

CODE_ERROR = math.sqrt((math.pi / 2 - 1) / LOCAL_BITS)
"""The standard error of a cosine near 0 that is estimated from signs."""

DISCARDED_ERROR = 0.07
"""That of the cosine in the dimensions that the projection drops, which is taken to equal the other."""

BLOCK = FIELDS * LANES
_ALL_LANES = (1 << LANES) - 1
_SHORT_HEAP = 32
_KNOWN = 1 << LANES
_ROUNDING = np.float32(1e-6)  # of float32 sums
_TINY, _ONE, _TWO = np.float32(1e-30), np.float32(1), np.float32(2)


@helper()
def open_list(starts: Array, firsts: Array, lists: PageView, list_id: int, blocks: Array) -> int:
    """Note a list's blocks, from all segments, in `blocks`. Returns how many, or -1 if a page is missing."""
    count = np.uint64(0)
    for segment in range(len(firsts)):
        block, end, first_row = starts[list_id, segment], starts[list_id + 1, segment], firsts[segment]
        while block < end:
            first, page_end = place_of(lists, block), min(end, ((block >> lists.shift) + 1) << lists.shift)
            if first < 0:
                return -1
            for place in range(first, first + page_end - block):
                blocks[count, PLACE], blocks[count, ALLOWED], blocks[count, FIRST_ROW] = (
                    place,
                    _ALL_LANES,
                    first_row,
                )
                count += np.uint64(1)
            block = page_end
    return int(np.int64(count))


@helper()
def apply_mask(starts: Array, pool: Array, mask: RowMask, list_id: int, blocks: Array) -> int:
    """Keep those of the list's open blocks that hold allowed rows, and note which lanes. Returns how many."""
    at = count = 0
    for segment in range(starts.shape[1]):
        for block in range(starts[list_id, segment], starts[list_id + 1, segment]):
            place, first_row, lanes = blocks[at, PLACE], blocks[at, FIRST_ROW], mask.lanes[block]
            if not lanes:
                lanes = _KNOWN
                for lane in range(LANES):
                    lanes |= int(mask.rows[first_row + pool[place, ROW, lane]]) << lane
                mask.lanes[block] = lanes  # threads that race here write the same value
            blocks[count, PLACE], blocks[count, ALLOWED], blocks[count, FIRST_ROW] = place, lanes, first_row
            at, count = at + 1, count + (lanes != _KNOWN)
    if not count:
        mask.barren[list_id] = True
    return count


@helper(forceinline=True)
def open_allowed(ivf: IvfArrays, lists: PageView, mask: RowMask, list_id: int, blocks: Array) -> int:
    """`open_list`, and then `apply_mask` if there is one. Prefetches what `prepare_scan` needs first."""
    prefetch_row(ivf.thresholds, list_id)
    prefetch_row(ivf.centroids, list_id)
    count = open_list(ivf.starts, ivf.firsts, lists, list_id, blocks)
    return (
        apply_mask(ivf.starts, lists.pool, mask, list_id, blocks) if len(mask.rows) and count > 0 else count
    )


@helper(forceinline=True)
def prepare_scan(
    ivf: IvfArrays, list_id: int, margin: float, state: QueryState, scratch: Scratch
) -> tuple[tuple[np.float32, ...], float]:
    """Fill `scratch.tables`. Returns the terms of `scan_blocks`, and the centroid's squared distance."""
    now, products = state.progress[0], ivf.space.metric == INNER_PRODUCT
    # An inner product is split as u.c + u.(x - c), so there the query itself takes its residual's place.
    weight = np.float32(0.0 if products else 1.0)
    gap, product = _gap_and_product(state.point, ivf.centroids[list_id])
    total = round_residual(state.rotated, ivf.thresholds[list_id], weight, scratch.levels)
    fill_tables(scratch.levels, scratch.tables)
    square = max(_ONE if products else gap + now["discarded"], _TINY)
    base = -_TWO * product if products else square
    rounding, share = now["rounding"] + _ROUNDING * abs(base), now["discarded"] / square
    cross = _TWO * np.sqrt(square)
    error = cross * np.sqrt(np.float32(CODE_ERROR**2) + np.float32(DISCARDED_ERROR**2) * share * share)
    terms = (
        _TWO / np.float32(max(total, 1)), base - rounding, base + rounding, max(weight, _TINY), cross,
        np.float32(margin) * error, np.float32(UPPER_MARGIN) * error,
    )  # fmt: skip
    return terms, float(square)


@helper(fastmath=SUM)
def _gap_and_product(point: Array, centroid: Array) -> tuple[np.float32, np.float32]:
    """Their squared distance and their inner product."""
    gap, product = np.float32(0), np.float32(0)
    for at in range(len(centroid)):
        gap += (point[at] - centroid[at]) * (point[at] - centroid[at])
        product += point[at] * centroid[at]
    return gap, product


@helper(forceinline=True)
def lower_cutoff(blocks: int, watched: int, state: QueryState, scratch: Scratch) -> None:
    """Let the scanned upper bounds into the heap of the `watched` least, whose top is the cutoff."""
    best, uppers = state.best, scratch.uppers
    count = mark(uppers, blocks * LANES, best[0] - 1, scratch.spare)
    if count > 2 * watched + _SHORT_HEAP:
        fill_keys(uppers, scratch.keys, blocks * LANES)
        count = smallest(scratch.keys, blocks * LANES, watched, scratch.chosen, scratch.spare)
    else:
        unpack(scratch.spare, count, scratch.chosen)
    for at in range(count):
        key = key_of(uppers[scratch.chosen[at]])
        if watched <= _SHORT_HEAP:
            _insert(best, watched, key)
        elif key < best[0]:
            _replace_top(best, watched, key)
    state.progress[0]["cutoff"] = min(state.progress[0]["cutoff"], best[0])


@helper(forceinline=True)
def _insert(descending: Array, size: int, key: int) -> None:
    """Add a key, and drop the largest. A sorted array is a heap too, and needs no branch that mispredicts."""
    larger = descending[0]
    for at in range(1, size):
        smaller = descending[at]
        descending[at - 1], larger = max(min(larger, key), smaller), smaller
    descending[size - 1] = min(larger, key)


@helper(forceinline=True)
def _replace_top(heap: Array, size: int, key: int) -> None:
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += heap[min(child + 1, size - 1)] > heap[child]
        if heap[child] <= key:
            break
        heap[place], place = heap[child], child
    heap[place] = key


@helper(forceinline=True)
def hold_candidates(pool: Array, blocks: Array, state: QueryState, scratch: Scratch) -> None:
    """Shortlist the scanned entries whose lower bounds are over the floor and within the cutoff."""
    now = state.progress[0]
    count = mark(scratch.lowers, len(blocks) * LANES, now["cutoff"], scratch.spare)
    unpack(scratch.spare, count, scratch.chosen)
    held, floor = np.uint64(now["held"]), now["floor"]
    for at in range(count):
        lane = np.uint64(scratch.chosen[at])
        key = key_of(scratch.lowers[lane])
        state.lowers[held], state.rows[held] = key, row_of(pool, blocks, lane)
        held += np.uint64(key > floor)
    now["held"] = held


@helper(forceinline=True)
def row_of(pool: Array, blocks: Array, lane: np.uint64) -> int:
    """The row of the entry in this lane of the open list, counted through all its blocks."""
    block, word = lane // np.uint64(LANES), ROW * LANES + (np.int64(lane) & (LANES - 1))
    return int(blocks[block, FIRST_ROW] + word_at(pool, blocks[block, PLACE] * BLOCK + word))
