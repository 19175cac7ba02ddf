"""The true neighbours of items that stand in for queries during calibration.

A real query comes from outside the collection, and has no copy of itself in it. An item does find its own
copies at once, which would make any search parameters look sufficient. So they are left out of its true
neighbours and of its scan: near copies by their distance, and looser variants by their number.
"""

from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array
from twindex.search.snapshot import Snapshot

DEPTH = 140
"""True neighbours to find for each query: a k of 100, plus the largest family."""

SPARSENESS = 8
"""For a larger k, neighbours are found among one row in so many. They are then a fair sample of the k."""

_FAMILIES = (2, 3, 5, 8, 12, 18, 27, 40)
_FLOOR = 0.1  # of the distance to the second best list's centroid: a local scale that is seldom 0
_TYPICAL = 1.0  # the length of a typical projected point
_STEEP = 2.0  # times the steady slope. Unrelated items stay under 1.4, even at the first ranks


@dataclass(frozen=True)
class CalibrationQueries:
    """Items as queries, with the rows that a search for each should find and those that it should ignore."""

    vectors: Array  # (q, d)
    relatives: Array  # (q, r) rows that are left out: the query's own, then its variants
    neighbours: Array  # (q, k) true neighbours beyond those; NO_ROW where there are too few
    floors: Array  # (q,) anything this near is left out too
    furthest: Array  # (q,) the distance of the last neighbour


def is_sampled(rows: Array) -> Array:
    """Picks one in SPARSENESS of the rows, in no pattern that a collection's order could follow."""
    mixed = (rows.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    picked: Array = mixed < np.uint64(2**64 // SPARSENESS)
    return picked


def copy_floors(snapshot: Snapshot, vectors: Array) -> Array:
    """For each of the (q, d) vectors, the distance under which another item counts as its copy.

    An inner product does not tell copies from other items, so under `ip` nothing is that near.
    """
    if snapshot.settings.metric == "ip" or not len(vectors):
        return np.full(len(vectors), -np.inf)
    scales = centroid_distances(snapshot, vectors, 2)
    # Newcomers that lie far from every centroid must not pass for copies of each other.
    floors = _FLOOR * np.minimum(scales, 2 * min(float(np.median(scales)), _TYPICAL))
    lengths = floors.astype(np.float64) * snapshot.space.scale
    tiniest = np.finfo(np.float64).smallest_subnormal
    distances: Array = np.maximum(lengths**2 / 2 if snapshot.cosine else lengths, tiniest)
    return distances


def centroid_distances(snapshot: Snapshot, vectors: Array, rank: int) -> Array:
    """For (q, d) vectors: how far each one's point lies from the centroid of its `rank`-th best list."""
    table = snapshot.models.table
    points = table.projection.project(snapshot.models.inputs(vectors))
    offsets = points - table.network.centroids[table.network.best_lists(points, rank)[:, -1]]
    distances: Array = np.linalg.norm(offsets, axis=1)
    return distances


def family_size(distances: Array) -> int:
    """How many of a typical item's nearest neighbours are variants of it, such as crops of one picture.

    `distances` is (q, DEPTH), ascending. Among unrelated items, log distance grows steadily with log rank.
    A family of variants shows as a much steeper stretch, where the family ends.
    """
    logs = np.log(distances[np.isfinite(distances[:, -1])]) if distances.shape[1] == DEPTH else distances[:0]
    if not len(logs):
        return 0

    def slope(low: int, high: int) -> float:
        return float(np.mean(logs[:, high - 1] - logs[:, low - 1]) / np.log(high / low))

    steady = slope(DEPTH // 2, DEPTH)
    return max((size for size in _FAMILIES if slope(size * 2 // 3, size + 1) > _STEEP * steady), default=0)
