"""The arrays that the default search works on. Kernels allocate nothing.

Bounds are on scaled distances (see `nearest.Space`), and are held as keys (see `simd`).
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from twindex.numerics import Array, helper
from twindex.numerics.aligned import aligned_empty
from twindex.search.kernels.codes import BLOCK_FIELDS, TABLE_BYTES
from twindex.search.kernels.nearest import Space
from twindex.search.kernels.product import Layer, Rounded, rounded_for
from twindex.surrogate.lists import LANES, LOCAL_BITS

GROUP = 24
"""Queries that are multiplied by the model's weights together."""

LONGEST_WAVE = 256
"""The most lists in a round, and the most that are put in order, or candidates re-ranked, at once."""

PIECE = 64
"""The most blocks of a list that are scanned at once."""

SCANNED = -1
"""The `next_list` of a query that has scanned all the lists of its round."""

# What a query is doing. A stalled one waits for vectors if it is re-ranking, and otherwise for lists.
IDLE, PROBING, RESCANNING, FINISHING = range(4)


class IvfArrays(NamedTuple):
    """The IVF model and the positions of its lists. No search changes them."""

    space: Space
    axes: Layer  # from scaled vectors to points; it has no columns if they are the same
    hidden: Layer  # the quantizer's hidden layer, which usually has no columns
    scorer: Layer  # from a point and those outputs to a value for each list: the lowest is probed first
    rotation: Layer
    centroids: Array  # (lists, D) float32
    thresholds: Array  # (lists, LOCAL_BITS) float32: the rotated centroids
    starts: Array  # (lists + 1, segments): each list's first block, over all segments' lists end to end
    firsts: Array  # (segments,): the row number of each segment's first item
    filed: int  # how many lists hold each item


class StoppingRule(NamedTuple):
    """When a query has probed and re-ranked enough. `probe` and `scan` explain the terms."""

    watched: int  # the rank of the entry that later lists must clear: k, but no less than a few
    clearance: float  # by how much they must clear it
    margin: float  # standard errors between an estimate and its lower bound
    probes: int  # lists that are probed in any case
    sample_entries: int  # the fewest entries of which the best is taken as evidence
    usual_probes: int = 0  # about how many lists a query takes. It changes no result


class RowMask(NamedTuple):
    """The rows that may be results, and what scans have learnt of them. All are empty without a filter."""

    rows: Array  # (rows,) bool
    lanes: Array  # (blocks,) int32: 0 until the block is first scanned, then KNOWN and a bit for each lane
    barren: Array  # (lists,) bool: the list is known to hold no such row


class Trace(NamedTuple):
    """Calibration's view of a search for q queries: see `trace`. All are empty in a real search."""

    rows: Array  # (q, m) the rows to watch for, ascending
    relatives: Array  # (q, m) bool: that row is ignored, and is no neighbour
    limits: Array  # (q, 2) in the metric: how near a copy of the query lies, and its k-th neighbour
    needs: Array  # (q, m, 2) float32 results: the least clearance and margin that would find the row


PROGRESS = np.dtype(
    [
        ("query", "i4"),  # its number in the call
        ("stage", "i4"),
        ("stalled", "i4"),  # whether it waits for a page
        ("reranking", "i4"),  # whether the held candidates must be measured before that stage goes on
        ("next_list", "i4"),  # the round's lists with a lower number are scanned
        ("block", "i4"),  # and so many blocks of that one
        ("held", "i4"),  # candidates
        ("floor", "i4"),  # in a rescan, lower bounds up to this have been dealt with
        ("cutoff", "i4"),  # an entry is a candidate if its lower bound is at most this
        ("limit", "i4"),  # the k-th exact distance so far
        ("length", "f4"),  # the squared distance from the collection's centre
        ("discarded", "f4"),  # the squared length that the projection dropped
        ("rounding", "f4"),  # the most by which that may be off
        ("ordered", "i4"),  # lists in `order`
        ("probed", "i4"),  # of those, how many were scanned before this round
        ("rescanned", "i4"),
        ("end", "i4"),  # in `order`, of this round
        ("wave", "i4"),  # how many candidates are measured next
        ("samples", "i4"),  # values in `minima`
        ("pending_entries", "i4"),  # scanned since the last sample
        ("pending_least", "i4"),  # the least upper bound since then
        ("clearance", "f4"),  # the most that the evidence has shown so far
        ("nearest", "f8"),  # the squared distance from the centroid of the first list scanned
        ("scanned", "i8"),  # entries in all
        ("measured", "i8"),  # candidates in all
        ("shift", "f8"),  # with `unit`, for `limit_key`
        ("unit", "f8"),
    ],
    align=True,
)

# Of a list: its entries, their least upper bound, and the query's squared distance from its centroid.
FINDING = np.dtype([("entries", "i4"), ("least", "i4"), ("square", "f4")], align=True)


class QueryState(NamedTuple):
    """One query under way. `states_for` gives each array a leading axis, with a slot for each query."""

    progress: Array  # (1,) PROGRESS
    point: Array  # (D,) float32: the scaled query, after the projection
    rotated: Array  # (LOCAL_BITS,) float32
    scores: Array  # (lists,) keys: NEVER once the list is in `order`
    order: Array  # (lists,) int32: the lists, best first
    findings: Array  # (LONGEST_WAVE,) FINDING: for each list of this round
    minima: Array  # (lists,) float32: the least upper bound in each sample of entries
    best: Array  # (watched,) a heap of the least upper bounds, with the largest on top
    lowers: Array  # (room,) the lower bounds of the candidates: the shortlist, in no order
    rows: Array  # (room,) their rows


