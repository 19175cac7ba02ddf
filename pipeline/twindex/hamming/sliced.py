"""Bit-sliced search: the way for a batch of queries.

Each block of 512 codes is turned into bit planes once, for the whole batch. With s the count of a code's set
bits among those that the query has set, and t among those it has not,

    distance = |query| + |code| - 2 s = |query| - |code| + 2 t,

so a query adds up only the planes of its ones or of its zeros, whichever are fewer: half the bits at most,
by plain logic, with no popcount instruction. Only codes that come under a query's bound are measured singly.
"""

from typing import NamedTuple

import numpy as np

from twindex.hamming.matches import DISTANCE_AND_ROW, QUERY_SHIFT, ROW_BITS, replace_worst
from twindex.hamming.planes import GROUP, LANES, exceeds, exchange, store_complement
from twindex.numerics import Array, Codes, kernel
from twindex.numerics.bits import lowest_bit, popcount

BLOCK = 64 * LANES
"""Codes that are turned into planes together."""

_MOST_LEVELS = 13  # binary digits of the greatest distance


class SlicedQueries(NamedTuple):
    """A batch of queries as the bit planes that each adds up, and one thread's working memory."""

    words: Array  # (q, w) uint64
    ones: Array  # (q,) set bits
    inverted: Array  # (q,) -1 where the query picks the planes of its zeros, else 0
    groups: Array  # (q,) groups of planes to add up
    picks: Array  # (q, most picks) uint16 offsets of those planes, filled up with the zero plane
    every: Array  # (64 w,) uint16 offsets of all planes
    planes: Array  # the block's 64 w planes, the zero plane, the plane of results, the complement of |code|
    bounds: Array  # (q,) only distances under this are wanted
    found: Array  # room for the matches of at least one block


def prepare(queries: Codes, words: Array, bound: int) -> SlicedQueries:
    """Prepare (q, bytes) uint8 queries, which are also given as (q, w) uint64 words.

    Only distances under `bound` will match. It is at most the number of bits plus 1.
    """
    bits = np.unpackbits(queries, axis=1, bitorder="little").view(bool)
    ones = bits.sum(axis=1, dtype=np.int64)
    inverted = 2 * ones > bits.shape[1]
    counts = np.where(inverted, bits.shape[1] - ones, ones)
    groups = -(-counts // GROUP)
    zero_plane = 64 * words.shape[1]
    picks = np.full((len(queries), GROUP * groups.max()), zero_plane * LANES, np.uint16)
    picks[np.arange(picks.shape[1]) < counts[:, None]] = np.nonzero(bits ^ inverted[:, None])[1] * LANES
    room = np.zeros((zero_plane + 3 + _MOST_LEVELS) * LANES, np.uint64)
    return SlicedQueries(
        words,
        ones,
        -inverted.astype(np.int64),
        groups,
        picks,
        np.arange(zero_plane, dtype=np.uint16) * LANES,
        room[-room.ctypes.data % 64 // 8 :],  # a plane that straddles cache lines takes two loads
        np.full(len(queries), bound, np.int64),
        np.empty(len(queries) * BLOCK, np.int64),
    )


@kernel()
def _transpose(words: Array, width: int, planes: Array) -> None:
    """Row r of the block becomes bit r // LANES of lane r % LANES. Missing rows keep stale bits."""
    rows = len(words) // width
    for column in range(width):
        first = column * BLOCK
        for row in range(rows):
            planes[np.uint64(first + row)] = words[np.uint64(row * width + column)]
        shift, mask = 32, 0xFFFFFFFF
        while shift:
            for pair in range(32):
                low = first + (pair + (pair & -shift)) * LANES
                exchange(planes, low, low + shift * LANES, shift, mask)
            shift >>= 1
            mask ^= mask << shift


@kernel()
def _match_block(words: Array, first_row: int, batch: SlicedQueries) -> int:
    """Write to `batch.found` each pair of a query and a code under its bound, and return their count."""
    queries, ones, inverted, groups, picks, every, planes, bounds, found = batch
    width = queries.shape[1]
    rows = len(words) // width
    result = len(every) * LANES + LANES
    base = result + LANES
    _transpose(words, width, planes)
    store_complement(planes, every, len(every) // GROUP, base, _MOST_LEVELS)
    levels = 7 if width == 1 else 9 if width < 8 else 11 if width < 32 else _MOST_LEVELS
    count = 0
    for query in range(len(queries)):
        # The total is 2^levels - 1 + (|query| - distance), or minus that for an inverted query.
        invert, start, length = inverted[query], query * picks.shape[1], groups[query]
        limit = (1 << levels) - 1 + ((ones[query] - bounds[query]) ^ invert)
        if levels == 7:
            some = exceeds(planes, picks, start, length, base, limit, invert, result, 7)
        elif levels == 9:
            some = exceeds(planes, picks, start, length, base, limit, invert, result, 9)
        elif levels == 11:
            some = exceeds(planes, picks, start, length, base, limit, invert, result, 11)
        else:
            some = exceeds(planes, picks, start, length, base, limit, invert, result, _MOST_LEVELS)
        if not some:
            continue
        for lane in range(LANES):
            under = planes[result + lane]
            while under:
                row = lowest_bit(under) * LANES + lane
                under &= under - np.uint64(1)
                if row < rows:
                    distance = 0
                    for word in range(width):
                        distance += popcount(words[np.uint64(row * width + word)] ^ queries[query, word])
                    found[count] = query << QUERY_SHIFT | distance << ROW_BITS | first_row + row
                    count += 1
    return count


@kernel()
def keep_nearest(words: Array, first_row: int, batch: SlicedQueries, heaps: Array) -> None:
    """Offer m codes, as (m * w,) words, to the batch's (q, k) heaps. Rows must come in order."""
    width, bounds, found = batch.words.shape[1], batch.bounds, batch.found
    for start in range(0, len(words) // width, BLOCK):
        for place in range(
            _match_block(words[start * width : (start + BLOCK) * width], first_row + start, batch)
        ):
            query, match = found[place] >> QUERY_SHIFT, found[place] & DISTANCE_AND_ROW
            if match < heaps[query, 0]:
                replace_worst(heaps, query, match)
                # Later blocks have higher rows, which lose a tie: identical codes cost nothing more.
                bounds[query] = heaps[query, 0] >> ROW_BITS


def under_bounds(words: Array, first_row: int, batch: SlicedQueries) -> list[Array]:
    """The packed matches of all m codes, given as (m * w,) words, that are under a bound. In no order."""
    width = batch.words.shape[1]
    matches = []
    for start in range(0, len(words) // width, BLOCK):
        if count := _match_block(words[start * width : (start + BLOCK) * width], first_row + start, batch):
            matches.append(batch.found[:count].copy())
    return matches
