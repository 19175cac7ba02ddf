"""The layout of posting lists.

Lists lie end to end as (blocks, FIELDS, LANES) uint32. A block holds LANES entries, field by field, so that
one vector instruction works on all of them. Each list starts a new block.
"""

import numpy as np

from twindex.numerics import Array

LOCAL_BITS = 256
CODE_WORDS = LOCAL_BITS // 32
RADIUS = CODE_WORDS  # a float32, by its lists
ROW = CODE_WORDS + 1
FIELDS = CODE_WORDS + 2
LIST = FIELDS  # an entry also names its table bit until it is filed
LANES = 16

VACANT = np.float32(np.inf).view(np.uint32)
"""The radius of a lane that holds no item."""


def list_starts(counts: Array) -> Array:
    """(lists + 1,) first block of each list, from the number of entries in each."""
    return np.concatenate([[0], np.cumsum(-(-counts // LANES))]).astype(np.int64)


def lay_out(entries: Array, starts: Array, span: slice) -> Array:
    """The blocks in `span`, from all entries of the lists that reach into it, sorted by table bit."""
    lists = entries[:, LIST].astype(np.int64)
    lanes = (starts[lists] - span.start) * LANES + np.arange(len(lists)) - np.searchsorted(lists, lists)
    flat = np.zeros(((span.stop - span.start) * LANES, FIELDS), np.uint32)
    flat[:, RADIUS] = VACANT
    inside = (lanes >= 0) & (lanes < len(flat))
    flat[lanes[inside]] = entries[inside, :FIELDS]
    return np.ascontiguousarray(flat.reshape(-1, LANES, FIELDS).transpose(0, 2, 1))
