"""The arrays that the default search works on. Kernels allocate nothing."""

from typing import NamedTuple

import numpy as np

from twindex.numerics import Array
from twindex.numerics.aligned import aligned_empty
from twindex.search.kernels.product import ROWS, whole_rows
from twindex.search.kernels.select import NEVER
from twindex.surrogate.lists import CODE_WORDS, LANES, LOCAL_BITS

WIDENING = 2
"""The most candidates that one list gives, for each place in the shortlist."""

ROUNDS = 2
"""A query visits its strongest list first, so that it has a good cutoff when it comes to the others."""

_SCORE_VALUES = 100_000  # at once: they should stay in cache


class IvfArrays(NamedTuple):
    weights: Array  # of the network, as panels
    rotation: Array  # of the local codes, as panels
    centroids: Array  # (bits, D) float32
    thresholds: Array  # (bits, LOCAL_BITS) float32
    starts: Array  # (bits + 1, segments): each list's first block, over all segments' lists end to end
    firsts: Array  # (segments,): the row number of each segment's first item
    filed: int


class QueryTile(NamedTuple):
    """Queries that are searched together, and how far each has come."""

    inputs: Array  # (q, depth) float32 for the network, starting with the D of the point
    discarded: Array  # (q,) float32: squared length outside those D directions
    projected: Array  # (q, LOCAL_BITS) float32
    probed: Array  # (q, probes) table bits: the strongest, then the others in ascending order
    visit_lists: Array  # (q * probes,) all visits by round and table bit,
    visit_queries: Array  # and whose each is
    shortlist: int
    estimates: Array  # (q, room) of the best entries so far: float32, viewed as int32
    rows: Array  # (q, room) theirs
    held: Array  # (q,) how many there are
    cutoffs: Array  # (q,) an estimate that enough of them reach. A new entry must beat it
    scanned: Array  # (q,) entries


class Scratch(NamedTuple):
    scores: Array  # float32, for a few queries,
    score_bits: Array  # and the same memory as int32
    tally: Array  # for each round and table bit
    blocks: Array  # for each block of the open list: its place in the pool,
    firsts: Array  # and its segment's first row
    code: Array  # the query's local code in that list,
    offsets: Array  # and its projections, less the list's thresholds
    values: Array  # int32 for each table bit, or each entry of the list
    refined: Array  # second estimates,
    refined_bits: Array  # the same memory as int32,
    rows: Array  # and their rows
    radii: Array  # of the candidates
    chosen: Array
    spare: Array
    seen: Array  # a hash set of rows, whose size is a power of two


def room_for(shortlist: int) -> int:
    """Entries that a query may hold before the worst are dropped."""
    return whole_blocks(shortlist + shortlist // 2)


def tile_for(inputs: Array, discarded: Array, probes: int, shortlist: int) -> QueryTile:
    count, room = len(inputs), room_for(shortlist)
    inputs = whole_rows(inputs)
    return QueryTile(
        inputs=inputs,
        discarded=discarded,
        projected=aligned_empty((len(inputs), LOCAL_BITS), np.float32),
        probed=np.empty((count, probes), np.int32),
        visit_lists=np.empty(count * probes, np.int32),
        visit_queries=np.empty(count * probes, np.int32),
        shortlist=shortlist,
        estimates=aligned_empty((count, room), np.int32),
        rows=np.empty((count, room), np.int64),
        held=np.zeros(count, np.int64),
        cutoffs=np.full(count, NEVER, np.int32),
        scanned=np.zeros(count, np.int64),
    )


def scratch_for(ivf: IvfArrays, longest: int, shortlist: int) -> Scratch:
    """For lists of up to `longest` blocks."""
    width = len(ivf.weights) * LANES
    scores = aligned_empty((ROWS * max(4, _SCORE_VALUES // width // ROWS), width + LANES), np.float32)
    length = max(width, longest * LANES + room_for(shortlist)) + LANES
    refined = aligned_empty((length,), np.float32)
    return Scratch(
        scores=scores,
        score_bits=scores.view(np.int32),
        tally=np.empty(ROUNDS * len(ivf.centroids), np.int32),
        blocks=np.empty(longest, np.int64),
        firsts=np.empty(longest, np.int64),
        code=np.empty(CODE_WORDS, np.uint32),
        offsets=aligned_empty((LOCAL_BITS,), np.float32),
        values=aligned_empty((length,), np.int32),
        refined=refined,
        refined_bits=refined.view(np.int32),
        rows=np.empty(length, np.int64),
        radii=np.empty(length, np.float32),
        chosen=np.empty(length, np.int32),
        spare=aligned_empty((length,), np.int32),
        seen=np.empty(2 << shortlist.bit_length(), np.int64),
    )


def whole_blocks(count: int) -> int:
    return -(-count // LANES) * LANES
