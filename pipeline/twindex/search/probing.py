"""The default search over one version's posting lists: feeds the kernel, and pages in what it asks for."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from twindex.hamming.threads import split
from twindex.numerics import Array, Floats
from twindex.numerics.aligned import aligned_copy
from twindex.search.kernels.product import Factor, panels_of
from twindex.search.kernels.ranks import rank
from twindex.search.kernels.state import Directory, Scratch, Tile, room_for, scratch_for, tile_for
from twindex.search.kernels.table import START, search
from twindex.search.snapshot import Snapshot
from twindex.search.truth import Sample
from twindex.store.columns import first_rows
from twindex.store.pages import Pages, PageView
from twindex.surrogate.lists import LANES, LOCAL_BITS, RADIUS, ROW, VACANT

_TILE_BYTES = 24 << 20
# When a page is missing, those of this much work to come are read with it, if the cache has room.
_FETCHED_VISITS = 4096
_FETCHED_QUERIES = 256


class Prober:
    def __init__(self, snapshot: Snapshot, budget: int) -> None:
        """`budget` bounds the cached lists, in bytes."""
        self._snapshot, self._table = snapshot, snapshot.models.table
        columns = snapshot.columns
        readers = columns.readers("lists")
        first_blocks = first_rows([reader.array.rows for reader in readers])[:-1]
        starts = np.column_stack([reader.read() for reader in columns.readers("list_starts")]) + first_blocks
        self.bits = self._table.network.bits
        self._most_blocks = np.cumsum(np.sort(np.diff(starts, axis=0).sum(axis=1))[::-1])
        self._directory = Directory(
            panels_of(self._table.network.stacked),
            panels_of(self._table.neurons),
            aligned_copy(self._table.network.centres),
            aligned_copy(self._table.thresholds),
            starts,
            columns.firsts,
            self._table.filed,
        )
        self._lists = Pages(readers, first_blocks.tolist(), np.uint32, budget, self._hide_deleted)
        # BLAS rounds a row differently in another batch, which could change its probes and its shortlist.
        self._frame, self._network = frame, network = self._table.frame, self._table.network
        if frame.axes is not None:
            self._frame = replace(frame, axes=cast(Floats, Factor(frame.axes)))
        if network.linear is None:
            self._network = replace(network, hidden_weights=cast(Floats, Factor(network.hidden_weights)))

    def search(
        self, vectors: Array, k: int, probes: int, shortlist: int, pages: Pages
    ) -> tuple[Array, Array, Array]:
        """(q, k) distances and rows, and (q,) entries scanned. `pages` holds the items' vectors.

        A row is NO_ROW where the probed lists had too few items.
        """
        distances, rows = np.empty((len(vectors), k)), np.empty((len(vectors), k), np.int64)
        scanned = np.empty(len(vectors), np.int64)
        for span, queries, tile, scratch in self._tiles(vectors, probes, shortlist):
            lists, items, step, visits = self._lists.view, pages.view, START, len(tile.visit_bits)
            while True:
                step = search(
                    self._directory, lists, items, tile, queries, self._snapshot.cosine, scratch,
                    step, distances[span], rows[span],
                )  # fmt: skip
                if step == visits + len(queries):
                    break
                if step < visits:
                    lists = self._fetch(tile.visit_bits[step : step + _FETCHED_VISITS])
                else:
                    waiting = np.arange(step - visits, len(queries))[:_FETCHED_QUERIES]
                    items = pages.fetch_ahead(partial(_shortlisted_pages, tile, items.shift), waiting)
            scanned[span] = tile.scanned
        return distances, rows, scanned

    def ranks(self, sample: Sample, probes: int, shortlist: int) -> tuple[Array, Array]:
        """The (q, k) shortlist ranks of the sample's true neighbours, and (q,) entries scanned."""
        vectors, floors = sample.vectors, np.square(sample.floors).view(np.int32)
        relatives, neighbours = map(np.ascontiguousarray, (sample.relatives, sample.neighbours))
        ranks, scanned = np.empty(neighbours.shape, np.int32), np.empty(len(vectors), np.int64)
        marks = np.zeros(self._snapshot.columns.end, np.uint8)
        for span, queries, tile, scratch in self._tiles(vectors, probes, shortlist):
            lists, done = self._lists.view, START
            while True:
                done = rank(
                    self._directory, lists, tile, relatives[span], floors[span], neighbours[span],
                    scratch, marks, done, ranks[span],
                )  # fmt: skip
                if done == len(queries):
                    break
                lists = self._fetch(tile.probed[done : done + _FETCHED_QUERIES])
            scanned[span] = tile.scanned
        return ranks, scanned

    def listed(self, bit: int) -> Array:
        """The ascending rows of the items that are filed under a table bit."""
        starts, view = self._directory.starts, self._fetch(np.array([bit]))
        shift, found = view.shift, []
        for segment, first in enumerate(self._directory.firsts.tolist()):
            blocks = np.arange(starts[bit, segment], starts[bit + 1, segment])
            entries = view.pool[view.slots[blocks >> shift] + blocks % (1 << shift)]
            found.append(first + entries[:, ROW][entries[:, RADIUS] != VACANT].astype(np.int64))
        return np.unique(np.concatenate(found))

    def _fetch(self, bits: Array) -> PageView:
        """A view that holds the lists of `bits[0]`, which is one table bit or a row of them."""
        return self._lists.fetch_ahead(self._list_pages, bits)

    def _list_pages(self, bits: Array) -> Array:
        starts, view, bits = self._directory.starts, self._lists.view, np.unique(bits)
        first, end = starts[bits].ravel(), starts[bits + 1].ravel()
        first, last = first[first < end] >> view.shift, (end[first < end] - 1) >> view.shift
        opened, closed = (np.bincount(at, minlength=len(view.slots) + 1) for at in (first, last + 1))
        return np.flatnonzero(np.cumsum(opened - closed))

    def _tiles(
        self, vectors: Array, probes: int, shortlist: int
    ) -> Iterator[tuple[slice, Array, Tile, Scratch]]:
        probes = min(probes, self.bits)
        shortlist = max(1, min(shortlist, int(self._most_blocks[probes - 1]) * LANES))
        scratch = scratch_for(self._directory, int(self._most_blocks[0]), shortlist)
        query_bytes = 24 * vectors.shape[1] + 4 * LOCAL_BITS + 12 * (probes + room_for(shortlist))
        for span in split(len(vectors), -(-len(vectors) * query_bytes // _TILE_BYTES)):
            queries = np.ascontiguousarray(self._snapshot.models.inputs(vectors[span]), np.float64)
            points, lost = self._frame.place(queries)
            yield span, queries, tile_for(self._network.inputs(points), lost, probes, shortlist), scratch

    def _hide_deleted(self, segment: int, blocks: Array) -> None:
        """Deleted rows become vacant lanes as their page is read, so the scan never has to ask."""
        columns = self._snapshot.columns
        if self._snapshot.manifest.segments[segment].deleted:
            blocks[:, RADIUS][~columns.alive[columns.firsts[segment] + blocks[:, ROW]]] = VACANT


def _shortlisted_pages(tile: Tile, shift: int, queries: Array) -> Array:
    return np.unique(tile.rows[queries][np.arange(tile.rows.shape[1]) < tile.held[queries, None]] >> shift)
