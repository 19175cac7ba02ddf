"""The metrics: exact distances in float64, their scaled forms, and a heap of the nearest rows so far."""

import math
from typing import NamedTuple

import numpy as np

from twindex.numerics import Array, helper
from twindex.numerics.scaling import CLIP
from twindex.search.kernels.simd import NEVER, half_value, key_of, value_of

L2, COSINE, INNER_PRODUCT = range(3)

SUM = {"reassoc", "contract"}
"""The liberties that let LLVM vectorise a sum."""

NO_ROW = np.iinfo(np.int64).max
"""An empty place in a heap, whose distance is infinite."""

_UNCLIPPED = 1e-6 * CLIP  # clipping shrinks a product, so no item is ruled out by a limit beyond this
_SAFE = (1e-280, 1e280)  # sums of squares in this range discarded nothing to underflow or overflow


class Space(NamedTuple):
    """An index's metric, and the `Scaling` that takes its vectors to where float32 is safe.

    Estimates and bounds are **scaled distances**, which rank as the metric's do. For L2 and cosine that is
    the squared distance between scaled vectors. For the inner product it is -2 u.x, where u is the query at
    length 1 and x the scaled item.
    """

    metric: int  # L2, COSINE or INNER_PRODUCT
    centre: Array  # (d,) float64
    scale: float


@helper()
def read_vector(vectors: Array, row: int, vector: Array) -> None:
    """Fill the (d,) float64 `vector` from a row of (n, bytes) uint8 `vectors`.

    Those are the bytes of uint8, float16, float32 or float64, and the length of a row tells which. So one
    compiled kernel serves them all.
    """
    stored, width = vectors[row], len(vector)
    if len(stored) == 4 * width:
        copy_values(stored.view(np.float32), vector, width)
    elif len(stored) == 2 * width:
        halves = stored.view(np.uint16)
        for at in range(width):
            vector[at] = half_value(halves[at])
    elif len(stored) == width:
        copy_values(stored, vector, width)
    else:
        copy_values(stored.view(np.float64), vector, width)


@helper()
def copy_values(source: Array, target: Array, count: int) -> None:
    for at in range(count):
        target[at] = source[at]


@helper()
def distance(vectors: Array, row: int, query: Array, metric: int, vector: Array) -> float:
    """The distance from a row, as `read_vector` takes it, to a (d,) float64 query. `vector` is scratch."""
    if vectors.shape[1] == 4 * len(query):
        return _distance(vectors[row].view(np.float32), query, metric)
    read_vector(vectors, row, vector)
    return _distance(vector, query, metric)


@helper()
def _distance(vector: Array, query: Array, metric: int) -> float:
    """Computed in float64. For COSINE, the query has length 1.

    1 - cosine is taken as half the squared distance between unit vectors, which stays accurate near 0.
    """
    if metric == L2:
        return _length(vector, 1.0, query, 1.0)
    if metric == INNER_PRODUCT:
        product = _dot(vector, query)
        return math.inf if math.isnan(product) else 0.0 - product
    return 0.5 * _length(vector, 1.0 / _norm(vector), query, 1.0) ** 2


@helper()
def scale_query(space: Space, query: Array, exact: Array, scaled: Array) -> tuple[float, float]:
    """Fill the (d,) float64 `exact` for `distance`, and the float32 `scaled` for estimates, from a query.

    Returns the `shift` and `unit` that `limit_key` takes.
    """
    copy_values(query, exact, len(query))
    if space.metric != INNER_PRODUCT:
        scale_item(space, exact[: len(query)], scaled)
        return 0.0, space.scale
    length = _norm(query)
    for at in range(len(query)):
        scaled[at] = query[at] / length
    return _dot(space.centre, query), length * space.scale


@helper()
def scale_item(space: Space, vector: Array, scaled: Array) -> None:
    """Fill the (d,) float32 `scaled` from a float64 vector, which for COSINE is first given length 1."""
    if space.metric == COSINE:
        length = _norm(vector)
        for at in range(len(vector)):
            vector[at] /= length
    root = 1 / math.sqrt(space.scale)  # division is slow, and the reciprocal of a tiny scale would overflow
    for at in range(len(vector)):
        scaled[at] = min(max((vector[at] - space.centre[at]) * root * root, -CLIP), CLIP)


@helper()
def limit_key(length: float, metric: int, shift: float, unit: float) -> int:
    """The key of the largest scaled distance that could still tie with a distance of `length`."""
    if metric == INNER_PRODUCT:
        scaled = 2 * (length + shift + 1e-13 * abs(shift)) / unit
        if scaled < -_UNCLIPPED:
            scaled = -_UNCLIPPED
    else:
        scaled = ((math.sqrt(2 * length) + 1e-14 if metric == COSINE else length) / unit) ** 2 + 1e-30
    return int(key_of(np.float32(scaled))) + 1 if abs(scaled) < 1e38 else NEVER - 1


@helper()
def usable(query: Array, metric: int) -> bool:
    """Whether a (d,) query is finite and, for COSINE, has a direction."""
    finite, directed = True, metric != COSINE
    for at in range(len(query)):
        finite &= abs(query[at]) < math.inf
        directed |= query[at] != 0
    return finite and directed


@helper(fastmath=SUM)
def squared_length(vector: Array) -> np.float32:
    total = np.float32(0)
    for at in range(len(vector)):
        total += vector[at] * vector[at]
    return total


@helper()
def peak_of(vector: Array) -> np.float32:
    """The largest size of a value in a float32 vector, but never 0."""
    peak = key_of(np.float32(1e-30))
    for at in range(len(vector)):
        peak = max(peak, key_of(abs(vector[at])))
    return np.float32(value_of(peak))


@helper(fastmath=SUM)
def _dot(vector: Array, query: Array) -> float:
    total = 0.0
    for at in range(len(query)):
        total += vector[at] * query[at]
    return total


@helper()
def _norm(vector: Array) -> float:
    return max(_length(vector, 1.0, vector, 0.0), 1e-308)


@helper()
def _length(vector: Array, factor: float, query: Array, weight: float) -> float:
    """|factor * vector - weight * query|, rescaled first if its square would overflow or underflow."""
    total = _squares(vector, factor, query, weight)
    if _SAFE[0] < total < _SAFE[1]:
        return math.sqrt(total)
    peak = 0.0
    for at in range(len(query)):
        peak = max(peak, abs(factor * vector[at] - weight * query[at]))
    if peak == 0 or peak == math.inf:
        return peak
    total = 0.0
    for at in range(len(query)):
        total += ((factor * vector[at] - weight * query[at]) / peak) ** 2
    return peak * math.sqrt(total)


@helper(fastmath=SUM)
def _squares(vector: Array, factor: float, query: Array, weight: float) -> float:
    total, plain = 0.0, factor == 1 and weight == 1  # LLVM makes a quicker loop for that case
    for at in range(len(query)):
        gap = vector[at] - query[at] if plain else factor * vector[at] - weight * query[at]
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
