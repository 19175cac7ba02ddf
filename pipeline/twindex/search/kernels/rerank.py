"""Measure a query's candidates exactly, best first, until no lower bound is left that could beat the k-th."""

import numpy as np

from twindex.numerics import Array, helper
from twindex.numerics.pages import PageView
from twindex.search.kernels.bytewise import lower_bound
from twindex.search.kernels.nearest import distance, limit_key, offer, read_vector
from twindex.search.kernels.paging import place_of, prefetch_row
from twindex.search.kernels.select import mark, smallest, sort_places, unpack
from twindex.search.kernels.simd import NEVER, key_of
from twindex.search.kernels.state import LONGEST_WAVE, QueryState, Scratch
from twindex.surrogate.lists import LANES

_SHORTEST_WAVE = 12
_BYTES_AHEAD = 6144


@helper(forceinline=True)
def rerank(
    vectors: PageView,
    metric: int,
    repeats: bool,
    state: QueryState,
    scratch: Scratch,
    distances: Array,
    rows: Array,
) -> bool:
    """Empty the shortlist into the (k,) heap `distances` and `rows`. False if it stopped for a missing page.

    Candidates go in waves, so that their vectors come from memory side by side. `repeats` says that a row
    may be a candidate twice.
    """
    now, chosen, places = state.progress[0], scratch.chosen, scratch.places
    copied = vectors.derived.shape[1] > 0
    while drop_beyond(min(now["cutoff"], now["limit"]), state, scratch):
        wave = (
            max(_SHORTEST_WAVE, now["measured"] // 2)
            if now["measured"]
            else len(rows) * (3 if copied else 1) + 4
        )
        now["wave"] = min(wave, LONGEST_WAVE)
        count = smallest(state.lowers, now["held"], now["wave"], chosen, scratch.spare)
        for at in range(count):
            places[at] = place_of(vectors, state.rows[chosen[at]])
            if places[at] < 0:
                return False
        now["measured"] += count
        # From here on, `order` holds indices into the wave, and `bounds` the lower bound of each.
        order, bounds = scratch.uppers, scratch.lowers
        for at in range(count):
            order[at], bounds[at] = at, state.lowers[chosen[at]]
            state.lowers[chosen[at]] = NEVER
        if copied:
            count = _tighten(vectors.derived, metric, count, state, scratch)

        lead = max(1, _BYTES_AHEAD // vectors.pool.shape[1])
        for turn in range(-lead, count):
            if turn + lead < count and bounds[order[turn + lead]] <= now["limit"]:
                prefetch_row(vectors.pool, places[order[turn + lead]])
            if turn < 0 or bounds[order[turn]] > now["limit"]:
                continue
            read_vector(vectors.pool, places[order[turn]], scratch.vector)
            row, length = state.rows[chosen[order[turn]]], distance(scratch.vector, state.exact, metric)
            if length <= distances[0] and not (repeats and _holds(rows, row)):
                offer(distances, rows, length, row)
                now["limit"] = limit_key(distances[0], metric, now["shift"], now["unit"])
    return True


@helper(forceinline=True)
def drop_beyond(limit: int, state: QueryState, scratch: Scratch) -> int:
    """Drop the candidates whose lower bounds are over `limit`. Returns how many are left."""
    now, lowers, rows = state.progress[0], state.lowers, state.rows
    for at in range(now["held"], now["held"] + LANES):
        lowers[at] = NEVER
    count = mark(lowers, now["held"], limit, scratch.spare)
    unpack(scratch.spare, count, scratch.chosen)
    for at in range(count):
        kept = np.uint64(scratch.chosen[at])
        lowers[at], rows[at] = lowers[kept], rows[kept]
    now["held"] = count
    return count


@helper(forceinline=True)
def _tighten(copies: Array, metric: int, count: int, state: QueryState, scratch: Scratch) -> int:
    """Replace the wave's bounds by those of the bytewise copies, and put it in their order."""
    order, bounds, places = scratch.uppers, scratch.lowers, scratch.places
    lead, unsorted, kept = max(1, _BYTES_AHEAD // copies.shape[1]), order[LONGEST_WAVE:], 0
    for at in range(-lead, count):
        if at + lead < count:
            prefetch_row(copies, places[at + lead])
        if at >= 0:
            bounds[at] = key_of(np.float32(lower_bound(copies[places[at]], state.scaled, metric)))
            unsorted[kept] = at
            kept += bounds[at] <= state.progress[0]["limit"]
    sort_places(bounds, unsorted, kept, order, scratch.spare)
    return kept


@helper()
def _holds(rows: Array, row: int) -> bool:
    found = False
    for at in range(len(rows)):
        found |= rows[at] == row
    return found
