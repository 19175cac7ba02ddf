"""How kernels see an array of which only some pages are in memory."""

from typing import NamedTuple

from twindex.numerics import Array


class PageView(NamedTuple):
    """Row r is `pool[slots[r >> shift] + (r & (1 << shift) - 1)]`, unless that slot is -1: not in memory."""

    pool: Array  # (rows in memory, ...) the loaded pages, end to end
    slots: Array  # (pages,) int64: where each page starts in the pool
    shift: int  # a page has 2^shift rows
