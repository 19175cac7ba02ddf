"""Choose the stopping rule that reaches a recall, with a sample of the items as queries.

One traced search tells what each true neighbour needs in order to be found (see `kernels.trace`). The recall
of every rule that stops sooner then follows, with no further search.
"""

import math
from bisect import bisect_left

import numpy as np

from twindex.numerics import Array
from twindex.search.ground_truth import CalibrationQueries
from twindex.search.ivf import IvfSearcher
from twindex.search.kernels.nearest import NO_ROW
from twindex.search.kernels.state import Trace
from twindex.search.rules import EVERY_LIST, WIDEST_MARGIN, floors, stopping_rule
from twindex.store.manifest import SearchParameters

# Standard errors between the sample's recall and the target.
_CONFIDENCE = 3.0
# The share of the allowed misses that the sample may use. Queries from outside find fewer close neighbours.
_MISSES = 0.9
_SHORTLIST_MISSES = 0.2  # of those, the share that a short shortlist may cause
_CLEARANCE_STEP = 0.005
_MOST_RAISED = 0.12  # by one update
_FIRST_REACH = 0.06  # how far beyond the least clearance the first trace goes


def tune(searcher: IvfSearcher, sample: CalibrationQueries, k: int) -> SearchParameters:
    """The least margin, then the least clearance, at which a lower bound of recall@k reaches the target.

    If nothing is enough, the result probes every list.
    """
    recall = searcher.snapshot.settings.recall
    misses, (clearance, margin) = _MISSES * (1 - recall), floors(k, recall)
    widest = SearchParameters(k=k, probes=searcher.lists.count, clearance=EVERY_LIST, margin=WIDEST_MARGIN)
    if (sample.neighbours == NO_ROW).all():
        return widest
    reach = _FIRST_REACH
    while True:
        tried = min(clearance + reach, EVERY_LIST)
        clearances, margins, _ = needs(searcher, sample, widest.model_copy(update={"clearance": tried}))
        needed = margins[clearances < np.inf]
        enough = np.quantile(needed, 1 - _SHORTLIST_MISSES * misses) if len(needed) else margin
        chosen_margin = min(max(margin, float(enough)), WIDEST_MARGIN)
        clearances[margins > chosen_margin] = np.inf
        chosen = _least_clearance(clearances, sample, clearance, tried, 1 - misses)
        if chosen is not None or tried == EVERY_LIST or searcher.snapshot.settings.table.probed:
            break
        reach *= 3
    if searcher.snapshot.settings.table.probed:
        chosen = clearance  # only filtered searches use it
    elif chosen is None:
        return widest
    tuned = SearchParameters(k=k, probes=0, clearance=round(chosen, 3), margin=round(chosen_margin, 3))
    return tuned.model_copy(update={"probes": round(needs(searcher, sample, tuned)[2][:, 0].mean())})


def clearance_for(searcher: IvfSearcher, sample: CalibrationQueries, parameters: SearchParameters) -> float:
    """The least clearance, from that of `parameters` up, at which a few queries' mean recall is on target."""
    low, target = parameters.clearance or 0.0, searcher.snapshot.settings.recall
    high = min(low + _MOST_RAISED, EVERY_LIST)
    clearances, margins, _ = needs(searcher, sample, parameters.model_copy(update={"clearance": high}))
    clearances[margins > (parameters.margin or 0.0)] = np.inf
    steps = np.arange(low, high, _CLEARANCE_STEP).tolist()
    return next((step for step in steps if _recalls(clearances < step, sample).mean() >= target), high)


def _least_clearance(
    needed: Array, sample: CalibrationQueries, low: float, high: float, target: float
) -> float | None:
    """The least clearance from `low` to `high` that reaches the target, if one does."""
    steps = [*np.arange(low, high, _CLEARANCE_STEP).tolist(), high]
    place = bisect_left(steps, target, key=lambda step: lower_bound(_recalls(needed < step, sample)))
    return steps[place] if place < len(steps) else None


def measure(
    searcher: IvfSearcher, sample: CalibrationQueries, parameters: SearchParameters
) -> tuple[float, float]:
    """The sample's mean recall with these parameters, and the mean share of the items that a query scans."""
    if (sample.neighbours == NO_ROW).all():
        return 1.0, 1.0
    _, margins, work = needs(searcher, sample, parameters)
    recall = _recalls(margins <= stopping_rule(searcher.snapshot, parameters).margin, sample).mean()
    return round(float(recall), 6), float(work[:, 1].mean() / searcher.snapshot.manifest.items)


def needs(
    searcher: IvfSearcher, sample: CalibrationQueries, parameters: SearchParameters
) -> tuple[Array, Array, Array]:
    """Trace a search with these parameters. Returns what each true neighbour needs, and the (q, 3) work.

    A search finds a neighbour if its clearance is over the first (q, k) array, and its margin is at least the
    second. Both are infinite for a neighbour that these parameters do not reach.
    """
    known, relatives = np.hstack([sample.relatives, sample.neighbours]), sample.relatives.shape[1]
    order = np.argsort(known, axis=1, kind="stable")
    trace = Trace(
        rows=np.ascontiguousarray(np.take_along_axis(known, order, axis=1), np.int64),
        relatives=np.ascontiguousarray(order < relatives),
        limits=np.column_stack([sample.floors, sample.furthest]).astype(np.float64, order="C"),
        needs=np.full((*known.shape, 2), np.inf, np.float32),
    )
    work = searcher.trace(sample.vectors, stopping_rule(searcher.snapshot, parameters), trace)
    found = np.take_along_axis(trace.needs, np.argsort(order, axis=1)[:, relatives:, None], axis=1)
    return found[..., 0], found[..., 1], work


def lower_bound(shares: Array) -> float:
    """A lower confidence bound on the mean of (q,) recalls.

    The spread includes one imaginary query with a recall of 0. Otherwise a small sample in which every query
    found everything would seem to have no error.
    """
    padded = np.append(shares, 0.0)
    return float(shares.mean() - _CONFIDENCE * padded.std() / math.sqrt(len(padded)))


def _recalls(found: Array, sample: CalibrationQueries) -> Array:
    """The share of each query's true neighbours that are `found`. Queries without any are left out."""
    real = sample.neighbours != NO_ROW
    counts = real.sum(axis=1)
    shares: Array = (found & real).sum(axis=1)[counts > 0] / counts[counts > 0]
    return shares
