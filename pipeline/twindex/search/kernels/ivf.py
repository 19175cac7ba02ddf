"""The whole IVF search in one kernel: each query probes, scans and re-ranks until it has enough.

Queries go in **rounds**. Each chooses some more lists, then `sweep` scans all the chosen lists, reading each
once, and then each query weighs what it found. What a query does depends on no other query.

Lists and vectors are paged. A query that needs a page which is not in memory stalls, and keeps its slot of
the states. Once the caller has loaded what the stalled queries lack, it calls again, and they go on.
"""

import math

from twindex.numerics import Array, helper, kernel
from twindex.numerics.pages import PageView
from twindex.search.kernels.nearest import NO_ROW, drain, usable
from twindex.search.kernels.prepare import prepare_group, start
from twindex.search.kernels.probe import choose_lists, has_probed_enough, weigh_round
from twindex.search.kernels.rerank import prefetch_shortlist, rerank
from twindex.search.kernels.simd import prefetch
from twindex.search.kernels.state import (
    FINISHING,
    GROUP,
    IDLE,
    LONGEST_WAVE,
    PROBING,
    RESCANNING,
    SCANNED,
    IvfArrays,
    QueryState,
    RowMask,
    Scratch,
    StoppingRule,
    Trace,
    state_in,
)
from twindex.search.kernels.sweep import sweep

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
    slots, tracing = min(len(states.progress), len(queries)), len(trace.rows) > 0
    query = group = group_end = first
    for slot in range(slots):
        states.progress[slot, 0]["stalled"] = 0
    finishing, ready = scratch.finishing, 0
    while True:
        scanning, stalled, slot, fetched = 0, False, 0, 1
        while slot < slots:
            state = state_in(states, slot)
            now = state.progress[0]
            if fetched < ready and finishing[fetched - 1] == slot:
                prefetch_shortlist(state_in(states, finishing[fetched]), queries)
                fetched += 1
            if now["stage"] == IDLE and query < len(queries):
                if query == group_end:
                    group, group_end = query, min(query + GROUP, len(queries))
                    for at in range(group, group_end):
                        if not usable(queries[at], ivf.space.metric):
                            return REFUSED
                    prepare_group(ivf, queries[group:group_end], scratch)
                start(ivf, scratch, query - group, query, rule.watched, state)
                for at in range(rows.shape[1]):
                    distances[query, at], rows[query, at] = math.inf, NO_ROW
                query += 1
            if now["stage"] != IDLE and not now["stalled"]:
                own = now["query"]
                if _advance(
                    ivf, vectors, rule, tracing, state, scratch, queries[own], distances[own], rows[own]
                ):
                    drain(distances[own], rows[own])
                    work[own, 0], work[own, 1], work[own, 2] = now["probed"], now["scanned"], now["measured"]
                    now["stage"] = IDLE
                    continue
                if not now["stalled"]:
                    scratch.scanning[scanning], scanning = slot, scanning + 1
            stalled |= now["stalled"] != 0
            slot += 1
        if not scanning:
            return query if stalled else DONE
        sweep(ivf, lists, mask, rule, trace, states, scratch.scanning[:scanning], scratch)
        ready = _weigh_rounds(rule, ivf.space.metric, states, scratch.scanning[:scanning], finishing)


@helper(forceinline=True)
def _weigh_rounds(rule: StoppingRule, metric: int, states: QueryState, slots: Array, finishing: Array) -> int:
    """Weigh the rounds that were completed in these `slots`.

    Those that have now probed enough go in `finishing`. Returns how many.
    """
    count = 0
    for turn in range(len(slots)):
        _prefetch_evidence(state_in(states, slots[min(turn + 2, len(slots) - 1)]))
        state = state_in(states, slots[turn])
        if state.progress[0]["stage"] == PROBING and state.progress[0]["next_list"] == SCANNED:
            weigh_round(state, rule, metric)
            finishing[count] = slots[turn]
            count += has_probed_enough(state, rule)
    return count


@helper(forceinline=True)
def _prefetch_evidence(state: QueryState) -> None:
    """Start loading what `weigh_round` and `choose_lists` will read."""
    now = state.progress[0]
    if now["stage"] == PROBING:
        for at in range(0, now["end"] - now["probed"], 5):
            prefetch(state.findings, at)
        for at in range(0, now["samples"] + 16, 16):
            prefetch(state.minima, at)
        prefetch(state.best, 0)
        prefetch(state.order, now["end"])


@helper(forceinline=True)
def _advance(
    ivf: IvfArrays,
    vectors: PageView,
    rule: StoppingRule,
    tracing: bool,
    state: QueryState,
    scratch: Scratch,
    query: Array,
    distances: Array,
    rows: Array,
) -> bool:
    """Take one query to its end, and return True, or to where it has lists to scan, or stalls."""
    now, list_count = state.progress[0], len(ivf.centroids)
    while True:
        if now["reranking"]:
            repeats = ivf.filed > 1 or now["rescanned"] > 0 or now["stage"] == RESCANNING
            if not rerank(vectors, ivf.space, repeats, state, scratch, query, distances, rows):
                now["stalled"] = 1
                return False
            now["reranking"] = 0
            if now["stage"] == FINISHING:
                if now["limit"] <= now["cutoff"]:
                    return True
                # The estimates flattered the best entries, so the cutoff turned away some that could count.
                now["stage"], now["floor"], now["end"] = RESCANNING, now["cutoff"], 0
            now["cutoff"] = now["limit"] if now["stage"] == RESCANNING else min(now["cutoff"], now["limit"])
        if now["next_list"] != SCANNED:
            return False

        if now["stage"] == PROBING:
            more = now["probed"] < list_count and not has_probed_enough(state, rule)
            if more:
                choose_lists(state, rule, list_count, scratch)
            elif tracing:
                return True
        else:
            now["rescanned"] = now["end"]
            now["end"] = min(now["end"] + LONGEST_WAVE, now["probed"])
            more = now["rescanned"] < now["end"]
        if more:
            now["next_list"] = 0
            return False
        now["stage"], now["reranking"] = FINISHING, 1
