"""The default search: run the kernel, and load the pages that its queries stall for."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from twindex.numerics import Array, compiled_for
from twindex.numerics.aligned import aligned_copy
from twindex.search.kernels.bytewise import copy_bytes, copy_rows
from twindex.search.kernels.ivf import DONE, REFUSED, search
from twindex.search.kernels.nearest import INNER_PRODUCT, Space
from twindex.search.kernels.product import layer_of
from twindex.search.kernels.state import (
    IDLE,
    LONGEST_WAVE,
    PROBING,
    IvfArrays,
    QueryState,
    RowMask,
    Scratch,
    StoppingRule,
    Trace,
    scratch_for,
    states_for,
)
from twindex.search.lists import ListReader
from twindex.search.snapshot import Snapshot
from twindex.store.pages import Pages

NO_MASK = RowMask(np.empty(0, bool), np.empty(0, np.int32), np.empty(0, bool))
NO_TRACE = Trace(
    np.empty((0, 0), np.int64), np.empty((0, 0), bool), np.empty((0, 2)), np.empty((0, 0, 2), "f4")
)

_TILE_VALUES = 1 << 20  # of the queries in one call of the kernel
_STATE_BYTES = 128 << 20  # of the queries that are under way together, and share their reading
_MOST_SLOTS, _MOST_EVICTING_SLOTS = 2048, 256  # with a small cache, most queries wait while a few go on
_USUAL_WATCHED = 128  # a single query's workspace is at least this large, so that it serves most k
_VECTORS_AHEAD = 64  # that a stalled query reads, to spare it further stalls
_OPTIMISM = 3.0  # standard deviations, of a random direction's cosine


class Found(NamedTuple):
    distances: Array  # (q, k) float64, nearest first
    rows: Array  # (q, k) int64
    work: Array  # (q, 3) lists probed, entries scanned and candidates re-ranked


class _Workspace(NamedTuple):
    states: QueryState
    scratch: Scratch
    query: Array  # (1, d) float64, for a single query
    work: Array  # (1, 3), likewise
    watched: int  # the most that it has room for


class IvfSearcher:
    """Searches one version's IVF lists. Threads may share it.

    It holds two caches: a quarter of `cache_bytes` for `lists`, and the rest for the items' `vectors`.
    `evicts` is False if everything fits in them.
    """

    def __init__(self, snapshot: Snapshot, cache_bytes: int) -> None:
        self.snapshot, self.lists = snapshot, ListReader(snapshot, cache_bytes // 4)
        copies = copy_bytes(snapshot.width, np.dtype(snapshot.vector_type).itemsize)
        self.vectors = Pages(
            snapshot.vector_readers,
            snapshot.columns.firsts.tolist(),
            snapshot.vector_type,
            cache_bytes * 3 // 4,
            partial(_copy_vectors, snapshot.space) if copies else None,
            copies,
            as_bytes=True,
        )
        self.arrays = _ivf_arrays(snapshot, self.lists)
        self.evicts = self.lists.pages.evicts or self.vectors.evicts
        self._idle = [space := self._workspace(1, _USUAL_WATCHED)]
        self._idle_for_batches: list[_Workspace] = []
        self._kernel = compiled_for(
            search, self.arrays, self.lists.pages.view, self.vectors.view, NO_MASK, StoppingRule(0, 0.0, 0.0,
            0, 0), NO_TRACE, space.states, space.scratch, space.query, 0, space.work, space.query, space.work,
        )  # fmt: skip

    def search_one(
        self, vector: Array, k: int, rule: StoppingRule, mask: RowMask
    ) -> tuple[Array, Array] | None:
        """The (1, k) distances and rows for a (d,) or (1, d) vector, or None if it is not `usable`.

        Once the pages that it needs are in memory, this allocates only its result, and takes no lock.
        """
        try:
            space = self._idle.pop()
        except IndexError:
            space = self._workspace(1, _USUAL_WATCHED)
        if space.watched < rule.watched:
            space = self._workspace(1, rule.watched)
        states, scratch, query, work, _ = space
        query[...] = vector
        distances, rows, first = np.empty((1, k)), np.empty((1, k), np.int64), 0
        if not self.evicts:
            first = self._kernel(
                self.arrays, self.lists.pages.view, self.vectors.view, mask, rule, NO_TRACE, states, scratch,
                query, 0, work, distances, rows,
            )  # fmt: skip
        if first >= 0:
            first = self._run(space, query, first, rule, mask, NO_TRACE, Found(distances, rows, work))
        self._idle.append(space)  # not after an error, which may have left a query in it
        return None if first == REFUSED else (distances, rows)

    def search(self, vectors: Array, k: int, rule: StoppingRule, mask: RowMask = NO_MASK) -> Found:
        """Search for (q, d) vectors, which must be finite and, under cosine, not zero."""
        found = _empty_found(len(vectors), k)
        tiles = -(-vectors.size // _TILE_VALUES)
        step = max(1, -(-len(vectors) // max(tiles, 1)))
        space = self._batch_workspace(step, rule.watched)
        for start in range(0, len(vectors), step):
            own = slice(start, start + step)
            queries, tile = (
                np.array(vectors[own], np.float64, order="C"),
                Found(*(each[own] for each in found)),
            )
            if self._run(space, queries, 0, rule, mask, NO_TRACE, tile) == REFUSED:
                raise ValueError("a query has no distance to any item")
        self._idle_for_batches.append(space)
        return found

    def trace(self, vectors: Array, rule: StoppingRule, trace: Trace) -> Array:
        """Probe and scan for (q, d) vectors, to fill `trace.needs`. Returns their `Found.work`."""
        found, space = _empty_found(len(vectors), 1), self._workspace(len(vectors), rule.watched)
        self._run(space, np.array(vectors, np.float64, order="C"), 0, rule, NO_MASK, trace, found)
        return found.work

    def load_all(self) -> Iterator[None]:
        """Bring every list and vector into caches that can hold them all. Yields every few megabytes."""
        lists, vectors, snapshot = self.lists, self.vectors, self.snapshot
        slabs = snapshot.slab_rows(snapshot.columns.rows)
        for rows, some_lists in zip(slabs, np.array_split(np.arange(lists.count), len(slabs)), strict=True):
            with (
                lists.pages.holding([lists.pages_of(some_lists)]),
                vectors.holding([rows >> vectors.view.shift]),
            ):
                pass
            yield

    def _run(
        self,
        space: _Workspace,
        queries: Array,
        first: int,
        rule: StoppingRule,
        mask: RowMask,
        trace: Trace,
        found: Found,
    ) -> int:
        """Call the kernel until it is DONE, or has REFUSED."""
        states = space.states
        while first not in (DONE, REFUSED):
            stalled = np.flatnonzero(states.progress["stage"] != IDLE)
            reranking = states.progress["reranking"][stalled, 0] != 0
            list_needs = [self._lists_needed(states, slot) for slot in stalled[~reranking].tolist()]
            vector_needs = [self._vectors_needed(states, slot) for slot in stalled[reranking].tolist()]
            # Always in this order, so that no two threads can each wait for a view that the other holds.
            with self.lists.pages.holding(list_needs) as lists, self.vectors.holding(vector_needs) as vectors:
                first = self._kernel(
                    self.arrays, lists, vectors, mask, rule, trace, states, space.scratch, queries, first,
                    found.work, found.distances, found.rows,
                )  # fmt: skip
        return first

    def _lists_needed(self, states: QueryState, slot: int) -> Array:
        """The pages of the list that a query has stalled at, and of those that are likely to follow."""
        now = states.progress[slot, 0]
        turn, end = (
            (now["probed"], now["ordered"]) if now["stage"] == PROBING else (now["rescanned"], now["end"])
        )
        return self.lists.pages_of(states.order[slot, turn : min(end, turn + LONGEST_WAVE)])

    def _vectors_needed(self, states: QueryState, slot: int) -> Array:
        """The pages of the wave of candidates that a query has stalled at, and of the next best."""
        now = states.progress[slot, 0]
        best = np.argsort(states.lowers[slot, : now["held"]], kind="stable")[
            : max(now["wave"], _VECTORS_AHEAD)
        ]
        pages: Array = states.rows[slot, best] >> self.vectors.view.shift
        return pages

    def _batch_workspace(self, queries: int, watched: int) -> _Workspace:
        """One that an earlier batch left, if it is large enough: new memory is slow to touch."""
        with suppress(IndexError):
            space = self._idle_for_batches.pop()
            if space.watched == watched and len(space.states.progress) >= self._slots(queries, watched):
                return space
        return self._workspace(queries, watched)

    def _slots(self, queries: int, watched: int) -> int:
        fitting = _STATE_BYTES // sum(each.nbytes for each in states_for(self.arrays, watched, 1))
        return max(1, min(queries, fitting, _MOST_EVICTING_SLOTS if self.evicts else _MOST_SLOTS))

    def _workspace(self, queries: int, watched: int) -> _Workspace:
        slots = self._slots(queries, watched)
        return _Workspace(
            states=states_for(self.arrays, watched, slots),
            scratch=scratch_for(self.arrays, self.lists.longest, watched, slots),
            query=np.empty((1, self.snapshot.width)),
            work=np.empty((1, 3), np.int64),
            watched=watched,
        )


def _copy_vectors(space: Space, _segment: int, vectors: Array, copies: Array) -> None:
    width = len(space.centre)
    copy_rows(space, vectors, np.empty(width), np.empty(width, np.float32), copies)


def _empty_found(queries: int, k: int) -> Found:
    return Found(np.empty((queries, k)), np.empty((queries, k), np.int64), np.empty((queries, 3), np.int64))


def _ivf_arrays(snapshot: Snapshot, lists: ListReader) -> IvfArrays:
    table = snapshot.models.table
    network, axes = table.network, table.projection.axes
    bias: Array
    weights, bias, hidden = network.stacked[:-1], network.bias, network.hidden_weights
    if snapshot.space.metric == INNER_PRODUCT:
        # A list is as good as its best item may be: its centroid's product, and a part of its radius.
        weights, hidden = network.centroids.T, hidden[:, :0]
        bias = min(1.0, _OPTIMISM / len(weights) ** 0.5) * lists.radii()
    return IvfArrays(
        space=snapshot.space,
        axes=layer_of(np.empty((snapshot.width, 0), np.float32) if axes is None else axes),
        hidden=layer_of(hidden, network.hidden_bias[: hidden.shape[1]]),
        scorer=layer_of(-weights, -bias),
        rotation=layer_of(table.rotation),
        centroids=aligned_copy(network.centroids),
        thresholds=aligned_copy(table.thresholds),
        starts=np.ascontiguousarray(lists.starts),
        firsts=snapshot.columns.firsts,
        filed=table.filed,
    )
