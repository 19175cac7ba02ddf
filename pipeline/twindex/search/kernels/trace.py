"""Calibration runs the real search, but reads no vector. It notes what it takes to find each neighbour."""

import numpy as np

from twindex.numerics import Array, helper
from twindex.search.kernels.nearest import INNER_PRODUCT, limit_key
from twindex.search.kernels.scan import UPPER_MARGIN, row_of
from twindex.search.kernels.select import mark, unpack
from twindex.search.kernels.simd import NEVER, key_of, value_of
from twindex.search.kernels.state import QueryState, Scratch, Trace
from twindex.surrogate.lists import LANES

_COPY_MARGIN = 2.0  # standard errors. A copy that went unnoticed would end the search early


@helper(forceinline=True)
def trace_list(
    trace: Trace, pool: Array, blocks: Array, metric: int, margin: float, state: QueryState, scratch: Scratch
) -> int:
    """Note the true neighbours among the entries just bounded, and blank the query's relatives and copies.

    A neighbour needs more clearance than the query had shown before this list, and a margin that takes its
    estimate down to the k-th true distance. Returns the least upper bound of the entries that still count.
    """
    now, lowers, uppers = state.progress[0], scratch.lowers, scratch.uppers
    query, shift, unit = now["query"], now["shift"], now["unit"]
    floor = (
        -np.inf
        if metric == INNER_PRODUCT
        else value_of(limit_key(trace.limits[query, 0], metric, shift, unit))
    )
    kth, watched = limit_key(trace.limits[query, 1], metric, shift, unit), trace.rows[query]
    count = mark(lowers, len(blocks) * LANES, max(kth, now["cutoff"]), scratch.spare)
    unpack(scratch.spare, count, scratch.chosen)
    for lane in scratch.chosen[:count]:
        row, lower = row_of(pool, blocks, np.uint64(lane)), lowers[lane]
        error = max((uppers[lane] - lower) / (margin + UPPER_MARGIN), 1e-30)
        at = _search(watched, row)
        if watched[at] == row and not trace.relatives[query, at]:
            needs, needed = trace.needs[query, at], margin + (lower - value_of(kth)) / error
            needs[0], needs[1] = min(needs[0], now["clearance"]), min(needs[1], needed)
        elif watched[at] == row or lower + (margin - _COPY_MARGIN) * error <= floor:
            lowers[lane] = uppers[lane] = np.inf
    least = np.int32(NEVER)
    for lane in range(len(blocks) * LANES):
        least = min(least, key_of(uppers[lane]))
    return int(least)


@helper()
def _search(ascending: Array, row: int) -> int:
    """The index of `row`, if it is there, and otherwise of some other value."""
    low, high = 0, len(ascending) - 1
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if ascending[middle] < row else (low, middle)
    return low
