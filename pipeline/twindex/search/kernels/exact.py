"""Exact search's inner loop: a float32 bound rules out most rows, and the rest are measured in float64."""

import math

from twindex.numerics import Array, helper, kernel
from twindex.search.kernels.nearest import distance, drain, offer

_RUN = 64


@kernel(_nrt=False, no_cfunc_wrapper=True)
def offer_rows(
    bounds: Array,
    scale: float,
    vectors: Array,
    rows: Array,
    queries: Array,
    floors: Array,
    cosine: bool,
    best_distances: Array,
    best_rows: Array,
) -> None:
    """Offer the `vectors`, whose `rows` ascend, to each query's heap, but for those nearer than its floor.

    `bounds` is (queries, vectors): lower bounds of the squared L2 distances, in units of `scale` squared.
    """
    for query in range(len(queries)):
        heap, heap_rows, own = best_distances[query], best_rows[query], bounds[query]
        limit = _limit(heap[0], scale, cosine)
        for start in range(0, len(vectors), _RUN):
            run = own[start : start + _RUN]
            hopeful = False
            for at in range(len(run)):
                hopeful |= run[at] <= limit
            if not hopeful:
                continue
            for at in range(start, start + len(run)):
                if own[at] <= limit:
                    length = distance(vectors, at, queries[query], cosine)
                    if length >= floors[query]:
                        offer(heap, heap_rows, length, rows[at])
                        limit = _limit(heap[0], scale, cosine)


@kernel(_nrt=False, no_cfunc_wrapper=True)
def sort_heaps(best_distances: Array, best_rows: Array) -> None:
    for query in range(len(best_rows)):
        drain(best_distances[query], best_rows[query])


@helper()
def _limit(worst: float, scale: float, cosine: bool) -> float:
    if worst == 0:
        return -math.inf  # later rows could only tie, and lose; this keeps thousands of copies cheap
    length = (math.sqrt(2 * worst) + 1e-14 if cosine else worst) / scale
    return length * length + 1e-30
