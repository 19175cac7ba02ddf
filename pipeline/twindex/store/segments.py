"""Laying out and completing a segment's own groups: its items, and their metadata if it has any."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from twindex.numerics import Array
from twindex.store.columns import reader_of, tombstones
from twindex.store.files import Files
from twindex.store.manifest import RawSegment
from twindex.store.records import TEXT, ArrayGroup, FileSums, StoredArray
from twindex.store.writing import seal_group, write_shard

if TYPE_CHECKING:
    import pyarrow as pa

_REWRITTEN_SHARD_ROWS = 65_536


def plan_records(items_path: str, rows: int, shard_rows: int) -> dict[str, StoredArray]:
    """The metadata's one array, to be written shard by shard with the items' arrays."""
    return {"records": StoredArray.plan(f"{items_path}-metadata/records", (rows,), TEXT, shard_rows)}


def seal_segment(
    files: Files, path: str, arrays: Mapping[str, StoredArray], shard_sums: Iterable[FileSums]
) -> RawSegment:
    """Complete a segment whose shards are all written. `arrays` may include those of `plan_records`."""
    sums = {file: each for part in shard_sums for file, each in part.items()}

    def seal(group: str) -> ArrayGroup:
        own = {name: array for name, array in arrays.items() if array.path.startswith(f"{group}/")}
        return seal_group(
            files, group, own, [{file: sums[file] for file in sums if file.startswith(f"{group}/")}]
        )

    return RawSegment(items=seal(path), metadata=seal(f"{path}-metadata") if "records" in arrays else None)


def replace_records(
    files: Files, path: str, segment: RawSegment, rows: Array, records: "pa.ChunkedArray"
) -> ArrayGroup:
    """Write the segment's metadata again at `path`, with new `records` for the ascending `rows`.

    Deleted rows lose theirs, so that no value outlives the column that it was in.
    """
    array = StoredArray.plan(f"{path}/records", (segment.rows,), TEXT, _REWRITTEN_SHARD_ROWS)
    old, deleted, sums = reader_of(files, segment, "records"), tombstones(files, segment), []
    for shard in range(array.shard_count):
        span = array.shard_span(shard)
        values = old.read(span)
        low, high = np.searchsorted(rows, [span.start, span.stop])
        values[rows[low:high] - span.start] = records[low:high].to_numpy()
        values[deleted[slice(*np.searchsorted(deleted, [span.start, span.stop]))] - span.start] = ""
        sums.append(write_shard(files, array, shard, values))
    return seal_group(files, path, {"records": array}, sums)
