"""Reading one version's IVF lists, through a cache of pages. `surrogate.lists` describes their layout."""

from functools import partial

import numpy as np

from twindex.numerics import Array
from twindex.search.kernels.codes import interleave_codes
from twindex.search.snapshot import Snapshot
from twindex.store.columns import first_rows
from twindex.store.pages import Pages
from twindex.surrogate.lists import RADIUS, ROW, VACANT


class ListReader:
    """Every segment holds a part of each list. Blocks are numbered through all segments, as rows are.

    `count` is the number of lists. In segment s, list i is the blocks from `starts[i, s]` up to
    `starts[i + 1, s]`. `longest` is the most blocks that any list has. `pages` holds blocks for the kernel.
    """

    def __init__(self, snapshot: Snapshot, cache_bytes: int) -> None:
        self._snapshot, columns = snapshot, snapshot.columns
        self._readers = columns.readers("lists")
        first_blocks = first_rows([reader.array.rows for reader in self._readers])[:-1]
        starts = np.column_stack([reader.read() for reader in columns.readers("list_starts")]) + first_blocks
        self.starts, self.count = starts, len(starts) - 1
        self.longest = int(np.diff(starts, axis=0).sum(axis=1).max())
        prepare = partial(_prepare, snapshot)
        self.pages = Pages(self._readers, first_blocks.tolist(), np.uint32, cache_bytes, prepare)

    def pages_of(self, lists: Array) -> Array:
        """The numbers of the pages that hold any block of these lists, with repeats."""
        first, end, shift = self.starts[lists].ravel(), self.starts[lists + 1].ravel(), self.pages.view.shift
        counts = np.where(first < end, ((end - 1) >> shift) - (first >> shift) + 1, 0)
        pages: Array = np.repeat((first >> shift) + counts - np.cumsum(counts), counts) + np.arange(
            counts.sum()
        )
        return pages

    def rows_in(self, list_id: int) -> Array:
        """The ascending rows of the items in one list, without the deleted ones."""
        columns, found = self._snapshot.columns, []
        for segment, reader in enumerate(self._readers):
            blocks = reader.read(
                slice(*self.starts[list_id : list_id + 2, segment] - self.starts[0, segment])
            )
            found.append(columns.firsts[segment] + blocks[:, ROW][blocks[:, RADIUS] != VACANT])
        rows = np.unique(np.concatenate(found))
        return rows[columns.alive[rows]]  # type: ignore[no-any-return]

    def radii(self) -> Array:
        """(lists,) the furthest that an entry lies from its centroid. Only an `ip` index has these."""
        radii: Array = np.max(
            [reader.read() for reader in self._snapshot.columns.readers("list_radii")], axis=0
        )
        return radii


def _prepare(snapshot: Snapshot, segment: int, blocks: Array, _derived: Array) -> None:
    """Lay out the codes for the scan, and make deleted rows' entries vacant so that it need not check."""
    interleave_codes(blocks)
    columns = snapshot.columns
    if snapshot.manifest.segments[segment].deleted:
        blocks[:, RADIUS][~columns.alive[columns.firsts[segment] + blocks[:, ROW]]] = VACANT
