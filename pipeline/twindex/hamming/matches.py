"""A match packs a query, a distance and a row into one int64, so that a plain sort orders by all three.

The row is the lowest ROW_BITS bits, the distance comes next, and the query starts at bit QUERY_SHIFT.
"""

import numpy as np

from twindex.numerics import Array, kernel

ROW_BITS = 40
QUERY_SHIFT = 53
MOST_QUERIES = 1 << (63 - QUERY_SHIFT)
DISTANCE_AND_ROW = (1 << QUERY_SHIFT) - 1


def empty_heaps(queries: int, k: int, bits: int) -> Array:
    """(queries, k) max-heaps of matches, filled with a distance that no code of `bits` bits can reach."""
    return np.full((queries, k), (bits + 1) << ROW_BITS, np.int64)


def unpack(matches: Array) -> tuple[Array, Array]:
    """The int32 distances and int64 rows of packed matches of any shape."""
    return ((matches & DISTANCE_AND_ROW) >> ROW_BITS).astype(np.int32), matches & ((1 << ROW_BITS) - 1)


@kernel()
def replace_worst(heaps: Array, query: int, match: int | np.int64) -> None:
    """Put `match` in the place of the greatest entry of the query's heap."""
    size, place = heaps.shape[1], 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        child += heaps[query, min(child + 1, size - 1)] > heaps[query, child]
        if heaps[query, child] <= match:
            break
        heaps[query, place] = heaps[query, child]
        place = child
    heaps[query, place] = match
