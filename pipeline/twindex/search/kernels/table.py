"""The default search, fused: probe the table, scan the lists, and re-rank, one query after another.

Lists and vectors are paged. A query that meets a page not in memory is left pending, with the pages that it
needs marked, and the caller runs it again once they are loaded.
"""

import math
from typing import NamedTuple

import numpy as np

from twindex.numerics import Array, helper, kernel
from twindex.numerics.aligned import aligned_empty
from twindex.search.kernels.nearest import NO_ROW, distance, drain, offer
from twindex.search.kernels.select import NEVER, smallest
from twindex.search.kernels.vectors import binarise, estimate, prefetch
from twindex.store.pages import PageView
from twindex.surrogate.lists import CODE_WORDS, FIELDS, LANES, LOCAL_BITS, ROW

UNSCANNED = np.iinfo(np.int32).max
"""The rank of an item that is in none of the probed lists."""

_BLOCK = FIELDS * LANES
_BLOCKS_AHEAD = 4
_BYTES_AHEAD = 4096


class Directory(NamedTuple):
    centres: Array  # (bits, D) float32
    thresholds: Array  # (bits, LOCAL_BITS) float32
    starts: Array  # (bits + 1, segments): each list's first block, over all segments' lists end to end
    firsts: Array  # (segments,): the row number of each segment's first item
    filed: int


class Probes(NamedTuple):
    """A tile of queries, as the table sees them."""

    strengths: Array  # (q, bits) float32, viewed as int32
    points: Array  # (q, D) float32
    lost: Array  # (q,) float32: squared length outside those D directions
    projected: Array  # (q, LOCAL_BITS) float32


class Scratch(NamedTuple):
    bits: Array  # the probed table bits
    code: Array
    values: Array  # int32 for each table bit, then for each scanned entry
    chosen: Array
    spare: Array
    blocks: Array  # for each scanned block, its place in the pool
    owners: Array  # and its table bit
    firsts: Array  # and its segment's first row
    rows: Array  # the shortlist
    seen: Array  # a hash set of rows, whose size is a power of two


def scratch_for(bits: int, blocks: int, probes: int, shortlist: int) -> Scratch:
    """Working memory for one thread, whose queries scan up to `blocks` blocks each."""
    length = max(blocks * LANES, bits + LANES)
    return Scratch(
        bits=np.empty(probes, np.int64),
        code=np.empty(CODE_WORDS, np.uint32),
        values=aligned_empty((length,), np.int32),
        chosen=np.empty(length, np.int32),
        spare=aligned_empty((length,), np.int32),
        blocks=np.empty(blocks, np.int64),
        owners=np.empty(blocks, np.int64),
        firsts=np.empty(blocks, np.int64),
        rows=np.empty(shortlist, np.int64),
        seen=np.empty(2 << shortlist.bit_length(), np.int64),
    )


@kernel(_nrt=False, no_cfunc_wrapper=True)
def search(
    directory: Directory,
    lists: PageView,
    vectors: PageView,
    probes: Probes,
    queries: Array,
    cosine: bool,
    scratch: Scratch,
    pending: Array,
    wanted_lists: Array,
    wanted_vectors: Array,
    distances: Array,
    rows: Array,
    scanned: Array,
) -> None:
    """Fill (q, k) `distances` and `rows` for the `pending` queries. `scratch` sets probes and shortlist."""
    for query in range(len(queries)):
        if not pending[query]:
            continue
        blocks = _scan(directory, lists, probes, query, scratch)
        if blocks >= 0:
            count = _shortlist(lists, blocks, directory.filed > 1, scratch)
            if _locate(vectors, scratch, count):
                _rerank(vectors.pool, queries[query], cosine, scratch, count, distances[query], rows[query])
                scanned[query] = blocks * LANES
                pending[query] = False
                continue
            for at in range(count):
                wanted_vectors[scratch.rows[at] >> vectors.shift] = True
        _want_lists(directory, lists.shift, scratch.bits, wanted_lists)


@kernel(_nrt=False, no_cfunc_wrapper=True)
def rank(
    directory: Directory,
    lists: PageView,
    probes: Probes,
    own_rows: Array,
    neighbours: Array,
    scratch: Scratch,
    marks: Array,
    pending: Array,
    wanted_lists: Array,
    ranks: Array,
    scanned: Array,
) -> None:
    """Where each of the (q, k) `neighbours` stands among its query's estimates: a shortlist longer than
    that rank holds it. A query's own row does not count. `marks` is a zero for every row.
    """
    values = scratch.values
    for query in range(len(own_rows)):
        if not pending[query]:
            continue
        blocks = _scan(directory, lists, probes, query, scratch)
        if blocks < 0:
            _want_lists(directory, lists.shift, scratch.bits, wanted_lists)
            continue
        for at in range(neighbours.shape[1]):
            marks[neighbours[query, at]] = at + 1
            ranks[query, at] = UNSCANNED
        found = live = 0
        for place in range(blocks * LANES):
            row = _row(lists, scratch, place)
            if row == own_rows[query]:
                values[place] = NEVER
            if values[place] < NEVER:
                live += 1
                if marks[row]:
                    scratch.chosen[found] = place
                    found += 1
        for at in range(found):
            place = scratch.chosen[at]
            which = marks[_row(lists, scratch, place)] - 1
            ahead = _under(values[:place], values[place] + 1) + _under(
                values[place : blocks * LANES], values[place]
            )
            ranks[query, which] = min(ranks[query, which], ahead)
        for at in range(neighbours.shape[1]):
            marks[neighbours[query, at]] = 0
        scanned[query] = live
        pending[query] = False


