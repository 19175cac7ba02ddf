"""Which items make the best keepers, and which are identical."""

import numpy as np

from twindex.numerics import Array


def best_first(links: Array, sizes: Array, key_lengths: Array) -> Array:
    """The items in order: files before symbolic links, then by most pixels, shortest key and position.

    `sizes` is (n, 2). The shortest key wins because a copy's name is usually its original's and a suffix.
    """
    pixels = sizes[:, 0].astype(np.int64) * sizes[:, 1]
    return np.lexsort((key_lengths, -pixels, links))


def distinct(hashes: Array, order: Array) -> tuple[Array, Array]:
    """The first item in `order` with each of the (n, 16) hashes, and every item's place among those."""
    values = np.ascontiguousarray(hashes[order]).view("S16")[:, 0]
    _, firsts, kinds = np.unique(values, return_index=True, return_inverse=True)
    starts = np.sort(firsts)
    places = np.empty(len(order), np.int64)
    places[order] = np.searchsorted(starts, firsts)[kinds]
    return order[starts], places
