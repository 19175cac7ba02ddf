"""Jin et al.'s own search: the items under a query's strongest bits, ranked by their activations."""

from functools import lru_cache

import numpy as np

from twindex.numerics import Array
from twindex.search.lists import ListReader
from twindex.search.snapshot import Snapshot
from twindex.surrogate.ranking import WEIGHTS, surrogate_scores

_FEWEST_CACHED_LISTS = 32
_CACHE_BYTES = 128 << 20


def surrogate_search(
    snapshot: Snapshot, lists: ListReader, vectors: Array, k: int, allowed: Array
) -> tuple[Array, Array]:
    """Rank the items in each query's best two lists, or `probed` lists, by `surrogate_scores`.

    More lists are opened while there are fewer than k items. `vectors` is (q, d), and `allowed` has a bool
    for each row. Returns (q, k) distances, which are 1 minus the score, and rows.
    """
    table, models = snapshot.models.table, snapshot.models
    probes = snapshot.settings.table.probed or len(WEIGHTS)

    def points(some: Array) -> Array:
        return table.projection.project(models.inputs(some))

    # Each item of a list has a float32 for every list, so an average list takes 4 bytes for each entry.
    list_bytes = 4 * max(1, snapshot.manifest.items) * snapshot.settings.table.filed

    @lru_cache(max(_FEWEST_CACHED_LISTS, _CACHE_BYTES // list_bytes))
    def listed(list_id: int) -> tuple[Array, Array]:
        rows = lists.rows_in(list_id)
        rows = rows[allowed[rows]]
        parts = [table.network.activations(points(slab)) for _, slab in snapshot.vector_slabs(rows)]
        return rows, np.concatenate(parts or [np.empty((0, lists.count), np.float32)])

    queries = points(vectors)
    distances, rows = np.empty((len(queries), k)), np.empty((len(queries), k), np.int64)
    # Queries with the same best list follow each other, and so find it in the cache.
    for query in np.argsort(table.network.best_lists(queries, 1)[:, 0], kind="stable"):
        list_scores = table.network.scores(queries[query : query + 1])[0]
        found, scores = np.empty(0, np.int64), np.empty(0, np.float32)
        for place, list_id in enumerate(np.argsort(-list_scores, kind="stable").tolist()):
            if place >= probes and len(found) >= k:
                break
            more, activations = listed(list_id)
            found, firsts = np.unique(np.concatenate([found, more]), return_index=True)
            scores = np.concatenate([scores, surrogate_scores(list_scores, activations)])[firsts]
        best = np.argsort(-scores, kind="stable")[:k]
        distances[query], rows[query] = 1 - scores[best], found[best]
    return distances, rows
