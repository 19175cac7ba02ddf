"""IVF search and the public codes, compared with exact search."""

import math
from collections.abc import Sequence

import numpy as np

from twindex.evaluation.curves import Counts, precision_at
from twindex.evaluation.queries import ItemQueries, without_selves
from twindex.evaluation.radii import curve, hamming_rows, tally
from twindex.evaluation.results import Curve, Depth
from twindex.numerics import Array
from twindex.search.index import Index

_ROUNDING = 1e-12


def against_exact(
    index: Index, queries: ItemQueries, ks: Sequence[int], neighbours: int
) -> tuple[list[Depth], Curve]:
    """A `Depth` for each k, and the curve in which each query's `neighbours` nearest items are relevant."""
    rankings, bits = index.rankings, index.bits
    true, rows = without_selves(*rankings.exact(queries.vectors, max(*ks, neighbours) + 1), queries)
    places = np.searchsorted(index.snapshot.columns.rows, rows)
    total, radii = np.empty((len(queries), bits + 1), np.int64), np.empty(places.shape, np.int64)
    for at, distances in enumerate(hamming_rows(index, queries)):
        total[at], radii[at] = tally(distances, bits), distances[places[at]]

    def counts(k: int) -> Counts:
        return Counts(np.array([tally(own[:k], bits) for own in radii]), total)

    depths = []
    for k in ks:
        each = recalls(ivf_neighbours(index, queries, k)[0], true[:, :k])
        depths.append(
            Depth(
                k=k,
                recall=float(each.mean()),
                error=float(each.std() / math.sqrt(max(1, len(each) - 1))),
                scanned=float(rankings.scanned(queries.vectors, k).mean() / len(index)),
                hamming_recall=float(precision_at(counts(k), k).mean()),
            )
        )
    return depths, curve(counts(neighbours))


def ivf_neighbours(index: Index, queries: ItemQueries, k: int) -> tuple[Array, Array]:
    """(q, k) distances and rows of other items, found with the stopping rule of a search for k."""
    # The query finds itself, so the rule must watch one more item.
    if rule := index.rankings.rule(k):
        rule = rule._replace(watched=rule.watched + index.snapshot.models.table.filed)
    distances, rows, _ = index.rankings.with_work(queries.vectors, k + 1, None, rule=rule)
    return without_selves(distances, rows, queries)


def recalls(found: Array, true: Array) -> Array:
    """(q,) recalls, from the (q, k) distances of what was found and of the true neighbours.

    Any item as far as the last true neighbour may stand in for it, but never for a nearer one.
    """
    last = true[:, -1:]
    low, high = last * (1 - _ROUNDING * np.sign(last)), last * (1 + _ROUNDING * np.sign(last))
    tied = ((found >= low) & (found <= high)).sum(axis=1)
    shares: Array = ((found < low).sum(axis=1) + np.minimum(tied, (true >= low).sum(axis=1))) / true.shape[1]
    return shares
