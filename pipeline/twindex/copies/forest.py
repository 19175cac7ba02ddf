"""Pairs of nearly equal templates, whichever way they are turned, from a forest of random projection trees.

An index's own features change when a picture is turned, padded or made grey, so its search misses some copies
that these trees find. A tree halves the templates at the median of one random projection after another, and
compares all pairs within each leaf. The halves are equal however many templates are alike, so a flood of
copies takes no longer than anything else.
"""

import numpy as np

from twindex.copies.thumbnails import turned
from twindex.numerics import Array

TREES = 16
SAME = 0.98
"""The correlation from which two templates are most likely of one picture, with the same framing."""

_LEAF = 64
_ALIKE = 0.75
_SLAB = 1 << 14  # templates that are turned at a time


def alike_pairs(templates: Array, tree: int, sides: Array | None = None) -> Array:
    """(m, 2) numbers of (n, 64) templates: each with the likest in its leaf, and the first that is the same.

    The second kind of pair ties together a flood of copies that fills many leaves. With (n,) `sides`, only
    templates that differ in that value are paired.
    """
    if not (count := len(templates)):
        return np.empty((0, 2), np.int32)
    depth = max(0, (count - 1) // _LEAF).bit_length()
    directions = np.random.default_rng(tree).standard_normal((templates.shape[1], depth + 1), np.float32)
    upright = np.empty_like(templates)
    for start in range(0, count, _SLAB):
        # Of a view's 8 turns, the one that goes furthest in one direction is the same for all its copies.
        every = turned(templates[start : start + _SLAB])
        upright[start : start + _SLAB] = every[np.arange(len(every)), (every @ directions[:, -1]).argmax(1)]
    order = np.arange(count)
    for level in range(depth):
        nodes = (np.arange(count) << level) // count
        order = order[np.lexsort(((upright @ directions[:, level])[order], nodes))]
    pairs = []
    for leaf in np.split(order, np.flatnonzero(np.diff((np.arange(count) << depth) // count)) + 1):
        leaf = np.sort(leaf)
        scores = upright[leaf] @ upright[leaf].T
        np.fill_diagonal(scores, 0)
        if sides is not None:
            scores *= sides[leaf, None] != sides[leaf]
        best = scores.max(axis=1)
        pairs.append(np.stack([leaf, leaf[scores.argmax(axis=1)]], axis=1)[best >= _ALIKE])
        pairs.append(np.stack([leaf, leaf[(scores >= SAME).argmax(axis=1)]], axis=1)[best >= SAME])
    return np.concatenate(pairs).astype(np.int32)
