"""The arrays that the default search works on. Kernels allocate nothing.

Bounds are on scaled distances (see `nearest.Space`), and are held as keys (see `simd`).
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from twindex.numerics import Array
from twindex.numerics.aligned import aligned_empty
from twindex.search.kernels.codes import BLOCK_FIELDS, TABLE_BYTES
from twindex.search.kernels.nearest import Space
from twindex.search.kernels.product import Layer
from twindex.surrogate.lists import LANES, LOCAL_BITS

GROUP = 24
"""Queries that are multiplied by the model's weights together."""

LONGEST_WAVE = 256
"""The most lists that are put in order, or candidates that are re-ranked, at once."""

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
        ("query", "i8"),  # its number in the call
        ("stage", "i8"),
        ("reranking", "i8"),  # whether the held candidates must be measured before that stage goes on
        ("ordered", "i8"),  # lists in `order`
        ("probed", "i8"),  # of those, how many were scanned
        ("rescanned", "i8"),
        ("held", "i8"),  # candidates
        ("wave", "i8"),  # how many of them are measured next
        ("samples", "i8"),  # values in `minima`
        ("pending_entries", "i8"),  # scanned since the last sample
        ("scanned", "i8"),  # entries in all
        ("measured", "i8"),  # candidates in all
        ("shift", "f8"),  # with `unit`, for `limit_key`
        ("unit", "f8"),
        ("clearance", "f8"),  # the most that the evidence has shown so far
        ("nearest", "f8"),  # the squared distance from the centroid of the first list scanned
        ("length", "f4"),  # the squared distance from the collection's centre
        ("discarded", "f4"),  # the squared length that the projection dropped
        ("rounding", "f4"),  # the most by which that may be off
        ("pending_least", "i4"),  # the least upper bound since the last sample
        ("floor", "i4"),  # in a rescan, lower bounds up to this have been dealt with
        ("cutoff", "i4"),  # an entry is a candidate if its lower bound is at most this
        ("limit", "i4"),  # the k-th exact distance so far
    ],
    align=True,
)


class QueryState(NamedTuple):
    """One query under way, which can stop for a missing page and go on later.

    `states_for` gives each array a leading axis, with a slot for each query that may wait.
    """

    progress: Array  # (1,) PROGRESS
    exact: Array  # (d,) float64: the query, for exact distances
    scaled: Array  # (d,) float32
    point: Array  # (D,) float32: after the projection
    rotated: Array  # (LOCAL_BITS,) float32
    scores: Array  # (lists,) keys: NEVER once the list is in `order`
    order: Array  # (lists,) int32: the lists, best first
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
    vector: Array  # (d,) float64: the candidate that is being measured
    blocks: Array  # (2, longest, BLOCK_FIELDS) int64: of the list in hand and of the next, by turns
    levels: Array  # (LOCAL_BITS,) int8
    tables: Array  # (TABLE_BYTES,) uint8
    entries: Array  # (2, lanes) float32: the agreement and the radius in each lane of a list
    lowers: Array  # keys, for each lane
    uppers: Array
    chosen: Array  # the indices that `smallest` and `unpack` give
    spare: Array  # their own scratch
    places: Array  # (LONGEST_WAVE,) int64: where candidates' vectors lie in their pool


@register_jitable
def shortlist_room(watched: int) -> int:
    """How many candidates a query may hold between two lists. With more, it re-ranks before it goes on."""
    return 16 * watched + 4096


def _room_for(longest: int, watched: int) -> int:
    """The length of an array for those candidates and one more list, of up to `longest` blocks."""
    return (longest + 1) * LANES + shortlist_room(watched)


def states_for(ivf: IvfArrays, longest: int, watched: int, slots: int) -> QueryState:
    """Idle slots for queries that watch up to `watched` entries."""
    width, lists, room = len(ivf.space.centre), ivf.scorer.terms.shape[1], _room_for(longest, watched)
    return QueryState(
        progress=np.zeros((slots, 1), PROGRESS),
        exact=aligned_empty((slots, width), np.float64),
        scaled=aligned_empty((slots, width), np.float32),
        point=aligned_empty((slots, ivf.centroids.shape[1]), np.float32),
        rotated=aligned_empty((slots, LOCAL_BITS), np.float32),
        scores=aligned_empty((slots, lists), np.int32),
        order=np.empty((slots, lists), np.int32),
        minima=np.empty((slots, lists), np.float32),
        best=np.empty((slots, watched), np.int32),
        lowers=aligned_empty((slots, room), np.int32),
        rows=np.empty((slots, room), np.int64),
    )


def scratch_for(ivf: IvfArrays, longest: int, watched: int) -> Scratch:
    """Working memory to go with `states_for`."""

    def floats(*shape: int) -> Array:
        return aligned_empty(shape, np.float32)

    width, lists = len(ivf.space.centre), ivf.scorer.terms.shape[1]
    length = max(lists, _room_for(longest, watched))
    return Scratch(
        scaled=floats(GROUP, width),
        inputs=floats(GROUP, max(ivf.scorer.panels.shape[1], ivf.axes.terms.shape[1])),
        hidden=floats(GROUP, ivf.hidden.terms.shape[1]),
        scores=floats(GROUP, lists + LANES),  # so that its rows do not share sets of the CPU's cache
        rotated=floats(GROUP, LOCAL_BITS),
        exact=np.empty((GROUP, width + 2)),
        vector=aligned_empty((width,), np.float64),
        blocks=np.empty((2, longest, BLOCK_FIELDS), np.int64),
        levels=aligned_empty((LOCAL_BITS,), np.int8),
        tables=aligned_empty((TABLE_BYTES,), np.uint8),
        entries=floats(2, longest * LANES),
        lowers=aligned_empty((length,), np.int32),
        uppers=aligned_empty((length,), np.int32),
        chosen=np.empty(length, np.int32),
        spare=aligned_empty((length,), np.int32),
        places=np.empty(LONGEST_WAVE, np.int64),
    )
