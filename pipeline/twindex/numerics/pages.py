"""How kernels see an array of which only some pages are in memory."""

from typing import NamedTuple

from twindex.numerics import Array


class PageView(NamedTuple):
    """Row r is `pool[slots[r >> shift] + (r & (1 << shift) - 1)]`, unless that slot is -1: not in memory.

    Another thread may set a slot to -1 at any time, so read it once. The rows that it led to stay as they are
    for as long as the view is held.
    """

    pool: Array  # (rows in memory, ...) the loaded pages, end to end
    derived: Array  # (rows in memory, bytes) int8: what was computed from each row as it was loaded, if any
    slots: Array  # (pages,) int64: where each page starts in the pool
    used: Array  # (pages,) uint8: a reader sets this, to keep a page from eviction. Empty if all pages fit
    shift: int  # a page has 2^shift rows
