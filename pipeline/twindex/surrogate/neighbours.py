"""Near neighbours within the training sample, found through its clusters."""

import numpy as np

from twindex.numerics import Array, Floats
from twindex.surrogate.clusters import Clusters, members


def find_neighbours(points: Floats, clusters: Clusters, queries: Floats, probes: Array, count: int) -> Array:
    """A plain IVF search of (n, D) points, which `clusters` assigns, for (q, D) queries.

    `probes` is (q, p): the clusters to search for each query, the nearest first. Returns (q, count) rows of
    `points`, nearest first, filled up with -1 where those clusters hold too few.
    """
    lists = members(clusters.assignments, len(clusters.centroids))
    halves = np.einsum("ij,ij->i", points, points) / 2
    cutoffs = np.full(len(queries), -np.inf, np.float32)
    found = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.float32))]
    # The first cluster sets a cutoff, which few points of the others pass: little is left to sort.
    for first, columns in ((True, probes[:, :1]), (False, probes[:, 1:])):
        for rows, places in zip(lists, members(columns.ravel(), len(lists)), strict=True):
            if not len(rows) or not len(places):
                continue
            query_ids = places // columns.shape[1]
            closeness = queries.take(query_ids, axis=0) @ points.take(rows, axis=0).T
            closeness -= halves[rows]
            if first and len(rows) >= count:
                cutoffs[query_ids] = np.partition(closeness, -count, axis=1)[:, -count]
            passed = np.flatnonzero(closeness >= cutoffs[query_ids, None])
            found.append((query_ids[passed // len(rows)], rows[passed % len(rows)], closeness.take(passed)))
    query_ids, rows, closeness = (np.concatenate(part) for part in zip(*found, strict=True))
    order = np.argsort(query_ids << 32 | _falling(closeness))
    query_ids, rows = query_ids[order], rows[order]
    ranks = np.arange(len(query_ids)) - np.searchsorted(query_ids, np.arange(len(queries)))[query_ids]
    kept = ranks < count
    neighbours = np.full((len(queries), count), -1)
    neighbours[query_ids[kept], ranks[kept]] = rows[kept]
    return neighbours


def _falling(values: Floats) -> Array:
    """Integers under 2^32 that rise as the values fall, so that one fast sort can order by two keys."""
    bits = values.view(np.uint32)
    return np.where(bits >> 31, bits, bits ^ 0x7FFFFFFF).astype(np.int64)
