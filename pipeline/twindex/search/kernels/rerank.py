"""Measure a query's candidates exactly, best first, until no lower bound is left that could beat the k-th."""

import numpy as np

from twindex.numerics import Array, helper
from twindex.numerics.pages import PageView
from twindex.search.kernels.bytewise import lower_bound, round_query
from twindex.search.kernels.nearest import Space, distance, limit_key, offer, scale_query
from twindex.search.kernels.paging import place_of, prefetch_row
from twindex.search.kernels.select import mark, smallest, sort_places, unpack
from twindex.search.kernels.simd import NEVER, key_of, prefetch
from twindex.search.kernels.state import LONGEST_WAVE, QueryState, Scratch
from twindex.surrogate.lists import LANES

_SHORTEST_WAVE = 32
_BYTES_AHEAD = 6144


@helper(forceinline=True)
def rerank(
    vectors: PageView,
    space: Space,
    repeats: bool,
    state: QueryState,
    scratch: Scratch,
    query: Array,
    distances: Array,
    rows: Array,
) -> bool:
    """Empty the shortlist into the (k,) heap `distances` and `rows`. False if it stopped for a missing page.

    Candidates go in waves, so that their vectors come from memory side by side. `repeats` says that a row
    may be a candidate twice.
    """
    now, chosen, places = state.progress[0], scratch.chosen, scratch.places
    metric, copied = space.metric, vectors.derived.shape[1] > 0
    scale_query(space, query, scratch.query, scratch.query_scaled)
    rounded = round_query(scratch.query_scaled, scratch.rounded.levels[0]) if copied else (0.0, 0.0)
    first_read = vectors.derived.view(np.uint8) if copied else vectors.pool
    while drop_beyond(min(now["cutoff"], now["limit"]), state, scratch):
        wave = (
            max(_SHORTEST_WAVE, now["measured"] // 2)
            if now["measured"]
            else len(rows) * (3 if copied else 1) + 4
        )
        if not now["measured"]:
            for at in range(min(now["held"], LONGEST_WAVE)):
                prefetch(vectors.slots, state.rows[at] >> vectors.shift)
        now["wave"] = min(wave, LONGEST_WAVE)
        if now["held"] <= now["wave"]:
            count = now["held"]
            for at in range(count):
                chosen[at] = at
        else:
            count = smallest(state.lowers, now["held"], now["wave"], chosen, scratch.spare)
        for at in range(count):
            places[at] = place_of(vectors, state.rows[chosen[at]])
            if places[at] < 0:
                return False
            prefetch(first_read, places[at] * first_read.shape[1])
        now["measured"] += count
        # From here on, `order` holds indices into the wave, and `bounds` the lower bound of each.
        order, bounds = scratch.ranked[1], scratch.keys
        for at in range(count):
            order[at], bounds[at] = at, state.lowers[chosen[at]]
            state.lowers[chosen[at]] = NEVER
        if copied:
            count = _tighten(vectors.derived, metric, rounded, count, state, scratch)

        lead = max(1, _BYTES_AHEAD // vectors.pool.shape[1])
        for turn in range(-lead, count):
            if turn + lead < count and bounds[order[turn + lead]] <= now["limit"]:
                prefetch_row(vectors.pool, places[order[turn + lead]])
            if turn < 0 or bounds[order[turn]] > now["limit"]:
                continue
            row = state.rows[chosen[order[turn]]]
            length = distance(vectors.pool, places[order[turn]], scratch.query, metric, scratch.vector)
            if length <= distances[0] and not (repeats and _holds(rows, row)):
                offer(distances, rows, length, row)
                now["limit"] = limit_key(distances[0], metric, now["shift"], now["unit"])
    return True


@helper(forceinline=True)
def prefetch_shortlist(state: QueryState, queries: Array) -> None:
    """Start loading what `rerank` reads first."""
    now = state.progress[0]
    for at in range(0, now["held"] + LANES, LANES):
        prefetch(state.lowers, at)
        prefetch(state.rows, at)
        prefetch(state.rows, at + LANES // 2)
    prefetch_row(queries, now["query"])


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
def _tighten(
    copies: Array, metric: int, rounded: tuple[float, float], count: int, state: QueryState, scratch: Scratch
) -> int:
    """Replace the wave's bounds by those of the bytewise copies, and put it in their order."""
    order, bounds, places = scratch.ranked[1], scratch.keys, scratch.places
    lead, unsorted, kept = max(1, _BYTES_AHEAD // copies.shape[1]), scratch.ranked[0], 0
    levels, width = scratch.rounded.levels[0], len(scratch.query)
    for at in range(min(lead, count)):
        prefetch_row(copies, places[at])
    for at in range(count):
        upcoming = places[min(at + lead, count - 1)]
        bound = lower_bound(copies, places[at], upcoming, levels, rounded, width, metric)
        bounds[at], unsorted[kept] = key_of(np.float32(bound)), at
        kept += bounds[at] <= state.progress[0]["limit"]
    sort_places(bounds, unsorted, kept, order, scratch.spare)
    return kept


@helper()
def _holds(rows: Array, row: int) -> bool:
    found = False
    for at in range(len(rows)):
        found |= rows[at] == row
    return found
