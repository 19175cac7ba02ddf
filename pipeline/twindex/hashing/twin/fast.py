"""FAST: rank neurons by how well they keep close pairs together and far pairs apart (Eq. 4 and 5)."""

from dataclasses import dataclass

import numpy as np

from twindex.hashing.neighbours import squared_distances
from twindex.hashing.twin import kernels
from twindex.hashing.twin.pool import Choice
from twindex.numerics import Array, Floats

_PAIRED_ITEMS = 3000
_CORRELATION_ITEMS = 512


def match_pairs(rows: Floats, classes: Array | None, matches: int) -> tuple[Array, Array]:
    """(P, 2) pairs of each item with its nearest and farthest matches, and their (P,) targets T of 1 and -1.

    With classes, the nearest are of the item's own class and the farthest of another.
    """
    squares = squared_distances(rows[:_PAIRED_ITEMS], rows[:_PAIRED_ITEMS])
    items = np.arange(len(squares))
    near, far = squares, -squares
    near[items, items] = far[items, items] = np.inf
    if classes is not None:
        same = classes[items, None] == classes[items]
        near[~same] = far[same] = np.inf
    pairs, targets = [], []
    for target, costs in ((1, near), (-1, far)):
        for _ in range(matches):
            best = costs.argmin(axis=1)
            pairs.append(np.column_stack([items, best])[np.isfinite(costs[items, best])])
            targets.append(np.full(len(pairs[-1]), target))
            costs[items, best] = np.inf
    return np.concatenate(pairs), np.concatenate(targets)


def score_table(levels: Array, pairs: Array, targets: Array) -> Array:
    """(J, 256): S of Eq. 5 for each neuron at each threshold from -128 up, so that PSO only looks it up."""
    changes = np.zeros((len(levels), 257), dtype=np.int32)
    kernels.mark_partings(levels, pairs, targets, changes)
    table: Array = int(targets.sum()) - 2 * changes[:, :256].cumsum(axis=1, dtype=np.int32)
    return table


@dataclass(frozen=True, eq=False)
class FastSelector:
    """Chooses `bits` neurons, for any thresholds."""

    table: Array  # (J, 256)
    levels: Array  # (J, n)
    bits: int
    max_correlation: float | None

    def choose(self, thresholds: Array) -> Choice:
        """The best neurons, passing over any too correlated with a better one."""
        scores = self.table[np.arange(len(self.table)), thresholds.astype(np.intp) + 128]
        order = np.argsort(-scores, kind="stable")
        if self.max_correlation is None:
            return Choice(order[: self.bits], thresholds)
        items = min(_CORRELATION_ITEMS, self.levels.shape[1])
        fired = self.levels[:, :items] >= thresholds[:, None]
        if items % 64:
            fired = fired[:, np.arange(items + -items % 64) % items]
        words = np.ascontiguousarray(np.packbits(fired, axis=1)[order]).view(np.uint64).T.copy()
        apart, likeness = np.zeros((2, len(order)), dtype=np.int64)
        picked = np.empty(self.bits, dtype=np.int64)
        kernels.pick_unlike(words, int(self.max_correlation * fired.shape[1]), apart, likeness, picked)
        return Choice(order[picked], thresholds)
