"""IVF search for phrases, in which each query decides from its own results how far to probe and re-rank.

A phrase lies far from all pictures, so the probes and the shortlist that were calibrated on pictures miss
most of its neighbours. Here a query notes how deep its best results lay, both in the order of the scan and in
the order of the estimates, and goes on until it has looked several times as deep in each and found no better.

The items must have length 1, as those of a model with a text tower do under either metric.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from twindex.numerics import Array
from twindex.numerics.pages import PageView
from twindex.search.ivf import IvfSearcher
from twindex.search.kernels.ivf import search
from twindex.search.kernels.product import BatchIndependentProduct
from twindex.search.kernels.state import scratch_for, tile_for
from twindex.surrogate.lists import LANES

# Among items of length 1, a longer query has the same neighbours. But they then differ by their direction,
# which the local codes hold, far more than by their distance from a centroid.
_LENGTHENING = 8.0

_MARGIN = 3  # how many times as deep as its deepest result a query must have looked
_FEWEST_RESULTS = 20  # that decide, whatever k is: a few may have come early by chance
_RESULTS_PER_STRAGGLER = 100  # of so many results, the deepest one is not waited for
_FIRST_SHORTLIST = 50  # for each result
_FIRST_SCAN = 1 / 16  # of the items
_SCAN_PER_SHORTLIST = 4  # at least, so that copies of one picture cannot fill the scan

# Costs, in vectors of an exact scan. A re-ranked vector is read with the rest of its page.
_QUERY_COST, _ENTRY_COST, _RERANK_COST = 4096, 1 / 16, 6

Rerank = Callable[[Array, int, Array], tuple[Array, Array]]
"""From (1, d) vectors, k and ascending rows, to the (1, k) distances and rows of the nearest of those."""


class Outcome(NamedTuple):
    """One query's (k,) distances and rows, or None where an exact scan is cheaper, and the work it did."""

    nearest: tuple[Array, Array] | None
    scanned: int  # list entries
    reranked: int  # vectors


def worth_probing(k: int, items: int) -> bool:
    """Whether a search among so many items could cost less than an exact scan of them."""
    return _cost(0, _FIRST_SHORTLIST * max(k, _FEWEST_RESULTS)) < items


def _cost(scanned: int, reranked: int) -> float:
    return _QUERY_COST + _ENTRY_COST * scanned + _RERANK_COST * reranked


