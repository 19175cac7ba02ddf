"""The stopping rule for any k, from an index's calibration.

Calibration uses items as queries, and they can be far easier than what users bring: a frame of a video has
its own scene to find, and a new scene has not. So the clearance and the margin have floors, which were chosen
on queries that are unlike their collections, and calibration can only raise them.
"""

import math

import numpy as np

from twindex.search.kernels.state import StoppingRule
from twindex.search.snapshot import Snapshot
from twindex.store.manifest import SearchParameters

CALIBRATED_KS = (10, 1, 30, 100, 300, 1000)
"""The recall of the first is the one that a build reports."""

EVERY_LIST = 1.3
"""A clearance that no query can show."""

WIDEST_MARGIN = 6.0

_FEWEST_ITEMS, _ITEMS_PER_RESULT = 1000, 8
_FEWEST_WATCHED = 10  # the nearest few may have come early by chance
_FLOOR_KS = (1, 10, 100, 1000)
_LEAST_CLEARANCES = (0.335, 0.31, 0.28, 0.25)  # for those k, at the default recall
_LEAST_MARGINS = (1.9, 1.5, 1.5, 1.5)
_DEFAULT_MISSES = 0.05
_CLEARANCE_STEP, _MARGIN_STEP = 0.09, 0.3  # about what it takes to halve the misses
_UNCALIBRATED_MARGIN = 2.5
# A filter can put all the results far from the query, and no calibration has seen that.
_FILTERED_CLEARANCE, _FILTERED_MARGIN = 0.08, 0.3
_SAMPLE_SHARE = 0.25  # of a mean list


def searches_exactly(snapshot: Snapshot, k: int, allowed: int | None = None) -> bool:
    """Whether IVF search is not worth it for k neighbours, among all items or so many `allowed` ones."""
    settings, items = snapshot.settings, allowed or snapshot.manifest.items
    if settings.table.probed:
        return k >= items
    return settings.recall == 1 or items < max(_FEWEST_ITEMS, _ITEMS_PER_RESULT * k)


def floors(k: int, recall: float) -> tuple[float, float]:
    """The least clearance and margin for k neighbours, in an index with that target."""
    halvings = math.log2(_DEFAULT_MISSES / max(1 - recall, 1e-4))
    clearance, margin = (
        float(np.interp(math.log(k), np.log(_FLOOR_KS), least))
        for least in (_LEAST_CLEARANCES, _LEAST_MARGINS)
    )
    return clearance + _CLEARANCE_STEP * halvings, margin + _MARGIN_STEP * max(halvings, 0)


def calibrated(snapshot: Snapshot, k: int) -> SearchParameters:
    """The parameters for any k: interpolated in log k, and constant beyond the calibrated ones."""
    efforts = sorted(snapshot.manifest.efforts, key=lambda each: each.k)
    if efforts[0].margin is None:
        # Format 1's probes were enough for ordinary queries. They become the least, under the floors' rule.
        tuned = next((each for each in efforts if each.k >= k), efforts[-1])
        return SearchParameters(k=k, probes=math.ceil(tuned.probes * max(1.0, k / tuned.k) ** 0.5))
    known = np.log([each.k for each in efforts])
    probes, clearance, margin = (
        float(np.interp(math.log(k), known, [getattr(each, name) for each in efforts]))
        for name in ("probes", "clearance", "margin")
    )
    # The need can jump just past a calibrated k, where the results outgrow a cluster.
    clearance = max(clearance, next((each for each in efforts if each.k >= k), efforts[-1]).clearance or 0.0)
    return SearchParameters(k=k, probes=round(probes), clearance=clearance, margin=margin)


def stopping_rule(snapshot: Snapshot, parameters: SearchParameters, share: float = 1.0) -> StoppingRule:
    """The kernel's form of the parameters, for a filter that keeps this `share` of the items."""
    settings, table = snapshot.settings, snapshot.models.table
    clearance, margin, probes = parameters.clearance, parameters.margin, 0
    if clearance is None or margin is None:
        clearance, margin = floors(parameters.k, settings.recall)
        margin, probes = max(margin, _UNCALIBRATED_MARGIN), parameters.probes
    if share < 1:
        clearance, margin = clearance + _FILTERED_CLEARANCE, margin + _FILTERED_MARGIN
    # A filter's items can lie in any list, so a fixed number of probes would not be safe for them.
    if settings.table.probed:
        probes = settings.table.probed
        clearance = -math.inf if share == 1 else clearance
    entries = snapshot.manifest.items * table.filed / table.network.list_count
    return StoppingRule(
        watched=max(parameters.k, 1 if clearance == -math.inf else _FEWEST_WATCHED) * table.filed,
        clearance=float(clearance),
        margin=float(margin),
        probes=probes,
        sample_entries=max(1, round(_SAMPLE_SHARE * entries)),
        usual_probes=parameters.probes,
    )
