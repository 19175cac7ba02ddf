"""From a query to its shortlist, in three steps that each look harder at fewer entries.

The table's strongest bits choose the lists. Hamming distances between local codes choose the candidates.
Then the query's own values, not their signs alone, are set against the candidates' codes: that estimate has
about half the error, and it chooses the shortlist.
"""

import math
from typing import NamedTuple

import numpy as np

from twindex.numerics import Array, helper
from twindex.numerics.aligned import aligned_empty
from twindex.search.kernels.select import NEVER, smallest
from twindex.search.kernels.vectors import binarise, estimate, prefetch, sum_where_set
from twindex.store.pages import PageView
from twindex.surrogate.lists import CODE_WORDS, FIELDS, LANES, LOCAL_BITS, RADIUS, ROW

WIDENING = 4
"""Candidates for each place in the shortlist."""

_BLOCK = FIELDS * LANES
_BLOCKS_AHEAD = 12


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
    """Working memory for one thread. The lengths of `bits` and `rows` set the probes and the shortlist."""

    bits: Array  # the probed table bits
    code: Array  # the query's local code in one list
    offsets: Array  # and its projections, less that list's thresholds
    values: Array  # int32 for each table bit, then for each scanned entry
    blocks: Array  # for each scanned block: its place in the pool,
    owners: Array  # its table bit,
    firsts: Array  # its segment's first row,
    radii: Array  # and the query's distance from its list's centre
    candidates: Array  # places in `values`
    finer: Array  # their second estimates
    finer_bits: Array  # the same memory, as int32
    chosen: Array
    spare: Array
    word: Array  # one uint32,
    word_as_float: Array  # and the same memory as float32
    rows: Array  # the shortlist
    seen: Array  # a hash set of rows, whose size is a power of two


def scratch_for(bits: int, blocks: int, probes: int, shortlist: int) -> Scratch:
    """For a table of `bits`, and queries that scan up to `blocks` blocks each."""
    length = max(blocks * LANES, bits + LANES)
    finer, word = aligned_empty((length,), np.float32), np.empty(1, np.uint32)
    return Scratch(
        bits=np.empty(probes, np.int64),
        code=np.empty(CODE_WORDS, np.uint32),
        offsets=aligned_empty((LOCAL_BITS,), np.float32),
        values=aligned_empty((length,), np.int32),
        blocks=np.empty(blocks, np.int64),
        owners=np.empty(blocks, np.int64),
        firsts=np.empty(blocks, np.int64),
        radii=np.empty(blocks, np.float32),
        candidates=np.empty(length, np.int32),
        finer=finer,
        finer_bits=finer.view(np.int32),
        chosen=np.empty(length, np.int32),
        spare=aligned_empty((length,), np.int32),
        word=word,
        word_as_float=word.view(np.float32),
        rows=np.empty(shortlist, np.int64),
        seen=np.empty(2 << shortlist.bit_length(), np.int64),
    )


@helper()
def scan(directory: Directory, lists: PageView, probes: Probes, query: int, scratch: Scratch) -> int:
    """Estimate the distance to each entry in the strongest bits' lists. Returns the blocks scanned, or -1."""
    _probe(probes.strengths[query], scratch)
    pool, slots, shift = lists
    starts, blocks = directory.starts, 0
    for place in range(len(scratch.bits)):
        bit = scratch.bits[place]
        for at in range(0, LOCAL_BITS, LANES):
            prefetch(directory.thresholds, bit * LOCAL_BITS + at)
        for at in range(0, directory.centres.shape[1], LANES):
            prefetch(directory.centres, bit * directory.centres.shape[1] + at)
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
        for field in range(FIELDS):
            prefetch(pool, ahead + field * LANES)
        if scratch.owners[block] != bit:
            bit = scratch.owners[block]
            binarise(
                probes.projected, query * LOCAL_BITS, directory.thresholds, bit * LOCAL_BITS, scratch.code
            )
            radius = _radius(probes.points[query], directory.centres[bit], probes.lost[query])
        scratch.radii[block] = radius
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
def refine(directory: Directory, pool: Array, projected: Array, blocks: int, scratch: Scratch) -> int:
    """Choose the candidates among the scanned entries, give each its second estimate, and return how many."""
    wanted = WIDENING * len(scratch.rows)
    count = smallest(scratch.values, blocks * LANES, wanted, scratch.candidates, scratch.spare)
    bit, total, scale = -1, np.float32(0), np.float32(0)
    for at in range(count):
        block, lane = scratch.candidates[at] // LANES, scratch.candidates[at] % LANES
        if scratch.owners[block] != bit:
            bit = scratch.owners[block]
            total, scale = _set_offsets(projected, directory.thresholds[bit], scratch.offsets)
        # With the entry's bits as signs, the offsets sum to cos(angle) times what the query's own signs give.
        fired = sum_where_set(pool, scratch.blocks[block] * _BLOCK + lane, scratch.offsets, 0)
        cosine = (fired + fired - total) * scale
        scratch.word[0] = pool[scratch.blocks[block], RADIUS, lane]
        q, r = scratch.radii[block], scratch.word_as_float[0]
        scratch.finer[at] = q * q + r * (r - (q + q) * cosine)
    for at in range(count, -(-count // LANES) * LANES):
        scratch.finer_bits[at] = NEVER
    return count


@helper(fastmath={"reassoc", "contract"})
def _set_offsets(projected: Array, thresholds: Array, offsets: Array) -> tuple[np.float32, np.float32]:
    """Returns their sum, and 1 over the sum of their sizes."""
    total, size = np.float32(0), np.float32(1e-30)
    for at in range(LOCAL_BITS):
        offsets[at] = offset = projected[at] - thresholds[at]
        total += offset
        size += abs(offset)
    return total, np.float32(1) / size


@helper()
def shortlist(pool: Array, candidates: int, repeats: bool, scratch: Scratch) -> int:
    """Put the best candidates' rows in `scratch.rows`, once each if there are `repeats`. Returns how many."""
    rows, seen, padded = scratch.rows, scratch.seen, -(-candidates // LANES) * LANES
    count = smallest(scratch.finer_bits, padded, len(rows), scratch.chosen, scratch.spare)
    for at in range(count):
        rows[at] = row_at(pool, scratch, scratch.candidates[scratch.chosen[at]])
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
def row_at(pool: Array, scratch: Scratch, place: int) -> int:
    """The row of the scanned entry at a place in `scratch.values`."""
    block = place // LANES
    return int(scratch.firsts[block] + pool[scratch.blocks[block], ROW, place % LANES])


@helper()
def want_lists(directory: Directory, shift: int, bits: Array, wanted: Array) -> None:
    for bit in bits:
        for segment in range(directory.starts.shape[1]):
            for block in range(directory.starts[bit, segment], directory.starts[bit + 1, segment]):
                wanted[block >> shift] = True
