"""Choosing the cheapest probes and shortlist that reach a recall, from a sample of the items as queries."""

import math
from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array
from twindex.search.kernels.table import UNSCANNED
from twindex.search.probing import Prober
from twindex.search.snapshot import Snapshot
from twindex.store.manifest import Effort

EVERYTHING = 1 << 40
"""A shortlist that holds all that was scanned, however the collection grows."""

# Standard errors between the sample's recall and the target. Fewer would do for one fixed effort, but the
# search picks the luckiest of many.
_CONFIDENCE = 3.0
# The share of the allowed misses that the sample may use. Queries from outside find fewer close neighbours.
_MISSES = 0.8
_GROWTH = 1.2
# Less than this would save no time that anyone could notice, so small collections get it as a margin.
_LEAST_SCANNED = 256
_LEAST_SHORTLIST = 24


@dataclass(frozen=True)
class Sample:
    """Items as queries, with their true neighbours, nearest first. None counts itself."""

    rows: Array  # (q,)
    vectors: Array  # (q, d)
    neighbours: Array  # (q, k), or fewer in a tiny collection


def tune(snapshot: Snapshot, prober: Prober, sample: Sample, k: int) -> Effort:
    """The cheapest effort at which a lower confidence bound of recall@k reaches the settings' recall."""
    items, target, fixed = snapshot.manifest.items, snapshot.settings.recall, snapshot.settings.table.probed
    entries = items * snapshot.models.table.filed
    neighbours = sample.neighbours
    probes = min(prober.bits, fixed or math.ceil(_LEAST_SCANNED * prober.bits / entries))
    best, least_cost = Effort(k=k, probes=probes if fixed else prober.bits, shortlist=EVERYTHING), math.inf
    # In scanned entries: re-ranking one vector is a cache miss, and then a pass over its bytes.
    rerank_cost = 16 + snapshot.vector_readers[0].array.row_bytes / 12
    floor = max(_LEAST_SHORTLIST, math.ceil(1.25 * k) * snapshot.models.table.filed)
    while neighbours.size:
        ranks, scanned = prober.ranks(sample.vectors, sample.rows, neighbours, probes)
        needed = _shortest(ranks, 1 - _MISSES * (1 - target))
        if needed is not None:
            # One more for the query itself, where it is an item.
            shortlist = max(floor, needed + 1)
            cost = scanned.mean() + rerank_cost * shortlist
            if cost < least_cost:
                best, least_cost = Effort(k=k, probes=probes, shortlist=shortlist), cost
        next_probes = min(prober.bits, math.ceil(probes * _GROWTH))
        if fixed or next_probes == probes or scanned.mean() + rerank_cost * floor > least_cost:
            break
        if least_cost < math.inf and cost > 1.1 * least_cost:
            break
        probes = next_probes
    return best


def measure(prober: Prober, sample: Sample, effort: Effort, items: int) -> tuple[float, float]:
    """The recall of an effort, and the share of the items that it scans."""
    neighbours = sample.neighbours
    if not neighbours.size:
        return 1.0, 1.0
    ranks, scanned = prober.ranks(sample.vectors, sample.rows, neighbours, effort.probes)
    return float((ranks < min(effort.shortlist, UNSCANNED)).mean()), float(scanned.mean() / (items - 1))


def lower_bound(recalls: Array) -> float:
    """Of the mean of per-query recalls. One made-up query that finds nothing keeps a small sample humble."""
    padded = np.append(recalls, 0.0)
    return float(recalls.mean() - _CONFIDENCE * padded.std() / math.sqrt(len(padded)))


def _shortest(ranks: Array, target: float) -> int | None:
    """The least shortlist that reaches the target, if any does."""
    lengths = np.unique(ranks[ranks != UNSCANNED]) + 1

    def reaches(place: int) -> bool:
        return lower_bound((ranks < lengths[place]).mean(axis=1)) >= target

    low, high = 0, len(lengths) - 1
    if high < 0 or not reaches(high):
        return None
    while low < high:
        middle = (low + high) // 2
        low, high = (low, middle) if reaches(middle) else (middle + 1, high)
    return int(lengths[low])
