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
"""True neighbours to find for each query: the largest k that is calibrated, plus the largest family."""

_FAMILIES = (2, 3, 5, 8, 12, 18, 27, 40)
_FLOOR = 0.1  # of the distance to the second best list's centroid: a local scale that is seldom 0
_TYPICAL = 1.0  # the length of a typical projected point
_STEEP = 4.0  # variants that are looser than this are no easier to find than unrelated items


@dataclass(frozen=True)
class CalibrationQueries:
    """Items as queries, with the rows that a search for each should find and those that it should ignore."""

    vectors: Array  # (q, d)
    relatives: Array  # (q, r) rows that are left out: the query's own, then its variants
    neighbours: Array  # (q, k) true neighbours beyond those; NO_ROW where there are too few
    floors: Array  # (q,) float32: anything this near is left out too; in projected units


def copy_floors(snapshot: Snapshot, vectors: Array) -> tuple[Array, Array]:
    """For each of the (q, d) vectors, the distance under which another item counts as its copy.

    Returns it twice, each (q,): between projected points for `CalibrationQueries.floors`, and in the
    index's metric for `exact_search`.
    """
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


def recalls(ranks: Array, sample: CalibrationQueries, shortlist: int) -> Array:
    """The share of each query's true neighbours whose (q, k) `ranks` are under `shortlist`.

    Queries without any true neighbour are left out of the result.
    """
    real = sample.neighbours != NO_ROW
    counts = real.sum(axis=1)
    shares: Array = ((ranks < shortlist) & real).sum(axis=1)[counts > 0] / counts[counts > 0]
    return shares
