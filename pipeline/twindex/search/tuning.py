"""Choosing the cheapest probes and shortlist that reach a recall, from a sample of the items as queries."""

import math
from bisect import bisect_left

import numpy as np

from twindex.numerics import Array
from twindex.search.kernels.nearest import NO_ROW
from twindex.search.kernels.ranks import PASSED_OVER, UNSCANNED
from twindex.search.probing import Prober
from twindex.search.snapshot import Snapshot
from twindex.search.truth import Sample, recalls
from twindex.store.manifest import Effort

EVERYTHING = 1 << 40
"""A shortlist that holds all that was scanned, however the collection grows."""

# Standard errors between the sample's recall and the target. Fewer would do for one fixed effort, but the
# search picks the luckiest of many.
_CONFIDENCE = 3.0
# The share of the allowed misses that the sample may use. Queries from outside find fewer close neighbours.
_MISSES = 0.8
_GROWTH = 1.2  # of the probes, from one try to the next
_FAR = 0.12  # from the target: doubling the probes will not overshoot it
# Less than this would save no time that anyone could notice, so small collections get it as a margin.
_LEAST_SCANNED = 256
_LEAST_SHORTLIST = 16


def tune(snapshot: Snapshot, prober: Prober, sample: Sample, k: int) -> Effort:
    """The cheapest effort at which a lower confidence bound of recall@k reaches the settings' recall."""
    fixed, filed = snapshot.settings.table.probed, snapshot.models.table.filed
    target = 1 - _MISSES * (1 - snapshot.settings.recall)
    probes = min(
        prober.bits, fixed or math.ceil(_LEAST_SCANNED * prober.bits / (snapshot.manifest.items * filed))
    )
    best, least_cost = Effort(k=k, probes=probes if fixed else prober.bits, shortlist=EVERYTHING), math.inf
    # In scanned entries: a place in the shortlist is a few candidates, a cache miss and a pass over a vector.
    place_cost = 150 + snapshot.vector_readers[0].array.row_bytes / 5
    floor = max(_LEAST_SHORTLIST, math.ceil(1.25 * k) * filed)
    shortlist = 2 * floor
    while (sample.neighbours != NO_ROW).any():
        ranks, scanned = prober.ranks(sample, probes, shortlist)
        shortfall = target - _bound(ranks, sample, UNSCANNED)
        if shortfall <= 0:
            shortlist = _shortest(prober, sample, probes, shortlist, ranks, target, floor)
            cost = scanned.mean() + place_cost * shortlist
            if cost < least_cost:
                # One more place for the query itself, where it is an item.
                best, least_cost = Effort(k=k, probes=probes, shortlist=shortlist + filed), cost
            elif cost > 1.05 * least_cost:
                break
        if fixed or probes == prober.bits or scanned.mean() + place_cost * floor > least_cost:
            break
        probes = min(prober.bits, math.ceil(probes * (2 if shortfall > _FAR else _GROWTH)))
    return best


def measure(prober: Prober, sample: Sample, effort: Effort, items: int) -> tuple[float, float]:
    """The recall of an effort, and the share of the items that it scans."""
    if (sample.neighbours == NO_ROW).all():
        return 1.0, 1.0
    ranks, scanned = prober.ranks(sample, effort.probes, effort.shortlist)
    recall = recalls(ranks, sample, min(effort.shortlist, PASSED_OVER)).mean()
    return round(float(recall), 6), float(scanned.mean() / items)


def lower_bound(shares: Array) -> float:
    """Of the mean of per-query recalls. One made-up query that finds nothing keeps a small sample humble."""
    padded = np.append(shares, 0.0)
    return float(shares.mean() - _CONFIDENCE * padded.std() / math.sqrt(len(padded)))


def _bound(ranks: Array, sample: Sample, shortlist: int) -> float:
    return lower_bound(recalls(ranks, sample, shortlist))


def _shortest(
    prober: Prober, sample: Sample, probes: int, tried: int, ranks: Array, target: float, floor: int
) -> int:
    """Nearly the least shortlist that reaches the target, from the `ranks` that a shortlist of `tried` gave.

    Ranks depend a little on the shortlist, through the bar that it sets, so each guess is tried for real.
    """
    passed, failed = EVERYTHING, floor - 1
    while True:
        if _bound(ranks, sample, tried) >= target:
            passed = tried
        else:
            failed = tried
        lengths = range(failed + 1, min(passed, tried) + 1)
        place = bisect_left(lengths, target, key=lambda length: _bound(ranks, sample, length))
        if place < len(lengths):
            tried = max(lengths[place], math.ceil(1.05 * failed))
        else:
            tried = min(2 * failed, (failed + passed + 1) // 2)
        if tried >= 0.95 * passed:
            return passed
        ranks = prober.ranks(sample, probes, tried)[0]
