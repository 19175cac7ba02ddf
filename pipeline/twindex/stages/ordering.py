"""Putting rows back into the source's order, and cutting them into the batches that tasks read."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa

from twindex.cluster.executor import Executor
from twindex.numerics import Array
from twindex.numerics.tasks import Pending
from twindex.stages import batches
from twindex.stages.partitions import partition_count, shuffle, split_summaries


@dataclass(frozen=True)
class OrderedRows:
    """Tables that together hold some rows in the source's order. Rows are counted through all of them."""

    executor: Executor
    stage: str
    tables: list[Pending]
    firsts: list[int]  # each table's first row, and then the end of all
    streams: list[tuple[int, int]]  # the first row and the `stream` of each run of rows that share one

    def batches(self, step: int) -> Iterator[tuple[int, int, Pending]]:
        """The first row, the row count and the table of each task, which as a rule has `step` rows.

        A compressed tar can only be read from its start, so all steps that begin in one go to one task.
        """
        starts = [start for start, _ in self.streams]

        def task_of(row: int) -> tuple[int, int]:
            stream = self.streams[bisect_right(starts, row) - 1][1]
            return (stream, 0) if stream else (0, row)

        for _, group in groupby(range(0, self.firsts[-1], step), task_of):
            first, *others = group
            stop = min(max(others, default=first) + step, self.firsts[-1])
            low, high = bisect_right(self.firsts, first) - 1, bisect_right(self.firsts, stop - 1)
            span = first - self.firsts[low], stop - self.firsts[low]
            table = self.executor.submit(f"{self.stage}-batch", _rows_of, self.tables[low:high], *span)
            yield first, stop - first, table


def in_source_order(
    executor: Executor, stage: str, tables: list[Pending], schema: pa.Schema, rows: int, source_items: int
) -> OrderedRows:
    """Sort tables with `rows` rows in all, whose positions lie in a source of `source_items`."""
    count = 1 if rows <= batches.PARTITION_ROWS else partition_count(source_items)
    parts = shuffle(executor, stage, tables, schema, partial(_by_position, batches.PARTITION_ROWS), count)
    results = [executor.submit(f"{stage}-sort", _sorted, part) for part in parts]
    del parts
    ordered, summaries = split_summaries(executor, stage, results)
    firsts = [0, *accumulate(length for length, _ in summaries)]
    streams = [
        (first + start, stream)
        for first, (_, runs) in zip(firsts, summaries, strict=False)
        for start, stream in runs
    ]
    return OrderedRows(executor, stage, ordered, firsts, streams)


def _by_position(rows: int, table: pa.Table) -> Array:
    return np.maximum(table["position"].to_numpy(), 0) // rows  # type: ignore[no-any-return]


def _sorted(table: pa.Table) -> tuple[pa.Table, tuple[int, list[tuple[int, int]]]]:
    table = table.take(np.lexsort([table["old_row"].to_numpy(), table["position"].to_numpy()]))
    streams = table["stream"].to_numpy()
    starts = np.flatnonzero(np.r_[True, streams[1:] != streams[:-1]][: len(streams)])
    return table, (len(table), list(zip(starts.tolist(), streams[starts].tolist(), strict=True)))


def _rows_of(tables: list[pa.Table], start: int, stop: int) -> pa.Table:
    """A copy, as a slice would keep the whole tables in memory."""
    return pa.concat_tables(tables).slice(start, stop - start).take(np.arange(stop - start))
