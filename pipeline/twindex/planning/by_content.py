"""The last step of planning: look up content hashes, and decide what happens to each item that differs."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.numerics import Array
from twindex.planning.stored import StoredRows
from twindex.planning.tables import CONTENTS, LISTED, NO_ROW, NOT_LISTED, PLAN, WRITES_A_ROW, Action
from twindex.sources.listing import UNKNOWN_STAMP


def wanted_contents(contents: pa.Table, differences: pa.Table | None) -> pa.Table:
    """CONTENTS, from any table that has those columns; with `differences`, only those of their hashes."""
    contents = contents.select(CONTENTS.names)
    if differences is None:
        return contents
    return contents.filter(pc.is_in(contents["hash"], differences["hash"].combine_chunks()))


def decide(
    stored: StoredRows, items: pa.Table, contents: pa.Table, rewrite: bool
) -> tuple[pa.Table, list[int]]:
    """The PLAN for some DIFFERENCES. `contents` must have the stored rows with the same hashes.

    The counts are of each `Action`; of rows to extract; of rows to copy from an unfinished run; and of items
    that lie in something which could not be listed.
    """
    old_row, unreadable = items["old_row"].to_numpy(), items["unreadable"].to_numpy()
    listed, indexed = items["position"].to_numpy() != NOT_LISTED, old_row != NO_ROW
    same_content = pc.equal(items["hash"], items["old_hash"]).fill_null(False).to_numpy()
    rules = {  # the first that holds decides
        Action.REMOVE: indexed & np.where(unreadable, not stored.reusable, ~listed),
        Action.KEEP: unreadable & ~(indexed & rewrite),
        Action.ADD: ~indexed,
        Action.CHANGE: ~unreadable & (~same_content | items["relabelled"].to_numpy()),
        Action.REWRITE: np.full(len(items), rewrite),
    }
    action = np.select(list(rules.values()), list(rules), Action.RESTAMP).astype(np.int8)
    action[_renamed(items, action == Action.ADD, (action == Action.REMOVE) & ~unreadable)] = Action.RENAME

    contents = contents.sort_by("row")  # of several rows with one content, the first is taken
    match = pc.index_in(items["hash"], contents["hash"].combine_chunks())
    copy_from = contents["row"].take(match).fill_null(NO_ROW).to_numpy()
    if stored.reusable:
        copy_from = np.where(same_content | unreadable, old_row, copy_from)
    columns = {name: items[name] for name in LISTED.names} | {
        "stamp": np.where(unreadable, np.uint64(UNKNOWN_STAMP), items["stamp"].to_numpy()),
        "action": action,
        "old_row": old_row,
        "copy_from": copy_from,
    }
    sources = copy_from[np.isin(action, WRITES_A_ROW)]
    counts = [
        (sources == NO_ROW).sum(),
        (sources >= stored.first_unfinished).sum(),
        (unreadable & ~listed).sum(),
    ]
    return pa.table(columns, PLAN), [*np.bincount(action, minlength=len(Action)), *counts]


def _renamed(items: pa.Table, added: Array, removed: Array) -> Array:
    """The indices of the added items that pair up, one to one, with removed items of the same content."""
    if not (added.any() and removed.any()):
        return np.empty(0, np.int64)
    content = items["hash"].combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()
    vacancies = np.bincount(content[removed], minlength=content.max() + 1)
    candidates = np.flatnonzero(added)
    candidates = candidates[np.lexsort([items["position"].to_numpy()[candidates], content[candidates]])]
    rank = np.arange(len(candidates)) - np.searchsorted(content[candidates], content[candidates])
    return candidates[rank < vacancies[content[candidates]]]  # type: ignore[no-any-return]
