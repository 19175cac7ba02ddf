"""Plan: decide what happens to each item that differs, and where its features come from."""

from dataclasses import dataclass, replace

from twindex.numerics.tasks import Pending
from twindex.planning.by_content import PlanCounts, decide, wanted_contents
from twindex.planning.stored import read_contents
from twindex.planning.tables import CONTENTS, DIFFERENCES, by_content
from twindex.sources import Source
from twindex.sources.hashes import zero_row_hash
from twindex.stages import batches
from twindex.stages.build import Build
from twindex.stages.compare import Comparison
from twindex.stages.partitions import partition_count, shuffle, split_summaries


@dataclass(frozen=True)
class Plan:
    tables: list[Pending]  # PLAN
    counts: PlanCounts
    comparison: Comparison  # that it was made from


def make_plan(build: Build, comparison: Comparison, source: Source) -> Plan:
    """Bring the differences together with the stored rows that have the same content, and decide on each."""
    executor, tables = build.executor, comparison.tables
    contents = [CONTENTS.empty_table()] * len(tables)
    if comparison.needs_hashes:
        # When few items differ, only their hashes are of interest, and the rest need not be shuffled.
        few = comparison.counts.differences <= batches.PARTITION_ROWS
        count = (
            1 if few else partition_count(comparison.counts.differences + int(comparison.stored.firsts[-1]))
        )
        tables = shuffle(executor, "plan", tables, DIFFERENCES, by_content, count)
        contents = _stored_contents(build, comparison, tables[0] if few else None)
        contents = shuffle(executor, "plan", contents, CONTENTS, by_content, count)
    zeros = zero_row_hash(*source.row_type) if source.row_type and not build.settings.allow_zeros else None
    results = [
        executor.submit("plan-decide", decide, comparison.stored_on_workers, *sides, zeros)
        for sides in zip(tables, contents, strict=True)
    ]
    del contents
    comparison.tables.clear()  # so that Dask can free them
    tables, counts = split_summaries(executor, "plan", results)
    total = sum(counts[1:], counts[0])
    return Plan(tables, total, replace(comparison, unreadable=comparison.unreadable + total.zeroed))


def _stored_contents(build: Build, comparison: Comparison, wanted: Pending | None) -> list[Pending]:
    executor, stored = build.executor, comparison.stored
    spans = batches.segment_spans(stored.segments if stored.reusable else [], batches.PARTITION_ROWS)
    tables = [
        executor.submit("plan-read", read_contents, comparison.stored_on_workers, *span) for span in spans
    ]
    return [
        executor.submit("plan-filter", wanted_contents, table, wanted)
        for table in tables + comparison.unfinished
    ]
