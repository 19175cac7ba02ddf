"""Compare: join the source's items with the current version's by key, and keep those that may differ."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from twindex.errors import InputError
from twindex.numerics.tasks import Pending
from twindex.sources.listing import UNKNOWN_STAMP
from twindex.stages import batches
from twindex.stages.build import Build, SharedSource
from twindex.stages.scan import LISTED, Scan
from twindex.stages.stored import STORED, StoredRows, read_items, read_stamp_hint, read_unfinished
from twindex.stages.tables import (
    HASH,
    NO_ROW,
    by_key,
    concatenated,
    partition_count,
    shuffle,
    split_summaries,
)

NOT_LISTED = -1
"""The position of an item that only the index has."""

_UNKNOWN = pa.scalar(UNKNOWN_STAMP, pa.uint64())

DIFFERENCES = pa.schema(
    [
        *LISTED,
        ("hash", HASH),  # of the content now; null until it is known
        ("old_hash", HASH),
        ("old_row", pa.int64()),  # in the current version, or NO_ROW
        ("relabelled", pa.bool_()),  # its label differs, or whether it is reached through a link
        ("unreadable", pa.bool_()),
    ]
)


@dataclass(frozen=True)
class ComparisonCounts:
    differences: int
    unhashed: int  # differences whose content is unknown
    labels: set[str]  # up to two of the labels in the source
    labelled_before: int  # items that stay and had a label
    labels_lost: int  # those of them that now have none

    def __add__(self, other: "ComparisonCounts") -> "ComparisonCounts":
        return ComparisonCounts(
            self.differences + other.differences,
            self.unhashed + other.unhashed,
            set(sorted(self.labels | other.labels)[:2]),
            self.labelled_before + other.labelled_before,
            self.labels_lost + other.labels_lost,
        )


@dataclass(frozen=True)
class Comparison:
    tables: list[Pending]  # DIFFERENCES
    counts: ComparisonCounts
    unfinished: list[Pending]  # STORED: what unfinished runs described


def compare(build: Build, found: Scan, stored: StoredRows, shared: Pending, rewrite: bool) -> Comparison:
    """`shared` is `stored` on the workers. With `rewrite`, even the items that are the same are kept."""
    executor = build.executor
    hints = [
        build.submit_once(f"compare-stamps{number}", read_stamp_hint, shared, number)
        for number in range(len(stored.segments))
    ]
    items = [
        executor.submit("compare-read", read_items, shared, number, span, hints[number])
        for number, span in batches.segment_spans(stored.segments, batches.PARTITION_ROWS)
    ]
    unfinished = [
        build.submit_once(f"compare-unfinished{number}", read_unfinished, shared, *batch)
        for number, batch in enumerate(stored.unfinished_batches())
    ]
    count = partition_count(max(found.items, build.old.items if build.old else 0))
    blocked = executor.share("compare-unreadable", {key.rstrip("/") for key, _ in found.unreadable})
    results = [
        executor.submit("compare-keys", _compare_partition, found.source, *sides, blocked, rewrite)
        for sides in zip(
            shuffle(executor, "compare", found.tables, LISTED, by_key, count),
            shuffle(executor, "compare", items, STORED, by_key, count),
            shuffle(executor, "compare", unfinished, STORED, by_key, count),
            strict=True,
        )
    ]
    del items
    found.tables.clear()  # the differences hold all that is still needed of them
    tables, counts = split_summaries(executor, "compare", results)
    return Comparison(tables, sum(counts[1:], counts[0]), unfinished)


def _compare_partition(
    shared: SharedSource,
    listed: pa.Table,
    items: pa.Table,
    unfinished: pa.Table,
    blocked: Collection[str],
    rewrite: bool,
) -> tuple[pa.Table, ComparisonCounts]:
    """`blocked` holds the keys of what the scan could not read: items, folders and archives."""
    _refuse_repeated_keys(listed, shared.source.location)
    match = pc.index_in(listed["key"], items["key"].combine_chunks())
    old = items.drop_columns("key").take(match)  # a row of nulls for each new key
    same_stamp = pc.and_(pc.equal(listed["stamp"], old["stamp"]), pc.not_equal(listed["stamp"], _UNKNOWN))
    same_stamp = same_stamp.fill_null(False)
    relabelled = pc.or_(
        pc.not_equal(listed["label"], old["label"]), pc.not_equal(listed["link"], old["link"])
    )
    relabelled = relabelled.fill_null(False)
    columns = [
        *listed.columns,
        pc.if_else(same_stamp, old["hash"], _hashes_from_unfinished(listed, unfinished)),
        old["hash"],
        old["row"].fill_null(NO_ROW),
        relabelled,
        np.zeros(len(listed), bool),
    ]
    present = pa.table(columns, DIFFERENCES)
    if not rewrite:
        present = present.filter(pc.or_(pc.invert(same_stamp), relabelled))

    is_missing = np.ones(len(items), bool)
    is_missing[match.drop_null().to_numpy()] = False
    differences = concatenated([present, _missing(items.filter(is_missing), blocked)], DIFFERENCES)
    had_label = pc.not_equal(old["label"], "").fill_null(False)
    return differences, ComparisonCounts(
        differences=len(differences),
        unhashed=present["hash"].null_count,
        labels=set([label for label in pc.unique(listed["label"])[:3].to_pylist() if label][:2]),
        labelled_before=pc.sum(had_label, min_count=0).as_py(),
        labels_lost=pc.sum(pc.and_(had_label, pc.equal(listed["label"], "")), min_count=0).as_py(),
    )


def _refuse_repeated_keys(listed: pa.Table, location: str) -> None:
    if len(pc.unique(listed["key"])) < len(listed):
        counts = pc.value_counts(listed["key"]).sort("descending", by="counts")[0].as_py()
        raise InputError(
            f"{location} has repeated ids: {counts['values']!r} occurs {counts['counts']} times; ids must differ"
        )


def _hashes_from_unfinished(listed: pa.Table, unfinished: pa.Table) -> pa.Array:
    """The hashes that unfinished runs took of these very files, which saves reading them again."""
    unfinished = unfinished.filter(pc.field("stamp") != _UNKNOWN).sort_by("row")
    if not len(unfinished):
        return pa.nulls(len(listed), HASH)

    def stamp_and_key(table: pa.Table) -> pa.Array:
        text = pa.large_string()
        return pc.binary_join_element_wise(table["stamp"].cast(text), table["key"], pa.scalar(" ", text))

    return unfinished["hash"].take(pc.index_in(stamp_and_key(listed), stamp_and_key(unfinished)))


def _missing(items: pa.Table, blocked: Collection[str]) -> pa.Table:
    """The items that were not listed. They are unreadable if they are, or lie in, something blocked."""

    def is_blocked(key: str) -> bool:
        while key and key not in blocked:
            key = key.rpartition("/")[0]
        return bool(key)

    count = len(items)
    columns = {name: items[name] for name in ("key", "label", "link", "hash")} | {
        "stamp": np.full(count, UNKNOWN_STAMP, np.uint64),
        "place": pa.nulls(count, pa.large_binary()),
        "stream": np.zeros(count, np.uint64),
        "position": np.full(count, NOT_LISTED),
        "old_hash": items["hash"],
        "old_row": items["row"],
        "relabelled": np.zeros(count, bool),
        "unreadable": [is_blocked(key) for key in items["key"].to_pylist()]
        if blocked
        else np.zeros(count, bool),
    }
    return pa.table(columns, DIFFERENCES)
