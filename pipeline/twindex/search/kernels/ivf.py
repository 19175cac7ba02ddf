"""The whole IVF search in one kernel: probe, scan the lists and re-rank, for a tile of queries.

Lists and vectors are paged. The work is a sequence of steps: one for each visit of a query to a list, and
then one for each query's re-ranking. The kernel stops at a step that needs a page which is not in memory,
and goes on from there once the caller has loaded it.
"""

import math

from twindex.numerics import Array, helper, kernel
from twindex.numerics.pages import PageView
from twindex.search.kernels.nearest import NO_ROW, distance, drain, offer
from twindex.search.kernels.probe import probe, schedule
from twindex.search.kernels.scan import BLOCK, finish_shortlist, open_list, scan, update_shortlist
from twindex.search.kernels.simd import prefetch
from twindex.search.kernels.state import IvfArrays, QueryTile, Scratch
from twindex.surrogate.lists import LANES, LOCAL_BITS

START = -1
"""The step before the first."""

_BYTES_AHEAD = 8192


@kernel(_nrt=False, no_cfunc_wrapper=True)
def search(
    ivf: IvfArrays,
    lists: PageView,
    vectors: PageView,
    tile: QueryTile,
    queries: Array,
    cosine: bool,
    scratch: Scratch,
    step: int,
    distances: Array,
    rows: Array,
) -> int:
    """Run from `step`, which is START at first, and return the first step that is not done.

    `queries` is (q, d) float64, of unit length if `cosine`. When the result is the number of visits plus q,
    the (q, k) `distances` and `rows` are complete, nearest first.
    """
    visits = len(tile.visit_lists)
    if step == START:
        probe(ivf, tile, scratch)
        schedule(tile, len(ivf.centroids), scratch.tally)
    if step < visits:
        step = _visit(ivf, lists, tile, scratch, max(step, 0))
        if step < visits:
            return step
        for query in range(len(queries)):
            finish_shortlist(tile, query, ivf.filed > 1, scratch)
    return visits + _rerank(vectors, tile, queries, cosine, step - visits, distances, rows)


@helper()
def _visit(ivf: IvfArrays, lists: PageView, tile: QueryTile, scratch: Scratch, step: int) -> int:
    """Do the visits from `step` on. Returns the first whose list is not in memory, or the number of all."""
    visits = len(tile.visit_lists)
    while step < visits:
        list_id, end = tile.visit_lists[step], step + 1
        while end < visits and tile.visit_lists[end] == list_id:
            end += 1
        blocks, entries = open_list(ivf, lists, list_id, scratch)
        if blocks < 0:
            break
        following = tile.visit_lists[min(end, visits - 1)]
        _prefetch_row(ivf.thresholds, following)
        _prefetch_row(ivf.centroids, following)
        for visit in range(step, end):
            _prefetch_query(tile, tile.visit_queries[min(visit + 1, visits - 1)])
            _prefetch_list(ivf.starts, lists, following, visit - step, end - step)
            query = tile.visit_queries[visit]
            radius = scan(ivf, lists.pool, list_id, blocks, tile, query, scratch)
            update_shortlist(ivf, lists.pool, list_id, blocks, tile, query, radius, scratch)
            tile.scanned[query] += entries
        step = end
    return step


@helper(forceinline=True)
def _prefetch_query(tile: QueryTile, query: int) -> None:
    _prefetch_row(tile.inputs, query)
    for at in range(0, LOCAL_BITS, LANES):
        prefetch(tile.rotated, query * LOCAL_BITS + at)


@helper(forceinline=True)
def _prefetch_list(starts: Array, lists: PageView, list_id: int, part: int, parts: int) -> None:
    """Prefetch one of `parts` parts of the next list, to spread the wait over the visits to this one."""
    for segment in range(starts.shape[1]):
        first, count = starts[list_id, segment], starts[list_id + 1, segment] - starts[list_id, segment]
        count = min(count, 128)
        for block in range(first + count * part // parts, first + count * (part + 1) // parts):
            place = lists.slots[block >> lists.shift] + (block & ((1 << lists.shift) - 1))
            for at in range(0, BLOCK, LANES):
                prefetch(lists.pool, place * BLOCK + at)


@helper(forceinline=True)
def _prefetch_row(array: Array, row: int) -> None:
    width = array.shape[1]
    for at in range(0, min(width, _BYTES_AHEAD // array.itemsize), 64 // array.itemsize):
        prefetch(array, row * width + at)


@helper()
def _rerank(
    vectors: PageView,
    tile: QueryTile,
    queries: Array,
    cosine: bool,
    first: int,
    distances: Array,
    rows: Array,
) -> int:
    """Measure the shortlists of the queries from `first` on exactly. Returns the first query not done.

    Each vector is a cache miss, so a second cursor (`later`, `later_at`) prefetches `lead` vectors ahead,
    running on from one query's shortlist into the next.
    """
    pool = vectors.pool
    lead = max(1, _BYTES_AHEAD // (pool.shape[1] * pool.itemsize))
    later, later_at, owed = first, 0, lead
    for query in range(first, len(queries)):
        heap, heap_rows = distances[query], rows[query]
        for at in range(len(heap)):
            heap[at], heap_rows[at] = math.inf, NO_ROW
        for at in range(tile.held[query]):
            owed += 1
            while owed and later < len(queries):
                if later_at < tile.held[later]:
                    _prefetch_row(pool, _place(vectors, tile.rows[later, later_at]))
                    later_at, owed = later_at + 1, owed - 1
                else:
                    later, later_at = later + 1, 0
            row = tile.rows[query, at]
            if vectors.slots[row >> vectors.shift] < 0:
                return query
            offer(heap, heap_rows, distance(pool, _place(vectors, row), queries[query], cosine), row)
        drain(heap, heap_rows)
    return len(queries)


@helper(forceinline=True)
def _place(pages: PageView, row: int) -> int:
    """Where a row lies in the pool. Meaningless if its page is not in memory."""
    return int(pages.slots[row >> pages.shift] + (row & ((1 << pages.shift) - 1)))
