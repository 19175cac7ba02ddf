"""How well Hamming distances between queries and training items tell neighbours from the rest."""

from dataclasses import dataclass

import numpy as np

from twindex.hashing.neighbours import squared_distances
from twindex.hashing.twin import kernels
from twindex.hashing.twin.pool import Choice
from twindex.numerics import Array, Floats


@dataclass(frozen=True, eq=False)
class Trial:
    """Pairs of Q consecutive queries with K training items each: the matrix L of Eq. 10, or a sample of it."""

    first_query: int
    partners: Array  # (Q, K) uint16
    relevant: Array  # (Q, K) uint8
    weights: Array  # (K,) int64: how many training items each partner stands for
    rank: int  # C

    def precision(self, words: Array, bits: int) -> float:
        """Average precision over Hamming radius, pooled over the queries, of (words, n) uint64 codes."""
        counts = self._counts(self._distances(words), bits)
        hits = counts[:, 1]
        precisions = hits.cumsum() / np.maximum(counts.sum(axis=1).cumsum(), 1)
        return float((precisions * hits).sum() / max(hits.sum(), 1))

    def agreement(self, words: Array, bits: int) -> float:
        """Eq. 11 as a share: the pairs on which the two spaces agree, each cut at its mean C-th distance."""
        distances = self._distances(words)
        reach = kernels.total_reach(distances, self.weights, self.rank, np.zeros(bits + 1, dtype=np.int64))
        inside = reach // len(distances) + 1
        counts = self._counts(distances, bits)
        return float((counts[:inside, 1].sum() + counts[inside:, 0].sum()) / counts.sum())

    def _distances(self, words: Array) -> Array:
        distances = np.zeros(self.partners.shape, dtype=np.uint16)
        kernels.pair_distances(words, self.first_query, self.partners, distances)
        return distances

    def _counts(self, distances: Array, bits: int) -> Array:
        counts = np.zeros((bits + 1, 2), dtype=np.int64)
        kernels.tally(distances, self.relevant, self.weights, counts)
        return counts


@dataclass(frozen=True, eq=False)
class Truth:
    """Which items are neighbours: those of one class, or else those within a radius."""

    rows: Floats  # (n, d); the first `training` are the training items
    classes: Array | None
    training: int
    rank: int
    radius: float

    def trial(self, queries: range, partners: int, rng: np.random.Generator) -> Trial:
        """Pair each query with about `partners` training items other than itself, or with all for 0.

        One partner is drawn from each band of distance ranks, and weighs as much as its band. Without
        classes the bands are narrow among the nearest, where neighbours and false alarms both are.
        """
        own = np.array(queries)
        squares = squared_distances(self.rows[own], self.rows[: self.training])
        among_training = queries.start < self.training
        if among_training:
            squares[np.arange(len(own)), own] = np.inf
        edges = self._bands(self.training - among_training, partners)
        ranks = rng.integers(edges[:-1], edges[1:], (len(own), len(edges) - 1))
        chosen = np.take_along_axis(squares.argsort(axis=1), ranks, axis=1)
        weights = np.diff(edges)
        if self.classes is None:
            relevant, rank = np.take_along_axis(squares, chosen, axis=1) <= self.radius**2, self.rank
        else:
            relevant = self.classes[chosen] == self.classes[own, None]
            rank = max(1, int((relevant * weights).sum()) // len(own))
        return Trial(queries.start, chosen.astype(np.uint16), relevant.astype(np.uint8), weights, rank)

    def _bands(self, items: int, count: int) -> Array:
        if not 0 < count < items:
            return np.arange(items + 1)
        offset = self.rank / 2 if self.classes is None else items
        edges = np.geomspace(offset, items + offset, count + 1) - offset
        return np.unique(np.rint(edges).astype(np.int64))


def choice_words(levels: Array, choice: Choice) -> Array:
    """The (words, n) uint64 codes of a choice, from the pool's (J, n) levels."""
    words = np.zeros(((len(choice.neurons) + 63) // 64, levels.shape[1]), dtype=np.uint64)
    kernels.pack(levels, choice.neurons, choice.thresholds, np.zeros(levels.shape[1], dtype=np.uint8), words)
    return words


def fired_words(fired: Array) -> Array:
    """(n, bits) booleans as (words, n) uint64 codes."""
    padded = np.zeros((len(fired), (fired.shape[1] + 63) // 64 * 64), dtype=bool)
    padded[:, : fired.shape[1]] = fired
    return np.packbits(padded, axis=1, bitorder="little").view(np.uint64).T.copy()
