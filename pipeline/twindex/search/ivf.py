"""The default search: prepare queries for the kernel, run it, and load the pages that it stops for."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from twindex.hamming.threads import split
from twindex.numerics import Array
from twindex.numerics.aligned import aligned_copy
from twindex.search.kernels.ivf import START, search
from twindex.search.kernels.product import BatchIndependentProduct, panels_of
from twindex.search.kernels.state import IvfArrays, QueryTile, Scratch, room_for, scratch_for, tile_for
from twindex.search.lists import ListReader
from twindex.search.snapshot import Snapshot
from twindex.store.manifest import SearchParameters
from twindex.store.pages import Pages
from twindex.surrogate.lists import LANES, LOCAL_BITS

_TILE_BYTES = 24 << 20
# When a page is missing, those of this much work to come are read with it, if the cache has room.
_PREFETCHED_VISITS = 4096
PREFETCHED_QUERIES = 256


class IvfSearcher:
    """Searches one version's IVF lists. Threads may share it: each call has scratch memory of its own."""

    def __init__(self, snapshot: Snapshot, lists: ListReader) -> None:
        self.snapshot, self.lists = snapshot, lists
        table = snapshot.models.table
        network, axes = table.network, table.projection.axes
        self.arrays = IvfArrays(
            weights=panels_of(network.stacked),
            rotation=panels_of(table.rotation),
            centroids=aligned_copy(network.centroids),
            thresholds=aligned_copy(table.thresholds),
            starts=lists.starts,
            firsts=snapshot.columns.firsts,
            filed=table.filed,
        )
        # BLAS rounds a row differently in another batch, which could change its probes and its shortlist.
        self._axes_product = None if axes is None else BatchIndependentProduct(axes)
        self._hidden_product = None if network.linear else BatchIndependentProduct(network.hidden_weights)

    def search(
        self, vectors: Array, parameters: SearchParameters, pages: Pages
    ) -> tuple[Array, Array, Array]:
        """Probe, scan and re-rank for (q, d) vectors. `pages` is the cache of the items' vectors.

        Returns (q, k) float64 distances and int64 rows, nearest first, and the (q,) entries scanned.
        Where the probed lists held fewer than k items, the last rows are NO_ROW.
        """
        shape = len(vectors), parameters.k
        distances, rows = np.empty(shape), np.empty(shape, np.int64)
        scanned = np.empty(len(vectors), np.int64)
        for span, queries, tile, scratch in self.tiles(vectors, parameters.probes, parameters.shortlist):
            lists, items, step, visits = self.lists.view, pages.view, START, len(tile.visit_lists)
            while True:
                step = search(
                    self.arrays, lists, items, tile, queries, self.snapshot.cosine, scratch,
                    step, distances[span], rows[span],
                )  # fmt: skip
                if step == visits + len(queries):
                    break
                if step < visits:
                    lists = self.lists.fetch(tile.visit_lists[step : step + _PREFETCHED_VISITS])
                else:
                    waiting = np.arange(step - visits, len(queries))[:PREFETCHED_QUERIES]
                    items = pages.fetch_ahead(partial(_shortlisted_pages, tile, items.shift), waiting)
            scanned[span] = tile.scanned
        return distances, rows, scanned

    def tiles(
        self, vectors: Array, probes: int, shortlist: int
    ) -> Iterator[tuple[slice, Array, QueryTile, Scratch]]:
        """Cut (q, d) vectors into tiles of bounded memory, and prepare each for a kernel.

        Yields the tile's place in `vectors`, its float64 queries for re-ranking, its state, and scratch.
        """
        models, most_blocks = self.snapshot.models, self.lists.most_blocks
        probes = min(probes, self.lists.count)
        shortlist = max(1, min(shortlist, int(most_blocks[probes - 1]) * LANES))
        scratch = scratch_for(self.arrays, int(most_blocks[0]), shortlist)
        query_bytes = 24 * vectors.shape[1] + 4 * LOCAL_BITS + 12 * (probes + room_for(shortlist))
        for span in split(len(vectors), -(-len(vectors) * query_bytes // _TILE_BYTES)):
            queries = np.ascontiguousarray(models.inputs(vectors[span]), np.float64)
            points, discarded = models.table.projection.decompose(queries, self._axes_product)
            inputs = models.table.network.inputs(points, self._hidden_product)
            yield span, queries, tile_for(inputs, discarded, probes, shortlist), scratch


def _shortlisted_pages(tile: QueryTile, shift: int, queries: Array) -> Array:
    """The ascending pages, of 2^shift rows each, that hold the vectors on these queries' shortlists."""
    return np.unique(tile.rows[queries][np.arange(tile.rows.shape[1]) < tile.held[queries, None]] >> shift)
