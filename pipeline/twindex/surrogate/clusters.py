"""k-means for thousands of clusters: the solution that the network starts from.

A plain round of Lloyd's method compares every point with every centre. Here coarse cells are clustered one
by one, and the later rounds compare a point only with the centres near its own.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import sparse

from twindex.numerics import Array, Floats
from twindex.surrogate.network import Network, highest

NEARBY = 64
"""Centres that a cluster's points are compared with, its own included."""

_COARSE_POINTS = 256  # for each cell
_COARSE_ROUNDS = 10
_CELL_ROUNDS = 6
_LOCAL_ROUNDS = 3  # before and after the lists of nearby centres are renewed
_SMALL_SHARE = 0.3
_TILE_VALUES = 1 << 20


@dataclass(frozen=True)
class Clusters:
    centres: Floats  # (count, D)
    owners: Array  # (n,) the cluster of each point
    nearby: Array  # (count, min(count, NEARBY)) the clusters around each one, itself first
    cells: Array  # (count,) the coarse cell that each cluster grew in


def fit_clusters(points: Floats, count: int, rng: np.random.Generator) -> Clusters:
    """Cluster (n, D) points, at least `count` of them, distinct and in random order."""
    if count <= NEARBY:
        centres, owners = _lloyd(points, count, _COARSE_ROUNDS + _LOCAL_ROUNDS, rng)
        return Clusters(centres, owners, _nearby(centres), np.arange(count))
    centres, owners, cells = _cell_by_cell(points, count, rng)
    for _ in range(2):
        nearby = _nearby(centres)
        for _ in range(_LOCAL_ROUNDS):
            owners = nearest_nearby(points, Clusters(centres, owners, nearby, cells), 1)[:, 0]
            centres = means(points, owners, centres)
    return Clusters(centres, owners, nearby, cells)


def nearest_nearby(points: Floats, clusters: Clusters, count: int) -> Array:
    """(n, count) nearest centres of the points that `clusters` owns, among those nearby. Nearest first."""
    centres = clusters.centres
    halves = np.einsum("ij,ij->i", centres, centres) / 2
    chosen = np.empty((len(points), count), np.int32)
    for around, rows in zip(clusters.nearby, members(clusters.owners, len(centres)), strict=True):
        closeness = points.take(rows, axis=0) @ centres.take(around, axis=0).T
        closeness -= halves[around]
        chosen[rows] = around[highest(closeness, count)]
    return chosen


def members(owners: Array, count: int) -> list[Array]:
    """For each of `count` clusters, the places in (n,) `owners` that name it."""
    order = np.argsort(owners.astype(np.min_scalar_type(count - 1)), kind="stable")  # a radix sort
    ends = np.cumsum(np.bincount(owners, minlength=count)).tolist()
    return [order[start:end] for start, end in pairwise([0, *ends])]


def means(points: Floats, owners: Array, fallback: Floats) -> Floats:
    """The mean of each cluster's points, or its row of (count, D) `fallback` if it has none."""
    ones = np.ones(len(points), np.float32)
    owned = sparse.csc_array((ones, owners, np.arange(len(points) + 1)), shape=(len(fallback), len(points)))
    sizes = np.bincount(owners, minlength=len(fallback))[:, None]
    return np.where(sizes > 0, (owned @ points) / np.maximum(sizes, 1), fallback).astype(np.float32)


def _cell_by_cell(points: Floats, count: int, rng: np.random.Generator) -> tuple[Floats, Array, Array]:
    """About sqrt(count) coarse cells, each split into clusters in proportion to its points."""
    cell_count = int(count**0.5)
    coarse, _ = _lloyd(points[: _COARSE_POINTS * cell_count], cell_count, _COARSE_ROUNDS, rng)
    cells = members(_nearest(points, coarse), cell_count)
    ends = np.cumsum([len(rows) for rows in cells]) * count // len(points)
    shares = np.diff(ends, prepend=0)
    centres, owners = np.empty((count, points.shape[1]), np.float32), np.full(len(points), -1)
    for rows, share, end in zip(cells, shares, ends, strict=True):
        if share:
            centres[end - share : end], own = _lloyd(points[rows], share, _CELL_ROUNDS, rng)
            owners[rows] = own + (end - share)
    strays = owners < 0  # of cells too small for a cluster of their own
    owners[strays] = _nearest(points[strays], centres)
    return centres, owners, np.repeat(np.arange(cell_count), shares)


def _lloyd(points: Floats, count: int, rounds: int, rng: np.random.Generator) -> tuple[Floats, Array]:
    centres = points[rng.choice(len(points), count, replace=False)]
    for left in reversed(range(rounds)):
        owners = _nearest(points, centres)
        centres = means(points, owners, centres)
        if left >= 2:
            _even_out(points, owners, centres, rng)
    return centres, owners


def _even_out(points: Floats, owners: Array, centres: Floats, rng: np.random.Generator) -> None:
    """Give up the smallest clusters to halve the largest: a list that is long is also probed often."""
    sizes = np.bincount(owners, minlength=len(centres))
    order = np.argsort(sizes, kind="stable")
    for small, large in zip(order, order[::-1], strict=True):
        if sizes[small] >= _SMALL_SHARE * sizes[large]:
            break
        own = points[owners == large]
        offsets = own - centres[large]
        offsets /= max(float(np.abs(offsets).max()), 1e-30)
        axis = offsets[rng.integers(len(own))]
        for _ in range(2):  # power iteration, towards the cluster's longest axis
            axis = (offsets @ axis) @ offsets
        side = offsets @ axis > 0
        if 0 < side.sum() < len(own):
            centres[small], centres[large] = own[side].mean(axis=0), own[~side].mean(axis=0)


def _nearest(points: Floats, centres: Floats) -> Array:
    return Network.nearest(centres).strongest(points, 1)[:, 0]


def _nearby(centres: Floats) -> Array:
    network, width = Network.nearest(centres), min(NEARBY, len(centres))
    nearby = np.empty((len(centres), width), np.int32)
    step = max(64, _TILE_VALUES // len(centres))
    for start in range(0, len(centres), step):
        closeness = network.strengths(centres[start : start + step])
        np.fill_diagonal(closeness[:, start:], np.inf)
        nearby[start : start + step] = highest(closeness, width)
    return nearby
