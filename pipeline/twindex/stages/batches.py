"""How work is cut into tasks. It depends on the amount of work alone, never on the workers."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypeVar

import numpy as np

from twindex.numerics import Array
from twindex.sources.archives import Member
from twindex.stages.describer import Describer
from twindex.store.records import power_of_two

_TASK_BYTES = 32 << 20
_Job = TypeVar("_Job")


def batch_rows(items: int, describer: Describer) -> int:
    """Items that one task reads from the source, which is also one shard of each of a segment's arrays."""
    if describer.descriptor:
        return power_of_two(min(max(4 * math.isqrt(items), 16), 8192))
    return rows_of(items, describer.width * np.dtype(describer.dtype).itemsize, least=256)


def rows_of(rows: int, row_bytes: int, least: int) -> int:
    """A power of two that gives eight tasks or more, unless they would have fewer than `least` rows."""
    return power_of_two(min(max(rows // 8, least), _TASK_BYTES // row_bytes, 65_536))


def pick(values: Sequence[Any] | Array, at: Array) -> Any:
    return values[at] if isinstance(values, np.ndarray) else [values[place] for place in at.tolist()]


def bundled(jobs: Iterable[_Job], places: Callable[[_Job], Any]) -> Iterator[list[_Job]]:
    """The jobs of each task. All that start in one compressed tar share a task, which unpacks it once."""

    def stream(job: _Job) -> object:
        first = places(job)[:1]
        return (
            first[0].archive
            if len(first) and isinstance(first[0], Member) and first[0].streamed
            else object()
        )

    return (list(bundle) for _, bundle in groupby(jobs, stream))
