"""The neighbours of an index's own items."""

import numpy as np

from twindex.numerics import Array
from twindex.search.rankings import Rankings
from twindex.search.snapshot import Snapshot


class GraphSearcher:
    """Finds each item's k nearest others by distance, on one thread. k is below the number of items."""

    def __init__(self, snapshot: Snapshot, k: int, cache_bytes: int) -> None:
        self._snapshot, self._k = snapshot, k
        self._rankings = Rankings(snapshot, cache_bytes)
        if self._rankings.rule(k + 1, None):
            self._read_ahead()

    def search(self, rows: Array) -> tuple[Array, Array]:
        """The (n, k) distances and rows of the neighbours of (n,) rows, nearest first."""
        distances, found = self._rankings.by_distance(self._snapshot.vectors(rows), self._k + 1, 1)
        # An item need not be its own first result, nor any: repeats tie with it, and under `ip` others win.
        others = found != rows[:, None]
        others[others.all(axis=1), -1] = False
        return distances[others].reshape(-1, self._k), found[others].reshape(-1, self._k)

    def _read_ahead(self) -> None:
        """Fill the caches that can hold everything. That costs far less than stalling at each page."""
        lists, vectors = self._rankings.lists, self._rankings.searcher.vectors
        if not lists.pages.evicts:
            with lists.pages.holding([lists.pages_of(np.arange(lists.count))]):
                pass
        if not vectors.evicts:
            with vectors.holding([self._snapshot.columns.rows >> vectors.view.shift]):
                pass
