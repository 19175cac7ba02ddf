"""Plan: decide what happens to each item that differs, and where its features come from."""

from dataclasses import dataclass

import numpy as np

from twindex.numerics.tasks import Pending
from twindex.planning.by_content import decide, wanted_contents
from twindex.planning.by_key import ComparisonCounts
from twindex.planning.stored import StoredRows, read_contents
from twindex.planning.tables import (
    CONTENTS,
    DIFFERENCES,
    WRITES_A_ROW,
    Action,
    by_content,
)
from twindex.sources.listing import Problem
from twindex.stages import batches
from twindex.stages.build import Build
from twindex.stages.compare import compare
from twindex.stages.describer import Describer
from twindex.stages.fingerprint import fingerprint
from twindex.stages.partitions import partition_count, shuffle, split_summaries
from twindex.stages.scan import Scan
from twindex.store.leftovers import find_leftovers
from twindex.store.manifest import Changes
from twindex.version import VERSION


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
        tables = shuffle(executor, "plan", tables, DIFFERENCES, by_content, count)
        # When few items differ, only their hashes are of interest, and the rest need not be shuffled.
        wanted = tables[0] if count == 1 else None
        spans = batches.segment_spans(stored.segments if reusable else [], batches.PARTITION_ROWS)
        contents = [executor.submit("plan-read", read_contents, shared, *span) for span in spans]
        contents = [
            executor.submit("plan-filter", wanted_contents, table, wanted)
            for table in contents + comparison.unfinished
        ]
        contents = shuffle(executor, "plan", contents, CONTENTS, by_content, count)
    else:
        tables, unreadable = comparison.tables, []
        contents = [CONTENTS.empty_table()] * len(tables)
    results = [
        executor.submit("plan-decide", decide, shared, *sides, rewrite)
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
