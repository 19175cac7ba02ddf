"""Distances by XOR and popcount, one code after another: the way for a few queries."""

import numpy as np

from twindex.hamming.matches import ROW_BITS, replace_worst
from twindex.hamming.simd import four_distances
from twindex.numerics import Array, kernel
from twindex.numerics.bits import popcount

_RUN = 1024  # codes that stay in cache while every query passes over them


@kernel()
def _distance(words: Array, row: int, query: Array, width: int) -> int:
    total = 0
    for word in range(width):
        total += popcount(words[np.uint64(row * width + word)] ^ query[word])
    return total


@kernel(inline="always")
def _measure(words: Array, query: Array, out: Array, width: int) -> None:
    for row in range(len(out)):
        out[row] = _distance(words, row, query, width)


@kernel()
def measure(words: Array, query: Array, out: Array) -> None:
    """Fill (m,) `out` with the distances from a (w,) query to m codes, given as (m * w,) words."""
    # With a constant width, LLVM unrolls the words and vectorises across codes.
    width = len(query)
    if width == 1:
        _measure(words, query, out, 1)
    elif width == 2:
        _measure(words, query, out, 2)
    elif width == 3:
        _measure(words, query, out, 3)
    elif width == 4:
        _measure(words, query, out, 4)
    else:
        whole = len(out) // 4 * 4
        for row in range(0, whole, 4):
            four = four_distances(words, row * width, query, width)
            for place in range(4):
                out[np.uint64(row + place)] = four >> 16 * place
        for row in range(whole, len(out)):
            out[row] = _distance(words, row, query, width)


@kernel()
def tabulate(words: Array, first_row: int, queries: Array, table: Array) -> None:
    """Write the distances from (q, w) queries to m codes, as (m * w,) words, into m columns of `table`."""
    width = queries.shape[1]
    rows = len(words) // width
    for start in range(0, rows, _RUN):
        stop = min(start + _RUN, rows)
        for query in range(len(queries)):
            measure(
                words[start * width :], queries[query], table[query][first_row + start : first_row + stop]
            )


@kernel()
def keep_nearest(words: Array, first_row: int, queries: Array, heaps: Array) -> None:
    """Offer m codes, as (m * w,) words, to the (q, k) heaps of (q, w) queries. Rows must come in order."""
    width = queries.shape[1]
    rows = len(words) // width
    room = np.empty(_RUN, np.uint16)
    for start in range(0, rows, _RUN):
        found = room[: min(_RUN, rows - start)]
        for query in range(len(queries)):
            measure(words[start * width :], queries[query], found)
            bound = np.uint16(heaps[query, 0] >> ROW_BITS)
            closer = False
            for row in range(len(found)):
                closer |= found[row] < bound
            if closer:
                for row in range(len(found)):
                    if found[row] < bound:
                        replace_worst(
                            heaps, query, np.int64(found[row]) << ROW_BITS | first_row + start + row
                        )
                        bound = np.uint16(heaps[query, 0] >> ROW_BITS)
