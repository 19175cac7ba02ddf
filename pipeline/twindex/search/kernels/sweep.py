"""Scan the lists of a round in ascending order, each for all the queries that chose it.

A scan from memory takes several times as long as one from the CPU's cache, so the next list is prefetched
while the queries take turns at this one. A query meets its lists in the same order in any batch.
"""

import numpy as np

from twindex.numerics import Array, helper
from twindex.numerics.bits import lowest_bit
from twindex.numerics.pages import PageView
from twindex.search.kernels.codes import scan_blocks
from twindex.search.kernels.paging import prefetch_row
from twindex.search.kernels.rerank import drop_beyond
from twindex.search.kernels.scan import hold_candidates, lower_cutoff, open_allowed, prepare_scan
from twindex.search.kernels.simd import prefetch
from twindex.search.kernels.state import (
    LONGEST_WAVE,
    PIECE,
    PROBING,
    SCANNED,
    IvfArrays,
    QueryState,
    RowMask,
    Scratch,
    StoppingRule,
    Trace,
    shortlist_room,
    state_in,
)
from twindex.search.kernels.trace import trace_list

_BLOCKS_AHEAD = 128  # the most of a list that is prefetched
_WAVE = np.uint32(LONGEST_WAVE)


@helper()
def sweep(
    ivf: IvfArrays,
    lists: PageView,
    mask: RowMask,
    rule: StoppingRule,
    trace: Trace,
    states: QueryState,
    slots: Array,
    scratch: Scratch,
) -> None:
    """Scan what is left of the rounds of the queries in these `slots`.

    A query's `next_list` is then SCANNED, unless it has stalled there or has first to re-rank.
    """
    chosen = _schedule(mask, states, slots, scratch)
    visits, queue, ahead, begin = scratch.visits, scratch.queue, 0, 0
    # Each list is opened a turn early, so that its blocks come from memory while the one before is scanned.
    for turn in range(-1, chosen):
        count, ahead = ahead, 0
        if turn + 1 < chosen:
            ahead = open_allowed(ivf, lists, mask, queue[turn + 1], scratch.blocks[(turn + 1) & 1])
        if turn < 0:
            continue
        list_id, blocks = queue[turn], scratch.blocks[turn & 1, : max(count, 0)]
        upcoming = scratch.blocks[(turn + 1) & 1, : min(max(ahead, 0), _BLOCKS_AHEAD)]
        end, scratch.tally[list_id] = scratch.tally[list_id], 0
        share = np.uint32(len(upcoming) + end - begin - 1) // np.uint32(end - begin)
        for visit in range(begin, end):
            if len(slots) > 1:
                _prefetch_state(states, visits[visit + 1] // _WAVE)
            state = state_in(states, visits[visit] // _WAVE)
            now = state.progress[0]
            if now["next_list"] != SCANNED or not count:
                continue
            if count < 0:
                now["next_list"], now["stalled"] = list_id, 1
                continue
            part, place = upcoming[(visit - begin) * share :][:share], visits[visit] % _WAVE
            if not _visit(ivf, lists.pool, list_id, blocks, part, place, rule, trace, state, scratch):
                now["next_list"], now["reranking"] = list_id, 1
        begin = end


@helper(forceinline=True)
def _schedule(mask: RowMask, states: QueryState, slots: Array, scratch: Scratch) -> int:
    """Sort the queries' visits by list, into `scratch.visits`. Returns how many lists are in `scratch.queue`.

    `scratch.tally` then has the end of each one's visits. The time does not grow with the lists not chosen.
    """
    tally, wanted, unsorted, total = scratch.tally, scratch.wanted, scratch.unsorted, 0
    for slot in slots:
        now = states.progress[slot, 0]
        first = now["probed"] if now["stage"] == PROBING else now["rescanned"]
        for place in range(now["end"] - first):
            list_id = states.order[slot, first + place]
            if list_id >= now["next_list"] and not (len(mask.rows) and mask.barren[list_id]):
                tally[list_id] += 1
                wanted[list_id >> 6] |= np.uint64(1) << np.uint64(list_id & 63)
                unsorted[total, 0], unsorted[total, 1], total = (
                    list_id,
                    slot * LONGEST_WAVE + place,
                    total + 1,
                )
        now["next_list"] = SCANNED
    chosen = begin = 0
    for word in range(len(wanted)):
        bits, wanted[word] = wanted[word], 0
        while bits:
            scratch.queue[chosen] = list_id = 64 * word + np.int64(lowest_bit(bits))
            tally[list_id], begin = begin, begin + tally[list_id]
            bits, chosen = bits & (bits - np.uint64(1)), chosen + 1
    for at in range(total):
        scratch.visits[tally[unsorted[at, 0]]] = unsorted[at, 1]
        tally[unsorted[at, 0]] += 1
    scratch.visits[total] = 0  # for the last visit to prefetch
    return chosen


@helper(forceinline=True)
def _prefetch_state(states: QueryState, slot: int) -> None:
    prefetch(states.progress, slot)
    prefetch_row(states.point, slot)
    prefetch_row(states.rotated, slot)
    prefetch(states.best, slot * states.best.shape[1])


@helper(forceinline=True)
def _visit(
    ivf: IvfArrays,
    pool: Array,
    list_id: int,
    blocks: Array,
    upcoming: Array,
    place: int,
    rule: StoppingRule,
    trace: Trace,
    state: QueryState,
    scratch: Scratch,
) -> bool:
    """Scan the list in this `place` of a query's round. False if its shortlist filled up on the way."""
    now, room, tracing = state.progress[0], shortlist_room(rule.watched), len(trace.rows) > 0
    terms, square = prepare_scan(ivf, list_id, rule.margin, state, scratch)
    while now["block"] < len(blocks):
        if now["held"] > room and drop_beyond(now["cutoff"], state, scratch) > room // 2:
            return False
        piece = blocks[now["block"] :][:PIECE]
        entries, lowest, least = scan_blocks(
            pool, piece, upcoming, scratch.tables, terms, scratch.lowers, scratch.uppers
        )
        if tracing:
            least = trace_list(trace, pool, piece, ivf.space.metric, rule.margin, state, scratch)
        if now["stage"] == PROBING:
            if least < state.best[0]:
                lower_cutoff(len(piece), rule.watched, state, scratch)
            found = state.findings[place]
            if now["block"]:
                entries, least = entries + found["entries"], min(least, found["least"])
            found["entries"], found["least"], found["square"] = entries, least, square
        if lowest <= now["cutoff"] and not tracing:
            hold_candidates(pool, piece, state, scratch)
        now["block"], upcoming = now["block"] + len(piece), upcoming[:0]
    now["block"] = 0
    return True
