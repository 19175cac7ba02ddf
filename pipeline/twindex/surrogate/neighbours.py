"""Near neighbours within the training sample, found through its clusters."""

import numpy as np

from twindex.numerics import Array, Floats
from twindex.surrogate.clusters import Clusters, members


def find_neighbours(points: Floats, clusters: Clusters, queries: Floats, probes: Array, count: int) -> Array:
    """(q, count) rows of the points nearest to each query, nearest first, within its (q, p) probed clusters.

    The first probe should be the nearest cluster. Where the probes hold too few points, -1 fills up.
    """
    lists = members(clusters.owners, len(clusters.centres))
    halves = np.einsum("ij,ij->i", points, points) / 2
    bars = np.full(len(queries), -np.inf, np.float32)
    found = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.float32))]
    # The first cluster sets a bar, which few points of the others pass: little is left to sort.
    for first, columns in ((True, probes[:, :1]), (False, probes[:, 1:])):
        for rows, places in zip(lists, members(columns.ravel(), len(lists)), strict=True):
            if not len(rows) or not len(places):
                continue
            askers = places // columns.shape[1]
            closeness = queries.take(askers, axis=0) @ points.take(rows, axis=0).T
            closeness -= halves[rows]
            if first and len(rows) >= count:
                bars[askers] = np.partition(closeness, -count, axis=1)[:, -count]
            passed = np.flatnonzero(closeness >= bars[askers, None])
            found.append((askers[passed // len(rows)], rows[passed % len(rows)], closeness.take(passed)))
    askers, rows, closeness = (np.concatenate(part) for part in zip(*found, strict=True))
    order = np.argsort(askers << 32 | _falling(closeness))
    askers, rows = askers[order], rows[order]
    ranks = np.arange(len(askers)) - np.searchsorted(askers, np.arange(len(queries)))[askers]
    kept = ranks < count
    neighbours = np.full((len(queries), count), -1)
    neighbours[askers[kept], ranks[kept]] = rows[kept]
    return neighbours


def _falling(values: Floats) -> Array:
    """Integers under 2^32 that rise as the values fall, so that one fast sort can order by two keys."""
    bits = values.view(np.uint32)
    return np.where(bits >> 31, bits, bits ^ 0x7FFFFFFF).astype(np.int64)
