"""Reading one version's IVF lists, through a cache of pages. `surrogate.lists` describes their layout."""

import numpy as np

from twindex.numerics import Array
from twindex.numerics.pages import PageView
from twindex.search.snapshot import Snapshot
from twindex.store.columns import first_rows
from twindex.store.pages import Pages
from twindex.surrogate.lists import RADIUS, ROW, VACANT


class ListReader:
    """Every segment holds a part of each list. Blocks are numbered through all segments, as rows are.

    `count` is the number of lists. In segment s, list i is the blocks from `starts[i, s]` up to
    `starts[i + 1, s]`. `most_blocks[p - 1]` is the most blocks that any p lists have together.
    """

    def __init__(self, snapshot: Snapshot, cache_bytes: int) -> None:
        self._snapshot, columns = snapshot, snapshot.columns
        readers = columns.readers("lists")
        first_blocks = first_rows([reader.array.rows for reader in readers])[:-1]
        starts = np.column_stack([reader.read() for reader in columns.readers("list_starts")]) + first_blocks
        self.starts, self.count = starts, len(starts) - 1
        self.most_blocks = np.cumsum(np.sort(np.diff(starts, axis=0).sum(axis=1))[::-1])
        self._pages = Pages(readers, first_blocks.tolist(), np.uint32, cache_bytes, self._hide_deleted)

    @property
    def view(self) -> PageView:
        """The blocks that are in memory now."""
        return self._pages.view

    def fetch(self, wanted: Array) -> PageView:
        """A view that holds the lists `wanted[0]`, and as many of the later ones as the cache has room for.

        `wanted` is (steps,) or (steps, probes) list numbers, in the order in which they will be scanned.
        """
        return self._pages.fetch_ahead(self._pages_of, wanted)

    def rows_in(self, list_id: int) -> Array:
        """The ascending rows of the items in one list, without the deleted ones."""
        view, found = self.fetch(np.array([list_id])), []
        for segment, first in enumerate(self._snapshot.columns.firsts.tolist()):
            blocks = np.arange(self.starts[list_id, segment], self.starts[list_id + 1, segment])
            entries = view.pool[view.slots[blocks >> view.shift] + blocks % (1 << view.shift)]
            found.append(first + entries[:, ROW][entries[:, RADIUS] != VACANT].astype(np.int64))
        return np.unique(np.concatenate(found))

    def _pages_of(self, lists: Array) -> Array:
        """The ascending numbers of the pages that hold any block of these lists."""
        view, lists = self.view, np.unique(lists)
        first, end = self.starts[lists].ravel(), self.starts[lists + 1].ravel()
        first, last = first[first < end] >> view.shift, (end[first < end] - 1) >> view.shift
        opened, closed = (np.bincount(at, minlength=len(view.slots) + 1) for at in (first, last + 1))
        return np.flatnonzero(np.cumsum(opened - closed))

    def _hide_deleted(self, segment: int, blocks: Array) -> None:
        """Make the entries of deleted rows vacant as their page is read, so that no scan has to check."""
        columns = self._snapshot.columns
        if self._snapshot.manifest.segments[segment].deleted:
            blocks[:, RADIUS][~columns.alive[columns.firsts[segment] + blocks[:, ROW]]] = VACANT
