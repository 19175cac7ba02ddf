"""Exact distances in float64, and a heap of the nearest rows so far."""

import math

import numpy as np

from twindex.numerics import Array, helper

NO_ROW = np.iinfo(np.int64).max
"""An empty place in a heap, whose distance is infinite."""

_SAFE = (1e-280, 1e280)  # sums of squares in this range discarded nothing to underflow or overflow
_SUM = {"reassoc", "contract"}


@helper()
def distance(vectors: Array, row: int, query: Array, cosine: bool) -> float:
    """The distance from `vectors[row]` to a (d,) query: L2, or 1 - cosine, for which the query has length 1.

    1 - cosine is taken as half the squared distance between unit vectors, which stays accurate near 0.
    """
    if not cosine:
        return _length(vectors, row, 1.0, query, 1.0)
    size = max(_length(vectors, row, 1.0, query, 0.0), 1e-308)
    return 0.5 * _length(vectors, row, 1.0 / size, query, 1.0) ** 2


@helper()
def _length(vectors: Array, row: int, factor: float, query: Array, weight: float) -> float:
    """|factor * vectors[row] - weight * query|, rescaled first if its square would overflow or underflow."""
    total = _squares(vectors, row, factor, query, weight)
    if _SAFE[0] < total < _SAFE[1]:
        return math.sqrt(total)
    peak = 0.0
    for at in range(len(query)):
        peak = max(peak, abs(factor * vectors[row, at] - weight * query[at]))
    if peak == 0 or peak == math.inf:
        return peak
    total = 0.0
    for at in range(len(query)):
        total += ((factor * vectors[row, at] - weight * query[at]) / peak) ** 2
    return peak * math.sqrt(total)


@helper(fastmath=_SUM)
def _squares(vectors: Array, row: int, factor: float, query: Array, weight: float) -> float:
    total = 0.0
    for at in range(len(query)):
        gap = factor * vectors[row, at] - weight * query[at]
        total += gap * gap
    return total


@helper()
def offer(distances: Array, rows: Array, length: float, row: int) -> None:
    """Let a row into a heap whose top is its worst entry. Of equal distances, the lower row is better."""
    if _worse(distances[0], rows[0], length, row):
        _sink(distances, rows, len(rows), length, row)


@helper()
def drain(distances: Array, rows: Array) -> None:
    """Sort a heap in place, nearest first."""
    for size in range(len(rows) - 1, 0, -1):
        length, row = distances[size], rows[size]
        distances[size], rows[size] = distances[0], rows[0]
        _sink(distances, rows, size, length, row)


@helper()
def _sink(distances: Array, rows: Array, size: int, length: float, row: int) -> None:
    """Replace the top of a heap of `size` entries, and move the new entry down to its place."""
    place = 0
    while 2 * place + 1 < size:
        child = 2 * place + 1
        if child + 1 < size:
            child += _worse(distances[child + 1], rows[child + 1], distances[child], rows[child])
        if not _worse(distances[child], rows[child], length, row):
            break
        distances[place], rows[place] = distances[child], rows[child]
        place = child
    distances[place], rows[place] = length, row


@helper()
def _worse(length: float, row: int, other_length: float, other_row: int) -> bool:
    return (length > other_length) | ((length == other_length) & (row > other_row))
