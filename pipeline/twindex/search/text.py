"""The nearest pictures to phrases, by measuring every one of the given rows.

This re-ranks for `search.adaptive`, and is the whole search where the IVF lists would save nothing.
"""

import numpy as np

from twindex.numerics import Array
from twindex.search.kernels.exact import offer_rows, sort_heaps
from twindex.search.kernels.nearest import NO_ROW
from twindex.search.snapshot import Snapshot
from twindex.store.pages import Pages

_READ_VALUES = 1 << 23
_SLAB_VALUES = 1 << 18  # few enough to stay in the CPU's cache between two passes


def text_search(
    snapshot: Snapshot, pages: Pages | None, vectors: Array, k: int, among: Array
) -> tuple[Array, Array]:
    """What `exact_search` gives for (q, d) vectors, but sooner, as an embedding needs no rescaling.

    The vectors of the ascending rows `among` come from the cache `pages`, or with None from the store.
    """
    queries = np.ascontiguousarray(snapshot.models.inputs(vectors), np.float64)
    rounded, floors, width = queries.astype(np.float32), np.zeros(len(queries)), queries.shape[1]
    distances, rows = np.full((len(queries), k), np.inf), np.full((len(queries), k), NO_ROW)
    read, step = max(1, _READ_VALUES // width), max(1, _SLAB_VALUES // width)
    for numbers in np.split(among, range(read, len(among), read)):
        stored = snapshot.vectors(numbers) if pages is None else _cached(pages, numbers)
        for start in range(0, len(numbers), step):
            part = slice(start, start + step)
            slab = stored[part].astype(snapshot.vector_type, copy=False)
            bounds = _lower_bounds(rounded, slab.astype(np.float32, copy=False), snapshot.cosine)
            offer_rows(bounds, 1.0, slab, numbers[part], queries, floors, snapshot.cosine, distances, rows)
    sort_heaps(distances, rows)
    return distances, rows


def _cached(pages: Pages, rows: Array) -> Array:
    """The vectors of ascending rows: without a copy, if they lie side by side in the cache."""
    shift = pages.view.shift
    view = pages.fetch(np.unique(rows >> shift))
    places = view.slots[rows >> shift] + rows % (1 << shift)
    vectors: Array = view.pool[slice(places[0], places[-1] + 1) if (np.diff(places) == 1).all() else places]
    return vectors


def _lower_bounds(queries: Array, slab: Array, cosine: bool) -> Array:
    """(q, m) squared L2 distances, less the most that float32 rounding could have added."""
    shrink = np.float32(1 - 3 * (slab.shape[1] + 8) * np.finfo(np.float32).eps)
    products, squares = queries @ slab.T, np.vecdot(slab, slab)
    if cosine:
        products, squares = products / np.sqrt(squares), np.ones_like(squares)
    bounds: Array = shrink * (np.vecdot(queries, queries)[:, None] + squares) - 2 * products
    return bounds
