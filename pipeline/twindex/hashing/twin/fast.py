"""FAST, the paper's quick way to select neurons (Eq. 4 and 5).

Each neuron is scored on its own, by how often it gives close pairs the same bit and far pairs different bits.
"""

from dataclasses import dataclass

import numpy as np

from twindex.hashing.neighbours import squared_distances
from twindex.hashing.twin import kernels
from twindex.hashing.twin.pool import Choice
from twindex.numerics import Array, Floats

_PAIRED_ITEMS = 3000
_CORRELATION_ITEMS = 512


def match_pairs(rows: Floats, classes: Array | None, matches: int) -> tuple[Array, Array]:
    """Pair each of the (n, d) rows with its `matches` nearest rows, and with as many farthest ones.

    Returns (P, 2) row numbers and (P,) targets, the paper's T: 1 for a near pair and -1 for a far one. With
    classes, the nearest are of the row's own class and the farthest of another. Only the first 3,000 rows
    are used.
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
    """(J, 256) FAST's score, S of Eq. 5, for each neuron at each threshold from -128 to 127.

    `levels` is the pool's (J, n), and the pairs are those of `match_pairs`. PSO needs the scores for every
    particle at every step, and with this table only looks them up.
    """
    changes = np.zeros((len(levels), 257), dtype=np.int32)
    kernels.mark_partings(levels, pairs, targets, changes)
    table: Array = int(targets.sum()) - 2 * changes[:, :256].cumsum(axis=1, dtype=np.int32)
    return table


@dataclass(frozen=True, eq=False)
class FastSelector:
    """Selects `bits` neurons of the pool by FAST, under any thresholds."""

    table: Array  # (J, 256), from `score_table`
    levels: Array  # (J, n) int8: the pool's
    bits: int
    max_correlation: float | None  # between two selected neurons' outputs; None for no limit

    def choose(self, thresholds: Array) -> Choice:
        """The top-scoring neurons under (J,) int8 thresholds, skipping near-copies of a better one."""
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
