"""Putting rows back into the source's order, and cutting them into the batches that tasks read."""

from bisect import bisect_right
from collections.abc import Iterator
from functools import partial
from itertools import accumulate, groupby

import numpy as np
import pyarrow as pa

from twindex.cluster.executor import Executor
from twindex.numerics import Array
from twindex.numerics.tasks import Pending
from twindex.planning.tables import with_summary
from twindex.stages import batches
from twindex.stages.partitions import Partitions, partition_count, shuffle, summaries


def in_source_order(
    executor: Executor, stage: str, tables: Partitions, schema: pa.Schema, rows: int, source_items: int
) -> Partitions:
    """Sort tables with `rows` rows in all, whose positions lie in a source of `source_items`."""
    count = 1 if rows <= batches.PARTITION_ROWS else partition_count(source_items)
    parts = shuffle(executor, stage, tables, schema, partial(_by_position, batches.PARTITION_ROWS), count)
    return [executor.submit(f"{stage}-sort", _sorted, part) for part in parts]


def cut_batches(
    executor: Executor, stage: str, ordered: Partitions, step: int
) -> Iterator[tuple[int, int, Pending]]:
    """Wait for the result of `in_source_order`, and give each batch's first row, row count and table.

    A batch has `step` rows. But a compressed tar can only be read from its start, so all the batches that
    begin in one are joined.
    """
    parts = summaries(executor, stage, ordered)
    firsts = [0, *accumulate(part["rows"] for part in parts)]
    starts = [first + start for first, part in zip(firsts, parts, strict=False) for start in part["starts"]]
    streams = [stream for part in parts for stream in part["streams"]]

    def task_of(row: int) -> tuple[int, int]:
        stream = streams[bisect_right(starts, row) - 1]
        return (stream, 0) if stream else (0, row)

    def batch(steps: list[int]) -> tuple[int, int, Pending]:
        first, stop = steps[0], min(steps[-1] + step, firsts[-1])
        low, high = bisect_right(firsts, first) - 1, bisect_right(firsts, stop - 1)
        span = first - firsts[low], stop - firsts[low]
        return first, stop - first, executor.submit(f"{stage}-batch", _rows_of, ordered[low:high], *span)

    return (batch(list(steps)) for _, steps in groupby(range(0, firsts[-1], step), task_of))


def _by_position(rows: int, table: pa.Table) -> Array:
    return np.maximum(table["position"].to_numpy(), 0) // rows  # type: ignore[no-any-return]


def _sorted(table: pa.Table) -> pa.Table:
    """The summary has the first row and the `stream` of each run of rows that share one."""
    table = table.take(np.lexsort([table["old_row"].to_numpy(), table["position"].to_numpy()]))
    streams = table["stream"].to_numpy()
    starts = np.flatnonzero(np.r_[True, streams[1:] != streams[:-1]][: len(streams)])
    return with_summary(table, rows=len(table), starts=starts.tolist(), streams=streams[starts].tolist())


def _rows_of(tables: list[pa.Table], start: int, stop: int) -> pa.Table:
    """A copy, as a slice would keep the whole tables in memory."""
    rows = pa.concat_tables(tables).slice(start, stop - start)
    return rows.take(np.arange(stop - start)).replace_schema_metadata()
