"""How work is cut into tasks. It depends on the amount of work alone, never on the workers."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from twindex.numerics import Array
from twindex.stages.describer import Describer
from twindex.store.records import power_of_two

_TASK_BYTES = 32 << 20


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
