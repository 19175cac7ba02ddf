"""Near neighbours within the training sample, found through its clusters."""

import numpy as np

from twindex.numerics import Array, Floats
from twindex.surrogate.clusters import Clusters, members


def find_neighbours(points: Floats, clusters: Clusters, queries: Floats, probes: Array, count: int) -> Array:
    """(q, count) rows of the points nearest to each query, nearest first, within its (q, p) probed clusters.

    The first probe should be the nearest cluster. Where the probes hold too few points, -1 fills up.
    """
    lists = members(clusters.assignments, len(clusters.centroids))
    halves = np.einsum("ij,ij->i", points, points) / 2
    cutoffs = np.full(len(queries), -np.inf, np.float32)
    found = [(np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.float32))]
    # The first cluster sets a bar, which few points of the others pass: little is left to sort.
    for first, columns in ((True, probes[:, :1]), (False, probes[:, 1:])):
        for rows, places in zip(lists, members(columns.ravel(), len(lists)), strict=True):
            if not len(rows) or not len(places):
                continue
            query_numbers = places // columns.shape[1]
            closeness = queries.take(query_numbers, axis=0) @ points.take(rows, axis=0).T
            closeness -= halves[rows]
            if first and len(rows) >= count:
                cutoffs[query_numbers] = np.partition(closeness, -count, axis=1)[:, -count]
            passed = np.flatnonzero(closeness >= cutoffs[query_numbers, None])
            found.append(
                (query_numbers[passed // len(rows)], rows[passed % len(rows)], closeness.take(passed))
            )
    query_numbers, rows, closeness = (np.concatenate(part) for part in zip(*found, strict=True))
    order = np.argsort(query_numbers << 32 | _falling(closeness))
    query_numbers, rows = query_numbers[order], rows[order]
    ranks = (
        np.arange(len(query_numbers)) - np.searchsorted(query_numbers, np.arange(len(queries)))[query_numbers]
    )
    kept = ranks < count
    neighbours = np.full((len(queries), count), -1)
    neighbours[query_numbers[kept], ranks[kept]] = rows[kept]
    return neighbours


def _falling(values: Floats) -> Array:
    """Integers under 2^32 that rise as the values fall, so that one fast sort can order by two keys."""
    bits = values.view(np.uint32)
    return np.where(bits >> 31, bits, bits ^ 0x7FFFFFFF).astype(np.int64)
