"""Compact: copy the items of some segments into new ones, which leaves their deleted rows behind.

A search looks into every segment, so small ones are merged; and a deleted row takes space, and holds its
item's name and features, until its segment is compacted. Compaction reads only the store, never the source.
"""

from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from twindex.numerics.tasks import Pending
from twindex.stages.batches import row_batch
from twindex.stages.build import Build, Segments
from twindex.store import manifest
from twindex.store.columns import live_rows
from twindex.store.manifest import RawSegment, Segment
from twindex.store.reading import Reader
from twindex.store.records import FileSums, StoredArray
from twindex.store.runs import Run
from twindex.store.stamps import read_newer_stamps
from twindex.store.writing import seal_group, write_shards

# A segment is merged with newer ones once they have a quarter of its size together. So there are few
# segments, and yet each row is copied only a few times in its life.
_SIZE_RATIO = 4
_MOST_DELETED = 0.25


@dataclass(frozen=True)
class _Piece:
    """A run of one segment's items, counted without its deleted rows."""

    segment: int
    items: slice


def due_after_update(segments: list[RawSegment]) -> list[int]:
    """The numbers of the segments to compact: those over a quarter deleted, and the small ones."""
    limit, sizes = manifest.MAX_SEGMENT_ROWS, [segment.live_rows for segment in segments]
    worn = {number for number, size in enumerate(sizes) if size < (1 - _MOST_DELETED) * segments[number].rows}
    new = {
        number for number, each in enumerate(segments) if not isinstance(each, Segment) and each.rows < limit
    }
    due, total = worn | new, sum(sizes[number] for number in worn | new) % limit
    for size, number in sorted((size, number) for number, size in enumerate(sizes) if number not in due):
        if size <= _SIZE_RATIO * total and total + size <= limit:
            due.add(number)
            total += size
    # A new segment that is the only one with items would be copied for nothing.
    alone = not worn & new and not any(sizes[number] for number in due - new)
    return sorted(due - new if alone else due)


def due_on_demand(segments: list[RawSegment]) -> list[int]:
    """The segments that have a deleted row or an older format, and all that are not full if that merges any."""
    stale = {number for number, each in enumerate(segments) if each.deleted or not each.array("keys").tagged}
    short = {number for number, each in enumerate(segments) if each.rows < manifest.MAX_SEGMENT_ROWS}
    return sorted(stale | short if stale or len(short) > 1 else ())


def compact(build: Build, segments: Segments, due: list[int]) -> Segments:
    """The segments that are not `due`, followed by new ones with the items of those that are."""
    if not due:
        return segments
    executor, records, limit = build.executor, segments.records, manifest.MAX_SEGMENT_ROWS
    due_with_items = [number for number in due if records[number].live_rows] or due[-1:]
    firsts = [0, *accumulate(records[number].live_rows for number in due_with_items)]
    like = records[due_with_items[-1]].items.arrays
    step = min(limit, row_batch(firsts[-1], like["features"].row_bytes, least=1024))

    def pieces(start: int, stop: int) -> list[_Piece]:
        return [
            _Piece(number, slice(max(start, low) - low, min(stop, high) - low))
            for number, low, high in zip(due_with_items, firsts, firsts[1:], strict=False)
            if low < stop and start < high
        ]

    merged: list[Pending] = []
    # Even an emptied index keeps one segment, of no rows, which tells what its queries look like.
    for first in range(0, max(firsts[-1], len(due) == len(records)), limit):
        path, rows = build.run.data(f"compacted-{len(merged)}"), min(limit, firsts[-1] - first)
        arrays = {
            name: StoredArray.plan(f"{path}/{name}", (rows, *array.shape[1:]), array.dtype, step)
            for name, array in like.items()
        }
        sums = []
        for shard in range(arrays["keys"].shard_count):
            span = arrays["keys"].shard_span(shard)
            job = segments.pending, pieces(first + span.start, first + span.stop), arrays, shard
            sums.append(executor.submit("compact", _copy, build.run, *job, weight=span.stop - span.start))
        merged.append(executor.submit("compact-seal", _seal, build.run, path, arrays, sums))
    return Segments.of(
        executor.submit("compact-segments", _replaced, segments.pending, set(due), merged), executor
    )


def _copy(
    run: Run, segments: list[RawSegment], pieces: list[_Piece], arrays: dict[str, StoredArray], shard: int
) -> FileSums:
    """Write one shard of each array. Every chunk that is read is checked for damage and for its place."""
    run.check_visible()
    parts = []
    for piece in pieces:
        segment = segments[piece.segment]
        rows = live_rows(run.files, segment)[piece.items]
        part = {name: Reader(run.files, segment.array(name)).take(rows) for name in arrays}
        parts.append(part | {"stamps": read_newer_stamps(run.files, segment).applied(rows, part["stamps"])})
    columns = {name: np.concatenate([part[name] for part in parts]) for name in arrays}
    return write_shards(run.files, arrays, shard, columns)


def _seal(run: Run, path: str, arrays: dict[str, StoredArray], sums: list[FileSums]) -> RawSegment:
    return RawSegment(items=seal_group(run.files, path, arrays, sums))


def _replaced(segments: list[RawSegment], due: set[int], merged: list[Pending]) -> list[RawSegment]:
    return [segment for number, segment in enumerate(segments) if number not in due] + merged