class AdaptiveSearcher:
    """Searches one version's lists, one query at a time, so that no result can depend on a batch.

    `vectors` is any view of the items' vectors. The kernel takes one, but reads nothing from it here.
    """

    def __init__(self, searcher: IvfSearcher, vectors: PageView) -> None:
        self._searcher, self._vectors, self._lists = searcher, vectors, searcher.lists
        table = searcher.snapshot.models.table
        self._projection, centroids = table.projection, table.network.centroids
        axes = self._projection.axes
        self._axes_product = None if axes is None else BatchIndependentProduct(axes)
        self._rotation_product = BatchIndependentProduct(table.rotation)
        self._centroid_product = BatchIndependentProduct(centroids.T)
        self._centroid_squares = np.einsum("ij,ij->i", centroids, centroids)
        self._list_lanes = np.diff(self._lists.starts, axis=0).sum(axis=1) * LANES

    def search(self, vector: Array, k: int, allowed: Array, rerank: Rerank) -> Outcome:
        """The k nearest to a (d,) vector. `allowed` is a bool for each row: whether it may be a result."""
        items, watched = int(np.count_nonzero(allowed)), max(k, _FEWEST_RESULTS)
        filed = self._searcher.arrays.filed
        point = self._projection.decompose(_LENGTHENING * vector[None], self._axes_product)[0]
        # By centroid, since the quantizer's network was trained on nothing so far away.
        waiting = np.argsort(self._centroid_squares - 2 * self._centroid_product(point)[0], kind="stable")
        # The candidates, in the order of the scan. `best` are places among them.
        rows, estimates, measured = np.empty(0, np.int64), np.empty(0, np.float32), np.empty(0, bool)
        best, distances = np.empty(0, np.int64), np.empty(0)
        unseen, scanned, reranked = allowed.copy(), 0, 0
        depth, shortlist = int(_FIRST_SCAN * items), _FIRST_SHORTLIST * watched
        while True:
            depth = min(max(depth, _SCAN_PER_SHORTLIST * shortlist), items)
            while len(rows) < depth and len(waiting):
                # Enough lists for the missing candidates, if the allowed rows are spread evenly.
                lanes = np.cumsum(self._list_lanes[waiting])
                wanted = max((depth - len(rows)) * self._list_lanes.sum() // (filed * items), scanned // 8)
                if _cost(scanned + wanted, max(reranked, shortlist)) > items:
                    return Outcome(None, scanned, reranked)
                lists, waiting = np.split(waiting, [np.searchsorted(lanes, wanted) + 1])
                found, values = self._scan(point, lists)
                new = np.flatnonzero(unseen[found])
                if filed > 1:
                    new = new[np.sort(np.unique(found[new], return_index=True)[1])]
                unseen[found], scanned = False, scanned + len(found)
                rows, estimates = np.append(rows, found[new]), np.append(estimates, values[new])
                measured = np.append(measured, np.zeros(len(new), bool))

            ordered = np.sort(estimates)
            fresh = np.flatnonzero((estimates <= ordered[:shortlist][-1]) & ~measured)
            if _cost(scanned, reranked + len(fresh)) > items:
                return Outcome(None, scanned, reranked)
            if len(fresh):
                fresh = fresh[np.argsort(rows[fresh])]
                (nearer,), (nearer_rows,) = rerank(vector[None], min(watched, len(fresh)), rows[fresh])
                best = np.append(best, fresh[np.searchsorted(rows[fresh], nearer_rows)])
                distances = np.append(distances, nearer)
                kept = np.lexsort((rows[best], distances))[:watched]
                best, distances = best[kept], distances[kept]
                measured[fresh], reranked = True, reranked + len(fresh)

            # Equal estimates, as of copies, all count as lying where the last of them does.
            safe_shortlist = _safe_depth(np.searchsorted(ordered, estimates[best], side="right"))
            safe_depth = min(_safe_depth(best + 1), items)
            if safe_shortlist <= shortlist and (safe_depth <= len(rows) or not len(waiting)):
                return Outcome((distances[:k], rows[best[:k]]), scanned, reranked)
            # No more than doubled, as better results may yet push out the ones that lay deep.
            shortlist = max(shortlist, min(safe_shortlist, 2 * shortlist))
            depth = min(safe_depth, 2 * len(rows))

    def _scan(self, point: Array, lists: Array) -> tuple[Array, Array]:
        """The rows in `lists`, list by list, and their refined estimates for a (1, D) projected query."""
        ivf, room = self._searcher.arrays, max(1, int(self._list_lanes[lists].sum()))
        # With room for every entry, the kernel drops none and keeps their order. What the projection
        # discarded of the query is given as 0: the codes know nothing of it, so it would only add error.
        tile = tile_for(point, np.zeros(1, np.float32), len(lists), room)
        tile.rotated[:1], tile.visit_lists[:], tile.visit_queries[:] = self._rotation_product(point), lists, 0
        scratch = scratch_for(ivf, int(self._lists.most_blocks[0]), room)
        # Given no queries to re-rank for, the kernel ends after its last visit.
        nothing, no_rows, step = np.empty((0, 1)), np.empty((0, 1), np.int64), 0
        while step < len(lists):
            view = self._lists.fetch(lists[step:])
            step = search(ivf, view, self._vectors, tile, nothing, False, scratch, step, nothing, no_rows)
        return tile.rows[0, : tile.held[0]], tile.estimates[0, : tile.held[0]].view(np.float32)


def _safe_depth(depths: Array) -> int:
    """How deep a query must have looked, if its results lay at these depths, counted from 1."""
    return _MARGIN * int(np.sort(depths)[-1 - len(depths) // _RESULTS_PER_STRAGGLER])
