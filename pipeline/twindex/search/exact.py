"""Exact search: the reference that recall is measured against.

A float32 matrix product gives a lower bound on each distance, which rules out nearly all rows. The kernel
measures the rest in float64.
"""

import numpy as np

from twindex.numerics import Array
from twindex.search.kernels.exact import offer_rows, sort_heaps
from twindex.search.kernels.nearest import NO_ROW
from twindex.search.snapshot import Snapshot

_TILE_VALUES = 1 << 20


def exact_search(
    snapshot: Snapshot, vectors: Array, k: int, among: Array, floors: Array | None = None
) -> tuple[Array, Array]:
    """The k nearest of the ascending rows `among`, for each of the (q, d) vectors.

    Returns (q, k) float64 distances in the index's metric, and int64 rows: nearest first, ties to the lower
    row. Rows nearer to a query than its distance in (q,) `floors` are left out. If too few remain, the last
    rows are NO_ROW, at an infinite distance.

    Only the vectors of `among` are read, and nothing is held for other rows, so a large collection can be
    searched in small parts. Deleted rows are for the caller to leave out.
    """
    floors = np.zeros(len(vectors)) if floors is None else floors
    scaling = snapshot.models.projection.scaling
    queries = np.ascontiguousarray(snapshot.models.inputs(vectors), np.float64)
    left = _with_squares(scaling.apply(queries), query=True)
    distances, rows = np.full((len(queries), k), np.inf), np.full((len(queries), k), NO_ROW)
    for numbers, slab in snapshot.vector_slabs(among):
        right = _with_squares(scaling.apply(snapshot.models.inputs(slab)), query=False)
        slab = slab.astype(snapshot.vector_type, copy=False)
        step = max(1, _TILE_VALUES // len(slab))
        for start in range(0, len(queries), step):
            tile = slice(start, start + step)
            heaps = distances[tile], rows[tile]
            offer_rows(
                left[tile] @ right.T,
                scaling.scale,
                slab,
                numbers,
                queries[tile],
                floors[tile],
                snapshot.cosine,
                *heaps,
            )
    sort_heaps(distances, rows)
    return distances, rows


def _with_squares(points: Array, query: bool) -> Array:
    """Extend (n, d) points by two columns, so that query times item is a bound on their squared distance.

    The product is |q|^2 + |x|^2 - 2 q.x, less the most that float32 rounding could have added.
    """
    slack = 3 * (points.shape[1] + 8) * np.finfo(np.float32).eps
    squares = np.einsum("ij,ij->i", points, points) * (1 - slack)
    ones = np.ones_like(squares)
    return np.column_stack([-2 * points, squares, ones] if query else [points, ones, squares])
