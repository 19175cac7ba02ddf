"""The tasks of `twindex neighbours`.

Each search task saves the neighbours of a span of rows in the run's work folder. A last task reads those
parts in order, turns rows into keys, and writes them as one Parquet file. The driver gets only file names.
"""

import json
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from twindex.cluster.executor import Executor
from twindex.errors import StoreError
from twindex.numerics import Array
from twindex.store import versions
from twindex.store.columns import Columns, live_rows
from twindex.store.files import Files
from twindex.store.manifest import Manifest
from twindex.store.output import Output
from twindex.store.records import damage
from twindex.store.runs import Run, start_run
from twindex.store.shards import checked, with_checksum

if TYPE_CHECKING:
    import pyarrow as pa

    from twindex.search.graph import GraphSearcher

_LEAST_ROWS, _MOST_ROWS, _MOST_PAIRS = 1024, 1 << 17, 1 << 21  # of a task
_TASK_SHARE, _SMALLEST_SHARE = 8, 128  # an eighth of the rows that remain, but no less than 1/128 of all
_PARTS_AHEAD = 2
_KEY_ROWS = 1 << 16
_CACHE_SHARE = 0.6  # of a worker's memory


@dataclass(frozen=True)
class _Graph:
    """What every task needs. Each worker unpickles it once, and so keeps the index open between tasks."""

    run: Run
    manifest: Manifest
    k: int

    @cached_property
    def searcher(self) -> "GraphSearcher":
        from twindex.search.graph import GraphSearcher
        from twindex.search.snapshot import Snapshot

        return GraphSearcher(Snapshot(self.run.files, self.manifest), self.k, _cache_bytes())

    @cached_property
    def columns(self) -> Columns:
        return Columns(self.run.files, self.manifest.segments)

    @property
    def record(self) -> np.dtype[np.void]:
        """An item in a saved part: its row, and its neighbours' rows and distances."""
        row = "<u4" if self.columns.end <= 2**32 else "<i8"
        return np.dtype([("row", row), ("rows", row, (self.k,)), ("distances", "<f8", (self.k,))])


def write_graph(executor: Executor, files: Files, manifest: Manifest, k: int, output: Output) -> None:
    """Write the k nearest others of each of a version's items. k is below their number, or 0."""
    with start_run(files, manifest.version) as run:
        if manifest.version in versions.collected(files):
            raise StoreError(f"version {manifest.version} of {files.location} was removed by gc; run again")
        executor.require(run.check_visible)
        executor.require(output.check_visible)
        executor.after_failure.append(run.discard)  # what tasks wrote while the run was ending
        try:
            graph = executor.share("search-index", _Graph(run, manifest, k))
            spans = list(_spans(manifest, k)) if k else []
            with executor.stage("search", sum(span.stop - span.start for _, span in spans)):
                keys = executor.submit("search-keys", _keys_by_row, graph)
                parts = [
                    executor.submit("search", _search, graph, number, span, weight=span.stop - span.start)
                    for number, span in spans
                ]
                paths = list(filter(None, executor.gather(parts)))
            output.publish(executor.result(executor.submit("write", _write, graph, keys, paths, output)))
        finally:
            with suppress(StoreError):  # `gc` removes what stays
                run.discard()


def _spans(manifest: Manifest, k: int) -> Iterator[tuple[int, slice]]:
    """Each task's segment and rows. They depend on the index and on k, never on the workers.

    A large batch is quicker, as its queries share more lists. So each task takes a share of the rows that
    remain, and the small ones at the end let the workers finish together.
    """
    remaining = sum(segment.rows for segment in manifest.segments)
    least, most = max(_LEAST_ROWS, remaining // _SMALLEST_SHARE), max(1, min(_MOST_ROWS, _MOST_PAIRS // k))
    for number, segment in enumerate(manifest.segments):
        start = 0
        while start < segment.rows:
            rows = min(max(remaining // _TASK_SHARE, least), most, segment.rows - start)
            yield number, slice(start, start + rows)
            start, remaining = start + rows, remaining - rows


def _cache_bytes() -> int:
    """On a worker. One that has no limit of its own is taken to have a core's share of the machine."""
    from dask.system import CPU_COUNT
    from distributed import get_worker
    from distributed.system import MEMORY_LIMIT

    return int(_CACHE_SHARE * (get_worker().memory_manager.memory_limit or MEMORY_LIMIT / CPU_COUNT))


def _search(graph: _Graph, segment: int, span: slice) -> str | None:
    """Save the neighbours of the items in a span of a segment. Returns the part's path, if there are any."""
    files = graph.run.files
    rows = graph.columns.firsts[segment] + live_rows(files, graph.manifest.segments[segment], span)
    if not len(rows):
        return None
    part = np.empty(len(rows), graph.record)
    part["row"] = rows
    part["distances"], part["rows"] = graph.searcher.search(rows)
    graph.run.check_visible()  # or a task that outlives its run would leave a file behind
    files.create(path := graph.run.work(f"neighbours-{rows[0]}"), with_checksum(part.tobytes()))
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


def _write(graph: _Graph, keys: "pa.Array", paths: list[str], output: Output) -> str:
    return output.write(partial(_write_parquet, graph, keys, paths))


def _write_parquet(graph: _Graph, keys: "pa.Array", paths: list[str], file: BinaryIO) -> None:
    """The next parts are read while one is encoded."""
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
    with pq.ParquetWriter(file, schema, **options) as writer, ThreadPoolExecutor(_PARTS_AHEAD) as pool:
        reads = (pool.submit(_read_part, graph, keys, path) for path in paths)
        ahead = deque(islice(reads, _PARTS_AHEAD))
        while ahead:
            writer.write_table(ahead.popleft().result())
            ahead.extend(islice(reads, 1))
        writer.add_key_value_metadata({"twindex": json.dumps(facts)})


def _read_part(graph: _Graph, keys: "pa.Array", path: str) -> "pa.Table":
    files = graph.run.files
    try:
        data = checked(files.read(path))
    except FileNotFoundError:
        raise damage(files, path, "is missing") from None
    if data is None:
        raise damage(files, path, "fails its checksum")
    return _pairs(np.frombuffer(data, graph.record), keys)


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
