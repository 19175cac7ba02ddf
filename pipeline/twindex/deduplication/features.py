"""Near-repeats among supplied features: rows within a distance of each other, in the index's metric."""

from collections.abc import Iterator

import numpy as np

from twindex.cluster.executor import Executor
from twindex.deduplication.shared import SharedIndex, nearest, share_index
from twindex.numerics import Array
from twindex.search.index import Index

_NEIGHBOURS = 16
_SEARCHED_ITEMS = 16_384
_GROWTH = 8


def near_repeats(
    executor: Executor, index: Index, stand_ins: Array, preference: Array, threshold: float
) -> Iterator[tuple[int, int, float]]:
    """Each repeat, its keeper and their distance. Items are numbered in the order of their rows.

    In the order of preference, and then of the rows, an item that is no repeat becomes a keeper, and takes
    all that are within the threshold of it and still free. Only items that are their own `stand_ins` count.
    """
    rows, shared = index.snapshot.columns.rows, share_index(executor, index.snapshot)
    free = stand_ins == np.arange(len(rows))
    lots = np.array_split(rows[free], -(-np.count_nonzero(free) // _SEARCHED_ITEMS))
    tasks = [executor.submit("search", _within, shared, lot, threshold, weight=len(lot)) for lot in lots]
    ends, distances, crowded = map(np.concatenate, zip(*executor.gather(tasks), strict=True))
    ends, crowded = stand_ins[np.searchsorted(rows, ends)], np.isin(rows, crowded)
    # The search is approximate, so a pair counts whichever of the two found the other.
    ends, distances = np.concatenate([ends, ends[:, ::-1]]), np.tile(distances, 2)
    order = np.argsort(ends[:, 0], kind="stable")
    others, distances = ends[order, 1], distances[order]
    starts = np.searchsorted(ends[order, 0], np.arange(len(rows) + 1))
    linked = np.flatnonzero(np.diff(starts))
    for keeper in linked[np.argsort(preference[linked], kind="stable")].tolist():
        if not free[keeper]:
            continue
        free[keeper] = False
        span = slice(starts[keeper], starts[keeper + 1])
        found = dict(zip(others[span].tolist(), distances[span].tolist(), strict=True))
        if crowded[keeper]:
            gaps, more = _all_within(index, rows[keeper : keeper + 1], threshold)
            found |= zip(stand_ins[np.searchsorted(rows, more)].tolist(), gaps.tolist(), strict=True)
        for item, distance in found.items():
            if free[item]:
                free[item] = False
                yield item, keeper, distance


def _within(shared: SharedIndex, rows: Array, threshold: float) -> tuple[Array, Array, Array]:
    """(m, 2) pairs of rows within the threshold, their distances, and the rows that may have more."""
    distances, found = nearest(shared.index, shared.index.snapshot.vectors(rows), _NEIGHBOURS)
    near = (distances <= threshold) & (found != rows[:, None])
    pairs = np.stack([rows[np.nonzero(near)[0]], found[near]], axis=1)
    return pairs, distances[near], rows[distances[:, -1] <= threshold]


def _all_within(index: Index, row: Array, threshold: float) -> tuple[Array, Array]:
    """The distances and rows of all items near one: the search grows until it reaches past the threshold."""
    k = _NEIGHBOURS
    while True:
        k *= _GROWTH
        (distances,), (rows,) = nearest(index, index.snapshot.vectors(row), k)
        if distances[-1] > threshold or k >= len(index):
            return distances[distances <= threshold], rows[distances <= threshold]
