"""The whole IVF search in one kernel: each query probes, scans and re-ranks until it has enough.

Lists and vectors are paged. A query that needs a page which is not in memory stalls: it keeps its slot of the
states, and the kernel goes on to the next query. Once the caller has loaded what the stalled queries lack, it
calls again, and they go on where they stopped. Nothing that a query does depends on any other.
"""

import math

from twindex.numerics import Array, helper, kernel
from twindex.numerics.pages import PageView
from twindex.search.kernels.nearest import NO_ROW, drain, usable
from twindex.search.kernels.prepare import prepare_group, start
from twindex.search.kernels.probe import has_probed_enough, order_lists, weigh_list
from twindex.search.kernels.rerank import drop_beyond, rerank
from twindex.search.kernels.scan import bound_entries, hold_candidates, lower_cutoff, open_allowed
from twindex.search.kernels.state import (
    FINISHING,
    GROUP,
    IDLE,
    PROBING,
    RESCANNING,
    IvfArrays,
    QueryState,
    RowMask,
    Scratch,
    StoppingRule,
    Trace,
    shortlist_room,
)
from twindex.search.kernels.trace import trace_list

DONE = -1
REFUSED = -2
"""A query is not finite, or has no direction where the metric needs one."""


@kernel(_nrt=False, no_cfunc_wrapper=True)
def search(
    ivf: IvfArrays,
    lists: PageView,
    vectors: PageView,
    mask: RowMask,
    rule: StoppingRule,
    trace: Trace,
    states: QueryState,
    scratch: Scratch,
    queries: Array,
    first: int,
    work: Array,
    distances: Array,
    rows: Array,
) -> int:
    """Go on with the stalled queries, then start the (q, d) float64 `queries` from `first` while slots last.

    Returns DONE, REFUSED, or the `first` for the next call. When DONE, the (q, k) `distances` and `rows` are
    complete, nearest first, and (q, 3) `work` has each query's lists probed, entries scanned and candidates
    re-ranked.
    """
    slots, resumed, free, stalled = len(states.progress), 0, 0, False
    query = group = group_end = first
    while True:
        if resumed < slots:
            slot, resumed = resumed, resumed + 1
            if states.progress[slot, 0]["stage"] == IDLE:
                continue
            state = _slot(states, slot)
        else:
            while free < slots and states.progress[free, 0]["stage"] != IDLE:
                free += 1
            if free == slots or query == len(queries):
                return query if stalled else DONE
            if query == group_end:
                group, group_end = query, min(query + GROUP, len(queries))
                if not usable(queries[group:group_end], ivf.space.metric):
                    return REFUSED
                prepare_group(ivf, queries[group:group_end], scratch)
            state = _slot(states, free)
            start(ivf, scratch, query - group, query, rule.watched, state)
            for at in range(rows.shape[1]):
                distances[query, at], rows[query, at] = math.inf, NO_ROW
            query += 1

        now = state.progress[0]
        own = now["query"]
        if _advance(ivf, lists, vectors, mask, rule, trace, state, scratch, distances[own], rows[own]):
            drain(distances[own], rows[own])
            work[own, 0], work[own, 1], work[own, 2] = now["probed"], now["scanned"], now["measured"]
            now["stage"] = IDLE
        else:
            stalled = True


@helper()
def _advance(
    ivf: IvfArrays,
    lists: PageView,
    vectors: PageView,
    mask: RowMask,
    rule: StoppingRule,
    trace: Trace,
    state: QueryState,
    scratch: Scratch,
    distances: Array,
    rows: Array,
) -> bool:
    """Take one query to its end, and return True, or to a page that is missing."""
    now, metric, tracing = state.progress[0], ivf.space.metric, len(trace.rows) > 0
    list_count, room = len(ivf.centroids), shortlist_room(rule.watched)
    opened, ahead = -1, 0
    while True:
        if now["reranking"]:
            repeats = ivf.filed > 1 or now["rescanned"] > 0
            if not rerank(vectors, metric, repeats, state, scratch, distances, rows):
                return False
            now["reranking"] = 0
            if now["stage"] == FINISHING:
                if now["limit"] <= now["cutoff"]:
                    return True
                # The estimates flattered the best entries, so the cutoff turned away some that could count.
                now["stage"], now["floor"] = RESCANNING, now["cutoff"]
            now["cutoff"] = now["limit"] if now["stage"] == RESCANNING else min(now["cutoff"], now["limit"])

        probing = now["stage"] == PROBING
        turn = now["probed"] if probing else now["rescanned"]
        if turn == (list_count if probing else now["probed"]) or (probing and has_probed_enough(state, rule)):
            if tracing:
                return True
            now["stage"], now["reranking"] = FINISHING, 1
            continue
        if turn + 1 >= now["ordered"] and now["ordered"] < list_count:
            order_lists(state, scratch)

        # Each list is opened a turn early, so that its blocks come from memory while this one is scanned.
        list_id, entries = state.order[turn], 0
        count = ahead if opened == turn else open_allowed(ivf, lists, mask, list_id, scratch.blocks[turn & 1])
        if count < 0:
            return False
        opened, following = turn + 1, state.order[min(turn + 1, list_count - 1)]
        ahead = open_allowed(ivf, lists, mask, following, scratch.blocks[opened & 1])
        if count:
            blocks, upcoming = scratch.blocks[turn & 1, :count], scratch.blocks[opened & 1, : max(ahead, 0)]
            entries, least, square = bound_entries(
                ivf, lists.pool, list_id, blocks, upcoming, rule.margin, state, scratch
            )
            if tracing:
                least = trace_list(trace, lists.pool, blocks, metric, rule.margin, state, scratch)
            if probing:
                if least < state.best[0]:
                    lower_cutoff(count, rule.watched, state, scratch)
                weigh_list(state, rule, metric, entries, least, square)
            if not tracing:
                hold_candidates(lists.pool, blocks, state, scratch)
        if probing:
            now["probed"], now["scanned"] = turn + 1, now["scanned"] + entries
        else:
            now["rescanned"] = turn + 1
        if now["held"] > room:
            now["reranking"] = drop_beyond(now["cutoff"], state, scratch) > room // 2


@helper(forceinline=True)
def _slot(states: QueryState, at: int) -> QueryState:
    return QueryState(
        states.progress[at], states.exact[at], states.scaled[at], states.point[at], states.rotated[at],
        states.scores[at], states.order[at], states.minima[at], states.best[at], states.lowers[at],
        states.rows[at],
    )  # fmt: skip
