"""Plan: decide what happens to each item that differs, and where its features come from."""

from dataclasses import dataclass

from twindex.column_types import ColumnTypes
from twindex.planning.by_content import PlanCounts, decide, wanted_contents
from twindex.planning.by_key import ComparisonCounts
from twindex.planning.stored import read_contents
from twindex.planning.tables import CONTENTS, DIFFERENCES, by_content
from twindex.sources.combined import SourceSet
from twindex.sources.hashes import zero_row_hash
from twindex.sources.listing import Problem
from twindex.stages import batches
from twindex.stages.build import Build
from twindex.stages.compare import Stored
from twindex.stages.describer import Describer
from twindex.stages.partitions import Partitions, partition_count, shuffle
from twindex.stages.scan import Scan


@dataclass(frozen=True)
class Plan:
    """All that the driver has learnt by the end of planning. The PLAN's rows are on the workers."""

    found: Scan
    describer: Describer
    stored: Stored
    compared: ComparisonCounts
    counts: PlanCounts
    unreadable: list[Problem]  # items that were listed, but whose content cannot be had this time
    columns: ColumnTypes  # of the next version's metadata


def choose_actions(
    build: Build, source: SourceSet, differences: Partitions, rows: int, stored: Stored
) -> Partitions:
    """Join the `rows` differences with the stored rows that have the same content. Gives the PLAN."""
    executor, known = build.executor, stored.rows
    contents = [CONTENTS.empty_table()] * len(differences)
    if rows and known.arrays:
        # When few items differ, only their hashes are of interest, and the rest need not be shuffled.
        few = rows <= batches.PARTITION_ROWS
        count = 1 if few else partition_count(rows + sum(each["keys"].rows for each in known.arrays))
        differences = shuffle(executor, "plan", differences, DIFFERENCES, by_content, count)
        spans = batches.segment_spans(known.segments if known.reusable else [], batches.PARTITION_ROWS)
        contents = [executor.submit("plan-read", read_contents, stored.shared_rows, *span) for span in spans]
        contents = [
            executor.submit("plan-filter", wanted_contents, table, differences[0] if few else None)
            for table in contents + stored.unfinished
        ]
        contents = shuffle(executor, "plan", contents, CONTENTS, by_content, count)
    zeros = zero_row_hash(*source.row_type) if source.row_type and not build.settings.allow_zeros else None
    return [
        executor.submit("plan-decide", decide, stored.shared_rows, *sides, zeros)
        for sides in zip(differences, contents, strict=True)
    ]
