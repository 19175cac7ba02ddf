"""Reaching the rows of a `PageView` from a kernel."""

import numpy as np

from twindex.numerics import Array, helper
from twindex.numerics.pages import PageView
from twindex.search.kernels.simd import prefetch

_BYTES_AHEAD = 8192


@helper(forceinline=True)
def place_of(pages: PageView, row: int) -> int:
    """Where a row lies in the pool, or -1 if its page is not in memory. The page then counts as used."""
    page = np.uint64(row >> pages.shift)
    slot = pages.slots[page]
    if len(pages.used) and not pages.used[page]:
        pages.used[page] = 1
    return -1 if slot < 0 else int(slot + (row & ((1 << pages.shift) - 1)))


@helper(forceinline=True)
def prefetch_row(array: Array, row: int) -> None:
    """Start loading a row of an (n, width) array, or the start of a very long one."""
    width = array.shape[1]
    for at in range(0, min(width, _BYTES_AHEAD // array.itemsize), 64 // array.itemsize):
        prefetch(array, row * width + at)
