"""The layout of IVF lists, on disk and in memory.

An entry is FIELDS uint32: an item's local code, its distance from the list's centroid, and its row. Lists lie
end to end in one (blocks, FIELDS, LANES) array. A block holds LANES entries, field by field, so that one
vector instruction works on all of them. Each list starts a new block, and spare lanes are vacant.
"""

import numpy as np

from twindex.numerics import Array

LOCAL_BITS = 256
CODE_WORDS = LOCAL_BITS // 32  # the first fields
RADIUS = CODE_WORDS  # the bits of a float32, in the units of the projected points
ROW = CODE_WORDS + 1  # counted from the start of the segment
FIELDS = CODE_WORDS + 2
LIST = FIELDS  # an extra column, until the entry is laid out: the list that it belongs in
LANES = 16

VACANT = np.float32(np.inf).view(np.uint32)
"""The radius of a lane that holds no item."""


def list_starts(counts: Array) -> Array:
    """From the (lists,) number of entries in each list: its first block, and last the total. int64."""
    return np.concatenate([[0], np.cumsum(-(-counts // LANES))]).astype(np.int64)


def lay_out(entries: Array, starts: Array, span: slice) -> Array:
    """Build the blocks in `span`, as (blocks, FIELDS, LANES) uint32. `starts` is from `list_starts`.

    `entries` is (n, FIELDS + 1), sorted by its LIST column. It must hold every entry of each list that
    reaches into the span, since an entry's lane follows from its place in its list.
    """
    lists = entries[:, LIST].astype(np.int64)
    lanes = (starts[lists] - span.start) * LANES + np.arange(len(lists)) - np.searchsorted(lists, lists)
    flat = np.zeros(((span.stop - span.start) * LANES, FIELDS), np.uint32)
    flat[:, RADIUS] = VACANT
    inside = (lanes >= 0) & (lanes < len(flat))
    flat[lanes[inside]] = entries[inside, :FIELDS]
    return np.ascontiguousarray(flat.reshape(-1, LANES, FIELDS).transpose(0, 2, 1))
