"""Distances within a sample, and the radius inside which two items count as neighbours."""

import numpy as np

from twindex.numerics import Array

_RADIUS_QUERIES = 1000


def squared_distances(left: Array, right: Array) -> Array:
    """(n, m) squared L2 distances between (n, d) and (m, d) rows that lie near the origin."""
    squares: Array = (-2 * left) @ right.T
    squares += np.einsum("ij,ij->i", left, left)[:, None]
    squares += np.einsum("ij,ij->i", right, right)
    np.maximum(squares, 0, out=squares)
    return squares


def neighbour_count(wanted: int, rows: int) -> int:
    """C, lowered in a small sample so that neighbours stay a minority."""
    return max(1, min(wanted, rows // 7))


def neighbour_radius(rows: Array, count: int) -> float:
    """The mean distance from a row to its `count`-th nearest other row (TH of Eq. 10)."""
    count = min(count, len(rows) - 1)
    squares = squared_distances(rows[:_RADIUS_QUERIES], rows)
    return float(np.sqrt(np.partition(squares, count, axis=1)[:, count]).mean())
