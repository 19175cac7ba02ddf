"""Compare: join the source's items with the current version's by key, and keep those that may differ."""

from dataclasses import dataclass

from twindex.numerics.tasks import Pending
from twindex.planning.by_key import ComparisonCounts, compare_keys
from twindex.planning.stored import StoredRows, read_items, read_stamp_hint, read_unfinished
from twindex.planning.tables import LISTED, STORED, by_key
from twindex.stages import batches
from twindex.stages.build import Build
from twindex.stages.partitions import partition_count, shuffle, split_summaries
from twindex.stages.scan import Scan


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
        for number, batch in enumerate(stored.unfinished_batches(batches.PARTITION_ROWS))
    ]
    count = partition_count(max(found.items, build.old.items if build.old else 0))
    blocked = executor.share("compare-unreadable", {key.rstrip("/") for key, _ in found.unreadable})
    results = [
        executor.submit("compare-keys", compare_keys, found.location, *sides, blocked, rewrite)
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
