"""Retrieval metrics from counts of items at each distance.

Items at one distance have no order, so a ranked metric is its expectation over all orders of the ties
(McSherry and Najork, 2008). The order in which items are stored can neither help nor harm a result.
"""

from dataclasses import dataclass

import numpy as np

from twindex.numerics import Array


@dataclass(frozen=True, eq=False)
class Counts:
    """Items, and the relevant ones among them, at each distance: (queries, distances), nearest first."""

    relevant: Array
    total: Array

    def __add__(self, other: "Counts") -> "Counts":
        """Join `radius_counts` of the same queries over more items, or pooled counts of more queries."""
        return Counts(self.relevant + other.relevant, self.total + other.total)

    def pooled(self) -> "Counts":
        """All queries as one."""
        return Counts(self.relevant.sum(axis=0, keepdims=True), self.total.sum(axis=0, keepdims=True))


def radius_counts(distances: Array, relevant: Array, bits: int) -> Counts:
    """(queries, bits + 1) counts, from (queries, items) Hamming distances and booleans."""
    counts = np.empty((len(distances), bits + 1, 2), dtype=np.int64)
    for tally, row, flags in zip(counts, distances, relevant, strict=True):
        tally[:] = np.bincount(2 * row.astype(np.intp) + flags, minlength=tally.size).reshape(-1, 2)
    return Counts(counts[..., 1], counts.sum(axis=2))


def tie_counts(distances: Array, relevant: Array) -> Counts:
    """Counts for (queries, items) distances of any kind. Column i is a query's i-th distinct distance."""
    order = np.argsort(distances, axis=1)
    ordered = np.take_along_axis(distances, order, axis=1)
    places = np.zeros(distances.shape, dtype=np.intp)
    places[:, 1:] = np.cumsum(ordered[:, 1:] != ordered[:, :-1], axis=1)
    return radius_counts(places, np.take_along_axis(relevant, order, axis=1), int(places.max(initial=0)))


def precision_recall(counts: Counts) -> tuple[Array, Array]:
    """Precision and recall within each radius, pooled over the queries. NaN where there is no divisor."""
    hits, found = counts.relevant.sum(axis=0).cumsum(), counts.total.sum(axis=0).cumsum()
    return _ratio(hits, found), _ratio(hits, hits[-1])


def curve_area(counts: Counts) -> float:
    """The area under `precision_recall`. NaN if nothing is relevant.

    Each gain in recall counts at the precision of the radius that brought it. Straight lines between the
    points would credit precisions that no radius gives.
    """
    precision, recall = precision_recall(counts)
    return float((np.nan_to_num(precision) * np.diff(recall, prepend=0)).sum())


def precision_at(counts: Counts, k: int) -> Array:
    """(queries,) the expected share of relevant items among the nearest min(k, items)."""
    before = counts.total.cumsum(axis=1) - counts.total
    taken = np.clip(k - before, 0, counts.total)
    return _ratio((taken * counts.relevant / np.maximum(counts.total, 1)).sum(axis=1), taken.sum(axis=1))


def average_precision(counts: Counts) -> Array:
    """(queries,) the expected mean precision at the relevant items. NaN for a query that has none."""
    relevant, total = counts.relevant, counts.total
    before, hits_before = total.cumsum(axis=1) - total, relevant.cumsum(axis=1) - relevant
    ranks = np.arange(1, total.sum(axis=1).max(initial=0) + 1)
    harmonic = np.concatenate([[0.0], np.cumsum(1 / ranks)])
    # If place j of a tie holds a relevant item, (j - 1) * others relevant ones are expected ahead of it in
    # the tie. Its precision is (hits_before + 1 + (j - 1) * others) / (before + j), summed here over j.
    others = (relevant - 1) / np.maximum(total - 1, 1)
    reciprocals = harmonic[before + total] - harmonic[before]
    sums = (hits_before + 1 - others * (before + 1)) * reciprocals + others * total
    return _ratio((sums * relevant / np.maximum(total, 1)).sum(axis=1), relevant.sum(axis=1))


def mean_average_precision(counts: Counts) -> float:
    """The mean of `average_precision` over the queries that have a relevant item. NaN if none has."""
    scores = average_precision(counts)
    known = scores[~np.isnan(scores)]
    return float(known.mean()) if known.size else float("nan")


def _ratio(top: Array, bottom: Array) -> Array:
    ratio: Array = np.divide(top, bottom, out=np.full(top.shape, np.nan), where=bottom > 0)
    return ratio
