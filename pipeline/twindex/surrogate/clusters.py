"""k-means for thousands of clusters: the solution that the network starts from.

A plain round of Lloyd's method compares every point with every centroid. Here coarse cells are clustered one
by one, and the later rounds compare a point only with the centroids near its own.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from twindex.numerics import Array, Floats
from twindex.surrogate.network import QuantizerNetwork, highest

NEARBY = 64
"""Centroids that a cluster's points are compared with, its own included."""

_COARSE_POINTS = 256  # for each cell
_COARSE_ROUNDS = 10
_CELL_ROUNDS = 6
_LOCAL_ROUNDS = 3  # before and after the lists of nearby centroids are renewed
_SMALL_SHARE = 0.3
_TILE_VALUES = 1 << 20


@dataclass(frozen=True)
class Clusters:
    """A k-means solution for n points of D dimensions."""

    centroids: Floats  # (count, D)
    assignments: Array  # (n,) the cluster of each point
    nearby: Array  # (count, min(count, NEARBY)) the clusters around each one, itself first
    cells: Array  # (count,) the coarse cell that each cluster grew in


def fit_clusters(points: Floats, count: int, rng: np.random.Generator) -> Clusters:
    """Cluster (n, D) points, at least `count` of them, distinct and in random order."""
    if count <= NEARBY:
        centroids, assignments = _lloyd(points, count, _COARSE_ROUNDS + _LOCAL_ROUNDS, rng)
        return Clusters(centroids, assignments, _nearby(centroids), np.arange(count))
    centroids, assignments, cells = _cell_by_cell(points, count, rng)
    for _ in range(2):
        nearby = _nearby(centroids)
        for _ in range(_LOCAL_ROUNDS):
            assignments = nearest_nearby(points, Clusters(centroids, assignments, nearby, cells), 1)[:, 0]
            centroids = means(points, assignments, centroids)
    return Clusters(centroids, assignments, nearby, cells)


def nearest_nearby(points: Floats, clusters: Clusters, count: int) -> Array:
    """(n, count) nearest centroids of the (n, D) points that `clusters` assigns, nearest first.

    Only the centroids in `clusters.nearby` of a point's present cluster are compared.
    """
    centroids = clusters.centroids
    halves = np.einsum("ij,ij->i", centroids, centroids) / 2
    chosen = np.empty((len(points), count), np.int32)
    for around, rows in zip(clusters.nearby, members(clusters.assignments, len(centroids)), strict=True):
        closeness = points.take(rows, axis=0) @ centroids.take(around, axis=0).T
        closeness -= halves[around]
        chosen[rows] = around[highest(closeness, count)]
    return chosen


def members(assignments: Array, count: int) -> list[Array]:
    """For each of `count` clusters, the ascending indices of its points in (n,) `assignments`."""
    order = np.argsort(assignments.astype(np.min_scalar_type(count - 1)), kind="stable")  # a radix sort
    ends = np.cumsum(np.bincount(assignments, minlength=count)).tolist()
    return [order[start:end] for start, end in pairwise([0, *ends])]


def means(points: Floats, assignments: Array, fallback: Floats) -> Floats:
    """The mean of each cluster's points, or its row of (count, D) `fallback` if it has none."""
    ones = np.ones(len(points), np.float32)
    owned = sparse.csc_array(
        (ones, assignments, np.arange(len(points) + 1)), shape=(len(fallback), len(points))
    )
    sizes = np.bincount(assignments, minlength=len(fallback))[:, None]
    return np.where(sizes > 0, (owned @ points) / np.maximum(sizes, 1), fallback).astype(np.float32)


def _cell_by_cell(points: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, Array, Array]:
    """Cluster into about sqrt(count) coarse cells, then split each in proportion to its points.

    Returns the centroids, assignments and cells of `Clusters`.
    """
    cell_count = int(count**0.5)
    coarse, _ = _lloyd(points[: _COARSE_POINTS * cell_count], cell_count, _COARSE_ROUNDS, rng)
    cells = members(_nearest(points, coarse), cell_count)
    ends = np.cumsum([len(rows) for rows in cells]) * count // len(points)
    shares = np.diff(ends, prepend=0)
    centroids, assignments = np.empty((count, points.shape[1]), np.float32), np.full(len(points), -1)
    for rows, share, end in zip(cells, shares, ends, strict=True):
        if share:
            centroids[end - share : end], own = _lloyd(points[rows], share, _CELL_ROUNDS, rng)
            assignments[rows] = own + (end - share)
    strays = assignments < 0  # of cells too small for a cluster of their own
    assignments[strays] = _nearest(points[strays], centroids)
    return centroids, assignments, np.repeat(np.arange(cell_count), shares)


def _lloyd(points: Floats, count: int, rounds: int, rng: np.random.Generator) -> tuple[Floats, Array]:
    """Plain k-means from random points: (count, D) centroids and (n,) assignments."""
    centroids = points[rng.choice(len(points), count, replace=False)]
    for left in reversed(range(rounds)):
        assignments = _nearest(points, centroids)
        centroids = means(points, assignments, centroids)
        if left >= 2:
            _even_out(points, assignments, centroids, rng)
    return centroids, assignments


def _even_out(points: Floats, assignments: Array, centroids: Floats, rng: np.random.Generator) -> None:
    """Move the centroids of the smallest clusters, in place, so that each splits one of the largest.

    A long list is also probed often, so uneven lists cost more than their average length suggests.
    """
    sizes = np.bincount(assignments, minlength=len(centroids))
    order = np.argsort(sizes, kind="stable")
    for small, large in zip(order, order[::-1], strict=True):
        if sizes[small] >= _SMALL_SHARE * sizes[large]:
            break
        own = points[assignments == large]
        offsets = own - centroids[large]
        offsets /= max(float(np.abs(offsets).max()), 1e-30)
        axis = offsets[rng.integers(len(own))]
        for _ in range(2):  # power iteration, towards the cluster's longest axis
            axis = (offsets @ axis) @ offsets
        side = offsets @ axis > 0
        if 0 < side.sum() < len(own):
            centroids[small], centroids[large] = own[side].mean(axis=0), own[~side].mean(axis=0)


def _nearest(points: Floats, centroids: Floats) -> Array:
    return QuantizerNetwork.nearest(centroids).best_lists(points, 1)[:, 0]


def _nearby(centroids: Floats) -> Array:
    """(count, min(count, NEARBY)) the nearest centroids to each centroid, itself first."""
    network, width = QuantizerNetwork.nearest(centroids), min(NEARBY, len(centroids))
    nearby = np.empty((len(centroids), width), np.int32)
    step = max(64, _TILE_VALUES // len(centroids))
    for start in range(0, len(centroids), step):
        closeness = network.scores(centroids[start : start + step])
        np.fill_diagonal(closeness[:, start:], np.inf)
        nearby[start : start + step] = highest(closeness, width)
    return nearby
