"""The neighbours of an index's own items."""

import numpy as np

from twindex.numerics import Array
from twindex.numerics.halves import widened
from twindex.search.rankings import Rankings
from twindex.search.snapshot import Snapshot
from twindex.surrogate.lists import RADIUS, ROW, VACANT


class GraphSearcher:
    """Finds each item's k nearest others by distance, on one thread. k is below the number of items."""

    def __init__(self, snapshot: Snapshot, k: int, cache_bytes: int) -> None:
        self._snapshot, self._k = snapshot, k
        self._rankings = Rankings(snapshot, cache_bytes)
        self._list_readers = snapshot.columns.readers("lists")
        self._all_cached = False
        if self._rankings.rule(k + 1, None):
            self._read_ahead()

    def share_of(self, segment: int, span: slice, share: int, shares: int) -> Array:
        """The rows of one of so many parts of the items in a span of a segment.

        A part is a run of IVF lists, so its queries scan the same few lists. If items are filed in several
        lists, it is a run of rows.
        """
        columns, first = self._snapshot.columns, self._snapshot.columns.firsts[segment]
        if self._snapshot.models.table.filed > 1:
            rows = np.array_split(np.arange(span.start, span.stop), shares)[share]
        else:
            reader = self._list_readers[segment]
            blocks = reader.read(slice(*(reader.array.rows * at // shares for at in (share, share + 1))))
            rows = blocks[:, ROW][blocks[:, RADIUS] != VACANT].astype(np.int64)
        rows = first + rows[(rows >= span.start) & (rows < span.stop)]
        alive: Array = rows[columns.alive[rows]]
        return alive

    def search(self, rows: Array) -> tuple[Array, Array]:
        """The (n, k) distances and rows of the neighbours of (n,) rows, nearest first."""
        distances, found = self._rankings.by_distance(self._vectors(rows), self._k + 1, 1)
        # An item need not be its own first result, nor any: repeats tie with it, and under `ip` others win.
        others = found != rows[:, None]
        others[others.all(axis=1), -1] = False
        return distances[others].reshape(-1, self._k), found[others].reshape(-1, self._k)

    def _vectors(self, rows: Array) -> Array:
        if not self._all_cached:
            return self._snapshot.vectors(rows)
        view = self._rankings.searcher.vectors.view
        pages, offsets = np.divmod(rows, 1 << view.shift)
        return widened(view.pool.view(self._snapshot.vector_type)[view.slots[pages] + offsets])

    def _read_ahead(self) -> None:
        """Fill the caches that can hold everything. That costs far less than stalling at each page."""
        lists, vectors = self._rankings.lists, self._rankings.searcher.vectors
        if not lists.pages.evicts:
            with lists.pages.holding([lists.pages_of(np.arange(lists.count))]):
                pass
        if not vectors.evicts:
            with vectors.holding([self._snapshot.columns.rows >> vectors.view.shift]):
                self._all_cached = True
