"""The tasks of `twindex neighbours`.

The rows are cut into windows, and the items of a window are shared among tasks by their IVF lists. Each task
saves its results in a run's work folder. A last task puts each window back in order, turns rows into keys,
and writes one Parquet file. The driver gets only the names of files.
"""

import json
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO, NamedTuple

import numpy as np

from twindex.cluster.executor import Executor
from twindex.errors import StoreError
from twindex.numerics import Array
from twindex.numerics.tasks import Pending
from twindex.stages import batches
from twindex.store import versions
from twindex.store.backends import open_files
from twindex.store.columns import Columns, live_rows
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.output import Output
from twindex.store.records import damage
from twindex.store.runs import Run, check_visible, start_run
from twindex.store.shards import checked, with_checksum

if TYPE_CHECKING:
    import pyarrow as pa

    from twindex.search.graph import GraphSearcher

_WINDOW_PAIRS = 1 << 24  # that the last task holds at once, at 12 bytes each
_LEAST_ROWS, _MOST_ROWS, _FEWEST_TASKS = 1024, 16_384, 32
_BATCH_PAIRS = 1 << 18  # the most of a task, and of a row group
_THREADS = 2  # of the last task, besides the one that encodes
_KEY_ROWS = 1 << 16
_CACHE_SHARE = 0.6  # of a worker's memory


@dataclass(frozen=True)
class _Graph:
    """What every task needs. Each worker unpickles it once, and so keeps the index open between tasks."""

    files: Files
    manifest: Manifest
    k: int
    run: Run  # holds the parts

    @cached_property
    def searcher(self) -> "GraphSearcher":
        from twindex.search.graph import GraphSearcher
        from twindex.search.snapshot import Snapshot

        return GraphSearcher(Snapshot(self.files, self.manifest), self.k, _cache_bytes())

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.files, self.manifest.segments)

    @property
    def record(self) -> np.dtype[np.void]:
        """An item in a saved part: its row, and its neighbours' rows and distances."""
        row = "<u4" if self.columns.end <= 2**32 else "<i8"
        return np.dtype([("row", row), ("rows", row, (self.k,)), ("distances", "<f8", (self.k,))])


class _Window(NamedTuple):
    """Consecutive rows of one segment, and the parts that hold their neighbours."""

    segment: int
    span: slice
    paths: list[str | None]


