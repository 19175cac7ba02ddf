"""Compare: join the source's items with the current version's by key, and keep those that may differ."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from twindex.cluster.executor import Executor
from twindex.numerics.tasks import Pending
from twindex.planning import by_checksum
from twindex.planning.by_key import compare_keys
from twindex.planning.stored import StoredRows, read_items, read_stamp_hint, read_unfinished
from twindex.planning.tables import LISTED, STORED, by_key
from twindex.sources.combined import SourceSet
from twindex.sources.succession import Succession
from twindex.stages import batches
from twindex.stages.build import Build
from twindex.stages.partitions import Partitions, partition_count, shuffle, total_summary
from twindex.stages.scan import Scan
from twindex.store.leftovers import find_leftovers
from twindex.version import VERSION

_SUMMED_AT_ONCE = 8


@dataclass(frozen=True)
class Stored:
    """What the index holds already: the current version's rows, and those that unfinished runs described."""

    rows: StoredRows
    shared_rows: Pending  # the same, on the workers
    unfinished: Partitions  # STORED
    receipts: list[str]  # of those runs' shards, to delete once this run has used them


def find_stored(build: Build, source: SourceSet, feature_kind: str) -> Stored:
    old, leftovers = build.old, find_leftovers(build.files, VERSION, feature_kind)
    reusable = old is None or old.feature_kind == feature_kind
    # Which rows are valid depends on the metric, so a new one has them all checked again.
    rewrite = old is not None and (not reusable or old.settings["metric"] != build.settings.metric)
    succession = Succession.of(old.sources if old else [], source, build.settings.exclude)
    rows = StoredRows(build.files, build.old_segments, leftovers.segments, reusable, rewrite, succession)
    shared = build.executor.share("compare-stored", rows)
    unfinished = [
        build.submit_once(f"compare-unfinished{number}", read_unfinished, shared, *batch)
        for number, batch in enumerate(rows.unfinished_batches(batches.PARTITION_ROWS))
    ]
    return Stored(rows, shared, unfinished, leftovers.receipts)


def compare(
    build: Build, found: Scan, listed: Partitions, stored: Stored
) -> tuple[Partitions, list[dict[str, Any]]]:
    """Shuffle the listed and the stored items by key, and compare each partition.

    Gives DIFFERENCES, and the `ComparisonCounts` of the items that were found unchanged without a shuffle.
    """
    executor, segments = build.executor, build.old_segments
    hints = [
        build.submit_once(f"compare-stamps{number}", read_stamp_hint, stored.shared_rows, number)
        for number in range(len(segments))
    ]
    indexed = [
        executor.submit("compare-read", read_items, stored.shared_rows, number, span, hints[number])
        for number, span in batches.segment_spans(segments, batches.PARTITION_ROWS)
    ]
    rows, unchanged = max(found.items, build.old.items if build.old else 0), []
    may_be_unchanged = not (stored.rows.rewrite or stored.rows.succession.renames)
    if indexed and may_be_unchanged and partition_count(rows) > 1:
        listed, indexed = _without_unchanged(executor, stored, listed, indexed)
        new, old = total_summary(executor, "compare", listed), total_summary(executor, "compare", indexed)
        unfinished = sum(segment.arrays["keys"].rows for segment in stored.rows.unfinished)
        rows, unchanged = max(new["rows"], old["rows"], unfinished), old["unchanged"]
    count = partition_count(rows)
    blocked = executor.share("compare-unreadable", {key.rstrip("/") for key, _ in found.unreadable})
    differences = [
        executor.submit(
            "compare-keys",
            compare_keys,
            found.source.location,
            *sides,
            blocked,
            stored.shared_rows,
            found.skips_repeats,
            found.items // count,
        )
        for sides in zip(
            shuffle(executor, "compare", listed, LISTED, by_key, count),
            shuffle(executor, "compare", indexed, STORED, by_key, count),
            shuffle(executor, "compare", stored.unfinished, STORED, by_key, count),
            strict=True,
        )
    ]
    return differences, unchanged


def _without_unchanged(
    executor: Executor, stored: Stored, listed: Partitions, indexed: Partitions
) -> tuple[Partitions, Partitions]:
    """Both sides without most of the items that they agree on. See `planning.by_checksum`."""
    new = [executor.submit("compare-hash", by_checksum.hash_items, table, False) for table in listed]
    old = [executor.submit("compare-hash", by_checksum.hash_items, table, True) for table in indexed]
    hashed = new + old
    parts = [
        executor.submit("compare-sum", by_checksum.checksums, hashed[at : at + _SUMMED_AT_ONCE])
        for at in range(0, len(hashed), _SUMMED_AT_ONCE)
    ]
    sums = batches.merge_in_tree(executor, "compare-sum", by_checksum.add_checksums, parts)
    keep = partial(executor.submit, "compare-filter", beside_inputs=True)
    listed = [keep(by_checksum.listed_to_join, *each, sums) for each in zip(listed, new, strict=True)]
    indexed = [
        keep(by_checksum.stored_to_join, stored.shared_rows, *each, sums)
        for each in zip(indexed, old, strict=True)
    ]
    return listed, indexed
