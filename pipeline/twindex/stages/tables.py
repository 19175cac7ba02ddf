"""Arrow tables that are spread over the workers in partitions. Planning is made of these operations."""

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from twindex.cluster.executor import Executor
from twindex.numerics import Array
from twindex.numerics.tasks import Pending
from twindex.stages import batches
from twindex.store.runs import Run

HASH = pa.binary(16)
NO_ROW = -1

Partitioner = Callable[[pa.Table], Array]
"""Gives each row a number that is not negative. Rows with equal numbers end in the same partition."""


def partition_count(rows: int) -> int:
    return max(1, -(-rows // batches.PARTITION_ROWS))


def shuffle(
    executor: Executor, stage: str, tables: list[Pending], schema: pa.Schema, by: Partitioner, count: int
) -> list[Pending]:
    """Move each row to partition `by(table) % count`. Within a partition, the rows are in no fixed order."""
    if count == 1 or not tables:
        return [executor.submit(f"{stage}-concat", concatenated, tables, schema)] * count
    import dask
    import dask.dataframe as dd

    frames = [executor.submit(f"{stage}-partition", _as_frame, table, by, count) for table in tables]
    with dask.config.set({"dataframe.convert-string": False}):
        frame = dd.from_delayed(frames, meta=_as_frame(schema.empty_table(), by, count), verify_meta=False)
        # The task-based shuffle is a plain graph, so it outlives a lost worker as other tasks do.
        frame = frame.set_index("partition", divisions=[*range(count), count - 1], shuffle_method="tasks")
        frames = executor.client.compute(frame.to_delayed())
    return [executor.submit(f"{stage}-collect", _as_table, frame, schema) for frame in frames]


def by_key(table: pa.Table) -> Array:
    return text_hashes(table["key"].cast(pa.large_binary()).to_pylist())


def text_hashes(texts: Sequence[bytes]) -> Array:
    return np.fromiter(map(xxh3_64_intdigest, texts), np.uint64, len(texts))


def split_summaries(
    executor: Executor, stage: str, results: list[Pending]
) -> tuple[list[Pending], list[Any]]:
    """Of tasks that return (table, summary): the tables, which stay on the workers, and the summaries."""
    tables = [executor.submit(f"{stage}-table", itemgetter(0), result) for result in results]
    summaries = [executor.submit(f"{stage}-summary", itemgetter(1), result) for result in results]
    results.clear()  # so that Dask can free each table as soon as it is used
    return tables, executor.gather(summaries)


def concatenated(tables: list[pa.Table], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), *(table.select(schema.names) for table in tables)])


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


def with_columns(table: pa.Table, **columns: Any) -> pa.Table:
    """The table with some of its columns replaced."""
    for name, values in columns.items():
        field = table.field(name)
        table = table.set_column(table.column_names.index(name), field, pa.array(values, field.type))
    return table


def hash_column(hashes: Array) -> pa.Array:
    """Content hashes, (n, 16) uint8, as a column. Zeros mean that there is no hash, and become null."""
    known = pa.py_buffer(np.packbits(hashes.any(axis=1), bitorder="little"))
    return pa.Array.from_buffers(HASH, len(hashes), [known, pa.py_buffer(np.ascontiguousarray(hashes))])


def hash_prefixes(hashes: pa.ChunkedArray) -> Array:
    """The first 8 bytes of each content hash as a uint64; 0 for null."""
    column = hashes.fill_null(bytes(16)).combine_chunks()
    if not len(column):
        return np.empty(0, np.uint64)
    return np.frombuffer(column.buffers()[1], np.uint64, 2 * len(column), 16 * column.offset)[::2]


def _as_frame(table: pa.Table, by: Partitioner, count: int) -> Any:
    import pandas as pd

    frame = table.to_pandas(types_mapper=pd.ArrowDtype, use_threads=False)
    return frame.assign(partition=(by(table) % count).astype(np.int64))


def _as_table(frame: Any, schema: pa.Schema) -> pa.Table:
    return pa.Table.from_pandas(frame, schema, preserve_index=False, nthreads=1).replace_schema_metadata()
