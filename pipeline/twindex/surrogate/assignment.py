"""Choose the IVF lists of items at a cost that does not grow with the table.

The number of lists grows with the root of the collection, so scoring every item against every list would take
n^1.5. A large table's lists are therefore grouped into cells, by k-means on their centroids. Distance picks
an item's cells, and the network's own scores pick among the lists of those cells.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from twindex.numerics import Array, Floats
from twindex.surrogate.network import QuantizerNetwork, highest

MOST_SCORED = 8192
"""The most lists that an item is scored against."""

_NEAREST_CELLS = 64  # of average size, that an item is scored against
_LARGEST_CELL = 4  # times the average. Clumped centroids must not put most of the table into one cell
_TILE_VALUES = 1 << 21


@dataclass(frozen=True, eq=False)
class ListCells:
    """A network's lists in cells of nearby centroids. `best_lists` stands in for the network's own."""

    network: QuantizerNetwork
    coarse: QuantizerNetwork  # scores the cells, the nearest highest
    lists: list[Array]  # of each cell, ascending
    weights: list[Floats]  # of each cell: its columns of `network.stacked`
    most_scored: int

    @classmethod
    def group(cls, network: QuantizerNetwork, most_scored: int) -> Self:
        """The cells depend on nothing but the centroids, so every process makes the same ones."""
        # Searches import this module too, and should not wait for SciPy.
        from twindex.surrogate.clusters import fit_clusters, members

        rng, centroids = np.random.default_rng(0), network.centroids
        average = _average_cell(most_scored)
        clusters = fit_clusters(rng.permutation(centroids), len(centroids) // average, rng)
        nearest = QuantizerNetwork.nearest(clusters.centroids).best_lists(centroids, 1)[:, 0]
        centres, lists, largest = [], [], _LARGEST_CELL * average
        for centre, own in zip(clusters.centroids, members(nearest, len(clusters.centroids)), strict=True):
            for start in range(0, len(own), largest):
                centres.append(centre)
                lists.append(own[start : start + largest])
        weights = [network.stacked.take(own, axis=1) for own in lists]
        return cls(network, QuantizerNetwork.nearest(np.array(centres)), lists, weights, most_scored)

    def nearest_cells(self, points: Floats) -> Array:
        """(n, cells) bool for (n, D) points: the nearest cells, up to `most_scored` lists in all."""
        order = np.argsort(-self.coarse.scores(points), axis=1)
        sizes = np.array([len(own) for own in self.lists], np.int32)
        near = np.empty(order.shape, bool)
        np.put_along_axis(near, order, sizes[order].cumsum(axis=1) <= self.most_scored, axis=1)
        return near

    def best_lists(self, points: Floats, count: int) -> Array:
        """(n, count) int32 lists of (n, D) points, highest score first, from each point's nearest cells."""
        chosen = np.empty((len(points), count), np.int32)
        step = max(1, _TILE_VALUES // (len(self.lists) * count))
        for start in range(0, len(points), step):
            chosen[start : start + step] = self._best_in_tile(points[start : start + step], count)
        return chosen

    def _best_in_tile(self, points: Floats, count: int) -> Array:
        """Keep each cell's `count` best lists, by one matrix product a cell, and then the best of those."""
        inputs = self.network.inputs(points)
        kept_scores = np.full((len(points), len(self.lists), count), -np.inf, np.float32)
        kept_lists = np.zeros(kept_scores.shape, np.int32)
        for cell, near in enumerate(self.nearest_cells(points).T):
            rows = np.flatnonzero(near)
            if not len(rows):
                continue
            scores = inputs.take(rows, axis=0) @ self.weights[cell]
            best = highest(scores.copy(), min(count, scores.shape[1]))
            kept_scores[rows, cell, : best.shape[1]] = np.take_along_axis(scores, best, axis=1)
            kept_lists[rows, cell, : best.shape[1]] = self.lists[cell][best]
        best = highest(kept_scores.reshape(len(points), -1), count)
        return np.take_along_axis(kept_lists.reshape(len(points), -1), best, axis=1)


def list_chooser(
    network: QuantizerNetwork, filed: int, most_scored: int = MOST_SCORED
) -> QuantizerNetwork | ListCells:
    """What chooses the `filed` lists of each item: cells, or the network itself, which scores all lists.

    Cells cannot serve the paper's sigmoid network, whose scores owe nothing to its centroids, nor an item
    that goes into more lists than a cell holds.
    """
    if network.list_count <= most_scored or not network.competitive or filed > _average_cell(most_scored):
        return network
    return ListCells.group(network, most_scored)


def _average_cell(most_scored: int) -> int:
    return max(1, most_scored // _NEAREST_CELLS)
