"""k-means for thousands of clusters: the solution that the network starts from."""

import numpy as np
from scipy import sparse

from twindex.numerics import Array, Floats
from twindex.surrogate.network import Network

_ROUNDS = 6


def fit_centres(points: Floats, count: int, rng: np.random.Generator) -> Floats:
    """(count, D) centres of at least `count` distinct (n, D) points."""
    if count <= 64:
        return _lloyd(points, points[rng.choice(len(points), count, replace=False)], 2 * _ROUNDS)
    coarse = fit_centres(points[: 256 * int(count**0.5)], min(64, int(count**0.5)), rng)
    cells = nearest(points, coarse)
    sizes = np.bincount(cells, minlength=len(coarse))
    shares = np.diff(np.cumsum(sizes) * count // len(points), prepend=0)
    starts = []
    for cell in np.flatnonzero(shares):
        members = points[cells == cell]
        starts.append(
            _lloyd(members, members[rng.choice(len(members), shares[cell], replace=False)], _ROUNDS)
        )
    return _lloyd(points, np.vstack(starts), 3)


def nearest(points: Floats, centres: Floats) -> Array:
    """(n,) the nearest centre to each point."""
    return Network.nearest(centres).strongest(points, 1)[:, 0]


def means(points: Floats, owners: Array, fallback: Floats) -> Floats:
    """The mean of each cluster's points, or its row of (count, D) `fallback` if it has none."""
    ones = np.ones(len(points), np.float32)
    members = sparse.csc_array((ones, owners, np.arange(len(points) + 1)), shape=(len(fallback), len(points)))
    sizes = np.bincount(owners, minlength=len(fallback))[:, None]
    return np.where(sizes > 0, (members @ points) / np.maximum(sizes, 1), fallback).astype(np.float32)


def _lloyd(points: Floats, centres: Floats, rounds: int) -> Floats:
    for _ in range(rounds):
        centres = means(points, nearest(points, centres), centres)
    return centres
