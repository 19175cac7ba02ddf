"""Compare: join the source's items with the current version's by key, and keep those that may differ."""

from dataclasses import dataclass, field

from twindex.numerics.tasks import Pending
from twindex.planning.by_key import ComparisonCounts, compare_keys
from twindex.planning.stored import StoredRows, read_items, read_stamp_hint, read_unfinished
from twindex.planning.tables import LISTED, STORED, by_key
from twindex.sources.listing import Problem
from twindex.stages import batches
from twindex.stages.build import Build
from twindex.stages.describer import Describer
from twindex.stages.partitions import partition_count, shuffle, split_summaries
from twindex.stages.scan import Scan
from twindex.store.leftovers import find_leftovers
from twindex.version import VERSION


@dataclass(frozen=True)
class Comparison:
    tables: list[Pending]  # DIFFERENCES
    counts: ComparisonCounts
    stored: StoredRows
    stored_on_workers: Pending
    unfinished: list[Pending]  # STORED: what unfinished runs described
    receipts: list[str]  # of those runs' shards
    unreadable: list[Problem] = field(default_factory=list)  # listed items whose content cannot be had

    @property
    def needs_hashes(self) -> bool:
        """Whether some difference might be in the store already. In a first build none can."""
        return bool(self.stored.arrays and self.counts.differences)


def compare(build: Build, found: Scan, describer: Describer) -> Comparison:
    """Shuffle the listed and the stored items by key, and compare each partition."""
    executor, old = build.executor, build.old
    leftovers = find_leftovers(build.files, VERSION, describer.kind)
    reusable = old is None or old.feature_kind == describer.kind
    # Which rows are valid depends on the metric, so a new one has them all checked again.
    rewrite = old is not None and (not reusable or old.settings["metric"] != build.settings.metric)
    stored = StoredRows(build.files, build.old_segments, leftovers.segments, reusable, rewrite)
    on_workers = executor.share("compare-stored", stored)
    hints = [
        build.submit_once(f"compare-stamps{number}", read_stamp_hint, on_workers, number)
        for number in range(len(stored.segments))
    ]
    items = [
        executor.submit("compare-read", read_items, on_workers, number, span, hints[number])
        for number, span in batches.segment_spans(stored.segments, batches.PARTITION_ROWS)
    ]
    unfinished = [
        build.submit_once(f"compare-unfinished{number}", read_unfinished, on_workers, *batch)
        for number, batch in enumerate(stored.unfinished_batches(batches.PARTITION_ROWS))
    ]
    count = partition_count(max(found.items, old.items if old else 0))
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
    found.tables.clear()  # so that Dask can free them
    tables, counts = split_summaries(executor, "compare", results)
    return Comparison(tables, sum(counts[1:], counts[0]), stored, on_workers, unfinished, leftovers.receipts)
