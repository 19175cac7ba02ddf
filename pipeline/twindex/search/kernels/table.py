"""The default search, fused: probe the table, scan the lists, and re-rank, one query after another.

Lists and vectors are paged. A query that meets a page not in memory is left pending, with the pages that it
needs marked, and the caller runs it again once they are loaded.
"""

import math

from twindex.numerics import Array, helper, kernel
from twindex.search.kernels.nearest import NO_ROW, distance, drain, offer
from twindex.search.kernels.scan import Directory, Probes, Scratch, refine, scan, shortlist, want_lists
from twindex.search.kernels.select import NEVER, count_at_most
from twindex.search.kernels.vectors import prefetch
from twindex.store.pages import PageView
from twindex.surrogate.lists import LANES

_BYTES_AHEAD = 16384


@kernel(_nrt=False, no_cfunc_wrapper=True)
def search(
    directory: Directory,
    lists: PageView,
    vectors: PageView,
    probes: Probes,
    queries: Array,
    cosine: bool,
    scratch: Scratch,
    pending: Array,
    wanted_lists: Array,
    wanted_vectors: Array,
    distances: Array,
    rows: Array,
    scanned: Array,
) -> None:
    """Fill (q, k) `distances` and `rows` for the `pending` queries."""
    for query in range(len(queries)):
        if not pending[query]:
            continue
        blocks = scan(directory, lists, probes, query, scratch)
        if blocks >= 0:
            candidates = refine(directory, lists.pool, probes.projected[query], blocks, scratch)
            count = shortlist(lists.pool, candidates, directory.filed > 1, scratch)
            if _locate(vectors, scratch, count):
                _rerank(vectors.pool, queries[query], cosine, scratch, count, distances[query], rows[query])
                scanned[query] = count_at_most(scratch.values, blocks * LANES, NEVER - 1)
                pending[query] = False
                continue
            for at in range(count):
                wanted_vectors[scratch.rows[at] >> vectors.shift] = True
        want_lists(directory, lists.shift, scratch.bits, wanted_lists)


@helper()
def _locate(vectors: PageView, scratch: Scratch, count: int) -> bool:
    """Put the shortlist's places in the pool into `scratch.seen`, if all of them are in memory."""
    for at in range(count):
        row = scratch.rows[at]
        slot = vectors.slots[row >> vectors.shift]
        if slot < 0:
            return False
        scratch.seen[at] = slot + (row & ((1 << vectors.shift) - 1))
    return True


@helper()
def _rerank(
    pool: Array, query: Array, cosine: bool, scratch: Scratch, count: int, distances: Array, rows: Array
) -> None:
    for at in range(len(rows)):
        distances[at], rows[at] = math.inf, NO_ROW
    places, width, line = scratch.seen, pool.shape[1], 64 // pool.itemsize
    ahead = max(1, _BYTES_AHEAD // (width * pool.itemsize))
    for at in range(-ahead, count):
        if at + ahead < count:
            for offset in range(0, min(width, _BYTES_AHEAD // pool.itemsize), line):
                prefetch(pool, places[at + ahead] * width + offset)
        if at >= 0:
            offer(distances, rows, distance(pool, places[at], query, cosine), scratch.rows[at])
    drain(distances, rows)
