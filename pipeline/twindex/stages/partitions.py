"""Arrow tables that are spread over the workers in partitions: shuffling, summing up and saving them."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from twindex.cluster.executor import Executor
from twindex.numerics import Array
from twindex.numerics.tasks import Pending
from twindex.planning.tables import concatenated, summary_of
from twindex.stages import batches
from twindex.store.runs import Run

Partitions = list[Pending]
"""The parts of one table. Dask keeps each in memory while the driver has its future, or a task needs it."""

Partitioner = Callable[[pa.Table], Array]
"""Gives each row a number that is not negative. Rows with equal numbers end in the same partition."""


def partition_count(rows: int) -> int:
    return max(1, -(-rows // batches.PARTITION_ROWS))


def shuffle(
    executor: Executor, stage: str, tables: Partitions, schema: pa.Schema, by: Partitioner, count: int
) -> Partitions:
    """Move each row to partition `by(table) % count`. Within a partition, the rows are in no fixed order."""
    if count == 1 or not tables:
        return [executor.submit(f"{stage}-concat", concatenated, tables, schema)] * count
    import dask
    import dask.dataframe as dd

    frames = [executor.submit(f"{stage}-partition", _as_frame, table, by, count) for table in tables]
    meta = _as_frame(schema.empty_table(), lambda _: np.empty(0), count)
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_delayed(frames, meta=meta, verify_meta=False)
        # The task-based shuffle is a plain graph, so it outlives a lost worker as other tasks do.
        frame = frame.set_index("partition", divisions=[*range(count), count - 1], shuffle_method="tasks")
        frames = executor.client.compute(frame.to_delayed())
    return [executor.submit(f"{stage}-collect", _as_table, frame, schema) for frame in frames]


def summaries(executor: Executor, stage: str, tables: Partitions) -> list[dict[str, Any]]:
    """Wait for the tables, and fetch only what `planning.tables.with_summary` attached to each."""
    return executor.gather([executor.submit(f"{stage}-summary", summary_of, table) for table in tables])


def total_summary(executor: Executor, stage: str, tables: Partitions) -> dict[str, Any]:
    return added_up(summaries(executor, stage, tables))


def added_up(parts: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Add dictionaries field by field: numbers give their sum, and lists are joined."""
    total: dict[str, Any] = {}
    for part in parts:
        for name, value in part.items():
            total.setdefault(name, type(value)())
            total[name] += value
    return total


def saved_table(run: Run | None, name: str, function: Callable[..., pa.Table], *arguments: Any) -> pa.Table:
    """`function(*arguments)`, or what it gave the first time. See `Build.submit_once`."""
    if run is None:
        return function(*arguments)
    try:
        return load_table(run, name)
    except FileNotFoundError:
        table = function(*arguments)
        return table if save_table(run, name, table) else load_table(run, name)


def save_table(run: Run, name: str, table: pa.Table) -> bool:
    """Write a table to the run's work folder, unless it has one of that name."""
    run.check_visible()
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
        writer.write_table(table)
    return run.files.create(run.work(f"{name}.arrow"), memoryview(sink.getvalue()))


def load_table(run: Run, name: str) -> pa.Table:
    return pa.ipc.open_stream(run.files.read(run.work(f"{name}.arrow"))).read_all()


def _as_frame(table: pa.Table, by: Partitioner, count: int) -> Any:
    import pandas as pd

    frame = table.to_pandas(types_mapper=pd.ArrowDtype, use_threads=False)
    return frame.assign(partition=(by(table) % count).astype(np.int64))


def _as_table(frame: Any, schema: pa.Schema) -> pa.Table:
    return pa.Table.from_pandas(frame, schema, preserve_index=False, nthreads=1).replace_schema_metadata()
