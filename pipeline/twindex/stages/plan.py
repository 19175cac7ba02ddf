"""Plan: decide what happens to each item that differs, and where its features come from."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.numerics import Array
from twindex.numerics.tasks import Pending
from twindex.sources.listing import UNKNOWN_STAMP, Problem
from twindex.stages import batches
from twindex.stages.build import Build
from twindex.stages.compare import DIFFERENCES, NOT_LISTED, ComparisonCounts, compare
from twindex.stages.describer import Describer
from twindex.stages.fingerprint import fingerprint
from twindex.stages.scan import LISTED, Scan
from twindex.stages.stored import CONTENTS, StoredRows, read_contents
from twindex.stages.tables import NO_ROW, hash_prefixes, partition_count, shuffle, split_summaries
from twindex.store.leftovers import find_leftovers
from twindex.store.manifest import Changes
from twindex.version import VERSION


class Action(IntEnum):
    """What a run does with an item. One that is just as it was has no row in the plan."""

    ADD = 0
    RENAME = 1  # a new key, with the content of one that is removed
    CHANGE = 2  # new content or a new label
    REWRITE = 3  # the same item, stored again for a new descriptor or metric
    REMOVE = 4
    RESTAMP = 5  # only its stamp has changed
    KEEP = 6  # it cannot be read now, so whatever the index has of it stays


WRITES_A_ROW = (Action.ADD, Action.RENAME, Action.CHANGE, Action.REWRITE)

PLAN = pa.schema(
    [
        *LISTED,
        ("action", pa.int8()),
        ("old_row", pa.int64()),  # the item's row in the current version, or NO_ROW
        ("copy_from", pa.int64()),  # a stored row that has its features, or NO_ROW to read the source
    ]
)


@dataclass(frozen=True)
class Plan:
    tables: list[Pending]  # PLAN
    stored: Pending  # of the `StoredRows` that `old_row` and `copy_from` refer to
    actions: dict[Action, int]  # how many rows have each
    to_extract: int  # rows whose features must be made
    resumed: int  # rows whose features an unfinished run made
    hidden: int  # items of the index in folders or archives that could not be listed
    unreadable: list[Problem]  # listed items that could not be hashed
    comparison: ComparisonCounts
    receipts: list[str]  # of the unfinished runs' shards

    @property
    def new_rows(self) -> int:
        return sum(self.actions[action] for action in WRITES_A_ROW)

    @property
    def changes(self) -> Changes:
        """As they will be if every item turns out to be good."""
        actions = self.actions
        return Changes(
            added=actions[Action.ADD],
            changed=actions[Action.CHANGE],
            renamed=actions[Action.RENAME],
            removed=actions[Action.REMOVE] - actions[Action.RENAME],
        )


def make_plan(build: Build, found: Scan, describer: Describer) -> Plan:
    """Compare by key and stamp, hash what may have changed, and look those hashes up in the store."""
    executor, old = build.executor, build.old
    leftovers = find_leftovers(build.files, VERSION, describer.kind)
    reusable = old is None or old.feature_kind == describer.kind
    stored = StoredRows(build.files, build.old_segments, leftovers.segments, reusable)
    shared = executor.share("compare-stored", stored)
    # Which rows are valid depends on the metric, so a new one has them all checked again.
    rewrite = old is not None and (not reusable or old.settings["metric"] != build.settings.metric)

    comparison = compare(build, found, stored, shared, rewrite)
    if stored.arrays and comparison.counts.differences:
        tables, unreadable = fingerprint(build, found, comparison, describer)
        count = partition_count(comparison.counts.differences)
        tables = shuffle(executor, "plan", tables, DIFFERENCES, _by_content, count)
        # When few items differ, only their hashes are of interest, and the rest need not be shuffled.
        wanted = tables[0] if count == 1 else None
        spans = batches.segment_spans(stored.segments if reusable else [], batches.PARTITION_ROWS)
        contents = [executor.submit("plan-read", read_contents, shared, *span) for span in spans]
        contents = [
            executor.submit("plan-filter", _wanted_contents, table, wanted)
            for table in contents + comparison.unfinished
        ]
        contents = shuffle(executor, "plan", contents, CONTENTS, _by_content, count)
    else:
        tables, unreadable = comparison.tables, []
        contents = [CONTENTS.empty_table()] * len(tables)
    results = [
        executor.submit("plan-decide", _decide, shared, *sides, rewrite)
        for sides in zip(tables, contents, strict=True)
    ]
    del contents
    tables, summaries = split_summaries(executor, "plan", results)
    *actions, to_extract, resumed, hidden = np.sum(summaries, axis=0).tolist()
    counted = dict(zip(Action, actions, strict=True))
    return Plan(
        tables,
        shared,
        counted,
        to_extract,
        resumed,
        hidden,
        unreadable,
        comparison.counts,
        leftovers.receipts,
    )


def with_actions(plan: pa.Table, actions: tuple[Action, ...]) -> pa.Table:
    return plan.filter(np.isin(plan["action"].to_numpy(), actions))


def _by_content(table: pa.Table) -> Array:
    return hash_prefixes(table["hash"])


def _wanted_contents(contents: pa.Table, differences: pa.Table | None) -> pa.Table:
    contents = contents.select(CONTENTS.names)
    if differences is None:
        return contents
    return contents.filter(pc.is_in(contents["hash"], differences["hash"].combine_chunks()))


def _decide(
    stored: StoredRows, items: pa.Table, contents: pa.Table, rewrite: bool
) -> tuple[pa.Table, list[int]]:
    """The plan for some DIFFERENCES, and its counts. `contents` has the stored rows with the same hashes."""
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
