"""Judge a network by what held-out queries must scan to reach their neighbours."""

from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array, Floats
from twindex.surrogate.clusters import Clusters
from twindex.surrogate.neighbours import find_neighbours
from twindex.surrogate.network import QuantizerNetwork

# Neighbours lie further apart in a sample than in the collection, so these stand for higher recalls there.
RECALLS = (0.85, 0.9, 0.95)

_NEIGHBOURS = 5
_PROBES = 64
_SAMPLE_POINTS = 16_384


@dataclass(frozen=True)
class ValidationSet:
    """Held-out queries with their near neighbours, on which candidate networks are compared."""

    queries: Floats  # (q, D), unseen in training
    neighbours: Floats  # (m, D): the neighbours of all the queries
    query_ids: Array  # (m,) the query of each neighbour
    sample: Floats  # (c, D): random points, to tell the length of each list


def make_validation_set(points: Floats, clusters: Clusters, queries: Floats) -> ValidationSet:
    """Find the neighbours of (q, D) queries among (n, D) points, which are in random order.

    They are sought through the k-means clusters, so any bias is in favour of k-means, not of training.
    """
    probes = QuantizerNetwork.nearest(clusters.centroids).best_lists(queries, _PROBES)
    rows = find_neighbours(points, clusters, queries, probes, _NEIGHBOURS)
    return ValidationSet(queries, points[rows[rows >= 0]], np.nonzero(rows >= 0)[0], points[:_SAMPLE_POINTS])


def share_scanned(network: QuantizerNetwork, validation: ValidationSet) -> float:
    """The share of the items, from 0 to 1, that a query scans to reach its neighbours. Lower is better.

    It is the geometric mean over RECALLS, each interpolated between numbers of probes.
    """
    sizes = np.bincount(network.best_lists(validation.sample, 1)[:, 0], minlength=network.list_count)
    probes = network.best_lists(validation.queries, _PROBES)
    hits = probes[validation.query_ids] == network.best_lists(validation.neighbours, 1)
    recalls = np.cumsum([0, *hits.mean(axis=0)])
    shares = np.cumsum([0, *sizes[probes].mean(axis=0)]) / len(validation.sample)
    needed = np.interp(RECALLS, [*recalls, 1], [*shares, 1])
    return float(needed.prod() ** (1 / len(RECALLS)))
