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
"""A query visits its best list first, so that it has a good cutoff when it comes to the others."""

_SCORE_VALUES = 100_000  # at once: they should stay in cache


class IvfArrays(NamedTuple):
    """The IVF model and the positions of its lists. No search changes them."""

    weights: Array  # `QuantizerNetwork.stacked`, laid out by `panels_of`
    rotation: Array  # `IvfModel.rotation`, likewise
    centroids: Array  # (lists, D) float32
    thresholds: Array  # (lists, LOCAL_BITS) float32: the rotated centroids
    starts: Array  # (lists + 1, segments): each list's first block, over all segments' lists end to end
    firsts: Array  # (segments,): the row number of each segment's first item
    filed: int  # how many lists hold each item


class QueryTile(NamedTuple):
    """Queries that are searched together, and how far each has come.

    A visit is one query's scan of one list. An estimate is a squared distance between projected points. It is
    a float32 that is held as an int32 with the same bits, which sorts alike and can be bisected.
    """

    inputs: Array  # (q, depth) float32 `QuantizerNetwork.inputs`; the first D columns are the point
    discarded: Array  # (q,) float32: the squared length that the projection dropped
    rotated: Array  # (q, LOCAL_BITS) float32: the point times the rotation
    probed: Array  # (q, probes) lists to scan: the best, then the others in ascending order
    visit_lists: Array  # (q * probes,) the list of each visit, in the order that `schedule` gives
    visit_queries: Array  # (q * probes,) the query of each visit
    shortlist: int  # how many entries each query re-ranks
    estimates: Array  # (q, room) the refined estimates of the best entries so far, in no order
    rows: Array  # (q, room) the rows of those entries
    held: Array  # (q,) how many of the `room` places are in use
    cutoffs: Array  # (q,) the worst estimate on the shortlist when it was last trimmed
    scanned: Array  # (q,) entries scanned so far


class Scratch(NamedTuple):
    """One thread's working memory. The open list is the one that `open_list` was last called for."""

    scores: Array  # (a few queries, lists) float32 scores of the network
    score_bits: Array  # the same memory as int32
    tally: Array  # (ROUNDS * lists,) for the counting sort of the visits
    blocks: Array  # where each block of the open list lies in the pool of pages
    firsts: Array  # the first row of each such block's segment
    code: Array  # (CODE_WORDS,) the query's local code in the open list
    residual: Array  # (LOCAL_BITS,) the rotated query less that list's rotated centroid
    values: Array  # int32 to select from: a key for each list, or an estimate for each entry of one
    refined: Array  # float32 refined estimates of the candidates
    refined_bits: Array  # the same memory as int32
    rows: Array  # the candidates' rows
    radii: Array  # the candidates' distances from the centroid
    chosen: Array  # the indices that `smallest` and `unpack` give
    spare: Array  # their own scratch
    seen: Array  # a hash set of rows, whose size is a power of two


def room_for(shortlist: int) -> int:
    """Entries that a query may hold before the worst are dropped. The slack makes trimming rare."""
    return whole_blocks(shortlist + shortlist // 2)


def tile_for(inputs: Array, discarded: Array, probes: int, shortlist: int) -> QueryTile:
    """The starting state for (q, depth) network inputs and their (q,) discarded squared lengths."""
    count, room = len(inputs), room_for(shortlist)
    inputs = whole_rows(inputs)
    return QueryTile(
        inputs=inputs,
        discarded=discarded,
        rotated=aligned_empty((len(inputs), LOCAL_BITS), np.float32),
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
    """Working memory for lists of up to `longest` blocks."""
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
        residual=aligned_empty((LOCAL_BITS,), np.float32),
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
    """`count`, rounded up to a multiple of LANES."""
    return -(-count // LANES) * LANES
