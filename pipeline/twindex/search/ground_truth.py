"""The true neighbours of items that stand in for queries during calibration.

A real query comes from outside the collection, and has no copy of itself in it. An item does find its own
copies at once, which would make any search parameters look sufficient. So they are left out of its true
neighbours and of its scan: near copies by their distance, and looser variants by their number.
"""

from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array
from twindex.search.kernels.nearest import NO_ROW
from twindex.search.snapshot import Snapshot

DEPTH = 140
"""True neighbours to find for each query: the most that is tuned for, behind the largest family."""

_FAMILIES = (2, 3, 5, 8, 12, 18, 27, 40)
_FLOOR = (
    0.1  # of the distance to the second strongest bit's centroid, which is a local scale that is seldom 0
)
_TYPICAL = 1.0  # a point's length in the table's units
_STEEP = 4.0  # variants that are looser than this are no easier to find than unrelated items


@dataclass(frozen=True)
class CalibrationQueries:
    vectors: Array  # (q, d)
    relatives: Array  # (q, r) rows that do not count, the query's own first
    neighbours: Array  # (q, k) true neighbours beyond those; NO_ROW where there are too few
    floors: Array  # (q,) float32: nor does anything this near, in the table's units


def copy_floors(snapshot: Snapshot, vectors: Array) -> tuple[Array, Array]:
    """How near to each query its copies lie: in the table's units, and in the index's metric."""
    if not len(vectors):  # a tiny collection has no items to spare as queries
        return np.empty(0, np.float32), np.empty(0)
    table = snapshot.models.table
    points = table.projection.project(snapshot.models.inputs(vectors))
    offsets = points - table.network.centroids[table.network.best_lists(points, 2)[:, -1]]
    scales = np.linalg.norm(offsets, axis=1)
    # Newcomers that lie far from every centroid must not pass for copies of each other.
    floors = _FLOOR * np.minimum(scales, 2 * min(float(np.median(scales)), _TYPICAL))
    lengths = floors.astype(np.float64) * table.projection.scaling.scale
    return floors, np.maximum(
        lengths**2 / 2 if snapshot.cosine else lengths, np.finfo(np.float64).smallest_subnormal
    )


def family_size(distances: Array) -> int:
    """How many of an item's nearest are variants of it, judged from a sample's (q, DEPTH) distances.

    Among unrelated items, log distance grows steadily with log rank. A family shows as a steep stretch first.
    """
    logs = np.log(distances[np.isfinite(distances[:, -1])]) if distances.shape[1] == DEPTH else distances[:0]
    if not len(logs):
        return 0

    def slope(low: int, high: int) -> float:
        return float(np.mean(logs[:, high - 1] - logs[:, low - 1]) / np.log(high / low))

    steady = slope(DEPTH // 2, DEPTH)
    return max((size for size in _FAMILIES if slope(size * 2 // 3, size + 1) > _STEEP * steady), default=0)


def recalls(ranks: Array, sample: CalibrationQueries, shortlist: int) -> Array:
    """The recall of each query that has any true neighbour."""
    real = sample.neighbours != NO_ROW
    counts = real.sum(axis=1)
    shares: Array = ((ranks < shortlist) & real).sum(axis=1)[counts > 0] / counts[counts > 0]
    return shares
