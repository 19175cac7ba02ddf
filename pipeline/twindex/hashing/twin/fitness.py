"""Scores for a code: how well its Hamming distances tell a query's neighbours from the other items.

Codes are passed as "words": a (ceil(M / 64), n) uint64 array, with one column for each row of the sample.
"""

from dataclasses import dataclass

import numpy as np

from twindex.hashing.neighbours import Neighbourhood, squared_distances
from twindex.hashing.sample import TrainingSample
from twindex.hashing.twin import kernels
from twindex.hashing.twin.fast import FastSelector
from twindex.hashing.twin.pool import Choice
from twindex.numerics import Array
from twindex.settings.twin import TwinSettings

_MOST_ITEMS = 5000


@dataclass(frozen=True, eq=False)
class QueryPairs:
    """Q queries, each paired with K training items: the paper's matrix L (Eq. 10), or a sample of it."""

    first_query: int  # the queries are Q consecutive rows of the sample
    partners: Array  # (Q, K) uint16: rows of the sample
    relevant: Array  # (Q, K) uint8: 1 where the partner is a neighbour of the query
    weights: Array  # (K,) int64: how many training items each partner stands for
    rank: int  # C: about how many neighbours a query has

    def precision(self, words: Array, bits: int) -> float:
        """The area under the precision-recall curve as the Hamming radius grows, pooled over the queries."""
        counts = self._counts(self._distances(words), bits)
        hits = counts[:, 1]
        precisions = hits.cumsum() / np.maximum(counts.sum(axis=1).cumsum(), 1)
        return float((precisions * hits).sum() / max(hits.sum(), 1))

    def agreement(self, words: Array, bits: int) -> float:
        """The paper's fitness (Eq. 11), as the share of pairs that the codes classify correctly.

        The codes call a pair neighbours if it is within the queries' mean Hamming distance to their C-th
        nearest item, just as true neighbours are within the mean L2 distance to the C-th nearest.
        """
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
        """(bits + 1, 2) weighted pairs at each Hamming distance: non-neighbours, then neighbours."""
        counts = np.zeros((bits + 1, 2), dtype=np.int64)
        kernels.tally(distances, self.relevant, self.weights, counts)
        return counts


@dataclass(frozen=True, eq=False)
class Fitness:
    """The function that PSO and the GA maximise, with all the data that their islands share.

    It counts in integers and calls no BLAS, so every worker gives the same score.
    """

    fast: FastSelector
    pairs: QueryPairs
    settings: TwinSettings

    def score(self, choice: Choice) -> float:
        """From 0 to 1; higher is better."""
        measure = self.pairs.precision if self.settings.fitness == "precision" else self.pairs.agreement
        return measure(choice_words(self.fast.levels, choice), len(choice.neurons))


def draw_query_pairs(
    sample: TrainingSample, near: Neighbourhood, queries: range, partners: int, rng: np.random.Generator
) -> QueryPairs:
    """Pair each query with about `partners` other training items, or with all of them for 0.

    The training items, those of `near`, are the sample's first rows. This is stratified sampling: a query's
    items are sorted by distance and cut into bands, and one partner is drawn from each band and weighted by
    the band's size. Without classes, the bands are narrowest among the nearest items, because both the
    neighbours and most false positives are there.
    """
    own, items = np.array(queries), min(len(near.points), _MOST_ITEMS)
    squares = squared_distances(sample.rows[own], near.points[:items])
    if queries.start < items:
        squares[np.arange(len(own)), own] = np.inf
        items -= 1
    edges = np.arange(items + 1)
    if 0 < partners < items:
        offset = near.rank / 2 if sample.classes is None else items
        edges = np.unique(
            np.rint(np.geomspace(offset, items + offset, partners + 1) - offset).astype(np.int64)
        )
    weights = np.diff(edges)
    ranks = rng.integers(edges[:-1], edges[1:], (len(own), len(weights)))
    chosen = np.take_along_axis(squares.argsort(axis=1), ranks, axis=1)
    if sample.classes is None:
        relevant, rank = np.take_along_axis(squares, chosen, axis=1) <= near.radius**2, near.rank
    else:
        relevant = sample.classes[chosen] == sample.classes[own, None]
        rank = max(1, int((relevant * weights).sum()) // len(own))
    return QueryPairs(queries.start, chosen.astype(np.uint16), relevant.astype(np.uint8), weights, rank)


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