@helper()
def _scan(directory: Directory, lists: PageView, probes: Probes, query: int, scratch: Scratch) -> int:
    """Estimate the distance to each entry in the strongest bits' lists. Returns the blocks scanned, or -1."""
    _probe(probes.strengths[query], scratch)
    pool, slots, shift = lists
    starts, blocks = directory.starts, 0
    for place in range(len(scratch.bits)):
        bit = scratch.bits[place]
        for segment in range(starts.shape[1]):
            for block in range(starts[bit, segment], starts[bit + 1, segment]):
                slot = slots[block >> shift]
                if slot < 0:
                    return -1
                scratch.blocks[blocks] = slot + (block & ((1 << shift) - 1))
                scratch.owners[blocks] = bit
                scratch.firsts[blocks] = directory.firsts[segment]
                blocks += 1

    bit, radius = -1, np.float32(0)
    for block in range(blocks):
        ahead = scratch.blocks[min(block + _BLOCKS_AHEAD, blocks - 1)] * _BLOCK
        for field in range(ROW):
            prefetch(pool, ahead + field * LANES)
        if scratch.owners[block] != bit:
            bit = scratch.owners[block]
            binarise(
                probes.projected, query * LOCAL_BITS, directory.thresholds, bit * LOCAL_BITS, scratch.code
            )
            radius = _radius(probes.points[query], directory.centres[bit], probes.lost[query])
        estimate(pool, scratch.blocks[block] * _BLOCK, scratch.values, block * LANES, scratch.code, radius)
    return blocks


@helper()
def _probe(strengths: Array, scratch: Scratch) -> None:
    values, length = scratch.values, -(-len(strengths) // LANES) * LANES
    for bit in range(len(strengths)):
        # The bits of a float32, turned so that the larger float is the smaller int32.
        word = strengths[bit]
        values[bit] = min(word & 0x7FFFFFFF if word < 0 else ~word, NEVER - 1)
    for bit in range(len(strengths), length):
        values[bit] = NEVER
    for place in range(smallest(values, length, len(scratch.bits), scratch.chosen, scratch.spare)):
        scratch.bits[place] = scratch.chosen[place]


@helper(fastmath={"reassoc", "contract"})
def _radius(point: Array, centre: Array, lost: np.float32) -> np.float32:
    total = lost
    for at in range(len(point)):
        gap = point[at] - centre[at]
        total += gap * gap
    return np.float32(math.sqrt(total))


@helper()
def _shortlist(lists: PageView, blocks: int, repeats: bool, scratch: Scratch) -> int:
    """Put the rows with the least estimates in `scratch.rows`, each once, and return how many."""
    count = smallest(scratch.values, blocks * LANES, len(scratch.rows), scratch.chosen, scratch.spare)
    rows, seen = scratch.rows, scratch.seen
    for at in range(count):
        rows[at] = _row(lists, scratch, scratch.chosen[at])
    if not repeats:
        return count
    for slot in range(len(seen)):
        seen[slot] = -1
    kept = 0
    for at in range(count):
        slot = (rows[at] * 0x9E3779B1 >> 16) & (len(seen) - 1)
        while seen[slot] >= 0 and seen[slot] != rows[at]:
            slot = (slot + 1) & (len(seen) - 1)
        if seen[slot] < 0:
            seen[slot] = rows[kept] = rows[at]
            kept += 1
    return kept


@helper()
def _row(lists: PageView, scratch: Scratch, place: int) -> int:
    block = place // LANES
    return int(scratch.firsts[block] + lists.pool[scratch.blocks[block], ROW, place % LANES])


@helper()
def _locate(vectors: PageView, scratch: Scratch, count: int) -> bool:
    """Put the shortlist's places in the pool into `scratch.seen`, if all of them are in memory."""
    for at in range(count):
        row = scratch.rows[at]
        slot = vectors.slots[row >> vectors.shift]
        if slot < 0:
            return False
        scratch.seen[at] = slot + (row & ((1 << vectors.shift) - 1))
    return True


@helper()
def _rerank(
    pool: Array, query: Array, cosine: bool, scratch: Scratch, count: int, distances: Array, rows: Array
) -> None:
    for at in range(len(rows)):
        distances[at], rows[at] = math.inf, NO_ROW
    places, width, line = scratch.seen, pool.shape[1], 64 // pool.itemsize
    ahead = max(1, _BYTES_AHEAD // (width * pool.itemsize))
    for at in range(-ahead, count):
        if at + ahead < count:
            for offset in range(0, min(width, _BYTES_AHEAD // pool.itemsize), line):
                prefetch(pool, places[at + ahead] * width + offset)
        if at >= 0:
            offer(distances, rows, distance(pool, places[at], query, cosine), scratch.rows[at])
    drain(distances, rows)


@helper()
def _want_lists(directory: Directory, shift: int, bits: Array, wanted: Array) -> None:
    for bit in bits:
        for segment in range(directory.starts.shape[1]):
            for block in range(directory.starts[bit, segment], directory.starts[bit + 1, segment]):
                wanted[block >> shift] = True


@helper()
def _under(values: Array, limit: int) -> int:
    total, bound = np.int32(0), np.int32(limit)
    for at in range(len(values)):
        total = np.int32(total + (values[at] < bound))
    return int(total)
