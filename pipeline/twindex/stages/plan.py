"""The one segment that a run writes: what has changed, and the rows of segments that are due to be merged."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from twindex.errors import InputError
from twindex.numerics import Array
from twindex.sources.listing import Listing
from twindex.stages.batches import pick
from twindex.stages.compare import Before, Comparison
from twindex.stages.stock import NONE
from twindex.store.manifest import Changes

# Each segment that stays is this many times the size of the newer ones together, so there are few of them,
# and yet a row is seldom copied.
_SIZE_RATIO = 4
_MOST_DELETED = 0.25
_MOST_REMOVED = 0.25
_FEWEST_GUARDED = 10


@dataclass(frozen=True)
class Plan:
    """Arrays have a value for each row of the new segment, unless they say otherwise."""

    keys: list[str]
    labels: list[str]
    places: Any  # of the listed items, which come first
    stamps: Array
    links: Array
    donors: Array  # a row of the stock to copy, or NONE to read the source
    replaces: Array  # a row of the current version, or NONE
    altered: Array
    renamed: Array
    dropped: Array  # the version's rows that leave without a successor of the same key
    merged: list[bool]  # for each of the version's segments: whether it ends here

    def changes(self, skipped: Array, unreadable: Array) -> Changes:
        """Given the rows that turned out bad, and the unreadable ones, which kept their old content."""
        counted = self.altered.copy()
        counted[skipped] = counted[unreadable] = False
        new = self.replaces == NONE
        renamed = int((counted & self.renamed).sum())
        return Changes(
            added=int((counted & new).sum()) - renamed,
            changed=int((counted & ~new).sum()),
            renamed=renamed,
            removed=len(self.dropped) - renamed + int((~new[skipped]).sum()),
        )


def make_plan(listing: Listing, found: Comparison, before: Before, reusable: bool, rewrite: bool) -> Plan:
    """`reusable`: the version's features are of the right kind. `rewrite`: check every row again."""
    leaving = np.zeros(before.columns.end + 1, bool)
    leaving[found.gone] = leaving[found.rows[found.altered]] = True
    merged = _due(before, leaving[:-1], int(found.altered.sum()), rewrite or not reusable)
    moving = np.zeros(before.columns.end + 1, bool)
    for first, segment, ends in zip(before.columns.firsts.tolist(), before.segments, merged, strict=True):
        moving[first : first + segment.rows] = ends

    items = np.flatnonzero(found.readable & (found.altered | moving[found.rows]))
    # Items that cannot be read now keep their old rows, which have to move too.
    kept = np.concatenate([found.unseen, found.rows[~found.readable & (found.rows != NONE)]])
    carried, lost = (kept[moving[kept]], kept[:0]) if reusable else (kept[:0], kept)
    never = np.zeros(len(carried), bool)
    return Plan(
        keys=[*pick(listing.keys, items), *before.keys[carried]],
        labels=[
            *(pick(listing.labels, items) if listing.labels else [""] * len(items)),
            *before.labels[carried],
        ],
        places=pick(listing.places, items),
        stamps=np.concatenate([listing.stamps[items], before.stamps[carried]]),
        links=np.concatenate([listing.links[items], before.links[carried]]),
        donors=np.concatenate([found.donors[items], carried]),
        replaces=np.concatenate([found.rows[items], carried]),
        altered=np.concatenate([found.altered[items], never]),
        renamed=np.concatenate([found.origins[items] != NONE, never]),
        dropped=np.concatenate([found.gone, lost]),
        merged=merged,
    )


def guard_removals(changes: Changes, items: int, source: str) -> None:
    """An unmounted disk looks just like a source that was emptied on purpose."""
    removed = changes.removed
    if removed and (removed == items or (removed > _MOST_REMOVED * items and removed >= _FEWEST_GUARDED)):
        raise InputError(
            f"this run would remove {removed:,} of the index's {items:,} items, so nothing was changed. "
            f"Check that {source} is the right source and is mounted; if so, add --allow-removals"
        )


def _due(before: Before, leaving: Array, newcomers: int, everything: bool) -> list[bool]:
    """Which segments end: the small ones, and those with many deleted rows."""
    staying = before.columns.alive & ~leaving
    parts = zip(before.columns.firsts.tolist(), before.segments, strict=True)
    sizes = [(int(staying[first : first + segment.rows].sum()), segment.rows) for first, segment in parts]
    if everything or not (newcomers or leaving.any()):
        return [everything] * len(sizes)
    due = [live < (1 - _MOST_DELETED) * rows for live, rows in sizes]
    total = newcomers + sum(live for (live, _), ends in zip(sizes, due, strict=True) if ends)
    for live, place in sorted((live, place) for place, (live, _) in enumerate(sizes) if not due[place]):
        if live <= _SIZE_RATIO * total:
            due[place] = True
            total += live
    return due
