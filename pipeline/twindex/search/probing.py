"""The default search over one version's posting lists: feeds the kernel, and pages in what it asks for."""

from collections.abc import Iterator

import numpy as np

from twindex.numerics import Array
from twindex.numerics.aligned import aligned_copy
from twindex.search.kernels.ranks import rank
from twindex.search.kernels.scan import Directory, Probes, Scratch, scratch_for
from twindex.search.kernels.table import search
from twindex.search.snapshot import Snapshot
from twindex.search.truth import Sample
from twindex.store.columns import first_rows
from twindex.store.pages import Pages
from twindex.surrogate.lists import LANES, RADIUS, ROW, VACANT
from twindex.surrogate.network import Network

_TILE_VALUES = 1 << 19
_TILE_QUERIES = 256
_BITS_PER_LANDMARK = 16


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
            aligned_copy(self._table.network.centres),
            aligned_copy(self._table.thresholds),
            starts,
            columns.firsts,
            self._table.filed,
        )
        self._lists = Pages(readers, first_blocks.tolist(), np.uint32, budget, self._hide_deleted)

    def search(
        self, vectors: Array, k: int, probes: int, shortlist: int, pages: Pages
    ) -> tuple[Array, Array, Array]:
        """(q, k) distances and rows, and (q,) entries scanned. `pages` holds the items' vectors.

        A row is NO_ROW where the probed lists had too few items.
        """
        distances, rows = np.empty((len(vectors), k)), np.empty((len(vectors), k), np.int64)
        scanned = np.empty(len(vectors), np.int64)
        scratch = self._scratch(probes, shortlist)
        for tile, queries, seen in self._tiles(vectors):
            lists, items = self._lists.view, pages.view
            pending = np.ones(len(queries), bool)
            while True:
                wanted = np.zeros(len(lists.slots), bool), np.zeros(len(items.slots), bool)
                search(
                    self._directory, lists, items, seen, queries, self._snapshot.cosine, scratch,
                    pending, *wanted, distances[tile], rows[tile], scanned[tile],
                )  # fmt: skip
                if not pending.any():
                    break
                lists, items = (
                    self._lists.fetch(np.flatnonzero(wanted[0])),
                    pages.fetch(np.flatnonzero(wanted[1])),
                )
        return distances, rows, scanned

    def ranks(self, sample: Sample, probes: int, shortlist: int) -> tuple[Array, Array]:
        """The (q, k) shortlist ranks of the sample's true neighbours, and (q,) entries scanned."""
        vectors, floors = sample.vectors, np.square(sample.floors).view(np.int32)
        relatives, neighbours = (
            np.ascontiguousarray(sample.relatives),
            np.ascontiguousarray(sample.neighbours),
        )
        ranks, scanned = np.empty(neighbours.shape, np.int32), np.empty(len(vectors), np.int64)
        scratch = self._scratch(probes, shortlist)
        marks = np.zeros(self._snapshot.columns.end, np.uint8)
        for tile, queries, seen in self._tiles(vectors):
            lists = self._lists.view
            pending = np.ones(len(queries), bool)
            while True:
                wanted = np.zeros(len(lists.slots), bool)
                rank(
                    self._directory, lists, seen, relatives[tile], floors[tile], neighbours[tile],
                    scratch, marks, pending, wanted, ranks[tile], scanned[tile],
                )  # fmt: skip
                if not pending.any():
                    break
                lists = self._lists.fetch(np.flatnonzero(wanted))
        return ranks, scanned

    def near_order(self, vectors: Array) -> Array:
        """An order of the queries in which those that follow each other probe many of the same lists.

        Scanning waits on memory, so finding lists in cache is worth more than this costs. Table bits with
        close numbers have close centres, so the nearest of every few centres tells enough.
        """
        landmarks = Network.nearest(self._table.network.centres[::_BITS_PER_LANDMARK])
        step = max(1, _TILE_VALUES // 8 // vectors.shape[1])
        tiles = (self._snapshot.models.inputs(vectors[at : at + step]) for at in range(0, len(vectors), step))
        nearest = [landmarks.strongest(self._table.frame.place(tile)[0], 1)[:, 0] for tile in tiles]
        return np.argsort(np.concatenate(nearest), kind="stable")

    def listed(self, bit: int) -> Array:
        """The ascending rows of the items that are filed under a table bit."""
        starts, shift = self._directory.starts, self._lists.view.shift
        found = []
        for segment, first in enumerate(self._directory.firsts.tolist()):
            blocks = np.arange(starts[bit, segment], starts[bit + 1, segment])
            view = self._lists.fetch(np.unique(blocks >> shift))
            entries = view.pool[view.slots[blocks >> shift] + blocks % (1 << shift)]
            found.append(first + entries[:, ROW][entries[:, RADIUS] != VACANT].astype(np.int64))
        return np.unique(np.concatenate(found))

    def _scratch(self, probes: int, shortlist: int) -> Scratch:
        probes = min(probes, self.bits)
        blocks = int(self._most_blocks[probes - 1])
        return scratch_for(self.bits, blocks, probes, max(1, min(shortlist, blocks * LANES)))

    def _tiles(self, vectors: Array) -> Iterator[tuple[slice, Array, Probes]]:
        step = min(_TILE_QUERIES, max(1, _TILE_VALUES // max(self.bits, vectors.shape[1])))
        for start in range(0, len(vectors), step):
            tile = slice(start, start + step)
            queries = np.ascontiguousarray(self._snapshot.models.inputs(vectors[tile]), np.float64)
            points, lost = self._table.frame.place(queries)
            strengths = self._table.network.strengths(points).view(np.int32)
            yield tile, queries, Probes(strengths, points, lost, points @ self._table.neurons)

    def _hide_deleted(self, segment: int, blocks: Array) -> None:
        """Deleted rows become vacant lanes as their page is read, so the scan never has to ask."""
        columns = self._snapshot.columns
        if self._snapshot.manifest.segments[segment].deleted:
            blocks[:, RADIUS][~columns.alive[columns.firsts[segment] + blocks[:, ROW]]] = VACANT
