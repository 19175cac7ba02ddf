"""Exact distances from each query to every other item, in bounded memory."""

from collections.abc import Iterator

import numpy as np

from twindex.evaluation.queries import ItemQueries
from twindex.numerics import Array
from twindex.numerics.scaling import unit_rows
from twindex.search.snapshot import Snapshot

_TILE_VALUES = 1 << 26  # each tile of queries reads all vectors once


def distance_rows(snapshot: Snapshot, queries: ItemQueries) -> Iterator[Array]:
    """For each query, (items,) float32 values in the order of its distances. Its own is infinite.

    A row is valid until the next one is asked for. Equal items must get equal values, although a matrix
    product rounds each column in its own way. So the sums are in float64, and that noise is rounded away.
    """
    scaling, rows = snapshot.models.table.projection.scaling, snapshot.columns.rows

    products = snapshot.settings.metric == "ip"

    def points(vectors: Array) -> tuple[Array, Array]:
        moved = scaling.apply(snapshot.models.inputs(vectors)).astype(np.float64)
        return moved, np.einsum("ij,ij->i", moved, moved)

    step = min(len(queries), max(1, _TILE_VALUES // len(rows)))
    table = np.empty((step, len(rows)), np.float32)
    for start in range(0, len(queries), step):
        left, own = points(queries.vectors[start : start + step])
        if products:  # centring and scaling the items keeps their order, but centring the query would not
            left = unit_rows(queries.vectors[start : start + step])
        noise = 8 * (left.shape[1] + 8) * np.finfo(np.float64).eps * own[:, None]
        tile, done = table[: len(left)], 0
        for _, slab in snapshot.vector_slabs(rows):
            right, squares = points(slab)
            block = -2 * left @ right.T
            if not products:
                block += squares
                block += own[:, None]
                block[block < noise] = 0
            tile[:, done : done + len(slab)] = block
            done += len(slab)
        tile[np.arange(len(tile)), queries.places[start : start + step]] = np.inf
        yield from tile
