"""Exact search: the reference that recall is measured against, and the quickest way through a few rows."""

from collections.abc import Iterator

import numpy as np

from twindex.numerics import Array, compiled_for
from twindex.numerics.aligned import aligned_copy
from twindex.search.kernels.exact import Slab, SlabScratch, scratch_for_slab, search_slab, slab_of
from twindex.search.kernels.nearest import NO_ROW
from twindex.search.snapshot import Snapshot

_NO_FLOORS = np.empty(0)


class ExactSearch:
    """The k nearest to each of (q, d) vectors, among the items that have been offered.

    Items nearer to a query than its distance in (q,) `floors` are left out.
    """

    def __init__(self, snapshot: Snapshot, vectors: Array, k: int, floors: Array | None = None) -> None:
        self._space, self._queries = snapshot.space, np.array(vectors, np.float64, order="C").view(np.uint8)
        self._floors = _NO_FLOORS if floors is None else np.array(floors, np.float64)
        self._heaps = np.full((len(vectors), k), np.inf), np.full((len(vectors), k), NO_ROW)
        self._first = True

    def offer(self, slab: Slab) -> None:
        scratch = scratch_for_slab(slab)
        search_slab(self._space, slab, scratch, self._floors, self._first, False, self._queries, *self._heaps)
        self._first = False

    def nearest(self) -> tuple[Array, Array]:
        """(q, k) float64 distances in the metric, and int64 rows: nearest first, ties to the lower row.

        If there were too few items, the last rows are NO_ROW, at an infinite distance.
        """
        distances, rows = self._heaps
        order = np.lexsort((rows, distances))
        return np.take_along_axis(distances, order, axis=1), np.take_along_axis(rows, order, axis=1)


def exact_search(snapshot: Snapshot, vectors: Array, k: int, among: Array) -> tuple[Array, Array]:
    """`ExactSearch.nearest` for (q, d) vectors, among the ascending rows `among`.

    Only those rows' vectors are read, a few megabytes at a time, and nothing is held for other rows. Deleted
    rows are for the caller to leave out.
    """
    search = ExactSearch(snapshot, vectors, k)
    for slab in slabs(snapshot, among):
        search.offer(slab)
    return search.nearest()


def slabs(snapshot: Snapshot, rows: Array) -> Iterator[Slab]:
    """The items in these ascending rows, a few megabytes at a time."""
    return (
        slab_of(snapshot.space, part, snapshot.compact_vectors(part)) for part in snapshot.slab_rows(rows)
    )


class HeldItems:
    """A few items that stay in memory, ready for exact search. Threads may share it."""

    def __init__(self, snapshot: Snapshot, rows: Array) -> None:
        self._space = snapshot.space
        self._slab = slab_of(self._space, rows, aligned_copy(snapshot.compact_vectors(rows)))
        self._idle: list[SlabScratch] = [scratch_for_slab(self._slab)]
        queries, floats, integers = (np.empty((0, 0), kind) for kind in (np.uint8, np.float64, np.int64))
        example = self._space, self._slab, self._idle[0], _NO_FLOORS, True, True, queries, floats, integers
        self._search = compiled_for(search_slab, *example)

    def search(self, vectors: Array, k: int) -> tuple[Array, Array] | None:
        """As `ExactSearch.nearest`, for (q, d) vectors. None if one has no distance to anything."""
        try:
            scratch = self._idle.pop()
        except IndexError:
            scratch = scratch_for_slab(self._slab)
        shape, kind = (len(vectors), k), np.float32 if vectors.dtype.char == "f" else np.float64
        queries = np.ascontiguousarray(vectors, kind).view(np.uint8)
        distances, rows = np.empty(shape), np.empty(shape, np.int64)
        done = self._search(
            self._space, self._slab, scratch, _NO_FLOORS, True, True, queries, distances, rows
        )
        self._idle.append(scratch)
        return (distances, rows) if done else None