def write_graph(executor: Executor, files: Files, manifest: Manifest, k: int, output: Output) -> None:
    """Write the k nearest others of each of a version's items. k is below their number, or 0."""
    with _run_for_parts(files, manifest.version, output) as run:
        if manifest.version in versions.collected(files):
            raise StoreError(f"version {manifest.version} of {files.location} was removed by gc; run again")
        executor.require(partial(check_visible, files, versions.manifest_path(manifest.version)))
        executor.require(output.check_visible)
        executor.require(run.check_visible)
        executor.after_failure.append(run.discard)  # what tasks wrote while the run was ending
        try:
            graph = executor.share("search-index", _Graph(files, manifest, k, run))
            windows = list(batches.segment_spans(manifest.segments, max(1, _WINDOW_PAIRS // k))) if k else []
            with executor.stage("search", sum(span.stop - span.start for _, span in windows)):
                keys = executor.submit("search-keys", _keys_by_row, graph)
                tasks = [_submit_window(executor, graph, *window, manifest.items, k) for window in windows]
                parts = [_Window(*at, executor.gather(some)) for at, some in zip(windows, tasks, strict=True)]
            del tasks  # the parts are saved, so the loss of a worker need not run these again
            output.publish(executor.result(executor.submit("write", _write, graph, keys, parts, output)))
        finally:
            with suppress(StoreError):  # `gc` removes what stays
                run.discard()


@contextmanager
def _run_for_parts(files: Files, version: int, output: Output) -> Iterator[Run]:
    """A run in the index, whose lease holds off `gc`; or beside the output, if the index is read-only."""
    with ExitStack() as stack:
        try:
            run = stack.enter_context(start_run(files, version))
        except StoreError:
            run = stack.enter_context(start_run(open_files(output.scratch), version))
        yield run


def _submit_window(
    executor: Executor, graph: Pending, segment: int, span: slice, items: int, k: int
) -> list[Pending]:
    """The tasks of one window. They depend on the index and on k, never on the workers."""
    most = max(1, min(max(items // _FEWEST_TASKS, _LEAST_ROWS), _MOST_ROWS, _BATCH_PAIRS // k))
    rows = span.stop - span.start
    shares = -(-rows // most)
    weights = np.diff(np.arange(shares + 1) * rows // shares).tolist()
    return [
        executor.submit("search", _search, graph, segment, span, share, shares, weight=weight)
        for share, weight in enumerate(weights)
    ]


def _cache_bytes() -> int:
    """On a worker. One that has no limit of its own is taken to have a core's share of the machine."""
    from dask.system import CPU_COUNT
    from distributed import get_worker
    from distributed.system import MEMORY_LIMIT

    return int(_CACHE_SHARE * (get_worker().memory_manager.memory_limit or MEMORY_LIMIT / CPU_COUNT))


def _search(graph: _Graph, segment: int, span: slice, share: int, shares: int) -> str | None:
    """Save the neighbours of one of so many `shares` of a window's items. Returns the part's path, if any."""
    rows = graph.searcher.share_of(segment, span, share, shares)
    if not len(rows):
        return None
    part = np.empty(len(rows), graph.record)
    part["row"] = rows
    part["distances"], part["rows"] = graph.searcher.search(rows)
    graph.run.check_visible()  # or a task that outlives its run would leave a file behind
    path = graph.run.work(f"neighbours-{segment}-{span.start}-{share}")
    graph.run.files.create(path, with_checksum(part.tobytes()))
    return path


def _keys_by_row(graph: _Graph) -> "pa.Array":
    """The key of every row number, with nulls in the gaps between segments."""
    import pyarrow as pa

    columns, text = graph.columns, pa.large_string()
    parts = []
    for reader, room in zip(columns.readers("keys"), np.diff([*columns.firsts, columns.end]), strict=True):
        starts = range(0, reader.array.rows, _KEY_ROWS)
        parts += [pa.array(reader.read(slice(start, start + _KEY_ROWS)), text) for start in starts]
        parts.append(pa.nulls(room - reader.array.rows, text))
    return pa.concat_arrays(parts)


def _write(graph: _Graph, keys: "pa.Array", windows: list[_Window], output: Output) -> str:
    return output.write(partial(_write_parquet, graph, keys, windows))


def _write_parquet(graph: _Graph, keys: "pa.Array", windows: list[_Window], file: BinaryIO) -> None:
    """The keys of the next row groups are looked up while one is encoded."""
    import pyarrow.parquet as pq

    manifest = graph.manifest
    facts = {"version": manifest.version, "metric": manifest.settings["metric"], "k": graph.k}
    options = {
        "store_schema": False,  # so that readers see plain strings, whatever Arrow type held them here
        "use_dictionary": ["key", "rank"],
        "compression": {"key": "snappy", "rank": "snappy", "neighbour": "snappy", "distance": "none"},
        "write_statistics": ["key"],
        "write_batch_size": 16_384,
    }
    schema = _pairs(np.empty(0, graph.record), keys).schema
    with pq.ParquetWriter(file, schema, **options) as writer, ThreadPoolExecutor(_THREADS) as pool:
        for window in windows:
            records, step = _in_order(graph, window, pool), max(1, _BATCH_PAIRS // graph.k)
            tables = (
                pool.submit(_pairs, records[at : at + step], keys) for at in range(0, len(records), step)
            )
            ahead = deque(islice(tables, _THREADS))
            while ahead:
                writer.write_table(ahead.popleft().result())
                ahead.extend(islice(tables, 1))
        writer.add_key_value_metadata({"twindex": json.dumps(facts)})


def _in_order(graph: _Graph, window: _Window, pool: ThreadPoolExecutor) -> Array:
    """The records of all a window's items, by ascending row."""
    rows = live_rows(graph.files, graph.manifest.segments[window.segment], window.span)
    first = int(graph.columns.firsts[window.segment]) + window.span.start
    places = np.empty(window.span.stop - window.span.start, np.int32)
    places[rows - window.span.start] = np.arange(len(rows))
    records = np.empty(len(rows), f"V{graph.record.itemsize}")  # as plain bytes, they are copied faster

    def place(path: str) -> int:
        part = _read_part(graph, path)
        records[places[part["row"] - first]] = part.view(records.dtype)
        return len(part)

    found = sum(pool.map(place, filter(None, window.paths)))
    assert found == len(rows), "the shares of a window hold each of its items once"
    return records.view(graph.record)


def _read_part(graph: _Graph, path: str) -> Array:
    files = graph.run.files
    try:
        data = checked(files.read(path))
    except FileNotFoundError:
        raise damage(files, path, "is missing") from None
    if data is None:
        raise damage(files, path, "fails its checksum")
    return np.frombuffer(data, graph.record)


def _pairs(part: Array, keys: "pa.Array") -> "pa.Table":
    import pyarrow as pa

    items, k = part["rows"].shape
    owners = np.repeat(np.arange(items, dtype=np.int32), k)
    return pa.table(
        {
            "key": pa.DictionaryArray.from_arrays(owners, keys.take(part["row"].copy())),
            "rank": np.tile(np.arange(1, k + 1), items),
            "neighbour": keys.take(part["rows"].ravel()),
            "distance": part["distances"].ravel(),
        }
    )
