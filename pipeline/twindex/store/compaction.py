"""Which segments are due for compaction, and copying their items into new ones.

A search looks into every segment, so small ones are merged; and a deleted row takes space, and holds its
item's name and features, until its segment is compacted. Compaction reads only the store, never the source.
"""

from dataclasses import dataclass

import numpy as np

from twindex.store import manifest
from twindex.store.columns import live_rows, reader_of
from twindex.store.manifest import RawSegment, Segment
from twindex.store.records import FileSums, StoredArray
from twindex.store.runs import Run
from twindex.store.stamps import read_newer_stamps
from twindex.store.writing import write_shards

# A segment is merged with newer ones once they have a quarter of its size together. So there are few
# segments, and yet each row is copied only a few times in its life.
_SIZE_RATIO = 4

_MOST_DELETED = 0.25


@dataclass(frozen=True)
class ItemSpan:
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
    """Those with a deleted row or in an older format, and those that are not full if there are several."""
    stale = {number for number, each in enumerate(segments) if each.deleted or not each.array("keys").tagged}
    short = {number for number, each in enumerate(segments) if each.rows < manifest.MAX_SEGMENT_ROWS}
    return sorted(stale | short if stale or len(short) > 1 else ())


def copy_shard(
    run: Run, segments: list[RawSegment], pieces: list[ItemSpan], arrays: dict[str, StoredArray], shard: int
) -> FileSums:
    """Write one shard of each array. Every chunk that is read is checked for damage and for its place."""
    run.check_visible()
    parts = []
    for piece in pieces:
        segment = segments[piece.segment]
        rows = live_rows(run.files, segment)[piece.items]
        part = {name: reader_of(run.files, segment, name).take(rows) for name in arrays}
        parts.append(part | {"stamps": read_newer_stamps(run.files, segment).applied(rows, part["stamps"])})
    columns = {name: np.concatenate([part[name] for part in parts]) for name in arrays}
    return write_shards(run.files, arrays, shard, columns)