class Scratch(NamedTuple):
    """One thread's working memory, none of which outlasts a step."""

    scaled: Array  # (GROUP, d) float32; then those queries' products with the layers
    inputs: Array  # (GROUP, D + H) the point, then the hidden layer's outputs
    hidden: Array  # (GROUP, H)
    scores: Array  # (GROUP, lists)
    rotated: Array  # (GROUP, LOCAL_BITS)
    exact: Array  # (GROUP, d + 2) float64: each query for exact distances, then its shift and unit
    rounded: Rounded
    query: Array  # (d,) float64: the query that is being re-ranked
    query_scaled: Array  # (d,) float32
    vector: Array  # (d,) float64: the candidate that is being measured
    scanning: Array  # (slots,) those that have lists to scan in this round
    finishing: Array  # (slots,) those that have probed enough
    unsorted: Array  # (visits, 2) uint32: a list to scan, and slot * LONGEST_WAVE + its place in the round
    visits: Array  # (visits + 1,) uint32: the second of those, sorted by list
    queue: Array  # (lists,) the lists that have visits, ascending
    tally: Array  # (lists,) for counting their visits; all 0 between rounds
    wanted: Array  # uint64, with a bit for each of them; likewise
    blocks: Array  # (2, longest, BLOCK_FIELDS) int64: of the list in hand and of the next, by turns
    levels: Array  # (LOCAL_BITS,) int8
    tables: Array  # (TABLE_BYTES,) uint8
    lowers: Array  # float32, for each lane of a piece
    uppers: Array
    keys: Array  # of those, or of the bounds of a wave of candidates
    ranked: Array  # (2, LONGEST_WAVE) int32: indices into that wave, as they are found and in order
    chosen: Array  # the indices that `smallest` and `unpack` give
    spare: Array  # their own scratch
    places: Array  # (LONGEST_WAVE,) int64: where candidates' vectors lie in their pool


@register_jitable
def shortlist_room(watched: int) -> int:
    """How many candidates a query may hold between two pieces. With more, it re-ranks before it goes on."""
    return 16 * watched + 1024


def _room_for(watched: int) -> int:
    """The length of an array for those candidates and one more piece."""
    return (PIECE + 1) * LANES + shortlist_room(watched)


def states_for(ivf: IvfArrays, watched: int, slots: int) -> QueryState:
    """Idle slots for queries that watch up to `watched` entries."""
    lists, room = ivf.scorer.terms.shape[1], _room_for(watched)
    progress = aligned_empty((slots, 1), PROGRESS)
    progress[...] = 0
    return QueryState(
        progress=progress,
        point=aligned_empty((slots, ivf.centroids.shape[1]), np.float32),
        rotated=aligned_empty((slots, LOCAL_BITS), np.float32),
        scores=aligned_empty((slots, lists), np.int32),
        # The spare values keep the slots out of each other's sets in the CPU's cache.
        order=np.empty((slots, lists + LANES), np.int32),
        findings=np.empty((slots, LONGEST_WAVE + LANES), FINDING),
        minima=np.empty((slots, lists + LANES), np.float32),
        best=np.empty((slots, watched), np.int32),
        lowers=aligned_empty((slots, room), np.int32),
        rows=np.empty((slots, room), np.int64),
    )


@helper(forceinline=True)
def state_in(states: QueryState, slot: int) -> QueryState:
    at = np.uint64(slot)
    return QueryState(
        states.progress[at], states.point[at], states.rotated[at], states.scores[at], states.order[at],
        states.findings[at], states.minima[at], states.best[at], states.lowers[at], states.rows[at],
    )  # fmt: skip


def scratch_for(ivf: IvfArrays, longest: int, watched: int, slots: int) -> Scratch:
    """Working memory to go with `states_for`, where no list has more than `longest` blocks."""

    def floats(*shape: int) -> Array:
        return aligned_empty(shape, np.float32)

    width, lists = len(ivf.space.centre), ivf.scorer.terms.shape[1]
    length = max(lists, _room_for(watched))
    return Scratch(
        scaled=floats(GROUP, width),
        inputs=floats(GROUP, max(ivf.scorer.depth, ivf.axes.terms.shape[1])),
        hidden=floats(GROUP, ivf.hidden.terms.shape[1]),
        scores=floats(GROUP, lists + LANES),  # so that its rows do not share sets of the CPU's cache
        rotated=floats(GROUP, LOCAL_BITS),
        exact=np.empty((GROUP, width + 2)),
        rounded=rounded_for(GROUP, max(width, ivf.scorer.depth)),
        query=aligned_empty((width,), np.float64),
        query_scaled=floats(width),
        vector=aligned_empty((width,), np.float64),
        scanning=np.empty(slots, np.uint32),
        finishing=np.empty(slots, np.uint32),
        unsorted=np.empty((slots * LONGEST_WAVE, 2), np.uint32),
        visits=np.empty(slots * LONGEST_WAVE + 1, np.uint32),
        queue=np.empty(lists, np.uint32),
        tally=np.zeros(lists, np.uint32),
        wanted=np.zeros(-(-lists // 64), np.uint64),
        blocks=np.empty((2, longest, BLOCK_FIELDS), np.int64),
        levels=aligned_empty((LOCAL_BITS,), np.int8),
        tables=aligned_empty((TABLE_BYTES,), np.uint8),
        lowers=floats(PIECE * LANES),
        uppers=floats(PIECE * LANES),
        keys=aligned_empty((max(PIECE * LANES, LONGEST_WAVE),), np.int32),
        ranked=np.empty((2, LONGEST_WAVE), np.int32),
        chosen=np.empty(length, np.int32),
        spare=aligned_empty((length,), np.int32),
        places=np.empty(LONGEST_WAVE, np.int64),
    )
