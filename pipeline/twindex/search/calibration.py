"""Choose the cheapest probes and shortlist that reach a recall, with a sample of the items as queries."""

import math
from bisect import bisect_left
from collections.abc import Callable
from functools import partial

import numpy as np

from twindex.numerics import Array
from twindex.search.ground_truth import CalibrationQueries, recalls
from twindex.search.ivf import PREFETCHED_QUERIES, IvfSearcher
from twindex.search.kernels.ivf import START
from twindex.search.kernels.nearest import NO_ROW
from twindex.search.kernels.ranks import PASSED_OVER, UNSCANNED, rank_neighbours
from twindex.store.manifest import SearchParameters

EVERYTHING = 1 << 40
"""A shortlist that holds all that was scanned, however the collection grows."""

# Standard errors between the sample's recall and the target. Fewer would do for parameters that were fixed
# beforehand, but `tune` picks the luckiest of many.
_CONFIDENCE = 3.0
# The share of the allowed misses that the sample may use. Queries from outside find fewer close neighbours.
_MISSES = 0.8
_GROWTH = 1.2  # of the probes, from one try to the next
_FAR = 0.12  # this much recall short of the target, doubling the probes will not overshoot it
# Less than this would save no time that anyone could notice, so small collections get it as a margin.
_LEAST_SCANNED = 256
_LEAST_SHORTLIST = 16


def tune(searcher: IvfSearcher, sample: CalibrationQueries, k: int) -> SearchParameters:
    """The cheapest parameters at which a lower confidence bound of recall@k reaches the index's target.

    `sample` has k true neighbours for each query. The probes grow until the scanned lists hold enough.
    From there, each number of probes gets its shortest sufficient shortlist, until the cost rises again. If
    nothing is enough, the result probes every list and re-ranks EVERYTHING, which is exact search.
    """
    snapshot, list_count = searcher.snapshot, searcher.lists.count
    fixed, filed = snapshot.settings.table.probed, snapshot.models.table.filed
    target = 1 - _MISSES * (1 - snapshot.settings.recall)
    probes = min(
        list_count, fixed or math.ceil(_LEAST_SCANNED * list_count / (snapshot.manifest.items * filed))
    )
    best = SearchParameters(k=k, probes=probes if fixed else list_count, shortlist=EVERYTHING)
    least_cost = math.inf
    # Costs are in entries scanned. A place on the shortlist means a few refined estimates, a cache miss and
    # a pass over a vector.
    place_cost = 150 + snapshot.vector_readers[0].array.shape[1] * np.dtype(snapshot.vector_type).itemsize / 5
    floor = max(_LEAST_SHORTLIST, math.ceil(1.25 * k) * filed)
    shortlist = 2 * floor
    while (sample.neighbours != NO_ROW).any():
        ranks, scanned = neighbour_ranks(searcher, sample, probes, shortlist)
        shortfall = target - _bound(ranks, sample, UNSCANNED)
        if shortfall <= 0:
            shortlist = _shortest(
                partial(neighbour_ranks, searcher, sample, probes), sample, shortlist, ranks, target, floor
            )
            cost = scanned.mean() + place_cost * shortlist
            if cost < least_cost:
                # One more place for the query itself, where it is an item.
                best, least_cost = SearchParameters(k=k, probes=probes, shortlist=shortlist + filed), cost
            elif cost > 1.05 * least_cost:
                break
        if fixed or probes == list_count or scanned.mean() + place_cost * floor > least_cost:
            break
        probes = min(list_count, math.ceil(probes * (2 if shortfall > _FAR else _GROWTH)))
    return best


def measure(
    searcher: IvfSearcher, sample: CalibrationQueries, parameters: SearchParameters
) -> tuple[float, float]:
    """The sample's mean recall with these parameters, and the mean share of the items that a query scans."""
    if (sample.neighbours == NO_ROW).all():
        return 1.0, 1.0
    ranks, scanned = neighbour_ranks(searcher, sample, parameters.probes, parameters.shortlist)
    recall = recalls(ranks, sample, min(parameters.shortlist, PASSED_OVER)).mean()
    return round(float(recall), 6), float(scanned.mean() / searcher.snapshot.manifest.items)


def neighbour_ranks(
    searcher: IvfSearcher, sample: CalibrationQueries, probes: int, shortlist: int
) -> tuple[Array, Array]:
    """Search without re-ranking, and tell where on the shortlist each true neighbour came.

    Returns (q, k) int32 ranks from 0, or PASSED_OVER or UNSCANNED, and the (q,) entries scanned.
    """
    vectors, floors = sample.vectors, np.square(sample.floors).view(np.int32)
    relatives, neighbours = map(np.ascontiguousarray, (sample.relatives, sample.neighbours))
    ranks, scanned = np.empty(neighbours.shape, np.int32), np.empty(len(vectors), np.int64)
    marks = np.zeros(searcher.snapshot.columns.end, np.uint8)
    for span, queries, tile, scratch in searcher.tiles(vectors, probes, shortlist):
        lists, done = searcher.lists.view, START
        while True:
            done = rank_neighbours(
                searcher.arrays, lists, tile, relatives[span], floors[span], neighbours[span],
                scratch, marks, done, ranks[span],
            )  # fmt: skip
            if done == len(queries):
                break
            lists = searcher.lists.fetch(tile.probed[done : done + PREFETCHED_QUERIES])
        scanned[span] = tile.scanned
    return ranks, scanned


def lower_bound(shares: Array) -> float:
    """A lower confidence bound on the mean of (q,) recalls.

    The spread includes one imaginary query with a recall of 0. Otherwise a small sample in which every query
    found everything would seem to have no error.
    """
    padded = np.append(shares, 0.0)
    return float(shares.mean() - _CONFIDENCE * padded.std() / math.sqrt(len(padded)))


def _bound(ranks: Array, sample: CalibrationQueries, shortlist: int) -> float:
    return lower_bound(recalls(ranks, sample, shortlist))


def _shortest(
    ranks_with: Callable[[int], tuple[Array, Array]],
    sample: CalibrationQueries,
    tried: int,
    ranks: Array,
    target: float,
    floor: int,
) -> int:
    """Nearly the least shortlist that reaches the target, from the `ranks` that a shortlist of `tried` gave.

    Ranks depend a little on the shortlist, through the cutoff that it sets, so each guess is tried for real.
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
        ranks = ranks_with(tried)[0]
