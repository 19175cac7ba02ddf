"""Compact: copy the items of some segments into new ones, which leaves their deleted rows behind."""

from itertools import accumulate

from twindex.numerics.tasks import Pending
from twindex.stages.batches import row_batch
from twindex.stages.build import Build, Segments
from twindex.store import manifest
from twindex.store.compaction import ItemSpan, copy_shard
from twindex.store.manifest import RawSegment
from twindex.store.records import StoredArray
from twindex.store.segments import plan_records, seal_segment


def compact(build: Build, segments: Segments, due: list[int]) -> Segments:
    """The segments that are not `due`, followed by new ones with the items of those that are."""
    if not due:
        return segments
    executor, records, limit = build.executor, segments.records, manifest.MAX_SEGMENT_ROWS
    due_with_items = [number for number in due if records[number].live_rows] or due[-1:]
    firsts = [0, *accumulate(records[number].live_rows for number in due_with_items)]
    like = records[due_with_items[-1]].items.arrays
    step = min(limit, row_batch(firsts[-1], like["features"].row_bytes, least=1024))

    def pieces(start: int, stop: int) -> list[ItemSpan]:
        return [
            ItemSpan(number, slice(max(start, low) - low, min(stop, high) - low))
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
            if name != "signatures"  # format 1 stored these thumbnails, and nothing reads them now
        }
        if any(records[number].metadata for number in due_with_items):
            arrays |= plan_records(path, rows, step)
        sums = []
        for shard in range(arrays["keys"].shard_count):
            span = arrays["keys"].shard_span(shard)
            job = segments.pending, pieces(first + span.start, first + span.stop), arrays, shard
            sums.append(
                executor.submit("compact", copy_shard, build.run, *job, weight=span.stop - span.start)
            )
        merged.append(executor.submit("compact-seal", seal_segment, build.files, path, arrays, sums))
    return Segments.of(
        executor.submit("compact-segments", _replaced, segments.pending, set(due), merged), executor
    )


def _replaced(segments: list[RawSegment], due: set[int], merged: list[Pending]) -> list[RawSegment]:
    return [segment for number, segment in enumerate(segments) if number not in due] + merged
