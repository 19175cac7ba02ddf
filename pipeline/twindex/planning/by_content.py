"""The last step of planning: look up content hashes, and decide what happens to each item that differs."""

from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.numerics import Array
from twindex.planning.losses import Losses, count_losses
from twindex.planning.stored import StoredRows
from twindex.planning.tables import (
    CONTENTS,
    HASH,
    LISTED,
    NO_ROW,
    NOT_LISTED,
    PLAN,
    WRITES_A_ROW,
    Action,
    BySource,
    with_summary,
)
from twindex.sources.listing import IF_ZEROS_ARE_REAL, UNKNOWN_STAMP
from twindex.store.manifest import Changes

_ZEROED = f"looks unwritten: it had values and is now all zeros {IF_ZEROS_ARE_REAL}"


@dataclass(frozen=True)
class PlanCounts:
    """What a run will do if every item turns out to be good."""

    added: int
    changed: int
    renamed: int
    removed: int
    annotated: int  # items of which only the metadata changes; they are not among the changed
    rekeyed: int  # items whose source has a new name; they are not among the renamed
    lost: BySource  # removed items that are not excluded
    swapped: BySource  # changed items whose new content the index has in another row
    rows: int  # of the plan
    new_rows: int  # to be written
    to_extract: int  # new rows whose features must be made
    resumed: int  # new rows whose features an unfinished run made
    hidden: int  # items of the index in folders or archives that could not be listed
    losses: list[Losses]  # of the renamed items, from each partition

    @property
    def changes(self) -> Changes:
        renamed = self.renamed + self.rekeyed
        return Changes(added=self.added, changed=self.changed, renamed=renamed, removed=self.removed)


def wanted_contents(contents: pa.Table, differences: pa.Table | None) -> pa.Table:
    """CONTENTS, from any table that has those columns; with `differences`, only those of their hashes."""
    contents = contents.select(CONTENTS.names)
    if differences is None:
        return contents
    return contents.filter(pc.is_in(contents["hash"], differences["hash"].combine_chunks()))


def decide(stored: StoredRows, items: pa.Table, contents: pa.Table, zeros_hash: bytes | None) -> pa.Table:
    """The PLAN for some DIFFERENCES. `contents` must have the stored rows with the same hashes.

    `zeros_hash` is the content hash of a row of zeros, if such rows must not replace an item's features.
    The summary is a `PlanCounts`, and `zeroed`: the items that keep their features for that reason.
    """
    zeroed = _zeroed(items, zeros_hash if stored.reusable else None)
    old_row, unreadable = items["old_row"].to_numpy(), items["unreadable"].to_numpy() | zeroed
    listed, indexed = items["position"].to_numpy() != NOT_LISTED, old_row != NO_ROW
    same_content = pc.equal(items["hash"], items["old_hash"]).fill_null(False).to_numpy()
    succession = stored.succession
    rekeyed, sources = succession.are_renamed(items["key"]), succession.source_numbers(items["key"])
    rules = {  # the first that holds decides
        Action.REMOVE: indexed & np.where(unreadable, not stored.reusable, ~listed),
        Action.KEEP: unreadable & ~(indexed & (stored.rewrite | rekeyed)),
        Action.ADD: ~indexed,
        Action.CHANGE: ~unreadable & (~same_content | items["relabelled"].to_numpy()),
        Action.REKEY: rekeyed,
        Action.REWRITE: np.full(len(items), stored.rewrite),
        Action.ANNOTATE: items["new_metadata"].to_numpy(),
    }
    action = np.select(list(rules.values()), list(rules), Action.RESTAMP).astype(np.int8)
    renamed, originals = _renames(items, action == Action.ADD, (action == Action.REMOVE) & ~unreadable)
    action[renamed] = Action.RENAME

    contents = contents.sort_by("row")  # of several rows with one content, the first is taken
    match = pc.index_in(items["hash"], contents["hash"].combine_chunks())
    copy_from = contents["row"].take(match).fill_null(NO_ROW).to_numpy()
    if stored.reusable:
        copy_from = np.where(same_content | unreadable, old_row, copy_from)
    columns = {name: items[name] for name in LISTED.names} | {
        "hash": pc.if_else(unreadable, items["old_hash"], items["hash"]),
        "stamp": np.where(unreadable, np.uint64(UNKNOWN_STAMP), items["stamp"].to_numpy()),
        "action": action,
        "old_row": old_row,
        "copy_from": copy_from,
    }
    copied_rows = copy_from[np.isin(action, WRITES_A_ROW)]
    total = np.bincount(action, minlength=len(Action)).tolist()
    removed = np.setdiff1d(np.flatnonzero(action == Action.REMOVE), originals)
    is_stored = (copy_from != NO_ROW) & (copy_from < stored.first_unfinished)
    counts = PlanCounts(
        added=total[Action.ADD],
        changed=total[Action.CHANGE],
        renamed=len(renamed),
        removed=len(removed),
        rekeyed=total[Action.REKEY],
        lost=[succession.count(sources[removed])],
        annotated=total[Action.ANNOTATE],
        swapped=[succession.count(sources[(action == Action.CHANGE) & ~same_content & is_stored])],
        rows=len(items),
        new_rows=len(copied_rows),
        to_extract=int((copied_rows == NO_ROW).sum()),
        resumed=int((copied_rows >= stored.first_unfinished).sum()),
        hidden=int((unreadable & ~listed).sum()),
        losses=[
            count_losses(succession, pa.array(sources[originals]), items.take(originals), items.take(renamed))
        ],
    )
    problems = [(key, _ZEROED) for key in items["key"].filter(zeroed).to_pylist()]
    return with_summary(pa.table(columns, PLAN), **asdict(counts), zeroed=problems)


def _zeroed(items: pa.Table, zeros_hash: bytes | None) -> Array:
    """Which items had features and are now all zeros, as when a producer has begun its file again.

    A file in S3, or a copy, does not show which rows were written, but the index knows that these had values.
    One such row alone is an edit. All have the same hash, so they are all in this partition.
    """
    zeros = pa.scalar(zeros_hash, HASH)
    zeroed = pc.and_(pc.equal(items["hash"], zeros), pc.not_equal(items["old_hash"], zeros))
    rows: Array = zeroed.fill_null(False).to_numpy()
    return rows if rows.sum() > 1 else np.zeros_like(rows)


def _renames(items: pa.Table, added: Array, removed: Array) -> tuple[Array, Array]:
    """Pair added items with removed ones of the same content, one to one. Returns the indices of both."""
    if not (added.any() and removed.any()):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    content = items["hash"].combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()
    order = np.lexsort([items["old_row"].to_numpy(), items["position"].to_numpy(), content])
    new, old = order[added[order]], order[removed[order]]
    # The nth added item with some content takes the nth removed one with it.
    nth = np.arange(len(new)) - np.searchsorted(content[new], content[new])
    partner = np.searchsorted(content[old], content[new]) + nth
    paired = partner < np.searchsorted(content[old], content[new], side="right")
    return new[paired], old[partner[paired]]
