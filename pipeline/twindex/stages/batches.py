"""How work is cut into tasks. It depends on the amount of work alone, never on the workers."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from twindex.numerics.tasks import Pending, Tasks
from twindex.store.manifest import RawSegment
from twindex.store.records import power_of_two

PARTITION_ROWS = 1 << 19
"""Keys that one planning task holds."""

_TASK_BYTES = 32 << 20
_MERGED_AT_ONCE = 8


def picture_batch(pictures: int) -> int:
    """How many of that many pictures one task reads: a power of two."""
    return power_of_two(min(max(4 * math.isqrt(pictures), pictures // 200, 16), 8192))


def row_batch(rows: int, row_bytes: int, least: int) -> int:
    """A power of two that gives eight tasks or more, unless they would have fewer than `least` rows."""
    return power_of_two(min(max(rows // 8, least), _TASK_BYTES // row_bytes, 65_536))


def segment_spans(segments: Sequence[RawSegment], rows: int) -> Iterator[tuple[int, slice]]:
    """Every segment's number with each run of up to `rows` of its rows."""
    for number, segment in enumerate(segments):
        for start in range(0, segment.rows, rows):
            yield number, slice(start, min(start + rows, segment.rows))


def merge_in_tree(
    tasks: Tasks, name: str, merge: Callable[..., Any], parts: list[Pending], *arguments: Any
) -> Pending:
    """Reduce `parts` to one by `merge(some_parts, *arguments)`, with no task holding more than a few."""
    while True:
        starts = range(0, max(1, len(parts)), _MERGED_AT_ONCE)
        parts = [tasks.submit(name, merge, parts[at : at + _MERGED_AT_ONCE], *arguments) for at in starts]
        if len(parts) == 1:
            return parts[0]
