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
    """Offer (m, d) `vectors`, whose (m,) `rows` ascend, to the (q, k) heaps of (q, d) float64 `queries`.

    `bounds` is (q, m): lower bounds of the squared L2 distances, in units of `scale` squared. Only vectors
    whose bound could beat the worst in the heap are measured. Those nearer than (q,) `floors` are left out.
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
    """Sort each of the (q, k) heaps in place, nearest first."""
    for query in range(len(best_rows)):
        drain(best_distances[query], best_rows[query])


@helper()
def _limit(worst: float, scale: float, cosine: bool) -> float:
    """The largest bound that could still beat the distance `worst`, in the units of the bounds."""
    if worst == 0:
        return -math.inf  # later rows could only tie, and lose; this keeps thousands of copies cheap
    length = (math.sqrt(2 * worst) + 1e-14 if cosine else worst) / scale
    return length * length + 1e-30
