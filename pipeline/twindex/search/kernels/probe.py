"""Which list a query scans next, and when it has scanned enough.

The evidence is the best entry of each list that it has scanned. While those of the latest lists still come
close to its k-th best, further lists are likely to hold results. Once they lie well clear of it, they are
not. Short lists, and lists that a filter thins out, are pooled into one **sample**.
"""

import math

from twindex.numerics import Array, helper
from twindex.search.kernels.nearest import INNER_PRODUCT, SUM
from twindex.search.kernels.select import smallest, sort_places
from twindex.search.kernels.simd import NEVER, value_of
from twindex.search.kernels.state import LONGEST_WAVE, QueryState, Scratch, StoppingRule

_FIRST_WAVE = 16
_FIRST_ROUND, _SHORTEST_ROUND = 6, 4
_GROWTH = 0.4  # a round's lists, as a share of those before it
_FAR_FROM_DONE = 0.2  # a query that has shown less clearance than this doubles its lists
_FEWEST_SAMPLES = 4
_SPREADS = 15.0  # standard deviations of the minima that count as a clearance of 1
_FEW_SAMPLES = 30.0  # widens a standard deviation that is taken from few
_CONCENTRATION = 0.15  # clearance that is withheld if all the results come from one list
_MOST_EXCESS = 0.4  # that one sample counts for. A far list says little about those after it
_ISOLATION = 4.0  # times the k-th: if all the samples lie beyond it, the results are a cluster of their own
_RECEDING, _SAMPLED = 0.25, 0.03
_CENTRAL = 0.6  # times the k-th: a query within it of the collection's centre is nearer than items come
_CENTRALITY = 0.25  # clearance that is withheld from a query at the very centre


@helper(forceinline=True)
def choose_lists(state: QueryState, rule: StoppingRule, list_count: int, scratch: Scratch) -> None:
    """Set the `end` of the query's next round, and put that many lists in order.

    Long rounds let a batch share more of its reading, but a query can stop only after one. The length must
    not depend on the clearance that the rule asks for: calibration follows all such rules in one search.
    """
    now = state.progress[0]
    probed = now["probed"]
    if probed < rule.probes:
        size = rule.probes - probed
    elif rule.clearance == -math.inf:
        size = 1
    elif not probed:
        size = _FIRST_ROUND
    elif now["clearance"] < _FAR_FROM_DONE:
        size = probed
    else:
        size = max(_SHORTEST_ROUND, int(_GROWTH * probed))
    now["end"] = min(probed + min(size, LONGEST_WAVE), list_count)
    while now["ordered"] < now["end"]:
        _order_lists(state, rule, scratch)
    for place in range(now["end"] - probed):
        state.findings[place]["entries"] = 0


@helper(forceinline=True)
def _order_lists(state: QueryState, rule: StoppingRule, scratch: Scratch) -> None:
    """Add the next best lists to `state.order`: few at first, since most queries need few."""
    now, scores = state.progress[0], state.scores
    wave = min(max(_FIRST_WAVE, rule.usual_probes * 3 // 2, now["ordered"]), LONGEST_WAVE)
    count = smallest(scores, len(scores), wave, scratch.chosen, scratch.spare)
    sort_places(scores, scratch.chosen, count, state.order[now["ordered"] :], scratch.spare)
    for at in range(count):
        scores[scratch.chosen[at]] = NEVER
    now["ordered"] += count


@helper(forceinline=True)
def weigh_round(state: QueryState, rule: StoppingRule, metric: int) -> None:
    """Count the lists of the round that has just been scanned as evidence, best list first."""
    now, square = state.progress[0], 0.0
    before = now["samples"]
    for place in range(now["end"] - now["probed"]):
        found = state.findings[place]
        if not found["entries"]:
            continue
        square = found["square"]
        if not now["scanned"]:
            now["nearest"] = max(square, 1e-30)
        now["scanned"] += found["entries"]
        now["pending_entries"] += found["entries"]
        now["pending_least"] = min(now["pending_least"], found["least"])
        if now["pending_entries"] >= rule.sample_entries:
            state.minima[now["samples"]] = value_of(now["pending_least"])
            now["samples"] += 1
            now["pending_entries"], now["pending_least"] = 0, NEVER
    now["probed"], count = now["end"], now["samples"]
    if count > before and count >= _FEWEST_SAMPLES and state.best[0] < NEVER - 1:
        kth = value_of(state.best[0])
        shown = clearance(state.minima[:count], kth, metric != INNER_PRODUCT)
        # Misses also grow rarer as the centroids fall behind the first, and as the samples add up.
        shown += _RECEDING * min(square / now["nearest"] - 1, 1.0) + _SAMPLED * math.log(count)
        # All centroids are about as far from a central query, such as a mean, so their order says little.
        if metric != INNER_PRODUCT and now["length"] < _CENTRAL * kth:
            shown -= _CENTRALITY * (1 - now["length"] / (_CENTRAL * kth))
        now["clearance"] = max(now["clearance"], shown)


@helper(forceinline=True)
def has_probed_enough(state: QueryState, rule: StoppingRule) -> bool:
    now = state.progress[0]
    full = state.best[0] < NEVER - 1
    return bool(full and now["probed"] >= rule.probes and now["clearance"] >= rule.clearance)


@helper(fastmath=SUM)
def clearance(minima: Array, kth: float, squared: bool) -> float:
    """How far the later half of the samples' `minima` lie beyond `kth`, the k-th best bound.

    It is their mean excess, as a share of `kth` if that is a `squared` distance. But a query far from
    everything has much the same distance from all items, so the unit is never more than a multiple of the
    minima's own spread. Results that come from few lists, as the frames of one scene do, are in effect few
    results, and one more list could displace them all. So they need more.
    """
    recent = minima[min(len(minima) // 2, len(minima) - _FEWEST_SAMPLES + 1) :]
    count, total, squares = len(recent), 0.0, 0.0
    for at in range(count):
        total += recent[at]
    for at in range(count):
        squares += (recent[at] - total / count) ** 2
    unit = _SPREADS * math.sqrt(squares / count) * (1 + _FEW_SAMPLES / count**2)
    unit = max(min(unit, kth) if squared else unit, 1e-30)
    excess, sources, isolated = 0.0, 0, squared
    for at in range(count):
        excess += min(recent[at] - kth, _MOST_EXCESS * unit)
        isolated &= recent[at] > _ISOLATION * kth
    if isolated:
        excess *= 2
    for at in range(len(minima)):
        sources += minima[at] <= kth
    return excess / (count * unit) - _CONCENTRATION / math.sqrt(max(sources, 1))
